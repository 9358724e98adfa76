"""Scoring a fitted model on data."""

from weald.api.predicting import Predicting
from weald.model.fitted import D, P


class Judging(Predicting[P, D]):
    pass
