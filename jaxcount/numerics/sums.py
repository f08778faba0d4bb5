"""Sums whose rounding does not depend on the order that the compiler picks."""

import jax.numpy as jnp
from jax import Array
from jax.ops import segment_sum

_GRID = 16


def pairwise_sum(terms: Array) -> Array:
    """The sum of a vector. Below float64 it is taken by halves, so its error grows as ln n.

    Under ``vmap``, XLA's fused CPU reductions let the rounding errors of like terms add up.
    """
    if terms.dtype == jnp.float64 or len(terms) == 0:
        return terms.sum()
    while len(terms) > 1:
        first, second = jnp.split(jnp.pad(terms, (0, len(terms) % 2)), 2)
        terms = first + second
    return terms[0]


def split_segment_sum(terms: Array, segments: Array, num_segments: int) -> Array:
    """A sum for each segment. Below float64, only what lies off a grid of sixteenths is rounded.

    In float32, sums on that grid are exact up to 2²⁰.
    """
    if terms.dtype == jnp.float64:
        return segment_sum(terms, segments, num_segments)
    coarse = jnp.round(terms * _GRID) / _GRID
    coarse = jnp.where(jnp.isfinite(coarse), coarse, 0)
    return segment_sum(jnp.stack([coarse, terms - coarse], 1), segments, num_segments).sum(1)
