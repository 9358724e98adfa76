"""From the arms' means to contrasts, with robust standard errors and intervals."""

import math

import numpy as np
from scipy import special

from weald.analysis.propensity.means import Means
from weald.analysis.propensity.records import Estimate, Measure, Method
from weald.analysis.propensity.significance import t_test
from weald.arrays import Floats, Ints
from weald.settings.base import Label

_LEVEL = 0.95


def contrast(
    means: Means,
    method: Method,
    measure: Measure,
    pair: tuple[int, int],
    labels: list[Label],
    cluster: Ints | None,
) -> Estimate:
    """One arm against another. Ratios are tested, and their intervals made, on the log scale."""
    values, slopes = _on_scale(measure, means.values[list(pair)])
    slopes = slopes * [1, -1]
    errors = (slopes @ means.influence[list(pair)])[means.used]
    if cluster is not None:
        own = cluster[means.used]
        errors = np.bincount(own, errors).astype(np.float64)[np.bincount(own) > 0]
    n_units, squares = len(errors), errors**2
    degrees = float(max(1, n_units - len(labels)))
    if method == "doubly robust" and squares.any():
        # Satterthwaite: a variance that a few heavy rows decide is itself uncertain.
        degrees = min(degrees, 2 * n_units / max(1.0, (squares / squares.mean()).var()))
    variance = squares.sum() * n_units / (n_units - 1) if n_units > 1 else math.nan
    se = math.sqrt(variance + ((slopes @ means.model_errors[list(pair)]) ** 2).sum())
    centre, reach = values[0] - values[1], se * special.stdtrit(degrees, (1 + _LEVEL) / 2)
    interval = np.array([centre, centre - reach, centre + reach])
    with np.errstate(over="ignore"):
        estimate, low, high = (np.exp(interval) if "ratio" in measure else interval).tolist()
    p = float(t_test(centre / se, degrees)) if se > 0 else math.nan
    treated, control = (labels[arm] for arm in pair)
    treated_mean, control_mean = means.values[list(pair)].tolist()
    return Estimate(method, measure, treated, control, treated_mean, control_mean, estimate, se, low, high, p)


def _on_scale(measure: Measure, means: Floats) -> tuple[Floats, Floats]:
    """The means on the scale where the measure is their difference, and the slopes of that change."""
    if "difference" in measure:
        return means, np.ones(2)
    risks = np.where(means > 1e-12, means, np.nan)
    if measure == "risk ratio":
        return np.log(risks), 1 / risks
    risks = np.where(risks < 1 - 1e-12, risks, np.nan)
    return np.log(risks / (1 - risks)), 1 / (risks * (1 - risks))
