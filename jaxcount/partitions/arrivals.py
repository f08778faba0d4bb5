"""Exact draws of a partition, item by item, at a cost that does not depend on its clusters."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax, random

from jaxcount.partitions.weights import Weights

_ITEMS_AT_ONCE = 1024


def _coins(key: Array, size: int, dtype: Any) -> Array:
    """Uniforms that keep their digits near 0, since a new cluster can be rarer than 1 in 2²³."""
    bits = jnp.finfo(dtype).bits
    return random.bits(key, (size,), f"uint{bits}").astype(dtype) * 2.0**-bits


def draw_labels(weights: Weights, size: int, key: Array) -> Array:
    """A weight n − α is 1 − α for the cluster, and 1 for each member but the first.

    So an item picks either a cluster, or an earlier item that joined one, and picks uniformly.
    """
    new_weight, old_total, dtype = weights.new(size), weights.old_total, weights.concentration.dtype
    length = min(size, _ITEMS_AT_ONCE)

    def arrive(clusters: Array, item_and_coin: tuple[Array, Array]) -> tuple[Array, Any]:
        item, coin = item_and_coin
        opens = (clusters == 0) | (
            coin * (1 + old_total(item, clusters) / new_weight(item, clusters)) < 1
        )
        return clusters + opens, (clusters, opens)

    def chunk(clusters: Array, start: Array) -> tuple[Array, Any]:
        open_key, copy_key, pick_key = random.split(random.fold_in(key, start), 3)
        items = start + jnp.arange(length, dtype=jnp.int32)
        clusters, (before, opens) = lax.scan(
            arrive, clusters, (items, _coins(open_key, length, dtype))
        )
        copies = jnp.zeros(length, bool)
        if weights.exchangeable:
            copies = _coins(copy_key, length, dtype) * old_total(items, before) < items - before
        choices = jnp.where(copies, items - before, before)
        picks = random.randint(pick_key, (length,), 0, choices, jnp.int32)
        return clusters, (jnp.where(opens, before, picks), opens, copies & ~opens)

    parts = lax.scan(chunk, jnp.int32(0), jnp.arange(0, size, length, dtype=jnp.int32))[1]
    picks, opens, copies = (part.ravel()[:size] for part in parts)
    if not weights.exchangeable:
        return picks
    items = jnp.arange(size, dtype=jnp.int32)
    ranks = jnp.where(opens, size, items - opens.cumsum(dtype=jnp.int32))
    joiners = jnp.zeros_like(items).at[ranks].set(items, mode="drop")
    sources = jnp.where(copies, joiners[picks], items)
    return picks[lax.while_loop(lambda s: copies[s].any(), lambda s: s[s], sources)]
