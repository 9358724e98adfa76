"""The rows that a learner takes."""

from dataclasses import dataclass

import numpy as np

from weald.arrays import Floats, Ints
from weald.data.predictors import Predictors
from weald.data.schema import Outcome


@dataclass(frozen=True)
class Dataset:
    """Predictors and a coded outcome, with no gap in `y` and no zero in `weight`.

    `weight` is None when all are equal, and otherwise has mean 1. `offset` includes the log of any exposure.
    `groups` and `cluster` are codes from 0. `source_rows` are the rows' positions in the user's table.
    """

    predictors: Predictors
    outcome: Outcome
    y: Floats
    source_rows: Ints
    weight: Floats | None = None
    offset: Floats | None = None
    event: Floats | None = None
    groups: Ints | None = None
    cluster: Ints | None = None

    def __len__(self) -> int:
        return len(self.y)

    def weights(self) -> Floats:
        return np.ones(len(self)) if self.weight is None else self.weight

    def take(self, rows: Ints) -> "Dataset":
        return Dataset(
            self.predictors.take(rows),
            self.outcome,
            self.y[rows],
            self.source_rows[rows],
            None if self.weight is None else relative(self.weight[rows]),
            None if self.offset is None else self.offset[rows],
            None if self.event is None else self.event[rows],
            None if self.groups is None else self.groups[rows],
            None if self.cluster is None else self.cluster[rows],
        )


def relative(weight: Floats) -> Floats | None:
    """Positive weights scaled to mean 1, or None if they are all the same."""
    if len(weight) == 0 or weight.min() == weight.max():
        return None
    weight = weight / weight.max()
    return weight / weight.mean()
