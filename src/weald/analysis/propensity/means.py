"""Estimates of the outcome's mean under each arm, with each row's part in their error."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weald.analysis.propensity.design import Design
from weald.analysis.propensity.outcome_model import CrossFit
from weald.arrays import Bools, Floats

# The folds' models share their blind spots, so they can err by more than they differ. Both of these were set
# by simulation.
_DOUBT_PER_BIAS = 2.0
_LARGEST_MISS = 0.5


@dataclass(frozen=True)
class Means:
    """To first order, the error of `values` is the sum of `influence`, (arms, rows), over the rows `used`.

    Each column of `model_errors` is a further, independent error of about that size.
    """

    values: Floats
    influence: Floats
    used: Bools
    model_errors: Floats

    def rescaled(self, centre: float, unit: float) -> "Means":
        return Means(centre + unit * self.values, unit * self.influence, self.used, unit * self.model_errors)


def weighted_means(periods: Sequence[Design], weights: Floats, y: Floats) -> Means:
    """Weighted least squares on the arm of each period, and its prediction for one arm throughout.

    With one period these are the arms' weighted means. With more, it is a marginal structural model in which
    each period's treatment adds an effect of its own.
    """
    weights, y, n_arms = weights * ~np.isnan(y), np.nan_to_num(y), periods[0].n_arms
    columns = np.array([np.ones(len(y)), *(member for period in periods for member in period.members[1:])])
    regimes = np.hstack([np.ones((n_arms, 1)), *[np.eye(n_arms)[:, 1:]] * len(periods)])
    inverse = np.linalg.pinv(columns * weights @ columns.T, hermitian=True)
    coefficients = inverse @ (columns @ (weights * y))
    influence = regimes @ inverse @ columns
    influence *= weights * (y - coefficients @ columns)
    return Means(regimes @ coefficients, influence, weights > 0, np.zeros((n_arms, 0)))


def doubly_robust_means(design: Design, weights: Floats, y: Floats, models: CrossFit) -> Means:
    """The mean prediction in the target population, plus the weighted mean of each arm's residuals."""
    target = design.target(weights)
    target = target / target.sum()
    shares = design.groups(weights * ~np.isnan(y))
    shares /= shares.sum(axis=1, keepdims=True)
    missed, jackknife = _model_errors(models.predictions, target, shares)
    influence, values = models.out_of_fold, np.empty(design.n_arms)
    for arm, (predictions, own_shares) in enumerate(zip(influence, shares, strict=True)):
        residuals = np.nan_to_num(y - predictions, copy=False)
        predicted, correction = predictions @ target, own_shares @ residuals
        influence[arm] = target * (predictions - predicted) + own_shares * (residuals - correction)
        values[arm] = predicted + correction
    model_errors = np.column_stack([jackknife, _DOUBT_PER_BIAS * missed])
    return Means(values + missed, influence, (target > 0) | shares.any(axis=0), model_errors)


def _model_errors(predictions: Floats, target: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """The second-order errors, which the rows' influence leaves out: a bias, and a jackknife over the folds.

    The estimate is the weighted mean plus a shift: the imbalance that remains in the predictions. A model
    that is partly noise misses a like part of that imbalance, as a confounder measured with error does. The
    noise is told by how the folds' models differ. Both vanish as the weights or the model become right.
    """
    n_folds = len(predictions)
    shifts, noise, signal = np.empty((len(shares), n_folds)), 0.0, 0.0
    for arm, own in enumerate(predictions.swapaxes(0, 1)):
        shifts[arm], consensus = own @ (target - shares[arm]), own.mean(axis=0)
        noise += sum((each - consensus) ** 2 @ target for each in own) * (n_folds - 1) / n_folds
        signal += (consensus - consensus @ target) ** 2 @ target
    shift = shifts.mean(axis=1)
    miss = noise / signal if noise < _LARGEST_MISS * signal else _LARGEST_MISS
    return miss * shift, (shifts - shift[:, None]) * np.sqrt((n_folds - 1) / n_folds)
