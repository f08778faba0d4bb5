"""Results that hold at every size, from the distribution of the number of clusters K.

That distribution is carried forward item by item. Given K, the probability that a cluster grows
depends only on its size. So the same recursion carries E[clusters of size j; K], and no size
depends on a larger one.
"""

import copy
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.distributions import constraints
from scipy.optimize import brentq
from scipy.special import gammaln

from jaxcount.arguments import whole_number
from jaxcount.counts.padding import bucket, pad
from jaxcount.distributions.parameters import check
from jaxcount.partitions.priors import PartitionPrior, UniformProcess
from jaxcount.runtime.devices import placed
from jaxcount.runtime.promotion import usual_promotion

Prior = TypeVar("Prior", bound=PartitionPrior)

_ITEMS_AT_ONCE = 256
_NEGLIGIBLE = 1e-300
_MAX_WORK = 3e10


def single(prior: Prior, *kinds: type) -> Prior:
    """Check that the prior is of one of these kinds and is no batch, and give it in float64."""
    if not isinstance(prior, kinds or PartitionPrior):
        wanted = " or ".join(kind.__name__ for kind in kinds) or "prior on partitions"
        raise TypeError(f"prior must be a {wanted}, not {type(prior).__name__}.")
    if prior.batch_shape:
        raise ValueError(f"Give one prior, and not a batch of shape {prior.batch_shape}.")
    return jax.tree.map(lambda x: np.asarray(x, float), prior)


@partial(jax.jit, static_argnums=0)
def _advance(length: int, prior: PartitionPrior, state: Array, start: Any, lowest: Any) -> Array:
    """Carry the distribution of the number of clusters K forward by more items.

    Rows of ``state`` are K from ``lowest``. Its columns are P(K), and then sizes from 1.
    """
    rule = prior._weights
    clusters = lowest + jnp.arange(len(state))
    new_weights = rule.new(prior.size)
    weights = rule.old(jnp.arange(state.shape[1]))

    def step(item: Array, state: Array) -> Array:
        old = rule.old_total(item, clusters.clip(max=item))
        new = new_weights(item, clusters)
        stay = 1 / (1 + new / old)
        opens = 1 / (1 + old / new)
        grown = state * weights * (stay / old)[:, None]
        opened = (state * opens[:, None]).at[:, 1:2].add((state[:, 0] * opens)[:, None])
        state = state * stay[:, None] - grown + jnp.pad(grown[:, :-1], [(0, 0), (1, 0)])
        return state + jnp.pad(opened[:-1], [(1, 0), (0, 0)])

    return lax.fori_loop(start, jnp.minimum(start + length, prior.size), step, state)


@usual_promotion
def carried(prior: PartitionPrior, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """The values of K that are not negligible, and for each its probability and expected sizes."""
    prior = single(prior)
    lowest = 1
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
            state = state[first : last + 1]
            lowest = lowest + int(first)
    return lowest + np.arange(len(state)), state


_WIDEST_LOG = 512


class Moments(NamedTuple):
    mean: Any
    variance: Any


def num_clusters_pmf(prior: PartitionPrior) -> np.ndarray:
    """P(K = k) at index k, from 0 to ``size``. Probabilities below 1e-300 are 0.

    Examples:
        >>> from jaxcount import ChineseRestaurantProcess
        >>> num_clusters_pmf(ChineseRestaurantProcess(1.0, size=3)).round(3).tolist()
        [0.0, 0.333, 0.5, 0.167]
    """
    values, state = carried(prior, 0)
    return np.bincount(values, state[:, 0], prior.size + 1)


def num_clusters_moments(prior: PartitionPrior) -> Moments:
    """The mean and variance of the number of clusters.

    Examples:
        >>> round(num_clusters_moments(UniformProcess(1.0, 1000)).mean, 1)
        44.1
    """
    values, state = carried(prior, 0)
    mean = np.average(values, weights=state[:, 0])
    return Moments(float(mean), float(np.average((values - mean) ** 2, weights=state[:, 0])))


def expected_cluster_sizes(prior: PartitionPrior, largest: int) -> np.ndarray:
    """The expected number of clusters of each size, from 1 to ``largest``.

    Examples:
        >>> from jaxcount import ChineseRestaurantProcess
        >>> expected_cluster_sizes(ChineseRestaurantProcess(1.0, size=9), 2).round(3).tolist()
        [1.0, 0.5]
    """
    largest = whole_number("largest", largest, minimum=1, maximum=single(prior).size)
    return carried(prior, largest)[1][:, 1:].sum(0)


def concentration_for(prior: PartitionPrior, num_clusters: float) -> float:
    """The concentration, or mass, at which the expected number of clusters is the one given.

    The prior gives the kind, the size and the other parameters. Its own concentration is only a
    first guess.

    Examples:
        >>> from jaxcount import ChineseRestaurantProcess
        >>> round(concentration_for(ChineseRestaurantProcess(1.0, size=100), 10), 3)
        2.572
    """
    prior = copy.copy(single(prior))
    if not (isinstance(num_clusters, Real) and 1 < float(num_clusters) < prior.size):
        raise ValueError(
            f"num_clusters must lie strictly between 1 and {prior.size:,}, not {num_clusters!r}."
        )
    name = next(iter(prior.arg_constraints))

    def excess(x: float) -> float:
        setattr(prior, name, np.exp(x))
        return np.log(num_clusters_moments(prior).mean / num_clusters)

    x = float(np.log(getattr(prior, name)))
    step = 1.0 if excess(x) < 0 else -1.0
    while (gap := excess(x + step)) * step < 0:
        x = x + step
        step = step * (2 if step < 0 else 1.2)
        if abs(x + step) > _WIDEST_LOG:
            bound = num_clusters * np.exp(gap)
            raise ValueError(f"No {name} gives {num_clusters} clusters: the limit is {bound:.4g}.")
    return float(np.exp(brentq(excess, x, x + step, xtol=1e-10)))


def waiting_time_moments(prior: UniformProcess, cluster: Any) -> Moments:
    """The mean and variance of the item, counted from 1, that opens the k-th cluster.

    Examples:
        >>> from jaxcount import UniformProcess
        >>> round(float(waiting_time_moments(UniformProcess(2.0, size=10), 3).mean), 3)
        4.5

    References:
        Wallach, Jensen, Dicker and Heller (2010). An alternative prior process for
        nonparametric Bayesian clustering. AISTATS.
    """
    theta = float(single(prior, UniformProcess).concentration)
    check("cluster", cluster, constraints.nonnegative_integer)
    k = np.asarray(cluster, float)
    pairs = k * (k - 1) / 2
    return Moments(k + pairs / theta, pairs / theta + pairs * (2 * k - 1) / (3 * theta**2))


def log_partition_factor(sizes: Any) -> np.ndarray:
    """ln(l! Π nₖ! / n!), for l positive ``sizes`` with sum n. Zeros are padding.

    Added to the log probability of the sizes under any exchangeable distribution of vectors, it
    gives ln P(z, n) for one partition z. Less ln P(n), that is the distribution of z at that size.

    Examples:
        >>> round(float(log_partition_factor([2, 1])), 3)
        -0.405
    """
    check("sizes", sizes, constraints.nonnegative_integer)
    sizes = np.atleast_1d(np.asarray(sizes, float))
    return (
        gammaln((sizes > 0).sum(-1) + 1) + gammaln(sizes + 1).sum(-1) - gammaln(sizes.sum(-1) + 1)
    )
