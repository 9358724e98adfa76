"""Effects, their standard errors and their sensitivity."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import weald
from weald.analysis.propensity.sensitivity import extreme_means


def expit(log_odds):
    return 1 / (1 + np.exp(-log_odds))


def observed(n_rows, seed=0):
    """The effect is 2 + `a`; `chance` is the true score."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, n_rows))
    chance = expit(a + 0.5 * np.abs(b) - 0.8)
    t = (rng.random(n_rows) < chance).astype(int)
    y = a + 2 * np.abs(b) + (b > 1) + t * (2 + a) + rng.normal(size=n_rows)
    return pd.DataFrame({"a": a, "b": b, "t": t, "y": y}), chance


@pytest.mark.parametrize("estimand", ["ATE", "ATT", "ATC", "ATO"])
def test_each_estimand_finds_its_own_effect(estimand):
    everyone, p = observed(200_000)
    tilt = {"ATE": None, "ATT": p, "ATC": 1 - p, "ATO": p * (1 - p)}[estimand]

    effect = weald.propensity(observed(8000, 1)[0], "t", outcome="y", estimand=estimand).effect()

    assert effect.method == "doubly robust"
    assert effect.se < 0.05
    assert effect.estimate == pytest.approx(np.average(2 + everyone["a"], weights=tilt), abs=3 * effect.se)


def test_intervals_cover_the_truth_and_are_not_needlessly_wide():
    effects = [weald.propensity(observed(400, seed)[0], "t", outcome="y").effect() for seed in range(60)]

    assert np.mean([effect.ci_low < 2 < effect.ci_high for effect in effects]) >= 0.88
    assert np.mean([effect.se for effect in effects]) < 1.3 * np.std([effect.estimate for effect in effects])


def test_the_outcome_model_rescues_useless_weights():
    effect = weald.propensity(observed(4000)[0], "t", outcome="y", given_weights=np.ones(4000)).effect()

    assert effect.table["estimate"][1] > 3
    assert effect.estimate == pytest.approx(2, abs=0.15)


def test_the_outcome_changes_no_score_and_its_units_no_conclusion():
    data, _ = observed(300)

    plain = weald.propensity(data, "t", outcome="y")
    moved = weald.propensity(data.assign(y=1e9 - 1e3 * data["y"]), "t", outcome="y")

    assert plain.covariates == ["a", "b"]
    assert_array_equal(plain.scores, weald.propensity(data.drop(columns="y"), "t").scores)
    assert moved.effect().estimate == pytest.approx(-1e3 * plain.effect().estimate, rel=1e-6)
    assert moved.effect().se == pytest.approx(1e3 * plain.effect().se, rel=1e-6)


def test_clustered_standard_errors_are_those_of_statsmodels():
    data = observed(600)[0].assign(site=np.arange(600) % 30)
    data["y"] += 3 * data["t"] * np.sin(data["site"])

    study = weald.propensity(data, "t", outcome="y", cluster="site")

    options = {"groups": data["site"], "use_correction": False}
    fit = smf.wls("y ~ t", data, weights=study.weights).fit(cov_type="cluster", cov_kwds=options)
    assert study.effect().table["se"][1] == pytest.approx(fit.bse["t"] * np.sqrt(30 / 29))
    assert study.effect().se > 1.5 * weald.propensity(data, "t", ["a", "b"], outcome="y").effect().se


def test_a_yes_or_no_outcome_has_risks_ratios_and_an_e_value():
    cells = (
        [("drug", "died")] * 30
        + [("drug", "lived")] * 70
        + [("none", "died")] * 10
        + [("none", "lived")] * 90
    )
    data = pd.DataFrame(cells, columns=["t", "y"]).assign(x=np.arange(200) % 2)

    effect = weald.propensity(data, "t", outcome="y", pos_label="drug", outcome_label="died").effect()

    table = effect.table.set_index(["method", "measure"])
    assert_allclose(table.loc["unadjusted", "estimate"], [0.2, 3, 27 / 7])
    assert_allclose(table.loc["doubly robust", "estimate"], [0.2, 3, 27 / 7], rtol=0.05)
    variances = [0.21 / 100 + 0.09 / 100, 1 / 30 + 1 / 10 - 2 / 100, 1 / 30 + 1 / 70 + 1 / 10 + 1 / 90]
    assert_allclose(table.loc["unadjusted", "se"] ** 2, np.array(variances) * 200 / 199)
    assert effect.e_value == pytest.approx(3 + np.sqrt(6), rel=0.05)
    assert all(words in str(effect) for words in ["y = died", "30.0%", "10.0%", "risk ratio", "odds ratio"])


def test_an_arm_without_events_has_a_difference_but_no_ratio():
    data = observed(300)[0].assign(y=lambda rows: (rows["t"] == 1) & (rows["b"] > 0))

    effect = weald.propensity(data, "t", outcome="y").effect()

    assert effect.estimate == pytest.approx(0.5, abs=0.1)
    assert effect.table.query("method == 'weighted'")["estimate"].isna().tolist() == [False, True, True]


def test_missing_outcomes_stay_in_the_score_and_are_allowed_for():
    data, _ = observed(4000)
    is_lost = np.random.default_rng(1).random(4000) < expit(2 * data["a"] - 1)

    study = weald.propensity(data.assign(y=data["y"].mask(is_lost)), "t", outcome="y")

    assert np.all(study.weights > 0)
    assert study.effect().estimate == pytest.approx(2, abs=0.2)
    assert f"missing in {is_lost.sum():,} rows" in str(study.effect())


def test_three_arms_have_an_effect_for_each_pair():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    arm = np.digitize(x + 2 * rng.normal(size=3000), [-1, 1])

    effect = weald.propensity(
        {"x": x, "t": arm, "y": 2 * x + arm**2 + rng.normal(size=3000)}, "t", outcome="y"
    ).effect()

    assert effect.contrasts == [(1, 0), (2, 0), (2, 1)]
    assert_allclose(effect.estimate, [1, 4, 3], atol=0.15)


def test_a_gap_that_103_covariates_explain_vanishes():
    rng = np.random.default_rng(0)
    x = (rng.random((600, 103)) < rng.uniform(0.05, 0.5, 103)).astype(float)
    severity = (x[:, :10] - x[:, :10].mean(axis=0)).sum(axis=1)
    t, y = rng.random((2, 600)) < expit(np.array([severity - 0.7, 1.5 * severity - 1]))

    table = weald.propensity(x, t, outcome=y, estimand="ATT").effect().table

    assert table["ci_low"][0] > 0.15
    assert table["ci_low"][2] < 0 < table["ci_high"][2]


@given(st.integers(0, 10**6), st.floats(1, 5))
def test_bounds_are_the_extremes_over_every_corner(seed, factor):
    rng = np.random.default_rng(seed)
    y, weights = np.sort(rng.normal(size=7)), rng.random(7)

    means = [
        np.average(y, weights=weights * corner)
        for corner in itertools.product([factor, 1 / factor], repeat=7)
    ]

    assert_allclose(extreme_means(y, weights, factor), [min(means), max(means)])


def test_sensitivity_refits_without_each_covariate():
    data, _ = observed(500)
    study = weald.propensity(data, "t", outcome="y", estimand="ATT")
    without = weald.propensity(data, "t", ["b"], outcome="y", estimand="ATT")

    sensitivity = study.sensitivity([1, 2])

    row, weighted = sensitivity.covariates.iloc[0], study.effect().table["estimate"][1]
    factors = (study.weights / without.weights)[data["t"] == 0]
    assert row["effect_without"] == pytest.approx(without.effect().table["estimate"][1])
    assert row["correlation"] == pytest.approx(np.corrcoef(factors, data["y"][data["t"] == 0])[0, 1])
    assert row["low"] < weighted < row["high"]
    assert_allclose(sensitivity.bounds.iloc[0], [1, weighted, weighted])
    ratio = np.exp(0.91 * study.effect().ci_low / data["y"].std())
    assert sensitivity.e_value_interval == pytest.approx(ratio + np.sqrt(ratio * (ratio - 1)))
    assert "break-even" in str(study.sensitivity())
