"""Treatments over time."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import weald

WIDE = {"treatment": ["t1", "t2"], "time_varying": [["l1"], ["l2"]], "outcome": "y"}


def histories(n_rows):
    """The first treatment lowers `l2`, which prompts the second: always against never is 1 + 1 - 0.5."""
    rng = np.random.default_rng(0)
    age, l1 = rng.normal(size=(2, n_rows))
    t1 = (rng.logistic(size=n_rows) < 0.6 * l1 + 0.3 * age).astype(int)
    l2 = 0.5 * l1 - 0.5 * t1 + rng.normal(size=n_rows)
    t2 = (rng.logistic(size=n_rows) < 0.6 * l2 + t1 - 0.5).astype(int)
    y = t1 + t2 + l2 + 0.5 * age + rng.normal(size=n_rows)
    return pd.DataFrame({"age": age, "l1": l1, "t1": t1, "l2": l2, "t2": t2, "y": y})


def test_confounding_that_the_treatment_itself_moves_is_removed():
    data = histories(6000)

    study = weald.propensity(data, **WIDE)

    effect = study.effect()
    fit = smf.wls("y ~ t1 + t2", data, weights=study.weights).fit(cov_type="HC0").t_test("t1 + t2")
    assert (effect.method, study.covariates) == ("weighted", ["age", "l1", "t1", "l2"])
    assert_allclose([effect.estimate, effect.se], [fit.effect.item(), fit.sd.item() * np.sqrt(6000 / 5999)])
    assert effect.table["estimate"][0] > 2.2
    assert effect.estimate == pytest.approx(1.5, abs=3 * effect.se)
    assert list(study.balance()["treatment"]) == ["t1"] * 2 + ["t2"] * 4


def test_the_weight_is_the_product_over_periods():
    data = histories(500)

    stable, plain = (weald.propensity(data, **WIDE, stabilize=choice) for choice in ("auto", False))

    chances = np.where(data[["t1", "t2"]], plain.scores, 1 - plain.scores).prod(axis=1)
    assert_allclose(plain.weights, 1 / chances)
    assert_allclose(stable.weights, data.groupby(["t1", "t2"])["y"].transform("size") / 500 / chances)


def test_a_long_table_in_any_order_gives_what_the_wide_one_does():
    data = histories(500)
    long = pd.wide_to_long(data.reset_index(), ["l", "t"], "index", "visit").reset_index()
    long = long.sample(frac=1, random_state=0)

    wide = weald.propensity(data, **WIDE)
    study = weald.propensity(long, "t", outcome="y", subject="index", time="visit")

    assert study.covariates == ["age", "l[1]", "t[1]", "l[2]"]
    assert_allclose(study.weights, wide.weights[long["index"]])
    assert_allclose(study.scores, wide.scores[long["index"], long["visit"] - 1])
    assert study.effect().estimate == pytest.approx(wide.effect().estimate)
    with pytest.raises(weald.DataError, match="exactly one row at each of the 2 times"):
        weald.propensity(long[1:], "t", outcome="y", subject="index", time="visit")
    with pytest.raises(weald.DataError, match="time is the same in every row"):
        weald.propensity(long.query("visit == 1"), "t", subject="index", time="visit")
