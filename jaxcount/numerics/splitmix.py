"""Cheap float64 variates for Gibbs sweeps.

A sweep needs millions of uniforms, and on a CPU ``jax.random`` spends longer on them than the
sweep does on everything else. Here a 64-bit seed starts a SplitMix64 sequence (Steele, Lea and
Flood, 2014), which fuses into the loop that consumes it. `numerics.loops.draws` reads the same
sequences.
"""

import math
from typing import Any, TypeAlias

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

Seed: TypeAlias = Array | np.ndarray | np.uint64
"""One or more uint64 seeds. Work on NumPy's types stays on the host, and compiles nothing."""


def _mix(z: Any) -> Any:
    """SplitMix64's output function, which scrambles 64 bits."""
    z = (z ^ (z >> 30)) * MULTIPLIERS[0]
    z = (z ^ (z >> 27)) * MULTIPLIERS[1]
    return z ^ (z >> 31)


def branch(seed: Seed, index: int | np.integer | np.ndarray | Array) -> Any:
    """The seed of an independent stream, one for each index."""
    steps = index.astype(np.uint64) if hasattr(index, "astype") else np.uint64(index)
    with np.errstate(over="ignore"):
        return _mix(seed + (steps + 1) * BRANCH_INCREMENT)


def branches(seed: Seed, count: int) -> list[Any]:
    return [branch(seed, index) for index in range(count)]


def require_x64() -> None:
    if not jax.config.read("jax_enable_x64"):
        raise RuntimeError("The Gibbs kernels work in float64: call numpyro.enable_x64() first.")


def seed_of(key: Array) -> Array:
    """The seed that a JAX key stands for."""
    require_x64()
    return jax.random.bits(key, (), jnp.uint64)


def uniform_at(seed: Seed, counters: np.ndarray | Array) -> Any:
    """A stream's uniforms at these positions. They lie in (0, 1), with 52 random bits each."""
    with np.errstate(over="ignore"):
        bits = _mix(seed + counters.astype(np.uint64) * INCREMENT)
    # The bits become the mantissa of a float in [1, 2). Taking off just under 1 keeps it above 0.
    return ((bits >> 12) | BITS_OF_ONE).view(np.float64) - (1 - 2.0**-53)


def uniform(seed: Seed, shape: tuple[int, ...]) -> Any:
    """A stream's first uniforms."""
    size = math.prod(shape)
    counters = lax.iota(np.uint64, size) if isinstance(seed, Array) else np.arange(size)
    return uniform_at(seed, counters.reshape(shape))


def log_gammas_in_jax(seed: Array, first_counter: Array, shapes: Array) -> list[Array]:
    """The JAX form of `draws.log_gammas_operation`."""
    counters = first_counter + lax.iota(np.int64, shapes.size).reshape(shapes.shape)
    attempts_seed = branch(seed, 1)

    def uniforms(attempt: Array) -> list[Array]:
        return [uniform_at(branch(attempts_seed, 3 * attempt + i), counters) for i in range(3)]

    # For a shape a below 1, Gamma(a) is Gamma(a + 1) times a uniform to the power 1/a.
    is_small = shapes < 1
    gammas = marsaglia_tsang(uniforms, shapes + is_small)
    log_power = jnp.log(uniform_at(branch(seed, 0), counters)) / shapes
    return [jnp.log(gammas) + jnp.where(is_small, log_power, 0)]


def log_gammas(seed: Array, *shapes: Array) -> list[Array]:
    """Logarithms of Gamma(shape, 1) draws for each array of shapes; −inf where a shape is 0."""
    # These import Numba, which a prior's density does not need.
    from jaxcount.numerics.loops import draws
    from jaxcount.runtime import bridge

    results = []
    for index, part in enumerate(shapes):
        arguments = seed, np.int64(index * COUNTERS_PER_ARRAY), jnp.asarray(part, float)
        result = jax.ShapeDtypeStruct(np.shape(part), np.float64)
        results += bridge.call(
            draws.log_gammas_operation, arguments, [result], elsewhere=log_gammas_in_jax
        )
    return results
