"""Results that hold at every size."""

import copy
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpyro.distributions import constraints
from scipy.optimize import brentq
from scipy.special import gammaln

from jaxcount.distributions.parameters import check
from jaxcount.options import whole_number
from jaxcount.partitions.priors import PartitionPrior, UniformProcess
from jaxcount.theory.recursion import carried, single

_WIDEST_LOG = 512


class Moments(NamedTuple):
    mean: Any
    variance: Any


def num_clusters_pmf(prior: PartitionPrior) -> np.ndarray:
    """P(K = k) at place k, from 0 to ``size``. Chances below 1e-300 are 0."""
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
    """The expected number of clusters of each size, from 1 to ``largest``."""
    largest = whole_number("largest", largest, minimum=1, maximum=single(prior).size)
    return carried(prior, largest)[1][:, 1:].sum(0)


def concentration_for(prior: PartitionPrior, num_clusters: float) -> float:
    """The concentration, or mass, at which so many clusters are expected.

    The prior gives the kind, the size and the other parameters. Its own concentration is only a
    first guess.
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
        x, step = x + step, step * (2 if step < 0 else 1.2)
        if abs(x + step) > _WIDEST_LOG:
            bound = num_clusters * np.exp(gap)
            raise ValueError(f"No {name} gives {num_clusters} clusters: the limit is {bound:.4g}.")
    return float(np.exp(brentq(excess, x, x + step, xtol=1e-10)))


def waiting_time_moments(prior: UniformProcess, cluster: Any) -> Moments:
    """Of the item, counted from 1, that opens the k-th cluster if items never stop coming."""
    theta = float(single(prior, UniformProcess).concentration)
    check("cluster", cluster, constraints.nonnegative_integer)
    k = np.asarray(cluster, float)
    pairs = k * (k - 1) / 2
    return Moments(k + pairs / theta, pairs / theta + pairs * (2 * k - 1) / (3 * theta**2))


def log_partition_factor(sizes: Any) -> np.ndarray:
    """ln(l! Π nₖ! / n!), for l positive ``sizes`` with sum n. Zeros are padding.

    Added to the log probability of the sizes under any exchangeable law of vectors, it gives
    ln P(z, n) for one partition z. Less ln P(n), that is the law of z at that size.
    """
    check("sizes", sizes, constraints.nonnegative_integer)
    sizes = np.atleast_1d(np.asarray(sizes, float))
    return (
        gammaln((sizes > 0).sum(-1) + 1) + gammaln(sizes + 1).sum(-1) - gammaln(sizes.sum(-1) + 1)
    )
