"""The global parameters of a process, and the priors on its parameters."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, fields
from typing import NamedTuple

import numpy as np
from jax import Array
from numpyro.distributions import Distribution, Gamma, biject_to, constraints
from numpyro.distributions.transforms import Transform

from jaxcount.arguments import choose

_SMALLEST = 1e-6
_LARGEST = 1e6


@dataclass(frozen=True, kw_only=True)
class Hyperpriors:
    """The priors under which `fit` and `NaiveBayes` sample. Each number lies in [1e-6, 1e6].

    The string ``"published"`` in their place gives those of Zhou, Padilla and Scott: 0.001 for
    all, except (1, 1) for the BNBP's concentration.

    Attributes:
        mass: the shape and rate (e₀, f₀) of a gamma prior on γ. With a discount a, it is a prior on
            γcᵃ/(1 − a). For the BNBP, Γ(c + 1)/Γ(c + 1 − a) replaces cᵃ.
        concentration: the shape and rate (c₀, d₀) of a gamma prior on c.
        row: (a₀, b₀), of a beta prior on each pⱼ of the GNBP or a gamma prior on each rⱼ of
            the BNBP.
        discount: the parameters of a beta prior on the discount, stretched to cover −4 to 0.99.
            The default has a mean of about 0. It is used only with ``discount="infer"``.
        shape: the shape and rate of a gamma prior on the marked GNBP's shape, less its lower limit
            of 0.05.

    Examples:
        >>> Hyperpriors(mass=(2, 0.1)).mass
        (2.0, 0.1)
    """

    mass: tuple[float, float] = (0.1, 0.01)
    concentration: tuple[float, float] = (0.1, 0.01)
    row: tuple[float, float] = (1.0, 1.0)
    discount: tuple[float, float] = (4.0, 1.0)
    shape: tuple[float, float] = (1.0, 0.2)

    def __post_init__(self) -> None:
        for field in fields(self):
            given = getattr(self, field.name)
            pair = np.asarray(given)
            if not _is_pair_in_range(pair):
                raise ValueError(
                    f"The hyperprior {field.name} must be two numbers from {_SMALLEST:g} to "
                    f"{_LARGEST:g}, not {given!r}."
                )
            object.__setattr__(self, field.name, tuple(pair.astype(float).tolist()))


def _is_pair_in_range(pair: np.ndarray) -> bool:
    if pair.shape != (2,) or pair.dtype.kind not in "iuf":
        return False
    return bool(((pair >= _SMALLEST) & (pair <= _LARGEST)).all())


class PriorArrays(NamedTuple):
    """`Hyperpriors` as arguments of compiled code, so that new values need no new program."""

    mass: Array  # (2,), as is each of the others
    concentration: Array
    row: Array
    discount: Array
    shape: Array


def as_arrays(hyperpriors: Hyperpriors) -> PriorArrays:
    return PriorArrays(*np.array(astuple(hyperpriors)))


def resolve_hyperpriors(
    hyperpriors: Hyperpriors | str, default: Hyperpriors, published: Hyperpriors
) -> Hyperpriors:
    """The user's ``hyperpriors`` argument, with the name of a preset replaced by that preset."""
    if isinstance(hyperpriors, Hyperpriors):
        return hyperpriors
    presets = {"default": default, "published": published}
    return choose("hyperpriors, unless a Hyperpriors,", hyperpriors, presets)


VAGUE = Hyperpriors(mass=(1e-3, 1e-3), concentration=(1e-3, 1e-3), row=(1e-3, 1e-3))
"""The hyperpriors of Zhou, Padilla and Scott for the NBP and the GNBP."""


class GlobalParameter(NamedTuple):
    """A scalar that all rows of a matrix share.

    Attributes:
        name: its keyword in the prior, and its key in `Posterior.samples`.
        constraint: the values that it may take.
        hyperprior: a function from the user's hyperpriors to its prior distribution.
        support: that distribution's support, if it is narrower than the constraint.
        start: the unconstrained value near which chains start.
        stored_as: the prior's attribute, if a NumPyro distribution has another use for the name.
    """

    name: str
    constraint: constraints.Constraint
    hyperprior: Callable[[Hyperpriors | PriorArrays], Distribution]
    support: constraints.Constraint | None = None
    start: float = 0.0
    stored_as: str | None = None

    @property
    def attribute(self) -> str:
        return self.stored_as or self.name

    @property
    def _transform(self) -> Transform:
        """The map from the whole real line to the values that a sampler may visit."""
        return biject_to(self.support or self.constraint)

    def constrained(self, unconstrained: Array) -> Array:
        return self._transform(unconstrained)

    def unconstrained(self, value: Array) -> Array:
        return self._transform.inv(value)

    def log_prior(self, unconstrained: Array, priors: PriorArrays) -> Array:
        """The log prior density of the unconstrained value."""
        value = self.constrained(unconstrained)
        log_density = self.hyperprior(priors).log_prob(value)
        return log_density + self._transform.log_abs_det_jacobian(unconstrained, value)


MASS = GlobalParameter("mass", constraints.positive, lambda priors: Gamma(*priors.mass))
CONCENTRATION = GlobalParameter(
    "concentration", constraints.positive, lambda priors: Gamma(*priors.concentration)
)
