"""Files, read into Arrow tables. Arrow's readers, unlike polars', also work in a forked process."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from weald.errors import DataError, suggestion
from weald.settings.reading import Reading

_EXAMPLES = Path(__file__).parent / "examples"


def read_file(source: str, reading: Reading) -> Any:
    path = (
        _example(source.removeprefix("example:"))
        if source.startswith("example:")
        else Path(source).expanduser()
    )
    if not path.is_file():
        raise DataError(f"There is no file {source!r}.")
    try:
        if path.suffix.lower() == ".parquet":
            from pyarrow import parquet

            return parquet.ParquetFile(path).read()
        from pyarrow import csv

        return csv.read_csv(
            path,
            csv.ReadOptions(encoding=reading.encoding or "utf8"),
            convert_options=csv.ConvertOptions(null_values=[""], strings_can_be_null=True),
        )
    except pa.ArrowException as error:
        raise DataError(f"Cannot read {source!r}: {error}") from error


def _example(name: str) -> Path:
    known = sorted(path.stem for path in _EXAMPLES.glob("*.csv"))
    if name not in known:
        raise DataError(f"The examples are {', '.join(known)}; not {name!r}.{suggestion(name, known)}")
    return _EXAMPLES / f"{name}.csv"
