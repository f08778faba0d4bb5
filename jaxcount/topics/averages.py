"""Means over one chain's draws, in which topics are born and die."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from jaxcount.counts.entries import owners_of
from jaxcount.counts.matching import places_among
from jaxcount.counts.padding import bucket, pad, round_up
from jaxcount.numerics.execution import chunk_length
from jaxcount.partitions.rules import Rule
from jaxcount.partitions.seating import LANES
from jaxcount.storage.checkpoints import leaves_of, refilled
from jaxcount.topics.corpus import Corpus, Layout, check_room
from jaxcount.topics.fitted import Topics, widened
from jaxcount.topics.sampler import Snapshot


class _Sums(NamedTuple):
    """Over each topic's life so far, with slots along the last axis."""

    ages: Any
    sizes: Any
    weights: Any
    by_word: Any
    by_row: Any


class _Heldout(NamedTuple):
    """The row and word of each held-out non-zero, and the width of their matrix."""

    rows: Any
    words: Any
    num_words: Any


def _predict(by_row: Array, by_word: Array, spare: Array, heldout: _Heldout) -> Array:
    def chunk(part: tuple[Array, Array]) -> Array:
        return (by_row[part[0]] * by_word[part[1]]).sum(-1)

    size = chunk_length(len(heldout.rows), by_row.shape[1])
    old = lax.map(chunk, (heldout.rows.reshape(-1, size), heldout.words.reshape(-1, size)))
    return old.ravel() + spare[heldout.rows] / heldout.num_words


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _add(
    rule: Rule, totals: Any, snapshot: Snapshot, layout: Layout, heldout: _Heldout | None
) -> Any:
    sums, present, exposures, probabilities = totals
    _, _, exposure, smoothing = snapshot.parameters
    word_counts, sizes, weights = (
        x[..., : len(sums.ages)] for x in (snapshot.word_counts, snapshot.sizes, snapshot.weights)
    )
    row_counts = layout.tally(layout.rows, snapshot.topics, sums.by_row.shape)
    by_word = jnp.pad(word_counts, [(0, 1), (0, 0)]) + jnp.float32(smoothing)
    by_word /= jnp.float32(layout.num_words * smoothing + sizes)
    by_row = rule.odds(row_counts, exposure[:, None], weights)
    spare = rule.odds(0, exposure, snapshot.spare)
    scale = jnp.where(exposure > 0, by_row.sum(1) + spare, 1)
    by_row = jnp.float32(by_row / scale[:, None])
    if heldout is not None:
        wider = widened(by_word, jnp.float32(heldout.num_words - layout.num_words))
        probabilities += _predict(by_row, wider, spare / scale, heldout)

    now = word_counts > 0, row_counts > 0
    lives = (present[0] & now[0]).any(0) & (present[1] & now[1]).any(0)
    latest = _Sums(sizes > 0, sizes, weights, by_word, by_row)
    sums = jax.tree.map(lambda old, new: jnp.where(lives, old, 0) + new, sums, latest)
    return sums, now, exposures + exposure, probabilities


class Averages:
    """A slot holds the same topic as in the draw before if it has kept a word and a row.

    Each topic is averaged over its life so far. Held-out probabilities need no such matching.
    The sums stay on the device.
    """

    def __init__(self, rule: Rule, corpus: Corpus, heldout: sparse.csr_array | None) -> None:
        self.rule, self.corpus, self.num_draws, self.heldout = rule, corpus, 0, None
        self.exposure: Any = corpus.per_row(np.zeros(len(corpus.lengths)))
        words, rows = corpus.shapes.words, len(self.exposure)
        self.present: Any = np.zeros((words, 0), bool), np.zeros((rows, 0), bool)
        tables = (np.zeros((length, 0), np.float32) for length in (words + 1, rows))
        self.sums = _Sums(*np.zeros((3, 0)), *tables)
        self.probabilities: Any = None
        if heldout is not None:
            self.probabilities = np.zeros(bucket(heldout.nnz, 1024))
            entries = owners_of(heldout.indptr), places_among(corpus.columns, heldout.indices)
            row, word = (pad(x.astype(np.int32), len(self.probabilities)) for x in entries)
            self.heldout = jax.device_put(_Heldout(row, word, np.float64(heldout.shape[1])))

    @property
    def _totals(self) -> tuple[Any, ...]:
        return self.sums, self.present, self.exposure, self.probabilities

    def dump(self) -> Any:
        return [leaves_of(self._totals), self.num_draws]

    def restore(self, dumped: Any) -> None:
        self.sums, self.present, self.exposure, self.probabilities = refilled(
            self._totals, dumped[0]
        )
        self.num_draws = dumped[1]

    def add(self, snapshot: Snapshot, layout: Layout) -> None:
        sizes = np.asarray(snapshot.sizes)
        width = min(round_up(np.flatnonzero(sizes)[-1] + 1, LANES), len(sizes))
        if width > len(self.sums.ages):
            check_room(width, self.corpus.size, "A larger smoothing gives fewer topics.")
            self.sums, self.present = jax.tree.map(
                lambda x: np.ascontiguousarray(pad(np.asarray(x).T, width).T),
                (self.sums, self.present),
            )
        totals = jax.device_put(self._totals)
        totals = _add(self.rule, totals, snapshot, layout, self.heldout)
        self.sums, self.present, self.exposure, self.probabilities = totals
        self.num_draws += 1

    def mean_probabilities(self) -> np.ndarray:
        """Of the held-out non-zeros, and some padding."""
        return np.asarray(self.probabilities) / self.num_draws

    def topics(self) -> Topics:
        """Those of the last draw."""
        corpus, (ages, *sums) = self.corpus, jax.device_get(self.sums)
        order = np.flatnonzero(ages)
        order = order[np.argsort(-sums[0][order] / ages[order], kind="stable")]
        sizes, weights, by_word, by_row = (part.take(order, -1) / ages[order] for part in sums)
        num_rows = len(corpus.lengths)
        by_word, by_row = by_word[: len(corpus.columns) + 1], by_row[:num_rows]
        by_word /= by_word[:-1].sum(0) + (corpus.num_words - len(corpus.columns)) * by_word[-1]
        by_row /= by_row.sum(1, keepdims=True)
        line = _line(corpus.lengths, np.asarray(self.exposure)[:num_rows] / self.num_draws)
        name = self.rule.process.name
        return Topics(name, corpus.columns, corpus.num_words, by_word, by_row, sizes, weights, line)


def _line(lengths: np.ndarray, exposures: np.ndarray) -> tuple[float, float]:
    x, y = np.log(lengths[lengths > 0]), np.log(exposures[lengths > 0])
    # Rows of nearly one length say little about the slope, which then stays near 0.
    slope = np.clip((x - x.mean()) @ y / (len(x) * x.var() + 1), 0, 1)
    return float(slope), float(y.mean() - slope * x.mean())
