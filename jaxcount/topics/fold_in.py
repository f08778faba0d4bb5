"""The topic proportions of new rows, with the topics held fixed.

Each token gets the probabilities that a Gibbs step would give it if the others' were counts
(CVB0; Asuncion et al., 2009). The result is not random, and rows do not affect each other.
"""

from itertools import pairwise

import numpy as np
from scipy import sparse

from jaxcount.counts.entries import row_indices_of
from jaxcount.counts.matching import indices_among
from jaxcount.counts.padding import round_up
from jaxcount.runtime.threads import parallel_map
from jaxcount.runtime.vectors import WIDTH
from jaxcount.topics.averages import with_slots
from jaxcount.topics.fitted_topics import Topics
from jaxcount.topics.grouped_rules import grouped_rule
from jaxcount.topics.loops.topic_sums import expected_counts

_CELLS_AT_ONCE = 2**20


def known_words(topics: Topics, matrix: sparse.csr_array) -> sparse.csr_array:
    """The counts of the training words, numbered by their places among them."""
    words = indices_among(topics.columns, matrix.indices)
    seen = words < len(topics.columns)
    entries = matrix.data[seen], (row_indices_of(matrix.indptr)[seen], words[seen])
    return sparse.csr_array(entries, (matrix.shape[0], len(topics.columns)))


def fold_in(topics: Topics, matrix: sparse.csr_array) -> np.ndarray:
    """Rows × topics. A word that training never saw is left out."""
    rule = grouped_rule(topics.process)
    known = known_words(topics, matrix)
    size = len(topics.sizes)
    exposures = topics.exposures(known.sum(1))[:, None]
    width = round_up(size, WIDTH)
    used, words = np.unique(known.indices, return_inverse=True)
    odds = topics.by_word[used] * rule.scale(topics.weights)
    by_word = with_slots((odds / odds.max(1, keepdims=True)).astype(np.float32), width)
    words = words.astype(np.uint32)
    counts = known.data.astype(float)
    result = np.empty((matrix.shape[0], size))

    def fill(ends: tuple[int, int]) -> None:
        rows = slice(*ends)
        edges = known.indptr[ends[0] : ends[1] + 1].astype(np.int64)
        priors, expected = np.zeros((2, len(edges) - 1, width))
        priors[:, :size] = rule.pseudocount(exposures[rows], topics.weights)
        shares = np.empty((np.diff(edges).max(initial=0), width), np.float32)
        expected_counts(
            edges, words, counts, by_word, priors, shares, np.empty((2, width)), expected
        )
        result[rows] = rule.odds(expected[:, :size], exposures[rows], topics.weights)

    work = (known.indptr[:-1] + np.arange(len(result))) * width
    cuts = np.flatnonzero(np.diff(work // _CELLS_AT_ONCE)) + 1
    list(parallel_map(fill, pairwise([0, *cuts.tolist(), len(result)])))
    return result / result.sum(1, keepdims=True)
