"""Bias and coverage of the propensity study's intervals, on simulated data with a known effect.

The same index drives treatment and outcome, so confounding is strong. The nonlinear truth has a wave, a step
and a kinked product, none of which is a column of the outcome regression. `--repeats R` multiplies the
number of data sets by R / 3.
"""

import itertools

import numpy as np

import weald
from benchmarks.harness import print_header, print_row, wanted

DATA_SETS_BY_ROWS = {500: 400, 2_000: 150, 5_000: 100}
SD_OF_LOG_ODDS = {"good": 0.7, "moderate": 1.4}


def population(truth, overlap, n_rows, rng):
    """Covariates, each row's chance of treatment, its mean outcome untreated, and its effect."""
    x = rng.standard_normal((6, n_rows))
    x[1] = 0.4 * x[0] + np.sqrt(1 - 0.4**2) * x[1]
    x[4], x[5] = x[4] > 0, np.exp(x[5] / 2)
    if truth == "linear":
        index = (x[0] + 0.7 * x[1] - 0.7 * x[2] + x[4] - 0.5) / 1.67
        baseline = 1.5 * index + 0.5 * x[3] + 0.5 * x[5]
    else:
        bends = 0.5 * x[0] ** 2 + np.sin(2 * x[1]) + (x[2] > 0.5) + 0.7 * x[3] * np.maximum(x[0], 0)
        index = (bends + 0.5 * x[0] + x[4] - 1.31) / 1.42
        baseline = 1.5 * index + 0.5 * x[1] * x[2] + np.log(x[5])
    chance = 1 / (1 + np.exp(0.4 - SD_OF_LOG_ODDS[overlap] * index))
    return x, chance, baseline, 1 + 0.5 * x[0]


def true_effect(truth, overlap, estimand):
    _, chance, _, effect = population(truth, overlap, 1_000_000, np.random.default_rng(0))
    return np.average(effect, weights=chance if estimand == "ATT" else None)


def draw(truth, overlap, n_rows, seed):
    rng = np.random.default_rng(seed)
    x, chance, baseline, effect = population(truth, overlap, n_rows, rng)
    treated = rng.random(n_rows) < chance
    y = baseline + treated * effect + rng.standard_normal(n_rows)
    return {f"x{j}": column for j, column in enumerate(x)} | {"treated": treated, "y": y}


def draw_like_the_lecture(seed):
    """600 rows of 103 mostly binary covariates, ten of which confound a yes/no outcome. The effect is 0."""
    rng = np.random.default_rng(seed)
    x = (rng.random((103, 600)) < rng.uniform(0.05, 0.5, (103, 1))).astype(float)
    x[-3:] = rng.poisson(2, (3, 600))
    severity = (x[:10] - x[:10].mean(axis=1, keepdims=True)).sum(axis=0)
    treated, y = rng.logistic(size=(2, 600)) < [severity - 0.7, 1.5 * severity - 1]
    return {f"x{j}": column for j, column in enumerate(x)} | {"treated": treated, "y": y}


def intervals(data, estimand):
    """The estimate and the ends of its interval: unadjusted, weighted and doubly robust."""
    table = weald.propensity(data, "treated", outcome="y", estimand=estimand, n_jobs=1).effect().table
    return table["estimate", "ci_low", "ci_high"][:3].to_numpy()


def report(name, n_rows, errors):
    error, low, high = np.moveaxis(errors, 2, 0)
    bias = [f"{value:z.3f}" for value in error.mean(axis=0)]
    covers = [f"{share:.1%}" for share in ((low <= 0) & (high >= 0)).mean(axis=0)]
    spread, half_width = f"{error[:, 2].std():.3f}", f"{np.mean(high - low, axis=0)[2] / 2:.3f}"
    print_row(name, n_rows, len(errors), *bias[:2], covers[1], bias[2], spread, half_width, covers[2])


def run(arguments):
    print_header(
        "truth, overlap, estimand", "rows", "data sets", "unadjusted bias", "weighted bias", "covers",
        "doubly robust bias", "SD", "half width", "covers",
    )  # fmt: skip
    scenarios = itertools.product(["linear", "nonlinear"], SD_OF_LOG_ODDS, ["ATE", "ATT"])
    for number, (truth, overlap, estimand) in enumerate(scenarios):
        name = f"{truth}, {overlap}, {estimand}"
        for n_rows, usual in DATA_SETS_BY_ROWS.items():
            if wanted(f"{name}, {n_rows} rows", arguments):
                seeds = [(number, n_rows, k) for k in range(usual * arguments.repeats // 3)]
                results = [intervals(draw(truth, overlap, n_rows, seed), estimand) for seed in seeds]
                report(name, n_rows, np.array(results) - true_effect(truth, overlap, estimand))
    if wanted("lecture", arguments):
        seeds = [(103, k) for k in range(100 * arguments.repeats // 3)]
        results = [intervals(draw_like_the_lecture(seed), "ATT") for seed in seeds]
        report("the lecture's shape, ATT", 600, np.array(results))
