"""The user's table, whichever library or file held it."""

import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from weald.data.columns import Column, to_column
from weald.data.readers import read_file
from weald.errors import DataError, listed, suggestion
from weald.settings.reading import Reading

Data = Any
"""A path, `"example:NAME"`, a pandas, polars or Arrow table, a dict of columns, or a 2-D array."""

Library = Literal["polars", "pandas", "pyarrow"]


@dataclass(frozen=True)
class Table:
    """Named columns, converted when asked for.

    An array's columns are called x0, x1, ... and are matched by position. `matrix` is the array itself, when
    it holds floats that can be used without a copy.
    """

    names: list[str]
    n_rows: int
    fetch: Callable[[int], Any]
    library: Library = "polars"
    has_names: bool = True
    matrix: Any = None

    def raw(self, name: str) -> Any:
        """A column as the user's library holds it."""
        return self.fetch(self.names.index(self.find(name)))

    def column(self, name: str) -> Column:
        return to_column(self.find(name), self.raw(name))

    def find(self, name: str) -> str:
        """The table's own spelling of a column's name."""
        if name not in self.names:
            hint = suggestion(name, self.names) or f" The columns are {listed(self.names, 12)}."
            raise DataError(f"There is no column {name!r}.{hint}")
        return name

    def role(self, value: Any, role: str) -> Column:
        """The column that a role names, or the values that were given in place of a name."""
        if isinstance(value, str):
            return self.column(value)
        if np.ndim(value) == 2 and np.shape(value)[1] == 1:
            value = np.asarray(value)[:, 0]
        if np.shape(value) != (self.n_rows,):
            raise DataError(
                f"{role} must be a column's name or one value for each of the {self.n_rows:,} rows, "
                f"but has shape {np.shape(value)}."
            )
        name = getattr(value, "name", None)
        return to_column(name if name and isinstance(name, str) else role, value)


def to_table(data: Data, reading: Reading | None = None) -> Table:
    table = _wrap(data, reading or Reading())
    repeated = [name for name, count in Counter(table.names).items() if count > 1]
    if repeated:
        raise DataError(f"More than one column is called {listed(repeated)}. Give each its own name.")
    return table


def make_frame(columns: Mapping[str, Any], library: Library) -> Any:
    """A table of results, in the library that the user works with."""
    if library == "pandas":
        import pandas

        return pandas.DataFrame(columns)
    import polars

    frame = polars.DataFrame(dict(columns), strict=False)
    return frame.to_arrow() if library == "pyarrow" else frame


def _wrap(data: Data, reading: Reading) -> Table:
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        read = read_file(os.fspath(data), reading)
        return Table(read.column_names, read.num_rows, read.column)
    if hasattr(data, "column_names"):
        return Table(data.column_names, data.num_rows, data.column, "pyarrow")
    if hasattr(data, "to_series") and hasattr(data, "columns"):
        return Table(data.columns, data.height, data.to_series)
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return Table([str(name) for name in data.columns], len(data), lambda j: data.iloc[:, j], "pandas")
    return _from_dict(data) if isinstance(data, Mapping) else _from_array(data)


def _from_dict(data: Mapping[Any, Any]) -> Table:
    columns = [values if np.ndim(values) else [values] for values in data.values()]
    lengths = {len(values) for values in columns}
    if len(lengths) != 1:
        raise DataError(f"The columns must have one length, but have {sorted(lengths)}.")
    return Table([str(name) for name in data], lengths.pop(), columns.__getitem__)


def _from_array(data: Any) -> Table:
    array = np.asarray(data)
    if array.dtype.kind == "U" and not isinstance(data, np.ndarray):
        array = np.asarray(data, dtype=object)  # Rows that mix text and numbers keep their numbers.
    if array.ndim != 2:
        raise DataError(
            f"The data must be a path, a table or a 2-D array, not a {type(data).__name__} of shape "
            f"{array.shape}. Reshape your data: reshape(-1, 1) makes one column, reshape(1, -1) one row."
        )
    names = [f"x{j}" for j in range(array.shape[1])]
    matrix = array if array.dtype in (np.float32, np.float64) else None
    return Table(names, len(array), lambda j: array[:, j], has_names=False, matrix=matrix)
