"""Finding the best cut in a list of keys, and what a cut gains.

Every cut is first screened by its fall in the sum of squares, which needs no division. That fall is also a
chi-squared statistic in disguise, so it bounds the gain in entropy or deviance: few cuts need a logarithm.
"""

import math

from weald.arrays import Ints
from weald.engine.deep.ordering import item_of, rank_of
from weald.engine.deep.records import ENTROPY, POISSON, SQUARES, Record, Tallies
from weald.engine.trees import TIE_TOLERANCE
from weald.runtime.kernel import inlined, subkernel

_NEGLIGIBLE = 1e-13
"""A share of a node's sum that may be mere rounding, as one side's sums come by subtraction."""


@subkernel
def scan(keys: Ints, n_keys: int, first_cut: int, tallies: Tallies, search: Record, rules: Record) -> int:
    """Try the cuts between ranks, from the one after `keys[first_cut]` on.

    If one beats the best in `search`, it becomes the best. Returns the last key on its left, or else -1.
    """
    items, slots, totals, left = tallies
    n_slots, node_weight, mean = search.n_slots, search.weight, search.total / search.weight
    rows = weight = total = left_squares = left_by_node = node_squares = 0.0
    for slot in range(n_slots):
        left[slot] = 0.0
        node_squares += totals[slot].total ** 2
    per_weight, best, bar = 1 / node_weight, -1, _bar(search)
    for i in range(n_keys - 1):
        key = keys[i]
        item = items[item_of(key)]
        rows, weight = rows + item.rows, weight + item.weight
        if n_slots == 1:
            total += item.total
            excess = (total - weight * mean) ** 2
        else:
            slot = slots[item_of(key)]
            left_squares += item.total * (2 * left[slot] + item.total)
            left_by_node += item.total * totals[slot].total
            left[slot] += item.total
            share = weight * per_weight
            excess = left_squares + share * (share * node_squares - 2 * left_by_node)
        least = bar * weight * (node_weight - weight)
        if (excess if rank_of(key) != rank_of(keys[i + 1]) else -math.inf) > least and i >= first_cut:
            if n_slots == 1:
                left[0] = total
            if consider(rows, weight, tallies, search, rules):
                best, bar = i, _bar(search)
    return best


@inlined
def _bar(search: Record) -> float:
    return search.gain / (search.screen * search.weight)


@inlined
def consider(rows: float, weight: float, tallies: Tallies, search: Record, rules: Record) -> bool:
    """Make a split the best if it is allowed and gains more. Its left has these sums, and `tallies.left`."""
    right_weight = search.weight - weight
    if (
        min(rows, search.rows - rows) < rules.min_leaf
        or min(weight, right_weight) < _NEGLIGIBLE * search.weight
    ):
        return False
    left_total = tallies.left[0]
    left_mean = search.centre + left_total / weight
    right_mean = search.centre + (search.total - left_total) / right_weight
    if search.direction * (right_mean - left_mean) < 0:
        return False
    if max(left_mean, right_mean) <= search.lower or min(left_mean, right_mean) >= search.upper:
        return False  # Both sides would be held at the same bound.

    gain = 0.0
    for slot in range(search.n_slots):
        total, left_total = tallies.totals[slot].total, tallies.left[slot]
        if rules.criterion == SQUARES:
            gain += (left_total * search.weight - weight * total) ** 2
        else:
            gain += _information(left_total, weight, total, search.weight)
    if rules.criterion == SQUARES:
        gain *= search.screen / (weight * right_weight * search.weight)
    elif rules.criterion == POISSON:  # A side without a count would predict an impossible zero.
        gain *= 2 * (min(left_total, search.total - left_total) > _NEGLIGIBLE * search.total)
    elif rules.criterion == ENTROPY and rules.n_classes == 2:
        gain += _information(weight - left_total, weight, search.weight - search.total, search.weight)

    if not gain > search.gain * (1 + TIE_TOLERANCE):
        return False
    search.gain, search.left_mean, search.right_mean = gain, left_mean, right_mean
    search.left_is_heavier = weight >= right_weight * (1 - TIE_TOLERANCE)
    return True


@subkernel
def _information(left_total: float, left_weight: float, total: float, weight: float) -> float:
    """The sum over both sides of observed * log(observed / expected)."""
    information = 0.0
    for observed, side in ((left_total, left_weight), (total - left_total, weight - left_weight)):
        if observed > _NEGLIGIBLE * total:
            information += observed * math.log(observed * weight / (side * total))
    return information
