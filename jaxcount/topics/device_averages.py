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
from jaxcount.counts.padding import round_up
from jaxcount.runtime.devices import chunk_length
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.storage.checkpoints import named_arrays
from jaxcount.topics.averages import (
    FEWER_TOPICS,
    SLOTS_AT_ONCE,
    Sums,
    mean_topics,
    with_length,
    with_slots,
)
from jaxcount.topics.corpus import (
    Corpus,
    PaddedCorpus,
    Shapes,
    check_capacity,
    pad_rows,
    pad_tokens,
)
from jaxcount.topics.fitted_topics import Topics, widened
from jaxcount.topics.grouped_rules import GroupedRule
from jaxcount.topics.topic_prior import TopicParameters


class Snapshot(NamedTuple):
    """A draw, on the device."""

    parameters: TopicParameters
    topics: Array  # (tokens,)
    word_counts: Array  # (words, atoms)
    sizes: Array  # (atoms,)
    weights: Array  # (atoms,): 0 for an atom with no token
    unused_weight: Array  # (): the total weight of those atoms


class _Heldout(NamedTuple):
    """The row and word of each held-out non-zero, padded."""

    rows: Array  # (non-zeros,)
    words: Array  # (non-zeros,)
    num_words: Array  # (): those of training, and any that only the held-out matrix has

    @classmethod
    def of(cls, matrix: sparse.csr_array, corpus: Corpus) -> "_Heldout":
        return from_numpy(cls)(
            rows=pad_tokens(row_indices_of(matrix.indptr)),
            words=pad_tokens(indices_among(corpus.columns, matrix.indices)),
            num_words=np.float64(corpus.num_words + num_others(corpus.columns, matrix)),
        )


class _Running(NamedTuple):
    """All that is carried from draw to draw. The names of the fields are stored in checkpoints."""

    sums: Sums
    words_present: Array  # (words, slots): whether the pair had a token in the last draw
    rows_present: Array  # (rows, slots): the same
    exposure: Array  # (rows,): summed over the draws
    probabilities: Array  # (held-out non-zeros,): summed over the draws


def _predict(by_row: Array, by_word: Array, new_share: Array, heldout: _Heldout) -> Array:
    """Each held-out entry's probability. A row gives ``new_share`` to topics that have no token."""

    def predict_chunk(entries: tuple[Array, Array]) -> Array:
        rows, words = entries
        return (by_row[rows] * by_word[words]).sum(-1)

    length = chunk_length(len(heldout.rows), by_row.shape[1])
    chunks = (heldout.rows.reshape(-1, length), heldout.words.reshape(-1, length))
    from_old_topics = lax.map(predict_chunk, chunks).ravel()
    return from_old_topics + new_share[heldout.rows] / heldout.num_words


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _add(
    rule: GroupedRule,
    running: _Running,
    snapshot: Snapshot,
    data: PaddedCorpus,
    heldout: _Heldout | None,
) -> _Running:
    """The running sums with one more draw."""
    sums = running.sums
    exposure = snapshot.parameters.exposure
    smoothing = snapshot.parameters.smoothing
    # No atom after the slots of the sums has a token.
    word_counts = snapshot.word_counts[..., : sums.num_slots]
    sizes = snapshot.sizes[..., : sums.num_slots]
    weights = snapshot.weights[..., : sums.num_slots]
    row_counts = data.tally(data.rows, snapshot.topics, sums.by_row.shape)

    # These are the conditional means of φ and θ. A row of padding has an exposure of 0.
    by_word = jnp.pad(word_counts, [(0, 1), (0, 0)]) + jnp.float32(smoothing)
    by_word /= jnp.float32(data.num_words * smoothing + sizes)
    odds = rule.odds(row_counts, exposure[:, None], weights)
    new_odds = rule.odds(0, exposure, snapshot.unused_weight)
    total_odds = jnp.where(exposure > 0, odds.sum(1) + new_odds, 1)
    by_row = jnp.float32(odds / total_odds[:, None])

    probabilities = running.probabilities
    if heldout is not None:
        wider = widened(by_word, jnp.float32(heldout.num_words - data.num_words))
        probabilities += _predict(by_row, wider, new_odds / total_odds, heldout)

    # The sums of a slot start again unless it has kept a word and a row.
    words_present = word_counts > 0
    rows_present = row_counts > 0
    kept_a_word = (running.words_present & words_present).any(0)
    kept_a_row = (running.rows_present & rows_present).any(0)
    lasts = kept_a_word & kept_a_row
    latest = Sums._make((sizes > 0, sizes, weights, by_word, by_row))
    sums = jax.tree.map(lambda old, new: jnp.where(lasts, old, 0) + new, sums, latest)
    return _Running(sums, words_present, rows_present, running.exposure + exposure, probabilities)


class DeviceAverages:
    """The means over draws of the blocked sampler. It has the methods of `HostAverages`."""

    def __init__(self, rule: GroupedRule, corpus: Corpus, heldout: sparse.csr_array | None) -> None:
        self.rule = rule
        self.corpus = corpus
        self.num_draws = 0
        self.num_heldout = 0
        self.heldout: _Heldout | None = None
        probabilities = np.zeros(0)
        if heldout is not None:
            padded = _Heldout.of(heldout, corpus)
            self.num_heldout = heldout.nnz
            self.heldout = jax.device_put(padded)
            probabilities = np.zeros(len(padded.rows))

        exposure = pad_rows(np.zeros(corpus.num_rows))
        num_words = Shapes.of(corpus).num_words
        self.running = from_numpy(_Running)(
            sums=Sums.empty(num_words, len(exposure)),
            words_present=np.zeros((num_words, 0), bool),
            rows_present=np.zeros((len(exposure), 0), bool),
            exposure=exposure,
            probabilities=probabilities,
        )

    def add(self, snapshot: Snapshot, data: PaddedCorpus) -> None:
        sizes = np.asarray(snapshot.sizes)
        last_used = np.flatnonzero(sizes)[-1]
        num_slots = min(round_up(last_used + 1, SLOTS_AT_ONCE), len(sizes))
        if num_slots > self.running.sums.num_slots:
            self._widen(num_slots)
        self.running = _add(self.rule, jax.device_put(self.running), snapshot, data, self.heldout)
        self.num_draws += 1

    def _widen(self, num_slots: int) -> None:
        check_capacity(num_slots, self.corpus.cells_per_topic, FEWER_TOPICS)
        running = jax.device_get(self.running)
        self.running = running._replace(
            sums=Sums._make(with_slots(summed, num_slots) for summed in running.sums),
            words_present=with_slots(running.words_present, num_slots),
            rows_present=with_slots(running.rows_present, num_slots),
        )

    def mean_probabilities(self) -> np.ndarray:
        return np.asarray(self.running.probabilities)[: self.num_heldout] / self.num_draws

    def topics(self) -> Topics:
        sums, exposure = jax.device_get((self.running.sums, self.running.exposure))
        return mean_topics(self.rule, self.corpus, sums, exposure / self.num_draws)

    def dump(self) -> dict[str, Any]:
        return named_arrays(self.running) | {"num_draws": self.num_draws}

    def restore(self, dumped: dict[str, Any]) -> None:
        """Go back to dumped sums, whose padding may differ from the present one."""
        num_words = len(self.running.words_present)
        num_rows = len(self.running.rows_present)
        self.running = from_numpy(_Running)(
            sums=Sums.from_named(dumped, num_words, num_rows),
            words_present=with_length(dumped["words_present"], num_words),
            rows_present=with_length(dumped["rows_present"], num_rows),
            exposure=with_length(dumped["exposure"], num_rows),
            probabilities=with_length(dumped["probabilities"], len(self.running.probabilities)),
        )
        self.num_draws = dumped["num_draws"]
