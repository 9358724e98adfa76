"""Fitting each learner to a shape. Coding the input is part of every contender's time."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import sparse
from sklearn import ensemble, linear_model, tree

import weald
from benchmarks.contests.shapes import coded

STUMPS = 20


def single_tree(shape):
    name, size = f"DecisionTree{shape.suffix}", {"max_leaf_nodes": shape.max_leaves}
    return {
        "weald": lambda: getattr(weald, name)(prune=None, **size).fit(shape.X, shape.y, shape.weight),
        "scikit-learn": lambda: getattr(tree, name)(**size).fit(coded(shape.X), shape.y, shape.weight),
    }


def forest(shape):
    import sklearnex.ensemble

    settings = {"n_estimators": shape.n_trees, "max_leaf_nodes": shape.max_leaves, "n_jobs": -1}
    settings |= {"max_features": "sqrt", "min_samples_split": 2}

    def fit(library, code):
        estimator = getattr(library, f"RandomForest{shape.suffix}")(**settings)
        return estimator.fit(code(shape.X), shape.y, shape.weight)

    contenders = {
        "weald": partial(fit, weald, lambda X: X),
        "scikit-learn": partial(fit, ensemble, coded),
        "intelex": partial(fit, sklearnex.ensemble, coded),
    }
    if shape.max_leaves is None and not sparse.issparse(shape.X):
        contenders["YDF"] = partial(ydf_forest, shape)
    return contenders


def ydf_table(shape):
    table = (
        {name: shape.X[name].to_numpy() for name in shape.X}
        if hasattr(shape.X, "columns")
        else {"x": shape.X}
    )
    return table | {"y": shape.y} | ({} if shape.weight is None else {"w": shape.weight})


def ydf_forest(shape):
    import ydf

    learner = ydf.RandomForestLearner(
        label="y",
        weights=None if shape.weight is None else "w",
        task=ydf.Task.CLASSIFICATION if shape.is_class else ydf.Task.REGRESSION,
        num_trees=shape.n_trees,
        num_candidate_attributes=int(shape.X.shape[1] ** 0.5),
        max_depth=-1,
        min_examples=1,
        compute_oob_performances=False,
    )
    return learner.train(ydf_table(shape), verbose=0)


def adaboost(shape):
    """A number becomes two classes. scikit-learn takes no gaps, so it gets them as an extreme value."""
    y = shape.y if shape.is_class else shape.y > np.median(shape.y)
    n_estimators = STUMPS if len(y) < 10**6 else 2

    def with_scikit_learn():
        X = coded(shape.X)
        X = X if sparse.issparse(X) else np.nan_to_num(X, nan=1e9)
        return ensemble.AdaBoostClassifier(n_estimators=n_estimators).fit(X, y, shape.weight)

    return {
        "weald": lambda: weald.AdaBoostClassifier(n_estimators=n_estimators).fit(shape.X, y, shape.weight),
        "scikit-learn": with_scikit_learn,
    }


def regression(shape):
    """The estimates and their standard errors, which for scikit-learn are worked out afterwards."""
    n_classes = len(np.unique(shape.y)) if shape.is_class else 0
    if shape.X.shape[1] >= 1000 or (hasattr(shape.X, "columns") and shape.X["c0"].nunique() >= 1000):
        return None  # Too many terms for their rows to support.
    y = shape.y // 5 if n_classes > 2 else shape.y
    task = "classification" if n_classes else "regression"

    def with_statsmodels():
        if shape.weight is not None:
            model = sm.GLM(y, terms(shape.X), sm.families.Binomial(), var_weights=shape.weight)
            return model.fit(cov_type="HC0").bse
        if not n_classes:
            return sm.OLS(y, terms(shape.X)).fit().bse
        return (sm.Logit if n_classes == 2 else sm.MNLogit)(y, terms(shape.X)).fit(disp=0).bse

    def with_scikit_learn():
        X = terms(shape.X)
        model = linear_model.LogisticRegression(
            C=np.inf, solver="newton-cholesky", tol=1e-8, fit_intercept=False
        )
        share = model.fit(X, y, shape.weight).predict_proba(X)[:, 1]
        variance = share * (1 - share) * (1 if shape.weight is None else shape.weight)
        return np.linalg.inv(X.T * variance @ X).diagonal() ** 0.5

    return {
        "weald": lambda: weald.glm(shape.X, y, weights=shape.weight, missing="impute", task=task),
        "statsmodels": with_statsmodels,
        **({"scikit-learn": with_scikit_learn} if n_classes == 2 else {}),
    }


def terms(X):
    """As weald's: a constant, a column for each level but the first, and one that marks a column's gaps."""
    X = pd.get_dummies(X, drop_first=True, dtype=float).to_numpy() if hasattr(X, "columns") else X
    gaps = np.isnan(X)
    if gaps.any():
        X = np.hstack([np.nan_to_num(X), gaps[:, gaps.any(axis=0)]])
    return np.column_stack([np.ones(len(X)), X])
