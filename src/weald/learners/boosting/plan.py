"""Resolving the settings that depend on the data or the preset. A value that the user gave always wins."""

import numbers
from typing import Any

from weald.data.dataset import Dataset
from weald.errors import DataError, SettingError
from weald.learners.boosting.defaults import data_defaults
from weald.learners.losses.base import Loss
from weald.learners.losses.choose import to_loss
from weald.settings.boosting import BoostSettings

_CLASSIC = {
    "learning_rate": 0.1,
    "max_leaf_nodes": 6,
    "min_samples_leaf": 1,
    "subsample": 1.0,
    "max_features": None,
    "l2_regularization": 0.0,
    "method": "newton",
    "missing": "learn",
    "sampling": "uniform",
    "category_penalty": 0.0,
    "split_noise": 0.0,
    "max_estimators": 10_000,
    "patience": 100,
    "refit": True,
    "shuffle": True,
}
_LIKE_GBM = _CLASSIC | {"learning_rate": 0.01, "method": "mart", "missing": "branch", "max_bins": None}
_PRESETS: dict[str, dict[str, Any]] = {
    "classic": _CLASSIC,
    "stata": _LIKE_GBM | {"subsample": 0.5, "max_estimators": 20_000, "refit": False, "shuffle": False},
    "twang": _LIKE_GBM | {"max_leaf_nodes": 4, "min_samples_leaf": 10},
}


def resolve(settings: BoostSettings, data: Dataset) -> Any:
    """The settings with a loss object, and a value for every "auto" but `n_estimators` and `max_bins`."""
    loss = _checked_loss(settings, data)
    defaults = _PRESETS[settings.preset] if settings.preset else data_defaults(settings, data, loss)
    defaults = {"max_step": _largest_step(settings, data, loss)} | defaults
    if settings.max_depth is not None:
        defaults["max_leaf_nodes"] = None  # A depth alone meets no second limit.
    chosen = {name: value for name, value in defaults.items() if _is_auto(getattr(settings, name))}
    if isinstance(settings.max_bins, numbers.Integral):
        chosen["max_bins"] = int(settings.max_bins)
    return settings.replace(loss=loss, **chosen)


def implied_task(
    settings: BoostSettings, *, has_event: bool = False, has_exposure: bool = False
) -> str | None:
    """The kind of outcome that the loss, or a role, calls for."""
    if not _is_auto(settings.loss):
        return "classification" if to_loss(settings.loss).is_for_classes else "regression"
    return "regression" if has_event or has_exposure else None


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _checked_loss(settings: BoostSettings, data: Dataset) -> Loss:
    outcome = data.outcome
    usual = "cox" if data.event is not None else "log_loss" if outcome.classes else "squared_error"
    loss = to_loss(usual if _is_auto(settings.loss) else settings.loss)
    if loss.is_for_classes != bool(outcome.classes):
        kinds = ("a number", "a class")
        raise SettingError(
            f"The {loss.name} loss is for {kinds[loss.is_for_classes]}, and {outcome.name!r} "
            f"is {kinds[bool(outcome.classes)]}."
        )
    if (loss.name == "cox") != (data.event is not None):
        raise SettingError(
            "The cox loss and event go together. Give as event the 0/1 column of which times ended in one."
        )
    if data.event is not None and not data.event.any():
        raise DataError("The event column is 0 in every training row, so there is nothing to fit.")
    if loss.link == "log" and not data.y.any():
        raise DataError(
            f"{outcome.name!r} is 0 in every training row, and the {loss.name} loss needs some above zero."
        )
    if outcome.n_classes > 2:
        unusable = {
            f"The {loss.name} loss": loss.name != "log_loss",
            "An offset": data.offset is not None,
            "monotonic_cst": settings.monotonic_cst is not None,
        }
        for what in filter(unusable.get, unusable):
            raise SettingError(
                f"{what} needs two classes or a number, and {outcome.name!r} has {outcome.n_classes} classes."
            )
    loss.check(data)
    return loss


def _largest_step(settings: BoostSettings, data: Dataset, loss: Loss) -> float | None:
    """On a log scale a Newton step is unbounded where Hessians vanish. gbm stops at 19; with many classes,
    whose trees all move at once, that is far enough to diverge."""
    if loss.link == "identity":
        return None
    return 19.0 if settings.preset and data.outcome.n_classes <= 2 else 4.0
