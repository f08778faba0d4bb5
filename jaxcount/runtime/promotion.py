"""Our formulas rely on broadcasting and on mixed dtypes, which a user's program may forbid."""

from collections.abc import Callable
from functools import wraps
from types import FunctionType
from typing import Any, TypeVar

import jax

from jaxcount.runtime.forks import is_forked

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)


def usual_promotion(function: Function) -> Function:
    """Run a function under JAX's default rules for promoting ranks and dtypes.

    Public entry points need it, which also lets a forked child refuse them. So does a custom
    derivative, which JAX may trace long after them.
    """

    @wraps(function)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        # A forked child can refuse only a program that JAX has yet to prepare. The rule is part of
        # a program's key, so with another rule the child finds none of its parent's.
        ranks = "warn" if is_forked() else "allow"
        with jax.numpy_rank_promotion(ranks), jax.numpy_dtype_promotion("standard"):
            return function(*arguments, **options)

    return wrapped  # type: ignore[return-value]


def usual_promotion_in_methods(cls: Class) -> Class:
    """`usual_promotion` for the public methods and properties that a class itself defines."""
    for name, member in list(vars(cls).items()):
        if name.startswith("_") and name not in ("__init__", "__call__"):
            continue
        if isinstance(member, FunctionType):
            setattr(cls, name, usual_promotion(member))
        elif type(member) is property and member.fget is not None:
            setattr(cls, name, member.getter(usual_promotion(member.fget)))
    return cls
