"""The table of coefficients, in the user's units."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from weald.arrays import Bools, Floats
from weald.errors import counted, listed
from weald.learners.linear import inference, separation
from weald.learners.linear.design import Design
from weald.learners.linear.newton import Estimate, Sample, kronecker
from weald.model.checks import check_array
from weald.settings.glm import GlmSettings

COLLINEAR, SEPARATED = "collinear", "no finite estimate"


@dataclass(frozen=True)
class Coefficients:
    """The arrays are (equations, terms), with NaN where there is no estimate; `omitted` says why, by term."""

    terms: list[str]
    estimate: Floats
    se: Floats
    df: float
    omitted: dict[str, str]
    bases: list[str]

    def __post_init__(self) -> None:
        check_array(self.estimate, np.float64, (None, len(self.terms)))
        check_array(self.se, np.float64, self.estimate.shape)

    @property
    def statistic(self) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.estimate / self.se

    @property
    def p(self) -> Floats:
        tail = -np.abs(self.statistic)
        return np.asarray(2 * (special.ndtr(tail) if math.isinf(self.df) else special.stdtr(self.df, tail)))

    @property
    def limits(self) -> tuple[Floats, Floats]:
        margin = self.se * (special.ndtri(0.975) if math.isinf(self.df) else special.stdtrit(self.df, 0.975))
        return self.estimate - margin, self.estimate + margin


def tabulate(
    design: Design, sample: Sample, estimate: Estimate, omitted: dict[int, str], settings: GlmSettings
) -> tuple[Coefficients, Floats, list[str]]:
    """The table, with the intercept last; the covariance behind it; and a warning if it has holes."""
    terms, shape = estimate.terms, estimate.beta.shape
    conversion = kronecker(np.eye(shape[0]), design.to_users_units(terms))
    within, is_lost, notes = _lost_to_separation(design, sample, estimate, conversion)
    covariance = inference.covariance(sample, estimate, settings.se, within)
    variance = ((conversion @ covariance) * conversion).sum(axis=1)

    value, se = np.full((2, shape[0], len(design.terms)), np.nan)
    value[:, terms] = np.where(is_lost, np.nan, conversion @ estimate.beta.ravel()).reshape(shape)
    se[:, terms] = np.where(is_lost, np.nan, np.sqrt(np.abs(variance))).reshape(shape)

    shown = [*(terms[1:] if settings.select else sorted([*terms[1:], *omitted])), 0]
    names = {term: design.terms[term].name for term in shown}
    has_a_hole = np.isnan(value).any(axis=0)
    reasons = {names[term]: omitted.get(term, SEPARATED) for term in shown if has_a_hole[term]}
    columns = dict.fromkeys(design.terms[term].column for term in shown)
    bases = [design.bases[column].name for column in columns if column in design.bases]
    df = inference.residual_df(sample, len(terms), settings.se)
    table = Coefficients(list(names.values()), value[:, shown], se[:, shown], df, reasons, bases)
    return table, covariance, notes


def _lost_to_separation(
    design: Design, sample: Sample, estimate: Estimate, conversion: Floats
) -> tuple[Floats | None, Bools, list[str]]:
    """The directions that have an estimate (None: all), the coefficients that have none, and a warning."""
    is_alive = separation.living_cells(sample, estimate)
    if is_alive.all():
        return None, np.zeros(len(conversion), np.bool_), []
    free, within = separation.directions_without_estimate(sample, estimate, is_alive)
    unit_rows = conversion / np.abs(conversion).max(axis=1, keepdims=True)
    is_lost = np.linalg.norm(unit_rows @ free, axis=1) > 1e-6
    lost_terms = np.compress(is_lost.reshape(estimate.beta.shape).any(axis=0), estimate.terms)
    names = listed([design.terms[term].name for term in lost_terms if term]) or "the intercept"
    rows = counted(int((~is_alive.all(axis=0)).sum()), "row")
    cause = f"{names} can predict or rule out an outcome perfectly ({rows})"
    return within, is_lost, [f"warning: {cause}; no finite estimate exists"] if is_lost.any() else []
