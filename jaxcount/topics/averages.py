"""Means over one chain's draws, in which topics are born and die."""

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from jaxcount.partitions.rules import Rule
from jaxcount.topics.corpus import Corpus
from jaxcount.topics.fitted import Topics, entry_probabilities, widened
from jaxcount.topics.sampler import Snapshot


def log_likelihood(word_counts: np.ndarray, smoothing: float, num_words: int) -> float:
    """ln p(words | topics of the tokens)."""
    cells, prior = np.bincount(word_counts[word_counts > 0]), num_words * smoothing
    words = cells @ (gammaln(smoothing + np.arange(len(cells))) - gammaln(smoothing))
    return float(words - (gammaln(prior + word_counts.sum(0)) - gammaln(prior)).sum())


class Averages:
    """A slot holds the same topic as in the draw before if it has kept any of its rows.

    Each topic is averaged over its life so far. Held-out probabilities need no such matching.
    """

    def __init__(self, rule: Rule, corpus: Corpus, heldout: sparse.csr_array | None) -> None:
        self.rule, self.corpus, self.heldout = rule, corpus, heldout
        self.num_draws, self.slots = 0, np.zeros(0, int)
        self.present = np.zeros((len(corpus.lengths), 0), bool)
        self.sums: list[np.ndarray] = []
        self.exposure = np.zeros(len(corpus.lengths))
        self.probabilities = np.zeros(0 if heldout is None else heldout.nnz)

    def add(self, snapshot: Snapshot, word_counts: np.ndarray, row_counts: np.ndarray) -> None:
        """The counts have a column for each occupied slot."""
        parameters, slots = snapshot.assignment.parameters, snapshot.slots
        sizes, weights, smoothing = row_counts.sum(0), snapshot.weights[slots], parameters.smoothing
        by_word = np.full((len(word_counts) + 1, len(slots)), smoothing, np.float32)
        by_word[:-1] += word_counts
        by_word /= self.corpus.num_words * smoothing + sizes
        by_row = self.rule.odds(row_counts, parameters.exposure[:, None], weights)
        spare = self.rule.odds(np.zeros(len(by_row)), parameters.exposure, snapshot.spare)
        totals = by_row.sum(1) + spare
        by_row = (by_row / totals[:, None]).astype(np.float32)
        if self.heldout is not None:
            self._predict(self.heldout, by_row, by_word, spare / totals)

        present = row_counts > 0
        _, now, before = np.intersect1d(slots, self.slots, return_indices=True)
        same = (present[:, now] & self.present[:, before]).any(0)
        sums = [np.ones(len(slots)), sizes.astype(float), weights, by_word, by_row]
        if same.any():
            sources, lives = np.zeros(len(slots), int), np.zeros(len(slots), bool)
            sources[now], lives[now] = before, same
            for new, old in zip(sums, self.sums, strict=True):
                new += old.take(sources, -1) * lives
        self.sums, self.slots, self.present = sums, slots, present
        self.exposure += parameters.exposure
        self.num_draws += 1

    def _predict(
        self, heldout: sparse.csr_array, by_row: np.ndarray, by_word: np.ndarray, spare: np.ndarray
    ) -> None:
        by_word = widened(by_word, heldout.shape[1] - self.corpus.num_words)
        self.probabilities += entry_probabilities(by_row, by_word, self.corpus.columns, heldout)
        self.probabilities += np.repeat(spare / heldout.shape[1], np.diff(heldout.indptr))

    def topics(self) -> Topics:
        """Those of the last draw."""
        corpus, (ages, *sums) = self.corpus, self.sums
        order = np.argsort(-sums[0] / ages, kind="stable")
        sizes, weights, by_word, by_row = ((part / ages).take(order, -1) for part in sums)
        by_word /= by_word[:-1].sum(0) + (corpus.num_words - len(corpus.columns)) * by_word[-1]
        by_row /= by_row.sum(1, keepdims=True)
        line = _line(corpus.lengths, self.exposure / self.num_draws)
        name = self.rule.process.name
        return Topics(name, corpus.columns, corpus.num_words, by_word, by_row, sizes, weights, line)


def _line(lengths: np.ndarray, exposures: np.ndarray) -> tuple[float, float]:
    x, y = np.log(lengths[lengths > 0]), np.log(exposures[lengths > 0])
    # Rows of nearly one length say little about the slope, which then stays near 0.
    slope = np.clip((x - x.mean()) @ y / (len(x) * x.var() + 1), 0, 1)
    return float(slope), float(y.mean() - slope * x.mean())
