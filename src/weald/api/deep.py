"""What the models of single trees, forests and AdaBoost share."""

from typing import Any, ClassVar, Self

from weald.api.model import Model
from weald.data.problem import Problem
from weald.learners.metrics.catalogue import measure
from weald.learners.metrics.scored import Scored
from weald.model.ensemble import Ensemble
from weald.model.fitted import D, Fitted
from weald.settings.base import Settings


class DeepModel(Model[Ensemble, D]):
    settings_type: ClassVar[type[Settings]]

    @classmethod
    def _of(cls, fit: Any, problem: Problem, options: Any) -> Self:
        """From a learner's `predictor`, `details`, `settings` and `notes`."""
        settings, notes = fit.settings.as_plain(cls.settings_type), problem.notes + fit.notes
        fitted = Fitted(problem.layout, fit.predictor, fit.details, problem.rows, settings, notes)
        return cls(fitted, problem, options)

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        """The scores of the summary: by set of rows, then by metric."""
        details: Any = self._fitted.details
        return {rows: dict(values) for rows, values in details.scores.items()}

    def _record_score(self, rows: str, scored: Scored) -> None:
        """Not log loss, as a leaf can give a class no chance at all."""
        details: Any = self._fitted.details
        names = ("accuracy", "brier") if scored.data.outcome.classes else ("r2", "rmse")
        details.scores[rows] = {name: measure(name, scored).value for name in names}

    def _record_train_and_test(self) -> None:
        if self._problem is not None and self._problem.test:
            self._record_score("train", self._scored(self._problem.train))
            self._record_score("test", self._scored(self._problem.test))

    def _facts(self) -> dict[str, Any]:
        influence = self._fitted.predictor.influence(len(self.predictors))
        return super()._facts() | {
            "scores": self.scores,
            "influence": dict(zip(self.predictors, influence, strict=True)),
        }
