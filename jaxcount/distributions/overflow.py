"""Raising errors from compiled code, such as for draws that do not fit."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcount.counts.validation import FAILED_DRAW, MAX_COUNT, is_traced


@jax.custom_batching.custom_vmap
def anywhere(flags: Array) -> Array:
    """Whether any flag is set, here or elsewhere in a ``vmap``.

    A ``cond`` on the result runs one branch, where ``vmap`` would otherwise run both.
    """
    return flags.any()


anywhere.def_vmap(lambda size, batched, flags: (anywhere(flags), False))


def raise_if(failed: Any, message: str, kind: type[Exception] = ValueError) -> None:
    """Raise an error. From compiled code, JAX passes it on as a ``JaxRuntimeError``."""

    def refuse() -> None:
        raise kind(message)

    if is_traced(failed):
        lax.cond(anywhere(failed), lambda: jax.debug.callback(refuse), lambda: None)
    elif np.any(failed):
        refuse()


def saturate(draws: Array) -> Array:
    """Whole-number floats as integers, with ``FAILED_DRAW`` for those that do not fit."""
    dtype = jnp.result_type(int)
    fits = draws < float(min(jnp.iinfo(dtype).max + 1, MAX_COUNT))
    return jnp.where(fits, draws, FAILED_DRAW).astype(dtype)


def report_overflow(counts: Array) -> Array:
    """The draws from `saturate`, or an error if any of them did not fit."""
    message = "A count was drawn that is too large to hold: " + (
        "2**31 or more. Turn on jax_enable_x64, or choose parameters with a lighter tail."
        if counts.dtype == jnp.int32
        else "2**53 or more. Choose parameters with a lighter tail."
    )
    raise_if(counts < 0, message, OverflowError)
    return counts
