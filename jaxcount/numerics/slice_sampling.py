"""Slice sampling of many independent scalars at once."""

from collections.abc import Callable
from typing import NamedTuple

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


class _Search(NamedTuple):
    """The state of the shrinking intervals. Each array but ``step`` has the shape of x."""

    step: Array
    level: Array  # The slice is wherever the log density is above this.
    low: Array
    high: Array
    result: Array
    is_pending: Array


def slice_step(
    seed: Array, log_density: Callable[[Array], Array], x: Array, *, width: Array | float
) -> Array:
    """One update of each element of x, by shrinking a random interval of a fixed width.

    ``log_density`` maps x to one value for each element. This is Neal's (2003) procedure without
    stepping out: a generous width costs only its logarithm.
    """

    def uniform(index: Array | int) -> Array:
        return splitmix.uniform(splitmix.branch(seed, index), x.shape)

    batch_size = _BATCH if on_accelerator() else 1

    def evaluate(proposals: Array) -> Array:
        if batch_size == 1:
            return log_density(proposals[0])[None]
        return jax.vmap(log_density)(proposals)

    def goes_on(search: _Search) -> Array:
        return (search.step < MAX_SLICE_STEPS) & search.is_pending.any()

    def shrink(search: _Search) -> _Search:
        step, level, low, high, result, is_pending = search
        # Each proposal of a batch is made as if those before it had been refused.
        proposals = []
        for i in range(batch_size):
            # Step 0 evaluates the starting point, so that the density is compiled only once.
            proposal = jnp.where(step + i == 0, x, low + uniform(step + i + 1) * (high - low))
            low = jnp.where(proposal < x, proposal, low)
            high = jnp.where(proposal > x, proposal, high)
            proposals.append(proposal)
        values = evaluate(jnp.stack(proposals))
        level = jnp.where(step == 0, values[0] + log(uniform(1)), level)

        # The first proposal that lies in the slice is taken.
        for i, proposal in enumerate(proposals):
            is_accepted = is_pending & (step + i > 0) & (values[i] > level)
            result = jnp.where(is_accepted, proposal, result)
            is_pending = is_pending & ~is_accepted
        return _Search(step + batch_size, level, low, high, result, is_pending)

    low = x - width * uniform(0)
    start = _Search(jnp.uint32(0), jnp.zeros_like(x), low, low + width, x, jnp.ones(x.shape, bool))
    return while_loop(goes_on, shrink, start).result
