"""The rows that a learner takes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from weald.arrays import Floats, Ints
from weald.data.predictors import Predictors
from weald.data.remote import Result, together
from weald.data.schema import Outcome
from weald.data.sums import exact_sum

SAMPLED_ROWS = 100_000

_PER_ROW = ("y", "source_rows", "weight", "offset", "event", "groups", "cluster")


@dataclass(frozen=True)
class Dataset:
    """Predictors and a coded outcome, with no gap in `y` and no zero in `weight`.

    `weight` is None when all are equal, and otherwise has mean 1. `offset` includes the log of any exposure.
    `groups` and `cluster` are codes from 0. `source_rows` are the rows' positions in the user's table.
    For boosting and scoring on a cluster, the arrays are remote.
    """

    predictors: Predictors
    outcome: Outcome
    y: Floats
    source_rows: Ints
    weight: Floats | None = None
    offset: Floats | None = None
    event: Floats | None = None
    groups: Ints | None = None
    cluster: Ints | None = None

    def __len__(self) -> int:
        return len(self.y)

    def weights(self) -> Floats:
        return np.ones_like(self.y, np.float64) if self.weight is None else self.weight

    def take(self, rows: Ints) -> "Dataset":
        arrays = {name: values[rows] for name, values in self.arrays().items()}
        if self.weight is not None:
            arrays["weight"] = relative(arrays["weight"])
        return Dataset(self.predictors.take(rows), self.outcome, **arrays)

    def sample(self) -> "Dataset":
        """Evenly spaced rows, up to `SAMPLED_ROWS`, in this process's memory."""
        rows = self.take(np.arange(0, len(self), -(-len(self) // SAMPLED_ROWS)))
        arrays = {name: together(np.asarray, values) for name, values in rows.arrays().items()}
        return Dataset(rows.predictors.in_memory(), self.outcome, **arrays)

    def arrays(self) -> dict[str, Any]:
        """The fields that hold a value for each row."""
        return {name: values for name in _PER_ROW if (values := getattr(self, name)) is not None}

    def together(self, work: Callable[..., Result], *per_row: Any) -> Result:
        """`work(self, *per_row)`, with the arrays in one memory. It may not use the predictors."""
        arrays = self.arrays()
        bare = replace(self, **dict.fromkeys(["predictors", *arrays]))  # type: ignore[arg-type]
        return together(partial(_with_arrays, work, bare, list(arrays)), *arrays.values(), *per_row)


def relative(weight: Floats) -> Floats | None:
    """Positive weights scaled to mean 1, or None if they are all the same."""
    if len(weight) == 0 or weight.min() == (largest := weight.max()):
        return None
    weight = weight / largest
    return weight / (exact_sum(weight) / len(weight))


def _with_arrays(work: Callable[..., Result], bare: Dataset, names: list[str], *arrays: Any) -> Result:
    return work(replace(bare, **dict(zip(names, arrays, strict=False))), *arrays[len(names) :])
