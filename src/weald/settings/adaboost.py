"""The settings of AdaBoost."""

from dataclasses import dataclass
from typing import Annotated

from weald.settings.base import About, Auto
from weald.settings.common import Roles
from weald.settings.deep import DeepSettings


@dataclass(kw_only=True, eq=False, repr=False)
class AdaBoostSettings(DeepSettings):
    n_estimators: Annotated[
        int,
        About(
            "The number of rounds, unless a tree is perfect or useless.",
            at_least=1,
            at_most=1_000_000,
            flags=("--trees",),
        ),
    ] = 200
    learning_rate: Annotated[float, About("The factor on each tree's vote.", above=0, at_most=100)] = 1.0
    max_depth: Annotated[
        int | Auto | None,
        About(
            "The most splits from the root to a leaf. Default: 1, unless max_leaf_nodes is given.", at_least=1
        ),
    ] = "auto"  # type: ignore[assignment]


@dataclass(kw_only=True, eq=False, repr=False)
class AdaBoostOptions(AdaBoostSettings, Roles):
    pass
