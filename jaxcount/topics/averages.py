"""Means over one chain's draws, in which topics are born and die.

A slot holds the same topic as in the draw before if it has kept a word and a row. Each topic is
averaged over its life so far. Held-out probabilities need no such matching.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxcount.counts.entries import row_indices_of
from jaxcount.counts.matching import indices_among, num_others
from jaxcount.counts.padding import pad, round_up
from jaxcount.storage.checkpoints import named_arrays
from jaxcount.topics.corpus import Corpus, check_capacity
from jaxcount.topics.fitted_topics import Topics, fit_exposure_line
from jaxcount.topics.grouped_rules import GroupedRule
from jaxcount.topics.loops.tokens import TopicCounts
from jaxcount.topics.loops.topic_sums import (
    HeldoutEntries,
    Means,
    add_draw,
    find_lasting,
    predict_heldout,
)
from jaxcount.topics.topic_prior import TopicParameters

SLOTS_AT_ONCE = 64
"""The sums widen by this many slots at a time."""

FEWER_TOPICS = "A larger smoothing gives fewer topics."
"""The advice when the topics need too much memory."""


class Sums(NamedTuple):
    """Sums over the draws in which each topic has existed, with slots along the last axis.

    The names of the fields are stored in checkpoints.
    """

    ages: np.ndarray  # (slots,): the number of draws summed
    sizes: np.ndarray  # (slots,): of the topic's tokens
    weights: np.ndarray  # (slots,): of its weight w
    by_word: np.ndarray  # (words + 1, slots): of φ. The last row is that of a word with no token.
    by_row: np.ndarray  # (rows, slots): of θ

    @classmethod
    def empty(cls, num_words: int, num_rows: int) -> "Sums":
        """Sums with no slots yet."""
        return cls(
            ages=np.zeros(0),
            sizes=np.zeros(0),
            weights=np.zeros(0),
            by_word=np.zeros((num_words + 1, 0), np.float32),
            by_row=np.zeros((num_rows, 0), np.float32),
        )

    @classmethod
    def from_named(cls, arrays: dict[str, np.ndarray], num_words: int, num_rows: int) -> "Sums":
        """The sums in a checkpoint, cut or padded to these numbers of words and rows."""
        known_words = with_length(arrays["by_word"][:-1], num_words)
        by_word = np.vstack([known_words, arrays["by_word"][-1:]])
        by_row = with_length(arrays["by_row"], num_rows)
        return cls(arrays["ages"], arrays["sizes"], arrays["weights"], by_word, by_row)

    @property
    def num_slots(self) -> int:
        return len(self.ages)


def with_length(array: np.ndarray, length: int) -> np.ndarray:
    """The array with its first axis cut or padded to this length."""
    return pad(array[:length], length)


def with_slots(array: np.ndarray, num_slots: int) -> np.ndarray:
    """The array with its last axis padded to this length."""
    padding = [(0, 0)] * (array.ndim - 1) + [(0, num_slots - array.shape[-1])]
    return np.pad(array, padding)


def mean_topics(rule: GroupedRule, corpus: Corpus, sums: Sums, exposures: np.ndarray) -> Topics:
    """The topics of the last draw, largest first. ``exposures`` are the rows' means over draws."""
    alive = np.flatnonzero(sums.ages)
    order = alive[np.argsort(-sums.sizes[alive] / sums.ages[alive], kind="stable")]

    def mean(summed: np.ndarray) -> np.ndarray:
        return summed.take(order, -1) / sums.ages[order]

    # On a device the sums are padded, and the first row of padding is that of a word with no token.
    by_word = mean(sums.by_word)[: corpus.num_words + 1]
    by_word /= by_word[:-1].sum(0)
    by_row = mean(sums.by_row)[: corpus.num_rows]
    by_row /= by_row.sum(1, keepdims=True)
    return Topics(
        process=rule.process.name,
        columns=corpus.columns,
        num_words=corpus.num_words,
        by_word=by_word,
        by_row=by_row,
        sizes=mean(sums.sizes),
        weights=mean(sums.weights),
        exposure_line=fit_exposure_line(corpus.lengths, exposures[: corpus.num_rows]),
    )


class _SortedHeldout(NamedTuple):
    """The held-out non-zeros, sorted by word for the loop."""

    entries: HeldoutEntries
    order: np.ndarray  # the index of each in the held-out matrix
    num_words: int  # those of training, and any that only the held-out matrix has

    @classmethod
    def of(cls, matrix: sparse.csr_array, corpus: Corpus) -> "_SortedHeldout":
        words = indices_among(corpus.columns, matrix.indices)
        order = np.argsort(words, kind="stable")
        word_indptr = np.searchsorted(words[order], np.arange(corpus.num_words + 2))
        rows = row_indices_of(matrix.indptr)[order].astype(np.uint32)
        num_words = corpus.num_words + num_others(corpus.columns, matrix)
        return cls(HeldoutEntries(word_indptr, rows), order, num_words)


class HostAverages:
    """The means over draws of the collapsed sampler, from its sparse counts.

    The smoothing's part of ``by_word`` is the same for every word, so only the last row holds it.
    """

    def __init__(self, rule: GroupedRule, corpus: Corpus, heldout: sparse.csr_array | None) -> None:
        self.rule = rule
        self.corpus = corpus
        self.heldout = None if heldout is None else _SortedHeldout.of(heldout, corpus)
        self.num_draws = 0
        self.last_topics = np.zeros(0, np.uint32)  # each token's topic in the last draw
        # These three are summed over the draws.
        self.sums = Sums.empty(corpus.num_words, corpus.num_rows)
        self.exposure = np.zeros(corpus.num_rows)
        self.probabilities = np.zeros(0 if heldout is None else heldout.nnz)

    def add(self, counts: TopicCounts, totals: np.ndarray, parameters: TopicParameters) -> None:
        """Add one draw. ``totals`` are those of `GroupedRule`, for the slots in use."""
        corpus = self.corpus
        if len(totals) > self.sums.num_slots:
            num_slots = round_up(len(totals), SLOTS_AT_ONCE)
            check_capacity(num_slots, corpus.cells_per_topic, FEWER_TOPICS)
            self.sums = Sums._make(with_slots(summed, num_slots) for summed in self.sums)
        if self.num_draws:
            self._forget_dead_topics(counts.topics)
        self.last_topics = counts.topics.copy()

        sums = self.sums
        smoothing = parameters.smoothing
        sizes = pad(counts.sizes[: len(totals)], sums.num_slots)
        weights = self.rule.mean_weight(pad(totals, sums.num_slots), parameters.rate)
        means = Means(
            scales=self.rule.scale(weights) * np.ones(sums.num_slots),
            weights=weights,
            unused_weight=parameters.mass / parameters.rate,
            row_scales=self.rule.row_scales(parameters.exposure),
            smoothing=smoothing,
            per_token=(sizes > 0) / (corpus.num_words * smoothing + sizes),
        )

        normalisers = np.full(corpus.num_rows, weights.sum() + means.unused_weight)
        add_draw(corpus.tokens, counts, means, sums.by_word, sums.by_row, normalisers)
        sums.ages[:] += sizes > 0
        sums.sizes[:] += sizes
        sums.weights[:] += weights
        sums.by_word[-1] += smoothing * means.per_token
        self.exposure += parameters.exposure
        self.num_draws += 1

        heldout = self.heldout
        if heldout is not None:
            # Held-out words that training lacks widen the vocabulary.
            wider_means = means._replace(
                per_token=1 / (heldout.num_words * smoothing + sizes),
                unused_weight=means.unused_weight / heldout.num_words,
            )
            odds = np.empty(len(heldout.order))
            word_counts = np.zeros(sums.num_slots)
            predict_heldout(corpus.tokens, counts, wider_means, heldout.entries, word_counts, odds)
            self.probabilities[heldout.order] += odds / normalisers[heldout.entries.rows]

    def _forget_dead_topics(self, topics: np.ndarray) -> None:
        """Clear each slot that has kept no word, or no row, since the last draw."""
        corpus = self.corpus
        num_slots = self.sums.num_slots

        def lasting(indptr: np.ndarray, before: np.ndarray, now: np.ndarray) -> np.ndarray:
            lasts = np.zeros(num_slots, bool)
            find_lasting(indptr, before, now, np.zeros(num_slots, int), lasts)
            return lasts

        kept_a_word = lasting(corpus.tokens.word_indptr, self.last_topics, topics)
        kept_a_row = lasting(
            corpus.row_indptr, corpus.in_row_order(self.last_topics), corpus.in_row_order(topics)
        )
        dead = np.flatnonzero(~(kept_a_word & kept_a_row) & (self.sums.ages > 0))
        for summed in self.sums:
            summed[..., dead] = 0

    def mean_probabilities(self) -> np.ndarray:
        return self.probabilities / self.num_draws

    def topics(self) -> Topics:
        by_word = self.sums.by_word.copy()
        by_word[:-1] += by_word[-1]  # Every word gets the smoothing's part.
        sums = self.sums._replace(by_word=by_word)
        return mean_topics(self.rule, self.corpus, sums, self.exposure / self.num_draws)

    def dump(self) -> dict[str, Any]:
        return {
            **named_arrays(self.sums),
            "exposure": self.exposure,
            "probabilities": self.probabilities,
            "num_draws": self.num_draws,
        }

    def restore(self, dumped: dict[str, Any], topics: np.ndarray) -> None:
        """Go back to dumped sums. ``topics`` are those of the last draw, in order of word."""
        corpus = self.corpus
        self.sums = Sums.from_named(dumped, corpus.num_words, corpus.num_rows)
        self.exposure = dumped["exposure"][: corpus.num_rows]
        self.num_draws = dumped["num_draws"]
        self.probabilities = dumped["probabilities"][: len(self.probabilities)]
        self.last_topics = topics.copy()
