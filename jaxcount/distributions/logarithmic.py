"""The logarithmic distribution and its relatives on n ≥ 1: counts in a new column."""

import jax.numpy as jnp
from jax import Array, random
from numpyro.distributions import constraints

from jaxcount.distributions.base import CountDistribution
from jaxcount.distributions.parameters import HasLogits, Parameter, resolve_logits
from jaxcount.numerics import levy, variates
from jaxcount.numerics.elementary import log, log1p, polynomial
from jaxcount.numerics.quadrature import log_mean_rising
from jaxcount.numerics.special import digamma_difference, log_rising_ratio

_LOG1P_SERIES = tuple((-1) ** k / (k + 2) for k in range(16))
"""The coefficients of [1 − ln(1 + x)/x]/x."""

_SERIES_LIMIT = 0.1


def logarithmic_moments(odds: Array) -> tuple[Array, Array]:
    """The mean and the variance of Log(p), from the odds x = p/(1 − p)."""
    mean = odds / log1p(odds)
    # The variance needs mean − 1, which cancels for small odds. It equals mean × [1 − ln(1 + x)/x],
    # which has a series.
    small_odds = jnp.minimum(odds, _SERIES_LIMIT)
    by_series = mean * small_odds * polynomial(_LOG1P_SERIES, small_odds)
    mean_less_one = jnp.where(odds < _SERIES_LIMIT, by_series, mean - 1)
    return mean, mean * (odds - mean_less_one)


class Logarithmic(HasLogits, CountDistribution):
    """Log(p), with pmf pⁿ / (n q) on n ≥ 1, where q = −ln(1 − p).

    Args:
        probs: p, in (0, 1). Or give ``logits``.

    Examples:
        >>> round(float(jnp.exp(Logarithmic(0.5).log_prob(1))), 4)
        0.7213
    """

    arg_constraints = {"logits": constraints.real}
    support = constraints.positive_integer

    def __init__(
        self,
        probs: Parameter | None = None,
        *,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        logits = resolve_logits(probs, logits, validate_args)
        super().__init__(logits=logits, validate_args=validate_args)

    def _log_density(self, value: Array) -> Array:
        return (value - 1) * self._log_probs - log(value) + self._log_probs_over_hazard

    def _draw(self, key: Array) -> Array:
        return variates.logarithmic(key, self._hazard)

    @property
    def mean(self) -> Array:
        mean, _ = logarithmic_moments(jnp.exp(self.logits))
        return mean

    @property
    def variance(self) -> Array:
        _, variance = logarithmic_moments(jnp.exp(self.logits))
        return variance


class LogLogarithmic(HasLogits, CountDistribution):
    """LogLog(b, p): a sum of l draws of Log(p), with l ~ Log(q / (b + q)) and q = −ln(1 − p).

    Args:
        rate: b > 0.
        probs: p, in (0, 1). Or give ``logits``.

    Examples:
        >>> round(float(jnp.exp(LogLogarithmic(1.0, 0.5).log_prob(1))), 4)
        0.5608

    References:
        Zhou, Padilla and Scott (2016). Priors for random count matrices derived from a family
        of negative binomial processes. JASA 111, 1144-1156.
    """

    arg_constraints = {"rate": constraints.positive, "logits": constraints.real}
    support = constraints.positive_integer
    rate: Array

    def __init__(
        self,
        rate: Parameter,
        probs: Parameter | None = None,
        *,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        logits = resolve_logits(probs, logits, validate_args)
        super().__init__(rate=rate, logits=logits, validate_args=validate_args)

    def _log_density(self, value: Array) -> Array:
        # With d = b + q, the pmf is pⁿ / [n d ln(d/b)] times E (r + 1)ₙ₋₁/(n − 1)! over
        # r ~ Gamma(1, d).
        d = self.rate + self._hazard
        return (
            value * self._log_probs
            - log(value * d * log1p(self._hazard / self.rate))
            + log_mean_rising(jnp.ones_like(d), d, value - 1)
        )

    def _draw(self, key: Array) -> Array:
        # The first of the l terms comes at a random time in (0, q). Given the column's weight, the
        # terms in the remaining time add up to a negative binomial count.
        hit_key, key = random.split(key)
        time, weight = levy.first_gamma_hit(hit_key, self.rate, self._hazard)
        dispersion = weight * (1 - time / self._hazard)
        return variates.started_negative_binomial(key, dispersion, self._hazard)

    @property
    def mean(self) -> Array:
        return jnp.exp(self.logits) / (self.rate * log1p(self._hazard / self.rate))

    @property
    def variance(self) -> Array:
        # This is the variance of a sum of a random number of independent terms.
        number_mean, number_variance = logarithmic_moments(self._hazard / self.rate)
        term_mean, term_variance = logarithmic_moments(jnp.exp(self.logits))
        return number_mean * term_variance + number_variance * term_mean**2


class Digamma(CountDistribution):
    """Digamma(r, c), with pmf (r)ₙ / (n (c + r)ₙ [ψ(c + r) − ψ(c)]) on n ≥ 1.

    The mean is infinite for c ≤ 1, and the variance for c ≤ 2.

    Args:
        dispersion: r > 0.
        concentration: c > 0.

    Examples:
        >>> round(float(jnp.exp(Digamma(1.0, 2.0).log_prob(1))), 4)
        0.6667

    References:
        Zhou, Padilla and Scott (2016). Priors for random count matrices derived from a family
        of negative binomial processes. JASA 111, 1144-1156.
    """

    arg_constraints = {"dispersion": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive_integer
    dispersion: Array
    concentration: Array

    def __init__(
        self, dispersion: Parameter, concentration: Parameter, *, validate_args: bool | None = None
    ) -> None:
        super().__init__(
            dispersion=dispersion, concentration=concentration, validate_args=validate_args
        )

    def _log_density(self, value: Array) -> Array:
        r = self.dispersion
        c = self.concentration
        return -log_rising_ratio(r, c, value) - log(value * digamma_difference(c, r))

    def _draw(self, key: Array) -> Array:
        # The column is first hit at a random time in (0, r). Given its weight, the remaining time
        # adds a negative binomial count.
        hit_key, key = random.split(key)
        time, hazard = levy.first_beta_hit(hit_key, self.concentration, self.dispersion)
        return variates.started_negative_binomial(key, self.dispersion - time, hazard)

    @property
    def mean(self) -> Array:
        r = self.dispersion
        c = self.concentration
        return jnp.where(c > 1, r / ((c - 1) * digamma_difference(c, r)), jnp.inf)

    @property
    def variance(self) -> Array:
        r = self.dispersion
        c = self.concentration
        mean = self.mean
        return jnp.where(c > 2, mean * ((c + r - 1) / (c - 2) - mean), jnp.inf)
