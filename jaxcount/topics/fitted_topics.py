"""The topics that a fit found, their perplexity and their coherence."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from jaxcount.counts.entries import row_indices_of
from jaxcount.counts.matching import indices_among

_CELLS_AT_ONCE = 2**18


def entry_probabilities(
    by_row: np.ndarray, by_word: np.ndarray, columns: np.ndarray, matrix: sparse.csr_array
) -> np.ndarray:
    """Σₖ θⱼₖ φᵥₖ for each non-zero. The last line of ``by_word`` serves all other columns."""
    rows = row_indices_of(matrix.indptr)
    words = indices_among(columns, matrix.indices)
    result = np.empty(matrix.nnz)
    step = max(_CELLS_AT_ONCE // by_row.shape[1], 1)
    for start in range(0, matrix.nnz, step):
        part = slice(start, start + step)
        result[part] = np.einsum("ek,ek->e", by_row[rows[part]], by_word[words[part]])
    return result


def widened(by_word: Any, num_new: Any) -> Any:
    """Word probabilities for a larger vocabulary, whose further words no token has."""
    return by_word / (1 + num_new * by_word[-1])


def perplexity(probabilities: np.ndarray, matrix: sparse.csr_array) -> float:
    return float(np.exp(-np.average(np.log(probabilities), weights=matrix.data)))


@dataclass(frozen=True)
class Topics:
    """Means over draws, with the largest topic first.

    Attributes:
        process: the name of the prior.
        columns: those of the training matrix that hold a count.
        num_words: the size of the vocabulary. See `vocabulary_size`.
        by_word: φ, with a line for each of ``columns`` and a last one for any other.
        by_row: θ of the training rows.
        sizes: the tokens of each topic.
        weights: w in the prediction rule.
        exposure_line: the slope and intercept of ln exposure against ln length.
    """

    process: str
    columns: np.ndarray
    num_words: int
    by_word: np.ndarray
    by_row: np.ndarray
    sizes: np.ndarray
    weights: np.ndarray
    exposure_line: tuple[float, float]

    def components(self, width: int) -> np.ndarray:
        """Topics × columns: each topic's word probabilities.

        The empty columns share the smoothing of one word, however many they are.
        """
        by_word = self.by_word
        others = self.by_word[-1]
        if width > self.num_words:
            by_word = widened(by_word, 1)
            others = by_word[-1] / (width - self.num_words)
        result = np.repeat(others[:, None], width, 1)
        result[:, self.columns] = by_word[:-1].T
        return result

    def top(self, number: int, *, distinctive: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Topic × rank: places among ``columns``, and which of them the topic holds.

        It holds its top word, and any of which it has half a token on average. The rest owe
        their probability to the smoothing.
        """
        shares = self.by_word[:-1].T
        scores = excess = shares - self.by_word[-1:].T
        held = excess * self.sizes[:, None] >= excess.sum(1, keepdims=True) / 2
        held[np.arange(len(held)), excess.argmax(1)] = True
        if distinctive and len(shares) > 1:
            gains = shares * np.log(shares / np.average(shares, 0, self.sizes))
            scores = np.where(held, gains, -np.inf)
        places = np.argsort(-scores, axis=1, kind="stable")[:, :number]
        return places, np.take_along_axis(held, places, 1)

    def exposures(self, lengths: np.ndarray) -> np.ndarray:
        slope, intercept = self.exposure_line
        return np.exp(intercept + slope * np.log(lengths.clip(1)))


def _npmi(together: np.ndarray, first: np.ndarray, second: np.ndarray, size: int) -> np.ndarray:
    """Bouma (2009), with its limits for words that never meet and that are everywhere."""
    inside = (together > 0) & (together < size)
    result = np.where(together > 0, 1.0, -1.0)
    ratio = size * together[inside] / (first[inside] * second[inside])
    result[inside] = np.log(ratio) / np.log(size / together[inside])
    return result


def _umass(together: np.ndarray, first: np.ndarray, second: np.ndarray, size: int) -> np.ndarray:
    """Mimno et al. (2011). A word that the reference lacks has the lowest score."""
    return np.log((together + 1) / np.where(first > 0, first, max(size, 1)))


MEASURES = {"npmi": _npmi, "umass": _umass}


def coherence(matrix: sparse.csr_array, top: list[np.ndarray], measure: str) -> np.ndarray:
    """The mean score over pairs of words, for each row of column numbers in ``top``."""
    present = sparse.csc_array(matrix > 0, dtype=float)

    def of_topic(words: np.ndarray) -> float:
        if len(words) < 2:
            zero = np.zeros(1)
            return MEASURES[measure](zero, zero, zero, matrix.shape[0]).item()
        first, second = np.triu_indices(len(words), 1)
        together = (present[:, words].T @ present[:, words]).toarray()
        alone = together.diagonal()
        pairs = together[first, second], alone[first], alone[second]
        return MEASURES[measure](*pairs, matrix.shape[0]).mean()

    return np.array([of_topic(words) for words in top])
