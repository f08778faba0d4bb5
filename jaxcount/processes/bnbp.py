"""The beta-negative binomial process: each row has a dispersion, and each column a probability."""

from dataclasses import replace
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints
from scipy import sparse
from scipy.special import digamma, gammaln, polygamma

from jaxcount.arguments import CountsLike
from jaxcount.counts.summaries import Multisets, of_rows
from jaxcount.distributions import BetaNegativeBinomial, Digamma
from jaxcount.distributions.base import CountDistribution
from jaxcount.distributions.parameters import Parameter, check
from jaxcount.numerics import discounted_levy, levy, variates
from jaxcount.numerics.curves import (
    Curves,
    evaluate,
    rising_curves,
)
from jaxcount.numerics.elementary import log, log1p, log_sigmoid, softplus
from jaxcount.numerics.interpolation import NUM_NODES, condensed, interpolate
from jaxcount.numerics.special import (
    digamma_difference,
    log_binomial,
    log_multichoose,
    log_rising,
    log_rising_ratio,
)
from jaxcount.numerics.surfaces import Span, Surfaces
from jaxcount.processes.discounted import DiscountablePrior, DiscountedProcess
from jaxcount.processes.hyperpriors import VAGUE
from jaxcount.processes.predictive import RowPredictive
from jaxcount.processes.process import tally_totals
from jaxcount.processes.published import PublishedProcess, short_product
from jaxcount.processes.row_parameters import Dispersion, RowSummary

if TYPE_CHECKING:
    from jaxcount.processes.blocked.blocked_gibbs import BlockedGibbs

_COLUMNS_AT_ONCE = 1024
_MOST_TOTALS = 256  # More distinct totals than this are replaced by interpolation nodes.


def _exact_log_zeros(totals: Array, multiplicities: Array, rate: Array, r: Array) -> Array:
    """`Process.log_zeros` for the dispersions r. A column of total a has P(0) = (b)ᵣ/(b + a)ᵣ."""

    def of_chunk(chunk: Array) -> Array:
        chunk_totals = chunk[0][..., None, :]
        log_ratios = log_rising_ratio(rate[..., None], chunk_totals, r[..., None])
        # XLA would fuse these terms into a plain sum, and then compute them without SIMD.
        return -jnp.einsum("...rk,...k->...r", log_ratios, chunk[1], precision="highest")

    columns = jnp.stack(jnp.broadcast_arrays(totals, multiplicities))
    num_columns = totals.shape[-1]
    if num_columns <= _COLUMNS_AT_ONCE:
        return of_chunk(columns)

    # Chunks bound the memory, which would otherwise grow as rows × columns.
    padding = [(0, 0)] * (columns.ndim - 1) + [(0, -num_columns % _COLUMNS_AT_ONCE)]
    chunks = jnp.pad(columns, padding).reshape(*columns.shape[:-1], -1, _COLUMNS_AT_ONCE)
    return jax.lax.map(of_chunk, jnp.moveaxis(chunks, -2, 0)).sum(0)


class _BetaNegativeBinomial(PublishedProcess):
    """A column of total n has w(column) = B(n, b) Π (rⱼ)ₘ/m!, where m is its count in row j.

    Its weight is −ln(1 − pₖ). Its ``log_weight`` is the logit of pₖ, since the mean count is in
    proportion to the odds.
    """

    name = "bnbp"
    row = Dispersion()
    published = replace(VAGUE, concentration=(1.0, 1.0))

    @property
    def formulas(self) -> tuple:
        from jaxcount.processes.loops.bnbp_formulas import BNBPFormulas

        return BNBPFormulas()

    @property
    def blocked_gibbs(self) -> "BlockedGibbs":
        from jaxcount.processes.blocked.bnbp_gibbs import BNBPGibbs

        return BNBPGibbs(self)

    def column_rate(self, rate: Array, exposure: Array) -> Array:
        return digamma_difference(rate, exposure)

    def log_column(self, total: Array, rate: Array) -> Array:
        return -(log(total) + log_multichoose(rate, total))

    def log_cell(self, count: Array, exposure: Array) -> Array:
        return log_multichoose(exposure, count)

    def summarise_rows(self, matrix: sparse.csr_array) -> RowSummary:
        return RowSummary.of(matrix, terms=rising_curves(*of_rows(matrix)))

    def log_rows(self, rows: RowSummary, index: Array, row_parameter: Array) -> Array:
        return evaluate(rows.terms, index, row_parameter)

    def summarise_columns(self, columns: Multisets, multiples: sparse.csr_array) -> Curves:
        # ln B(n, b) is the negative of ln[(b)ₙ/n!] + ln n.
        totals, tallies = tally_totals(columns)
        coefficients = -(multiples @ tallies)
        return rising_curves(totals, coefficients).plus(coefficients @ np.log(totals))

    def weight_from(self, log_weight: Array) -> Array:
        return softplus(log_weight)

    def log_intensity(self, log_weight: Array, concentration: Array) -> Array:
        return -concentration * softplus(log_weight)

    def log_atom(self, log_weight: Array, share: Array, concentration: Array) -> Array:
        log_normaliser = log_rising(concentration, share) - jax.lax.lgamma(share)
        value = share * log_sigmoid(log_weight) - concentration * softplus(log_weight)
        return value + log_normaliser

    def draw_atoms(self, key: Array, share: Array, concentration: Array) -> Array:
        log_successes, log_failures = variates.log_gamma(key, jnp.stack([share, concentration]))
        return log_successes - log_failures

    def log_count_given(self, count: Array, log_weight: Array, row_parameter: Array) -> Array:
        value = count * log_sigmoid(log_weight) - row_parameter * softplus(log_weight)
        return value + log_multichoose(row_parameter, count)

    def moments_given(self, log_weight: Array, row_parameter: Array) -> tuple[Array, Array]:
        odds = jnp.exp(log_weight)
        return row_parameter * odds, row_parameter * odds * (1 + odds)

    def mean_total_weight(self, totals: np.ndarray, mass: float, rate: float) -> float:
        seen = (digamma(rate + totals) - digamma(rate)).sum()
        unseen = mass * polygamma(1, rate)
        return seen + unseen

    def histogram(
        self, totals: np.ndarray, multiplicities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        totals, multiplicities = super().histogram(totals, multiplicities)
        if len(totals) <= _MOST_TOTALS:
            return totals, multiplicities
        # ln P(0) is analytic in the logarithm of a total, so a few totals can stand for all.
        log_totals, multiplicities = condensed(np.log(totals, dtype=float), multiplicities)
        return np.exp(log_totals), multiplicities

    def old_count(self, totals: Array, rate: Array, row_parameter: Array) -> CountDistribution:
        return BetaNegativeBinomial(row_parameter, totals, rate)

    def new_count(self, rate: Array, row_parameter: Array) -> CountDistribution:
        return Digamma(row_parameter, rate)

    def log_zeros(
        self, totals: Array, multiplicities: Array, rate: Array, exposure: Array
    ) -> Array:
        if exposure.shape[-1] <= NUM_NODES:
            return _exact_log_zeros(totals, multiplicities, rate, exposure)

        # With more rows than nodes, it is cheaper to interpolate in x = ln(1 + r/b). The sum
        # vanishes with x, so dividing by x keeps the relative error small as r goes to 0.
        def sum_over_x(x: Array) -> Array:
            return _exact_log_zeros(totals, multiplicities, rate, rate * jnp.expm1(x)) / x

        x = log1p(exposure / rate)
        return x * interpolate(sum_over_x, x)

    def count_term(
        self, count: Array, total: Array, rate: Array, exposure: Array, max_count: int | None
    ) -> tuple[Array, Array | float]:
        """(a + 1)ₙ₋₁ (r + 1)ₙ₋₁ / [n! (a + b + r)ₙ], where a is the total and n the count."""
        divisor = total + rate + exposure
        if max_count is None:
            exponent = log_binomial(exposure, count - 1)
            exponent -= log_rising_ratio(total + 1, rate + exposure, count - 1)
            return 1 / (count * divisor), exponent
        rising_total = short_product(total, count, max_count)
        rising_divisor = short_product(divisor, count, max_count)
        rising_dispersion = short_product(exposure, count, max_count)
        factorial = short_product(jnp.ones_like(count), count, max_count)
        return rising_total / (rising_divisor * divisor * factorial) * rising_dispersion, 0.0

    def log_row_terms(
        self, row_total: Array, num_nonzeros: Array, rate: Array, row_parameter: Array
    ) -> Array:
        """Each non-zero brings the factor r."""
        return num_nonzeros * log(row_parameter)

    def first_hit(self, key: Array, rate: Array, exposure: Array) -> tuple[Array, Array]:
        return levy.first_beta_hit(key, rate, exposure)

    def draw_weights(self, key: Array, totals: Array, rate: Array) -> Array:
        # pₖ ~ Beta(total, b), whose logit is a difference of log gamma draws.
        shapes = jnp.stack(jnp.broadcast_arrays(totals, rate))
        log_successes, log_failures = variates.log_gamma(key, shapes)
        return jax.nn.softplus(log_successes - log_failures)

    def draw_counts(
        self, key: Array, weights: Array, exposure: Array, remaining: Array, started: Array
    ) -> Array:
        # The exposure is the dispersion, so the rest of the row's turn gives NB(remaining, pₖ).
        return variates.started_negative_binomial(key, remaining, weights, started)


class _DiscountedBetaNegativeBinomial(DiscountedProcess):
    """Probabilities come from a stable beta process, which turns B(n, b) into B(n − a, b)."""

    base = _BetaNegativeBinomial()

    def measure_formulas(self, discount: np.ndarray) -> tuple:
        from jaxcount.processes.loops.discount_formulas import StableBeta

        return StableBeta(discount)

    def column_rate(self, rate: Array, exposure: Array) -> Array:
        return discounted_levy.beta_rate(rate, exposure, self.discount)

    def log_mass_unit(self, concentration: Array) -> Array:
        """ln u, for u = Γ(c + 1) / [(1 − a) Γ(c + 1 − a)]."""
        shape = 1 - self.discount
        return log(concentration / shape) - log_rising(concentration, shape)

    def log_column(self, total: Array, rate: Array) -> Array:
        """ln[B(total − a, b) / Γ(1 − a)]."""
        shape = 1 - self.discount
        return -log_rising(rate, shape) - log_rising_ratio(shape, rate, total - 1)

    def first_hit(self, key: Array, rate: Array, exposure: Array) -> tuple[Array, Array]:
        return discounted_levy.first_beta_hit(key, rate, exposure, self.discount)

    def log_jump(self, log_weight: Array) -> Array:
        return log_sigmoid(log_weight)

    def tabulate_columns(
        self, columns: Multisets, multiples: sparse.csr_array, span: Span
    ) -> Surfaces:
        # With m = n − a, `log_column` is the negative of ln[(b)ₘ/m!] + ln m + ln Γ(1 − a).
        discounts = span.nodes()
        totals, tallies = tally_totals(columns)
        reduced = totals[:, None] - discounts
        # Each pair of a sum and a discount takes the reduced totals of that discount.
        coefficients = sparse.kron(-(multiples @ tallies), sparse.eye_array(len(discounts)), "csr")
        constants = coefficients @ (np.log(reduced) + gammaln(1 - discounts)).ravel()
        curves = rising_curves(reduced.ravel(), coefficients, scale=span.scale).plus(constants)
        return Surfaces.of(curves, span)

    def first_divisor(self, shape: Array, rate: Array) -> Array:
        return shape + rate

    def log_after_first(self, count: Array, shape: Array, rate: Array, exposure: Array) -> Array:
        return self.log_cell(count, exposure) - log_rising_ratio(shape, rate, count - 1)

    def factorial_moments(self, rate: Array, row_parameter: Array) -> tuple[Array, Array]:
        # Given pₖ, the two means are r × odds and r (r + 1) × odds². Under the Lévy measure, the
        # power k of the odds has the integral (1 − a)ₖ₋₁ Γ(b − k)/Γ(b − a), if b > k.
        def gamma_ratio(power: int) -> Array:
            is_finite = rate > power
            log_ratio = -log_rising(jnp.where(is_finite, rate - power, 1), power - self.discount)
            return jnp.where(is_finite, jnp.exp(log_ratio), jnp.inf)

        r = row_parameter
        first = r * gamma_ratio(1)
        second = r * (r + 1) * (1 - self.discount) * gamma_ratio(2)
        return first, second


class BNBP(DiscountablePrior):
    """The beta-negative binomial process prior (Zhou, Padilla and Scott, 2016).

    Column k has a probability pₖ from a beta process, and nⱼₖ ~ NB(rⱼ, pₖ). The counts have a
    heavy tail, with no mean for c ≤ 1. Its row-by-row construction is the ice cream buffet.

    Args:
        mass: γ > 0. The expected number of columns is γ[ψ(c + Σ rⱼ) − ψ(c)].
        concentration: c > 0. Row j's expected total is γ rⱼ/(c − 1).
        dispersion: rⱼ > 0, one for each row or one for all.
        num_rows: with one r for all rows, their number. Without it, `log_prob` takes any number.
        discount: a < 1. Above 0 the columns grow as a power of the rows, and below 0 they run out.
            With b = c + Σ rⱼ, their expected number becomes γ[Γ(b)/Γ(b − a) − Γ(c)/Γ(c − a)]/a.
        max_columns: the width of a draw. Only sampling under ``jit`` needs it.

    Examples:
        >>> prior = BNBP(4.5, 1.3, dispersion=[0.4, 2.5])
        >>> round(float(prior.log_prob([[3, 0, 1], [0, 2, 1]])), 3)
        -14.345

    References:
        Zhou, Padilla and Scott (2016). Priors for random count matrices derived from a family
        of negative binomial processes. JASA 111, 1144-1156.
    """

    _process = _DiscountedBetaNegativeBinomial.base
    dispersion: Array

    def __init__(
        self,
        mass: Parameter,
        concentration: Parameter,
        dispersion: Parameter,
        *,
        num_rows: int | None = None,
        discount: Parameter = 0.0,
        max_columns: int | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            mass,
            concentration,
            dispersion=dispersion,
            num_rows=num_rows,
            discount=discount,
            max_columns=max_columns,
            validate_args=validate_args,
        )

    def predictive(  # type: ignore[override]
        self,
        counts: CountsLike,
        dispersion: Parameter,
        *,
        max_new_columns: int | None = None,
        vocabulary: str | None = None,
    ) -> RowPredictive:
        """The distribution of the row that follows ``counts``, given that row's ``dispersion``.

        ``vocabulary`` is ``"open"`` by default, or ``"finite"``; see `RowPredictive`.
        """
        check("dispersion", dispersion, constraints.positive)
        return self._predictive(counts, dispersion, max_new_columns, vocabulary)
