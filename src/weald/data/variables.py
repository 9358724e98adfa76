"""Learning the schema of the predictors from the training rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weald.arrays import Ints
from weald.data import screening
from weald.data.columns import EXACT_INTEGERS, Column
from weald.data.limits import check_shape
from weald.data.matching import encode, float_matrix, for_each_column
from weald.data.predictors import Predictors, may_have_gaps
from weald.data.schema import Schema, Variable
from weald.data.screening import is_named_as_identifier
from weald.data.table import Table
from weald.errors import listed

_MEDIAN_ROWS = 20_000
_MEDIAN_CELLS = 2**22
_MOST_RANKED_INTEGERS = 10_000


@dataclass(frozen=True)
class Choice:
    """The columns to predict from. Unless the user listed them, identifiers are left out."""

    names: Sequence[str]
    categorical: Collection[str] = ()
    are_listed: bool = True


def learn_predictors(
    table: Table, choice: Choice, training: Ints, n_jobs: int | None = None
) -> tuple[Predictors, list[str]]:
    """Every row of the chosen columns, with a schema learned from the `training` rows alone; and notes."""
    check_shape(table.n_rows, len(choice.names))
    rows = None if len(training) == table.n_rows else training
    if (matrix := _ready_matrix(table, choice)) is not None:
        kinds, notes = [Variable(name, "number") for name in choice.names], list[str]()
        n_gaps = Predictors(Schema(kinds), matrix, rows).find_gaps()[0].tolist()
    else:
        columns, kinds, notes = _read_columns(table, choice, training, n_jobs)
        is_single = all(column.values.dtype == np.float32 for column in columns)
        matrix = np.empty((table.n_rows, len(columns)), np.float32 if is_single else np.float64, order="F")

        def fill(j: int) -> int:
            matrix[:, j] = values = encode(columns[j], kinds[j])
            if values.dtype.kind != "f" or not may_have_gaps(values):
                return 0
            return int(np.count_nonzero(np.isnan(values) if rows is None else np.isnan(values)[rows]))

        n_gaps = for_each_column(fill, len(columns), table, n_jobs)
    if empty := [kind.name for kind, count in zip(kinds, n_gaps, strict=True) if count == len(training)]:
        notes.append(f"no training row has a value for {listed(empty)}")
    variables = _with_gaps_and_centres(Predictors(Schema(kinds), matrix, rows), n_gaps)
    return Predictors(Schema(variables, table.has_names), matrix), notes


def _ready_matrix(table: Table, choice: Choice) -> Any:
    """The user's own matrix, where its columns need no look of their own."""
    is_whole = list(choice.names) == table.names
    needs_a_look = table.has_names and (not is_whole or any(map(is_named_as_identifier, table.names)))
    matrix = None if needs_a_look or choice.categorical else float_matrix(table)
    if matrix is None or is_whole:
        return matrix
    return matrix[:, [table.positions[name] for name in choice.names]]


def _read_columns(
    table: Table, choice: Choice, training: Ints, n_jobs: int | None
) -> tuple[list[Column], list[Variable], list[str]]:
    def read(j: int) -> tuple[Column, Variable]:
        name = choice.names[j]
        if name in choice.categorical:
            column = table.column(name, "category").as_category()
        else:
            column = _keeping_integers_apart(table.column(name), training)
        levels = column.levels_in(training) if column.has_levels else []
        return column, Variable(name, column.kind, levels if column.kind == "ordered" else sorted(levels))

    pairs = for_each_column(read, len(choice.names), table, n_jobs)
    suspects = [c.name for c, variable in pairs if screening.is_identifier(c, len(variable.levels), training)]
    left_out: list[str] = []
    if table.has_names and not choice.are_listed and len(suspects) < len(pairs):
        left_out = [name for name in suspects if name not in choice.categorical]
        pairs = [(column, variable) for column, variable in pairs if column.name not in left_out]
        suspects = [name for name in suspects if name not in left_out]
        suspects += [
            column.name for column, _ in pairs if len(pairs) > 1 and screening.numbers_the_rows(column)
        ]
    notes = screening.identifier_notes(left_out, suspects)
    for column, variable in pairs:
        notes += [*column.notes, *screening.lookalike_notes(variable.name, variable.levels)]
    return [column for column, _ in pairs], [variable for _, variable in pairs], notes


def _keeping_integers_apart(column: Column, training: Ints) -> Column:
    """Whole numbers that would merge as floats become ordered levels, if they are few enough to store."""
    exact = column.exact
    if column.kind != "number" or exact.dtype.kind not in "iu" or exact.itemsize < 8:
        return column
    if max(-int(exact.min()), int(exact.max())) <= EXACT_INTEGERS:
        return column
    distinct = np.unique(exact[training[~column.is_missing()[training]]])
    n_merged = len(distinct) - len(np.unique(distinct.astype(np.float64)))
    if n_merged == 0:
        return column
    if len(distinct) <= _MOST_RANKED_INTEGERS and not is_named_as_identifier(column.name):
        return replace(column.as_category(), kind="ordered")
    return column.noted(
        f"warning: {n_merged:,} values of {column.name!r} are too large to tell from their neighbours; "
        "subtract a constant to keep them apart"
    )


def _with_gaps_and_centres(training: Predictors, n_gaps: Sequence[int]) -> list[Variable]:
    n_sampled = min(_MEDIAN_ROWS, max(64, _MEDIAN_CELLS // training.n_columns))
    sample = np.array(training.view(slice(None, None, -(-len(training) // n_sampled))).T, order="C")
    middle = (sample.shape[1] - 1) // 2
    sample.partition(middle, axis=1)
    medians = sample[:, middle].tolist()
    return [
        Variable(v.name, v.kind, v.levels, count > 0, np.nan if count or v.kind == "category" else median)
        for v, count, median in zip(training.schema.variables, n_gaps, medians, strict=True)
    ]
