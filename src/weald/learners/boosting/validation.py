"""Choosing the number of rounds on rows that are held out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weald.arrays import Bools, Floats
from weald.data.dataset import Dataset
from weald.data.folds import assign_folds, held_out_rows
from weald.errors import SettingError, counted
from weald.learners.boosting.booster import Booster
from weald.learners.boosting.defaults import usual_validation
from weald.runtime.threads import in_parallel


@dataclass(frozen=True)
class Splits:
    """`run_of_row` says which of `n_runs` holds each row out, or is -1. `description` says so in words."""

    run_of_row: NDArray[np.signedinteger[Any]]
    n_runs: int
    description: str

    @classmethod
    def holding_out(cls, rows: Bools, noun: str, phrase: str = "{}") -> "Splits":
        return cls(rows.astype(np.int8) - 1, 1, phrase.format(counted(int(np.count_nonzero(rows)), noun)))


def choose_splits(data: Dataset, settings: Any, marked: Bools | None) -> Splits | None:
    """`marked` are the rows of a validation column. None if nothing is to be held out, or can be."""
    if settings.validation is not None and settings.cv is not None:
        raise SettingError("validation and cv are two ways to choose the rounds. Give only one.")
    if marked is not None:
        if marked.all() or not marked.any():
            raise SettingError("The validation column must be 1 in some training rows and 0 in others.")
        return Splits.holding_out(marked, "marked validation row")

    share, n_folds, seed = settings.validation, settings.cv, settings.seed if settings.shuffle else None
    if share is None and n_folds is None:
        if settings.n_estimators != "auto" or len(data) < 2:
            return None
        n_folds, share = usual_validation(settings, data)
    if n_folds:
        fold = assign_folds(data, n_folds, seed)
        n_folds = int(fold.max()) + 1
        return Splits(fold, n_folds, f"{n_folds}-fold CV on the training rows")
    if share == 0:
        return None
    phrase = "validation on the last {}" if seed is None else "validation on {}"
    return Splits.holding_out(held_out_rows(data, share, seed), "training row", phrase)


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
        if rival is not None and _is_outrun(path, rival):
            break
    return path, best


def _is_outrun(path: Floats, rival: Floats) -> bool:
    return bool(len(path) - 1 > 1.5 * len(rival) and np.nanmin(path) > rival.min() + 0.02 * abs(rival.min()))
