"""Finding many values' places among sorted edges, for binning and for prediction."""

import numpy as np

from weald.arrays import Floats, Ints32
from weald.runtime.kernel import int64, subkernel
from weald.runtime.simd import load, store


def padded_edges(edges: Floats) -> Floats:
    """Sorted edges, filled up with infinity to a power of two that leaves at least one spare."""
    return np.concatenate([edges, np.full((1 << len(edges).bit_length()) - len(edges), np.inf)])


@subkernel
def count_edges_below(edges: Floats, values: Floats, counts: Ints32) -> None:
    """For each value, how many of the `padded_edges` are below it; 0 for NaN.

    All values take each step of the binary search together, so that no load waits for another.
    """
    for row in range(len(values)):
        store(counts, row, 0)
    step = len(edges) >> 1
    while step > 1:
        half = step >> 1
        for row in range(len(values)):
            value, count = load(values, row), int64(load(counts, row))
            count += step * int64(load(edges, count + step - 1) < value)
            store(counts, row, count + half * int64(load(edges, count + half - 1) < value))
        step >>= 2
    if step == 1:
        for row in range(len(values)):
            count = int64(load(counts, row))
            store(counts, row, count + int64(load(edges, count) < load(values, row)))
