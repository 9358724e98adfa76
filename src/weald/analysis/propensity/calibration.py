"""A linear correction of the logits, for the imbalance that trees leave.

Trees that are fitted and scored on the same rows make each row's own arm look likelier than it was. That
flattens the weights, so part of the imbalance stays however many trees are grown. Each step here raises an
arm's logit along the terms on which that arm is still over-weighted. Steps end before they cost an arm more
than a set share of its effective size.
"""

from dataclasses import dataclass

import numpy as np

from weald.analysis.propensity.balance import Criterion, effective_size
from weald.analysis.propensity.design import Design, log_probabilities
from weald.analysis.propensity.terms import Terms
from weald.arrays import Floats
from weald.runtime.threads import checkpoint

_MOST_STEPS = 40
_SMALLEST_STEP = 0.01
_NEGLIGIBLE_SMD = 1e-3
_LARGEST_SHIFT = 1.0  # A rare level has a huge standardised value, and must not send its rows to 0 or 1.


@dataclass(frozen=True)
class _Trial:
    """Some coefficients, (arms, terms), and their result. `gaps` are each arm's SMDs from the common mean."""

    coefficients: Floats
    log_probability: Floats
    groups: list[Floats]
    gaps: Floats
    sizes: Floats


def calibrate(
    terms: Terms, sds: Floats, design: Design, log_probability: Floats, measure: Criterion, budget: float
) -> tuple[Floats, tuple[float, float]]:
    """The log probabilities at the step that `measure` likes best, and its values before and after."""
    scales = np.nan_to_num(1 / sds)
    centres = np.nan_to_num(terms.means(design.target(design.weights(log_probability))))

    def attempt(coefficients: Floats) -> _Trial:
        logits = log_probability.copy("F")
        for arm, slopes in enumerate(coefficients * scales):
            shift = terms.combine(slopes) - slopes @ centres
            logits[:, arm] += shift.clip(-_LARGEST_SHIFT, _LARGEST_SHIFT)
        corrected = log_probabilities(logits)
        groups = design.groups(design.weights(corrected))
        means = np.array([terms.means(weights) for weights in groups])
        gaps = np.nan_to_num((means - means.mean(axis=0)) * scales)
        return _Trial(coefficients, corrected, groups, gaps, np.array([*map(effective_size, groups)]))

    current = attempt(np.zeros((design.n_arms, len(terms))))
    least_sizes, step = (1 - budget) * current.sizes, 0.5
    best = current.log_probability
    before = least = measure(current.groups)
    for _ in range(_MOST_STEPS):
        if step < _SMALLEST_STEP or np.abs(current.gaps).max() < _NEGLIGIBLE_SMD:
            break
        checkpoint()
        trial = attempt(current.coefficients + step * current.gaps)
        if (trial.gaps**2).sum() < (current.gaps**2).sum() and np.all(trial.sizes >= least_sizes):
            current, step = trial, step * 1.25
            if (value := measure(trial.groups)) < least:
                best, least = trial.log_probability, value
        else:
            step /= 3
    return best, (before, least)
