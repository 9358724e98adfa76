"""Boosted propensity scores.

Two arms need one model. With more, as in twang, a focal arm is set against each other arm in turn; without
a focal arm, each arm is set against the rest and balanced with the whole sample.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weald.analysis.propensity.balance import Criterion, criterion
from weald.analysis.propensity.calibration import calibrate
from weald.analysis.propensity.design import LOG_ODDS_LIMIT, Design, from_log_odds, log_probabilities
from weald.analysis.propensity.records import Scores
from weald.analysis.propensity.search import Found, Searcher
from weald.analysis.propensity.terms import Terms
from weald.arrays import Bools, Floats
from weald.data.dataset import Dataset
from weald.data.schema import Outcome
from weald.engine.wide.coding import code_table
from weald.learners.boosting.booster import Booster
from weald.learners.boosting.plan import resolve
from weald.runtime.progress import Progress
from weald.runtime.threads import in_parallel, thread_count
from weald.settings.boosting import BoostSettings
from weald.settings.propensity import PropensitySettings, ScoreTrees

_CALIBRATION_BUDGET = 0.1


@dataclass(frozen=True)
class _Contest:
    """A model of being in `arm`, fitted on the rows not `held`. `groups` turns its log odds into weights."""

    arm: int
    label: str
    held: Bools | None
    groups: Callable[[Floats], list[Floats]]


def boosted_scores(
    data: Dataset, terms: Terms, sds: Floats, design: Design, settings: PropensitySettings
) -> Scores:
    contests = _contests(design, [str(label) for label in data.outcome.coded_classes])
    yes_or_no = Outcome(data.outcome.name, [0, 1])
    datasets = [replace(data, outcome=yes_or_no, y=design.members[contest.arm]) for contest in contests]
    trees = resolve(_tree_settings(settings, len(data)), datasets[0])
    found = _search(datasets, contests, criterion(terms, sds, [(1, 0)], settings.stop), trees, settings)
    log_probability = _combine(design, contests, found, is_normalised=settings.preset != "twang")
    change = None
    if budget := _budget(settings):
        measure = criterion(terms, sds, design.pairs, settings.stop)
        log_probability, change = calibrate(terms, sds, design, log_probability, measure, budget)
    ensembles = [each.booster.ensemble(each.search.chosen) for each in found]
    influence = np.mean([ensemble.influence(data.predictors.n_columns) for ensemble in ensembles], axis=0)
    used = {name: getattr(trees, name) for name in ("learning_rate", "max_leaf_nodes", "min_samples_leaf")}
    searches = [each.search for each in found]
    return Scores("boost", log_probability, searches, influence, change, used | {"calibrate": budget})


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


def _contests(design: Design, labels: list[str]) -> list[_Contest]:
    def two_arms(log_odds: Floats) -> list[Floats]:
        return design.groups(design.weights(from_log_odds(log_odds)))

    def against_the_rest(arm: int) -> _Contest:
        own = design.sampling * design.members[arm]
        label = f"{labels[arm]} against the rest"
        return _Contest(arm, label, None, lambda log_odds: [design.sampling, own * (1 + _odds(-log_odds))])

    def against_one(focal: int, other: int) -> _Contest:
        treated, control = (design.sampling * design.members[arm] for arm in (focal, other))
        held, label = (treated == 0) & (control == 0), f"{labels[focal]} against {labels[other]}"
        return _Contest(focal, label, held, lambda log_odds: [control * _odds(log_odds), treated])

    if design.n_arms == 2:
        return [_Contest(1, f"{labels[1]} against {labels[0]}", None, two_arms)]
    if design.focal is None:
        return [against_the_rest(arm) for arm in range(design.n_arms)]
    return [against_one(*pair) for pair in design.pairs]


def _search(
    datasets: list[Dataset],
    contests: list[_Contest],
    measure: Criterion,
    trees: Any,
    settings: PropensitySettings,
) -> list[Found]:
    n_threads = thread_count(settings.n_jobs)
    coded = code_table(datasets[0].predictors, trees.max_bins, n_threads)

    def search(number: int) -> Found:
        contest, share = contests[number], max(1, n_threads // len(contests))
        searcher = Searcher(
            contest.label,
            lambda: Booster(coded, datasets[number], trees, held=contest.held, n_threads=share),
            lambda log_odds: measure(contest.groups(log_odds)),
            progress,
        )
        if settings.n_estimators != "auto":
            return searcher.exactly(settings.n_estimators)
        if settings.preset == "twang":
            return searcher.as_twang(settings.max_estimators)
        return searcher.until_past_best(trees.learning_rate, settings.max_estimators)

    with Progress("Boosting for balance", None, settings.verbose) as progress:
        return in_parallel(search, range(len(contests)), n_threads)


def _combine(design: Design, contests: list[_Contest], found: list[Found], is_normalised: bool) -> Floats:
    """The log probability of each arm. twang leaves those of one arm against the rest not adding up to 1."""
    if design.n_arms == 2:
        return from_log_odds(found[0].log_odds)
    logits = np.zeros((len(design.arm), design.n_arms), order="F")
    if design.focal is not None:
        for (_, other), each in zip(design.pairs, found, strict=True):
            logits[:, other] = -each.log_odds
        return log_probabilities(logits)
    for contest, each in zip(contests, found, strict=True):
        logits[:, contest.arm] = from_log_odds(each.log_odds)[:, 1]
    return log_probabilities(logits) if is_normalised else logits


def _odds(log_odds: Floats) -> Floats:
    return np.exp(log_odds.clip(-LOG_ODDS_LIMIT, LOG_ODDS_LIMIT))
