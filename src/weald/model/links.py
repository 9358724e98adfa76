"""Links: from raw scores to the scale of the outcome."""

from typing import Literal

import numpy as np

from weald.arrays import Floats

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
    positive = inverse_link(link, raw)
    if raw.ndim == 2:
        return positive
    # The negative class has its own formula, as 1 - p loses a probability near 0.
    return np.column_stack([1 - positive if link == "shares" else inverse_link(link, -raw), positive])
