"""Reading and writing single elements inside `one_kernel`, which cannot compile a scatter.

XLA updates an array in place only if all reads of the old version come first. Otherwise it copies
the array on every step of a loop. So `at` keeps XLA from moving a read into a later step, and a
caller should not read an array again unless its next update depends on that value.

From JAX 0.12, XLA also declines to make one kernel of a loop whose body updates two large arrays,
or copies one. It does not count an update inside a call, which `put` is.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxcount.numerics.execution import unfused


def window(array: Array, length: int, *index: Any) -> Array:
    """So many elements along the last axis, from an index on."""
    shape = (1,) * (array.ndim - 1) + (length,)
    starts = [jnp.int32(i) for i in index]
    return lax.dynamic_slice(array, starts, shape, allow_negative_indices=False).reshape(length)


def _element(array: Array, *index: Any) -> Array:
    value = window(array, 1, *index).reshape(())
    # XLA stores the result and loads it as 32 bits, which stalls after a narrower store.
    return value.astype(jnp.int32) if value.dtype == jnp.int16 else value


def at(array: Array, *index: Any) -> Array:
    return unfused(_element, array, *index)


def _replaced(array: Array, values: Any, *index: Any) -> Array:
    values = jnp.asarray(values).astype(array.dtype).reshape((1,) * (array.ndim - 1) + (-1,))
    starts = [jnp.int32(i) for i in index]
    return lax.dynamic_update_slice(array, values, starts, allow_negative_indices=False)


def put(array: Array, values: Any, *index: Any) -> Array:
    """The array with one element, or a `window`, replaced."""
    return unfused(_replaced, array, values, *index)


def add(array: Array, amount: Any, *index: Any) -> Array:
    return put(array, at(array, *index) + amount, *index)


def after(read: Array, value: Array) -> Array:
    """The value, made to wait for a number that is never 2³¹ − 1. A write then follows a read."""
    return jnp.where(read == 2**31 - 1, 0, value)


def loop(start: Any, stop: Array, body: Callable[[Array, Any], Any], state: Any) -> Any:
    """``fori_loop`` with 32-bit indices."""
    return lax.fori_loop(jnp.int32(start), stop, body, state)


def when(condition: Array, change: Callable[[Any], Any], state: Any) -> Any:
    """A loop of one turn or none. ``cond`` can copy the state, by the order of its branches."""
    return loop(0, jnp.int32(condition), lambda _, state: change(state), state)
