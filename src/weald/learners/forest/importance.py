"""Breiman's importance: the rise in each tree's out-of-bag error when a column is shuffled.

Only the columns on a row's own path can change its leaf, so the cost ignores how many columns there are.
"""

import numpy as np

from weald.arrays import Floats, Ints
from weald.data.dataset import Dataset
from weald.engine.trees import LEAF, Trees
from weald.learners.deep import votes_of
from weald.learners.forest.bags import Bags
from weald.model.walk import Routes, goes_left, routes_of
from weald.runtime.kernel import inlined, int64, kernel, subkernel
from weald.runtime.progress import Progress
from weald.runtime.threads import checkpoint, in_parallel


def permutation_importance(
    trees: Trees, bags: Bags, data: Dataset, n_threads: int, verbose: int | None
) -> tuple[Floats, Floats]:
    """By column, the mean rise over the trees, and the standard error of that mean."""
    routes, places = routes_of(trees, data.predictors.schema.is_category), bags.places(data)
    weight, is_class = data.weights(), bool(data.outcome.classes)
    answers = votes_of(trees.leaf_values, data.outcome) if is_class else trees.leaf_values[:, 0]
    answers = answers.astype(np.float64)

    def rises_in(tree: int) -> Floats:
        counts, seed = bags.draw(tree, places)
        rng, rises = np.random.default_rng(seed % 2**64), np.zeros(data.predictors.n_columns)
        unseen = rng.permutation(np.flatnonzero(counts == 0))  # So that each block is a fair sample.
        predictors = data.predictors.take(unseen)
        for rows in predictors.blocks():
            checkpoint()
            block, y, of_rows = predictors.block(rows), data.y[unseen[rows]], weight[unseen[rows]]
            donors, last_row = rng.permutation(len(block)), np.full(len(rises), -1)
            _add_rises(routes, tree, answers, is_class, block, y, of_rows, donors, last_row, rises)
        progress.advance()
        return rises / (weight[unseen].sum() or np.nan)

    with Progress("Shuffling columns", len(trees), verbose) as progress:
        rises = np.array(in_parallel(rises_in, range(len(trees)), n_threads))
    rises = rises[~np.isnan(rises[:, 0])]
    with np.errstate(invalid="ignore"):
        return rises.mean(axis=0), rises.std(axis=0) / np.sqrt(len(rises) - 1)


@kernel
def _add_rises(
    routes: Routes,
    tree: int,
    answers: Floats,
    is_class: bool,
    block: Floats,
    y: Floats,
    weight: Floats,
    donors: Ints,
    last_row: Ints,
    rises: Floats,
) -> None:
    """`answers` are by leaf. `last_row` is, by column, the last row that a donor's value led astray."""
    for row in range(len(block)):
        own, donor, node = block[row], block[donors[row]], routes.tree_start[tree]
        loss = _loss(answers[_leaf_below(routes, node, own, LEAF, 0.0)], y[row], is_class)
        while routes.column[node] != LEAF:
            column = int64(routes.column[node])
            is_left = goes_left(routes, node, own[column])
            if goes_left(routes, node, donor[column]) != is_left and last_row[column] != row:
                last_row[column] = row
                answer = answers[_leaf_below(routes, node, own, column, donor[column])]
                rises[column] += weight[row] * (_loss(answer, y[row], is_class) - loss)
            node = routes.child[node] + int64(not is_left)


@subkernel
def _leaf_below(routes: Routes, node: int, row: Floats, swapped: int, value: float) -> int:
    """The leaf that `row` reaches from `node`, if its column `swapped` has `value`."""
    while routes.column[node] != LEAF:
        column = routes.column[node]
        is_left = goes_left(routes, node, value if column == swapped else row[column])
        node = routes.child[node] + int64(not is_left)
    return routes.child[node]


@inlined
def _loss(answer: float, y: float, is_class: bool) -> float:
    return 1.0 * (answer != y) if is_class else (answer - y) ** 2
