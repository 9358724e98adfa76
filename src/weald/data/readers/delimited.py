"""CSV and its relatives. Every cell is read as text, and each column is typed when it is used."""

import csv
import io
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, BinaryIO

import pyarrow as pa
from pyarrow import csv as arrow_csv

from weald.data.readers import grid
from weald.data.readers.grid import Line
from weald.data.source import Source
from weald.errors import DataError, SettingError, counted
from weald.settings.reading import Reading

_SEPARATORS = ",;\t|"
_SNIFFED_CHARACTERS = 2**15
_LONGEST_CELL = 2**31 - 1
_BLOCK_BYTES = 2**22
STREAMED_BYTES = 2**25


def read_delimited(content: bytes, reading: Reading) -> tuple[Any, Source]:
    text = _Text(content, reading)
    return _rows(text, *_header(text, reading), reading)


def read_delimited_blocks(file: BinaryIO, reading: Reading) -> Iterator[tuple[Any, Source]]:
    """The same rows, a block at a time. The first block decides the columns and the decimal mark."""
    content = _next_block(file)
    text = _Text(content, reading)
    names, first_line = _header(text, reading)
    first, source = _rows(text, names, first_line, reading)
    yield first, source

    columns, decimal, lines_before = first.column_names, source.decimal, content.count(b"\n")
    names = [name or f"column_{j}" * (f"column_{j}" in columns) for j, name in enumerate(names, 1)]
    later = reading.replace(separator=text.separator)
    while content := _next_block(file):
        table, source = _rows(_Text(content, later, lines_before), names, first_line, reading)
        if table.column_names != columns:
            raise DataError(f"a column with no name has values after line {lines_before:,}. Name it.")
        yield table, replace(source, decimal=decimal)
        lines_before += content.count(b"\n")


def _next_block(file: BinaryIO) -> bytes:
    """Whole lines. The last is neither inside a quotation nor empty, which would pass for a margin."""
    lines = [file.read(STREAMED_BYTES)]
    if b"\0" in lines[0][:1024]:  # UTF-16, in which not every 0x0A byte ends a line.
        return lines[0] + file.read()
    n_quotes = lines[0].count(b'"')
    for line in file:
        lines.append(line)
        n_quotes += line.count(b'"')
        if n_quotes % 2 == 0 and line.strip(f'{_SEPARATORS}" \r\n'.encode()):
            break
    return b"".join(lines)


def _header(text: "_Text", reading: Reading) -> tuple[list[str], int]:
    """The columns' names, and the number of the table's first line."""
    head = grid.first_filled(text.lines())
    names = grid.column_names(head, reading)
    rivals = [sign for sign in ";\t" if "".join(names).count(sign) >= max(1, len(names) - 1)]
    if rivals and reading.separator is None:
        raise DataError(
            f"line {head[0].number} could be split at {text.separator!r} or at {rivals[0]!r}. Give separator."
        )
    if len(head) > 1 and all(line.cells[len(names) :] == [""] for line in head[1:]):
        names.append("")  # A separator ends each row, but not the header.
    return names, head[0].number


def _rows(text: "_Text", names: list[str], first_line: int, reading: Reading) -> tuple[Any, Source]:
    has_header = reading.header_row is not None and text.lines_before == 0
    if len(names) == 1:
        text.keep_blank_lines(first_line)
    columns = text.columns(len(names), first_line, has_header)

    def line_of(row: int) -> int:
        return next(
            (line.number for line in islice(text.lines(first_line), row + has_header, None)), first_line
        )

    table, source = grid.without_margins(names, columns, reading, line_of)
    return table, replace(source, decimal=source.decimal or ("." if text.separator == "," else None))


def _as_utf8(content: bytes, encoding: str | None, lines_before: int) -> bytes:
    if encoding is None and content.isascii():
        return content
    try:
        return content.decode(encoding or "utf-8").removeprefix("\ufeff").encode()
    except LookupError as error:
        raise SettingError(f"There is no text encoding called {encoding!r}.") from error
    except UnicodeDecodeError as error:
        line = lines_before + content.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"line {line} is not {encoding or 'UTF-8'} text. Give the file's encoding, such as "
            "encoding='cp1252' (Windows) or encoding='utf-16'."
        ) from error


class _Text:
    """The text of a file, in which ignored lines have been emptied so that the others keep their numbers."""

    def __init__(self, content: bytes, reading: Reading, lines_before: int = 0) -> None:
        csv.field_size_limit(_LONGEST_CELL)
        self.content, self.lines_before = _as_utf8(content, reading.encoding, lines_before), lines_before
        self._ignored = {number for number in grid.ignored_lines(reading) if number > lines_before}
        if self._ignored:
            self.content = b"\n".join(b"" if n in self._ignored else line for n, line in self._numbered())
        self.separator = "\t" if reading.separator in ("tab", "\\t") else reading.separator or self._sniff()
        if len(self.separator.encode()) != 1 or self.separator in '"\r\n':
            raise SettingError(f"separator must be one character, or 'tab'; not {self.separator!r}.")

    def lines(self, first: int = 1, strict: bool = False) -> Iterator[Line]:
        """The lines that are not blank, from line `first` on. This is slow, and serves to name places."""
        reader = csv.reader(self._stream(), delimiter=self.separator, strict=strict)
        number = self.lines_before + 1
        while True:
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                if self.lines_before + reader.line_num > number:
                    raise DataError(
                        f"the quotation mark on line {number} is never closed. Correct it."
                    ) from error
                cells = []
            if number >= first and (len(cells) > 1 or (cells and not cells[0].isspace())):
                yield Line(number, cells)
            number = self.lines_before + reader.line_num + 1

    def keep_blank_lines(self, first_line: int) -> None:
        """In a file of one column, a blank line among the rows is how a gap is written."""
        self.content = self.content.rstrip()
        self.content = b"\n".join(
            line if line.strip() or n < first_line or n in self._ignored else b'""'
            for n, line in self._numbered()
        )

    def columns(self, width: int, first_line: int, has_header: bool) -> list[Any]:
        first_row = next(islice(self.lines(first_line), has_header, None), None)
        if first_row is None:
            return [pa.nulls(0, pa.string())] * width
        start = sum(
            len(line.encode()) for line in islice(self._stream(), first_row.number - 1 - self.lines_before)
        )
        try:
            table = self._parse(memoryview(self.content)[start:], width)
        except pa.ArrowInvalid:
            self._refuse_ragged_lines(width, first_line)  # If there is none, Arrow met a line of spaces.
            lines, spaces = self.content[start:].splitlines(), " \t".replace(self.separator, "").encode()
            table = self._parse(b"\n".join(line for line in lines if line.strip(spaces)), width)
        if b'"' in self.content and self.content.count(b"\n", start) > table.num_rows:
            for _ in self.lines(strict=True):  # Arrow lets an open quotation swallow the lines after it.
                pass
        return list(table.columns)

    def _parse(self, rows: bytes | memoryview, width: int) -> Any:
        names = [str(j) for j in range(width)]
        block_bytes = max(_BLOCK_BYTES, min(4096 * width, 2**28))  # Each column of each block has a cost.
        body = pa.BufferOutputStream()  # Arrow's threads may outlive the call, so they get their own copy.
        body.write(rows)
        return arrow_csv.read_csv(
            body.getvalue(),
            arrow_csv.ReadOptions(column_names=names, block_size=block_bytes),
            arrow_csv.ParseOptions(delimiter=self.separator, newlines_in_values=b'"' in self.content),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )

    def _refuse_ragged_lines(self, width: int, first_line: int) -> None:
        for line in self.lines(first_line + 1):
            if len(line.cells) != width:
                raise DataError(
                    f"line {line.number} has {counted(len(line.cells), 'field')}, but line {first_line} has "
                    f"{width}. Correct it, or give skip_rows={line.number}. If line {first_line} is not the "
                    f"header, give header_row; if the separator is not {self.separator!r}, give separator."
                )

    def _numbered(self) -> Iterator[tuple[int, bytes]]:
        return enumerate(self.content.splitlines(), self.lines_before + 1)

    def _stream(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.content), "utf-8", newline="")

    def _sniff(self) -> str:
        filled = (line.rstrip("\r\n") for line in self._stream() if line.strip())
        header, *rows = list(islice(filled, grid.HEAD_LINES)) or [""]
        sample = "\n".join([header, *rows[: _SNIFFED_CHARACTERS // (len(header) + 1)]])
        candidates = "".join(sign for sign in _SEPARATORS if sign in header) or _SEPARATORS
        try:
            return candidates if len(candidates) == 1 else csv.Sniffer().sniff(sample, candidates).delimiter
        except csv.Error:  # One column, or too few regular lines to tell.
            return candidates[0]
