"""Models of the outcome under each arm, one for each fold: a sparse regression, then boosted trees.

Trees alone approach a smooth trend slowly, and what they miss becomes bias. So a regression takes what it
can, and trees are grown on its residuals.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from weald.analysis.propensity.basis import Basis
from weald.analysis.propensity.design import Design
from weald.analysis.propensity.history import with_arm
from weald.analysis.propensity.terms import Terms
from weald.arrays import Bools, Floats, Ints
from weald.data.dataset import Dataset
from weald.data.folds import assign_folds
from weald.data.schema import Outcome
from weald.engine.wide.coding import code_table
from weald.learners.boosting.booster import Booster
from weald.learners.boosting.plan import resolve
from weald.model.ensemble import Ensemble
from weald.runtime.progress import Progress
from weald.runtime.threads import checkpoint, in_parallel, thread_count
from weald.settings.boosting import BoostSettings
from weald.settings.common import Common

_MANY_ROWS = 100_000
_REWEIGHTINGS = 6
_SHARED_PRIOR = 0.03
_INTERCEPT, _LINEAR, _CURVED, _BY_ARM = range(4)
_MAX_BINS = 63
_MOST_ROUNDS, _STRIDE, _PATIENCE = 500, 10, 20
_LEAST_GAIN = 0.001
_UNDERSMOOTHING = 2


@dataclass(frozen=True)
class CrossFit:
    """`predictions` is (folds, arms, rows). A fold's model saw none of the rows in that fold."""

    folds: Ints
    predictions: Floats

    @property
    def out_of_fold(self) -> Floats:
        """(arms, rows)."""
        return self.predictions[self.folds, :, np.arange(len(self.folds))].T


def cross_fit(data: Dataset, design: Design, terms: Terms, y: Floats, settings: Common) -> CrossFit:
    """`y` is standardised, with NaN where it is missing; `data.y` is the arm. Clusters stay in one fold."""
    n_folds = 5 if len(data) < _MANY_ROWS else 2
    folds = assign_folds(replace(data, groups=data.cluster), n_folds, settings.seed)
    is_known, y = ~np.isnan(y), np.nan_to_num(y)
    basis = Basis(terms, [y, *(member - member.mean() for member in design.members[1:])])
    predictions = _regress(design, basis, y, design.sampling * is_known, folds)
    residuals = y - predictions[:, design.arm, np.arange(len(y))]
    covariates = with_arm(data)
    rows = Dataset(covariates, Outcome("residual"), y, data.source_rows, data.weight)
    ensembles = _boost(rows, residuals, is_known, folds, settings)
    for arm in range(design.n_arms):
        covariates.matrix[:, -1] = arm
        for fold, ensemble in ensembles.items():
            predictions[fold, arm] += ensemble.raw(covariates, thread_count(settings.n_jobs))
    return CrossFit(folds, predictions)


def _regress(design: Design, basis: Basis, y: Floats, weights: Floats, folds: Ints) -> Floats:
    """The arms share every column, and each arm's slopes on the leading terms may depart from those."""
    n_folds, n_arms = int(folds.max()) + 1, design.n_arms
    kinds = np.repeat([_LINEAR, _CURVED], [basis.n_linear, len(basis) - basis.n_linear])
    kinds = np.append(kinds, ([_INTERCEPT] + [_BY_ARM] * basis.n_leading) * n_arms)

    def blocks() -> Iterator[tuple[slice, Floats, Floats]]:
        for rows in basis.blocks:
            checkpoint()
            shared = basis.columns(rows)
            yield rows, shared, np.vstack([np.ones(shared.shape[1]), shared[: basis.n_leading]])

    moments = np.zeros((n_folds, len(kinds) + 1, len(kinds) + 1))
    for rows, shared, own in blocks():
        columns = np.vstack([shared, *(own * member[rows] for member in design.members), y[rows]])
        columns *= np.sqrt(weights[rows])
        for fold in range(n_folds):
            part = columns[:, folds[rows] == fold]
            moments[fold] += part @ part.T
    others = moments.sum(axis=0) - moments
    fits = np.array(
        [sparse_ridge(others[fold], weights[folds != fold].sum(), kinds) for fold in range(n_folds)]
    )
    common, by_arm = fits[:, : len(basis)], fits[:, len(basis) :].reshape(n_folds, n_arms, -1)
    return np.concatenate([(common @ shared)[:, None] + by_arm @ own for _, shared, own in blocks()], axis=2)


def sparse_ridge(moments: Floats, n_rows: float, kinds: Ints) -> Floats:
    """Ridge regression in which each column's penalty is learned, from the cross-products of (columns, y).

    A coefficient's prior variance is its own last square, plus a little of those of its kind. So a few
    large effects go unshrunk, while many small ones are shrunk together.
    """
    gram, cross, total = moments[:-1, :-1], moments[:-1, -1], moments[-1, -1]
    counts = np.bincount(kinds)
    penalties = np.where(kinds == _INTERCEPT, 1e-3, counts[kinds])
    for _ in range(_REWEIGHTINGS):
        inverse = np.linalg.inv(gram + np.diag(penalties))
        coefficients = inverse @ cross
        fitted_share = 1 - penalties * inverse.diagonal()
        residual = total - coefficients @ cross - penalties @ coefficients**2
        noise = max(residual, 1e-8 * n_rows, 1e-8) / max(1.0, n_rows - fitted_share.sum())
        typical = np.bincount(kinds, coefficients**2)[kinds] / counts[kinds]
        penalties = np.where(
            kinds == _INTERCEPT, 1e-3, noise / (coefficients**2 + _SHARED_PRIOR * typical + 1e-12) + 1e-6
        )
    return np.asarray(coefficients)


def _boost(
    data: Dataset, residuals: Floats, is_known: Bools, folds: Ints, settings: Common
) -> dict[int, Ensemble]:
    """Each fold's trees for the `residuals` of its regression. The folds advance together.

    They get twice the rounds that predict best: an effect averages out noise, but not what goes unlearned.
    """
    n_threads, trees = thread_count(settings.n_jobs), resolve(_tree_settings(len(data), settings.seed), data)
    coded = code_table(data.predictors, _MAX_BINS, n_threads)
    judged = [np.flatnonzero((folds == fold) & is_known) for fold in range(len(residuals))]
    boosters = {
        fold: Booster(coded, replace(data, y=np.array(residuals[fold])), trees, held=held)
        for fold in range(len(residuals))
        if not (held := (folds == fold) | ~is_known).all()
    }

    def loss(fold: int, n_rounds: int) -> float:
        booster, rows = boosters[fold], judged[fold]
        booster.advance(n_rounds - booster.n_rounds)
        return float(np.sum(data.weights()[rows] * (residuals[fold, rows] - booster.scores[rows]) ** 2))

    least, best, n_rounds = sum(loss(fold, 0) for fold in boosters), 0, 0
    with Progress("Modelling the outcome", None, settings.verbose) as progress:
        while n_rounds < min(_MOST_ROUNDS, max(best + _PATIENCE, _UNDERSMOOTHING * best)):
            n_rounds += _STRIDE
            total = sum(in_parallel(partial(loss, n_rounds=n_rounds), boosters, n_threads))
            progress.advance(_STRIDE)
            if total < (1 - _LEAST_GAIN) * least:
                least, best = total, n_rounds
    return {
        fold: booster.ensemble(min(n_rounds, _UNDERSMOOTHING * best))
        for fold, booster in boosters.items()
        if best
    }


def _tree_settings(n_rows: int, seed: int) -> BoostSettings:
    return BoostSettings(
        preset="classic",
        loss="squared_error",
        learning_rate=0.15 if n_rows < _MANY_ROWS else 0.3,
        max_leaf_nodes=5 if n_rows < _MANY_ROWS else 16,
        min_samples_leaf=10,
        random_state=seed,
    )
