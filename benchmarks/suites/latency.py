"""Predicting one row with 100 trees of 31 leaves, each library by its quickest public call."""

import timeit

import pandas as pd

from benchmarks import datasets
from benchmarks.boosters import BOOSTERS, Work
from benchmarks.harness import print_header, print_row


def run(arguments):
    X, y = datasets.synthetic(20_000)
    X = X.astype(float)
    work, row = Work(100, 31, 1), X[:1]
    ours, light, extreme, hess = (
        BOOSTERS[name](X, y, work).__self__ for name in ("weald", "LightGBM", "XGBoost", "hessboost")
    )
    named = BOOSTERS["weald"](pd.DataFrame(X).add_prefix("v"), y, work).__self__
    record = {f"v{j}": value for j, value in enumerate(row[0].tolist())}
    extreme, hess = extreme.get_booster(), hess.get_booster()
    calls = {
        "weald, an array": lambda: ours.model_.predict_proba(row),
        "weald, a dict": lambda: named.model_.predict_proba(record),
        "weald, the estimator": lambda: ours.predict_proba(row),
        "LightGBM": lambda: light.booster_.predict(row, num_threads=1),
        "XGBoost": lambda: extreme.inplace_predict(row),
        "hessboost": lambda: hess.predict(row),
    }
    print_header("one row", "microseconds")
    for name, call in calls.items():
        call()
        print_row(name, min(timeit.repeat(call, number=500, repeat=arguments.repeats)) / 500 * 1e6)
