"""Cheap float64 variates for Gibbs sweeps.

A sweep needs millions of uniforms, and on a CPU ``jax.random`` spends longer on them than the
sweep does on everything else. Here a 64-bit seed starts a SplitMix64 sequence (Steele, Lea and
Flood, 2014), which fuses into the loop that consumes it. `numerics.loops.draws` reads the same
sequences.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcount.numerics.loops.constants import (
    BITS_OF_ONE,
    BRANCH_INCREMENT,
    COUNTERS_PER_ARRAY,
    INCREMENT,
    MULTIPLIERS,
)
from jaxcount.numerics.variates import marsaglia_tsang


def _mix(z: Any) -> Any:
    z = (z ^ (z >> 30)) * MULTIPLIERS[0]
    z = (z ^ (z >> 27)) * MULTIPLIERS[1]
    return z ^ (z >> 31)


def branch(seed: Any, index: Any) -> Any:
    """The seed of an independent stream, one for each index. NumPy's input stays on the host."""
    steps = index.astype(np.uint64) if hasattr(index, "astype") else np.uint64(index)
    with np.errstate(over="ignore"):
        return _mix(seed + (steps + 1) * BRANCH_INCREMENT)


def branches(seed: Any, count: int) -> list[Any]:
    return [branch(seed, index) for index in range(count)]


def require_x64() -> None:
    if not jax.config.read("jax_enable_x64"):
        raise RuntimeError("The Gibbs kernels work in float64: call numpyro.enable_x64() first.")


def seed_of(key: Array) -> Array:
    """The seed that a JAX key stands for."""
    require_x64()
    return jax.random.bits(key, (), jnp.uint64)


def uniform_at(seed: Any, places: Any) -> Any:
    """A stream's uniforms at these places. They lie in (0, 1), with 52 random bits each."""
    with np.errstate(over="ignore"):
        bits = _mix(seed + places.astype(np.uint64) * INCREMENT)
    return ((bits >> 12) | BITS_OF_ONE).view(np.float64) - (1 - 2.0**-53)


def uniform(seed: Any, shape: tuple[int, ...]) -> Any:
    """A stream's first uniforms."""
    count = partial(lax.iota, np.uint64) if isinstance(seed, Array) else np.arange
    return uniform_at(seed, count(math.prod(shape)).reshape(shape))


def log_gammas_in_jax(seed: Array, first_place: Array, shapes: Array) -> list[Array]:
    places = first_place + lax.iota(np.int64, shapes.size).reshape(shapes.shape)
    small = shapes < 1
    tries = branch(seed, 1)
    boosted = marsaglia_tsang(
        lambda attempt: [uniform_at(branch(tries, 3 * attempt + i), places) for i in range(3)],
        shapes + small,
    )
    boost = jnp.log(uniform_at(branch(seed, 0), places)) / shapes
    return [jnp.log(boosted) + jnp.where(small, boost, 0)]


def log_gammas(seed: Array, *shapes: Array) -> list[Array]:
    """Logarithms of Gamma(shape, 1) draws for each array of shapes; −inf where a shape is 0."""
    from jaxcount.numerics.loops import draws
    from jaxcount.runtime import bridge

    return [
        bridge.call(
            draws.log_gammas_operation,
            (seed, np.int64(index * COUNTERS_PER_ARRAY), jnp.asarray(part, float)),
            [jax.ShapeDtypeStruct(np.shape(part), np.float64)],
            elsewhere=log_gammas_in_jax,
        )[0]
        for index, part in enumerate(shapes)
    ]
