"""The kernel of TreeSHAP: Shapley values as Gauss-Legendre integrals, for a block of rows at once.

Let each column be known with probability t. For a column on the path to a leaf, let o be 1 if the row
follows all of that column's splits and 0 if not, and z the share of training weight that does. Then

    factor(t) = t o + (1 - t) z,    product(t) = the product of the factors of the path's columns,

and the leaf gives a column the Shapley value  leaf value * ∫ product(t) slope(t) dt  over (0, 1), where
slope = (o - z) / factor. A pair of columns gets half the same integral with both slopes. For d columns the
integrand is a polynomial of degree below d, so d / 2 points are exact. A column's slope at a leaf is the
sum of its changes along the path, so an edge can settle its change for all the leaves below it at once
(Wettenstein, Mitchell and Yu, "Quadrature-TreeSHAP", arXiv:2605.04497).

Every row visits every node, and an edge can treat a row in only three ways. So the innermost loops run
across rows, choosing among three constants with neither a branch nor a division, and are vectorised.
"""

from typing import NamedTuple

from weald.analysis.explanation.paths import Paths
from weald.arrays import Bools, Floats, Ints, Ints32
from weald.engine.trees import LEAF
from weald.model.walk import Routes
from weald.runtime.kernel import inlined, kernel, subkernel

# A row at an edge has followed all of the column's splits, leaves them here, or left them higher up.
FOLLOWS, LEAVES, LEFT_EARLIER = 1.0, -1.0, 0.0


class Rules(NamedTuple):
    """Tree t integrates with the `size[t]` points and weights from `first[t]` on."""

    first: Ints
    size: Ints
    points: Floats
    weights: Floats


class Stack(NamedTuple):
    """Working space, by depth along the current path. Rows are the last axis."""

    state: Floats  # (depth, rows)
    product: Floats  # (depth, points, rows)
    below: Floats  # (depth, leaf width, points, rows): the sum of leaf value * product under the node
    slope: Floats  # (depth, points, rows), for interactions
    in_set: Bools  # By level, with a last place for gaps. All False between uses.
    met: Bools  # By column. All False between uses.


@kernel
def add_shap_values(
    routes: Routes,
    paths: Paths,
    leaf_values: Floats,
    tree_output: Ints32,
    rules: Rules,
    first_tree: int,
    stop_tree: int,
    block: Floats,
    stack: Stack,
    values: Floats,
    pairs: Floats,
) -> None:
    """Add to `values`, (columns, outputs, rows), for a `block` of (columns, rows).

    Unless it is empty, `pairs` is (columns, columns, outputs, rows); its sum with its transpose holds twice
    the interactions. `stack.state[0]` must be FOLLOWS, and `stack.product[0]` 1.
    """
    for tree in range(first_tree, stop_tree):
        rule = slice(rules.first[tree], rules.first[tree] + rules.size[tree])
        points, weights = rules.points[rule], rules.weights[rule]
        node = root = routes.tree_start[tree]
        while routes.column[root] != LEAF:
            if routes.column[node] != LEAF:
                _route(routes, paths, node, block, stack)
                node = routes.child[node]
            else:
                is_right_child = True
                while is_right_child and node != root:
                    parent = paths.parent[node]
                    is_right_child = node != routes.child[parent]
                    _ascend(
                        routes, paths, leaf_values, node, tree_output[tree], points, weights, stack, values
                    )
                    if len(pairs):
                        _add_pairs(
                            routes, paths, leaf_values, node, tree_output[tree], points, weights, stack, pairs
                        )
                    node = parent if is_right_child else node + 1
                if node == root:
                    break
                state = stack.state[paths.depth[node]]
                for row in range(len(state)):
                    state[row] = -state[row]
            _descend(paths, node, points, len(pairs) > 0, stack)


@inlined
def _by_state(state: float, follows: float, leaves: float, left_earlier: float) -> float:
    otherwise = leaves if state < 0 else left_earlier
    return follows if state > 0 else otherwise


@inlined
def _slope(t: float, share: float) -> float:
    """The slope of a column whose splits the row follows. That of any other is -1 / (1 - t)."""
    return (1 - share) / (t + (1 - t) * share)


@inlined
def _route(routes: Routes, paths: Paths, node: int, block: Floats, stack: Stack) -> None:
    """Find each row's state at the left child of `node`. Its state at the right child is the opposite."""
    state, in_set = stack.state[paths.depth[node] + 1], stack.in_set
    values, threshold = block[routes.column[node]], routes.threshold[node]
    if routes.is_category[routes.column[node]]:
        levels = routes.set_levels[routes.set_start[int(threshold)] : routes.set_start[int(threshold) + 1]]
        for level in levels:
            in_set[level] = True
        for row in range(len(state)):
            place = int(values[row]) if 0 <= values[row] < len(in_set) else len(in_set) - 1
            state[row] = FOLLOWS if in_set[place] else LEAVES
        for level in levels:
            in_set[level] = False
    else:
        gap = FOLLOWS if routes.missing_left[node] else LEAVES
        for row in range(len(state)):
            otherwise = LEAVES if values[row] > threshold else gap
            state[row] = FOLLOWS if values[row] <= threshold else otherwise
    earlier = stack.state[paths.depth[paths.earlier[routes.child[node]]]]
    for row in range(len(state)):
        state[row] = state[row] if earlier[row] > 0 else LEFT_EARLIER


@inlined
def _descend(paths: Paths, node: int, points: Floats, with_slopes: bool, stack: Stack) -> None:
    """Enter `node`: replace its column's factor in the product."""
    depth, share, share_before = (
        paths.depth[node],
        paths.column_share[node],
        paths.column_share[paths.earlier[node]],
    )
    state, left_earlier = stack.state[depth], paths.share[node]
    for point in range(len(points)):
        t = points[point]
        undo = 1 / (t + (1 - t) * share_before)
        follows, leaves = (t + (1 - t) * share) * undo, (1 - t) * share * undo
        above, product = stack.product[depth - 1, point], stack.product[depth, point]
        for row in range(len(state)):
            product[row] = above[row] * _by_state(state[row], follows, leaves, left_earlier)
        if with_slopes:
            slope, on_path, off_path = stack.slope[depth, point], _slope(t, share), -1 / (1 - t)
            for row in range(len(state)):
                slope[row] = on_path if state[row] > 0 else off_path


@inlined
def _slope_changes(paths: Paths, node: int, t: float, weight: float) -> tuple[float, float]:
    """How the edge into `node` changes its column's slope, for rows that follow it and rows that leave."""
    before = _slope(t, paths.column_share[paths.earlier[node]])
    return weight * (_slope(t, paths.column_share[node]) - before), weight * (-1 / (1 - t) - before)


@inlined
def _below(
    routes: Routes, leaf_values: Floats, node: int, depth: int, k: int, point: int, stack: Stack
) -> tuple[Floats, float]:
    """The sum of leaf value * product under `node`, as an array and a number to multiply it by."""
    if routes.column[node] == LEAF:
        return stack.product[depth, point], leaf_values[routes.child[node], k]
    return stack.below[depth, k, point], 1.0


@inlined
def _ascend(
    routes: Routes,
    paths: Paths,
    leaf_values: Floats,
    node: int,
    output: int,
    points: Floats,
    weights: Floats,
    stack: Stack,
    values: Floats,
) -> None:
    """Leave `node`: credit its edge's column, and hand the sum over its leaves to the parent."""
    depth, parent = paths.depth[node], paths.parent[node]
    state, is_left_child = stack.state[depth], node == routes.child[parent]
    for point in range(len(points)):
        follows, leaves = _slope_changes(paths, node, points[point], weights[point])
        for k in range(leaf_values.shape[1]):
            below, scale = _below(routes, leaf_values, node, depth, k, point, stack)
            total, credit = stack.below[depth - 1, k, point], values[routes.column[parent], output + k]
            kept = 0.0 if is_left_child else 1.0
            for row in range(len(state)):
                amount = scale * below[row]
                credit[row] += amount * _by_state(state[row], follows, leaves, 0.0)
                total[row] = kept * total[row] + amount


@subkernel
def _add_pairs(
    routes: Routes,
    paths: Paths,
    leaf_values: Floats,
    node: int,
    output: int,
    points: Floats,
    weights: Floats,
    stack: Stack,
    pairs: Floats,
) -> None:
    """Credit the edge into `node` to its column's pairs with each other column above it."""
    depth, column = paths.depth[node], routes.column[paths.parent[node]]
    state = stack.state[depth]
    stack.met[column] = True
    above = paths.parent[node]
    while paths.depth[above] > 0:
        other = routes.column[paths.parent[above]]
        if not stack.met[other]:  # Only a column's last edge has its current slope.
            stack.met[other] = True
            for point in range(len(points)):
                follows, leaves = _slope_changes(paths, node, points[point], weights[point])
                slope = stack.slope[paths.depth[above], point]
                for k in range(leaf_values.shape[1]):
                    below, scale = _below(routes, leaf_values, node, depth, k, point, stack)
                    credit = pairs[column, other, output + k]
                    for row in range(len(state)):
                        change = _by_state(state[row], scale * follows, scale * leaves, 0.0)
                        credit[row] += below[row] * slope[row] * change
        above = paths.parent[above]
    while paths.depth[node] > 0:
        node = paths.parent[node]
        stack.met[routes.column[node]] = False
