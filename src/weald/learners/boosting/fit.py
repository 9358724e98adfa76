"""A whole boosted fit: choose the rounds, fit the model, and record how it went."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weald.arrays import Bools, Floats, Ints
from weald.data.dataset import Dataset
from weald.engine.wide.coding import CodedTable, can_split, code_table
from weald.learners.boosting.booster import Booster, Shards
from weald.learners.boosting.checkpoints import Checkpoints
from weald.learners.boosting.details import BoostDetails, Member, Validation
from weald.learners.boosting.notes import fit_warnings, order_warning
from weald.learners.boosting.plan import candidates
from weald.learners.boosting.race import Entrant, HeldRows, weigh
from weald.learners.boosting.validation import Splits, choose_splits, run_until_best
from weald.learners.conformal import ResidualQuantiles
from weald.learners.losses.base import Loss, Target
from weald.model.ensemble import Ensemble, blend
from weald.model.links import inverse_link
from weald.model.predictor import with_offset
from weald.runtime.threads import thread_count
from weald.settings.boosting import BoostSettings


@dataclass(frozen=True)
class Boosted:
    ensemble: Ensemble
    details: BoostDetails
    settings: Any
    notes: list[str]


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
    plans, n_threads = candidates(settings, data), thread_count(settings.n_jobs)
    plan, splits = plans[0], choose_splits(data, plans[0], marked)
    checkpoints = Checkpoints(data, plan, marked, start)
    fitting = _Fitting(data, code(data.predictors, plan.max_bins, n_threads), start, n_threads, checkpoints)
    if splits:
        plan, ensemble, details = fitting.validated(plans, splits)
    else:
        most = plan.max_estimators if len(data) > 1 else 0
        ensemble, scores = fitting.on_all_rows(
            plan, most if plan.n_estimators == "auto" else plan.n_estimators, 0
        )
        details = BoostDetails(len(data), plan.loss.r2(Target.of(data), scores))

    columns = fitting.table.columns
    notes = fit_warnings(data, plan, ensemble, details, bool(can_split(columns).any())) + order_warning(
        data, plan, splits
    )
    if plan.max_bins == "auto":
        plan = plan.replace(max_bins=None if columns["is_exact"].all() else 255)
    details = replace(details, first_round=start.n_rounds if start else 0)
    return Boosted(ensemble, details, plan.replace(n_estimators=ensemble.n_rounds), notes)


def spread_of(loss: Loss, means: Floats) -> Floats | float:
    """How the size of a residual grows with the predicted mean."""
    return means ** (getattr(loss, "power", 0) / 2) if loss.link == "log" else 1.0


@dataclass(frozen=True)
class _Fitting:
    data: Dataset
    table: CodedTable | Shards
    start: Ensemble | None
    n_threads: int
    checkpoints: Checkpoints

    def on_all_rows(self, plan: Any, n_rounds: int, number: int) -> tuple[Ensemble, Floats]:
        """A model and its scores."""
        run = Booster(self.table, self.data, plan, None, self.n_threads, self.start)
        with self.checkpoints.following(f"final {number}", [run], "Boosting", n_rounds) as advance_to:
            advance_to(n_rounds, run)
        return run.ensemble(), run.scores

    def validated(self, plans: list[Any], splits: Splits) -> tuple[Any, Ensemble, BoostDetails]:
        """The plan that counts most, the model, and its record."""
        data, loss = self.data, plans[0].loss
        entrants: list[Entrant] = []
        for plan in plans:
            entrants.append(self._entrant(plan, splits, entrants))
        held = self._held_rows(splits, entrants[0].models)
        weights = weigh(entrants, held, loss) if len(entrants) > 1 else np.ones(1)
        kept = [
            (float(weight), entrant)
            for weight, entrant in zip(weights, entrants, strict=True)
            if weight * entrant.n_rounds
        ]
        kept = sorted(kept, key=lambda pair: -pair[0]) or [(1.0, entrants[0])]
        leader = kept[0][1]

        ensemble, scores = self._final_model(kept)
        is_all = leader.plan.refit or len(splits.held) > 1
        fitted: Ints | slice = slice(None) if is_all else np.flatnonzero(~splits.held[0])
        target = Target.of(data).take(fitted)
        gains = np.sum([weight * entrant.gains for weight, entrant in kept], axis=0)
        members = [Member(weight, e.n_rounds, e.plan.max_leaf_nodes, e.plan.thresholds) for weight, e in kept]
        details = BoostDetails(
            n_fitted=len(target.y),
            train_r2=loss.r2(target, scores[fitted]),
            validation=_validation_record(data, loss, splits, held, leader.path, gains),
            is_chosen=leader.plan.n_estimators == "auto",
            members=members if len(entrants) > 1 else [],
        )
        return leader.plan, ensemble, details

    def _entrant(self, plan: Any, splits: Splits, earlier: list[Entrant]) -> Entrant:
        # Whole runs on each thread need no hand-offs, so threads share a run only if some would be idle.
        threads_each, is_auto = max(1, self.n_threads // len(splits.held)), plan.n_estimators == "auto"
        runs = [
            Booster(
                self.table,
                self.data,
                plan.replace(random_state=plan.seed ^ (k << 40)),
                held,
                threads_each,
                self.start,
            )
            for k, held in enumerate(splits.held)
        ]
        rival = min((entrant.path for entrant in earlier), key=np.min, default=None)
        most, patience = (plan.max_estimators, plan.patience) if is_auto else (plan.n_estimators, None)
        with self.checkpoints.following(
            f"validation {len(earlier)}", runs, "Choosing the number of trees", None
        ) as advance_to:
            path, best = run_until_best(runs, most, patience, self.n_threads, advance_to, rival)
        n_rounds = best if is_auto else most
        models = [run.ensemble(n_rounds) for run in runs]
        del runs, advance_to
        gains = [
            model.raw(self.data.predictors.take(np.flatnonzero(held)), self.n_threads) - model.base.squeeze()
            for model, held in zip(models, splits.held, strict=True)
        ]
        return Entrant(plan, n_rounds, path, models, np.concatenate(gains))

    def _held_rows(self, splits: Splits, models: list[Ensemble]) -> HeldRows:
        target, folds = Target.of(self.data), [np.flatnonzero(held) for held in splits.held]
        first = [target.take(fold).constant(model.base) for fold, model in zip(folds, models, strict=True)]
        return HeldRows(folds, target.take(np.concatenate(folds)), np.concatenate(first))

    def _final_model(self, kept: list[tuple[float, Entrant]]) -> tuple[Ensemble, Floats]:
        """Each kind of fit is either grown again on all rows, or is the mean of its splits' models."""
        models, weights = [], []
        for number, (weight, entrant) in enumerate(kept):
            own = entrant.models
            if entrant.plan.refit:
                model, scores = self.on_all_rows(entrant.plan, entrant.n_rounds, number)
                if len(kept) == 1 and weight == 1:
                    return model, scores
                own = [model]
            models += own
            weights += [weight / len(own)] * len(own)
        predictors = self.data.predictors
        ensemble = blend(models, weights, models[0].n_rounds, predictors.schema)
        scores = with_offset(ensemble.raw(predictors, self.n_threads), self.data.offset)
        if ensemble.link != "log" or (len(models) == 1 and weights[0] == 1):
            return ensemble, scores
        # A mean of logs falls short of the log of the mean, so set the level again.
        shift = kept[0][1].plan.loss.start(replace(Target.of(self.data), offset=scores))
        return replace(ensemble, base=ensemble.base + shift), scores + shift


def _validation_record(
    data: Dataset, loss: Loss, splits: Splits, held: HeldRows, path: Floats, gains: Floats
) -> Validation:
    target = held.target
    null = replace(held, first_scores=target.constant(loss.start(target))).total(loss, 0.0)
    residuals = None
    if not data.outcome.classes and data.event is None:
        means = inverse_link(loss.link, held.first_scores + gains)
        residuals = ResidualQuantiles.of((target.y - means) / spread_of(loss, means), target.weight)
    r2 = 1 - held.total(loss, gains) / null if null > 1e-300 else math.nan
    return Validation(
        splits.description, len(target.y), len(held.folds), path / target.weight.sum(), r2, residuals
    )
