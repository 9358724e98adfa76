"""The errors and warnings that weald raises on purpose. Each message names a cause and a remedy."""

import difflib
import inspect
import warnings
from collections.abc import Iterable


class WealdError(ValueError):
    """Something that the user can put right. The command line prints it without a traceback."""


class SettingError(WealdError):
    """A setting has a value that cannot be used."""


class DataError(WealdError):
    """A table, column or cell cannot be used."""


class ModelFileError(WealdError):
    """A model file is damaged, or is not one."""


class WealdWarning(UserWarning):
    """The result stands, but deserves a second look."""


def warn(message: str) -> None:
    """Issue a `WealdWarning` that points at the line of the user's own code."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "weald":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, WealdWarning, stacklevel=level)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the known word nearest to `word`; or nothing."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """'1 row', '1,200 rows'."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(items: Iterable[object], most: int = 5) -> str:
    """The first few items, quoted, and how many more there are."""
    quoted = [repr(item) for item in items]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more
