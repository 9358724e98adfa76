"""Choosing among models: stepwise selection, comparisons and searches."""

from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn import ensemble, linear_model, model_selection, tree

import weald
from benchmarks import datasets

P_ENTER = 0.1
REGRESSIONS = {"binomial": sm.Logit, "gaussian": sm.OLS, "multinomial": sm.MNLogit}


def stepwise(family, n_rows, n_columns, n_levels=0):
    """Forward selection by Wald's test. The peer fits every candidate at every step."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(n_rows, n_columns))
    signal = values[:, : n_columns // 5] @ rng.normal(0, 0.4, n_columns // 5) + rng.logistic(size=n_rows)
    y = {"binomial": 1 * (signal > 0), "gaussian": signal, "multinomial": pd.qcut(signal, 5, False)}[family]
    X = pd.DataFrame(values).add_prefix("x")
    X = X.apply(lambda column: pd.qcut(column, n_levels).astype(str)) if n_levels else X
    terms = {name: pd.get_dummies(X[[name]], drop_first=True, dtype=float).to_numpy() for name in X}

    def p_value(chosen, name):
        design = np.hstack([np.ones((n_rows, 1)), *(terms[other] for other in [*chosen, name])])
        fit = REGRESSIONS[family](y, design).fit(disp=0)
        is_new = np.arange(fit.params.size) % design.shape[1] >= design.shape[1] - terms[name].shape[1]
        return float(fit.wald_test(np.eye(len(is_new))[is_new], scalar=True).pvalue)

    def with_statsmodels():
        chosen = []
        while p_values := {name: p_value(chosen, name) for name in X if name not in chosen}:
            if min(p_values.values()) >= P_ENTER:
                break
            chosen.append(min(p_values, key=p_values.get))
        return chosen

    def with_weald():
        return list(weald.glm(X, y, list(X), family=family, p_enter=P_ENTER).steps["predictor"])

    return {"weald": with_weald, "statsmodels": with_statsmodels}


def comparison(shape):
    """Four learners by five folds, with their scores on the training rows too."""
    ours = [
        "glm",
        ("tree", {"max_depth": 6}),
        ("forest", {"n_estimators": 30}),
        ("adaboost", {"n_estimators": 30}),
    ]
    theirs = [
        linear_model.LogisticRegression(C=np.inf),
        tree.DecisionTreeClassifier(max_depth=6),
        ensemble.RandomForestClassifier(30),
        ensemble.AdaBoostClassifier(n_estimators=30),
    ]
    scoring = {"scoring": ["neg_log_loss", "accuracy", "roc_auc"], "return_train_score": True, "n_jobs": -1}
    return {
        "weald": partial(weald.compare, shape.X, shape.y, learners=ours),
        "scikit-learn": lambda: [
            model_selection.cross_validate(one, shape.X, shape.y, **scoring) for one in theirs
        ],
    }


def search(X, y, ours, theirs, grid):
    """Both search 80% of the rows by five folds and refit the winner. The peer gives a fit one core."""
    X_train, y_train, X_test, y_test = datasets.split(X, y)
    rows = pd.concat([X_train, X_test]) if hasattr(X, "columns") else np.vstack([X_train, X_test])
    is_test, is_class = np.arange(len(y)) >= len(y_train), y.dtype.kind != "f"
    ours = {"test": is_test, "grid": grid, "metric": "log_loss" if is_class else "mse", **ours}
    scoring = "neg_log_loss" if is_class else "neg_mean_squared_error"
    if isinstance(theirs, lightgbm.LGBMModel):
        grid = {name.replace("max_leaf_nodes", "num_leaves"): values for name, values in grid.items()}
    searcher = model_selection.GridSearchCV(theirs, grid, scoring=scoring, n_jobs=-1)
    return {
        "weald": partial(weald.tune, rows, np.append(y_train, y_test), **ours),
        "GridSearchCV": lambda: searcher.fit(X_train, y_train).score(X_test, y_test),
    }


def boosting_search(name):
    """Beside LightGBM, which like `preset="classic"` uses every row and column in every tree."""
    X, y = datasets.real(name)
    estimator = lightgbm.LGBMRegressor if y.dtype.kind == "f" else lightgbm.LGBMClassifier
    grid = {"max_leaf_nodes": [4, 8, 16], "learning_rate": [0.05, 0.1], "n_estimators": [50, 100, 200, 400]}
    return search(X, y, {"preset": "classic", "min_samples_leaf": 20}, estimator(n_jobs=1, verbose=-1), grid)


def forest_search(shape):
    grid = {"max_features": [2, 6], "min_samples_leaf": [1, 10], "n_estimators": [10, 30]}
    return search(shape.X, shape.y, {"learner": "forest"}, ensemble.RandomForestClassifier(), grid)
