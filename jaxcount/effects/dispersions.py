"""The dispersion of each count: that of its feature, times a factor for its side of the contrast.

A feature's is shrunk towards those of features with a similar mean, as in edgeR (Robinson and
Smyth, 2007). The factors are shared by all features, and allow for one group being more variable.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse, special

from jaxcount.counts.entries import row_indices_of
from jaxcount.effects.designs import Design
from jaxcount.effects.moderation import Trend
from jaxcount.effects.regressions import LOG_MEAN_LIMIT, Fit, over_features
from jaxcount.numerics.elementary import log1p

_LOG_GRID = np.linspace(-5, 9, 21)
"""Where the likelihood of r is tabulated."""

_SPACING = _LOG_GRID[1] - _LOG_GRID[0]
_PRIOR_FREEDOM = 20.0

_PRIOR_FEATURES = 10
"""The sides' factors are shrunk towards 1, as if by this many features that show no difference."""


class Dispersions(NamedTuple):
    """Values of r, in the variance μ + μ²/r."""

    own: np.ndarray  # each feature's
    usual: np.ndarray  # for each feature, that of features with a similar mean
    factors: np.ndarray  # each row's


@jax.jit
def _mean_terms(counts: Array, log_means: Array, leverages: Array, sides: Array) -> Array:
    """Features × sides × grid: the terms of the log likelihood that depend on the means.

    They include Cox and Reid's adjustment for the fitted means, with the leverages taken as fixed.
    """
    means = jnp.exp(log_means.clip(-LOG_MEAN_LIMIT, LOG_MEAN_LIMIT))
    adjusted = counts - leverages[None] / 2

    def terms(r: Array) -> Array:
        return -((adjusted + r) * log1p(means / r)) @ sides

    return lax.map(terms, jnp.exp(_LOG_GRID)).transpose(1, 2, 0)


def _count_terms(counts: sparse.csr_array, sides: np.ndarray) -> np.ndarray:
    """The other terms, ln Γ(n + r) − ln Γ(r) − n ln r, which are tabulated for each distinct n."""
    values, codes = np.unique(counts.data, return_inverse=True)
    r = np.exp(_LOG_GRID)
    table = special.gammaln(values[:, None] + r) - special.gammaln(r) - np.outer(values, _LOG_GRID)
    lines = 3 * row_indices_of(counts.indptr) + sides[counts.indices] + 1
    tally = sparse.coo_array(
        (np.ones(len(codes)), (lines, codes)), (3 * counts.shape[0], len(table))
    )
    return (tally @ table).reshape(-1, 3, len(r))


def _peaks(profiles: np.ndarray) -> np.ndarray:
    """The ln r of each profile's peak, from a parabola through its best three points."""
    best = profiles.argmax(1).clip(1, len(_LOG_GRID) - 2)
    left, middle, right = np.take_along_axis(profiles, best[:, None] + [-1, 0, 1], 1).T
    curvatures = np.minimum(left - 2 * middle + right, -1e-9)
    return _LOG_GRID[best] + _SPACING * ((left - right) / (2 * curvatures)).clip(-1, 1)


def _shifted(profiles: np.ndarray, shift: float) -> np.ndarray:
    """The profiles at ln r + ``shift``, by linear interpolation."""
    weights = [np.interp(_LOG_GRID + shift, _LOG_GRID, unit) for unit in np.eye(len(_LOG_GRID))]
    return profiles @ np.array(weights)


def estimated_dispersions(
    counts: sparse.csr_array, log_depths: np.ndarray, design: Design, fit: Fit, trend: Trend
) -> Dispersions:
    """From the variation round the means of ``fit``, which take no account of any strata."""
    num_rows, num_columns = design.columns.shape
    sides = np.eye(3)[design.sides + 1]
    leverages = design.leverages(np.ones(num_rows))

    def chunk_terms(dense: np.ndarray, intercepts: np.ndarray, coefficients: np.ndarray) -> Array:
        log_means = log_depths + intercepts[:, None] + coefficients @ design.columns.T
        return _mean_terms(dense, log_means, leverages, sides)

    profiles = over_features(chunk_terms, counts, num_columns, fit.intercept, fit.coefficients)
    profiles += _count_terms(counts, design.sides)
    profiles -= profiles.max(2, keepdims=True)

    lower, _, upper = _peaks(profiles.sum(0))
    num_features = len(profiles)
    half_gap = (upper - lower) / 2 * num_features / (num_features + _PRIOR_FEATURES)
    pooled = sum(_shifted(profiles[:, side + 1], side * half_gap) for side in (-1, 0, 1))

    # A feature's log prior is the mean of its neighbours' profiles, scaled to the prior's freedom.
    usual = trend(np.asarray(pooled))
    own = pooled + _PRIOR_FREEDOM / (num_rows - num_columns - 1) * usual
    return Dispersions(np.exp(_peaks(own)), np.exp(_peaks(usual)), np.exp(design.sides * half_gap))
