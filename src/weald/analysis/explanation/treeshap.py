"""Exact SHAP values of an ensemble, where an unknown column follows the trees' training weights."""

import math
from functools import cache
from itertools import pairwise

import numpy as np

from weald.analysis.explanation.paths import trace_paths
from weald.analysis.explanation.quadrature import FOLLOWS, Rules, Stack, add_shap_values
from weald.arrays import Floats, Ints
from weald.data.predictors import Predictors
from weald.data.schema import Schema
from weald.engine.trees import LEAF
from weald.model.ensemble import Ensemble
from weald.model.walk import routes_of
from weald.runtime.progress import Progress
from weald.runtime.threads import blocks, checkpoint, in_parallel

_ROWS_PER_BLOCK = 256
_CELLS_PER_THREAD = 2**24
_STEPS_PER_TREE = 2**30
_NODES_PER_CALL = 2**15  # Ctrl-C is answered between calls.


class TreeShap:
    """An ensemble, prepared for explaining rows."""

    def __init__(self, ensemble: Ensemble, schema: Schema) -> None:
        trees = ensemble.trees
        self._ensemble, self._routes = ensemble, routes_of(trees, schema.is_category)
        self._leaf_values, self._paths = trees.leaf_values, trace_paths(trees)
        most_columns = np.maximum.reduceat(self._paths.n_columns, trees.tree_start[:-1])
        self._rules = _rules(np.maximum(1, (most_columns.astype(np.int64) + 1) // 2))
        self._n_levels = max(len(variable.levels) for variable in schema.variables)
        self._n_depths = int(self._paths.depth.max(initial=0)) + 1
        self._n_points = int(self._rules.size.max(initial=1))
        first_trees = np.flatnonzero(np.diff(trees.tree_start[:-1] // _NODES_PER_CALL, prepend=-1))
        self._batches = list(pairwise([*first_trees.tolist(), len(trees)]))

    def expected(self) -> Floats:
        """The raw score when no column is known, (outputs,)."""
        ensemble, trees = self._ensemble, self._ensemble.trees
        leaves = np.flatnonzero(trees.column == LEAF)
        output = np.repeat(ensemble.tree_output, np.diff(trees.tree_start))[leaves]
        total = np.zeros(ensemble.n_outputs)
        for k in range(trees.width):
            parts = self._paths.reach[leaves] * trees.leaf_values[trees.child[leaves], k]
            total += np.bincount(output + k, parts, ensemble.n_outputs)
        return ensemble.base + ensemble.scale * total

    def explain(
        self, predictors: Predictors, interactions: bool, n_threads: int
    ) -> tuple[Floats, Floats | None]:
        """Values, (rows, columns, outputs), and if asked, interactions, (rows, columns, columns, outputs)."""
        n_rows, n_columns, n_outputs = len(predictors), predictors.n_columns, self._ensemble.n_outputs
        values = np.empty((n_rows, n_columns, n_outputs))
        pairs = np.empty((n_rows, n_columns if interactions else 0, n_columns, n_outputs))
        size = self._rows_per_block(n_rows, pairs[:1].size, n_threads)

        def explain_block(rows: slice) -> None:
            self._fill(np.array(predictors.view(rows).T, np.float64, order="C"), values[rows], pairs[rows])
            progress.advance(rows.stop - rows.start)

        with Progress("SHAP values", n_rows) as progress:
            in_parallel(explain_block, blocks(n_rows, size), n_threads)
        return values, pairs if interactions else None

    def _rows_per_block(self, n_rows: int, n_pair_cells: int, n_threads: int) -> int:
        """No row's values depend on its block, so blocks can suit the threads, the memory and Ctrl-C."""
        trees = self._ensemble.trees
        fair_share = 16 * math.ceil(n_rows / (16 * n_threads))  # In whole vectors.
        cells = n_pair_cells + self._n_depths * self._n_points * (trees.width + 2)
        steps = (
            int(np.diff(trees.tree_start).max(initial=1))
            * trees.width
            * self._n_points ** (2 if n_pair_cells else 1)
        )
        return max(
            1, min(_ROWS_PER_BLOCK, fair_share, _CELLS_PER_THREAD // cells, max(16, _STEPS_PER_TREE // steps))
        )

    def _fill(self, block: Floats, values: Floats, pairs: Floats) -> None:
        ensemble, (n_columns, n_rows) = self._ensemble, block.shape
        stack = self._stack(n_columns, n_rows)
        sums, pair_sums = _aligned_zeros(*values.shape[1:], n_rows), _aligned_zeros(*pairs.shape[1:], n_rows)
        model = (self._routes, self._paths, self._leaf_values, ensemble.tree_output, self._rules)
        for first, stop in self._batches:
            checkpoint()
            add_shap_values(*model, first, stop, block, stack, sums, pair_sums)
        values[:] = ensemble.scale * np.moveaxis(sums, -1, 0)
        if pairs.size:
            pairs[:] = np.moveaxis(ensemble.scale / 2 * (pair_sums + pair_sums.swapaxes(0, 1)), -1, 0)
            diagonal = np.arange(n_columns)
            pairs[:, diagonal, diagonal] = values - pairs.sum(axis=2)

    def _stack(self, n_columns: int, n_rows: int) -> Stack:
        n_depths, n_points = self._n_depths, self._n_points
        stack = Stack(
            state=_aligned_zeros(n_depths, n_rows),
            product=_aligned_zeros(n_depths, n_points, n_rows),
            below=_aligned_zeros(n_depths, self._ensemble.trees.width, n_points, n_rows),
            slope=_aligned_zeros(n_depths, n_points, n_rows),
            in_set=np.zeros(self._n_levels + 1, np.bool_),
            met=np.zeros(n_columns, np.bool_),
        )
        stack.state[0], stack.product[0] = FOLLOWS, 1
        return stack


def _aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape)
    padded = np.zeros(size + 8)
    start = -padded.ctypes.data % 64 // 8
    return padded[start : start + size].reshape(shape)


def _rules(n_points: Ints) -> Rules:
    """A Gauss-Legendre rule for each tree, given how many points it needs."""
    counts, rule_of_tree = np.unique(n_points, return_inverse=True)
    points, weights = np.hstack([np.empty((2, 0)), *map(_gauss_legendre, counts.tolist())])
    return Rules((counts.cumsum() - counts)[rule_of_tree], n_points, points, weights)


@cache
def _gauss_legendre(n_points: int) -> Floats:
    """Points and weights on (0, 1)."""
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return np.array([(points + 1) / 2, weights / 2])
