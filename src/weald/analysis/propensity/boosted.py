"""Boosted propensity scores.

Two arms need one model. With more, as in twang, a focal arm is set against each other arm in turn; without
a focal arm, each arm is set against the rest and balanced with the whole sample.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weald.analysis.propensity.balance import Criterion
from weald.analysis.propensity.calibration import calibrate
from weald.analysis.propensity.design import Design, from_log_odds, normalised, odds_of
from weald.analysis.propensity.records import Scores
from weald.analysis.propensity.search import Found, Searcher
from weald.analysis.propensity.site import Site
from weald.analysis.propensity.terms import EVERYONE
from weald.arrays import Bools, Floats
from weald.data.dataset import Dataset
from weald.data.schema import Outcome
from weald.engine.wide.coding import CodedTable
from weald.learners.boosting.booster import Booster, Shards
from weald.learners.boosting.plan import resolve
from weald.runtime.progress import Progress
from weald.runtime.threads import in_parallel, thread_count
from weald.settings.boosting import BoostSettings
from weald.settings.propensity import PropensitySettings, ScoreTrees

_CALIBRATION_BUDGET = 0.1


@dataclass(frozen=True)
class _Contest:
    """A model of being in `arm` and not `other`, fitted on the rows not `held`.

    `weights` turns its log odds into weights under which the two should be alike.
    """

    arm: int
    other: int
    held: Bools | None
    weights: Callable[[Floats], Floats]

    def rows(self, data: Dataset) -> Dataset:
        return replace(data, outcome=Outcome(data.outcome.name, [0, 1]), y=(data.y == self.arm).astype(float))

    def label(self, treatment: Outcome) -> str:
        labels = treatment.coded_classes
        return f"{labels[self.arm]} against {'the rest' if self.other == EVERYONE else labels[self.other]}"


def boosted_scores(data: Dataset, measure: Criterion, settings: PropensitySettings, site: Site) -> Scores:
    design = measure.terms.design
    contests = _contests(design)
    trees = resolve(_tree_settings(settings, len(data)), contests[0].rows(data))
    with site.coded(data.predictors, trees.max_bins, settings.n_jobs) as coded:
        found = _search(coded, data, contests, measure, trees, settings)
    probability = _combine(design, contests, found, is_normalised=settings.preset != "twang")
    change = None
    if budget := _budget(settings):
        with Progress("Calibrating", None, settings.verbose) as progress:
            probability, change = calibrate(probability, measure, budget, progress)
    influence = np.mean([each.ensemble.influence(data.predictors.n_columns) for each in found], axis=0)
    used = {name: getattr(trees, name) for name in ("learning_rate", "max_leaf_nodes", "min_samples_leaf")}
    searches = [each.search for each in found]
    return Scores("boost", probability, searches, influence, change, used | {"calibrate": budget})


def _tree_settings(settings: PropensitySettings, n_rows: int) -> BoostSettings:
    """The score model's trees. Many rows bear, and for speed need, larger trees and longer steps."""
    given = {name: value for name, value in settings.values_for(ScoreTrees).items() if value != "auto"}
    ours = {
        "method": "mart",
        "learning_rate": float(np.interp(np.log10(n_rows), [3, 4, 6], [0.03, 0.08, 0.4]).round(2)),
        "max_leaf_nodes": 4 if n_rows < 50_000 else 8,
        "min_samples_leaf": 10,
        "max_bins": 255,
    }
    chosen = given if settings.preset else ours | given
    return BoostSettings(
        preset=settings.preset or "classic", loss="log_loss", random_state=settings.seed, **chosen
    )


def _budget(settings: PropensitySettings) -> float:
    if settings.calibrate != "auto":
        return settings.calibrate
    return 0 if settings.preset or settings.match or settings.n_estimators != "auto" else _CALIBRATION_BUDGET


def _contests(design: Design) -> list[_Contest]:
    def against_the_rest(arm: int) -> _Contest:
        return _Contest(arm, EVERYONE, None, lambda log_odds: design.sampling * (1 + odds_of(-log_odds)))

    def against_one(focal: int, other: int) -> _Contest:
        is_focal, held = design.members[focal], ~(design.members[focal] | design.members[other])
        return _Contest(focal, other, held, lambda log_odds: design.sampling * odds_of(log_odds * ~is_focal))

    if design.n_arms == 2:
        return [_Contest(1, 0, None, lambda log_odds: design.weights(from_log_odds(log_odds)))]
    if design.focal is None:
        return [against_the_rest(arm) for arm in range(design.n_arms)]
    return [against_one(*pair) for pair in design.pairs]


def _search(
    coded: CodedTable | Shards,
    data: Dataset,
    contests: list[_Contest],
    measure: Criterion,
    trees: Any,
    settings: PropensitySettings,
) -> list[Found]:
    n_threads = thread_count(settings.n_jobs)

    def search(contest: _Contest) -> Found:
        rows, own_measure = contest.rows(data), replace(measure, pairs=[(contest.arm, contest.other)])
        searcher = Searcher(
            contest.label(data.outcome),
            lambda: Booster(coded, rows, trees, contest.held, max(1, n_threads // len(contests))),
            lambda log_odds: own_measure(contest.weights(log_odds)),
            progress,
        )
        if settings.n_estimators != "auto":
            return searcher.exactly(settings.n_estimators)
        if settings.preset == "twang":
            return searcher.as_twang(settings.max_estimators)
        return searcher.until_past_best(trees.learning_rate, settings.max_estimators)

    with Progress("Boosting for balance", None, settings.verbose) as progress:
        return in_parallel(search, contests, n_threads)


def _combine(design: Design, contests: list[_Contest], found: list[Found], is_normalised: bool) -> Floats:
    """The probability of each arm. twang leaves those of one arm against the rest not adding up to 1."""
    if design.n_arms == 2:
        return from_log_odds(found[0].log_odds)
    odds = np.ones((len(design.arm), design.n_arms), order="F")
    for contest, each in zip(contests, found, strict=True):
        if contest.other == EVERYONE:
            odds[:, contest.arm] = from_log_odds(each.log_odds)[:, 1]
        else:
            odds[:, contest.other] = odds_of(-each.log_odds)
    return normalised(odds) if is_normalised or design.focal is not None else odds
