"""The boundary between NumPy on the host and the pytrees that compiled JAX code reads."""

from collections.abc import Callable
from typing import TypeVar

Tree = TypeVar("Tree")


def from_numpy(constructor: Callable[..., Tree]) -> Callable[..., Tree]:
    """The same constructor, with a type that allows NumPy arrays for fields of type ``Array``.

    Fields are annotated as compiled code sees them. JAX converts the arrays when it is called.
    """
    return constructor
