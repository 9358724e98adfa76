"""Dividing rows into folds and hold-outs.

Rows of one group stay together. Without groups, each class is spread evenly. Without a seed, rows keep their
order: folds are consecutive, and the last rows are held out.
"""

import numpy as np
from numpy.typing import NDArray

from weald.arrays import Bools, Ints, Ints32
from weald.data.dataset import Dataset
from weald.data.remote import across
from weald.errors import SettingError, counted
from weald.runtime.threads import blocks

Strata = NDArray[np.int16]

_ROWS_PER_SHUFFLE = 2**20
"""Longer tables are shuffled a stretch at a time, which is as fair and takes far less memory."""


def assign_folds(data: Dataset, n_folds: int, seed: int | None) -> Ints:
    """Each row's fold, from 0. With fewer rows or groups than `n_folds`, each is a fold."""
    return across(data.y, _folds, len(data), n_folds, seed, data.groups, strata_of(data))


def held_out_rows(data: Dataset, share: float, seed: int | None) -> Bools:
    """Which rows are held out: `share` of the rows or groups, rounded up."""
    return across(data.y, hold_out, len(data), share, seed, data.groups, strata_of(data))


def hold_out(
    n_rows: int, share: float, seed: int | None, groups: Ints | None, strata: Strata | None
) -> Bools:
    """As `held_out_rows`, before there is a `Dataset`."""
    places, n_units = _places(n_rows, seed, groups, strata)
    n_held = int(np.ceil(share * n_units - 1e-9))
    if not 0 < n_held < n_units:
        units = counted(n_units, "row" if groups is None else "group")
        raise SettingError(f"Holding out {share:g} of {units} leaves nothing on one side. Change the share.")
    if seed is None:
        return places >= n_units - n_held
    is_held_place = np.zeros(n_units, np.bool_)
    is_held_place[(np.arange(1, n_held + 1) * n_units - 1) // n_held] = True  # Evenly through the strata.
    held = is_held_place[places]
    if strata is None or groups is not None:
        return held
    has_rows_left = np.zeros(strata.max() + 1, np.bool_)
    has_rows_left[strata[~held]] = True  # A class that is held out whole could never be predicted.
    return spared if (spared := held & has_rows_left[strata]).any() else held


def strata_of(data: Dataset) -> Strata | None:
    """What to spread evenly: the classes, or the events."""
    codes = data.y if data.outcome.classes else data.event
    return None if codes is None else codes.astype(np.int16)


def _folds(n_rows: int, n_folds: int, seed: int | None, groups: Ints | None, strata: Strata | None) -> Ints:
    places, n_units = _places(n_rows, seed, groups, strata)
    n_folds = min(n_folds, n_units)
    if n_folds < 2:
        raise SettingError(
            "Cross-validation needs at least two rows, in at least two groups if groups are given."
        )
    if seed is None:
        return places.astype(np.int64) * n_folds // n_units
    return (places % n_folds).astype(np.int64)


def _places(n_rows: int, seed: int | None, groups: Ints | None, strata: Strata | None) -> tuple[Ints32, int]:
    """Each row's place in a queue of units (rows or groups), and the length of the queue."""
    if groups is not None:
        return _places_of_groups(groups, seed)
    places = np.arange(n_rows, dtype=np.int32)
    if seed is not None:
        random = np.random.default_rng(seed)
        for rows in blocks(n_rows, _ROWS_PER_SHUFFLE):
            order = random.permutation(rows.stop - rows.start)
            if strata is not None:
                order = order[np.argsort(strata[rows][order], kind="stable")]
            places[rows][order] = places[rows].copy()
    return places, n_rows


def _places_of_groups(groups: Ints, seed: int | None) -> tuple[Ints32, int]:
    """Before any shuffle, groups queue in the order of their first rows."""
    first_rows = np.full(groups.max() + 1, len(groups), np.int32)
    np.minimum.at(first_rows, groups, np.arange(len(groups), dtype=np.int32))
    order = np.argsort(first_rows)[: np.count_nonzero(first_rows < len(groups))]
    if seed is not None:
        order = np.random.default_rng(seed).permutation(order)
    place_of_group = np.empty_like(first_rows)
    place_of_group[order] = np.arange(len(order))
    return place_of_group[groups], len(order)
