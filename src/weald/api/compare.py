"""`weald.compare`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from weald.analysis.comparison import Contender, Entry, Splits, Standings, enter, rank
from weald.api.contenders import (
    FOR_COUNTS,
    LEARNERS,
    MOST_LEVELS,
    learner_options,
    own_contender,
    refuse_roles,
    slow_regressions,
    takes_offsets,
)
from weald.api.large import left_in_place
from weald.api.picturing import ComparisonPicturing
from weald.api.signature import with_settings
from weald.data.pieces import cluster_of
from weald.data.problem import Problem, prepare
from weald.data.table import Data, Table, make_frame
from weald.errors import DataError, SettingError, counted, listed
from weald.learners.metrics.catalogue import choose_metric
from weald.learners.metrics.scored import Scored
from weald.present.comparison import comparison_document
from weald.present.document import Document
from weald.runtime.progress import Progress
from weald.runtime.threads import in_parallel
from weald.settings.base import Names
from weald.settings.comparison import CompareOptions

_FOLDS, _FEW_TEST_ROWS = 5, 200
_REGRESSIONS = ("glm", "stepwise")


class _Entrant(NamedTuple):
    """One of our learners with its settings, or someone else's estimator."""

    name: str
    settings: Mapping[str, Any]
    estimator: Any = None


class Comparison(ComparisonPicturing):
    """Learners scored on the same rows. Print it for the table.

    Attributes
    ----------
    metric : str
        What they are ranked by.
    best : str
    scores : dict
        Each learner's score on the held-out rows, best first.
    models : dict
        The fitted models, where there are test rows. Cross-validation keeps none.
    """

    def __init__(self, standings: Standings, origin: str, notes: list[str], table: Table) -> None:
        self._standings, self._origin = standings, origin
        self._library, self._source = table.library, table.source.name
        self.metric, self.best, self.notes = standings.metric, standings.entries[0].name, notes
        self.scores = {entry.name: entry.test[self.metric] for entry in standings.entries}
        self.models = {entry.name: entry.model for entry in standings.entries if entry.model is not None}

    @property
    def table(self) -> Any:
        """A row a learner, best first.

        The columns are `learner`; `train_score`, `test_score`, `se`, `gap` and `gap_se` in `metric`;
        `size` and `seconds`; and `train_` and `test_` with the name of each metric that is printed.
        """
        rows = self._rows()
        return make_frame({column: [row[column] for row in rows] for column in rows[0]}, self._library)

    @property
    def predictions(self) -> Any:
        """The held-out rows: their place in the data (`row`), the `observed` outcome, and a column a learner.

        For classes those hold probabilities: of the positive class of two, or else of the observed class.
        """
        held, columns = self._standings.held, {}
        for entry in self._standings.entries:
            predicted = entry.held.predicted
            if held.outcome.classes:
                predicted = predicted[
                    np.arange(len(held)), 1 if held.outcome.n_classes == 2 else entry.held.observed
                ]
            columns[entry.name] = predicted
        labels = held.outcome.coded_classes
        observed = np.array(labels)[held.y.astype(np.int64)] if labels else held.y
        return make_frame({"row": held.source_rows, "observed": observed, **columns}, self._library)

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {
                "learner": entry.name,
                "train_score": entry.train[self.metric],
                "test_score": entry.test[self.metric],
                **{name: getattr(entry, name) for name in ("se", "gap", "gap_se", "size", "seconds")},
                **{f"train_{name}": value for name, value in entry.train.items()},
                **{f"test_{name}": value for name, value in entry.test.items()},
            }
            for entry in self._standings.entries
        ]

    def _document(self) -> Document:
        return comparison_document(self._standings, self._origin, self.notes)

    def _facts(self) -> dict[str, Any]:
        standings = self._standings
        return {
            "outcome": standings.held.outcome,
            "metric": self.metric,
            "best": self.best,
            "rows": {"train": standings.n_train, "scored": len(standings.held), "folds": standings.n_folds},
            "table": self._rows(),
            "notes": self.notes,
        }


@with_settings(CompareOptions)
def compare(data: Data, y: Any, x: Names | None, options: CompareOptions) -> Comparison:
    """Fit several learners on the same rows, and score them on the same rows that none has seen.

    Those are the test rows if there are any, and otherwise each fold of a cross-validation in turn. Every
    learner keeps every row: for those that cannot take gaps, they are filled from the training rows.

    Parameters
    ----------
    data : path, table or array
    y : str or array
        The outcome.
    x : list of str, optional
        The predictors. Default: every other column that has no role.
    {settings}

    Examples
    --------
    >>> import weald
    >>> weald.compare("example:carseats", "Sales", learners=["glm", "tree"]).best
    'glm'
    """
    with left_in_place(data, options) as data:
        problem = prepare(data, y, x, options, "regression" if options.is_for_counts else None)
        return _compare(
            problem, options.replace(n_jobs=1) if cluster_of(problem.train.predictors) else options
        )


def _compare(problem: Problem, options: CompareOptions) -> Comparison:
    splits, origin = _splits(problem, options)
    chosen, notes = (options.learners, []) if options.learners else _suitable_learners(problem)
    learners = _labelled(chosen)
    contenders = {label: _contender(learner, problem, options) for label, learner in learners.items()}
    like = Scored(splits.held, splits.held.y, power=1 if options.is_for_counts else None)
    metric, cautions = _metric(learners, like, options.metric)

    def entry_or_note(label: str) -> Entry | str:
        try:
            return enter(label, contenders[label], splits, like, metric, progress)
        except DataError as error:
            if options.learners or label not in _REGRESSIONS:
                raise
            return f"{label} was left out: {error}"

    n_at_once = len(contenders) if cluster_of(problem.train.predictors) else 1
    with Progress("Comparing", len(contenders) * len(splits), options.verbose) as progress:
        results = in_parallel(entry_or_note, contenders, n_at_once)
    entries = [result for result in results if isinstance(result, Entry)]
    notes += [result for result in results if isinstance(result, str)]
    if any(learners[entry.name].name in _REGRESSIONS for entry in entries):
        notes += _fairness_notes(problem)
    notes += cautions + [_attributed(entry.name, note) for entry in entries for note in entry.notes]
    if splits.train is not None and len(splits.held) < _FEW_TEST_ROWS:
        notes.append(
            f"{counted(len(splits.held), 'test row')} are few; use cv=10 instead, for a steadier ranking"
        )
    return Comparison(rank(entries, metric, splits), origin, problem.notes + notes, problem.table)


def _splits(problem: Problem, options: CompareOptions) -> tuple[Splits, str]:
    if options.cv != "auto" and options.test is not None:
        raise SettingError("Give test or cv, not both: either one says which rows score the models.")
    if problem.test and options.cv == "auto":
        return Splits(problem.test, problem.train), problem.rows.test_origin
    seed = None if options.shuffle is False else options.seed
    splits = Splits.by_folds(problem.train, _FOLDS if options.cv == "auto" else options.cv, seed)
    return splits, "in order" if seed is None else f"random, seed {seed}"


def _suitable_learners(problem: Problem) -> tuple[list[str], list[str]]:
    """The learners to compare when none is named, and a note on each that would take too long."""
    names = [name for name in LEARNERS if name != "adaboost" or problem.layout.outcome.classes]
    names = [name for name in names if takes_offsets(name) or problem.train.offset is None]
    slow = slow_regressions(problem.train)
    notes = [
        f"{name} was left out, as it is slow with so many terms; name it in learners to wait" for name in slow
    ]
    return [name for name in names if name not in slow], notes


def _labelled(learners: Any) -> dict[str, _Entrant]:
    if isinstance(learners, Mapping):
        return {str(label): _entrant(learner) for label, learner in learners.items()}
    labelled, seen = {}, Counter[str]()
    for entrant in map(_entrant, [learners] if isinstance(learners, str) else learners):
        label = " ".join([entrant.name, *(f"{name}={value}" for name, value in entrant.settings.items())])
        seen[label] += 1
        labelled[label if seen[label] == 1 else f"{label} {seen[label]}"] = entrant
    return labelled


def _entrant(learner: Any) -> _Entrant:
    match learner:
        case str():
            return _Entrant(learner, {})
        case (str() as name, Mapping() as settings):
            return _Entrant(name, settings)
    if not hasattr(learner, "fit") or isinstance(learner, type):
        raise SettingError(f"A learner is a name, a (name, settings) pair or an estimator, not {learner!r}.")
    from weald.api.outsiders import name_of  # scikit-learn is loaded only for those who bring it.

    return _Entrant(name_of(learner), {}, learner)


def _contender(entrant: _Entrant, problem: Problem, options: CompareOptions) -> Contender:
    name, settings, estimator = entrant
    if problem.train.offset is not None and (estimator is not None or not takes_offsets(name)):
        able = ", ".join(filter(takes_offsets, LEARNERS))
        raise SettingError(f"{name} cannot take an offset or exposure. These can: {able}.")
    if estimator is not None:
        from weald.api.outsiders import outside_contender

        return outside_contender(estimator, problem, options.seed)
    refuse_roles(settings)
    implied = FOR_COUNTS.get(name, {}) if options.is_for_counts else {}
    return own_contender(name, learner_options(name, options, {**implied, **settings}), problem)


def _metric(learners: dict[str, _Entrant], like: Scored, metric: str) -> tuple[str, list[str]]:
    outsiders = {
        label: entrant.estimator for label, entrant in learners.items() if entrant.estimator is not None
    }
    blunt = [label for label, estimator in outsiders.items() if not hasattr(estimator, "predict_proba")]
    if not (blunt and like.data.outcome.classes):
        return choose_metric(metric, like), []
    note = f"warning: {listed(blunt)} gives no probabilities, so judge it by accuracy, not log loss or AUC"
    return choose_metric("accuracy" if metric == "auto" else metric, like), [note]


def _fairness_notes(problem: Problem) -> list[str]:
    notes = []
    in_test = problem.test.predictors.count_rows_with_gaps() if problem.test else 0
    if with_gaps := problem.rows.with_gaps + in_test:
        notes.append(
            f"every model used the {counted(with_gaps, 'row')} with gaps; for the regressions they were "
            "imputed with means of the training rows only, and marked by a term"
        )
    if many := [
        variable.name for variable in problem.layout.schema.variables if len(variable.levels) > MOST_LEVELS
    ]:
        notes.append(
            f"for the regressions, the rarest levels of {listed(many)} were pooled, to leave {MOST_LEVELS}"
        )
    return notes


def _attributed(label: str, note: str) -> str:
    level = "warning: " if note.startswith("warning: ") else ""
    return f"{level}{label}: {note.removeprefix(level)}"
