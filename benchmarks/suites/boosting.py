"""Boosting at the same work: the time to fit, binning included."""

from functools import partial

from benchmarks import datasets
from benchmarks.boosters import BOOSTERS, Work, log_loss
from benchmarks.harness import print_header, print_row, race, wanted, with_ratios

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
    print("Seconds to fit (and times weald's)\n")
    print_header("data", "trees × leaves", "threads", *BOOSTERS)
    losses = []
    for case, (load, trees, leaves, learning_rate) in CASES.items():
        if not wanted(case, arguments):
            continue
        X, y, X_test, y_test = load()
        BOOSTERS["weald"](X[:5000], y[:5000], Work(100, leaves, 1))  # Load the kernels.
        for threads in arguments.threads:
            work = Work(trees, leaves, threads, learning_rate)
            seconds, models = race(
                {name: partial(fit, X, y, work) for name, fit in BOOSTERS.items()}, arguments.repeats, long=4
            )
            print_row(case, f"{trees} × {leaves}", threads, *with_ratios(seconds))
        losses.append([case, *(f"{log_loss(y_test, model(X_test)):.4f}" for model in models.values())])

    print("\nTest log loss\n")
    print_header("data", *BOOSTERS)
    for row in losses:
        print_row(*row)
