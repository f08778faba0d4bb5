"""Costly, smooth functions, tabulated on the host and then evaluated in constant time.

A function in `Curves` is a straight line in ln x at both ends. What is left once those lines are
taken out is analytic in t = ln[(1 + x)/(1 + x/reach)], which maps all of (0, ∞) to (0, ln reach).
Equal polynomial panels cover that interval, so no table is ever extrapolated.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev
from scipy import sparse
from scipy.special import gammaln

from jaxcount.numerics.elementary import Values, log, log1p
from jaxcount.numerics.special import stirling_series
from jaxcount.runtime.pytrees import from_numpy

NUM_TERMS = 16
_VALUES_AT_ONCE = 1024


class Axis(NamedTuple):
    """Where the panels lie, and the ``knee`` at which one end line gives way to the other."""

    num_panels: Any  # (), as is each of the others
    reach: Any
    knee: Any

    def points(self, panels: np.ndarray, local: np.ndarray) -> np.ndarray:
        """x at positions from −1 to 1 within panels."""
        span = math.log(self.reach)
        t = (panels + (local + 1) / 2) * (span / self.num_panels)
        return np.expm1(t) / -np.expm1(t - span)

    def end_lines(self, x: Any, log: Callable[..., Any], log1p: Callable[..., Any]) -> Any:
        """The functions that the slopes at 0 and at ∞ multiply."""
        return log(x / (1 + x / self.knee)), log1p(x / self.knee)


class Curves(NamedTuple):
    """Several tabulated functions of x > 0, as polynomial panels on one shared axis.

    Attributes:
        coefficients: (function and panel) × power.
        at_zero: each function's slope in ln x as x → 0.
        at_infinity: the same as x → ∞.
    """

    coefficients: Array
    at_zero: Array  # (functions,)
    at_infinity: Array  # (functions,)
    axis: Axis

    def plus(self, constants: np.ndarray) -> "Curves":
        """These functions, each plus a constant."""
        coefficients = self.coefficients.copy()
        coefficients[:, 0] += np.repeat(constants, self.axis.num_panels)
        return self._replace(coefficients=coefficients)


def _horner(coefficients: Array, x: Values) -> Array:
    value = coefficients[..., -1]
    for power in range(coefficients.shape[-1] - 2, -1, -1):
        value = value * x + coefficients[..., power]
    return value


@jax.jit
def evaluate(curves: Curves, index: Array | int, x: Array) -> Array:
    """Function ``index`` at x, elementwise."""
    axis = curves.axis
    x = jnp.maximum(x, jnp.finfo(x.dtype).tiny)
    position = log((1 + x) / (1 + x / axis.reach)) * (axis.num_panels / log(axis.reach))
    panel = jnp.clip(position.astype(jnp.int32), 0, axis.num_panels - 1)
    coefficients = curves.coefficients.at[index * axis.num_panels + panel].get(mode="clip")
    low, high = axis.end_lines(x, log, log1p)
    ends = curves.at_zero.at[index].get(mode="clip") * low
    ends += curves.at_infinity.at[index].get(mode="clip") * high
    return ends + _horner(coefficients, 2 * (position - panel) - 1)


def evaluate_on_host(curves: Curves, index: np.ndarray, x: np.ndarray) -> np.ndarray:
    """`evaluate`, in NumPy."""
    axis = curves.axis
    position = np.log((1 + x) / (1 + x / axis.reach)) * (axis.num_panels / math.log(axis.reach))
    panel = np.minimum(position.astype(np.intp), axis.num_panels - 1)
    coefficients = curves.coefficients.take(index * axis.num_panels + panel, axis=0)
    low, high = axis.end_lines(x, np.log, np.log1p)
    ends = curves.at_zero[index] * low + curves.at_infinity[index] * high
    return ends + _horner(coefficients, 2 * (position - panel) - 1)


@cache
def _powers(num_terms: int) -> np.ndarray:
    """The matrix that turns Chebyshev coefficients into those of powers."""
    rows = (chebyshev.cheb2poly(unit) for unit in np.eye(num_terms))
    return np.array([np.pad(row, (0, num_terms - len(row))) for row in rows])


def from_chebyshev(series: np.ndarray) -> np.ndarray:
    """`Curves.coefficients`, from Chebyshev series along the last axis."""
    return series.reshape(-1, series.shape[-1]) @ _powers(series.shape[-1])


def straight_lines(slopes: np.ndarray, constants: np.ndarray) -> Curves:
    """slope × ln x + constant."""
    axis = Axis(num_panels=np.int32(1), reach=np.float64(2), knee=np.float64(1))
    return from_numpy(Curves)(constants[:, None], slopes, slopes, axis)


def log_binomial_on_host(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`special.log_binomial` on the host, where SciPy's ``betaln`` loses up to seven digits."""
    n = np.minimum(a, b)
    x = np.maximum(a, b) + 1
    # For a large x, ln Γ(x + n) − ln Γ(x) comes from Stirling's series, term by term.
    large = (x - 0.5) * np.log1p(n / x) + n * (np.log(x + n) - 1)
    large += stirling_series(1 / (x + n)) - stirling_series(1 / x)
    return np.where(x < 12, gammaln(x + n) - gammaln(x), large) - gammaln(n + 1)


def rising_curves(
    counts: np.ndarray,
    weights: sparse.csr_array,
    *,
    num_terms: int = NUM_TERMS,
    width: float = 2.0,
    scale: float = 1.0,
) -> Curves:
    """Σ weight × ln[(x)ₙ / n!] over ``counts`` n ≥ 1, for each row of ``weights``.

    The curves are functions of x × ``scale``. The counts may be any reals from 1/scale up.
    """
    reach = np.float64(scale * (counts.max(initial=0) + 2))
    axis = Axis(np.int32(math.ceil(math.log(reach) / width)), reach, reach)
    nodes = chebyshev.chebpts1(num_terms)
    x = axis.points(np.arange(axis.num_panels)[:, None], nodes)
    to_series = np.linalg.inv(chebyshev.chebvander(nodes, num_terms - 1)).T
    # Each count gets a series on each panel, for what is left once its end lines are taken out.
    series = np.empty((len(counts), *x.shape))
    for start in range(0, len(counts), _VALUES_AT_ONCE):
        n = counts[start : start + _VALUES_AT_ONCE, None, None]
        values = log_binomial_on_host(x / scale, n - 1) - np.log(n * scale)
        values -= (n - 1) * np.log1p(x / reach)
        series[start : start + _VALUES_AT_ONCE] = values @ to_series
    coefficients = weights @ from_chebyshev(series).reshape(len(counts), x.size)
    # (x)ₙ grows as x near 0, and as xⁿ towards infinity.
    at_zero = weights @ np.ones(len(counts))
    at_infinity = weights @ counts
    return Curves(coefficients.reshape(-1, num_terms), at_zero, at_infinity, axis)
