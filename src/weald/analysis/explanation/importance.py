"""Importance as the harm to a score on held-out rows, when a predictor is shuffled or left out."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from weald.analysis.explanation.rows import with_values
from weald.arrays import Floats, Ints
from weald.data.dataset import Dataset
from weald.data.folds import assign_folds
from weald.data.predictors import Predictors
from weald.learners.metrics.catalogue import Metric, choose_metric
from weald.learners.metrics.scored import Measure, Scored
from weald.model.links import Link, class_probabilities, inverse_link
from weald.model.predictor import Predictor, with_offset
from weald.model.usage import used_columns
from weald.runtime.progress import Progress
from weald.runtime.threads import in_parallel

Refit = Callable[[Dataset], Predictor]


@dataclass(frozen=True)
class Trial:
    """A predictor, the rows that it learned from if they are known, and which rows it is scored on."""

    predictor: Predictor
    train: Dataset | None
    held: Ints


def cross_validation(
    data: Dataset, refit: Refit, n_folds: int, seed: int | None, n_threads: int
) -> list[Trial]:
    folds = assign_folds(data, n_folds, seed)

    def fit(fold: int) -> Trial:
        train = data.take(np.flatnonzero(folds != fold))
        trial = Trial(refit(train), train, np.flatnonzero(folds == fold))
        progress.advance()
        return trial

    with Progress("Fitting folds", int(folds.max()) + 1) as progress:
        return in_parallel(fit, range(folds.max() + 1), n_threads)


def metric_for(name: str, scored: Scored, link: Link) -> str:
    """By default a loss. Class shares are often exactly 0, where the log loss is unbounded."""
    chosen = choose_metric(name, scored)
    if name != "auto":
        return chosen
    return "brier" if link == "shares" else {"r2": "mse"}.get(chosen, chosen)


@dataclass(frozen=True)
class HeldOut:
    """Trials that between them predict each row of `scored` once.

    Results are how much worse the metric gets for each predictor, and the standard error of that over the
    rows. The error takes the fitted models as given.
    """

    scored: Scored
    trials: list[Trial]
    metric: Metric
    n_threads: int = 1

    def shuffling(self, n_repeats: int, seed: int) -> tuple[Floats, Floats]:
        predictors = [trial.predictor for trial in self.trials]
        tables = [with_values(table, {}) for table in self._tables()]
        intact = self._measure(predictors, tables)
        used = {column for predictor in predictors for column in used_columns(predictor)}
        # Every column gets the same shuffles, which makes their figures easier to compare.
        random, donors = np.random.default_rng(seed), np.empty((n_repeats, len(self.scored.data)), np.int64)
        for trial in self.trials:
            donors[:, trial.held] = random.permuted(np.tile(trial.held, (n_repeats, 1)), axis=1)

        def shuffled(column: int) -> tuple[float, float]:
            if column not in used:
                return 0.0, 0.0
            values, gaps = self.scored.data.predictors.column(column), []
            for donor in donors:
                self._set_column(tables, column, values[donor])
                gaps.append(self._measure(predictors, tables).minus(intact))
            self._set_column(tables, column, values)
            return _mean_of_shuffles(gaps, donors)

        return self._for_each_column("Shuffling predictors", shuffled, n_threads=1)

    def dropping(self, refit: Refit) -> tuple[Floats, Floats]:
        """A predictor is left out by making it constant, so that settings which name it stay valid."""
        trains, tables = [trial.train for trial in self.trials if trial.train is not None], self._tables()

        def dropped(column: int) -> tuple[float, float]:
            without = (
                replace(train, predictors=with_values(train.predictors, {column: 0})) for train in trains
            )
            gap = self._measure(list(map(refit, without)), tables).minus(intact)
            return gap.value, gap.se

        intact = self._measure([trial.predictor for trial in self.trials], tables)
        return self._for_each_column("Refitting without each predictor", dropped, self.n_threads)

    def _tables(self) -> list[Predictors]:
        return [self.scored.data.predictors.take(trial.held) for trial in self.trials]

    def _set_column(self, tables: list[Predictors], column: int, values: Floats) -> None:
        for trial, table in zip(self.trials, tables, strict=True):
            table.matrix[:, column] = values[trial.held]

    def _measure(self, predictors: list[Predictor], tables: list[Predictors]) -> Measure:
        data, predicted = self.scored.data, np.empty_like(self.scored.predicted)
        to_predictions = class_probabilities if data.outcome.classes else inverse_link
        for trial, predictor, table in zip(self.trials, predictors, tables, strict=True):
            offset = None if data.offset is None else data.offset[trial.held]
            raw = with_offset(predictor.raw(table, self.n_threads), offset)
            predicted[trial.held] = to_predictions(predictor.link, raw)
        return self.metric.measure(replace(self.scored, predicted=predicted))

    def _for_each_column(
        self, title: str, gap_of: Callable[[int], tuple[float, float]], n_threads: int
    ) -> tuple[Floats, Floats]:
        def harm(column: int) -> tuple[float, float]:
            gap, error = gap_of(column)
            progress.advance()
            return self.metric.loss(gap), error

        n_columns = self.scored.data.predictors.n_columns
        with Progress(title, n_columns) as progress:
            harms, errors = np.transpose(in_parallel(harm, range(n_columns), n_threads))
        return harms, errors


def _mean_of_shuffles(gaps: list[Measure], donors: Ints) -> tuple[float, float]:
    """The mean gap, and its standard error.

    Each term depends on two rows, the one scored and the donor of its value, so it pulls on both. That counts
    the term's own square twice, and one is taken off again, as in the variance of a U-statistic.
    """
    pulls = np.array([gap.pull for gap in gaps]) / len(gaps)
    as_scored = replace(gaps[0], pull=pulls.sum(axis=0))
    as_both = replace(as_scored, pull=as_scored.pull + np.bincount(donors.ravel(), pulls.ravel()))
    variance = np.maximum(as_both.se**2 - np.sum(pulls**2), as_scored.se**2)
    return float(np.mean([gap.value for gap in gaps])), float(np.sqrt(variance))
