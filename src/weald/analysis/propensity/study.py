"""A study from end to end: scores, weights and balance for each period, and their product over time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from weald.analysis.propensity import adjustments, cautions
from weald.analysis.propensity.balance import criterion, effective_size, judge, yardstick
from weald.analysis.propensity.boosted import boosted_scores
from weald.analysis.propensity.design import Design, from_log_odds
from weald.analysis.propensity.records import Arm, Comparison, Findings, Period, Scores
from weald.analysis.propensity.site import Site
from weald.analysis.propensity.support import check_common_support
from weald.analysis.propensity.terms import Terms
from weald.arrays import Floats
from weald.data.dataset import Dataset
from weald.data.pieces import spread
from weald.errors import DataError
from weald.runtime.blas import serial_blas
from weald.settings.base import Label, as_names
from weald.settings.propensity import PropensitySettings

_LARGEST_SHOWN = 10


@dataclass(frozen=True)
class Assignment:
    """The rows of one period, whose `y` is the arm, and any weights or scores that were made elsewhere."""

    data: Dataset
    design: Design
    given_weights: Floats | None = None
    given_scores: Floats | None = None


class Weigher:
    """Makes the weights of one period, and judges them. `settings.estimand` and `.stabilize` are resolved."""

    def __init__(self, assignment: Assignment, settings: PropensitySettings, site: Site) -> None:
        self._assignment, self._settings, self._site = assignment, settings, site
        self._data, self._design = assignment.data, assignment.design
        self._terms = Terms(self._data.predictors, self._design, settings, site)
        self._sds = yardstick(self._terms)

    def weigh(self, learner: str) -> tuple[Scores | None, Floats, list[str]]:
        """The scores, the weights, and notes on what was done to them."""
        design, settings, given = self._design, self._settings, self._assignment.given_weights
        if learner == "given" and given is not None:
            return None, *_adjusted(design.sampling * given, [design], settings)
        scores = self._scores(learner)
        weights, notes = design.weights(scores.probability), list(scores.notes)
        if settings.trim:
            weights, note = adjustments.trim(weights, scores.probability, settings.trim)
            notes.append(note)
        weights, more = _adjusted(weights, [design], settings)
        return scores, weights, notes + more

    def period(self) -> Period:
        design, treatment, terms = self._design, self._data.outcome, self._terms
        support = check_common_support(terms, treatment)
        learner, *rivals = self._learners()
        scores, weights, notes = self.weigh(learner)
        weightings = {learner: weights} | {rival: self.weigh(rival)[1] for rival in rivals}
        for each in weightings.values():
            self._require_every_arm(each)
        overviews, (before, after, *_) = zip(*judge(terms, self._sds, weightings), strict=True)
        period = Period(
            treatment=treatment.name,
            covariates=list(self._data.predictors.schema.names),
            arms=[_arm(label, weights[design.members[k]]) for k, label in enumerate(treatment.coded_classes)],
            arm=design.arm,
            scores=scores,
            weights=weights,
            terms=[terms.terms[j] for j in terms.table_order],
            comparisons=[Comparison(a, b, before[k], after[k]) for k, (a, b) in enumerate(design.pairs)],
            overviews=list(overviews),
        )
        return replace(period, notes=notes + support + cautions.on_the_weights(period, design))

    def _learners(self) -> list[str]:
        """The study's own, then its rivals. What was made elsewhere has rivals only if they were listed."""
        learner = self._settings.learner
        if self._assignment.given_weights is None and self._assignment.given_scores is None:
            return as_names(learner)
        return ["given", *([] if isinstance(learner, str) else learner)]

    def _scores(self, learner: str) -> Scores:
        data, settings = self._data, self._settings
        if learner == "boost":
            return boosted_scores(
                data, criterion(self._terms, self._sds, settings.stop), settings, self._site
            )
        if learner == "given" and (chance := self._assignment.given_scores) is not None:
            return Scores(learner, from_log_odds(np.log(chance) - np.log1p(-chance)))
        from weald.analysis.propensity.rivals import rival_scores  # Their modules take time to load.

        return spread(data.predictors, partial(rival_scores, data=data, settings=settings), [learner])[0]

    def _require_every_arm(self, weights: Floats) -> None:
        treatment = self._data.outcome
        for arm in np.flatnonzero(~(self._design.members & (weights > 0)).any(axis=1)):
            raise DataError(
                f"No row with {treatment.name} = {treatment.coded_classes[arm]} is left with any weight. "
                "Check trim, caliper and any given weights."
            )


@serial_blas()
def conduct(assignments: Sequence[Assignment], settings: PropensitySettings, site: Site) -> Findings:
    """Over time, a row's weight is the product of the periods', and only that is stabilised or capped."""
    if len(assignments) == 1:
        period = Weigher(assignments[0], settings, site).period()
        return Findings(settings.estimand, settings.stop, [period], period.weights, [])
    plain = settings.replace(stabilize=False, truncate=None)
    periods = [Weigher(assignment, plain, site).period() for assignment in assignments]
    designs = [assignment.design for assignment in assignments]
    sampling = designs[0].sampling
    product = sampling * np.prod([period.weights / sampling for period in periods], axis=0)
    weights, notes = _adjusted(product, designs, settings)
    notes.append(
        f"over all periods the {len(weights):,} subjects count as {effective_size(weights):,.1f}; "
        f"the mean weight is {weights.mean():.3g} and the largest {weights.max():,.1f}"
    )
    return Findings(settings.estimand, settings.stop, periods, weights, notes)


def _adjusted(
    weights: Floats, periods: Sequence[Design], settings: PropensitySettings
) -> tuple[Floats, list[str]]:
    notes = []
    if settings.stabilize:
        weights, note = adjustments.stabilize(weights, periods)
        notes.append(note)
    if settings.truncate:
        weights, note = adjustments.truncate(weights, periods, settings.truncate)
        notes.append(note)
    return weights, notes


def _arm(label: Label, weights: Floats) -> Arm:
    kept = weights[weights > 0]
    largest = np.sort(kept)[::-1][:_LARGEST_SHOWN]
    share = float(largest.sum() / kept.sum())
    return Arm(label, len(weights), len(kept), effective_size(weights), largest.tolist(), share)
