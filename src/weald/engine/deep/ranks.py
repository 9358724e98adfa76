"""Coding each column by the ranks of its values. That is all that an exact search needs of them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weald.arrays import Bytes, Floats, Ints, Ints32
from weald.data.predictors import Predictors
from weald.engine.deep.state import COLUMN, NONE, RankedTable, Records
from weald.runtime.kernel import kernel
from weald.runtime.simd import load, store
from weald.runtime.threads import in_parallel

_COMMON_SHARE = 0.25
_BYTES_APART = 32
_ROWS_TOGETHER = 64
_ROWS_WORTH_THREADS = 10_000


def rank_table(predictors: Predictors, n_threads: int, for_deep_trees: bool = True) -> RankedTable:
    """Shallow trees have too few small nodes to repay a copy row by row."""
    n_rows = len(predictors)
    n_threads = n_threads if n_rows >= _ROWS_WORTH_THREADS else 1
    ranked = in_parallel(lambda j: _rank_column(predictors, j), range(predictors.n_columns), n_threads)
    ranks, values, common_ranks = zip(*ranked, strict=True)

    columns, width = np.zeros(len(ranked), COLUMN), np.array([column.itemsize for column in ranks])
    bytes_before, bytes_per_row = width.cumsum() - width, int(width.sum())
    columns["width"], columns["mask"] = width, 256**width - 1
    columns["first_byte"], columns["byte_in_row"] = (
        n_rows * bytes_before,
        n_rows * bytes_per_row + bytes_before,
    )
    columns["gap_rank"] = [len(distinct) for distinct in values]
    columns["first_value"] = np.cumsum([0, *(columns["gap_rank"][:-1] + 1)])
    columns["common_rank"], columns["is_category"] = common_ranks, predictors.schema.is_category
    columns["centre"] = [variable.centre for variable in predictors.schema.variables]

    size, gap = n_rows * bytes_per_row, np.full(1, np.nan)
    all_ranks = np.zeros(size * (1 + for_deep_trees) + 3, np.uint8)  # A rank of any width is read as 4 bytes.
    np.concatenate([column.view(np.uint8) for column in ranks], out=all_ranks[:size])
    if for_deep_trees:
        _copy_row_by_row(columns, n_rows, bytes_per_row, all_ranks)
    return RankedTable(
        columns=columns,
        ranks=all_ranks,
        values=np.concatenate([part for distinct in values for part in (distinct, gap)]),
        bytes_per_row=bytes_per_row,
        most_rows_for_copy=int(for_deep_trees * n_rows * width.mean() / _BYTES_APART),
    )


def _rank_column(predictors: Predictors, j: int) -> tuple[NDArray[Any], Floats, int]:
    """The rows' ranks, the distinct values, and the common rank. Only distinct values are sorted.

    The rank of a level is its code, whether or not these rows have every level.
    """
    values = predictors.column(j)
    n_rows = len(values)
    table = np.zeros(2 << n_rows.bit_length(), np.int32)
    numbers, counts = np.empty(n_rows, np.int64), np.empty(n_rows + 1, np.int32)
    n_distinct, commonest = _number_distinct(values, table, numbers, counts)

    order, variable = values[:n_distinct].argsort(), predictors.schema.variables[j]
    distinct, ranks = values.take(order), np.arange(n_distinct)
    if variable.kind == "category":
        distinct, ranks = np.arange(float(len(variable.levels))), distinct.astype(np.int64)
    rank_of_number = np.empty(n_distinct + 1, np.min_scalar_type(len(distinct)))
    rank_of_number[order], rank_of_number[-1] = ranks, len(distinct)
    is_common = counts[commonest] > _COMMON_SHARE * n_rows
    return rank_of_number.take(numbers), distinct, rank_of_number[commonest] if is_common else NONE


@kernel
def _copy_row_by_row(columns: Records, n_rows: int, bytes_per_row: int, ranks: Bytes) -> None:
    for first in range(0, n_rows, _ROWS_TOGETHER):
        for j in range(len(columns)):
            source, target, width = columns[j].first_byte, columns[j].byte_in_row, columns[j].width
            for byte in range(width):
                for row in range(first, min(first + _ROWS_TOGETHER, n_rows)):
                    store(
                        ranks, target + row * bytes_per_row + byte, load(ranks, source + row * width + byte)
                    )


@kernel
def _number_distinct(values: Floats, table: Ints32, numbers: Ints, counts: Ints32) -> tuple[int, int]:
    """Number the distinct values as they appear, and move them to the front. A gap is number -1.

    `table` is a hash table of numbers plus one. Returns how many there are, and the commonest number.
    """
    n_distinct, mask = 0, len(table) - 1
    counts[-1] = 0
    for row in range(len(values)):
        value, number = values[row] + 0.0, -1  # Adding zero turns -0 into 0.
        if not math.isnan(value):
            bits = np.float64(value).view(np.int64)
            place = ((bits ^ (bits >> 32)) * 0x2545F4914F6CDD1D >> 32) & mask
            while table[place] and values[table[place] - 1] != value:
                place = (place + 1) & mask
            if not table[place]:
                values[n_distinct], counts[n_distinct] = value, 0
                n_distinct += 1
                table[place] = n_distinct
            number = table[place] - 1
        numbers[row] = number
        counts[number] += 1
    commonest = -1
    for number in range(n_distinct):
        if counts[number] > counts[commonest]:
            commonest = number
    return n_distinct, commonest
