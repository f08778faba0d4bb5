"""The terms of the GNBP, with and without a discount, for the code that all processes share.

With its tables summed out, a column has w(column) = Z(b) Π pⱼⁿ, where n is its count in row j and

    Z(b) = ∫ r⁻¹ exp(−br) Π (r)ₙ/n! dr.

For n ≥ 1, (r)ₙ/n! is r/n times (r + 1)ₙ₋₁/(n − 1)!. A column with t non-zeros thus has a factor rᵗ,
which turns Z into a mean over r ~ Gamma(t, b). A discount a makes that Gamma(t − a, b).
"""

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ops import segment_sum
from jax.typing import DTypeLike
from scipy import sparse
from scipy.special import digamma

from jaxcount.counts.entries import Entries, row_indices_of
from jaxcount.counts.groups import Grouped
from jaxcount.counts.padding import bucket
from jaxcount.counts.summaries import Multisets, Statistics, Tally, padded, traced_statistics
from jaxcount.distributions import GammaNegativeBinomial, LogLogarithmic
from jaxcount.distributions.base import CountDistribution
from jaxcount.numerics import variates
from jaxcount.numerics.column_integrals import integral_curves
from jaxcount.numerics.curves import Curves
from jaxcount.numerics.elementary import log, log_sigmoid_power
from jaxcount.numerics.quadrature import (
    NODES,
    WEIGHTS,
    Factor,
    SumOverFactors,
    draw_from_integrand,
    log_mean_for_any_shape,
    log_mean_rising,
    log_mean_rising_product,
)
from jaxcount.numerics.special import log_binomial
from jaxcount.numerics.stirling import (
    TABLE_LIMIT,
    log_mean_rising_by_table,
    mean_rising,
    stirling_ratios,
)
from jaxcount.numerics.surfaces import Span, Surfaces
from jaxcount.processes.discounted import DiscountedGamma
from jaxcount.processes.published import GammaWeights
from jaxcount.processes.row_parameters import Probability, RowSummary
from jaxcount.runtime.pytrees import from_numpy

if TYPE_CHECKING:
    from jaxcount.processes.blocked.blocked_gibbs import BlockedGibbs

# The CPU's scorer sums over tables within these limits, and integrates beyond them.
_TABULATED_COUNTS = 512
_TABULATED_TABLES = 128

# Beyond these counts, `mean_rising` could overflow, so `count_term` works with its logarithm.
_MOST_DIRECT_IN_FLOAT64 = 16
_MOST_DIRECT_IN_FLOAT32 = 4


@cache
def _loop_constants() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fields of `GNBPFormulas`."""
    ratios = stirling_ratios(_TABULATED_COUNTS, _TABULATED_TABLES)
    return ratios, np.append(0, NODES), np.append(0, WEIGHTS)


def _over_counts(column_counts: Tally, num_columns: int) -> SumOverFactors:
    """The function by which quadrature sums ``factor(r, n − 1)`` over each column's counts n."""
    columns, counts, multiplicities = column_counts

    def sum_over_counts(factor: Factor, r: Array) -> Array:
        terms = multiplicities[:, None] * factor(r[columns], counts[:, None] - 1)
        return segment_sum(terms, columns, num_columns)

    return sum_over_counts


def draw_tables(
    key: Array, entries: Entries, width: int, rate: Array, discount: Array | float
) -> Array:
    """Draw each column's weight given its counts, and then the tables of each entry."""
    weight_key, table_key = jax.random.split(key)
    statistics = traced_statistics(entries, (1, width))
    sizes = statistics.column_sizes.values
    over_counts = _over_counts(statistics.column_counts, len(sizes))
    weights = draw_from_integrand(weight_key, sizes - discount, rate, over_counts)
    customers = entries.counts.astype(int)
    return variates.restaurant_tables(table_key, customers, weights[entries.columns])


class _GammaNegativeBinomial(GammaWeights):
    """Its totals are of latent table counts, so it overrides every method that reads counts."""

    name = "gnbp"
    row = Probability()
    count_limits = (1, 4, 16, TABLE_LIMIT)

    def limits_in(self, dtype: DTypeLike) -> tuple[int, ...]:
        return self.count_limits

    @property
    def formulas(self) -> tuple:
        from jaxcount.processes.loops.gnbp_formulas import GNBPFormulas

        return GNBPFormulas(*_loop_constants())

    @property
    def blocked_gibbs(self) -> "BlockedGibbs":
        from jaxcount.processes.blocked.gnbp_gibbs import GNBPGibbs

        return GNBPGibbs(self)

    def log_columns(self, statistics: Statistics, rate: Array, row_parameter: Array) -> Array:
        # Z is Γ(t) b⁻ᵗ times the mean over Gamma(t, b), divided by the product of the counts.
        _, sizes, num_columns = statistics.column_sizes
        counts = statistics.column_counts.values
        over_counts = _over_counts(statistics.column_counts, len(sizes))
        log_integrals = self.log_column(sizes, rate)
        log_integrals += log_mean_rising_product(sizes, rate, over_counts)
        log_rows = self.log_traced_rows(statistics, row_parameter)
        return (num_columns * log_integrals).sum() + log_rows.sum() - log(counts).sum()

    def log_traced_rows(self, statistics: Statistics, row_parameter: Array) -> Array:
        return log_sigmoid_power(row_parameter, statistics.row_totals)

    def log_rows(self, rows: RowSummary, index: Array, row_parameter: Array) -> Array:
        return log_sigmoid_power(row_parameter, rows.totals[index])

    def log_count_given(self, count: Array, log_weight: Array, row_parameter: Array) -> Array:
        # The count is NB(r, p). The weight r can underflow, so (r)ₙ/n! takes its first factor from
        # the log weight.
        weight = jnp.exp(log_weight)
        positive = count.clip(1)
        log_coefficient = log_weight + log_binomial(weight, positive - 1) - log(positive)
        value = log_sigmoid_power(row_parameter, count) - weight * self.row.exposure(row_parameter)
        return value + jnp.where(count > 0, log_coefficient, 0)

    def moments_given(self, log_weight: Array, row_parameter: Array) -> tuple[Array, Array]:
        mean = jnp.exp(log_weight + row_parameter)
        return mean, mean * (1 + jnp.exp(row_parameter))

    def distinct_columns(self, columns: Multisets) -> tuple[Multisets, np.ndarray]:
        return columns.distinct()

    def summarise_columns(self, columns: Multisets, multiples: sparse.csr_array) -> Curves:
        return integral_curves(*columns, multiples)

    def mean_additions(self, counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The mean of CRT(n, r): one table, and r/(r + i) for each later customer i."""
        tables = np.ones(len(counts))
        above_one = np.flatnonzero(counts > 1)
        n = counts[above_one]
        r = weights[above_one]
        tables[above_one] += np.clip(r * (digamma(r + n) - digamma(r + 1)), 0, n - 1)
        return tables

    def old_count(self, totals: Array, rate: Array, row_parameter: Array) -> CountDistribution:
        return GammaNegativeBinomial(totals, rate, logits=row_parameter)

    def new_count(self, rate: Array, row_parameter: Array) -> CountDistribution:
        return LogLogarithmic(rate, logits=row_parameter)

    def count_term(
        self, count: Array, total: Array, rate: Array, exposure: Array, max_count: int | None
    ) -> tuple[Array, Array | float]:
        """E (r + 1)ₙ₋₁ / n! over r ~ Gamma(total + 1, rate + exposure), where n is the count."""
        if max_count == 1:
            return jnp.ones_like(total), 0.0
        shape = total + 1
        rate = rate + exposure
        if max_count is None:
            return 1 / count, log_mean_rising(shape, rate, count - 1)
        is_float64 = total.dtype == np.float64
        most_direct = _MOST_DIRECT_IN_FLOAT64 if is_float64 else _MOST_DIRECT_IN_FLOAT32
        if max_count > most_direct:
            return 1 / count, log_mean_rising_by_table(shape, rate, count, max_count)
        return mean_rising(shape, rate, count, max_count) * (1 / count), 0.0

    def log_row_terms(
        self, row_total: Array, num_nonzeros: Array, rate: Array, row_parameter: Array
    ) -> Array:
        """Each unit of a count brings the factor p, and each non-zero 1/(rate + exposure)."""
        log_probs = log_sigmoid_power(row_parameter, row_total)
        return log_probs - num_nonzeros * log(rate + self.row.exposure(row_parameter))

    def draw_counts(
        self, key: Array, weights: Array, exposure: Array, remaining: Array, started: Array
    ) -> Array:
        # Each hit is a table of Log(p) customers. The tables in a fraction of the row's turn add up
        # to a negative binomial count, with that fraction of the weight as its dispersion.
        fraction = remaining / jnp.where(exposure > 0, exposure, 1)
        return variates.started_negative_binomial(key, weights * fraction, exposure, started)

    def draw_additions(self, key: Array, counts: Array, weights: Array) -> Array:
        return variates.restaurant_tables(key, counts, weights)

    def column_totals(
        self, grouped: Grouped, rates: np.ndarray, rng: np.random.Generator | None
    ) -> np.ndarray:
        from jaxcount.processes.table_counts import column_tables

        return column_tables(grouped, rates, rng)


class _DistinctColumns(NamedTuple):
    """Columns up to the order of their counts.

    Attributes:
        sizes: each column's number of non-zeros, and how many such columns the matrix has.
        counts: for each column, its distinct counts and how often it holds each.
    """

    sizes: Tally
    counts: Tally


class DiscountedGammaNegativeBinomial(DiscountedGamma):
    """Its general summary needs a quadrature for each distinct column, so it prefers the table."""

    base = _GammaNegativeBinomial()
    prefers_table = True

    def _log_integrals(self, distinct: _DistinctColumns, rate: Array) -> Array:
        """Σ ln Z over the columns."""
        _, sizes, repeats = distinct.sizes
        columns, counts, multiplicities = distinct.counts
        # A stack of summaries is padded with zeros, which must not reach a logarithm.
        sizes = sizes.clip(1)
        counts = counts.clip(1)
        over_counts = _over_counts(Tally(columns, counts, multiplicities), len(sizes))
        log_integrals = self.log_column(sizes, rate)
        log_integrals += log_mean_for_any_shape(sizes - self.discount, rate, over_counts)
        log_divisors = repeats[columns] * multiplicities * log(counts)
        return (repeats * log_integrals).sum() - log_divisors.sum()

    def log_columns(self, statistics: Statistics, rate: Array, row_parameter: Array) -> Array:
        columns = _DistinctColumns(statistics.column_sizes, statistics.column_counts)
        log_rows = self.log_traced_rows(statistics, row_parameter)
        return self._log_integrals(columns, rate) + log_rows.sum()

    def distinct_columns(self, columns: Multisets) -> tuple[Multisets, np.ndarray]:
        return columns.distinct()

    def summarise_columns(
        self, columns: Multisets, multiples: sparse.csr_array
    ) -> _DistinctColumns:
        """This holds for any discount. Only a density uses it, so there is a single sum."""
        tallies = columns.tallies
        (repeats,) = multiples.toarray()
        sizes = from_numpy(Tally)(np.zeros(len(repeats), np.int32), columns.sizes, repeats)
        column_indices = row_indices_of(tallies.indptr).astype(np.int32)
        counts = from_numpy(Tally)(column_indices, columns.counts[tallies.indices], tallies.data)
        return _DistinctColumns(
            padded(sizes, bucket(len(repeats))), padded(counts, bucket(tallies.nnz))
        )

    def tabulate_columns(
        self, columns: Multisets, multiples: sparse.csr_array, span: Span
    ) -> Surfaces:
        return Surfaces.of(integral_curves(*columns, multiples, span.nodes(), span.scale), span)

    def log_column_sums(self, summary: object, index: Array | int, rate: Array) -> Array:
        if isinstance(summary, _DistinctColumns):
            return self._log_integrals(summary, rate)
        return super().log_column_sums(summary, index, rate)

    def log_after_first(self, count: Array, shape: Array, rate: Array, exposure: Array) -> Array:
        """ln E (r + 1)ₙ₋₁ / n! over r ~ Gamma(shape, rate), where n is the count."""
        shape, rate, count = jnp.broadcast_arrays(shape, rate, count)

        def single_factor(factor: Factor, r: Array) -> Array:
            return factor(r, count[..., None] - 1)

        return log_mean_for_any_shape(shape, rate, single_factor) - log(count)

    def log_row_terms(
        self, row_total: Array, num_nonzeros: Array, rate: Array, row_parameter: Array
    ) -> Array:
        return log_sigmoid_power(row_parameter, row_total)

    def factorial_moments(self, rate: Array, row_parameter: Array) -> tuple[Array, Array]:
        # Given the weight r, the two means are r × odds and r (r + 1) × odds².
        first, second = self.weight_moments(rate)
        odds = jnp.exp(row_parameter)
        return odds * first, odds**2 * (first + second)

    def column_totals(
        self, grouped: Grouped, rates: np.ndarray, rng: np.random.Generator | None
    ) -> np.ndarray:
        from jaxcount.processes.table_counts import column_tables

        return column_tables(grouped, rates, rng, self.discount)
