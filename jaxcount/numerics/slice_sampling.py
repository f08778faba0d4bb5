"""Slice sampling of many independent scalars at once."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxcount.numerics import streams
from jaxcount.numerics.elementary import log

_MAX_STEPS = 100  # by then the interval has shrunk to the starting point, which is kept


def slice_step(
    seed: Array, log_density: Callable[[Array], Array], x: Array, *, width: Array | float
) -> Array:
    """One update of each element of x, by shrinking a random interval of a fixed width.

    ``log_density`` maps x to one value for each element. This is Neal's (2003) procedure without
    stepping out: a generous width costs only its logarithm.
    """

    def uniform(index: Array | int) -> Array:
        return streams.uniform(streams.branch(seed, index), x.shape)

    def shrink(state: tuple[Array, ...]) -> tuple[Array, ...]:
        step, level, low, high, kept, pending = state
        # Step 0 evaluates the starting point, so that the density is compiled only once.
        first = step == 0
        u = uniform(step + 1)
        proposal = jnp.where(first, x, low + u * (high - low))
        value = log_density(proposal)
        level = jnp.where(first, value + log(u), level)
        accepted = pending & ~first & (value > level)
        low = jnp.where(proposal < x, proposal, low)
        high = jnp.where(proposal > x, proposal, high)
        return step + 1, level, low, high, jnp.where(accepted, proposal, kept), pending & ~accepted

    low = x - width * uniform(0)
    pending = jnp.ones(x.shape, bool)
    start: tuple[Array, ...] = (jnp.uint32(0), jnp.zeros_like(x), low, low + width, x, pending)
    return lax.while_loop(lambda s: (s[0] < _MAX_STEPS) & s[-1].any(), shrink, start)[-2]
