"""Cheap float64 variates for Gibbs sweeps.

A sweep needs millions of uniforms, and on a CPU ``jax.random`` spends longer on them than the
sweep does on everything else. Here one JAX key yields 64-bit seeds, and each seed starts a
SplitMix64 sequence (Steele, Lea and Flood, 2014), which fuses into the loop that consumes it.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcount.numerics.elementary import log
from jaxcount.numerics.variates import marsaglia_tsang

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_BRANCH_INCREMENT = np.uint64(0xD1B54A32D192ED03)
_BITS_OF_ONE = np.uint64(0x3FF << 52)


def _mix(z: Array) -> Array:
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


def branch(seed: Array, index: Array | int) -> Array:
    """The seed of an independent stream, one for each index."""
    return _mix(seed + (jnp.asarray(index, jnp.uint64) + 1) * _BRANCH_INCREMENT)


def seeds(key: Array, count: int) -> Array:
    """``count`` seeds from a JAX key."""
    if not jax.config.read("jax_enable_x64"):
        raise RuntimeError("The Gibbs kernels work in float64: call numpyro.enable_x64() first.")
    return jax.random.bits(key, (count,), jnp.uint64)


def uniform_at(seed: Array, places: Array) -> Array:
    """A stream's uniforms at these places. They lie in (0, 1), with 52 random bits each."""
    bits = _mix(seed + places.astype(jnp.uint64) * _INCREMENT)
    return lax.bitcast_convert_type((bits >> 12) | _BITS_OF_ONE, jnp.float64) - (1 - 2.0**-53)


def uniform(seed: Array, shape: tuple[int, ...]) -> Array:
    """A stream's first uniforms."""
    return uniform_at(seed, lax.iota(jnp.uint64, math.prod(shape)).reshape(shape))


@jax.jit
def gamma(seed: Array, shape: Array) -> Array:
    """Gamma(shape, 1) draws for shape ≥ 1."""
    return marsaglia_tsang(
        lambda attempt: [uniform(branch(seed, 3 * attempt + i), shape.shape) for i in range(3)],
        shape,
    )


def log_gammas(seed: Array, *shapes: Array) -> list[Array]:
    """Logarithms of Gamma(shape, 1) draws for any shapes ≥ 0; −inf where the shape is 0.

    Several arrays share one rejection loop, which saves compiling and running one for each.
    """
    shape = jnp.concatenate([part.ravel() for part in shapes])
    small = shape < 1
    boost = jnp.where(small, log(uniform(branch(seed, 0), shape.shape)) / shape, 0)
    draws = log(gamma(branch(seed, 1), shape + small)) + boost
    parts = jnp.split(draws, np.cumsum([part.size for part in shapes])[:-1])
    return [part.reshape(like.shape) for part, like in zip(parts, shapes, strict=True)]
