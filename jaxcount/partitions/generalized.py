"""The partitions of the generalized negative binomial process, which depend on their size."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from numpyro.distributions import constraints

from jaxcount.arguments import whole_number
from jaxcount.distributions.parameters import BELOW_ONE, HasLogits, Parameter, check, resolve_logits
from jaxcount.numerics.special import log_factorial, log_rising
from jaxcount.partitions.prediction_rules import Generalized
from jaxcount.partitions.priors import PartitionPrior, each

_MOST_NORMALISED = 5_000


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
    def _weights(self) -> Generalized:
        return Generalized(self.mass, self.discount, self.logits)

    def _check_normaliser(self) -> None:
        if self.size > _MOST_NORMALISED:
            raise ValueError(
                f"This needs the normaliser, for which size must be at most {_MOST_NORMALISED:,}, "
                f"not {self.size:,}. log_joint and conditional have no such limit."
            )

    def _log_density(self, labels: Array) -> Array:
        return self._log_joint(labels) - self._weights.log_prob_size(self.size)

    def log_joint(self, labels: Any) -> Array:
        """ln P(partition, size), which takes only linear time."""
        return each(type(self)._log_joint, "", self._whole(labels), (), self)

    def log_prob_size(self) -> Array:
        """ln P(size) under the process."""
        together = jnp.zeros(self.size, int)
        return self.log_joint(together) - self.log_prob(together)

    def _log_rates(self, sizes: Array) -> Array:
        log_weight, discount, log_probs = (
            x[..., None] for x in (self._weights.log_new(), self.discount, self._log_probs)
        )
        sizes = sizes.astype(log_weight.dtype)
        value = log_rising(1 - discount, sizes - 1) - log_factorial(sizes)
        return log_weight + sizes * log_probs + value

    def frequency_rates(self, largest: int) -> Array:
        """The Poisson mean of the number of clusters of each size from 1, at any total."""
        return jnp.exp(
            self._log_rates(jnp.arange(1, whole_number("largest", largest, minimum=1) + 1))
        )

    def log_prob_frequencies(self, frequencies: Any) -> Array:
        """The log probability of these numbers of clusters of size 1, 2, ..., and none larger."""
        check("frequencies", frequencies, constraints.nonnegative_integer)
        counts = jnp.atleast_1d(jnp.asarray(frequencies, self.mass.dtype))
        log_rates = self._log_rates(jnp.arange(1, counts.shape[-1] + 1))
        return (counts * log_rates - log_factorial(counts)).sum(-1) - self._weights.cluster_rate
