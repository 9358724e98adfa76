"""What a model knows of its columns. These records are saved with it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from weald.arrays import Bools
from weald.settings.base import Label


@dataclass(frozen=True)
class Variable:
    """A predictor, as the training rows showed it.

    Learners see a float: a number as it is, a date as seconds since 1970, a level as its position in
    `levels`, and NaN for a gap or an unknown level. Only a "category" is split by sets of levels; the other
    kinds are split at thresholds.

    `centre` is the training median of a column that is split at thresholds and had no gaps; otherwise NaN.
    A gap met later goes where the centre would.
    """

    name: str
    kind: Literal["number", "date", "category", "ordered"]
    levels: list[Label] = field(default_factory=list)
    has_gaps: bool = False
    centre: float = float("nan")

    @property
    def has_levels(self) -> bool:
        return self.kind in ("category", "ordered")


@dataclass(frozen=True)
class Schema:
    """The predictors in order. Those of a model fitted on an array have no names to be matched by."""

    variables: list[Variable]
    has_names: bool = True

    def __len__(self) -> int:
        return len(self.variables)

    @cached_property
    def names(self) -> list[str]:
        return [variable.name for variable in self.variables]

    @cached_property
    def is_category(self) -> Bools:
        return np.array([variable.kind == "category" for variable in self.variables], dtype=np.bool_)

    @cached_property
    def has_gaps(self) -> Bools:
        return np.array([variable.has_gaps for variable in self.variables], dtype=np.bool_)

    @cached_property
    def is_all_numbers(self) -> bool:
        return all(variable.kind == "number" for variable in self.variables)


@dataclass(frozen=True)
class Outcome:
    """The outcome's name and, for a class, its labels in sorted order.

    Learners see a class as its position in `classes`, except that of two classes the `positive` one is 1.
    """

    name: str
    classes: list[Label] = field(default_factory=list)
    positive: int = 1

    @property
    def n_classes(self) -> int:
        """0 for an outcome that is not a class."""
        return len(self.classes)

    @property
    def coded_classes(self) -> list[Label]:
        """The labels in the order of the learners' codes."""
        return self.classes[::-1] if self.n_classes == 2 and self.positive == 0 else self.classes


@dataclass(frozen=True)
class Layout:
    """All that is needed to read new data as the training data were read.

    `roles` gives the column of each role that was used ("weights", "offset", "exposure", "event"), or None
    where the user gave the values themselves.
    """

    schema: Schema
    outcome: Outcome
    roles: dict[str, str | None] = field(default_factory=dict)

    def validate(self) -> None:
        """Raise ValueError unless this could have come from a fit. It is called on whatever a file held."""
        variables = self.schema.variables
        if any(variable.levels and not variable.has_levels for variable in variables):
            raise ValueError("a number has levels")
        for labels in (self.outcome.classes, *(variable.levels for variable in variables)):
            if len(set(labels)) < len(labels) or len({isinstance(label, str) for label in labels}) > 1:
                raise ValueError("levels repeat, or mix text and numbers")
