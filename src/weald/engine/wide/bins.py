"""Choosing the bins of each column."""

from dataclasses import dataclass

import numpy as np

from weald.arrays import Floats, Ints
from weald.data.predictors import Predictors
from weald.engine.trees import midpoints
from weald.runtime.threads import in_parallel

USUAL_BINS = 255
_EXACT_WHILE_TOTAL_IS = 8192
_SAMPLE_ROWS = 100_000


@dataclass(frozen=True)
class Bins:
    """Bin b holds the values above `limits[b - 1]` and up to `limits[b]`.

    If `is_exact`, each limit is the only value in its bin. A category's values are its level numbers.
    """

    limits: Floats
    is_exact: bool


def choose_bins(predictors: Predictors, max_bins: int | str | None, n_threads: int) -> list[Bins]:
    """`max_bins` is a number, None for exact bins, or "auto": exact while they are few in all."""
    variables = predictors.schema.variables
    is_sampled = max_bins is not None and len(predictors) > _SAMPLE_ROWS
    sample = predictors
    if is_sampled:
        sample = predictors.take(
            np.sort(np.random.default_rng(0).choice(len(predictors), _SAMPLE_ROWS, False))
        )
    tallies = in_parallel(
        lambda j: None if variables[j].kind == "category" else _tally(sample.column(j)),
        range(len(variables)),
        n_threads,
    )
    most = max_bins if isinstance(max_bins, int) else None
    if max_bins == "auto":
        is_small = sum(len(tally[0]) for tally in tallies if tally) <= _EXACT_WHILE_TOTAL_IS
        most = _EXACT_WHILE_TOTAL_IS if is_small else USUAL_BINS

    def bins_of(j: int) -> Bins:
        if (tally := tallies[j]) is None:
            return Bins(np.arange(len(variables[j].levels), dtype=np.float64), is_exact=True)
        if is_sampled and most and len(tally[0]) <= most:
            tally = _tally(predictors.column(j))  # The sample may have missed a rare value.
        values, counts = tally
        if most is None or len(values) <= most:
            return Bins(values, is_exact=True)
        last = _last_of_each_bin(counts, most)
        return Bins(np.append(midpoints(values[last], values[last + 1]), np.inf), is_exact=False)

    return in_parallel(bins_of, range(len(variables)), n_threads)


def _tally(column: Floats) -> tuple[Floats, Ints]:
    """The distinct values of a column, which is sorted in place, and how often each occurs."""
    column.sort()
    column = column[: np.searchsorted(column, np.nan)]
    firsts = np.flatnonzero(np.append(True, column[1:] != column[:-1])[: len(column)])
    return column[firsts], np.diff(firsts, append=len(column))


def _last_of_each_bin(counts: Ints, max_bins: int) -> Ints:
    """The position of the last value of every bin but the last.

    A common value gets a bin to itself. The others share bins that narrow toward both ends, like the
    projection of equal arcs of a circle, because a few extreme rows can matter as much as all the rest.
    """
    is_common = counts > 3 * counts.sum() / max_bins
    common = np.flatnonzero(is_common)
    around_common = np.union1d(common - 1, common)
    cumulative = np.cumsum(np.where(is_common, 0, counts))

    def with_shared_bins(n_bins: int) -> Ints:
        shares = (1 - np.cos(np.pi * np.arange(1, n_bins) / n_bins)) / 2
        last = np.union1d(around_common, np.searchsorted(cumulative, shares * cumulative[-1]))
        return last[(last >= 0) & (last < len(counts) - 1)]

    # Edges that fall on the same value merge, so ask for more until the bins are nearly all used.
    n_bins = max_bins - len(around_common)
    last = with_shared_bins(n_bins)
    for _ in range(4):
        n_bins += max_bins - 1 - len(last)
        if len(last) >= 0.97 * max_bins or len(finer := with_shared_bins(n_bins)) >= max_bins:
            break
        last = finer
    return last
