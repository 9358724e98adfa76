"""Noticing columns that would make a poor model in silence."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from weald.arrays import Ints
from weald.data.columns import Column
from weald.errors import listed

_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[\W_])?id|id[\W_].*|(p|u|hh|case|row|subj|subject|patient|person|user|record)_?id|seqn|index"
    r"|row_?(names|num|number)|column_1|unnamed: 0|__index_level_0__|)|.*[a-z]I[dD]"
)
_FEWEST_ROWS = 20
_SHARE_OF_OWN_LEVELS = 0.9
_TRIAL_ROWS = 64
_APART = "\uffff"
_SLIGHT = re.compile(rf"[\s\x00-\x1f]+|\.(?=$|{_APART})")


def is_named_as_identifier(name: str) -> bool:
    return _IDENTIFIER_NAME.fullmatch(name) is not None


def is_identifier(column: Column, n_levels: int, rows: Ints) -> bool:
    """Text that differs in nearly every row; or distinct whole numbers under a name such as "id"."""
    if len(rows) < _FEWEST_ROWS:
        return False
    if column.kind == "category":
        return has_a_level_a_row(n_levels, len(rows))
    return is_named_as_identifier(column.name) and _are_distinct_whole_numbers(column, rows)


def has_a_level_a_row(n_levels: int, n_rows: int) -> bool:
    return n_levels > _SHARE_OF_OWN_LEVELS * n_rows


def numbers_the_rows(column: Column) -> bool:
    """Whether a column holds each whole number of a range once, as a serial number does."""
    values = column.values
    if len(values) < _FEWEST_ROWS or not _are_distinct_whole_numbers(column, np.arange(_FEWEST_ROWS)):
        return False
    is_a_range = values.max().item() - values.min().item() == len(values) - 1
    return is_a_range and _are_distinct_whole_numbers(column, np.arange(len(values)))


def lookalike_notes(name: str, levels: Sequence[Any]) -> list[str]:
    """A warning of levels that differ only in letter case, spacing, the form of letters, or a full stop."""
    texts = [level for level in levels if isinstance(level, str)]
    if len(set(_plain(_APART.join(texts)).split(_APART))) == len(texts):  # One pass settles most columns.
        return []
    alike: dict[str, list[str]] = {}
    for text in texts:
        alike.setdefault(_plain(text), []).append(text)
    groups = [" and ".join(map(repr, group[:3])) for group in alike.values() if len(group) > 1]
    if not groups:
        return []
    shown = "; ".join(groups[:3]) + ("; and others" if len(groups) > 3 else "")
    return [f"warning: {name!r} has levels that differ only in case or spacing, and are kept apart: {shown}"]


def identifier_notes(left_out: Sequence[str], kept: Sequence[str]) -> list[str]:
    sequels = ("left out unless listed in x", "used as given")
    return [
        f"warning: {listed(names)} looks like an identifier, and is {sequel}"
        if len(names) == 1
        else f"warning: {listed(names)} look like identifiers, and are {sequel}"
        for names, sequel in zip((left_out, kept), sequels, strict=True)
        if names
    ]


def _plain(text: str) -> str:
    return _SLIGHT.sub("", unicodedata.normalize("NFKC", text).casefold())


def _are_distinct_whole_numbers(column: Column, rows: Ints) -> bool:
    if column.kind != "number":
        return False
    for part in (rows[:_TRIAL_ROWS], rows):
        values = column.exact[part]
        if np.any(np.floor(values) != values) or len(np.unique(values)) < len(values):
            return False
    return True
