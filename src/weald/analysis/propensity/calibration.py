"""A linear correction of the logits, for the imbalance that trees leave.

Trees that are fitted and scored on the same rows make each row's own arm look likelier than it was. That
flattens the weights, so part of the imbalance stays however many trees are grown. Each step here raises an
arm's logit along the terms on which that arm is still over-weighted. Steps end before they cost an arm more
than a set share of its effective size.
"""

from dataclasses import dataclass

import numpy as np

from weald.analysis.propensity.balance import Criterion
from weald.analysis.propensity.blocks import Block
from weald.analysis.propensity.design import normalised
from weald.analysis.propensity.terms import add_up
from weald.arrays import Floats
from weald.runtime.blas import dot
from weald.runtime.progress import Progress

_MOST_STEPS = 40
_SMALLEST_STEP = 0.01
_NEGLIGIBLE_SMD = 1e-3
_LARGEST_SHIFT = 1.0  # A rare level has a huge standardised value, and must not send its rows to 0 or 1.


@dataclass(frozen=True)
class _Correction:
    """Each arm's logit moves by its `slopes`, (arms, terms), times the terms' distances from `centres`."""

    slopes: Floats
    centres: Floats

    def probability(self, block: Block, start: Floats) -> Floats:
        shifts = np.empty(start.shape, order="F")
        for arm, slopes in enumerate(self.slopes[1:], 1):
            shifts[:, arm] = block.combine(slopes) - dot(slopes, self.centres)
        shifts[:, 0] = -shifts[:, 1:].sum(axis=1)  # The arms' slopes add up to 0.
        return normalised(start * np.exp(shifts.clip(-_LARGEST_SHIFT, _LARGEST_SHIFT)))

    def sums(self, block: Block, start: Floats) -> Floats:
        """Each arm's `Block.sums`, and last the sum of its squared weights."""
        groups = block.design.groups(block.design.weights(self.probability(block, start)))
        return np.column_stack([block.sums(groups), np.einsum("ar,ar->a", groups, groups)])


@dataclass(frozen=True)
class _Trial:
    """A correction and its result. `gaps` are each arm's SMDs from the common mean."""

    correction: _Correction
    sums: Floats
    gaps: Floats
    sizes: Floats


def calibrate(
    probability: Floats, measure: Criterion, budget: float, progress: Progress
) -> tuple[Floats, tuple[float, float]]:
    """The probabilities at the step that `measure` likes best, and its values before and after."""
    terms, design, scales = measure.terms, measure.terms.design, np.nan_to_num(1 / measure.sds)
    centres = np.nan_to_num(terms.means(terms.sums(design.target(design.weights(probability))).sum(axis=0)))
    start = terms.blocks.keep(_share, terms.cut(probability))

    def attempt(slopes: Floats) -> _Trial:
        correction = _Correction(slopes, centres)
        totals = add_up(terms.blocks.map(correction.sums, start))
        sums, means = totals[:, :-1], terms.means(totals[:, :-1])
        gaps = np.nan_to_num((means - means.mean(axis=0)) * scales)
        return _Trial(correction, sums, gaps, sums[:, -1] ** 2 / totals[:, -1])

    def corrected(trial: _Trial) -> Floats:
        return np.concatenate(terms.blocks.map(trial.correction.probability, start))

    def judge(trial: _Trial) -> float:
        return measure.given(trial.sums, lambda: design.weights(corrected(trial)))

    best = current = attempt(np.zeros((design.n_arms, len(terms))))
    least_sizes, step = (1 - budget) * current.sizes, 0.5
    before = least = judge(current)
    for _ in range(_MOST_STEPS):
        if step < _SMALLEST_STEP or np.abs(current.gaps).max() < _NEGLIGIBLE_SMD:
            break
        progress.advance()
        trial = attempt(current.correction.slopes + step * current.gaps * scales)
        if (trial.gaps**2).sum() < (current.gaps**2).sum() and np.all(trial.sizes >= least_sizes):
            current, step = trial, step * 1.25
            if (value := judge(trial)) < least:
                best, least = trial, value
        else:
            step /= 3
    return corrected(best), (before, least)


def _share(_: Block, probability: Floats) -> Floats:
    """A block's probabilities are sent to it once, so that a step sends only its slopes."""
    return np.asfortranarray(probability)
