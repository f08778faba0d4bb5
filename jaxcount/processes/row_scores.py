"""The score of new rows under a batch of measures, as a differentiable function."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ops import segment_sum

from jaxcount.counts.entries import Entries, dense_entries
from jaxcount.counts.padding import bucket, round_up
from jaxcount.numerics.elementary import log
from jaxcount.processes.density import made_safe
from jaxcount.processes.process import Process
from jaxcount.processes.vocabularies import Measure, Vocabulary, feature_term
from jaxcount.runtime.widening import jit_in_float64

_CHUNK = 2**11  # non-zeros that share one formula
_COUNT_LIMITS = (1, 16)  # the values of ``max_count`` for which a chunk gets a cheaper formula
_ENTRIES_AT_ONCE = 2**14


class NextRow(NamedTuple):
    """The scalars on which a new row's distribution depends. Their shapes broadcast."""

    process: Process
    mass: Array
    rate: Array
    row_parameter: Array


class _Nonzeros(NamedTuple):
    """The arguments of `feature_term`, with one value for each non-zero."""

    process: Process
    counts: Array
    totals: Array
    offset: Array
    rate: Array
    exposure: Array


def _log_terms_up_to(max_count: int | None, nonzeros: _Nonzeros) -> Array:
    factor, exponent = feature_term(*nonzeros, max_count)
    return log(factor) + exponent


def _log_terms(nonzeros: _Nonzeros) -> Array:
    """The log of each `feature_term`. A long list goes in chunks, each by its cheapest formula."""
    size = len(nonzeros.counts)
    if size <= _CHUNK:
        return _log_terms_up_to(None, nonzeros)
    formulas = [partial(_log_terms_up_to, limit) for limit in (*_COUNT_LIMITS, None)]

    def in_chunks(values: Array) -> Array:
        padding = (0, round_up(size, _CHUNK) - size)
        return jnp.pad(values, padding, mode="edge").reshape(-1, _CHUNK)

    @jax.checkpoint
    def log_terms_of(chunk: _Nonzeros) -> Array:
        num_limits_passed = (chunk.counts.max() > np.array(_COUNT_LIMITS)).sum()
        return lax.switch(num_limits_passed, formulas, chunk)

    return lax.map(log_terms_of, jax.tree.map(in_chunks, nonzeros)).ravel()[:size]


def _score_rows(
    vocabulary: Vocabulary,
    entries: Entries,
    totals: Array,
    scalars: NextRow,
    *,
    num_rows: int,
    width: Array | int,
) -> Array:
    """The log score of each row of a num_rows × width matrix, or −inf if it does not hold counts.

    ``totals`` has two axes, of which the last is the old columns, and each scalar has one axis.
    Each first axis has length ``num_rows``, or 1 if all rows share its value.
    """
    process, mass, rate, row_parameter = scalars
    safe_entries, is_count = made_safe(entries, mass.dtype)
    rows, columns, counts = safe_entries
    num_features = jnp.asarray(width, mass.dtype)
    exposure = process.row.exposure(row_parameter)
    offset = vocabulary.offset(mass, num_features)

    def for_each_entry(parameter: Array) -> Array:
        # Clipping sends every row to the one value of a shared parameter.
        return parameter.at[rows].get(mode="clip")

    def sum_over_nonzeros(values: Array) -> Array:
        return segment_sum(jnp.where(counts > 0, values, 0).astype(mass.dtype), rows, num_rows)

    # Clipping likewise sends every column beyond the old ones to a further total of 0.
    totals = jnp.pad(totals, ((0, 0), (0, 1)))
    entry_totals = totals.at[rows, columns].get(mode="clip")
    nonzeros = _Nonzeros(
        process=process.map(for_each_entry),
        counts=counts.clip(1),
        totals=entry_totals,
        offset=for_each_entry(offset),
        rate=for_each_entry(rate),
        exposure=for_each_entry(exposure),
    )
    log_terms = _log_terms(nonzeros)
    num_new = sum_over_nonzeros(entry_totals == 0)

    # Rows that share a measure share the work on its zeros. So the rest of the score has the shape
    # measures × rows, where either all rows share one measure or each has its own.
    num_measures = max(len(totals), len(mass), len(rate))
    totals = jnp.broadcast_to(totals, (num_measures, totals.shape[1]))

    def for_each_measure(parameter: Array) -> Array:
        return jnp.broadcast_to(parameter, num_measures)[:, None]

    measure_process = process.map(for_each_measure)
    measure = Measure(
        totals=totals,
        multiplicities=jnp.ones_like(totals),
        mass=for_each_measure(mass),
        rate=for_each_measure(rate),
        num_features=for_each_measure(num_features),
    )
    exposure = jnp.broadcast_to(exposure, max(num_measures, len(exposure)))
    log_rest = vocabulary.log_rest(
        measure_process,
        measure,
        exposure.reshape(num_measures, -1),
        num_new.reshape(num_measures, -1),
    )

    scores = sum_over_nonzeros(log_terms) + log_rest.ravel()
    row_totals = sum_over_nonzeros(counts)
    num_nonzeros = sum_over_nonzeros(counts > 0)
    scores += process.log_row_terms(row_totals, num_nonzeros, rate, row_parameter)
    has_bad_value = segment_sum(1 - is_count, rows, num_rows) > 0
    return jnp.where(has_bad_value, -jnp.inf, scores)


@jit_in_float64(num_static=1)
def score_dense(vocabulary: Vocabulary, rows: Array, totals: Array, scalars: NextRow) -> Array:
    """Score dense rows, whose leading axes broadcast against the batch axes."""
    leaves, structure = jax.tree.flatten(scalars)

    def score_one(row: Array, totals: Array, *leaves: Array) -> Array:
        scalars = jax.tree.unflatten(structure, [leaf[None] for leaf in leaves])
        entries = dense_entries(row[None])
        scores = _score_rows(vocabulary, entries, totals[None], scalars, num_rows=1, width=len(row))
        return scores[0]

    core_axes = ["(width)", "(old)"] + ["()"] * len(leaves)
    signature = ",".join(core_axes) + "->()"
    return jnp.vectorize(score_one, signature=signature)(rows, totals, *leaves)


@jit_in_float64(num_static=2)
def score_sparse(
    vocabulary: Vocabulary,
    num_rows: int,
    entries: Entries,
    width: Array | int,
    totals: Array,
    scalars: NextRow,
) -> Array:
    """Score the entries of a num_rows × width matrix, whose rows match the last batch axis."""
    if len(entries.counts) > _CHUNK:
        # Once the entries are sorted, most chunks hold only small counts, which are cheap.
        by_count = jnp.argsort(entries.counts)
        entries = Entries(*(field[by_count] for field in entries))

    # `_score_rows` takes the last batch axis. All the earlier ones are joined, and mapped over.
    totals = jnp.atleast_2d(totals)
    scalars = jax.tree.map(jnp.atleast_1d, scalars)
    scalar_shapes = [leaf.shape[:-1] for leaf in jax.tree.leaves(scalars)]
    outer_shape = np.broadcast_shapes(totals.shape[:-2], *scalar_shapes)
    outer_size = math.prod(outer_shape)

    def flatten_outer(leaf: Array, num_inner_axes: int = 1) -> Array:
        inner_shape = leaf.shape[-num_inner_axes:]
        return jnp.broadcast_to(leaf, outer_shape + inner_shape).reshape(outer_size, *inner_shape)

    def score_one(element: tuple[Array, NextRow]) -> Array:
        return _score_rows(vocabulary, entries, *element, num_rows=num_rows, width=width)

    # Only a few elements go at a time, or memory would grow as non-zeros × draws.
    batch_size = math.gcd(outer_size, bucket(_ENTRIES_AT_ONCE // len(entries.rows), 1))
    elements = (flatten_outer(totals, 2), jax.tree.map(flatten_outer, scalars))
    return lax.map(score_one, elements, batch_size=batch_size).reshape(*outer_shape, num_rows)
