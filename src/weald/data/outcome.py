"""Deciding what kind of outcome a column is, and coding it."""

from typing import Any

import numpy as np

from weald.arrays import Floats, Ints
from weald.data.columns import Column
from weald.data.predictors import level_positions
from weald.data.schema import Outcome
from weald.errors import DataError, SettingError, counted, listed

MAX_CLASSES = 1_000


def learn_outcome(column: Column, training: Ints, task: str, pos_label: Any = None) -> Outcome:
    """`task` is "classification", "regression" or "auto"; `training` are rows that have an outcome."""
    seen = Column(column.name, column.kind, column.values[training], column.levels)
    if task == "regression" or (task == "auto" and not _looks_like_a_class(seen)):
        if pos_label is not None:
            raise SettingError(
                f"pos_label is for an outcome with two classes, and {column.name!r} is a number."
            )
        return Outcome(column.name)
    category = seen.as_category()
    classes = sorted(category.levels[position] for position in np.flatnonzero(np.bincount(category.values)))
    if len(classes) < 2:
        raise DataError(
            f"The outcome {column.name!r} has only one class, {classes[0]!r}, in the training rows. "
            "There is nothing to tell apart."
        )
    if len(classes) > MAX_CLASSES:
        raise DataError(
            f"The outcome {column.name!r} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            "If it is a quantity, use task='regression'; if it is an identifier, choose another outcome."
        )
    return Outcome(column.name, classes, _positive_position(classes, pos_label))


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


def _looks_like_a_class(column: Column) -> bool:
    values = column.values
    if column.has_levels or values.dtype == np.bool_:
        return True
    low, high = values.min(), values.max()
    return bool(low < high < np.inf and np.all((values == low) | (values == high)))


def _positive_position(classes: list[Any], pos_label: Any) -> int:
    if pos_label is None:
        return len(classes) - 1
    if len(classes) != 2:
        raise SettingError(f"pos_label is for an outcome with two classes, and this one has {len(classes)}.")
    for position, label in enumerate(classes):
        if pos_label == label or str(pos_label) in (str(label), str(label).removesuffix(".0")):
            return position
    raise SettingError(f"pos_label must be one of the classes, {listed(classes)}; not {pos_label!r}.")
