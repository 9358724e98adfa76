"""The losses with two derivatives, which run inside the boosting kernel."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from weald.arrays import Floats
from weald.data.dataset import Dataset
from weald.errors import SettingError
from weald.learners.losses import formulas
from weald.learners.losses.base import Loss, Target, refuse_outcomes
from weald.model.links import Link, inverse_link

_RAREST = 1e-12
"""The mean given to a count that is zero throughout some fold."""


class SmoothLoss(Loss):
    power: float = 0.0

    def formula(self, n_outputs: int) -> int:
        raise NotImplementedError

    def total(self, target: Target, raw: Floats) -> float:
        scores = np.require(np.atleast_2d(raw.T), np.float64, ["C", "W"])
        rows = np.arange(len(raw))
        return formulas.sum_loss(
            self.formula(target.n_outputs), float(self.power), target.y, scores, rows, target.weight
        )


@dataclass(frozen=True)
class SquaredError(SmoothLoss):
    """loss = (y - score)² / 2."""

    name: ClassVar[str] = "squared_error"

    def formula(self, n_outputs: int) -> int:
        return formulas.SQUARED

    def start(self, target: Target) -> Floats:
        y = target.y if target.offset is None else target.y - target.offset
        return np.array([y[0] + np.average(y - y[0], weights=target.weight)])  # Exact for a constant.


@dataclass(frozen=True)
class LogLoss(SmoothLoss):
    """loss = -log(the probability of the row's class), by the logistic function or by softmax."""

    name: ClassVar[str] = "log_loss"
    link: ClassVar[Link] = "logit"

    def formula(self, n_outputs: int) -> int:
        return formulas.LOGISTIC if n_outputs == 1 else formulas.SOFTMAX

    def start(self, target: Target) -> Floats:
        logs = np.log(_class_totals(target, target.weight))
        if target.n_outputs > 1:
            return np.asarray(logs - logs.mean())
        start = logs[1:] - logs[:1]
        if target.offset is not None:
            start -= np.average(target.offset, weights=target.weight)
            for _ in range(50):
                p = inverse_link("logit", start + target.offset)
                start += np.clip(
                    target.weight @ (target.y - p) / (target.weight @ (p * (1 - p)) + 1e-300), -1, 1
                )
        return start


@dataclass(frozen=True)
class Exponential(SmoothLoss):
    """AdaBoost's loss = exp(-s * score), for s = ±1. The score is half the log odds."""

    name: ClassVar[str] = "exponential"
    link: ClassVar[Link] = "half_logit"

    def formula(self, n_outputs: int) -> int:
        return formulas.EXPONENTIAL

    def start(self, target: Target) -> Floats:
        size = target.weight * (1 if target.offset is None else np.exp((1 - 2 * target.y) * target.offset))
        totals = _class_totals(target, size)
        return np.log(totals[1:] / totals[:1]) / 2


@dataclass(frozen=True)
class Tweedie(SmoothLoss):
    """Half the Tweedie deviance with a log link, for an outcome whose variance grows as mean ** `power`.

    Parameters
    ----------
    power : float, default=1.5
        From 1 (Poisson) to 2 (gamma). In between it suits amounts with exact zeros, such as claims.
    """

    power: float = 1.5
    link: ClassVar[Link] = "log"

    def __post_init__(self) -> None:
        if not 1 <= self.power <= 2:
            raise SettingError(f"The Tweedie power must be from 1 to 2, not {self.power!r}.")

    @property
    def name(self) -> str:
        return {1.0: "poisson", 2.0: "gamma"}.get(self.power, f"tweedie:{self.power}")

    def formula(self, n_outputs: int) -> int:
        return formulas.TWEEDIE

    def check(self, data: Dataset) -> None:
        bad, needs = (data.y <= 0, "above zero") if self.power == 2 else (data.y < 0, "of zero or more")
        refuse_outcomes(data, bad, f"The {self.name} loss needs an outcome {needs}")

    def start(self, target: Target) -> Floats:
        offset = np.zeros(1) if target.offset is None else target.offset
        size = target.weight * np.exp((1 - self.power) * (offset - offset.max()))
        mean = float(size @ target.y / np.sum(size * np.exp(offset - offset.max())))
        return np.log([mean or _RAREST]) - offset.max()


def _class_totals(target: Target, weight: Floats) -> Floats:
    """A class that some fold happens to lack counts as half of the lightest row."""
    totals = np.bincount(target.y.astype(np.int64), weight, max(2, target.n_outputs))
    return np.maximum(totals, weight.min() / 2)
