"""Draws from the Lévy measures of the gamma and beta processes.

Rows take turns on a time axis, each for as long as its exposure, and an atom of weight w is hit at
rate w. An atom that is hit at all has a first time, and that time and its weight are easy to draw
together. The rest of its counts are then independent, which avoids truncated distributions with
heavy tails.
"""

from collections.abc import Callable
from typing import NamedTuple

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
    # ln(c + t) is uniform between its two ends, and given t the weight is exponential.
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
        which, v, coin = open_uniform(random.fold_in(level_key, attempt), jnp.stack([c, c, c]))
        x = r / jnp.expm1(v * tail)
        level = c + jnp.maximum(jnp.ceil(x - c), 1)
        is_first = which * (head + tail) < head
        acceptance = x / level * ((x + r) / (level + r))
        return jnp.where(is_first, c, level), ~is_first & (coin > acceptance)

    x = rejection_sample(propose, c)
    # Given x, the time has a density in proportion to (x + t)⁻², and the weight is Gamma(2, x + t).
    u, v, w = open_uniform(key, jnp.stack([c, c, c]))
    time = jnp.minimum(r * u * (x / (x + r * (1 - u))), r)
    return time, -log(v * w) / (x + time)


class _Jumps(NamedTuple):
    step: Array
    clock: Array  # the time of the last arrival of a Poisson process of rate 1
    total: Array


def log_beta_jumps(uniforms: Callable[[Array], Array], mass: Array, concentration: Array) -> Array:
    """What logBeta(γ, b) adds to Gamma(γ, b): Poisson(γ/b) exponential jumps, thinned.

    ``uniforms(step)`` has shape ``(3, JUMPS_PER_ROUND, *mass.shape)``.
    """
    horizon = mass / concentration

    def add_round(jumps: _Jumps) -> _Jumps:
        wait, size, coin = uniforms(jumps.step)
        arrivals = jumps.clock - jnp.cumsum(log(wait), 0)
        x = -log(size) / concentration
        # A jump is kept with probability 1/(1 − exp(−x)) − 1/x, which near 0 needs its series.
        probability = jnp.where(x < 0.05, 0.5 + x / 12 - x**3 / 720, -1 / jnp.expm1(-x) - 1 / x)
        is_kept = (arrivals < horizon) & (coin < probability)
        return _Jumps(jumps.step + 1, arrivals[-1], jumps.total + jnp.where(is_kept, x, 0).sum(0))

    zeros = jnp.zeros_like(horizon)
    start = _Jumps(jnp.uint32(0), zeros, zeros)
    return while_loop(lambda jumps: (jumps.clock < horizon).any(), add_round, start).total
