"""Estimates of the outcome's mean under each arm, with each row's part in their error."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weald.analysis.propensity.balance import effective_size
from weald.analysis.propensity.basis import Basis
from weald.analysis.propensity.design import Design
from weald.arrays import Bools, Floats
from weald.runtime.threads import checkpoint


@dataclass(frozen=True)
class Means:
    """To first order, the error of `values` is the sum of `influence`, (arms, rows), over the rows `used`."""

    values: Floats
    influence: Floats
    used: Bools


def weighted_means(periods: Sequence[Design], weights: Floats, y: Floats) -> Means:
    """Weighted least squares on the arm of each period, and its prediction for one arm throughout.

    With one period these are the arms' weighted means. With more, it is a marginal structural model in which
    each period's treatment adds an effect of its own.
    """
    weights, y, n_arms = weights * ~np.isnan(y), np.nan_to_num(y), periods[0].n_arms
    columns = np.array([np.ones(len(y)), *(member for period in periods for member in period.members[1:])])
    regimes = np.hstack([np.ones((n_arms, 1)), *[np.eye(n_arms)[:, 1:]] * len(periods)])
    weighted = columns * weights
    leverage = np.linalg.pinv(weighted @ columns.T, hermitian=True) @ weighted
    coefficients = leverage @ y
    return Means(regimes @ coefficients, regimes @ leverage * (y - coefficients @ columns), weights > 0)


def doubly_robust_means(
    design: Design, basis: Basis, weights: Floats, y: Floats, predictions: Floats
) -> Means:
    """The mean prediction in the target population, plus the weighted mean of each arm's residuals."""
    target = design.target(weights)
    target = target / target.sum()
    is_known = ~np.isnan(y)
    shares = _rebalanced(basis, design.groups(weights * is_known), target, predictions)
    residuals = np.nan_to_num(y - predictions)
    predicted, corrections = predictions @ target, (shares * residuals).sum(axis=1)
    influence = target * (predictions - predicted[:, None]) + shares * (residuals - corrections[:, None])
    return Means(predicted + corrections, influence, (target > 0) | (weights * is_known > 0))


def _rebalanced(basis: Basis, groups: list[Floats], target: Floats, predictions: Floats) -> Floats:
    """Each arm's weights, adding to 1, and moved by ridge regression towards the target's means.

    The bias of a doubly robust estimate is the imbalance in whatever the outcome model got wrong. That is
    mostly its own shrinkage, which lies along its columns and its predictions: so those are balanced. The
    moved weights also show in the standard error how far the estimate leans on extrapolation.
    """
    shares = np.array([weights / weights.sum() for weights in groups])
    size = len(basis) + len(predictions)
    goal, means, moments = np.zeros(size), np.zeros((len(groups), size)), np.zeros((len(groups), size, size))
    for rows in basis.blocks:
        checkpoint()
        columns = np.vstack([basis.columns(rows), predictions[:, rows]])
        goal += columns @ target[rows]
        means += shares[:, rows] @ columns.T
        for arm, share in enumerate(shares[:, rows]):
            part = columns[:, share > 0] * np.sqrt(share[share > 0])
            moments[arm] += part @ part.T
    # The penalties say that each kind of column may explain about as much of the residual as noise does.
    counts = [basis.n_linear, len(basis) - basis.n_linear, len(predictions)]
    penalties = np.repeat(counts, counts)
    slopes = np.array(
        [
            np.linalg.solve(
                moment - np.outer(mean, mean) + np.diag(penalties / effective_size(share)), goal - mean
            )
            for share, mean, moment in zip(shares, means, moments, strict=True)
        ]
    )
    for rows in basis.blocks:
        columns = np.vstack([basis.columns(rows), predictions[:, rows]])
        shares[:, rows] *= 1 + slopes @ columns - (slopes * means).sum(axis=1, keepdims=True)
    return shares
