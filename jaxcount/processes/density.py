"""ln f(N) = K ln γ − γλ − ln K! + Σ ln w(column), for every kind of input."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcount.counts.entries import Entries, are_counts, dense_entries
from jaxcount.counts.prepared import Prepared, as_counts, as_entries, is_dense, stacked_rows
from jaxcount.counts.statistics import traced_statistics
from jaxcount.counts.validation import check_counts, is_traced
from jaxcount.numerics.curves import evaluate
from jaxcount.numerics.special import log_factorial
from jaxcount.numerics.sums import pairwise_sum
from jaxcount.processes.precision import check_precision
from jaxcount.processes.process import Process
from jaxcount.processes.summaries import Summary, recall, recall_stack

_CELLS_TO_TABULATE = 1_000

Parameters = tuple[Array, Array, Array]
"""The mass, the concentration and the rows' own parameters, of one dtype."""


def assemble(
    process: Process,
    parameters: Parameters,
    num_columns: Array,
    log_columns: Callable[[Array], Array],
) -> Array:
    """The log density of one matrix, given Σ ln w as a function of the rate."""
    mass, concentration, own = parameters
    exposure = pairwise_sum(process.exposure(own))
    poisson = num_columns * jnp.log(mass) - mass * process.column_rate(concentration, exposure)
    return poisson - log_factorial(num_columns) + log_columns(concentration + exposure)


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


def _of_summary(process: Process, summary: Summary, *parameters: Any) -> Array:
    own = parameters[2]
    num_columns, rows, columns = in_dtype(summary, own.dtype)
    row_terms = pairwise_sum(process.log_rows(rows, jnp.arange(len(own)), own))
    return assemble(process, parameters, num_columns, lambda b: evaluate(columns, 0, b) + row_terms)


def _of_entries(process: Process, width: int, entries: Entries, *parameters: Any) -> Array:
    own = parameters[2]
    entries, valid = made_safe(entries, own.dtype)
    statistics = traced_statistics(entries, (len(own), width))
    value = assemble(
        process,
        parameters,
        statistics.column_totals.multiplicities.sum(),
        lambda rate: process.log_columns(statistics, rate, own),
    )
    return jnp.where(valid.all(), value, -jnp.inf)


@partial(jax.jit, static_argnums=(0, 1))
def over_parameters(
    function: Callable[..., Array], static: tuple[Any, ...], data: Any, parameters: Parameters
) -> Array:
    """``function(*static, data, *parameters)`` for a batch of parameters."""
    return jnp.vectorize(partial(function, *static, data), signature="(),(),(j)->()")(*parameters)


@partial(jax.jit, static_argnums=0)
def _of_dense(process: Process, matrices: Array, parameters: Parameters) -> Array:
    def one(matrix: Array, *parameters: Array) -> Array:
        return _of_entries(process, matrix.shape[1], dense_entries(matrix), *parameters)

    return jnp.vectorize(one, signature="(j,k),(),(),(j)->()")(matrices, *parameters)


@partial(jax.jit, static_argnums=(0, 1))
def _of_stack(
    process: Process, shape: tuple[int, ...], stack: Summary, parameters: Parameters
) -> Array:
    def one(index: Array, *parameters: Array) -> Array:
        return _of_summary(process, jax.tree.map(lambda x: x[index], stack), *parameters)

    indices = jnp.arange(math.prod(shape)).reshape(shape)
    return jnp.vectorize(one, signature="(),(),(),(j)->()")(indices, *parameters)


def _is_stack_to_tabulate(value: Any, parameters: Parameters) -> bool:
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


def log_density(process: Process, value: Any, parameters: Parameters) -> Array:
    dtype = parameters[0].dtype
    if _is_stack_to_tabulate(value, parameters):
        rows = stacked_rows(value)
        check_precision(rows, dtype)
        stack = recall_stack(process, rows.matrix, value.shape[-2])
        return _of_stack(process, value.shape[:-2], stack, parameters)
    if not (stays_dense(value) or is_traced(value) or isinstance(value, Prepared)):
        value = as_counts(value)
    check_precision(value, dtype)
    if stays_dense(value):
        return _of_dense(process, device_counts(value, dtype), parameters)
    if isinstance(value, Prepared):
        summary = value.summaries[value.processes.index(process.name)]
    elif is_traced(value):
        static = (process, value.shape[1])
        return over_parameters(_of_entries, static, as_entries(value), parameters)
    else:
        summary = recall(process, value.matrix)
    return over_parameters(_of_summary, (process,), summary, parameters)
