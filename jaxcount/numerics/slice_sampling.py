"""Slice sampling of many independent scalars at once."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxcount.numerics import splitmix
from jaxcount.numerics.elementary import log
from jaxcount.numerics.loops.draws import MAX_SLICE_STEPS
from jaxcount.runtime.devices import on_accelerator
from jaxcount.runtime.sharded import while_loop

# Proposals do not depend on the density. A GPU tries several in the time that it takes to loop.
_BATCH = 16


def slice_step(
    seed: Array, log_density: Callable[[Array], Array], x: Array, *, width: Array | float
) -> Array:
    """One update of each element of x, by shrinking a random interval of a fixed width.

    ``log_density`` maps x to one value for each element. This is Neal's (2003) procedure without
    stepping out: a generous width costs only its logarithm.
    """

    def uniform(index: Array | int) -> Array:
        return splitmix.uniform(splitmix.branch(seed, index), x.shape)

    def shrink(state: tuple[Array, ...]) -> tuple[Array, ...]:
        step, level, low, high, kept, pending = state
        proposals = []
        for i in range(batch):
            # Step 0 evaluates the starting point, so that the density is compiled only once.
            proposal = jnp.where(step + i == 0, x, low + uniform(step + i + 1) * (high - low))
            low = jnp.where(proposal < x, proposal, low)
            high = jnp.where(proposal > x, proposal, high)
            proposals.append(proposal)
        values = evaluate(jnp.stack(proposals))
        level = jnp.where(step == 0, values[0] + log(uniform(1)), level)
        for i, proposal in enumerate(proposals):
            accepted = pending & (step + i > 0) & (values[i] > level)
            kept = jnp.where(accepted, proposal, kept)
            pending = pending & ~accepted
        return step + batch, level, low, high, kept, pending

    batch = _BATCH if on_accelerator() else 1
    evaluate = jax.vmap(log_density) if batch > 1 else lambda xs: log_density(xs[0])[None]
    low = x - width * uniform(0)
    pending = jnp.ones(x.shape, bool)
    start: tuple[Array, ...] = (jnp.uint32(0), jnp.zeros_like(x), low, low + width, x, pending)
    return while_loop(lambda s: (s[0] < MAX_SLICE_STEPS) & s[-1].any(), shrink, start)[-2]
