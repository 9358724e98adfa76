"""Dates that are written as text."""

import contextlib
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weald.arrays import Floats
from weald.data import arrow
from weald.data.columns import from_arrow

_ISO_TYPES = (pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.timestamp("ns"), pa.timestamp("ns", "UTC"))
_DAY_AND_MONTH = ("%d/%m/", "%m/%d/", "%d-%m-", "%m-%d-", "%d %b ", "%d-%b-", "%d%b", "%b %d, ", "%b %d ")
_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y"),
    *(start + year for year in ("%Y", "%y") for start in _DAY_AND_MONTH),
)
_TIMES = ("", " %H:%M", " %H:%M:%S", "T%H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_LOOKS_LIKE_A_DATE = re.compile(r"\d+[-/.]\d+[-/.]\d+|\d+[ -]?[a-z]{3,9}[ -]?\d+|[a-z]{3,9} \d+,? \d+", re.I)
_LATE_DAY_FIELDS = {"%d": "(?:29|30|31)", "%Y": r"\d{4}", "%b": "[a-z]+", "%B": "[a-z]+", "%p": "[ap]m"}
_TRIAL_TEXTS = 32
_YEAR_1000 = np.datetime64("1000-01-01", "s").astype(np.int64)


def read_iso_dates(texts: arrow.Array) -> Floats | None:
    """Seconds since 1970, if every text is in the form 2024-01-31, with or without a time and a zone."""
    for kind in _ISO_TYPES:
        with contextlib.suppress(pa.ArrowInvalid):
            texts[:_TRIAL_TEXTS].cast(kind)
            return from_arrow("", texts.cast(kind)).values
    return None


def best_readings(texts: arrow.Array, given_format: str | None) -> dict[str, Floats]:
    """The formats that fit the most texts, and the seconds that each gives, or NaN. Usually one, or none."""
    trial = texts[:_TRIAL_TEXTS]
    if given_format and not np.isnan(_read(trial, given_format)).all():
        return {given_format: _read(texts, given_format)}
    if not any(text and _LOOKS_LIKE_A_DATE.match(text) for text in trial.to_pylist()):
        return {}
    readings = {form: _read(texts, form) for form in _FORMATS if not np.isnan(_read(trial, form)).all()}
    fewest_misses = min((np.isnan(seconds).sum() for seconds in readings.values()), default=0)
    return {form: seconds for form, seconds in readings.items() if np.isnan(seconds).sum() == fewest_misses}


def _read(texts: arrow.Array, form: str) -> Floats:
    seconds = np.full(len(texts), np.nan)
    for time in _TIMES:
        rows = np.flatnonzero(np.isnan(seconds))
        seconds[rows] = _read_exactly(texts.take(arrow.from_numpy(rows)), form + time)
    return seconds


def _read_exactly(texts: arrow.Array, form: str) -> Floats:
    """Arrow's parser would take 24 for a year of four digits, and roll 30 February over into March."""
    moments = pc.strptime(texts, form, "s", error_is_null=True)
    seconds = from_arrow("", moments).values
    seconds[seconds < _YEAR_1000] = np.nan
    if "%d" in form and not np.isnan(seconds).all():
        day_past_28 = re.sub(
            "%[a-zA-Z]", lambda field: _LATE_DAY_FIELDS.get(field[0], r"\d{1,2}"), re.escape(form)
        )
        is_early_in_a_month = from_arrow("", pc.day(moments)).values <= 3
        seconds[is_early_in_a_month & arrow.matches(texts, day_past_28)] = np.nan
    return seconds
