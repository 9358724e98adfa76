"""The pictures that are read off the trees themselves: the diagram and the partition."""

from dataclasses import replace

import numpy as np

from weald.analysis import regions
from weald.api.pictures.gallery import Inapplicable, output_of
from weald.api.pictures.subject import Subject
from weald.arrays import Floats
from weald.engine.trees import LEAF
from weald.errors import SettingError, counted
from weald.model.ensemble import Ensemble
from weald.model.links import inverse_link
from weald.model.naming import output_phrases
from weald.present.common import outcome_phrase
from weald.present.plots.canvas import Canvas
from weald.present.plots.nodes import Shown, describe_tree
from weald.present.plots.scales import bulk_range, finite_range
from weald.present.plots.surface import Overlay, draw_class_surface, draw_surface
from weald.present.plots.tree import draw_tree
from weald.settings.base import Label, Names

_SPLITS_OF_A_LONE_TREE, _SPLITS_OF_A_MEMBER, _MOST_SPLITS = 39, 7, 255
_MOST_LEVELS = 60
_MOST_ROWS_ON_TOP = 1500
_MOST_NODES_AVERAGED = 400_000
_WITHOUT_OFFSET = "Predictions are for an exposure of 1, or an offset of 0."


def diagram(
    canvas: Canvas, subject: Subject, tree: int | None, splits: int | None, max_depth: int | None
) -> None:
    whole, is_alone = _ensemble(subject), subject.model.kind == "tree"
    one = _one_tree(subject, tree or 0)
    if splits is None:
        splits = _SPLITS_OF_A_LONE_TREE if is_alone or max_depth is not None else _SPLITS_OF_A_MEMBER
    if splits > _MOST_SPLITS:
        raise SettingError(f"A diagram holds at most {_MOST_SPLITS} splits. Print the tree to see more.")
    chosen = regions.first_splits(one.trees, splits, max_depth)
    is_a_step = not (is_alone or whole.averaged)
    values = _node_values(subject, one)
    if not is_a_step:
        values = inverse_link(whole.link, values + whole.base)
    counts = subject.model._fitted.details.node_rows if is_alone else None
    root, notes = describe_tree(Shown(one.trees, chosen, values, counts, is_a_step), subject.layout)
    if (n_splits := int(np.count_nonzero(one.trees.column != LEAF))) > chosen.sum():
        notes.append(f"This shows {chosen.sum()} of the tree's {counted(n_splits, 'split')}, best first.")
    title = f"Tree for {outcome_phrase(subject.outcome)}"
    if not is_alone:
        title = f"Tree {tree or 0:,} of the {len(whole.trees):,} for {outcome_phrase(subject.outcome)}"
    if is_a_step:
        output = output_phrases(subject.layout, whole.link)[one.tree_output[0]]
        notes.insert(0, f"A leaf shows what it adds to the {output}.")
    elif subject.has_offset:
        notes.append(_WITHOUT_OFFSET)
    draw_tree(canvas, root, title, notes)


def partition(
    canvas: Canvas,
    subject: Subject,
    columns: Names | None,
    tree: int | None,
    splits: int | None,
    n_estimators: int | None,
    label: Label | None,
) -> None:
    ensemble, extent = _part_of_the_model(subject, tree, splits, n_estimators)
    pair, output = _two_columns(subject, columns), output_of(subject.outcome, label)
    rows, limits, notes = _rows_on_top(subject, pair)
    raw = regions.raw_surface(ensemble, subject.schema, pair, limits)
    scores, outlined = raw.values.reshape(-1, ensemble.n_outputs), len(ensemble.trees) == 1
    means = inverse_link(ensemble.link, scores)
    # A rare class may be predicted nowhere, and then only its probability has anything to show.
    if output is None and (
        subject.outcome.n_classes > 2 or (subject.outcome.classes and means.max() > 0.5 > means.min())
    ):
        shares = means if ensemble.n_outputs > 1 else np.hstack([1 - means, means])
        surface = replace(raw, values=shares.reshape(*raw.values.shape[:2], -1))
        draw_class_surface(canvas, surface, subject.outcome, rows, outlined)
        notes.insert(0, "The hue is the predicted class, deeper where it is more probable.")
    else:
        means = means[:, [output or 0]]
        notes += ["Dark dots have the class."] if rows is not None and subject.outcome.classes else []
        if rows is not None and output is not None:
            rows = Overlay(rows.positions, (rows.y == output).astype(float))
        surface = replace(raw, values=means.reshape(*raw.values.shape[:2], 1))
        draw_surface(canvas, surface, output_phrases(subject.layout, None)[output or 0], rows, outlined)
    if np.isin(ensemble.trees.column, [*pair, LEAF], invert=True).any():
        notes.append("Splits on other predictors are averaged over.")
    if subject.has_offset:
        notes.append(_WITHOUT_OFFSET)
    quantity = "Relative hazard" if subject.is_survival else f"Predicted {subject.outcome.name}"
    canvas.caption(f"{quantity} after {extent}", *notes)


def _ensemble(subject: Subject) -> Ensemble:
    if not isinstance(subject.predictor, Ensemble):
        raise Inapplicable("This model has no trees to draw. Try 'effect', with method='joint' for a map.")
    if not len(subject.predictor.trees):
        raise Inapplicable("This model is a constant, with no trees to draw.")
    return subject.predictor


def _one_tree(subject: Subject, tree: int) -> Ensemble:
    whole = _ensemble(subject)
    if tree >= len(whole.trees):
        raise SettingError(f"tree must be below {len(whole.trees):,}, the number of trees; not {tree:,}.")
    trees = whole.trees.between(tree, tree + 1, subject.schema.is_category)
    return replace(whole, trees=trees, tree_output=whole.tree_output[tree : tree + 1], round_start=None)


def _node_values(subject: Subject, one: Ensemble) -> Floats:
    """What each node would add to the raw score, were it a leaf."""
    if one.link == "log" and subject.model.kind == "tree":  # Such a node predicts the mean of the means.
        return np.log(regions.node_means(replace(one.trees, leaf_values=np.exp(one.trees.leaf_values))))
    return regions.node_means(one.trees)


def _part_of_the_model(
    subject: Subject, tree: int | None, splits: int | None, n_estimators: int | None
) -> tuple[Ensemble, str]:
    """The trees to shade by, and those in words."""
    whole = _ensemble(subject)
    if tree is None and splits is None and len(whole.trees) > 1:
        part = subject.model._first_rounds(n_estimators or subject.rounds_within(_MOST_NODES_AVERAGED))
        assert isinstance(part, Ensemble)
        trees = counted(part.n_rounds, "tree" if part.n_rounds == len(part.trees) else "round")
        return part, trees if part is whole else f"the first {trees}"
    if n_estimators not in (None, 1):
        raise SettingError("This picture is of one tree, so n_estimators does not apply. Leave it out.")
    one = _one_tree(subject, tree or 0)
    if splits is not None:
        chosen = regions.first_splits(one.trees, splits)
        one = replace(one, trees=regions.cut_back(one.trees, chosen, _node_values(subject, one)))
    extent = counted(int(np.count_nonzero(one.trees.column != LEAF)), "split")
    return one, extent if len(whole.trees) == 1 else f"{extent} of tree {tree or 0:,}"


def _two_columns(subject: Subject, columns: Names | None) -> list[int]:
    variables = subject.schema.variables
    if columns is None:
        pair = [j for j in subject.rank_predictors() if len(variables[j].levels) <= _MOST_LEVELS][:2]
        if len(pair) < 2:
            raise Inapplicable("A partition needs two predictors. Try 'effect'.")
        return sorted(pair)
    pair = subject.model._positions(columns)
    if len(pair) != 2:
        raise Inapplicable(f"A partition is of two predictors, not {len(pair)}. Name two as columns.")
    for variable in (variables[j] for j in pair if len(variables[j].levels) > _MOST_LEVELS):
        raise Inapplicable(f"{variable.name!r} has too many levels for a partition. Try 'effect'.")
    return pair


def _rows_on_top(
    subject: Subject, pair: list[int]
) -> tuple[Overlay | None, list[tuple[float, float]], list[str]]:
    """Some rows, the limits of the two axes, and a note. Without rows, the thresholds set the limits."""
    if not subject.has_outcome:
        trees = _ensemble(subject).trees
        return None, [finite_range(regions.thresholds_of(trees, j), 0.2) for j in pair], []
    data = subject.model._own_problem().train if subject.table is None else subject.judged
    if (n_rows := len(data)) > _MOST_ROWS_ON_TOP:
        data = data.take(np.random.default_rng(0).choice(len(data), _MOST_ROWS_ON_TOP, replace=False))
    positions = np.column_stack([data.predictors.column(j) for j in pair])
    limits = [
        finite_range(values) if subject.schema.variables[j].levels else bulk_range(values)
        for j, values in zip(pair, positions.T, strict=True)
    ]
    seen = (np.clip(positions, *np.transpose(limits)) == positions).all(axis=1)
    if subject.is_survival or not seen.any():
        return None, limits, []
    y = data.y
    if data.offset is not None and not subject.outcome.classes:
        y = y / np.exp(data.offset) if subject.predictor.link == "log" else y - data.offset
    note = f"Dots are {subject.describe_rows(len(data), n_rows)}, coloured by their outcome."
    if not seen.all():
        note += f" Of those, {np.count_nonzero(~seen):,} with a missing or far-out value cannot be seen."
    return Overlay(positions[seen], y[seen]), limits, [note]
