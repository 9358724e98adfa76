"""Prediction for a handful of rows, where preparing anything would take longer than the trees do."""

from weald.arrays import Bools, Floats, Ints, Ints32
from weald.engine.trees import Trees
from weald.model.walk import find_leaf, routes_of
from weald.runtime.kernel import kernel
from weald.runtime.structs import Struct


class TreesInPlace(Struct):
    """The fields of `Routes`, and the leaves. It copies nothing."""

    tree_start: Ints
    column: Ints32
    child: Ints32
    threshold: Floats
    missing_left: Bools
    set_start: Ints
    set_levels: Ints32
    is_category: Bools
    leaf_values: Floats
    tree_output: Ints32


def are_few(n_rows: int, n_trees: int) -> bool:
    return n_rows <= 8 or n_rows * n_trees <= 6000


def trees_in_place(trees: Trees, tree_output: Ints32, is_category: Bools) -> TreesInPlace:
    return TreesInPlace(
        **routes_of(trees, is_category)._asdict(), leaf_values=trees.leaf_values, tree_output=tree_output
    )


@kernel
def add_for_few_rows(trees: TreesInPlace, block: Floats, total: Floats) -> None:
    for tree in range(len(trees.tree_output)):
        for row in range(len(block)):
            leaf = trees.child[find_leaf(trees, tree, block[row])]  # type: ignore[arg-type]
            for k in range(trees.leaf_values.shape[1]):
                total[row, trees.tree_output[tree] + k] += trees.leaf_values[leaf, k]
