"""`weald.boost` and its model."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from weald.api.large import is_for_cluster, left_in_place
from weald.api.model import Model, load
from weald.api.signature import with_settings
from weald.arrays import Bools, Floats
from weald.data.dataset import Dataset
from weald.data.pieces import cluster_of
from weald.data.predictors import Predictors, read_predictors
from weald.data.problem import Problem, prepare
from weald.data.roles import read_indicator
from weald.data.schema import Schema
from weald.data.table import Data, to_table
from weald.errors import DataError, SettingError
from weald.learners.boosting.fit import BoostDetails, Boosted, fit_boosting, spread_of
from weald.learners.boosting.plan import implied_task
from weald.learners.losses.base import Loss, Target
from weald.learners.losses.choose import is_built_in, to_loss
from weald.learners.losses.smooth import SmoothLoss
from weald.learners.metrics.catalogue import measure
from weald.learners.metrics.scored import Scored
from weald.model.ensemble import Ensemble
from weald.model.fitted import Fitted
from weald.model.predictor import with_offset
from weald.present.boost import boost_document
from weald.present.curves import Curves
from weald.present.document import Document
from weald.settings.base import Names, declared
from weald.settings.boosting import BoostOptions, BoostSettings, ModelObject

_POINTS_ON_A_PATH, _ROWS_ON_A_PATH = 60, 200_000
_LOSS_LABELS = {
    "squared_error": "Half the mean squared error",
    "log_loss": "Log loss",
    "cox": "Change in the Cox loss",
}


class BoostModel(Model[Ensemble, BoostDetails], ModelObject):
    """A boosted model. `train_r2`, `validation_r2` and `test_r2` are NaN where there were no such rows."""

    kind = "boost"
    record_type = Fitted[Ensemble, BoostDetails]
    options_type = BoostOptions

    @classmethod
    def _fit(cls, problem: Problem, options: BoostOptions) -> Self:
        start = options.init_model
        if options.exposure is not None and options.loss == "auto" and options.event is None:
            options = options.replace(loss="poisson")
        if options.exposure is not None and options.loss != "auto" and to_loss(options.loss).link != "log":
            raise SettingError(
                "exposure needs a loss with a log link, such as poisson. For others, use offset."
            )
        marked = _marked_rows(problem, options.validation)
        boosted = _boost_in_place(
            problem.train, options, marked, start._fitted.predictor if isinstance(start, cls) else None
        )
        loss = boosted.settings.loss
        shown = boosted.settings.replace(
            loss=loss.name if is_built_in(loss) else f"custom {loss.name}".replace("custom custom", "custom")
        )
        if marked is not None and not isinstance(options.validation, str):
            shown = shown.replace(validation="marked rows")
        notes = problem.notes + boosted.notes
        fitted = Fitted(
            problem.layout,
            boosted.ensemble,
            boosted.details,
            problem.rows,
            shown.as_plain(BoostSettings),
            notes,
        )
        model = cls(fitted, problem, options.replace(checkpoint=None))  # A refit is another fit.
        if problem.test is not None and len(problem.test) > 0:
            model._fitted = replace(fitted, details=model._with_test_scores(problem.test, loss))
        return model

    @property
    def train_r2(self) -> float:
        return self._fitted.details.train_r2

    @property
    def validation_r2(self) -> float:
        validation = self._fitted.details.validation
        return validation.r2 if validation else math.nan

    @property
    def test_r2(self) -> float:
        return self._fitted.details.test_r2

    @property
    def validation_loss(self) -> Floats:
        """The mean held-out loss after 0, 1, 2, ... rounds, as far as they were tried."""
        validation = self._fitted.details.validation
        return validation.path.copy() if validation else np.zeros(0)

    def predict_interval(
        self, data: Data, level: float = 0.9, *, offset: Any = None, exposure: Any = None
    ) -> Floats:
        """(rows, 2): limits that hold the outcome in a share `level` of rows like the training ones.

        They are conformal intervals, from the residuals of the rows that chose the number of trees.
        """
        validation, loss = self._fitted.details.validation, self._loss()
        if self.classes is not None or "event" in self._fitted.layout.roles:
            raise SettingError("Intervals are for an outcome that is a number or a count.")
        if validation is None or validation.residuals is None:
            raise SettingError(
                "Intervals need held-out rows. Fit with n_estimators='auto', cv or validation."
            )
        means = self.predict(data, offset=offset, exposure=exposure)
        limits = validation.residuals.interval(means, level, spread_of(loss, means) if loss else 1.0)
        return np.maximum(limits, 0) if self._fitted.predictor.link == "log" else limits

    def staged_predict_raw(self, data: Data, *, offset: Any = None, exposure: Any = None) -> Iterator[Floats]:
        """`predict_raw` after 1, 2, ... rounds, at the cost of one prediction in all."""
        table = to_table(data)
        predictors, added = (
            read_predictors(table, self._fitted.layout.schema),
            self._offset_of(table, offset, exposure),
        )
        stages = self._fitted.predictor.staged(predictors, range(1, self.n_estimators + 1))
        return (with_offset(raw, added) for raw in stages)

    def _loss(self) -> Loss | None:
        """None for a custom loss whose functions were left behind in saving."""
        given, name = getattr(self._options, "loss", None), str(self._fitted.settings.get("loss"))
        return given if isinstance(given, Loss) else None if name.startswith("custom") else to_loss(name)

    def _scored(self, dataset: Dataset, threshold: float = 0.5) -> Scored:
        scored, loss = super()._scored(dataset, threshold), self._loss()
        quantile = 0.5 if loss and loss.name == "absolute_error" else getattr(loss, "level", None)
        return replace(scored, power=getattr(loss, "power", 0) or scored.power, quantile=quantile)

    def _with_test_scores(self, test: Dataset, loss: Loss) -> BoostDetails:
        details = replace(self._fitted.details, test_r2=loss.r2(Target.of(test), self._raw_scores(test)))
        metric = {"squared_error": "r2", "log_loss": "mcfadden_r2"}.get(
            loss.name, "deviance_r2" if getattr(loss, "power", 0) else None
        )
        if metric is None or (test.offset is not None and metric != "deviance_r2"):
            return details
        return replace(details, test_interval=measure(metric, self._scored(test)).interval())

    def _path(self) -> Curves | None:
        validation, loss, ensemble = self._fitted.details.validation, self._loss(), self._fitted.predictor
        # A continued model's validation began at the rounds that it was given.
        first = self._fitted.details.first_round
        last = max(self.n_estimators, first + len(validation.path) - 1 if validation else 0)
        scores: dict[str, Floats] = {}
        if self._problem is not None and loss is not None:
            sizes = np.unique(
                np.linspace(0, self.n_estimators, _POINTS_ON_A_PATH).round().astype(int)
            ).tolist()
            for name, rows in (("training", self._problem.train), ("test", self._problem.test)):
                if rows:
                    rows = _in_memory(rows)
                    target = Target.of(rows)
                    totals = [
                        loss.total(target, with_offset(raw, rows.offset))
                        for raw in ensemble.staged(rows.predictors, sizes)
                    ]
                    scores[name] = np.interp(np.arange(last + 1), sizes, totals, right=np.nan) / len(rows)
        if validation:
            scores["validation"] = np.full(last + 1, np.nan)
            scores["validation"][first : first + len(validation.path)] = validation.path
        name = str(self.settings["loss"])
        label = _LOSS_LABELS.get(name, f"Mean loss ({name.replace('_', ' ')})")
        if name == "cox":  # Its level depends on the size of the risk sets.
            scores = {rows: curve - curve[~np.isnan(curve)][0] for rows, curve in scores.items()}
        return Curves("Trees", label, np.arange(last + 1), scores, self.n_estimators) if scores else None

    def _document(self) -> Document:
        return boost_document(self._fitted)

    def _facts(self) -> dict[str, Any]:
        influence = self._fitted.predictor.influence(len(self.predictors))
        return super()._facts() | {
            "r2": {"train": self.train_r2, "validation": self.validation_r2, "test": self.test_r2},
            "influence": dict(zip(self.predictors, influence.tolist(), strict=True)),
        }


@with_settings(BoostOptions)
def boost(data: Data, y: Any, x: Names | None, options: BoostOptions) -> BoostModel:
    """Fit gradient-boosted trees.

    Text columns are categories, and gaps need no filling. By default the number of trees is chosen on
    held-out training rows, and the other settings follow the size of the data.

    Parameters
    ----------
    data : path, table or array
        A file, a folder of Parquet files, "example:NAME", a pandas, polars or Arrow table, or a 2-D array.
        A Dask DataFrame is fitted on the current cluster.
    y : str or array
        The outcome's column, or its values.
    x : list of str, optional
        The predictors. Default: every column that has no other role.
    {settings}

    Returns
    -------
    BoostModel

    Examples
    --------
    >>> import weald
    >>> fit = weald.boost("example:penguins", "species", test=0.2)
    >>> fit.predict_proba("example:penguins").shape
    (344, 3)
    """
    if is_for_cluster(data):
        check_suits_cluster(options)
    task = implied_task(
        options, has_event=options.event is not None, has_exposure=options.exposure is not None
    )
    with left_in_place(data, options, streams=True) as data:
        if options.init_model is not None:
            return _continue(data, y, x, options)
        return BoostModel._fit(
            prepare(data, y, x, options, task if options.task == "auto" else None), options
        )


def _boost_in_place(
    data: Dataset, options: BoostOptions, marked: Bools | None, start: Ensemble | None
) -> Boosted:
    if (pieces := cluster_of(data.predictors)) is None:
        return fit_boosting(data, options, marked, start)
    from weald.cluster.boosting import ClusterShards

    check_suits_cluster(options)
    with ClusterShards(pieces, options.n_jobs) as shards:
        return fit_boosting(data, options, marked, start, shards.code)


def check_suits_cluster(options: BoostOptions) -> None:
    given = "cox" if options.event is not None else options.loss
    if given != "auto" and not isinstance(loss := to_loss(given), SmoothLoss):
        raise SettingError(
            f"The {loss.name} loss needs all the rows in one process, so it cannot be fitted on a cluster. "
            "These can: squared_error, log_loss, exponential, poisson, gamma and tweedie."
        )


def _continue(data: Data, y: Any, x: Names | None, options: BoostOptions) -> BoostModel:
    """Read the data as the earlier model did, and keep its settings where none are given."""
    earlier = (
        load(options.init_model) if isinstance(options.init_model, str | os.PathLike) else options.init_model
    )
    if not isinstance(earlier, BoostModel):
        raise SettingError("init_model must be a model from weald.boost, or its file.")
    layout, known = earlier._fitted.layout, declared(BoostOptions)
    kept = (
        earlier.settings
        | {"loss": earlier._loss() or "custom"}
        | {role: name for role, name in layout.roles.items() if name}
    )
    fresh = ("n_estimators", "validation", "cv", "refit", "n_jobs", "verbose")
    unset = [name for name in kept if name not in fresh and getattr(options, name) is known[name].default]
    options = options.replace(init_model=earlier, **{name: kept[name] for name in unset})
    if to_loss(options.loss).link != earlier._fitted.predictor.link.replace("softmax", "logit"):
        raise SettingError(
            f"The model was fitted with the {earlier.settings['loss']} loss, which has another link."
        )
    if x is not None and list(x) != earlier.predictors:
        raise SettingError("A continued model keeps its predictors. Leave out x.")
    if layout.outcome.n_classes == 2:
        options = options.replace(pos_label=layout.outcome.classes[layout.outcome.positive])
    task = "classification" if layout.outcome.classes else "regression"
    problem = prepare(data, y, earlier.predictors, options, task)
    if problem.layout.outcome.classes != layout.outcome.classes:
        raise DataError(
            f"The model has the classes {layout.outcome.classes}, and the data must have the same."
        )
    predictors = read_predictors(problem.table, layout.schema)
    n_gaps, _ = predictors.take(problem.train.source_rows).find_gaps()
    variables = [
        replace(old, has_gaps=old.has_gaps or bool(n))
        for old, n in zip(layout.schema.variables, n_gaps, strict=True)
    ]
    schema = Schema(variables, layout.schema.has_names)
    predictors = replace(predictors, schema=schema)
    train = replace(problem.train, predictors=predictors.take(problem.train.source_rows))
    test = problem.test
    if test is not None:
        source = to_table(options.test) if problem.rows.test_origin == "a second table" else problem.table
        test = replace(test, predictors=read_predictors(source, schema).take(test.source_rows))
    return BoostModel._fit(
        replace(problem, layout=replace(problem.layout, schema=schema), train=train, test=test), options
    )


def _in_memory(rows: Dataset) -> Dataset:
    """Rows that are in pieces would be read once for each point of a path, so a sample stands for them."""
    if rows.predictors.pieces is None:
        return rows
    rows = rows.take(np.arange(0, len(rows), -(-len(rows) // _ROWS_ON_A_PATH)))
    return replace(rows, predictors=Predictors(rows.predictors.schema, rows.predictors.block()))


def _marked_rows(problem: Problem, validation: Any) -> Bools | None:
    if validation is None or isinstance(validation, int | float):
        return None
    training = np.zeros(problem.table.n_rows, np.bool_)
    training[problem.train.source_rows] = True
    return read_indicator(problem.table, validation, "validation", training)[problem.train.source_rows]
