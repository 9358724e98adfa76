"""Prediction for many rows and small trees, by replaying each split over a block of rows.

Every row carries a byte that names its place in the tree. A split changes the bytes that name its node and
whose row goes right, dozens of rows to an instruction. So each test must be on a byte too, in a *plane*:

- A number's plane holds how many of its thresholds lie below the value, or 255 for a gap. A column with more
  than 254 thresholds has a plane for each 254.
- A category's plane holds a bit for each of its next seven splits, and is refilled as they come up.
"""

import math
import threading

import numpy as np

from weald.arrays import Bytes, Floats, Ints, Ints32
from weald.data.predictors import Predictors
from weald.data.schema import Schema
from weald.engine.search import count_edges_below, search_tree
from weald.engine.trees import LEAF, Trees, runs_of
from weald.runtime.kernel import kernel, subkernel
from weald.runtime.simd import BYTES_AT_ONCE, load, rename_where, store
from weald.runtime.structs import Struct, aligned_zeros
from weald.runtime.threads import in_parallel

_ROWS_PER_BLOCK = 2048
_CUTS_PER_PLANE, _GAP = 254, 255
_SETS_PER_PLANE, _TREES_PER_GROUP = 7, 4
_STRIDE = _ROWS_PER_BLOCK + BYTES_AT_ONCE
_NONE = -1


class _Program(Struct):
    """A split sends a row right if `(plane + shift) & mask > cut`, in signed bytes."""

    tree_start: Ints
    tree_output: Ints32
    groups: Ints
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
    search_start: Ints
    n_levels: Ints
    searches: Floats


class _Space(Struct):
    """One thread's room to work in."""

    planes: Bytes
    counts: Ints32
    places: Bytes  # (tree of the group, row)
    names: Bytes  # By node.
    values: Floats  # (value of the leaf, tree of the group, name)


def suits_replay(trees: Trees, n_rows: int) -> bool:
    """Replay costs rows * leaves, where a walk costs rows * depth; and it takes a millisecond to set up."""
    return n_rows >= 512 and n_rows * len(trees) >= 50_000 and np.diff(trees.tree_start).max() < 2 * 256


def add_by_replay(program: _Program, predictors: Predictors, n_threads: int, total: Floats) -> None:
    """Add each tree's leaf values to `total`, (rows, outputs)."""
    n_planes, n_categories = int(program.plane_start[-1]), int(np.count_nonzero(program.n_levels))
    spaces: dict[int, _Space] = {}

    def add_block(rows: slice) -> None:
        if (thread := threading.get_ident()) not in spaces:
            spaces[thread] = _Space(
                planes=aligned_zeros((n_planes, _STRIDE), np.uint8),
                counts=np.empty((n_categories + 1, _STRIDE), np.int32),
                places=aligned_zeros((_TREES_PER_GROUP, _STRIDE), np.uint8),
                names=np.empty(2 * 256, np.uint8),
                values=np.empty((program.leaf_values.shape[1], _TREES_PER_GROUP, 256)),
            )
        block = np.array(predictors.view(rows).T, np.float64, order="C")
        sums = np.array(total[rows].T, order="C")
        _replay(program, block, spaces[thread], sums)
        total[rows] = sums.T

    in_parallel(add_block, predictors.blocks(_ROWS_PER_BLOCK), n_threads)


def compile_replay(trees: Trees, tree_output: Ints32, schema: Schema) -> _Program:
    groups = _groups(tree_output)
    splits, _ = runs_of(trees.tree_start, groups[groups != _NONE])
    splits = splits[trees.column[splits] != LEAF]
    splits = splits[np.argsort(trees.column[splits], kind="stable")]
    columns, firsts = np.unique(trees.column[splits], return_index=True)
    nodes_of = dict(zip(columns.tolist(), np.split(splits, firsts[1:]), strict=False))
    used = sorted(nodes_of, key=lambda j: not schema.is_category[j])
    n_levels = [len(schema.variables[j].levels) + 1 if schema.is_category[j] else 0 for j in used]

    plane, table_start = np.full((2, len(trees.column)), _NONE)
    shift, mask, cut = np.zeros((3, len(trees.column)), np.uint8)
    plane_start, search_start, searches, tables, n_entries = (
        [0],
        [0],
        [np.zeros(0)],
        [np.zeros(0, np.uint8)],
        0,
    )
    for j, size in zip(used, n_levels, strict=True):
        nodes = nodes_of[j]
        if size:
            refills = nodes[::_SETS_PER_PLANE]
            plane[nodes], mask[nodes] = plane_start[-1], 1 << np.arange(len(nodes)) % _SETS_PER_PLANE
            table_start[refills] = n_entries + size * np.arange(len(refills))
            tables.append(_right_bits(trees, nodes, size))
            n_entries += len(tables[-1])
        else:
            thresholds, rank = np.unique(trees.threshold[nodes], return_inverse=True)
            plane[nodes], mask[nodes] = plane_start[-1] + rank // _CUTS_PER_PLANE, 255
            shift[nodes] = (
                128 + trees.missing_left[nodes]
            )  # 128 makes it signed; 1 more wraps gaps to the bottom.
            cut[nodes] = rank % _CUTS_PER_PLANE + shift[nodes]
            searches.append(search_tree(thresholds))
        plane_start.append(int(plane[nodes].max()) + 1)
        search_start.append(search_start[-1] + (0 if size else len(searches[-1])))
    return _Program(
        **{name: getattr(trees, name) for name in ("tree_start", "column", "child", "leaf_values")},
        tree_output=tree_output,
        groups=groups,
        plane=plane,
        shift=shift,
        mask=mask,
        cut=cut,
        table_start=table_start,
        tables=np.concatenate(tables),
        used_columns=np.array(used, np.int64),
        plane_start=np.array(plane_start),
        search_start=np.array(search_start),
        n_levels=np.array(n_levels, np.int64),
        searches=np.concatenate(searches),
    )


def _groups(tree_output: Ints32) -> Ints:
    """The trees, in order, in fours that share an output and so one pass over the sums."""
    members = [np.flatnonzero(tree_output == output) for output in np.unique(tree_output)]
    filled = [np.append(trees, np.full(-len(trees) % _TREES_PER_GROUP, _NONE)) for trees in members]
    return np.concatenate(filled).reshape(-1, _TREES_PER_GROUP)


def _right_bits(trees: Trees, nodes: Ints, size: int) -> Bytes:
    """For each plane's worth of splits, `size` bytes: the bit of each split that sends the level right."""
    positions, starts = runs_of(trees.set_start, trees.threshold[nodes].astype(np.int64))
    table, bit = np.divmod(np.arange(len(nodes)), _SETS_PER_PLANE)
    entries = np.repeat(table * size + 1, np.diff(starts)) + trees.set_levels[positions]
    bits = np.full((table[-1] + 1) * size, 255, np.uint8)
    np.subtract.at(bits, entries, np.repeat((1 << bit).astype(np.uint8), np.diff(starts)))
    return bits


@kernel
def _replay(program: _Program, block: Floats, space: _Space, sums: Floats) -> None:
    """`block` is (columns, rows) and `sums` is (outputs, rows)."""
    _fill_planes(program, block, space.planes, space.counts)
    places, values = space.places, space.values
    for group in range(len(program.groups)):
        for member in range(_TREES_PER_GROUP):
            _place_rows(program, program.groups[group, member], block.shape[1], space, member)
        for k in range(values.shape[0]):
            output, value_of = sums[program.tree_output[program.groups[group, 0]] + k], values[k]
            for row in range(block.shape[1]):
                total = load(output, row)
                for member in range(_TREES_PER_GROUP):
                    total += load(value_of, 256 * member + load(places, _STRIDE * member + row))
                store(output, row, total)


@subkernel
def _place_rows(program: _Program, tree: int, n_rows: int, space: _Space, member: int) -> None:
    """Name each row's leaf, and list the leaves' values by name. A left child keeps its parent's name."""
    places, names, values = space.places[member], space.names, space.values
    for row in range(n_rows):
        store(places, row, 0)
    if tree == _NONE:
        for k in range(len(values)):
            values[k, member, 0] = 0
        return
    root, n_names, names[0] = program.tree_start[tree], 1, 0
    for node in range(root, program.tree_start[tree + 1]):
        name, child = names[node - root], program.child[node]
        if program.column[node] == LEAF:
            for k in range(len(values)):
                values[k, member, name] = program.leaf_values[child, k]
            continue
        plane = space.planes[program.plane[node]]
        if program.table_start[node] != _NONE:
            table, levels = program.tables[program.table_start[node] :], space.counts[program.plane[node]]
            for row in range(n_rows):
                store(plane, row, load(table, load(levels, row)))
        names[child - root], names[child + 1 - root] = name, n_names
        test = program.shift[node], program.mask[node], program.cut[node], name, np.uint8(n_names)
        for row in range(0, n_rows, BYTES_AT_ONCE):
            rename_where(places, row, plane, test)
        n_names += 1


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
            program.searches[program.search_start[used] : program.search_start[used + 1]], values, below
        )
        for number in range(program.plane_start[used + 1] - program.plane_start[used]):
            plane, skipped = planes[program.plane_start[used] + number], np.int32(number * _CUTS_PER_PLANE)
            for row in range(len(values)):
                count = min(max(np.int32(load(below, row) - skipped), np.int32(0)), np.int32(_CUTS_PER_PLANE))
                store(plane, row, np.int32(_GAP) if math.isnan(load(values, row)) else count)
