"""The support of a distribution over rows or matrices of any width."""

from typing import Any, NoReturn

import jax.numpy as jnp
from numpyro.distributions import constraints

from jaxcount.counts.entries import are_counts
from jaxcount.counts.prepared import is_dense


class _AnyWidth(constraints.ParameterFreeConstraint):
    is_discrete = True

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"  # NumPyro's own drops the first letter

    def __call__(self, value: Any) -> Any:
        if not is_dense(value):
            # Other input is checked on the host, with a message that names the place.
            return jnp.ones(value.shape[: len(value.shape) - self.event_dim], bool)
        return are_counts(value).all(tuple(range(-self.event_dim, 0)))

    def feasible_like(self, prototype: Any) -> NoReturn:
        # NumPyro's mask then passes the value on untouched, which a sparse one needs.
        raise NotImplementedError


class CountRows(_AnyWidth):
    event_dim = 1


class CountMatrices(_AnyWidth):
    event_dim = 2
