"""How much the order of the items matters to a prior."""

from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxcount.arguments import RandomState, whole_number
from jaxcount.mcmc.schedules import seed_from
from jaxcount.partitions.label_vectors import renumbered
from jaxcount.partitions.priors import PartitionPrior
from jaxcount.runtime.placement import placed
from jaxcount.theory.exact import single


class Sensitivity(NamedTuple):
    """Standard deviations of ln P(partition)."""

    between_orders: float
    between_partitions: float


def order_sensitivity(
    prior: PartitionPrior,
    partitions: ArrayLike,
    *,
    num_orders: int = 100,
    random_state: RandomState = 0,
) -> Sensitivity:
    """The spread of ln P over random orders of one partition, and over partitions in one order.

    Each is the square root of a mean variance. The order matters little if the first is the
    smaller. For an exchangeable prior, the first is 0.

    Args:
        prior: a prior on partitions.
        partitions: two or more rows of labels of any kind, such as draws from a posterior.
        num_orders: how many orders to try.
        random_state: an integer, a NumPy generator, or None for a fresh seed.

    References:
        Wallach, Jensen, Dicker and Heller (2010). An alternative prior process for
        nonparametric Bayesian clustering. AISTATS.
    """
    prior = single(prior)
    labels = np.asarray(partitions)
    if labels.shape[-1:] != (prior.size,) or labels.size < 2 * prior.size:
        raise ValueError(
            f"Give two or more partitions of {prior.size} items, not shape {labels.shape}."
        )
    labels = labels.reshape(-1, prior.size)
    rng = np.random.default_rng(seed_from(random_state))
    num_orders = whole_number("num_orders", num_orders, minimum=2)

    log_probs = []  # orders × partitions
    with placed(), jax.enable_x64(True):
        for _ in range(num_orders):
            order = rng.permutation(prior.size)
            reordered = [renumbered(row) for row in labels[:, order]]
            log_probs.append(np.asarray(prior.log_prob(reordered)))
    return Sensitivity(
        between_orders=float(np.var(log_probs, axis=0, ddof=1).mean() ** 0.5),
        between_partitions=float(np.var(log_probs, axis=1, ddof=1).mean() ** 0.5),
    )
