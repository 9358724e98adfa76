"""Prediction intervals from residuals on rows that the fit did not see."""

import numbers
from dataclasses import dataclass
from typing import Self

import numpy as np

from weald.arrays import Floats
from weald.errors import SettingError

_MOST_KEPT = 1000


@dataclass(frozen=True)
class ResidualQuantiles:
    """The sizes of `n_rows` held-out residuals, at the top of each of `len(sizes)` equal shares of weight."""

    sizes: Floats
    n_rows: int

    @classmethod
    def of(cls, residuals: Floats, weight: Floats | None = None) -> Self:
        n_kept = min(len(residuals), _MOST_KEPT)
        shares = np.arange(1, n_kept + 1) / n_kept - 1e-12
        return cls(
            np.quantile(np.abs(residuals), shares, method="inverted_cdf", weights=weight), len(residuals)
        )

    def interval(self, predictions: Floats, level: float, spread: Floats | float = 1.0) -> Floats:
        """(rows, 2). `spread` is what each row's residual would have been divided by."""
        if not (isinstance(level, numbers.Real) and 0 < level < 1):
            raise SettingError(f"level must be a number between 0 and 1, such as 0.9; not {level!r}.")
        share = level * (self.n_rows + 1) / max(1, self.n_rows)  # The new row counts among the residuals.
        if share > 1 or self.sizes.ndim != 1 or len(self.sizes) == 0:
            raise SettingError(f"{self.n_rows:,} held-out rows are too few for a level of {level}. Lower it.")
        margin = spread * np.interp(share * len(self.sizes), np.arange(1, len(self.sizes) + 1), self.sizes)
        return np.column_stack([predictions - margin, predictions + margin])
