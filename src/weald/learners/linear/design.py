"""From predictors to the terms of a regression, and from fitted terms back to a model of the predictors."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from weald.arrays import Bools, Floats
from weald.data.predictors import Predictors
from weald.data.schema import Variable
from weald.errors import DataError
from weald.model.linear import LevelEffect, LinearModel, NumberEffect, refuse_infinite
from weald.model.links import Link

INTERCEPT = "(Intercept)"
_MOST_COEFFICIENTS, _MOST_CELLS = 4_000, 2**29
_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class Term:
    """The value of predictor `column`, or an indicator of some of its `levels`, or one of its gaps."""

    name: str
    column: int
    levels: tuple[int, ...] = ()
    marks_gaps: bool = False
    unit: float = 1

    def at(self, values: Floats) -> Floats:
        """NaN at a gap, unless this is the term that marks gaps."""
        gaps = np.isnan(values)
        if self.marks_gaps:
            return gaps.astype(np.float64)
        return np.where(gaps, np.nan, np.isin(values, self.levels)) if self.levels else values


@dataclass(frozen=True)
class Design:
    """Row t of `matrix` is (term t - `centre[t]`) / `scale[t]`, and 0 at a gap. Term 0 is the constant.

    `bases` holds, by column, the level that each category's others are compared with.
    """

    predictors: Predictors
    terms: list[Term]
    bases: dict[int, Term]
    centre: Floats
    scale: Floats
    matrix: Floats

    def to_users_units(self, terms: list[int]) -> Floats:
        """The matrix that turns the coefficients of standardised `terms` into those that are reported."""
        conversion = np.diag([self.terms[term].unit for term in terms] / self.scale[terms])
        conversion[0, 1:] = -self.centre[terms[1:]] / self.scale[terms[1:]]
        return conversion

    def model(self, terms: list[int], beta: Floats, link: Link) -> LinearModel:
        if link == "softmax":
            beta = np.vstack([np.zeros(len(terms)), beta])
        slope = dict(zip(terms, (beta / self.scale[terms]).T, strict=True))
        numbers, categories = [], []
        for column, own in groupby(sorted(terms[1:]), lambda term: self.terms[term].column):
            slopes = {term: slope[term] for term in own}
            at_gap = self._effect(slopes, np.array([np.nan]))[0]
            if n_levels := len(self.predictors.schema.variables[column].levels):
                seen = [self.bases[column], *(term for term in self.terms if term.column == column)]
                levels = np.arange(n_levels, dtype=np.float64)
                levels[~np.isin(levels, [level for term in seen for level in term.levels])] = np.nan
                categories.append(LevelEffect(column, self._effect(slopes, levels), at_gap))
            else:
                first = next(iter(slopes))
                rise = slopes[first] * (not self.terms[first].marks_gaps)
                at_centre = self._effect(slopes, self.centre[[first]])[0]
                numbers.append(NumberEffect(column, float(self.centre[first]), at_centre, rise, at_gap))
        return LinearModel(beta[:, 0].copy(), numbers, categories, link)

    def _effect(self, slopes: dict[int, Floats], values: Floats) -> Floats:
        centred = [np.nan_to_num(self.terms[term].at(values) - self.centre[term]) for term in slopes]
        return np.array(centred).T @ np.array(list(slopes.values()))


def terms_of(predictors: Predictors, column: int, max_levels: int | None) -> list[Term]:
    """A predictor's value or every one of its levels; then its gaps, if it has any."""
    variable, values = predictors.schema.variables[column], predictors.column(column)
    refuse_infinite(values, variable.name)
    if variable.levels:
        terms = _level_terms(variable, column, values, max_levels)
    elif variable.kind == "date":
        terms = [Term(f"{variable.name} (days)", column, unit=_SECONDS_PER_DAY)]
    else:
        terms = [Term(variable.name, column)]
    if 0 < np.count_nonzero(np.isnan(values)) < len(values):
        terms.append(Term(f"{variable.name} is missing", column, marks_gaps=True))
    return terms


def lay_out(
    predictors: Predictors, weight: Floats, estimable: Bools, max_levels: int | None, n_equations: int
) -> Design:
    """A category's base is its first level that has `estimable` rows."""
    terms, bases = [Term(INTERCEPT, -1)], {}
    for column in range(predictors.n_columns):
        own = terms_of(predictors, column, max_levels)
        if own and own[0].levels:
            first = np.nanmin(predictors.column(column)[estimable], initial=np.inf)
            bases[column] = next((term for term in own if first in term.levels), own[0])
        terms += [term for term in own if term is not bases.get(column)]
    _refuse_too_many(predictors, terms, n_equations)
    matrix, centre, scale = np.ones((len(terms), len(predictors))), np.zeros(len(terms)), np.ones(len(terms))
    for column, numbers in groupby(range(1, len(terms)), lambda term: terms[term].column):
        values = predictors.column(column)
        for term in numbers:
            matrix[term], centre[term], scale[term] = _standardise(terms[term].at(values), weight)
    return Design(predictors, terms, bases, centre, scale, matrix)


def _level_terms(variable: Variable, column: int, values: Floats, max_levels: int | None) -> list[Term]:
    counts = np.bincount(values[~np.isnan(values)].astype(np.int64))
    commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
    n_own = len(commonest) if max_levels is None or len(commonest) <= max_levels else max_levels - 1
    terms = [
        Term(f"{variable.name} = {variable.levels[level]}", column, (level,))
        for level in sorted(commonest[:n_own])
    ]
    if pooled := tuple(commonest[n_own:]):
        terms.append(Term(f"{variable.name} = any of {len(pooled):,} rare levels", column, pooled))
    return terms


def _standardise(values: Floats, weight: Floats) -> tuple[Floats, float, float]:
    """The values with mean 0 and variance 1, then their centre and scale. A constant becomes exactly 0."""
    present = ~np.isnan(values)
    low, high = values.min(initial=np.inf, where=present), values.max(initial=-np.inf, where=present)
    if not low < high:
        return np.zeros(len(values)), 0.0, 1.0
    middle, reach = low / 2 + high / 2, high / 2 - low / 2  # Within these units no square overflows.
    unit = np.where(present, (values - middle) / reach, 0)
    mean = unit @ weight / (present @ weight)
    unit = (unit - mean) * present
    spread = np.sqrt(unit**2 @ weight / weight.sum())
    return unit / spread, float(middle + mean * reach), float(spread * reach)


def _refuse_too_many(predictors: Predictors, terms: list[Term], n_equations: int) -> None:
    if len(terms) * n_equations <= _MOST_COEFFICIENTS and len(terms) * len(predictors) <= _MOST_CELLS:
        return
    n_terms = np.bincount([term.column for term in terms[1:]])
    remedy = "Use fewer predictors."
    if n_terms.max() > 10:
        name = predictors.schema.names[n_terms.argmax()]
        remedy = f"{name!r} alone has {n_terms.max() + 1:,} levels: exclude it, or set max_levels."
    raise DataError(
        f"{len(terms) * n_equations:,} coefficients on {len(predictors):,} rows are too many for a "
        f"regression. {remedy}"
    )
