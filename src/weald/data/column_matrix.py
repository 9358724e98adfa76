"""Separate columns of numbers that pass for a matrix, so that prediction never copies a whole table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ColumnMatrix:
    """`matrix[rows]` is an array, and `matrix[:, [j, k]]` is another of these. Prediction asks no more."""

    columns: list[NDArray[Any]]

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, index: slice | tuple[slice, list[int]]) -> Any:
        if isinstance(index, tuple):
            return ColumnMatrix([self.columns[j][index[0]] for j in index[1]])
        return np.array([column[index] for column in self.columns], np.float64).T
