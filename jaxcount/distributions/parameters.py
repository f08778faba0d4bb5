"""Checking and converting the parameters of distributions."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike as HostArrayLike
from numpyro.distributions import Distribution, constraints

from jaxcount.counts.validation import is_traced, unmasked
from jaxcount.distributions.running_model import check_saturation
from jaxcount.numerics.loops.constants import LEAST_MARK_SHAPE
from jaxcount.runtime.promotion import usual_promotion_in_methods

Parameter = Array | HostArrayLike

_PROBABILITY = constraints.open_interval(0.0, 1.0)
BELOW_ONE = constraints.less_than(1.0)
MARK_SHAPE = constraints.greater_than(LEAST_MARK_SHAPE)

FRACTION = constraints.interval(0.0, 1.0)
"""From 0 to below 1. NumPyro has no half-open interval, so only `check` refuses 1."""

LOGIT_FROM_ZERO = constraints.less_than(np.inf)
"""The logit of a probability that may be 0."""

_LOGIT_OF_NEGLIGIBLE = -50  # Below this logit, p/q is 1 to within rounding.


class _Rule(NamedTuple):
    """A constraint in words, and as a test of each element that runs on the host."""

    wanted: str
    holds: Callable[[np.ndarray], np.ndarray]


# NumPyro's constraints are not all hashable, so they are looked up by identity.
_RULES = {
    id(constraints.real): _Rule("finite", np.isfinite),
    id(constraints.positive): _Rule("positive and finite", lambda x: x > 0),
    id(constraints.nonnegative): _Rule("at least 0 and finite", lambda x: x >= 0),
    id(constraints.nonnegative_integer): _Rule(
        "a whole number of at least 0", lambda x: (x >= 0) & (x == np.floor(x))
    ),
    id(_PROBABILITY): _Rule("strictly between 0 and 1", lambda x: (x > 0) & (x < 1)),
    id(FRACTION): _Rule("at least 0 and below 1", lambda x: (x >= 0) & (x < 1)),
    id(LOGIT_FROM_ZERO): _Rule("finite, or -inf for a probability of 0", lambda x: x < np.inf),
    id(BELOW_ONE): _Rule("below 1 and finite", lambda x: x < 1),
    id(MARK_SHAPE): _Rule(f"above {LEAST_MARK_SHAPE} and finite", lambda x: x > LEAST_MARK_SHAPE),
}


def check(name: str, value: object, constraint: constraints.Constraint) -> None:
    """Raise a ``ValueError`` that names the first bad element. Traced values pass."""
    if is_traced(value):
        return
    array = unmasked(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a number or an array of numbers, not {value!r}.")
    # A constraint on whole vectors wraps the one on their elements.
    constraint = getattr(constraint, "base_constraint", constraint)
    rule = _RULES.get(id(constraint), _Rule(f"in {constraint}", constraint))
    is_bad = ~np.asarray(rule.holds(array))
    if constraint is not LOGIT_FROM_ZERO:
        is_bad = is_bad | ~np.isfinite(array)
    if is_bad.any():
        index = np.argwhere(is_bad)[0].tolist()
        element = f"{name}{index}" if index else name
        raise ValueError(f"{element} is {array[tuple(index)]}, but must be {rule.wanted}.")


def as_floats(*values: Parameter) -> list[Array]:
    """The values as arrays of one floating-point dtype, the caller's where they have one."""
    arrays = [_on_device(value) for value in values]
    dtype = jnp.promote_types(jnp.result_type(float, *arrays), jnp.float32)
    return [jax.lax.convert_element_type(array, dtype) for array in arrays]


def _on_device(value: Parameter) -> Array:
    """A parameter as a JAX array, with large integers as floats.

    Without x64, JAX would wrap a large integer round to 32 bits.
    """
    if is_traced(value) or isinstance(value, Array):
        return jnp.asarray(value)
    array = unmasked(value)
    if array.dtype.kind in "iu" and (array != array.astype(np.int32)).any():
        return jnp.asarray(array.astype(float))
    if np.ma.isMaskedArray(value):
        return jnp.asarray(array)
    # A plain number stays weakly typed this way, so the other parameters decide the dtype.
    return jnp.asarray(value)


def resolve_logits(
    probs: Parameter | None,
    logits: Parameter | None,
    validate_args: bool | None = None,
    *,
    from_zero: bool = False,
) -> Parameter:
    """The logits, from whichever of the two was given. ``from_zero`` allows a probability of 0."""
    if probs is None and logits is not None:
        return logits
    if probs is None or logits is not None:
        raise ValueError("Give either probs or logits, but not both.")
    if validate_args is not False:
        check("probs", probs, FRACTION if from_zero else _PROBABILITY)
    if is_traced(probs):
        return _traced_logits(jnp.asarray(probs))

    # This is done on the host, so that a probability near 1 is not first rounded to float32.
    values = np.asarray(probs)
    with np.errstate(divide="ignore", invalid="ignore"):  # for 0, or for unchecked values
        result = np.log(values) - np.log1p(-values)
    # Plain numbers stay plain, so that they leave the dtype to the other parameters.
    return result if hasattr(probs, "dtype") else result.tolist()


def _traced_logits(probs: Array) -> Array:
    check_saturation(probs)
    # The logit's slope at 0 is infinite, and would turn a gradient of 0 into NaN.
    is_zero = probs == 0
    logits = jax.scipy.special.logit(jnp.where(is_zero, 0.5, probs))
    return jnp.where(is_zero, -jnp.inf, logits)


class Checked(Distribution):
    """A distribution whose errors name the offending parameter and element."""

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        usual_promotion_in_methods(cls)

    def _store(
        self,
        validate_args: bool | None,
        rules: dict[str, constraints.Constraint],
        parameters: dict[str, Parameter],
    ) -> None:
        """Check each parameter against its constraint in ``rules``, and set it as an array."""
        # We check by default. NumPyro's default differs between its versions.
        if validate_args is None or validate_args:
            for name, value in parameters.items():
                check(name, value, rules[name])
        for name, array in zip(parameters, as_floats(*parameters.values()), strict=True):
            setattr(self, name, array)

    def _store_alike(self, validate_args: bool | None, **parameters: Parameter) -> tuple[int, ...]:
        """Store the parameters, broadcast to one shape, and return that shape."""
        self._store(validate_args, self.arg_constraints, parameters)
        shape = broadcast_shape(**{name: getattr(self, name).shape for name in parameters})
        for name in parameters:
            setattr(self, name, jnp.broadcast_to(getattr(self, name), shape))
        return shape


def broadcast_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The common batch shape, or an error that names the parameters."""
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"These batch shapes do not broadcast: {listed}.") from None


class HasLogits:
    """The other forms of a probability p that is stored as ``logits``."""

    logits: Array

    @property
    def probs(self) -> Array:
        return jax.nn.sigmoid(self.logits)

    @property
    def _log_probs(self) -> Array:
        return jax.nn.log_sigmoid(self.logits)

    @property
    def _hazard(self) -> Array:
        """q = −ln(1 − p)."""
        return jax.nn.softplus(self.logits)

    @property
    def _log_probs_over_hazard(self) -> Array:
        """ln(p/q), which stays finite where both underflow."""
        logits = jnp.maximum(self.logits, _LOGIT_OF_NEGLIGIBLE)
        return jnp.log(jax.nn.sigmoid(logits) / jax.nn.softplus(logits))
