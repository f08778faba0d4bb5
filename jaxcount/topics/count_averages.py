"""Means over the draws of the threaded sampler, from its dense counts. See `topics.averages`."""

from typing import Any

import numpy as np
from scipy import sparse

from jaxcount.counts.matching import num_others
from jaxcount.storage.checkpoints import named_arrays
from jaxcount.topics.assignments import Tally
from jaxcount.topics.averages import Sums, mean_topics, with_slots
from jaxcount.topics.corpus import Corpus
from jaxcount.topics.fitted_topics import Topics, entry_probabilities, widened
from jaxcount.topics.grouped_rules import GroupedRule


class CountAverages:
    def __init__(self, rule: GroupedRule, corpus: Corpus, heldout: sparse.csr_array | None) -> None:
        self.rule = rule
        self.corpus = corpus
        self.heldout = heldout
        self.num_draws = 0
        self.last_cells: list[np.ndarray] = []  # the rows and the words that each atom last had
        # These three are summed over the draws.
        self.sums = Sums.empty(corpus.num_words, corpus.num_rows)
        self.exposure = np.zeros(corpus.num_rows)
        self.probabilities = np.zeros(0 if heldout is None else heldout.nnz)

    def add(self, draw: Tally, totals: np.ndarray) -> None:
        """Add one draw. ``totals`` are those of `GroupedRule`."""
        corpus = self.corpus
        if draw.num_atoms > self.sums.num_slots:
            self.sums = Sums._make(with_slots(summed, draw.num_atoms) for summed in self.sums)
        self._forget_dead_topics(draw)

        # These are the means of the weights, θ and φ, given the counts.
        mass, _, exposure, smoothing = draw.parameters
        weights = self.rule.mean_weight(totals + mass / draw.num_atoms, draw.parameters.rate)
        by_row = self.rule.odds(draw.row_counts, exposure[:, None], weights)
        by_row /= by_row.sum(1, keepdims=True)
        sizes = draw.row_counts.sum(0)
        by_word = np.full((corpus.num_words + 1, draw.num_atoms), smoothing)
        by_word[:-1] += draw.word_counts
        by_word /= corpus.num_words * smoothing + sizes

        values = Sums(np.ones(len(sizes)), sizes, weights, by_word, by_row)
        for summed, value in zip(self.sums, values, strict=True):
            np.add(summed, value, out=summed, where=sizes > 0, casting="same_kind")
        self.exposure += exposure
        self.num_draws += 1
        if self.heldout is not None:
            # Held-out words that training lacks widen the vocabulary.
            by_word = widened(by_word, num_others(corpus.columns, self.heldout))
            self.probabilities += entry_probabilities(by_row, by_word, corpus.columns, self.heldout)

    def _forget_dead_topics(self, draw: Tally) -> None:
        """Clear each slot that has kept no row, or no word, since the last draw."""
        cells = [draw.row_counts > 0, draw.word_counts > 0]
        for before, now in zip(self.last_cells, cells, strict=False):
            dead = np.flatnonzero(~(with_slots(before, draw.num_atoms) & now).any(0))
            for summed in self.sums:
                summed[..., dead] = 0
        self.last_cells = cells

    def mean_probabilities(self) -> np.ndarray:
        return self.probabilities / self.num_draws

    def topics(self) -> Topics:
        return mean_topics(self.rule, self.corpus, self.sums, self.exposure / self.num_draws)

    def dump(self) -> dict[str, Any]:
        return {
            **named_arrays(self.sums),
            "exposure": self.exposure,
            "probabilities": self.probabilities,
            "num_draws": self.num_draws,
        }

    def restore(self, dumped: dict[str, Any], last_draw: Tally) -> None:
        self.sums = Sums.from_named(dumped, self.corpus.num_words, self.corpus.num_rows)
        self.exposure = dumped["exposure"]
        self.probabilities = dumped["probabilities"]
        self.num_draws = dumped["num_draws"]
        self.last_cells = [last_draw.row_counts > 0, last_draw.word_counts > 0]
