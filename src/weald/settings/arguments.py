"""Checking a method's own arguments in the words that settings use."""

from typing import Any, get_args

from weald.settings.base import About, Setting


def check_choice(name: str, value: Any, literal: Any) -> None:
    Setting(name, None, About(""), (), get_args(literal)).check(value)


def check_count(name: str, value: Any, least: int = 1) -> None:
    if value is not None:
        Setting(name, None, About("", at_least=least), (int,), ()).check(value)
