"""Choosing the number of rounds on rows that are held out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from weald.arrays import Bools, Floats
from weald.data.dataset import Dataset
from weald.data.folds import assign_folds, hold_out, strata_of
from weald.errors import SettingError, counted
from weald.learners.boosting.booster import Booster
from weald.learners.boosting.defaults import usual_folds
from weald.runtime.threads import in_parallel

_STATA_SHARE = 0.2


@dataclass(frozen=True)
class Splits:
    """The rows that each run holds out, and how they were chosen, in words."""

    held: list[Bools]
    description: str


def choose_splits(data: Dataset, settings: Any, marked: Bools | None) -> Splits | None:
    """`marked` are the rows of a validation column. None if nothing is to be held out, or can be."""
    if settings.validation is not None and settings.cv is not None:
        raise SettingError("validation and cv are two ways to choose the rounds. Give only one.")
    if marked is not None:
        if marked.all() or not marked.any():
            raise SettingError("The validation column must be 1 in some training rows and 0 in others.")
        return Splits([marked], counted(int(marked.sum()), "marked validation row"))

    share, seed = settings.validation, settings.seed if settings.shuffle else None
    if share is None and settings.cv is None:
        if settings.n_estimators != "auto" or len(data) < 2:
            return None
        if settings.preset == "stata":
            share = _STATA_SHARE
        elif not (n_folds := usual_folds(settings, data)):
            share = 0.1 if len(data) >= 100_000 else 0.15
    if share is None:
        fold = assign_folds(data, settings.cv or n_folds, seed)
        held = [fold == k for k in range(fold.max() + 1)]
        return Splits(held, f"{len(held)}-fold CV on the training rows")
    if share == 0:
        return None
    rows = hold_out(len(data), share, seed, data.groups, strata_of(data))
    which = counted(int(rows.sum()), "training row")
    return Splits([rows], f"validation on the last {which}" if seed is None else f"validation on {which}")


def run_until_best(
    boosters: list[Booster],
    most: int,
    patience: int | None,
    n_threads: int,
    advance_to: Callable[[int, Booster], None],
    rival: Floats | None = None,
) -> tuple[Floats, int]:
    """Advance the runs together until `patience` rounds bring no new best, or to `most`.

    They also give up once they are clearly behind the path of a `rival`, after half as many rounds again.
    Returns their summed held-out loss after 0, 1, 2, ... rounds, and the best number of rounds.
    """
    path, best = np.array([sum(booster.first_held_loss for booster in boosters)]), 0
    while (n_rounds := len(path) - 1) < (stop := most if patience is None else min(most, best + patience)):
        if min(booster.n_rounds for booster in boosters) < stop:
            in_parallel(partial(advance_to, min(most, stop + boosters[0].cheap_rounds)), boosters, n_threads)
        path = np.append(path, np.sum([booster.held_loss[n_rounds:stop] for booster in boosters], axis=0))
        best = int(np.argmin(np.nan_to_num(path, nan=np.inf)))
        if (
            rival is not None
            and stop > 1.5 * len(rival)
            and path[best] > rival.min() + 0.02 * abs(rival.min())
        ):
            break
    return path, best
