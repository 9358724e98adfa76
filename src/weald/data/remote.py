"""Work on a value for each row, written once for arrays in this process and for rows on a cluster.

On a cluster the outcome, weights, masks and scores are *remote*: each stands for an array whose pieces stay
on the workers. Elementwise NumPy works on it, as do `len`, `min`, `max`, `any`, `all`, `np.count_nonzero` and
indexing by `np.flatnonzero(mask)`. Other work goes through the functions here, and nothing else can bring
the rows to this process. With no remote argument there is one piece, and each of them just calls `work`.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

Result = TypeVar("Result")


class Remote:
    """A value that stays with the workers of its `store`, which is a `cluster.store.Store`."""

    store: Any


def is_remote(value: object) -> bool:
    return isinstance(value, Remote)


def piecewise(work: Callable[..., Result], *arguments: Any) -> Result:
    """`work` gives a value for each row of a piece. On a cluster it is done afresh at each use."""
    store = _store_of(arguments)
    return cast(Result, store.piecewise(work, arguments)) if store else work(*arguments)


def each_piece(work: Callable[..., Result], *arguments: Any) -> list[Result]:
    """The result of `work` for each piece that has rows. They come to this process, so must be small."""
    store = _store_of(arguments)
    return list(store.piecewise(work, arguments).fetch()) if store else [work(*arguments)]


def joined(work: Callable[..., Result], *arguments: Any) -> Result:
    """`work` on all the rows at once, for which one worker gathers them. The result stays there."""
    store = _store_of(arguments)
    return cast(Result, store.joined(work, arguments)) if store else work(*arguments)


def together(work: Callable[..., Result], *arguments: Any) -> Result:
    """As `joined`, but the result comes to this process."""
    result: Any = joined(work, *arguments)
    return cast(Result, result.fetch() if is_remote(result) else result)


def across(like: Any, work: Callable[..., Result], *arguments: Any) -> Result:
    """As `joined`, for `work` that gives a value for each row. They are then divided as `like` is."""
    if not is_remote(like):
        return work(*arguments)
    return cast(Result, like.store.divided(like.store.joined(work, arguments), like))


def kept(values: Result) -> Result:
    """The same values, worked out only once for all the uses that are to come."""
    return cast(Result, values.store.kept(values)) if isinstance(values, Remote) else values


def _store_of(arguments: tuple[Any, ...]) -> Any:
    return next((argument.store for argument in arguments if isinstance(argument, Remote)), None)
