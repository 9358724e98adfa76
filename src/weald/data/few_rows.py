"""Reading a few new rows cell by cell, where making columns of them would take far longer than a prediction.

The result is None if any cell needs converting, a warning or an error. The caller then reads the columns.
"""

import math
import operator
import struct
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from weald.arrays import Floats
from weald.data.columns import EXACT_INTEGERS
from weald.data.schema import Schema, Variable
from weald.settings.base import Label

FEW_ROWS = 32

_PLAIN_CELLS = frozenset([float, int, bool, np.float64, np.float32, np.int64, np.int32, str, type(None)])
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))

_readers: dict[int, "FewRows"] = {}


def reader_for(schema: Schema) -> "FewRows":
    """It is made once, and kept for as long as the schema is."""
    if (reader := _readers.get(key := id(schema))) is None:
        reader = _readers[key] = FewRows(schema)
        weakref.finalize(schema, _readers.pop, key)
    return reader


class FewRows:
    """A reader for one schema."""

    def __init__(self, schema: Schema) -> None:
        variables = schema.variables
        self._n_columns, self._is_all_numbers = len(variables), schema.is_all_numbers
        self._cells_of = operator.itemgetter(*schema.names) if len(variables) > 1 else None
        self._names, self._packer = schema.names, struct.Struct(f"{len(variables)}d")
        self._not_numbers = [(j, _sure_positions(v)) for j, v in enumerate(variables) if v.kind != "number"]
        self._had_no_gaps = ~schema.has_gaps

    def read(self, data: Any) -> Floats | None:
        """An array of floats, or a dict of the cells of one row."""
        if type(data) is dict:
            if not _PLAIN_CELLS.issuperset(map(type, data.values())):
                return None
            try:
                cells = self._cells_of(data) if self._cells_of else [data[self._names[0]]]
            except KeyError:
                return None
            rows = np.empty((1, self._n_columns))
            return self._without_new_gaps(rows) if self._code(cells, rows, 0) else None
        is_matrix = type(data) is np.ndarray and data.ndim == 2 and data.dtype in _FLOATS
        if is_matrix and self._is_all_numbers and len(data) <= FEW_ROWS and data.shape[1] == self._n_columns:
            return self._without_new_gaps(data.astype(np.float64, "C"))
        return None

    def read_cells(self, cells_by_row: Iterable[Sequence[Any]], n_rows: int) -> Floats | None:
        """Rows whose cells are in the order of the schema."""
        rows = np.empty((n_rows, self._n_columns))
        for row, cells in enumerate(cells_by_row):
            if not (_PLAIN_CELLS.issuperset(map(type, cells)) and self._code(cells, rows, row)):
                return None
        return self._without_new_gaps(rows)

    def _code(self, cells: Sequence[Any], rows: Any, row: int) -> bool:
        if self._not_numbers:
            cells = list(cells)
            for j, position_of_level in self._not_numbers:
                if cells[j] is not None and cells[j] == cells[j]:
                    cells[j] = position_of_level.get(cells[j], "unknown")
        for _ in range(2):
            try:
                self._packer.pack_into(rows, row * self._packer.size, *cells)
            except (struct.error, OverflowError):  # There is None, which a second try mends, or text.
                cells = [math.nan if cell is None else cell for cell in cells]
            else:
                return True
        return False

    def _without_new_gaps(self, rows: Floats) -> Floats | None:
        has_gaps = math.isnan(
            np.vdot(rows, rows)
        )  # The quickest test, as a sum of squares is otherwise a number.
        return None if has_gaps and np.count_nonzero(np.isnan(rows) & self._had_no_gaps) else rows


def _sure_positions(variable: Variable) -> dict[Label, int]:
    """Huge whole numbers are left out, since pandas turns them into floats to make a row."""
    return {
        level: position
        for position, level in enumerate(variable.levels)
        if isinstance(level, str) or abs(level) < EXACT_INTEGERS
    }
