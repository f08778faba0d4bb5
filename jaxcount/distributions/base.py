"""What every distribution of one count shares."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from jaxcount.counts.validation import is_traced, unmasked
from jaxcount.distributions.overflow import report_overflow, saturate
from jaxcount.distributions.parameters import Checked
from jaxcount.distributions.running_model import check_resolution
from jaxcount.runtime.widening import jit_in_float64


class CountDistribution(Checked):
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
        """The log density, which is −inf outside the support.

        At large arguments its terms cancel, so it is worked out in float64 even for float32 input.
        """
        is_on_device = is_traced(value) or isinstance(value, Array)
        array = jnp.asarray(value) if is_on_device else unmasked(value)
        # A plain number leaves the dtype to the parameters.
        dtype = jnp.result_type(value if np.isscalar(value) else array, *jax.tree.leaves(self))
        if not is_on_device:
            array = array.astype(float)  # Without x64, JAX would wrap a large integer round.
        if self._validate_args:
            self._validate_sample(jnp.asarray(array))
        log_density = _log_prob(array, jax.tree.map(lambda x: x.astype(dtype), self))
        check_resolution(log_density)
        return log_density

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws. A count too large for the integer dtype raises an error."""
        draws = _sample(self, key, tuple(sample_shape))
        if not self.support.is_discrete:
            return draws
        return report_overflow(saturate(draws))


@jit_in_float64()
def _log_prob(value: Any, law: CountDistribution) -> Array:
    value = value.astype(float)
    inside = law.support(value) & jnp.isfinite(value).all(tuple(range(-law.event_dim, 0)))
    # A feasible stand-in keeps NaN out of the gradient.
    mask = inside.reshape(inside.shape + (1,) * law.event_dim)
    feasible = jnp.where(mask, value, law.support.feasible_like(jnp.where(mask, value, 0)))
    return jnp.where(inside, law._log_density(feasible), -jnp.inf)


@partial(jax.jit, static_argnums=2)
def _sample(law: CountDistribution, key: Array, sample_shape: tuple[int, ...]) -> Array:
    return jax.tree.map(lambda x: jnp.broadcast_to(x, sample_shape + x.shape), law)._draw(key)
