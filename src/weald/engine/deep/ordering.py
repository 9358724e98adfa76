"""Putting a node's rows in order of their rank in one column.

A key packs a rank above the number of an item (see `Tallies`). Where there are many rows to a rank, they are
counted into a group for each rank and slot. Otherwise their keys are sorted. Rows of one common rank can be
skipped altogether, since their sums are what the others leave of the node's.
"""

import numpy as np

from weald.arrays import Bytes, Ints, Unsigned32
from weald.engine.deep.intrinsics import KEYS_AT_ONCE, add_tally, count_smaller, four_bytes_at
from weald.engine.deep.records import Buffers, Record, Tallies
from weald.runtime.kernel import inlined, subkernel

MOST_GROUPS = 2**16
MOST_DIGIT_BITS = 11

_GROUPS_PER_ROW = 1.5
_MOST_TO_COMPARE = 64


@inlined
def key_of(rank: int, item: int) -> int:
    return rank << 32 | item


@inlined
def rank_of(key: int) -> int:
    return key >> 32 & 0xFFFFFFFF


@inlined
def item_of(key: int) -> int:
    return key & 0xFFFFFFFF


@inlined
def rank_in(ranks: Bytes, column: Record, row: int) -> int:
    return four_bytes_at(ranks, column.first_byte + row * column.width) & ((1 << 8 * column.width) - 1)


@inlined
def gather_keys(ranks: Bytes, column: Record, rows: Unsigned32, skipped: int, keys: Ints) -> int:
    """List the keys of the rows whose rank is not `skipped`, and return their number."""
    first_byte, width, mask = column.first_byte, column.width, (1 << 8 * column.width) - 1
    n_keys = 0
    for item in range(len(rows)):
        rank = four_bytes_at(ranks, first_byte + rows[item] * width) & mask
        keys[np.uint64(n_keys)] = rank << 32 | item
        n_keys += rank != skipped
    return n_keys


@inlined
def put_in_order(
    buffers: Buffers, n_keys: int, highest: int, tallies: Tallies, n_slots: int, first_group: int
) -> int:
    """Order `keys`, of ranks up to `highest`, into `ordered`, and return how many that has."""
    lowest, most_groups = 0, min(MOST_GROUPS, int(_GROUPS_PER_ROW * n_keys))
    if (highest + 1) * n_slots > most_groups and n_keys > KEYS_AT_ONCE:
        lowest, highest = rank_range(buffers.keys, n_keys)
    if (highest - lowest + 1) * n_slots > most_groups:
        sort_keys(buffers, n_keys, lowest, highest)
        return n_keys
    return _count_into_groups(buffers, n_keys, lowest, highest, tallies, n_slots, first_group)


@inlined
def rank_range(keys: Ints, n_keys: int) -> tuple[int, int]:
    lowest = highest = np.int32(keys[0] >> 32)
    for i in range(n_keys):
        rank = np.int32(keys[i] >> 32)
        lowest, highest = min(lowest, rank), max(highest, rank)
    return np.int64(lowest), np.int64(highest)  # type: ignore[return-value]


@inlined
def _count_into_groups(
    buffers: Buffers, n_keys: int, lowest: int, highest: int, tallies: Tallies, n_slots: int, first_group: int
) -> int:
    items, slots, keys = tallies.items, tallies.slots, buffers.keys
    for offset in range((highest - lowest + 1) * n_slots):
        group = items[np.uint64(first_group + offset)]
        group.rows = group.weight = group.total = group.unused = 0.0
    origin = first_group - lowest * n_slots
    for i in range(n_keys):
        place = rank_of(keys[i])
        if n_slots > 1:
            place = place * n_slots + slots[item_of(keys[i])]
        add_tally(items[np.uint64(origin + place)], items[item_of(keys[i])])
    n_groups, rank, slot = 0, lowest, 0
    for item in range(first_group, origin + (highest + 1) * n_slots):
        buffers.ordered[np.uint64(n_groups)] = key_of(rank, item)
        slots[np.uint64(item)] = slot
        n_groups += items[np.uint64(item)].rows > 0
        rank += slot + 1 == n_slots
        slot = 0 if slot + 1 == n_slots else slot + 1
    return n_groups


@subkernel
def sort_keys(buffers: Buffers, n_keys: int, lowest: int, highest: int) -> None:
    """Sort `keys`, of ranks from `lowest` to `highest`, into `ordered`. Neither way has a branch to guess."""
    keys, ordered, spare, counts = buffers
    if n_keys <= _MOST_TO_COMPARE:
        for first in range(0, n_keys, KEYS_AT_ONCE):
            count_smaller(keys, n_keys, first, spare)
        for i in range(n_keys):
            ordered[np.uint64(spare[i])] = keys[i]
        return
    n_bits, most_bits = 1, 7
    while (highest - lowest) >> n_bits:
        n_bits += 1
    while most_bits < MOST_DIGIT_BITS and n_keys >> (most_bits - 1):
        most_bits += 1
    n_digits = (n_bits + most_bits - 1) // most_bits
    digit_bits = (n_bits + n_digits - 1) // n_digits
    source, origin, mask = keys, key_of(lowest, 0), (1 << digit_bits) - 1
    for digit in range(n_digits):
        target, shift = ordered if (n_digits - digit) & 1 else spare, (32 + digit * digit_bits) & 63
        for value in range(mask + 1):
            counts[value] = 0
        for i in range(n_keys):
            counts[np.uint64((source[i] - origin) >> shift & mask)] += 1
        n_before = 0
        for value in range(mask + 1):
            counts[value], n_before = n_before, n_before + counts[value]
        for i in range(n_keys):
            key = source[i]
            place = counts[np.uint64((key - origin) >> shift & mask)]
            counts[np.uint64((key - origin) >> shift & mask)] = place + 1
            target[place] = key
        source = target


@inlined
def restore_skipped(
    buffers: Buffers, n_keys: int, skipped: int, tallies: Tallies, n_slots: int, first_group: int
) -> int:
    """Copy `ordered` to `keys`, with a group for each slot at the rank `skipped`. Returns the new number."""
    items, ordered, keys = tallies.items, buffers.ordered, buffers.keys
    n_before, rows, weight, total = 0, 0.0, 0.0, 0.0
    for slot in range(n_slots):
        group = items[np.uint64(first_group + slot)]
        group.rows = group.weight = group.total = group.unused = 0.0
    for i in range(n_keys):
        key = ordered[i]
        item = items[item_of(key)]
        if n_slots > 1:
            add_tally(items[np.uint64(first_group + tallies.slots[item_of(key)])], item)
        else:
            rows, weight, total = rows + item.rows, weight + item.weight, total + item.total
        is_before = rank_of(key) < skipped
        keys[np.uint64(i if is_before else i + n_slots)] = key
        n_before += is_before
    for slot in range(n_slots):
        group, whole = items[np.uint64(first_group + slot)], tallies.totals[slot]
        group.rows = whole.rows - group.rows - rows
        group.weight = whole.weight - group.weight - weight
        group.total = whole.total - group.total - total
        tallies.slots[np.uint64(first_group + slot)] = slot
        keys[np.uint64(n_before + slot)] = key_of(skipped, first_group + slot)
    return n_keys + n_slots
