"""P-values for the differences between two weighted groups. The weights are taken as fixed."""

import math

import numpy as np
from scipy import special

from weald.analysis.propensity.kernels import chance_of_gap
from weald.arrays import Floats

_LARGEST_EXACT = 5e6
_MOST_LEVELS = 500


def t_test(statistic: Floats | float, degrees: Floats | float) -> Floats:
    return np.asarray(2 * special.stdtr(degrees, -np.abs(statistic)))


def ks_test(gap: float, first_size: float, second_size: float) -> float:
    """The two-sample KS test, with effective sizes for sample sizes: exact unless they run into thousands."""
    if math.isnan(gap + first_size + second_size):
        return math.nan
    if first_size * second_size > _LARGEST_EXACT:
        return float(special.kolmogorov(gap * math.sqrt(1 / (1 / first_size + 1 / second_size))))
    m, n = (max(1, int(size * (1 + 1e-12))) for size in (first_size, second_size))
    return chance_of_gap(m, n, math.floor(gap * m * n - 1e-7) + 1, np.ones(n + 1))


def table_test(weights: Floats, squared_weights: Floats, n_rows: int) -> float:
    """Rao and Scott's second-order F test that two groups have the same shares of some levels.

    The arrays are (2, levels): each cell's sum of weights, and of their squares.
    """
    used = weights.sum(axis=0) > 0
    n_levels, total = int(used.sum()), weights.sum()
    if not 2 <= n_levels <= _MOST_LEVELS:
        return math.nan
    shares, squares = weights[:, used] / total, squared_weights[:, used].ravel() / total**2
    expected = np.outer(shares.sum(axis=1), shares.sum(axis=0))
    pearson = n_rows * ((shares - expected) ** 2 / expected).sum()

    cells = shares.ravel()
    covariance = np.diag(squares) - np.outer(squares, cells) - np.outer(cells, squares)
    covariance = (covariance + squares.sum() * np.outer(cells, cells)) * n_rows / (n_rows - 1)
    contrasts = np.kron([[1], [-1]], np.vstack([np.eye(n_levels - 1), -np.ones(n_levels - 1)]))
    scaled = contrasts / np.where(cells > 0, cells, np.inf)[:, None]
    design_effects = np.linalg.solve(contrasts.T @ scaled / n_rows, scaled.T @ covariance @ scaled)
    trace = np.trace(design_effects)
    if not trace > 0:
        return math.nan
    degrees = trace**2 / (design_effects * design_effects.T).sum()
    return float(special.fdtrc(degrees, degrees * (n_rows - 1), pearson / trace))
