"""Propensity studies of many shapes, beside the same steps written with LightGBM, pandas and NumPy.

LightGBM grows as many trees as weald did, of the same size, and balance is measured at the same rounds.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import weald
from benchmarks import studies_by_hand as by_hand
from benchmarks.harness import print_header, print_row, race, wanted
from weald.runtime.threads import thread_count

# Rows, covariates, their kind, and arms.
SHAPES = [
    (50, 3, "numbers", 2),
    (500, 500, "numbers", 2),
    (5_000, 30, "numbers", 2),
    (20_000, 500, "binary", 2),
    (20_000, 10, "4,000 levels", 2),
    (20_000, 100, "mostly missing", 2),
    (20_000, 10, "numbers", 6),
    (100_000, 30, "numbers", 2),
    (1_000_000, 3, "numbers", 2),
    (1_000_000, 30, "numbers", 2),
]
COMMAND_SHAPES = [(500, 10, "numbers", 2), (100_000, 30, "numbers", 2)]


def simulated(n_rows, n_columns, kind, n_arms):
    """Three covariates, and any categories, drive both the treatment `t` and the outcome `y`."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((n_columns, n_rows))
    if kind == "binary":
        values = (values > rng.uniform(0.5, 2, (n_columns, 1))).astype(np.int8)
    a, b, c = ((each - each.mean()) / each.std() for each in values[:3])
    index = 0.5 * a + 0.3 * b * c + 0.3 * c
    if kind == "mostly missing":
        values[rng.random(values.shape) < 0.8] = np.nan
    table = {f"x{j}": each for j, each in enumerate(values)}
    for j, n_levels in enumerate([20, 400, 4000] if "levels" in kind else []):
        codes = rng.integers(n_levels, size=n_rows)
        table[f"x{j}"] = np.char.add("site", codes.astype(str))
        index += 0.3 * rng.standard_normal(n_levels)[codes]
    arm = (np.outer(index, np.linspace(0, 1, n_arms)) + rng.gumbel(size=(n_rows, n_arms))).argmax(axis=1)
    return pd.DataFrame(table | {"t": arm, "y": index + (arm > 0) + rng.standard_normal(n_rows)})


def trees_of(study):
    """Its trees in LightGBM's terms, and the rounds at which each of its models was judged."""
    trees = {"learning_rate": study.settings["learning_rate"], "num_leaves": study.settings["max_leaf_nodes"]}
    return trees, [search.rounds.tolist() for search in study._findings.periods[0].scores.searches]


def through_the_function(table, arguments, folder):
    frame, arm, y = table.drop(columns=["t", "y"]), table["t"].to_numpy(), table["y"].to_numpy()
    common = by_hand.common_settings(thread_count(None))

    def ours(**settings):
        study = weald.propensity(table, "t", outcome="y", **settings)
        study.balance()
        return study

    def theirs(weights=None):
        covariates = by_hand.Covariates(frame)
        if weights is None:
            weights = by_hand.weights_by_balance(covariates, arm, common | trees, looks)
        return by_hand.balance_table(covariates, arm, weights)

    def our_effect():
        vars(study).pop("_estimated", None)
        return study.effect()

    study = ours()
    (trees, looks), weights = trees_of(study), study.weights
    their_effect = partial(by_hand.doubly_robust, by_hand.Covariates(frame), arm, y, weights, common)
    cells = []
    for contenders in [
        (ours, theirs),
        (partial(ours, given_weights=weights), partial(theirs, weights)),
        (our_effect, their_effect),
    ]:
        seconds, _ = race(dict(enumerate(contenders)), arguments.repeats, long=2)
        cells += [seconds[0], f"{seconds[1] / seconds[0]:.1f}x"]
    return [*cells, race({0: partial(study.report, folder / "study.html")}, 1)[0][0]]


def through_the_command(table, arguments, folder):
    table.to_csv(path := folder / "study.csv", index=False)
    trees, (looks,) = trees_of(weald.propensity(path, "t", outcome="y"))
    commands = [
        ["-m", "weald", "propensity", path, "--treatment", "t", "--outcome", "y"],
        [by_hand.__file__, path, *trees.values(), *looks],
    ]
    runs = [
        partial(subprocess.run, [sys.executable, *map(str, words)], check=True, capture_output=True)
        for words in commands
    ]
    seconds, _ = race(dict(enumerate(runs)), arguments.repeats, long=5)
    return seconds[0], f"{seconds[1] / seconds[0]:.1f}x"


def print_cases(interface, shapes, arguments, folder):
    for shape in shapes:
        n_rows, n_columns, kind, n_arms = shape
        case = f"{n_rows:,} × {n_columns}, {kind}" + f", {n_arms} arms" * (n_arms > 2)
        if wanted(f"{interface.__name__} {case}", arguments):
            print_row(case, *interface(simulated(*shape), arguments, folder))


def run(arguments):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kind in ("binary", "numbers"):  # Kernels are compiled or loaded for each type of float.
            study = weald.propensity(simulated(50_000, 4, kind, 2), "t", outcome="y", max_estimators=40)
            study.report(folder / "study.html")
        steps = [cell for step in ("study", "table alone", "effect") for cell in (f"{step}, s", "faster by")]
        print_header("rows × covariates", *steps, "report, s")
        print_cases(through_the_function, SHAPES, arguments, folder)
        print()
        print_header("rows × covariates", "command, s", "faster by")
        print_cases(through_the_command, COMMAND_SHAPES, arguments, folder)
