"""Boosting on shapes and kinds of work beyond the headline cases, at two threads."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks import datasets
from benchmarks.harness import print_header, print_row, race, wanted


def numbers(n_rows, n_columns, change=None, n_classes=2):
    X, y = datasets.synthetic(n_rows, n_columns, seed=1)
    if n_classes != 2:
        signal = y + np.tanh(X[:, 1]) + X[:, 2] / 2
        y = np.exp(signal / 2) if n_classes == 0 else np.argsort(np.argsort(signal)) * n_classes // n_rows
    return (change(X) if change else X), y


def emptied(X, share, value):
    return np.where(np.random.default_rng(0).random(X.shape) < share, np.float32(value), X)


def levels(X, n_levels, dtype):
    ranks = pd.DataFrame(X[:, :4]).rank(pct=True).to_numpy()
    text = {
        f"c{j}": pd.Series((ranks[:, j] * n_levels).astype(int)).map("level {}".format).astype(dtype)
        for j in range(4)
    }
    return pd.DataFrame(X[:, 4:]).add_prefix("x").assign(**text)


# Name: the data, and what differs from 50 trees of 31 leaves.
CASES = {
    "50 × 5": (partial(numbers, 50, 5), {"trees": 100, "min_leaf": 5}),
    "5,000 × 3": (partial(numbers, 5000, 3), {"trees": 200}),
    "10M × 10": (partial(numbers, 10**7, 10), {"trees": 8}),
    "3,000 × 2,000": (partial(numbers, 3000, 2000), {"trees": 15}),
    "100 classes": (partial(numbers, 20_000, 10, n_classes=100), {"trees": 6}),
    "6 leaves": (partial(numbers, 200_000, 20), {"leaves": 6, "trees": 100}),
    "1,000 leaves": (partial(numbers, 200_000, 20), {"leaves": 1000, "trees": 15}),
    "200 binary columns": (partial(numbers, 50_000, 200, lambda X: (X > 1).astype(np.float32)), {}),
    "5,000 levels": (partial(numbers, 100_000, 10, lambda X: levels(X, 5000, "category")), {}),
    "pandas strings": (partial(numbers, 100_000, 10, lambda X: levels(X, 50, "str")), {}),
    "90% missing": (partial(numbers, 100_000, 50, lambda X: emptied(X, 0.9, np.nan)), {}),
    "sparse, 2% filled": (
        partial(numbers, 40_000, 500, lambda X: sparse.csr_matrix(emptied(X, 0.98, 0))),
        {},
    ),
    "weights": (partial(numbers, 100_000, 20), {"weighted": True}),
    "half the rows and columns": (partial(numbers, 100_000, 20), {"share": 0.5}),
    "monotone": (partial(numbers, 100_000, 20), {"monotone": True}),
    "automatic stopping": (partial(numbers, 50_000, 20), {"trees": 2000, "stops": True}),
    **{
        loss: (partial(numbers, 100_000, 20, n_classes=0), {"loss": loss})
        for loss in ("squared_error", "poisson", "gamma", "tweedie", "huber", "absolute_error", "quantile")
    },
}
OBJECTIVES = {
    "squared_error": ("l2", "reg:squarederror"),
    "poisson": ("poisson", "count:poisson"),
    "gamma": ("gamma", "reg:gamma"),
    "tweedie": ("tweedie", "reg:tweedie"),
    "huber": ("huber", "reg:pseudohubererror"),
    "absolute_error": ("l1", "reg:absoluteerror"),
    "quantile": ("quantile", "reg:quantileerror"),
}


def fitters(
    X, y, trees=50, leaves=31, min_leaf=20, share=1.0, monotone=False, weighted=False, loss=None, stops=False
):
    import lightgbm
    import xgboost
    from hessboost import sklearn as hessboost

    import weald

    shared = {"n_estimators": trees, "learning_rate": 0.1, "n_jobs": 2, "subsample": share}
    directions = [1, -1] * (X.shape[1] // 2) if monotone else None
    ours = {
        "max_leaf_nodes": leaves,
        "min_samples_leaf": min_leaf,
        "max_features": share,
        "max_bins": 255,
        "monotonic_cst": directions,
    }
    light = {
        "num_leaves": leaves,
        "min_child_samples": min_leaf,
        "subsample_freq": int(share < 1),
        "feature_fraction_bynode": share,
    }
    light |= {"monotone_constraints": directions, "reg_lambda": 1, "verbose": -1}
    hessian = 1 if loss else 1 / max(5, y.max())  # Of a row: these two limit a leaf's Hessian, not its rows.
    extreme = {
        "max_leaves": leaves,
        "max_depth": 0,
        "grow_policy": "lossguide",
        "min_child_weight": hessian * min_leaf,
        "colsample_bynode": share,
    }
    extreme |= {"monotone_constraints": tuple(directions) if directions else None}
    if loss:
        alpha = {"quantile_alpha": 0.5} if loss == "quantile" else {}
        models = {
            "weald": weald.GradientBoostingRegressor(**shared, **ours, loss=loss),
            "LightGBM": lightgbm.LGBMRegressor(**shared, **light, objective=OBJECTIVES[loss][0], alpha=0.5),
            "XGBoost": xgboost.XGBRegressor(**shared, **extreme, objective=OBJECTIVES[loss][1], **alpha),
            "hessboost": hessboost.HessboostRegressor(
                **shared, **extreme, objective=OBJECTIVES[loss][1], params=alpha
            ),
        }
    else:
        models = {
            "weald": weald.GradientBoostingClassifier(**shared, **ours),
            "LightGBM": lightgbm.LGBMClassifier(**shared, **light),
            "XGBoost": xgboost.XGBClassifier(**shared, **extreme, enable_categorical=True),
            "hessboost": hessboost.HessboostClassifier(**shared, **extreme),
        }
    if stops:
        return {name: partial(_fit_until_best, name, model, X, y) for name, model in models.items()}
    weight = np.random.default_rng(0).uniform(0.5, 1.5, len(y)) if weighted else None
    return {name: partial(_fit, name, model, X, y, weight) for name, model in models.items()}


def _as_it_takes(name, X):
    """The peers need text turned into categories first."""
    return (
        X
        if name == "weald" or not hasattr(X, "dtypes")
        else X.astype(dict.fromkeys(X.select_dtypes("str"), "category"))
    )


def _fit(name, model, X, y, weight):
    return model.fit(_as_it_takes(name, X), y, sample_weight=weight)


def _fit_until_best(name, model, X, y, patience=50):
    """A fifth of the rows are held out, and nothing is fitted again."""
    if name == "weald":
        stopping = {"n_estimators": "auto", "validation": 0.2, "patience": patience, "refit": False}
        return model.set_params(**stopping).fit(X, y)
    X, y, X_held, y_held = datasets.split(X, y)
    held = {"eval_set": [(X_held, y_held)], "verbose": False}
    if name == "LightGBM":
        held = {"eval_X": X_held, "eval_y": y_held}
    return model.set_params(early_stopping_rounds=patience).fit(X, y, **held)


def _against_the_best(seconds):
    ours = seconds.pop("weald")
    best = min(seconds, key=seconds.get)
    return ours, f"{seconds[best] / ours:.1f}x {best}"


def run(arguments):
    print_header("case", "seconds", "against the fastest peer")
    mostly_gaps = numbers(3000, 50, lambda X: emptied(X, 0.9, np.nan))
    for rows, loss in ((mostly_gaps, None), (numbers(3000, 4, n_classes=0), "huber")):  # Load the kernels.
        for fit in fitters(*rows, loss=loss).values():
            fit()
    for case, (load, work) in CASES.items():
        if wanted(case, arguments):
            seconds, _ = race(fitters(*load(), **work), arguments.repeats, long=0.4)
            print_row(case, *_against_the_best(seconds))
