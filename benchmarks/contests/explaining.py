"""Explaining a model of each shape. Every library explains its own, with as many trees and leaves."""

from functools import cached_property, partial

import hessboost
import lightgbm
import numpy as np
import shap
import xgboost
from scipy import sparse
from sklearn import ensemble, inspection

import weald
from benchmarks.contests.shapes import coded

TRAINING_ROWS, ROWS_EXPLAINED = 10_000, 1000


class Models:
    """Boosted models of a shape's first rows."""

    def __init__(self, shape):
        self.shape = shape.head(TRAINING_ROWS)
        self.n_classes = len(np.unique(self.shape.y)) if shape.is_class else 0
        self.n_leaves = shape.max_leaves or 31
        self.n_rounds = 3 if self.n_classes > 2 else 10 if self.n_leaves > 100 else 50

    def fit_ours(self, **others):
        task = "classification" if self.n_classes else "regression"
        size = {"n_estimators": self.n_rounds, "max_leaf_nodes": self.n_leaves, "min_samples_leaf": 5}
        return weald.boost(self.shape.X, self.shape.y, task=task, learning_rate=0.1, **size, **others)

    @cached_property
    def ours(self):
        return self.fit_ours()

    def lightgbm_estimator(self):
        size = {"n_estimators": self.n_rounds, "num_leaves": self.n_leaves, "min_child_samples": 5}
        return getattr(lightgbm, f"LGBM{self.shape.suffix}")(verbose=-1, **size)

    @cached_property
    def lightgbm(self):
        return self.lightgbm_estimator().fit(self.shape.coded, self.shape.y)

    @cached_property
    def xgboost_settings(self):
        size = {"grow_policy": "lossguide", "max_leaves": self.n_leaves, "max_depth": 0}
        return size | {"learning_rate": 0.1, "max_bin": 32}  # Few bins only shorten the wait for the fit.

    @cached_property
    def xgboost(self):
        estimator = getattr(xgboost, f"XGB{self.shape.suffix}")
        return estimator(n_estimators=self.n_rounds, **self.xgboost_settings).fit(
            self.shape.coded, self.shape.y
        )

    @cached_property
    def hessboost(self):
        objective = {0: "reg:squarederror", 2: "binary:logistic"}.get(self.n_classes, "multi:softprob")
        settings = {"objective": objective} | ({"num_class": self.n_classes} if self.n_classes > 2 else {})
        rows = hessboost.DMatrix(self.shape.coded, self.shape.y)
        return hessboost.train(settings | self.xgboost_settings, rows, self.n_rounds)

    def for_inspection(self, rows):
        """scikit-learn's inspection takes no sparse table."""
        return rows.X.toarray() if sparse.issparse(rows.X) else coded(rows.X)


def shap_values(models, n_rows=ROWS_EXPLAINED, interactions=False):
    rows, asked = models.shape.head(n_rows), {"pred_interactions" if interactions else "pred_contribs": True}
    booster = models.xgboost.get_booster()
    contenders = {
        "weald": partial(models.ours.shap, rows.X, interactions=interactions),
        "XGBoost": lambda: booster.predict(xgboost.DMatrix(rows.coded), **asked),
        "hessboost": partial(
            lambda model: model.predict(hessboost.DMatrix(rows.coded), **asked), models.hessboost
        ),
    }
    if n_rows == 1:  # On many rows it is several times slower than the others.
        contenders["LightGBM"] = partial(models.lightgbm.booster_.predict, rows.coded, pred_contrib=True)
    return contenders


def permutation(models):
    rows = models.shape.head(200 if models.shape.X.shape[1] >= 1000 else ROWS_EXPLAINED)
    table = models.for_inspection(rows)
    return {
        "weald": partial(models.ours.importance, "permutation", rows.X, y=rows.y, n_repeats=1),
        "XGBoost": partial(inspection.permutation_importance, models.xgboost, table, rows.y, n_repeats=1),
    }


def dependence(models):
    """On the most influential predictor, which is the most work for weald."""
    rows, name = models.shape.head(ROWS_EXPLAINED), models.ours.importance()["predictor"][0]
    table, column = models.for_inspection(rows), models.ours.predictors.index(name)
    values = np.unique(table[:, column][~np.isnan(table[:, column])])
    values = values[:: max(1, len(values) // 20)]
    is_text = hasattr(rows.X, "columns") and rows.X[name].dtype.kind != "f"
    grid = np.unique(rows.X[name])[values.astype(int)].tolist() if is_text else values
    theirs = {"method": "brute", "custom_values": {column: values}}
    return {
        "weald": partial(models.ours.partial_dependence, name, rows.X, grid=grid),
        "XGBoost": partial(inspection.partial_dependence, models.xgboost, table, [column], **theirs),
    }


def dropping(models):
    X, y = models.shape.coded, models.shape.y
    is_test = np.arange(len(y)) % 4 == 0

    def with_lightgbm():
        for others in (np.delete(X, column, axis=1) for column in range(X.shape[1])):
            models.lightgbm_estimator().fit(others[~is_test], y[~is_test]).predict_proba(others[is_test])

    return {"weald": partial(models.fit_ours(test=is_test).importance, "drop"), "LightGBM": with_lightgbm}


def forests(shape):
    """SHAP values, and permutation importance on as many rows as a tree leaves out of its bag."""
    ours = weald.forest(shape.X, shape.y, n_estimators=shape.n_trees)
    theirs = ensemble.RandomForestClassifier(shape.n_trees, n_jobs=-1, random_state=0).fit(shape.X, shape.y)
    explainer, unseen = shap.TreeExplainer(theirs), shape.head(round(0.37 * len(shape.y)))
    yield (
        "SHAP of a forest, 100 rows",
        {"weald": partial(ours.shap, shape.X[:100]), "shap": partial(explainer.shap_values, shape.X[:100])},
    )
    shuffle = partial(inspection.permutation_importance, theirs, unseen.X, unseen.y, n_repeats=1)
    yield "out-of-bag importance", {"weald": partial(ours.importance, "permutation"), "scikit-learn": shuffle}
