"""The partitions of the generalized negative binomial process, which depend on their size."""

import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike
from numpyro.distributions import constraints

from jaxcount.arguments import whole_number
from jaxcount.distributions.parameters import BELOW_ONE, HasLogits, Parameter, check, resolve_logits
from jaxcount.numerics.special import log_factorial, log_rising
from jaxcount.partitions.prediction_rules import Generalized
from jaxcount.partitions.priors import PartitionPrior

MOST_NORMALISED = 5_000
"""The largest size that has a normaliser, whose time and memory grow as its square."""


class GeneralizedNBPartition(HasLogits, PartitionPrior):
    """The partitions of the generalized negative binomial process (Zhou, Favaro and Walker, 2017).

    The process has a Poisson number of clusters with independent sizes. This is its distribution
    given that they hold ``size`` items. It is exchangeable, but its first items do not have the
    distribution of a smaller size. At a discount of 0 it is the Dirichlet process.

    Args:
        mass: γ > 0.
        size: the number of items. The normaliser takes time in its square, so above 5,000 there
            are only `log_joint`, `conditional` and the frequencies.
        discount: a < 1. Above 0 it favours small clusters, and below 0 even sizes.
        probs: p, in (0, 1). Or give ``logits``.

    Examples:
        >>> prior = GeneralizedNBPartition(2.0, size=3, discount=0.5, probs=0.25)
        >>> [round(x, 2) for x in prior.predictive([0, 0]).tolist()]
        [0.27, 0.73]
    """

    arg_constraints = {
        "mass": constraints.positive,
        "discount": BELOW_ONE,
        "logits": constraints.real,
    }
    mass: Array
    discount: Array

    def __init__(
        self,
        mass: Parameter,
        size: int,
        discount: Parameter,
        probs: Parameter | None = None,
        *,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        logits = resolve_logits(probs, logits, validate_args)
        super().__init__(size, validate_args, mass=mass, discount=discount, logits=logits)

    @property
    def _rule(self) -> Generalized:
        return Generalized(self.mass, self.discount, self.logits)

    def _check_normaliser(self) -> None:
        if self.size > MOST_NORMALISED:
            raise ValueError(
                f"This needs the normaliser, for which size must be at most {MOST_NORMALISED:,}, "
                f"not {self.size:,}. log_joint and conditional have no such limit."
            )

    def _log_density(self, labels: Array) -> Array:
        return self._log_joint(labels) - self._rule.log_prob_size(self.size)

    def log_joint(self, labels: ArrayLike) -> Array:
        """ln P(partition, size), which takes only linear time."""
        return self._batched_log_joint(self._all_labels(labels))

    def log_prob_size(self) -> Array:
        """ln P(size) under the process."""
        # P(size) = P(partition, size)/P(partition | size), for any partition.
        one_cluster = jnp.zeros(self.size, int)
        return self.log_joint(one_cluster) - self.log_prob(one_cluster)

    def _log_frequency_rates(self, largest: int) -> Array:
        """ln[w pⁿ (1 − a)ₙ₋₁ / n!] for each cluster size n from 1, along a last axis."""
        log_weight = self._rule.log_new_weight()[..., None]
        discount = self.discount[..., None]
        log_probs = self._log_probs[..., None]
        sizes = jnp.arange(1, largest + 1).astype(log_weight.dtype)
        log_coefficients = log_rising(1 - discount, sizes - 1) - log_factorial(sizes)
        return log_weight + sizes * log_probs + log_coefficients

    def frequency_rates(self, largest: int) -> Array:
        """The Poisson mean of the number of clusters of each size, from 1 to ``largest``.

        These are the means under the process, and are not conditional on ``size``.
        """
        return jnp.exp(self._log_frequency_rates(whole_number("largest", largest, minimum=1)))

    def log_prob_frequencies(self, frequencies: ArrayLike) -> Array:
        """The log probability of these numbers of clusters of size 1, 2, ..., and none larger."""
        check("frequencies", frequencies, constraints.nonnegative_integer)
        counts = jnp.atleast_1d(jnp.asarray(frequencies, self.mass.dtype))
        log_rates = self._log_frequency_rates(counts.shape[-1])
        # The numbers are independent Poisson, and the means of all sizes sum to the cluster rate.
        return (counts * log_rates - log_factorial(counts)).sum(-1) - self._rule.cluster_rate
