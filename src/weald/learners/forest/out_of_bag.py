"""Judging a forest by the rows that each tree did not see."""

import numpy as np

from weald.arrays import Floats, Ints32
from weald.data.dataset import Dataset
from weald.engine.trees import Trees
from weald.runtime.kernel import kernel


class OutOfBag:
    """Out-of-bag predictions, as trees are added in order. `path` is their error after each tree."""

    def __init__(self, data: Dataset, width: int) -> None:
        self._y, self._weight, self._outcome = np.array(data.y), np.array(data.weights()), data.outcome
        self._totals, self._n_trees = np.zeros((len(data), width)), np.zeros(len(data))
        self._losses = np.zeros(len(data))
        self._sums = np.zeros(2)
        self.path: list[float] = []

    def add(self, trees: Trees, rows: Ints32, ends: Ints32) -> None:
        """Add the one among `trees` that has the nodes `ends`."""
        n_classes, ties_go_to = self._outcome.n_classes, 1 - self._outcome.positive
        state = (self._totals, self._n_trees, self._losses, self._sums)
        arguments = (trees.child, trees.leaf_values, rows, ends, self._y, self._weight, n_classes, ties_go_to)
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
