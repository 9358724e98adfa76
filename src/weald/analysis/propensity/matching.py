"""Nearest-neighbour matching on the log odds of treatment, expressed as weights."""

from dataclasses import dataclass

import numpy as np

from weald.analysis.propensity.kernels import match_in_turn
from weald.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Matching:
    """Up to `n_partners` for each seeker, within `caliper` standard deviations of the log odds.

    The matching is greedy, and the seekers with the highest odds, who are hardest to match, choose first.
    """

    n_partners: int
    caliper: float | None
    is_reused: bool

    def pairs(self, log_odds: Floats, is_seeker: Bools) -> tuple[Ints, Ints]:
        """The rows of the seekers, and beside them the rows of their partners."""
        order = np.argsort(log_odds, kind="stable")
        seekers, pool = order[is_seeker[order]][::-1], order[~is_seeker[order]]
        padded = np.concatenate([[-np.inf], log_odds[pool], [np.inf]])
        width = np.finfo(float).max if self.caliper is None else self.caliper * log_odds.std(ddof=1)
        partners = np.full((len(seekers), min(self.n_partners, len(pool))), -1)
        below, above = np.tile(np.arange(len(padded)), (2, 1))
        places = np.searchsorted(padded, log_odds[seekers])
        match_in_turn(log_odds[seekers], places, padded, float(width), self.is_reused, below, above, partners)
        return seekers[np.nonzero(partners >= 0)[0]], pool[partners[partners >= 0] - 1]


def matched_weights(seekers: Ints, partners: Ints, sampling: Floats) -> Floats:
    """A matched seeker keeps its sampling weight, and its partners share as much again. Others get 0."""
    n_partners = np.bincount(seekers, minlength=len(sampling))
    shared = np.bincount(partners, sampling[seekers] / n_partners[seekers], len(sampling))
    return shared + sampling * (n_partners > 0)
