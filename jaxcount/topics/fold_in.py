"""The topic proportions of new rows, with the topics held fixed.

Each token gets the probabilities that a Gibbs step would give it if the other tokens' probabilities
were counts (CVB0; Asuncion et al., 2009). The result is not random, and rows do not affect each
other.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxcount.counts.entries import row_indices_of
from jaxcount.counts.matching import indices_among
from jaxcount.counts.padding import round_up
from jaxcount.runtime.threads import parallel_map
from jaxcount.runtime.vectors import WIDTH
from jaxcount.topics.averages import with_slots
from jaxcount.topics.corpus import runs_of
from jaxcount.topics.fitted_topics import Topics
from jaxcount.topics.grouped_rules import grouped_rule
from jaxcount.topics.loops.topic_sums import NewRows, expected_counts

_CELLS_PER_TASK = 2**20


def known_words(topics: Topics, matrix: sparse.csr_array) -> sparse.csr_array:
    """The counts of the training words alone, as rows × words."""
    num_words = len(topics.columns)
    words = indices_among(topics.columns, matrix.indices)
    is_known = words < num_words
    coordinates = (row_indices_of(matrix.indptr)[is_known], words[is_known])
    return sparse.csr_array((matrix.data[is_known], coordinates), (matrix.shape[0], num_words))


class FoldedRows(NamedTuple):
    """Both are rows × topics."""

    proportions: np.ndarray
    counts: np.ndarray  # the expected tokens of the words that training saw

    def whole_counts(self, totals: np.ndarray) -> np.ndarray:
        """Whole numbers with these row totals. Tokens beyond ``counts`` follow the proportions."""
        others = np.maximum(totals - self.counts.sum(1), 0)
        ends = np.cumsum(self.counts + others[:, None] * self.proportions, 1)
        # Rounding the running sums moves no count by a whole token, and keeps each total.
        ends *= (totals / np.maximum(ends[:, -1], np.finfo(float).tiny))[:, None]
        return np.diff(np.rint(ends).astype(np.int64), prepend=0)


def fold_in(topics: Topics, matrix: sparse.csr_array) -> FoldedRows:
    """Each row's topics. A word that training never saw is left out."""
    rule = grouped_rule(topics.process)
    known = known_words(topics, matrix)
    num_topics = len(topics.sizes)
    width = round_up(num_topics, WIDTH)
    exposures = topics.exposures(known.sum(1))[:, None]

    # The loop gets only the words that occur. Each one's odds are scaled to suit float32.
    used_words, words = np.unique(known.indices, return_inverse=True)
    word_odds = topics.by_word[used_words] * rule.scale(topics.weights)
    by_word = with_slots((word_odds / word_odds.max(1, keepdims=True)).astype(np.float32), width)
    words = words.astype(np.uint32)
    counts = known.data.astype(float)
    pseudocounts, expected = np.zeros((2, matrix.shape[0], width))
    pseudocounts[:, :num_topics] = rule.pseudocount(exposures, topics.weights)

    def fill_expected(run: range) -> None:
        rows = slice(run.start, run.stop)
        indptr = known.indptr[rows.start : rows.stop + 1].astype(np.int64)
        shares = np.empty((np.diff(indptr).max(initial=0), width), np.float32)
        new_rows = NewRows(indptr, words, counts, pseudocounts[rows])
        expected_counts(new_rows, by_word, shares, np.empty((2, width)), expected[rows])

    # Each entry, and each row, costs as much as the width.
    list(parallel_map(fill_expected, runs_of((np.diff(known.indptr) + 1) * width, _CELLS_PER_TASK)))
    expected = expected[:, :num_topics]
    odds = rule.odds(expected, exposures, topics.weights)
    return FoldedRows(odds / odds.sum(1, keepdims=True), expected)
