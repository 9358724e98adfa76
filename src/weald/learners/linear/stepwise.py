"""Stepwise selection. A predictor's terms move together, and the rows stay the same throughout."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from weald.learners.linear import inference
from weald.learners.linear.inference import Test
from weald.learners.linear.newton import COLLINEAR, Estimate, Sample, independent, maximise, solve
from weald.runtime.progress import Progress
from weald.settings.glm import GlmSettings

_EXACT_FIT = 1e-20


@dataclass(frozen=True)
class Step:
    """`value` is the predictor's p-value, or the model's AIC or BIC after the step."""

    action: Literal["add", "remove"]
    predictor: str
    value: float


@dataclass(frozen=True)
class _Move:
    """`strength` orders p-values that are too small to tell apart."""

    step: Step
    strength: float = 0.0
    estimate: Estimate | None = None

    @property
    def order(self) -> tuple[float, float]:
        return self.step.value, -self.strength


class Stepwise:
    """A search among `candidates`, the terms of each predictor by name. `settings` have no "auto" left."""

    def __init__(self, sample: Sample, candidates: dict[str, list[int]], settings: GlmSettings) -> None:
        self.sample, self.candidates, self.settings = sample, candidates, settings
        self.locked = [name for name in candidates if name in (settings.keep or ())]
        self.included = list(candidates if settings.start == "full" else self.locked)
        self.steps: list[Step] = []
        self.current = maximise(sample, independent(sample.gram, self._terms(self.included)))
        self._null_deviance = maximise(sample, [0]).deviance

    def run(self) -> None:
        """Step until nothing changes, or until a model comes round again."""
        visited = set[frozenset[str]]()
        with Progress("Stepwise selection", None, self.settings.verbose) as progress:
            while frozenset(self.included) not in visited:
                visited.add(frozenset(self.included))
                for move in self._round():
                    self._make(move)
                    progress.advance()

    def _round(self) -> Iterator[_Move]:
        searches = [self._best_entry, self._best_removal][:: -1 if self.settings.start == "full" else 1]
        searches = searches if self.settings.select == "both" else searches[:1]
        moves = filter(None, (search() for search in searches))  # Lazy: each follows the one before it.
        if self.settings.criterion == "wald":
            yield from moves
        else:
            yield from sorted(moves, key=lambda move: move.order)[:1]

    def _make(self, move: _Move) -> None:
        name = move.step.predictor
        self.included = [other for other in self.included if other != name] + [name] * (
            move.step.action == "add"
        )
        self.current = move.estimate or self._without(name)
        self.steps.append(move.step)

    def _best_entry(self) -> _Move | None:
        """Candidates are fitted in order of promise, until the rest cannot win."""
        if self.current.deviance <= _EXACT_FIT * self._null_deviance:
            return None
        by_wald = self.settings.criterion == "wald"
        limit = float(self.settings.p_enter) if by_wald else self._criterion(self.current)
        best, places = None, {name: place for place, name in enumerate(self.candidates)}
        for name, at_best in self._promise([name for name in self.candidates if name not in self.included]):
            if at_best > (best.step.value if best else limit):
                break
            move = self._entry(name)
            if move and move.step.value < limit:
                best = min(move, best or move, key=lambda one: (one.order, places[one.step.predictor]))
        return best

    def _entry(self, name: str) -> _Move | None:
        terms = [*self.current.terms, *self.candidates[name]]
        if len(self.candidates[name]) > 1:
            terms = independent(self.sample.gram, terms)
        if not len(self.current.terms) < len(terms) < self.sample.n_observations:
            return None
        larger = maximise(self.sample, terms, self.current.beta_for(terms))
        if self.settings.criterion != "wald":
            return _Move(Step("add", name, self._criterion(larger)), estimate=larger)
        test = self._tests(larger, [name], smaller=self.current)[0]
        return _Move(Step("add", name, test.p), test.statistic, larger)

    def _best_removal(self) -> _Move | None:
        present = set(self.current.terms)
        names = [
            name for name in self.included if name not in self.locked and present & {*self.candidates[name]}
        ]
        if self.settings.criterion == "wald":
            tests = zip(names, self._tests(self.current, names), strict=True)
            steps = [Step("remove", name, test.p) for name, test in tests]
            weak = [_Move(step) for step in steps if step.value >= float(self.settings.p_remove)]
            return max(weak, key=lambda move: move.order, default=None)
        moves = (_Move(Step("remove", name, self._criterion(self._without(name)))) for name in names)
        best = min(moves, key=lambda move: move.order, default=None)
        return best if best and best.step.value < self._criterion(self.current) else None

    def _tests(self, estimate: Estimate, names: list[str], smaller: Estimate | None = None) -> list[Test]:
        """Wald tests; but under separation, where they miss the strongest effects, likelihood ratios."""
        if estimate.runs_away:
            return [inference.likelihood_ratio(estimate, smaller or self._without(name)) for name in names]
        covariance = inference.covariance(self.sample, estimate, self.settings.se)
        df = inference.residual_df(self.sample, len(estimate.terms), self.settings.se)
        place = {term: position for position, term in enumerate(estimate.terms)}
        owned = ([place[term] for term in self.candidates[name] if term in place] for name in names)
        return [inference.wald(estimate, covariance, np.array(positions), df) for positions in owned]

    def _promise(self, names: list[str]) -> list[tuple[str, float]]:
        """Candidates with the lowest p-value or criterion that each could reach, lowest first.

        One Newton step for all of them at once gives each its score statistic S, and the largest change d
        that the step makes to any row's score. Rows' variances change by at most a factor of exp(d), so the
        finished fit's statistic stays under S / (1 - d)². For the linear model the step is the fit.
        """
        sample, current = self.sample, self.current
        single = [name for name in names if len(self.candidates[name]) == 1]
        added = sample.design[[self.candidates[name][0] for name in single]]
        design, mean = sample.design[current.terms], sample.family.mean(current.score)
        at_best = dict.fromkeys(names, -math.inf)
        is_classical = self.settings.se == "classical" or self.settings.criterion != "wald"
        if len(mean) == 1 and is_classical:
            variance = sample.weight * sample.family.variance(mean[0])
            added -= solve(current.information, (design * variance) @ added.T).T @ design
            gradient, curvature = added @ (sample.weight * (sample.response - mean)[0]), added**2 @ variance
            with np.errstate(divide="ignore", invalid="ignore"):
                change = 0 if sample.is_linear else np.abs(added).max(axis=1) * np.abs(gradient) / curvature
                gains = np.where(change < 1, gradient**2 / curvature / (1 - change) ** 2, np.inf)
            at_best |= zip(single, map(self._value_of_gain, gains.tolist()), strict=True)
        redundant = self._redundant(single)
        return sorted(
            ((name, at_best[name]) for name in names if name not in redundant), key=lambda pair: pair[1]
        )

    def _redundant(self, names: list[str]) -> set[str]:
        """Those single terms that the current model already spans."""
        gram, terms = self.sample.gram, [self.candidates[name][0] for name in names]
        shared = gram[np.ix_(self.current.terms, terms)]
        spanned = (shared * solve(gram[np.ix_(self.current.terms, self.current.terms)], shared)).sum(axis=0)
        is_redundant = spanned >= (1 - COLLINEAR) * gram[terms, terms]
        return {name for name, redundant in zip(names, is_redundant, strict=True) if redundant}

    def _value_of_gain(self, gain: float) -> float:
        """The p-value or criterion of one more term that lowers the deviance by a shade over `gain`."""
        sample, n_terms = self.sample, len(self.current.terms) + 1
        deviance = self.current.deviance - gain * (1 + 1e-6)
        if not deviance > 0:
            return -math.inf
        if self.settings.criterion != "wald":
            return inference.information_criterion(sample, deviance, n_terms, self.settings.criterion)
        df = inference.residual_df(sample, n_terms, "classical")
        return Test((self.current.deviance - deviance) * (df / deviance if sample.is_linear else 1), 1, df).p

    def _without(self, name: str) -> Estimate:
        terms = [term for term in self.current.terms if term not in self.candidates[name]]
        return maximise(self.sample, terms, None if self.current.runs_away else self.current.beta_for(terms))

    def _criterion(self, estimate: Estimate) -> float:
        criterion = self.settings.criterion
        return inference.information_criterion(self.sample, estimate.deviance, estimate.beta.size, criterion)

    def _terms(self, names: list[str]) -> list[int]:
        return [0, *(term for name in names for term in self.candidates[name])]
