"""A model as an ONNX graph, in double precision throughout."""

import itertools
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from weald import __version__
from weald.arrays import Bools, Floats
from weald.data.schema import Layout, Outcome, Schema, Variable
from weald.engine.trees import LEAF, Trees
from weald.errors import DataError, SettingError
from weald.model.ensemble import Ensemble
from weald.model.linear import LinearModel
from weald.model.links import Link
from weald.model.naming import offset_columns, unused_name
from weald.model.predictor import Predictor

_OPSETS = {"": 21, "ai.onnx.ml": 5}
_IR_VERSION = 10
_MOST_LEAVES = 45_000_000  # A leaf and its split take about 45 bytes.
_BRANCH_LEQ, _BRANCH_MEMBER = 0, 6


def to_onnx(predictor: Predictor, layout: Layout) -> Any:
    """An `onnx.ModelProto` with outputs `prediction`, `probabilities` for classes, and `raw`."""
    offsets = offset_columns(layout)
    graph = _Graph(reserved={*layout.schema.names, *offsets.values()})
    matrix = _matrix(graph, layout.schema)
    if isinstance(predictor, Ensemble):
        raw = _ensemble_scores(graph, predictor, layout.schema, matrix)
    else:
        assert isinstance(predictor, LinearModel)
        raw = _linear_scores(graph, predictor, matrix)
    for role, name in offsets.items():
        values = graph.column(graph.input(name, TensorProto.DOUBLE))
        raw = graph.add("Add", raw, values if role == "offset" else graph.add("Log", values))

    outcome = layout.outcome
    if outcome.classes:
        probabilities, labels = _probabilities(graph, predictor.link, outcome, raw), np.array(outcome.classes)
        prediction = graph.add("Gather", labels, graph.add("ArgMax", probabilities, axis=1, keepdims=0))
        graph.output("prediction", prediction, helper.np_dtype_to_tensor_dtype(labels.dtype))
        graph.output("probabilities", probabilities, TensorProto.DOUBLE, outcome.n_classes)
    else:
        mean = graph.add("Exp", raw) if predictor.link == "log" else raw
        graph.output("prediction", graph.flat(mean), TensorProto.DOUBLE)
    if predictor.n_outputs == 1:
        graph.output("raw", graph.flat(raw), TensorProto.DOUBLE)
    else:
        graph.output("raw", raw, TensorProto.DOUBLE, predictor.n_outputs)
    return graph.model()


class _Graph:
    """A graph being built. Values are known by their names, which never clash with the user's columns."""

    def __init__(self, reserved: set[str]) -> None:
        self._reserved, self._serial = reserved, itertools.count()
        self._graph = helper.make_graph([], "weald", [], [])

    def input(self, name: str, kind: int, *width: int) -> str:
        if name not in [known.name for known in self._graph.input]:
            self._graph.input.append(helper.make_tensor_value_info(name, kind, ["rows", *width]))
        return name

    def output(self, name: str, value: str, kind: int, *width: int) -> None:
        name = unused_name(name, self._reserved)
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, kind, ["rows", *width]))

    def add(self, operator: str, *operands: Any, domain: str = "", **attributes: Any) -> str:
        """Apply an operator. An operand that is not a name is a constant."""
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        result = self._fresh_name()
        self._graph.node.append(helper.make_node(operator, names, [result], domain=domain, **attributes))
        return result

    def column(self, vector: str) -> str:
        return self.add("Unsqueeze", vector, [1])

    def flat(self, column: str) -> str:
        return self.add("Squeeze", column, [1])

    def model(self) -> Any:
        return helper.make_model(
            self._graph,
            opset_imports=[helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="weald",
            producer_version=__version__,
        )

    def _constant(self, value: Any) -> str:
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), self._fresh_name()))
        return str(self._graph.initializer[-1].name)

    def _fresh_name(self) -> str:
        return unused_name(f"value{next(self._serial)}", self._reserved)


def _matrix(graph: _Graph, schema: Schema) -> str:
    """The predictors as the learners see them, (rows, columns)."""
    if not schema.has_names and not any(variable.levels for variable in schema.variables):
        return graph.input("X", TensorProto.DOUBLE, len(schema))
    return graph.add(
        "Concat", *(graph.column(_coded(graph, variable)) for variable in schema.variables), axis=1
    )


def _coded(graph: _Graph, variable: Variable) -> str:
    is_text = any(isinstance(level, str) for level in variable.levels)
    values = graph.input(variable.name, TensorProto.STRING if is_text else TensorProto.DOUBLE)
    if not variable.levels:
        return values
    keys = np.array(variable.levels, object if is_text else float)
    if len(set(keys)) < len(keys):
        raise DataError(
            f"{variable.name!r} has whole numbers too large for a double to tell apart. "
            "Subtract a constant from it and fit again, or export to SQL."
        )
    return graph.add(
        "LabelEncoder",
        values,
        domain="ai.onnx.ml",
        keys_tensor=numpy_helper.from_array(keys),
        values_tensor=numpy_helper.from_array(np.arange(len(variable.levels), dtype=float)),
        default_tensor=numpy_helper.from_array(np.array([np.nan])),
    )


def _probabilities(graph: _Graph, link: Link, outcome: Outcome, raw: str) -> str:
    """In the order of `outcome.classes`."""
    if outcome.n_classes == 2:
        is_positive = np.arange(2) == outcome.positive
        if link == "shares":
            return graph.add(
                "Add", graph.add("Mul", raw, np.where(is_positive, 1.0, -1.0)), 1.0 - is_positive
            )
        raw = graph.add("Mul", raw, is_positive * (2.0 if link == "half_logit" else 1.0))
    return raw if link == "shares" else graph.add("Softmax", raw, axis=1)


def _for_each_row(graph: _Graph, values: Floats, matrix: str) -> str:
    return graph.add("Expand", values, graph.add("Concat", graph.add("Shape", matrix, end=1), [1], axis=0))


def _linear_scores(graph: _Graph, model: LinearModel, matrix: str) -> str:
    parts = [_for_each_row(graph, model.base, matrix)]
    for number in model.numbers:
        x = graph.add("Gather", matrix, [number.column], axis=1)
        line = graph.add(
            "Add", graph.add("Mul", graph.add("Sub", x, number.centre), number.slope), number.at_centre
        )
        parts.append(graph.add("Where", graph.add("IsNaN", x), number.at_gap, line))
    for category in model.categories:
        x = graph.add("Gather", matrix, category.column, axis=1)
        place = graph.add("Cast", graph.add("Where", graph.add("IsNaN", x), -1.0, x), to=TensorProto.INT64)
        parts.append(graph.add("Gather", np.vstack([category.by_level, category.at_gap]), place))
    return graph.add("Sum", *parts)


def _ensemble_scores(graph: _Graph, ensemble: Ensemble, schema: Schema, matrix: str) -> str:
    """An ONNX leaf has one value, so the trees are repeated until every value but the zeros is written."""
    trees = ensemble.trees
    if not len(trees):
        return _for_each_row(graph, ensemble.base, matrix)
    is_leaf = trees.column == LEAF
    values = trees.leaf_values[trees.child[is_leaf]]
    n_copies = max(1, int(np.count_nonzero(values, axis=1).max()))
    if n_copies * len(values) > _MOST_LEAVES:
        raise SettingError("The model is too large for the 2 GB of an ONNX file. Fit fewer or smaller trees.")
    structure = _structure(trees, schema.is_category)
    output = np.repeat(ensemble.tree_output, np.diff(trees.tree_start))[is_leaf]
    # Sorted, so that where all are written each class is summed as in `predict`, and ties round alike.
    written = np.sort(np.argsort(values == 0, axis=1, kind="stable")[:, :n_copies], axis=1)
    parts = [
        graph.add(
            "TreeEnsemble",
            matrix,
            domain="ai.onnx.ml",
            n_targets=ensemble.n_outputs,
            leaf_targetids=(output + places).tolist(),
            leaf_weights=numpy_helper.from_array(values[np.arange(len(values)), places]),
            **structure,
        )
        for places in written.T
    ]
    total = graph.add("Sum", *parts)
    return graph.add(
        "Add",
        graph.add("Div", total, float(ensemble.n_rounds)) if ensemble.averaged else total,
        ensemble.base,
    )


def _structure(trees: Trees, is_category: Bools) -> dict[str, Any]:
    """The attributes that describe the splits. ONNX numbers splits and leaves apart."""
    is_leaf, roots = trees.column == LEAF, trees.tree_start[:-1]
    is_written = ~is_leaf
    is_written[roots] = True  # A tree that is one leaf is a split with that leaf on both sides.
    nodes, node_number = np.flatnonzero(is_written), is_written.cumsum() - 1
    number = np.where(is_leaf, is_leaf.cumsum() - 1, node_number)
    left, right = (np.where(is_leaf[nodes], nodes, trees.child[nodes] + side) for side in (0, 1))

    has_set = trees.splits_a_category(is_category)[nodes]
    # No level has the position 0.5; it keeps an empty set from being written.
    sets = [[*(trees.levels_going_left(node).tolist() or [0.5]), np.nan] for node in nodes[has_set]]
    return {
        "tree_roots": node_number[roots].tolist(),
        "nodes_featureids": np.maximum(trees.column[nodes], 0).tolist(),
        "nodes_modes": numpy_helper.from_array(
            np.where(has_set, _BRANCH_MEMBER, _BRANCH_LEQ).astype(np.uint8)
        ),
        "nodes_splits": numpy_helper.from_array(trees.threshold[nodes]),
        "nodes_missing_value_tracks_true": trees.missing_left[nodes].astype(int).tolist(),
        "nodes_truenodeids": number[left].tolist(),
        "nodes_trueleafs": is_leaf[left].astype(int).tolist(),
        "nodes_falsenodeids": number[right].tolist(),
        "nodes_falseleafs": is_leaf[right].astype(int).tolist(),
        "membership_values": numpy_helper.from_array(np.concatenate(sets)) if sets else None,
    }
