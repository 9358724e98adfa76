"""Writing new columns to a file, beside the user's own."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from weald.data.table import Table
from weald.runtime.atomic import replacing


def write_table(path: str | None, new: Mapping[str, Any], source: Table, keep: Sequence[str]) -> None:
    """Write the `keep` columns of `source`, then `new`. Without a path, write CSV to standard output."""
    import polars as pl

    frame = pl.DataFrame({name: source.raw(name) for name in keep} | dict(new))
    if path is None:
        frame.write_csv(sys.stdout)
        return
    with replacing(path) as temporary:
        (frame.write_parquet if temporary.suffix == ".parquet" else frame.write_csv)(temporary)
