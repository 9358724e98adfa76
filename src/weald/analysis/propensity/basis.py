"""The columns of the outcome regression: the terms, and the bends and products of the leading ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from weald.analysis.propensity.balance import Group
from weald.analysis.propensity.blocks import Block
from weald.analysis.propensity.terms import EVERYONE, Terms, add_up
from weald.arrays import Floats, Ints
from weald.runtime.threads import checkpoint

_MOST_LINEAR = 250
_MOST_LEADING = 12
_KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)
_FURTHEST = 4.0  # In SDs. Beyond it, products and bends stay level, or one outlier would decide them.
_SAMPLE = 20_000


@dataclass(frozen=True)
class Basis:
    """The `linear` terms, standardised, of which the first `n_leading` lead; then `products` and `bends`."""

    linear: Ints
    means: Floats
    sds: Floats
    products: list[tuple[int, int]] = field(default_factory=list)
    bends: list[tuple[int, float]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.linear) + len(self.products) + len(self.bends)

    @property
    def n_leading(self) -> int:
        return min(len(self.linear), _MOST_LEADING)

    def columns(self, block: Block, row_sets: Sequence[Ints], n_spare: int = 0) -> Iterator[Floats]:
        """(columns, rows) for each set of the block's rows, with `n_spare` more for the caller to fill."""
        n_linear, first_bend = len(self.linear), len(self) - len(self.bends)
        for values in block.values(self.linear, row_sets):
            checkpoint()
            columns = np.empty((len(self) + n_spare, values.shape[1]))
            np.multiply(values - self.means[:, None], 1 / self.sds[:, None], out=columns[:n_linear])
            leading = columns[: self.n_leading].clip(-_FURTHEST, _FURTHEST)
            for place, (a, b) in enumerate(self.products, n_linear):
                np.multiply(leading[a], leading[b], out=columns[place])
            for place, (j, knot) in enumerate(self.bends, first_bend):
                np.subtract(leading[j], knot, out=columns[place])
            np.abs(columns[first_bend : len(self)], out=columns[first_bend : len(self)])
            yield columns


def choose_basis(terms: Terms, guides: Floats) -> Basis:
    """Terms are ranked by how much they have to do with the `guides`, (rows, guides), which have mean 0."""
    everyone = Group(terms, terms.unweighted.of(EVERYONE))
    ranked = _rank(terms, everyone.sds, guides)[:_MOST_LINEAR]
    basis = Basis(ranked, everyone.means[ranked], everyone.sds[ranked])
    leading = Basis(ranked[:_MOST_LEADING], basis.means[:_MOST_LEADING], basis.sds[:_MOST_LEADING])
    sample = np.hstack(terms.blocks.map(partial(_sorted_sample, leading, -(-len(guides) // _SAMPLE))))

    column, is_number = terms.column[ranked], [terms.terms[j].kind in ("number", "date") for j in ranked]
    products = [
        (a, b)
        for a in range(basis.n_leading)
        for b in range(a + 1)
        if column[a] != column[b] or (a == b and is_number[a])
    ]
    bends = [
        (j, knot)
        for j, values in enumerate(sample)
        if is_number[j]
        for knot in np.unique(np.quantile(values, _KNOTS, method="lower")).tolist()
        if values.min() < knot < values.max()
    ]
    return replace(basis, products=products, bends=bends)


def _rank(terms: Terms, sds: Floats, guides: Floats) -> Ints:
    """The terms that vary, most relevant first. A number's square can make it relevant too."""
    sizes = np.sqrt(np.mean(guides**2, axis=0))
    shares = terms.blocks.map(_relevant_sums, terms.cut(guides / np.where(sizes > 0, sizes, 1)))
    linear, squares, fourth_powers = map(add_up, zip(*shares, strict=True))
    with np.errstate(divide="ignore", invalid="ignore"):
        relevance = ((linear / sds) ** 2).sum(axis=0)
        relevance[: terms.n_numbers] += (squares**2).sum(axis=0) * len(guides) / fourth_powers
    varying = np.flatnonzero(sds > 0)
    return varying[np.argsort(-relevance[varying], kind="stable")]


def _relevant_sums(block: Block, guides: Floats) -> tuple[Floats, Floats, Floats]:
    groups, n_numbers = np.ascontiguousarray(guides.T), len(block.numbers)
    fourth_powers = block.sums(np.ones((1, len(block))), 4)[0, :n_numbers]
    return block.sums(groups)[:, :-1], block.sums(groups, 2)[:, :n_numbers], fourth_powers


def _sorted_sample(leading: Basis, stride: int, block: Block) -> Floats:
    (columns,) = leading.columns(block, [np.arange(0, len(block), stride)])
    return np.sort(columns.clip(-_FURTHEST, _FURTHEST))
