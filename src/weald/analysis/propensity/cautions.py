"""What a reader of a study must be told: covariates that decide the treatment, poor overlap, imbalance."""

import math

import numpy as np

from weald.analysis.propensity.design import Design
from weald.analysis.propensity.records import IMBALANCE_LIMIT, Arm, Comparison, Scores, Term
from weald.arrays import Bools, Floats
from weald.data.dataset import Dataset
from weald.errors import DataError, counted, listed

_EXTREME_SCORE = 0.01
_NOTABLE_SHARE = 0.02
_LOW_EFFICIENCY = 0.25
_BY_CHANCE = 1e-6
_FEW_ROWS = 100


def check_common_support(data: Dataset, design: Design) -> list[str]:
    """Refuse a covariate that decides the treatment, and warn of those that decide it for some rows."""
    treatment, labels = data.outcome.name, data.outcome.coded_classes
    rows = [np.flatnonzero(member) for member in design.members]
    needs = [(a, b) for pair in design.pairs for a, b in (pair, pair[::-1]) if design.focal in (None, a)]
    worst: dict[str, tuple[int, int, int]] = {}
    for j, variable in enumerate(data.predictors.schema.variables):
        values = data.predictors.column(j)
        by_arm = [values[own] for own in rows]
        for arm, other in needs:
            count = int(_lack_counterparts(by_arm[arm], by_arm[other], len(variable.levels)).sum())
            if (
                count == len(rows[arm])
                and _lack_counterparts(by_arm[other], by_arm[arm], len(variable.levels)).all()
            ):
                raise DataError(
                    f"The covariate {variable.name!r} decides the treatment {treatment!r}: the rows with "
                    f"{labels[arm]!r} and with {labels[other]!r} share none of its values, so no "
                    "weights can balance it. If it is an identifier or follows from the treatment, "
                    "exclude it."
                )
            chance = count * math.log(len(rows[arm]) / (len(rows[arm]) + len(rows[other])))
            if count > _NOTABLE_SHARE * len(rows[arm]) and chance < math.log(_BY_CHANCE):
                worst[variable.name] = max(worst.get(variable.name, (0, 0, 0)), (count, arm, other))
    return [
        f"warning: no overlap on part of {name!r}: {counted(count, 'row')} with {treatment} = {labels[arm]} "
        f"have values that no row with {treatment} = {labels[other]} has"
        for name, (count, arm, other) in sorted(worst.items(), key=lambda item: -item[1][0])[:3]
    ]


def imbalance_warnings(terms: list[Term], comparisons: list[Comparison]) -> list[str]:
    sizes = np.nan_to_num(np.abs([comparison.after.smd for comparison in comparisons])).max(axis=0)
    order = np.argsort(-sizes, kind="stable")
    names = list(dict.fromkeys(terms[j].covariate for j in order if sizes[j] > IMBALANCE_LIMIT))
    subject = counted(len(names), "covariate still has", "covariates still have")
    return [f"warning: {subject} |SMD| > {IMBALANCE_LIMIT}: {listed(names)}"] if names else []


def weight_warnings(treatment: str, arms: list[Arm], design: Design) -> list[str]:
    advice = "" if design.overlap else '. Look at the plot of overlap, or try estimand="ATO"'
    return [
        f"warning: the {arm.rows_kept:,} rows with {treatment} = {arm.label} count as "
        f"{arm.effective_size:,.1f}; {len(arm.largest)} carry {arm.largest_share:.0%} of the weight{advice}"
        for arm in arms
        if arm.effective_size < _LOW_EFFICIENCY * arm.rows_kept
    ]


def score_warnings(scores: Scores, design: Design, weights: Floats) -> list[str]:
    warnings = [
        f"warning: balance was still improving at {search.chosen:,} trees. Raise max_estimators"
        for search in scores.searches
        if search.at_limit
    ]
    if scores.influence is not None and not scores.influence.any() and len(weights) < _FEW_ROWS:
        warnings.append(
            "no tree was used; with so few rows, try a smaller min_samples_leaf or learner='logistic'"
        )
    is_target = design.target(weights) > 0
    needed = [arm for arm in range(design.n_arms) if arm != design.focal]
    count = np.count_nonzero(
        is_target & (scores.log_probability[:, needed].min(axis=1) < math.log(_EXTREME_SCORE))
    )
    if count > _NOTABLE_SHARE * is_target.sum() and not design.overlap:
        warnings.append(
            f"warning: poor overlap: {count:,} of the {is_target.sum():,} rows that the effect is about "
            f'had under a {_EXTREME_SCORE:.0%} chance of some arm. Consider trim or estimand="ATO"'
        )
    return warnings


def _lack_counterparts(values: Floats, others: Floats, n_levels: int) -> Bools:
    """Which `values` are outside the range of `others`, or are a level or a gap that `others` lack."""
    is_gap, present = np.isnan(values), others[~np.isnan(others)]
    if n_levels:
        is_outside = ~np.isin(np.arange(n_levels), present)[np.nan_to_num(values).astype(np.int64)]
    else:
        is_outside = (values < present.min(initial=np.inf)) | (values > present.max(initial=-np.inf))
    return np.where(is_gap, len(present) == len(others), is_outside)
