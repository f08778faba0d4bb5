"""A sum whose rounding does not depend on the order that the compiler picks."""

import jax.numpy as jnp
from jax import Array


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
