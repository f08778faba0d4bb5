"""The gamma-negative binomial process: each row has a probability, and each column a dispersion."""

from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ops import segment_sum
from numpyro.distributions import constraints
from scipy import sparse
from scipy.special import digamma, exprel

from jaxcount.arguments import warn
from jaxcount.counts.entries import Entries, dense_entries, owners_of
from jaxcount.counts.groups import Grouped
from jaxcount.counts.padding import bucket
from jaxcount.counts.prepared import as_counts, as_entries, is_dense
from jaxcount.counts.summaries import Multisets, Statistics, Tally, padded
from jaxcount.counts.validation import is_traced
from jaxcount.distributions import GammaNegativeBinomial, LogLogarithmic
from jaxcount.distributions.base import CountDistribution
from jaxcount.distributions.parameters import HasLogits, Parameter, check, resolve_logits
from jaxcount.numerics import variates
from jaxcount.numerics.column_integrals import integral_curves
from jaxcount.numerics.curves import Curves
from jaxcount.numerics.elementary import log, log_sigmoid
from jaxcount.numerics.pytrees import from_numpy
from jaxcount.numerics.quadrature import (
    NODES,
    WEIGHTS,
    Factor,
    SumOverFactors,
    log_mean_for_any_shape,
    log_mean_rising,
    log_mean_rising_product,
)
from jaxcount.numerics.special import log_factorial
from jaxcount.numerics.stirling import (
    TABLE_LIMIT,
    log_mean_rising_by_table,
    log_scaled_stirling,
    mean_rising,
    stirling_ratios,
)
from jaxcount.numerics.sums import pairwise_sum
from jaxcount.numerics.surfaces import Span, Surfaces
from jaxcount.processes import density
from jaxcount.processes.discounted import (
    DiscountablePrior,
    DiscountedGamma,
)
from jaxcount.processes.grouped_rules import GammaRule, GroupedRule
from jaxcount.processes.precision import check_precision
from jaxcount.processes.predictive import RowPredictive
from jaxcount.processes.process import PriorParameters
from jaxcount.processes.published import GammaWeights
from jaxcount.processes.row_parameters import Probability, RowSummary

if TYPE_CHECKING:
    from jaxcount.processes.blocked.blocked_gibbs import BlockedGibbs

# The CPU's scorer sums over tables within these limits, and integrates beyond them.
_TABULATED_COUNTS, _TABULATED_TABLES = 512, 128


@cache
def _tables_for_loops() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    ratios = stirling_ratios(_TABULATED_COUNTS, _TABULATED_TABLES)
    return ratios, np.r_[0, NODES], np.r_[0, WEIGHTS]


def _over_counts(cells: Tally, num_columns: int) -> SumOverFactors:
    """The sum, for each column, of a factor of its weight and of each of its counts less one."""

    def total(factor: Factor, r: Array) -> Array:
        terms = cells.multiplicities[:, None] * factor(r[cells.owners], cells.values[:, None] - 1)
        return segment_sum(terms, cells.owners, num_columns)

    return total


class _GammaNegativeBinomial(GammaWeights):
    """Its totals are of latent table counts, so it overrides every method that reads counts."""

    name = "gnbp"
    row = Probability()
    count_limits = (1, 4, 16, TABLE_LIMIT)

    def limits_in(self, dtype: Any) -> tuple[int, ...]:
        return self.count_limits

    @property
    def formulas(self) -> Any:
        from jaxcount.loops.gnbp_formulas import GNBPFormulas

        return GNBPFormulas(*_tables_for_loops())

    @property
    def blocked_gibbs(self) -> "BlockedGibbs":
        from jaxcount.processes.blocked.gnbp_gibbs import GNBPGibbs

        return GNBPGibbs(self)

    @property
    def grouped_rule(self) -> GroupedRule:
        return GammaRule(self)

    def log_columns(self, statistics: Statistics, rate: Array, own: Array) -> Array:
        # Each of a column's t non-zeros gives its integral a factor r, which makes a Gamma(t, b).
        _, sizes, num_columns = statistics.column_sizes
        counts, total = (
            statistics.column_counts.values,
            _over_counts(statistics.column_counts, len(sizes)),
        )
        columns = log_factorial(sizes - 1) - sizes * log(rate)
        columns += log_mean_rising_product(sizes, rate, total)
        rows = statistics.row_totals * log_sigmoid(own)
        return pairwise_sum(num_columns * columns) + pairwise_sum(rows) - pairwise_sum(log(counts))

    def log_rows(self, rows: RowSummary, index: Any, own: Array) -> Array:
        return rows.totals[index] * log_sigmoid(own)

    def distinct_columns(self, columns: Multisets) -> tuple[Multisets, np.ndarray]:
        return columns.distinct()

    def summarise_columns(self, columns: Multisets, multiples: sparse.csr_array) -> Curves:
        return integral_curves(*columns, multiples)

    def mean_additions(self, counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
        tables, later = np.ones(len(counts)), counts > 1
        n, r = counts[later], weights[later]
        tables[later] += np.clip(r * (digamma(r + n) - digamma(r + 1)), 0, n - 1)
        return tables

    def old_count(self, totals: Array, rate: Array, own: Array) -> CountDistribution:
        return GammaNegativeBinomial(totals, rate, logits=own)

    def new_count(self, rate: Array, own: Array) -> CountDistribution:
        return LogLogarithmic(rate, logits=own)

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
        self, row_total: Array, num_nonzeros: Array, rate: Array, own: Array
    ) -> Array:
        return row_total * log_sigmoid(own) - num_nonzeros * log(rate + self.row.exposure(own))

    def draw_counts(
        self, key: Array, weights: Array, exposure: Array, remaining: Array, started: Array
    ) -> Array:
        dispersion = weights * (remaining / exposure)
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


class _DiscountedGammaNegativeBinomial(DiscountedGamma):
    base = _GammaNegativeBinomial()
    prefers_table = True

    def _log_integrals(self, columns: _DistinctColumns, rate: Array) -> Array:
        """Σ ln Z over the columns."""
        (_, sizes, repeats), (owners, counts, multiplicities) = columns
        sizes, counts = sizes.clip(1), counts.clip(1)
        total = _over_counts(Tally(owners, counts, multiplicities), len(sizes))
        values = self.log_column(sizes, rate) + log_mean_for_any_shape(
            sizes - self.discount, rate, total
        )
        return pairwise_sum(repeats * values) - pairwise_sum(
            repeats[owners] * multiplicities * log(counts)
        )

    def log_columns(self, statistics: Statistics, rate: Array, own: Array) -> Array:
        columns = _DistinctColumns(statistics.column_sizes, statistics.column_counts)
        return self._log_integrals(columns, rate) + pairwise_sum(
            statistics.row_totals * log_sigmoid(own)
        )

    def summarise_rows(self, matrix: sparse.csr_array) -> RowSummary:
        return self.base.summarise_rows(matrix)

    def log_rows(self, rows: RowSummary, index: Any, own: Array) -> Array:
        return self.base.log_rows(rows, index, own)

    def distinct_columns(self, columns: Multisets) -> tuple[Multisets, np.ndarray]:
        return columns.distinct()

    def summarise_columns(
        self, columns: Multisets, multiples: sparse.csr_array
    ) -> _DistinctColumns:
        """Only a density uses this, with a single sum. It holds for any discount."""
        tallies, (repeats,) = columns.tallies, multiples.toarray()
        sizes = from_numpy(Tally)(np.zeros(len(repeats), np.int32), columns.sizes, repeats)
        owners = owners_of(tallies.indptr).astype(np.int32)
        counts = from_numpy(Tally)(owners, columns.counts[tallies.indices], tallies.data)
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
        self, row_total: Array, num_nonzeros: Array, rate: Array, own: Array
    ) -> Array:
        return row_total * log_sigmoid(own)

    def factorial_moments(self, rate: Array, own: Array) -> tuple[Array, Array]:
        (first, second), odds = self.weight_moments(rate), jnp.exp(own)
        return odds * first, odds**2 * (first + second)

    def column_totals(
        self, grouped: Grouped, rates: np.ndarray, rng: np.random.Generator | None
    ) -> np.ndarray:
        from jaxcount.processes.table_counts import column_tables

        return column_tables(grouped, rates, rng, self.discount)


class GNBP(HasLogits, DiscountablePrior):
    """The gamma-negative binomial process prior (Zhou, Padilla and Scott, 2016).

    Column k has a weight rₖ from a gamma process, and nⱼₖ ~ NB(rₖ, pⱼ). Each count is the sum of
    lⱼₖ logarithmic terms, its *table count*.

    Args:
        mass: γ > 0. The expected number of columns is γ ln(1 + Σ qⱼ/c), where qⱼ = −ln(1 − pⱼ).
        concentration: c > 0. Row j's expected total is (γ/c) pⱼ/(1 − pⱼ).
        probs: pⱼ in (0, 1), one for each row. Or give ``logits``.
        discount: a < 1. Above 0 the columns grow as a power of the rows, and below 0 they run out.
            With b = c + Σ qⱼ, their expected number becomes γ(bᵃ − cᵃ)/a.
        max_columns: the width of a draw. Only sampling under ``jit`` needs it.

    Examples:
        >>> prior = GNBP(4.5, 1.3, probs=[0.3, 0.75])
        >>> round(float(prior.log_prob([[3, 0, 1], [0, 2, 1]])), 3)
        -12.274

    References:
        Zhou, Padilla and Scott (2016). Priors for random count matrices derived from a family
        of negative binomial processes. JASA 111, 1144-1156.
    """

    _process = _DiscountedGammaNegativeBinomial.base

    def __init__(
        self,
        mass: Parameter,
        concentration: Parameter,
        probs: Parameter | None = None,
        *,
        logits: Parameter | None = None,
        discount: Parameter = 0.0,
        max_columns: int | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            mass,
            concentration,
            logits=resolve_logits(probs, logits, validate_args),
            discount=discount,
            max_columns=max_columns,
            validate_args=validate_args,
        )

    def log_prob(self, value: Any, intermediates: Any = None, *, table_counts: Any = None) -> Array:
        """The log probability of a matrix. Columns that are all zero are ignored.

        Args:
            value: rows × columns. Dense or sparse, with any leading axes; `Counts`; a DataFrame;
                or the result of `prepare`. A value that is not a count raises an error or, when
                traced, gives −inf.
            table_counts: lⱼₖ, a matrix of the same kind with min(nⱼₖ, 1) ≤ lⱼₖ ≤ nⱼₖ, for the
                joint probability. By default they are summed out.
        """
        if table_counts is None:
            return super().log_prob(value)
        pair = self._matrix(value), self._matrix(table_counts, "table_counts")
        check_widths(*pair)
        parameters = self._parameters()
        if any(map(density.stays_dense, pair)) and all(map(is_dense, pair)):
            check_precision(pair[0], self.mass.dtype)
            arrays = (density.device_counts(part, self.mass.dtype) for part in pair)
            return _joint_of_dense(*arrays, parameters)
        if not is_traced(pair):
            pair = as_counts(pair[0]), as_counts(pair[1])
            check_tables(pair[0].matrix, pair[1].matrix)
        check_precision(pair[0], self.mass.dtype)
        entries = as_entries(pair[0]), as_entries(pair[1])
        if len(entries[0].rows) != len(entries[1].rows):
            raise ValueError(
                "counts and table_counts must be of one kind, with the same non-zeros."
            )
        return _joint_of_sparse(pair[0].shape[1], entries, parameters)

    def predictive(  # type: ignore[override]
        self,
        table_counts: Any,
        probs: Parameter | None = None,
        *,
        logits: Parameter | None = None,
        max_new_columns: int | None = None,
        vocabulary: str | None = None,
    ) -> RowPredictive:
        """The distribution of the row that follows a matrix with these table counts, given its own
        p.

        `Posterior.predictive` supplies table counts that were drawn given the counts.
        ``vocabulary`` is ``"open"`` by default, or ``"finite"``; see `RowPredictive`.
        """
        own = resolve_logits(probs, logits)
        check("logits", own, constraints.real)
        tables = self._matrix(table_counts, "table_counts")
        predictive = self._predictive(tables, own, max_new_columns, vocabulary)
        if not is_traced((predictive, self)):
            _warn_if_counts(predictive.totals, predictive.rate, self.concentration, self.discount)
        return predictive


def _warn_if_counts(totals: Any, rate: Any, concentration: Any, discount: Any) -> None:
    """Compare the sum of all tables with its mean under the prior, given the number of columns."""
    totals, a = np.asarray(totals, float), np.asarray(discount, float)
    odds = (np.asarray(rate, float) / np.asarray(concentration) - 1).clip(1e-6)
    mean = odds / (np.log1p(odds) * exprel(a * np.log1p(odds)))
    found, num_columns = totals.sum(-1), (totals > 0).sum(-1)
    deviation = np.sqrt(num_columns * mean * (1 + (1 - a) * odds - mean).clip(0))
    # The distribution has a long tail, which the last term allows for.
    if (found > num_columns * mean + 4 * deviation + 4 * (1 + odds)).any():
        warn(
            "These table_counts are far larger than this prior expects. If they are the counts "
            "themselves, the result is wrong: use fit(counts).predictive, which draws the tables."
        )


def check_widths(counts: Any, tables: Any) -> None:
    if counts.shape[-1] != tables.shape[-1]:
        raise ValueError(f"counts has shape {counts.shape}, but table_counts {tables.shape}.")


def check_tables(counts: Any, tables: Any) -> None:
    rows, columns = ((tables > counts) + ((counts > 0) > (tables > 0))).tocoo().coords
    if len(rows):
        place = rows[0], columns[0]
        raise ValueError(
            f"A count of {counts[place]} cannot have {tables[place]} tables, "
            f"at row {place[0]}, column {place[1]}."
        )


def _joint(width: int, pair: tuple[Entries, Entries], parameters: PriorParameters) -> Array:
    """The density of counts and table counts together, under one set of parameters."""
    own = parameters.own
    (rows, columns, counts), valid = density.made_safe(pair[0], own.dtype)
    (table_rows, table_columns, tables), valid_tables = density.made_safe(pair[1], own.dtype)
    valid &= valid_tables & (rows == table_rows) & (columns == table_columns)
    cells = log_scaled_stirling(counts, tables) - log(counts.clip(1))
    cells += counts * log_sigmoid(own)[rows]
    totals = segment_sum(tables, columns, width)

    def log_columns(rate: Array) -> Array:
        columns = jnp.where(totals > 0, parameters.process.log_column(totals.clip(1), rate), 0)
        return pairwise_sum(cells) + pairwise_sum(columns)

    value = density.assemble(parameters, totals.clip(max=1).sum(), log_columns)
    return jnp.where(valid.all(), value, -jnp.inf)


@partial(jax.jit, static_argnums=0)
def _joint_of_sparse(
    width: int, pair: tuple[Entries, Entries], parameters: PriorParameters
) -> Array:
    return density.over_batch(partial(_joint, width, pair), parameters)


@jax.jit
def _joint_of_dense(counts: Array, tables: Array, parameters: PriorParameters) -> Array:
    def one(parameters: PriorParameters, counts: Array, tables: Array) -> Array:
        return _joint(counts.shape[1], (dense_entries(counts), dense_entries(tables)), parameters)

    return density.over_batch(one, parameters, (counts, tables), "(j,k)")
