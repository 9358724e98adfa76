"""The two simulations of Schonlau's paper on Stata's boost (2005, Stata Journal 5(3), 330-354).

    python examples/simulations.py

The paper reports one draw of each. Stata's random numbers cannot be repeated, and a single extreme row can
decide the first one's R², so this prints medians over several draws. As in the paper, the second half of
the rows both chooses the number of trees and scores the models, which flatters boosting a little.
"""

from statistics import median

import numpy as np

import weald

PAPER = {
    "linear regression, R2": 0.213,
    "boosting, R2": 0.938,
    "logistic regression, accuracy": 0.520,
    "backward selection, accuracy": 0.541,
    "boosting, accuracy": 0.760,
}
STATA = {"preset": "stata", "validation": 0.5}


def gaussian(seed):
    """Three of four columns matter, two of them nonlinearly."""
    rng = np.random.default_rng(seed)
    X = rng.random((2000, 4))
    signal = 30 * (X[:, 0] - 0.5) ** 2 + 2 / np.sqrt(X[:, 1]) + X[:, 2]
    y = signal + rng.random(2000) * signal.std(ddof=1) / 2
    linear = weald.glm(X, y, test=0.5, shuffle=False)
    boosted = weald.boost(X, y, max_leaf_nodes=2, max_estimators=4000, **STATA)
    return {"linear regression, R2": linear.evaluate().r2, "boosting, R2": boosted.validation_r2}


def logistic(seed):
    """Four of fifty columns matter, through ten bumps along a diagonal and one step."""
    rng = np.random.default_rng(seed)
    X = rng.random((4000, 50))
    bumps = sum(1 / (0.1 + ((X[:, :3] - j / 10) ** 2).sum(axis=1)) for j in range(1, 11))
    signal = np.round(bumps - 100 * (X[:, 3] > 0.95) - 35)
    y = rng.logistic(size=4000) < signal + rng.random(4000) * signal.std(ddof=1)
    fits = {
        "logistic regression": weald.glm(X[:2000], y[:2000]),
        "backward selection": weald.glm(X[:2000], y[:2000], p_remove=0.15),
        "boosting": weald.boost(X, y, learning_rate=0.1, max_estimators=500, **STATA),
    }
    return {f"{name}, accuracy": fit.evaluate(X[2000:], y=y[2000:]).accuracy for name, fit in fits.items()}


def medians(simulation, n_seeds):
    draws = [simulation(seed) for seed in range(n_seeds)]
    return {name: median(draw[name] for draw in draws) for name in draws[0]}


def main():
    print(f"{'On the held-out half':<32}{'weald':>7}{'paper':>7}")
    for name, value in (medians(gaussian, 25) | medians(logistic, 5)).items():
        print(f"{name:<32}{value:>7.3f}{PAPER[name]:>7.3f}")


if __name__ == "__main__":
    main()
