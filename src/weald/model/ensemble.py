"""The model that every tree learner produces."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from weald.arrays import Floats, Ints32
from weald.data.predictors import Predictors
from weald.data.schema import Schema
from weald.engine.trees import LEAF, Trees, concatenate
from weald.model.checks import check_array, check_trees, require
from weald.model.links import Link
from weald.model.replay import add_by_replay, suits_replay
from weald.model.walk import add_by_walking


@dataclass(frozen=True)
class Ensemble:
    """raw score = `base` + `scale` * the sum of the trees' leaf values.

    Tree t adds its leaf to the outputs from `tree_output[t]` on. A round is `trees_per_round` consecutive
    trees. An `averaged` ensemble, such as a forest, takes the mean of its rounds.
    """

    trees: Trees
    tree_output: Ints32
    base: Floats
    link: Link
    trees_per_round: int = 1
    averaged: bool = False

    @property
    def n_outputs(self) -> int:
        return len(self.base)

    @property
    def n_rounds(self) -> int:
        return len(self.trees) // self.trees_per_round

    @property
    def scale(self) -> float:
        return 1 / max(1, self.n_rounds) if self.averaged else 1.0

    def raw(self, predictors: Predictors, n_threads: int = 1) -> Floats:
        if predictors.pieces is not None:
            return np.concatenate(predictors.by_piece(self.raw, n_threads))
        total = np.zeros((len(predictors), self.n_outputs))
        self.add_trees(predictors, n_threads, total)
        if self.averaged:
            total /= max(1, self.n_rounds)
        total += self.base
        return total[:, 0] if self.n_outputs == 1 else total

    def add_trees(self, predictors: Predictors, n_threads: int, total: Floats) -> None:
        """Add the trees' leaf values to `total`, (rows, outputs), one tree after another."""
        add = add_by_replay if suits_replay(self.trees, len(predictors)) else add_by_walking
        add(self.trees, self.tree_output, predictors, n_threads, total)

    def staged(self, predictors: Predictors, sizes: Iterable[int]) -> Iterator[Floats]:
        """The raw scores after each of a rising series of numbers of rounds."""
        bare, total, done = replace(self, base=np.zeros(self.n_outputs), averaged=False), 0.0, 0
        for size in sizes:
            total, done = total + bare.rounds(done, size, predictors.schema).raw(predictors), size  # type: ignore[assignment]
            yield np.asarray(total / (max(1, size) if self.averaged else 1) + self.base.squeeze())

    def rounds(self, first: int, stop: int, schema: Schema) -> "Ensemble":
        """The same model with only rounds `first` up to `stop`."""
        first, stop = first * self.trees_per_round, stop * self.trees_per_round
        trees = self.trees.between(first, stop, schema.is_category)
        return replace(self, trees=trees, tree_output=self.tree_output[first:stop])

    def influence(self, n_columns: int) -> Floats:
        """Each column's percentage of the gain of all splits. All are 0 if there is no split."""
        splits = self.trees.column != LEAF
        gains = np.bincount(self.trees.column[splits], self.trees.gain[splits], n_columns).astype(float)
        return 100 * gains / gains.sum() if gains.sum() > 0 else gains

    def validate(self, schema: Schema) -> None:
        check_trees(self.trees, schema)
        check_array(self.base, np.float64, (None,))
        check_array(self.tree_output, np.int32, (len(self.trees),))
        last_output = self.n_outputs - self.trees.width
        require(np.isfinite(self.base), "a starting value is not finite")
        require(
            (self.tree_output >= 0) & (self.tree_output <= last_output), "a tree's output is out of range"
        )
        require(
            self.trees_per_round >= 1 and len(self.trees) % self.trees_per_round == 0, "a round is incomplete"
        )


def mean_of(models: Sequence[Ensemble], schema: Schema) -> Ensemble:
    """The mean raw score of boosted models of equally many rounds. A round holds that round of each."""
    first = models[0]
    if len(models) == 1:
        return first
    trees = concatenate([model.trees for model in models], schema.is_category)
    order = np.arange(len(trees)).reshape(len(models), -1, first.trees_per_round).transpose(1, 0, 2).ravel()
    trees = trees.take(order, schema.is_category)
    return Ensemble(
        replace(trees, leaf_values=trees.leaf_values / len(models)),
        np.concatenate([model.tree_output for model in models])[order],
        np.mean([model.base for model in models], axis=0),
        first.link,
        first.trees_per_round * len(models),
    )
