"""What a worker does in a boosted fit: it holds some parts of the rows, and runs the usual loop on them.

The loop pauses whenever it needs sums over all the rows. Every shard gets the same totals, so every shard
finds the same splits, and none has to be told them.
"""

import zlib
from collections.abc import Collection, Generator
from typing import Any, NamedTuple

from numpy.typing import NDArray

from weald.arrays import Bytes
from weald.data.predictors import Predictors
from weald.engine.trees import Trees
from weald.engine.wide.coding import Coding, stores_of
from weald.engine.wide.state import Shard
from weald.learners.boosting.rounds import shared_sums
from weald.learners.boosting.run import Outset, Recipe, Run

Sums = list[NDArray[Any]]


class CodedPiece(NamedTuple):
    rows: range
    stores: list[Bytes]
    checksum: int


class Report(NamedTuple):
    """A shard's share of the next sums. The first adds the trees and held loss of a round just ended."""

    sums: Sums
    finished: tuple[list[Trees], list[float]] | None


def code_piece(coding: Coding, predictors: Predictors, n_threads: int, rows: range) -> CodedPiece:
    stores = stores_of(coding.table_of(predictors, n_threads))
    return CodedPiece(rows, stores, zlib.crc32(stores[0].data))


class ShardKeeper:
    """A Dask actor. Its runs, such as the folds of a cross-validation, share one table."""

    def __init__(
        self, coding: Coding, rows: range, n_rows_in_all: int, n_threads: int, *pieces: CodedPiece
    ) -> None:
        self._table, self._shard = coding.empty_table(len(rows)), Shard(rows.start, n_rows_in_all)
        self._n_threads, self._checksums = n_threads, {piece.rows.start: piece.checksum for piece in pieces}
        self._runs: dict[int, tuple[Run, Generator[Report, Sums, None]]] = {}
        own_stores = stores_of(self._table)
        for piece in pieces:
            common = range(max(rows.start, piece.rows.start), min(rows.stop, piece.rows.stop))
            for own, given in zip(own_stores, piece.stores, strict=True):
                own[common.start - rows.start :][: len(common)] = given[common.start - piece.rows.start :][
                    : len(common)
                ]

    def checksums(self) -> dict[int, int]:
        return self._checksums

    def open(self, number: int, recipe: Recipe, outset: Outset, others: Collection[int]) -> Report:
        """Begin a run, and forget the earlier ones but for `others`."""
        self._runs = {other: run for other, run in self._runs.items() if other in others}
        run = Run(self._table, recipe, outset, self._n_threads, shard=self._shard)
        self._runs[number] = run, _reports(run, tells_trees=self._shard.first_row == 0)
        return next(self._runs[number][1])

    def resume(self, number: int, totals: Sums) -> Report:
        return self._runs[number][1].send(totals)

    def scores(self, number: int) -> NDArray[Any]:
        return self._runs[number][0].scores


def _reports(run: Run, tells_trees: bool) -> Generator[Report, Sums, None]:
    """It goes straight on to the next round's first pause, which leaves the scores alone and saves a trip."""
    finished = None
    while True:
        held_loss: list[float] = []
        for losses in run.advance(1):
            held_loss += losses
            if run.state.awaits_sums:
                sums = shared_sums(run.state)
                totals, finished = (yield Report(sums, finished if tells_trees else None)), None
                for own, total in zip(sums, totals, strict=True):
                    own[...] = total
        finished = run.take_trees(), held_loss
