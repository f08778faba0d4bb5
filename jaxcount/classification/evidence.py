"""The *evidence* of each non-zero for each class: its term of the row's log score, with an equal
share of what the row's zeros contribute, less the mean over classes.

There are non-zeros × classes of these, so they exist only a few rows at a time.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxcount.classification.classes import Classes
from jaxcount.classification.leave_one_out import LeftOut
from jaxcount.classification.row_terms import row_terms
from jaxcount.counts.entries import owners_of
from jaxcount.counts.padding import pad
from jaxcount.numerics.elementary import log
from jaxcount.numerics.threads import Progress, parallel_map
from jaxcount.processes.process import Process
from jaxcount.processes.vocabularies import Vocabulary, feature_term

Result = TypeVar("Result")

_SMALL_BATCH, _LARGE_BATCH, _BATCH_VALUES = 8, 1024, 2**17
# Each holds about 80 MB.
_MAX_THREADS = 6
_SMALL_SLAB = 64
_SLAB_VALUES, _CHUNK_VALUES = 2**17, 2**20


class Evidence(NamedTuple):
    """That of some whole rows.

    Attributes:
        rows, entries: where they lie in the matrix.
        edges: where each row's entries start, and the last one's end.
        owners, places, counts: each entry's row among these, its feature and its count.
        slots, values: entries × lanes. The values of padding lanes are 0.
        spreads: the standard deviation of each entry's values.
    """

    rows: slice
    entries: slice
    edges: np.ndarray
    owners: np.ndarray
    places: np.ndarray
    counts: np.ndarray
    slots: np.ndarray
    values: np.ndarray
    spreads: np.ndarray

    def sum_rows(self, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Rows × lanes: the weighted sum of each row's entries."""
        arrays = weights, np.arange(len(weights), dtype=self.edges.dtype), self.edges
        return sparse.csr_array(arrays, (len(self.edges) - 1, len(weights))) @ values


def map_evidence(
    function: Callable[[Evidence], Result],
    classes: Classes,
    rows: sparse.csr_array,
    left_out: LeftOut | None = None,
    progress: Progress | None = None,
) -> list[Result]:
    """The function of each chunk of rows, in order. Columns must be places."""
    num_rows = rows.shape[0]
    size = min(max(_BATCH_VALUES // len(classes.mass), 2 * _SMALL_BATCH), _LARGE_BATCH)
    size = _SMALL_BATCH if num_rows <= _SMALL_BATCH else size

    def run(start: int) -> list[Result]:
        batch = slice(start, min(start + size, num_rows))
        return [function(chunk) for chunk in _chunks(classes, rows, batch, size, left_out)]

    if size == _SMALL_BATCH:  # a thread would take longer to start than the work does
        with jax.enable_x64(True):
            return run(0)
    results, starts = [], range(0, num_rows, size)
    for start, result in zip(starts, parallel_map(run, starts, _MAX_THREADS), strict=True):
        results.append(result)
        if progress is not None:
            progress(min(start + size, num_rows), num_rows)
    return list(chain.from_iterable(results))


def _chunks(
    classes: Classes, matrix: sparse.csr_array, batch: slice, size: int, left_out: LeftOut | None
) -> Iterator[Evidence]:
    first, last = matrix.indptr[batch.start], matrix.indptr[batch.stop]
    edges = matrix.indptr[batch.start : batch.stop + 1] - first
    counts, places = matrix.data[first:last], matrix.indices[first:last]
    padded = sparse.csr_array(
        (counts, places, pad(edges, size + 1, edges[-1])), (size, matrix.shape[1])
    )
    owners, presence = owners_of(edges), classes.sharing.presence[places]
    if left_out is not None:
        left_out = left_out.take(batch, slice(first, last))
        presence = presence - (left_out.totals == 0)
    shares = classes.sharing.shares(presence)
    context = row_terms(classes, padded, shares, left_out)

    num_lanes = len(classes.mass)
    cuts = np.flatnonzero(np.diff(edges[:-1] // max(_CHUNK_VALUES // num_lanes, 1))) + 1
    for start, stop in pairwise([0, *cuts.tolist(), len(edges) - 1]):
        part = slice(edges[start], edges[stop])
        slots = classes.slots_at(places[part])
        totals = classes.totals.take(slots)
        if left_out is not None:
            totals[np.arange(len(slots)), left_out.labels[owners[part]]] = left_out.totals[part]
        entries = counts[part].astype(float), owners[part], shares[part], totals
        yield Evidence(
            slice(batch.start + start, batch.start + stop),
            slice(first + part.start, first + part.stop),
            edges[start : stop + 1] - part.start,
            owners[part] - start,
            places[part],
            entries[0],
            slots,
            *_evaluate(classes, context, entries, small=size == _SMALL_BATCH),
        )


def _evaluate(
    classes: Classes, context: Array, entries: tuple[np.ndarray, ...], *, small: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each tier of counts by its cheapest formula, in slabs of a fixed length."""
    process, counts, num_lanes = classes.kernel.process, entries[0], len(classes.mass)
    # For a few rows, a call costs more than a longer formula.
    limits = process.count_limits[small:]
    weights = (np.arange(num_lanes) < classes.num_classes) / classes.num_classes
    lanes = np.stack([classes.mass, classes.measure.num_features[:, 0], weights])
    values, spreads = np.empty_like(entries[-1]), np.empty(len(counts))
    tiers = np.searchsorted(limits, counts)
    for tier, limit in enumerate((*limits, None)):
        chosen = np.flatnonzero(tiers == tier)
        length = _SMALL_SLAB if small else max(_SLAB_VALUES // num_lanes >> 2 * tier, 16)
        for start in range(0, len(chosen), length):
            real = chosen[start : start + length]
            slab = [x.take(pad(real, length, real[0]), axis=0) for x in entries]
            results = _slab(process, classes.rule, limit, context, lanes, *slab)
            values[real], spreads[real] = (np.asarray(x)[: len(real)] for x in results)
    if not np.isfinite(spreads).all():
        raise FloatingPointError("A score left the range of float64. Use firmer hyperpriors.")
    return values, spreads


@partial(jax.jit, static_argnums=(0, 1, 2))
def _slab(
    process: Process, vocabulary: Vocabulary, limit: int | None, *arguments: Any
) -> tuple[Array, Array]:
    context, (mass, num_features, weights), counts, owners, shares, totals = arguments
    rate, exposure, per_count, per_entry, per_new = (
        part.at[owners].get(mode="clip") for part in context
    )
    counts, totals = counts[:, None], totals + shares[:, None] * mass
    offset = vocabulary.offset(mass, num_features)
    factor, exponent = feature_term(process, counts, totals, offset, rate, exposure, limit)
    terms = log(factor) + exponent + counts * per_count + per_entry
    terms += jnp.where(totals > 0, 0, per_new)
    # Fused into a plain sum, the terms would be computed without SIMD.
    centred = jnp.where(weights > 0, terms - (terms @ weights)[:, None], 0)
    return centred, jnp.sqrt(centred**2 @ weights)
