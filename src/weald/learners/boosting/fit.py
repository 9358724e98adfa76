"""A whole boosted fit: choose the rounds, fit the model, and record how it went."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from weald.arrays import Bools, Floats, Ints
from weald.data.dataset import Dataset
from weald.engine.trees import LEAF
from weald.engine.wide.coding import CodedTable, can_split, code_table
from weald.learners.boosting.booster import Booster, Shards
from weald.learners.boosting.checkpoints import Checkpoints
from weald.learners.boosting.plan import resolve
from weald.learners.boosting.validation import Splits, choose_splits, run_until_best
from weald.learners.conformal import ResidualQuantiles
from weald.learners.losses.base import Loss, Target
from weald.model.ensemble import Ensemble, mean_of
from weald.model.links import inverse_link
from weald.model.predictor import with_offset
from weald.runtime.threads import thread_count
from weald.settings.boosting import BoostSettings


@dataclass(frozen=True)
class Validation:
    """`path` is the mean held-out loss after 0, 1, 2, ... rounds. Each of `n_runs` held out other rows."""

    description: str
    n_rows: int
    n_runs: int
    path: Floats
    r2: float
    residuals: ResidualQuantiles | None


@dataclass(frozen=True)
class BoostDetails:
    """`n_fitted` rows grew the trees. The R² are those of the model's loss."""

    n_fitted: int
    train_r2: float
    validation: Validation | None = None
    is_chosen: bool = False
    first_round: int = 0
    test_r2: float = math.nan
    test_interval: tuple[float, float] = (math.nan, math.nan)


@dataclass(frozen=True)
class Boosted:
    ensemble: Ensemble
    details: BoostDetails
    settings: Any
    notes: list[str] = field(default_factory=list)


def fit_boosting(
    data: Dataset,
    settings: BoostSettings,
    marked: Bools | None = None,
    start: Ensemble | None = None,
    code: Callable[..., CodedTable | Shards] = code_table,
) -> Boosted:
    """`marked` are the rows of a validation column, and `start` is a model to continue.

    `code` stands in for `code_table` where the coded rows are to be kept elsewhere.
    """
    plan, n_threads = resolve(settings, data), thread_count(settings.n_jobs)
    is_auto, splits = plan.n_estimators == "auto", choose_splits(data, plan, marked)
    checkpoints = Checkpoints(data, plan, marked, start)
    table = code(data.predictors, plan.max_bins, n_threads)
    n_rounds = plan.max_estimators if is_auto else plan.n_estimators
    validation = None
    fitted: Ints | slice = slice(None)

    if splits:
        # Whole runs on each thread need no hand-offs, so threads share a run only if some would be idle.
        threads_each = max(1, n_threads // len(splits.held))
        runs = [Booster(table, data, plan, held, threads_each, start) for held in splits.held]
        with checkpoints.following("validation", runs, "Choosing the number of trees", None) as advance_to:
            path, best = run_until_best(
                runs, n_rounds, plan.patience if is_auto else None, n_threads, advance_to
            )
        n_rounds = best if is_auto else n_rounds
        models = [run.ensemble(n_rounds) for run in runs]
        del runs, advance_to
        validation = _validation_record(data, plan.loss, splits, models, path, n_rounds, n_threads)

    if splits and not plan.refit:
        ensemble = mean_of(models, data.predictors.schema)
        raw = with_offset(ensemble.raw(data.predictors, n_threads), data.offset)
        if len(models) == 1:
            fitted = np.flatnonzero(~splits.held[0])
    else:
        run = Booster(table, data, plan, None, n_threads, start)
        with checkpoints.following("final", [run], "Boosting", n_rounds) as advance_to:
            advance_to(n_rounds if len(data) > 1 or not is_auto else 0, run)
        ensemble, raw = run.ensemble(), run.scores
        del run, advance_to

    fitted_target = Target.of(data).take(fitted)
    details = BoostDetails(
        len(fitted_target.y),
        plan.loss.r2(fitted_target, raw[fitted]),
        validation,
        is_auto and bool(splits),
        start.n_rounds if start else 0,
    )
    notes = _notes(data, plan, ensemble, details, bool(can_split(table.columns).any()))
    if plan.max_bins == "auto":
        plan = plan.replace(max_bins=None if table.columns["is_exact"].all() else 255)
    return Boosted(
        ensemble,
        details,
        plan.replace(n_estimators=ensemble.n_rounds),
        notes + _order_warning(data, plan, splits),
    )


def spread_of(loss: Loss, means: Floats) -> Floats | float:
    """How the size of a residual grows with the predicted mean."""
    return means ** (getattr(loss, "power", 0) / 2) if loss.link == "log" else 1.0


def _validation_record(
    data: Dataset,
    loss: Loss,
    splits: Splits,
    models: list[Ensemble],
    path: Floats,
    n_rounds: int,
    n_threads: int,
) -> Validation:
    target, folds = Target.of(data), [np.flatnonzero(held) for held in splits.held]
    rows = np.concatenate(folds)
    held = target.take(rows)
    constant = loss.start(held)
    null = sum(loss.total(fold, fold.constant(constant)) for fold in map(target.take, folds))
    residuals = None
    if not data.outcome.classes and data.event is None:
        raw = np.concatenate(
            [
                model.raw(data.predictors.take(fold), n_threads)
                for model, fold in zip(models, folds, strict=True)
            ]
        )
        means = inverse_link(loss.link, with_offset(raw, held.offset))
        residuals = ResidualQuantiles.of((held.y - means) / spread_of(loss, means), held.weight)
    r2 = 1 - float(path[n_rounds]) / null if null > 1e-300 else math.nan
    return Validation(splits.description, len(rows), len(folds), path / held.weight.sum(), r2, residuals)


def _notes(
    data: Dataset, plan: Any, ensemble: Ensemble, details: BoostDetails, predictors_vary: bool
) -> list[str]:
    if np.any(ensemble.trees.column != LEAF):
        validation = details.validation
        if details.is_chosen and validation and np.argmin(validation.path) > 0.98 * plan.max_estimators:
            return [
                f"warning: the fit was still improving at the cap of {plan.max_estimators:,} trees; "
                "raise max_estimators or learning_rate"
            ]
        return []
    if plan.n_estimators == 0:
        return []
    if data.y.min() == data.y.max():
        reason = f"{data.outcome.name} is constant"
    elif not predictors_vary:
        reason = "every predictor is constant or empty"
    elif len(data) < 2 * plan.min_samples_leaf or len(data) < plan.min_samples_split:
        setting = "min_samples_leaf" if len(data) < 2 * plan.min_samples_leaf else "min_samples_split"
        reason = f"{setting}={getattr(plan, setting)} allows no split of {len(data):,} rows"
    elif ensemble.n_rounds == 0:
        reason = "no tree improved the held-out loss"
    else:
        reason = "no split meets min_samples_leaf, min_split_gain and the constraints"
    return [f"warning: the model predicts a constant, because {reason}"]


def _order_warning(data: Dataset, plan: Any, splits: Splits | None) -> list[str]:
    """Holding out the last rows is fair only if the rows are in no order."""
    if splits is None or plan.shuffle or plan.preset != "stata" or data.y.min() == data.y.max():
        return []
    sorted_y = np.sort(data.y)
    ranks = np.searchsorted(sorted_y, data.y, "left") + np.searchsorted(sorted_y, data.y, "right")
    trend = abs(np.corrcoef(ranks, np.arange(len(data)))[0, 1]) * math.sqrt(len(data))
    changes = np.count_nonzero(np.diff(data.y))
    if trend < 3.5 and (len(data) < 30 or changes >= len(np.unique(data.y))):
        return []
    return [
        f"warning: the rows look sorted by {data.outcome.name}, and the last ones "
        "choose the trees; use shuffle"
    ]
