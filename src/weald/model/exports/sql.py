"""A model as one SELECT statement.

The query has four stages: the inputs in the types that the model expects, the raw scores, the probabilities
of any classes, and the result. Earlier stages are materialised, or SQLite would copy their expressions
into every use.
"""

import math
import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from weald.data.columns import EXACT_INTEGERS
from weald.data.schema import Layout, Outcome, Schema, Variable
from weald.engine.trees import LEAF, Trees
from weald.errors import DataError
from weald.model.ensemble import Ensemble
from weald.model.linear import LevelEffect, LinearModel, NumberEffect
from weald.model.links import Link
from weald.model.naming import offset_columns
from weald.model.predictor import Predictor
from weald.settings.base import Label

Dialect = Literal["standard", "sqlite"]

_TERMS_PER_GROUP = 16


def to_sql(predictor: Predictor, layout: Layout, table: str, keep: Sequence[str], dialect: Dialect) -> str:
    """A query that gives the `keep` columns of `table`, then `prediction` and any `probability_<class>`."""
    scores = _scores(predictor, layout.schema)
    inputs = {f"x{j}": _input(layout.schema.variables[j], dialect) for j in predictor.used_columns}
    offsets = {f"{role}_value": _as_double(_source(name)) for role, name in offset_columns(layout).items()}
    # The log of 0 is an error in SQL, so where it can, exposure multiplies the mean instead.
    multiplies = "exposure_value" in offsets and predictor.link == "log"
    if "offset_value" in offsets:
        scores = [f"{score} + offset_value" for score in scores]
    if "exposure_value" in offsets and not multiplies:
        scores = [f"{score} + LN(exposure_value)" for score in scores]
    kept = {f"keep{i}": _source(name) for i, name in enumerate(keep)}
    carried = {alias: alias for alias in kept | offsets}
    source = ".".join(map(_name, table.split("."))) + " AS source"
    raws = {f"raw{k}": score for k, score in enumerate(scores)}
    stages = {
        "weald_inputs": _select(kept | inputs | offsets or {"nothing_used": "1"}, source),
        "weald_scores": _select(carried | raws, "weald_inputs"),
    }
    if classes := layout.outcome.classes:
        shares = {f"p{k}": share for k, share in enumerate(_probabilities(predictor.link, layout.outcome))}
        stages["weald_shares"] = _select(carried | shares, "weald_scores")
        results = {"prediction": _most_probable(classes)}
        results |= {f"probability_{label}": f"p{k}" for k, label in enumerate(classes)}
    else:
        mean = "EXP(raw0)" if predictor.link == "log" else "raw0"
        results = {"prediction": f"{mean} * exposure_value" if multiplies else mean}
    if clash := results.keys() & set(keep):
        raise DataError(f"The query makes a column {min(clash)!r}, so it cannot also keep one of that name.")
    final = {_name(name): value for name, value in (dict(zip(keep, kept, strict=True)) | results).items()}
    definitions = ",\n".join(f"{name} AS MATERIALIZED (\n{query}\n)" for name, query in stages.items())
    return f"WITH {definitions}\n{_select(final, list(stages)[-1])}\n"


def _select(columns: dict[str, str], source: str) -> str:
    items = (alias if value == alias else f"{value} AS {alias}" for alias, value in columns.items())
    return "SELECT\n  " + ",\n  ".join(items) + f"\nFROM {source}"


def _input(variable: Variable, dialect: Dialect) -> str:
    column = _source(variable.name)
    if variable.levels:
        return _level(column, variable)
    if variable.kind == "date" and dialect == "sqlite":
        return f"ROUND((JULIANDAY({column}) - 2440587.5) * 86400, 3)"
    if variable.kind == "date":
        return _as_double(f"EXTRACT(EPOCH FROM {column})")
    # A database that has NaN sorts it above all numbers, whatever its sign. To the model it is a gap.
    number = _as_double(column)
    return f"CASE WHEN {number} > 0 AND -{number} > 0 THEN NULL ELSE {number} END"


def _level(column: str, variable: Variable) -> str:
    """As in `predict`, padding is ignored, and a whole number too large for a float is its nearest level."""
    levels: list[Any] = variable.levels
    if isinstance(levels[0], str):
        text = f"CAST({column} AS TEXT)"
        return f"TRIM({text})" if all(level == level.strip() for level in levels) else text
    if variable.kind == "ordered" and isinstance(levels[0], int) and max(map(abs, levels)) >= EXACT_INTEGERS:
        whens = "".join(f"WHEN {column} <= {(low + high) // 2} THEN {low} " for low, high in pairwise(levels))
        return f"CASE {whens}WHEN {column} IS NOT NULL THEN {levels[-1]} END"
    return column


def _probabilities(link: Link, outcome: Outcome) -> list[str]:
    """In the order of `outcome.classes`."""
    if outcome.n_classes == 2:
        slope = 2 if link == "half_logit" else 1
        logistic = [f"1 / (1 + EXP({sign * slope} * raw0))" for sign in (1, -1)]
        coded = ["1 - raw0", "raw0"] if link == "shares" else logistic
        return coded if outcome.positive == 1 else coded[::-1]
    raws = [f"raw{k}" for k in range(outcome.n_classes)]
    if link == "shares":
        return raws
    return [f"1 / ({_sum([f'EXP({other} - {own})' for other in raws], ' + ')})" for own in raws]


def _most_probable(classes: list[Label]) -> str:
    """Ties go to the first class."""
    cases = []
    for k, label in enumerate(classes[:-1]):
        is_best = " AND ".join(f"p{k} >= p{later}" for later in range(k + 1, len(classes)))
        cases.append(f"WHEN {is_best} THEN {_literal(label)}")
    return f"CASE {' '.join(cases)} ELSE {_literal(classes[-1])} END"


def _scores(predictor: Predictor, schema: Schema) -> list[str]:
    """An expression for each output."""
    if isinstance(predictor, Ensemble):
        return _ensemble_scores(predictor, schema)
    assert isinstance(predictor, LinearModel)
    return [
        _sum([_literal(base), *(_effect(effect, k, schema) for effect in predictor.effects)])
        for k, base in enumerate(predictor.base)
    ]


def _effect(effect: NumberEffect | LevelEffect, k: int, schema: Schema) -> str:
    x, at_gap = f"x{effect.column}", _literal(effect.at_gap[k])
    if isinstance(effect, NumberEffect):
        at_centre, slope, centre = map(_literal, (effect.at_centre[k], effect.slope[k], effect.centre))
        return f"COALESCE({at_centre} + {slope} * ({x} - {centre}), {at_gap})"
    by_level = zip(schema.variables[effect.column].levels, effect.by_level[:, k], strict=True)
    whens = " ".join(f"WHEN {_literal(level)} THEN {_literal(value)}" for level, value in by_level)
    return f"CASE {x} {whens} ELSE {at_gap} END"


def _ensemble_scores(ensemble: Ensemble, schema: Schema) -> list[str]:
    trees, writer = ensemble.trees, _TreeWriter(ensemble.trees, schema)
    terms: list[list[str]] = [[] for _ in range(ensemble.n_outputs)]
    for root, output in zip(trees.tree_start[:-1].tolist(), ensemble.tree_output.tolist(), strict=True):
        for k in range(trees.width):
            terms[output + k].append(writer.case(root, k))
    divisor = f" / {ensemble.n_rounds}" if ensemble.averaged else ""
    return [
        _as_double(_literal(base)) + (f" + (\n    {_sum(parts)}\n  ){divisor}" if parts else "")
        for base, parts in zip(ensemble.base.tolist(), terms, strict=True)
    ]


class _TreeWriter:
    """Databases limit the nesting of expressions. So one child of each split continues its parent's CASE,
    and only the other opens a new one: nesting grows with the logarithm of the leaves, at any depth.
    """

    def __init__(self, trees: Trees, schema: Schema) -> None:
        self._trees, self._variables = trees, schema.variables
        self._column, self._child = trees.column.tolist(), trees.child.tolist()
        self._nesting = [0] * len(self._column)
        for node in np.flatnonzero(trees.column != LEAF)[::-1].tolist():
            less, more = sorted(self._nesting[self._child[node] : self._child[node] + 2])
            self._nesting[node] = max(more, less + 1)

    def case(self, node: int, k: int) -> str:
        """The k-th leaf value of the tree below `node`."""
        whens = []
        while self._column[node] != LEAF:
            left = self._child[node]
            nests_left = self._nesting[left] <= self._nesting[left + 1]
            whens.append(
                f"WHEN {self._condition(node, nests_left)} THEN {self.case(left + (not nests_left), k)}"
            )
            node = left + nests_left
        value = _literal(self._trees.leaf_values[self._child[node], k])
        return f"CASE {' '.join(whens)} ELSE {value} END" if whens else value

    def _condition(self, node: int, left: bool) -> str:
        """True for the rows that go to one side; false or NULL for the others."""
        trees, variable, x = self._trees, self._variables[self._column[node]], f"x{self._column[node]}"
        threshold, takes_gaps = float(trees.threshold[node]), trees.missing_left[node] == left
        if not variable.levels:
            test = _comparison(x, threshold, left)
        else:
            # The side without gaps is the one to list, since unknown levels go with the gaps.
            if variable.kind == "category":
                listed = trees.levels_going_left(node).tolist()
            else:
                listed = np.flatnonzero(
                    (np.arange(len(variable.levels)) <= threshold) != trees.missing_left[node]
                )
            if not len(listed):
                return "TRUE" if takes_gaps else "FALSE"
            labels = ", ".join(_literal(variable.levels[level]) for level in listed)
            test = f"{x} {'NOT IN' if takes_gaps else 'IN'} ({labels})"
        return f"{test} OR {x} IS NULL" if takes_gaps else test


def _comparison(x: str, threshold: float, left: bool) -> str:
    """SQL has no portable way to write infinity."""
    if threshold == math.inf:
        return f"{x} IS NOT NULL" if left else "FALSE"
    if threshold == -math.inf:
        return f"{x} {'<' if left else '>='} {_literal(-sys.float_info.max)}"
    return f"{x} {'<=' if left else '>'} {_literal(threshold)}"


def _sum(terms: list[str], plus: str = "\n    + ") -> str:
    """In nested groups, since a long chain is as deep an expression as it is long."""
    while len(terms) > _TERMS_PER_GROUP:
        starts = range(0, len(terms), _TERMS_PER_GROUP)
        terms = [f"({plus.join(terms[start : start + _TERMS_PER_GROUP])})" for start in starts]
    return plus.join(terms)


def _as_double(expression: str) -> str:
    return f"CAST({expression} AS DOUBLE PRECISION)"


def _source(name: str) -> str:
    """Qualified, because SQLite reads a bare quoted name as text when there is no such column."""
    return f"source.{_name(name)}"


def _name(name: str) -> str:
    return _quoted(name, '"')


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return _quoted(value, "'")
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int):
        return str(value)
    digits = repr(float(value))
    return digits if "e" in digits else f"{digits}e0"  # Without an exponent it would be a decimal.


def _quoted(text: str, quote: str) -> str:
    if "\0" in text:
        raise DataError(f"SQL cannot hold the NUL character in {text!r}. Remove it, and fit the model again.")
    return quote + text.replace(quote, 2 * quote) + quote
