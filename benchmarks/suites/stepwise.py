"""Forward selection among 100 columns on 400 rows, against the same search as a loop over statsmodels."""

import warnings
from functools import partial

import numpy as np
import statsmodels.api as sm

import weald
from benchmarks.harness import print_header, print_row, race, wanted

N_ROWS, N_COLUMNS, N_REAL, P_ENTER = 400, 100, 20, 0.1
CASES = {
    "synthetic, logistic, normal columns": ("binomial", False),
    "synthetic, logistic, 0/1 columns": ("binomial", True),
    "synthetic, Poisson, normal columns": ("poisson", False),
    "synthetic, linear, normal columns": ("gaussian", False),
}
PEERS = {"binomial": sm.Logit, "poisson": sm.Poisson, "gaussian": sm.OLS}


def simulate(family, are_indicators):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, N_COLUMNS))
    if are_indicators:
        X = (rng.uniform(0, 1.4, N_COLUMNS) < X) * 1.0
    score = ((X - X.mean(axis=0)) / X.std(axis=0))[:, :N_REAL] @ rng.normal(0, 0.4, N_REAL)
    outcomes = {
        "binomial": rng.logistic(size=N_ROWS) < score,
        "poisson": rng.poisson(np.exp(score / 3)),
        "gaussian": score + rng.normal(size=N_ROWS),
    }
    return X, outcomes[family] * 1.0


def with_weald(X, y, family):
    steps = weald.glm(X, y, family=family, select="forward", p_enter=P_ENTER).to_dict()["steps"]
    return [int(step["predictor"].removeprefix("x")) for step in steps]


def with_statsmodels(X, y, family):
    chosen, left = [], list(range(N_COLUMNS))
    while left:
        models = (PEERS[family](y, np.column_stack([np.ones(len(y)), X[:, [*chosen, j]]])) for j in left)
        p_values = [model.fit(disp=0).pvalues[-1] for model in models]
        if min(p_values) >= P_ENTER:
            break
        chosen.append(left.pop(np.argmin(p_values)))
    return chosen


def run(arguments):
    warnings.simplefilter("ignore")
    print_header("case", "steps", "same steps", "weald, s", "statsmodels, s", "ratio")
    for case, (family, are_indicators) in CASES.items():
        if wanted(case, arguments):
            problem = (*simulate(family, are_indicators), family)
            contenders = {"weald": partial(with_weald, *problem), "peer": partial(with_statsmodels, *problem)}
            seconds, steps = race(contenders, arguments.repeats)
            same = "yes" if steps["weald"] == steps["peer"] else "no"
            print_row(case, len(steps["weald"]), same, *seconds.values(), seconds["peer"] / seconds["weald"])
