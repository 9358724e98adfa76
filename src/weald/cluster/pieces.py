"""A table whose pieces are on the workers: the partitions of a Dask DataFrame, or stretches of files."""

import contextlib
import io
import pickle
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise, starmap
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa
from dask import delayed
from dask.utils import format_bytes

from weald.cluster.session import ClusterError, holding, results_of, workers_of
from weald.data.pieces import Job, PieceMatrix, Pieces, Result, among, read_piece
from weald.data.predictors import Predictors
from weald.data.source import Source
from weald.data.table import Library, Table, to_table
from weald.errors import DataError
from weald.runtime.progress import Progress

_BYTES_PER_CELL = 24
"""What a worker needs for a cell of a whole table: the cell, its float, and a learner's copies and codes."""


class ClusterPieces(Pieces):
    """`recipes` are delayed pandas frames or Arrow tables. The workers keep them only while `held`.

    `files` are what they read, kept because a temporary copy lasts only as long as its owner.
    """

    is_on_cluster = True

    def __init__(
        self,
        client: Any,
        recipes: list[Any],
        names: list[str],
        source: Source,
        library: Library,
        files: Any = None,
    ) -> None:
        self.client, self.names, self.source, self.library = client, names, source, library
        self._recipes = self._parts = recipes
        self._files = files
        self._whole_key = f"table-{uuid.uuid4().hex}"  # So that work spread at the same time shares one copy.

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        try:
            with holding(self.client, self._recipes) as self._parts:
                self.starts = np.cumsum([0, *results_of(self.client, list(map(delayed(len), self._parts)))])
                yield
        finally:
            self._parts = self._recipes

    def each_column(self, job: Job[Result], names: Sequence[str]) -> list[Result]:
        """A worker gathers each column. They take one at a time, to bound their memory."""
        results, n_workers = [], len(workers_of(self.client))
        for first in range(0, len(names), n_workers):
            tasks = [
                delayed(Task(job, self.source, int(self.starts[-1])))(self._column(name))
                for name in names[first : first + n_workers]
            ]
            results += results_of(self.client, tasks)
        return results

    def each_piece(
        self, job_for: Callable[[range], Job[Result] | None], names: Sequence[str]
    ) -> list[Result]:
        return results_of(self.client, list(self._tasks(job_for).values()))

    def tasks_on(self, predictors: Predictors, work: Callable[..., Any], *per_row: Any) -> dict[range, Any]:
        """The delayed tasks of `predictors.by_piece`, each under the positions of its rows among theirs."""
        matrix: Any = predictors.matrix
        tasks = self._tasks(partial(matrix.job_for, work, predictors.rows, 1, per_row))
        return {
            range(*among(predictors.rows, rows).indices(len(predictors))): task
            for rows, task in tasks.items()
        }

    def spread(
        self, work: Callable[[Any], Result], items: Sequence[Any], progress: Progress | None
    ) -> list[Result]:
        """`work` may refer to this table and its predictors. On the workers it finds them in memory."""
        self._check_room()
        packed = io.BytesIO()
        _Packer(packed).dump(work)
        shared = delayed(packed.getvalue()), delayed(_join)(*self._parts, dask_key_name=self._whole_key)
        tasks = [delayed(_Errand(item, self.source))(*shared) for item in items]
        return results_of(self.client, tasks, progress)

    @property
    def n_threads(self) -> int:
        return sum(workers_of(self.client).values())

    def _tasks(self, job_for: Callable[[range], Job[Result] | None]) -> dict[range, Any]:
        spans = starmap(range, pairwise(self.starts.tolist()))
        return {
            rows: delayed(Task(job, self.source.from_row(rows.start), len(rows)))(part)
            for rows, part in zip(spans, self._parts, strict=True)
            if rows and (job := job_for(rows))
        }

    def _column(self, name: str) -> Any:
        position = self.names.index(name)
        return delayed(_join)(*(delayed(_select)(part, position) for part in self._parts))

    def _check_room(self) -> None:
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        for worker in workers:
            needed = int(self.starts[-1]) * len(self.names) * _BYTES_PER_CELL * worker["nthreads"]
            if 0 < (worker["memory_limit"] or 0) < needed:
                raise ClusterError(
                    f"This needs the whole table on every worker, about {format_bytes(needed)} each, and one "
                    f"has {format_bytes(worker['memory_limit'])}. Use fewer columns or rows, or workers with "
                    "more memory for each thread. weald.boost divides the rows, and has no such limit."
                )


class Task:
    """Dask would look inside a partial function or a record for things to compute. This it leaves alone."""

    def __init__(self, job: Job[Any], source: Source, n_rows: int) -> None:
        self.job, self.source, self.n_rows = job, source, n_rows

    def __call__(self, part: Any) -> Any:
        if len(part) != self.n_rows:
            raise DataError("The rows changed when they were computed again. Write them to Parquet first.")
        return self.job(_as_table(part, self.source))


class _Errand:
    def __init__(self, item: Any, source: Source) -> None:
        self.item, self.source = item, source

    def __call__(self, work: bytes, whole: Any) -> Any:
        return _Unpacker(work, _as_table(whole, self.source)).load()(self.item)


class _Packer(cloudpickle.Pickler):
    """Leaves out the rows that are on the cluster, for `_Unpacker` to put back."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, PieceMatrix):
            return id(value), value.schema, value.dtype
        return "table" if isinstance(value, Table) and value.pieces is not None else None


class _Unpacker(pickle.Unpickler):
    def __init__(self, packed: bytes, table: Table) -> None:
        super().__init__(io.BytesIO(packed))
        self._table, self._matrices = table, dict[int, Any]()

    def persistent_load(self, reference: Any) -> Any:
        if reference == "table":
            return self._table
        key, schema, dtype = reference
        if key not in self._matrices:
            self._matrices[key] = read_piece(self._table, schema, dtype, 1)
        return self._matrices[key]


def _as_table(part: Any, source: Source) -> Table:
    return replace(to_table(part), source=source)


def _select(part: Any, position: int) -> Any:
    return part.select([position]) if isinstance(part, pa.Table) else part.iloc[:, [position]]


def _join(*parts: Any) -> Any:
    if isinstance(parts[0], pa.Table):
        return pa.concat_tables(parts)
    from dask.dataframe.dispatch import concat  # Unlike that of pandas, it merges the levels of categories.

    return concat([part for part in parts if len(part)] or list(parts), ignore_index=True)
