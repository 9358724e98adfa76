"""SHAP values and partial dependence. Each library explains its own model, of the same size."""

from functools import partial

import hessboost
import lightgbm
import numpy as np
import shap
import xgboost
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.inspection import partial_dependence

import weald
from benchmarks import datasets
from benchmarks.harness import print_header, print_row, race, wanted

TRAINING_ROWS = 20_000

# The data, leaves in a tree, rounds, rows explained, and whether with interactions.
SHAP_CASES = {
    "shap synthetic, 6 leaves": ("synthetic", 6, 500, 5_000, False),
    "shap synthetic, 31 leaves": ("synthetic", 31, 100, 5_000, False),
    "shap synthetic, 255 leaves": ("synthetic", 255, 30, 2_000, False),
    "shap synthetic, 31 leaves, one row": ("synthetic", 31, 100, 1, False),
    "shap adult, 31 leaves": ("adult", 31, 100, 5_000, False),
    "shap letter, 26 classes, 15 leaves": ("letter", 15, 10, 2_000, False),
    "interactions synthetic, 31 leaves": ("synthetic", 31, 100, 1_000, True),
}
# The learner, predictors, points in each one's grid, and rows.
DEPENDENCE_CASES = {
    "dependence synthetic, boosting, one predictor": ("boost", 1, 50, 5_000),
    "dependence synthetic, boosting, two predictors": ("boost", 2, 15, 2_000),
    "dependence synthetic, boosting, 200 rows": ("boost", 1, 50, 200),
    "dependence synthetic, forest, one predictor": ("forest", 1, 50, 5_000),
}


def run(arguments):
    print_header("Seconds", "weald", "XGBoost", "hessboost", "LightGBM", "Best peer / weald")
    for case, design in SHAP_CASES.items():
        if wanted(case, arguments):
            _report(case, _shap_contenders(*design), ["XGBoost", "hessboost", "LightGBM"], arguments)
    if wanted(case := "shap synthetic, forest", arguments):
        print()
        print_header("Seconds", "weald", "shap package", "Peer / weald")
        _report(case, _forest_contenders(), ["shap"], arguments)
    print()
    print_header("Seconds", "weald", "scikit-learn, brute", "Peer / weald")
    for case, design in DEPENDENCE_CASES.items():
        if wanted(case, arguments):
            _report(case, _dependence_contenders(*design), ["scikit-learn"], arguments)


def _report(case, contenders, peers, arguments):
    contenders["weald"]()
    seconds, _ = race(contenders, arguments.repeats, long=2.0)
    best = min(seconds[peer] for peer in peers if peer in seconds)
    print_row(case, *(seconds.get(name, "") for name in ["weald", *peers]), best / seconds["weald"])


def _data(name):
    X, y = datasets.synthetic(TRAINING_ROWS) if name == "synthetic" else datasets.real(name)
    return X[:TRAINING_ROWS], y[:TRAINING_ROWS]


def _boost(X, y, n_leaves, n_rounds):
    return weald.boost(
        X,
        y,
        task="classification",
        n_estimators=n_rounds,
        max_leaf_nodes=n_leaves,
        learning_rate=0.1,
        min_samples_leaf=20,
    )


def _shap_contenders(name, n_leaves, n_rounds, n_rows, interactions):
    X, y = _data(name)
    rows, n_classes = X[:n_rows], len(np.unique(y))
    contenders = {"weald": partial(_boost(X, y, n_leaves, n_rounds).shap, rows, interactions=interactions)}
    classes = {"num_class": n_classes} if n_classes > 2 else {}

    settings = {"objective": "multi:softprob" if classes else "binary:logistic", "eta": 0.1, **classes}
    settings |= {"grow_policy": "lossguide", "max_leaves": n_leaves, "max_depth": 0}
    asked = {"pred_interactions" if interactions else "pred_contribs": True}
    for peer, library in {"XGBoost": xgboost, "hessboost": hessboost}.items():
        booster = library.train(settings, library.DMatrix(X, y, enable_categorical=True), n_rounds)
        contenders[peer] = partial(booster.predict, library.DMatrix(rows, enable_categorical=True), **asked)

    if not interactions:
        settings = {"objective": "multiclass" if classes else "binary", "num_leaves": n_leaves, **classes}
        booster = lightgbm.train(settings | {"verbose": -1}, lightgbm.Dataset(X, y), n_rounds)
        contenders["LightGBM"] = partial(booster.predict, rows, pred_contrib=True)
    return contenders


def _forest_contenders(n_trees=20, n_rows=100):
    X, y = _data("synthetic")
    explainer = shap.TreeExplainer(RandomForestClassifier(n_trees, n_jobs=-1, random_state=0).fit(X, y))
    return {
        "weald": partial(weald.forest(X, y, n_estimators=n_trees).shap, X[:n_rows]),
        "shap": partial(explainer.shap_values, X[:n_rows], check_additivity=False),
    }


def _dependence_contenders(learner, n_predictors, n_points, n_rows):
    """The most influential predictors, which are the most work for weald."""
    X, y = _data("synthetic")
    if learner == "boost":
        ours, peer = _boost(X, y, 31, 100), HistGradientBoostingClassifier(early_stopping=False)
    else:
        ours, peer = weald.forest(X, y, n_estimators=30), RandomForestClassifier(30, n_jobs=-1)
    names = list(ours.importance()["predictor"][:n_predictors])
    columns = [ours.predictors.index(name) for name in names]
    return {
        "weald": partial(ours.partial_dependence, names, X[:n_rows], grid=n_points),
        "scikit-learn": partial(
            partial_dependence, peer.fit(X, y), X[:n_rows], columns, grid_resolution=n_points, method="brute"
        ),
    }
