"""Models of the outcome under each arm, one for each fold: a sparse regression, then boosted trees.

Trees alone approach a smooth trend slowly, and what they miss becomes bias. So a regression takes what it
can, and trees are grown on its residuals.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from weald.analysis.propensity.design import Design
from weald.analysis.propensity.regression import regress
from weald.analysis.propensity.site import Site
from weald.analysis.propensity.terms import Terms
from weald.arrays import Bools, Floats, Ints
from weald.data.dataset import Dataset
from weald.data.folds import assign_folds
from weald.data.pieces import with_category
from weald.data.predictors import Predictors
from weald.data.schema import Outcome
from weald.engine.wide.coding import CodedTable
from weald.learners.boosting.booster import Booster, Shards
from weald.learners.boosting.plan import resolve
from weald.model.ensemble import Ensemble
from weald.runtime.blas import dot
from weald.runtime.progress import Progress
from weald.runtime.threads import in_parallel, thread_count
from weald.settings.boosting import BoostSettings
from weald.settings.common import Common

_MANY_ROWS = 100_000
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
        """A new array, (arms, rows)."""
        return self.predictions[self.folds, :, np.arange(len(self.folds))].T


def cross_fit(data: Dataset, design: Design, y: Floats, settings: Common, site: Site) -> CrossFit:
    """`y` is standardised, with NaN where it is missing; `data.y` is the arm. Clusters stay in one fold."""
    n_folds, n_threads = (5 if len(data) < _MANY_ROWS else 2), thread_count(settings.n_jobs)
    folds = assign_folds(replace(data, groups=data.cluster), n_folds, settings.seed)
    predictions = regress(Terms(data.predictors, design, settings, site), y, folds, n_threads)
    residuals = np.nan_to_num(y - predictions[:, design.arm, np.arange(len(y))], copy=False)
    covariates = with_category(data.predictors, design.arm, design.n_arms)
    rows = Dataset(covariates, Outcome("residual"), residuals[0], data.source_rows, data.weight)
    with site.coded(covariates, _MAX_BINS, settings.n_jobs) as coded:
        ensembles = _boost(coded, rows, residuals, ~np.isnan(y), folds, settings)
    if ensembles:
        predict = partial(_under_each_arm, list(ensembles.values()), design.n_arms)
        predictions[list(ensembles)] += np.concatenate(covariates.by_piece(predict, n_threads), axis=2)
    return CrossFit(folds, predictions)


def _under_each_arm(ensembles: list[Ensemble], n_arms: int, covariates: Predictors, n_threads: int) -> Floats:
    """(ensembles, arms, rows). The last of the `covariates` is the arm."""
    predictions = np.empty((len(ensembles), n_arms, len(covariates)))

    def predict(rows: slice) -> None:
        block = Predictors(covariates.schema, np.array(covariates.view(rows)))
        for arm in range(n_arms):
            block.matrix[:, -1] = arm
            predictions[:, arm, rows] = [ensemble.raw(block) for ensemble in ensembles]

    in_parallel(predict, covariates.blocks(), n_threads)
    return predictions


def _boost(
    coded: CodedTable | Shards,
    data: Dataset,
    residuals: Floats,
    is_known: Bools,
    folds: Ints,
    settings: Common,
) -> dict[int, Ensemble]:
    """Each fold's trees for the `residuals` of its regression. The folds advance together.

    They get twice the rounds that predict best: an effect averages out noise, but not what goes unlearned.
    """
    n_threads, trees = thread_count(settings.n_jobs), resolve(_tree_settings(len(data), settings.seed), data)
    boosters = {
        fold: Booster(coded, replace(data, y=np.array(own)), trees, held, max(1, n_threads // len(residuals)))
        for fold, own in enumerate(residuals)
        if not (held := (folds == fold) | ~is_known).all()
    }

    def loss(fold: int, n_rounds: int) -> float:
        booster = boosters[fold]
        booster.advance(n_rounds - booster.n_rounds)
        squares = (residuals[fold] - booster.scores) ** 2 * (is_known & (folds == fold))
        return float(squares.sum() if data.weight is None else dot(squares, data.weight))

    least, best, n_rounds = sum(loss(fold, 0) for fold in boosters), 0, 0
    with Progress("Modelling the outcome", None, settings.verbose) as progress:
        while n_rounds < min(_MOST_ROUNDS, max(best + _PATIENCE, _UNDERSMOOTHING * best)):
            n_rounds += _STRIDE
            total = sum(in_parallel(partial(loss, n_rounds=n_rounds), boosters, n_threads))
            progress.advance(_STRIDE)
            if total < (1 - _LEAST_GAIN) * least:
                least, best = total, n_rounds
    n_kept = min(n_rounds, _UNDERSMOOTHING * best)
    return {fold: booster.ensemble(n_kept) for fold, booster in boosters.items() if n_kept}


def _tree_settings(n_rows: int, seed: int) -> BoostSettings:
    return BoostSettings(
        preset="classic",
        loss="squared_error",
        learning_rate=0.15 if n_rows < _MANY_ROWS else 0.3,
        max_leaf_nodes=5 if n_rows < _MANY_ROWS else 16,
        min_samples_leaf=10,
        random_state=seed,
    )
