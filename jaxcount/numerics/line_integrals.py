"""Integrals of a positive function over the real line, when nothing is known of its peak.

A trapezoid rule closes in on where the mass lies. Its nodes are evenly spaced in the asinh of their
distance from the peak, so they are dense there and still reach far into the tails.
"""

from collections.abc import Callable
from functools import partial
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

_ENOUGH_NODES = 0.6
"""A rule resolves the peak once this share of its nodes matter."""


class Window(NamedTuple):
    """Where each integral's nodes lie. Every array has a last axis of length 1."""

    peak: Array
    low: Array
    high: Array


class _Search(NamedTuple):
    num_zooms: Array
    window: Window  # the one to try next
    result: Array  # along a last axis: the log of the area, and the window that gave it
    is_done: Array


def rule_on(window: Window, num_nodes: int) -> tuple[Array, Array]:
    """The nodes and their weights, along a last axis."""
    peak, low, high = window
    unit = jnp.minimum((high - low) / 8, 1)
    first = jnp.arcsinh((low - peak) / unit)
    last = jnp.arcsinh((high - peak) / unit)
    # A node is at peak + unit × sinh(t), and its weight is in proportion to cosh(t).
    exp_t = jnp.exp(first + (last - first) * np.linspace(0, 1, num_nodes))
    nodes = peak + unit * (exp_t - 1 / exp_t) / 2
    return nodes, unit * (exp_t + 1 / exp_t) / 2 * (last - first) / (num_nodes - 1)


def _apply_rule(
    log_density: Callable[[Array], Array], window: Window, num_nodes: int
) -> tuple[Array, Array, Array]:
    """The nodes, the log density at each, and the log of the area."""
    nodes, weights = rule_on(window, num_nodes)
    values = jnp.nan_to_num(log_density(nodes), nan=-jnp.inf, posinf=-jnp.inf, neginf=-jnp.inf)
    return nodes, values, logsumexp(values, -1, weights, keepdims=True)


def _search(
    log_density: Callable[[Array], Array],
    shape: tuple[int, ...],
    reach: Array | float,
    num_nodes: int,
) -> _Search:
    """Zoom in from the window that reaches this far on either side of 0."""

    def goes_on(search: _Search) -> Array:
        return (search.num_zooms < _MAX_ZOOMS) & ~search.is_done.all()

    def zoom(search: _Search) -> _Search:
        nodes, values, area = _apply_rule(log_density, search.window, num_nodes)
        latest = jnp.concatenate([area, *search.window], -1)
        result = jnp.where(search.is_done, search.result, latest)

        # The next window is centred on the highest node, and ends just past those that matter.
        matters = values > values.max(-1, keepdims=True) - _NEGLIGIBLE
        left = matters.argmax(-1) - 1
        right = num_nodes - matters[..., ::-1].argmax(-1)
        chosen = jnp.stack([values.argmax(-1), left, right], -1).clip(0, num_nodes - 1)
        window = Window(*jnp.split(jnp.take_along_axis(nodes, chosen, -1), 3, -1))
        window = jax.tree.map(partial(jnp.where, search.is_done), search.window, window)
        is_resolved = (search.num_zooms > 0) & (matters.mean(-1, keepdims=True) > _ENOUGH_NODES)
        return _Search(search.num_zooms + 1, window, result, search.is_done | is_resolved)

    zeros = jnp.zeros((*shape, 1))
    widest = Window(zeros, zeros - reach, zeros + reach)
    start = _Search(jnp.int32(0), widest, jnp.zeros((*shape, 4)), zeros > 0)
    return while_loop(goes_on, zoom, start)


def locate(
    log_density: Callable[[Array], Array], shape: tuple[int, ...], reach: Array, num_nodes: int
) -> Window:
    """Where the mass of each integrand lies. It must be within ``reach`` of 0."""
    return _search(log_density, shape, reach, num_nodes).window


def log_integral(log_density: Callable[[Array], Array], shape: tuple[int, ...]) -> Array:
    """ln ∫ exp(log_density(x)) dx, for a batch of integrands of this shape.

    ``log_density`` gets the nodes of each integrand along a further, last axis.
    """
    result = _search(log_density, shape, _FIRST_REACH, _NUM_NODES).result
    area, *window = jnp.split(lax.stop_gradient(result), 4, -1)
    # The search cannot be reversed, so the gradient is that of its last rule. XLA drops this
    # second evaluation unless a derivative uses it.
    _, _, differentiable_area = _apply_rule(log_density, Window(*window), _NUM_NODES)
    return _with_gradient_of(area, differentiable_area)[..., 0]


@jax.custom_jvp
def _with_gradient_of(value: Array, other: Array) -> Array:
    return value


_with_gradient_of.defjvp(lambda primals, tangents: (primals[1], tangents[1]))
