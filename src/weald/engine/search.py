"""Finding many values' places among sorted edges, for binning and for prediction."""

from functools import cache

import numpy as np

from weald.arrays import Floats, Ints, Ints32
from weald.runtime.kernel import int64, subkernel
from weald.runtime.simd import load, store


def search_tree(edges: Floats) -> Floats:
    """Sorted edges as a full binary tree, in which entry k has the children 2k and 2k + 1."""
    depth = len(edges).bit_length()
    return np.concatenate([edges, np.full((1 << depth) - len(edges), np.inf)])[_breadth_first(depth)]


@cache
def _breadth_first(depth: int) -> Ints:
    levels = [np.arange((1 << height) - 1, 1 << depth, 2 << height) for height in reversed(range(depth))]
    return np.concatenate([[0], *levels])


@subkernel
def count_edges_below(tree: Floats, values: Floats, counts: Ints32) -> None:
    """For each value, how many edges of a `search_tree` are below it; 0 for NaN.

    Four values descend at a time and without branches, so that their loads overlap. `counts` needs room
    for three more than there are values.
    """
    size, last = len(tree), len(values) - 1
    for row in range(0, len(values), 4):
        first, second = load(values, row), load(values, min(row + 1, last))
        third, fourth = load(values, min(row + 2, last)), load(values, min(row + 3, last))
        a = b = c = d = 1
        while a < size:
            a = 2 * a + int64(load(tree, a) < first)
            b = 2 * b + int64(load(tree, b) < second)
            c = 2 * c + int64(load(tree, c) < third)
            d = 2 * d + int64(load(tree, d) < fourth)
        store(counts, row, a - size)
        store(counts, row + 1, b - size)
        store(counts, row + 2, c - size)
        store(counts, row + 3, d - size)
