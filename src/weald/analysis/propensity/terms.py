"""The covariates as the terms of a balance table, laid out once so that any weights are judged quickly.

A number is one term. A category has a 0/1 term for each level, and a covariate with gaps has one for being
missing. A number's statistics use the rows where it is present. Terms are kept with the numbers first.
"""

from bisect import bisect
from functools import cached_property

import numpy as np

from weald.analysis.propensity.kernels import add_sums, combine_terms, largest_gap
from weald.analysis.propensity.records import Term
from weald.arrays import Floats, Ints, Ints32
from weald.data.predictors import Predictors
from weald.errors import DataError, counted
from weald.runtime.threads import in_parallel

_ROUNDING = 1e-13
_ROWS_WORTH_THREADS = 20_000


class Terms:
    """`numbers` are centred and scaled, with 0 for a gap. Means and deviations are in those units.

    `flags` has a column for each category and each number with gaps. It names the 0/1 term that a row has, or
    holds the count of terms for none. `blocks` are the terms of each column of `flags`.
    """

    def __init__(self, predictors: Predictors, n_threads: int = 1) -> None:
        self.predictors = predictors
        self.n_threads = n_threads if len(predictors) >= _ROWS_WORTH_THREADS else 1
        variables = predictors.schema.variables
        self.number_columns = [j for j, variable in enumerate(variables) if not variable.levels]
        self.n_numbers = len(self.number_columns)
        self.terms: list[Term] = []
        self._read_numbers()
        self._read_flags()
        position = {name: j for j, name in enumerate(predictors.schema.names)}
        self.column: Ints = np.array([position[term.covariate] for term in self.terms])
        self.table_order: Ints = np.argsort(self.column, kind="stable")
        n_flagged = len(self) - self.n_numbers
        self.centre = np.append(self._centres, np.zeros(n_flagged))
        self.unit = np.append(self._units, np.ones(n_flagged))

    def __len__(self) -> int:
        return len(self.terms)

    def sums(self, weights: Floats) -> tuple[Floats, Floats]:
        """Each term's weighted sum, and the weight of the rows that it is measured on."""
        sums = np.zeros(len(self) + 1)
        add_sums(self.numbers, self.flags, weights, sums)
        total = weights.sum()
        present = np.full(len(self), total)
        if len(self._gappy):
            left = total - sums[self._gap_terms]
            present[self._gappy] = np.where(left > 1e-10 * total, left, np.nan)
        return sums[:-1], present

    def counts(self, weights: Floats) -> Floats:
        """How many rows of positive weight each term is measured on."""
        return self.sums(np.sign(weights))[1]

    def means(self, weights: Floats) -> Floats:
        sums, present = self.sums(weights)
        return sums / present

    def squared_deviations(self, weights: Floats, means: Floats) -> Floats:
        """Each term's weighted sum of squares about `means`."""
        sums, present = self.sums(weights)
        squares = sums.copy()
        squares[: self.n_numbers] = np.einsum("i,ij,ij->j", weights, self.numbers, self.numbers)
        deviations = squares - 2 * means * sums + means**2 * present
        return np.where(deviations <= _ROUNDING * squares, 0.0, deviations)

    def sds(self, weights: Floats) -> Floats:
        """Weighted standard deviations. As in twang, only those of numbers are corrected by n / (n - 1)."""
        sums, present = self.sums(weights)
        variances = self.squared_deviations(weights, sums / present) / present
        n_rows = self.counts(weights)[: self.n_numbers]
        variances[: self.n_numbers] *= n_rows / np.maximum(1, n_rows - 1)
        return np.sqrt(variances)

    def ks(self, first: Floats, second: Floats) -> Floats:
        """The largest gap between the distribution functions under two sets of weights."""
        (first_sums, first_total), (second_sums, second_total) = self.sums(first), self.sums(second)
        gaps = np.abs(first_sums / first_total - second_sums / second_total)
        pair = np.column_stack([first, second])

        def measure(j: int) -> None:
            gaps[j] = largest_gap(orders[j], pair, first_total[j], second_total[j])

        orders = self._orders
        in_parallel(measure, [j for j in orders if not np.isnan(gaps[j])], self.n_threads)
        gaps[self._binary] *= self.unit[self._binary]
        return gaps

    def combine(self, coefficients: Floats) -> Floats:
        """Each row's sum of terms times `coefficients`."""
        totals = np.empty(len(self.predictors))
        combine_terms(self.numbers, self.flags, np.append(coefficients, 0.0), totals)
        return totals

    def values(self, chosen: Ints, rows: slice) -> Floats:
        """Some terms in some rows, (terms, rows)."""
        numbers, flags = self.numbers[rows].T, self.flags[rows].T
        starts = [block.start for block in self.blocks]
        values = np.empty((len(chosen), numbers.shape[1]))
        for place, j in enumerate(chosen):
            values[place] = numbers[j] if j < self.n_numbers else flags[bisect(starts, j) - 1] == j
        return values

    @cached_property
    def _binary(self) -> Ints:
        return np.flatnonzero([term.kind == "binary" for term in self.terms])

    @cached_property
    def _orders(self) -> dict[int, Ints32]:
        """For each number that is not 0/1, its rows without gaps in the order that `largest_gap` takes."""

        def order_of(j: int) -> Ints32:
            values = self.predictors.column(self.number_columns[j])
            order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))].astype(np.int32)
            return np.where(np.diff(values[order], append=np.inf) == 0, ~order, order)

        wanted = [j for j in range(self.n_numbers) if self.terms[j].kind != "binary"]
        return dict(zip(wanted, in_parallel(order_of, wanted, self.n_threads), strict=True))

    def _read_numbers(self) -> None:
        self.numbers = np.empty((len(self.predictors), self.n_numbers))
        self._centres, self._units = np.zeros(self.n_numbers), np.ones(self.n_numbers)
        for j, column in enumerate(self.number_columns):
            variable, values = self.predictors.schema.variables[column], self.predictors.column(column)
            _refuse_infinity(variable.name, values)
            present = values[~np.isnan(values)]
            if len(present):
                reach = present.max() / 2 - present.min() / 2
                self._centres[j] = present.mean() if reach else present[0]
                self._units[j] = reach * ((present - self._centres[j]) / reach).std() if reach else 1.0
            is_binary = np.all((present == 0) | (present == 1))
            kind = "date" if variable.kind == "date" else "binary" if is_binary else "number"
            self.terms.append(Term(variable.name, kind))  # type: ignore[arg-type]
        for rows in self.predictors.blocks():
            scaled = (self.predictors.view(rows)[:, self.number_columns] - self._centres) / self._units
            self.numbers[rows] = np.where(np.isnan(scaled), 0.0, scaled)

    def _read_flags(self) -> None:
        self.blocks: list[slice] = []
        flags, gappy, gap_terms = [], [], []
        for column, variable in enumerate(self.predictors.schema.variables):
            if not (variable.levels or variable.has_gaps):
                continue
            values, first = self.predictors.column(column), len(self)
            self.terms += [Term(variable.name, "level", _level_text(level)) for level in variable.levels]
            flags.append(np.where(np.isnan(values), len(self), values + first if variable.levels else -1))
            if not variable.levels:
                gappy.append(self.number_columns.index(column))
                gap_terms.append(len(self))
            if variable.has_gaps:
                self.terms.append(Term(variable.name, "missing"))
            self.blocks.append(slice(first, len(self)))
        self._gappy, self._gap_terms = np.array(gappy, np.int64), np.array(gap_terms, np.int64)
        self.flags = np.empty((len(self.predictors), len(flags)), np.int32)
        for j, flag in enumerate(flags):
            self.flags[:, j] = np.where(flag < 0, len(self), flag)


def _level_text(level: object) -> str:
    return str(level).removesuffix(".0") if isinstance(level, float) else str(level)


def _refuse_infinity(name: str, values: Floats) -> None:
    if count := int(np.count_nonzero(np.isinf(values))):
        raise DataError(
            f"The covariate {name!r} is infinite in {counted(count, 'row')}, so it has no mean to balance. "
            "Correct those values, or exclude it."
        )
