"""The trees that both growers emit, and the rules that they share.

Among equal gains the first column wins, then the lowest threshold. A threshold is the midpoint between the
neighbouring values in the node. Gaps go where they gain most; where the node had none, they go with the
column's centre (see `Variable`), or failing that to the heavier child.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from weald.arrays import Bools, Floats, Floats32, Ints, Ints32
from weald.runtime.kernel import inlined

LEAF = -1
TIE_TOLERANCE = 1e-11
"""Scores closer than this, relatively, are equal: rounding must not choose between them."""


@dataclass(frozen=True)
class Trees:
    """Binary trees in flat arrays. Tree t has nodes `tree_start[t]` (its root) up to `tree_start[t + 1]`.

    At a leaf, `column` is LEAF and `child` is its row of `leaf_values`. At a split, `child` is the left
    child, which comes later in the same tree; the right child is the next node.

    A value `<= threshold` goes left, and a gap goes left if `missing_left`. For a category, `threshold` is
    instead the number s of a set, `set_levels[set_start[s]:set_start[s + 1]]`, sorted: those levels go left,
    and all else goes right, gaps included.

    `weight` is the training weight that reached each node, and `gain` is what each split gained.
    """

    tree_start: Ints
    column: Ints32
    child: Ints32
    threshold: Floats
    missing_left: Bools
    weight: Floats32
    gain: Floats
    leaf_values: Floats
    set_start: Ints
    set_levels: Ints32

    def __len__(self) -> int:
        return len(self.tree_start) - 1

    @property
    def width(self) -> int:
        """How many values a leaf has."""
        return int(self.leaf_values.shape[1])

    @classmethod
    def empty(cls, width: int = 1) -> Self:
        start, none = np.zeros(1, np.int64), np.zeros(0, np.int32)
        floats = np.zeros(0)
        return cls(
            start,
            none,
            none,
            floats,
            floats > 0,
            floats.astype(np.float32),
            floats,
            np.zeros((0, width)),
            start,
            none,
        )

    def levels_going_left(self, node: int) -> Ints32:
        number = int(self.threshold[node])
        return self.set_levels[self.set_start[number] : self.set_start[number + 1]]

    def splits_a_category(self, is_category: Bools) -> Bools:
        """For each node, whether it is a split by a set of levels."""
        return np.append(is_category, False)[self.column]

    def between(self, first: int, stop: int, is_category: Bools) -> "Trees":
        """Trees `first` up to `stop`. Their leaves and sets must be numbered tree by tree, as growers do."""
        nodes = slice(self.tree_start[first], self.tree_start[stop])
        is_leaf, has_set = self.column == LEAF, self.splits_a_category(is_category)
        first_leaf, first_set = (
            np.count_nonzero(is_leaf[: nodes.start]),
            np.count_nonzero(has_set[: nodes.start]),
        )
        set_start = self.set_start[first_set : np.count_nonzero(has_set[: nodes.stop]) + 1]
        return Trees(
            self.tree_start[first : stop + 1] - nodes.start,
            self.column[nodes],
            (self.child[nodes] - np.where(is_leaf[nodes], first_leaf, nodes.start)).astype(np.int32),
            self.threshold[nodes] - has_set[nodes] * first_set,
            self.missing_left[nodes],
            self.weight[nodes],
            self.gain[nodes],
            self.leaf_values[first_leaf : np.count_nonzero(is_leaf[: nodes.stop])],
            set_start - set_start[0],
            self.set_levels[set_start[0] : set_start[-1]],
        )


def concatenate(parts: Sequence[Trees], is_category: Bools) -> Trees:
    """The trees of all `parts`, in order."""
    joined = {
        field.name: np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Trees)
    }
    for starts in ("tree_start", "set_start"):
        joined[starts] = np.concatenate([[0], *(np.diff(getattr(part, starts)) for part in parts)]).cumsum()
    n_nodes = n_leaves = n_sets = 0
    for part in parts:
        nodes = slice(n_nodes, n_nodes + len(part.column))
        joined["child"][nodes] += np.where(part.column == LEAF, n_leaves, n_nodes)
        joined["threshold"][nodes] += part.splits_a_category(is_category) * n_sets
        n_nodes, n_leaves, n_sets = (
            nodes.stop,
            n_leaves + len(part.leaf_values),
            n_sets + len(part.set_start) - 1,
        )
    return Trees(**joined)


@inlined
def midpoint(low: float, high: float) -> float:
    """A threshold t with low <= t < high, finite unless the two are -inf and the lowest float."""
    if low == -math.inf and high > -1.7e308:
        return -1.7e308
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low


@inlined
def gaps_go_left(threshold: float, centre: float, left_weight: float, right_weight: float) -> bool:
    """The side for gaps, at a threshold split of a node that had none."""
    return left_weight >= right_weight if math.isnan(centre) else centre <= threshold
