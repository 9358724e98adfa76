"""`weald.tune`."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weald.analysis.comparison import Splits
from weald.analysis.evaluation import Figure
from weald.analysis.tuning import ROUNDS, Search, Searcher, list_candidates, sharing_a_fit
from weald.api import searching
from weald.api.boost_model import check_suits_cluster
from weald.api.contenders import fit_on, learner_options, learner_type, refuse_roles
from weald.api.large import is_for_cluster, left_in_place
from weald.api.model import Model
from weald.api.picturing import TuningPicturing
from weald.api.signature import with_settings
from weald.data.dataset import Dataset
from weald.data.folds import hold_out, strata_of
from weald.data.pieces import cluster_of, spread
from weald.data.problem import Problem, prepare
from weald.data.table import Data
from weald.errors import SettingError, counted
from weald.learners.metrics.catalogue import choose_metric, measure
from weald.learners.metrics.scored import Scored
from weald.present.document import Document
from weald.present.tuning import tuning_document
from weald.runtime.progress import Progress
from weald.runtime.threads import thread_count
from weald.settings.base import Label, Names, declared
from weald.settings.comparison import TuneOptions

_SHARE_SET_ASIDE, _FEW_TEST_ROWS = 0.2, 200
_REPLACED_BY_THE_SEARCH = {"validation", "patience", "refit", "init_model"}


class Tuning(TuningPicturing):
    """The result of a search. Print it for the best candidates.

    Attributes
    ----------
    best_params : dict
        The winner's settings, with its number of trees if that was searched for too.
    model : Model
        The winner, fitted on all the training rows.
    metric : str
    score, score_se : float
        The score on rows that played no part in the search. This is the one to report.
    cv_score : float
        The winner's own cross-validated score, which is flattered by having won.
    """

    def __init__(
        self,
        learner: str,
        search: Search,
        model: Model[Any, Any],
        unflattered: Figure,
        scored_on: str,
        notes: list[str],
    ) -> None:
        self._search, self._unflattered, self._scored_on = search, unflattered, scored_on
        self._source = model._own_problem().table.source.name
        self.learner, self.model, self.notes = learner, model, notes
        self.best_params, self.metric, self.cv_score = (
            dict(search.best.settings),
            search.metric,
            search.best.score,
        )
        self.score, self.score_se = unflattered.value, unflattered.se

    @property
    def table(self) -> Any:
        """A row a candidate, best first: its settings, its `cv_score` and that score's `se`."""
        rows = self._rows()
        return self.model._frame({column: [row[column] for row in rows] for column in rows[0]})

    def _rows(self) -> list[dict[str, Any]]:
        return [
            _cells(trial.settings) | {"cv_score": trial.score, "se": trial.se}
            for trial in self._search.ranked
        ]

    def _document(self) -> Document:
        outcome = self.model._fitted.layout.outcome
        return tuning_document(
            self.learner, outcome, self._search, self._unflattered, self._scored_on, self.notes
        )

    def _facts(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("learner", "metric", "score", "score_se", "cv_score")},
            "best_params": _cells(self.best_params),
            "interval": (self._unflattered.low, self._unflattered.high),
            "scored_on": self._scored_on,
            "table": self._rows(),
            "notes": self.notes,
        }


def _cells(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value if isinstance(value, Label | None) else repr(value) for name, value in settings.items()
    }


@with_settings(TuneOptions)
def tune(data: Data, y: Any, x: Names | None, options: TuneOptions) -> Tuning:
    """Search a learner's settings by cross-validation, and score the winner on rows that it never saw.

    Those are the test rows or, if there are none, a fifth of the rows, which rejoin the others for the final
    fit. Every number of trees is read from one fit. Boosting finds its own number, unless one is given.

    Parameters
    ----------
    data : path, table or array
    y : str or array
        The outcome.
    x : list of str, optional
        The predictors. Default: every other column that has no role.
    {settings}
    **fixed
        Any other setting or role of the learner, the same for every candidate.

    Examples
    --------
    >>> import weald
    >>> tuning = weald.tune("example:carseats", "Sales", grid={"max_leaf_nodes": [2, 32]})
    >>> tuning.best_params["max_leaf_nodes"]
    2
    """
    grid = _checked_grid(options)
    first = list_candidates(grid, 1, options.seed)[0]  # A loss in the grid says what kind of outcome it is.
    roles = learner_options(options.learner, options, options.fixed | first)
    if options.learner == "boost" and is_for_cluster(data):
        for loss in grid.get("loss", [roles.loss]):  # The winner is refitted on shards.
            check_suits_cluster(roles.replace(loss=loss))
    with left_in_place(data, roles) as data:
        return _tune(
            prepare(data, y, x, roles, searching.implied_task(options.learner, roles)), grid, options
        )


def _tune(problem: Problem, grid: dict[str, Any], options: TuneOptions) -> Tuning:
    if not grid:
        usual = searching.default_grid(options.learner, problem.train)
        grid = {name: values for name, values in usual.items() if name not in options.fixed}
    if not grid:
        raise SettingError(
            "Every setting of the default grid is fixed, so nothing is left to try. Give a grid."
        )
    tuner = _Tuner(options, problem, list_candidates(grid, options.n_iter, options.seed))
    if problem.test:
        if options.nested:
            raise SettingError("Test rows already give a score that the search never saw. Leave out nested.")
        splits = Splits(problem.test, problem.train)
        scored_on = f"on {counted(len(problem.test), 'test row')} ({problem.rows.test_origin})"
    elif options.nested:
        splits = tuner.folds(problem.train)
        scored_on = f"by repeating the search within each of {len(splits)} folds"
    else:
        splits = tuner.set_aside(problem.train)
        scored_on = (
            f"on {counted(len(splits.held), 'row')} that the search never saw; the model is refitted on all"
        )
    return tuner.run(splits, scored_on, grid)


@dataclass(frozen=True)
class _Tuner:
    options: TuneOptions
    problem: Problem
    candidates: list[dict[str, Any]]

    def run(self, outer: Splits, scored_on: str, grid: Mapping[str, Any]) -> Tuning:
        """`outer` divides the rows that a search may use from those that score its winner."""
        for candidate in self.candidates:  # A bad value stops the search before it starts.
            self._options_for(candidate)
        predictions = []
        for train, rows in map(outer.part, range(len(outer))):
            search = self._search(train)
            model = self._fit_winner(search, train)
            predictions.append(model._scored(outer.held.take(rows)).predicted)
        scored = replace(self._scoring(outer.held), predicted=outer.pool(predictions))
        unflattered = Figure.of(measure(search.metric, scored))

        everything, is_set_aside = self.problem.train, not (self.problem.test or self.options.nested)
        search = self._search(everything) if self.options.nested else search
        model = model if train is everything else self._fit_winner(search, everything)
        notes = self.problem.notes + self._notes_on_edges(search, grid)
        if is_set_aside and len(outer.held) < _FEW_TEST_ROWS:
            notes.append(
                f"{counted(len(outer.held), 'test row')} are few; nested=True gives a steadier score"
            )
        return Tuning(self.options.learner, search, model, unflattered, scored_on, notes)

    def folds(self, data: Dataset) -> Splits:
        return Splits.by_folds(data, self.options.cv, self._seed)

    def set_aside(self, data: Dataset) -> Splits:
        is_held = hold_out(len(data), _SHARE_SET_ASIDE, self._seed, data.groups, strata_of(data))
        return Splits(data.take(np.flatnonzero(is_held)), data.take(np.flatnonzero(~is_held)))

    @property
    def _seed(self) -> int | None:
        return None if self.options.shuffle is False else self.options.seed

    def _options_for(self, candidate: dict[str, Any]) -> Any:
        return learner_options(self.options.learner, self.options, self.options.fixed | candidate)

    def _search(self, data: Dataset) -> Search:
        if cluster_of(data.predictors) is None:
            return self._searcher(data).run(
                self.candidates, thread_count(self.options.n_jobs), self.options.verbose
            )

        def search(group: list[int]) -> Search:
            return self._searcher(data).run([self.candidates[place] for place in group], 1, False)

        groups = sharing_a_fit(self.candidates)
        with Progress("Tuning", len(groups), self.options.verbose) as progress:
            searches = spread(data.predictors, search, groups, progress)
        trials = [trial for each in searches for trial in each.trials]
        return replace(searches[0], trials=[trials[at] for at in np.argsort(np.concatenate(groups))])

    def _searcher(self, data: Dataset) -> Searcher:
        learner, splits = self.options.learner, self.folds(data)
        like = self._scoring(data)
        return Searcher(
            splits,
            searching.starter(learner, self._options_for, self.problem, splits),
            lambda settings: searching.most_rounds(learner, self._options_for(settings), data),
            like,
            choose_metric(self.options.metric, like),
        )

    def _scoring(self, data: Dataset) -> Scored:
        options = self._options_for(self.candidates[0])
        return replace(searching.scoring_of(self.options.learner, options, self.problem.train), data=data)

    def _fit_winner(self, search: Search, rows: Dataset) -> Model[Any, Any]:
        return fit_on(self.options.learner, self._options_for(search.best.settings), self.problem, rows)

    def _notes_on_edges(self, search: Search, grid: Mapping[str, Any]) -> list[str]:
        """Where the winner has the last of three or more numbers, a better one may lie beyond."""
        learner, best, notes = self.options.learner, search.best.settings, []
        known = declared(learner_type(learner).options_type)
        for name, values in grid.items():
            if (
                isinstance(values, list)
                and len(values) > 2
                and all(isinstance(value, numbers.Real) for value in values)
            ):
                ends = {min(values), max(values)} - {known[name].about.at_least, known[name].about.at_most}
                if best[name] in ends:
                    notes.append(f"the best {name}, {best[name]}, is at the edge of the grid; try further")
        if ROUNDS not in grid and ROUNDS in best:
            unbounded = self._options_for({name: value for name, value in best.items() if name != ROUNDS})
            if best[ROUNDS] == searching.most_rounds(learner, unbounded, self.problem.train):
                notes.append("warning: the winner improved up to its last tree; raise max_estimators")
        return notes


def _checked_grid(options: TuneOptions) -> dict[str, Any]:
    """Each setting with a list of plain values, or a distribution."""
    grid: dict[str, Any] = {}
    for name, values in (options.grid or {}).items():
        is_several = np.iterable(values) and not isinstance(values, str | Mapping)
        several = [
            value.item() if isinstance(value, np.generic) else value
            for value in (values if is_several else [values])
        ]
        if not several:
            raise SettingError(f"The grid has no values for {name}. Give at least one.")
        if name == ROUNDS and not (
            hasattr(values, "rvs") or all(isinstance(value, int) for value in several)
        ):
            raise SettingError(f"In a grid, {ROUNDS} takes whole numbers. Leave it out to have it found.")
        grid[name] = values if hasattr(values, "rvs") else several
    refuse_roles(grid)
    if unused := sorted(_REPLACED_BY_THE_SEARCH & {*grid, *options.fixed}):
        raise SettingError(
            f"{unused[0]} plays no part in a search, whose own folds choose the trees. Leave it out."
        )
    return grid
