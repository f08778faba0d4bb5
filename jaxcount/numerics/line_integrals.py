"""Integrals of a positive function over the real line, when nothing is known of its peak.

A trapezoid rule closes in on where the mass lies. Its nodes are evenly spaced in the asinh of their
distance from the peak, so they are dense there and still reach far into the tails.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from jaxcount.runtime.sharded import while_loop

_NUM_NODES = 64
_FIRST_REACH = 1e8
_MAX_ZOOMS = 12
_NEGLIGIBLE = 30.0
"""A node matters unless its log density is this far below the highest."""

_ENOUGH_NODES = 0.6 * _NUM_NODES
"""A rule resolves the peak once this many of its nodes matter."""


class _Window(NamedTuple):
    """Where each integral's nodes lie. Every array has a last axis of length 1."""

    peak: Array
    low: Array
    high: Array


class _Search(NamedTuple):
    num_zooms: Array
    window: _Window  # the one to try next
    result: Array  # along a last axis: the log of the area, and the window that gave it
    is_done: Array


def _apply_rule(
    log_density: Callable[[Array], Array], window: _Window
) -> tuple[Array, Array, Array]:
    """The nodes, the log density at each, and the log of the area."""
    peak, low, high = window
    unit = jnp.minimum((high - low) / 8, 1)
    first = jnp.arcsinh((low - peak) / unit)
    last = jnp.arcsinh((high - peak) / unit)
    # A node is at peak + unit × sinh(t), and its weight is in proportion to cosh(t).
    exp_t = jnp.exp(first + (last - first) * np.linspace(0, 1, _NUM_NODES))
    nodes = peak + unit * (exp_t - 1 / exp_t) / 2
    values = jnp.nan_to_num(log_density(nodes), nan=-jnp.inf, posinf=-jnp.inf, neginf=-jnp.inf)
    weights = unit * (exp_t + 1 / exp_t) / 2 * (last - first) / (_NUM_NODES - 1)
    return nodes, values, logsumexp(values, -1, weights, keepdims=True)


def log_integral(log_density: Callable[[Array], Array], shape: tuple[int, ...]) -> Array:
    """ln ∫ exp(log_density(x)) dx, for a batch of integrands of this shape.

    ``log_density`` gets the nodes of each integrand along a further, last axis.
    """

    def goes_on(search: _Search) -> Array:
        return (search.num_zooms < _MAX_ZOOMS) & ~search.is_done.all()

    def zoom(search: _Search) -> _Search:
        nodes, values, area = _apply_rule(log_density, search.window)
        latest = jnp.concatenate([area, *search.window], -1)
        result = jnp.where(search.is_done, search.result, latest)

        # The next window is centred on the highest node, and ends just past those that matter.
        matters = values > values.max(-1, keepdims=True) - _NEGLIGIBLE
        left = matters.argmax(-1) - 1
        right = _NUM_NODES - matters[..., ::-1].argmax(-1)
        chosen = jnp.stack([values.argmax(-1), left, right], -1).clip(0, _NUM_NODES - 1)
        window = _Window(*jnp.split(jnp.take_along_axis(nodes, chosen, -1), 3, -1))
        is_resolved = (search.num_zooms > 0) & (matters.sum(-1, keepdims=True) > _ENOUGH_NODES)
        return _Search(search.num_zooms + 1, window, result, search.is_done | is_resolved)

    zeros = jnp.zeros((*shape, 1))
    widest = _Window(zeros, zeros - _FIRST_REACH, zeros + _FIRST_REACH)
    start = _Search(jnp.int32(0), widest, jnp.zeros((*shape, 4)), zeros > 0)
    result = while_loop(goes_on, zoom, start).result
    area, *window = jnp.split(lax.stop_gradient(result), 4, -1)
    # The search cannot be reversed, so the gradient is that of its last rule. XLA drops this
    # second evaluation unless a derivative uses it.
    _, _, differentiable_area = _apply_rule(log_density, _Window(*window))
    return _with_gradient_of(area, differentiable_area)[..., 0]


@jax.custom_jvp
def _with_gradient_of(value: Array, other: Array) -> Array:
    return value


_with_gradient_of.defjvp(lambda primals, tangents: (primals[1], tangents[1]))
