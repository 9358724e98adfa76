"""The table of effects: unadjusted, weighted and doubly robust."""

from dataclasses import dataclass, replace

import numpy as np

from weald.analysis.propensity.inference import contrast
from weald.analysis.propensity.means import Means, doubly_robust_means, weighted_means
from weald.analysis.propensity.outcome_model import cross_fit
from weald.analysis.propensity.records import Effects, Findings, Measure, Method
from weald.analysis.propensity.study import Weigher
from weald.arrays import Floats
from weald.errors import DataError, counted
from weald.runtime.blas import serial_blas

_FEW_CLUSTERS = 20


@dataclass(frozen=True)
class Response:
    """The outcome in the rows of a study: NaN where it is missing, and 0 or 1 if it `is_binary`."""

    name: str
    y: Floats
    is_binary: bool


@serial_blas()
def estimate_effects(findings: Findings, weighers: list[Weigher], response: Response) -> Effects:
    last, y, weights = weighers[-1], response.y, findings.weights
    designs, labels, cluster = (
        [each.design for each in weighers],
        last.data.outcome.coded_classes,
        last.data.cluster,
    )
    _require_outcomes(weighers, response, weights)
    means: dict[Method, Means] = {
        "unadjusted": weighted_means(designs, last.design.sampling, y),
        "weighted": weighted_means(designs, weights, y),
    }
    if len(weighers) == 1:
        means["doubly robust"] = _doubly_robust(last, weights, response)
    measures: list[Measure] = (
        ["risk difference", "risk ratio", "odds ratio"] if response.is_binary else ["difference"]
    )
    estimates = [
        contrast(found, method, measure, pair, labels, cluster)
        for pair in last.design.pairs
        for measure in measures
        for method, found in means.items()
    ]
    n_clusters = None if cluster is None else len(np.unique(cluster))
    notes = _notes(findings, response, n_clusters)
    return Effects(response.name, list(means)[-1], estimates, float(np.nanstd(y, ddof=1)), n_clusters, notes)


def _doubly_robust(weigher: Weigher, weights: Floats, response: Response) -> Means:
    design, centre, unit = weigher.design, float(np.nanmean(response.y)), float(np.nanstd(response.y))
    y = (response.y - centre) / unit
    models = cross_fit(weigher.data, design, weigher.terms, y, weigher.settings)
    if response.is_binary:
        models = replace(models, predictions=models.predictions.clip(np.nanmin(y), np.nanmax(y)))
    means = doubly_robust_means(design, weights, y, models).rescaled(centre, unit)
    return replace(means, values=means.values.clip(0, 1)) if response.is_binary else means


def _require_outcomes(weighers: list[Weigher], response: Response, weights: Floats) -> None:
    for weigher in weighers:
        treatment, cluster = weigher.data.outcome, weighers[-1].data.cluster
        groups = weigher.design.groups(weights * ~np.isnan(response.y))
        for label, group in zip(treatment.coded_classes, groups, strict=True):
            rows = f"rows with {treatment.name} = {label}"
            if np.count_nonzero(group) < 2:
                raise DataError(f"Fewer than two weighted {rows} have the outcome {response.name!r}.")
            if cluster is not None and np.ptp(cluster[group > 0]) == 0:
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
