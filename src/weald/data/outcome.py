"""Deciding what kind of outcome a column is, and coding it."""

from typing import Any

import numpy as np

from weald.arrays import Floats, Ints
from weald.data import screening
from weald.data.columns import Column, Want
from weald.data.levels import level_positions
from weald.data.limits import check_classes
from weald.data.numerals import GAP_MARKS
from weald.data.schema import Outcome
from weald.errors import DataError, SettingError, counted, listed

WANT_FOR_TASK: dict[str, Want] = {"auto": "auto", "classification": "category", "regression": "number"}

_TRIAL_ROWS = 256


def settled(column: Column, rows: Ints, task: str) -> Column:
    """The outcome with levels if `rows` show it to be a class. Keeping it spares finding them again."""
    if column.has_levels or task == "regression":
        return column
    seen = column if len(rows) == len(column.values) else column.take(rows)
    return column.as_category() if task == "classification" or _looks_like_a_class(seen) else column


def learn_outcome(column: Column, training: Ints, task: str, pos_label: Any = None) -> Outcome:
    """`task` is "classification", "regression" or "auto"; `training` are rows that have an outcome."""
    column = settled(column, training, task)
    if task == "regression" or not column.has_levels:
        if pos_label is not None:
            raise SettingError(
                f"pos_label is for an outcome with two classes, and {column.name!r} is a number."
            )
        return Outcome(column.name)
    classes = sorted(column.levels_in(training))
    if len(classes) < 2:
        raise DataError(
            f"The outcome {column.name!r} has only one class, {classes[0]!r}, in the training rows. "
            "There is nothing to tell apart."
        )
    check_classes(column.name, len(classes), len(training))
    return Outcome(column.name, classes, _positive_position(column, classes, pos_label))


def code_outcome(column: Column, outcome: Outcome) -> Floats:
    """The outcome as learners see it. A gap, or a class that the model lacks, is NaN."""
    if outcome.classes:
        return level_positions(column, outcome.coded_classes)
    y = column.as_floats("the outcome of a regression")
    if infinite := np.count_nonzero(np.isinf(y)):
        raise DataError(
            f"The outcome {column.name!r} is infinite in {counted(int(infinite), 'row')}, first in row "
            f"{np.argmax(np.isinf(y)) + 1:,}. Correct or remove them."
        )
    return y


def outcome_notes(column: Column, outcome: Outcome) -> list[str]:
    notes = [*column.notes, *screening.lookalike_notes(outcome.name, outcome.classes)]
    if column.kind == "date":
        notes.append(f"{outcome.name!r} is a date, so predictions are in seconds since 1970")
    if marks := [label for label in outcome.classes if label in GAP_MARKS]:
        notes.append(
            f"warning: {marks[0]!r} is taken as a class of {outcome.name!r}; if it means missing, "
            "list it in na_values"
        )
    return notes


def _looks_like_a_class(column: Column) -> bool:
    if column.exact.dtype == np.bool_:
        return True
    values = column.values
    if len(np.unique(values[:_TRIAL_ROWS])) > 2:
        return False
    low, high = values.min(), values.max()
    return bool(-np.inf < low < high < np.inf and np.all((values == low) | (values == high)))


def _positive_position(column: Column, classes: list[Any], pos_label: Any) -> int:
    if pos_label is None:
        event = _label_of_code_1(column) if len(classes) == 2 else None
        return classes.index(event or classes[-1])
    if len(classes) != 2:
        raise SettingError(f"pos_label is for an outcome with two classes, and this one has {len(classes)}.")
    given = Column("pos_label", "category", np.zeros(1, np.int64), [pos_label])
    if np.isnan(position := level_positions(given, classes)[0]):
        raise SettingError(f"pos_label must be one of the classes, {listed(classes)}; not {pos_label!r}.")
    return int(position)


def _label_of_code_1(column: Column) -> Any:
    """Of value labels for 0 and 1, such as "untreated" and "treated", the event is 1 in any alphabet."""
    if column.stored is None:
        return None
    codes = column.as_floats("the outcome")
    if (np.nanmin(codes), np.nanmax(codes)) != (0, 1):
        return None
    return column.levels[column.values[np.nanargmax(codes)]]
