"""A count matrix as a list of tokens."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxcount.counts.padding import bucket, pad
from jaxcount.partitions.seating import Tokens

MAX_CELLS = 2**28


class Layout(NamedTuple):
    """What compiled code takes. ``rows`` holds the row of each token."""

    tokens: Tokens
    rows: Any
    num_tokens: Any
    num_words: Any
    num_unused: Any

    @property
    def real(self) -> Array:
        """Which tokens are not padding."""
        return jnp.arange(len(self.rows), dtype=jnp.int32) < self.num_tokens

    def cell_counts(self, word_counts: Array, topics: Array) -> Array:
        """For each token, how many have its word and topic. For padding, 0."""
        return jnp.where(self.real, word_counts[self.tokens.words, topics], 0).astype(jnp.int32)

    def tally(self, owners: Array, topics: Array, shape: tuple[int, int]) -> Array:
        """Count the tokens by their row or word, and topic."""
        # Adding 0 for the padding would make a GPU's threads queue at a few cells.
        owners = jnp.where(self.real, owners, shape[0])
        return jnp.zeros(shape, jnp.int32).at[owners, topics].add(1, mode="drop")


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
        cells = np.bincount(self.words * width + topics, minlength=len(self.columns) * width)
        return cells.reshape(-1, width)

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


def check_room(num_topics: int, size: int, advice: str) -> None:
    if size * num_topics > MAX_CELLS:
        raise ValueError(
            f"Room for {num_topics:,} topics, in {size:,} rows and words, would pass the limit of "
            f"{MAX_CELLS:,} cells. {advice}"
        )
