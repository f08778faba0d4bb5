"""The total weight of a beta process."""

import jax
import jax.numpy as jnp
from jax import Array, lax, random
from jax.scipy.special import polygamma
from numpyro.distributions import constraints

from jaxcount.distributions.base import CountDistribution
from jaxcount.distributions.parameters import Parameter
from jaxcount.numerics import levy, variates
from jaxcount.numerics.elementary import polynomial
from jaxcount.numerics.special import DIGAMMA_SERIES

_NUM_ANGLES = 96
_SHIFT = 10


def _digamma_from(origin: Array, z: Array) -> Array:
    """ψ(z) − ψ(origin), for complex z in the upper half plane and real ``origin`` > 0."""

    def beyond_log(x: Array) -> Array:
        inverse = 1 / (x + _SHIFT)
        steps = (1 / (x[..., None] + jnp.arange(_SHIFT, dtype=origin.dtype))).sum(-1)
        return -inverse / 2 - polynomial(DIGAMMA_SERIES, inverse * inverse) - steps

    left = z.real < 0
    right = jnp.where(left, 1 - z, z)
    turn = jnp.expm1(2j * jnp.pi * jnp.where(left, z, 0.5))
    reflection = jnp.where(left, 1j * jnp.pi * (2 + turn) / turn, 0)
    leading = jnp.log1p((right - origin) / (origin + _SHIFT))
    return leading + (beyond_log(right) - beyond_log(origin)) - reflection


class LogBeta(CountDistribution):
    """logBeta(γ, b): −Σ ln(1 − p) over the atoms of a beta process.

    Its Laplace transform is exp(−γ[ψ(b + s) − ψ(b)]). The density inverts that numerically, along
    Talbot's contour through the saddle point. A draw is exact and takes O(γ/b) steps.

    Args:
        mass: γ > 0.
        concentration: b > 0.

    Examples:
        >>> round(float(LogBeta(2.0, 1.0).mean), 4)
        3.2899

    References:
        Zhou, Padilla and Scott (2016). Priors for random count matrices derived from a family
        of negative binomial processes. JASA 111, 1144-1156.
    """

    arg_constraints = {"mass": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive
    mass: Array
    concentration: Array

    def __init__(
        self, mass: Parameter, concentration: Parameter, *, validate_args: bool | None = None
    ) -> None:
        super().__init__(mass=mass, concentration=concentration, validate_args=validate_args)

    def _log_density(self, value: Array) -> Array:
        mass, b, x = (
            array[..., None] for array in jnp.broadcast_arrays(self.mass, self.concentration, value)
        )
        # The saddle solves γ ψ'(z) = x. The extra 2/x keeps the contour wide when γ is small.
        ratio = lax.stop_gradient(mass / x)
        saddle = jnp.maximum(ratio, jnp.sqrt(ratio))
        for _ in range(4):
            saddle -= (polygamma(1, saddle) - 1 / ratio) / polygamma(2, saddle)
        radius = saddle + 2 / lax.stop_gradient(x)
        reach = jnp.minimum(jnp.pi, 12 * lax.rsqrt(radius * lax.stop_gradient(x)))
        angle = reach * (jnp.arange(_NUM_ANGLES, dtype=x.dtype) + 0.5) / _NUM_ANGLES
        cotangent = 1 / jnp.tan(angle)
        z = radius * angle * (cotangent + 1j)
        direction = 1 + 1j * (angle + (angle * cotangent - 1) * cotangent)

        growth = (z - radius) * x
        exponent = -mass * _digamma_from(radius, z)
        # A constant integrates to 0, and taking it away saves the digits when γ is small.
        light = mass < 1
        transform = jnp.where(
            light,
            jnp.exp(growth) * jnp.expm1(jnp.where(light, exponent, 0)),
            jnp.exp(growth + exponent),
        )
        area = (transform * direction).real.mean(-1, keepdims=True) * radius * reach / jnp.pi
        peak = (radius - b) * x - mass * _digamma_from(b, radius + 0j).real
        return (jnp.log(area) + peak)[..., 0]

    def _draw(self, key: Array) -> Array:
        gamma_key, key = random.split(key)
        mass = self.mass
        b = self.concentration
        like = jnp.zeros((3, levy.JUMPS_PER_ROUND, *mass.shape), mass.dtype)
        jumps = levy.log_beta_jumps(
            lambda step: variates.open_uniform(random.fold_in(key, step), like),
            *jax.lax.stop_gradient((mass, b)),
        )
        total = jnp.exp(variates.log_gamma(gamma_key, mass)) / b + jumps
        return jnp.maximum(total, jnp.finfo(total.dtype).tiny)

    @property
    def mean(self) -> Array:
        return self.mass * polygamma(1, self.concentration)

    @property
    def variance(self) -> Array:
        return -self.mass * polygamma(2, self.concentration)
