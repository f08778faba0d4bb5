"""Each row's probability given the other rows: ln f(N) − ln f(N without that row).

As in the next row's distribution, it does not matter where the row's K⁺ columns of its own stand
among all K, which adds ln C(K, K⁺).
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from jaxcount.counts.entries import Entries, host_entries
from jaxcount.counts.prepared import as_counts, as_entries
from jaxcount.counts.summaries import Multisets, incidence, of_columns, traced_statistics
from jaxcount.counts.validation import is_traced
from jaxcount.numerics.special import log_factorial
from jaxcount.numerics.surfaces import Span
from jaxcount.processes.density import (
    Summary,
    column_summary,
    is_beyond_table,
    made_safe,
    over_batch,
    remembered,
)
from jaxcount.processes.process import PriorParameters, Process
from jaxcount.runtime.widening import jit_in_float64


class _Tables(NamedTuple):
    whole: Summary
    contributions: Any  # one sum for each row, from `column_summary`
    num_own_columns: Array | np.ndarray  # (rows,)


def row_contributions(
    process: Process,
    features: np.ndarray,
    columns: Multisets,
    rows: sparse.csr_array,
    span: Span | None,
) -> tuple[Any, np.ndarray]:
    """What each of these rows adds to its matrix's column terms, and its columns of its own."""
    columns, places = process.distinct_columns(columns)
    bases = places[np.searchsorted(features, rows.indices)]
    stride = max(len(columns.counts), 1)
    shared = columns.sizes[bases] > 1
    codes = bases * stride + np.searchsorted(columns.counts, rows.data)
    pairs, without = np.unique(codes[shared], return_inverse=True)
    touched, whole = np.unique(bases, return_inverse=True)
    removed = incidence(np.arange(len(pairs)), pairs % stride, (len(pairs), len(columns.counts)))
    rest = columns.tallies[pairs // stride] - removed
    tallies = sparse.vstack([columns.tallies[touched], rest], format="csr")

    row_indices = rows.tocoo(copy=False).coords[0]
    size = rows.shape[0]
    gained = incidence(row_indices, whole, (size, len(touched)))
    lost = incidence(row_indices[shared], without, (size, len(pairs)))
    multiples = sparse.hstack([gained, -lost], format="csr")
    curves = column_summary(process, Multisets(columns.counts, tallies), multiples, span)
    return curves, np.bincount(row_indices[~shared], minlength=size)


def _tabulate(process: Process, matrix: sparse.csr_array, span: Span | None) -> _Tables:
    contributions, num_own = row_contributions(process, *of_columns(matrix), matrix, span)
    return _Tables(remembered(process, matrix, span), contributions, num_own.astype(float))


def _rates(parameters: PriorParameters) -> tuple[Array, Array]:
    """The rate after all rows, and that without each row."""
    exposures = parameters.process.row.exposure(parameters.row_parameter)
    total = exposures.sum()
    # A rounded sum is never less than one of its terms, so the difference is not negative.
    return parameters.concentration + total, parameters.concentration + (total - exposures)


def _log_arrivals(parameters: PriorParameters, num_own_columns: Array) -> Array:
    """The terms that count each row's columns of its own."""
    process, mass, _, row_parameter = parameters
    expected = mass * process.column_rate(
        _rates(parameters)[1], process.row.exposure(row_parameter)
    )
    return num_own_columns * jnp.log(mass) - expected - log_factorial(num_own_columns)


def _of_tables(tables: _Tables, parameters: PriorParameters) -> Array:
    (_, rows, columns) = tables.whole
    process = parameters.process
    rate, rates_without = _rates(parameters)
    index = jnp.arange(len(rates_without))
    others = process.log_column_sums(columns, 0, rates_without)
    others -= process.log_column_sums(tables.contributions, index, rates_without)
    value = process.log_column_sums(columns, 0, rate) - others
    value += process.log_rows(rows, index, parameters.row_parameter)
    return value + _log_arrivals(parameters, jnp.asarray(tables.num_own_columns))


def _of_entries(width: int, entries: Entries, parameters: PriorParameters) -> Array:
    process = parameters.process
    row_parameter = parameters.row_parameter
    entries, valid = made_safe(entries, row_parameter.dtype)

    @jax.checkpoint
    def without(row_and_rate: tuple[Array, Array]) -> tuple[Array, Array]:
        row, rate = row_and_rate
        kept = entries._replace(counts=jnp.where(entries.rows == row, 0, entries.counts))
        statistics = traced_statistics(kept, (len(row_parameter), width))
        num_columns = statistics.column_totals.multiplicities.sum()
        return process.log_columns(statistics, rate, row_parameter), num_columns

    # The last index is no row's, so it gives the whole matrix.
    rate, rates_without = _rates(parameters)
    values, sizes = lax.map(
        without, (jnp.arange(len(row_parameter) + 1), jnp.append(rates_without, rate))
    )
    value = values[-1] - values[:-1] + _log_arrivals(parameters, sizes[-1] - sizes[:-1])
    return jnp.where(valid.all(), value, -jnp.inf)


@jit_in_float64(num_static=1)
def _of_matrix(
    width: int,
    tables: _Tables | None,
    entries: Entries | None,
    parameters: PriorParameters,
) -> Array:
    """Given both the tables and the entries, the tables hold only within their span."""
    by_table = partial(over_batch, partial(_of_tables, tables), result_axes="(j)")  # type: ignore[arg-type]
    if entries is None:
        return by_table(parameters)
    by_entry = partial(over_batch, partial(_of_entries, width, entries), result_axes="(j)")
    if tables is None:
        return by_entry(parameters)
    # The entries' gradient would otherwise hold memory, and take time, even when it is not used.
    is_beyond = is_beyond_table(parameters.process)
    return lax.cond(is_beyond, jax.checkpoint(by_entry), by_table, parameters)


def log_rows_given_others(counts: Any, parameters: PriorParameters) -> Array:
    """One value for each row, for each set of parameters."""
    if len(counts.shape) != 2:
        raise ValueError(f"Expected one matrix of rows × columns, not shape {counts.shape}.")
    process = parameters.process
    width = counts.shape[1]
    if is_traced(counts):
        return _of_matrix(width, None, as_entries(counts), parameters)
    matrix = as_counts(counts).matrix
    span = (type(process)() if is_traced(process) else process).table_span
    tables = remembered(process, matrix, span, _tabulate)
    if span is None or not is_traced(process):
        return _of_matrix(width, tables, None, parameters)
    return _of_matrix(width, tables, host_entries(matrix), parameters)
