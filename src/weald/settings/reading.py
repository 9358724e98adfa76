"""Settings that say how to read a file."""

from dataclasses import dataclass
from typing import Annotated

from weald.settings.base import About, Settings


@dataclass(kw_only=True, eq=False, repr=False)
class Reading(Settings):
    encoding: Annotated[
        str | None, About("The text encoding of the file, such as cp1252. Default: UTF-8.")
    ] = None
