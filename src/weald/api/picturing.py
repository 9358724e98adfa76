"""Pictures and the report of a fitted model."""

from weald.api.predicting import Predicting
from weald.model.fitted import D, P


class Picturing(Predicting[P, D]):
    pass
