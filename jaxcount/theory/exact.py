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
from numpy.typing import ArrayLike
from numpyro.distributions import constraints
from scipy.optimize import brentq
from scipy.special import gammaln

from jaxcount.arguments import whole_number
from jaxcount.counts.padding import bucket, pad
from jaxcount.distributions.parameters import check
from jaxcount.partitions.generalized import MOST_NORMALISED
from jaxcount.partitions.priors import PartitionPrior, UniformProcess
from jaxcount.runtime.placement import on_cpu
from jaxcount.runtime.promotion import usual_promotion

Prior = TypeVar("Prior", bound=PartitionPrior)

_ITEMS_AT_ONCE = 256
_NEGLIGIBLE = 1e-300
_MAX_WORK = 3e10
_LARGEST_LOG_CONCENTRATION = 512  # The search of `concentration_for` stays within ± this.


class Moments(NamedTuple):
    """Floats, or arrays with the shape of the argument."""

    mean: Any
    variance: Any


def single(prior: Prior, *kinds: type) -> Prior:
    """Check that this is one prior, of any of these kinds, and return it in float64."""
    if not isinstance(prior, kinds or PartitionPrior):
        wanted = " or ".join(kind.__name__ for kind in kinds) or "prior on partitions"
        raise TypeError(f"prior must be a {wanted}, not {type(prior).__name__}.")
    if prior.batch_shape:
        raise ValueError(f"Give one prior, and not a batch of shape {prior.batch_shape}.")
    return jax.tree.map(lambda leaf: np.asarray(leaf, float), prior)


@partial(jax.jit, static_argnums=0)
def _add_items(
    num_more: int, prior: PartitionPrior, state: Array, num_items: int, fewest_clusters: int
) -> Array:
    """The state after ``num_more`` further items, or after the prior's last item if that is sooner.

    ``state`` is that of ``num_items`` items. It has a row for each K from ``fewest_clusters`` up.
    Column 0 holds P(K), and column j ≥ 1 holds P(K) × E[the number of clusters of size j | K].
    """
    rule = prior._rule
    num_clusters = fewest_clusters + jnp.arange(len(state))
    new_weight = rule.new_weight_function(prior.size)
    weight_by_size = rule.old_weights(jnp.arange(state.shape[1]))  # It is 0 for column 0.

    def add_item(num_items: Array, state: Array) -> Array:
        # Rows with more clusters than items hold zeros. Clipping keeps their weights positive.
        old = rule.total_old_weight(num_items, num_clusters.clip(max=num_items))
        new = new_weight(num_items, num_clusters)
        joins = 1 / (1 + new / old)
        opens = 1 / (1 + old / new)

        # If the item joins a cluster, K stays, and that cluster moves to the next column.
        grown = state * weight_by_size * (joins / old)[:, None]
        after_joining = state * joins[:, None] - grown + jnp.pad(grown[:, :-1], [(0, 0), (1, 0)])

        # If it opens one, there is one more cluster of size 1, and all moves to the next row.
        after_opening = (state * opens[:, None]).at[:, 1:2].add((state[:, 0] * opens)[:, None])
        return after_joining + jnp.pad(after_opening[:-1], [(1, 0), (0, 0)])

    return lax.fori_loop(num_items, jnp.minimum(num_items + num_more, prior.size), add_item, state)


class _ByNumClusters(NamedTuple):
    """A partition's distribution, for each number of clusters K that is not negligible."""

    num_clusters: np.ndarray
    probabilities: np.ndarray
    size_counts: np.ndarray  # at [i, j − 1]: P(K) × E[the number of clusters of size j | K]


@usual_promotion
def _by_num_clusters(prior: PartitionPrior, largest: int) -> _ByNumClusters:
    """Run the recursion over all items, for cluster sizes up to ``largest``."""
    prior = single(prior)
    prior._check_normaliser()
    # The first item makes one cluster, of size 1.
    fewest_clusters = 1
    state = np.zeros((1, largest + 1))
    state[0, :2] = 1

    # The generalized prior would tabulate its weights again for each call, so it gets only one.
    items_at_once = prior.size if prior.size <= MOST_NORMALISED else _ITEMS_AT_ONCE
    with jax.enable_x64(True), on_cpu():
        for num_items in range(1, prior.size, items_at_once):
            # Each item can add a cluster, and so a row.
            state = pad(state, bucket(len(state) + items_at_once))
            if state.size * prior.size > _MAX_WORK:
                raise ValueError(
                    f"{prior.size:,} items, with {len(state):,} possible numbers of clusters and "
                    f"{largest:,} sizes, pass the limit of {_MAX_WORK:g} steps. Use the asymptotic "
                    "forms."
                )
            state = np.asarray(_add_items(items_at_once, prior, state, num_items, fewest_clusters))
            # Dropping the negligible rows at both ends keeps the state small.
            kept = np.flatnonzero(state[:, 0] > _NEGLIGIBLE)
            state = state[kept[0] : kept[-1] + 1]
            fewest_clusters += int(kept[0])
    return _ByNumClusters(fewest_clusters + np.arange(len(state)), state[:, 0], state[:, 1:])


def num_clusters_pmf(prior: PartitionPrior) -> np.ndarray:
    """P(K = k) at index k, from 0 to ``size``. Probabilities below 1e-300 are 0.

    Examples:
        >>> from jaxcount import ChineseRestaurantProcess
        >>> num_clusters_pmf(ChineseRestaurantProcess(1.0, size=3)).round(3).tolist()
        [0.0, 0.333, 0.5, 0.167]
    """
    num_clusters, probabilities, _ = _by_num_clusters(prior, 0)
    return np.bincount(num_clusters, probabilities, prior.size + 1)


def num_clusters_moments(prior: PartitionPrior) -> Moments:
    """The mean and variance of the number of clusters.

    Examples:
        >>> round(num_clusters_moments(UniformProcess(1.0, 1000)).mean, 1)
        44.1
    """
    num_clusters, probabilities, _ = _by_num_clusters(prior, 0)
    mean = np.average(num_clusters, weights=probabilities)
    variance = np.average((num_clusters - mean) ** 2, weights=probabilities)
    return Moments(float(mean), float(variance))


def expected_cluster_sizes(prior: PartitionPrior, largest: int) -> np.ndarray:
    """The expected number of clusters of each size, from 1 to ``largest``.

    Examples:
        >>> from jaxcount import ChineseRestaurantProcess
        >>> expected_cluster_sizes(ChineseRestaurantProcess(1.0, size=9), 2).round(3).tolist()
        [1.0, 0.5]
    """
    largest = whole_number("largest", largest, minimum=1, maximum=single(prior).size)
    return _by_num_clusters(prior, largest).size_counts.sum(0)


def concentration_for(prior: PartitionPrior, num_clusters: float) -> float:
    """The concentration, or mass, at which the expected number of clusters is the one given.

    The prior gives the kind, the size and the other parameters. Its concentration is only a first
    guess.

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
    name = next(iter(prior.arg_constraints))  # Every prior lists this parameter first.

    def log_excess(log_value: float) -> float:
        """The log of the expected number of clusters over the wanted one. It is increasing."""
        setattr(prior, name, np.exp(log_value))
        return np.log(num_clusters_moments(prior).mean / num_clusters)

    # Ever longer steps go towards the root until one passes it. They grow slowly on the way up,
    # where each overshoot brings more clusters, and so more work.
    log_value = float(np.log(getattr(prior, name)))
    if log_excess(log_value) < 0:
        step = 1.0
        growth = 1.2
    else:
        step = -1.0
        growth = 2.0
    while (excess := log_excess(log_value + step)) * step < 0:
        log_value += step
        step *= growth
        if abs(log_value + step) > _LARGEST_LOG_CONCENTRATION:
            bound = num_clusters * np.exp(excess)
            raise ValueError(f"No {name} gives {num_clusters} clusters: the limit is {bound:.4g}.")
    return float(np.exp(brentq(log_excess, log_value, log_value + step, xtol=1e-10)))


def waiting_time_moments(prior: UniformProcess, cluster: ArrayLike) -> Moments:
    """The mean and variance of the item, counted from 1, that opens the k-th cluster.

    ``cluster`` is k, or an array of such numbers.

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
    # After i clusters, the wait for the next is geometric, with mean 1 + i/θ and variance
    # i/θ + i²/θ². These are summed over i < k.
    sum_of_i = k * (k - 1) / 2
    mean = k + sum_of_i / theta
    variance = sum_of_i / theta + sum_of_i * (2 * k - 1) / (3 * theta**2)
    return Moments(mean, variance)


def log_partition_factor(sizes: ArrayLike) -> np.ndarray:
    """ln(l! Π nₖ! / n!), for l positive ``sizes`` with sum n. Zeros are padding.

    Added to the log probability of the sizes under any exchangeable distribution of vectors, it
    gives ln P(z, n) for one partition z. Less ln P(n), that is the distribution of z at that size.

    Examples:
        >>> round(float(log_partition_factor([2, 1])), 3)
        -0.405
    """
    check("sizes", sizes, constraints.nonnegative_integer)
    values = np.atleast_1d(np.asarray(sizes, float))
    num_clusters = (values > 0).sum(-1)
    num_items = values.sum(-1)
    return gammaln(num_clusters + 1) + gammaln(values + 1).sum(-1) - gammaln(num_items + 1)
