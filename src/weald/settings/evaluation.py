"""Settings that say how to score a model."""

from dataclasses import dataclass
from typing import Annotated

from weald.settings.base import About, Settings


@dataclass(kw_only=True, eq=False, repr=False)
class EvaluationSettings(Settings):
    threshold: Annotated[
        float,
        About("The probability from which the positive class of two is predicted.", at_least=0, at_most=1),
    ] = 0.5
    y: Annotated[str | None, About("The outcome column. Default: the one that training used.")] = None
    weights: Annotated[str | None, About("The column of weights. Default: the one that training used.")] = (
        None
    )
    groups: Annotated[str | None, About("The column whose rows are not independent, for intervals.")] = None
