"""Prediction for many rows and small trees, by replaying each split over a block of rows.

Every row carries a byte that names its place in the tree. A split changes the bytes that name its node and
whose row goes right, dozens of rows to an instruction. So each test must be on a byte too, in a *plane*:

- A number's plane holds how many of its thresholds lie below the value, or 255 for a gap. A column with more
  than 254 thresholds has a plane for each 254.
- A category's plane holds a bit for each of its next eight splits, and is refilled as they come up.
"""

import math

import numpy as np

from weald.arrays import Bytes, Floats, Ints, Ints32
from weald.data.predictors import Predictors
from weald.engine.search import count_edges_below, padded_edges
from weald.engine.trees import LEAF, Trees, runs_of
from weald.runtime.kernel import inlined, kernel, subkernel
from weald.runtime.simd import load, store
from weald.runtime.structs import Struct, aligned_zeros
from weald.runtime.threads import blocks, in_parallel

_ROWS_PER_BLOCK = 2048
_CUTS_PER_PLANE, _GAP = 254, 255
_NO_TABLE = -1


class _Program(Struct):
    """A split sends a row right if `(plane + shift) & mask > cut`, in bytes."""

    tree_start: Ints
    tree_output: Ints32
    column: Ints32
    child: Ints32
    leaf_values: Floats
    plane: Ints
    shift: Bytes
    mask: Bytes
    cut: Bytes
    table_start: Ints  # Of the split's entries in `tables`, if its plane must be refilled first.
    tables: Bytes  # By level + 1; entry 0 is for gaps.
    used_columns: Ints
    plane_start: Ints  # By used column, like the next three. Categories come first.
    edge_start: Ints
    n_levels: Ints
    edges: Floats


def suits_replay(trees: Trees, n_rows: int) -> bool:
    """Replay costs rows * leaves, where a walk costs rows * depth; and it takes a millisecond to set up."""
    return n_rows >= 512 and n_rows * len(trees) >= 50_000 and np.diff(trees.tree_start).max() < 2 * 256


def add_by_replay(
    trees: Trees, tree_output: Ints32, predictors: Predictors, n_threads: int, total: Floats
) -> None:
    """Add each tree's leaf values to `total`, (rows, outputs)."""
    program = _compile(trees, tree_output, predictors)
    n_planes, n_categories = int(program.plane_start[-1]), int(np.count_nonzero(program.n_levels))
    shares = blocks(
        len(predictors),
        _ROWS_PER_BLOCK * max(1, min(8, len(predictors) // (_ROWS_PER_BLOCK * 4 * n_threads))),
    )

    def add_share(share: slice) -> None:
        planes = aligned_zeros((n_planes + 1, _ROWS_PER_BLOCK + 64), np.uint8)
        counts = np.empty((n_categories + 1, _ROWS_PER_BLOCK), np.int32)
        for start in range(share.start, share.stop, _ROWS_PER_BLOCK):
            rows = slice(start, min(start + _ROWS_PER_BLOCK, share.stop))
            block = np.array(predictors.view(rows).T, np.float64, order="C")
            sums = np.zeros((total.shape[1], block.shape[1]))
            _replay(
                program, block, planes, counts, np.empty(512, np.uint8), np.empty((trees.width, 256)), sums
            )
            total[rows] += sums.T

    in_parallel(add_share, shares, n_threads)


def _compile(trees: Trees, tree_output: Ints32, predictors: Predictors) -> _Program:
    schema, n_nodes = predictors.schema, len(trees.column)
    splits = np.flatnonzero(trees.column != LEAF)
    splits = splits[np.argsort(trees.column[splits], kind="stable")]
    columns, firsts = np.unique(trees.column[splits], return_index=True)
    nodes_of = dict(zip(columns.tolist(), np.split(splits, firsts[1:]), strict=False))
    used = sorted(nodes_of, key=lambda j: not schema.is_category[j])

    plane, table_start = np.zeros(n_nodes, np.int64), np.full(n_nodes, _NO_TABLE)
    shift, mask, cut = (
        trees.missing_left.astype(np.uint8),
        np.full(n_nodes, 255, np.uint8),
        np.zeros(n_nodes, np.uint8),
    )
    plane_start, edges, tables, n_entries = [0], [np.zeros(0)], [np.zeros(0, np.uint8)], 0
    n_levels = [len(schema.variables[j].levels) + 1 if schema.is_category[j] else 0 for j in used]
    for j, size in zip(used, n_levels, strict=True):
        nodes = nodes_of[j]
        if size:
            plane[nodes], mask[nodes] = plane_start[-1], 1 << np.arange(len(nodes)) % 8
            table_start[nodes[::8]] = n_entries + size * np.arange(len(nodes[::8]))
            tables.append(_right_bits(trees, nodes, size))
            n_entries += len(tables[-1])
            edges.append(np.zeros(0))
            plane_start.append(plane_start[-1] + 1)
        else:
            thresholds, rank = np.unique(trees.threshold[nodes], return_inverse=True)
            plane[nodes], cut[nodes] = (
                plane_start[-1] + rank // _CUTS_PER_PLANE,
                rank % _CUTS_PER_PLANE + shift[nodes],
            )
            edges.append(padded_edges(thresholds))
            plane_start.append(plane_start[-1] + -(-len(thresholds) // _CUTS_PER_PLANE))
    return _Program(
        tree_start=trees.tree_start,
        tree_output=tree_output,
        column=trees.column,
        child=trees.child,
        leaf_values=trees.leaf_values,
        plane=plane,
        shift=shift,
        mask=mask,
        cut=cut,
        table_start=table_start,
        tables=np.concatenate(tables),
        used_columns=np.array(used, np.int64),
        plane_start=np.array(plane_start),
        edge_start=np.cumsum([len(column) for column in edges]),
        n_levels=np.array(n_levels, np.int64),
        edges=np.concatenate(edges),
    )


def _right_bits(trees: Trees, nodes: Ints, size: int) -> Bytes:
    """For each eight splits, a table of `size` bytes: the bit of each split that sends the level right."""
    positions, starts = runs_of(trees.set_start, trees.threshold[nodes].astype(np.int64))
    split, levels = np.repeat(np.arange(len(nodes)), np.diff(starts)), trees.set_levels[positions]
    bits = np.full(-(-len(nodes) // 8) * size, 255, np.uint8)
    np.subtract.at(bits, split // 8 * size + levels + 1, (1 << split % 8).astype(np.uint8))
    return bits


@kernel
def _replay(
    program: _Program,
    block: Floats,
    planes: Bytes,
    counts: Ints32,
    names: Bytes,
    values: Floats,
    sums: Floats,
) -> None:
    """`block` is (columns, rows) and `sums` is (outputs, rows). The other arrays are work space."""
    _fill_planes(program, block, planes, counts)
    n_rows, places = block.shape[1], planes[len(planes) - 1]
    for tree in range(len(program.tree_output)):
        for row in range(n_rows):
            store(places, row, 0)
        root, n_names = program.tree_start[tree], 1
        names[0] = 0
        for node in range(root, program.tree_start[tree + 1]):
            name, child = names[node - root], program.child[node]
            if program.column[node] == LEAF:
                for k in range(len(values)):
                    values[k, name] = program.leaf_values[child, k]
                continue
            plane = planes[program.plane[node]]
            if program.table_start[node] != _NO_TABLE:
                table, levels = program.tables[program.table_start[node] :], counts[program.plane[node]]
                for row in range(n_rows):
                    store(plane, row, load(table, load(levels, row)))
            names[child - root], names[child + 1 - root] = name, n_names
            _send_right(
                plane,
                n_rows,
                program.shift[node],
                program.mask[node],
                program.cut[node],
                name,
                np.uint8(n_names),
                places,
            )
            n_names += 1
        for k in range(len(values)):
            value_of, output = values[k], sums[program.tree_output[tree] + k]
            for row in range(n_rows):
                store(output, row, load(output, row) + load(value_of, load(places, row)))


@inlined
def _send_right(
    plane: Bytes, n_rows: int, shift: int, mask: int, cut: int, name: int, new_name: np.uint8, places: Bytes
) -> None:
    for row in range(n_rows):
        goes_right = np.uint8(np.uint8(load(plane, row) + shift) & mask) > cut
        store(places, row, new_name if goes_right & (load(places, row) == name) else load(places, row))


@subkernel
def _fill_planes(program: _Program, block: Floats, planes: Bytes, counts: Ints32) -> None:
    """Numbers go to their planes, and categories to `counts`, whose last row is work space."""
    for used in range(len(program.used_columns)):
        values = block[program.used_columns[used]]
        if program.n_levels[used] > 0:
            levels, last = counts[used], float(program.n_levels[used] - 1)
            for row in range(len(values)):
                value = load(values, row) + 1
                store(levels, row, value if (value > 0) & (value <= last) else 0.0)
            continue
        below = counts[len(counts) - 1]
        count_edges_below(
            program.edges[program.edge_start[used] : program.edge_start[used + 1]], values, below
        )
        for number in range(program.plane_start[used + 1] - program.plane_start[used]):
            plane, skipped = planes[program.plane_start[used] + number], np.int32(number * _CUTS_PER_PLANE)
            for row in range(len(values)):
                count = min(max(np.int32(load(below, row) - skipped), np.int32(0)), np.int32(_CUTS_PER_PLANE))
                store(plane, row, np.int32(_GAP) if math.isnan(load(values, row)) else count)
