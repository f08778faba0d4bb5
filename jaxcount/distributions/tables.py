"""Distributions that link a count of customers to its count of tables."""

import jax
import jax.numpy as jnp
from jax import Array, random
from numpyro.distributions import constraints

from jaxcount.distributions.base import CountDistribution
from jaxcount.distributions.logarithmic import logarithmic_moments
from jaxcount.distributions.overflow import saturate
from jaxcount.distributions.parameters import HasLogits, Parameter, resolve_logits
from jaxcount.numerics import variates
from jaxcount.numerics.elementary import log
from jaxcount.numerics.special import digamma_difference, log_binomial, log_factorial
from jaxcount.numerics.stirling import log_scaled_stirling
from jaxcount.runtime.sharded import fori_loop

_TERMS_AT_ONCE = 1024  # over the whole batch


class ChineseRestaurantTable(CountDistribution):
    """CRT(n, r): the tables that n customers fill, with pmf s(n, l) rˡ / (r)ₙ.

    s are the unsigned Stirling numbers of the first kind. A draw takes O(tables) steps.

    Args:
        num_customers: n ≥ 0.
        concentration: r > 0.

    Examples:
        >>> round(float(jnp.exp(ChineseRestaurantTable(3, 1.0).log_prob(2))), 4)
        0.5

    References:
        Zhou and Carin (2015). Negative binomial process count and mixture modeling.
        IEEE Transactions on Pattern Analysis and Machine Intelligence 37, 307-320.
    """

    arg_constraints = {
        "num_customers": constraints.nonnegative_integer,
        "concentration": constraints.positive,
    }
    num_customers: Array
    concentration: Array

    def __init__(
        self,
        num_customers: Parameter,
        concentration: Parameter,
        *,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            num_customers=num_customers, concentration=concentration, validate_args=validate_args
        )

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(jnp.minimum(self.num_customers, 1), self.num_customers)

    def _log_density(self, value: Array) -> Array:
        # The scaled Stirling number is s(n, l)/(n − 1)!, and (r)ₙ/(n − 1)! = r C(r + n − 1, n − 1).
        n = self.num_customers
        r = self.concentration
        return (
            log_scaled_stirling(n, value)
            + jnp.maximum(value - 1, 0) * log(r)
            - log_binomial(r, jnp.maximum(n - 1, 0))
        )

    def _draw(self, key: Array) -> Array:
        customers = saturate(self.num_customers)
        tables = variates.restaurant_tables(key, customers, self.concentration)
        # A number of customers that was too large to hold is passed on as a failed draw.
        return jnp.where(customers < 0, customers, tables)

    def _later_tables(self, r: Array) -> Array:
        """Σ r/(r + i) over 1 ≤ i < n: the mean number of tables after the first."""
        return r * digamma_difference(r + 1, jnp.maximum(self.num_customers - 1, 0))

    @property
    def mean(self) -> Array:
        return jnp.minimum(self.num_customers, 1) + self._later_tables(self.concentration)

    @property
    def variance(self) -> Array:
        # This is an exponential family in ln r, so the variance is the mean's slope in ln r.
        n = self.num_customers
        r = self.concentration
        _, exact = jax.jvp(self._later_tables, (r,), (r,))
        # For r ≫ n that cancels, and Σ i r / (r + i)² is expanded in i/r instead.
        pairs = n * (n - 1) / 2
        series = pairs / r * (1 - 2 * (2 * n - 1) / (3 * r) + 3 * pairs / r**2)
        is_series_better = n < r * jnp.finfo(r.dtype).eps ** 0.25
        return jnp.where(is_series_better, series, exact)


class SumLogarithmic(HasLogits, CountDistribution):
    """SumLog(l, p): the sum of l draws of Log(p), with pmf pⁿ l! s(n, l) / (n! qˡ) on n ≥ l.

    q = −ln(1 − p). A draw takes O(l) steps.

    Args:
        num_terms: l ≥ 0.
        probs: p, in (0, 1). Or give ``logits``.

    Examples:
        >>> round(float(jnp.exp(SumLogarithmic(2, 0.5).log_prob(3))), 4)
        0.2602

    References:
        Zhou and Carin (2015). Negative binomial process count and mixture modeling.
        IEEE Transactions on Pattern Analysis and Machine Intelligence 37, 307-320.
    """

    arg_constraints = {"num_terms": constraints.nonnegative_integer, "logits": constraints.real}
    num_terms: Array

    def __init__(
        self,
        num_terms: Parameter,
        probs: Parameter | None = None,
        *,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        logits = resolve_logits(probs, logits, validate_args)
        super().__init__(num_terms=num_terms, logits=logits, validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_greater_than(self.num_terms)

    def _log_density(self, value: Array) -> Array:
        # The scaled Stirling number is s(n, l)/(n − 1)!. Of the n factors p, l are paired with the
        # factors 1/q, so that a tiny p does not cancel.
        terms = self.num_terms
        return (
            log_scaled_stirling(value, terms)
            + (value - terms) * self._log_probs
            + terms * self._log_probs_over_hazard
            + log_factorial(terms)
            - log(jnp.maximum(value, 1))
        )

    def _draw(self, key: Array) -> Array:
        num_terms = saturate(self.num_terms)
        hazard = self._hazard
        # A small batch draws many terms in each step, so that a long sum is not a long loop.
        block_size = max(_TERMS_AT_ONCE // max(num_terms.size, 1), 1)
        index_in_block = jnp.arange(block_size).reshape((block_size,) + (1,) * num_terms.ndim)
        hazards = jnp.broadcast_to(hazard, (block_size, *num_terms.shape))

        def add_block(block: Array, total: Array) -> Array:
            draws = variates.logarithmic(random.fold_in(key, block), hazards)
            num_left = num_terms - block * block_size
            return total + jnp.where(index_in_block < num_left, draws, 0).sum(0)

        num_blocks = -(-num_terms.max(initial=0) // block_size)  # This division rounds up.
        total = fori_loop(0, num_blocks, add_block, jnp.zeros_like(hazard))
        # If the number of terms was too large to hold, then so is their sum.
        return jnp.where(num_terms < 0, jnp.inf, total)

    @property
    def mean(self) -> Array:
        term_mean, _ = logarithmic_moments(jnp.exp(self.logits))
        return self.num_terms * term_mean

    @property
    def variance(self) -> Array:
        _, term_variance = logarithmic_moments(jnp.exp(self.logits))
        return self.num_terms * term_variance


class PoissonLogarithmic(HasLogits, CountDistribution):
    """The joint distribution of n ~ NB(r, p) and its tables l ~ CRT(n, r).

    A value is the pair (n, l). Equally, l ~ Poisson(r q) and n ~ SumLog(l, p), with q = −ln(1 − p).

    Args:
        dispersion: r > 0.
        probs: p, in (0, 1). Or give ``logits``.

    Examples:
        >>> round(float(jnp.exp(PoissonLogarithmic(1.0, 0.5).log_prob(jnp.array([3, 2])))), 5)
        0.03125

    References:
        Zhou and Carin (2015). Negative binomial process count and mixture modeling.
        IEEE Transactions on Pattern Analysis and Machine Intelligence 37, 307-320.
    """

    arg_constraints = {"dispersion": constraints.positive, "logits": constraints.real}
    support = constraints.independent(constraints.nonnegative_integer, 1)
    dispersion: Array

    def __init__(
        self,
        dispersion: Parameter,
        probs: Parameter | None = None,
        *,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            dispersion=dispersion,
            logits=resolve_logits(probs, logits, validate_args),
            event_shape=(2,),
            validate_args=validate_args,
        )

    def _log_density(self, value: Array) -> Array:
        if value.shape[-1:] != (2,):
            raise ValueError(f"Expected (count, tables) in the last axis, not shape {value.shape}.")
        # The pmf is s(n, l) rˡ pⁿ (1 − p)ʳ / n!.
        n = value[..., 0]
        tables = value[..., 1]
        r = self.dispersion
        return (
            log_scaled_stirling(n, tables)
            + tables * log(r)
            + n * self._log_probs
            - r * self._hazard
            - log(jnp.maximum(n, 1))
        )

    def _draw(self, key: Array) -> Array:
        count_key, table_key = random.split(key)
        counts = saturate(variates.negative_binomial(count_key, self.dispersion, self._hazard))
        tables = variates.restaurant_tables(table_key, counts, self.dispersion)
        return jnp.stack([counts, tables], -1)

    @property
    def mean(self) -> Array:
        return self.dispersion[..., None] * jnp.stack([jnp.exp(self.logits), self._hazard], -1)

    @property
    def variance(self) -> Array:
        return self.mean * jnp.stack([1 + jnp.exp(self.logits), jnp.ones_like(self.logits)], -1)
