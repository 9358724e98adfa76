"""A subject's history, from a long table: the covariates and treatments of earlier periods, side by side."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from weald.arrays import Floats, Ints
from weald.data.dataset import Dataset
from weald.data.predictors import Predictors
from weald.data.schema import Outcome, Schema, Variable
from weald.errors import DataError

Covariate = tuple[Variable, Floats]


def by_period(data: Dataset, subjects: Ints, times: Ints) -> list[Dataset]:
    """A dataset for each period, with a row for each subject, from one with a row for each of both.

    `subjects` and `times` are codes for the rows of the user's table. A covariate that never changes is
    used once. Of the others, and of the treatment, each period has every earlier value, as "name[period]".
    """
    rows = _rows_by_period(subjects[data.source_rows], times[data.source_rows], data.source_rows)
    known: list[Covariate] = []
    varying: list[Covariate] = []
    for j, variable in enumerate(data.predictors.schema.variables):
        values = data.predictors.column(j)[rows]
        if np.array_equal(values[1:], values[:-1], equal_nan=True):
            known.append((variable, values[0]))
        else:
            varying.append((variable, values))
    weight, datasets = data.take(rows[0]).weight, []
    for period, own in enumerate(rows):
        for variable, values in varying:
            name, has_gaps = f"{variable.name}[{period + 1}]", bool(np.isnan(values[period]).any())
            known.append((replace(variable, name=name, has_gaps=has_gaps), values[period]))
        treatment = replace(data.outcome, name=f"{data.outcome.name}[{period + 1}]")
        datasets.append(replace(data.take(own), predictors=_joined(known), outcome=treatment, weight=weight))
        known.append((_arm_as_variable(treatment), data.y[own]))
    return datasets


def _arm_as_variable(treatment: Outcome) -> Variable:
    if treatment.coded_classes == [0, 1]:
        return Variable(treatment.name, "number", centre=0.0)
    return Variable(treatment.name, "category", treatment.coded_classes)


def _joined(covariates: Sequence[Covariate]) -> Predictors:
    variables, columns = zip(*covariates, strict=True)
    return Predictors(Schema(list(variables)), np.array(columns).T)


def _rows_by_period(subjects: Ints, times: Ints, source_rows: Ints) -> Ints:
    """(periods, subjects)."""
    subjects, times = (np.unique(codes, return_inverse=True)[1] for codes in (subjects, times))
    n_periods, order = times.max() + 1, np.lexsort((times, subjects))
    if n_periods == 1:
        raise DataError("The time is the same in every row. For one period, leave out subject and time.")
    is_wrong = np.bincount(subjects)[subjects[order]] != n_periods
    if not is_wrong.any():
        is_wrong = times[order] != np.arange(len(order)) % n_periods
    if is_wrong.any():
        raise DataError(
            f"Every subject needs exactly one row at each of the {n_periods:,} times. That of row "
            f"{source_rows[order[is_wrong.argmax()]] + 1:,} lacks or repeats one."
        )
    return order.reshape(-1, n_periods).T
