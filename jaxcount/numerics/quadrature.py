"""Expectations of products of rising factorials under a gamma distribution."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random

from jaxcount.numerics import variates
from jaxcount.numerics.elementary import log, log1p
from jaxcount.numerics.special import digamma_difference, log_binomial, log_gamma_peak
from jaxcount.runtime.sharded import while_loop

# A trapezoid rule in ln r, in standard deviations from the mode. The integrand falls like an
# exponential to the left and a double exponential to the right, so only the left is stretched.
_STEP = 0.337
_STRETCH = 0.105
_STRETCH_SCALE = 1.466
_GRID = 7.0 - _STEP * np.arange(48)
NODES = _GRID - _STRETCH * np.expm1(-_GRID / _STRETCH_SCALE)
WEIGHTS = _STEP * (1 + _STRETCH / _STRETCH_SCALE * np.exp(-_GRID / _STRETCH_SCALE))

_NEGLIGIBLE = 1e-15  # A derivative squares its inverse, which float32 must hold.
MAX_NEWTON_STEPS = 60
MODE_TOLERANCE = 0.02  # in standard deviations; the rule does not need its centre exactly

Factor = Callable[[Array, Array], Array]
"""A function of r and of m, the length of one rising factorial."""

SumOverFactors = Callable[[Factor, Array], Array]
"""``total(f, r)`` sums ``f(r, m)`` over the rising factorials of each product."""


def _log_slope(r: Array, m: Array) -> Array:
    """The slope of ln (r + 1)ₘ in ln r."""
    return r * digamma_difference(r + 1, m)


class Polynomial(NamedTuple):
    """A polynomial in r with positive terms: its log, that log's slope in ln r, and its degree."""

    log_value: Callable[[Array], Array]
    log_slope: Callable[[Array], Array]
    degree: Callable[[Array], Array]


def _product(total: SumOverFactors) -> Polynomial:
    """Π (r + 1)ₘ / m!, over the factors that ``total`` sums."""
    return Polynomial(
        log_value=partial(total, log_binomial),
        log_slope=partial(total, _log_slope),
        degree=partial(total, lambda r, m: m + jnp.zeros_like(r)),
    )


def _without_constant(whole: Polynomial) -> Polynomial:
    """(F − 1)/r, for a polynomial F with a constant term of 1."""

    def share(log_value: Array) -> Array:
        """(F − 1)/F."""
        return jnp.maximum(-jnp.expm1(-log_value), _NEGLIGIBLE)

    def log_value(r: Array) -> Array:
        log_whole = whole.log_value(r)
        return log_whole + log(share(log_whole) / r)

    return Polynomial(
        log_value=log_value,
        log_slope=lambda r: jnp.maximum(whole.log_slope(r) / share(whole.log_value(r)) - 1, 0),
        degree=lambda r: jnp.maximum(whole.degree(r) - 1, 0),
    )


class _ModeSearch(NamedTuple):
    """The present estimate x of each mode, which lies between ``low`` and ``high``."""

    num_steps: Array
    x: Array
    low: Array
    high: Array
    width: Array
    is_done: Array


def find_mode(shape: Array, mean: Array, polynomial: Polynomial) -> tuple[Array, Array]:
    """The mode of the integrand in x = ln(r/mean), and its width, by bracketed Newton steps."""

    def slope(x: Array) -> Array:
        return polynomial.log_slope(mean * jnp.exp(x))

    def goes_on(search: _ModeSearch) -> Array:
        return (search.num_steps < MAX_NEWTON_STEPS) & ~search.is_done.all()

    def refine(search: _ModeSearch) -> _ModeSearch:
        # At the mode, shape × eˣ = shape + slope(x). ``gap`` is the log of the ratio of the sides.
        x = search.x
        value, derivative = jax.jvp(slope, (x,), (jnp.ones_like(x),))
        curvature = jnp.maximum(shape + value - derivative, shape)
        gap = log1p(value / shape) - x
        low = jnp.where(gap > 0, x, search.low)
        high = jnp.where(gap > 0, search.high, x)

        # A Newton step that leaves the bracket gives way to bisection.
        newton = x + gap * (shape + value) / curvature
        moved = jnp.where((newton >= low) & (newton <= high), newton, (low + high) / 2)

        # Finished elements stay put, so that no result depends on its neighbours.
        width = jnp.where(search.is_done, search.width, lax.rsqrt(curvature))
        moved = jnp.where(search.is_done, x, moved)
        is_done = ~(jnp.abs(moved - x) > MODE_TOLERANCE * width)  # A NaN is done too.
        return _ModeSearch(search.num_steps + 1, moved, low, high, width, is_done)

    # The slope lies between 0 and the degree, which brackets the mode.
    high = log1p(polynomial.degree(mean) / shape)
    zeros = jnp.zeros_like(high)
    start = _ModeSearch(jnp.int32(0), x=high, low=zeros, high=high, width=zeros, is_done=zeros > 0)
    search = while_loop(goes_on, refine, start)
    return search.x, search.width


def log_mean_rising_product(shape: Array, rate: Array, total: SumOverFactors) -> Array:
    """ln E Π (r + 1)ₘ / m! over r ~ Gamma(shape, rate), for shape ≥ 1.

    ``total(f, r)`` sums ``f(r, m)`` over the factors of each product. Its ``r`` has the axes of
    ``shape`` and one more, for the nodes.
    """
    return _log_mean(shape, rate, _product(total))


def log_mean_for_any_shape(shape: Array, rate: Array, total: SumOverFactors) -> Array:
    """`log_mean_rising_product` for any shape > 0.

    Below 1, the rule would miss the mass near r = 0. Taking out the product's constant term leaves
    a factor r, which raises the shape.
    """
    rest = _log_mean(shape + 1, rate, _without_constant(_product(total)))
    return jax.nn.softplus(log(shape / rate) + rest)


def draw_from_integrand(key: Array, shape: Array, rate: Array, total: SumOverFactors) -> Array:
    """Draw r from the integrand of `log_mean_for_any_shape`, as its rule represents it.

    Most draws are nodes of the rule. Whatever depends smoothly on r then has the right
    distribution, to the rule's precision.
    """
    node_key, gamma_key, choice_key = random.split(key, 3)
    rest = _without_constant(_product(total))
    nodes, terms, _ = _rule(shape + 1, rate, rest)
    chosen = random.categorical(node_key, terms + np.log(WEIGHTS).astype(terms.dtype))
    node = jnp.take_along_axis(nodes, chosen[..., None], -1)[..., 0]
    # The constant term has an integral of 1, and under it r has the gamma distribution itself.
    log_odds = log(shape / rate) + _log_mean(shape + 1, rate, rest)
    is_constant = random.logistic(choice_key, log_odds.shape, log_odds.dtype) > log_odds
    return jnp.where(is_constant, jnp.exp(variates.log_gamma(gamma_key, shape)) / rate, node)


class Rule(NamedTuple):
    """The integrand of `log_mean_for_any_shape`, as the gamma density itself and some nodes.

    Attributes:
        nodes: values of r, along a last axis.
        log_masses: the log of the mass at each. With the density's mass of 1, they add up to the
            mean.
    """

    nodes: Array
    log_masses: Array


def rule_for_any_shape(shape: Array, rate: Array, polynomial: Polynomial, stride: int = 1) -> Rule:
    """The rule for any polynomial whose constant term is 1. A stride of 2 keeps about 5 digits."""
    nodes, terms, width = _rule(shape + 1, rate, _without_constant(polynomial), stride)
    log_unit = log(width) + (log_gamma_peak(shape + 1) + log(shape / rate))[..., None]
    return Rule(nodes, terms + log_unit + np.log(stride * WEIGHTS[::stride]))


def _rule(
    shape: Array, rate: Array, polynomial: Polynomial, stride: int = 1
) -> tuple[Array, Array, Array]:
    """The nodes in r, the log of the integrand at each, and the unit of their spacing in ln r."""
    shape, rate = (value[..., None] for value in jnp.broadcast_arrays(shape, rate))
    mean = shape / rate
    fixed_mean = lax.stop_gradient(mean)
    mode, width = find_mode(lax.stop_gradient(shape), fixed_mean, polynomial)
    x = mode + width * NODES[::stride].astype(mean.dtype)
    nodes = fixed_mean * jnp.exp(x)
    # The nodes stay fixed in r, so gradients reach only the gamma density.
    x = x + (log(fixed_mean) - log(mean))
    return nodes, polynomial.log_value(nodes) - shape * (jnp.expm1(x) - x), width


def _log_mean(shape: Array, rate: Array, polynomial: Polynomial) -> Array:
    _, terms, width = _rule(shape, rate, polynomial)
    peak = lax.stop_gradient(terms.max(-1, keepdims=True))
    area = width * (WEIGHTS.astype(terms.dtype) * jnp.exp(terms - peak)).sum(-1, keepdims=True)
    return (log(area) + peak)[..., 0] + log_gamma_peak(shape)


@jax.jit
def log_mean_rising(shape: Array, rate: Array, m: Array) -> Array:
    """ln E (r + 1)ₘ / m! over r ~ Gamma(shape, rate), elementwise, for shape ≥ 1."""
    shape, rate, m = jnp.broadcast_arrays(shape, rate, m)
    return log_mean_rising_product(shape, rate, lambda factor, r: factor(r, m[..., None]))
