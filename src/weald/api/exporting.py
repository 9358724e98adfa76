"""A fitted model in other programs' formats."""

from weald.api.predicting import Predicting
from weald.model.fitted import D, P


class Exporting(Predicting[P, D]):
    pass
