"""How much the order of the items matters to a prior."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcount.arguments import whole_number
from jaxcount.mcmc.schedules import seed_from
from jaxcount.partitions.label_vectors import renumbered
from jaxcount.partitions.priors import PartitionPrior
from jaxcount.theory.exact import single


class Sensitivity(NamedTuple):
    """Standard deviations of ln P(partition)."""

    between_orders: float
    between_partitions: float


def order_sensitivity(
    prior: PartitionPrior, partitions: Any, *, num_orders: int = 100, random_state: Any = 0
) -> Sensitivity:
    """The spread of ln P over random orders of one partition, and over partitions in one order.

    Each is the root of a mean variance. The order matters little if the first is the smaller. For
    an exchangeable prior it is 0.

    Args:
        prior: a prior on partitions.
        partitions: two or more lines of labels of any kind, such as draws from a posterior.
        num_orders: how many orders to try.
        random_state: an integer, a NumPy generator, or None for a fresh seed.

    References:
        Wallach, Jensen, Dicker and Heller (2010). An alternative prior process for
        nonparametric Bayesian clustering. AISTATS.
    """
    prior = single(prior)
    partitions = np.asarray(partitions)
    if partitions.shape[-1:] != (prior.size,) or partitions.size < 2 * prior.size:
        raise ValueError(
            f"Give two or more partitions of {prior.size} items, not shape {partitions.shape}."
        )
    lines = partitions.reshape(-1, prior.size)
    rng = np.random.default_rng(seed_from(random_state))
    with jax.enable_x64(True):
        table = [
            np.asarray(prior.log_prob([renumbered(line) for line in lines[:, order]]))
            for _ in range(whole_number("num_orders", num_orders, minimum=2))
            for order in [rng.permutation(prior.size)]
        ]
    return Sensitivity(*(float(np.var(table, axis, ddof=1).mean() ** 0.5) for axis in (0, 1)))
