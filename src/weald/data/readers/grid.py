"""Finding the table in a grid of text cells, as a CSV file or a sheet holds it."""

import numbers
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weald.arrays import Bools
from weald.data import arrow, numerals
from weald.data.columns import number_in
from weald.data.source import DecimalMark, Source
from weald.data.text import read_text, tidy
from weald.errors import DataError, SettingError, listed
from weald.settings.reading import Reading

HEAD_LINES = 30
"""How many lines at the top of a file are looked at to find its shape."""

_TRIAL_CELLS = 5_000
_FEWEST_ROWS_TO_TOTAL = 3
_LARGEST_TERM = 1e100
_SUMMARY_WORD = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class Line:
    """A line's number in the file, from 1, and its cells."""

    number: int
    cells: list[str]

    @cached_property
    def filled(self) -> list[str]:
        return list(filter(str.strip, self.cells))


def ignored_lines(reading: Reading) -> set[int]:
    """The lines that the user said are not part of the table."""
    given: Any = () if reading.skip_rows is None else reading.skip_rows
    skipped = set(given) if np.iterable(given) else {given}
    if not all(isinstance(line, numbers.Integral) and int(line) >= 1 for line in skipped):
        raise SettingError(f"skip_rows must be line numbers from 1, not {reading.skip_rows!r}.")
    return skipped | set(
        range(1, reading.header_row) if isinstance(reading.header_row, int | np.integer) else ()
    )


def first_filled(lines: Iterable[Line]) -> list[Line]:
    return list(islice((line for line in lines if line.filled), HEAD_LINES))


def column_names(head: Sequence[Line], reading: Reading) -> list[str]:
    """The names, "" where there is none, given the first lines that are not empty."""
    if not head:
        raise DataError(
            "it is empty" + ("." if reading.header_row in ("auto", None) else " from header_row on.")
        )
    if reading.header_row is None:
        return [""] * len(head[0].cells)
    if reading.header_row == "auto":
        _refuse_a_title(head)
        _refuse_numbers_as_names(head[0])
    return [tidy(cell) for cell in head[0].cells]


def without_margins(
    names: Sequence[str], columns: Sequence[arrow.Array], reading: Reading, line_of: Callable[[int], int]
) -> tuple[Any, Source]:
    """The table without its empty margins. `line_of(row)` is the number of a row's line in the file."""
    named = [
        (name or f"column_{position}", column)
        for position, (name, column) in enumerate(zip(names, columns, strict=True), 1)
        if name or not _is_empty(column).all()
    ]
    table = pa.Table.from_arrays([column for _, column in named], [name for name, _ in named])
    is_empty = _empty_rows(table)
    n_trailing = int(np.argmin(np.append(is_empty[::-1], False))) if table.num_columns > 1 else 0
    n_rows = len(is_empty) - n_trailing
    table, is_empty = table.slice(0, n_rows), is_empty[:n_rows]
    columns = table.columns
    source = Source(
        reading,
        is_untyped=True,
        place=lambda row: f"line {line_of(row)}",
        decimal=_decimal_mark(columns),
        empty_rows=is_empty if is_empty.any() else None,
    )
    if n_rows > _FEWEST_ROWS_TO_TOTAL and _ends_with_totals(columns, source):
        line = line_of(n_rows - 1)
        raise DataError(f"line {line} holds totals, not data. Remove it, or give skip_rows={line}.")
    return table, source


def _refuse_a_title(head: Sequence[Line]) -> None:
    """A title, or a row of group names, leaves columns unnamed that a later line of words names."""
    first, fullest = head[0], max(head, key=lambda line: len(line.filled))
    n_unnamed = len(fullest.filled) - len(first.filled)
    has_an_index_column = n_unnamed == 1 and not tidy(first.cells[0])
    if n_unnamed == 0 or has_an_index_column:
        return
    if len(first.filled) == 1 or all(number_in(cell) is None for cell in fullest.filled):
        raise DataError(
            f"line {first.number} ({listed(first.filled, 3)}) names only {len(first.filled)} of "
            f"{len(fullest.filled)} columns. If it is a title, and the header is line {fullest.number} "
            f"({listed(fullest.filled, 3)}), give header_row={fullest.number}; if it is the header, give "
            f"header_row={first.number}."
        )


def _refuse_numbers_as_names(first: Line) -> None:
    """Names such as years or wavelengths rise from left to right; a row of data seldom does."""
    values = [value for cell in first.filled if (value := number_in(cell.replace(",", "."))) is not None]
    are_rising = len(values) > 1 and all(a < b for a, b in pairwise(values))
    if len(values) > len(first.filled) / 2 and not are_rising:
        raise DataError(
            f"line {first.number} holds numbers ({listed(first.filled, 3)}), not column names. If there is "
            "no header, give header_row=None, and the columns are column_1, column_2 and so on; if these "
            f"are the names, give header_row={first.number}."
        )


def _is_empty(cells: arrow.Array) -> Bools:
    is_space, gaps = arrow.to_numpy(pc.utf8_is_space(cells))
    return is_space if gaps is None else is_space | gaps


def _empty_rows(table: Any) -> Bools:
    is_empty = np.ones(table.num_rows, np.bool_)
    for column in table.itercolumns():
        is_empty[is_empty] = _is_empty(
            column if is_empty.all() else column.filter(arrow.from_numpy(is_empty))
        )
        if not is_empty.any():
            break
    return is_empty


def _decimal_mark(columns: Sequence[arrow.Array]) -> DecimalMark | None:
    n_rows = 1 + _TRIAL_CELLS // max(1, len(columns))
    pieces = [piece for column in columns for piece in column.slice(0, n_rows).chunks]
    cells = pc.utf8_trim_whitespace(pa.concat_arrays(pieces or [arrow.from_texts([])]))
    return numerals.evident_mark(numerals.numerals_among(cells))


def _ends_with_totals(columns: Sequence[arrow.Array], source: Source) -> bool:
    """Whether the last row is labelled as a summary and looks like one, or adds up all of several columns."""
    last = [tidy(column[-1].as_py() or "") for column in columns]
    is_labelled = any(
        _SUMMARY_WORD.fullmatch(cell) and not arrow.is_among(column[:-1], [cell]).any()
        for cell, column in zip(last, columns, strict=True)
    )
    add_up = (
        _adds_up(column, source)
        for cell, column in zip(last, columns, strict=True)
        if number_in(cell.replace(",", "").replace(".", "")) is not None
    )
    if is_labelled:
        return "" in last or any(add_up)
    return next(add_up, False) and next(add_up, False) and all(add_up)


def _adds_up(cells: arrow.Array, source: Source) -> bool:
    try:
        values = read_text("", cells, replace(source, place=str), "number").as_floats("")
    except DataError:
        return False
    terms = values[:-1][np.abs(values[:-1]) < _LARGEST_TERM]
    return int(np.count_nonzero(terms)) >= _FEWEST_ROWS_TO_TOTAL and bool(
        np.isclose(terms.sum(), values[-1], 1e-4, 0)
    )
