"""A tree's rows: drawing its sample, and routing rows from a node to its children."""

import numpy as np

from weald.arrays import Floats, Unsigned32
from weald.engine.wide.coding import code_at
from weald.engine.wide.state import PASSENGERS, SAMPLE, Grower
from weald.runtime.hashing import uniform
from weald.runtime.kernel import inlined, int64, subkernel, view
from weald.runtime.numerics import to_nearest_int
from weald.runtime.simd import load, store


@view
def rows_of(grower: Grower, node: int, part: int, kind: int) -> Unsigned32:
    run = ((node - grower.root) * grower.runs.shape[1] + part) * 4 + 2 * kind
    return grower.rows[load(grower.runs, run) : load(grower.runs, run + 1)]


@inlined
def _set_run(grower: Grower, node: int, part: int, kind: int, start: int, stop: int) -> None:
    run = ((node - grower.root) * grower.runs.shape[1] + part) * 4 + 2 * kind
    store(grower.runs, run, start)
    store(grower.runs, run + 1, stop)


@subkernel
def draw_sample(
    grower: Grower,
    part: int,
    residual: Floats,
    hessian: Floats,
    weight: Floats,
    seed: int,
    base: float,
    slope: float,
    thread: int,
) -> None:
    """Give the root a part's rows, and put their residuals and Hessians in fixed point.

    A row of positive weight joins the sample with chance `base + slope * |residual|`. If the chances differ,
    a row counts for the inverse of its own.
    """
    start, stop = grower.part_start[part], grower.part_start[part + 1]
    residual_scale, hessian_scale, count_bits = grower.residual_scale, grower.hessian_scale, grower.count_bits
    cells, is_sampled, first_row = grower.cells, grower.is_sampled[thread], grower.first_row
    residual_sum = hessian_count_sum = 0
    for row in range(start, stop):
        inflation, drawn = 1.0, int64(load(weight, row) > 0)
        if base < 1:
            chance = base + slope * abs(load(residual, row))
            inflation = 1 / chance if (slope > 0) & (chance < 1) else 1.0
            drawn &= int64(uniform(seed, first_row + row) < chance)
        fixed_residual = to_nearest_int(load(residual, row) * inflation * residual_scale)
        fixed_hessian = max(1, to_nearest_int(load(hessian, row) * inflation * hessian_scale))
        hessian_count = (fixed_hessian << count_bits) + 1
        store(cells, 2 * row, fixed_residual)
        store(cells, 2 * row + 1, hessian_count)
        store(is_sampled, row - start, drawn)
        residual_sum += fixed_residual & -drawn
        hessian_count_sum += hessian_count & -drawn
    store(grower.part_cells, 2 * part, residual_sum)
    store(grower.part_cells, 2 * part + 1, hessian_count_sum)

    rows, spare = grower.rows, grower.spare_rows[thread]
    middle = start + (hessian_count_sum & ((1 << count_bits) - 1))
    if middle == stop:
        for row in range(start, stop):
            store(rows, row, row)
    else:
        n_drawn = 0
        for i in range(stop - start):
            store(rows, start + n_drawn, start + i)
            store(spare, i - n_drawn, start + i)
            n_drawn += load(is_sampled, i)
        _copy_rows(spare, stop - middle, rows, middle)
    _set_run(grower, grower.root, part, SAMPLE, start, middle)
    _set_run(grower, grower.root, part, PASSENGERS, middle, stop)


@subkernel
def route_rows(grower: Grower, part: int, thread: int) -> None:
    """Divide a part's rows of the node being split between its children, keeping their order."""
    node = grower.nodes[grower.splitting]
    column = grower.table.columns[node.column]
    codes, shift, is_category = (
        grower.table.by_column[column.code_start :],
        column.code_shift,
        column.is_category,
    )
    lowest, span = grower.lowest_left_code, np.uint64(grower.highest_left_code - grower.lowest_left_code)
    level_goes_left, spare = grower.level_goes_left, grower.spare_rows[thread]
    for kind in range(2):
        rows = rows_of(grower, grower.splitting, part, kind)
        n_left = 0
        # Each row is written to both sides and kept by one, since a branch could not be predicted.
        for i in range(len(rows)):
            row = int64(load(rows, i))
            code = code_at(codes, row, shift)
            store(rows, n_left, row)
            store(spare, i - n_left, row)
            n_left += (
                int64(load(level_goes_left, code)) if is_category else int64(np.uint64(code - lowest) <= span)
            )
        _copy_rows(spare, len(rows) - n_left, rows, n_left)
        start = grower.runs[grower.splitting - grower.root, part, 2 * kind]
        _set_run(grower, node.child, part, kind, start, start + n_left)
        _set_run(grower, node.child + 1, part, kind, start + n_left, start + len(rows))


@inlined
def _copy_rows(source: Unsigned32, count: int, target: Unsigned32, start: int) -> None:
    for i in range(count):
        store(target, start + i, load(source, i))
