"""The model that a regression produces: a sum of one effect for each predictor."""

from dataclasses import dataclass

import numpy as np

from weald.arrays import Floats
from weald.data.predictors import Predictors
from weald.data.schema import Schema
from weald.errors import DataError
from weald.model.checks import check_array, require
from weald.model.links import Link
from weald.runtime.threads import in_parallel


@dataclass(frozen=True)
class NumberEffect:
    """`at_centre + slope * (x - centre)`, or `at_gap`. The arrays are (outputs,)."""

    column: int
    centre: float
    at_centre: Floats
    slope: Floats
    at_gap: Floats

    def at(self, values: Floats) -> Floats:
        effect = self.at_centre + (values - self.centre)[:, None] * self.slope
        effect[np.isnan(values)] = self.at_gap
        return effect


@dataclass(frozen=True)
class LevelEffect:
    """A row of `by_level`, (levels, outputs), or `at_gap` for a gap or an unknown level."""

    column: int
    by_level: Floats
    at_gap: Floats

    def at(self, values: Floats) -> Floats:
        return np.vstack([self.by_level, self.at_gap])[np.nan_to_num(values, nan=-1).astype(np.int64)]


@dataclass(frozen=True)
class LinearModel:
    """raw score = `base` + the effects.

    Each effect averages 0 over the training rows, so it is also its predictor's SHAP value, and a gap that
    training never saw counts as the training mean.
    """

    base: Floats
    numbers: list[NumberEffect]
    categories: list[LevelEffect]
    link: Link

    @property
    def n_outputs(self) -> int:
        return len(self.base)

    @property
    def effects(self) -> list[NumberEffect | LevelEffect]:
        return [*self.numbers, *self.categories]

    def raw(self, predictors: Predictors, n_threads: int = 1) -> Floats:
        total = np.tile(self.base, (len(predictors), 1))

        def add_effects(rows: slice) -> None:
            block = predictors.view(rows)
            for effect in self.effects:
                values = block[:, effect.column].astype(np.float64)
                refuse_infinite(values, predictors.schema.names[effect.column])
                total[rows] += effect.at(values)

        in_parallel(add_effects, predictors.blocks(), n_threads)
        return total[:, 0] if self.n_outputs == 1 else total

    def raw_of_few(self, rows: Floats, schema: Schema) -> Floats:
        return self.raw(Predictors(schema, rows))

    def validate(self, schema: Schema) -> None:
        check_array(self.base, np.float64, (None,))
        require([0 <= effect.column < len(schema) for effect in self.effects], "a column is out of range")
        vectors = [self.base, *(effect.at_gap for effect in self.effects)]
        for number in self.numbers:
            require(np.isfinite(number.centre), "a centre is not finite")
            vectors += [number.at_centre, number.slope]
        for category in self.categories:
            n_levels = len(schema.variables[category.column].levels)
            require(n_levels > 0, "a number is used as a category")
            check_array(category.by_level, np.float64, (n_levels, self.n_outputs))
            vectors += list(category.by_level)
        for vector in vectors:
            check_array(vector, np.float64, (self.n_outputs,))
            require(np.isfinite(vector), "a coefficient is not finite")


def refuse_infinite(values: Floats, name: str) -> None:
    if np.isinf(values).any():
        raise DataError(
            f"{name!r} has infinite values, which a regression cannot use. Correct them, or use a tree model."
        )
