"""A propensity study as one would write it with LightGBM, pandas, SciPy and NumPy.

It does less than weald: no calibration, no p-values, no check of overlap, and no regression under the trees.
Run as a script on a CSV file with the columns t and y, it is the peer of `weald propensity`.
"""

import itertools
import sys

import lightgbm
import numpy as np
import pandas as pd
from scipy import sparse


class Covariates:
    """The numbers, with 0 for a gap, and a sparse 0/1 column for each level and each number's gaps."""

    def __init__(self, frame):
        self.frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category")).copy()
        self.raw = self.frame.select_dtypes("number").to_numpy(float)
        gaps = np.isnan(self.raw)
        self.gappy = np.flatnonzero(gaps.any(axis=0))
        self.numbers = np.where(gaps, 0, self.raw) if len(self.gappy) else self.raw
        ones, starts = np.ones(len(frame)), np.arange(len(frame) + 1)
        levels = [
            sparse.csr_array((ones, column.cat.codes, starts))
            for _, column in self.frame.select_dtypes("category").items()
        ]
        self.flags = sparse.hstack([sparse.csr_array(gaps[:, self.gappy]), *levels], "csc", float).T

    def means(self, groups, numbers=None):
        """(groups, terms), from weights that are (groups, rows)."""
        flags = (self.flags @ groups.T).T
        sums = np.hstack([groups @ (self.numbers if numbers is None else numbers), flags])
        present = np.repeat(groups.sum(axis=1, keepdims=True), sums.shape[1], axis=1)
        present[:, self.gappy] -= flags[:, : len(self.gappy)]
        return sums / present

    def sds(self, groups):
        return np.sqrt(self.means(groups, self.numbers**2) - self.means(groups) ** 2)


def balance_table(covariates, arm, weights):
    """Means, SDs, SMDs and KS statistics of each pair of arms, before and after weighting."""
    n_arms = arm.max() + 1
    members = arm == np.arange(n_arms)[:, None]
    groups = np.vstack([members, members * weights])
    means, sds, yardstick = (
        covariates.means(groups),
        covariates.sds(groups),
        covariates.sds(np.ones((1, len(arm)))),
    )
    pairs = [(a + k, b + k) for k in (0, n_arms) for a, b in itertools.combinations(range(n_arms), 2)]
    ks = np.abs([means[a] - means[b] for a, b in pairs])
    for j, values in enumerate(covariates.raw.T):
        if not ((values == 0) | (values == 1)).all():
            rows = np.flatnonzero(~np.isnan(values))
            order = rows[np.argsort(values[rows])]
            below = groups.take(order, axis=1).cumsum(axis=1)
            below = below.compress(np.diff(values[order], append=np.inf) > 0, axis=1) / below[:, -1:]
            ks[:, j] = [np.abs(below[a] - below[b]).max() for a, b in pairs]
    smd = np.array([means[b] - means[a] for a, b in pairs]) / yardstick
    return pd.DataFrame(np.vstack([means, sds, smd, ks]).T)


def weights_by_balance(covariates, arm, trees, looks):
    """ATE weights from the best balanced of the rounds in `looks`, a list for each arm that is boosted."""
    n_arms, yardstick = arm.max() + 1, covariates.sds(np.ones((1, len(arm))))[0]
    rows, chances = lightgbm.Dataset(covariates.frame, np.zeros(len(arm)), params=trees).construct(), []
    for own, rounds in zip(range(n_arms) if n_arms > 2 else [1], looks, strict=True):
        is_own, least, seen = arm == own, np.inf, []
        booster = lightgbm.Booster(trees | {"objective": "binary"}, rows.set_label(is_own))
        for before, after in itertools.pairwise(rounds):
            for _ in range(after - before):
                booster.update()
            booster.eval_train(lambda chance, _, seen=seen: seen.append(chance) or ("", 0, False))
            chance = seen.pop()
            others = ~is_own / (1 - chance) if n_arms == 2 else np.ones(len(arm))
            first, second = covariates.means(np.array([is_own / chance, others]))
            if (imbalance := np.nanmean(np.abs(first - second) / yardstick)) < least:
                least, best = imbalance, chance.copy()
        chances.append(best)
    return 1 / np.choose(arm, chances if n_arms > 2 else [1 - chances[0], chances[0]])


def doubly_robust(covariates, arm, y, weights, common):
    """Each arm's mean and its SE, from trees that are cross-fitted with weald's folds, rate and leaves."""
    n_folds, rate, leaves = (5, 0.15, 5) if len(y) < 100_000 else (2, 0.3, 16)
    trees = common | {"learning_rate": rate, "num_leaves": leaves, "max_bin": 63, "metric": "l2"}
    frame, fold = covariates.frame.assign(arm=arm), np.arange(len(y)) % n_folds
    folds = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(n_folds)]
    stop = lightgbm.early_stopping(20, verbose=False)
    fits = lightgbm.cv(trees, lightgbm.Dataset(frame, y), 500, folds, callbacks=[stop], return_cvbooster=True)
    predicted = np.empty((arm.max() + 1, len(y)))
    for booster, (_, own) in zip(fits["cvbooster"].boosters, folds, strict=True):
        for each in range(len(predicted)):
            rows = frame.iloc[own].assign(arm=each)
            predicted[each, own] = booster.predict(rows, num_threads=common["num_threads"])
    scores = predicted + weights * (arm == np.arange(len(predicted))[:, None]) * (y - predicted)
    return scores.mean(axis=1), scores.std(axis=1) / np.sqrt(len(y))


def common_settings(n_threads):
    return {"min_data_in_leaf": 10, "metric": "None", "verbose": -1, "num_threads": n_threads}


if __name__ == "__main__":
    path, rate, leaves, *looks = sys.argv[1:]
    table, common = pd.read_csv(path, engine="pyarrow"), common_settings(0)
    arm, y = table.pop("t").to_numpy(), table.pop("y").to_numpy()
    covariates, trees = Covariates(table), common | {"learning_rate": rate, "num_leaves": leaves}
    weights = weights_by_balance(covariates, arm, trees, [list(map(int, looks))])
    print(balance_table(covariates, arm, weights), doubly_robust(covariates, arm, y, weights, common))
