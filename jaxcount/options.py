"""Checks on settings, with errors that name them."""

import operator
from collections.abc import Mapping
from typing import Any, TypeVar

Choice = TypeVar("Choice")


def choose(name: str, value: Any, choices: Mapping[str, Choice]) -> Choice:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {listed}, not {value!r}.")
    return choices[value]


def whole_number(name: str, value: Any, *, minimum: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}.") from None
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {number}.")
    return number
