"""Finding a file, and choosing its reader by its suffix."""

import gzip
import sys
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from weald.data.readers.delimited import read_delimited
from weald.data.readers.statistical import STATISTICAL_SUFFIXES, read_statistical
from weald.data.readers.workbook import WORKBOOK_SUFFIXES, read_workbook
from weald.data.source import Source
from weald.errors import DataError, suggestion
from weald.settings.reading import Reading

_EXAMPLES = Path(__file__).parents[1] / "examples"


def read_file(name: str, reading: Reading) -> tuple[Any, Source]:
    """The Arrow table in a file, on standard input ("-"), or among the examples."""
    path = None if name == "-" else _find(name)
    try:
        table, source = _read(path, reading) if path else read_delimited(sys.stdin.buffer.read(), reading)
    except (DataError, pa.ArrowException, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise DataError(f"Cannot read {'standard input' if path is None else repr(name)}: {error}") from error
    return table, replace(source, name=Path(name).name if path else "standard input")


def _read(path: Path, reading: Reading) -> tuple[Any, Source]:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return _read_parquet(path), Source(reading)
    if suffix in WORKBOOK_SUFFIXES:
        return read_workbook(path, reading)
    if suffix in STATISTICAL_SUFFIXES:
        return read_statistical(path, reading)
    return read_delimited(
        gzip.decompress(path.read_bytes()) if suffix == ".gz" else path.read_bytes(), reading
    )


def _read_parquet(path: Path) -> Any:
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            return file.read()
    except OSError as error:  # Arrow's word for a damaged page.
        raise DataError(str(error)) from error


def _find(name: str) -> Path:
    if name.startswith("example:"):
        example, known = name.removeprefix("example:"), sorted(path.stem for path in _EXAMPLES.glob("*.csv"))
        if example not in known:
            raise DataError(
                f"The examples are {', '.join(known)}; not {example!r}.{suggestion(example, known)}"
            )
        return _EXAMPLES / f"{example}.csv"
    path = Path(name).expanduser()
    if path.is_dir():
        raise DataError(f"{name!r} is a folder. Give a file.")
    if not path.exists():
        neighbours = [neighbour.name for neighbour in path.parent.glob("*")]
        raise DataError(f"There is no file {name!r}.{suggestion(path.name, neighbours)}")
    return path
