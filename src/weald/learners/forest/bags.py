"""The rows that each tree is given. They follow from the seed, so they are drawn again and never stored."""

from dataclasses import dataclass

import numpy as np

from weald.arrays import Floats
from weald.runtime.hashing import mix
from weald.runtime.kernel import kernel


@dataclass(frozen=True)
class Bags:
    """Each tree draws `n_draws` of `n_rows`."""

    n_rows: int
    n_draws: int
    with_replacement: bool
    seed: int

    @property
    def leave_rows_out(self) -> bool:
        return self.n_rows > 1 and (self.with_replacement or self.n_draws < self.n_rows)

    def draw(self, tree: int) -> tuple[Floats, int]:
        """How often a tree has each row, and the seed of its other random choices."""
        counts = np.zeros(self.n_rows)
        return counts, _draw(self.seed, tree, self.n_draws, self.with_replacement, counts)


@kernel
def _draw(seed: int, tree: int, n_draws: int, with_replacement: bool, counts: Floats) -> int:
    seed, n_rows = mix(mix(seed, 0), tree), len(counts)
    for draw in range(n_draws):
        last = n_rows - 1 if with_replacement else n_rows - n_draws + draw  # Floyd's algorithm.
        row = np.uint64(int((mix(seed, draw) & (2**53 - 1)) * 2.0**-53 * (last + 1)))
        counts[row if with_replacement or not counts[row] else np.uint64(last)] += 1
    return mix(seed, n_draws)
