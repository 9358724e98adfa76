"""Axes that speak the user's terms: plain numbers, dates and the names of levels."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axis import Axis

from weald.arrays import Floats
from weald.data.schema import Variable
from weald.present.conditions import level_text
from weald.present.plots.words import shortened, widest

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MOST_LEVELS_NAMED = 30


class _PlainNumbers(ticker.Formatter):
    """Whole numbers with separators, and the digits that tell ticks apart. Never an offset to add."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        ticks = np.asarray(self.axis.get_majorticklocs() if isinstance(self.axis, Axis) else [])
        step = float(np.abs(np.diff(ticks)).min()) if len(ticks) > 1 else abs(x) or 1.0
        if abs(x) < step * 1e-6:
            return "0"
        if not 1e-5 < step < 1e9:
            return self.fix_minus(f"{x:.12g}")
        decimals = next(k for k in range(9) if abs(round(step, k) - step) <= step * 1e-3 or k == 8)
        is_year = ticks.min(initial=x) >= 1800 and ticks.max(initial=x) <= 2200
        return self.fix_minus(f"{x:{'' if is_year else ','}.{decimals}f}")


class _Spaced(ticker.MaxNLocator):
    """Round ticks, fewer of them where their labels are long."""

    def __init__(self, integer: bool) -> None:
        super().__init__(steps=[1, 2, 5, 10], integer=integer, min_n_ticks=3)

    def __call__(self) -> Sequence[float]:
        assert isinstance(self.axis, Axis)
        low, high = self.axis.get_view_interval()
        room = self.axis.get_tick_space()
        if self.axis is self.axis.axes.xaxis:
            largest, span = max(abs(low), abs(high), 1), abs(high - low) or 1
            n_digits = 1.3 * math.log10(largest) + max(0, 3 - math.log10(span))
            room = int(room * 4 / max(4, min(n_digits, 16) + 2))
        self.set_params(nbins=min(8, max(3, room)))
        return super().__call__()


def number_axis(axis: Axis, integer: bool = False) -> None:
    if axis.get_scale() == "linear":
        axis.set_major_locator(_Spaced(integer))
        axis.set_major_formatter(_PlainNumbers())


def log_axis(axis: Axis, low: float, high: float) -> None:
    """A logarithmic scale for values from `low` to `high`, labelled with plain numbers."""
    axis.axes.set(**{"xscale" if axis is axis.axes.xaxis else "yscale": "log"})
    decades = math.log10(high / low)
    multiples = (1,) if decades > 2.4 else (1, 2, 5) if decades > 0.9 else (1, 1.5, 2, 3, 5, 7)
    if decades > 0.4:
        axis.set_major_locator(ticker.LogLocator(subs=multiples, numticks=8))
    else:
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
    axis.set_minor_locator(ticker.NullLocator())


def percent_axis(axis: Axis) -> None:
    axis.set_major_formatter(lambda share, _: f"{round(100 * share, 8):g}%")


def variable_axis(axis: Axis, variable: Variable, points: float) -> None:
    """Ticks for a predictor's coded values, on an axis about `points` long whose limits are set."""
    if variable.levels:
        named_axis(axis, [level_text(level) for level in variable.levels], points)
    elif variable.kind == "date":
        _date_axis(axis, points)


def named_axis(axis: Axis, labels: Sequence[object], points: float) -> None:
    """A name at 0, 1, ...: upright if they would touch, and only some of them if there are very many."""
    step = math.ceil(len(labels) / min(_MOST_LEVELS_NAMED, max(1, points // 11)))
    is_across = axis is axis.axes.xaxis
    names = [shortened(label, 18 if is_across else 24) for label in labels[::step]]
    upright = is_across and (widest(names) + 5) * len(names) > points
    axis.set_ticks(range(0, len(labels), step), names, rotation=90 if upright else 0)


def finite_range(values: Floats, margin: float = 0.04) -> tuple[float, float]:
    """Limits that hold every finite value, with a little room. They differ even if the values do not."""
    finite = values[np.isfinite(values)]
    low, high = np.clip([finite.min(), finite.max()], -1e300, 1e300) if len(finite) else (0.0, 0.0)
    room = margin * (high - low) if high - low > 1e-12 * abs(high) else 0.05 * abs(high) or 0.5
    return float(low - room), float(high + room)


def _date_axis(axis: Axis, points: float) -> None:
    low, high = (
        _EPOCH + timedelta(seconds=float(np.clip(s, -6e10, 2.5e11))) for s in axis.get_view_interval()
    )
    locator = dates.AutoDateLocator(UTC, minticks=2, maxticks=max(4, int(points // 60)))
    moments = [m for m in dates.num2date(locator.tick_values(low, high), UTC) if low <= m <= high]
    starts = [(m.month, m.day, m.hour, m.minute, m.second) for m in moments]
    patterns = ["%Y", "%Y-%m", "%Y-%m-%d", "%Y-%m-%d\n%H:%M", "%Y-%m-%d\n%H:%M", "%Y-%m-%d\n%H:%M:%S"]
    pattern = next(p for k, p in enumerate(patterns) if all(s[k:] == (1, 1, 0, 0, 0)[k:] for s in starts))
    step = math.ceil(len(moments) * (widest([low.strftime(pattern)]) + 8) / points) or 1
    shown = moments[::step]
    axis.set_ticks([(m - _EPOCH).total_seconds() for m in shown], [m.strftime(pattern) for m in shown])
