"""The total weight of a beta process."""

import jax.numpy as jnp
from jax import Array, lax, random
from jax.scipy.special import polygamma
from numpyro.distributions import constraints

from jaxcount.distributions.base import CountDistribution
from jaxcount.distributions.parameters import Parameter
from jaxcount.numerics import levy, variates
from jaxcount.numerics.elementary import polynomial
from jaxcount.numerics.special import DIGAMMA_SERIES

_NUM_ANGLES = 96  # the nodes of the midpoint rule along the contour
_NUM_NEWTON_STEPS = 4
_SHIFT = 10  # The recurrence of ψ raises its argument by this much, to where its series holds.
_CONTOUR_REACH = 12  # At this value of θ √(radius × x), the integrand has fallen by about e⁻⁴⁸.


def _digamma_from(origin: Array, z: Array) -> Array:
    """ψ(z) − ψ(origin), for complex z in the upper half plane and real ``origin`` > 0."""

    def digamma_less_log(x: Array) -> Array:
        """ψ(x) − ln(x + shift), by the recurrence and the asymptotic series."""
        inverse = 1 / (x + _SHIFT)
        recurrence = (1 / (x[..., None] + jnp.arange(_SHIFT, dtype=origin.dtype))).sum(-1)
        return -inverse / 2 - polynomial(DIGAMMA_SERIES, inverse * inverse) - recurrence

    # In the left half plane, ψ(z) = ψ(1 − z) − π cot πz. The cotangent is written with
    # exp(2πiz) − 1, which cannot overflow above the real axis.
    is_left = z.real < 0
    reflected = jnp.where(is_left, 1 - z, z)
    expm1 = jnp.expm1(2j * jnp.pi * jnp.where(is_left, z, 0.5))
    pi_cotangent = jnp.where(is_left, 1j * jnp.pi * (2 + expm1) / expm1, 0)

    # The two logarithms are taken as one, so that they do not cancel.
    log_ratio = jnp.log1p((reflected - origin) / (origin + _SHIFT))
    return log_ratio + (digamma_less_log(reflected) - digamma_less_log(origin)) - pi_cotangent


def _contour_radius(mass: Array, x: Array) -> Array:
    """Where the contour crosses the real axis. The integral does not depend on it."""
    # The saddle point solves γ ψ′(z) = x. ψ′(z) is about 1/z for large z, and 1/z² for small z.
    ratio = lax.stop_gradient(mass / x)
    saddle = jnp.maximum(ratio, jnp.sqrt(ratio))
    for _ in range(_NUM_NEWTON_STEPS):
        saddle -= (polygamma(1, saddle) - 1 / ratio) / polygamma(2, saddle)
    # The extra 2/x keeps the contour wide when γ is small.
    return saddle + 2 / lax.stop_gradient(x)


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
        # With z = b + s, the density is ∫ exp((z − b) x − γ[ψ(z) − ψ(b)]) dz/2πi. The nodes of
        # that integral go along a new last axis.
        arrays = jnp.broadcast_arrays(self.mass, self.concentration, value)
        mass, b, x = (array[..., None] for array in arrays)

        # Talbot's contour is z = radius × θ (cot θ + i), and dz/dθ is i × radius × direction. Its
        # lower half mirrors its upper half, so only the real part over θ > 0 is needed.
        radius = _contour_radius(mass, x)
        last_angle = jnp.minimum(jnp.pi, _CONTOUR_REACH * lax.rsqrt(radius * lax.stop_gradient(x)))
        angle = last_angle * (jnp.arange(_NUM_ANGLES, dtype=x.dtype) + 0.5) / _NUM_ANGLES
        cotangent = 1 / jnp.tan(angle)
        z = radius * angle * (cotangent + 1j)
        direction = 1 + 1j * (angle + (angle * cotangent - 1) * cotangent)

        # The integrand is divided by its value at θ = 0, which is put back at the end.
        log_kernel = (z - radius) * x
        log_transform = -mass * _digamma_from(radius, z)
        # For small γ the transform is nearly constant. A constant integrates to 0 against the
        # kernel, so subtracting it changes nothing, and saves the digits that would cancel.
        is_small = mass < 1
        integrand = jnp.where(
            is_small,
            jnp.exp(log_kernel) * jnp.expm1(jnp.where(is_small, log_transform, 0)),
            jnp.exp(log_kernel + log_transform),
        )
        mean = (integrand * direction).real.mean(-1, keepdims=True)
        integral = mean * radius * last_angle / jnp.pi
        log_peak = (radius - b) * x - mass * _digamma_from(b, radius + 0j).real
        return (jnp.log(integral) + log_peak)[..., 0]

    def _draw(self, key: Array) -> Array:
        # logBeta(γ, b) is Gamma(γ, b) plus a Poisson number of jumps.
        gamma_key, key = random.split(key)
        mass = self.mass
        b = self.concentration
        like = jnp.zeros((3, levy.JUMPS_PER_ROUND, *mass.shape), mass.dtype)

        def uniforms(step: Array) -> Array:
            return variates.open_uniform(random.fold_in(key, step), like)

        jumps = levy.log_beta_jumps(uniforms, lax.stop_gradient(mass), lax.stop_gradient(b))
        total = jnp.exp(variates.log_gamma(gamma_key, mass)) / b + jumps
        # For a tiny mass the draw can underflow to 0, which is outside the support.
        return jnp.maximum(total, jnp.finfo(total.dtype).tiny)

    @property
    def mean(self) -> Array:
        return self.mass * polygamma(1, self.concentration)

    @property
    def variance(self) -> Array:
        return -self.mass * polygamma(2, self.concentration)
