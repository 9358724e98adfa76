"""The table of effects: unadjusted, weighted and doubly robust."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from weald.analysis.propensity.inference import contrast
from weald.analysis.propensity.means import Means, doubly_robust_means, weighted_means
from weald.analysis.propensity.outcome_model import cross_fit
from weald.analysis.propensity.records import Effects, Findings, Measure, Method
from weald.analysis.propensity.site import Site
from weald.analysis.propensity.study import Assignment
from weald.arrays import Floats
from weald.errors import DataError, counted
from weald.runtime.blas import serial_blas
from weald.settings.common import Common

_FEW_CLUSTERS = 20


@dataclass(frozen=True)
class Response:
    """The outcome in the rows of a study: NaN where it is missing, and 0 or 1 if it `is_binary`."""

    name: str
    y: Floats
    is_binary: bool


@serial_blas()
def estimate_effects(
    findings: Findings, assignments: Sequence[Assignment], response: Response, settings: Common, site: Site
) -> Effects:
    _require_outcomes(assignments, response, findings.weights)
    designs, last = [assignment.design for assignment in assignments], assignments[-1]
    robust: dict[Method, Means] = {}
    if len(assignments) == 1:  # It needs the most memory, so it goes first.
        robust["doubly robust"] = _doubly_robust(last, findings.weights, response, settings, site)
    means: dict[Method, Means] = {
        "unadjusted": weighted_means(designs, last.design.sampling, response.y),
        "weighted": weighted_means(designs, findings.weights, response.y),
        **robust,
    }
    measures: list[Measure] = (
        ["risk difference", "risk ratio", "odds ratio"] if response.is_binary else ["difference"]
    )
    labels, cluster = last.data.outcome.coded_classes, last.data.cluster
    estimates = [
        contrast(found, method, measure, pair, labels, cluster)
        for pair in last.design.pairs
        for measure in measures
        for method, found in means.items()
    ]
    n_clusters = None if cluster is None else int(np.count_nonzero(np.bincount(cluster)))
    outcome_sd, notes = float(np.nanstd(response.y, ddof=1)), _notes(findings, response, n_clusters)
    return Effects(response.name, list(means)[-1], estimates, outcome_sd, n_clusters, notes)


def _doubly_robust(
    assignment: Assignment, weights: Floats, response: Response, settings: Common, site: Site
) -> Means:
    centre, unit = float(np.nanmean(response.y)), float(np.nanstd(response.y))
    y = (response.y - centre) / unit
    models = cross_fit(assignment.data, assignment.design, y, settings, site)
    if response.is_binary:
        models.predictions.clip(np.nanmin(y), np.nanmax(y), out=models.predictions)
    means = doubly_robust_means(assignment.design, weights, y, models).rescaled(centre, unit)
    return replace(means, values=means.values.clip(0, 1)) if response.is_binary else means


def _require_outcomes(assignments: Sequence[Assignment], response: Response, weights: Floats) -> None:
    counts, cluster = (weights > 0) & ~np.isnan(response.y), assignments[-1].data.cluster
    for assignment in assignments:
        treatment = assignment.data.outcome
        for label, own in zip(treatment.coded_classes, assignment.design.members & counts, strict=True):
            rows = f"rows with {treatment.name} = {label}"
            if np.count_nonzero(own) < 2:
                raise DataError(f"Fewer than two weighted {rows} have the outcome {response.name!r}.")
            if cluster is not None and np.ptp(cluster[own]) == 0:
                raise DataError(f"The {rows} are all in one cluster, so there is no standard error.")
    if np.nanmin(response.y) == np.nanmax(response.y):
        raise DataError(
            f"The outcome {response.name!r} has only one value, so there is no effect to estimate."
        )


def _notes(findings: Findings, response: Response, n_clusters: int | None) -> list[str]:
    notes = []
    if n_missing := int(np.isnan(response.y).sum()):
        notes.append(
            f"the outcome is missing in {counted(n_missing, 'row')}; the estimates assume that this is "
            + ("explained by the covariates and the treatment" if len(findings.periods) == 1 else "by chance")
        )
    if n_clusters is not None and n_clusters < _FEW_CLUSTERS:
        notes.append(f"warning: with {counted(n_clusters, 'cluster')}, the standard errors may be too small")
    if any(note.startswith("warning") for period in findings.periods for note in period.notes):
        notes.append(
            "warning: the weights came with warnings about balance or overlap; see the study's summary"
        )
    return notes
