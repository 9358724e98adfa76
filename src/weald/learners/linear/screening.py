"""A ceiling on what each of many single terms could add to a model, found without fitting them.

All candidates take Newton steps together, reusing the current model's information. A step that changes no
row's score by more than d changes no row's variance by more than a factor of exp(d), so the steps still to
come cannot raise a z statistic by more than about 1 / (1 - d). With d of 1 or more there is no ceiling.
"""

import numpy as np

from weald.arrays import Floats
from weald.learners.linear.newton import COLLINEAR, Estimate, Sample, solve
from weald.runtime.threads import blocks, checkpoint

_CELLS_PER_BLOCK = 2**21
_MARGIN = 1.1


def ceilings(sample: Sample, current: Estimate, terms: list[int], can_screen: bool) -> Floats:
    """The most that each term's chi-square, or fall in deviance, could be. NaN if it is redundant."""
    gram, own = sample.gram, current.terms
    shared = gram[np.ix_(own, terms)]
    unshared = gram[terms, terms] - (shared * solve(gram[np.ix_(own, own)], shared)).sum(axis=0)
    is_new = np.flatnonzero(unshared > COLLINEAR * gram[terms, terms])
    most = np.full(len(terms), np.nan)
    most[is_new] = np.inf
    if can_screen and sample.is_linear:  # Here the first step is the fit, and only rounding needs a margin.
        gradient = sample.design @ (sample.weight * (sample.response - current.score)[0])
        most[is_new] = (1 + 1e-6) * gradient[terms][is_new] ** 2 / unshared[is_new]
    elif can_screen and len(sample.response) == 1:
        for some in blocks(len(is_new), max(8, _CELLS_PER_BLOCK // len(sample.weight))):
            checkpoint()
            with np.errstate(all="ignore"):
                most[is_new[some]] = _after_two_steps(
                    sample, current, sample.design[np.take(terms, is_new[some])]
                )
    return most


def _after_two_steps(sample: Sample, current: Estimate, added: Floats) -> Floats:
    family, weight, design = sample.family, sample.weight, sample.design[current.terms]
    mean = family.mean(current.score[0])
    variance = weight * family.variance(mean)
    regress = solve(current.information, np.eye(len(design))) @ design
    added = added - (added @ (design * variance).T) @ regress
    squares = added**2
    first_curvature = squares @ variance
    first_step = added @ (weight * (sample.response[0] - mean)) / first_curvature

    mean = family.mean(current.score + first_step[:, None] * added)
    residual = weight * (sample.response - mean)
    curvature = (squares * family.variance(mean)) @ weight
    step = np.einsum("tr,tr->t", added, residual) / curvature
    change = np.abs(step[:, None] * added + (residual @ design.T) @ regress).max(axis=1)
    reach = np.abs(first_step + step) / (1 - change)
    return np.where(change < 1, _MARGIN * reach**2 * np.maximum(curvature, first_curvature), np.inf)
