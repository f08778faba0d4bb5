"""The law of the number of clusters K, carried forward item by item.

Given K, the chance that a cluster grows depends only on its size. So the same recursion carries
E[clusters of size j; K], and no size depends on a larger one.
"""

from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcount.counts.padding import bucket, pad
from jaxcount.numerics.devices import placed
from jaxcount.numerics.promotion import usual_promotion
from jaxcount.partitions.priors import PartitionPrior

Prior = TypeVar("Prior", bound=PartitionPrior)

_ITEMS_AT_ONCE = 256
_NEGLIGIBLE = 1e-300
_MAX_WORK = 3e10


def single(prior: Prior, *kinds: type) -> Prior:
    """One prior of these kinds, with float64 parameters."""
    if not isinstance(prior, kinds or PartitionPrior):
        wanted = " or ".join(kind.__name__ for kind in kinds) or "prior on partitions"
        raise TypeError(f"prior must be a {wanted}, not {type(prior).__name__}.")
    if prior.batch_shape:
        raise ValueError(f"Give one prior, and not a batch of shape {prior.batch_shape}.")
    return jax.tree.map(lambda x: np.asarray(x, float), prior)


@partial(jax.jit, static_argnums=0)
def _advance(length: int, prior: PartitionPrior, state: Array, start: Any, lowest: Any) -> Array:
    """Lines of ``state`` are K from ``lowest``. Its columns are P(K), and then sizes from 1."""
    rule, clusters = prior._weights, lowest + jnp.arange(len(state))
    new_weights, weights = rule.new(prior.size), rule.old(jnp.arange(state.shape[1]))

    def step(item: Array, state: Array) -> Array:
        old, new = rule.old_total(item, clusters.clip(max=item)), new_weights(item, clusters)
        stay, opens = 1 / (1 + new / old), 1 / (1 + old / new)
        grown = state * weights * (stay / old)[:, None]
        opened = (state * opens[:, None]).at[:, 1:2].add((state[:, 0] * opens)[:, None])
        state = state * stay[:, None] - grown + jnp.pad(grown[:, :-1], [(0, 0), (1, 0)])
        return state + jnp.pad(opened[:-1], [(1, 0), (0, 0)])

    return lax.fori_loop(start, jnp.minimum(start + length, prior.size), step, state)


@usual_promotion
def carried(prior: PartitionPrior, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """The values of K that are not negligible, and for each its chance and expected sizes."""
    prior, lowest = single(prior), 1
    prior._check_normaliser()
    state = (np.arange(largest + 1) < 2).astype(float)[None]
    # A prior whose weights are a table would make it again for each call.
    length = prior.size if prior.size <= 5_000 else _ITEMS_AT_ONCE
    with jax.enable_x64(True), placed(sequential=True):
        for start in range(1, prior.size, length):
            state = pad(state, bucket(len(state) + length))
            if state.size * prior.size > _MAX_WORK:
                raise ValueError(
                    f"{prior.size:,} items, with {len(state):,} possible numbers of clusters and "
                    f"{largest:,} sizes, pass the limit of {_MAX_WORK:g} steps. Use the asymptotic "
                    "forms."
                )
            state = np.asarray(_advance(length, prior, state, start, lowest))
            first, last = np.flatnonzero(state[:, 0] > _NEGLIGIBLE)[[0, -1]]
            state, lowest = state[first : last + 1], lowest + int(first)
    return lowest + np.arange(len(state)), state
