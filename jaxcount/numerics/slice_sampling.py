"""Slice sampling of many independent scalars at once."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcount.numerics import splitmix
from jaxcount.numerics.elementary import log
from jaxcount.numerics.loops.draws import MAX_SLICE_STEPS
from jaxcount.runtime.devices import materialised, on_accelerator
from jaxcount.runtime.sharded import scan, while_loop

_PROPOSALS_AT_ONCE = 32
"""A GPU tries this many and no more, which usually shrinks an interval a million times over.

If all are refused, the point stays where it is. Such a limit leaves the update exact.
"""


Uniforms = Callable[[Array | int], Array]
LogDensity = Callable[[Array], Array]


class _Search(NamedTuple):
    """The state of the shrinking intervals. Each array but ``step`` has the shape of x."""

    step: Array
    level: Array  # The slice is wherever the log density is above this.
    low: Array
    high: Array
    result: Array
    is_pending: Array


def slice_step(seed: Array, log_density: LogDensity, x: Array, *, width: Array | float) -> Array:
    """One update of each element of x, by shrinking a random interval of a fixed width.

    ``log_density`` maps x to one value for each element. This is Neal's (2003) procedure without
    stepping out: a generous width costs only its logarithm.
    """

    def uniform(index: Array | int) -> Array:
        return splitmix.uniform(splitmix.branch(seed, index), x.shape)

    low = x - width * uniform(0)
    search = _all_at_once if on_accelerator() else _in_turn
    return search(uniform, log_density, x, low, low + width)


def _shrunk(x: Array, low: Array, high: Array, refused: Array) -> tuple[Array, Array]:
    return jnp.where(refused < x, refused, low), jnp.where(refused > x, refused, high)


def _in_turn(
    uniform: Uniforms, log_density: LogDensity, x: Array, low: Array, high: Array
) -> Array:
    def goes_on(search: _Search) -> Array:
        return (search.step < MAX_SLICE_STEPS) & search.is_pending.any()

    def shrink(search: _Search) -> _Search:
        step, level, low, high, result, is_pending = search
        # Step 0 evaluates the starting point, so that the density is compiled only once.
        proposal = jnp.where(step == 0, x, low + uniform(step + 1) * (high - low))
        value = log_density(proposal)
        level = jnp.where(step == 0, value + log(uniform(1)), level)
        is_accepted = is_pending & (step > 0) & (value > level)
        result = jnp.where(is_accepted, proposal, result)
        low, high = _shrunk(x, low, high, proposal)
        return _Search(step + 1, level, low, high, result, is_pending & ~is_accepted)

    start = _Search(jnp.uint32(0), jnp.zeros_like(x), low, high, x, jnp.ones(x.shape, bool))
    return while_loop(goes_on, shrink, start).result


def _all_at_once(
    uniform: Uniforms, log_density: LogDensity, x: Array, low: Array, high: Array
) -> Array:
    """The same move with no open loop. Each proposal is made as if those before were refused."""
    uniforms = jax.vmap(uniform)(jnp.arange(1, _PROPOSALS_AT_ONCE + 1, dtype=jnp.uint32))
    uniforms, x, low, high = materialised((uniforms, x, low, high))
    steps = jnp.arange(_PROPOSALS_AT_ONCE).reshape(-1, *(1,) * x.ndim)

    def propose(interval: tuple[Array, Array], u: Array) -> tuple[tuple[Array, Array], Array]:
        low, high = interval
        proposal = low + u * (high - low)
        return _shrunk(x, low, high, proposal), proposal

    _, proposals = scan(propose, (low, high), uniforms[1:], unroll=True)
    proposals = materialised(jnp.concatenate([x[None], proposals]))

    # Entry 0 is the starting point, which is also what remains if no proposal lies in the slice.
    values = materialised(jax.vmap(log_density)(proposals))
    is_in_slice = (steps > 0) & (values > values[0] + log(uniforms[0]))
    first = is_in_slice.argmax(0, keepdims=True)
    return materialised(jnp.take_along_axis(proposals, first, 0, mode="clip")[0])
