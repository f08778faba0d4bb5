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
from jaxcount.distributions.parameters import Checked, as_floats
from jaxcount.numerics.widening import in_float64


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
        value, remainder = _on_device(value)
        if self._validate_args:
            self._validate_sample(value)
        return _log_prob(self, value, remainder)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws. A count too large for the integer dtype raises, or is −1 under ``jit``."""
        draws = _sample(self, key, tuple(sample_shape))
        if not self.support.is_discrete:
            return draws
        return report_overflow(saturate(draws), self.event_dim)


def _on_device(value: Any) -> tuple[Array, Array | None]:
    """A value as JAX arrays that add up to it.

    Without x64, an integer of over 31 bits becomes its nearest float and a remainder.
    """
    if is_traced(value) or isinstance(value, Array):
        return jnp.asarray(value), None
    array = unmasked(value)
    fits = array.dtype.kind not in "iuf" or (abs(array) < 2**24).all()
    if fits or jnp.result_type(float) == jnp.float64:
        return jnp.asarray(array if np.ma.isMaskedArray(value) else value), None
    nearest = array.astype(np.float32)
    with np.errstate(invalid="ignore"):
        remainder = np.nan_to_num(array - nearest.astype(float), posinf=0, neginf=0)
    return jnp.asarray(nearest), jnp.asarray(remainder, jnp.float32)


@jax.jit
def _log_prob(law: CountDistribution, value: Array, remainder: Array | None) -> Array:
    leaves, structure = jax.tree.flatten(law)
    floats, *leaves = as_floats(value, *leaves)
    if floats.dtype == jnp.float64:
        return _log_prob_in_support(structure, floats, leaves)
    # A pair of counts is passed as two arrays, so that the function is elementwise.
    parts = [
        list(jnp.moveaxis(x, -1, 0)) if law.event_dim else [x]
        for x in (value, jnp.zeros_like(floats) if remainder is None else remainder)
    ]
    size = len(parts[0])

    def exact(*arrays: Array) -> Array:
        sums = [x + y for x, y in zip(arrays[:size], arrays[size : 2 * size], strict=True)]
        whole = jnp.stack(sums, -1) if law.event_dim else sums[0]
        return _log_prob_in_support(structure, whole, list(arrays[2 * size :]))

    return in_float64(exact, *jnp.broadcast_arrays(*parts[0], *parts[1], *leaves))


def _log_prob_in_support(structure: Any, value: Array, leaves: list[Array]) -> Array:
    law = jax.tree.unflatten(structure, leaves)
    inside = law.support(value) & jnp.isfinite(value).all(tuple(range(-law.event_dim, 0)))
    # A feasible stand-in keeps NaN out of the gradient.
    mask = inside.reshape(inside.shape + (1,) * law.event_dim)
    feasible = jnp.where(mask, value, law.support.feasible_like(jnp.where(mask, value, 0)))
    return jnp.where(inside, law._log_density(feasible), -jnp.inf)


@partial(jax.jit, static_argnums=2)
def _sample(law: CountDistribution, key: Array, sample_shape: tuple[int, ...]) -> Array:
    return jax.tree.map(lambda x: jnp.broadcast_to(x, sample_shape + x.shape), law)._draw(key)
