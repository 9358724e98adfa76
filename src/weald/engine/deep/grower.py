"""Growing one tree after another from a ranked table."""

import math
import threading
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from weald.arrays import Bools, Floats, Ints, Ints32
from weald.engine.deep import records
from weald.engine.deep.grow import FINISHED, OUT_OF_LEVELS, OUT_OF_NODES, grow
from weald.engine.deep.intrinsics import KEYS_AT_ONCE
from weald.engine.deep.ordering import MOST_DIGIT_BITS, MOST_GROUPS
from weald.engine.deep.records import (
    NONE,
    Buffers,
    Levels,
    RankedTable,
    Records,
    Sample,
    Sapling,
    Tallies,
    Workspace,
)
from weald.engine.trees import LEAF, Trees
from weald.runtime.threads import checkpoint

_CRITERIA = {
    "squared_error": records.SQUARES,
    "gini": records.SQUARES,
    "entropy": records.ENTROPY,
    "poisson": records.POISSON,
}
_NO_LIMIT = 2**31
_FIRST_NODES = 2**12


@dataclass(frozen=True)
class Rules:
    """How trees grow. `n_tried` columns are drawn for each split; `directions` are the monotone constraints.

    Ties go to the first column, or with `shuffle_columns` to the first drawn. `random_cuts` tries one random
    threshold a column. `best_first` numbers the nodes in order of growth even with no limit on leaves.
    """

    criterion: str
    n_classes: int
    directions: Ints
    n_tried: int
    max_leaves: int | None = None
    max_depth: int | None = None
    min_leaf: int = 1
    min_split: int = 2
    min_gain: float = 0.0
    best_first: bool = False
    shuffle_columns: bool = False
    random_cuts: bool = False
    tidy_thresholds: bool = False

    def as_record(self) -> Records:
        values = vars(self) | {
            "criterion": _CRITERIA[self.criterion],
            "max_nodes": 2 * min(self.max_leaves or _NO_LIMIT, _NO_LIMIT) - 1,
            "max_depth": min(self.max_depth or _NO_LIMIT, _NO_LIMIT),
            "min_leaf": min(self.min_leaf, _NO_LIMIT),
            "min_split": min(self.min_split, _NO_LIMIT),
            "best_first": self.best_first or self.max_leaves is not None,
            "shuffle_columns": self.shuffle_columns or self.n_tried < len(self.directions),
        }
        return np.array([tuple(values[name] for name in records.RULES.names or ())], records.RULES)


@dataclass(frozen=True)
class Grown:
    """One tree, with the number of rows and the value of every node: a mean, or (nodes, classes) shares."""

    trees: Trees
    node_rows: Ints
    node_values: Floats

    @cached_property
    def parents(self) -> Ints:
        """Each node's parent. The root is its own."""
        splits = np.flatnonzero(self.trees.column != LEAF)
        parents = np.zeros(len(self.node_rows), np.int64)
        parents[self.trees.child[splits]] = parents[self.trees.child[splits] + 1] = splits
        return parents

    def nodes_under(self, splits: Bools) -> Bools:
        """The nodes that remain if only `splits` do. The parent of each must be among them."""
        remains = splits[self.parents]
        remains[0] = True
        return remains

    def keeping(self, splits: Bools, is_category: Bools) -> "Grown":
        """The subtree with only these splits."""
        old, remains = self.trees, self.nodes_under(splits)
        is_split = (splits & (old.column != LEAF))[remains]
        has_set = old.splits_a_category(is_category)[remains] & is_split
        threshold = np.where(is_split, old.threshold[remains], 0.0)
        numbers = threshold[has_set].astype(np.int64)
        threshold[has_set] = np.arange(len(numbers))
        sizes = np.diff(old.set_start)[numbers]
        set_start = np.append(0, sizes.cumsum())
        places = np.arange(set_start[-1]) + np.repeat(old.set_start[numbers] - set_start[:-1], sizes)
        child = np.where(is_split, remains.cumsum()[old.child[remains]], (~is_split).cumsum()) - 1
        values = self.node_values[remains]
        trees = Trees(
            np.array([0, len(child)]),
            np.where(is_split, old.column[remains], LEAF),
            child.astype(np.int32),
            threshold,
            old.missing_left[remains] & is_split,
            old.weight[remains],
            old.gain[remains] * is_split,
            values[~is_split],
            set_start,
            old.set_levels[places],
        )
        return Grown(trees, self.node_rows[remains], values)


class Grower:
    """Grows trees for one outcome by one set of rules. Any number of threads may use it at once."""

    def __init__(self, table: RankedTable, y: Floats, rules: Rules) -> None:
        self._table, self._rules, self._record = table, rules, rules.as_record()
        self._y = np.array(y)
        self._is_category = table.columns["is_category"] > 0
        self._n_levels = 2 + int(table.columns["gap_rank"].max(where=self._is_category, initial=0))
        self._own = threading.local()

    def grow(self, weight: Floats, seed: int) -> Grown:
        """A tree from the rows of positive weight. Its `node_values` last until this thread grows another."""
        own = self._own
        if not hasattr(own, "work"):
            own.work, own.tree = self._new_workspace(), self._new_sapling()
        sample = own.sample = Sample(self._y, weight, (weight > 0).nonzero()[0].astype(np.uint32))
        own.work.columns[:] = np.arange(len(self._is_category))
        own.tree.state[0] = (seed, 1, 0, 0, 0)
        own.tree.nodes[0]["stop"] = len(sample.rows)
        while (status := grow(self._table, sample, self._record, own.tree, own.work)) != FINISHED:
            checkpoint()
            if status == OUT_OF_NODES:
                own.tree = _doubled(own.tree, "nodes", "values", "queue", "set_start")
            elif status == OUT_OF_LEVELS:
                own.tree = _doubled(own.tree, "set_levels")
        return self._harvest(own.tree)

    def ends(self) -> Ints32:
        """The node at which each row ends in the tree that this thread grew last; 0 for a row not used."""
        tree, ends = self._own.tree, np.zeros(len(self._y), np.int32)
        nodes = tree.nodes[: tree.state[0]["n_nodes"]]
        leaves = (nodes["child"] == NONE).nonzero()[0]
        leaves = leaves[nodes["start"][leaves].argsort()]
        ends[self._own.sample.rows] = leaves.repeat(nodes["stop"][leaves] - nodes["start"][leaves])
        return ends

    def _harvest(self, tree: Sapling) -> Grown:
        _, n_nodes, _, n_queued, n_sets = tree.state[0].item()
        nodes, values = tree.nodes[:n_nodes], tree.values[:n_nodes]
        child = nodes["child"].astype(np.int32)
        leaves = (child == NONE).nonzero()[0]
        child[leaves] = np.arange(len(leaves))
        trees = Trees(
            np.array([0, n_nodes]),
            nodes["column"].astype(np.int32),
            child,
            nodes["threshold"].copy(),
            nodes["missing_left"] > 0,
            nodes["weight"].astype(np.float32),
            nodes["gain"].copy(),
            values.take(leaves, axis=0),
            tree.set_start[: n_sets + 1].copy(),
            tree.set_levels[: tree.set_start[n_sets]].copy(),
        )
        if not n_queued:
            return Grown(trees, nodes["stop"] - nodes["start"], values)
        trees.column[leaves] = LEAF  # Splits that still waited when the leaves ran out.
        grown = Grown(trees, nodes["stop"] - nodes["start"], values)
        return grown.keeping(trees.column != LEAF, self._is_category)

    def _new_sapling(self) -> Sapling:
        n_nodes, n_classes = min(_FIRST_NODES, 2 * len(self._y)), self._rules.n_classes
        nodes = np.zeros(n_nodes, records.NODE)
        nodes[0]["lower"], nodes[0]["upper"] = -math.inf, math.inf
        return Sapling(
            np.zeros(1, records.STATE),
            nodes,
            np.empty((n_nodes, n_classes if n_classes > 2 else 1)),
            np.empty(n_nodes, records.QUEUED),
            np.zeros(n_nodes + 1, np.int64),
            np.empty(n_nodes + self._n_levels, np.int32),
        )

    def _new_workspace(self) -> Workspace:
        n_slots, n_levels = max(1, self._rules.n_classes), self._n_levels
        n_items = len(self._y) + n_slots + min(MOST_GROUPS, 2 * len(self._y))
        tallies = Tallies(
            _aligned_zeros(n_items), np.zeros(n_items, np.uint32), _aligned_zeros(n_slots), np.empty(n_slots)
        )
        levels = Levels(
            np.empty(n_levels + 1, np.int64),
            np.empty(n_levels),
            np.zeros(n_levels, np.uint8),
            np.empty((2, n_slots)),
            _new_buffers(n_levels),
        )
        return Workspace(
            np.zeros(1, records.SEARCH),
            np.arange(len(self._is_category)),
            self._rules.directions,
            np.full(n_slots, NONE),
            tallies,
            _new_buffers(len(self._y) + n_slots),
            levels,
        )


def _new_buffers(n_keys: int) -> Buffers:
    keys, ordered, spare = np.zeros((3, n_keys + KEYS_AT_ONCE), np.int64)
    return Buffers(keys, ordered, spare, np.empty(1 << MOST_DIGIT_BITS, np.uint32))


def _aligned_zeros(n_tallies: int) -> Records:
    """Tallies that do not straddle cache lines."""
    size = records.TALLY.itemsize
    memory = np.zeros((n_tallies + 1) * size, np.uint8)
    return memory[-memory.ctypes.data % size :][: n_tallies * size].view(records.TALLY)


def _doubled(tree: Sapling, *names: str) -> Sapling:
    arrays: dict[str, Any] = {name: getattr(tree, name) for name in names}
    return tree._replace(**{name: np.concatenate([array, array]) for name, array in arrays.items()})
