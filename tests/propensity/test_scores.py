"""Score models, and the weights that they give."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import weald
from support import shared, shared_json

TWO_ARM_CASES = [
    f"{name}_{estimand}" for name in ("lalonde", "lindner", "cattaneo") for estimand in ("ate", "att")
]
TWO_ARM_CASES += ["nhefs_ate", "rhc_ate"]


def confounded(n_rows=600, n_arms=2, seed=0):
    rng = np.random.default_rng(seed)
    a, b, kind = rng.normal(size=n_rows), rng.normal(size=n_rows), rng.integers(3, size=n_rows)
    logits = (
        np.outer(0.7 * a + 0.5 * (kind == 1), np.linspace(0, 1, n_arms))
        + np.outer(b, np.arange(n_arms) == 1) / 2
    )
    arm = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return pd.DataFrame({"a": a, "b": b, "kind": np.array(["p", "q", "r"])[kind], "t": arm})


def reference_study(case, **settings):
    expected = shared_json(f"reference/twang/{case}.json")
    data = pd.read_csv(shared(f"data/{expected['data']}"))
    if case.startswith("aod"):
        roles = {"treatment": "treat", "outcome": "suf12", "pos_label": "community"}
    else:
        roles = {name: expected[name] for name in ("treatment", "outcome", "categorical")} | {
            "x": expected["covariates"]
        }
    study = weald.propensity(data, estimand=expected["estimand"], **roles, **settings)
    return study, expected, pd.read_csv(shared(f"reference/twang/{case}.csv"))


@pytest.mark.parametrize("stop", ["es.mean", "ks.max"])
@pytest.mark.parametrize("case", ["lalonde_att_depth2", "lalonde_ate", "lindner_att", "nhefs_ate"])
def test_the_preset_finds_the_rounds_scores_and_effects_of_twang(case, stop):
    trees = {"max_leaf_nodes": 3, "max_estimators": 5000} if case.endswith("depth2") else {}
    study, expected, rows = reference_study(case, preset="twang", stop=stop, **trees)

    result, weighted = expected["results"][stop], study.effect().table.iloc[1]
    assert study.n_estimators == result["best_iteration"]
    assert_allclose(study.scores, rows[f"ps_{stop}"], rtol=1e-7)
    assert_allclose(study.weights, rows[f"w_{stop}"], rtol=1e-7)
    assert_allclose(
        [weighted["estimate"], weighted["se"]], [result["effect"]["estimate"], result["effect"]["se"]], 1e-7
    )


@pytest.mark.parametrize("case", ["aod_ate", "aod_att"])
def test_the_preset_weights_three_arms_as_twang_does(case):
    study, expected, rows = reference_study(case, preset="twang", max_estimators=3000)

    assert study.n_estimators == [model["es.mean"]["best_iteration"] for model in expected["models"].values()]
    assert_allclose(study.weights, rows["w_es.mean"], rtol=1e-7)
    weighted = study.effect().table.query("method == 'weighted'")[:2]
    coefficients = pd.DataFrame(expected["results"]["es.mean"]["coefficients"][1:])
    assert_allclose(weighted[["estimate", "se"]].abs(), coefficients[["estimate", "se"]], rtol=1e-7)


@pytest.mark.parametrize("case", [*TWO_ARM_CASES, "aod_ate", "aod_att"])
def test_the_defaults_balance_better_than_twang_with_nearly_its_effective_size(case):
    study, _, rows = reference_study(case)
    twang, _, _ = reference_study(case, given_weights=rows["w_es.mean"].to_numpy())

    assert study.overview()["mean_smd"][1] <= twang.overview()["mean_smd"][1]
    for arm, size in twang.effective_sizes.items():
        assert study.effective_sizes[arm] >= 0.85 * size


@pytest.mark.parametrize("estimand", ["ATE", "ATT", "ATC", "ATO"])
def test_weights_follow_from_the_scores(estimand):
    data = confounded()
    sampling = np.tile([0.5, 1.5], 300)

    study = weald.propensity(data, "t", estimand=estimand, weights=sampling)

    p = study.scores
    tilt = {"ATE": 1, "ATT": p, "ATC": 1 - p, "ATO": p * (1 - p)}[estimand]
    assert_allclose(study.weights, sampling * tilt / np.where(data["t"], p, 1 - p))
    assert study.overview()["mean_smd"][1] < study.overview()["mean_smd"][0] / 5


@pytest.mark.parametrize("learner", ["boost", "logistic", "forest"])
@pytest.mark.parametrize("estimand", ["ATE", "ATT", "ATO"])
def test_three_arms_have_a_score_each_and_are_compared_in_pairs(estimand, learner):
    data = confounded(900, n_arms=3)

    study = weald.propensity(data, "t", estimand=estimand, pos_label=2, learner=learner)

    p = study.scores
    tilt = {"ATE": 1, "ATT": p[:, 2], "ATO": 1 / (1 / p).sum(axis=1)}[estimand]
    assert_allclose(p.sum(axis=1), 1)
    assert_allclose(study.weights, tilt / p[np.arange(900), data["t"]])
    assert len(study.balance()) == 5 * (2 if estimand == "ATT" else 3)
    assert study.overview()["mean_smd"][1] < study.overview()["mean_smd"][0] / 2


@pytest.mark.parametrize("stop", ["es.mean", "es.max", "ks.mean", "ks.max"])
def test_the_round_chosen_is_the_best_of_a_path_that_ends_soon_after(stop):
    data, column = confounded(), {"es": "{}_smd", "ks": "{}_ks"}[stop[:2]].format(stop[3:])

    study = weald.propensity(data, "t", stop=stop, calibrate=0)
    fixed = weald.propensity(data, "t", n_estimators=study.n_estimators)

    (search,) = study._findings.periods[0].scores.searches
    reached = study.overview()[column][1]
    assert reached == pytest.approx(search.criterion[search.rounds == search.chosen].item())
    assert reached - search.criterion.min() <= max(0.02 * reached, 0.0005)
    assert search.chosen < search.rounds[-1] < 2000
    assert_allclose(fixed.scores, study.scores)


def test_calibration_keeps_to_its_budget():
    data = confounded()

    plain, calibrated = (
        weald.propensity(data, "t", calibrate=share).overview().iloc[1] for share in (0, 0.02)
    )

    assert calibrated["mean_smd"] < plain["mean_smd"]
    assert calibrated["ess_treated"] >= 0.98 * plain["ess_treated"]
    assert calibrated["ess_control"] >= 0.98 * plain["ess_control"]


def test_logistic_scores_are_those_of_statsmodels_and_balance_exactly_under_overlap_weights():
    data = confounded()

    study = weald.propensity(data, "t", learner="logistic", estimand="ATO")

    columns = sm.add_constant(pd.get_dummies(data.drop(columns="t"), drop_first=True, dtype=float))
    assert_allclose(study.scores, sm.Logit(data["t"], columns).fit(disp=0).predict(), rtol=1e-6)
    assert_allclose(study.balance()["smd_after"], 0, atol=1e-6)


def test_learners_are_compared_in_one_table_and_the_first_makes_the_weights():
    data, learners = confounded(), ["stepwise", "boost", "forest", "logistic"]

    study = weald.propensity(data, "t", learner=learners)

    assert list(study.overview()["weighting"]) == ["unweighted", *learners]
    assert_array_equal(study.weights, weald.propensity(data, "t", learner="stepwise").weights)
    assert study.overview()["mean_smd"][2] == weald.propensity(data, "t").overview()["mean_smd"][1]


def test_threads_change_nothing():
    data = confounded(20_000, n_arms=3).assign(y=lambda rows: rows["a"] + (rows["b"] > 1) * rows.index % 2)

    one, three = (weald.propensity(data, "t", outcome="y", max_estimators=20, n_jobs=n) for n in (1, 3))

    assert one.to_dict()["balance"] == three.to_dict()["balance"]
    assert one.effect().to_dict() == three.effect().to_dict()
    assert any("still improving" in note for note in one.notes)


def test_stabilising_trimming_and_capping_are_done_and_reported():
    data = confounded()
    p, treated = np.linspace(0.01, 0.99, 600), data["t"] == 1
    plain = 1 / np.where(treated, p, 1 - p)

    stable, trimmed, capped = (
        weald.propensity(data, "t", given_scores=p, **setting)
        for setting in ({"stabilize": True}, {"trim": 0.1}, {"truncate": 0.9})
    )

    assert_allclose(stable.weights, plain * np.where(treated, treated.mean(), 1 - treated.mean()))
    assert_allclose(trimmed.weights, plain * (np.abs(p - 0.5) <= 0.4))
    assert_allclose(capped.weights[treated], np.minimum(plain, np.quantile(plain[treated], 0.9))[treated])
    assert "stabilised" in str(stable)
    assert f"trimmed {np.sum(np.abs(p - 0.5) > 0.4)} rows" in str(trimmed)
    assert f"capped {np.sum(capped.weights < 0.999999 * plain)} weights" in str(capped)
