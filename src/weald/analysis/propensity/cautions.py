"""What a reader of a study must be told: covariates that decide the treatment, poor overlap, imbalance."""

from collections.abc import Iterator

import numpy as np

from weald.analysis.propensity.design import Design
from weald.analysis.propensity.records import IMBALANCE_LIMIT, Period, Scores
from weald.arrays import Bools, Floats
from weald.data.dataset import Dataset
from weald.errors import DataError, counted, listed

_EXTREME_SCORE = 0.01
_NOTABLE_SHARE = 0.02
_LOW_EFFICIENCY = 0.25
_BY_CHANCE = 1e-5
_FEW_ROWS = 100
_MOST_NAMED = 3


def check_common_support(data: Dataset, design: Design) -> list[str]:
    """Refuse a covariate that decides the treatment, and warn of those that decide it for some rows."""
    treatment, labels = data.outcome.name, data.outcome.coded_classes
    rows = [np.flatnonzero(member) for member in design.members]
    needs = [(a, b) for pair in design.pairs for a, b in (pair, pair[::-1]) if design.focal in (None, a)]
    worst: dict[str, tuple[int, int, int]] = {}
    for j, variable in enumerate(data.predictors.schema.variables):
        values, n_levels = data.predictors.column(j), len(variable.levels)
        for arm, other in needs:
            own, others = values[rows[arm]], values[rows[other]]
            is_alone = _lack_counterparts(own, others, n_levels)
            if is_alone.all() and _lack_counterparts(others, own, n_levels).all():
                raise DataError(
                    f"The covariate {variable.name!r} decides the treatment {treatment!r}: the rows with "
                    f"{labels[arm]!r} and with {labels[other]!r} do not overlap on it, so no weights can "
                    "balance it. If it is an identifier or follows from the treatment, exclude it."
                )
            # A rare level, or the last few rows of a tail, can be all in one arm by chance.
            runs = np.unique(own[is_alone] if n_levels else is_alone[is_alone], return_counts=True)[1]
            count = int(runs[(len(own) / (len(own) + len(others))) ** runs < _BY_CHANCE].sum())
            if count > _NOTABLE_SHARE * len(own):
                worst[variable.name] = max(worst.get(variable.name, (0, 0, 0)), (count, arm, other))
    return [
        f"warning: no overlap on part of {name!r}: {counted(count, 'row')} with {treatment} = {labels[arm]} "
        f"have values that no row with {treatment} = {labels[other]} has"
        for name, (count, arm, other) in sorted(worst.items(), key=lambda item: -item[1][0])[:_MOST_NAMED]
    ]


def on_the_weights(period: Period, design: Design) -> list[str]:
    notes = [*_unmatched(period, design), *_imbalance(period), *_uneven_weights(period, design)]
    if period.scores is not None:
        notes += [*_poor_overlap(period.scores, design, period.weights), *_poor_searches(period.scores)]
    return notes


def _unmatched(period: Period, design: Design) -> Iterator[str]:
    focal = period.arms[design.focal or 0]
    if design.matching and focal.rows_kept < focal.rows:
        rows = f"{counted(focal.rows - focal.rows_kept, 'row')} with {period.treatment} = {focal.label}"
        yield f"{rows} found no match; the effect is that in the matched rows"


def _imbalance(period: Period) -> Iterator[str]:
    sizes = np.nan_to_num(np.abs([comparison.after.smd for comparison in period.comparisons])).max(axis=0)
    order = np.argsort(-sizes, kind="stable")
    if names := list(dict.fromkeys(period.terms[j].covariate for j in order if sizes[j] > IMBALANCE_LIMIT)):
        subject = counted(len(names), "covariate still has", "covariates still have")
        is_limited = (
            period.scores and period.scores.settings.get("calibrate", 1) < 1 and period.scores.calibration
        )
        advice = ". A larger calibrate would trade effective size for balance" if is_limited else ""
        yield f"warning: {subject} |SMD| > {IMBALANCE_LIMIT}: {listed(names)}{advice}"


def _uneven_weights(period: Period, design: Design) -> Iterator[str]:
    advice = "" if design.overlap else '. Look at the plot of overlap, or try estimand="ATO"'
    for arm in period.arms:
        if arm.effective_size < _LOW_EFFICIENCY * arm.rows_kept:
            yield (
                f"warning: the {arm.rows_kept:,} rows with {period.treatment} = {arm.label} count as "
                f"{arm.effective_size:,.1f}; {len(arm.largest)} of them carry {arm.largest_share:.0%} "
                f"of the weight{advice}"
            )


def _poor_overlap(scores: Scores, design: Design, weights: Floats) -> Iterator[str]:
    needed = [arm for arm in range(design.n_arms) if arm != design.focal]
    least_chance = scores.probability[:, needed].min(axis=1)[design.target(weights) > 0]
    count = np.count_nonzero(least_chance < _EXTREME_SCORE)
    if count > _NOTABLE_SHARE * len(least_chance) and not design.overlap:
        yield (
            f"warning: poor overlap: {count:,} of the {len(least_chance):,} rows that the effect is about "
            f'had under a {_EXTREME_SCORE:.0%} chance of some arm. Consider trim or estimand="ATO"'
        )


def _poor_searches(scores: Scores) -> Iterator[str]:
    for search in scores.searches:
        if search.at_limit:
            yield f"warning: balance was still improving at {search.chosen:,} trees. Raise max_estimators"
    if scores.influence is not None and not scores.influence.any() and len(scores.probability) < _FEW_ROWS:
        yield "no tree was used; with so few rows, try a smaller min_samples_leaf or learner='logistic'"


def _lack_counterparts(values: Floats, others: Floats, n_levels: int) -> Bools:
    """Which `values` are outside the range of `others`, or are a level or a gap that `others` lack."""
    is_gap, present = np.isnan(values), others[~np.isnan(others)]
    if n_levels:
        is_outside = ~np.isin(np.arange(n_levels), present)[np.nan_to_num(values).astype(np.int64)]
    else:
        is_outside = (values < present.min(initial=np.inf)) | (values > present.max(initial=-np.inf))
    return np.where(is_gap, len(present) == len(others), is_outside)
