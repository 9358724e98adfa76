"""A study from end to end: scores, weights and balance for each period, and their product over time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from weald.analysis.propensity import adjustments, cautions
from weald.analysis.propensity.balance import compare, effective_size, overview, yardstick
from weald.analysis.propensity.boosted import boosted_scores
from weald.analysis.propensity.design import Design, from_log_odds
from weald.analysis.propensity.matching import Matching
from weald.analysis.propensity.records import Arm, Balance, Comparison, Findings, Period, Scores
from weald.analysis.propensity.terms import Terms
from weald.arrays import Floats
from weald.data.dataset import Dataset
from weald.errors import DataError
from weald.runtime.blas import serial_blas
from weald.runtime.threads import thread_count
from weald.settings.base import Label, as_names
from weald.settings.propensity import PropensitySettings

_LARGEST_SHOWN = 10


@dataclass(frozen=True)
class Assignment:
    """The rows of one period, whose `y` is the arm, and any weights or scores that were made elsewhere."""

    data: Dataset
    focal: int | None
    given_weights: Floats | None = None
    given_scores: Floats | None = None


class Weigher:
    """Makes the weights of one period, and judges them. `settings.estimand` and `.stabilize` are resolved."""

    def __init__(self, assignment: Assignment, settings: PropensitySettings) -> None:
        self.assignment, self.data, self.settings = assignment, assignment.data, settings
        matching = Matching(settings.match, settings.caliper, settings.reuse) if settings.match else None
        arm, n_arms = self.data.y.astype(np.int64), self.data.outcome.n_classes
        self.design = Design(
            arm, n_arms, self.data.weights(), assignment.focal, settings.estimand == "ATO", matching
        )
        self.terms = Terms(self.data.predictors, thread_count(settings.n_jobs))
        self._sds = yardstick(self.terms, self.design.population)

    def weigh(self, learner: str) -> tuple[Scores | None, Floats, list[str]]:
        """The scores, the weights, and notes on what was done to them."""
        design, settings, given = self.design, self.settings, self.assignment.given_weights
        if learner == "given" and given is not None:
            return None, *adjusted(design.sampling * given, [design], settings)
        scores = self._scores(learner)
        weights, notes = design.weights(scores.log_probability), list(scores.notes)
        if settings.trim:
            weights, note = adjustments.trim(weights, scores.probability, settings.trim)
            notes.append(note)
        weights, more = adjusted(weights, [design], settings)
        return scores, weights, notes + more

    def period(self) -> Period:
        design, treatment = self.design, self.data.outcome
        support = cautions.check_common_support(self.data, design)
        learner, *rivals = self._learners()
        scores, weights, notes = self.weigh(learner)
        weightings = {"unweighted": design.sampling, learner: weights}
        weightings |= {rival: self.weigh(rival)[1] for rival in rivals}
        balances = {name: self._balances(each) for name, each in weightings.items()}
        overviews = [overview(name, design.groups(each), balances[name]) for name, each in weightings.items()]
        tables = zip(design.pairs, balances["unweighted"], balances[learner], strict=True)
        comparisons = [Comparison(*pair, before, after) for pair, before, after in tables]
        arms = [_arm(label, weights[design.arm == k]) for k, label in enumerate(treatment.coded_classes)]
        terms = [self.terms.terms[j] for j in self.terms.table_order]
        names = list(self.data.predictors.schema.names)
        period = Period(
            treatment.name, names, arms, design.arm, scores, weights, terms, comparisons, overviews
        )
        return replace(period, notes=notes + support + cautions.on_the_weights(period, design))

    def _learners(self) -> list[str]:
        """The study's own, then its rivals. What was made elsewhere has rivals only if they were listed."""
        learner = self.settings.learner
        if self.assignment.given_weights is None and self.assignment.given_scores is None:
            return as_names(learner)
        return ["given", *([] if isinstance(learner, str) else learner)]

    def _scores(self, learner: str) -> Scores:
        if learner == "boost":
            return boosted_scores(self.data, self.terms, self._sds, self.design, self.settings)
        if learner == "given" and (chance := self.assignment.given_scores) is not None:
            return Scores(learner, from_log_odds(np.log(chance) - np.log1p(-chance)))
        from weald.analysis.propensity.rivals import rival_scores  # Their modules take time to load.

        return rival_scores(learner, self.data, self.settings)

    def _balances(self, weights: Floats) -> list[Balance]:
        groups = self.design.groups(weights)
        for label, group in zip(self.data.outcome.coded_classes, groups, strict=True):
            if not group.any():
                raise DataError(
                    f"No row with {self.data.outcome.name} = {label} is left with any weight. "
                    "Check trim, caliper and any given weights."
                )
        return [compare(self.terms, self._sds, groups[a], groups[b]) for a, b in self.design.pairs]


@serial_blas()
def weighers_of(assignments: Sequence[Assignment], settings: PropensitySettings) -> list[Weigher]:
    """Over time, a row's weight is the product of the periods', and only that is stabilised or capped."""
    each = settings if len(assignments) == 1 else settings.replace(stabilize=False, truncate=None)
    return [Weigher(assignment, each) for assignment in assignments]


def conduct(settings: PropensitySettings, weighers: list[Weigher]) -> Findings:
    periods = [weigher.period() for weigher in weighers]
    findings = Findings(settings.estimand, settings.stop, periods, periods[0].weights, [])
    if len(periods) == 1:
        return findings
    designs = [weigher.design for weigher in weighers]
    sampling = designs[0].sampling
    product = sampling * np.prod([period.weights / sampling for period in periods], axis=0)
    weights, notes = adjusted(product, designs, settings)
    notes.append(
        f"over all periods the {len(weights):,} subjects count as {effective_size(weights):,.1f}; "
        f"the mean weight is {weights.mean():.3g} and the largest {weights.max():,.1f}"
    )
    return replace(findings, weights=weights, notes=notes)


def adjusted(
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
