"""A table whose rows are never all in one memory: in a large file, or on the workers of a cluster.

The outcome and the other roles are fetched whole and go through the usual code, so folds, test rows and
starting values cannot depend on the pieces. The predictors stay where they are, and work is sent to them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from weald.arrays import Ints
from weald.data.matching import encode, for_each_column, matching_names, want_of
from weald.data.predictors import Predictors
from weald.data.schema import Schema
from weald.data.source import Source
from weald.data.table import Library, Table
from weald.runtime.progress import Progress

Result = TypeVar("Result")
Job = Callable[[Table], Result]


class Pieces(ABC):
    """Consecutive runs of rows. Piece k begins at row `starts[k]`, and the last start is the row count."""

    names: list[str]
    starts: Ints
    source: Source
    library: Library = "polars"
    is_on_cluster = False

    @abstractmethod
    def each_column(self, job: Job[Result], names: Sequence[str]) -> list[Result]:
        """Do a job on each named column, given as a table of all its rows."""

    @abstractmethod
    def each_piece(
        self, job_for: Callable[[range], Job[Result] | None], names: Sequence[str]
    ) -> list[Result]:
        """Do `job_for(rows)`, unless it is None, on the named columns of each run of rows in order."""

    def as_table(self) -> Table:
        def fetch(j: int) -> Any:
            return self.each_column(methodcaller("fetch", 0), [self.names[j]])[0]

        return Table(self.names, int(self.starts[-1]), fetch, self.library, source=self.source, pieces=self)


@dataclass(frozen=True)
class PieceMatrix:
    """The predictors of a table in pieces. Indexed like an array, it fetches only what is asked for."""

    pieces: Pieces
    schema: Schema
    dtype: Any

    def __len__(self) -> int:
        return int(self.pieces.starts[-1])

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            _, columns = index
            if isinstance(columns, list):
                return replace(self, schema=Schema([self.schema.variables[j] for j in columns]))
            return self[:, [columns]][:][:, 0]
        asked = np.arange(*index.indices(len(self))) if isinstance(index, slice) else index
        rows, places = np.unique(asked, return_inverse=True)
        none = np.zeros((0, len(self.schema)), self.dtype)
        return np.concatenate([none, *self.each(_values, rows, 1)])[places]

    def each(
        self, work: Callable[..., Result], rows: Ints | None, n_threads: int, *per_row: Any
    ) -> list[Result]:
        """As `Predictors.by_piece`, for some rising `rows` or for all."""
        return self.pieces.each_piece(
            partial(self.job_for, work, rows, n_threads, per_row), self.schema.names
        )

    def job_for(
        self, work: Callable[..., Result], rows: Ints | None, n_threads: int, per_row: Any, piece: range
    ) -> Job[Result] | None:
        own = among(rows, piece)
        if own.start == own.stop:
            return None
        within = None if rows is None else (rows[own] - piece.start).astype(np.int32)
        shares = [values[own] for values in per_row]
        return partial(_work_on_piece, work, self.schema, self.dtype, within, n_threads, shares)


def cluster_of(predictors: Predictors) -> Any:
    """The predictors' pieces, if they are on a cluster; otherwise None."""
    return predictors.pieces if predictors.pieces is not None and predictors.pieces.is_on_cluster else None


def spread(
    predictors: Predictors,
    work: Callable[[Any], Result],
    items: Sequence[Any],
    progress: Progress | None = None,
) -> list[Result]:
    """`[work(item) for item in items]`, where `work` needs these predictors in memory.

    If they are on a cluster, its workers share the items, and each of them is given all the rows.
    """
    if cluster := cluster_of(predictors):
        return list(cluster.spread(work, items, progress))
    results = []
    for item in items:
        results.append(work(item))
        if progress:
            progress.advance()
    return results


def matched_pieces(table: Table, schema: Schema) -> PieceMatrix:
    """As `matched_matrix`, for a table in pieces. Nothing is read yet."""
    assert table.pieces is not None
    pairs = zip(schema.variables, matching_names(table, schema), strict=True)
    return PieceMatrix(table.pieces, Schema([replace(old, name=name) for old, name in pairs]), np.float64)


def among(rows: Ints | None, piece: range) -> slice:
    """Which of some rising `rows` (None: all) lie in a piece."""
    ends = [piece.start, piece.stop]
    return slice(*(ends if rows is None else np.searchsorted(rows, ends).tolist()))


def read_piece(table: Table, schema: Schema, dtype: Any, n_threads: int) -> NDArray[Any]:
    """Some of the rows that `schema` was learned from, as learners see them."""
    matrix = np.empty((table.n_rows, len(schema)), dtype, order="F")

    def fill(j: int) -> None:
        variable = schema.variables[j]
        matrix[:, j] = encode(table.column(variable.name, want_of(variable)), variable)

    for_each_column(fill, len(schema), table, n_threads)
    return matrix


def _work_on_piece(
    work: Callable[..., Result],
    schema: Schema,
    dtype: Any,
    rows: Any,
    n_threads: int,
    shares: list[Any],
    table: Table,
) -> Result:
    return work(Predictors(schema, read_piece(table, schema, dtype, n_threads), rows), n_threads, *shares)


def _values(predictors: Predictors, _: int) -> NDArray[Any]:
    return predictors.view(slice(None))
