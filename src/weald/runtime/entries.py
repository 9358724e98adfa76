"""Calling a kernel where even Numba's look at the types of the arguments takes too long."""

from collections.abc import Callable
from typing import Any, cast

import numba


def entry_for(kernel: Any, *examples: Any) -> Callable[..., Any]:
    """The kernel for arguments of the same types and layouts as the `examples`. Nothing checks them."""
    return cast(Callable[..., Any], kernel.compile(tuple(map(numba.typeof, examples))))
