"""Links: from raw scores to the scale of the outcome."""

from typing import Literal

import numpy as np

from weald.arrays import Floats
from weald.runtime.kernel import kernel
from weald.runtime.numerics import exp

Link = Literal["identity", "log", "logit", "half_logit", "softmax", "shares"]
"""With "shares" the raw scores are class probabilities already. Two classes have one score under any link."""


def inverse_link(link: Link, raw: Floats) -> Floats:
    """Means, or probabilities, in the shape of `raw`: (rows,) or (rows, classes)."""
    with np.errstate(over="ignore"):
        if link == "log":
            return np.exp(raw)
        if link in ("logit", "half_logit"):
            return 1 / (1 + np.exp(-raw if link == "logit" else -2 * raw))
    if link == "softmax":
        odds = np.exp(raw - raw.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)
    return raw


def class_probabilities(link: Link, raw: Floats) -> Floats:
    """(rows, classes), in the order of the learners' class codes."""
    if raw.ndim == 2:
        return inverse_link(link, raw)
    if link == "shares":
        return np.column_stack([1 - raw, raw])
    both = np.empty((len(raw), 2))
    _from_log_odds(raw * (1.0 if link == "logit" else 2.0), both)
    return both


@kernel
def _from_log_odds(log_odds: Floats, both: Floats) -> None:
    for row in range(len(log_odds)):
        odds_against = exp(-log_odds[row])
        # The negative class is not 1 - p, which would lose a probability near 0.
        both[row, 0], both[row, 1] = odds_against / (1 + odds_against), 1 / (1 + odds_against)
