"""Topics by expectation-maximisation, which divides each count among them in expectation.

It is the blocked sweep with each draw replaced by its mean. It costs far less for a deep count, so
it finds where the chains start, and it adds new rows to fitted topics.
"""

from copy import copy
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxcount.counts.padding import round_up
from jaxcount.runtime.threads import Team
from jaxcount.runtime.vectors import WIDTH, aligned_zeros
from jaxcount.topics.averages import with_slots
from jaxcount.topics.corpus import lines_of, runs_of
from jaxcount.topics.loops.factor_sums import Fit, Lines, Update, score_heldout, update_factor

# Pseudocounts for fitting: that of a row over all topics, and that of a word in each topic.
ROW_PRIOR = 0.1
WORD_PRIOR = 0.1

# Predictions need more smoothing than that. They take whichever of these pairs predicts best.
_PREDICTIVE_PRIORS = ((0.5, 0.1), (5.0, 0.1), (5.0, 1.0))

_ENTRIES_PER_TASK = 2**16


class Factors(NamedTuple):
    """The tokens that each topic is expected to have of each row and of each word, in float32."""

    row_counts: np.ndarray  # (rows, topics)
    word_counts: np.ndarray  # (words, topics)

    @property
    def num_topics(self) -> int:
        return self.row_counts.shape[1]

    @property
    def sizes(self) -> np.ndarray:
        return self.row_counts.sum(0, dtype=float)


class EarlierTopics(NamedTuple):
    """Counts from rows that are no longer at hand. They belong to the first topics, and stay."""

    word_counts: np.ndarray  # (words, earlier topics)
    sizes: np.ndarray  # (earlier topics,): their tokens, in these words or in others

    @classmethod
    def none(cls, num_words: int) -> "EarlierTopics":
        return cls(np.zeros((num_words, 0), np.float32), np.zeros(0))


def _shares(sizes: np.ndarray) -> np.ndarray:
    return sizes / sizes.sum()


class Factoriser:
    """Fits factors to one matrix of rows × words. The result is the same on any number of threads.

    Args:
        heldout: a further count for each entry of the matrix, which `improve_and_score` predicts.
    """

    def __init__(
        self,
        matrix: sparse.csr_array,
        team: Team,
        earlier: EarlierTopics,
        heldout: np.ndarray | None = None,
    ) -> None:
        self.matrix = matrix
        self.team = team
        self.earlier = earlier
        self.heldout = np.zeros(0, np.int64) if heldout is None else heldout
        self.rows = lines_of(matrix)
        self.words = lines_of(matrix.tocsc())
        self.word_totals = matrix.sum(0) + earlier.word_counts.sum(1, dtype=float)
        self.row_tasks = runs_of(np.diff(self.rows.indptr) + 1, _ENTRIES_PER_TASK)
        self.word_tasks = runs_of(np.diff(self.words.indptr) + 1, _ENTRIES_PER_TASK)

    def after(self, earlier: EarlierTopics) -> "Factoriser":
        """This one with the same earlier counts in other topics."""
        result = copy(self)
        result.earlier = earlier
        return result

    def _update(self, lines: Lines, tasks: list[range], update: Update) -> None:
        works = [aligned_zeros((2, len(update.prior)), float) for _ in range(self.team.size)]

        def run(task: range, member: int) -> None:
            update_factor(lines, task.start, task.stop, update, works[member])

        self.team.run(run, tasks)

    def _iterate(
        self, factors: Factors, iterations: int, *, moves_words: bool
    ) -> tuple[Factors, Fit]:
        """Update the rows and the words in turn. The `Fit` is the last step's, with priors of 1."""
        num_topics = factors.num_topics
        width = round_up(num_topics, WIDTH)
        num_earlier = len(self.earlier.sizes)
        earlier_sizes = with_slots(self.earlier.sizes, width)
        sizes = with_slots(factors.sizes, width) + earlier_sizes
        word_prior = WORD_PRIOR * (np.arange(width) < num_topics)
        row_prior = ROW_PRIOR * _shares(sizes + word_prior)

        # Each factor holds counts plus pseudocounts, and ``scales`` normalises the words' factor.
        by_row = with_slots(factors.row_counts, width) + row_prior.astype(np.float32)
        by_word = with_slots(factors.word_counts, width) + word_prior.astype(np.float32)
        by_word[:, :num_earlier] += self.earlier.word_counts
        sizes = with_slots(factors.word_counts.sum(0, dtype=float), width) + earlier_sizes
        for iteration in range(iterations):
            scales = 1 / (sizes + WORD_PRIOR * len(by_word))
            self._update(self.rows, self.row_tasks, Update(by_row, by_word, scales, row_prior))
            if iteration == iterations - 1:
                last_by_word = by_word.copy()
            if moves_words:
                self._update(
                    self.words, self.word_tasks, Update(by_word, by_row, scales, word_prior)
                )
                by_word[:, :num_earlier] += self.earlier.word_counts
                sizes = by_row.sum(0, dtype=float) - len(by_row) * row_prior + earlier_sizes
                sizes = sizes.clip(0)

        row_counts = np.maximum(by_row - row_prior.astype(np.float32), 0)
        word_counts = np.maximum(by_word - word_prior.astype(np.float32), 0)
        fit = Fit(
            by_row=by_row * scales.astype(np.float32),
            by_word=last_by_word,
            row_counts=row_counts,
            word_counts=word_counts,
            sizes=sizes,
            word_totals=self.word_totals,
            row_prior=_shares(sizes + word_prior),
            word_prior=float(len(by_word)),
        )
        own_counts = word_counts[:, :num_topics].copy()
        own_counts[:, :num_earlier] -= self.earlier.word_counts
        return Factors(row_counts[:, :num_topics], np.maximum(own_counts, 0)), fit

    def improve(self, factors: Factors, iterations: int, *, moves_words: bool = True) -> Factors:
        """The factors after at least one iteration."""
        return self._iterate(factors, iterations, moves_words=moves_words)[0]

    def improve_and_score(self, factors: Factors, iterations: int) -> tuple[Factors, float]:
        """`improve`, and the log probability of the held-out tokens."""
        factors, fit = self._iterate(factors, iterations, moves_words=True)
        if not self.heldout.any():
            return factors, 0.0
        fits = (
            fit._replace(row_prior=by_row * fit.row_prior, word_prior=by_word * fit.word_prior)
            for by_row, by_word in _PREDICTIVE_PRIORS
        )
        return factors, max(map(self._score, fits))

    def _score(self, fit: Fit) -> float:
        scores = np.empty(len(fit.by_row))

        def run(task: range, _: int) -> None:
            work = aligned_zeros((2, len(fit.sizes)), float)
            score_heldout(self.rows, self.heldout, task.start, task.stop, fit, work, scores)

        self.team.run(run, self.row_tasks)
        return float(scores.sum())
