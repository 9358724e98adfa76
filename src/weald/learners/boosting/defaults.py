"""The default settings, from broad facts about the data."""

from typing import Any

from weald.data.dataset import Dataset
from weald.learners.losses.base import Loss
from weald.settings.boosting import BoostSettings


def data_defaults(settings: BoostSettings, data: Dataset, loss: Loss) -> dict[str, Any]:
    n_rows = len(data)
    return {
        "learning_rate": 0.03 if n_rows < 10_000 else 0.1,
        "max_leaf_nodes": 8 if n_rows < 2_000 else 31,
        "min_samples_leaf": max(1, min(10, n_rows // 50)),
        "subsample": 0.7 if n_rows < 10_000 else 1.0,
        "max_features": 0.5,
        "l2_regularization": 1.0,
        "method": "newton",
        "missing": "learn",
        "sampling": "uniform",
        "category_penalty": 1.0,
        "split_noise": 0.0,
        "max_estimators": 3_000,
        "patience": 50,
        "refit": True,
        "shuffle": True,
    }
