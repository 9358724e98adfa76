"""Boosting over shards on the workers. This side adds up their sums, keeps the trees, and mends losses.

When a worker is lost, the rows are divided afresh among those that remain, and each run's scores are worked
out again from its trees. Only the round in hand is repeated.
"""

import contextlib
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import partial, reduce
from typing import Any, Self

import numpy as np

from weald.arrays import Floats
from weald.cluster.pieces import ClusterPieces
from weald.cluster.session import ClusterError, holding, patiently, result_of, workers_of
from weald.cluster.shard import Report, ShardKeeper, code_piece
from weald.data.predictors import Predictors
from weald.engine.trees import Trees
from weald.engine.wide.coding import choose_coding
from weald.engine.wide.layout import lay_out_parts
from weald.errors import DataError, SettingError
from weald.learners.boosting.run import Outset, Recipe
from weald.runtime.threads import checkpoint, thread_count

MOST_CODES = 2**18
"""Every code of every column is a cell of the histogram that is sent at each split."""
_MOST_LOSSES_IN_A_ROUND = 5


class _Lost(Exception):
    """A worker has gone, and its shard with it."""


class _Crew:
    """The shards of one division of the rows."""

    def __init__(self, client: Any, rows: dict[str, range]) -> None:
        self.client, self.rows = client, rows
        self.futures: list[Any] = []
        self.keepers: list[Any] = []

    def call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call every shard at once, each with its own arguments."""
        checkpoint()
        try:
            methods = [getattr(keeper, method) for keeper in self.keepers]
        except RuntimeError as error:  # Dask's word for an actor that it knows to be lost.
            raise _Lost from error
        try:
            calls = [call(*own) for call, own in zip(methods, arguments, strict=True)]
            return [patiently(call.result, self.check) for call in calls]
        except (OSError, CancelledError) as error:
            raise _Lost from error

    def check(self) -> None:
        is_whole = self.rows.keys() <= workers_of(self.client).keys()
        if not is_whole or (self.keepers and any(future.status != "finished" for future in self.futures)):
            raise _Lost

    def dismiss(self) -> None:
        with contextlib.suppress(OSError, AttributeError):  # The scheduler may have gone too.
            self.client.cancel(self.futures)


class ClusterShards:
    """The coded rows of one fit. Leaving the `with` block frees them."""

    def __init__(self, pieces: ClusterPieces, n_jobs: int | None) -> None:
        self._pieces, self._n_jobs, self._lock = pieces, n_jobs, threading.Lock()
        self._crew: _Crew | None = None
        self._checksums: dict[int, int] = {}
        self._numbers = itertools.count()
        self.runs: weakref.WeakValueDictionary[int, _ClusterRun] = weakref.WeakValueDictionary()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.give_up(self._crew)

    def code(self, predictors: Predictors, max_bins: int | str | None, _: int) -> Self:
        """As `code_table`. The workers code their rows when the first run needs them."""
        self._predictors, self._coding = predictors, choose_coding(predictors, max_bins, 1)
        self.columns = self._coding.columns
        if (n_codes := self.columns["n_codes"]).sum() > MOST_CODES:
            variable = predictors.schema.variables[n_codes.argmax()]
            remedy = "Exclude it, or pool its rare levels" if variable.has_levels else "Give max_bins=255"
            raise SettingError(
                f"On a cluster the predictors may have {MOST_CODES:,} bins and levels in all. These have "
                f"{n_codes.sum():,}, of which {variable.name!r} has {n_codes.max() - 1:,}. {remedy}."
            )
        return self

    def open_run(self, recipe: Recipe, outset: Callable[[], Outset]) -> "_ClusterRun":
        number = next(self._numbers)
        run = self.runs[number] = _ClusterRun(self, number, recipe, outset)
        return run

    def crew(self) -> _Crew:
        with self._lock:
            self._crew = self._crew or self._new_crew()
            return self._crew

    def give_up(self, crew: _Crew | None) -> None:
        with self._lock:
            if crew is not None and crew is self._crew:
                self._crew = None
                crew.dismiss()

    def _new_crew(self) -> _Crew:
        client, predictors, n_rows = self._pieces.client, self._predictors, len(self._predictors)
        threads = workers_of(client)
        crew = _Crew(client, _divide(n_rows, threads))
        tasks = self._pieces.tasks_on(predictors, partial(code_piece, self._coding), range(n_rows))
        try:
            with holding(client, list(tasks.values())) as coded:
                for worker, rows in crew.rows.items():
                    own = [
                        piece
                        for piece, span in zip(coded, tasks, strict=True)
                        if span.start < rows.stop and rows.start < span.stop
                    ]
                    n_threads = min(threads[worker], thread_count(self._n_jobs or threads[worker]))
                    arguments = self._coding, rows, n_rows, n_threads, *own
                    crew.futures.append(client.submit(ShardKeeper, *arguments, actor=True, workers=[worker]))
                crew.keepers = [_keeper(crew, future) for future in crew.futures]
            self._check_rows(crew)
        except BaseException:
            crew.dismiss()
            raise
        return crew

    def _check_rows(self, crew: _Crew) -> None:
        """Dask makes a lost partition again, which gives other rows if it was shuffled or drawn at random."""
        for checksums in crew.call("checksums", [()] * len(crew.rows)):
            if any(self._checksums.setdefault(start, found) != found for start, found in checksums.items()):
                raise DataError(
                    "The rows changed when they were computed again. Write them to Parquet first."
                )


class _ClusterRun:
    """A `Run` whose rows are on the workers."""

    def __init__(self, shards: ClusterShards, number: int, recipe: Recipe, outset: Any) -> None:
        self._shards, self._number, self._recipe = shards, number, recipe
        self._outset: Any = weakref.WeakMethod(outset)  # So that a run is forgotten with its booster.
        self._crew: _Crew | None = None
        self._reports: list[Report] = []
        self._trees: list[Trees] = []

    @property
    def scores(self) -> Floats:
        if self._crew is not None:
            with contextlib.suppress(_Lost):
                return np.hstack(self._crew.call("scores", [(self._number,)] * len(self._crew.rows)))
        scores: Floats = self._outset()().scores
        return scores

    def advance(self, n_rounds: int) -> Iterator[list[float]]:
        for _ in range(n_rounds):
            trees, held_loss = self._next_round()
            self._trees += trees
            yield held_loss

    def take_trees(self) -> list[Trees]:
        trees, self._trees = self._trees, []
        return trees

    def _next_round(self) -> tuple[list[Trees], list[float]]:
        for _ in range(_MOST_LOSSES_IN_A_ROUND):
            try:
                crew = self._joined()
                while True:
                    with np.errstate(all="ignore"):  # Entries that no step reads hold anything.
                        totals = [
                            reduce(np.add, shares)
                            for shares in zip(*(r.sums for r in self._reports), strict=True)
                        ]
                    self._reports = crew.call("resume", [(self._number, totals)] * len(crew.rows))
                    if self._reports[0].finished:
                        return self._reports[0].finished
            except _Lost:
                self._shards.give_up(self._crew)
                self._crew = None
        raise ClusterError(
            f"Workers were lost {_MOST_LOSSES_IN_A_ROUND} times in one round, most likely for want of "
            "memory. Add workers, or give each more."
        )

    def _joined(self) -> _Crew:
        """The crew, with this run open on each of its shards."""
        if (crew := self._shards.crew()) is not self._crew:
            self._crew, outset, others = crew, self._outset()(), list(self._shards.runs)
            shares = [outset.cut(slice(rows.start, rows.stop)) for rows in crew.rows.values()]
            self._reports = crew.call(
                "open", [(self._number, self._recipe, share, others) for share in shares]
            )
        return crew


def _keeper(crew: _Crew, future: Any) -> Any:
    try:
        return result_of(crew.client, future, crew.check)
    except RuntimeError as error:  # It was made, and lost before it could be fetched.
        raise _Lost from error


def _divide(n_rows: int, threads: dict[str, int]) -> dict[str, range]:
    """Whole parts for each worker, in proportion to its threads. With few parts, some get none."""
    starts = lay_out_parts(n_rows)
    shares = np.cumsum([0, *threads.values()]) / sum(threads.values())
    bounds = starts[np.round(shares * (len(starts) - 1)).astype(np.int64)].tolist()
    ranges = itertools.starmap(range, itertools.pairwise(bounds))
    return {worker: rows for worker, rows in zip(threads, ranges, strict=True) if rows}
