"""Dividing rows into folds and hold-outs.

Rows of one group stay together. Without groups, each class is spread evenly. Without a seed, rows keep their
order: folds are consecutive, and the last rows are held out.
"""

import numpy as np

from weald.arrays import Bools, Ints
from weald.data.dataset import Dataset
from weald.errors import SettingError, counted


def assign_folds(data: Dataset, n_folds: int, seed: int | None) -> Ints:
    """Each row's fold, from 0. With fewer rows or groups than `n_folds`, each is a fold."""
    places, n_units = _places(len(data), seed, data.groups, strata_of(data))
    n_folds = min(n_folds, n_units)
    if n_folds < 2:
        raise SettingError(
            "Cross-validation needs at least two rows, in at least two groups if groups are given."
        )
    return places * n_folds // n_units if seed is None else places % n_folds


def hold_out(n_rows: int, share: float, seed: int | None, groups: Ints | None, strata: Ints | None) -> Bools:
    """Which rows are held out: `share` of the rows or groups, rounded up."""
    places, n_units = _places(n_rows, seed, groups, strata)
    n_held = int(np.ceil(share * n_units - 1e-9))
    if not 0 < n_held < n_units:
        units = counted(n_units, "row" if groups is None else "group")
        raise SettingError(f"Holding out {share:g} of {units} leaves nothing on one side. Change the share.")
    if seed is None:
        return places >= n_units - n_held
    held = (places + 1) * n_held // n_units > places * n_held // n_units  # Evenly spaced through the strata.
    if strata is None or groups is not None:
        return held
    has_rows_left = np.bincount(strata, ~held) > 0  # A class that is held out whole could never be predicted.
    return spared if (spared := held & has_rows_left[strata]).any() else held


def strata_of(data: Dataset) -> Ints | None:
    """What to spread evenly: the classes, or the events."""
    if data.outcome.classes:
        return data.y.astype(np.int64)
    return None if data.event is None else data.event.astype(np.int64)


def _places(n_rows: int, seed: int | None, groups: Ints | None, strata: Ints | None) -> tuple[Ints, int]:
    """Each row's place in a queue of units (rows or groups), and the length of the queue."""
    unit_of_row = None
    if groups is None:
        order = np.arange(n_rows)
    else:
        _, first_rows, unit_of_row = np.unique(groups, return_index=True, return_inverse=True)
        order = np.argsort(first_rows)
    if seed is not None:
        order = np.random.default_rng(seed).permutation(order)
        if groups is None and strata is not None:
            order = order[np.argsort(strata[order].astype(np.int16), kind="stable")]
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order))
    return (places if unit_of_row is None else places[unit_of_row]), len(order)
