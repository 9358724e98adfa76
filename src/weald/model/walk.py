"""Prediction by walking rows down trees. It suits deep trees and few rows.

One row's walk is a chain of loads, each waiting for the last, with a branch that nobody can guess. So a
group of rows descends together, a level at a time and without branches, and the processor overlaps them.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weald.arrays import Bools, Floats, Ints, Ints32
from weald.data.predictors import Predictors
from weald.engine.trees import LEAF, Trees
from weald.runtime.kernel import inlined, kernel
from weald.runtime.threads import blocks, checkpoint, in_parallel

_CELLS_PER_BLOCK = 2**19
_FEWEST_ROWS_PER_BLOCK = 256
_WALKS_PER_CALL = 2**16
_ROWS_TOGETHER = 128
_NODES_WORTH_A_WALK = 32

_STEP = np.dtype([("test", "i8"), ("child", "u4"), ("column", "u4")], align=True)
"""A node in 16 bytes. `test` holds the bits of a threshold, or a bit for each level that goes right.
`column` carries these flags too:"""
_GAPS_GO_RIGHT, _BY_BITS, _BY_SEARCH, _IS_LEAF = (1 << bit for bit in range(28, 32))
_GAP_BIT = 63


class Routes(NamedTuple):
    """The part of `Trees` that decides where a row goes, in the form that kernels take."""

    tree_start: Ints
    column: Ints32
    child: Ints32
    threshold: Floats
    missing_left: Bools
    set_start: Ints
    set_levels: Ints32
    is_category: Bools


def routes_of(trees: Trees, is_category: Bools) -> Routes:
    return Routes._make([*(getattr(trees, name) for name in Routes._fields[:-1]), is_category])


def add_by_walking(
    trees: Trees, tree_output: Ints32, predictors: Predictors, n_threads: int, total: Floats
) -> None:
    """Add each tree's leaf values to `total`, (rows, outputs)."""
    routes = routes_of(trees, predictors.schema.is_category)

    def add_block(rows: slice) -> None:
        block = predictors.block(rows)
        every_row = np.arange(len(block))
        for some in blocks(len(trees), max(1, _WALKS_PER_CALL // len(block))):
            checkpoint()
            ends = ends_of_walks(routes, block, every_row, some)
            add_leaf_values(trees.child, trees.leaf_values, tree_output[some], ends, every_row, total[rows])

    in_parallel(add_block, walking_blocks(predictors, n_threads), n_threads)


def walking_blocks(predictors: Predictors, n_threads: int) -> list[slice]:
    """Equal runs of rows for the threads: long, so that each tree is fetched seldom, but within the cache."""
    n_blocks = n_threads * math.ceil(len(predictors) * predictors.n_columns / (_CELLS_PER_BLOCK * n_threads))
    return blocks(len(predictors), max(_FEWEST_ROWS_PER_BLOCK, math.ceil(len(predictors) / max(1, n_blocks))))


def ends_of_walks(routes: Routes, block: Floats, rows: Ints, trees: slice = slice(0, 1)) -> Ints32:
    """The node at which each of some `rows` of `block` ends in each of `trees`: (trees, rows)."""
    ends = np.empty((trees.stop - trees.start, len(rows)), np.int32)
    starts = routes.tree_start[trees.start : trees.stop + 1]
    n_nodes = int((starts[1:] - starts[:-1]).max())
    steps = np.empty(n_nodes if n_nodes <= _NODES_WORTH_A_WALK * len(rows) else 0, _STEP)
    _walk(routes, trees.start, block, rows, steps, np.empty(_ROWS_TOGETHER, np.int64), ends)
    return ends


@inlined
def goes_left(routes: Routes, node: int, value: float) -> bool:
    if math.isnan(value):
        return routes.missing_left[node]
    if not routes.is_category[routes.column[node]]:
        return value <= routes.threshold[node]
    number = int(routes.threshold[node])
    low, high = routes.set_start[number], routes.set_start[number + 1]
    while high - low > 1:
        middle = (low + high) >> 1
        if routes.set_levels[middle] <= value:
            low = middle
        else:
            high = middle
    return low < high and routes.set_levels[low] == value


@inlined
def find_leaf(routes: Routes, tree: int, row: Floats) -> int:
    """The node at which `row` ends."""
    node = routes.tree_start[tree]
    while routes.column[node] != LEAF:
        node = routes.child[node] + np.int64(not goes_left(routes, node, row[routes.column[node]]))
    return node


@kernel
def add_leaf_values(
    child: Ints32, leaf_values: Floats, tree_output: Ints32, ends: Ints32, rows: Ints, total: Floats
) -> None:
    """Add to `total[rows]` the values of the leaves at `ends`, (trees, rows)."""
    for tree in range(len(ends)):
        output = tree_output[tree]
        for i in range(len(rows)):
            leaf, row = np.uint32(child[np.uint32(ends[tree, i])]), np.uint64(rows[i])
            for k in range(leaf_values.shape[1]):
                total[row, np.uint64(output + k)] += leaf_values[leaf, k]


@kernel
def _walk(
    routes: Routes,
    first_tree: int,
    block: Floats,
    rows: Ints,
    steps: NDArray[Any],
    walkers: Ints,
    ends: Ints32,
) -> None:
    """A walker is a position in `rows` above a node of the tree. With no `steps`, rows walk one by one."""
    for tree in range(len(ends)):
        root, end = routes.tree_start[first_tree + tree], ends[tree]
        if len(steps) == 0 or routes.column[root] == LEAF:
            for i in range(len(rows)):
                end[i] = find_leaf(routes, first_tree + tree, block[rows[i]])
            continue
        has_sets = _pack(routes, root, routes.tree_start[first_tree + tree + 1], steps)
        for first in range(0, len(rows), len(walkers)):
            n_walking = min(len(walkers), len(rows) - first)
            for i in range(n_walking):
                walkers[i] = (first + i) << 32
            while n_walking:
                n_before, n_walking = n_walking, 0
                for i in range(n_before):
                    position, node = np.uint32(walkers[i] >> 32), walkers[i] & 0xFFFFFFFF
                    step = steps[node]
                    value = block[np.uint64(rows[position]), step.column & (_GAPS_GO_RIGHT - 1)]
                    right = _passes_right(step, value, has_sets)
                    if has_sets and step.column & _BY_SEARCH:
                        right = not goes_left(routes, root + node, value)
                    node = np.int64(step.child) + right
                    end[position] = root + node
                    walkers[np.uint64(n_walking)] = np.int64(position) << 32 | node
                    n_walking += steps[node].column < _IS_LEAF


@inlined
def _passes_right(step: Any, value: float, has_sets: bool) -> bool:
    right = (value > np.int64(step.test).view(np.float64)) | (
        (value != value) & (step.column & _GAPS_GO_RIGHT != 0)
    )
    if has_sets:
        level = np.int64(value if value < _GAP_BIT else _GAP_BIT) & _GAP_BIT
        by_bits = step.column & _BY_BITS != 0
        right = (by_bits & (step.test >> level & 1 != 0)) | (right & (not by_bits))
    return right


@inlined
def _pack(routes: Routes, root: int, stop: int, steps: NDArray[Any]) -> bool:
    """Copy a tree into `steps`, and return whether it splits any category."""
    has_sets = False
    for i in range(stop - root):
        node, step = np.uint64(root + i), steps[i]
        column = routes.column[node]
        step.test, step.child = np.float64(routes.threshold[node]).view(np.int64), routes.child[node] - root
        step.column = column | _GAPS_GO_RIGHT * (not routes.missing_left[node])  # LEAF sets every flag.
        if routes.is_category[max(column, 0)] & (column != LEAF):
            number, has_sets, going_left = int(routes.threshold[node]), True, 0
            for place in range(routes.set_start[number], routes.set_start[number + 1]):
                going_left |= 1 << min(routes.set_levels[place], _GAP_BIT)
            step.test, step.column = ~going_left, column | (_BY_SEARCH if going_left < 0 else _BY_BITS)
    return has_sets
