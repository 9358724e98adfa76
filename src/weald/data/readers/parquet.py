"""Parquet files and folders of them, read whole or a run of rows at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import parquet

from weald.data import arrow
from weald.errors import DataError, listed

CELLS_PER_STRETCH = 2**23

_SUFFIXES = (".parquet", ".pq", ".parq", "")
_ROW_LABELS = ("__null_dask_index__", "__index_level_0__")
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"
_BUFFER_BYTES = 2**20


@dataclass(frozen=True)
class Stretch:
    """Some row groups of one file. `keys` are the columns that its folders' names give, as in year=2020."""

    path: Path
    row_groups: list[int]
    n_rows: int
    schema: Any
    keys: dict[str, str | None]

    def batches(self, names: Sequence[str], n_rows: int) -> Iterator[Any]:
        """Arrow tables of at most `n_rows` rows, since one row group may be the whole file."""
        schema = pa.schema(map(self.schema.field, names))
        stored = [name for name in names if name not in self.keys]
        try:
            with parquet.ParquetFile(self.path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
                for batch in file.iter_batches(n_rows, self.row_groups, stored):
                    columns = [
                        batch[name] if name in stored else self._key(name, len(batch)) for name in names
                    ]
                    yield pa.Table.from_arrays(columns, names=list(names)).cast(schema)
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"Cannot read {str(self.path)!r}: {error}") from error

    def read(self, names: Sequence[str]) -> Any:
        empty = pa.Table.from_batches([], pa.schema(map(self.schema.field, names)))
        return pa.concat_tables([empty, *self.batches(names, max(1, self.n_rows))])

    def _key(self, name: str, n_rows: int) -> arrow.Array:
        return pa.repeat(arrow.from_texts([self.keys[name]])[0], n_rows)


def read_parquet(path: Path) -> Any:
    if path.is_dir():
        return pa.concat_tables(stretch.read(stretch.schema.names) for stretch in list_stretches(path))
    try:
        with parquet.ParquetFile(path) as file:
            return file.read()
    except OSError as error:  # Arrow's word for a damaged page.
        raise DataError(str(error)) from error


def list_stretches(path: Path) -> list[Stretch]:
    """At least one stretch. Only the files' footers are read."""
    files = _files_in(path) if path.is_dir() else [path]
    footers = [_footer(file) for file in files]
    keys = [_folder_keys(file.relative_to(path)) for file in files]
    schema = _common_schema(files, footers, keys)
    if path.is_dir():
        schema = pa.schema(field for field in schema if field.name not in _ROW_LABELS)
    stretches = []
    for file, footer, own_keys in zip(files, footers, keys, strict=True):
        groups, n_rows = list[int](), 0
        for group in range(footer.num_row_groups):
            groups.append(group)
            n_rows += footer.row_group(group).num_rows
            if n_rows * len(schema) >= CELLS_PER_STRETCH or group == footer.num_row_groups - 1:
                stretches.append(Stretch(file.resolve(), groups, n_rows, schema, own_keys))
                groups, n_rows = [], 0
    return stretches or [Stretch(files[0].resolve(), [], 0, schema, keys[0])]


def _files_in(folder: Path) -> list[Path]:
    """In the order of their names, with part.2 before part.10. Names that begin with _ or . are not data."""
    files = [
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in _SUFFIXES
        and file.is_file()
        and not any(part.startswith(("_", ".")) for part in file.relative_to(folder).parts)
    ]
    if not files:
        raise DataError("it is a folder with no Parquet files. Give a file.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.as_posix()))


def _footer(file: Path) -> Any:
    try:
        return parquet.read_metadata(file)
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{file.name!r} is damaged, or is not Parquet. {error}") from error


def _folder_keys(file: Path) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in file.parts[:-1] if "=" in folder)
    return {unquote(name): None if value == _NO_KEY else unquote(value) for name, value in pairs}


def _common_schema(files: list[Path], footers: list[Any], keys: list[dict[str, str | None]]) -> Any:
    """Types that hold every file's values. A folder key is a number if all are plain whole ones."""
    schemas = [footer.schema.to_arrow_schema() for footer in footers]
    names = [{*schema.names, *own} - {*_ROW_LABELS} for schema, own in zip(schemas, keys, strict=True)]
    for file, own_names in zip(files, names, strict=True):
        if differing := sorted(own_names ^ names[0]):
            raise DataError(f"only one of {files[0].name!r} and {file.name!r} has {listed(differing)}.")
    schema = pa.unify_schemas(schemas, promote_options="permissive") if len(files) > 1 else schemas[0]
    for name in keys[0]:
        if name not in schema.names:
            are_whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", own[name] or "0") for own in keys)
            schema = schema.append(pa.field(name, pa.int64() if are_whole else pa.large_string()))
    return schema
