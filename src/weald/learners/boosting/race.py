"""Trying several kinds of fit on the same held-out rows, and weighing them by how they did."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from weald.arrays import Floats, Ints
from weald.learners.losses.base import Loss, Target
from weald.model.ensemble import Ensemble

_PORTIONS = 4
_STRETCHES = (1.0, 1.05, 0.95, 1.1, 0.9, 1.2, 1.3)
_TIE = 1e-9


@dataclass(frozen=True)
class Entrant:
    """One kind of fit, with a model for each split. `gains` are what the trees add to held rows' scores."""

    plan: Any
    n_rounds: int
    path: Floats
    models: list[Ensemble]
    gains: Floats


@dataclass(frozen=True)
class HeldRows:
    """The held-out rows of each split, and their scores before any tree, one split after another."""

    folds: list[Ints]
    target: Target
    first_scores: Floats

    def total(self, loss: Loss, gains: Floats | float) -> float:
        """Split by split, since a row's Cox loss depends on the others that are scored with it."""
        scores, stops = self.first_scores + gains, np.cumsum([len(fold) for fold in self.folds])
        splits = [slice(stop - len(fold), stop) for fold, stop in zip(self.folds, stops, strict=True)]
        return sum(loss.total(self.target.take(rows), scores[rows]) for rows in splits)


def weigh(entrants: list[Entrant], held: HeldRows, loss: Loss) -> Floats:
    """The weights with the least held-out loss: quarters that add up to 1, all stretched by one factor.

    The coarse steps keep them from fitting noise. The stretch undoes what shrinkage and early stopping leave
    too timid, or too bold, which calibrates probabilities.
    """
    gains = np.array([entrant.gains for entrant in entrants])

    def best_of(options: list[Floats]) -> Floats:
        totals = np.nan_to_num(
            [held.total(loss, np.einsum("e,e...->...", weights, gains)) for weights in options],
            nan=1e300,
            posinf=1e300,
        )
        return options[int(np.argmax(totals <= totals.min() + _TIE * abs(totals.min())))]

    portions = itertools.product(range(_PORTIONS, -1, -1), repeat=len(entrants))
    shares = best_of([np.array(portion) / _PORTIONS for portion in portions if sum(portion) == _PORTIONS])
    return best_of([stretch * shares for stretch in _STRETCHES])
