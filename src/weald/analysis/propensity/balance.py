"""Balance: how alike the weighted arms are, as a full table and as a single criterion."""

from collections.abc import Callable, Sequence

import numpy as np

from weald.analysis.propensity.records import Balance, Overview
from weald.analysis.propensity.significance import ks_test, t_test, table_test
from weald.analysis.propensity.terms import Terms
from weald.arrays import Floats
from weald.runtime.blas import dot

Criterion = Callable[[Sequence[Floats]], float]
"""The imbalance among some groups, each given as weights on all the rows."""


def effective_size(weights: Floats) -> float:
    """The number of equally weighted rows that would give a mean as precisely."""
    return float(weights.sum() ** 2 / dot(weights, weights)) if weights.any() else 0.0


def yardstick(terms: Terms, population: Floats) -> Floats:
    """What differences are divided by: the SDs in the `population`, or NaN where there is no spread."""
    sds = terms.sds(population)
    return np.where(sds > 0, sds, np.nan)


def criterion(terms: Terms, sds: Floats, pairs: Sequence[tuple[int, int]], rule: str) -> Criterion:
    """A stopping rule such as "es.mean", taken over all terms and all `pairs` of groups."""
    statistic, summary = rule.split(".")

    def measure(groups: Sequence[Floats]) -> float:
        if statistic == "ks":
            gaps = [terms.ks(groups[first], groups[second]) for first, second in pairs]
        else:
            means = [terms.means(weights) for weights in groups]
            gaps = [(means[first] - means[second]) / sds for first, second in pairs]
        return _summarise(gaps, summary)

    return measure


def overview(weighting: str, groups: Sequence[Floats], balances: Sequence[Balance]) -> Overview:
    smd, ks = [balance.smd for balance in balances], [balance.ks for balance in balances]
    summaries = [_summarise(gaps, summary) for gaps in (smd, ks) for summary in ("mean", "max")]
    return Overview(weighting, [effective_size(weights) for weights in groups], *summaries)


def compare(terms: Terms, sds: Floats, treated: Floats, control: Floats) -> Balance:
    """The table for two groups, each given as weights on all the rows."""
    first, second = _Group(terms, treated), _Group(terms, control)
    difference, ks = first.means - second.means, terms.ks(treated, control)
    n_rows = int(np.count_nonzero(treated + control))
    with np.errstate(divide="ignore", invalid="ignore"):
        se = np.sqrt((first.variance_of_tested + second.variance_of_tested) * n_rows / (n_rows - 1))
        p = t_test(
            (first.tested - second.tested) / np.where(se > 0, se, np.nan), terms.counts(treated + control) - 2
        )
    ks_p = np.empty(len(terms))
    for j in range(terms.n_numbers):
        ks_p[j] = ks_test(ks[j], first.effective_sizes[j], second.effective_sizes[j])
    for block in terms.blocks:
        cells = np.stack([first.cells(block), second.cells(block)], axis=1)
        ks_p[block] = table_test(cells[0], cells[1], n_rows)
        if terms.terms[block.start].kind == "level" or np.isnan(p[block.start]):
            p[block] = ks_p[block]
    means = [terms.centre + terms.unit * group.means for group in (first, second)]
    spreads = [terms.unit * terms.sds(weights) for weights in (treated, control)]
    columns = [*means, *spreads, difference / sds, ks, p, ks_p]
    return Balance(*(column[terms.table_order] for column in columns))


class _Group:
    def __init__(self, terms: Terms, weights: Floats) -> None:
        self._terms = terms
        self._sums, self._present = terms.sums(weights)
        self._squared_sums, self._squared_present = terms.sums(weights**2)
        self.means = self._sums / self._present
        self.effective_sizes = self._present**2 / self._squared_present
        variance = terms.squared_deviations(weights**2, self.means) / self._present**2
        with np.errstate(divide="ignore", invalid="ignore"):  # As in twang, shares are tested as log odds.
            is_number, spread = np.arange(len(terms)) < terms.n_numbers, self.means * (1 - self.means)
            self.tested = np.where(is_number, self.means, np.log(self.means / (1 - self.means)))
            self.variance_of_tested = np.where(is_number, variance, variance / spread**2)

    def cells(self, block: slice) -> Floats:
        """The weight, and under it the squared weight, of each level; or of being missing and present."""
        cells = np.array([self._sums[block], self._squared_sums[block]])
        if self._terms.terms[block.start].kind == "level":
            return cells
        totals = np.array([self._present[block], self._squared_present[block]])
        return np.hstack([cells, np.maximum(totals - cells, 0)])


def _summarise(gaps: Sequence[Floats], summary: str) -> float:
    sizes = np.abs(np.concatenate(gaps))
    sizes = sizes[~np.isnan(sizes)]
    if len(sizes) == 0:
        return 0.0
    return float(sizes.max() if summary == "max" else sizes.sum() / len(sizes))
