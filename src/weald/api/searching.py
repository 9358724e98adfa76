"""What a search needs to know of each learner: what to try, and how to grow a fit on a fold."""

import math
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from weald.analysis.comparison import Splits
from weald.analysis.tuning import ROUNDS, Growing, Starter
from weald.api.contenders import fit_on
from weald.api.glm import glm_task
from weald.arrays import Floats
from weald.data.dataset import Dataset
from weald.data.problem import Problem
from weald.engine.wide.coding import code_table
from weald.learners import deep
from weald.learners.boosting import plan
from weald.learners.boosting.booster import Booster
from weald.learners.metrics.scored import Scored
from weald.model.links import Link, class_probabilities, inverse_link
from weald.runtime.threads import thread_count

OptionsFor = Callable[[dict[str, Any]], Any]
"""From a candidate's settings to the learner's whole options."""


def default_grid(learner: str, data: Dataset) -> dict[str, list[Any]]:
    n_rows, n_columns = len(data), data.predictors.n_columns
    doublings = [2**power for power in range(1, max(2, n_rows.bit_length() - 2))]
    boosted_leaves = (
        [2, 4, 8, 16] if n_rows < 2_000 else [4, 8, 16, 32, 64] if n_rows < 20_000 else [16, 32, 64, 128]
    )
    columns = {max(1, round(count)) for count in (math.sqrt(n_columns), n_columns / 3, 2 * n_columns / 3)}
    grids: dict[str, dict[str, list[Any]]] = {
        "glm": {"select": [None, "forward"]},
        "stepwise": {"p_enter": [0.001, 0.01, 0.05, 0.15, 0.5]},
        "tree": {"max_leaf_nodes": doublings[:10], "min_samples_leaf": [1, 5, 20]},
        "forest": {"max_features": sorted(columns), "min_samples_leaf": [1, 3, 10]},
        "adaboost": {"max_depth": [1, 2, 4], "learning_rate": [0.1, 1.0], ROUNDS: [25, 50, 100, 200, 400]},
        "boost": {
            "max_leaf_nodes": boosted_leaves,
            "thresholds": ["best", "random"],
            "max_features": [0.3, 1.0],
        },
    }
    return grids[learner]


def implied_task(learner: str, options: Any) -> str | None:
    if learner in ("glm", "stepwise"):
        return glm_task(options)
    if learner != "boost":
        return deep.implied_task(options, options)
    roles = {"has_event": options.event is not None, "has_exposure": options.exposure is not None}
    return plan.implied_task(options, **roles) if options.task == "auto" else None


def scoring_of(learner: str, options: Any, data: Dataset) -> Scored:
    """The manner of scoring that suits the learner's loss."""
    scored = Scored(data, data.y)
    if learner == "boost":
        return scored.under(plan.resolve(options, data).loss)
    asked = [getattr(options, name, None) for name in ("family", "criterion")]
    is_for_counts = "poisson" in asked or getattr(options, "exposure", None) is not None
    return replace(scored, power=1) if is_for_counts else scored


def most_rounds(learner: str, options: Any, data: Dataset) -> int | None:
    """The cap on boosting's rounds, if their number is left to be found."""
    if learner == "boost" and options.n_estimators == "auto":
        return int(plan.resolve(options, data).max_estimators)
    return None


def starter(learner: str, options_for: OptionsFor, problem: Problem, splits: Splits) -> Starter:
    if learner == "boost":
        return _boosting_starter(options_for, splits)

    def start(settings: dict[str, Any], fold: int, counts: list[int], n_threads: int) -> Growing:
        train, rows = splits.part(fold)
        options = options_for(settings | ({ROUNDS: counts[-1]} if counts else {}))
        model = fit_on(learner, options.replace(n_jobs=n_threads, verbose=False), problem, train)
        held, ensemble = splits.held.take(rows), model._fitted.predictor
        if not counts:
            predictions: dict[int | None, Floats] = {None: model._scored(held).predicted}
        else:
            stages = ensemble.staged(held.predictors, [min(count, ensemble.n_rounds) for count in counts])
            predictions = {
                count: _predictions(ensemble.link, raw, held)
                for count, raw in zip(counts, stages, strict=True)
            }
        return predictions.__getitem__

    return start


def _boosting_starter(options_for: OptionsFor, splits: Splits) -> Starter:
    """Every candidate and fold shares one coding of the data, and scores its held rows as it grows."""
    data, coding = splits.held, threading.Lock()
    coded = cache(lambda max_bins, n_jobs: code_table(data.predictors, max_bins, thread_count(n_jobs)))

    def start(settings: dict[str, Any], fold: int, counts: list[int], n_threads: int) -> Growing:
        # Boosting's other defaults depend on whether the rounds are given, as the winner's will be.
        resolved = plan.resolve(options_for(settings | ({ROUNDS: counts[-1]} if counts else {})), data)
        is_held = np.asarray(splits.fold_of_row == fold)
        with coding:
            table = coded(resolved.max_bins, resolved.n_jobs)
        booster, rows = Booster(table, data, resolved, is_held, n_threads), np.flatnonzero(is_held)
        link: Link = "softmax" if data.outcome.n_classes > 2 else resolved.loss.link

        def predict_after(count: int | None) -> Floats:
            booster.advance((resolved.n_estimators if count is None else count) - booster.n_rounds)
            return _predictions(link, booster.scores[rows], data)

        return predict_after

    return start


def _predictions(link: Link, raw: Floats, data: Dataset) -> Floats:
    return class_probabilities(link, raw) if data.outcome.classes else inverse_link(link, raw)
