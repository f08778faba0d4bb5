"""Matrices with given row sums, by Gibbs sweeps over a vocabulary of one word."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random

from jaxcount.counts.padding import round_up
from jaxcount.numerics.scalars import at
from jaxcount.partitions.rules import Rule
from jaxcount.partitions.seating import LANES, Odds, Seating, Tokens
from jaxcount.partitions.sweep import sweep


def _draw_topics(
    rule: Rule,
    sums: np.ndarray,
    num_sweeps: int,
    key: Array,
    mass: Array,
    concentration: Array,
    own: Array,
) -> Array:
    total = int(sums.sum())
    tokens = Tokens(jnp.zeros(total, jnp.int32), jnp.int32(np.r_[0, sums.cumsum()]), len(sums))
    exposure, one = rule.process.exposure(own), jnp.ones_like(mass)
    odds = Odds(mass, concentration + exposure.sum(), exposure, one, one)
    sweep_key, order_key = random.split(key)

    def step(i: Array, seating: Seating) -> Seating:
        u = random.uniform(random.fold_in(sweep_key, i), (total, 2), mass.dtype)
        return sweep(rule, int(sums.max()), partial(at, u), tokens, seating, odds)

    # A slot for each token cannot run out, and a sweep visits only the blocks in use.
    first = (jnp.arange(round_up(total, LANES)) == 0).astype(jnp.int32)
    seating = Seating(
        topics=tokens.words,
        tables=tokens.words,
        word_counts=total * first[None],
        topic_sizes=total * first,
        topic_tables=int(np.count_nonzero(sums)) * first,
        row_tables=jnp.zeros(len(sums), jnp.int32),
        full=jnp.array(False),
    )
    seating = lax.fori_loop(0, num_sweeps, step, seating)
    order = random.permutation(order_key, len(first)) + len(first) * (seating.topic_sizes == 0)
    return jnp.argsort(jnp.argsort(order))[seating.topics]


@partial(jax.jit, static_argnums=(0, 1, 2))
def draw_topics(
    rule: Rule, sums: tuple[int, ...], num_sweeps: int, key: Array, *parameters: Array
) -> Array:
    """Draw × token: topics numbered from 0 in a random order, for each set of parameters."""
    keys = random.split(key, len(parameters[0]))
    if not any(sums):
        return jnp.zeros((len(keys), 0), int)
    # Vectorised, a sweep's updates would become scatters.
    one = partial(_draw_topics, rule, np.array(sums), num_sweeps)
    return jax.vmap(jax.custom_batching.sequential_vmap(one))(keys, *parameters)


@partial(jax.jit, static_argnums=(0, 1))
def tally(sums: tuple[int, ...], width: int, topics: Array) -> Array:
    """Draw × row × column."""
    rows = np.repeat(np.arange(len(sums)), sums)
    zeros = jnp.zeros((len(sums), width), int)
    return jax.vmap(lambda columns: zeros.at[rows, columns].add(1, mode="drop"))(topics)
