"""One column of the user's data, whichever library held it."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from weald.arrays import Bools, Floats
from weald.errors import DataError
from weald.settings.base import Label

Kind = Literal["number", "date", "category", "ordered"]

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass(frozen=True)
class Column:
    """Numbers keep their type, with NaN for a gap. A date is seconds since 1970.

    The values of a category, ordered or not, are positions in `levels`, with -1 for a gap.
    """

    name: str
    kind: Kind
    values: NDArray[Any]
    levels: list[Label] = field(default_factory=list)

    @property
    def has_levels(self) -> bool:
        return self.kind in ("category", "ordered")

    def is_missing(self) -> Bools:
        return self.values < 0 if self.has_levels else np.isnan(self.values)

    def as_floats(self, role: str) -> Floats:
        """The values of a column that serves as `role`, which needs numbers."""
        if not self.has_levels:
            return self.values.astype(np.float64, copy=False)
        words = [level for level in self.levels if isinstance(level, str)]
        if words:
            raise DataError(f"{self.name!r} ({role}) must hold numbers, but has text such as {words[0]!r}.")
        return np.array([*self.levels, np.nan], np.float64)[self.values]

    def as_category(self) -> "Column":
        """The same column with a level for each distinct value."""
        if self.has_levels:
            return Column(self.name, "category", self.values, self.levels)
        missing = self.is_missing()
        distinct = np.unique(self.values[~missing])
        positions = np.where(missing, -1, np.searchsorted(distinct, self.values))
        return Column(self.name, "category", positions, distinct.tolist())


def to_column(name: str, values: Any) -> Column:
    """A NumPy array, a list, or a pandas, polars or Arrow column, as a `Column`."""
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return Column(name, "number", np.asarray(values))
    if hasattr(values, "to_arrow"):
        return _from_arrow(name, values.to_arrow())
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _from_arrow(name, values)
    try:
        return _from_arrow(name, pa.array(values, from_pandas=True))
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(
            f"{name!r} must hold numbers, text or dates, and only one of them: {error}"
        ) from error


def _from_arrow(name: str, array: Any) -> Column:
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _from_dictionary(name, array)
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return _from_dictionary(name, array.dictionary_encode())
    if pa.types.is_date(kind):
        return _from_arrow(name, array.cast(pa.timestamp("ms")))
    if pa.types.is_timestamp(kind):
        return Column(name, "date", _numbers(array.cast(pa.int64())) / _TICKS_PER_SECOND[kind.unit])
    if pa.types.is_duration(kind):
        return Column(name, "number", _numbers(array.cast(pa.int64())) / _TICKS_PER_SECOND[kind.unit])
    if pa.types.is_boolean(kind) and array.null_count:
        return _from_dictionary(name, array.dictionary_encode())
    if pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return _from_arrow(name, array.cast(pa.float64()))
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return Column(name, "number", _numbers(array))
    raise DataError(f"{name!r} holds {kind} values. Convert it to numbers, text or dates, or exclude it.")


def _from_dictionary(name: str, array: Any) -> Column:
    kind: Kind = "ordered" if array.type.ordered else "category"
    if isinstance(array, pa.ChunkedArray):
        array = array.unify_dictionaries().combine_chunks()
    levels = [level if isinstance(level, Label) else str(level) for level in array.dictionary.to_pylist()]
    positions = np.nan_to_num(_numbers(array.indices), nan=-1).astype(np.int32)
    return Column(name, kind, positions, levels)


def _numbers(array: Any) -> NDArray[Any]:
    return np.asarray(array.to_numpy(zero_copy_only=False))
