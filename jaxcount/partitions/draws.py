"""Matrices with given row sums, by Gibbs sweeps over a vocabulary of one word."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random

from jaxcount.loops import bridge
from jaxcount.loops.compiling import loop
from jaxcount.loops.tokens import cell_edges_for, draw_partition_operation
from jaxcount.partitions.rules import Rule

_draw_partition = loop(draw_partition_operation, allocates=True)


def _on_host(*arguments: Any) -> list[np.ndarray]:
    topics = np.empty(len(arguments[2]), np.int32)
    _draw_partition(*map(np.array, arguments), topics)
    return [topics]


def _draw_topics(
    rule: Rule,
    sums: np.ndarray,
    num_sweeps: int,
    key: Array,
    mass: Array,
    concentration: Array,
    own: Array,
) -> Array:
    (sweep_key, order_key), exposure = random.split(key), rule.process.exposure(own)
    rows = np.repeat(np.arange(len(sums), dtype=np.uint32), sums)
    arguments = (
        random.bits(sweep_key, (2,), jnp.uint32),
        np.array([rule.needs_tables, num_sweeps], np.int32),
        rows,
        cell_edges_for(sums),
        jnp.stack([mass, concentration + exposure.sum()]),
        rule.row_scales(exposure),
    )
    # An accelerator has no quick way to go token by token, so it hands the sweeps to the host.
    results = [jax.ShapeDtypeStruct(rows.shape, np.int32)]
    by_callback = partial(jax.pure_callback, _on_host, results, vmap_method="sequential")
    (topics,) = bridge.call(draw_partition_operation, arguments, results, elsewhere=by_callback)
    unused = jnp.ones(len(rows), bool).at[topics].set(False)
    order = random.permutation(order_key, len(rows)) + len(rows) * unused
    return jnp.argsort(jnp.argsort(order))[topics]


@partial(jax.jit, static_argnums=(0, 1, 2))
def draw_topics(
    rule: Rule, sums: tuple[int, ...], num_sweeps: int, key: Array, *parameters: Array
) -> Array:
    """Draw × token: topics numbered from 0 in a random order, for each set of parameters."""
    keys = random.split(key, len(parameters[0]))
    if not any(sums):
        return jnp.zeros((len(keys), 0), int)
    return jax.vmap(partial(_draw_topics, rule, np.array(sums), num_sweeps))(keys, *parameters)


@partial(jax.jit, static_argnums=(0, 1))
def tally(sums: tuple[int, ...], width: int, topics: Array) -> Array:
    """Draw × row × column."""
    rows = np.repeat(np.arange(len(sums)), sums)
    zeros = jnp.zeros((len(sums), width), int)
    return jax.vmap(lambda columns: zeros.at[rows, columns].add(1, mode="drop"))(topics)
