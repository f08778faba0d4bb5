"""Exact random counts from JAX keys.

Counts are returned as floats, so that one too large for an integer is still visible as such.
``hazard`` is q = −ln(1 − p), which keeps its digits at both ends of (0, 1).
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax, random

from jaxcount.numerics.elementary import log, log1p, polynomial
from jaxcount.numerics.special import log_gamma_peak
from jaxcount.runtime.devices import materialised, on_accelerator
from jaxcount.runtime.sharded import while_loop

_INVERSION_LIMIT = 10
_MAX_INVERSION_STEPS = 64
# A GPU makes all attempts at a few gamma draws sooner than it can ask whether to make another. Each
# is refused with a probability under 0.05, so all of them are with one under 10⁻²⁰.
_FEW_GAMMAS = 2**15
_GAMMA_ATTEMPTS = 16
_SINE_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(11))


def open_uniform(key: Array, like: Array) -> Array:
    """Uniforms on (0, 1), with the shape and dtype of ``like``."""
    half_step = jnp.finfo(like.dtype).eps / 2
    return jnp.maximum(random.uniform(key, like.shape, like.dtype), half_step)


class _Attempts(NamedTuple):
    number: Array
    values: Array
    is_pending: Array


def rejection_sample(propose: Callable[[Array], tuple[Array, Array]], like: Array) -> Array:
    """The first value that ``propose(attempt) -> (value, rejected)`` accepts, for each element."""

    def attempt(state: _Attempts) -> _Attempts:
        proposal, is_rejected = propose(state.number)
        values = jnp.where(state.is_pending, proposal, state.values)
        return _Attempts(state.number + 1, values, state.is_pending & is_rejected)

    start = _Attempts(jnp.uint32(0), jnp.zeros_like(like), jnp.ones(like.shape, bool))
    return while_loop(lambda state: state.is_pending.any(), attempt, start).values


def _first_accepted(propose: Callable[[Array], tuple[Array, Array]], num_attempts: int) -> Array:
    """`rejection_sample` with no loop, where one of so many attempts is sure to be accepted."""
    attempts = jnp.arange(num_attempts, dtype=jnp.uint32)
    values, is_rejected = materialised(jax.vmap(propose)(attempts))
    first = is_rejected.argmin(0, keepdims=True)
    return jnp.take_along_axis(values, first, 0, mode="clip")[0]


class _Inversion(NamedTuple):
    """A walk up the Poisson probabilities, which ends where they have used up a uniform."""

    step: Array
    value: Array
    probability: Array  # of a count equal to ``step``
    left: Array  # what remains of the uniform, or −1 once the walk has ended


def _poisson_by_inversion(key: Array, rate: Array) -> Array:
    def goes_on(walk: _Inversion) -> Array:
        return (walk.step < _MAX_INVERSION_STEPS) & (walk.left > walk.probability).any()

    def advance(walk: _Inversion) -> _Inversion:
        step, count, probability, left = walk
        # Rounding can leave a sliver of probability beyond the last term that matters.
        more = (left > probability) & (probability > jnp.finfo(rate.dtype).eps ** 1.2)
        left = jnp.where(more, left - probability, -1)
        return _Inversion(step + 1, count + more, probability * rate / (step + 1), left)

    start = _Inversion(
        jnp.zeros((), rate.dtype), jnp.zeros_like(rate), jnp.exp(-rate), open_uniform(key, rate)
    )
    return while_loop(goes_on, advance, start).value


def _poisson_by_rejection(key: Array, rate: Array) -> Array:
    """Hörmann's transformed rejection, worked in offsets from the rate to keep its digits."""
    whole = jnp.floor(rate)
    # These constants of the hat function are those of his algorithm PTRS.
    b = 0.931 + 2.53 * jnp.sqrt(rate)
    a = -0.059 + 0.02483 * b
    hat_scale = 1.1239 + 1.1328 / (b - 3.4)

    def propose(attempt: Array) -> tuple[Array, Array]:
        u, v = open_uniform(random.fold_in(key, attempt), jnp.stack([rate, rate]))
        edge = 0.5 - jnp.abs(u - 0.5)
        offset = jnp.floor((2 * a / edge + b) * (u - 0.5) + (rate - whole) + 0.43)
        # The log probability is written in count − rate, so that no large terms cancel.
        count = jnp.maximum(whole + offset, 1)
        gap = offset - (rate - whole)
        log_pmf = gap - count * log1p(gap / rate) + log_gamma_peak(count) - log(count)
        log_pmf = jnp.where(offset == -whole, -rate, log_pmf)
        rejected = log(v * hat_scale / (a / edge**2 + b)) > log_pmf
        return whole + offset, rejected | (offset < -whole)

    return rejection_sample(propose, rate)


@jax.jit
def poisson(key: Array, rate: Array) -> Array:
    """Poisson draws in the dtype of ``rate``; ``jax.random.poisson`` rounds it to float32."""
    small_key, large_key = random.split(key)
    small = rate < _INVERSION_LIMIT
    # From here on the standard deviation is below the spacing of floats.
    huge = ~(rate < jnp.finfo(rate.dtype).eps ** -2)
    few = _poisson_by_inversion(small_key, jnp.where(small, rate, 0))
    many = _poisson_by_rejection(large_key, jnp.where(small | huge, _INVERSION_LIMIT, rate))
    return jnp.where(small, few, jnp.where(huge, rate, many))


def normal(u: Array, v: Array) -> Array:
    """Standard normals from uniforms by Box and Muller's method, with a sine that vectorises."""
    angle = jnp.pi * (u - 0.5)
    return jnp.sqrt(-2 * log(v)) * angle * polynomial(_SINE_SERIES, angle * angle)


def marsaglia_tsang(uniforms: Callable[[Array], Array | Sequence[Array]], shape: Array) -> Array:
    """Gamma(shape, 1) draws for shape ≥ 1. ``uniforms(attempt)`` gives three for each element.

    The whole array is redrawn at once. ``jax.random.gamma`` loops over elements on a CPU.
    """
    centre = shape - 1 / 3
    spread = lax.rsqrt(9 * centre)

    def propose(attempt: Array) -> tuple[Array, Array]:
        u, v, coin = uniforms(attempt)
        x = normal(u, v)
        w = spread * x
        log_ratio = x * x / 2 + centre * (3 * (log1p(w) - w) - w * w * (3 + w))
        return centre * (1 + w) ** 3, (w <= -1) | (log(coin) > log_ratio)

    if on_accelerator() and shape.size <= _FEW_GAMMAS:
        return _first_accepted(propose, _GAMMA_ATTEMPTS)
    return rejection_sample(propose, shape)


@jax.jit
def log_gamma(key: Array, shape: Array) -> Array:
    """Logarithms of Gamma(shape, 1) draws; −inf where the shape is 0."""
    shape = lax.stop_gradient(shape)
    three_each = jnp.stack([shape] * 3)

    def uniforms(attempt: Array) -> Array:
        return open_uniform(random.fold_in(key, attempt + 1), three_each)

    # For a shape a below 1, Gamma(a) is Gamma(a + 1) times a uniform to the power 1/a.
    is_small = shape < 1
    log_gammas = log(marsaglia_tsang(uniforms, shape + is_small))
    log_power = log(open_uniform(random.fold_in(key, 0), shape)) / shape
    return log_gammas + jnp.where(is_small, log_power, 0)


@jax.jit
def logarithmic(key: Array, hazard: Array) -> Array:
    """Log(p) draws, as a mixture of geometric distributions."""
    u, v = open_uniform(key, jnp.stack([hazard, hazard]))
    x = hazard * u
    # The geometric distribution has the ratio 1 − exp(−x), whose logarithm is taken in two ways.
    log_ratio = jnp.where(x < 1, log(-jnp.expm1(-x)), log1p(-jnp.exp(-x)))
    return 1 + jnp.floor(jnp.abs(log(v) / log_ratio))


@jax.jit
def negative_binomial(key: Array, dispersion: Array, hazard: Array) -> Array:
    """NB(r, p) draws, as a gamma mixture of Poisson distributions."""
    dispersion, hazard = jnp.broadcast_arrays(dispersion, hazard)
    gamma_key, poisson_key = random.split(key)
    log_rate = log_gamma(gamma_key, dispersion) + hazard + log(-jnp.expm1(-hazard))
    return poisson(poisson_key, jnp.where(dispersion > 0, jnp.exp(log_rate), 0))


def started_negative_binomial(
    key: Array, dispersion: Array, hazard: Array, started: Array | bool = True
) -> Array:
    """NB(r, p) plus, where ``started``, the Log(p) jump that made the count positive."""
    dispersion, hazard = jnp.broadcast_arrays(dispersion, hazard)
    jump_key, rest_key = random.split(key)
    jump = jnp.where(started, logarithmic(jump_key, hazard), 0)
    return jump + negative_binomial(rest_key, dispersion, hazard)


class _Seating(NamedTuple):
    step: Array
    position: Array  # the next customer to consider
    tables: Array


def count_tables(
    uniforms: Callable[[Array], Array], concentration: Array, start: Array, stop: Array
) -> Array:
    """Σ Bernoulli(r / (r + i)) over the integers start ≤ i < stop, with start ≥ 1.

    The probability falls with i, so a geometric skip at the present probability, thinned on
    arrival, is exact and takes O(tables + ln stop) steps. ``uniforms(step)`` gives two for each
    element.
    """
    r = concentration

    def skip(seating: _Seating) -> _Seating:
        step, position, tables = seating
        u, v = uniforms(step)
        here = position.astype(r.dtype)
        gap = jnp.floor(-log(u) / log1p(r / here))
        is_inside = gap < (stop - position).astype(r.dtype)
        # The candidate is kept with the ratio of its own probability to that of the skip.
        opens = is_inside & (v * (r + here + gap) < r + here)
        candidate = position + jnp.where(is_inside, gap, 0).astype(position.dtype)
        return _Seating(step + 1, jnp.where(is_inside, candidate + 1, stop), tables + opens)

    empty = _Seating(jnp.uint32(0), start, jnp.zeros_like(start))
    return while_loop(lambda seating: (seating.position < stop).any(), skip, empty).tables


@jax.jit
def restaurant_tables(key: Array, customers: Array, concentration: Array) -> Array:
    """CRT(n, r) draws, as integers, for integer ``customers``."""
    customers, concentration = jnp.broadcast_arrays(customers, concentration)
    pair = jnp.stack([concentration, concentration])
    later = count_tables(
        lambda step: open_uniform(random.fold_in(key, step), pair),
        concentration,
        jnp.ones_like(customers),
        customers,
    )
    return later + (customers > 0)  # The first customer always opens a table.
