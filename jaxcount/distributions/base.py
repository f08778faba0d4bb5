"""What every distribution of one count shares."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from jaxcount.counts.validation import is_traced, unmasked
from jaxcount.distributions.overflow import report_overflow, saturate
from jaxcount.distributions.parameters import Checked, Parameter
from jaxcount.distributions.running_model import check_resolution
from jaxcount.runtime.widening import jit_in_float64


class CountDistribution(Checked):
    """A compiled distribution. Subclasses give ``_log_density`` and ``_draw``.

    Both see parameters that are already broadcast, and ``_log_density`` sees only values inside
    the support.
    """

    support: constraints.Constraint = constraints.nonnegative_integer

    def __init__(
        self,
        *,
        validate_args: bool | None,
        event_shape: tuple[int, ...] = (),
        **parameters: Parameter,
    ) -> None:
        batch_shape = self._store_alike(validate_args, **parameters)
        super().__init__(batch_shape, event_shape, validate_args=validate_args)

    def _log_density(self, value: Array) -> Array:
        raise NotImplementedError

    def _draw(self, key: Array) -> Array:
        raise NotImplementedError

    def log_prob(self, value: Parameter, intermediates: object = None) -> Array:
        """The log density, which is −inf outside the support.

        At large arguments its terms cancel, so it is worked out in float64 even for float32 input.
        """
        is_on_device = is_traced(value) or isinstance(value, Array)
        array = jnp.asarray(value) if is_on_device else unmasked(value)
        # A plain number leaves the dtype to the parameters.
        dtype_source = value if np.isscalar(value) else array
        dtype = jnp.result_type(dtype_source, *jax.tree.leaves(self))
        if not is_on_device:
            array = array.astype(float)  # Without x64, JAX would wrap a large integer round.
        if self._validate_args:
            self._validate_sample(jnp.asarray(array))
        distribution = jax.tree.map(lambda parameter: parameter.astype(dtype), self)
        log_density = _log_prob(array, distribution)
        check_resolution(log_density)
        return log_density

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws. A count too large for the integer dtype raises an error."""
        draws = _sample(self, key, tuple(sample_shape))
        if not self.support.is_discrete:
            return draws
        return report_overflow(saturate(draws))


@jit_in_float64()
def _log_prob(value: Array | np.ndarray, distribution: CountDistribution) -> Array:
    value = value.astype(float)
    support = distribution.support
    event_axes = tuple(range(-distribution.event_dim, 0))
    is_inside = support(value) & jnp.isfinite(value).all(event_axes)
    # A value outside the support is replaced by one inside, which keeps NaN out of the gradient.
    keep = is_inside.reshape(is_inside.shape + (1,) * distribution.event_dim)
    stand_in = support.feasible_like(jnp.where(keep, value, 0))
    log_density = distribution._log_density(jnp.where(keep, value, stand_in))
    return jnp.where(is_inside, log_density, -jnp.inf)


@partial(jax.jit, static_argnums=2)
def _sample(distribution: CountDistribution, key: Array, sample_shape: tuple[int, ...]) -> Array:
    def for_each_draw(parameter: Array) -> Array:
        return jnp.broadcast_to(parameter, sample_shape + parameter.shape)

    return jax.tree.map(for_each_draw, distribution)._draw(key)
