"""The columns of the outcome regression: the terms, and the bends and products of the leading ones."""

import numpy as np

from weald.analysis.propensity.terms import Terms
from weald.arrays import Floats, Ints
from weald.runtime.threads import blocks

_MOST_LINEAR = 250
_MOST_LEADING = 12
_KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)
_FURTHEST = 4.0  # In SDs. Beyond it, products and bends stay level, or one outlier would decide them.
_SAMPLE = 20_000
_ROWS_PER_BLOCK = 4096


class Basis:
    """Standardised columns, made a block of rows at a time. The first `n_leading` are the leading terms.

    Terms are ranked by how much they have to do with the `guides`, which have mean 0.
    """

    def __init__(self, terms: Terms, guides: list[Floats]) -> None:
        self._terms, n_rows = terms, len(terms.predictors)
        everyone = np.ones(n_rows)
        self._means, self._sds = terms.means(everyone), terms.sds(everyone)
        ranked = self._rank(guides)[:_MOST_LINEAR]
        self._linear, self.n_linear, self.n_leading = ranked, len(ranked), min(len(ranked), _MOST_LEADING)
        self.blocks = blocks(n_rows, _ROWS_PER_BLOCK)

        sample = slice(None, None, -(-n_rows // _SAMPLE))
        leading = self._linear_columns(sample)[: self.n_leading].clip(-_FURTHEST, _FURTHEST)
        column, is_number = terms.column[ranked], [terms.terms[j].kind in ("number", "date") for j in ranked]
        self._products = [
            (a, b)
            for a in range(self.n_leading)
            for b in range(a + 1)
            if column[a] != column[b] or (a == b and is_number[a])
        ]
        self._bends = [
            (j, knot)
            for j, values in enumerate(leading)
            if is_number[j]
            for knot in np.unique(np.quantile(values, _KNOTS, method="lower"))
            if values.min() < knot < values.max()
        ]
        columns = self._columns(sample)
        self._centres, spreads = columns.mean(axis=1, keepdims=True), columns.std(axis=1, keepdims=True)
        self._scales = 1 / np.where(spreads > 1e-8, spreads, np.inf)

    def __len__(self) -> int:
        return len(self._centres)

    def columns(self, rows: slice) -> Floats:
        """(columns, rows)."""
        columns = self._columns(rows)
        columns -= self._centres
        columns *= self._scales
        return columns

    def _rank(self, guides: list[Floats]) -> Ints:
        """The terms that vary, most relevant first. A number's square can make it relevant too."""
        terms, varying = self._terms, np.flatnonzero(self._sds > 0)
        relevance = np.zeros(len(terms))
        for guide in guides:
            size = np.sqrt(np.mean(guide**2)) or 1.0
            linear = terms.sums(guide)[0][varying] / self._sds[varying]
            relevance[varying] += (linear / size) ** 2
            squares = np.einsum("i,ij,ij->j", guide, terms.numbers, terms.numbers)
            kurtosis = np.einsum("ij,ij,ij,ij->j", *[terms.numbers] * 4) / len(guide)
            relevance[: terms.n_numbers] += (squares / size) ** 2 / np.maximum(kurtosis, 1)
        return varying[np.argsort(-relevance[varying], kind="stable")]

    def _linear_columns(self, rows: slice) -> Floats:
        chosen = self._linear
        return (self._terms.values(chosen, rows) - self._means[chosen, None]) / self._sds[chosen, None]

    def _columns(self, rows: slice) -> Floats:
        linear = self._linear_columns(rows)
        leading = linear[: self.n_leading].clip(-_FURTHEST, _FURTHEST)
        columns = np.empty((len(linear) + len(self._products) + len(self._bends), linear.shape[1]))
        columns[: len(linear)] = linear
        rest = iter(columns[len(linear) :])
        for a, b in self._products:
            np.multiply(leading[a], leading[b], out=next(rest))
        for j, knot in self._bends:
            np.abs(leading[j] - knot, out=next(rest))
        return columns
