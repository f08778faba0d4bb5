"""Checks on settings, with errors that name them, and warnings that point to the caller."""

import inspect
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any, TypeAlias, TypeVar

import numpy as np

Choice = TypeVar("Choice")

RandomState: TypeAlias = int | np.integer | np.random.Generator | np.random.RandomState | None
"""What seeds a run. None gives a fresh seed."""

CountsLike: TypeAlias = Any
"""Rows × columns of counts, in any container that `counts.containers` knows.

Several of those come from optional libraries, so no narrower type covers them all.
"""


def choose(name: str, value: object, choices: Mapping[str, Choice]) -> Choice:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {listed}, not {value!r}.")
    return choices[value]


def whole_number(name: str, value: Any, *, minimum: int, maximum: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}.") from None
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {number}.")
    if maximum is not None and number > maximum:
        raise ValueError(f"{name} must be at most {maximum:,}, not {number:,}.")
    return number


def probability(name: str, value: object) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must be a number strictly between 0 and 1, not {value!r}.")
    return float(value)


def number_between(
    name: str, value: object, low: float, high: float, *, besides: tuple[str, ...] = ()
) -> float:
    """Check that a setting is a number in a range.

    ``besides`` names any other values that the caller has already allowed.
    """
    if isinstance(value, bool) or not (isinstance(value, Real) and low <= float(value) <= high):
        wanted = " or ".join([*map(repr, besides), "a number"])
        raise ValueError(f"{name} must be {wanted} from {low:g} to {high:g}, not {value!r}.")
    return float(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def listed(headers: str | Sequence[str] | None) -> list[str]:
    """An argument that takes one header or several, as a list."""
    if headers is None:
        return []
    return [headers] if isinstance(headers, str) else list(headers)


def is_inferred(value: object) -> bool:
    return isinstance(value, str) and value == "infer"


_spellings: list[Callable[[str], str]] = []


def option(name: str) -> str:
    """An argument's name for a message, as the user gives it: in Python, or on the command line."""
    return _spellings[-1](name) if _spellings else name


@contextmanager
def options_spelt_by(spelling: Callable[[str], str]) -> Iterator[None]:
    """Within this context, `option` gives names in this way, in every thread."""
    _spellings.append(spelling)
    try:
        yield
    finally:
        _spellings.pop()


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first caller outside this package, however deep the call is."""
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("jaxcount."):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, category, stacklevel=level)
