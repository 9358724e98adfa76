"""The predictors as one matrix of floats, in the terms of a `Schema`."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weald.arrays import Bools, Floats, Ints
from weald.data.columns import Column
from weald.data.schema import Schema, Variable
from weald.data.table import Table
from weald.errors import DataError, WealdWarning, counted, listed
from weald.runtime.threads import blocks

_MEDIAN_SAMPLE = 20_000
_CELLS_PER_BLOCK = 2**20


@dataclass(frozen=True)
class Predictors:
    """Some `rows` (None: all) of a float32 or float64 matrix of any layout. Taking rows copies nothing.

    Read it through `column` and `block`, since the matrix may be the user's own, and is never written to.
    """

    schema: Schema
    matrix: NDArray[Any]
    rows: Ints | None = None

    def __len__(self) -> int:
        return len(self.matrix if self.rows is None else self.rows)

    @property
    def n_columns(self) -> int:
        return len(self.schema)

    def take(self, rows: Ints) -> "Predictors":
        return Predictors(self.schema, self.matrix, rows if self.rows is None else self.rows[rows])

    def select(self, columns: Sequence[int]) -> "Predictors":
        schema = Schema([self.schema.variables[j] for j in columns], self.schema.has_names)
        return Predictors(schema, self.matrix[:, list(columns)], self.rows)

    def column(self, j: int) -> Floats:
        values = self.matrix[:, j]
        return np.array(values if self.rows is None else values[self.rows], np.float64)

    def block(self, rows: slice = slice(None)) -> Floats:
        """A fresh C-ordered copy of some rows."""
        return np.array(self.view(rows), np.float64, order="C")

    def view(self, rows: slice) -> NDArray[Any]:
        """Some rows in the matrix's own type and layout, without a copy where that is possible."""
        return self.matrix[rows if self.rows is None else self.rows[rows]]

    def blocks(self) -> list[slice]:
        """Runs of rows that are small enough to copy."""
        return blocks(len(self), max(64, _CELLS_PER_BLOCK // max(1, self.n_columns)))

    def count_rows_with_gaps(self) -> int:
        if not any(variable.has_gaps for variable in self.schema.variables):
            return 0
        whole = Predictors(self.schema, self.matrix)
        gaps = np.concatenate([np.isnan(whole.view(rows)).any(axis=1) for rows in whole.blocks()])
        return int(np.count_nonzero(gaps if self.rows is None else gaps[self.rows]))


def learn_predictors(
    table: Table, names: Sequence[str], categorical: Collection[str], training: Ints
) -> Predictors:
    """Every row of the named columns, with a schema learned from the `training` rows alone."""
    rows = None if len(training) == table.n_rows else training
    if table.matrix is not None and list(names) == table.names and not categorical:
        matrix, kinds = table.matrix, [Variable(name, "number") for name in names]
    else:
        matrix, kinds = np.empty((table.n_rows, len(names)), order="F"), []
        for j, name in enumerate(names):
            column = table.column(name).as_category() if name in categorical else table.column(name)
            kinds.append(Variable(name, column.kind, _levels_seen(column, rows) if column.has_levels else []))
            matrix[:, j] = _encode(column, kinds[-1])
    variables = _with_gaps_and_centres(Predictors(Schema(kinds), matrix, rows))
    return Predictors(Schema(variables, table.has_names), matrix)


def read_predictors(table: Table, schema: Schema) -> Predictors:
    """New data in the terms of a fitted model: by name, or by position where there are no names."""
    names = _matching_names(table, schema)
    if table.matrix is not None and not any(variable.levels for variable in schema.variables):
        return Predictors(schema, table.matrix)
    matrix, unseen = np.empty((table.n_rows, len(schema)), order="F"), []
    for j, (name, variable) in enumerate(zip(names, schema.variables, strict=True)):
        column = table.column(name)
        matrix[:, j] = _encode(column, variable)
        if variable.levels and (count := np.count_nonzero(np.isnan(matrix[:, j]) & ~column.is_missing())):
            unseen.append(f"{variable.name!r} in {counted(int(count), 'row')}")
    if unseen:
        message = f"Levels that training never saw are treated as missing: {', '.join(unseen)}."
        warnings.warn(message, WealdWarning, stacklevel=4)
    return Predictors(schema, matrix)


def level_positions(column: Column, levels: Sequence[Any]) -> Floats:
    """Each row's position in `levels`, matched by value; NaN for a gap or another value."""
    category = column.as_category()
    position = {level: index for index, level in enumerate(levels)}
    return np.array([*(position.get(level, np.nan) for level in category.levels), np.nan])[category.values]


def _matching_names(table: Table, schema: Schema) -> list[str]:
    absent = sorted(set(schema.names) - set(table.names), key=schema.names.index)
    if table.has_names and not absent:
        return schema.names
    if table.has_names and schema.has_names:
        raise DataError(
            f"The data lack {counted(len(absent), 'column')} that the model needs: {listed(absent)}."
        )
    if len(table.names) != len(schema):
        raise DataError(
            f"X has {len(table.names)} features, but the model is expecting {len(schema)} features as input."
        )
    return table.names


def _encode(column: Column, variable: Variable) -> NDArray[Any]:
    if variable.kind in ("category", "ordered"):
        return level_positions(column, variable.levels)
    return column.as_floats("a predictor") if column.has_levels else column.values


def _levels_seen(column: Column, rows: Ints | None) -> list[Any]:
    values = column.values if rows is None else column.values[rows]
    seen = np.flatnonzero(np.bincount(values + 1, minlength=1)[1:])
    levels = [column.levels[position] for position in seen]
    return levels if column.kind == "ordered" else sorted(levels)


def _with_gaps_and_centres(training: Predictors) -> list[Variable]:
    gaps: Bools = np.zeros(training.n_columns, np.bool_)
    for rows in training.blocks():
        missing = np.isnan(training.view(rows))
        if missing.any():
            gaps |= missing.any(axis=0)
    sample = training.view(slice(None, None, -(-len(training) // _MEDIAN_SAMPLE)))
    middle = (len(sample) - 1) // 2
    medians = np.partition(np.ascontiguousarray(sample.T), middle, axis=1)[:, middle]
    centres = np.where(gaps | training.schema.is_category, np.nan, medians)
    return [
        Variable(variable.name, variable.kind, variable.levels, bool(has_gaps), float(centre))
        for variable, has_gaps, centre in zip(training.schema.variables, gaps, centres, strict=True)
    ]
