"""The search for a node's best split, over the columns that are drawn for it."""

import math

import numpy as np

from weald.arrays import Floats, Ints, Ints32, Unsigned32
from weald.engine.deep.levels import search_levels, write_set
from weald.engine.deep.ordering import (
    gather_keys,
    item_of,
    key_of,
    put_in_order,
    rank_in,
    rank_of,
    restore_skipped,
)
from weald.engine.deep.records import NONE, RankedTable, Record, Workspace
from weald.engine.deep.scan import scan
from weald.engine.trees import TIE_TOLERANCE
from weald.runtime.hashing import below, uniform
from weald.runtime.kernel import inlined

_BELOW, _ABOVE, _GAP = range(3)


@inlined
def search_node(table: RankedTable, rows: Unsigned32, rules: Record, work: Workspace, chosen: Ints32) -> None:
    """Leave the best split in `work.search`, and for a category the ranks that go left in `chosen`.

    `rules.n_tried` columns are tried, and then more for as long as all have been constant in the node.
    """
    search, columns, seed = work.search[0], work.columns, work.search[0].seed
    any_varies = False
    for turn in range(len(columns)):
        if any_varies and (turn >= rules.n_tried or search.gain >= search.ceiling * (1 - TIE_TOLERANCE)):
            break
        if rules.shuffle_columns:
            drawn = turn + below(len(columns) - turn, seed, turn)
            columns[turn], columns[drawn] = columns[drawn], columns[turn]
        search.direction, gain_before = work.directions[columns[turn]], search.gain
        any_varies |= _search_column(table, table.columns[columns[turn]], rows, rules, work, chosen)
        if search.gain > gain_before:
            search.column = columns[turn]


@inlined
def _search_column(
    table: RankedTable, column: Record, rows: Unsigned32, rules: Record, work: Workspace, chosen: Ints32
) -> bool:
    """Returns whether the column varies in the node."""
    search, buffers, tallies = work.search[0], work.buffers, work.tallies
    n_rows, n_slots, gap_rank = len(rows), search.n_slots, column.gap_rank
    is_random = rules.random_cuts and not column.is_category
    # A rank that the first and last rows share is likely to be common in this node.
    first, last = rank_in(table.ranks, column, rows[0]), rank_in(table.ranks, column, rows[n_rows - 1])
    skipped = NONE if is_random else first if first == last else column.common_rank
    n_gathered = gather_keys(table.ranks, column, rows, skipped, buffers.keys)
    if n_gathered == 0:
        return False
    if is_random:
        values = table.values[column.first_value : column.first_value + gap_rank]
        threshold, cut_rank = _cut_at_random(buffers.keys, n_rows, values, search)
        gap_rank = _GAP

    n_keys = put_in_order(buffers, n_gathered, gap_rank, tallies, n_slots, n_rows + n_slots)
    keys, spare = buffers.ordered, buffers.spare
    if n_gathered < n_rows:
        keys, n_keys = buffers.keys, restore_skipped(buffers, n_keys, skipped, tallies, n_slots, n_rows)
    if rank_of(keys[0]) == rank_of(keys[n_keys - 1]):
        return False

    if column.is_category:
        n_levels = search_levels(keys, n_keys, spare, tallies, work.levels, search, rules)
        if n_levels:
            write_set(keys, n_levels, gap_rank, work.levels, search, chosen)
    elif _search_thresholds(keys, n_keys, gap_rank, rules, work) and is_random:
        is_by_gaps = search.next_rank == _GAP
        search.rank, search.drawn = (column.gap_rank - 1, math.inf) if is_by_gaps else (cut_rank, threshold)
    return True


@inlined
def _search_thresholds(keys: Ints, n_keys: int, gap_rank: int, rules: Record, work: Workspace) -> bool:
    """Scan with the gaps on the right and, if there are any, again with them on the left."""
    search, n_present, found = work.search[0], n_keys, False
    while rank_of(keys[n_present - 1]) == gap_rank:
        n_present -= 1
    n_gaps, first_cut = n_keys - n_present, 0
    for gaps_left in range(1 + (n_gaps > 0)):
        if gaps_left:
            for i in range(n_keys):
                work.buffers.spare[i] = keys[np.uint64(i + n_present if i < n_gaps else i - n_gaps)]
            keys, first_cut = work.buffers.spare, n_gaps
        cut = scan(keys, n_keys, first_cut, work.tallies, search, rules)
        if cut >= 0:
            found, search.missing_left = True, gaps_left if n_gaps else NONE
            search.rank, search.next_rank = rank_of(keys[cut]), rank_of(keys[cut + 1])
    return found


@inlined
def _cut_at_random(keys: Ints, n_keys: int, values: Floats, search: Record) -> tuple[float, int]:
    """Draw a threshold evenly over the node's range, and rank the keys as below it, above it or a gap.

    Returns the threshold, and the highest rank that was below it.
    """
    lowest, highest, gap_rank = len(values), 0, len(values)
    for i in range(n_keys):
        rank = rank_of(keys[i])
        lowest, highest = min(lowest, rank), max(highest, 0 if rank == gap_rank else rank)
    threshold, cut_rank = math.inf, lowest
    if lowest < highest:
        share = uniform(search.seed, 0)
        search.seed += 0x9E3779B97F4A7C1
        threshold = (1 - share) * values[lowest] + share * values[highest]
        if not values[lowest] <= threshold < values[highest]:  # The range is infinite, or one step wide.
            threshold = values[lowest + int(share * (highest - lowest))]
        while highest - cut_rank > 1:
            middle = (cut_rank + highest) >> 1
            cut_rank, highest = (middle, highest) if values[middle] <= threshold else (cut_rank, middle)
    for i in range(n_keys):
        rank = rank_of(keys[i])
        keys[i] = key_of(
            _GAP if rank == gap_rank else _ABOVE if rank > cut_rank else _BELOW, item_of(keys[i])
        )
    return threshold, cut_rank
