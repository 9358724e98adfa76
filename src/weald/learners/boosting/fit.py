"""A whole boosted fit: choose the rounds, fit the model, and record how it went."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weald.arrays import Bools, Floats
from weald.data.dataset import Dataset
from weald.data.remote import kept, together
from weald.data.sums import exact_sum
from weald.engine.wide.coding import CodedTable, can_split, code_table
from weald.learners.boosting.booster import Booster, Shards
from weald.learners.boosting.checkpoints import Checkpoints
from weald.learners.boosting.details import BoostDetails, Member, Validation
from weald.learners.boosting.notes import fit_warnings, order_warning
from weald.learners.boosting.plan import candidates
from weald.learners.boosting.race import Entrant, HeldRows, blended_gains, weigh
from weald.learners.boosting.validation import Splits, choose_splits, run_until_best
from weald.learners.conformal import ResidualQuantiles
from weald.learners.losses.base import Loss, Target
from weald.learners.scores import raw_scores
from weald.model.ensemble import Ensemble, blend
from weald.model.links import inverse_link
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
        n_rounds = most if plan.n_estimators == "auto" else plan.n_estimators
        ensemble, scores = fitting.on_all_rows(plan, n_rounds, 0)
        details = BoostDetails(len(data), plan.loss.r2(Target.of(data), scores))

    columns = fitting.table.columns
    notes = fit_warnings(data, plan, ensemble, details, bool(can_split(columns).any()))
    notes += order_warning(data, plan) if splits else []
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
        entrants: list[Entrant] = []
        for plan in plans:
            entrants.append(self._entrant(plan, splits, entrants))
        chosen, validation = self._judge(entrants, splits)
        leader = chosen[0].plan

        ensemble, scores = self._final_model(chosen)
        target = Target.of(self.data)
        if not leader.refit and splits.n_runs == 1:
            fitted = np.flatnonzero(splits.run_of_row < 0)
            target, scores = target.take(fitted), scores[fitted]
        members = [Member(e.weight, e.n_rounds, e.plan.max_leaf_nodes, e.plan.thresholds) for e in chosen]
        details = BoostDetails(
            n_fitted=len(target.y),
            train_r2=leader.loss.r2(target, scores),
            validation=validation,
            is_chosen=leader.n_estimators == "auto",
            members=members if len(entrants) > 1 else [],
        )
        return leader, ensemble, details

    def _entrant(self, plan: Any, splits: Splits, earlier: list[Entrant]) -> Entrant:
        path, n_rounds, models = self._run_on_splits(plan, splits, earlier)
        gains = HeldRows.of(self.data, splits).gains(models, self.n_threads)
        return Entrant(plan, n_rounds, path, models, gains)

    def _run_on_splits(
        self, plan: Any, splits: Splits, earlier: list[Entrant]
    ) -> tuple[Floats, int, list[Ensemble]]:
        # Whole runs on each thread need no hand-offs, so threads share a run only if some would be idle.
        threads_each, is_auto = max(1, self.n_threads // splits.n_runs), plan.n_estimators == "auto"
        plans = [plan.replace(random_state=plan.seed ^ (k << 40)) for k in range(splits.n_runs)]
        runs = [
            Booster(self.table, self.data, own, splits.run_of_row == k, threads_each, self.start)
            for k, own in enumerate(plans)
        ]
        rival = min((entrant.path for entrant in earlier), key=np.min, default=None)
        most, patience = (plan.max_estimators, plan.patience) if is_auto else (plan.n_estimators, None)
        stage = f"validation {len(earlier)}"
        with self.checkpoints.following(stage, runs, "Choosing the number of trees", None) as advance_to:
            path, best = run_until_best(runs, most, patience, self.n_threads, advance_to, rival)
        n_rounds = best if is_auto else most
        return path, n_rounds, [run.ensemble(n_rounds) for run in runs]

    def _judge(self, entrants: list[Entrant], splits: Splits) -> tuple[list[Entrant], Validation]:
        """The entrants that count, by falling weight, and how they did together on the held-out rows."""
        held, loss = HeldRows.of(self.data, splits), entrants[0].plan.loss
        weighted = weigh(entrants, held, loss) if len(entrants) > 1 else entrants
        counting = [entrant for entrant in weighted if entrant.weight and entrant.n_rounds]
        chosen = sorted(counting, key=lambda entrant: -entrant.weight) or entrants[:1]

        target, scores = held.target, held.first_scores(entrants[0].models) + blended_gains(chosen)
        null = held.total(loss, target.constant(loss.start(target)))
        r2 = 1 - held.total(loss, scores) / null if null > 1e-300 else math.nan
        has_residuals = not self.data.outcome.classes and target.event is None
        residuals = together(_residuals, loss, target.y, scores, target.weight) if has_residuals else None
        path = chosen[0].path / exact_sum(target.weight)
        return chosen, Validation(splits.description, len(target.y), splits.n_runs, path, r2, residuals)

    def _final_model(self, chosen: list[Entrant]) -> tuple[Ensemble, Floats]:
        """Each kind of fit is either grown again on all rows, or is the mean of its splits' models."""
        models, weights = [], []
        for number, entrant in enumerate(chosen):
            own = entrant.models
            if entrant.plan.refit:
                model, scores = self.on_all_rows(entrant.plan, entrant.n_rounds, number)
                if len(chosen) == 1 and entrant.weight == 1:
                    return model, scores
                own = [model]
            models += own
            weights += [entrant.weight / len(own)] * len(own)
        predictors = self.data.predictors
        ensemble = blend(models, weights, models[0].n_rounds, predictors.schema)
        scores = kept(raw_scores(ensemble, predictors, self.data.offset, self.n_threads))
        if ensemble.link != "log" or (len(models) == 1 and weights[0] == 1):
            return ensemble, scores
        # A mean of logs falls short of the log of the mean, so set the level again.
        shift = chosen[0].plan.loss.start(replace(Target.of(self.data), offset=scores))
        return replace(ensemble, base=ensemble.base + shift), scores + shift


def _residuals(loss: Loss, y: Floats, scores: Floats, weight: Floats) -> ResidualQuantiles:
    means = inverse_link(loss.link, scores)
    return ResidualQuantiles.of((y - means) / spread_of(loss, means), weight)
