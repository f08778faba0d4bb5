"""A count matrix as a list of tokens."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxcount.counts.padding import bucket, pad
from jaxcount.partitions.sweep import Tokens

MAX_CELLS = 2**28


class Layout(NamedTuple):
    """What compiled code takes. ``rows`` holds the row of each token."""

    tokens: Tokens
    rows: Any
    num_tokens: Any
    num_words: Any
    num_unused: Any


class Shapes(NamedTuple):
    """Padded sizes: the words in use, the longest row and the most tokens of one word."""

    words: int
    longest: int
    commonest: int


@dataclass(frozen=True)
class Corpus:
    """The columns that hold a count are its *words*. The others only widen the vocabulary."""

    columns: np.ndarray
    num_words: int
    words: np.ndarray
    rows: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "Corpus":
        columns, words = np.unique(matrix.indices, return_inverse=True)
        lengths = matrix.sum(1)
        rows = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        words = np.repeat(words.astype(np.int32), matrix.data)
        return cls(columns, matrix.shape[1], words, rows, lengths)

    @cached_property
    def edges(self) -> np.ndarray:
        return np.r_[0, self.lengths.cumsum()].astype(np.int32)

    @cached_property
    def shapes(self) -> Shapes:
        sizes = len(self.columns), self.lengths.max(), np.bincount(self.words).max()
        return Shapes(*(bucket(size, 256) for size in sizes))

    def per_token(self, values: np.ndarray) -> np.ndarray:
        return pad(values.astype(np.int32, copy=False), bucket(len(values), 1024))

    def per_row(self, values: np.ndarray) -> np.ndarray:
        return pad(values, bucket(len(values), 32))

    def layout(self) -> Layout:
        total = np.int32(len(self.words))
        edges = pad(self.edges, len(self.per_row(self.lengths)) + 1, int(total))
        tokens = Tokens(self.per_token(self.words), edges, np.int32(len(self.lengths)))
        vocabulary = np.array([self.num_words, self.num_words - len(self.columns)], float)
        return Layout(tokens, self.per_token(self.rows), total, *vocabulary)

    def by_word(self, topics: np.ndarray, width: int) -> np.ndarray:
        return _tally(self.words, len(self.columns), topics, width)

    def by_row(self, topics: np.ndarray, width: int) -> np.ndarray:
        return _tally(self.rows, len(self.lengths), topics, width)

    def first_in_cell(self, topics: np.ndarray) -> np.ndarray:
        """For each token, the place in its row of the first with that topic."""
        cells = self.rows * (topics.max() + 1) + topics
        first = np.full(cells.max() + 1, len(cells), np.int32)
        np.minimum.at(first, cells, np.arange(len(cells), dtype=np.int32))
        return first[cells] - self.edges[self.rows]

    @property
    def size(self) -> int:
        """The cells that a topic takes."""
        return len(self.lengths) + len(self.columns)


def _tally(owners: np.ndarray, size: int, topics: np.ndarray, width: int) -> np.ndarray:
    cells = np.bincount(owners * width + topics, minlength=size * width)
    return cells.reshape(size, width).astype(np.int32)


def check_room(num_topics: int, size: int, advice: str) -> None:
    if size * num_topics > MAX_CELLS:
        raise ValueError(
            f"Room for {num_topics:,} topics, in {size:,} rows and words, would pass the limit of "
            f"{MAX_CELLS:,} cells. {advice}"
        )
