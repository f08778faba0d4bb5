"""What every law of one count shares."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import constraints

from jaxcount.distributions.overflow import report_overflow, saturate
from jaxcount.distributions.parameters import Checked, as_floats


class Law(Checked):
    """A compiled distribution. Subclasses give ``_log_density`` and ``_draw``.

    Both see parameters that are already broadcast, and ``_log_density`` sees only values inside
    the support.
    """

    support: Any = constraints.nonnegative_integer

    def __init__(
        self,
        *,
        validate_args: bool | None,
        event_shape: tuple[int, ...] = (),
        **parameters: Any,
    ) -> None:
        shape = self._store_alike(validate_args, **parameters)
        super().__init__(shape, event_shape, validate_args=validate_args)

    def _log_density(self, value: Array) -> Array:
        raise NotImplementedError

    def _draw(self, key: Array) -> Array:
        raise NotImplementedError

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """The log density, which is −inf outside the support."""
        value = jnp.asarray(value)
        if self._validate_args:
            self._validate_sample(value)
        return _log_prob(self, value)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws. A count too large for the integer dtype raises, or is −1 under ``jit``."""
        draws = _sample(self, key, tuple(sample_shape))
        if not self.support.is_discrete:
            return draws
        return report_overflow(saturate(draws), self.event_dim)


@jax.jit
def _log_prob(law: Law, value: Array) -> Array:
    leaves, structure = jax.tree.flatten(law)
    value, *leaves = as_floats(value, *leaves)
    law = jax.tree.unflatten(structure, leaves)
    inside = law.support(value) & jnp.isfinite(value).all(tuple(range(-law.event_dim, 0)))
    # A feasible stand-in keeps NaN out of the gradient.
    mask = inside.reshape(inside.shape + (1,) * law.event_dim)
    feasible = jnp.where(mask, value, law.support.feasible_like(jnp.where(mask, value, 0)))
    return jnp.where(inside, law._log_density(feasible), -jnp.inf)


@partial(jax.jit, static_argnums=2)
def _sample(law: Law, key: Array, sample_shape: tuple[int, ...]) -> Array:
    return jax.tree.map(lambda x: jnp.broadcast_to(x, sample_shape + x.shape), law)._draw(key)
