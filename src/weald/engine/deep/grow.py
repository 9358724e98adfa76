"""The kernel that grows a tree: each new node is tallied, searched and divided, then waits in a queue."""

import math

import numpy as np

from weald.arrays import Floats, Ints32, Unsigned32
from weald.engine.deep.heap import pop, push
from weald.engine.deep.intrinsics import add_tally
from weald.engine.deep.ordering import rank_in
from weald.engine.deep.records import (
    NONE,
    POISSON,
    SQUARES,
    RankedTable,
    Record,
    Records,
    Sample,
    Sapling,
    Workspace,
)
from weald.engine.deep.search import search_node
from weald.engine.trees import LEAF, TIE_TOLERANCE, gaps_go_left, midpoint
from weald.runtime.hashing import mix
from weald.runtime.kernel import inlined, kernel

FINISHED, PAUSED, OUT_OF_NODES, OUT_OF_LEVELS = range(4)

_CELLS_PER_CALL = 20_000_000
_TIDY_DIGITS = 12


@kernel
def grow(table: RankedTable, sample: Sample, all_rules: Records, tree: Sapling, work: Workspace) -> int:
    """Grow `tree` further. It returns early when it needs room, and now and then to let Ctrl-C through."""
    state, rules, n_cells = tree.state[0], all_rules[0], 0
    while n_cells < _CELLS_PER_CALL:
        if state.n_examined < state.n_nodes:
            if tree.set_start[state.n_sets] + len(work.levels.score) > len(tree.set_levels):
                return OUT_OF_LEVELS
            n_cells += rules.n_tried * _examine(state.n_examined, table, sample, rules, tree, work)
            state.n_examined += 1
        elif state.n_queued == 0 or state.n_nodes >= rules.max_nodes:
            return FINISHED
        elif state.n_nodes + 2 > len(tree.nodes):
            return OUT_OF_NODES
        else:
            _add_children(tree.nodes[pop(tree.queue, state.n_queued)], tree, work)
            state.n_queued -= 1
    return PAUSED


@inlined
def _add_children(node: Record, tree: Sapling, work: Workspace) -> None:
    node.child = tree.state[0].n_nodes
    tree.state[0].n_nodes += 2
    left, right, direction = tree.nodes[node.child], tree.nodes[node.child + 1], work.directions[node.column]
    left.start, left.stop, right.start, right.stop = node.start, node.middle, node.middle, node.stop
    left.depth = right.depth = node.depth + 1
    left.lower = node.divide if direction < 0 else node.lower
    left.upper = node.divide if direction > 0 else node.upper
    right.lower = node.divide if direction > 0 else node.lower
    right.upper = node.divide if direction < 0 else node.upper


@inlined
def _examine(
    number: int, table: RankedTable, sample: Sample, rules: Record, tree: Sapling, work: Workspace
) -> int:
    """Give a new node its value and, if it has a split, queue it. Returns its number of rows."""
    state, node, search = tree.state[0], tree.nodes[number], work.search[0]
    rows = sample.rows[node.start : node.stop]
    search.lower, search.upper = node.lower, node.upper
    if rules.n_classes > 2:
        impurity = _tally_classes(sample, rows, rules, work, tree.values[number])
    else:
        impurity = _tally_numbers(sample, rows, rules, work, tree.values[number])
    node.weight, node.column, node.child, node.missing_left = search.weight, LEAF, NONE, False
    node.gain = node.threshold = 0.0
    is_too_small = len(rows) < max(rules.min_split, 2 * rules.min_leaf)
    if impurity <= 0 or is_too_small or node.depth >= rules.max_depth or state.n_nodes >= rules.max_nodes:
        return len(rows)

    search.rows, search.column, search.seed = len(rows), NONE, mix(state.seed, number)
    search.gain = max(rules.min_gain, TIE_TOLERANCE**2 * impurity * search.screen)
    search.ceiling = impurity * search.screen if rules.criterion == SQUARES else math.inf
    chosen = tree.set_levels[tree.set_start[state.n_sets] :]
    search_node(table, rows, rules, work, chosen)
    if search.column != NONE:
        _record_split(node, table, rules, tree, search)
        node.middle = node.start + _divide_rows(table, rows, chosen, work)
        push(tree.queue, state.n_queued, node.gain if rules.best_first else float(number), number)
        state.n_queued += 1
    return len(rows)


@inlined
def _tally_numbers(sample: Sample, rows: Unsigned32, rules: Record, work: Workspace, value: Floats) -> float:
    """Make an item of each row, and return the sum of squares. Two classes are the numbers 0 and 1."""
    search, first = work.search[0], sample.y[rows[0]]
    centre = first if rules.criterion == SQUARES else 0.0  # Squares about a far centre would lose digits.
    weight = total = squares = 0.0
    for i in range(len(rows)):
        item, row_weight, y = work.tallies.items[i], sample.weight[rows[i]], sample.y[rows[i]]
        item.rows, item.weight, item.total = 1.0, row_weight, row_weight * (y - centre)
        weight, total = weight + row_weight, total + row_weight * (y - centre)
        squares += row_weight * (y - first) ** 2
    whole, mean = work.tallies.totals[0], centre + total / weight
    whole.rows, whole.weight, whole.total = len(rows), weight, total
    search.n_slots, search.weight, search.total, search.centre = 1, weight, total, centre
    if rules.criterion == SQUARES:
        search.screen = 2.0 if rules.n_classes == 2 else 1.0
    else:
        search.screen = 2 / mean if rules.criterion == POISSON else 1 / (mean * (1 - mean))
    value[0] = min(max(mean, search.lower), search.upper)
    return max(squares - weight * (mean - first) ** 2, TIE_TOLERANCE * squares)


@inlined
def _tally_classes(sample: Sample, rows: Unsigned32, rules: Record, work: Workspace, shares: Floats) -> float:
    """Make an item of each row, and return the Gini impurity times the weight."""
    search, tallies, slot_of_class = work.search[0], work.tallies, work.slot_of_class
    n_slots = 0
    for i in range(len(rows)):
        item, label = tallies.items[i], np.uint32(sample.y[rows[i]])
        if slot_of_class[label] == NONE:
            whole, slot_of_class[label] = tallies.totals[n_slots], n_slots
            whole.rows = whole.weight = whole.total = 0.0
            n_slots += 1
        item.rows, item.weight, item.total = 1.0, sample.weight[rows[i]], sample.weight[rows[i]]
        tallies.slots[i] = slot_of_class[label]
    for i in range(len(rows)):
        add_tally(tallies.totals[tallies.slots[i]], tallies.items[i])

    weight, lightest, impurity = 0.0, math.inf, 0.0
    for slot in range(n_slots):
        impurity += 2 * weight * tallies.totals[slot].weight
        weight, lightest = weight + tallies.totals[slot].weight, min(lightest, tallies.totals[slot].weight)
    for k in range(len(shares)):
        slot, slot_of_class[k] = slot_of_class[k], NONE
        shares[k] = 0.0 if slot == NONE else tallies.totals[slot].weight / weight
    search.n_slots, search.weight, search.total, search.centre = n_slots, weight, weight, 0.0
    search.screen = 1.0 if rules.criterion == SQUARES else weight / lightest
    return impurity / weight


@inlined
def _record_split(node: Record, table: RankedTable, rules: Record, tree: Sapling, search: Record) -> None:
    column, state = table.columns[search.column], tree.state[0]
    node.column, node.gain = search.column, search.gain
    node.divide = min(max((search.left_mean + search.right_mean) / 2, node.lower), node.upper)
    if column.is_category:
        node.threshold = state.n_sets
        tree.set_start[state.n_sets + 1] = tree.set_start[state.n_sets] + search.set_size
        state.n_sets += 1
        return
    if rules.random_cuts:
        node.threshold = search.drawn
    elif search.next_rank == column.gap_rank:
        node.threshold = math.inf
    else:
        low = table.values[column.first_value + search.rank]
        high = table.values[column.first_value + search.next_rank]
        node.threshold = _tidy_midpoint(low, high) if rules.tidy_thresholds else midpoint(low, high)
    node.missing_left = search.missing_left
    if search.missing_left == NONE:
        node.missing_left = gaps_go_left(node.threshold, column.centre, float(search.left_is_heavier), 0.5)


@inlined
def _tidy_midpoint(low: float, high: float) -> float:
    """The midpoint without the noise of binary fractions: 0.15, not 0.15000000000000002."""
    middle, size = midpoint(low, high), max(abs(low), abs(high))
    if not 1e-9 < size < 1e9:
        return middle
    scale = math.pow(10.0, _TIDY_DIGITS - math.ceil(math.log10(size)))
    tidy = math.floor(middle * scale + 0.5) / scale
    return tidy if abs(tidy - middle) < (high - low) / 1000 else middle


@inlined
def _divide_rows(table: RankedTable, rows: Unsigned32, chosen: Ints32, work: Workspace) -> int:
    """Move the rows that go left to the front, and return their number. Each side keeps its order."""
    search, right, goes_left = work.search[0], work.buffers.spare, work.levels.goes_left
    column = table.columns[search.column]
    is_category, highest = column.is_category, search.rank
    also_left = column.gap_rank if search.missing_left > 0 else NONE
    if is_category:
        for rank in range(column.gap_rank + 1):
            goes_left[rank] = False
        for i in range(search.set_size):
            goes_left[chosen[i]] = True
    n_left = 0
    for i in range(len(rows)):
        row = rows[i]
        rank = rank_in(table.ranks, column, row)
        rows[np.uint64(n_left)] = right[np.uint64(i - n_left)] = row
        n_left += goes_left[rank] != 0 if is_category else (rank <= highest) | (rank == also_left)
    for i in range(len(rows) - n_left):
        rows[np.uint64(n_left + i)] = right[i]
    return n_left
