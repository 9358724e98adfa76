"""A SciPy sparse matrix that gives dense parts of itself, and is never dense as a whole."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weald.errors import DataError


class SparseMatrix:
    """An absent entry is 0. `matrix[rows]` and `matrix[:, j]` are arrays; `matrix[:, [j, k]]` is sparse."""

    def __init__(self, matrix: Any) -> None:
        if matrix.ndim != 2 or matrix.dtype.kind == "c":
            raise DataError("A sparse matrix must have rows and columns of real numbers.")
        self._matrix = matrix
        self.shape: tuple[int, int] = matrix.shape
        self.dtype = np.dtype(np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, tuple):
            is_whole = isinstance(index, slice) and index.indices(len(self)) == (0, len(self), 1)
            return np.asarray((self._by_row if is_whole else self._by_row[index]).toarray(), self.dtype)
        rows, columns = index
        if isinstance(columns, list):
            return SparseMatrix(self._by_column[rows, columns])
        return self._column(columns)[rows]

    def blanked(self, j: int) -> "SparseMatrix":
        """A copy in which column `j` is all 0."""
        matrix = self._by_column.copy()
        matrix.data[matrix.indptr[j] : matrix.indptr[j + 1]] = 0
        return SparseMatrix(matrix)

    def stored_values(self) -> Any:
        return self._by_row.data

    @cached_property
    def _by_row(self) -> Any:
        return self._matrix.tocsr()

    @cached_property
    def _by_column(self) -> Any:
        matrix = self._matrix.tocsc(copy=True)
        matrix.sum_duplicates()
        return matrix

    def _column(self, j: int) -> NDArray[Any]:
        """By hand, since SciPy's indexing takes as long as filling 100,000 rows."""
        matrix, values = self._by_column, np.zeros(len(self), self.dtype)
        entries = slice(matrix.indptr[j], matrix.indptr[j + 1])
        values[matrix.indices[entries]] = matrix.data[entries]
        return values
