"""The settings of the learners that use the deep grower: single trees, forests and AdaBoost."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from weald.settings.base import About, Auto
from weald.settings.common import (
    Common,
    MaxDepth,
    MaxFeatures,
    MaxLeafNodes,
    MinSamplesLeaf,
    MinSamplesSplit,
    MinSplitGain,
    MonotonicCst,
)

ClassWeight = Annotated[
    Mapping[Any, float] | Literal["balanced"] | None,
    About("How much the rows of each class named count; or balanced, so that all classes count the same."),
]


@dataclass(kw_only=True, eq=False, repr=False)
class DeepSettings(Common):
    criterion: Annotated[
        Literal["squared_error", "poisson", "gini", "entropy"] | Auto,
        About("What a split reduces. Default: gini for a class, and otherwise squared_error."),
    ] = "auto"
    max_leaf_nodes: MaxLeafNodes = None
    max_depth: MaxDepth = None
    min_samples_leaf: MinSamplesLeaf = "auto"
    min_samples_split: MinSamplesSplit = "auto"
    min_split_gain: MinSplitGain = 0.0
    max_features: MaxFeatures = "auto"
    monotonic_cst: MonotonicCst = None
