"""Which columns a predictor reads."""

import numpy as np

from weald.engine.trees import LEAF
from weald.model.ensemble import Ensemble
from weald.model.linear import LinearModel
from weald.model.predictor import Predictor


def used_columns(predictor: Predictor) -> list[int]:
    if isinstance(predictor, LinearModel):
        return sorted(effect.column for effect in predictor.effects)
    assert isinstance(predictor, Ensemble)
    column = predictor.trees.column
    return np.flatnonzero(np.bincount(column[column != LEAF])).tolist()
