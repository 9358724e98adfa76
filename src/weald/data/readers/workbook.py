"""Excel and OpenDocument workbooks. A sheet is read as text, and typed as a CSV file is."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weald.data import arrow
from weald.data.readers import grid
from weald.data.source import Source
from weald.errors import DataError, listed, suggestion
from weald.settings.reading import Reading

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_workbook(path: Path, reading: Reading) -> tuple[Any, Source]:
    import fastexcel

    try:
        workbook = fastexcel.read_excel(path.read_bytes())
        sheet = _choose_sheet(workbook.sheet_names, reading.sheet)
        texts, numbers = (
            workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_arrow()
            for kind in ("string", "float")
        )
    except fastexcel.FastExcelError as error:
        raise DataError(f"it is not a whole workbook ({str(error).splitlines()[0]}).") from error
    others = [name for name in workbook.sheet_names if name != sheet]
    hint = f" Sheet {sheet!r} was read; for another ({listed(others)}), give sheet." if others else ""
    try:
        table, source = _find_table(list(map(_in_full, texts.columns, numbers.columns)), reading)
    except DataError as error:
        raise DataError(f"{error}{hint}") from error
    return table, replace(source, hint=hint)


def _choose_sheet(names: list[str], wanted: int | str | None) -> str:
    if str(wanted) in names:
        return str(wanted)
    if not isinstance(wanted, str) and (wanted or 1) <= len(names):
        return names[(wanted or 1) - 1]
    raise DataError(f"its sheets are {listed(names, 12)}; not {wanted!r}.{suggestion(str(wanted), names)}")


def _in_full(texts: arrow.Array, numbers: arrow.Array) -> arrow.Array:
    """The cells as they would be typed. The library rounds a number's text, and adds midnight to a date."""
    is_number = arrow.matches(texts, r"-?\d+(?:\.\d+)?")
    is_rounded = pc.not_equal(arrow.blanked(texts, ~is_number).cast(pa.float64()), numbers)
    texts = pc.coalesce(pc.if_else(is_rounded, numbers.cast(texts.type), texts), texts)
    return pc.replace_substring_regex(texts, r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1")


def _find_table(columns: list[arrow.Array], reading: Reading) -> tuple[Any, Source]:
    ignored, n_lines = grid.ignored_lines(reading), len(columns[0]) if columns else 0
    lines = [line for line in range(1, n_lines + 1) if line not in ignored]
    cells = (grid.Line(line, [column[line - 1].as_py() or "" for column in columns]) for line in lines)
    head = grid.first_filled(cells)
    names = grid.column_names(head, reading)
    lines = lines[lines.index(head[0].number) + (reading.header_row is not None) :]
    rows = arrow.from_numpy(np.array(lines, np.int64) - 1)
    return grid.without_margins(names, [column.take(rows) for column in columns], reading, lines.__getitem__)
