"""The support of a distribution over rows or matrices of any width."""

from typing import NoReturn

import jax.numpy as jnp
from jax import Array
from numpyro.distributions import constraints

from jaxcount.arguments import CountsLike
from jaxcount.counts.entries import are_counts
from jaxcount.counts.prepared import is_dense


class _AnyWidth(constraints.ParameterFreeConstraint):
    """Whole numbers of at least 0, in any container of counts."""

    is_discrete = True

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"  # NumPyro's version would drop the first letter.

    def __call__(self, value: CountsLike) -> Array:
        if not is_dense(value):
            # Other input is checked on the host, with a message that names the bad cell.
            batch_shape = value.shape[: len(value.shape) - self.event_dim]
            return jnp.ones(batch_shape, bool)
        event_axes = tuple(range(-self.event_dim, 0))
        return are_counts(value).all(event_axes)

    def feasible_like(self, prototype: object) -> NoReturn:
        # On this error, NumPyro's mask passes the value on untouched, as a sparse value needs.
        raise NotImplementedError


class CountRows(_AnyWidth):
    event_dim = 1


class CountMatrices(_AnyWidth):
    event_dim = 2
