"""The negative binomial and its beta and gamma mixtures: counts in a column seen before."""

import jax
import jax.numpy as jnp
from jax import Array, random
from numpyro.distributions import constraints

from jaxcount.distributions.base import CountDistribution
from jaxcount.distributions.parameters import LOGIT_FROM_ZERO, HasLogits, Parameter, resolve_logits
from jaxcount.numerics import variates
from jaxcount.numerics.elementary import log, log1p, log_sigmoid_power
from jaxcount.numerics.quadrature import log_mean_rising
from jaxcount.numerics.special import log_multichoose, log_rising_ratio


class NegativeBinomial(HasLogits, CountDistribution):
    """NB(r, p), with pmf (r)ₙ pⁿ (1 − p)ʳ / n! on n ≥ 0.

    The same distribution as NumPyro's ``NegativeBinomialProbs``, accurate at extreme arguments too.
    SciPy's ``nbinom`` takes 1 − p.

    Args:
        dispersion: r > 0.
        probs: p, from 0 to below 1. Or give ``logits``.

    Examples:
        >>> round(float(jnp.exp(NegativeBinomial(2.0, 0.5).log_prob(3))), 4)
        0.125
    """

    arg_constraints = {"dispersion": constraints.positive, "logits": LOGIT_FROM_ZERO}
    dispersion: Array

    def __init__(
        self,
        dispersion: Parameter,
        probs: Parameter | None = None,
        *,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        logits = resolve_logits(probs, logits, validate_args, from_zero=True)
        super().__init__(dispersion=dispersion, logits=logits, validate_args=validate_args)

    def _log_density(self, value: Array) -> Array:
        r = self.dispersion
        return log_multichoose(r, value) + log_sigmoid_power(self.logits, value) - r * self._hazard

    def _draw(self, key: Array) -> Array:
        return variates.negative_binomial(key, self.dispersion, self._hazard)

    @property
    def mean(self) -> Array:
        return self.dispersion * jnp.exp(self.logits)

    @property
    def variance(self) -> Array:
        return self.mean * (1 + jnp.exp(self.logits))


class BetaNegativeBinomial(CountDistribution):
    """BNB(r, a, b): NB(r, p) with p ~ Beta(a, b).

    The mean is infinite for b ≤ 1, and the variance for b ≤ 2.

    Args:
        dispersion: r > 0.
        concentration1: a > 0.
        concentration0: b > 0.

    Examples:
        >>> round(float(jnp.exp(BetaNegativeBinomial(2.0, 1.0, 3.0).log_prob(3))), 4)
        0.0429

    References:
        Zhou, Padilla and Scott (2016). Priors for random count matrices derived from a family
        of negative binomial processes. JASA 111, 1144-1156.
    """

    arg_constraints = {
        "dispersion": constraints.positive,
        "concentration1": constraints.positive,
        "concentration0": constraints.positive,
    }
    dispersion: Array
    concentration1: Array
    concentration0: Array

    def __init__(
        self,
        dispersion: Parameter,
        concentration1: Parameter,
        concentration0: Parameter,
        *,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            dispersion=dispersion,
            concentration1=concentration1,
            concentration0=concentration0,
            validate_args=validate_args,
        )

    def _log_density(self, value: Array) -> Array:
        # The distribution is symmetric in r and a. The terms cancel less if r is the smaller.
        swap = self.concentration1 < self.dispersion
        r = jnp.where(swap, self.concentration1, self.dispersion)
        a = jnp.where(swap, self.dispersion, self.concentration1)
        b = self.concentration0
        return (
            log_multichoose(r, value)
            - log_rising_ratio(a, b + r, value)
            - log_rising_ratio(b, a, r)
        )

    def _draw(self, key: Array) -> Array:
        beta_key, key = random.split(key)
        shapes = jnp.stack([self.concentration1, self.concentration0])
        # The logit of a beta draw is the difference of two log gamma draws.
        log_successes, log_failures = variates.log_gamma(beta_key, shapes)
        hazard = jax.nn.softplus(log_successes - log_failures)
        return variates.negative_binomial(key, self.dispersion, hazard)

    @property
    def mean(self) -> Array:
        b = self.concentration0
        return jnp.where(b > 1, self.dispersion * self.concentration1 / (b - 1), jnp.inf)

    @property
    def variance(self) -> Array:
        a = self.concentration1
        b = self.concentration0
        mean = self.mean
        return jnp.where(b > 2, (a + b - 1) / (b - 2) * mean * (1 + mean / a), jnp.inf)


class GammaNegativeBinomial(HasLogits, CountDistribution):
    """GNB(a, b, p): NB(r, p) with r ~ Gamma(a, b).

    The density costs the same for any count.

    Args:
        concentration: the gamma shape a > 0.
        rate: the gamma rate b > 0.
        probs: p, in (0, 1). Or give ``logits``.

    Examples:
        >>> round(float(jnp.exp(GammaNegativeBinomial(2.0, 1.0, 0.5).log_prob(3))), 4)
        0.0987

    References:
        Zhou, Padilla and Scott (2016). Priors for random count matrices derived from a family
        of negative binomial processes. JASA 111, 1144-1156.
    """

    arg_constraints = {
        "concentration": constraints.positive,
        "rate": constraints.positive,
        "logits": constraints.real,
    }
    concentration: Array
    rate: Array

    def __init__(
        self,
        concentration: Parameter,
        rate: Parameter,
        probs: Parameter | None = None,
        *,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            concentration=concentration,
            rate=rate,
            logits=resolve_logits(probs, logits, validate_args),
            validate_args=validate_args,
        )

    def _log_density(self, value: Array) -> Array:
        # With d = b + q, P(0) = (b/d)ᵃ. For n ≥ 1, P(n)/P(0) is pⁿ a/(n d) times
        # E (r + 1)ₙ₋₁/(n − 1)! over r ~ Gamma(a + 1, d).
        a = self.concentration
        d = self.rate + self._hazard
        n = jnp.maximum(value, 1)
        log_ratio = n * self._log_probs + log(a / d) - log(n) + log_mean_rising(a + 1, d, n - 1)
        return jnp.where(value > 0, log_ratio, 0) - a * log1p(self._hazard / self.rate)

    def _draw(self, key: Array) -> Array:
        gamma_key, key = random.split(key)
        dispersion = jnp.exp(variates.log_gamma(gamma_key, self.concentration)) / self.rate
        return variates.negative_binomial(key, dispersion, self._hazard)

    @property
    def mean(self) -> Array:
        return self.concentration / self.rate * jnp.exp(self.logits)

    @property
    def variance(self) -> Array:
        return self.mean * (1 + jnp.exp(self.logits) * (1 + 1 / self.rate))
