"""The first part of the outcome model: a sparse ridge regression for each fold, from sums of products.

The arms share every column of the basis. Each arm also has its own intercept, and its own departures from
the shared slopes of the leading terms.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from weald.analysis.propensity.basis import Basis, choose_basis
from weald.analysis.propensity.blocks import Block
from weald.analysis.propensity.terms import Terms, add_up
from weald.arrays import Floats, Ints
from weald.runtime.blas import serial_blas
from weald.runtime.threads import blocks, in_parallel

_REWEIGHTINGS = 6
_SHARED_PRIOR = 0.03
_INTERCEPT, _LINEAR, _CURVED, _BY_ARM = range(4)
_ROWS_AT_ONCE = 2048
_COLUMNS_WORTH_THREADS = 100


@dataclass(frozen=True)
class _Columns:
    """The basis, then each arm's intercept and leading terms. The sums of products have y after those."""

    basis: Basis
    n_arms: int
    n_folds: int

    @property
    def kinds(self) -> Ints:
        shared = [_LINEAR] * len(self.basis.linear) + [_CURVED] * (len(self.basis) - len(self.basis.linear))
        return np.array(shared + ([_INTERCEPT] + [_BY_ARM] * self.basis.n_leading) * self.n_arms)

    @serial_blas()
    def moments(self, block: Block, y: Floats, folds: Ints) -> Floats:
        """Each fold's weighted sums of products.

        In one arm's rows, its own columns are 1 and copies of shared ones, and those of other arms are 0. So
        only the products of (basis, 1, y) are summed, an arm at a time, and are then copied into place.
        """
        n_shared, n_own, size = len(self.basis), self.basis.n_leading + 1, len(self.kinds) + 1
        shared = list(range(n_shared))
        sources = [*shared, n_shared, *shared[: n_own - 1], n_shared + 1]
        moments = np.zeros((self.n_folds, size, size))
        for arm, is_known in enumerate(block.design.members & ~np.isnan(y)):
            first = n_shared + arm * n_own
            places = [*shared, *range(first, first + n_own), size - 1]
            products = self._products(
                block, y, [np.flatnonzero(is_known & (folds == k)) for k in range(self.n_folds)]
            )
            moments[:, np.c_[places], places] += products[:, np.c_[sources], sources]
        return moments

    def _products(self, block: Block, y: Floats, rows_by_fold: list[Ints]) -> Floats:
        parts = [
            (fold, rows[part])
            for fold, rows in enumerate(rows_by_fold)
            for part in blocks(len(rows), _ROWS_AT_ONCE)
        ]
        products = np.zeros((self.n_folds, len(self.basis) + 2, len(self.basis) + 2))
        for (fold, rows), columns in zip(
            parts, self.basis.columns(block, [rows for _, rows in parts], n_spare=2), strict=True
        ):
            columns[-2], columns[-1] = 1, y[rows]
            columns *= np.sqrt(block.design.sampling[rows])
            products[fold] += columns @ columns.T
        return products

    def standardising(self, moments: Floats) -> Floats:
        """The matrix that gives the columns of the basis mean 0 and SD 1, or makes a constant one 0."""
        shared, intercepts = np.arange(len(self.basis)), np.flatnonzero(self.kinds == _INTERCEPT)
        total = moments[intercepts, intercepts].sum()
        means = moments[shared[:, None], intercepts].sum(axis=1) / total
        variances = moments[shared, shared] / total - means**2
        scales = 1 / np.sqrt(np.where(variances > 1e-12, variances, np.inf))
        matrix = np.eye(len(moments))
        matrix[shared, shared], matrix[shared[:, None], intercepts] = scales, -(means * scales)[:, None]
        return matrix

    @serial_blas()
    def predict(self, fits: Floats, block: Block) -> Floats:
        """(folds, arms, rows), from each fold's coefficients."""
        basis = self.basis
        shared, own = fits[:, : len(basis)], fits[:, len(basis) :].reshape(self.n_folds, self.n_arms, -1)
        row_sets = [np.arange(part.start, part.stop) for part in blocks(len(block), _ROWS_AT_ONCE)]
        parts = [
            (shared @ columns)[:, None] + own[..., :1] + own[..., 1:] @ columns[: basis.n_leading]
            for columns in basis.columns(block, row_sets)
        ]
        return np.concatenate(parts, axis=2)


def regress(terms: Terms, y: Floats, folds: Ints, n_threads: int) -> Floats:
    """Predictions, (folds, arms, rows), each from the other folds. `y` is standardised, and may have gaps."""
    design = terms.design
    guides = np.array([np.nan_to_num(y), *(member - member.mean() for member in design.members[1:])]).T
    columns = _Columns(choose_basis(terms, guides), design.n_arms, int(folds.max()) + 1)
    moments = add_up(terms.blocks.map(columns.moments, terms.cut(y), terms.cut(folds)))
    total, weights = moments.sum(axis=0), np.bincount(folds, design.sampling * ~np.isnan(y))
    standardising = columns.standardising(total)

    def fit_without(fold: int) -> Floats:
        others = standardising @ (total - moments[fold]) @ standardising.T
        return sparse_ridge(others, weights.sum() - weights[fold], columns.kinds)

    n_threads = n_threads if len(total) >= _COLUMNS_WORTH_THREADS else 1
    fits = in_parallel(fit_without, range(columns.n_folds), n_threads)
    predict = partial(columns.predict, np.array(fits) @ standardising[:-1, :-1])
    return np.concatenate(terms.blocks.map(predict), axis=2)


def sparse_ridge(moments: Floats, n_rows: float, kinds: Ints) -> Floats:
    """Ridge regression in which each column's penalty is learned, from the cross-products of (columns, y).

    A coefficient's prior variance is its own last square, plus a little of those of its kind. So a few
    large effects go unshrunk, while many small ones are shrunk together.
    """
    gram, cross, total = moments[:-1, :-1], moments[:-1, -1], moments[-1, -1]
    counts = np.bincount(kinds)
    penalties = np.where(kinds == _INTERCEPT, 1e-3, counts[kinds])
    for _ in range(_REWEIGHTINGS):
        inverse = np.linalg.inv(gram + np.diag(penalties))
        coefficients = inverse @ cross
        fitted_share = 1 - penalties * inverse.diagonal()
        residual = total - coefficients @ cross - penalties @ coefficients**2
        noise = max(residual, 1e-8 * n_rows, 1e-8) / max(1.0, n_rows - fitted_share.sum())
        typical = np.bincount(kinds, coefficients**2)[kinds] / counts[kinds]
        penalties = np.where(
            kinds == _INTERCEPT, 1e-3, noise / (coefficients**2 + _SHARED_PRIOR * typical + 1e-12) + 1e-6
        )
    return np.asarray(coefficients)
