"""Distributions of a whole matrix, row or partition, whose parts are not independent.

NumPyro broadcasts one observation against a plate or a mask. Someone who writes a plate over the
parts of such an event would then have all of it counted once for each part.
"""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution, MaskedDistribution

from jaxcount.distributions.parameters import broadcast_shape
from jaxcount.distributions.running_model import check_resolution, open_plates


class _Masked(MaskedDistribution):
    """A masked `WholeEvent`, which keeps that class's checks."""

    def expand(self, batch_shape: Sequence[int]) -> Distribution:
        # NumPyro's version would broadcast the result, and the distribution would never know.
        return self.base_dist.expand(batch_shape).mask(self._mask)

    def log_prob(self, value: object, intermediates: object = None) -> Array:
        if self._mask is not False:
            # NumPyro may broadcast the value against the mask before the distribution sees it.
            self.base_dist._refuse_repeats(self.batch_shape, value)
        return super().log_prob(value)


class WholeEvent(Distribution):
    """A distribution that refuses to count one observation several times.

    A subclass gives `_broadcast` and `_remedy`, and passes each log density through
    `_counted_once`.
    """

    pytree_aux_fields: ClassVar[tuple[str, ...]] = ("_observed_axes",)
    _observed_axes: tuple[int, ...] | None = None
    """The batch axes, counted from the right, along which each index needs its own observation."""

    _remedy: ClassVar[str]
    """The advice with which the error ends."""

    def _broadcast(self, batch_shape: tuple[int, ...]) -> None:
        """Give the parameters this batch shape, in place."""
        raise NotImplementedError

    def expand(self, batch_shape: Sequence[int]) -> Self:
        # NumPyro's version reshapes draws to the event shape, which draws of any width do not have.
        shape = broadcast_shape(distribution=self.batch_shape, expanded=tuple(batch_shape))
        axes = set(self._observed_axes or ())
        axes.update(stretched_axes(shape, self.batch_shape))
        # A plate counts even where the parameters already have its length.
        axes.update(plate.dim for plate in open_plates())
        expanded = copy.copy(self)
        expanded._batch_shape = shape
        expanded._observed_axes = tuple(sorted(axes))
        expanded._broadcast(shape)
        return expanded

    def mask(self, mask: ArrayLike) -> Distribution:
        if mask is True:
            return self
        if mask is False:  # NumPyro tests for this very object, and then skips the density.
            return _Masked(self, False)
        return _Masked(self, jnp.asarray(mask))

    def _counted_once(self, log_density: Array, value: object) -> Array:
        """The log density of a value, after the checks that a NumPyro site needs."""
        self._refuse_repeats(log_density.shape, value)
        check_resolution(log_density)
        return log_density

    def _refuse_repeats(self, batch_shape: tuple[int, ...], value: Any) -> None:
        """Raise if the value would be broadcast along an axis that needs separate observations."""
        shape = np.shape(value)
        value_batch_shape = shape[: len(shape) - self.event_dim]
        repeated_axes = set(stretched_axes(batch_shape, value_batch_shape))
        repeated_axes &= set(self._observed_axes or ())
        if repeated_axes:
            size = batch_shape[repeated_axes.pop()]
            raise ValueError(
                f"A plate, a mask or expand asks for {size:,} observations of this "
                f"{type(self).__name__}, but the value of shape {shape} has no axis for them, so "
                f"it would be counted {size:,} times. {self._remedy}"
            )


class WrappedPrior(WholeEvent):
    """A distribution that is derived from a ``prior``, and takes its batch shape from that."""

    pytree_data_fields: ClassVar[tuple[str, ...]] = ("prior",)
    prior: WholeEvent

    def _broadcast(self, batch_shape: tuple[int, ...]) -> None:
        self.prior = copy.copy(self.prior)  # The user's prior must keep its shape.
        self.prior._broadcast(batch_shape)


def stretched_axes(shape: tuple[int, ...], other: tuple[int, ...]) -> list[int]:
    """The axes, counted from the right, along which broadcasting stretches ``other``."""
    padded = (1,) * len(shape) + tuple(other)
    return [axis for axis in range(-len(shape), 0) if shape[axis] > padded[axis]]
