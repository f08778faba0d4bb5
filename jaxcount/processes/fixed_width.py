"""A prior on matrices as a distribution over arrays of one width, for a matrix that is latent."""

import copy
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array, random
from numpyro.distributions import constraints

from jaxcount.counts.prepared import is_dense
from jaxcount.distributions.whole_events import WholeEvent
from jaxcount.numerics.special import log_binomial
from jaxcount.processes.predictive import column_totals
from jaxcount.runtime.promotion import usual_promotion_in_methods

if TYPE_CHECKING:
    from jaxcount.processes.prior import MatrixPrior


@usual_promotion_in_methods
class PaddedMatrix(WholeEvent):
    """What `MatrixPrior.padded` returns."""

    pytree_data_fields = ("prior",)
    support = constraints.independent(constraints.nonnegative_integer, 2)
    _remedy = "A matrix is one observation, so sample it outside the plate or mask over its rows."

    def __init__(self, prior: "MatrixPrior", width: int) -> None:
        self.prior = copy.copy(prior)
        self.prior.max_columns = width
        super().__init__(prior.batch_shape, (prior.num_rows, width))

    def _broadcast(self, batch_shape: tuple[int, ...]) -> None:
        self.prior = copy.copy(self.prior)
        self.prior._broadcast(batch_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        value = self.prior._matrix(value)
        width = self.event_shape[1]
        if value.shape[-1] != width:
            raise ValueError(f"Expected {width} columns, but got shape {value.shape}.")
        density = self.prior.log_prob(value)
        totals = value.sum(-2) if is_dense(value) else column_totals(value, density.dtype)
        used = jnp.asarray((totals > 0).sum(-1), density.dtype)
        return self._counted_once(density - log_binomial(used, width - used), value)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws. One that does not fit raises an error."""
        (key, order_key) = random.split(key)
        width = self.event_shape[1]
        draws = self.prior.sample(key, sample_shape)
        if draws.shape[-1] > width:
            raise ValueError(
                f"A draw has {draws.shape[-1]:,} columns, so raise width from {width}."
            )
        places = np.broadcast_to(np.arange(width), (*draws.shape[:-2], 1, width))
        order = random.permutation(order_key, places, axis=-1, independent=True)
        return jnp.take_along_axis(draws, order, -1)
