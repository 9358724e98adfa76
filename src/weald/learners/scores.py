"""A model's scores for rows that may be in pieces."""

from weald.arrays import Floats
from weald.data.pieces import for_each_row
from weald.data.predictors import Predictors
from weald.data.remote import piecewise
from weald.model.predictor import Predictor, with_offset


def raw_scores(model: Predictor, predictors: Predictors, offset: Floats | None, n_threads: int) -> Floats:
    """On the link scale, with the offset. They are remote if the rows' other values are."""
    return piecewise(with_offset, for_each_row(predictors, model.raw, n_threads), offset)
