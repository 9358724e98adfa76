"""Keeping NumPy's linear algebra on the calling thread.

BLAS's own threads ignore `n_jobs`, make the last digits depend on the number of cores, and wait for each
other by spinning: on a busy machine, that made the products of a logistic regression 200 times slower.
"""

import contextlib
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_lock = threading.Lock()
_restore = contextlib.ExitStack()
_n_users = 0


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """The limit belongs to the whole process, so it is lifted when the last thread leaves."""
    global _n_users
    with _lock:
        if _n_users == 0:
            _restore.enter_context(_controller().limit(limits=1, user_api="blas"))
        _n_users += 1
    try:
        yield
    finally:
        with _lock:
            _n_users -= 1
            if _n_users == 0:
                _restore.close()


def dot(first: ArrayLike, second: ArrayLike) -> float:
    """The inner product of two vectors, without BLAS."""
    return float(np.einsum("i,i", np.asarray(first), np.asarray(second)))


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
