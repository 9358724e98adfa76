"""Asking a fitted model what it learned."""

from weald.api.predicting import Predicting
from weald.model.fitted import D, P


class Explaining(Predicting[P, D]):
    pass
