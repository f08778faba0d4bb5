"""The Lévy measures of the generalized gamma process and the stable beta process.

Each is that of `levy`, times x⁻ᵃ/Γ(1 − a) for a discount a < 1, where x is the weight or the
probability. Every function is smooth through a = 0, and so are its gradients.
"""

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
    levels = c + np.arange(_SHIFT, dtype=c.dtype)
    falls = -jnp.expm1(-log_rising_ratio(levels, exposure, 1 - a))
    head = (jnp.exp(-log_rising(levels, 1 - a)) * falls).sum(-1, keepdims=True)

    x = jnp.where(c < _SHIFT, c + _SHIFT, c)
    near = a > -x / _SHIFT
    points = x - jnp.where(near, a, 0) * ((_NODES + 1) / 2).astype(c.dtype)
    mean = (digamma_difference(points, exposure) * (_WEIGHTS / 2).astype(c.dtype)).sum(-1)
    size = jnp.where(near, 1, -a)
    slope = jnp.where(near, mean[..., None], log_rising_ratio(x, size, exposure) / size)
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
    hits = _beta_hit_by_rejection(key, c, exposure, jnp.maximum(a, -1))
    return lax.cond(
        (a < -1).any(),
        lambda: jax.tree.map(
            lambda far, near: jnp.where(a < -1, far, near),
            _beta_hit_by_inversion(key, c, exposure, jnp.maximum(-a, 1)),
            hits,
        ),
        lambda: hits,
    )


def _beta_hit_by_rejection(key: Array, c: Array, exposure: Array, a: Array) -> tuple[Array, Array]:
    """For a ≥ −1, w/p ≤ 1 + w puts the density under a mixture of two of `first_gamma_hit`'s."""
    light = jnp.exp(lax.lgamma(1 - a)) * gamma_rate(c, exposure, a)
    heavy = exposure / (c + exposure) * (1 / c)

    def propose(attempt: Array) -> tuple[Array, Array]:
        coin_key, hit_key = random.split(random.fold_in(key, attempt))
        which, coin = open_uniform(coin_key, jnp.stack([c, c]))
        time, w = first_gamma_hit(
            hit_key, c, exposure, jnp.where(which * (light + heavy) < light, a, -1)
        )
        log_w = log(jnp.maximum(w, jnp.finfo(w.dtype).tiny))
        bound = jnp.maximum(a, 0) * np.log(2).item() + jax.nn.softplus((1 + a) * log_w)
        rejected = log(coin) > -(1 + a) * log_exprel(-w) - bound
        return jnp.stack([time, w]), jnp.stack([rejected, rejected])

    time, weight = rejection_sample(propose, jnp.stack([c, c]))
    return time, weight


def _beta_hit_by_inversion(key: Array, c: Array, exposure: Array, s: Array) -> tuple[Array, Array]:
    """For s = −a ≥ 1, p ~ Beta(s, c), so a column outlasts t with probability (c)ₛ/(c + t)ₛ."""
    time_key, beta_key, jump_key = random.split(key, 3)
    hazard = -log1p(open_uniform(time_key, c) * jnp.expm1(-log_rising_ratio(c, exposure, s)))
    tolerance = jnp.finfo(c.dtype).eps ** 0.5

    def refine(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        # In v = ln(1 + t/c) the hazard is convex, so Newton's steps approach it from above.
        steps, v, _ = state
        time = c * jnp.expm1(v)
        move = (log_rising_ratio(c, time, s) - hazard) / (
            (c + time) * digamma_difference(c + time, s)
        )
        return steps + 1, v - move, (move > tolerance * v).any()

    start = jnp.int32(0), jnp.minimum(hazard, log1p(exposure / c)), jnp.bool_(True)
    v = while_loop(lambda x: (x[0] < _MAX_NEWTON_STEPS) & x[2], refine, start)[1]
    time = jnp.clip(c * jnp.expm1(v), 0, exposure)
    # −ln(1 − p) is infinitely divisible, so its size-biased form is itself plus one more jump.
    successes, failures = log_gamma(beta_key, jnp.stack([s, c + time]))
    return time, jax.nn.softplus(successes - failures) + levy.first_beta_hit(jump_key, c + time, s)[
        1
    ]
