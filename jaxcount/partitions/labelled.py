"""A prior on partitions as a distribution over labels that index a fixed set of parameters."""

import copy
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array, random
from numpyro.distributions import constraints

from jaxcount.counts.validation import is_traced
from jaxcount.distributions.overflow import raise_if
from jaxcount.distributions.parameters import check
from jaxcount.distributions.whole_events import WholeEvent
from jaxcount.numerics.special import log_rising
from jaxcount.partitions.label_vectors import appearance_order
from jaxcount.runtime.promotion import usual_promotion_in_methods

if TYPE_CHECKING:
    from jaxcount.partitions.priors import PartitionPrior

ONE_PARTITION = "A partition is one observation, so sample its labels outside the plate or mask."


def checked_labels(labels: Any, size: int, max_clusters: int) -> Array:
    """Labels below ``max_clusters`` in any order. Only traced values go unchecked."""
    check("labels", labels, constraints.nonnegative_integer)
    if not is_traced(labels) and (largest := np.max(labels, initial=0)) >= max_clusters:
        raise ValueError(f"Labels must be below max_clusters={max_clusters}, but one is {largest}.")
    labels = jnp.asarray(labels)
    if labels.shape[-1:] != (size,):
        raise ValueError(f"Give {size} labels, but labels has shape {labels.shape}.")
    return labels


@usual_promotion_in_methods
class LabelledPartition(WholeEvent):
    """What `PartitionPrior.labelled` returns."""

    pytree_data_fields = ("prior",)
    pytree_aux_fields = ("max_clusters",)
    _remedy = ONE_PARTITION

    def __init__(self, prior: "PartitionPrior", max_clusters: int) -> None:
        self.prior = prior
        self.max_clusters = max_clusters
        super().__init__(prior.batch_shape, prior.event_shape)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.integer_interval(0, self.max_clusters - 1), 1)

    def _broadcast(self, batch_shape: tuple[int, ...]) -> None:
        self.prior = copy.copy(self.prior)
        self.prior._broadcast(batch_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        labels = checked_labels(value, self.prior.size, self.max_clusters)
        most = self.max_clusters
        in_order = jnp.vectorize(lambda z: appearance_order(z, most)[1][z], signature="(n)->(n)")
        ordered = in_order(labels.astype(jnp.int32).clip(0, most - 1))
        density = self.prior.log_prob(ordered)
        used = (ordered.max(-1) + 1).astype(density.dtype)
        density -= log_rising(most - used + 1, used)
        return self._counted_once(jnp.where(self.support(labels), density, -jnp.inf), labels)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws. One that does not fit raises an error."""
        (key, order_key) = random.split(key)
        most = self.max_clusters
        draws = self.prior.sample(key, sample_shape)
        in_order = np.broadcast_to(np.arange(most, dtype=np.int32), (*draws.shape[:-1], most))
        names = random.permutation(order_key, in_order, axis=-1, independent=True)
        message = f"A draw from the prior has more than max_clusters={most} clusters: raise it."
        raise_if(draws >= most, message)
        return jnp.take_along_axis(names, draws, -1)
