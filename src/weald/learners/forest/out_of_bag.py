"""Judging a forest by the rows that each tree did not see."""

import numpy as np

from weald.arrays import Floats, Ints, Ints32
from weald.data.dataset import Dataset
from weald.engine.trees import LEAF, Trees
from weald.learners.deep import plain_losses
from weald.learners.forest.bags import Bags
from weald.model.walk import leaves_of, routes_of
from weald.runtime.kernel import kernel
from weald.runtime.progress import Progress
from weald.runtime.threads import checkpoint, in_parallel


class OutOfBag:
    """Out-of-bag predictions, as trees are added in order. `path` is their error after each tree."""

    def __init__(self, data: Dataset, width: int) -> None:
        self._y, self._weight, self._outcome = np.array(data.y), np.array(data.weights()), data.outcome
        self._totals, self._n_trees = np.zeros((len(data), width)), np.zeros(len(data))
        self._losses = np.zeros(len(data))
        self._sums = np.zeros(2)
        self.path: list[float] = []

    def add(self, tree: Trees, rows: Ints32, ends: Ints32) -> None:
        n_classes, ties_go_to = self._outcome.n_classes, 1 - self._outcome.positive
        state = (self._totals, self._n_trees, self._losses, self._sums)
        arguments = (tree.child, tree.leaf_values, rows, ends, self._y, self._weight, n_classes, ties_go_to)
        self.path.append(_add_tree(*arguments, *state))

    def predictions(self) -> Floats:
        """(rows, width), with NaN for a row that every tree has seen."""
        with np.errstate(invalid="ignore"):
            return self._totals / self._n_trees[:, None]


@kernel
def _add_tree(
    child: Ints32,
    leaf_values: Floats,
    rows: Ints32,
    ends: Ints32,
    y: Floats,
    weight: Floats,
    n_classes: int,
    ties_go_to: int,
    totals: Floats,
    n_trees: Floats,
    losses: Floats,
    sums: Floats,
) -> float:
    """Returns the mean loss of the rows that have a prediction. `sums` are of their losses and weights."""
    total_loss, total_weight = sums[0], sums[1]
    for i in range(len(rows)):
        row, values = np.uint64(rows[i]), leaf_values[np.uint32(child[np.uint32(ends[i])])]
        total = totals[row]
        total_weight += weight[row] * (n_trees[row] == 0)
        n_trees[row] += 1
        if n_classes > 2:
            for k in range(len(values)):
                total[k] += values[k]
            own, n_ahead = int(y[row]), 0
            for k in range(len(values)):
                n_ahead += (total[k] > total[own]) | ((total[k] == total[own]) & (k < own))
            loss = 1.0 * (n_ahead > 0)
        else:
            total[0] += values[0]
            mean = total[0] / n_trees[row]
            vote = (mean > 0.5) | ((mean == 0.5) & (ties_go_to == 1))
            loss = 1.0 * (vote != y[row]) if n_classes else (mean - y[row]) ** 2
        total_loss += weight[row] * (loss - losses[row])
        losses[row] = loss
    sums[0], sums[1] = total_loss, total_weight
    return max(0.0, total_loss) / total_weight


def permutation_importance(
    trees: Trees, bags: Bags, data: Dataset, n_threads: int, verbose: int | None
) -> tuple[Floats, Floats]:
    """By column, the mean over trees of the rise in a tree's out-of-bag error when the column is shuffled,
    and the standard error of that mean."""
    routes, places = routes_of(trees, data.predictors.schema.is_category), bags.places(data)
    weight = data.weights()

    def loss(tree: int, block: Floats, rows: Ints) -> float:
        leaves = leaves_of(routes, block, slice(tree, tree + 1))[0]
        losses = plain_losses(trees.leaf_values[leaves], data.y[rows], data.outcome)
        return float((losses * weight[rows]).sum())

    def rises_in(tree: int) -> Floats:
        counts, seed = bags.draw(tree, places)
        rng, rises = np.random.default_rng(seed % 2**64), np.zeros(data.predictors.n_columns)
        unseen = rng.permutation(np.flatnonzero(counts == 0))  # So that each block is a fair sample.
        predictors = data.predictors.take(unseen)
        for rows in predictors.blocks():
            block = predictors.block(rows)
            unshuffled = loss(tree, block, unseen[rows])
            for j in np.setdiff1d(trees.column[trees.tree_start[tree] : trees.tree_start[tree + 1]], LEAF):
                checkpoint()
                values = block[:, j].copy()
                block[:, j] = rng.permutation(values)
                rises[j] += loss(tree, block, unseen[rows]) - unshuffled
                block[:, j] = values
        progress.advance()
        return rises / (weight[unseen].sum() or np.nan)

    with Progress("Shuffling columns", len(trees), verbose) as progress:
        rises = np.array(in_parallel(rises_in, range(len(trees)), n_threads))
    rises = rises[~np.isnan(rises[:, 0])]
    with np.errstate(invalid="ignore"):
        return rises.mean(axis=0), rises.std(axis=0) / np.sqrt(len(rises) - 1)
