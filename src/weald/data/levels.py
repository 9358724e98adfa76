"""Matching a column's values with known levels, however either is stored."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from weald.arrays import Floats
from weald.data.columns import EXACT_INTEGERS, Column, Want, number_in
from weald.data.text import tidy
from weald.settings.base import Label

_FLAGS = {"true": True, "false": False}


def want_for(levels: Sequence[Label]) -> Want:
    """How to read a column that is to be matched with these levels."""
    return "text" if levels and isinstance(levels[0], str) else "category"


def level_positions(column: Column, levels: Sequence[Any], is_ordered: bool = False) -> Floats:
    """Each row's position in `levels`, matched by value; NaN for a gap or another value."""
    category = column.as_category()
    position_of = {level: position for position, level in enumerate(levels)}
    positions = [position_of.get(level) for level in category.levels]
    if None in positions and levels:
        find = _rank_among(levels) if is_ordered and _are_huge(levels) else _lookalike_among(tuple(levels))
        positions = [
            find(new) if at is None else at for new, at in zip(category.levels, positions, strict=True)
        ]
    return np.array([*positions, None], np.float64).take(category.values)


def is_a_word(level: Label) -> bool:
    return isinstance(_as_value(level), str)


@lru_cache(maxsize=32)
def _lookalike_among(levels: tuple[Any, ...]) -> Callable[[Label], int | None]:
    """A finder of the level that is the same value, stored otherwise: 1234 for "01234", "TRUE" for True."""
    keys = [
        (key, position)
        for position, level in enumerate(levels)
        for key in {_as_text(level), _as_value(level)}
    ]
    uses = Counter(key for key, _ in keys)
    position_of = {key: position for key, position in keys if uses[key] == 1}

    def find(level: Label) -> int | None:
        value = _as_value(level)
        # As text, 250.1 and 250.10 are different codes.
        is_literal = isinstance(level, str) and isinstance(levels[0], str) and isinstance(value, float)
        return position_of.get(_as_text(level), None if is_literal else position_of.get(value))

    return find


def _as_text(level: Label) -> Label:
    return tidy(level) if isinstance(level, str) else level


def _as_value(level: Label) -> Label:
    if not isinstance(text := _as_text(level), str):
        return level
    return _FLAGS.get(text.lower(), text) if (number := number_in(text)) is None else number


def _are_huge(levels: Sequence[Any]) -> bool:
    """Whether the levels stand for whole numbers that floats cannot tell apart."""
    return isinstance(levels[0], int) and max(map(abs, levels)) >= EXACT_INTEGERS


def _rank_among(levels: Sequence[Any]) -> Callable[[Label], int | None]:
    """A finder of the nearest level."""
    doubled_midpoints = [low + high for low, high in pairwise(levels)]
    return lambda value: None if isinstance(value, str) else bisect_left(doubled_midpoints, 2 * value)
