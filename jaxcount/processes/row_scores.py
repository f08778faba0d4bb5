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

_CHUNK = 2**11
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
    total: Array
    offset: Array
    rate: Array
    exposure: Array


def _log_terms(nonzeros: _Nonzeros) -> Array:
    """The log of each `feature_term`. A long list goes in chunks, each by its cheapest formula."""
    counts = nonzeros.counts

    def terms(limit: int | None, part: _Nonzeros) -> Array:
        factor, exponent = feature_term(*part, limit)
        return log(factor) + exponent

    if len(counts) <= _CHUNK:
        return terms(None, nonzeros)
    limits = (1, 16)
    formulas = [partial(terms, limit) for limit in (*limits, None)]

    @jax.checkpoint
    def chunk(part: _Nonzeros) -> Array:
        return lax.switch((part.counts.max() > np.array(limits)).sum(), formulas, part)

    padding = (0, round_up(len(counts), _CHUNK) - len(counts))
    chunks = jax.tree.map(lambda x: jnp.pad(x, padding, mode="edge").reshape(-1, _CHUNK), nonzeros)
    return lax.map(chunk, chunks).ravel()[: len(counts)]


def _score_rows(
    vocabulary: Vocabulary,
    num_rows: int,
    entries: Entries,
    width: Array | int,
    totals: Array,
    scalars: NextRow,
) -> Array:
    """Score each row. A parameter's first axis has length ``num_rows``, or 1 if rows share it."""
    process, mass, rate, row_parameter = scalars
    (rows, columns, counts), valid = made_safe(entries, mass.dtype)
    num_features = jnp.asarray(width, mass.dtype)
    exposure = process.row.exposure(row_parameter)
    offset = vocabulary.offset(mass, num_features)

    def by_entry(parameter: Array) -> Array:
        return parameter.at[rows].get(mode="clip")

    def by_row(values: Array) -> Array:
        return segment_sum(jnp.where(counts > 0, values, 0).astype(mass.dtype), rows, num_rows)

    totals = jnp.pad(totals, ((0, 0), (0, 1)))
    seen = totals.at[rows, columns].get(mode="clip")
    of_rows = map(by_entry, (offset, rate, exposure))
    terms = _log_terms(_Nonzeros(process.map(by_entry), counts.clip(1), seen, *of_rows))
    num_new = by_row(seen == 0)

    # Rows that share a measure share the work on its zeros.
    num_measures = max(len(totals), len(mass), len(rate))
    totals = jnp.broadcast_to(totals, (num_measures, totals.shape[1]))

    def by_measure(parameter: Array) -> Array:
        return jnp.broadcast_to(parameter, num_measures)[:, None]

    rest = vocabulary.log_rest(
        process.map(by_measure),
        Measure(totals, jnp.ones_like(totals), *map(by_measure, (mass, rate, num_features))),
        jnp.broadcast_to(exposure, max(num_measures, len(exposure))).reshape(num_measures, -1),
        num_new.reshape(num_measures, -1),
    )
    scores = by_row(terms) + rest.ravel()
    scores += process.log_row_terms(by_row(counts), by_row(counts > 0), rate, row_parameter)
    return jnp.where(segment_sum(1 - valid, rows, num_rows) > 0, -jnp.inf, scores)


@jit_in_float64(num_static=1)
def score_dense(vocabulary: Vocabulary, rows: Array, totals: Array, scalars: NextRow) -> Array:
    """Score dense rows, whose leading axes broadcast against the batch axes."""
    leaves, structure = jax.tree.flatten(scalars)

    def one(row: Array, totals: Array, *leaves: Array) -> Array:
        scalars = jax.tree.unflatten(structure, [leaf[None] for leaf in leaves])
        return _score_rows(
            vocabulary, 1, dense_entries(row[None]), len(row), totals[None], scalars
        )[0]

    return jnp.vectorize(one, signature=f"(w),(v){',()' * len(leaves)}->()")(rows, totals, *leaves)


@jit_in_float64(num_static=2)
def score_sparse(
    vocabulary: Vocabulary,
    num_rows: int,
    entries: Entries,
    width: Array | int,
    totals: Array,
    scalars: NextRow,
) -> Array:
    """Score the entries of ``num_rows`` rows, which line up with the last batch axis."""
    if len(entries.counts) > _CHUNK:
        order = jnp.argsort(entries.counts)
        entries = Entries(*(part[order] for part in entries))
    totals = jnp.atleast_2d(totals)
    scalars = jax.tree.map(jnp.atleast_1d, scalars)
    shape = np.broadcast_shapes(
        totals.shape[:-2], *(x.shape[:-1] for x in jax.tree.leaves(scalars))
    )

    def flat(leaf: Array, num_core_axes: int = 1) -> Array:
        core = leaf.shape[-num_core_axes:]
        return jnp.broadcast_to(leaf, shape + core).reshape(math.prod(shape), *core)

    # A few batch elements at a time, or memory would grow as non-zeros × draws.
    scores = lax.map(
        lambda part: _score_rows(vocabulary, num_rows, entries, width, *part),
        (flat(totals, 2), jax.tree.map(flat, scalars)),
        batch_size=math.gcd(math.prod(shape), bucket(_ENTRIES_AT_ONCE // len(entries.rows), 1)),
    )
    return scores.reshape(*shape, num_rows)
