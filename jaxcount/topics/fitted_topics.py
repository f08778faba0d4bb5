"""The topics that a fit found, their perplexity and their coherence."""

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from jax import Array
from scipy import sparse

from jaxcount.counts.entries import row_indices_of
from jaxcount.counts.matching import indices_among

Probabilities = TypeVar("Probabilities", np.ndarray, Array)

_CELLS_AT_ONCE = 2**18
_WORDS_COMPARED = 20


def widened(by_word: Probabilities, num_new: Probabilities | int) -> Probabilities:
    """Word probabilities for a larger vocabulary, whose further words no token has.

    The last row of ``by_word`` is the probability of one such word.
    """
    return by_word / (1 + num_new * by_word[-1])


def fit_exposure_line(lengths: np.ndarray, exposures: np.ndarray) -> tuple[float, float]:
    """The slope and intercept of the rows' ln exposure against their ln length."""
    x = np.log(lengths[lengths > 0])
    y = np.log(exposures[lengths > 0])
    # Rows of nearly one length say little about the slope, so a ridge penalty keeps it near 0.
    slope = np.clip((x - x.mean()) @ y / (len(x) * x.var() + 1), 0, 1)
    return float(slope), float(y.mean() - slope * x.mean())


class TopWords(NamedTuple):
    """Each topic's first words, as topics × ranks."""

    words: np.ndarray  # their indices among `Topics.columns`
    is_held: np.ndarray  # False where a word owes its probability to the smoothing alone


@dataclass(frozen=True)
class Topics:
    """Means over draws, with the largest topic first. The names of the fields are saved.

    Attributes:
        process: the name of the prior.
        columns: those of the training matrix that hold a count.
        num_words: the size of the vocabulary. See `vocabulary_size`.
        by_word: φ as words × topics, with a row for each of ``columns`` and a last one for any
            other column.
        by_row: θ of the training rows, as rows × topics.
        sizes: the number of tokens in each topic.
        weights: w in the prediction rule.
        exposure_line: from `fit_exposure_line`, for the exposures of new rows.
    """

    process: str
    columns: np.ndarray
    num_words: int
    by_word: np.ndarray
    by_row: np.ndarray
    sizes: np.ndarray
    weights: np.ndarray
    exposure_line: tuple[float, float]

    def components(self, num_columns: int) -> np.ndarray:
        """Topics × columns: each topic's word probabilities.

        The empty columns together get the probability that the smoothing gives to one word.
        """
        by_word = self.by_word
        per_empty_column = by_word[-1]
        if num_columns > self.num_words:
            by_word = widened(by_word, 1)
            per_empty_column = by_word[-1] / (num_columns - self.num_words)
        result = np.repeat(per_empty_column[:, None], num_columns, 1)
        result[:, self.columns] = by_word[:-1].T
        return result

    def word_counts(self) -> np.ndarray:
        """Words × topics: the tokens of each topic, without the smoothing."""
        excess = np.maximum(self.by_word[:-1] - self.by_word[-1], 0)
        return excess * (self.sizes / excess.sum(0))

    def top(self, number: int, *, distinctive: bool = False) -> TopWords:
        """The first words by probability p or, if ``distinctive``, by p ln(p/q).

        Here q is the word's probability in all topics together.
        """
        probabilities = self.by_word[:-1].T
        # What a word has beyond the smoothing is in proportion to its tokens in the topic.
        excess = probabilities - self.by_word[-1:].T
        # A topic holds any word of which it has half a token on average, and always its top word.
        is_held = excess * self.sizes[:, None] >= excess.sum(1, keepdims=True) / 2
        is_held[np.arange(len(is_held)), excess.argmax(1)] = True

        scores = excess
        if distinctive and len(probabilities) > 1:
            overall = np.average(probabilities, 0, self.sizes)
            scores = np.where(is_held, probabilities * np.log(probabilities / overall), -np.inf)
        words = np.argsort(-scores, axis=1, kind="stable")[:, :number]
        return TopWords(words, np.take_along_axis(is_held, words, 1))

    def shares_found_in(self, other: "Topics") -> np.ndarray:
        """For each topic, the largest share of its distinctive words that one other topic has."""
        own, others = (topics._distinctive_columns() for topics in (self, other))
        return np.array([max(len(words & x) for x in others) / len(words) for words in own])

    def _distinctive_columns(self) -> list[set[int]]:
        ranked = zip(*self.top(_WORDS_COMPARED, distinctive=True), strict=True)
        return [set(self.columns[words[is_held]].tolist()) for words, is_held in ranked]

    def exposures(self, lengths: np.ndarray) -> np.ndarray:
        """The exposures of new rows with these numbers of tokens."""
        slope, intercept = self.exposure_line
        return np.exp(intercept + slope * np.log(lengths.clip(1)))


# Perplexity


def entry_probabilities(
    by_row: np.ndarray, by_word: np.ndarray, columns: np.ndarray, matrix: sparse.csr_array
) -> np.ndarray:
    """Σₖ θⱼₖ φᵥₖ for each non-zero. The last row of ``by_word`` serves all other columns."""
    rows = row_indices_of(matrix.indptr)
    words = indices_among(columns, matrix.indices)
    result = np.empty(matrix.nnz)
    entries_at_once = max(_CELLS_AT_ONCE // by_row.shape[1], 1)
    for start in range(0, matrix.nnz, entries_at_once):
        part = slice(start, start + entries_at_once)
        result[part] = np.einsum("ek,ek->e", by_row[rows[part]], by_word[words[part]])
    return result


def perplexity(probabilities: np.ndarray, matrix: sparse.csr_array) -> float:
    """The perplexity of a matrix's tokens, from a probability for each of its non-zeros."""
    return float(np.exp(-np.average(np.log(probabilities), weights=matrix.data)))


# Coherence. A measure scores pairs of words, from the numbers of rows that have both words, the
# first word and the second word.


def _npmi(both: np.ndarray, first: np.ndarray, second: np.ndarray, num_rows: int) -> np.ndarray:
    """Bouma (2009), with its limits for words that never meet and that are everywhere."""
    result = np.where(both > 0, 1.0, -1.0)
    is_defined = (both > 0) & (both < num_rows)
    ratio = num_rows * both[is_defined] / (first[is_defined] * second[is_defined])
    result[is_defined] = np.log(ratio) / np.log(num_rows / both[is_defined])
    return result


def _umass(both: np.ndarray, first: np.ndarray, second: np.ndarray, num_rows: int) -> np.ndarray:
    """Mimno et al. (2011). A word that the reference lacks has the lowest score."""
    return np.log((both + 1) / np.where(first > 0, first, max(num_rows, 1)))


MEASURES = {"npmi": _npmi, "umass": _umass}


def coherence(matrix: sparse.csr_array, top: list[np.ndarray], measure: str) -> np.ndarray:
    """The mean score over pairs of words, for each array of column numbers in ``top``."""
    score = MEASURES[measure]
    num_rows = matrix.shape[0]
    present = sparse.csc_array(matrix > 0, dtype=float)

    def mean_score(words: np.ndarray) -> float:
        if len(words) < 2:  # With no pair, the topic gets the score of words that never occur.
            zero = np.zeros(1)
            return score(zero, zero, zero, num_rows).item()
        together = (present[:, words].T @ present[:, words]).toarray()
        alone = together.diagonal()
        first, second = np.triu_indices(len(words), 1)
        return score(together[first, second], alone[first], alone[second], num_rows).mean()

    return np.array([mean_score(words) for words in top])
