"""The Lévy measures of the generalized gamma process and the stable beta process.

Each is that of `levy`, times x⁻ᵃ/Γ(1 − a) for a discount a < 1, where x is the weight or the
probability. Every function is smooth through a = 0, and so are its gradients.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random

from jaxcount.numerics import levy
from jaxcount.numerics.elementary import log, log1p, polynomial
from jaxcount.numerics.special import digamma_difference, log_rising, log_rising_ratio
from jaxcount.numerics.variates import log_gamma, open_uniform, rejection_sample
from jaxcount.runtime.sharded import while_loop

_SHIFT = 8
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)
_EXPREL_SERIES = tuple(1 / np.cumprod(np.arange(1.0, 13)).item(k) for k in range(12))
_MAX_NEWTON_STEPS = 60


def log_exprel(x: Array) -> Array:
    """ln[(eˣ − 1)/x]."""
    small = jnp.abs(x) < 0.2
    far = jnp.where(small, 1, jnp.abs(x))
    series = log(polynomial(_EXPREL_SERIES, jnp.where(small, x, 0)))
    return jnp.where(small, series, jnp.maximum(x, 0) + log(-jnp.expm1(-far) / far))


@jax.jit
def gamma_rate(c: Array, exposure: Array, a: Array) -> Array:
    """λ = (bᵃ − cᵃ)/a, where b = c + exposure."""
    growth = log1p(exposure / c)
    return growth * jnp.exp(a * log(c) + log_exprel(a * growth))


@jax.jit
def beta_rate(c: Array, exposure: Array, a: Array) -> Array:
    """λ = [f(b) − f(c)]/a, where f(x) = Γ(x)/Γ(x − a) and b = c + exposure.

    With g(x) = Γ(x)/Γ(x + 1 − a), f(x + 1) − f(x) = a g(x). That shifts a small c up, to where f is
    positive and ln f(b) − ln f(c) is a short integral over the discount.
    """
    c, exposure, a = (x[..., None] for x in jnp.broadcast_arrays(c, exposure, a))

    # Each unit of the shift adds g(x) − g(x + exposure), which is g(x) times a relative fall.
    levels = c + np.arange(_SHIFT, dtype=c.dtype)
    falls = -jnp.expm1(-log_rising_ratio(levels, exposure, 1 - a))
    head = (jnp.exp(-log_rising(levels, 1 - a)) * falls).sum(-1, keepdims=True)

    # ``slope`` is [ln f(x + exposure) − ln f(x)]/a. Unless a is far below 0 that difference would
    # cancel, so it is taken as a mean of digamma differences over the discounts from 0 to a.
    x = jnp.where(c < _SHIFT, c + _SHIFT, c)
    is_near = a > -x / _SHIFT
    points = x - jnp.where(is_near, a, 0) * ((_NODES + 1) / 2).astype(c.dtype)
    mean = (digamma_difference(points, exposure) * (_WEIGHTS / 2).astype(c.dtype)).sum(-1)
    minus_a = jnp.where(is_near, 1, -a)
    slope = jnp.where(is_near, mean[..., None], log_rising_ratio(x, minus_a, exposure) / minus_a)
    tail = (x - a) * slope * jnp.exp(log_exprel(a * slope) - log_rising(x, 1 - a))
    return (jnp.where(c < _SHIFT, head, 0) + tail)[..., 0]


@jax.jit
def first_gamma_hit(key: Array, c: Array, exposure: Array, a: Array) -> tuple[Array, Array]:
    """(time, weight) with density ∝ w⁻ᵃ exp(−(c + t) w) on t < ``exposure``."""
    c, exposure, a = jnp.broadcast_arrays(c, exposure, a)
    time_key, weight_key = random.split(key)
    u = open_uniform(time_key, c)
    growth = log1p(exposure / c)
    # (c + t)ᵃ is uniform between its two ends.
    power = a * growth
    passed = jnp.where(jnp.abs(power) < 1e-12, u * growth, log1p(u * jnp.expm1(power)) / a)
    time = jnp.minimum(c * jnp.expm1(passed), exposure)
    return time, jnp.exp(log_gamma(weight_key, 1 - a)) / (c + time)


@jax.jit
def first_beta_hit(key: Array, c: Array, exposure: Array, a: Array) -> tuple[Array, Array]:
    """(time, w = −ln(1 − p)) with density ∝ w p⁻¹⁻ᵃ exp(−(c + t) w) on t < ``exposure``."""
    c, exposure, a = jnp.broadcast_arrays(c, exposure, a)
    time, weight = _beta_hit_by_rejection(key, c, exposure, jnp.maximum(a, -1))

    def with_far_discounts() -> tuple[Array, Array]:
        far_time, far_weight = _beta_hit_by_inversion(key, c, exposure, jnp.maximum(-a, 1))
        return jnp.where(a < -1, far_time, time), jnp.where(a < -1, far_weight, weight)

    return lax.cond((a < -1).any(), with_far_discounts, lambda: (time, weight))


def _beta_hit_by_rejection(key: Array, c: Array, exposure: Array, a: Array) -> tuple[Array, Array]:
    """For a ≥ −1, w/p ≤ 1 + w puts the density under a mixture of two of `first_gamma_hit`'s."""
    # These are the masses of the mixture's two parts, whose discounts are a and −1.
    light = jnp.exp(lax.lgamma(1 - a)) * gamma_rate(c, exposure, a)
    heavy = exposure / (c + exposure) * (1 / c)

    def propose(attempt: Array) -> tuple[Array, Array]:
        coin_key, hit_key = random.split(random.fold_in(key, attempt))
        which, coin = open_uniform(coin_key, jnp.stack([c, c]))
        part_discount = jnp.where(which * (light + heavy) < light, a, -1)
        time, w = first_gamma_hit(hit_key, c, exposure, part_discount)
        # Over the first part, the density is (w/p)¹⁺ᵃ and the envelope is 1 + w¹⁺ᵃ. For a > 0 the
        # envelope needs a further factor 2ᵃ.
        log_w = log(jnp.maximum(w, jnp.finfo(w.dtype).tiny))
        log_envelope = jnp.maximum(a, 0) * math.log(2) + jax.nn.softplus((1 + a) * log_w)
        is_rejected = log(coin) > -(1 + a) * log_exprel(-w) - log_envelope
        return jnp.stack([time, w]), jnp.stack([is_rejected, is_rejected])

    time, weight = rejection_sample(propose, jnp.stack([c, c]))
    return time, weight


class _Newton(NamedTuple):
    num_steps: Array
    log_growth: Array  # ln(1 + t/c)
    is_moving: Array


def _beta_hit_by_inversion(key: Array, c: Array, exposure: Array, s: Array) -> tuple[Array, Array]:
    """For s = −a ≥ 1, p ~ Beta(s, c), so a column outlasts t with probability (c)ₛ/(c + t)ₛ."""
    time_key, beta_key, jump_key = random.split(key, 3)
    # The time is that at which the cumulative hazard reaches this draw.
    hazard = -log1p(open_uniform(time_key, c) * jnp.expm1(-log_rising_ratio(c, exposure, s)))
    tolerance = jnp.finfo(c.dtype).eps ** 0.5

    def goes_on(state: _Newton) -> Array:
        return (state.num_steps < _MAX_NEWTON_STEPS) & state.is_moving

    def refine(state: _Newton) -> _Newton:
        # In ln(1 + t/c) the hazard is convex, so Newton's steps approach it from above.
        time = c * jnp.expm1(state.log_growth)
        excess = log_rising_ratio(c, time, s) - hazard
        move = excess / ((c + time) * digamma_difference(c + time, s))
        is_moving = (move > tolerance * state.log_growth).any()
        return _Newton(state.num_steps + 1, state.log_growth - move, is_moving)

    start = _Newton(jnp.int32(0), jnp.minimum(hazard, log1p(exposure / c)), jnp.bool_(True))
    log_growth = while_loop(goes_on, refine, start).log_growth
    time = jnp.clip(c * jnp.expm1(log_growth), 0, exposure)

    # −ln(1 − p) is infinitely divisible, so its size-biased form is itself plus one more jump.
    log_successes, log_failures = log_gamma(beta_key, jnp.stack([s, c + time]))
    _, jump = levy.first_beta_hit(jump_key, c + time, s)
    return time, jax.nn.softplus(log_successes - log_failures) + jump
