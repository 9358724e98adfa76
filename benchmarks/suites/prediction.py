"""Prediction from raw input, in batches and for one row, by models of the same number of trees and leaves.

hessboost predicts on a pool whose size is fixed when it starts, so each number of threads gets a new process.
"""

import math
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.boosters import BOOSTERS, Work
from benchmarks.harness import print_header, print_row, race, wanted

LIBRARIES = ["weald", "LightGBM", "XGBoost", "hessboost", "CatBoost", "YDF"]
TRAINING_ROWS = 10_000


def synthetic(n_rows, n_columns, n_classes=2, change=None):
    X, y = datasets.synthetic(TRAINING_ROWS + n_rows, n_columns)
    if n_classes > 2:
        y = np.argsort(np.argsort(y + np.tanh(X[:, 1]) + X[:, 2] / 2)) * n_classes // len(y)
    return change(X) if change else X, y


def real(name):
    X, y = datasets.real(name)
    order = np.random.default_rng(0).permutation(len(y))[: TRAINING_ROWS + 100_000]
    return X.iloc[order].reset_index(drop=True), y[order]


def as_frame(X):
    return pd.DataFrame({f"v{j}": column.astype(float) for j, column in enumerate(X.T)})


# Name: the data, and the rounds and leaves.
CASES = {
    "synthetic 100k × 28": (partial(synthetic, 100_000, 28), 100, 31),
    "synthetic, a float64 frame": (partial(synthetic, 100_000, 28, change=as_frame), 100, 31),
    "synthetic, 1,000 rows": (partial(synthetic, 1000, 28), 100, 31),
    "synthetic, few trees": (partial(synthetic, 200_000, 10), 8, 31),
    "synthetic, small trees": (partial(synthetic, 10_000, 10), 2000, 4),
    "synthetic, large trees": (partial(synthetic, 50_000, 20), 30, 255),
    "synthetic, 200 binary columns": (
        partial(synthetic, 50_000, 200, change=lambda X: np.float32(X > 1)),
        50,
        31,
    ),
    "synthetic, 30 classes": (partial(synthetic, 20_000, 10, n_classes=30), 10, 31),
    "flights": (partial(real, "flights"), 100, 31),
    "weather_aus": (partial(real, "weather_aus"), 100, 31),
}


def run(arguments):
    cases = [case for case in CASES if wanted(f"batch: {case}", arguments)]
    for threads in (1, 2) if cases else ():
        os.environ["RAYON_NUM_THREADS"] = str(threads)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(batches, cases, threads, arguments.repeats).result()
    if wanted("synthetic, one row", arguments):
        one_row(arguments.repeats)


def batches(cases, threads, repeats):
    print_header(f"{threads} thread(s)", "rounds × leaves", "weald, ns a row", *LIBRARIES[1:])
    for case in cases:
        load, trees, leaves = CASES[case]
        X, y = load()
        work, new = Work(trees, leaves, threads, 0.1 if trees < 1000 else 0.01), X[TRAINING_ROWS:]
        fitters = BOOSTERS | {"CatBoost": fit_catboost, "YDF": fit_ydf}
        calls = {name: fitters[name](X[:TRAINING_ROWS], y[:TRAINING_ROWS], work) for name in LIBRARIES}
        calls = {name: partial(predict, in_its_form(name, new)) for name, predict in calls.items()}
        ours, *peers = race(calls, 5 * repeats, long=0.09)[0].values()
        print_row(
            case, f"{trees} × {leaves}", round(ours / len(new) * 1e9), *(f"{s / ours:.1f}x" for s in peers)
        )
    print()


def in_its_form(library, X):
    """CatBoost takes no gap in a category, and YDF no categorical type. Converting is not timed."""
    if library not in ("CatBoost", "YDF") or isinstance(X, np.ndarray):
        return X
    filled = {name: X[name].cat.add_categories("gap").fillna("gap") for name in X.select_dtypes("category")}
    if library == "CatBoost":
        return X.assign(**filled)
    return {name: filled[name].to_numpy("S") if name in filled else X[name].to_numpy() for name in X}


def fit_catboost(X, y, work):
    """Its trees are symmetric, and so much quicker to evaluate. One tree serves all classes."""
    import catboost

    model = catboost.CatBoostClassifier(
        iterations=work.trees,
        depth=math.ceil(math.log2(work.leaves)),
        learning_rate=work.learning_rate,
        thread_count=work.threads,
        cat_features=[] if isinstance(X, np.ndarray) else list(X.select_dtypes("category")),
        allow_writing_files=False,
        verbose=0,
    )
    return partial(model.fit(in_its_form("CatBoost", X), y).predict_proba, thread_count=work.threads)


def fit_ydf(X, y, work):
    import ydf

    def columns(X):
        return {"x": X} if isinstance(X, np.ndarray) else X

    learner = ydf.GradientBoostedTreesLearner(
        label="y",
        num_trees=work.trees,
        growing_strategy="BEST_FIRST_GLOBAL",
        max_num_nodes=work.leaves,
        max_depth=-1,
        min_examples=work.min_leaf,
        shrinkage=work.learning_rate,
        discretize_numerical_columns=True,
        validation_ratio=0.0,
        early_stopping="NONE",
        num_threads=work.threads,
    )
    model = learner.train(columns(in_its_form("YDF", X)) | {"y": y}, verbose=0)
    return lambda X: model.predict(columns(X), num_threads=work.threads)


def one_row(repeats):
    """Each library by its quickest public call. The row changes at every call, as it would in service."""
    X, y = synthetic(0, 28, change=np.float64)
    work, frame = Work(100, 31, 1), as_frame(X)
    ours, light, extreme, hess = (BOOSTERS[name](X, y, work).__self__ for name in LIBRARIES[:4])
    mixed = frame.assign(**{name: np.where(frame[name] > 1, "high", "low") for name in frame.columns[:4]})
    named, with_text = (BOOSTERS["weald"](table, y, work).__self__.model_ for table in (frame, mixed))
    rows = np.split(X[:500], 500)
    calls = {
        "weald, an array": (ours.model_.predict_proba, rows),
        "weald, a dict": (named.predict_proba, frame[:500].to_dict("records")),
        "weald, the estimator": (ours.predict_proba, rows),
        "weald, a pandas frame": (named.predict_proba, [frame[i : i + 1] for i in range(500)]),
        "weald, a dict with text": (with_text.predict_proba, mixed[:500].to_dict("records")),
        "weald, a pandas frame with text": (with_text.predict_proba, [mixed[i : i + 1] for i in range(500)]),
        "LightGBM": (partial(light.booster_.predict, num_threads=1), rows),
        "XGBoost": (extreme.get_booster().inplace_predict, rows),
        "hessboost": (hess.get_booster().predict, rows),
        "CatBoost": (fit_catboost(X, y, work), rows),
        "YDF": (fit_ydf(X, y, work), rows),
    }
    seconds, _ = race({name: partial(each, *call) for name, call in calls.items()}, 5 * repeats, long=0.1)
    print_header("one row", "microseconds")
    for name, total in seconds.items():
        print_row(name, total / len(rows) * 1e6)


def each(predict, rows):
    for row in rows:
        predict(row)
