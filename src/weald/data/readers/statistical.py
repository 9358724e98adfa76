"""Stata, SPSS and SAS files. Extended and user-defined missing values are gaps."""

import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from weald.data import arrow
from weald.data.columns import EXACT_INTEGERS
from weald.data.source import Source
from weald.errors import DataError
from weald.settings.reading import Reading

STATISTICAL_SUFFIXES = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


def read_statistical(path: Path, reading: Reading) -> tuple[Any, Source]:
    import pyreadstat

    read = getattr(pyreadstat, STATISTICAL_SUFFIXES[path.suffix.lower()])
    try:
        columns, about = read(str(path), encoding=reading.encoding, output_format="dict")
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        is_about_text = isinstance(error, UnicodeError) or any(
            word in str(error) for word in ("encod", "charac")
        )
        remedy = " Give the file's encoding, such as encoding='cp1252'." if is_about_text else ""
        raise DataError(f"{str(error).rstrip('.')}.{remedy}") from error
    names = list(columns)
    table = pa.Table.from_arrays([_to_array(columns.pop(name)) for name in names], names)
    descriptions = {name: text for name, text in about.column_names_to_labels.items() if text}
    return table, Source(reading, value_labels=about.variable_value_labels, descriptions=descriptions)


def _to_array(values: Any) -> arrow.Array:
    first = next((value for value in values if value is not None), None)
    if isinstance(first, str):
        return arrow.from_texts([text or None for text in values])
    if isinstance(first, datetime.date | datetime.time):
        return pa.array(values)
    numbers = np.array(values, np.float64)
    gaps = np.isnan(numbers)
    numbers[gaps] = 0
    # SPSS and SAS store every number as a float, yet a code or a class should print as 1, not 1.0.
    are_whole = np.all((np.floor(numbers) == numbers) & (np.abs(numbers) < EXACT_INTEGERS))
    return arrow.from_numpy(numbers.astype(np.int64) if are_whole else numbers, gaps)
