"""A tree's rows: drawing its sample, and routing rows from a node to its children."""

from weald.arrays import Bytes, Floats, Unsigned32
from weald.engine.wide.coding import code_at
from weald.engine.wide.state import PASSENGERS, SAMPLE, SPARE_ROWS, Grower
from weald.runtime.hashing import uniform
from weald.runtime.kernel import inlined, int64, subkernel, view
from weald.runtime.numerics import to_nearest_int
from weald.runtime.simd import load, store, window
from weald.runtime.vectors import OCTET, get, put, put_flagged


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

    first = start + part * SPARE_ROWS
    rows, n_drawn = grower.rows[first : first + stop - start], hessian_count_sum & ((1 << count_bits) - 1)
    for i in range(len(rows) + OCTET):
        store(rows, i, start + i if i < len(rows) else start)
    if n_drawn < len(rows):
        _divide(rows, window(is_sampled, -start), 0, grower.sample_goes_left, grower.spare_rows[thread])
    _set_run(grower, grower.root, part, SAMPLE, first, first + n_drawn)
    _set_run(grower, grower.root, part, PASSENGERS, first + n_drawn, first + len(rows))


@subkernel
def route_rows(grower: Grower, part: int, thread: int) -> None:
    """Divide a part's rows of the node being split between its children."""
    node = grower.nodes[grower.splitting]
    column = grower.table.columns[node.column]
    codes, spare = grower.table.by_column[column.code_start :], grower.spare_rows[thread]
    for kind in range(2):
        rows = rows_of(grower, grower.splitting, part, kind)
        n_left = _divide(rows, codes, column.code_shift, grower.goes_left, spare) if len(rows) > 0 else 0
        start = grower.runs[grower.splitting - grower.root, part, 2 * kind]
        _set_run(grower, node.child, part, kind, start, start + n_left)
        _set_run(grower, node.child + 1, part, kind, start + n_left, start + len(rows))


@subkernel
def _divide(rows: Unsigned32, codes: Bytes, shift: int, goes_left: Bytes, spare: Unsigned32) -> int:
    """Put the rows whose code `goes_left` before the others, keeping their order, and count them."""
    following = get(rows, len(rows))  # Whole octets are written, which overrun the end.
    n_left = n_right = 0
    for i in range(0, len(rows), OCTET):
        octet = window(rows, i)
        flags = _flags(octet, codes, 0, goes_left) if shift == 0 else _flags(octet, codes, shift, goes_left)
        numbers = get(octet, 0)
        n_left = put_flagged(rows, n_left, numbers, flags & ((1 << min(OCTET, len(rows) - i)) - 1))
        n_right = put_flagged(spare, n_right, numbers, flags ^ 255)
    copy_rows(spare, len(rows) - n_left, rows, n_left)
    put(rows, len(rows), following)
    return n_left


@inlined
def _flags(rows: Unsigned32, codes: Bytes, shift: int, goes_left: Bytes) -> int:
    """A bit for each of eight rows. It takes half the instructions where `shift` is the constant 0."""
    flags = 0
    for k in range(OCTET - 1, -1, -1):
        flags = 2 * flags + int64(load(goes_left, code_at(codes, int64(load(rows, k)), shift)))
    return flags


@inlined
def copy_rows(source: Unsigned32, count: int, target: Unsigned32, start: int) -> None:
    """It may overrun by up to seven rows."""
    for i in range(0, count, OCTET):
        put(target, start + i, get(source, i))
