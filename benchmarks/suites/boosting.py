"""Boosting at the same work: the time to fit, binning included, and to predict from raw input."""

from functools import partial

from benchmarks import datasets
from benchmarks.boosters import BOOSTERS, Work, log_loss
from benchmarks.harness import print_header, print_row, race, wanted

# Name: the data, and the trees, leaves and learning rate.
CASES = {
    "synthetic 1M × 28": (lambda: datasets.split(*datasets.synthetic(1_250_000)), 100, 31, 0.1),
    "synthetic 20k × 28": (lambda: datasets.split(*datasets.synthetic(120_000), 5 / 6), 500, 31, 0.05),
    "synthetic 600 × 10": (
        lambda: datasets.split(*datasets.synthetic(20_600, 10), 20_000 / 20_600),
        5000,
        4,
        0.002,
    ),
    "flights": (lambda: datasets.split(*datasets.real("flights")), 100, 31, 0.1),
    "weather_aus": (lambda: datasets.split(*datasets.real("weather_aus")), 100, 31, 0.1),
}


def run(arguments):
    fits, predictions, losses = [], [], []
    for case, (load, trees, leaves, learning_rate) in CASES.items():
        if not wanted(case, arguments):
            continue
        X, y, X_test, y_test = load()
        BOOSTERS["weald"](X[:5000], y[:5000], Work(100, leaves, 1))(X_test)  # Load the kernels.
        for threads in (1, 2):
            work, label = Work(trees, leaves, threads, learning_rate), [case, f"{trees} × {leaves}", threads]
            seconds, models = race(
                {name: partial(fit, X, y, work) for name, fit in BOOSTERS.items()}, arguments.repeats, long=4
            )
            fits.append(label + _with_ratios(seconds))
            seconds, results = race(
                {name: partial(model, X_test) for name, model in models.items()}, arguments.repeats, long=0.5
            )
            predictions.append([*label, f"{len(y_test):,}", *_with_ratios(seconds)])
        losses.append([case, *(f"{log_loss(y_test, result):.4f}" for result in results.values())])

    for title, first, rows in (
        ("Seconds to fit (and times weald's)", ["trees × leaves", "threads"], fits),
        ("Seconds to predict", ["trees × leaves", "threads", "rows"], predictions),
        ("Test log loss", [], losses),
    ):
        print(f"{title}\n")
        print_header("data", *first, *BOOSTERS)
        for row in rows:
            print_row(*row)
        print()


def _with_ratios(seconds):
    ours, *peers = seconds.values()
    return [f"{ours:.3g}", *(f"{peer:.3g} ({peer / ours:.1f}x)" for peer in peers)]
