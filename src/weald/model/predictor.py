"""What every fitted predictor offers."""

from typing import Protocol

from weald.arrays import Floats
from weald.data.predictors import Predictors
from weald.data.schema import Schema
from weald.model.links import Link


class Predictor(Protocol):
    @property
    def link(self) -> Link: ...

    @property
    def n_outputs(self) -> int: ...

    @property
    def used_columns(self) -> list[int]:
        """Those that can change a score, in order."""

    def raw(self, predictors: Predictors, n_threads: int = 1) -> Floats:
        """Scores on the link scale, without any offset: (rows,), or (rows, classes) for three or more."""

    def raw_of_few(self, rows: Floats, schema: Schema) -> Floats:
        """The same, without a moment's overhead, for a handful of C-ordered rows."""

    def validate(self, schema: Schema) -> None:
        """Raise ValueError unless this is safe to predict with. It is called on whatever a file held."""


def with_offset(raw: Floats, offset: Floats | None) -> Floats:
    return raw if offset is None else (raw.T + offset).T
