"""A grid search over leaves, shrinkage and trees, against GridSearchCV around LightGBM.

Both search the same training rows with five folds, refit the winner, and are scored on the same test rows.
weald runs with `preset="classic"`, which like LightGBM uses every row and column in every tree.
"""

from functools import partial

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import GridSearchCV

import weald
from benchmarks import datasets
from benchmarks.harness import print_header, print_row, race, wanted

LEAVES = [4, 8, 16]
GRID = {"learning_rate": [0.05, 0.1], "n_estimators": [50, 100, 200, 400]}
CASES = {
    "heart": partial(datasets.real, "heart"),
    "spam": partial(datasets.real, "spam"),
    "california": partial(datasets.real, "california"),
    "synthetic, 10,000 rows": partial(datasets.synthetic, 10_000),
}


def with_weald(X, y, X_test, y_test, is_class):
    rows = pd.concat([X, X_test]) if isinstance(X, pd.DataFrame) else np.vstack([X, X_test])
    tuning = weald.tune(
        rows,
        np.append(y, y_test),
        grid={"max_leaf_nodes": LEAVES, **GRID},
        test=np.arange(len(rows)) >= len(y),
        metric="log_loss" if is_class else "mse",
        preset="classic",
        min_samples_leaf=20,
    )
    return tuning.score


def with_lightgbm(X, y, X_test, y_test, is_class):
    """The cores go to the candidates, one each, which is faster here than giving them to LightGBM."""
    estimator = (lightgbm.LGBMClassifier if is_class else lightgbm.LGBMRegressor)(n_jobs=1, verbose=-1)
    scoring = "neg_log_loss" if is_class else "neg_mean_squared_error"
    search = GridSearchCV(estimator, {"num_leaves": LEAVES, **GRID}, scoring=scoring, n_jobs=-1).fit(X, y)
    if is_class:
        return log_loss(y_test, search.predict_proba(X_test))
    return mean_squared_error(y_test, search.predict(X_test))


def run(arguments):
    warm_up = (*datasets.split(*datasets.synthetic(100, 3)), True)  # Loads kernels, and starts the workers.
    with_weald(*warm_up), with_lightgbm(*warm_up)
    print_header("case", "weald, s", "GridSearchCV, s", "ratio", "weald's test loss", "LightGBM's")
    for case, load in CASES.items():
        if wanted(case, arguments):
            X, y = load()
            problem = (*datasets.split(X, y), len(np.unique(y)) == 2)
            contenders = {"weald": partial(with_weald, *problem), "peer": partial(with_lightgbm, *problem)}
            seconds, losses = race(contenders, arguments.repeats, long=5)
            print_row(case, *seconds.values(), seconds["peer"] / seconds["weald"], *losses.values())
