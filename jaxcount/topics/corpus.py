"""A count matrix as a list of tokens, and as the padded arrays that the blocked sampler takes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from scipy import sparse

from jaxcount.counts.entries import entries_of
from jaxcount.counts.padding import bucket, pad
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.topics.loops.tokens import Tokens, cell_edges_for

MAX_CELLS = 2**28


@dataclass(frozen=True)
class Corpus:
    """A count matrix as a list of tokens.

    The columns that hold a count are its *words*. The others play no part.

    Attributes:
        words, rows: for each token, row after row.
        entries: the matrix, with words for columns.
    """

    columns: np.ndarray
    words: np.ndarray
    rows: np.ndarray
    lengths: np.ndarray
    entries: sparse.csr_array

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "Corpus":
        words, columns = pd.factorize(matrix.indices, sort=True)
        entries = sparse.csr_array(
            (matrix.data, words, matrix.indptr), (matrix.shape[0], len(columns))
        )
        lengths = matrix.sum(1)
        rows = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        words = np.repeat(words.astype(np.int32), matrix.data)
        return cls(columns, words, rows, lengths, entries)

    @property
    def num_words(self) -> int:
        return len(self.columns)

    @cached_property
    def edges(self) -> np.ndarray:
        """Where each row's tokens start, and the last one's end."""
        return np.cumulative_sum(self.lengths, include_initial=True).astype(np.uint32)

    @cached_property
    def word_order(self) -> np.ndarray:
        """The tokens in order of word, and then of row."""
        matrix = self.entries
        numbered = sparse.csr_array(
            (np.arange(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape
        )
        starts = np.cumulative_sum(matrix.data, include_initial=True)
        return entries_of(starts, numbered.tocsc().data).astype(np.int32)

    @cached_property
    def tokens(self) -> Tokens:
        edges = np.cumulative_sum(self.entries.sum(0), include_initial=True).astype(np.uint32)
        return Tokens(
            edges, self.rows[self.word_order].view(np.uint32), cell_edges_for(self.lengths)
        )

    @cached_property
    def most_common(self) -> int:
        """The most tokens of one word."""
        return int(self.entries.sum(0).max())

    def in_row_order(self, values: np.ndarray) -> np.ndarray:
        """Reorder a value for each token from the order of words to the order of rows."""
        result = np.empty_like(values)
        result[self.word_order] = values
        return result

    @property
    def size(self) -> int:
        """The number of table cells that one topic takes."""
        return len(self.lengths) + self.num_words


def check_room(num_topics: int, size: int, advice: str) -> None:
    if size * num_topics > MAX_CELLS:
        raise ValueError(
            f"A capacity of {num_topics:,} topics × {size:,} rows and words exceeds the limit of "
            f"{MAX_CELLS:,} cells. {advice}"
        )


def per_token(values: np.ndarray) -> np.ndarray:
    return pad(values.astype(np.int32, copy=False), bucket(len(values), 1024))


def per_row(values: np.ndarray) -> np.ndarray:
    return pad(values, bucket(len(values), 32))


class Shapes(NamedTuple):
    """Padded sizes: the words in use, and the most tokens of one word."""

    words: int
    most_common: int

    @classmethod
    def of(cls, corpus: Corpus) -> "Shapes":
        return cls(bucket(len(corpus.columns), 256), bucket(corpus.most_common, 256))


class PaddedCorpus(NamedTuple):
    """A corpus as padded arrays, for the blocked sampler."""

    words: Array  # (tokens,)
    rows: Array  # (tokens,)
    lengths: Array  # (rows,)
    num_rows: Array  # (), as are the next two: the numbers without padding
    num_tokens: Array
    num_words: Array

    @classmethod
    def of(cls, corpus: Corpus) -> "PaddedCorpus":
        return from_numpy(cls)(
            words=per_token(corpus.words),
            rows=per_token(corpus.rows),
            lengths=per_row(corpus.lengths),
            num_rows=np.int32(len(corpus.lengths)),
            num_tokens=np.int32(len(corpus.words)),
            num_words=np.float64(corpus.num_words),
        )

    @property
    def real(self) -> Array:
        """Which tokens are not padding."""
        return jnp.arange(len(self.rows), dtype=jnp.int32) < self.num_tokens

    def cell_counts(self, word_counts: Array, topics: Array) -> Array:
        """For each token, how many have its word and topic. For padding, 0."""
        return jnp.where(self.real, word_counts[self.words, topics], 0).astype(jnp.int32)

    def tally(self, owners: Array, topics: Array, shape: tuple[int, int]) -> Array:
        """Count the tokens by their row or word, and topic."""
        # Adding 0 for the padding would make a GPU's threads queue at a few cells.
        owners = jnp.where(self.real, owners, shape[0])
        return jnp.zeros(shape, jnp.int32).at[owners, topics].add(1, mode="drop")
