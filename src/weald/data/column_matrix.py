"""Separate columns of numbers that pass for a matrix, so that prediction never copies a whole table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weald.arrays import Floats


@dataclass(frozen=True)
class ColumnMatrix:
    """`matrix[rows]` is an array, for a slice of rows. That is all that prediction asks of a matrix."""

    columns: list[NDArray[Any]]

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, rows: slice) -> Floats:
        return np.array([column[rows] for column in self.columns], np.float64).T
