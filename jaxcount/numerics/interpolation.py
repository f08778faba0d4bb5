"""A smooth function that is needed at many known points, from its values at a few."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ops import segment_sum

from jaxcount.numerics.loops.constants import NEGLIGIBLE_WEIGHT
from jaxcount.runtime.sharded import scan

NUM_NODES = 20
_NUM_PANELS = 8
_PANEL_WIDTH = 2.0
_NODES = np.polynomial.chebyshev.chebpts1(NUM_NODES)
_TO_COEFFICIENTS = np.linalg.inv(np.polynomial.chebyshev.chebvander(_NODES, NUM_NODES - 1)).T

NUM_ROUGH_PANELS = 12
ROUGH_POINTS = (np.polynomial.chebyshev.chebpts1(8) + 1) / 2
TO_ROUGH_WEIGHTS = np.linalg.inv(np.vander(2 * ROUGH_POINTS - 1, increasing=True))


def interpolate(function: Callable[[Array], Array], x: Array) -> Array:
    """``function(x)`` for x ≥ 0, by Chebyshev panels along the last axis.

    Exact to rounding up to x = 16 for a function that is analytic within π of the real axis;
    the panels widen to cover more. Panels that hold no point are skipped.
    """
    reach = lax.stop_gradient(x.max(-1, keepdims=True))
    width = jnp.maximum(_PANEL_WIDTH, reach / _NUM_PANELS)
    panels = jnp.minimum(jnp.floor(x / width), _NUM_PANELS - 1)
    local = 2 * (x / width - panels) - 1

    def fill(result: Array, panel: Array) -> Array:
        values = function(width * (panel + (_NODES.astype(x.dtype) + 1) / 2))
        coefficients = jnp.matmul(values, _TO_COEFFICIENTS.astype(x.dtype), precision="highest")
        # Clenshaw's recurrence sums the series at every point.
        current = previous = jnp.zeros_like(x)
        for degree in range(NUM_NODES - 1, 0, -1):
            term = coefficients[..., degree, None]
            current, previous = term + 2 * local * current - previous, current
        value = coefficients[..., :1] + local * current - previous
        return jnp.where(panels == panel, value, result)

    def visit(result: Array, panel: Array) -> tuple[Array, None]:
        return lax.cond((panels == panel).any(), fill, lambda r, _: r, result, panel), None

    result, _ = scan(visit, jnp.full_like(x, jnp.nan), jnp.arange(_NUM_PANELS, dtype=x.dtype))
    return result


def condensed(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights with the same Σ weight × f(x) as these, which are in rising order.

    They are the nodes of the panels in use, so f must be as for `interpolate`.
    """
    panels, starts = np.unique(np.floor(x / _PANEL_WIDTH), return_index=True)
    # On each panel, the nodes get the weights that give the same sums of Chebyshev polynomials.
    terms = np.polynomial.chebyshev.chebvander(2 * (x / _PANEL_WIDTH % 1) - 1, NUM_NODES - 1)
    moments = np.add.reduceat(terms * weights[:, None], starts)
    points = _PANEL_WIDTH * (panels[:, None] + (_NODES + 1) / 2)
    return points.ravel(), (moments @ _TO_COEFFICIENTS.T).ravel()


def condensed_in_jax(x: Array, weights: Array) -> tuple[Array, Array]:
    """`condensed` for traced points in any order. It has a fixed size, and keeps fewer digits."""
    matters = weights >= NEGLIGIBLE_WEIGHT * weights.max()
    low = jnp.where(matters, x, jnp.inf).min()
    width = jnp.maximum(jnp.where(matters, x, -jnp.inf).max() - low, 1) / NUM_ROUGH_PANELS
    position = ((x - low) / width).clip(0, NUM_ROUGH_PANELS)
    panels = position.astype(jnp.int32).clip(max=NUM_ROUGH_PANELS - 1)
    local = 2 * (position - panels) - 1
    powers = jnp.stack([local**power for power in range(len(ROUGH_POINTS))], -1)
    moments = segment_sum(weights[:, None] * powers, panels, NUM_ROUGH_PANELS)
    points = low + width * (np.arange(NUM_ROUGH_PANELS)[:, None] + ROUGH_POINTS)
    return points.ravel(), (moments @ TO_ROUGH_WEIGHTS).ravel()
