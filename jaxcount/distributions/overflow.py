"""Raising errors from compiled code, such as for draws that do not fit."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.buffer_callback import buffer_callback
from jax.typing import ArrayLike

from jaxcount.counts.validation import FAILED_DRAW, MAX_COUNT, is_traced
from jaxcount.runtime.devices import cpu_device


@jax.custom_batching.custom_vmap
def anywhere(flags: Array) -> Array:
    """Whether any flag is set, here or elsewhere in a ``vmap``.

    A ``cond`` on the result runs one branch, where ``vmap`` would otherwise run both.
    """
    return flags.any()


@anywhere.def_vmap
def _anywhere_in_batch(size: int, is_batched: list[bool], flags: Array) -> tuple[Array, bool]:
    """The whole batch has one answer, so the result is not batched."""
    return anywhere(flags), False


def raise_if(failed: ArrayLike, message: str, kind: type[Exception] = ValueError) -> None:
    """Raise an error if any element of ``failed`` is true.

    From compiled code, JAX passes the error on as a ``JaxRuntimeError``.
    """

    def refuse(*_: object) -> None:
        raise kind(message)

    def call_back() -> None:
        if cpu_device() is None:  # JAX's usual callbacks need that back end.
            buffer_callback(refuse, (), has_side_effect=True)()
        else:
            jax.debug.callback(refuse)

    if is_traced(failed):
        lax.cond(anywhere(failed), call_back, lambda: None)
    elif np.any(failed):
        refuse()


def saturate(draws: Array) -> Array:
    """Whole-number floats as integers, with ``FAILED_DRAW`` for those that do not fit."""
    dtype = jnp.result_type(int)
    limit = float(min(jnp.iinfo(dtype).max + 1, MAX_COUNT))
    return jnp.where(draws < limit, draws, FAILED_DRAW).astype(dtype)


def report_overflow(counts: Array) -> Array:
    """The draws from `saturate`, or an error if any of them did not fit."""
    if counts.dtype == jnp.int32:
        details = "2**31 or more. Turn on jax_enable_x64, or choose parameters with a lighter tail."
    else:
        details = "2**53 or more. Choose parameters with a lighter tail."
    raise_if(counts < 0, f"A count was drawn that is too large to hold: {details}", OverflowError)
    return counts
