"""Reporting draws that do not fit, both outside and inside ``jit``."""

import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcount.counts.validation import FAILED_DRAW, MAX_COUNT, is_traced


def _call_if(failed: Array, function: Callable[[], None]) -> None:
    """Call a function from compiled code, which reaches the host only when something has failed."""

    @jax.custom_batching.custom_vmap
    def call(flag: Array) -> Array:
        lax.cond(flag, lambda: jax.debug.callback(function), lambda: None)
        return flag

    @call.def_vmap
    def call_once(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
        # A plain vmap would run both branches, and the callback once for each element.
        call(flags.any())
        return flags, batched[0]

    call(failed.any())


def warn_if(failed: Array, message: str) -> None:
    """Warn from compiled code."""
    _call_if(failed, lambda: warnings.warn(message, RuntimeWarning, stacklevel=1))


def raise_if(failed: Array, message: str) -> None:
    """Raise a ValueError. From compiled code, JAX passes it on as a ``JaxRuntimeError``."""

    def refuse() -> None:
        raise ValueError(message)

    if is_traced(failed):
        _call_if(failed, refuse)
    elif failed.any():
        refuse()


def saturate(draws: Array) -> Array:
    """Whole-number floats as integers, with ``FAILED_DRAW`` for those that do not fit."""
    dtype = jnp.result_type(int)
    fits = draws < float(min(jnp.iinfo(dtype).max + 1, MAX_COUNT))
    return jnp.where(fits, draws, FAILED_DRAW).astype(dtype)


def report_overflow(counts: Array, event_ndim: int = 0) -> Array:
    """Raise for a failed draw or, when traced, warn and fill its whole event with the mark."""
    failed = (counts < 0).any(tuple(range(-event_ndim, 0)), keepdims=True)
    message = "A count was drawn that is too large to hold: " + (
        "2**31 or more. Turn on jax_enable_x64, or choose parameters with a lighter tail."
        if counts.dtype == jnp.int32
        else "2**53 or more. Choose parameters with a lighter tail."
    )
    if is_traced(counts):
        warn_if(failed, f"{message} Such draws are {FAILED_DRAW}.")
        return jnp.where(failed, FAILED_DRAW, counts)
    if failed.any():
        raise OverflowError(message)
    return counts
