"""The negative binomial process: Poisson counts with gamma-process rates."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse
from scipy.special import gammaln

from jaxcount.arguments import CountsLike
from jaxcount.counts.entries import row_indices_of
from jaxcount.counts.summaries import Multisets
from jaxcount.distributions import Logarithmic, NegativeBinomial
from jaxcount.distributions.base import CountDistribution
from jaxcount.distributions.parameters import Parameter
from jaxcount.numerics import variates
from jaxcount.numerics.curves import Curves, evaluate, straight_lines
from jaxcount.numerics.elementary import log, log1p
from jaxcount.numerics.special import log_binomial, log_factorial, log_rising
from jaxcount.numerics.surfaces import Span, Surfaces
from jaxcount.processes.discounted import DiscountablePrior, DiscountedGamma
from jaxcount.processes.predictive import RowPredictive
from jaxcount.processes.published import GammaWeights, short_product
from jaxcount.processes.row_parameters import RowSummary

if TYPE_CHECKING:
    from jaxcount.processes.blocked.blocked_gibbs import BlockedGibbs


class _GammaPoisson(GammaWeights):
    """A column of total n has w(column) = Γ(n) b⁻ⁿ / Π nⱼₖ!. Each row has an exposure of 1."""

    name = "nbp"

    @property
    def formulas(self) -> tuple:
        from jaxcount.processes.loops.nbp_formulas import NBPFormulas

        return NBPFormulas()

    @property
    def blocked_gibbs(self) -> "BlockedGibbs":
        from jaxcount.processes.blocked.nbp_gibbs import NBPGibbs

        return NBPGibbs(self)

    def log_rows(self, rows: RowSummary, index: Array, row_parameter: Array) -> Array:
        return jnp.zeros_like(row_parameter)

    def summarise_columns(self, columns: Multisets, multiples: sparse.csr_array) -> Curves:
        # ln w(column) is a straight line in ln b.
        constants = gammaln(columns.totals) - columns.tallies @ gammaln(columns.counts + 1)
        slopes = -(multiples @ columns.totals)
        return straight_lines(slopes, multiples @ constants)

    def log_count_given(self, count: Array, log_weight: Array, row_parameter: Array) -> Array:
        return count * log_weight - jnp.exp(log_weight) - log_factorial(count)

    def moments_given(self, log_weight: Array, row_parameter: Array) -> tuple[Array, Array]:
        return jnp.exp(log_weight), jnp.exp(log_weight)

    def old_count(self, totals: Array, rate: Array, row_parameter: Array) -> CountDistribution:
        return NegativeBinomial(totals, logits=-jnp.log(rate))

    def new_count(self, rate: Array, row_parameter: Array) -> CountDistribution:
        return Logarithmic(logits=-jnp.log(rate))

    def count_term(
        self, count: Array, total: Array, rate: Array, exposure: Array, max_count: int | None
    ) -> tuple[Array, Array | float]:
        """(a + 1)ₙ₋₁ / n!, where a is the total and n the count."""
        if max_count is None:
            return 1 / count, log_binomial(total, count - 1)
        factorial = short_product(jnp.ones_like(count), count, max_count)
        return short_product(total, count, max_count) * (1 / factorial), 0.0

    def log_row_terms(
        self, row_total: Array, num_nonzeros: Array, rate: Array, row_parameter: Array
    ) -> Array:
        """Each unit of a count brings the factor 1/(b + 1)."""
        return -row_total * log1p(rate)

    def draw_counts(
        self, key: Array, weights: Array, exposure: Array, remaining: Array, started: Array
    ) -> Array:
        return started + variates.poisson(key, weights * remaining)


class _DiscountedGammaPoisson(DiscountedGamma):
    """A column of total n has w(column) = (1 − a)ₙ₋₁ bᵃ⁻ⁿ / Π nⱼₖ!."""

    base = _GammaPoisson()

    def summarise_rows(self, matrix: sparse.csr_array) -> RowSummary:
        # A row's term is −Σ ln n! over its counts. It has no parameter, so its curve is flat.
        row_indices = row_indices_of(matrix.indptr)
        log_factorials = np.bincount(row_indices, gammaln(matrix.data + 1.0), matrix.shape[0])
        slopes = np.zeros_like(log_factorials)
        return RowSummary.of(matrix, terms=straight_lines(slopes, -log_factorials))

    def log_rows(self, rows: RowSummary, index: Array, row_parameter: Array) -> Array:
        return evaluate(rows.terms, index, row_parameter)

    def tabulate_columns(
        self, columns: Multisets, multiples: sparse.csr_array, span: Span
    ) -> Surfaces:
        # For each column and each discount, the term is a straight line in ln(b × scale).
        discounts = span.nodes()
        totals = columns.totals[:, None]
        slopes = discounts - totals
        constants = gammaln(totals - discounts) - gammaln(1 - discounts)
        constants -= slopes * np.log(span.scale)
        lines = straight_lines((multiples @ slopes).ravel(), (multiples @ constants).ravel())
        return Surfaces.of(lines, span)

    def log_after_first(self, count: Array, shape: Array, rate: Array, exposure: Array) -> Array:
        return log_rising(shape, count - 1) - log_factorial(count) - (count - 1) * log(rate)

    def factorial_moments(self, rate: Array, row_parameter: Array) -> tuple[Array, Array]:
        return self.weight_moments(rate)


class NBP(DiscountablePrior):
    """The negative binomial process prior (Zhou, Padilla and Scott, 2016).

    Column k has a weight rₖ from a gamma process, and nⱼₖ ~ Poisson(rₖ). All rows have the same
    distribution, so this suits samples of equal effort with no overdispersion.

    Args:
        mass: γ > 0. The expected number of columns is γ ln(1 + J/c).
        concentration: c > 0. A row's expected total is γ/c.
        num_rows: J.
        discount: a < 1. Above 0 the columns grow as a power of the rows, and below 0 they run out.
            Their expected number becomes γ[(c + J)ᵃ − cᵃ]/a.
        max_columns: the width of a draw. Only sampling under ``jit`` needs it.

    Examples:
        >>> prior = NBP(4.5, 1.3, num_rows=2)
        >>> round(float(prior.log_prob([[3, 0, 1], [0, 2, 1]])), 3)
        -11.621

    References:
        Zhou, Padilla and Scott (2016). Priors for random count matrices derived from a family
        of negative binomial processes. JASA 111, 1144-1156.
    """

    _process = _DiscountedGammaPoisson.base

    def __init__(
        self,
        mass: Parameter,
        concentration: Parameter,
        num_rows: int,
        *,
        discount: Parameter = 0.0,
        max_columns: int | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            mass,
            concentration,
            num_rows=num_rows,
            discount=discount,
            max_columns=max_columns,
            validate_args=validate_args,
        )

    def predictive(  # type: ignore[override]
        self,
        counts: CountsLike,
        *,
        max_new_columns: int | None = None,
        vocabulary: str | None = None,
    ) -> RowPredictive:
        """The distribution of the row that follows ``counts``.

        ``vocabulary`` is ``"open"`` by default, or ``"finite"``; see `RowPredictive`.
        """
        return self._predictive(counts, 1.0, max_new_columns, vocabulary)
