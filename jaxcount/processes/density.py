"""A matrix's density, ln f(N) = K ln γ − γλ − ln K! + Σ ln w(column), for every kind of input.

A concrete matrix is first reduced, on the host, to curves from which its density takes O(rows)
time.
"""

import hashlib
import math
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxcount.counts.entries import Entries, are_counts, dense_entries, host_entries
from jaxcount.counts.padding import bucket, pad
from jaxcount.counts.prepared import Prepared, as_counts, as_entries, is_dense, stacked_rows
from jaxcount.counts.summaries import Multisets, map_tables, of_columns, traced_statistics
from jaxcount.counts.validation import check_counts, is_traced
from jaxcount.numerics.special import log_factorial
from jaxcount.numerics.sums import pairwise_sum
from jaxcount.numerics.surfaces import Span
from jaxcount.processes.precision import check_precision, needs_float64
from jaxcount.processes.process import PROCESSES, PriorParameters, Process
from jaxcount.processes.row_parameters import RowSummary

_NUM_REMEMBERED = 16
_remembered: dict[tuple[Any, ...], "Summary"] = {}
_lock = threading.Lock()


class Summary(NamedTuple):
    """A matrix, reduced to what its density under one process needs."""

    num_columns: Array | np.float64  # ()
    rows: RowSummary
    columns: Any  # one sum over all columns, from `Process.summarise_columns`


def column_summary(
    process: Process, columns: Multisets, multiples: sparse.csr_array, span: Span | None
) -> Any:
    """The process's summary of these sums of columns or, given a span, its table of them."""
    if span is None:
        return process.summarise_columns(columns, multiples)
    return process.tabulate_columns(columns, multiples, span)


def summarise(process: Process, matrix: sparse.csr_array, span: Span | None = None) -> Summary:
    features, columns = of_columns(matrix)
    columns, places = process.distinct_columns(columns)
    repeats = np.bincount(places, minlength=columns.tallies.shape[0]).astype(float)
    curve = column_summary(process, columns, sparse.csr_array(repeats[None]), span)
    return Summary(np.float64(len(features)), process.summarise_rows(matrix), curve)


def remembered(process: Process, matrix: sparse.csr_array, span: Span | None = None) -> Summary:
    """`summarise`, cached: NumPyro runs a model many times, and `fit` may follow `prepare`."""
    parts = (
        np.ascontiguousarray(x, np.int64) for x in (matrix.indptr, matrix.indices, matrix.data)
    )
    key = (type(process), span, *(hashlib.sha256(part.data).digest() for part in parts))
    summary = _remembered.get(key) or summarise(process, matrix, span)
    with _lock:
        _remembered[key] = summary
        if len(_remembered) > _NUM_REMEMBERED:
            del _remembered[next(iter(_remembered))]
    return summary


def recall(process: Process, matrix: sparse.csr_array, span: Span | None = None) -> Summary:
    """The cached summary, with its tables padded so that similar matrices share a program."""
    return map_tables(
        lambda x: pad(x, bucket(len(x), 64)) if x.ndim == 2 else x,
        remembered(process, matrix, span),
    )


def recall_stack(process: Process, rows: sparse.csr_array, num_rows: int) -> Summary:
    """The summaries of each ``num_rows`` rows, along a new first axis."""
    starts = range(0, rows.shape[0], num_rows)

    def stack(*leaves: np.ndarray) -> np.ndarray:
        stacked = np.zeros(
            (len(leaves), *np.max([x.shape for x in leaves], 0).astype(int)), leaves[0].dtype
        )
        for i, leaf in enumerate(leaves):
            stacked[(slice(i, i + 1), *map(slice, leaf.shape))] = leaf
        return stacked

    return jax.tree.map(stack, *(recall(process, rows[i : i + num_rows]) for i in starts))


def prepare(counts: Any) -> Prepared:
    """Check a matrix and do the host-side work on it, once.

    The result is an opaque pytree that every ``log_prob``, `fit` and `NaiveBayes` accept. Pass it
    as an argument of a compiled function, whose density then takes time in proportion to the rows
    alone. It keeps no names.

    Args:
        counts: rows × columns: dense, sparse, a DataFrame or `Counts`.

    Examples:
        >>> prepare([[3, 0, 1], [0, 2, 1]])
        Prepared(shape=(2, 3))
    """
    if isinstance(counts, Prepared):
        return counts
    matrix = as_counts(counts).matrix
    names = tuple(sorted(PROCESSES))
    summaries = tuple(recall(PROCESSES[name], matrix) for name in names)
    return Prepared(host_entries(matrix), summaries, names, matrix.shape, needs_float64(matrix))


_CELLS_TO_TABULATE = 1_000


def assemble(
    parameters: PriorParameters, num_columns: Array, log_columns: Callable[[Array], Array]
) -> Array:
    """The log density of one matrix, given Σ ln w as a function of the rate."""
    process, mass, concentration, own = parameters
    exposure = pairwise_sum(process.row.exposure(own))
    poisson = num_columns * jnp.log(mass) - mass * process.column_rate(concentration, exposure)
    return poisson - log_factorial(num_columns) + log_columns(concentration + exposure)


def over_batch(
    function: Callable[..., Array],
    parameters: PriorParameters,
    arrays: tuple[Array, ...] = (),
    core_axes: str = "()",
) -> Array:
    """Map ``function(parameters, *arrays)``, a scalar, over the batch axes of all its arguments.

    The last axes of each of the arrays are ``core_axes``, as in a signature of `jnp.vectorize`.
    """
    leaves, structure = jax.tree.flatten(parameters)

    size = len(leaves)

    def flat(*leaves: Array) -> Array:
        return function(jax.tree.unflatten(structure, leaves[:size]), *leaves[size:])

    axes = [*["()"] * (size - 1), "(j)", *[core_axes] * len(arrays)]
    return jnp.vectorize(flat, signature=f"{','.join(axes)}->()")(*leaves, *arrays)


def in_dtype(tree: Any, dtype: Any) -> Any:
    """The tree with its floating-point leaves in the dtype of the parameters."""
    return jax.tree.map(
        lambda x: x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x, tree
    )


def made_safe(entries: Entries, dtype: Any) -> tuple[Entries, Array]:
    """Entries with 0 in place of whatever is not a count, and which of them were counts."""
    counts = entries.counts.astype(dtype)
    valid = are_counts(counts)
    return entries._replace(counts=jnp.where(valid, counts, 0)), valid


def _of_summary(summary: Summary, parameters: PriorParameters) -> Array:
    process, own = parameters.process, parameters.own
    num_columns, rows, columns = in_dtype(summary, own.dtype)
    row_terms = pairwise_sum(process.log_rows(rows, jnp.arange(len(own)), own))
    return assemble(
        parameters, num_columns, lambda rate: process.log_column_sums(columns, 0, rate) + row_terms
    )


def _of_entries(width: int, entries: Entries, parameters: PriorParameters) -> Array:
    process, own = parameters.process, parameters.own
    entries, valid = made_safe(entries, own.dtype)
    statistics = traced_statistics(entries, (len(own), width))
    num_columns = statistics.column_totals.multiplicities.sum()
    value = assemble(parameters, num_columns, lambda b: process.log_columns(statistics, b, own))
    return jnp.where(valid.all(), value, -jnp.inf)


@jax.jit
def _of_concrete(summary: Summary, parameters: PriorParameters) -> Array:
    return over_batch(partial(_of_summary, summary), parameters)


@partial(jax.jit, static_argnums=0)
def _of_either(span: Span, table: Summary, summary: Summary, parameters: PriorParameters) -> Array:
    """Use the table if the process's extra parameter lies within its span."""
    (values,) = parameters.process.extras.values()
    return jax.lax.cond(
        ((values >= span.low) & (values <= span.high)).all(),
        partial(_of_concrete, table),
        # Its gradient would otherwise hold memory, and take time, even when it is not used.
        jax.checkpoint(partial(_of_concrete, summary)),
        parameters,
    )


@partial(jax.jit, static_argnums=0)
def _of_sparse(width: int, entries: Entries, parameters: PriorParameters) -> Array:
    return over_batch(partial(_of_entries, width, entries), parameters)


@jax.jit
def _of_dense(matrices: Array, parameters: PriorParameters) -> Array:
    def one(parameters: PriorParameters, matrix: Array) -> Array:
        return _of_entries(matrix.shape[1], dense_entries(matrix), parameters)

    return over_batch(one, parameters, (matrices,), "(j,k)")


@partial(jax.jit, static_argnums=0)
def _of_stack(shape: tuple[int, ...], stack: Summary, parameters: PriorParameters) -> Array:
    def one(parameters: PriorParameters, index: Array) -> Array:
        return _of_summary(jax.tree.map(lambda x: x[index], stack), parameters)

    return over_batch(one, parameters, (jnp.arange(math.prod(shape)).reshape(shape),))


def _is_stack_to_tabulate(value: Any, parameters: PriorParameters) -> bool:
    """A dense stack is worth it only if it is large and will be evaluated again and again."""
    if len(value.shape) <= 2 or is_traced(value):
        return False
    large = math.prod(value.shape[-2:]) >= _CELLS_TO_TABULATE
    return not is_dense(value) or (large and is_traced(parameters))


def stays_dense(value: Any, max_ndim: int = 2) -> bool:
    """Whether the value is an array that cannot be made sparse on the host."""
    return is_dense(value) and (is_traced(value) or value.ndim > max_ndim)


def device_counts(value: Any, dtype: Any) -> Array:
    """A dense array as floats. Concrete values are checked, and not wrapped to 32 bits."""
    if not is_traced(value):
        check_counts(np.asarray(value))
    return jnp.asarray(value, dtype)


def log_density(value: Any, parameters: PriorParameters) -> Array:
    """ln f(value) for each set of parameters, by the quickest route for its kind of input."""
    process, dtype = parameters.process, parameters.mass.dtype
    if _is_stack_to_tabulate(value, parameters):
        rows = stacked_rows(value)
        check_precision(rows, dtype)
        stack = recall_stack(process, rows.matrix, value.shape[-2])
        return _of_stack(value.shape[:-2], stack, parameters)
    if not (stays_dense(value) or is_traced(value) or isinstance(value, Prepared)):
        value = as_counts(value)
    check_precision(value, dtype)
    if stays_dense(value):
        return _of_dense(device_counts(value, dtype), parameters)
    is_prepared = isinstance(value, Prepared) and process.name in value.processes
    if is_prepared and type(process) is type(PROCESSES[process.name]):
        return _of_concrete(value.summaries[value.processes.index(process.name)], parameters)
    if is_traced(value):
        return _of_sparse(value.shape[1], as_entries(value), parameters)
    matrix, span = as_counts(value).matrix, type(process)().table_span
    if (
        span
        and process.prefers_table
        and matrix.nnz >= _CELLS_TO_TABULATE
        and is_traced(parameters)
    ):
        return _of_either(span, recall(process, matrix, span), recall(process, matrix), parameters)
    return _of_concrete(recall(process, matrix), parameters)
