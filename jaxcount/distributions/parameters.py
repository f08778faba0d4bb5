"""Checking and converting the parameters of distributions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike as HostArrayLike
from numpyro.distributions import Distribution, constraints

from jaxcount.counts.validation import is_traced, unmasked
from jaxcount.distributions.running_model import check_saturation
from jaxcount.runtime.promotion import usual_promotion_in_methods

Parameter = Array | HostArrayLike

_probability = constraints.open_interval(0.0, 1.0)
FRACTION = constraints.interval(0.0, 1.0)
BELOW_ONE = constraints.less_than(1.0)
LOGIT_FROM_ZERO = constraints.less_than(np.inf)
"""The logit of a probability that may be 0."""

_RULES: dict[int, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    id(constraints.real): ("finite", np.isfinite),
    id(constraints.positive): ("positive and finite", lambda x: x > 0),
    id(constraints.nonnegative): ("at least 0 and finite", lambda x: x >= 0),
    id(constraints.nonnegative_integer): (
        "a whole number of at least 0",
        lambda x: (x >= 0) & (x == np.floor(x)),
    ),
    id(_probability): ("strictly between 0 and 1", lambda x: (x > 0) & (x < 1)),
    id(FRACTION): ("at least 0 and below 1", lambda x: (x >= 0) & (x < 1)),
    id(LOGIT_FROM_ZERO): ("finite, or -inf for a probability of 0", lambda x: x < np.inf),
    id(BELOW_ONE): ("below 1 and finite", lambda x: x < 1),
}


def check(name: str, value: Any, constraint: constraints.Constraint) -> None:
    """Raise a ``ValueError`` that names the first bad element. Traced values pass."""
    if is_traced(value):
        return
    array = unmasked(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a number or an array of numbers, not {value!r}.")
    constraint = getattr(constraint, "base_constraint", constraint)
    wanted, rule = _RULES.get(id(constraint), (f"in {constraint}", constraint))
    bad = ~np.asarray(rule(array))
    if constraint is not LOGIT_FROM_ZERO:
        bad = bad | ~np.isfinite(array)
    if bad.any():
        place = np.argwhere(bad)[0].tolist()
        raise ValueError(f"{name}{place or ''} is {array[tuple(place)]}, but must be {wanted}.")


def as_floats(*values: Any) -> list[Array]:
    """The values as arrays of one floating-point dtype, the caller's where they have one."""
    arrays = [_on_device(value) for value in values]
    dtype = jnp.promote_types(jnp.result_type(float, *arrays), jnp.float32)
    return [jax.lax.convert_element_type(array, dtype) for array in arrays]


def _on_device(value: Any) -> Array:
    """A parameter as a JAX array, with large integers as floats.

    Without x64, JAX would wrap a large integer round to 32 bits.
    """
    if not is_traced(value) and not isinstance(value, Array):
        array = unmasked(value)
        if array.dtype.kind in "iu" and (array != array.astype(np.int32)).any():
            return jnp.asarray(array.astype(float))
        value = array if np.ma.isMaskedArray(value) else value
    return jnp.asarray(value)


def resolve_logits(
    probs: Parameter | None,
    logits: Parameter | None,
    validate_args: bool | None = None,
    *,
    from_zero: bool = False,
) -> Any:
    """The logits, from whichever of the two was given."""
    if (probs is None) == (logits is None):
        raise ValueError("Give either probs or logits, but not both.")
    if logits is not None:
        return logits
    if validate_args is not False:
        check("probs", probs, FRACTION if from_zero else _probability)
    if is_traced(probs):
        array = jnp.asarray(probs)
        check_saturation(array)
        # The logit's slope at 0 is infinite, and would turn a gradient of 0 into NaN.
        is_zero = array == 0
        return jnp.where(is_zero, -jnp.inf, jax.scipy.special.logit(jnp.where(is_zero, 0.5, array)))
    # On the host, so that a probability near 1 is not first rounded to float32.
    values = np.asarray(probs)
    with np.errstate(divide="ignore", invalid="ignore"):  # if it is 0, or was not validated
        result = np.log(values) - np.log1p(-values)
    return result if hasattr(probs, "dtype") else result.tolist()


class Checked(Distribution):
    """A distribution whose errors name the offending parameter and element."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        usual_promotion_in_methods(cls)

    def _store(
        self, validate_args: bool | None, rules: dict[str, Any], parameters: dict[str, Any]
    ) -> None:
        """Check each parameter against its constraint in ``rules``, and set it as an array."""
        # NumPyro's own default differs between its versions.
        if validate_args is None or validate_args:
            for name, value in parameters.items():
                check(name, value, rules[name])
        for name, array in zip(parameters, as_floats(*parameters.values()), strict=True):
            setattr(self, name, array)

    def _store_alike(self, validate_args: bool | None, **parameters: Any) -> tuple[int, ...]:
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
        logits = jnp.maximum(self.logits, -50)
        return jnp.log(jax.nn.sigmoid(logits) / jax.nn.softplus(logits))
