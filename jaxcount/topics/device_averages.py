"""The blocked sampler's means over draws, which stay on the device. See `topics.averages`."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from jaxcount.counts.entries import row_indices_of
from jaxcount.counts.matching import indices_among, num_others
from jaxcount.counts.padding import bucket, pad, round_up
from jaxcount.runtime.devices import chunk_length
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.storage.checkpoints import named_arrays
from jaxcount.topics.averages import SLOTS_AT_ONCE, Sums, check_width, mean_topics, with_slots
from jaxcount.topics.corpus import Corpus, PaddedCorpus, Shapes, per_row
from jaxcount.topics.fitted_topics import Topics, widened
from jaxcount.topics.grouped_rules import GroupedRule
from jaxcount.topics.topic_prior import TopicParameters


class Snapshot(NamedTuple):
    """A draw, on the device. ``spare`` is the weight of all empty topics, whose own are 0."""

    parameters: TopicParameters
    topics: Array  # (tokens,)
    word_counts: Array  # (words, atoms)
    sizes: Array  # (atoms,)
    weights: Array  # (atoms,)
    spare: Array  # ()


class _Heldout(NamedTuple):
    """The row and word of each held-out non-zero, and the vocabulary with their words."""

    rows: Array  # (non-zeros,)
    words: Array  # (non-zeros,)
    num_words: Array  # ()


def _predict(by_row: Array, by_word: Array, spare: Array, heldout: _Heldout) -> Array:
    def chunk(part: tuple[Array, Array]) -> Array:
        return (by_row[part[0]] * by_word[part[1]]).sum(-1)

    size = chunk_length(len(heldout.rows), by_row.shape[1])
    old = lax.map(chunk, (heldout.rows.reshape(-1, size), heldout.words.reshape(-1, size)))
    return old.ravel() + spare[heldout.rows] / heldout.num_words


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _add(
    rule: GroupedRule,
    totals: Any,
    snapshot: Snapshot,
    layout: PaddedCorpus,
    heldout: _Heldout | None,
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
    latest = Sums._make((sizes > 0, sizes, weights, by_word, by_row))
    sums = jax.tree.map(lambda old, new: jnp.where(lives, old, 0) + new, sums, latest)
    return sums, now, exposures + exposure, probabilities


class DeviceAverages:
    def __init__(self, rule: GroupedRule, corpus: Corpus, heldout: sparse.csr_array | None) -> None:
        self.rule = rule
        self.corpus = corpus
        self.num_draws = 0
        self.heldout = None
        self.exposure: Any = per_row(np.zeros(len(corpus.lengths)))
        words = Shapes.of(corpus).words
        rows = len(self.exposure)
        self.present: Any = np.zeros((words, 0), bool), np.zeros((rows, 0), bool)
        self.sums = Sums.empty(words, rows)
        self.num_heldout = 0 if heldout is None else heldout.nnz
        self.probabilities: Any = None
        if heldout is not None:
            self.probabilities = np.zeros(bucket(heldout.nnz, 1024))
            entries = row_indices_of(heldout.indptr), indices_among(corpus.columns, heldout.indices)
            row, word = (pad(x.astype(np.int32), len(self.probabilities)) for x in entries)
            num_words = corpus.num_words + num_others(corpus.columns, heldout)
            self.heldout = jax.device_put(from_numpy(_Heldout)(row, word, np.float64(num_words)))

    @property
    def _totals(self) -> tuple[Any, ...]:
        return self.sums, self.present, self.exposure, self.probabilities

    def dump(self) -> dict[str, Any]:
        names = "words_present", "rows_present", "exposure", "probabilities"
        probabilities = np.zeros(0) if self.probabilities is None else self.probabilities
        others = map(np.asarray, (*self.present, self.exposure, probabilities))
        return (
            named_arrays(self.sums)
            | dict(zip(names, others, strict=True))
            | {"num_draws": self.num_draws}
        )

    def restore(self, dumped: dict[str, Any]) -> None:
        def fitted(name: str, like: Any) -> np.ndarray:
            return pad(dumped[name][: len(like)], len(like))

        self.sums = Sums.from_named(dumped, *map(len, self.present))
        self.present = tuple(map(fitted, ("words_present", "rows_present"), self.present))
        self.exposure = fitted("exposure", self.exposure)
        self.num_draws = dumped["num_draws"]
        if self.probabilities is not None:
            self.probabilities = fitted("probabilities", self.probabilities)

    def add(self, snapshot: Snapshot, layout: PaddedCorpus) -> None:
        sizes = np.asarray(snapshot.sizes)
        width = min(round_up(np.flatnonzero(sizes)[-1] + 1, SLOTS_AT_ONCE), len(sizes))
        if width > len(self.sums.ages):
            check_width(width, self.corpus)
            self.sums, self.present = jax.tree.map(
                lambda x: with_slots(np.asarray(x), width), (self.sums, self.present)
            )
        totals = jax.device_put(self._totals)
        totals = _add(self.rule, totals, snapshot, layout, self.heldout)
        self.sums, self.present, self.exposure, self.probabilities = totals
        self.num_draws += 1

    def mean_probabilities(self) -> np.ndarray:
        return np.asarray(self.probabilities)[: self.num_heldout] / self.num_draws

    def topics(self) -> Topics:
        sums, exposure = jax.device_get((self.sums, self.exposure))
        return mean_topics(self.rule, self.corpus, sums, exposure / self.num_draws)
