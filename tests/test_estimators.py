"""The attributes and methods that only the scikit-learn adapters have."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import tree
from sklearn.exceptions import NotFittedError

import weald

X = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
Y = X[:, 2] + X[:, 0] ** 2
LABELS = np.array(["low", "mid", "top"])[np.digitize(Y, [0, 1.5])]


def test_feature_importances_are_those_of_scikit_learn():
    ours = weald.DecisionTreeRegressor(max_depth=3, prune=None, min_samples_leaf=5).fit(X, Y)
    theirs = tree.DecisionTreeRegressor(max_depth=3, min_samples_leaf=5).fit(X, Y)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)


@pytest.mark.parametrize("y", [LABELS, LABELS == "mid"])
def test_each_stage_is_the_fit_with_so_many_rounds(y):
    fits = [weald.GradientBoostingClassifier(preset="classic", n_estimators=n).fit(X, y) for n in (1, 2, 3)]
    stages = zip(fits[-1].staged_predict_proba(X), fits[-1].staged_predict(X), fits, strict=True)
    for probabilities, classes, fit in stages:
        assert_allclose(probabilities, fit.predict_proba(X), rtol=1e-12)
        assert_array_equal(classes, fit.predict(X))


@pytest.mark.parametrize(
    ("forest", "y", "attribute", "method"),
    [
        (weald.RandomForestRegressor, Y, "oob_prediction_", "predict"),
        (weald.RandomForestClassifier, LABELS, "oob_decision_function_", "predict_proba"),
    ],
)
def test_a_lone_tree_predicts_out_of_bag_for_the_third_of_the_rows_that_it_never_saw(
    forest, y, attribute, method
):
    fit = forest(n_estimators=1).fit(X, y)
    out_of_bag, predicted = getattr(fit, attribute), getattr(fit, method)(X)
    is_unseen = ~np.isnan(out_of_bag.reshape(len(X), -1)[:, 0])
    assert is_unseen.mean() == pytest.approx(np.exp(-1), abs=0.08)
    assert_allclose(out_of_bag[is_unseen], predicted[is_unseen])


@pytest.mark.parametrize("attribute", ["feature_importances_", "n_estimators_", "classes_"])
def test_what_is_learned_needs_a_fit(attribute):
    with pytest.raises(NotFittedError):
        getattr(weald.GradientBoostingClassifier(), attribute)
