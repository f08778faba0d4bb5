"""Draws from the Lévy measures of the gamma and beta processes.

Rows take turns on a time axis, each for as long as its exposure, and an atom of weight w is hit at
rate w. An atom that is hit at all has a first time, and that time and its weight are easy to draw
together. The rest of its counts are then independent, which avoids truncated distributions with
heavy tails.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, random

from jaxcount.numerics.elementary import log, log1p
from jaxcount.numerics.variates import open_uniform, rejection_sample
from jaxcount.runtime.sharded import while_loop

JUMPS_PER_ROUND = 8


@jax.jit
def first_gamma_hit(key: Array, concentration: Array, exposure: Array) -> tuple[Array, Array]:
    """(time, weight) with density ∝ exp(−(c + t) w) on t < ``exposure``."""
    c, exposure = jnp.broadcast_arrays(concentration, exposure)
    u, v = open_uniform(key, jnp.stack([c, c]))
    time = jnp.minimum(c * jnp.expm1(u * log1p(exposure / c)), exposure)
    return time, -log(v) / (c + time)


@jax.jit
def first_beta_hit(key: Array, concentration: Array, exposure: Array) -> tuple[Array, Array]:
    """(time, w = −ln(1 − p)) with density ∝ w exp(−(c + t) w) / (1 − exp(−w)) on t < ``exposure``.

    Expanding the denominator gives a mixture over x = c, c + 1, ... with weights r / (x (x + r)).
    """
    c, r = jnp.broadcast_arrays(concentration, exposure)
    level_key, key = random.split(key)
    head = r / (c + r) * (1 / c)
    tail = log1p(r / c)

    def propose(attempt: Array) -> tuple[Array, Array]:
        # Past the first, the weights lie under the same curve taken as a density on x > c.
        u, v, w = open_uniform(random.fold_in(level_key, attempt), jnp.stack([c, c, c]))
        x = r / jnp.expm1(v * tail)
        level = c + jnp.maximum(jnp.ceil(x - c), 1)
        first = u * (head + tail) < head
        return jnp.where(first, c, level), ~first & (w > x / level * ((x + r) / (level + r)))

    x = rejection_sample(propose, c)
    u, v, w = open_uniform(key, jnp.stack([c, c, c]))
    time = jnp.minimum(r * u * (x / (x + r * (1 - u))), r)
    return time, -log(v * w) / (x + time)


def log_beta_jumps(uniforms: Callable[[Array], Array], mass: Array, concentration: Array) -> Array:
    """What logBeta(γ, b) adds to Gamma(γ, b): Poisson(γ/b) exponential jumps, thinned.

    ``uniforms(step)`` has shape ``(3, JUMPS_PER_ROUND, *mass.shape)``.
    """
    horizon = mass / concentration

    def add_round(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        step, clock, total = state
        wait, size, coin = uniforms(step)
        arrivals = clock - jnp.cumsum(log(wait), 0)
        x = -log(size) / concentration
        chance = jnp.where(x < 0.05, 0.5 + x / 12 - x**3 / 720, -1 / jnp.expm1(-x) - 1 / x)
        kept = (arrivals < horizon) & (coin < chance)
        return step + 1, arrivals[-1], total + jnp.where(kept, x, 0).sum(0)

    zeros = jnp.zeros_like(horizon)
    start = (jnp.uint32(0), zeros, zeros)
    return while_loop(lambda state: (state[1] < horizon).any(), add_round, start)[2]
