"""ln f(m): the probability of a matrix's row sums, for one set of parameters."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import logsumexp

from jaxcount.numerics.elementary import log, log1p, log_sigmoid, softplus
from jaxcount.numerics.quadrature import Factor, log_mean_rising_product
from jaxcount.numerics.special import digamma_difference, log_multichoose, log_rising

MAX_LATTICE = 10_000


def by_quadrature(sums: tuple[int, ...], mass: Array, concentration: Array, logits: Array) -> Array:
    """For the GNBP, the sums are negative binomial given the total weight, which is gamma."""
    exposure = softplus(logits).sum()
    rate, counts = concentration + exposure, np.array(sums, logits.dtype)
    result = (counts * log_sigmoid(logits)).sum() - mass * log1p(exposure / concentration)
    if not counts.any():
        return result
    distinct, repeats = np.unique(counts[counts > 0], return_counts=True)
    repeats = repeats.astype(counts.dtype)

    def total(factor: Factor, weight: Array) -> Array:
        return (repeats[:, None] * factor(weight, jnp.asarray(distinct[:, None] - 1))).sum(0)

    # Each positive sum gives the integral a factor of the weight, which joins its gamma law.
    size = jnp.asarray(repeats.sum())
    result += log_rising(mass, size) - size * log(rate) - repeats @ np.log(distinct)
    return result + log_mean_rising_product(mass + size, rate, total)


def by_recursion(
    sums: tuple[int, ...], mass: Array, concentration: Array, dispersion: Array
) -> Array:
    """For the BNBP, m is compound Poisson: |m| f(m) = γ Σ |x| w(x) f(m − x) over 0 ≠ x ≤ m."""
    rows = np.flatnonzero(sums)
    shape = tuple(sums[j] + 1 for j in rows)
    if math.prod(shape) > MAX_LATTICE:
        raise ValueError(
            "The probability of a BNBP's row sums needs a table with one cell for each vector "
            f"below them, and the limit is {MAX_LATTICE:,} cells. log_joint has no such limit."
        )
    exposure = dispersion.sum()
    log_empty = -mass * digamma_difference(concentration, exposure)
    if not shape:
        return log_empty
    points = jnp.indices(shape, dispersion.dtype).reshape(len(shape), -1)[:, 1:]
    totals, places = points.sum(0), jnp.arange(1, math.prod(shape))
    jumps = log(mass) + log_multichoose(dispersion[rows, None], points).sum(0)
    jumps -= log_multichoose(concentration + exposure, totals)

    @jax.checkpoint
    def fill(table: Array, i: Array) -> tuple[Array, None]:
        below = (points <= points[:, i - 1, None]).all(0)
        value = logsumexp(jumps + table[(i - places).clip(0)], where=below) - log(totals[i - 1])
        return table.at[i].set(value), None

    return log_empty + lax.scan(fill, jnp.zeros(len(places) + 1, totals.dtype), places)[0][-1]
