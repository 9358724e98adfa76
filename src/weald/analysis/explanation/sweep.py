"""The raw scores of rows as one or two of their columns sweep through a grid.

A row goes down each tree once, not once for each cell of the grid. At a split of a swept column it goes both
ways, each with its part of the grid, so that it reaches a leaf with a rectangle of cells. The leaf's value is
recorded as steps at the rectangle's corners, and cumulative sums turn the steps into scores.
"""

from typing import NamedTuple

import numpy as np

from weald.analysis.explanation.rows import with_values
from weald.arrays import Bools, Floats, Ints, Ints32
from weald.data.predictors import Predictors
from weald.data.schema import Schema
from weald.engine.trees import LEAF
from weald.model.ensemble import Ensemble
from weald.model.predictor import Predictor
from weald.model.walk import Routes, goes_left, routes_of
from weald.runtime.kernel import inlined, kernel

_NO_COLUMN = -2


class Axes(NamedTuple):
    """The swept columns. A single one has a second axis of one point, on a column that no node splits."""

    columns: tuple[int, int]
    grids: tuple[Floats, Floats]
    cut: Ints32  # For a threshold split of a swept column: how many grid points go left.
    leads_to_axis: Bools  # For each node: whether it, or a node below it, splits a swept column.


class Sweep:
    """Each of `grids` is in rising order, with any NaN last. A predictor other than trees is additive."""

    def __init__(self, predictor: Predictor, schema: Schema, columns: list[int], grids: list[Floats]) -> None:
        self._predictor, self._grids = predictor, dict(zip(columns, grids, strict=True))
        self.shape = (*map(len, grids), predictor.n_outputs)
        if isinstance(predictor, Ensemble):
            self._routes = routes_of(predictor.trees, schema.is_category)
            self._axes = _axes(self._routes, columns, grids)

    def each(self, predictors: Predictors) -> Floats:
        """(rows, first grid[, second grid], outputs)."""
        return self._scores(predictors, np.arange(len(predictors)), np.ones(len(predictors)))

    def total(self, predictors: Predictors, weight: Floats) -> Floats:
        """The weighted sum of `each` over the rows, at far less cost."""
        return self._scores(predictors, np.zeros(len(predictors), np.int64), weight)[0]

    def _scores(self, predictors: Predictors, table_of_row: Ints, weight: Floats) -> Floats:
        predictor, n_tables = self._predictor, int(table_of_row[-1]) + 1
        at_start = with_values(predictors, {column: grid[0] for column, grid in self._grids.items()})
        start = np.zeros((n_tables, predictor.n_outputs))
        np.add.at(start, table_of_row, weight[:, None] * predictor.raw(at_start).reshape(len(weight), -1))
        if isinstance(predictor, Ensemble):
            changes = self._tree_changes(predictor, at_start.matrix, table_of_row, weight * predictor.scale)
        else:
            changes = np.multiply.outer(np.bincount(table_of_row, weight), self._additive_changes(at_start))
        changes += start[:, None, None]
        return changes.reshape(n_tables, *self.shape)

    def _tree_changes(self, ensemble: Ensemble, block: Floats, table_of_row: Ints, weight: Floats) -> Floats:
        """Scores relative to those in the first cell, (tables, first grid, second grid, outputs)."""
        height, width = map(len, self._axes.grids)
        steps = np.zeros((table_of_row[-1] + 1, height, width, ensemble.n_outputs))
        pending = np.empty((height * width, 5), np.int64)  # Waiting rectangles never share a cell.
        model = (self._routes, ensemble.trees.leaf_values, ensemble.tree_output)
        _add_steps(*model, self._axes, block, table_of_row, weight, pending, steps)
        steps[:, 0, 0] = 0
        for axis in (1, 2)[: len(self._grids)]:
            np.cumsum(steps, axis, out=steps)
        return steps

    def _additive_changes(self, predictors: Predictors) -> Floats:
        changes = [np.zeros((1, self._predictor.n_outputs))] * 2
        for axis, (column, grid) in enumerate(self._grids.items()):
            copies = with_values(predictors.take(np.zeros(len(grid), np.int64)), {column: grid})
            scores = self._predictor.raw(copies).reshape(len(grid), -1)
            changes[axis] = scores - scores[0]
        return changes[0][:, None] + changes[1]


def _axes(routes: Routes, columns: list[int], grids: list[Floats]) -> Axes:
    cut, leads_to_axis = np.zeros(len(routes.column), np.int32), np.zeros(len(routes.column), np.bool_)
    for column, grid in zip(columns, grids, strict=True):
        splits = np.flatnonzero(routes.column == column)
        cut[splits], leads_to_axis[splits] = np.searchsorted(grid, routes.threshold[splits], "right"), True
    _mark_ancestors(routes.column, routes.child, leads_to_axis)
    second_column, second_grid = (columns[1], grids[1]) if len(columns) == 2 else (_NO_COLUMN, np.zeros(1))
    return Axes((columns[0], second_column), (grids[0], second_grid), cut, leads_to_axis)


@kernel
def _mark_ancestors(column: Ints32, child: Ints32, marked: Bools) -> None:
    for node in range(len(column) - 1, -1, -1):
        if column[node] != LEAF:
            marked[node] |= marked[child[node]] | marked[child[node] + 1]


@kernel
def _add_steps(
    routes: Routes,
    leaf_values: Floats,
    tree_output: Ints32,
    axes: Axes,
    block: Floats,
    table_of_row: Ints,
    weight: Floats,
    pending: Ints,
    steps: Floats,
) -> None:
    """Add the steps of each row to its table of `steps`, except in the first cell, which is left wrong."""
    height, width = steps.shape[1], steps.shape[2]
    for tree in range(len(tree_output)):
        for row in range(len(block)):
            node = _first_fork(routes, axes, tree, block[row])
            if not axes.leads_to_axis[node]:
                continue  # The whole grid reaches one leaf, which steps in the first cell alone.
            top, bottom, left, right, n_pending = 0, height, 0, width, 0
            while True:
                while routes.column[node] != LEAF:
                    value, column = block[row, routes.column[node]], routes.column[node]
                    if column == axes.columns[0]:
                        value, stop = axes.grids[0][top], _end_of_run(routes, axes, 0, node, top, bottom)
                        n_pending = _push(pending, n_pending, node, stop, bottom, left, right)
                        bottom = stop
                    elif column == axes.columns[1]:
                        value, stop = axes.grids[1][left], _end_of_run(routes, axes, 1, node, left, right)
                        n_pending = _push(pending, n_pending, node, top, bottom, stop, right)
                        right = stop
                    node = routes.child[node] + np.int64(not goes_left(routes, node, value))
                for k in range(leaf_values.shape[1]):
                    table = steps[table_of_row[row], :, :, tree_output[tree] + k]
                    _mark_corners(
                        table, top, bottom, left, right, weight[row] * leaf_values[routes.child[node], k]
                    )
                if n_pending == 0:
                    break
                n_pending -= 1
                waiting = pending[n_pending]
                node, top, bottom, left, right = waiting[0], waiting[1], waiting[2], waiting[3], waiting[4]


@inlined
def _first_fork(routes: Routes, axes: Axes, tree: int, row: Floats) -> int:
    """The first split of a swept column on the row's path, or a node with no such split below it."""
    node = routes.tree_start[tree]
    while axes.leads_to_axis[node] and routes.column[node] not in axes.columns:
        node = routes.child[node] + np.int64(not goes_left(routes, node, row[routes.column[node]]))
    return node


@inlined
def _end_of_run(routes: Routes, axes: Axes, axis: int, node: int, first: int, stop: int) -> int:
    """How far from `first` the grid points go the same way at `node`."""
    grid = axes.grids[axis]
    if routes.is_category[routes.column[node]]:
        side, end = goes_left(routes, node, grid[first]), first + 1
        while end < stop and goes_left(routes, node, grid[end]) == side:
            end += 1
        return end
    if first < axes.cut[node]:
        return min(stop, int(axes.cut[node]))
    gap_parts = routes.missing_left[node] and first < stop - 1 and np.isnan(grid[stop - 1])
    return stop - 1 if gap_parts else stop


@inlined
def _push(pending: Ints, n_pending: int, node: int, top: int, bottom: int, left: int, right: int) -> int:
    """Keep a rectangle for later, unless it is empty."""
    waiting = pending[n_pending]
    waiting[0], waiting[1], waiting[2], waiting[3], waiting[4] = node, top, bottom, left, right
    return n_pending + (top < bottom and left < right)


@inlined
def _mark_corners(table: Floats, top: int, bottom: int, left: int, right: int, value: float) -> None:
    table[top, left] += value
    if bottom < table.shape[0]:
        table[bottom, left] -= value
    if right < table.shape[1]:
        table[top, right] -= value
        if bottom < table.shape[0]:
            table[bottom, right] += value
