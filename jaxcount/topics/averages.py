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
from jaxcount.topics.corpus import Corpus, check_room
from jaxcount.topics.fitted_topics import Topics
from jaxcount.topics.grouped_rules import GroupedRule
from jaxcount.topics.loops.tokens import TopicCounts
from jaxcount.topics.loops.topic_sums import Means, add_draw, find_lasting, predict_heldout
from jaxcount.topics.topic_prior import TopicParameters

SLOTS_AT_ONCE = 64
"""The sums widen by this many slots at a time."""


class Sums(NamedTuple):
    """Sums over the draws in which each topic has existed, with slots along the last axis.

    The last row of ``by_word`` is that of a word with no token.
    """

    ages: np.ndarray  # (slots,): the number of draws summed
    sizes: np.ndarray  # (slots,)
    weights: np.ndarray  # (slots,)
    by_word: np.ndarray  # (words + 1, slots)
    by_row: np.ndarray  # (rows, slots)

    @classmethod
    def empty(cls, num_words: int, num_rows: int) -> "Sums":
        tables = (np.zeros((length, 0), np.float32) for length in (num_words + 1, num_rows))
        return cls(*np.zeros((3, 0)), *tables)  # type: ignore[call-arg]

    @classmethod
    def from_named(cls, arrays: dict[str, np.ndarray], num_words: int, num_rows: int) -> "Sums":
        """The sums in a checkpoint, cut or padded to this number of rows."""
        by_word = np.vstack(
            [pad(arrays["by_word"][:-1][:num_words], num_words), arrays["by_word"][-1:]]
        )
        by_row = pad(arrays["by_row"][:num_rows], num_rows)
        return cls(arrays["ages"], arrays["sizes"], arrays["weights"], by_word, by_row)


def with_slots(array: Any, width: int) -> np.ndarray:
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, width - array.shape[-1])])


def check_width(width: int, corpus: Corpus) -> None:
    check_room(width, corpus.size, "A larger smoothing gives fewer topics.")


def mean_topics(rule: GroupedRule, corpus: Corpus, sums: Sums, exposures: np.ndarray) -> Topics:
    """The topics of the last draw. ``exposures`` are the rows' means."""
    order = np.flatnonzero(sums.ages)
    order = order[np.argsort(-sums.sizes[order] / sums.ages[order], kind="stable")]
    sizes, weights, by_word, by_row = (part.take(order, -1) / sums.ages[order] for part in sums[1:])
    num_rows = len(corpus.lengths)
    by_word = by_word[: len(corpus.columns) + 1]
    by_row = by_row[:num_rows]
    by_word /= by_word[:-1].sum(0)
    by_row /= by_row.sum(1, keepdims=True)
    line = _line(corpus.lengths, exposures[:num_rows])
    name = rule.process.name
    return Topics(name, corpus.columns, corpus.num_words, by_word, by_row, sizes, weights, line)


def _line(lengths: np.ndarray, exposures: np.ndarray) -> tuple[float, float]:
    x = np.log(lengths[lengths > 0])
    y = np.log(exposures[lengths > 0])
    # Rows of nearly one length say little about the slope, which then stays near 0.
    slope = np.clip((x - x.mean()) @ y / (len(x) * x.var() + 1), 0, 1)
    return float(slope), float(y.mean() - slope * x.mean())


class HostAverages:
    """The means over draws of the collapsed sampler, from its sparse counts.

    The smoothing's part of ``by_word`` is the same for every word, so only the last row holds it.
    """

    def __init__(self, rule: GroupedRule, corpus: Corpus, heldout: sparse.csr_array | None) -> None:
        self.rule = rule
        self.corpus = corpus
        self.heldout = heldout
        self.num_draws = 0
        self.sums = Sums.empty(len(corpus.columns), len(corpus.lengths))
        self.exposure = np.zeros(len(corpus.lengths))
        self.before = np.zeros(0, np.uint32)
        self.probabilities = np.zeros(0 if heldout is None else heldout.nnz)
        if heldout is not None:
            words = indices_among(corpus.columns, heldout.indices)
            self.num_words = corpus.num_words + num_others(corpus.columns, heldout)
            self.order = np.argsort(words, kind="stable")
            self.edges = np.searchsorted(words[self.order], np.arange(len(corpus.columns) + 2))
            self.rows = row_indices_of(heldout.indptr)[self.order].astype(np.uint32)

    def _forget_the_dead(self, topics: np.ndarray) -> None:
        corpus = self.corpus
        width = len(self.sums.ages)
        lasting = np.zeros((2, width), bool)
        if self.num_draws:
            by_word = corpus.tokens.word_edges, self.before, topics
            by_row = corpus.edges, *map(corpus.in_row_order, by_word[1:])
            for given, out in zip((by_word, by_row), lasting, strict=True):
                find_lasting(*given, np.zeros(width, int), out)
        dead = np.flatnonzero(~lasting.all(0) & (self.sums.ages > 0))
        for part in self.sums:
            part[..., dead] = 0
        self.before = topics.copy()

    def add(self, counts: TopicCounts, totals: np.ndarray, parameters: TopicParameters) -> None:
        rule = self.rule
        corpus = self.corpus
        smoothing = parameters.smoothing
        if len(totals) > len(self.sums.ages):
            width = round_up(len(totals), SLOTS_AT_ONCE)
            check_width(width, corpus)
            self.sums = Sums(*(with_slots(part, width) for part in self.sums))
        self._forget_the_dead(counts.topics)
        sums = self.sums
        width = len(self.sums.ages)
        sizes = pad(counts.sizes[: len(totals)], width)
        weights = pad(totals, width)
        weights = rule.mean_weight(weights, parameters.rate)
        means = Means(
            scales=rule.scale(weights) * np.ones(width),
            weights=weights,
            spare=parameters.mass / parameters.rate,
            row_scales=rule.row_scales(parameters.exposure),
            smoothing=smoothing,
            per_token=(sizes > 0) / (corpus.num_words * smoothing + sizes),
        )
        normalisers = np.full(len(corpus.lengths), weights.sum() + means.spare)
        add_draw(corpus.tokens, counts, means, sums.by_word, sums.by_row, normalisers)
        latest = sizes > 0, sizes, weights, smoothing * means.per_token
        for part, new in zip((*sums[:3], sums.by_word[-1]), latest, strict=True):
            part += new
        self.exposure += parameters.exposure
        self.num_draws += 1
        if self.heldout is not None:
            num_words = self.num_words
            found = np.empty(self.heldout.nnz)
            per_token = 1 / (num_words * smoothing + sizes)
            means = means._replace(per_token=per_token, spare=means.spare / num_words)
            predict_heldout(
                corpus.tokens, counts, means, self.edges, self.rows, np.zeros(width), found
            )
            self.probabilities[self.order] += found / normalisers[self.rows]

    def mean_probabilities(self) -> np.ndarray:
        return self.probabilities / self.num_draws

    def topics(self) -> Topics:
        by_word = self.sums.by_word.copy()
        by_word[:-1] += by_word[-1]
        sums = self.sums._replace(by_word=by_word)
        return mean_topics(self.rule, self.corpus, sums, self.exposure / self.num_draws)

    def dump(self) -> dict[str, Any]:
        others = {"exposure": self.exposure, "probabilities": self.probabilities}
        return named_arrays(self.sums) | others | {"num_draws": self.num_draws}

    def restore(self, dumped: dict[str, Any], topics: np.ndarray) -> None:
        """Go back to dumped sums.

        ``topics`` are those of the last draw, in order of word.
        """
        num_words = len(self.corpus.columns)
        num_rows = len(self.corpus.lengths)
        self.sums = Sums.from_named(dumped, num_words, num_rows)
        self.exposure = dumped["exposure"][:num_rows]
        self.num_draws = dumped["num_draws"]
        self.probabilities = dumped["probabilities"][: len(self.probabilities)]
        self.before = topics.copy()
