"""Summing a node's cells by code.

Rows are added to a thread's *tally*, which stays in its cache. Draining the tallies turns them into the
smaller child's cumulative histogram, takes that from the parent's to give the larger child's, and leaves the
tallies zero for the next node.
"""

from weald.arrays import Ints, Record, Unsigned32
from weald.engine.wide.coding import NO_SLOT, SLOT_STRIDE, SLOTS_PER_WORD, code_at
from weald.engine.wide.rows import rows_of
from weald.engine.wide.state import LOOK_AHEAD, NONE, ROWS_PER_GATHER, SAMPLE, Grower
from weald.runtime.kernel import inlined, int64, subkernel, view
from weald.runtime.simd import (
    load,
    load_pair,
    load_word,
    make_pair,
    prefetch,
    store,
    store_pair,
    trailing_zeros,
)

_ROWS_PER_PREFETCH = 8


@subkernel
def tally_rows(grower: Grower, slab: Record, part: int, thread: int) -> None:
    """Add a part's rows of the smaller child to this thread's tally of a slab."""
    rows, tally = rows_of(grower, grower.smaller, part, SAMPLE), grower.tallies[thread]
    if slab.n_words == 0:
        j = grower.slab_columns[slab.first]
        column, cells = grower.table.columns[j], grower.cells
        codes, shift = grower.table.by_column[column.code_start :], column.code_shift
        start = grower.tally_start[j] - column.first_code
        for i in range(len(rows)):
            prefetch(cells, 2 * int64(load(rows, i + LOOK_AHEAD)))
            row = int64(load(rows, i))
            cell = start + code_at(codes, row, shift)
            store_pair(tally, cell, load_pair(tally, cell) + load_pair(cells, row))
        return
    gathered = grower.gathered[thread]
    for start in range(0, len(rows), ROWS_PER_GATHER):
        block = rows[start : start + ROWS_PER_GATHER]
        _gather(grower, block, slab.first_slot, gathered)
        for word in range(slab.n_words):
            fetched = start + ROWS_PER_GATHER + word * (ROWS_PER_GATHER // _ROWS_PER_PREFETCH)
            _tally_word(grower, gathered, len(block), slab.first_slot, word, rows[fetched:], tally)


@subkernel
def tally_sparse_rows(grower: Grower, part: int, thread: int) -> None:
    """Add a part's rows of the smaller child to this thread's tally of every slot, bar its usual value."""
    rows, tally, cells = rows_of(grower, grower.smaller, part, SAMPLE), grower.tallies[thread], grower.cells
    row_start, entries = grower.sparse.row_start, grower.sparse.entries
    for i in range(len(rows)):
        far, near = int64(load(rows, i + LOOK_AHEAD // 2)), int64(load(rows, i + LOOK_AHEAD // 4))
        prefetch(row_start, far)
        prefetch(cells, 2 * far)
        prefetch(entries, load(row_start, near))
        row = int64(load(rows, i))
        cell = load_pair(cells, row)
        for entry in range(load(row_start, row), load(row_start, row + 1)):
            store_pair(tally, load(entries, entry), load_pair(tally, load(entries, entry)) + cell)


@inlined
def _prefetch_row(grower: Grower, row: int, first_slot: int) -> None:
    prefetch(grower.table.by_row, row * grower.table.by_row.shape[1] + first_slot)
    prefetch(grower.cells, 2 * row)


@inlined
def _gather(grower: Grower, rows: Unsigned32, first_slot: int, gathered: Ints) -> None:
    """Copy each row's cell and 32 slots side by side. Then a few slots at a time can be tallied, with their
    cells in the first-level cache, and memory is read only once."""
    by_row, cells, row_bytes = grower.table.by_row, grower.cells, grower.table.by_row.shape[1]
    for i in range(len(rows)):
        _prefetch_row(grower, int64(load(rows, i + LOOK_AHEAD)), first_slot)
        row = int64(load(rows, i))
        store_pair(gathered, 3 * i, load_pair(cells, row))
        store_pair(gathered, 3 * i + 1, load_pair(by_row, row * row_bytes + first_slot))
        store_pair(gathered, 3 * i + 2, load_pair(by_row, row * row_bytes + first_slot + 16))
    for i in range(_ROWS_PER_PREFETCH):  # Empty cells round the rows up.
        store_pair(gathered, 3 * (len(rows) + i), make_pair(0, 0))


@inlined
def _tally_word(
    grower: Grower, gathered: Ints, n_rows: int, first_slot: int, word: int, coming: Unsigned32, tally: Ints
) -> None:
    """Tally four slots of the gathered rows. Memory would be idle meanwhile, so fetch some `coming` rows."""
    tally = tally[(first_slot + word * SLOTS_PER_WORD) * SLOT_STRIDE :]
    for run in range((n_rows + _ROWS_PER_PREFETCH - 1) // _ROWS_PER_PREFETCH):
        if run < len(coming):
            _prefetch_row(grower, int64(load(coming, run)), first_slot)
        for offset in range(_ROWS_PER_PREFETCH):
            i = run * _ROWS_PER_PREFETCH + offset
            cell, slots = load_pair(gathered, 3 * i), load_word(gathered, 48 * i + 16 + SLOTS_PER_WORD * word)
            a, b = slots & 255, SLOT_STRIDE + ((slots >> 8) & 255)
            c, d = 2 * SLOT_STRIDE + ((slots >> 16) & 255), 3 * SLOT_STRIDE + (slots >> 24)
            # All four loads come before the stores, which the compiler cannot know to be elsewhere.
            sum_a, sum_b = load_pair(tally, a) + cell, load_pair(tally, b) + cell
            sum_c, sum_d = load_pair(tally, c) + cell, load_pair(tally, d) + cell
            store_pair(tally, a, sum_a)
            store_pair(tally, b, sum_b)
            store_pair(tally, c, sum_c)
            store_pair(tally, d, sum_d)


@subkernel
def drain_column(grower: Grower, j: int, thread: int) -> None:
    """Make both children's histograms of a column. The columns of a slot are drained in order of radix."""
    column, start, zero = grower.table.columns[j], grower.tally_start[j], make_pair(0, 0)
    first_code, n_digits = column.first_code, column.n_codes - column.first_code
    size = n_digits if column.slot == NO_SLOT else column.slot_size // column.radix
    tally = grower.tallies[thread][start:]
    if grower.tallies_by_part and column.radix <= 1:
        for other in range(grower.n_threads):
            if other != thread and (grower.has_tallied[other, 0] or grower.is_shard):
                _move_cells(grower.tallies[other][start:], size, tally)

    if grower.sparse.is_used and column.radix == 1:
        rest = make_pair(grower.nodes[grower.smaller].residual, grower.nodes[grower.smaller].hessian_count)
        for value in range(size):
            rest = rest - load_pair(tally, value)
        store_pair(tally, grower.sparse.usual[column.slot], rest)

    digits = tally
    if size > n_digits:  # Split off the lowest digit, and leave the higher ones at the start of the tally.
        digits = grower.loose_tally[thread]
        for higher in range(size // n_digits):
            total = zero
            for digit in range(n_digits):
                cell = load_pair(tally, higher * n_digits + digit)
                store_pair(tally, higher * n_digits + digit, zero)
                store_pair(digits, digit, load_pair(digits, digit) + cell)
                total += cell
            store_pair(tally, higher, total)

    smaller = histogram_of(grower, grower.smaller, j)[first_code:]
    larger = histogram_of(grower, grower.larger, j)[first_code:]
    running = zero
    for digit in range(n_digits):
        running += load_pair(digits, digit)
        store_pair(digits, digit, zero)
        store_pair(larger, digit, load_pair(larger, digit) - running)
        store_pair(smaller, digit, running)  # Last, since at the root the two are one.


@inlined
def _move_cells(source: Ints, size: int, target: Ints) -> None:
    for i in range(2 * size):
        store(target, i, load(target, i) + load(source, i))
        store(source, i, 0)


@view
def histogram_of(grower: Grower, node: int, j: int) -> Ints:
    start = grower.histogram_start[j]
    return grower.histograms[grower.nodes[node].histogram][start : start + grower.table.columns[j].n_codes]


@inlined
def is_stored(grower: Grower, j: int) -> bool:
    return grower.histogram_start[j] != NONE


@subkernel
def sum_by_code(grower: Grower, node: int, j: int, thread: int) -> int:
    """For a column with no histogram, list the codes in a node and their cumulative sums, and count them.

    A bitmap of the codes that occur puts them in order without a sort. Code 0 is always listed.
    """
    column, cells = grower.table.columns[j], grower.cells
    codes, shift = grower.table.by_column[column.code_start :], column.code_shift
    tally, occupied = grower.loose_tally[thread], grower.occupied[thread]
    store(occupied, 0, 1)
    for part in range(len(grower.part_cells)):
        rows = rows_of(grower, node, part, SAMPLE)
        for i in range(len(rows)):
            row = int64(load(rows, i))
            code = code_at(codes, row, shift)
            store_pair(tally, code, load_pair(tally, code) + load_pair(cells, row))
            store(occupied, code >> 6, load(occupied, code >> 6) | (1 << (code & 63)))

    sums, sum_codes = grower.sums[thread], grower.sum_codes[thread]
    running, n_listed = make_pair(0, 0), 0
    for word in range((column.n_codes + 63) >> 6):
        bits = load(occupied, word)
        store(occupied, word, 0)
        while bits != 0:
            code = 64 * word + trailing_zeros(bits)
            running += load_pair(tally, code)
            store_pair(tally, code, make_pair(0, 0))
            store_pair(sums, n_listed, running)
            store(sum_codes, n_listed, code)
            n_listed += 1
            bits &= bits - 1
    return n_listed
