"""Splitting a category: which of the node's levels go left. A gap is one more level.

For a number or two classes, the best set is a cut in the order of the levels' means (Fisher 1958; Breiman et
al. 1984). For more classes every set of a few levels is tried, and many levels are ordered along the first
principal component of their class shares (Coppersmith, Hong and Hosking 1999).
"""

import math

import numpy as np

from weald.arrays import Floats, Ints, Ints32
from weald.engine.deep.ordering import item_of, key_of, rank_of, sort_keys
from weald.engine.deep.records import Levels, Record, Tallies
from weald.engine.deep.scan import consider, scan
from weald.runtime.hashing import mix, uniform
from weald.runtime.kernel import inlined, subkernel

MOST_LEVELS_TO_ENUMERATE = 10

_POWER_ITERATIONS = 8
_SCORE_STEPS = 2**30


@subkernel
def search_levels(
    keys: Ints, n_keys: int, spare: Ints, tallies: Tallies, levels: Levels, search: Record, rules: Record
) -> int:
    """If a set of the levels in `keys` beats the best split, mark `goes_left` and return how many levels
    there are; otherwise return 0. The keys of the node's level number g start at `levels.start[g]`."""
    n_levels = 0
    for i in range(n_keys):
        levels.start[np.uint64(n_levels)] = i
        n_levels += (i == 0) | (rank_of(keys[i]) != rank_of(keys[np.uint64(max(0, i - 1))]))
    levels.start[n_levels] = n_keys
    if search.n_slots > 2 and n_levels <= MOST_LEVELS_TO_ENUMERATE and not rules.random_cuts:
        return n_levels * _try_every_set(keys, n_levels, tallies, levels, search, rules)

    _score_levels(keys, n_levels, tallies, levels, search, rules)
    _sort_by_score(n_levels, levels)
    order, n_listed = levels.buffers.ordered, 0
    for place in range(n_levels):
        level = item_of(order[place])
        for i in range(levels.start[level], levels.start[level + 1]):
            spare[np.uint64(n_listed)] = key_of(place, item_of(keys[np.uint64(i)]))
            n_listed += 1
    cut = scan(spare, n_keys, np.int64(0), tallies, search, rules)  # type: ignore[arg-type]
    if cut < 0:
        return 0
    for place in range(n_levels):
        levels.goes_left[item_of(order[place])] = place <= rank_of(spare[cut])
    return n_levels


@inlined
def write_set(
    keys: Ints, n_levels: int, gap_rank: int, levels: Levels, search: Record, ranks: Ints32
) -> None:
    """List the ranks on one side of the split that was just found, and make that side the left.

    All else goes right, so the right is the side of any gaps, or else the heavier one.
    """
    has_gaps = rank_of(keys[levels.start[n_levels - 1]]) == gap_rank
    right = levels.goes_left[n_levels - 1] if has_gaps else search.left_is_heavier
    size = 0
    for level in range(n_levels):
        ranks[size] = rank_of(keys[levels.start[level]])
        size += levels.goes_left[level] != right
    search.set_size = size


@inlined
def _try_every_set(
    keys: Ints, n_levels: int, tallies: Tallies, levels: Levels, search: Record, rules: Record
) -> bool:
    """Visit the sets in Gray-code order, where each differs from the last by one level."""
    for slot in range(search.n_slots):
        tallies.left[slot] = 0.0
    rows, weight, best = 0.0, 0.0, 0
    for step in range(1, 1 << (n_levels - 1)):
        level, chosen = 0, step ^ (step >> 1)
        while not step >> level & 1:
            level += 1
        sign = 1.0 if chosen >> level & 1 else -1.0
        for i in range(levels.start[level], levels.start[level + 1]):
            item = tallies.items[item_of(keys[i])]
            rows, weight = rows + sign * item.rows, weight + sign * item.weight
            tallies.left[tallies.slots[item_of(keys[i])]] += sign * item.total
        if consider(rows, weight, tallies, search, rules):
            best = chosen
    for level in range(n_levels):
        levels.goes_left[level] = best >> level & 1
    return best != 0


@inlined
def _score_levels(
    keys: Ints, n_levels: int, tallies: Tallies, levels: Levels, search: Record, rules: Record
) -> None:
    """Score each level by its mean, by its class shares times their principal component, or at random."""
    if rules.random_cuts:
        search.seed = mix(search.seed, n_levels)
        for level in range(n_levels):
            levels.score[level] = uniform(search.seed, level)
        return
    n_slots = search.n_slots
    loadings, improved = levels.loadings[0], levels.loadings[1]
    for slot in range(n_slots):
        loadings[slot] = 1 / (1 + slot)
    for _ in range(_POWER_ITERATIONS if n_slots > 2 else 1):
        centre = 0.0
        for slot in range(n_slots):
            centre += loadings[slot] * tallies.totals[slot].total / search.weight
            improved[slot] = 0.0
        for level in range(n_levels):
            weight = total = 0.0
            for i in range(levels.start[level], levels.start[level + 1]):
                item = item_of(keys[np.uint64(i)])
                weight += tallies.items[item].weight
                total += tallies.items[item].total * loadings[tallies.slots[item]]
            levels.score[level] = total / weight - centre if weight > 0 else 0.0
            for i in range(levels.start[level], levels.start[level + 1] if n_slots > 2 else 0):
                item = item_of(keys[np.uint64(i)])
                improved[tallies.slots[item]] += levels.score[level] * tallies.items[item].total
        _normalise(improved, n_slots, loadings)


@inlined
def _normalise(vector: Floats, size: int, unit: Floats) -> None:
    squares = 0.0
    for i in range(size):
        squares += vector[i] ** 2
    for i in range(size if squares > 0 else 0):
        unit[i] = vector[i] / math.sqrt(squares)


@inlined
def _sort_by_score(n_levels: int, levels: Levels) -> None:
    """Scores are sorted as ranks are, in steps of a billionth of their range."""
    low = high = levels.score[0]
    for level in range(n_levels):
        low, high = min(low, levels.score[level]), max(high, levels.score[level])
    for level in range(n_levels):
        share = (levels.score[level] - low) / (high - low)
        levels.buffers.keys[level] = key_of(int(share * _SCORE_STEPS) if 0 <= share <= 1 else 0, level)
    sort_keys(levels.buffers, n_levels, np.int64(0), np.int64(_SCORE_STEPS))  # type: ignore[arg-type]
