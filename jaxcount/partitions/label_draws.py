"""Exact draws of a partition, at a cost that does not depend on the number of clusters.

A cluster's weight n − α is 1 − α for the cluster itself, and 1 for each member but the first. We
call those members *joiners*. So an item that does not open a cluster picks uniformly, either among
the clusters or among the earlier joiners. In the second case it *copies* that joiner's label.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, random
from jax.typing import DTypeLike

from jaxcount.partitions.prediction_rules import PredictionRule
from jaxcount.runtime.sharded import scan, while_loop

_ITEMS_AT_ONCE = 1024


class _Choices(NamedTuple):
    """What each item did."""

    picks: Array  # its label or, if it copies, the rank of the joiner that it copies
    opens: Array
    copies: Array


def _uniforms(key: Array, size: int, dtype: DTypeLike) -> Array:
    """Uniforms that keep their digits near 0, since a new cluster can be rarer than 1 in 2²³."""
    bits = jnp.finfo(dtype).bits
    return random.bits(key, (size,), f"uint{bits}").astype(dtype) * 2.0**-bits


def _draw_choices(rule: PredictionRule, size: int, key: Array) -> _Choices:
    new_weight = rule.new_weight_function(size)
    dtype = rule.concentration.dtype
    chunk_length = min(size, _ITEMS_AT_ONCE)

    def arrive(
        num_clusters: Array, item_and_coin: tuple[Array, Array]
    ) -> tuple[Array, tuple[Array, Array]]:
        item, coin = item_and_coin
        odds_of_old = rule.total_old_weight(item, num_clusters) / new_weight(item, num_clusters)
        opens = (num_clusters == 0) | (coin * (1 + odds_of_old) < 1)
        return num_clusters + opens, (num_clusters, opens)

    def draw_chunk(num_clusters: Array, start: Array) -> tuple[Array, _Choices]:
        open_key, copy_key, pick_key = random.split(random.fold_in(key, start), 3)
        items = start + jnp.arange(chunk_length, dtype=jnp.int32)

        # Only the openings must be drawn in sequence, since each depends on the number so far.
        open_coins = _uniforms(open_key, chunk_length, dtype)
        num_clusters, (clusters_before, opens) = scan(arrive, num_clusters, (items, open_coins))

        joiners_before = items - clusters_before
        if rule.exchangeable:
            copy_coins = _uniforms(copy_key, chunk_length, dtype)
            copies = copy_coins * rule.total_old_weight(items, clusters_before) < joiners_before
        else:
            copies = jnp.zeros(chunk_length, bool)
        num_options = jnp.where(copies, joiners_before, clusters_before)
        picks = random.randint(pick_key, (chunk_length,), 0, num_options, jnp.int32)
        picks = jnp.where(opens, clusters_before, picks)
        return num_clusters, _Choices(picks, opens, copies & ~opens)

    starts = jnp.arange(0, size, chunk_length, dtype=jnp.int32)
    _, chunks = scan(draw_chunk, jnp.int32(0), starts)
    return _Choices(*(field.ravel()[:size] for field in chunks))


def draw_labels(rule: PredictionRule, size: int, key: Array) -> Array:
    """Draw the labels of one partition of ``size`` items, in order of first appearance."""
    picks, opens, copies = _draw_choices(rule, size, key)
    if not rule.exchangeable:  # No item copies.
        return picks

    # The joiners are listed by rank. Items that open a cluster get a rank that is out of range.
    items = jnp.arange(size, dtype=jnp.int32)
    ranks = jnp.where(opens, size, items - opens.cumsum(dtype=jnp.int32))
    joiners = jnp.zeros_like(items).at[ranks].set(items, mode="drop")

    # Each item points to the one that it copies, or to itself. Replacing every pointer by its
    # target's halves the chains of copies, until all point to an item that picked a label.
    def any_source_copies(sources: Array) -> Array:
        return copies[sources].any()

    def jump(sources: Array) -> Array:
        return sources[sources]

    sources = jnp.where(copies, joiners[picks], items)
    return picks[while_loop(any_source_copies, jump, sources)]
