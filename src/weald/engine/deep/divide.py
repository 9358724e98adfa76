"""Applying a node's best split: writing it into the tree, and moving the rows that go left to the front.

Rows that are held out of the fit are moved too, so that each ends in its leaf without a walk of its own.
"""

import math

from weald.engine.deep.cells import place_of, rank_at
from weald.engine.deep.levels import sort_places
from weald.engine.deep.state import NONE, Record, Sapling, Search
from weald.engine.trees import gaps_go_left, midpoint
from weald.runtime.kernel import inlined, int64, subkernel
from weald.runtime.simd import load, store

_TIDY_DIGITS = 12
_LOW_BITS = 0xFFFFFFFF


@subkernel
def divide_by_threshold(search: Search, tree: Sapling, number: int, node: Record) -> None:
    column, values = search.table.columns[search.best_column], search.table.values
    place, origin = place_of(search, column), column.first_value
    # Counted from the first rank on the right and around the clock, the ranks on the right come first.
    zero, start, n_left = search.best_rank + 1, int64(node.start), 0
    n_on_right, nearest, furthest = column.gap_rank + (search.gaps_left <= 0) - zero, _LOW_BITS, 0
    for i in range(search.n_rows):
        row = load(search.rows, start + i)
        turned = (rank_at(search, place, row) - zero) & _LOW_BITS
        nearest, furthest = min(nearest, turned), max(furthest, turned)
        n_left = _move(search, start, i, n_left, row, turned >= n_on_right)
    node.middle = _close_up(search, start, node.stop, n_left)

    low, high = load(values, origin + ((furthest + zero) & _LOW_BITS)), load(values, origin + nearest + zero)
    if math.isnan(high):
        threshold = math.inf
    elif search.limits.random_cuts:
        threshold = search.drawn_thresholds[search.best_column]
    else:
        threshold = _tidy_midpoint(low, high) if search.limits.tidy_thresholds else midpoint(low, high)
    gaps_left = search.gaps_left > 0
    if search.gaps_left == NONE:
        gaps_left = gaps_go_left(threshold, column.centre, search.left_is_heavier, 0.5)
    tree.threshold[number], tree.missing_left[number] = threshold, gaps_left
    _move_held_rows(search, node, (furthest + zero + 1) & _LOW_BITS, nearest + zero, threshold, gaps_left)


@inlined
def _move_held_rows(search: Search, node: Record, zero: int, next_rank: int, threshold: float, gaps_left: bool) -> None:
    """Training rows of ranks below `zero` went left, and those from `next_rank` on went right."""
    column, start, n_left = search.table.columns[search.best_column], int64(node.held_start), 0
    place, n_on_right = place_of(search, column), column.gap_rank + (not gaps_left) - zero
    for i in range(node.held_stop - start):
        row = load(search.rows, start + i)
        turned = (rank_at(search, place, row) - zero) & _LOW_BITS
        goes_left = turned >= n_on_right
        if turned < next_rank - zero:  # No training row of the node has such a rank, so only its value can tell.
            goes_left = load(search.table.values, column.first_value + turned + zero) <= threshold
        n_left = _move(search, start, i, n_left, row, goes_left)
    node.held_middle = _close_up(search, start, node.held_stop, n_left)


@subkernel
def divide_by_levels(search: Search, tree: Sapling, number: int, node: Record) -> None:
    size, first = search.n_best_levels, tree.set_start[tree.n_sets]
    for i in range(size):
        store(search.ranks, i, load(search.best_levels, i))
    sort_places(search, size)
    for i in range(size):
        store(tree.set_levels, first + load(search.cell_of, i), load(search.best_levels, i))
        store(search.cell_of_level, load(search.best_levels, i), 1)
    tree.threshold[number], tree.set_start[tree.n_sets + 1] = tree.n_sets, first + size
    tree.n_sets += 1
    node.middle = _move_marked_levels(search, node.start, node.stop)
    node.held_middle = _move_marked_levels(search, node.held_start, node.held_stop)
    for i in range(size):
        store(search.cell_of_level, load(search.best_levels, i), 0)


@subkernel
def _move_marked_levels(search: Search, start: int, stop: int) -> int:
    place, n_left = place_of(search, search.table.columns[search.best_column]), 0
    for i in range(stop - start):
        row = load(search.rows, start + i)
        is_marked = load(search.cell_of_level, rank_at(search, place, row)) != 0
        n_left = _move(search, int64(start), i, n_left, row, is_marked)
    return _close_up(search, int64(start), stop, n_left)


@inlined
def _move(search: Search, start: int, i: int, n_left: int, row: int, goes_left: bool) -> int:
    """Write the row to both sides, and count it on one. A branch would be guessed wrongly half the time."""
    store(search.rows, start + n_left, row)
    store(search.spare, i - n_left, row)
    return n_left + goes_left


@inlined
def _close_up(search: Search, start: int, stop: int, n_left: int) -> int:
    """Put the rows that go right after the others, and return where they begin."""
    for i in range(stop - start - n_left):
        store(search.rows, start + n_left + i, load(search.spare, i))
    return start + n_left


@inlined
def _tidy_midpoint(low: float, high: float) -> float:
    """The midpoint without the noise of binary fractions: 0.15, not 0.15000000000000002."""
    middle, size = midpoint(low, high), max(abs(low), abs(high))
    if not 1e-9 < size < 1e9:
        return middle
    scale = math.pow(10.0, _TIDY_DIGITS - math.ceil(math.log10(size)))
    tidy = math.floor(middle * scale + 0.5) / scale
    return tidy if abs(tidy - middle) < (high - low) / 1000 else middle
