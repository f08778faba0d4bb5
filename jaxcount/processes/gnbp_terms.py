"""The terms of the GNBP, with and without a discount, for the code that all processes share."""

from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ops import segment_sum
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
from jaxcount.numerics.special import log_binomial, log_factorial
from jaxcount.numerics.stirling import (
    TABLE_LIMIT,
    log_mean_rising_by_table,
    mean_rising,
    stirling_ratios,
)
from jaxcount.numerics.surfaces import Span, Surfaces
from jaxcount.processes.discounted import (
    DiscountedGamma,
)
from jaxcount.processes.grouped_rules import GammaRule, GroupedRule
from jaxcount.processes.published import GammaWeights
from jaxcount.processes.row_parameters import Probability, RowSummary
from jaxcount.runtime.pytrees import from_numpy

if TYPE_CHECKING:
    from jaxcount.processes.blocked.blocked_gibbs import BlockedGibbs

# The CPU's scorer sums over tables within these limits, and integrates beyond them.
_TABULATED_COUNTS = 512
_TABULATED_TABLES = 128


@cache
def _tables_for_loops() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    ratios = stirling_ratios(_TABULATED_COUNTS, _TABULATED_TABLES)
    return ratios, np.r_[0, NODES], np.r_[0, WEIGHTS]


def _over_counts(cells: Tally, num_columns: int) -> SumOverFactors:
    """The sum, for each column, of a factor of its weight and of each of its counts less one."""

    def total(factor: Factor, r: Array) -> Array:
        terms = cells.multiplicities[:, None] * factor(
            r[cells.row_indices], cells.values[:, None] - 1
        )
        return segment_sum(terms, cells.row_indices, num_columns)

    return total


def draw_tables(key: Array, entries: Entries, width: int, rate: Array, discount: Any) -> Array:
    """Draw each column's weight given its counts, and then the tables of each entry."""
    weight_key, table_key = jax.random.split(key)
    statistics = traced_statistics(entries, (1, width))
    sizes = statistics.column_sizes.values
    total = _over_counts(statistics.column_counts, len(sizes))
    weights = draw_from_integrand(weight_key, sizes - discount, rate, total)
    return variates.restaurant_tables(
        table_key, entries.counts.astype(int), weights[entries.columns]
    )


class _GammaNegativeBinomial(GammaWeights):
    """Its totals are of latent table counts, so it overrides every method that reads counts."""

    name = "gnbp"
    row = Probability()
    count_limits = (1, 4, 16, TABLE_LIMIT)

    def limits_in(self, dtype: Any) -> tuple[int, ...]:
        return self.count_limits

    @property
    def formulas(self) -> Any:
        from jaxcount.processes.loops.gnbp_formulas import GNBPFormulas

        return GNBPFormulas(*_tables_for_loops())

    @property
    def blocked_gibbs(self) -> "BlockedGibbs":
        from jaxcount.processes.blocked.gnbp_gibbs import GNBPGibbs

        return GNBPGibbs(self)

    @property
    def grouped_rule(self) -> GroupedRule:
        return GammaRule(self)

    def log_columns(self, statistics: Statistics, rate: Array, row_parameter: Array) -> Array:
        # Each of a column's t non-zeros gives its integral a factor r, which makes a Gamma(t, b).
        _, sizes, num_columns = statistics.column_sizes
        counts = statistics.column_counts.values
        total = _over_counts(statistics.column_counts, len(sizes))
        columns = log_factorial(sizes - 1) - sizes * log(rate)
        columns += log_mean_rising_product(sizes, rate, total)
        rows = log_sigmoid_power(row_parameter, statistics.row_totals)
        return (num_columns * columns).sum() + rows.sum() - log(counts).sum()

    def log_traced_rows(self, statistics: Statistics, row_parameter: Array) -> Array:
        return log_sigmoid_power(row_parameter, statistics.row_totals)

    def log_rows(self, rows: RowSummary, index: Any, row_parameter: Array) -> Array:
        return log_sigmoid_power(row_parameter, rows.totals[index])

    def log_count_given(self, count: Array, log_weight: Array, row_parameter: Array) -> Array:
        # The weight itself can underflow, so a positive count takes its logarithm.
        weight = jnp.exp(log_weight)
        positive = count.clip(1)
        rising = log_weight + log_binomial(weight, positive - 1) - log(positive)
        value = log_sigmoid_power(row_parameter, count) - weight * self.row.exposure(row_parameter)
        return value + jnp.where(count > 0, rising, 0)

    def moments_given(self, log_weight: Array, row_parameter: Array) -> tuple[Array, Array]:
        mean = jnp.exp(log_weight + row_parameter)
        return mean, mean * (1 + jnp.exp(row_parameter))

    def distinct_columns(self, columns: Multisets) -> tuple[Multisets, np.ndarray]:
        return columns.distinct()

    def summarise_columns(self, columns: Multisets, multiples: sparse.csr_array) -> Curves:
        return integral_curves(*columns, multiples)

    def mean_additions(self, counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
        tables = np.ones(len(counts))
        later = counts > 1
        n = counts[later]
        r = weights[later]
        tables[later] += np.clip(r * (digamma(r + n) - digamma(r + 1)), 0, n - 1)
        return tables

    def old_count(self, totals: Array, rate: Array, row_parameter: Array) -> CountDistribution:
        return GammaNegativeBinomial(totals, rate, logits=row_parameter)

    def new_count(self, rate: Array, row_parameter: Array) -> CountDistribution:
        return LogLogarithmic(rate, logits=row_parameter)

    def term(
        self, count: Array, total: Array, rate: Array, exposure: Array, max_count: int | None
    ) -> tuple[Array, Array | float]:
        if max_count is None:
            return 1 / count, log_mean_rising(total + 1, rate + exposure, count - 1)
        if max_count == 1:
            return jnp.ones_like(total), 0.0
        if max_count > (16 if total.dtype == np.float64 else 4):
            return 1 / count, log_mean_rising_by_table(total + 1, rate + exposure, count, max_count)
        return mean_rising(total + 1, rate + exposure, count, max_count) * (1 / count), 0.0

    def log_row_terms(
        self, row_total: Array, num_nonzeros: Array, rate: Array, row_parameter: Array
    ) -> Array:
        return log_sigmoid_power(row_parameter, row_total) - num_nonzeros * log(
            rate + self.row.exposure(row_parameter)
        )

    def draw_counts(
        self, key: Array, weights: Array, exposure: Array, remaining: Array, started: Array
    ) -> Array:
        dispersion = weights * (remaining / jnp.where(exposure > 0, exposure, 1))
        return variates.started_negative_binomial(key, dispersion, exposure, started)

    def draw_additions(self, key: Array, counts: Array, weights: Array) -> Array:
        return variates.restaurant_tables(key, counts, weights)

    def column_totals(
        self, grouped: Grouped, rates: np.ndarray, rng: np.random.Generator | None
    ) -> np.ndarray:
        from jaxcount.processes.table_counts import column_tables

        return column_tables(grouped, rates, rng)


class _DistinctColumns(NamedTuple):
    """Columns up to the order of their counts: the non-zeros of each, and its counts."""

    sizes: Tally
    counts: Tally


class DiscountedGammaNegativeBinomial(DiscountedGamma):
    base = _GammaNegativeBinomial()
    prefers_table = True

    def _log_integrals(self, columns: _DistinctColumns, rate: Array) -> Array:
        """Σ ln Z over the columns."""
        (_, sizes, repeats), (row_indices, counts, multiplicities) = columns
        sizes = sizes.clip(1)
        counts = counts.clip(1)
        total = _over_counts(Tally(row_indices, counts, multiplicities), len(sizes))
        values = self.log_column(sizes, rate) + log_mean_for_any_shape(
            sizes - self.discount, rate, total
        )
        return (repeats * values).sum() - (
            repeats[row_indices] * multiplicities * log(counts)
        ).sum()

    def log_columns(self, statistics: Statistics, rate: Array, row_parameter: Array) -> Array:
        columns = _DistinctColumns(statistics.column_sizes, statistics.column_counts)
        rows = log_sigmoid_power(row_parameter, statistics.row_totals)
        return self._log_integrals(columns, rate) + rows.sum()

    def distinct_columns(self, columns: Multisets) -> tuple[Multisets, np.ndarray]:
        return columns.distinct()

    def summarise_columns(
        self, columns: Multisets, multiples: sparse.csr_array
    ) -> _DistinctColumns:
        """Only a density uses this, with a single sum. It holds for any discount."""
        tallies = columns.tallies
        (repeats,) = multiples.toarray()
        sizes = from_numpy(Tally)(np.zeros(len(repeats), np.int32), columns.sizes, repeats)
        row_indices = row_indices_of(tallies.indptr).astype(np.int32)
        counts = from_numpy(Tally)(row_indices, columns.counts[tallies.indices], tallies.data)
        return _DistinctColumns(
            padded(sizes, bucket(len(repeats))), padded(counts, bucket(tallies.nnz))
        )

    def tabulate_columns(
        self, columns: Multisets, multiples: sparse.csr_array, span: Span
    ) -> Surfaces:
        return Surfaces.of(integral_curves(*columns, multiples, span.nodes(), span.scale), span)

    def log_column_sums(self, summary: Any, index: Array | int, rate: Array) -> Array:
        if isinstance(summary, _DistinctColumns):
            return self._log_integrals(summary, rate)
        return super().log_column_sums(summary, index, rate)

    def log_later(self, count: Array, shape: Array, rate: Array, exposure: Array) -> Array:
        shape, rate, count = jnp.broadcast_arrays(shape, rate, count)
        mean = log_mean_for_any_shape(
            shape, rate, lambda factor, r: factor(r, count[..., None] - 1)
        )
        return mean - log(count)

    def log_row_terms(
        self, row_total: Array, num_nonzeros: Array, rate: Array, row_parameter: Array
    ) -> Array:
        return log_sigmoid_power(row_parameter, row_total)

    def factorial_moments(self, rate: Array, row_parameter: Array) -> tuple[Array, Array]:
        (first, second) = self.weight_moments(rate)
        odds = jnp.exp(row_parameter)
        return odds * first, odds**2 * (first + second)

    def column_totals(
        self, grouped: Grouped, rates: np.ndarray, rng: np.random.Generator | None
    ) -> np.ndarray:
        from jaxcount.processes.table_counts import column_tables

        return column_tables(grouped, rates, rng, self.discount)
