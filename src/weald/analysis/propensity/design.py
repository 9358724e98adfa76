"""The design of a study: who had which treatment, whose effect is wanted, and the weights that follow."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from weald.analysis.propensity.matching import Matching, matched_weights
from weald.arrays import Floats, Ints

LOG_ODDS_LIMIT = 30.0


@dataclass(frozen=True)
class Design:
    """`arm` is each row's arm, from 0, and `sampling` its sampling weight.

    The effect is that on the `focal` arm (ATT and ATC), or on the rows that could have been in any arm
    (`overlap`, ATO), or otherwise on everyone (ATE).
    """

    arm: Ints
    n_arms: int
    sampling: Floats
    focal: int | None = None
    overlap: bool = False
    matching: Matching | None = None

    @cached_property
    def members(self) -> list[Floats]:
        """For each arm, 1 in its rows and 0 in the others."""
        return [(self.arm == arm).astype(float) for arm in range(self.n_arms)]

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The arms to compare, as (treated, control)."""
        if self.focal is None or self.n_arms == 2:
            return [(later, earlier) for earlier, later in combinations(range(self.n_arms), 2)]
        return [(self.focal, arm) for arm in range(self.n_arms) if arm != self.focal]

    @property
    def population(self) -> Floats:
        """The sampling weights of the rows whose spread standardises the differences."""
        return self.sampling if self.focal is None else self.sampling * self.members[self.focal]

    def groups(self, weights: Floats) -> list[Floats]:
        """Each arm's weights, on all the rows."""
        return [weights * member for member in self.members]

    def target(self, weights: Floats) -> Floats:
        """The rows that the effect is about, as weights. Trimmed and unmatched rows are not among them."""
        if self.focal is not None:
            return weights * self.members[self.focal]
        return weights if self.overlap else self.sampling * (weights > 0)

    def weights(self, log_probability: Floats) -> Floats:
        if self.matching is not None:
            return matched_weights(*self.matches(log_probability), self.sampling)
        own = log_probability.ravel("F")[self._own_cells]
        if self.overlap:
            return self.sampling / np.exp(own[:, None] - log_probability).sum(axis=1)
        return self.sampling * np.exp(-own if self.focal is None else log_probability[:, self.focal] - own)

    def matches(self, log_probability: Floats) -> tuple[Ints, Ints]:
        """Rows of the focal arm, and beside each a partner from the other arm."""
        assert self.matching is not None and self.focal is not None
        log_odds = log_probability[:, self.focal] - log_probability[:, 1 - self.focal]
        return self.matching.pairs(log_odds, self.arm == self.focal)

    @cached_property
    def _own_cells(self) -> Ints:
        return self.arm * len(self.arm) + np.arange(len(self.arm))


def log_probabilities(logits: Floats) -> Floats:
    """Logits, (rows, arms), shifted to be log probabilities, and bounded so that every weight is finite."""
    shifted = np.maximum(logits - logits.max(axis=1, keepdims=True), -LOG_ODDS_LIMIT)
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return shifted


def from_log_odds(log_odds: Floats) -> Floats:
    """The log probabilities of arms 0 and 1."""
    return log_probabilities(np.array([np.zeros(len(log_odds)), log_odds]).T)
