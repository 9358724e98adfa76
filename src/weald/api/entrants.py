"""The learners that a user asks to compare."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from weald.analysis.comparison import Contender
from weald.api.contenders import (
    FOR_COUNTS,
    LEARNERS,
    learner_options,
    own_contender,
    refuse_roles,
    takes_offsets,
)
from weald.data.problem import Problem
from weald.errors import SettingError
from weald.settings.comparison import CompareOptions


class Entrant(NamedTuple):
    """One of our learners with its settings, or someone else's estimator."""

    name: str
    settings: Mapping[str, Any]
    estimator: Any = None


def labelled(learners: Any) -> dict[str, Entrant]:
    """From the setting `learners`, in any of its forms."""
    if isinstance(learners, Mapping):
        return {str(label): _entrant(learner) for label, learner in learners.items()}
    by_label, seen = {}, Counter[str]()
    for entrant in map(_entrant, [learners] if isinstance(learners, str) else learners):
        label = " ".join([entrant.name, *(f"{name}={value}" for name, value in entrant.settings.items())])
        seen[label] += 1
        by_label[label if seen[label] == 1 else f"{label} {seen[label]}"] = entrant
    return by_label


def _entrant(learner: Any) -> Entrant:
    match learner:
        case str():
            return Entrant(learner, {})
        case (str() as name, Mapping() as settings):
            return Entrant(name, settings)
    if not hasattr(learner, "fit") or isinstance(learner, type):
        raise SettingError(f"A learner is a name, a (name, settings) pair or an estimator, not {learner!r}.")
    from weald.api.outsiders import name_of  # scikit-learn is loaded only for those who bring it.

    return Entrant(name_of(learner), {}, learner)


def contender_of(entrant: Entrant, problem: Problem, options: CompareOptions) -> Contender:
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
