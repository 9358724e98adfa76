"""Synthetic tables of awkward shapes, for the sweep of features."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks import datasets


@dataclass(frozen=True)
class Shape:
    """`X` is an array, a sparse matrix or a pandas frame. `n_trees` keeps a forest to about a second."""

    X: Any
    y: np.ndarray
    n_trees: int
    weight: np.ndarray | None = None
    max_leaves: int | None = None

    @property
    def is_class(self):
        return self.y.dtype.kind != "f"

    @property
    def suffix(self):
        return "Classifier" if self.is_class else "Regressor"

    @cached_property
    def coded(self):
        return coded(self.X)

    def head(self, n_rows):
        weight = None if self.weight is None else self.weight[:n_rows]
        return replace(self, X=self.X[:n_rows], y=self.y[:n_rows], weight=weight)


def coded(X):
    """Text as the numbers of its levels, which is the quickest way to give it to scikit-learn."""
    if not isinstance(X, pd.DataFrame):
        return X
    columns = [X[name] if X[name].dtype.kind == "f" else pd.factorize(X[name], sort=True)[0] for name in X]
    return np.column_stack(columns).astype(np.float32)


def numbers(n_rows, n_columns, n_trees, n_classes=2, change=None, **others):
    """With `n_classes=0` the outcome is a number."""
    X, y = datasets.synthetic(n_rows, n_columns, seed=2)
    if n_classes != 2:
        signal = y + np.tanh(X[:, 1]) + X[:, 2] / 2 + np.random.default_rng(0).normal(0, 0.5, n_rows)
        y = signal if n_classes == 0 else np.argsort(np.argsort(signal)) * n_classes // n_rows
    return Shape(change(X) if change else X, y, n_trees, **others)


def emptied(X, share, value):
    return np.where(np.random.default_rng(0).random(X.shape) < share, np.float32(value), X)


def with_text(X, n_levels):
    """The first three columns as strings, whose alphabetical order says nothing."""
    names = np.array([f"level {k}" for k in np.random.default_rng(0).permutation(n_levels + 1)])
    levels = (pd.DataFrame(X[:, :3]).rank(pct=True).to_numpy() * n_levels).astype(int)
    return pd.DataFrame(X[:, 3:]).add_prefix("x").assign(**{f"c{j}": names[levels[:, j]] for j in range(3)})


SHAPES = {
    "50 × 3": lambda: numbers(50, 3, 100, n_classes=0),
    "2,000 × 20": lambda: numbers(2000, 20, 50),
    "1M × 3": lambda: numbers(10**6, 3, 2, n_classes=0),
    "500 × 2,000": lambda: numbers(500, 2000, 30),
    "100 classes": lambda: numbers(5000, 10, 10, n_classes=100),
    "6 leaves": lambda: numbers(50_000, 20, 20, max_leaves=6),
    "1,000 leaves": lambda: numbers(50_000, 20, 6, n_classes=0, max_leaves=1000),
    "100 binary columns": lambda: numbers(20_000, 100, 10, change=lambda X: (X > 1).astype(np.float32)),
    "3,000 levels": lambda: numbers(30_000, 8, 10, change=lambda X: with_text(X, 3000)),
    "pandas strings": lambda: numbers(30_000, 8, 10, change=lambda X: with_text(X, 20)),
    "90% missing": lambda: numbers(20_000, 40, 10, change=lambda X: emptied(X, 0.9, np.nan)),
    "sparse, 1% filled": lambda: numbers(
        10_000, 1000, 10, change=lambda X: sparse.csr_matrix(emptied(X, 0.99, 0))
    ),
    "weights": lambda: numbers(20_000, 20, 10, weight=np.random.default_rng(0).lognormal(size=20_000)),
}
