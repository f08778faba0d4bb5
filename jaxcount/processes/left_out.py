"""Each row's probability given the other rows: ln f(N) − ln f(N without that row).

A row's *new* columns are the K⁺ in which no other row has a count. As in the next row's
distribution, it does not matter where they stand among all K, which adds ln C(K, K⁺).
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from jaxcount.arguments import CountsLike
from jaxcount.counts.entries import Entries, host_entries
from jaxcount.counts.prepared import as_counts, as_entries
from jaxcount.counts.summaries import Multisets, incidence, of_columns, traced_statistics
from jaxcount.counts.validation import is_traced
from jaxcount.numerics.special import log_factorial
from jaxcount.numerics.surfaces import Span
from jaxcount.processes.density import (
    Summary,
    cached_summary,
    column_summary,
    is_beyond_table,
    made_safe,
    over_batch,
    usual_span,
)
from jaxcount.processes.process import PriorParameters, Process
from jaxcount.runtime.widening import jit_in_float64


class _LeftOutSummary(NamedTuple):
    """A concrete matrix, reduced to what leaving out each row needs."""

    whole: Summary
    contributions: Any  # from `row_contributions`, as is the next
    num_new_columns: Array | np.ndarray  # (rows,)


def row_contributions(
    process: Process,
    features: np.ndarray,
    columns: Multisets,
    rows: sparse.csr_array,
    span: Span | None,
) -> tuple[Any, np.ndarray]:
    """What each of some rows adds to its matrix's column terms, and its number of new columns.

    A row's contribution is a sum over the columns in which it has a count: each column's term,
    less the term of that column without this count.

    Args:
        process: the process whose terms these are.
        features, columns: the result of `of_columns` for the whole matrix.
        rows: some rows of that matrix.
        span: as for `column_summary`.

    Returns:
        A `column_summary` with one sum for each row, and the numbers of new columns.
    """
    num_rows = rows.shape[0]
    row_indices = rows.tocoo(copy=False).coords[0]
    columns, column_indices = process.distinct_columns(columns)
    entry_columns = column_indices[np.searchsorted(features, rows.indices)]
    is_shared = columns.sizes[entry_columns] > 1  # whether another row has a count there too

    # Each entry adds the term of its whole column.
    whole_columns, whole_indices = np.unique(entry_columns, return_inverse=True)
    added = incidence(row_indices, whole_indices, (num_rows, len(whole_columns)))

    # An entry in a shared column also subtracts the term of that column without it. That term
    # depends only on the pair of a column and a count, so each distinct pair is handled once.
    num_counts = len(columns.counts)
    stride = max(num_counts, 1)
    pair_codes = entry_columns * stride + np.searchsorted(columns.counts, rows.data)
    pairs, pair_indices = np.unique(pair_codes[is_shared], return_inverse=True)
    pair_columns, pair_counts = np.divmod(pairs, stride)
    removed_counts = incidence(np.arange(len(pairs)), pair_counts, (len(pairs), num_counts))
    reduced_tallies = columns.tallies[pair_columns] - removed_counts
    subtracted = incidence(row_indices[is_shared], pair_indices, (num_rows, len(pairs)))

    tallies = sparse.vstack([columns.tallies[whole_columns], reduced_tallies], format="csr")
    multiples = sparse.hstack([added, -subtracted], format="csr")
    contributions = column_summary(process, Multisets(columns.counts, tallies), multiples, span)
    return contributions, np.bincount(row_indices[~is_shared], minlength=num_rows)


def _summarise(process: Process, matrix: sparse.csr_array, span: Span | None) -> _LeftOutSummary:
    features, columns = of_columns(matrix)
    contributions, num_new_columns = row_contributions(process, features, columns, matrix, span)
    whole = cached_summary(process, matrix, span)
    return _LeftOutSummary(whole, contributions, num_new_columns.astype(float))


def _rates(parameters: PriorParameters) -> tuple[Array, Array]:
    """The rate after all rows, and the rate without each row."""
    exposures = parameters.process.row.exposure(parameters.row_parameter)
    total = exposures.sum()
    # A rounded sum is never less than one of its terms, so the difference is not negative.
    return parameters.concentration + total, parameters.concentration + (total - exposures)


def _log_arrivals(parameters: PriorParameters, num_new_columns: Array) -> Array:
    """K⁺ ln γ − γλ − ln K⁺! for each row, where λ is that of this row after all the others."""
    process, mass, _, row_parameter = parameters
    _, rates_without = _rates(parameters)
    expected = mass * process.column_rate(rates_without, process.row.exposure(row_parameter))
    return num_new_columns * jnp.log(mass) - expected - log_factorial(num_new_columns)


def _of_summary(summary: _LeftOutSummary, parameters: PriorParameters) -> Array:
    """The values for one set of parameters, from sums over the columns that the host has made."""
    process = parameters.process
    columns = summary.whole.columns
    rate, rates_without = _rates(parameters)
    row_indices = jnp.arange(len(rates_without))

    # Without a row, the columns have a lower rate, and they lose that row's contribution.
    without_row = process.log_column_sums(columns, 0, rates_without)
    without_row -= process.log_column_sums(summary.contributions, row_indices, rates_without)

    value = process.log_column_sums(columns, 0, rate) - without_row
    value += process.log_rows(summary.whole.rows, row_indices, parameters.row_parameter)
    return value + _log_arrivals(parameters, jnp.asarray(summary.num_new_columns))


def _of_entries(width: int, entries: Entries, parameters: PriorParameters) -> Array:
    """The values for one set of parameters, from a pass over the whole matrix for each row."""
    process = parameters.process
    row_parameter = parameters.row_parameter
    num_rows = len(row_parameter)
    entries, is_count = made_safe(entries, row_parameter.dtype)

    @jax.checkpoint
    def without(row_and_rate: tuple[Array, Array]) -> tuple[Array, Array]:
        """Σ ln w(column) and the number of columns, with one row's counts set to 0."""
        row, rate = row_and_rate
        kept = entries._replace(counts=jnp.where(entries.rows == row, 0, entries.counts))
        statistics = traced_statistics(kept, (num_rows, width))
        num_columns = statistics.column_totals.multiplicities.sum()
        return process.log_columns(statistics, rate, row_parameter), num_columns

    # The last index belongs to no row, so it gives the values of the whole matrix.
    rate, rates_without = _rates(parameters)
    rows_and_rates = (jnp.arange(num_rows + 1), jnp.append(rates_without, rate))
    log_columns, num_columns = lax.map(without, rows_and_rates)

    value = log_columns[-1] - log_columns[:-1]
    value += _log_arrivals(parameters, num_columns[-1] - num_columns[:-1])
    return jnp.where(is_count.all(), value, -jnp.inf)


@jit_in_float64(num_static=1)
def _of_matrix(
    width: int,
    summary: _LeftOutSummary | None,
    entries: Entries | None,
    parameters: PriorParameters,
) -> Array:
    """The values from the summary or the entries. Given both, the entries serve beyond its span."""

    def by_summary(parameters: PriorParameters) -> Array:
        assert summary is not None
        return over_batch(partial(_of_summary, summary), parameters, result_axes="(j)")

    def by_entries(parameters: PriorParameters) -> Array:
        assert entries is not None
        return over_batch(partial(_of_entries, width, entries), parameters, result_axes="(j)")

    if entries is None:
        return by_summary(parameters)
    if summary is None:
        return by_entries(parameters)
    # Without the checkpoint, the entries' gradient would take memory and time even when unused.
    is_beyond = is_beyond_table(parameters.process)
    return lax.cond(is_beyond, jax.checkpoint(by_entries), by_summary, parameters)


def log_rows_given_others(counts: CountsLike, parameters: PriorParameters) -> Array:
    """The log probability of each row given the others, along a last axis after the batch axes."""
    if len(counts.shape) != 2:
        raise ValueError(f"Expected one matrix of rows × columns, not shape {counts.shape}.")
    process = parameters.process
    width = counts.shape[1]
    if is_traced(counts):
        return _of_matrix(width, None, as_entries(counts), parameters)

    matrix = as_counts(counts).matrix
    entries = None
    if is_traced(process):
        # A traced extra parameter may leave the span of any table, so the entries go along too.
        span = usual_span(process)
        if span is not None:
            entries = host_entries(matrix)
    else:
        span = process.table_span
    summary = cached_summary(process, matrix, span, _summarise)
    return _of_matrix(width, summary, entries, parameters)
