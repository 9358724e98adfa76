"""The boosting loop, as steps that a team of threads runs inside one kernel.

A round derives the residuals, then for each output grows a tree, values its leaves and updates the scores.
The loop comes back to Python for a step that needs a loss's NumPy code, and every so often for Ctrl-C.
"""

import math
from typing import Any

from numpy.typing import NDArray

from weald.arrays import Floats, Ints, Ints32
from weald.engine.wide.cuts import Penalties, best_value
from weald.engine.wide.emit import settle_values
from weald.engine.wide.growth import begin_tree, next_split, open_root, search_slab, tally_parts
from weald.engine.wide.layout import NONE
from weald.engine.wide.rows import draw_sample, route_passengers, route_rows, rows_of
from weald.engine.wide.splits import row_count
from weald.engine.wide.state import SAMPLE, Grower
from weald.learners.losses.formulas import TWEEDIE, derive, sum_loss
from weald.runtime.hashing import mix
from weald.runtime.kernel import inlined, kernel, subkernel, summing, view
from weald.runtime.simd import load, prefetch_for_later, store, window
from weald.runtime.structs import Struct
from weald.runtime.team import DISMISSED, TASKS_PER_THREAD, claim_task, finish_task, post_step

DERIVE, DRAW, SEARCH, ROUTE, SUM_LEAVES, UPDATE = range(6)
DERIVE_IN_PYTHON, LEAVES_IN_PYTHON, SCORE_IN_PYTHON, BETWEEN_ROUNDS = range(6, 10)
IN_PYTHON = -1
"""The formula of a loss that has no kernel."""

_ROWS_PER_TASK = 1024
_FLOOR_SHARE = 0.3
"""Of a gradient-weighted sample, the share that is drawn without regard to the gradient."""


class Rounds(Struct):
    grower: Grower
    board: Ints
    step: int
    n_tasks: int
    steps_left: int
    awaits_sums: bool
    round: int
    last_round: int
    node_limit: int  # Past these, the grower may have no room for another round.
    level_limit: int
    output: int
    seed: int
    n_fitting: int  # Rows that are not held out, over all shards.

    formula: int
    power: float
    is_newton: bool
    leaves_in_python: bool
    sums_leaves: bool  # Leaf values need sums that the histograms do not hold.
    learning_rate: float
    max_step: float
    subsample: float
    samples_by_gradient: bool
    base_chance: float
    chance_slope: float

    y: Floats
    weight: Floats  # 0 for a row that is held out. If all are 1, there may be only enough for a part.
    scores: Floats
    residual: Floats
    hessian: Floats
    part_sums: Floats  # (part, output) -> sums of |residual|, residual² and the Hessians that trees use.
    leaf_sums: Floats  # (part, node - root) -> sums of residuals, Hessians and weights.
    held_rows: Ints
    held_weight: Floats
    held_start: Ints  # Each part's first entry in `held_rows`.
    part_loss: Floats
    held_loss: Floats  # By round, wrapping around.


def shared_sums(state: Rounds) -> list[NDArray[Any]]:
    """What a shard must add up with the others when it `awaits_sums`. Each array then takes the total.

    A shard's entries for the others' parts are zero, so even the float sums are exact.
    """
    grower, sums = state.grower, []
    if state.step in (DRAW, ROUTE):
        sums.append(grower.tallies[0])
        for tally in grower.tallies[1:]:
            sums[0] += tally
            tally.fill(0)
    others = {
        DERIVE: state.part_sums,
        DRAW: grower.part_cells,
        SUM_LEAVES: state.leaf_sums[:, : grower.n_nodes - grower.root],
        UPDATE: state.part_loss,
    }
    return [*sums, others[state.step]] if state.step in others else sums


@kernel
def work(state: Rounds, thread: int) -> None:
    """What every thread of the team runs, from the step that is posted until one that Python must take."""
    is_alone = False  # A step of one task is not posted: the thread that planned it takes it.
    while True:
        task = 0 if is_alone else claim_task(state.board, thread, state.grower.n_threads)
        if task == DISMISSED:
            return
        if not state.awaits_sums:
            _run_task(state, task, thread)
        if is_alone or finish_task(state.board):
            n_tasks = _plan_step(state, thread)
            is_alone = n_tasks == 1
            if not is_alone:
                post_step(state.board, n_tasks)


@inlined
def _run_task(state: Rounds, task: int, thread: int) -> None:
    grower, step = state.grower, state.step
    n_items = len(grower.slabs) if step == SEARCH else len(grower.part_cells)
    first, stop = task * n_items // state.n_tasks, (task + 1) * n_items // state.n_tasks
    for item in range(first, stop):
        if step == DERIVE:
            _derive_part(state, item)
        elif step == DRAW:
            _draw_part(state, item, thread)
        elif step == ROUTE:
            route_rows(grower, grower.splitting, item, SAMPLE, thread)
        elif step == SEARCH:
            search_slab(grower, item, thread)
        elif step == SUM_LEAVES:
            route_passengers(grower, item, thread)
            _sum_leaves(state, item)
        elif step == UPDATE:
            if not state.sums_leaves:
                route_passengers(grower, item, thread)
            _update_part(state, item)
    if (step == DRAW) | (step == ROUTE):
        tally_parts(grower, first, stop, thread)


@inlined
def _plan_step(state: Rounds, thread: int) -> int:
    """Move on to the next step, and return its number of tasks; or 0, to come back to Python first."""
    grower, step = state.grower, state.step
    if grower.is_shard and not state.awaits_sums and _has_shared_sums(state):
        state.awaits_sums, state.n_tasks = True, 1
        return 0
    state.awaits_sums = False
    if step == ROUTE and grower.wants_histograms:
        state.step = SEARCH
    elif (step == SEARCH or step == ROUTE) and next_split(grower, thread):
        state.step = ROUTE
    else:
        state.step = _step_after(state)
    state.n_tasks = _count_tasks(state)
    state.steps_left -= 1
    return 0 if state.step >= DERIVE_IN_PYTHON or state.steps_left <= 0 else state.n_tasks


@inlined
def _has_shared_sums(state: Rounds) -> bool:
    if state.step == ROUTE:
        return state.grower.wants_histograms != 0
    if state.step == UPDATE:
        return state.output == len(state.scores) - 1 and state.n_fitting < state.grower.n_rows_in_all
    return state.step < DERIVE_IN_PYTHON and state.step != SEARCH


@subkernel
def _step_after(state: Rounds) -> int:
    """Do what falls between two steps, outside the growing of a tree, and name the next."""
    grower, step = state.grower, state.step
    if step == DRAW:
        open_root(grower)
        return SEARCH
    if (step == SEARCH or step == ROUTE) and state.sums_leaves:
        return SUM_LEAVES
    if SEARCH <= step <= SUM_LEAVES or step == LEAVES_IN_PYTHON:
        if step != LEAVES_IN_PYTHON:
            _value_leaves(state)
            if state.leaves_in_python:
                return LEAVES_IN_PYTHON
        settle_values(grower)
        return UPDATE
    if step == DERIVE or step == UPDATE:
        state.output = 0 if step == DERIVE else state.output + 1
        if state.output < len(state.scores):
            _begin_tree(state)
            return DRAW
        total = 0.0
        for part in range(len(state.part_loss)):
            total += state.part_loss[part]
        state.held_loss[state.round % len(state.held_loss)] = total
        state.round += 1
        if state.formula == IN_PYTHON and len(state.held_rows) > 0:
            return SCORE_IN_PYTHON
    if step == DERIVE_IN_PYTHON:
        return DERIVE
    is_full = grower.n_nodes > state.node_limit or grower.set_start[grower.n_sets] > state.level_limit
    if is_full or state.round == state.last_round:
        return BETWEEN_ROUNDS
    return DERIVE_IN_PYTHON if state.formula == IN_PYTHON else DERIVE


@inlined
def _count_tasks(state: Rounds) -> int:
    grower = state.grower
    if grower.n_threads == 1 or state.step >= DERIVE_IN_PYTHON:
        return 1
    if state.step == SEARCH:
        return max(1, min(len(grower.slabs), TASKS_PER_THREAD * grower.n_threads))
    n_rows = grower.table.n_rows
    if state.step == ROUTE:
        n_rows = row_count(grower, grower.nodes[grower.splitting].hessian_count)
    n_tasks = min(n_rows // _ROWS_PER_TASK, grower.n_threads * min(1 + n_rows // 32768, TASKS_PER_THREAD))
    return max(1, min(n_tasks, len(grower.part_cells)))


@view
def _weights(state: Rounds, part: int) -> Floats:
    """To be indexed by the numbers of the part's rows."""
    return window(state.weight, 0 if len(state.weight) == len(state.y) else -state.grower.part_start[part])


@view
def _tree_hessian(state: Rounds, output: int, part: int) -> Floats:
    """A least-squares tree is a Newton tree whose Hessians are the weights."""
    return state.hessian[output] if state.is_newton else _weights(state, part)


@inlined
def _fetch_part(state: Rounds, values: Floats, part: int) -> None:
    """Memory is far quicker in order than leaf by leaf."""
    for row in range(state.grower.part_start[part], state.grower.part_start[part + 1], 8):
        prefetch_for_later(values, row)


@subkernel
def _derive_part(state: Rounds, part: int) -> None:
    start, stop = state.grower.part_start[part], state.grower.part_start[part + 1]
    scores, residual, weight = state.scores, state.residual, _weights(state, part)
    if state.formula != IN_PYTHON:
        derive(state.formula, state.power, state.y, weight, scores, start, stop, residual, state.hessian)
    for output in range(len(scores)):
        sums = state.part_sums[part, output]
        _sum_sizes(residual[output], _tree_hessian(state, output, part), start, stop, sums)


@summing
def _sum_sizes(residual: Floats, hessian: Floats, start: int, stop: int, sums: Floats) -> None:
    size = squares = curvature = 0.0
    for row in range(start, stop):
        size += abs(load(residual, row))
        squares += load(residual, row) * load(residual, row)
        curvature += load(hessian, row)
    sums[0], sums[1], sums[2] = size, squares, curvature


@subkernel
def _begin_tree(state: Rounds) -> None:
    size = squares = curvature = 0.0
    for part in range(len(state.part_sums)):
        sums = state.part_sums[part, state.output]
        size, squares, curvature = size + sums[0], squares + sums[1], curvature + sums[2]
    state.base_chance, state.chance_slope, inflation = state.subsample, 0.0, 1.0
    noise_variance = squares / curvature if curvature > 0 else 0.0
    if state.samples_by_gradient and size > 1e-280:
        state.base_chance = state.subsample * _FLOOR_SHARE
        state.chance_slope = state.subsample * (1 - _FLOOR_SHARE) * state.n_fitting / size
        inflation = 1 / state.base_chance
        noise_variance /= min(1.0, state.base_chance + state.chance_slope * squares / size)
    seed = mix(mix(state.seed, state.round), state.output)
    begin_tree(state.grower, seed, size * inflation, curvature * inflation, noise_variance)


@inlined
def _draw_part(state: Rounds, part: int, thread: int) -> None:
    residual, hessian = state.residual[state.output], _tree_hessian(state, state.output, part)
    seed, base, slope = mix(state.seed, state.round), state.base_chance, state.chance_slope
    draw_sample(state.grower, part, residual, hessian, _weights(state, part), seed, base, slope, thread)


@subkernel
def _sum_leaves(state: Rounds, part: int) -> None:
    grower, weight = state.grower, _weights(state, part)
    residual, hessian = state.residual[state.output], state.hessian[state.output]
    _fetch_part(state, residual, part)
    _fetch_part(state, hessian, part)
    _fetch_part(state, weight, part)
    for node in range(grower.root, grower.n_nodes):
        if grower.nodes[node].child == NONE:
            residual_sum = hessian_sum = weight_sum = 0.0
            for kind in range(2 if state.samples_by_gradient else 1):
                rows = rows_of(grower, node, part, kind)
                for i in range(len(rows)):
                    residual_sum += load(residual, load(rows, i))
                    hessian_sum += load(hessian, load(rows, i))
                    weight_sum += load(weight, load(rows, i))
            sums = state.leaf_sums[part, node - grower.root]
            sums[0], sums[1], sums[2] = residual_sum, hessian_sum, weight_sum


@subkernel
def _value_leaves(state: Rounds) -> None:
    grower = state.grower
    penalties = Penalties(grower.l1, grower.l2, -math.inf, math.inf)
    for number in range(grower.root, grower.n_nodes):
        node = grower.nodes[number]
        residual = node.residual / grower.residual_scale
        hessian = (node.hessian_count >> grower.count_bits) / grower.hessian_scale
        node.weight = row_count(grower, node.hessian_count)
        if state.sums_leaves:
            residual = hessian = node.weight = 0.0
            for part in range(len(state.leaf_sums)):
                sums = state.leaf_sums[part, number - grower.root]
                residual, hessian, node.weight = residual + sums[0], hessian + sums[1], node.weight + sums[2]
        step = best_value(residual, max(hessian, 1e-300), penalties)
        if state.formula == TWEEDIE and not state.is_newton and (state.power == 1 or state.power == 2):
            sign = (
                3 - 2 * state.power
            )  # For Poisson and gamma the exact minimum follows from the Newton step.
            step = sign * math.log1p(max(sign * step, -1.0))
        node.value = min(max(step, -state.max_step), state.max_step)
    if grower.n_splits == 0 and state.subsample < 1:
        grower.nodes[grower.root].value = 0.0  # It would only follow the noise of its sample.


@subkernel
def _update_part(state: Rounds, part: int) -> None:
    grower, scores = state.grower, state.scores[state.output]
    _fetch_part(state, scores, part)
    for node in range(grower.root, grower.n_nodes):
        if grower.nodes[node].child == NONE:
            step = state.learning_rate * grower.nodes[node].value
            for kind in range(2):
                rows = rows_of(grower, node, part, kind)
                for i in range(len(rows)):
                    store(scores, load(rows, i), load(scores, load(rows, i)) + step)
    if state.formula != IN_PYTHON and state.output == len(state.scores) - 1:
        start, stop = state.held_start[part], state.held_start[part + 1]
        held, weight = state.held_rows[start:stop], state.held_weight[start:stop]
        state.part_loss[part] = sum_loss(state.formula, state.power, state.y, state.scores, held, weight)


@kernel
def label_rows(state: Rounds, leaf: Ints32) -> None:
    """Write the leaf of each row that counts toward leaf values, numbering leaves in the order of nodes."""
    grower, n_leaves = state.grower, 0
    for node in range(grower.root, grower.n_nodes):
        if grower.nodes[node].child == NONE:
            for part in range(len(grower.part_cells)):
                for kind in range(2):
                    rows = rows_of(grower, node, part, kind)
                    label = n_leaves if kind == SAMPLE or state.samples_by_gradient else NONE
                    for i in range(len(rows)):
                        store(leaf, load(rows, i), label)
            n_leaves += 1
