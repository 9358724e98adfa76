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
from weald.runtime.kernel import inlined, kernel, subkernel
from weald.runtime.threads import blocks, checkpoint, in_parallel

Records = NDArray[Any]

_CELLS_PER_BLOCK = 2**19
_FEWEST_ROWS_PER_BLOCK = 256
_WALKS_PER_CALL = 2**16
_ROWS_TOGETHER = 256
_LEVELS_AT_ONCE = 5
_NODES_WORTH_A_WALK = 32

_STEP = np.dtype([("test", "f8"), ("child", "u4"), ("column", "i4")], align=True)
"""A node in one piece. A value above `test` goes right, and a leaf leads to itself.

For a set of levels `column` is inverted, and `test` has a bit for each level that goes right; the last stands
for all further levels and for gaps. Where that will not do, `test` is NaN and the `Routes` decide.
"""
_LAST_BIT = 63

_WALKER = np.dtype([("first_cell", "u8"), ("node", "u4"), ("position", "u4")], align=True)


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


def leaves_of(routes: Routes, block: Floats) -> Ints32:
    """The leaf of each row of `block` in each tree, as a row of the leaf values: (trees, rows)."""
    every_tree = slice(0, len(routes.tree_start) - 1)
    return routes.child[ends_of_walks(routes, block, np.arange(len(block)), every_tree)]


def ends_of_walks(routes: Routes, block: Floats, rows: Ints, trees: slice = slice(0, 1)) -> Ints32:
    """The node at which each of some `rows` of `block` ends in each of `trees`: (trees, rows)."""
    ends = np.empty((trees.stop - trees.start, len(rows)), np.int32)
    starts = routes.tree_start[trees.start : trees.stop + 1]
    n_nodes = int((starts[1:] - starts[:-1]).max())
    steps = np.empty(n_nodes if n_nodes <= _NODES_WORTH_A_WALK * len(rows) else 0, _STEP)
    if len(steps):
        _walk_together(routes, trees.start, block, rows, steps, np.empty(_ROWS_TOGETHER, _WALKER), ends)
    else:
        _walk_one_by_one(routes, trees.start, block, rows, ends)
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
            if leaf_values.shape[1] == 1:
                total[row, np.uint32(output)] += leaf_values[leaf, 0]
            else:
                for k in range(leaf_values.shape[1]):
                    total[row, np.uint64(output + k)] += leaf_values[leaf, k]


@kernel
def _walk_one_by_one(routes: Routes, first_tree: int, block: Floats, rows: Ints, ends: Ints32) -> None:
    for tree in range(len(ends)):
        for i in range(len(rows)):
            ends[tree, i] = find_leaf(routes, first_tree + tree, block[rows[i]])


@kernel
def _walk_together(
    routes: Routes, first_tree: int, block: Floats, rows: Ints, steps: Records, walkers: Records, ends: Ints32
) -> None:
    for tree in range(len(ends)):
        root = routes.tree_start[first_tree + tree]
        has_sets = _pack(routes, root, routes.tree_start[first_tree + tree + 1], steps)
        n_walking = n_started = 0
        while n_walking or n_started < len(rows):
            while n_walking < len(walkers) and n_started < len(rows):
                walker = walkers[np.uint64(n_walking)]
                walker.first_cell = rows[np.uint64(n_started)] * block.shape[1]
                walker.node, walker.position = 0, n_started
                n_walking, n_started = n_walking + 1, n_started + 1
            for _ in range(_LEVELS_AT_ONCE):
                _descend(routes, root, block, steps, has_sets, walkers[:n_walking])
            n_before, n_walking = n_walking, 0
            for i in range(n_before):
                node = walkers[i].node
                ends[tree, walkers[i].position] = root + node
                walkers[np.uint64(n_walking)] = walkers[i]
                n_walking += steps[node].child != node


@subkernel
def _descend(
    routes: Routes, root: int, block: Floats, steps: Records, has_sets: bool, walkers: Records
) -> None:
    """Take each walker down a level. Trees without sets have a loop of their own, half as long."""
    if has_sets:
        for i in range(len(walkers)):
            _step(routes, root, block, steps, True, walkers[i])
    else:
        for i in range(len(walkers)):
            _step(routes, root, block, steps, False, walkers[i])


@inlined
def _step(routes: Routes, root: int, block: Floats, steps: Records, has_sets: bool, walker: Any) -> None:
    step = steps[walker.node]
    by_bits = has_sets & (step.column < 0)
    value = block[0, walker.first_cell + np.uint32(~step.column if by_bits else step.column)]
    level = np.int64(value if value < _LAST_BIT else _LAST_BIT) & _LAST_BIT
    bit, threshold = np.float64(step.test).view(np.int64) >> level & by_bits, step.test
    right = bit | ((not value <= threshold) > by_bits)
    if (math.isnan(value) | math.isnan(threshold)) > by_bits:
        right = step.child != walker.node and not goes_left(routes, root + walker.node, value)
    walker.node = step.child + right


@inlined
def _pack(routes: Routes, root: int, stop: int, steps: Records) -> bool:
    """Copy a tree into `steps`, and return whether any of them has bits for levels."""
    has_sets = False
    for i in range(stop - root):
        node, step = np.uint64(root + i), steps[i]
        column, child, threshold = routes.column[node], routes.child[node] - root, routes.threshold[node]
        is_leaf = column == LEAF
        step.test = max(threshold, (-math.inf, math.inf)[np.int64(is_leaf)])
        step.child, step.column = child + (i - child) * is_leaf, column + is_leaf
        if routes.is_category[np.uint32(column + is_leaf)] > is_leaf:
            first, last = routes.set_start[int(threshold)], routes.set_start[int(threshold) + 1] - 1
            step.test, going_right = math.nan, -1
            if last < first or routes.set_levels[last] < _LAST_BIT:
                for place in range(first, last + 1):
                    going_right ^= 1 << routes.set_levels[place]
                step.test, step.column, has_sets = np.int64(going_right).view(np.float64), ~column, True
    return has_sets
