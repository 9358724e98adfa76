"""From a table and the roles of its columns to training and test rows."""

import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from weald.arrays import Bools, Ints
from weald.data import roles
from weald.data.columns import Column
from weald.data.dataset import Dataset, relative
from weald.data.folds import hold_out
from weald.data.levels import want_for
from weald.data.outcome import WANT_FOR_TASK, code_outcome, learn_outcome, outcome_notes, settled
from weald.data.predictors import Predictors, read_predictors
from weald.data.schema import Layout, Outcome
from weald.data.table import Data, Table, to_table
from weald.data.variables import Choice, learn_predictors
from weald.errors import DataError, SettingError, counted, listed, warn
from weald.settings.base import Names, as_names
from weald.settings.common import Roles

_SAVED_ROLES = ("weights", "offset", "exposure", "event")
_ROW_ROLES = (*_SAVED_ROLES, "groups", "cluster")
_COLUMN_ROLES = (*_ROW_ROLES, "where", "test", "validation")


@dataclass(frozen=True)
class RowCounts:
    """Which rows a fit used. `test_origin` says, in a few words, how the test rows were chosen."""

    train: int
    test: int = 0
    test_origin: str = ""
    with_gaps: int = 0


@dataclass(frozen=True)
class Problem:
    """A table, ready to learn from. `notes` tell the user of rows and columns that were left out."""

    table: Table
    layout: Layout
    train: Dataset
    test: Dataset | None
    rows: RowCounts
    notes: list[str] = field(default_factory=list)


def prepare(data: Data, y: Any, x: Names | None, options: Roles, task: str | None = None) -> Problem:
    """Read `data` as `options` say. They may also hold `Common`, `Offsets`, `event`, `cluster`, `validation`.

    `task` is what the learner's other settings imply, in place of `options.task`.
    """
    table, y = to_table(data, options), str(y) if isinstance(y, numbers.Integral) else y
    categorical, task = _categorical(table, options), task or options.task
    if task == "auto" and _column_behind(y, table) in categorical:
        task = "classification"
    given = {role: value for role in _COLUMN_ROLES if (value := getattr(options, role, None)) is not None}
    usable = _UsableRows(table, table.role(y, "y", WANT_FOR_TASK[task]), given)
    target = usable.target = settled(usable.target, np.flatnonzero(usable.mask), task)
    training, testing, test_origin = _divide(usable, options, task)

    outcome = learn_outcome(target, training, task, options.pos_label)
    choice = Choice(_predictor_names(table, y, x, options, given), categorical, are_listed=x is not None)
    predictors, notes = learn_predictors(table, choice, training, getattr(options, "n_jobs", None))
    saved = {
        role: table.find(given[role]) if isinstance(given[role], str) else None
        for role in _SAVED_ROLES
        if role in given
    }
    layout = Layout(predictors.schema, outcome, saved)

    train = usable.dataset(predictors, outcome, training)
    test = usable.dataset(predictors, outcome, testing) if len(testing) else None
    if test_origin == "a second table":
        test = read_dataset(to_table(options.test, options.replace(skip_rows=None)), layout)
    rows = RowCounts(len(train), len(test or ()), test_origin, train.predictors.count_rows_with_gaps())
    return Problem(table, layout, train, test, rows, [*usable.notes, *outcome_notes(target, outcome), *notes])


def read_dataset(table: Table, layout: Layout, y: Any = None, **given: Any) -> Dataset:
    """New rows with their outcome, in the terms of a fitted model, to be scored or trained on.

    `y` and the roles default to the columns that training used. Weights are used if the table has them.
    """
    named = {
        role: name
        for role, name in layout.roles.items()
        if role != "weights" or (name and table.lookup(name))
    }
    given = named | {role: value for role, value in given.items() if value is not None}
    for role, value in given.items():
        if value is None:
            raise DataError(f"The model was fitted with values for {role}. Give {role}= for these rows too.")
    outcome = layout.outcome
    want = want_for(outcome.classes) if outcome.classes else "number"
    target = table.role(outcome.name if y is None else y, "y", want)
    usable = _UsableRows(table, target, given)
    dataset = usable.dataset(read_predictors(table, layout.schema), outcome, np.flatnonzero(usable.mask))
    if len(dataset) == 0:
        raise DataError(
            f"No row of {target.name!r} has a class that the model knows: {listed(outcome.classes)}."
        )
    if len(dataset) < np.count_nonzero(usable.mask):
        warn(f"{usable.notes[-1]}.")
    return dataset


class _UsableRows:
    """The rows that have an outcome, a weight and some exposure, with the values of their roles."""

    def __init__(self, table: Table, target: Column, given: Mapping[str, Any]) -> None:
        self.table, self.target, self.notes = table, target, list[str]()
        self.mask: Bools = np.ones(table.n_rows, np.bool_)
        if table.source.empty_rows is not None:
            self.mask = ~(table.source.empty_rows & target.is_missing())
        self.values: dict[str, Any] = {}
        self._leave_out(target.is_missing(), f"without {target.name}")
        if "weights" in given:
            self.values["weight"] = roles.read_weights(table, given["weights"], self.mask)
            self._leave_out(self.values["weight"] == 0, "of weight zero")
        offset = roles.read_offset(table, given.get("offset"), given.get("exposure"), self.mask)
        if offset is not None:
            self.values["offset"] = offset
            self._leave_out(offset == -np.inf, "with no exposure")
        if "event" in given:
            had_event = roles.read_indicator(table, given["event"], "event", self.mask)
            self.values["event"] = had_event.astype(float)
        for role in given.keys() & {"groups", "cluster"}:
            self.values[role] = roles.read_groups(table, given[role], role, self.mask)

    def dataset(self, predictors: Predictors, outcome: Outcome, rows: Ints) -> Dataset:
        y = code_outcome(self.target, outcome)
        if n_unknown := int(np.count_nonzero(is_unknown := np.isnan(y)[rows])):
            self.notes.append(_left_out(n_unknown, "of a class that no training row has"))
            rows = rows[~is_unknown]
        if len(rows) < self.table.n_rows:
            return Dataset(predictors, outcome, y, np.arange(len(y)), **self.values).take(rows)
        # Kernels take arrays that are contiguous and writable, and the user's own may be neither.
        values = {role: np.array(values) for role, values in self.values.items()}
        whole = Dataset(predictors, outcome, y if outcome.classes else np.array(y), rows, **values)
        return replace(whole, weight=None if whole.weight is None else relative(whole.weight))

    def _leave_out(self, rows: Bools, reason: str) -> None:
        if count := int(np.count_nonzero(rows & self.mask)):
            self.notes.append(_left_out(count, reason))
            self.mask = self.mask & ~rows
        if not self.mask.any():
            raise DataError("; ".join(["The data have no rows to use", *self.notes]) + ".")


def _left_out(count: int, reason: str) -> str:
    return f"{counted(count, 'row')} {reason} {'was' if count == 1 else 'were'} left out"


def _divide(usable: _UsableRows, options: Roles, task: str) -> tuple[Ints, Ints, str]:
    """The training rows, the test rows, and how those were chosen."""
    table, test = usable.table, options.test
    chosen, held, origin = usable.mask, np.zeros(table.n_rows, np.bool_), ""
    if options.where is not None:
        chosen = chosen & roles.read_indicator(table, options.where, "where", usable.mask)
        if test is None:
            held, origin = usable.mask & ~chosen, f"{table.role(options.where, 'where').name} = 0"
    if isinstance(test, numbers.Real) and chosen.any():
        rows = np.flatnonzero(chosen)
        seed = None if options.shuffle is False else int(getattr(options, "seed", 0))
        outcome = learn_outcome(usable.target, rows, task)
        strata = code_outcome(usable.target, outcome)[rows].astype(np.int64) if outcome.classes else None
        groups = usable.values["groups"][rows] if "groups" in usable.values else None
        held[rows] = hold_out(len(rows), float(test), seed, groups, strata)
        origin = "the last rows" if seed is None else f"random, seed {seed}"
    elif _is_a_table(test, table):
        origin = "a second table"
    elif test is not None and chosen.any():
        held = chosen & roles.read_indicator(table, test, "test", chosen)
        origin = f"{table.role(test, 'test').name} = 1"
    if not (chosen & ~held).any():
        raise DataError("No training rows are left. Check the columns given as where and test.")
    return np.flatnonzero(chosen & ~held), np.flatnonzero(held), origin


def _is_a_table(value: Any, table: Table) -> bool:
    if isinstance(value, str):
        return table.lookup(value) is None and any(sign in value for sign in "./:")
    is_wide = getattr(value, "shape", (0, 1))[1:] > (1,)
    return is_wide or hasattr(value, "__fspath__") or hasattr(value, "columns") or isinstance(value, Mapping)


def _predictor_names(
    table: Table, y: Any, x: Names | None, options: Roles, given: Mapping[str, Any]
) -> list[str]:
    outcome = _column_behind(y, table)
    excluded = set(map(table.find, as_names(options.exclude)))
    if x is None:
        with_a_role = {outcome, *_columns_with_a_role(table, given)}
        names = [name for name in table.names if name not in with_a_role and name not in excluded]
    else:
        names = [name for name in dict.fromkeys(map(table.find, as_names(x))) if name not in excluded]
        if outcome in names:
            raise SettingError(
                f"{outcome!r} is the outcome, so it cannot be a predictor too. Remove it from x."
            )
    if not names:
        raise DataError("No columns are left to predict from. Check x and exclude.")
    return names


def _categorical(table: Table, options: Roles) -> set[str]:
    """The columns that were declared categories, by name or, as in scikit-learn, by position."""
    given = as_names(getattr(options, "categorical", None))
    by_position = {str(position): name for position, name in enumerate(table.names)} if given else {}
    return {table.lookup(name) or by_position.get(name) or table.find(name) for name in given}


def _column_behind(value: Any, table: Table) -> str | None:
    """The table's column that a role names, or that its values came from, as `np.log(data["y"])` did."""
    if isinstance(value, str):
        return table.lookup(value)
    is_one_column = hasattr(type(value), "columns") and len(value.columns) == 1
    name = value.columns[0] if is_one_column else getattr(value, "name", None)
    return name if table.has_names and isinstance(name, str) and name in table.positions else None


def _columns_with_a_role(table: Table, given: Mapping[str, Any]) -> Iterator[str]:
    """`where=data["age"] > 30` leaves age a predictor, but whatever `event` came from would give it away."""
    for role, value in given.items():
        name = _column_behind(value, table)
        if name and (isinstance(value, str) or role == "event" or np.array_equal(value, table.raw(name))):
            yield name
