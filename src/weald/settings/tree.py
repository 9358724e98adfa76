"""The settings of a single tree."""

from dataclasses import dataclass
from typing import Annotated, Literal

from weald.settings.base import About, Auto
from weald.settings.common import Offsets, Roles
from weald.settings.deep import ClassWeight, DeepSettings

PruneLoss = Literal["misclassification", "brier", "squared_error", "poisson"]


@dataclass(kw_only=True, eq=False, repr=False)
class TreeSettings(DeepSettings):
    prune: Annotated[
        Literal["1se", "min"] | Auto | None,
        About(
            "The subtree that cross-validation picks: the best (min), or the smallest within one standard "
            "error of it (1se). Default: 1se, unless cp, max_leaf_nodes, max_depth, min_split_gain or "
            "max_p_value sets the size."
        ),
    ] = "auto"
    prune_loss: Annotated[
        PruneLoss | Auto,
        About(
            "What pruning trades against size. Default: the criterion for a number; for a class, "
            "misclassification, or brier if that would leave no split."
        ),
    ] = "auto"
    cp: Annotated[
        float | None,
        About("Prune every branch that saves at most this share of the root's loss a split.", at_least=0),
    ] = None
    cv: Annotated[int, About("The number of folds that choose the subtree.", at_least=2)] = 10
    max_p_value: Annotated[
        float | None,
        About(
            "Split only where p, adjusted for the search over splits, is at most this.", above=0, at_most=1
        ),
    ] = None
    class_weight: ClassWeight = None


@dataclass(kw_only=True, eq=False, repr=False)
class TreeOptions(TreeSettings, Offsets, Roles):
    pass
