"""A ceiling on what each of many candidates could add to a model, found without fitting them.

Each takes a few Newton steps that reuse the current model's information, and the ceiling allows for those
still to come. Single coefficients take two, all at once. A step that changes no row's score by more than d
changes no row's variance by more than a factor of exp(d), so later steps cannot raise a z statistic by more
than about 1 / (1 - d). A group's later steps are taken to shrink at least as fast as `_SLOWEST_SHRINKING`.
With d of 1 or more, or steps that shrink more slowly, there is no ceiling.
"""

import math
from functools import cached_property

import numpy as np

from weald.arrays import Floats
from weald.learners.linear.newton import COLLINEAR, Estimate, Sample, independent, solve
from weald.runtime.threads import blocks, checkpoint

_CELLS_PER_BLOCK = 2**21
_MARGIN, _MARGIN_OF_A_GROUP = 1.1, 1.25
_FURTHER_STEPS, _SLOWEST_SHRINKING = 4, 0.7
_STEPS_TO_COME = 1 / (1 - _SLOWEST_SHRINKING)


class Screen:
    """A ceiling is the most that a candidate's chi-square, or the fall in deviance, could be.

    Unless `can_bound`, every ceiling is infinite, and the screen only finds the terms that are redundant.
    """

    def __init__(self, sample: Sample, current: Estimate, can_bound: bool) -> None:
        self._sample, self._current, self._can_bound = sample, current, can_bound
        own = current.terms
        self._shared = sample.gram[own]
        self._loadings = solve(sample.gram[np.ix_(own, own)], self._shared)
        self._mean = sample.family.mean(current.score)
        self._residual = sample.weight * (sample.response - self._mean)

    def of_singles(self, terms: list[int]) -> Floats:
        """For terms that would each add one coefficient, all at once. NaN for one that is redundant."""
        sample, squares = self._sample, self._sample.gram[terms, terms]
        unshared = squares - (self._shared[:, terms] * self._loadings[:, terms]).sum(axis=0)
        is_new = np.flatnonzero(unshared > COLLINEAR * squares)
        most, new = np.full(len(terms), np.nan), np.array(terms, np.int64)[is_new]
        if not self._can_bound:
            most[is_new] = np.inf
        elif sample.is_linear:  # Here the first step is the fit, and only rounding needs a margin.
            most[is_new] = (1 + 1e-6) * self._gradient[new] ** 2 / unshared[is_new]
        else:
            for some in blocks(len(new), max(8, _CELLS_PER_BLOCK // len(sample.weight))):
                checkpoint()
                most[is_new[some]] = self._each_after_two_steps(sample.design[new[some]])
        return most

    def of_group(self, terms: list[int]) -> tuple[float, int]:
        """For terms that enter together, in every equation; and how many of them are not redundant."""
        gram = self._sample.gram[np.ix_(terms, terms)]
        unshared = gram - self._shared[:, terms].T @ self._loadings[:, terms]
        kept = independent(unshared, range(len(terms)), gram.diagonal())
        new = [terms[position] for position in kept]
        if not (self._can_bound and new):
            return math.inf, len(new)
        if self._sample.is_linear:
            gradient = self._gradient[new]
            return (1 + 1e-6) * float(gradient @ solve(unshared[np.ix_(kept, kept)], gradient)), len(new)
        checkpoint()
        return self._all_after_a_few_steps(self._sample.design[new]), len(new)

    @cached_property
    def _gradient(self) -> Floats:
        return self._sample.design @ self._residual[0]

    @cached_property
    def _design(self) -> Floats:
        return self._sample.rows_of(self._current.terms)

    @cached_property
    def _inverse(self) -> Floats:
        return solve(self._current.information, np.eye(len(self._current.information)))

    @np.errstate(all="ignore")
    def _each_after_two_steps(self, added: Floats) -> Floats:
        sample, design = self._sample, self._design
        variance, regress = sample.weight * sample.family.variance(self._mean[0]), self._inverse @ design
        added = added - (added @ (design * variance).T) @ regress
        squares = added**2
        first_curvature = squares @ variance
        first_step = added @ self._residual[0] / first_curvature

        mean = sample.family.mean(self._current.score + first_step[:, None] * added)
        residual = sample.weight * (sample.response - mean)
        curvature = (squares * sample.family.variance(mean)) @ sample.weight
        step = np.einsum("tr,tr->t", added, residual) / curvature
        change = np.abs(step[:, None] * added + (residual @ design.T) @ regress).max(axis=1)
        reach = np.abs(first_step + step) / (1 - change)
        return np.where(change < 1, _MARGIN * reach**2 * np.maximum(curvature, first_curvature), np.inf)

    @np.errstate(all="ignore")
    def _all_after_a_few_steps(self, added: Floats) -> float:
        sample, design, n_equations = self._sample, self._design, len(self._mean)
        crossed, curvature = self._information_with(added)
        regress = self._inverse @ crossed
        curvature -= crossed.T @ regress
        if not np.all(curvature.diagonal() > 0):
            return math.inf

        def move_for(residual: Floats) -> Floats:
            gradient = (residual @ design.T).ravel()
            new = solve(curvature, (residual @ added.T).ravel() - gradient @ regress)
            old = self._inverse @ gradient - regress @ new
            return new.reshape(n_equations, -1) @ added + old.reshape(n_equations, -1) @ design

        total = move_for(self._residual)
        lengths, ceiling = [self._length(total, self._mean)], math.inf
        for _ in range(_FURTHER_STEPS):
            mean = sample.family.mean(self._current.score + total)
            move = move_for(sample.weight * (sample.response - mean))
            total += move
            lengths.append(max(self._length(move, at) for at in (self._mean, mean)))
            if not lengths[-1] < _SLOWEST_SHRINKING * lengths[-2]:
                break
            reach = max(self._length(total, at) for at in (self._mean, mean)) + _STEPS_TO_COME * lengths[-1]
            ceiling = _MARGIN_OF_A_GROUP * reach**2
            if _STEPS_TO_COME * lengths[-1] < reach / 20:
                break
        return ceiling

    def _information_with(self, added: Floats) -> tuple[Floats, Floats]:
        """The information of new terms with the current ones, and with each other."""
        sample, mean = self._sample, self._mean
        crossed, own = [], []
        for equation, variance in enumerate(sample.family.variance(mean)):
            covariances = -mean[equation] * mean
            covariances[equation] = variance
            weighted = ((covariances * sample.weight)[:, None] * added).reshape(-1, added.shape[1])
            crossed.append(self._design @ weighted.T)
            own.append(added @ weighted.T)
        return np.vstack(crossed), np.vstack(own)

    def _length(self, move: Floats, mean: Floats) -> float:
        """Of a move of the scores, as the information at `mean` measures it."""
        if len(mean) == 1:
            squares = (self._sample.family.variance(mean) * move**2)[0]
        else:
            pulled = mean * move
            squares = np.einsum("er,er->r", pulled, move) - pulled.sum(axis=0) ** 2
        return math.sqrt(abs(squares @ self._sample.weight))
