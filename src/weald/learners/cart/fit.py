"""Fitting a single tree: grow it, and one more for each fold, then choose a subtree."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weald.arrays import Bools, Ints
from weald.data.dataset import Dataset
from weald.data.folds import assign_folds
from weald.engine.deep.grower import Grower
from weald.engine.deep.grown import Grown
from weald.engine.trees import LEAF
from weald.errors import SettingError
from weald.learners.cart.details import TreeDetails
from weald.learners.cart.pruning import Pruner, Walked
from weald.learners.cart.significance import significant_splits, split_p_values
from weald.learners.deep import class_weights, ranked, resolve_growth, rules_of, why_no_split
from weald.model.ensemble import Ensemble
from weald.model.links import Link
from weald.runtime.progress import Progress
from weald.runtime.threads import in_parallel, thread_count
from weald.settings.tree import TreeSettings

_RULES = {"1se": "1-SE rule", "min": "lowest error"}
_CLASS_LOSSES = ("misclassification", "brier")
_ALL_PRUNED = "pruning removed every split, so all rows get the same prediction"
_TRY_BRIER = (
    ". A split that changes risks but not the likeliest class saves no errors: try prune_loss='brier'"
)
_SWITCHED_TO_BRIER = (
    "pruning on errors would remove every split, as none clearly changes the likeliest class; "
    "the Brier score was used instead"
)


@dataclass(frozen=True)
class Tree:
    grown: Grown
    details: TreeDetails

    def pruned(self, row: int, how: str, is_category: Bools) -> "Tree":
        """The subtree in a row of the pruning table."""
        old = self.details
        splits = old.node_cp > old.pruning.cp[row]
        grown, remains = self.grown.keeping(splits, is_category), self.grown.nodes_under(splits)
        details = TreeDetails(
            grown.node_rows,
            grown.node_values,
            old.node_effective_rows[remains],
            old.node_se[remains],
            np.where(splits, old.node_cp, -math.inf)[remains],
            replace(old.pruning, chosen=row),
            how,
        )
        return Tree(grown, details)

    def ensemble(self, link: Link) -> Ensemble:
        """With the log link, the tree predicts the logs of its rates, to which an offset adds."""
        trees = self.grown.trees
        values = self.grown.node_values[trees.column == LEAF]
        trees = replace(trees, leaf_values=np.log(values) if link == "log" else values)
        return Ensemble(trees, np.zeros(1, np.int32), np.zeros(trees.width), link)

    @property
    def is_bare(self) -> bool:
        return len(self.grown.node_rows) == 1


@dataclass(frozen=True)
class TreeFit:
    """`whole` is the tree as it grew, and `chosen` the subtree that was kept."""

    whole: Tree
    chosen: Tree
    link: Link
    settings: TreeSettings
    notes: list[str]


def fit_tree(data: Dataset, given: TreeSettings, shuffle: bool = True) -> TreeFit:
    settings = _resolve(given, data)
    nursery = _Nursery(data, settings, shuffle)
    whole, chosen = nursery.prune(settings.prune_loss)
    notes = []
    if whole.is_bare:
        notes.append(why_no_split(settings, data))
    elif chosen.is_bare:
        notes.append(_ALL_PRUNED + (_TRY_BRIER if settings.prune_loss == "misclassification" else ""))
        if data.outcome.classes and given.prune_loss == "auto" and given.cp is None:
            (whole, chosen), settings = nursery.prune("brier"), settings.replace(prune_loss="brier")
            notes = [_ALL_PRUNED if chosen.is_bare else _SWITCHED_TO_BRIER]
    link: Link = "shares" if data.outcome.classes else "identity" if data.offset is None else "log"
    return TreeFit(whole, chosen, link, settings, notes)


def _resolve(settings: TreeSettings, data: Dataset) -> TreeSettings:
    sizes = (settings.cp, settings.max_leaf_nodes, settings.max_depth, settings.max_p_value)
    has_a_size = settings.min_split_gain > 0 or any(size not in (None, "auto") for size in sizes)
    can_fold = len(data) > 1 and (data.groups is None or data.groups.min() < data.groups.max())
    defaults: dict[str, Any] = {"prune": None if has_a_size or not can_fold else "1se"}
    if data.offset is not None:
        defaults["criterion"] = "poisson"
    settings = resolve_growth(settings, data, **defaults)
    if data.offset is not None and settings.criterion != "poisson":
        raise SettingError("A tree takes an offset or exposure only for counts. Use criterion='poisson'.")
    if settings.prune_loss == "auto":
        return settings.replace(prune_loss=_CLASS_LOSSES[0] if data.outcome.classes else settings.criterion)
    suitable = _CLASS_LOSSES if data.outcome.classes else dict.fromkeys(["squared_error", settings.criterion])
    if settings.prune_loss not in suitable:
        raise SettingError(
            f"With criterion={settings.criterion!r}, prune_loss must be {' or '.join(map(repr, suitable))}."
        )
    return settings


class _Nursery:
    """Grows the tree and one for each fold. With an offset, they learn rates weighted by exposure."""

    def __init__(self, data: Dataset, settings: TreeSettings, shuffle: bool) -> None:
        self._data, self._settings, self._is_category = data, settings, data.predictors.schema.is_category
        self._y, self._weight = np.array(data.y), np.array(data.weights())
        if settings.class_weight is not None:
            self._weight *= class_weights(settings.class_weight, data)[data.y.astype(np.int64)]
            self._weight /= self._weight.mean()
        self._design_effect = float(np.mean(self._weight**2))
        if data.offset is not None:
            self._y, self._weight = self._y / np.exp(data.offset), self._weight * np.exp(data.offset)
        self._squares = Pruner("squared_error", data.outcome, self._y, self._weight)
        n_threads = thread_count(settings.n_jobs)
        self._table = ranked(data, settings)
        by_p_value = {"max_leaves": None, "best_first": True} if settings.max_p_value else {}
        self._grower = Grower(
            self._table,
            self._y,
            rules_of(settings, data, tidy_thresholds=True, values_everywhere=True, **by_p_value),
        )

        held = [np.zeros(0, np.int64)]
        if settings.prune:
            folds = assign_folds(data, settings.cv, settings.seed if shuffle else None)
            held += [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
            self._how = f"{len(held) - 1}-fold CV, {_RULES[settings.prune]}"
            self._how += f", seed {settings.seed}" if shuffle else ", folds in order"
        with Progress("Growing trees", len(held), settings.verbose) as self._progress:
            self._whole, *self._folds = in_parallel(self._grow, held, n_threads)

    def prune(self, loss: str) -> tuple[Tree, Tree]:
        """The whole tree, and the subtree that the settings choose on this loss."""
        settings, grown = self._settings, self._whole.grown
        pruner = replace(self._squares, loss=loss)
        sums = pruner.losses(self._whole, self._whole.used)
        table, node_cp = pruner.table(grown, sums[:, 0])
        table = table if settings.cp is None else table.down_to(settings.cp)
        table = pruner.cross_validated(table, self._folds) if self._folds else table
        if loss != "squared_error":
            sums = self._squares.losses(self._whole, self._whole.used)
        _, variance, _, squared_weight = sums.T
        weight, rows = grown.trees.weight.astype(float), grown.node_rows
        with np.errstate(divide="ignore", invalid="ignore"):
            effective_rows, se = weight**2 / squared_weight, np.sqrt(variance * rows / (rows - 1)) / weight
        whole = Tree(grown, TreeDetails(rows, grown.node_values, effective_rows, se, node_cp, table))
        if settings.prune:
            return whole, whole.pruned(table.row_by_rule(settings.prune), self._how, self._is_category)
        if settings.cp is not None:
            return whole, whole.pruned(table.chosen, f"cp = {settings.cp:g}", self._is_category)
        return whole, whole

    def _grow(self, held: Ints) -> Walked:
        weight = self._weight.copy()
        weight[held] = 0
        self._grower.grow(weight, self._settings.seed)
        (rows, leaves), ends = self._grower.ends(), np.empty(len(weight), np.int32)
        ends[rows] = leaves
        tree = Walked(self._grower.grown(), ends, held)
        if self._settings.max_p_value:
            tree = self._stopped_at(self._settings.max_p_value, tree)
        self._progress.advance()
        return tree

    def _stopped_at(self, max_p_value: float, tree: Walked) -> Walked:
        settings: Any = self._settings
        variables = self._data.predictors.schema.variables
        p_values = split_p_values(
            tree.grown,
            self._squares.losses(tree, tree.used)[:, 0],
            self._table.columns["gap_rank"] + [variable.has_gaps for variable in variables],
            self._is_category,
            settings.min_samples_leaf,
            self._design_effect,
        )
        splits = significant_splits(tree.grown, p_values, max_p_value, settings.max_leaf_nodes)
        return Walked(
            tree.grown.keeping(splits, self._is_category), tree.grown.heirs(splits)[tree.ends], tree.held
        )
