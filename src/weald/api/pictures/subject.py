"""A model, and the rows that its pictures show."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from weald.analysis.explanation.rows import Rows
from weald.api.model import Model
from weald.api.pictures.gallery import NeedsRows
from weald.data.dataset import Dataset
from weald.data.table import Data, Table, to_table
from weald.errors import DataError, SettingError, counted
from weald.model.ensemble import Ensemble


class Subject:
    def __init__(self, model: Model[Any, Any], data: Data | None, y: Any) -> None:
        if data is None and y is not None:
            raise SettingError("y= is the outcome of data. Give data too.")
        self.model, self.y = model, y
        self.table = None if data is None else to_table(data)
        self.predictor, self.layout = model._fitted.predictor, model._fitted.layout
        self.schema, self.outcome = self.layout.schema, self.layout.outcome

    @property
    def has_rows(self) -> bool:
        return self.table is not None or self.model._problem is not None

    @property
    def has_outcome(self) -> bool:
        if self.table is None:
            return self.has_rows
        return self.y is not None or self.outcome.name in self.table.names

    @property
    def n_nodes(self) -> int:
        return len(self.predictor.trees.column) if isinstance(self.predictor, Ensemble) else 1

    @property
    def has_offset(self) -> bool:
        return bool(self.layout.roles.keys() & {"offset", "exposure"})

    @property
    def is_survival(self) -> bool:
        return "event" in self.layout.roles

    def rows(self) -> Table | None:
        """The `data` to give a method that explains the model: None means its training rows."""
        if not self.has_rows:
            raise NeedsRows("A saved model holds no rows, and this picture needs some. Give it data.")
        return self.table

    def one_row(self, position: int) -> Rows:
        """The row at this position in the user's table, whether or not it was trained on."""
        if self.rows() is None:  # Offsets that were given as values are known only for these rows.
            training = self.model._rows(None)
            if position in training.source_rows:
                return training.take(np.flatnonzero(training.source_rows == position))
        table = self.table or self.model._own_problem().table
        if position >= table.n_rows:
            raise SettingError(f"row must be below {table.n_rows:,}, the number of rows; not {position:,}.")
        return self.model._rows(table).take(np.array([position]))

    def describe_rows(self, n_used: int, n_usable: int | None = None) -> str:
        n_usable = n_usable or (self.model._fitted.rows.train if self.table is None else self.table.n_rows)
        noun = "training row" if self.table is None else "row"
        return counted(n_used, noun if n_used == n_usable else f"sampled {noun}")

    @cached_property
    def judged(self) -> Dataset:
        """The rows by which the fit is judged."""
        table = self.rows()
        if not self.has_outcome:
            raise NeedsRows(
                f"This picture needs the outcome, and the data have no column {self.outcome.name!r}."
            )
        dataset = self.model._dataset(table, self.y)
        if not len(dataset):
            raise DataError(f"No row has one of the model's classes of {self.outcome.name!r}. Check y.")
        return dataset

    def describe_judged(self) -> str:
        if self.table is not None:
            return counted(len(self.judged), "row")
        if self.model._fitted.rows.test:
            return counted(len(self.judged), "test row")
        return f"{counted(len(self.judged), 'training row')}, which flatter the model"

    def rounds_within(self, n_nodes: int) -> int:
        """All rounds; or, of a forest with more nodes than this, its first trees, which are a fair sample."""
        whole = self.predictor
        if not (isinstance(whole, Ensemble) and whole.averaged) or self.n_nodes <= n_nodes:
            return self.model.n_estimators
        return max(1, whole.n_rounds * n_nodes // self.n_nodes)

    def thinned(self, n_nodes: int) -> tuple[Model[Any, Any], str]:
        """The model with those rounds, and a note if they are not all."""
        model, n_rounds = self.model, self.rounds_within(n_nodes)
        if n_rounds == model.n_estimators:
            return model, ""
        fitted = replace(model._fitted, predictor=model._first_rounds(n_rounds))
        thin = type(model)(fitted, model._problem, model._options)
        thin.n_jobs = model.n_jobs
        return thin, f"From the first {n_rounds:,} of {model.n_estimators:,} trees."

    def rank_predictors(self) -> list[int]:
        """Columns, the most important first."""
        if isinstance(self.predictor, Ensemble):
            values = self.predictor.influence(len(self.schema))
        else:
            values = self.model._importance("shap", self.rows()).values
        return sorted(range(len(values)), key=lambda j: -values[j])
