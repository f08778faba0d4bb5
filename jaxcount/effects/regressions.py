"""A negative binomial regression for each feature, all fitted together under ``vmap``.

A count has the mean μ = depth · exp(intercept + xβ) and its feature's dispersion r. The *scale*
score compares the count with μ. The *weight* score compares its expected number of tables,
r[ψ(r + n) − ψ(r)], with r ln(1 + μ/r). That grows only as ln n, so one burst cannot swamp it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from jaxcount.counts.padding import bucket, pad
from jaxcount.numerics.elementary import log, log1p
from jaxcount.runtime.threads import parallel_map

LOG_DISPERSIONS = np.linspace(-5, 9, 21)
"""Where the likelihood of r is tabulated."""

_NUM_NODES = 40
_MOST_STEPS = 40
_TOLERANCE = 1e-4
_LONGEST_STEP = 2.0
_CELLS_AT_ONCE = 2**17
_FEATURES_AT_ONCE = (8, 2048)


class Covariates(NamedTuple):
    """What all features share.

    Attributes:
        precisions: those of the normal priors on the coefficients. A huge one holds it at 0.
        uses_tables: whether to solve the weight score, and not the scale score.
    """

    log_depths: Array
    columns: Array
    strata: Array
    precisions: Array
    uses_tables: Array


class Fit(NamedTuple):
    """Sums over rows. In them, columns and residuals are weighted, and centred within strata.

    Attributes:
        products: of all pairs of the columns and, last, the residual.
        cubes: of each of those.
        scatter: of the products of the strata's scores, for a sandwich variance.
        fourths: of those scores' fourth powers, for its degrees of freedom.
        noise: of the variances that were given, on the residuals' scale.
    """

    intercept: Array
    coefficients: Array
    products: Array
    cubes: Array
    scatter: Array
    fourths: Array
    noise: Array


def _fit(shared: Covariates, num_strata: int, feature: tuple[Array, ...]) -> Fit:
    (values, variances, r, limit) = feature
    (log_depths, columns, strata, precisions, _) = shared

    def by_stratum(x: Array) -> Array:
        return jax.ops.segment_sum(x, strata, num_strata) if num_strata > 1 else x.sum(0)[None]

    def linearised(intercept: Array, coefficients: Array) -> tuple[Array, ...]:
        """The residuals on the scale of ln μ, their weights and slopes, and the centred table."""
        mean = jnp.exp(
            (log_depths + intercept + (columns * coefficients[None]).sum(1)).clip(-60, 60)
        )
        slopes = r * mean / (r + mean)
        tables = r * log1p(mean / r)
        residuals = jnp.where(shared.uses_tables, (values - tables) / slopes, values / mean - 1)
        # This variance of the tables is right for small means and for large ones.
        variance = -limit * jnp.expm1(-tables / limit)
        weights = jnp.where(shared.uses_tables, slopes**2 / variance, slopes)
        table = jnp.column_stack([columns, residuals, jnp.ones_like(mean)])
        sums = by_stratum(weights[:, None] * table)
        centres = (sums[:, :-1] / sums[:, -1:])[strata if num_strata > 1 else slice(None)]
        return weights, slopes, jnp.sqrt(weights)[:, None] * (table[:, :-1] - centres), sums.sum(0)

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, _, intercept, coefficients = state
        *_, table, totals = linearised(intercept, coefficients)
        products = table.T @ table
        gradient = products[:-1, -1] - precisions * coefficients
        move = _solve(products[:-1, :-1] + jnp.diag(precisions), gradient)
        shift = (totals[-2] - totals[:-2] @ move) / totals[-1]
        size = jnp.maximum(abs(move).max(), abs(shift))
        # Shorter steps later on end any oscillation.
        scale = jnp.minimum(1, _LONGEST_STEP / size) * jnp.where(count < 10, 1, 0.5)
        return count + 1, size, intercept + scale * shift, coefficients + scale * move

    # The tables' mean is r ln(1 + μ/r), which inverts to give a start.
    level = jnp.where(shared.uses_tables, r * jnp.expm1(values.mean() / r), values.mean())
    start = 0, jnp.inf, jnp.log(level / jnp.exp(log_depths).mean()), jnp.zeros(columns.shape[1])
    *_, intercept, coefficients = lax.while_loop(
        lambda state: (state[0] < _MOST_STEPS) & (state[1] > _TOLERANCE), step, start
    )
    weights, slopes, table, _ = linearised(intercept, coefficients)
    scores = table[:, :-1] * table[:, -1:]
    scores = by_stratum(scores) if num_strata > 1 else scores
    sums = table.T @ table, (table**3).sum(0), scores.T @ scores, (scores**4).sum(0)
    return Fit(intercept, coefficients, *sums, (weights * variances / slopes**2).sum())


def _solve(matrix: Array, vector: Array) -> Array:
    """Gauss-Jordan elimination, which suits many small positive definite systems."""

    def eliminate(i: Array, system: Array) -> Array:
        row = system[i] / system[i, i]
        return (system - system[:, i, None] * row[None]).at[i].set(row)

    return lax.fori_loop(0, len(vector), eliminate, jnp.column_stack([matrix, vector]))[:, -1]


@partial(jax.jit, static_argnums=1)
def fit_features(shared: Covariates, num_strata: int, features: tuple[Array, ...]) -> Fit:
    """``features`` holds counts or tables, their own variances, r, and r²ψ′(r)."""
    return jax.vmap(partial(_fit, shared, num_strata))(features)


@jax.jit
def thinned_tables(counts: Array, r: Array, shares: Array) -> tuple[Array, Array]:
    """The mean and about the variance of the tables, if each row kept only a share of its counts.

    A count n has r∫e⁻ʳˢ(1 − e⁻ⁿˢ)/(1 − e⁻ˢ) ds tables. Binomial thinning takes the mean of e⁻ⁿˢ in
    closed form, and the trapezoid rule in ln s does the rest.
    """
    r = r[:, None]
    low = jnp.log(1e-4 / (r + counts.max(1, keepdims=True)))
    high = jnp.log(20 / r)
    width = (high - low) / (_NUM_NODES - 1)

    def add(i: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        s = jnp.exp(low + i * width)
        # The first node also stands for all those below it, whose terms fall geometrically.
        weight = width * r * s * jnp.exp(-r * s) / jnp.where(i, 1, -jnp.expm1(-width))
        hit = -jnp.expm1(-s)
        miss = log1p(-(shares[None] * hit).clip(max=1 - 1e-12))
        found = -jnp.expm1(counts * miss)
        return sums[0] + weight * found / hit, sums[1] + weight * jnp.exp(
            (counts - 1).clip(0) * miss
        )

    means, slopes = lax.fori_loop(0, _NUM_NODES, add, (jnp.zeros_like(counts),) * 2)
    return means, counts * (shares * (1 - shares))[None] * slopes**2


@jax.jit
def dispersion_profiles(counts: Array, log_means: Array, leverages: Array) -> Array:
    """Features × `LOG_DISPERSIONS`: the log likelihood, with Cox and Reid's adjustment.

    The adjustment is for the fitted means, and takes the rows' leverages as fixed.
    """
    means = jnp.exp(log_means)

    def at(r: Array) -> Array:
        growth = log1p(means / r)
        terms = lax.lgamma(counts + r) - lax.lgamma(r) - counts * log(r + means) - r * growth
        return (terms + leverages[None] * growth / 2).sum(1)

    return lax.map(at, jnp.exp(LOG_DISPERSIONS)).T


def over_features(
    function: Callable[..., Any], counts: sparse.csr_array, width: int, *arrays: np.ndarray
) -> Any:
    """Map over chunks of one shape. ``counts`` is features × rows, and is made dense in chunks."""
    size = int(np.clip(bucket(_CELLS_AT_ONCE // (counts.shape[1] * width), 1), *_FEATURES_AT_ONCE))
    size = min(size, bucket(counts.shape[0], 64))

    def chunk(start: int) -> Any:
        parts = counts[start : start + size].toarray(), *(x[start : start + size] for x in arrays)
        results = function(*(pad(x.astype(float), size, 1) for x in parts))
        return jax.tree.map(lambda x: np.asarray(x)[: len(parts[0])], results)

    chunks = parallel_map(chunk, range(0, counts.shape[0], size))
    return jax.tree.map(lambda *x: np.concatenate(x), *chunks)
