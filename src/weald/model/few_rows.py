"""Prediction for a handful of rows, where preparing anything would take longer than the trees do.

Each call from Python and each array costs a tenth of the whole, so one kernel gives the finished raw scores.
"""

import numpy as np

from weald.arrays import Floats, Ints32
from weald.model.walk import TREES_TOGETHER, Routes, walk_one_row
from weald.runtime.kernel import kernel
from weald.runtime.memory import scratch
from weald.runtime.simd import load
from weald.runtime.structs import Struct


class Scorer(Struct):
    """An `Ensemble` as the kernel takes it. It copies nothing."""

    routes: Routes
    tree_output: Ints32
    base: Floats
    divisor: float


@kernel
def score_few_rows(scorer: Scorer, rows: Floats, raw: Floats) -> None:
    """`raw` starts as zeros. It is flat, with a row's outputs side by side."""
    routes, n_outputs = scorer.routes, len(scorer.base)
    nodes, width = scratch(), routes.leaf_values.shape[1]
    for first in range(0, len(scorer.tree_output), TREES_TOGETHER):
        outputs = scorer.tree_output[first : first + TREES_TOGETHER]
        for row in range(len(rows)):
            walk_one_row(routes, first, rows[row], nodes[: len(outputs)])
            for tree in range(len(outputs)):
                leaf, place = load(routes.child, load(nodes, tree)), row * n_outputs + load(outputs, tree)
                for k in range(width):
                    raw[np.uint64(place + k)] += load(routes.leaf_values, leaf * width + k)
    for row in range(len(rows)):
        for k in range(n_outputs):
            raw[row * n_outputs + k] = raw[row * n_outputs + k] / scorer.divisor + scorer.base[k]
