"""A prior on partitions as a distribution over labels that index a fixed set of parameters."""

from typing import TYPE_CHECKING, Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, random
from numpyro.distributions import Distribution, constraints

from jaxcount.counts.validation import FAILED_DRAW, is_traced
from jaxcount.distributions.overflow import warn_if
from jaxcount.distributions.parameters import check
from jaxcount.numerics.promotion import usual_promotion_in_methods
from jaxcount.numerics.special import log_rising
from jaxcount.partitions.label_vectors import appearance_order

if TYPE_CHECKING:
    from jaxcount.partitions.priors import PartitionPrior


def checked_labels(labels: Any, size: int, max_clusters: int) -> Array:
    """Labels below ``max_clusters`` in any order. Only traced values go unchecked."""
    check("labels", labels, constraints.nonnegative_integer)
    if not is_traced(labels) and (largest := np.max(labels, initial=0)) >= max_clusters:
        raise ValueError(f"Labels must be below max_clusters={max_clusters}, but one is {largest}.")
    if (labels := jnp.asarray(labels)).shape[-1:] != (size,):
        raise ValueError(f"Give {size} labels, but labels has shape {labels.shape}.")
    return labels


@usual_promotion_in_methods
class LabelledPartition(Distribution):
    """What `PartitionPrior.labelled` returns."""

    pytree_data_fields = ("prior",)
    pytree_aux_fields = ("max_clusters",)

    def __init__(self, prior: "PartitionPrior", max_clusters: int) -> None:
        self.prior, self.max_clusters = prior, max_clusters
        super().__init__(prior.batch_shape, prior.event_shape)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.integer_interval(0, self.max_clusters - 1), 1)

    def expand(self, batch_shape: Any) -> Self:
        return type(self)(self.prior.expand(batch_shape), self.max_clusters)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        labels, most = checked_labels(value, self.prior.size, self.max_clusters), self.max_clusters
        in_order = jnp.vectorize(lambda z: appearance_order(z, most)[1][z], signature="(n)->(n)")
        ordered = in_order(labels.astype(jnp.int32).clip(0, most - 1))
        density = self.prior.log_prob(ordered)
        used = (ordered.max(-1) + 1).astype(density.dtype)
        density -= log_rising(most - used + 1, used)
        return jnp.where(self.support(labels), density, -jnp.inf)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws. One that does not fit raises an error or, under ``jit``, is all −1."""
        (key, order_key), most = random.split(key), self.max_clusters
        draws = self.prior.sample(key, sample_shape)
        in_order = np.broadcast_to(np.arange(most, dtype=np.int32), (*draws.shape[:-1], most))
        names = random.permutation(order_key, in_order, axis=-1, independent=True)
        failed = draws.max(-1, keepdims=True) >= most
        message = f"A draw from the prior has more than max_clusters={most} clusters: raise it."
        if is_traced(failed):
            warn_if(failed, f"{message} Such draws are {FAILED_DRAW}.")
        elif failed.any():
            raise ValueError(f"{message} That draw has {int(draws.max()) + 1}.")
        return jnp.where(failed, FAILED_DRAW, jnp.take_along_axis(names, draws, -1))
