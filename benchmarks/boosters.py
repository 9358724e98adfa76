"""The boosting libraries, each set to do the same work."""

import warnings
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Work:
    trees: int
    leaves: int
    threads: int
    learning_rate: float = 0.1
    min_leaf: int = 20
    bins: int = 255
    l2: float = 1.0


def fit_weald(X, y, work):
    import weald

    model = weald.GradientBoostingClassifier(
        n_estimators=work.trees,
        max_leaf_nodes=work.leaves,
        learning_rate=work.learning_rate,
        min_samples_leaf=work.min_leaf,
        max_bins=work.bins,
        l2_regularization=work.l2,
        n_jobs=work.threads,
    )
    return model.fit(X, y).predict_proba


def fit_lightgbm(X, y, work):
    import lightgbm

    model = lightgbm.LGBMClassifier(
        n_estimators=work.trees,
        num_leaves=work.leaves,
        learning_rate=work.learning_rate,
        min_child_samples=work.min_leaf,
        max_bin=work.bins,
        reg_lambda=work.l2,
        n_jobs=work.threads,
        verbose=-1,
    )
    return model.fit(X, y).predict_proba


def _xgboost_settings(work):
    """It limits a leaf's Hessian, not its rows. A row's is about 0.2."""
    return {
        "n_estimators": work.trees,
        "max_leaves": work.leaves,
        "max_depth": 0,
        "grow_policy": "lossguide",
        "learning_rate": work.learning_rate,
        "min_child_weight": 0.2 * work.min_leaf,
        "max_bin": work.bins,
        "reg_lambda": work.l2,
        "n_jobs": work.threads,
        "tree_method": "hist",
    }


def fit_xgboost(X, y, work):
    import xgboost

    return xgboost.XGBClassifier(**_xgboost_settings(work), enable_categorical=True).fit(X, y).predict_proba


def fit_hessboost(X, y, work):
    from hessboost.sklearn import HessboostClassifier

    return HessboostClassifier(**_xgboost_settings(work)).fit(X, y).predict_proba


def fit_scikit_learn(X, y, work):
    from sklearn.ensemble import HistGradientBoostingClassifier
    from threadpoolctl import threadpool_limits

    def within_its_limit(X):
        """It refuses more than 255 levels, so such a column goes in as its codes."""
        many = [
            name
            for name in getattr(X, "columns", [])
            if hasattr(X[name], "cat") and len(X[name].cat.categories) > 255
        ]
        return X.assign(**{name: X[name].cat.codes for name in many}) if many else X

    model = HistGradientBoostingClassifier(
        max_iter=work.trees,
        max_leaf_nodes=work.leaves,
        learning_rate=work.learning_rate,
        min_samples_leaf=work.min_leaf,
        max_bins=min(255, work.bins),
        l2_regularization=work.l2,
        early_stopping=False,
    )
    with threadpool_limits(work.threads, "openmp"):
        model.fit(within_its_limit(X), y)

    def predict(X):
        with threadpool_limits(work.threads, "openmp"):
            return model.predict_proba(within_its_limit(X))

    return predict


BOOSTERS = {
    "weald": fit_weald,
    "LightGBM": fit_lightgbm,
    "XGBoost": fit_xgboost,
    "scikit-learn": fit_scikit_learn,
    "hessboost": fit_hessboost,
}


def log_loss(y, probabilities):
    return float(-np.mean(np.log(np.maximum(probabilities[np.arange(len(y)), y], 1e-15))))


warnings.filterwarnings("ignore", message="X does not have valid feature names|.*has unseen levels")
