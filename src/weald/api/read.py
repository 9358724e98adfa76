"""`weald.read`."""

import inspect
from typing import Any

import polars as pl

from weald.data.table import to_table
from weald.data.writers import typed_series
from weald.runtime.atomic import PathLike
from weald.settings.base import describe
from weald.settings.reading import Reading


def read(path: PathLike, **reading: Any) -> pl.DataFrame:
    """Read a data file as a fit would, into a polars frame that any later call can take.

    Value labels are applied. A column that is numbers or dates but for a few cells stays text, and a fit that
    uses it names those cells.

    Parameters
    ----------
    path : str or path
        A CSV, TSV, Parquet, Excel, Stata, SPSS or SAS file; "-" for standard input; or "example:NAME".
    {settings}

    Examples
    --------
    >>> import weald
    >>> weald.read("example:penguins").shape
    (344, 8)
    """
    table = to_table(path, Reading.from_keywords(reading))
    return pl.DataFrame([typed_series(table, name) for name in table.names])


read.__doc__ = (inspect.getdoc(read) or "").replace("{settings}", describe(Reading))
