"""The search for a node's best split, over the columns that are drawn for it."""

from weald.engine.deep.cells import gather_keys, place_of, rank_at
from weald.engine.deep.levels import search_levels
from weald.engine.deep.state import Search
from weald.engine.deep.thresholds import search_thresholds
from weald.engine.trees import TIE_TOLERANCE
from weald.runtime.hashing import below
from weald.runtime.kernel import inlined
from weald.runtime.simd import load, store


@inlined
def search_node(search: Search, start: int) -> None:
    """Try `n_tried` columns, and then more for as long as all have been constant in the node."""
    columns, limits, any_varies = search.columns, search.limits, False
    first_row, last_row = load(search.rows, start), load(search.rows, start + search.n_rows - 1)
    for turn in range(len(columns)):
        if any_varies and (turn >= limits.n_tried or search.gain >= search.ceiling * (1 - TIE_TOLERANCE)):
            break
        drawn = turn + below(len(columns) - turn, search.seed, turn) if limits.shuffle_columns else turn
        search.column = load(columns, drawn)
        store(columns, drawn, load(columns, turn))
        store(columns, turn, search.column)
        column = search.table.columns[search.column & 0xFFFFFFFF]
        search.gap_rank = column.gap_rank

        # A rank that two rows share is likely to be common in the node, and a constant is sure to be skipped.
        place = place_of(search, column)
        rank = rank_at(search, place, first_row)
        skipped = rank if rank == rank_at(search, place, last_row) else column.common_rank
        n_keys = gather_keys(search, place, start, skipped)
        if n_keys and column.is_category:
            search_levels(search, n_keys, skipped)
        elif n_keys:
            search_thresholds(search, n_keys, skipped)
        any_varies |= n_keys > 0
