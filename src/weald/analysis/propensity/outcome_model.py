"""Cross-fitted predictions of the outcome under each arm: a sparse regression, then boosted trees.

Trees alone approach a smooth trend slowly, and what they miss becomes bias. So a regression takes what it
can, and trees are grown on its residuals. No row's prediction uses its own outcome, nor its cluster's.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from weald.analysis.propensity.basis import Basis
from weald.analysis.propensity.design import Design
from weald.analysis.propensity.history import arm_as_covariate, joined
from weald.arrays import Bools, Floats, Ints
from weald.data.dataset import Dataset
from weald.data.folds import assign_folds
from weald.data.predictors import Predictors
from weald.data.schema import Outcome
from weald.engine.wide.coding import code_table
from weald.learners.boosting.booster import Booster
from weald.learners.boosting.plan import resolve
from weald.runtime.progress import Progress
from weald.runtime.threads import checkpoint, in_parallel, thread_count
from weald.settings.boosting import BoostSettings
from weald.settings.common import Common

_MANY_ROWS = 100_000
_REWEIGHTINGS = 6
_MOST_ROUNDS, _STRIDE, _PATIENCE = 500, 10, 20


def predict_outcomes(data: Dataset, design: Design, basis: Basis, y: Floats, settings: Common) -> Floats:
    """(arms, rows). `y` is standardised, with NaN where it is missing; `data.y` is the arm."""
    n_folds = 5 if len(data) < _MANY_ROWS else 2
    folds = assign_folds(replace(data, groups=data.cluster), n_folds, settings.seed)
    is_known = ~np.isnan(y)
    fitted, predictions = _regress(design, basis, np.nan_to_num(y), design.sampling * is_known, folds)
    residuals = np.nan_to_num(y - fitted)
    return predictions + _boost(data, design, residuals, is_known, folds, settings)


def _regress(design: Design, basis: Basis, y: Floats, weights: Floats, folds: Ints) -> tuple[Floats, Floats]:
    """What each fold's regression fits, (folds, rows), and the out-of-fold predictions, (arms, rows).

    The arms share every column, and each arm's slopes on the leading terms may depart from the shared ones.
    """
    n_folds, n_arms, n_own = int(folds.max()) + 1, design.n_arms, 1 + basis.n_leading

    def blocks() -> Iterator[tuple[slice, Floats, Floats]]:
        for rows in basis.blocks:
            checkpoint()
            shared = basis.columns(rows)
            yield rows, shared, np.vstack([np.ones(shared.shape[1]), shared[: basis.n_leading]])

    size = len(basis) + n_arms * n_own + 1
    moments = np.zeros((n_folds, size, size))
    for rows, shared, own in blocks():
        columns = np.vstack([shared, *(own * member[rows] for member in design.members), y[rows]])
        columns *= np.sqrt(weights[rows])
        for fold in range(n_folds):
            part = columns[:, folds[rows] == fold]
            moments[fold] += part @ part.T
    kinds = (
        [1] * basis.n_linear + [2] * (len(basis) - basis.n_linear) + ([0] + [3] * basis.n_leading) * n_arms
    )
    coefficients = np.array(
        [
            sparse_ridge(moments.sum(axis=0) - moments[fold], weights[folds != fold].sum(), np.array(kinds))
            for fold in range(n_folds)
        ]
    )
    common, by_arm = coefficients[:, : len(basis)], coefficients[:, len(basis) :].reshape(n_folds, n_arms, -1)
    fitted, predictions = np.empty((n_folds, len(y))), np.empty((n_arms, len(y)))
    for rows, shared, own in blocks():
        every, places = (common @ shared)[:, None] + by_arm @ own, np.arange(shared.shape[1])
        fitted[:, rows], predictions[:, rows] = (
            every[:, design.arm[rows], places],
            every[folds[rows], :, places].T,
        )
    return fitted, predictions


def sparse_ridge(moments: Floats, n_rows: float, kinds: Ints) -> Floats:
    """Ridge regression in which each column's penalty is learned, from the cross-products of (columns, y).

    A coefficient's prior variance is its own last square, plus a little of those of its kind. So a few
    large effects go unshrunk, while many small ones are shrunk together. Kind 0 is as good as unpenalised.
    """
    gram, cross, total = moments[:-1, :-1], moments[:-1, -1], moments[-1, -1]
    counts = np.bincount(kinds)
    penalties = np.where(kinds == 0, 1e-3, counts[kinds])
    for _ in range(_REWEIGHTINGS):
        inverse = np.linalg.inv(gram + np.diag(penalties))
        coefficients = inverse @ cross
        fitted_share = 1 - penalties * inverse.diagonal()
        residual = total - coefficients @ cross - penalties @ coefficients**2
        noise = max(residual, 1e-8 * n_rows, 1e-8) / max(1.0, n_rows - fitted_share.sum())
        typical = np.bincount(kinds, coefficients**2)[kinds] / counts[kinds]
        penalties = np.where(kinds == 0, 1e-3, noise / (coefficients**2 + 0.03 * typical + 1e-12) + 1e-6)
    return np.asarray(coefficients)


def _boost(
    data: Dataset, design: Design, residuals: Floats, is_known: Bools, folds: Ints, settings: Common
) -> Floats:
    """Out-of-fold predictions of the `residuals` of each fold's regression, (arms, rows).

    The folds advance together, and share the number of rounds that is best over all of them.
    """
    n_threads, is_large = thread_count(settings.n_jobs), len(data) >= _MANY_ROWS
    covariates = [
        (variable, data.predictors.column(j)) for j, variable in enumerate(data.predictors.schema.variables)
    ]
    rows = Dataset(
        joined([*covariates, arm_as_covariate(data)]),
        Outcome("residual"),
        residuals[0],
        data.source_rows,
        data.weight,
    )
    trees = BoostSettings(
        preset="classic",
        loss="squared_error",
        method="mart",
        n_estimators=_MOST_ROUNDS,
        learning_rate=0.3 if is_large else 0.15,
        max_leaf_nodes=16 if is_large else 5,
        min_samples_leaf=10,
        subsample=1.0,
        max_bins=63,
        random_state=settings.seed,
    )
    trees, coded = resolve(trees, rows), code_table(rows.predictors, 63, n_threads)
    is_held = [(folds == fold) | ~is_known for fold in range(len(residuals))]
    judged = [np.flatnonzero((folds == fold) & is_known) for fold in range(len(residuals))]
    boosters = {
        fold: Booster(coded, replace(rows, y=residuals[fold]), trees, held=held)
        for fold, held in enumerate(is_held)
        if not held.all()
    }

    def loss_after_stride(fold: int) -> float:
        boosters[fold].advance(_STRIDE)
        return loss(fold)

    def loss(fold: int) -> float:
        errors = residuals[fold, judged[fold]] - boosters[fold].scores[judged[fold]]
        return float(np.sum(design.sampling[judged[fold]] * errors**2))

    least, best, n_rounds = sum(map(loss, boosters)), 0, 0
    with Progress("Modelling the outcome", None, settings.verbose) as progress:
        while n_rounds < min(_MOST_ROUNDS, best + _PATIENCE):
            total, n_rounds = sum(in_parallel(loss_after_stride, boosters, n_threads)), n_rounds + _STRIDE
            progress.advance(_STRIDE)
            if total < 0.999 * least:
                least, best = total, n_rounds
    predictions = np.zeros((design.n_arms, len(data)))
    for fold, booster in boosters.items() if best else ():
        ensemble, held = booster.ensemble(best), np.flatnonzero(folds == fold)
        for block in rows.predictors.take(held).blocks():
            matrix = rows.predictors.take(held[block]).block()
            for arm in range(design.n_arms):
                matrix[:, -1] = arm
                predictions[arm, held[block]] = ensemble.raw(
                    Predictors(rows.predictors.schema, matrix), n_threads
                )
    return predictions
