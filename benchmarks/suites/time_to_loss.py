"""The time to reach the test loss of LightGBM's usual fit, each library with its own fastest settings.

`--search` finds those settings again, in the same way for every library, and takes half an hour.
"""

import json
import math
import time
from bisect import bisect_left
from functools import partial
from pathlib import Path

from benchmarks import datasets
from benchmarks.boosters import Work, fit_lightgbm, log_loss
from benchmarks.harness import print_header, print_row, race, wanted, with_ratios

FOUND = Path(__file__).with_suffix(".json")
CASES = {
    "synthetic 1M × 28": lambda: datasets.synthetic(1_250_000),
    "flights": partial(datasets.real, "flights"),
    "weather_aus": partial(datasets.real, "weather_aus"),
}
TARGET_WORK = Work(trees=100, leaves=31, threads=2)
MOST_TREES = 120
RATES = [{"learning_rate": rate} for rate in (0.3, 0.5, 0.2)]


def fit_weald(X, y, trees, threads, settings):
    import weald

    fit = weald.boost(X, y, n_estimators=trees, n_jobs=threads, **settings)
    return lambda X, trees: fit.predict_proba(X, n_estimators=trees)


def fit_light(X, y, trees, threads, settings):
    from lightgbm import LGBMClassifier

    model = LGBMClassifier(n_estimators=trees, n_jobs=threads, verbose=-1, **settings).fit(X, y)
    return lambda X, trees: model.predict_proba(X, num_iteration=trees)


def fit_xgboost(X, y, trees, threads, settings):
    from xgboost import XGBClassifier

    model = XGBClassifier(n_estimators=trees, n_jobs=threads, enable_categorical=True, **settings).fit(X, y)
    return lambda X, trees: model.predict_proba(X, iteration_range=(0, trees))


def fit_hessboost(X, y, trees, threads, settings):
    from hessboost.sklearn import HessboostClassifier

    model = HessboostClassifier(n_estimators=trees, n_jobs=threads, **settings).fit(X, y)
    return lambda X, trees: model.predict_proba(X, iteration_range=(0, trees))


def fit_catboost(X, y, trees, threads, settings):
    from catboost import CatBoostClassifier

    categories = list(X.select_dtypes("category")) if hasattr(X, "dtypes") else []

    def coded(X):
        """It refuses a gap in a category."""
        return X.assign(**{name: X[name].cat.codes for name in categories}) if categories else X

    quiet = {"verbose": False, "allow_writing_files": False}
    quick = {"max_ctr_complexity": 1, "one_hot_max_size": 255, "leaf_estimation_iterations": 1}
    model = CatBoostClassifier(trees, thread_count=threads, **quiet, **quick, **settings)
    model.fit(coded(X), y, cat_features=categories)
    return lambda X, trees: model.predict_proba(coded(X), ntree_end=trees)


DEPTHWISE_CHANGES = [
    {"max_bin": 63},
    {"max_bin": 15},
    {"max_depth": 8},
    {"max_depth": 4},
    {"subsample": 0.3, "sampling_method": "gradient_based"},
    {"colsample_bytree": 0.5},
]
# Each library's function, and the changes that the search tries, in order.
LIBRARIES = {
    "weald": (
        fit_weald,
        [
            {"max_bins": 63},
            {"max_bins": 15},
            {"max_leaf_nodes": 31},
            {"max_leaf_nodes": 127},
            {"subsample": 0.3, "sampling": "gradient"},
            {"subsample": 0.15, "sampling": "gradient"},
        ],
    ),
    "LightGBM": (
        fit_light,
        [
            {"max_bin": 63},
            {"max_bin": 15},
            {"num_leaves": 127},
            {"data_sample_strategy": "goss"},
            {"use_quantized_grad": True},
            {"colsample_bytree": 0.5},
            {"force_row_wise": True},
        ],
    ),
    "XGBoost": (fit_xgboost, DEPTHWISE_CHANGES),
    "hessboost": (fit_hessboost, [*DEPTHWISE_CHANGES, {"params": {"use_quantized_grad": True}}]),
    "CatBoost": (
        fit_catboost,
        [
            {"border_count": 63},
            {"depth": 8},
            {"bootstrap_type": "MVS", "subsample": 0.3},
        ],
    ),
}


def search(fit, changes, rows, target):
    """Keep each change that reaches the target in less processor time. None if no trial reaches it."""
    from lightgbm.basic import LightGBMError

    X, y, X_test, y_test = rows
    best, least = {"settings": RATES[0], "trees": None}, math.inf
    for change in [{}, *changes, *RATES[1:]]:
        settings = best["settings"] | change
        most = 2 * best["trees"] if best["trees"] else MOST_TREES
        try:
            predict = fit(X, y, most, 1, settings)
        except LightGBMError:  # Its quantised gradients can fail one of its own checks.
            continue
        # A loss that has begun to rise again would mislead a bisection over the whole range.
        steps = range(most // 8 + 1, most + most // 8 + 1, most // 8 + 1)
        reaches = partial(_reaches, predict, X_test, y_test, target, most)
        if (enough := next(filter(reaches, steps), None)) is None:
            continue
        trees = min(most, bisect_left(range(enough), True, lo=1, key=reaches))
        start = time.process_time()
        fit(X, y, trees, 1, settings)
        if (seconds := time.process_time() - start) < least:
            best, least = {"settings": settings, "trees": trees}, seconds
    return best if best["trees"] else None


def _reaches(predict, X_test, y_test, target, most, trees):
    return log_loss(y_test, predict(X_test, min(trees, most))) <= target


def run(arguments):
    found = json.loads(FOUND.read_text())
    print_header("data", "target loss", "threads", *LIBRARIES)
    for case, load in CASES.items():
        if not wanted(case, arguments):
            continue
        rows = X, y, X_test, y_test = datasets.split(*load())
        target = log_loss(y_test, fit_lightgbm(X, y, TARGET_WORK)(X_test))
        fit_weald(X[:5000], y[:5000], 2, 1, {})  # Load the kernels.
        if arguments.search:
            found[case] = {name: search(*library, rows, target) for name, library in LIBRARIES.items()}
            FOUND.write_text(json.dumps(found, indent=1, ensure_ascii=False) + "\n")
        best = {name: entry for name, entry in found[case].items() if entry}
        for threads in arguments.threads:
            fits = {
                name: partial(LIBRARIES[name][0], X, y, entry["trees"], threads, entry["settings"])
                for name, entry in best.items()
            }
            seconds, models = race(fits, arguments.repeats, long=4)
            cells = dict(zip(seconds, with_ratios(seconds), strict=True))
            for name, predict in models.items():
                if log_loss(y_test, predict(X_test, best[name]["trees"])) > target:
                    cells[name] += ", just short"
            print_row(
                case,
                f"{target:.4f}",
                threads,
                *(cells.get(name, f"not in {MOST_TREES} trees") for name in LIBRARIES),
            )
