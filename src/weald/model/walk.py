"""Prediction by walking each row down each tree. It suits deep trees and few rows."""

import math
from typing import NamedTuple

import numpy as np

from weald.arrays import Bools, Floats, Ints, Ints32
from weald.data.predictors import Predictors
from weald.engine.trees import LEAF, Trees
from weald.runtime.kernel import inlined, kernel
from weald.runtime.threads import blocks, in_parallel

_ROWS_PER_BLOCK = 2048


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
        _add_leaf_values(routes, trees.leaf_values, tree_output, predictors.block(rows), total[rows])

    in_parallel(add_block, blocks(len(predictors), _ROWS_PER_BLOCK), n_threads)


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
def _add_leaf_values(
    routes: Routes, leaf_values: Floats, tree_output: Ints32, block: Floats, total: Floats
) -> None:
    for tree in range(len(tree_output)):
        for row in range(len(block)):
            leaf = routes.child[find_leaf(routes, tree, block[row])]
            for k in range(leaf_values.shape[1]):
                total[row, tree_output[tree] + k] += leaf_values[leaf, k]
