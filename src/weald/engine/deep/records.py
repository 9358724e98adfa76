"""The records that the deep grower's kernels read and write."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weald.arrays import Bytes, Floats, Ints, Ints32, Unsigned32

Record = Any
Records = NDArray[Any]

NONE = -1

SQUARES, ENTROPY, POISSON = range(3)
"""The criteria. Gini impurity is the sum of squares of the class indicators."""


def _record(*, floats: str = "", ints: str = "") -> np.dtype[Any]:
    fields = [(name, "f8") for name in floats.split()] + [(name, "i8") for name in ints.split()]
    return np.dtype(fields, align=True)


COLUMN = _record(
    floats="centre",
    ints="first_byte width first_value gap_rank common_rank is_category",
)
"""Where a column's ranks and values lie. Gaps rank last. Many rows have `common_rank`, if not NONE."""

RULES = _record(
    floats="min_gain",
    ints="criterion n_classes max_nodes max_depth min_leaf min_split n_tried "
    "best_first shuffle_columns random_cuts tidy_thresholds",
)

TALLY = _record(floats="rows weight total unused")
"""Sums over some rows. `total` sums weight * (y - centre), or only weight for three classes or more."""

NODE = _record(
    floats="weight gain threshold lower upper divide",
    ints="start middle stop depth column child missing_left",
)
"""A node has `rows[start:stop]`, and sends those before `middle` left. Its value lies in [lower, upper];
under a monotone constraint, `divide` lies between the values of its children."""

SEARCH = _record(
    floats="rows weight total centre lower upper ceiling screen gain left_mean right_mean drawn",
    ints="seed n_slots direction column rank next_rank missing_left left_is_heavier set_size",
)
"""The node that is being searched, and its best split so far: ranks up to `rank` go left.

No split gains more than `ceiling`. None gains more than `screen` times its fall in the sum of squares.
"""

STATE = _record(ints="seed n_nodes n_examined n_queued n_sets")

QUEUED = _record(floats="priority", ints="item")


class RankedTable(NamedTuple):
    """Each column as its rows' ranks, of 1, 2 or 4 bytes, and its distinct values in order."""

    columns: Records
    ranks: Bytes
    values: Floats


class Sample(NamedTuple):
    """What a tree learns. `rows` are those of positive weight; growing keeps each node's together."""

    y: Floats
    weight: Floats
    rows: Unsigned32


class Sapling(NamedTuple):
    """A tree while it grows. Nodes from `n_examined` on are new; `queue` holds those that wait to split."""

    state: Records
    nodes: Records
    values: Floats
    queue: Records
    set_start: Ints
    set_levels: Ints32


class Tallies(NamedTuple):
    """A node's rows, and groups of them, as numbered items. Item i is row `start + i`; groups follow.

    With three classes or more, each class in the node has a slot, and so has each item. Otherwise there is
    one slot. `totals` and `left` are by slot: the node's sums, and those left of a cut.
    """

    items: Records
    slots: Unsigned32
    totals: Records
    left: Floats


class Buffers(NamedTuple):
    """Room for three lists of keys, and for the counts that sort them."""

    keys: Ints
    ordered: Ints
    spare: Ints
    counts: Unsigned32


class Levels(NamedTuple):
    """Room for the levels of a category in a node: where each one's keys start, its score, and its side."""

    start: Ints
    score: Floats
    goes_left: Bytes
    loadings: Floats
    buffers: Buffers


class Workspace(NamedTuple):
    """One thread's scratch arrays."""

    search: Records
    columns: Ints
    directions: Ints
    slot_of_class: Ints
    tallies: Tallies
    buffers: Buffers
    levels: Levels
