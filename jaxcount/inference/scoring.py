"""Scoring many rows under many classes and draws.

Each (class, draw) pair is a *lane*, and lanes go in blocks of a fixed size along the last axis, so
that one look-up of a feature serves a whole block. No zero is ever visited.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from scipy import sparse

from jaxcount.counts.matching import places_among
from jaxcount.counts.padding import capacity, pad
from jaxcount.counts.slabs import Slab, slabs
from jaxcount.inference.hyperpriors import Hyperpriors
from jaxcount.inference.kernel import Kernel
from jaxcount.inference.registry import KERNELS
from jaxcount.inference.sampling import GroupDraws
from jaxcount.inference.sharing import Sharing
from jaxcount.numerics.elementary import log
from jaxcount.numerics.execution import on_accelerator
from jaxcount.numerics.threads import Progress, num_cores, parallel_map
from jaxcount.processes.process import Process
from jaxcount.processes.vocabularies import VOCABULARIES, Measure, Vocabulary, feature_term

_LANES = 32
_SMALL_BATCH, _LARGE_BATCH = 64, 2048
_ROWS_AT_ONCE = 16 * _LARGE_BATCH


class _Block(NamedTuple):
    """A block of lanes, in order of class. Lanes past ``classes`` repeat the last.

    Attributes:
        features: those that any of its classes has seen, in order.
        totals: features × lanes, with a last row of zeros for all other features.
    """

    classes: np.ndarray
    features: np.ndarray
    totals: np.ndarray
    mass: np.ndarray
    measure: Measure
    total_weight: np.ndarray


class _Batch(NamedTuple):
    """Rows, padded to a fixed number. ``present`` marks the non-zeros of the real ones."""

    present: sparse.csr_array
    totals: np.ndarray
    sizes: np.ndarray
    summary: Any
    slabs: list[tuple[int | None, Slab]]


def _block(
    process: Process, sharing: Sharing, lanes: list[tuple[int, int]], draws: list[GroupDraws]
) -> _Block:
    classes = np.array([index for index, _ in lanes])
    lanes = lanes + lanes[-1:] * (_LANES - len(lanes))
    features = np.unique(np.concatenate([draws[index].features for index in np.unique(classes)]))
    places = {index: np.searchsorted(features, draws[index].features) for index in set(classes)}
    largest = max(draws[index].totals.max(initial=0) for index in places)
    whole = largest < 2**31 and all(draws[index].totals.dtype.kind in "iu" for index in places)
    totals = np.zeros((len(features) + 1, _LANES), np.int32 if whole else float)
    known, columns = sharing.places(features), []
    for lane, (index, draw) in enumerate(lanes):
        kept = draws[index].totals
        values = kept[np.unravel_index(draw % (kept.shape[0] * kept.shape[1]), kept.shape[:2])]
        totals[places[index], lane] = values
        columns.append((known[places[index]], values))
    mass, rate, total_weight = (
        np.array([getattr(draws[index], name).flat[draw] for index, draw in lanes])
        for name in ("mass", "rate", "total_weight")
    )
    measure = sharing.measure(process, columns, mass, rate)
    return _Block(classes, features, totals, mass, measure, total_weight)


@dataclass(frozen=True)
class AllDraws:
    """The posterior draws of every class, laid out for scoring. It holds only NumPy arrays."""

    process: str
    vocabulary: str
    hyperpriors: Hyperpriors
    num_classes: int
    num_draws: int
    sharing: Sharing
    blocks: list[_Block]

    @classmethod
    def from_draws(
        cls,
        process: str,
        vocabulary: str,
        hyperpriors: Hyperpriors,
        draws: list[GroupDraws],
        num_features: int,
    ) -> "AllDraws":
        num_draws = draws[0].mass.size
        lanes = [(index, draw) for index in range(len(draws)) for draw in range(num_draws)]
        parts = [lanes[start : start + _LANES] for start in range(0, len(lanes), _LANES)]
        sharing = Sharing.among(draws, VOCABULARIES[vocabulary], num_features)
        make = partial(_block, KERNELS[process].process, sharing, draws=draws)
        blocks = list(parallel_map(make, parts))
        return cls(process, vocabulary, hyperpriors, len(draws), num_draws, sharing, blocks)

    def log_likelihood(
        self, rows: sparse.csr_array, progress: Progress | None = None
    ) -> np.ndarray:
        """Rows × classes: the log of the mean score over draws. A column of any index may occur."""
        result = np.full((rows.shape[0], self.num_classes), -np.inf)
        done = 0
        for start in range(0, rows.shape[0], _ROWS_AT_ONCE):
            chunk = rows[start : start + _ROWS_AT_ONCE]
            for offset, classes, scores in self._score_chunk(chunk):
                place = slice(start + offset, start + offset + len(scores)), classes
                result[place] = np.logaddexp(result[place], scores)
                done += len(scores)
                if progress is not None:
                    progress(done, rows.shape[0] * len(self.blocks))
        return result - np.log(self.num_draws)

    def _score_chunk(self, rows: sparse.csr_array) -> Any:
        kernel, vocabulary = KERNELS[self.process], VOCABULARIES[self.vocabulary]
        size = _SMALL_BATCH if rows.shape[0] <= 2 * _SMALL_BATCH else _LARGE_BATCH
        columns, used = pd.factorize(rows.indices, sort=True)
        rows = sparse.csr_array((rows.data, columns, rows.indptr), (rows.shape[0], len(used)))
        starts = range(0, rows.shape[0], size)
        batches = list(parallel_map(lambda i: _batch(kernel, rows[i : i + size], size), starts))
        prior = np.array(self.hyperpriors.row)
        shares = self.sharing.shares(self.sharing.presence[self.sharing.places(used)])

        def score(task: tuple[_Block, np.ndarray]) -> tuple[int, np.ndarray, np.ndarray]:
            block, chosen = task
            classes, first_lanes, lane_classes = np.unique(block.classes, True, True)
            totals = _look_up(block, used, capacity(len(used), max(4096, 8 * size)))
            if self.sharing.unit:
                totals = totals + np.outer(pad(shares, len(totals)), block.mass)
            unseen = (totals[: len(used), first_lanes] == 0).astype(np.int32)
            table, measure, total_weight = jax.device_put((totals, *block[-2:]))
            parts = []
            for batch in (batches[index] for index in chosen):
                num_new = np.zeros((size, _LANES))
                by_lane = (batch.present @ unseen)[:, lane_classes]
                num_new[: len(by_lane), : len(lane_classes)] = by_lane
                row_data = (batch.totals, batch.sizes, batch.summary, num_new)
                scores, context = _begin(
                    kernel, vocabulary, *row_data, measure, total_weight, prior
                )
                for limit, slab in batch.slabs:
                    scores = _add(kernel.process, limit, scores, table, context, slab)
                parts.append(np.asarray(scores)[: batch.present.shape[0], : len(lane_classes)])
            lanes = np.concatenate(parts)
            if not np.isfinite(lanes).all():
                raise FloatingPointError(
                    "A score left the range of float64. Use firmer hyperpriors."
                )
            return starts[chosen[0]], classes, np.logaddexp.reduceat(lanes, first_lanes, axis=1)

        num_parts = min(len(batches), -(-4 * num_cores() // len(self.blocks)))
        parts = np.array_split(np.arange(len(batches)), num_parts)
        return parallel_map(score, [(block, part) for block in self.blocks for part in parts])


def _look_up(block: _Block, features: np.ndarray, length: int) -> np.ndarray:
    return block.totals.take(pad(places_among(block.features, features), length), axis=0)


def _batch(kernel: Kernel, rows: sparse.csr_array, size: int) -> _Batch:
    present = sparse.csr_array((np.ones(rows.nnz, np.int32), rows.indices, rows.indptr), rows.shape)
    indptr = pad(rows.indptr, size + 1, rows.nnz)
    rows = sparse.csr_array((rows.data, rows.indices, indptr), (size, rows.shape[1]))
    arrays = rows.sum(1).astype(float), np.diff(indptr).astype(float), kernel.summarise_rows(rows)
    tiers = slabs(rows, kernel.process.count_limits)
    if on_accelerator():
        # Every block reads them, so they cross to the device once.
        tiers = [(limit, jax.device_put(slab)) for limit, slab in tiers]
    return _Batch(present, *arrays, tiers)


@partial(jax.jit, static_argnums=(0, 1))
def _begin(
    kernel: Kernel,
    vocabulary: Vocabulary,
    row_totals: Array,
    row_sizes: Array,
    summary: Any,
    num_new: Array,
    measure: Measure,
    total_weight: Array,
    prior: Array,
) -> tuple[Array, tuple[Array, Array, Array]]:
    """Rows × lanes: all of each score but its non-zeros, and what their terms will need."""
    process, rate = kernel.process, measure.rate[:, 0]
    own = kernel.plug_in(row_totals, summary, total_weight, prior)
    exposure = process.exposure(own)
    scores = vocabulary.log_rest(process, measure, exposure.T, num_new.T).T
    scores += process.log_row_terms(row_totals[:, None], row_sizes[:, None], rate, own)
    return scores, (vocabulary.offset(measure.mass, measure.num_features)[:, 0], rate, exposure)


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def _add(
    process: Process,
    limit: int | None,
    scores: Array,
    table: Array,
    context: tuple[Array, Array, Array],
    slab: Slab,
) -> Array:
    offset, rate, exposure = context
    counts = slab.counts[..., None].astype(scores.dtype)
    totals = table.at[slab.columns].get(mode="clip").astype(scores.dtype)
    exposure = exposure.at[slab.rows].get(mode="clip")
    factor, exponent = feature_term(process, counts.clip(1), totals, offset, rate, exposure, limit)
    terms = log(jnp.where(counts > 0, factor, 1).prod(0))
    if isinstance(exponent, Array):
        terms += jnp.where(counts > 0, exponent, 0).sum(0)
    return scores.at[slab.rows].add(terms, mode="promise_in_bounds")
