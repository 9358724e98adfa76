"""Choosing the number of trees by balance, which is measured while boosting, from one vector of scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from weald.analysis.propensity.records import Search
from weald.arrays import Floats
from weald.learners.boosting.booster import Booster
from weald.model.ensemble import Ensemble
from weald.runtime.progress import Progress

_TWANG_GRID = 25

# Rounds are counted in units of 1 / learning rate, in which the path hardly depends on the rate.
_STRIDE = 0.4
_LEAST_STRIDE = 4  # Measuring costs about as much as two trees.
_PATIENCE = 8.0
# More trees cost effective size. Where the path is flat, a gain within these is not worth that.
_RELATIVE_GAIN, _ABSOLUTE_GAIN = 0.02, 5e-4


@dataclass(frozen=True)
class Found:
    """The search, and the log odds and the model at its chosen round."""

    search: Search
    log_odds: Floats
    ensemble: Ensemble


class Searcher:
    """`start` makes a booster with no trees yet, and `judge` gives the imbalance that some log odds leave."""

    def __init__(
        self, label: str, start: Callable[[], Booster], judge: Callable[[Floats], float], progress: Progress
    ) -> None:
        self._label, self._start, self._judge, self._progress = label, start, judge, progress
        self._booster = start()
        self._path: dict[int, float] = {}
        self._best, self._log_odds = 0, np.empty(0)

    def until_past_best(self, learning_rate: float, limit: int) -> Found:
        """Keep the last round that was a real gain, and stop once it lies well behind."""
        stride, n_rounds = max(_LEAST_STRIDE, round(_STRIDE / learning_rate)), 0
        self._measure(0)
        while n_rounds < min(limit, max(1.5 * self._best, self._best + _PATIENCE / learning_rate)):
            n_rounds = min(limit, n_rounds + max(stride, n_rounds // 40))
            level = self._path[self._best]
            self._measure(n_rounds, margin=max(_RELATIVE_GAIN * level, _ABSOLUTE_GAIN))
        return self._found(at_limit=self._best > 0.9 * limit)

    def as_twang(self, limit: int) -> Found:
        """Measure an even grid of rounds, then every round between the neighbours of the best of them."""
        grid = _grid(limit)
        best = int(np.argmin([self._measure(n_rounds) for n_rounds in grid]))
        self._booster = self._start()
        for n_rounds in range(grid[max(0, best - 1)], grid[min(len(grid) - 1, best + 1)] + 1):
            self._measure(n_rounds)
        return self._found(at_limit=limit - self._best < min(100, limit / 10))

    def exactly(self, n_trees: int) -> Found:
        for n_rounds in _grid(n_trees):
            self._measure(n_rounds)
        self._best, self._log_odds = n_trees, self._booster.scores.copy()
        return self._found(at_limit=False)

    def _measure(self, n_rounds: int, margin: float = 0.0) -> float:
        booster = self._booster
        booster.advance(n_rounds - booster.n_rounds, self._progress)
        log_odds = booster.scores  # On a cluster, each look fetches them.
        value = self._judge(log_odds)
        if value < self._path.get(self._best, math.inf) - margin:
            self._best, self._log_odds = n_rounds, log_odds.copy()
        self._path[n_rounds] = value
        return value

    def _found(self, at_limit: bool) -> Found:
        rounds = sorted(self._path)
        values = np.array([self._path[n_rounds] for n_rounds in rounds])
        search = Search(self._label, np.array(rounds), values, self._best, at_limit)
        return Found(search, self._log_odds, self._booster.ensemble(self._best))


def _grid(limit: int) -> list[int]:
    return sorted({round(place) for place in np.linspace(1, limit, _TWANG_GRID)})
