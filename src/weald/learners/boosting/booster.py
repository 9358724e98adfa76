"""One run of boosting, which can be advanced a few rounds at a time."""

import math
from typing import Any

import numpy as np

from weald.arrays import Bools, Floats
from weald.data.dataset import Dataset
from weald.data.schema import Schema
from weald.engine.trees import Trees, concatenate
from weald.engine.wide.coding import CodedTable
from weald.engine.wide.emit import take_trees
from weald.engine.wide.state import LEVELS_PER_BATCH, NODES_PER_BATCH, NONE, TreeRules, new_grower
from weald.errors import DataError
from weald.learners.boosting import rounds
from weald.learners.losses.base import ArrayLoss, Target
from weald.learners.losses.smooth import SmoothLoss
from weald.model.ensemble import Ensemble
from weald.model.links import Link
from weald.model.predictor import with_offset
from weald.runtime.progress import Progress
from weald.runtime.team import new_board, post_step
from weald.runtime.threads import checkpoint, in_parallel
from weald.settings.resolve import columns_per_split, interaction_groups, monotone_directions

_CELLS_PER_THREAD = 40_000
"""With less to do for each, threads spend their time handing work to one another."""
_CELLS_PER_CALL = 10**8
"""Work between two looks at Ctrl-C and the progress bar: about a fifth of a second."""
_LEVEL_SMOOTHING = 10.0


class Booster:
    """Boosts on the rows of `data` that are not `held`, and scores them all.

    `table` is the coded `data`, and `settings` have been through `resolve`. A model given as `start` is
    continued. `held_loss` is the held rows' summed loss after each round, and `first_held_loss` before any.
    """

    def __init__(
        self,
        table: CodedTable,
        data: Dataset,
        settings: Any,
        held: Bools | None = None,
        n_threads: int = 1,
        start: Ensemble | None = None,
    ) -> None:
        self._loss, self._schema, self._name = settings.loss, data.predictors.schema, data.outcome.name
        target = Target.of(data)
        held_rows = np.zeros(0, np.int64) if held is None else np.flatnonzero(held)
        self._fitting_rows = slice(None) if held is None else np.flatnonzero(~held)
        self._fitting = target if held is None else target.take(np.flatnonzero(~held))
        self._held = target.take(held_rows)
        link: Link = "softmax" if target.n_outputs > 1 else self._loss.link
        self._start = start or Ensemble(
            Trees.empty(), np.zeros(0, np.int32), self._loss.start(self._fitting), link, target.n_outputs
        )
        raw = (
            with_offset(start.raw(data.predictors, n_threads), data.offset)
            if start
            else target.constant(self._start.base)
        )
        self._batches: list[Trees] = []
        self.held_loss: list[float] = []
        self.first_held_loss = self._loss.total(self._held, raw[held_rows]) if len(held_rows) else 0.0

        n_cells = table.n_rows * len(table.columns)
        self._n_threads = max(1, min(n_threads, n_cells // _CELLS_PER_THREAD))
        grower = new_grower(table, _tree_rules(settings, self._schema), target.n_outputs, self._n_threads)
        n_parts, max_nodes = len(grower.part_cells), len(grower.runs)
        unstored = np.count_nonzero(grower.histogram_start[grower.slab_columns] == NONE)
        cells_per_step = (
            (n_cells + 40 * unstored * table.n_rows) / min(max_nodes + 3, 64)
            + grower.histograms.shape[1]
            + 500
        )
        self._steps_per_call = max(1, int(_CELLS_PER_CALL / cells_per_step))
        is_newton, by_gradient = (
            settings.method == "newton",
            settings.sampling == "gradient" and settings.subsample < 1,
        )
        is_smooth = isinstance(self._loss, SmoothLoss)
        scores = np.require(np.atleast_2d(raw.T), requirements="C")
        self._state = rounds.Rounds(
            grower=grower,
            board=new_board(self._n_threads),
            step=rounds.BETWEEN_ROUNDS,
            round=self._start.n_rounds,
            node_limit=NODES_PER_BATCH,
            level_limit=LEVELS_PER_BATCH,
            seed=settings.seed,
            n_fitting=len(self._fitting.y),
            formula=self._loss.formula(target.n_outputs) if is_smooth else rounds.IN_PYTHON,
            power=self._loss.power if is_smooth else 0.0,
            is_newton=is_newton,
            leaves_in_python=isinstance(self._loss, ArrayLoss) and self._loss.fits_leaves(settings.method),
            sums_leaves=not is_newton or by_gradient or data.weight is not None,
            learning_rate=settings.learning_rate,
            max_step=settings.max_step or math.inf,
            subsample=settings.subsample,
            samples_by_gradient=by_gradient,
            y=target.y,
            weight=target.weight if held is None else np.where(held, 0, target.weight),
            scores=scores,
            residual=np.zeros(scores.shape),
            hessian=np.zeros(scores.shape),
            part_sums=np.zeros((n_parts, len(scores), 3)),
            leaf_sums=np.zeros((n_parts, max_nodes, 3)),
            held_rows=held_rows,
            held_weight=self._held.weight,
            held_start=np.searchsorted(held_rows, grower.part_start),
            part_loss=np.zeros(n_parts),
            held_loss=np.zeros(NODES_PER_BATCH + 1),
        )

    @property
    def n_rounds(self) -> int:
        """The rounds grown here, after those of `start`."""
        return len(self.held_loss)

    @property
    def scores(self) -> Floats:
        """Every row's raw score, with its offset. The array changes as the run advances."""
        scores = self._state.scores
        return scores[0] if len(scores) == 1 else scores.T

    def advance(self, n_rounds: int, progress: Progress | None = None) -> None:
        state = self._state
        state.last_round = state.round + n_rounds
        while state.round < state.last_round or state.step != rounds.BETWEEN_ROUNDS:
            checkpoint()
            first = state.round
            if state.step == rounds.BETWEEN_ROUNDS:
                self._make_room()
            state.steps_left, state.n_tasks = self._steps_per_call, max(1, state.n_tasks)
            post_step(state.board, state.n_tasks)
            in_parallel(lambda thread: rounds.work(state, thread), range(self._n_threads), self._n_threads)
            if state.round > first:
                self.held_loss += state.held_loss.take(range(first, state.round), mode="wrap").tolist()
                if progress:
                    progress.advance(state.round - first)
            self._take_python_step()

    def ensemble(self, n_rounds: int | None = None) -> Ensemble:
        """The model after `n_rounds` of this run; by default, all so far."""
        self._batches.append(take_trees(self._state.grower, self._state.learning_rate))
        trees = concatenate([self._start.trees, *self._batches], self._schema.is_category)
        if not (
            np.isfinite(trees.leaf_values).all()
            and np.isfinite(trees.gain).all()
            and np.isfinite(self._start.base).all()
        ):
            raise DataError(f"Boosting overflowed. Rescale {self._name!r}, or lower learning_rate.")
        n_outputs = self._start.n_outputs
        tree_output = np.arange(len(trees), dtype=np.int32) % n_outputs
        whole = Ensemble(trees, tree_output, self._start.base, self._start.link, n_outputs)
        return (
            whole
            if n_rounds in (None, self.n_rounds)
            else whole.rounds(0, self._start.n_rounds + (n_rounds or 0), self._schema)
        )

    def _make_room(self) -> None:
        grower = self._state.grower
        if grower.n_nodes > NODES_PER_BATCH or grower.set_start[grower.n_sets] > LEVELS_PER_BATCH:
            self._batches.append(take_trees(grower, self._state.learning_rate))

    def _take_python_step(self) -> None:
        state, rows, step = self._state, self._fitting_rows, self._state.step
        if step == rounds.DERIVE_IN_PYTHON:
            state.residual[0, rows], state.hessian[0, rows] = self._loss.derivatives(
                self._fitting, self.scores[rows]
            )
        elif step == rounds.SCORE_IN_PYTHON:
            self.held_loss[-1] = self._loss.total(self._held, self.scores[state.held_rows])
        elif step == rounds.LEAVES_IN_PYTHON:
            leaf = np.empty(len(state.y), np.int32)
            rounds.label_rows(state, leaf)
            nodes = state.grower.nodes[state.grower.root : state.grower.n_nodes]
            values = self._loss.leaf_values(self._fitting, self.scores[rows], leaf[rows], len(nodes) // 2 + 1)
            nodes["value"][nodes["child"] == NONE] = values.clip(-state.max_step, state.max_step)


def _tree_rules(settings: Any, schema: Schema) -> TreeRules:
    return TreeRules(
        max_splits=settings.max_leaf_nodes and settings.max_leaf_nodes - 1,
        max_depth=settings.max_depth,
        min_leaf_rows=settings.min_samples_leaf,
        min_split_rows=settings.min_samples_split,
        min_gain=settings.min_split_gain,
        l1=settings.l1_regularization,
        l2=settings.l2_regularization,
        column_share=columns_per_split(settings.max_features, len(schema)) / len(schema),
        directions=monotone_directions(settings.monotonic_cst, schema.names, schema.is_category.tolist()),
        interactions=interaction_groups(settings.interaction_cst, schema.names),
        gaps_branch=settings.missing == "branch",
        level_smoothing=_LEVEL_SMOOTHING if settings.category_penalty else 0.0,
        level_penalty=settings.category_penalty * 2 / math.pi,
        gain_noise=settings.split_noise,
    )
