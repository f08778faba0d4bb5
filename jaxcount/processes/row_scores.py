"""The score of new rows under a batch of measures, in the caller's dtype and differentiable."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ops import segment_sum

from jaxcount.counts.entries import Entries, dense_entries
from jaxcount.counts.padding import bucket, round_up
from jaxcount.numerics.elementary import log
from jaxcount.numerics.sums import split_segment_sum
from jaxcount.processes.density import made_safe
from jaxcount.processes.process import Process
from jaxcount.processes.vocabularies import Measure, Vocabulary, feature_term

_CHUNK = 2**11
_ENTRIES_AT_ONCE = 2**14


def _log_terms(process: Process, counts: Array, *others: Array) -> Array:
    """`feature_term` as one logarithm. A long list goes in chunks, each by its cheapest formula."""

    def terms(limit: int | None, *arguments: Array) -> Array:
        count, total, offset, rate, exposure = arguments
        factor, exponent = feature_term(process, count, total, offset, rate, exposure, limit)
        return log(factor) + exponent

    if len(counts) <= _CHUNK:
        return terms(None, counts, *others)
    # The longer products would overflow in float32.
    limits = (1, 16) if counts.dtype == jnp.float64 else (1,)
    formulas = [partial(terms, limit) for limit in (*limits, None)]

    @jax.checkpoint
    def chunk(arguments: list[Array]) -> Array:
        return lax.switch((arguments[0].max() > np.array(limits)).sum(), formulas, *arguments)

    padding = (0, round_up(len(counts), _CHUNK) - len(counts))
    chunks = [jnp.pad(x, padding, mode="edge").reshape(-1, _CHUNK) for x in (counts, *others)]
    return lax.map(chunk, chunks).ravel()[: len(counts)]


def _score_rows(
    static: tuple[Process, Vocabulary],
    num_rows: int,
    entries: Entries,
    width: Any,
    totals: Array,
    mass: Array,
    rate: Array,
    own: Array,
) -> Array:
    """Each parameter has a first axis of length ``num_rows`` or, if all rows share it, 1."""
    process, vocabulary = static
    (rows, columns, counts), valid = made_safe(entries, mass.dtype)
    num_features = jnp.asarray(width, mass.dtype)
    exposure, offset = process.exposure(own), vocabulary.offset(mass, num_features)

    def by_entry(parameter: Array) -> Array:
        return parameter.at[rows].get(mode="clip")

    def by_row(values: Array) -> Array:
        return segment_sum(jnp.where(counts > 0, values, 0).astype(mass.dtype), rows, num_rows)

    totals = jnp.pad(totals, ((0, 0), (0, 1)))
    seen = totals.at[rows, columns].get(mode="clip")
    terms = _log_terms(process, counts.clip(1), seen, *map(by_entry, (offset, rate, exposure)))
    num_new = by_row(seen == 0)

    # Rows that share a measure share the work on its zeros.
    num_measures = max(len(totals), len(mass), len(rate))
    totals = jnp.broadcast_to(totals, (num_measures, totals.shape[1]))
    scalars = (jnp.broadcast_to(x, num_measures)[:, None] for x in (mass, rate, num_features))
    rest = vocabulary.log_rest(
        process,
        Measure(totals, jnp.ones_like(totals), *scalars),
        jnp.broadcast_to(exposure, max(num_measures, len(exposure))).reshape(num_measures, -1),
        num_new.reshape(num_measures, -1),
    )
    scores = split_segment_sum(jnp.where(counts > 0, terms, 0), rows, num_rows) + rest.ravel()
    scores += process.log_row_terms(by_row(counts), by_row(counts > 0), rate, own)
    return jnp.where(segment_sum(1 - valid, rows, num_rows) > 0, -jnp.inf, scores)


@partial(jax.jit, static_argnums=0)
def score_dense(static: tuple[Process, Vocabulary], rows: Array, *leaves: Array) -> Array:
    def one(row: Array, *leaves: Array) -> Array:
        entries = dense_entries(row[None])
        return _score_rows(static, 1, entries, len(row), *(leaf[None] for leaf in leaves))[0]

    return jnp.vectorize(one, signature="(w),(v),(),(),()->()")(rows, *leaves)


@partial(jax.jit, static_argnums=(0, 1))
def score_sparse(
    static: tuple[Process, Vocabulary],
    num_rows: int,
    entries: Entries,
    width: Any,
    totals: Array,
    *scalars: Array,
) -> Array:
    """Entries of ``num_rows`` rows, which line up with the last batch axis."""
    if len(entries.counts) > _CHUNK:
        order = jnp.argsort(entries.counts)
        entries = Entries(*(part[order] for part in entries))
    leaves = [jnp.atleast_2d(totals), *(jnp.atleast_1d(scalar) for scalar in scalars)]
    cores = [leaves[0].shape[-2:], *(leaf.shape[-1:] for leaf in leaves[1:])]
    shape = np.broadcast_shapes(leaves[0].shape[:-2], *(leaf.shape[:-1] for leaf in leaves[1:]))
    flat = [
        jnp.broadcast_to(leaf, shape + core).reshape(math.prod(shape), *core)
        for leaf, core in zip(leaves, cores, strict=True)
    ]
    # A few batch elements at a time, or memory would grow as non-zeros × draws.
    scores = lax.map(
        lambda leaves: _score_rows(static, num_rows, entries, width, *leaves),
        flat,
        batch_size=math.gcd(math.prod(shape), bucket(_ENTRIES_AT_ONCE // len(entries.rows), 1)),
    )
    return scores.reshape(*shape, num_rows)
