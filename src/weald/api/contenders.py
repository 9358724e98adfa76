"""weald's learners, as things that `compare` and `tune` can fit to any rows of a problem."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

from weald.analysis.comparison import Contender, Trained
from weald.api.model import Model, model_type
from weald.data.dataset import Dataset
from weald.data.problem import Problem, RowCounts
from weald.engine.trees import LEAF
from weald.errors import SettingError, suggestion
from weald.settings.base import Settings, declared
from weald.settings.common import Roles
from weald.settings.comparison import LearnerName

LEARNERS: tuple[str, ...] = get_args(LearnerName)
MOST_LEVELS = 50
"""A model that needs a column for each level gets at most this many for one category."""

FOR_COUNTS = {
    "glm": {"family": "poisson"},
    "stepwise": {"family": "poisson"},
    "tree": {"criterion": "poisson"},
    "forest": {"criterion": "poisson"},
    "boost": {"loss": "poisson"},
}

_MOST_OPERATIONS, _OPERATIONS_PER_CALL = 3e11, 2e6
_ABOUT_THE_DATA = {*declared(Roles), "categorical", "offset", "exposure", "event", "cluster", "validation"}
_ON_EVERY_ROW = {"missing": "impute", "max_levels": MOST_LEVELS}
_IMPLIED: dict[str, dict[str, Any]] = {
    "glm": _ON_EVERY_ROW,
    "stepwise": {**_ON_EVERY_ROW, "select": "forward"},
}


def learner_type(learner: str) -> type[Model[Any, Any]]:
    if learner not in LEARNERS:
        raise SettingError(
            f"The learners are {', '.join(LEARNERS)}; not {learner!r}.{suggestion(learner, LEARNERS)}"
        )
    return model_type("glm" if learner == "stepwise" else learner)


def takes_offsets(learner: str) -> bool:
    return "offset" in declared(learner_type(learner).options_type)


def learner_options(learner: str, shared: Settings, own: Mapping[str, Any]) -> Any:
    """Checked options: those that the learner has in common with `shared`, then its `own`."""
    options_type = learner_type(learner).options_type
    common = {
        name: value for name, value in shared.values_for(options_type).items() if name not in ("cv", "loss")
    }
    return options_type.from_keywords({**common, **_IMPLIED.get(learner, {}), **own})


def refuse_roles(settings: Mapping[str, Any]) -> None:
    if roles := sorted(settings.keys() & _ABOUT_THE_DATA):
        raise SettingError(
            f"{roles[0]} says what the data are, so it cannot differ between models. Give it once."
        )


def slow_regressions(data: Dataset) -> list[str]:
    """Those whose one fit would take over about ten seconds, by a rough count of operations."""
    widths = [
        min(MOST_LEVELS, max(2, len(variable.levels))) - 1 for variable in data.predictors.schema.variables
    ]
    n_equations = max(1, data.outcome.n_classes - 1)

    def fit_of(n_terms: float) -> float:
        size = n_terms * n_equations
        return (6 if data.outcome.classes else 1) * (len(data) * size**2 + size**3 + _OPERATIONS_PER_CALL)

    n_steps = min(len(widths), len(data) // 10)
    n_unscreened = len(widths) if n_equations > 1 else sum(width > 1 for width in widths) + 4
    stepwise = n_steps * n_unscreened / 2 * fit_of(sum(widths) / len(widths) * n_steps / 2)
    return [
        name
        for name, cost in (("glm", fit_of(sum(widths))), ("stepwise", stepwise))
        if cost > _MOST_OPERATIONS
    ]


def fit_on(learner: str, options: Any, problem: Problem, rows: Dataset) -> Model[Any, Any]:
    """A model of all the training rows keeps the test rows too, for its own summary."""
    if rows is not problem.train:
        counts = RowCounts(len(rows), with_gaps=rows.predictors.count_rows_with_gaps())
        problem = replace(problem, train=rows, test=None, rows=counts)
    return learner_type(learner)._fit(problem, options)


def own_contender(learner: str, options: Any, problem: Problem) -> Contender:
    def fit(rows: Dataset) -> Trained:
        model = fit_on(learner, options.replace(verbose=False), problem, rows)
        warnings = [
            note for note in model.notes if note.startswith("warning: ") and note not in problem.notes
        ]
        return Trained(model, lambda new: model._scored(new).predicted, *_size(model), warnings)

    return fit


def _size(model: Model[Any, Any]) -> tuple[int, str]:
    if model.kind == "glm":
        return model._fitted.details.df_model, "terms"
    if model.kind == "tree":
        return int((model._fitted.predictor.trees.column == LEAF).sum()), "leaves"
    return model.n_estimators, "trees"
