"""Rows that walk together against a walk written from the definition of `Trees`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from random_models import SCHEMA, SHAPES, random_model, random_rows
from weald.data.predictors import read_predictors
from weald.data.table import to_table
from weald.engine.trees import LEAF
from weald.model import walk


def leaf_by_definition(trees, node, row):
    while (column := trees.column[node]) != LEAF:
        if SCHEMA.is_category[column]:
            goes_left = row[column] in trees.levels_going_left(node)
        else:
            goes_left = (
                trees.missing_left[node] if np.isnan(row[column]) else row[column] <= trees.threshold[node]
            )
        node = trees.child[node] + (not goes_left)
    return trees.leaf_values[trees.child[node]]


@pytest.mark.filterwarnings("ignore::weald.WealdWarning")
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("n_rows", "n_threads", "cells_per_block"), [(1, 1, 2**19), (300, 2, 2**19), (300, 2, 200)]
)
def test_every_way_of_walking_adds_the_same_leaves(monkeypatch, shape, n_rows, n_threads, cells_per_block):
    for name, value in {
        "CELLS_PER_BLOCK": cells_per_block,
        "WALKS_PER_CALL": 100,
        "WALKS_PER_ROUND": 900,
    }.items():
        monkeypatch.setattr(walk, f"_{name}", value)
    model = random_model(shape, most_splits=60)._fitted.predictor
    trees, predictors = model.trees, read_predictors(to_table(random_rows(n_rows, unseen=True)), SCHEMA)
    total, expected = np.zeros((2, n_rows, model.n_outputs))
    for root, output in zip(trees.tree_start, model.tree_output, strict=False):
        expected[:, output : output + trees.width] += [
            leaf_by_definition(trees, root, row) for row in predictors.block()
        ]

    walk.add_by_walking(trees, model.tree_output, predictors, n_threads, total)

    assert_array_equal(total, expected)
