"""A count matrix in the forms that the samplers take: as lines of entries, or as tokens."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from scipy import sparse

from jaxcount.counts.entries import entries_of
from jaxcount.counts.padding import bucket, pad
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.topics.loops.factor_sums import Lines
from jaxcount.topics.loops.tokens import Tokens, cell_indptr_for

MAX_CELLS = 2**28
"""The limit on the size of the dense arrays of words × topics and rows × topics, together."""


@dataclass(frozen=True)
class Corpus:
    """A count matrix. The columns that hold a count are its *words*, and the others play no part.

    The arrays of tokens are made only if a sampler asks for them.

    Attributes:
        columns: the column of each word, in rising order.
        lengths: the number of tokens in each row.
        matrix: the counts, as rows × words.
    """

    columns: np.ndarray
    lengths: np.ndarray
    matrix: sparse.csr_array

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "Corpus":
        words, columns = pd.factorize(matrix.indices, sort=True)
        arrays = (matrix.data, words.astype(np.int32), matrix.indptr)
        compact = sparse.csr_array(arrays, (matrix.shape[0], len(columns)))
        return cls(columns, compact.sum(1), compact)

    @property
    def num_rows(self) -> int:
        return len(self.lengths)

    @property
    def num_words(self) -> int:
        return len(self.columns)

    @cached_property
    def num_tokens(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def words(self) -> np.ndarray:
        """The word of each token, row after row."""
        return np.repeat(self.matrix.indices.astype(np.int32), self.matrix.data)

    @cached_property
    def rows(self) -> np.ndarray:
        """The row of each token."""
        return np.repeat(np.arange(self.num_rows, dtype=np.int32), self.lengths)

    @cached_property
    def lines(self) -> Lines:
        return lines_of(self.matrix)

    @property
    def cells_per_topic(self) -> int:
        """How much of `MAX_CELLS` one topic takes."""
        return self.num_rows + self.num_words

    @cached_property
    def largest_word_count(self) -> int:
        return int(self.matrix.sum(0).max())

    @cached_property
    def row_indptr(self) -> np.ndarray:
        """Where each row's tokens start, and the last one's end."""
        return np.cumulative_sum(self.lengths, include_initial=True).astype(np.uint32)

    @cached_property
    def word_order(self) -> np.ndarray:
        """The indices of the tokens in order of word, and then of row."""
        matrix = self.matrix
        # Converting to CSC sorts the entries by word, in linear time.
        numbered = (np.arange(matrix.nnz), matrix.indices, matrix.indptr)
        entry_order = sparse.csr_array(numbered, matrix.shape).tocsc().data
        entry_indptr = np.cumulative_sum(matrix.data, include_initial=True)
        return entries_of(entry_indptr, entry_order).astype(np.int32)

    def in_row_order(self, values: np.ndarray) -> np.ndarray:
        """Reorder a value for each token from the order of words to the order of rows."""
        result = np.empty_like(values)
        result[self.word_order] = values
        return result

    @cached_property
    def tokens(self) -> Tokens:
        """The tokens as the collapsed sampler's loops take them."""
        word_indptr = np.cumulative_sum(self.matrix.sum(0), include_initial=True)
        return Tokens(
            word_indptr=word_indptr.astype(np.uint32),
            rows=self.rows[self.word_order].view(np.uint32),
            cell_indptr=cell_indptr_for(self.lengths),
        )


def lines_of(matrix: sparse.csr_array | sparse.csc_array) -> Lines:
    """The rows of a CSR matrix, or the columns of a CSC matrix, in the types that loops take."""
    return Lines(
        indptr=matrix.indptr.astype(np.int64, copy=False),
        indices=matrix.indices.astype(np.int32, copy=False).view(np.uint32),
        counts=matrix.data.astype(np.int64, copy=False),
    )


def runs_of(work: np.ndarray, work_per_run: float) -> list[range]:
    """Divide lines, each with this much work, into consecutive runs of about equal work."""
    earlier_work = np.cumsum(work) - work
    cuts = np.flatnonzero(np.diff(earlier_work // work_per_run)) + 1
    return [range(start, stop) for start, stop in pairwise([0, *cuts.tolist(), len(work)])]


def check_capacity(num_topics: int, cells_per_topic: int, advice: str) -> None:
    if cells_per_topic * num_topics > MAX_CELLS:
        raise ValueError(
            f"A capacity of {num_topics:,} topics × {cells_per_topic:,} rows and words exceeds the "
            f"limit of {MAX_CELLS:,} cells. {advice}"
        )


# The blocked sampler's arrays are padded to a few sizes, so that few programs are compiled.


def pad_tokens(values: np.ndarray) -> np.ndarray:
    return pad(values.astype(np.int32, copy=False), bucket(len(values), 1024))


def pad_rows(values: np.ndarray) -> np.ndarray:
    return pad(values, bucket(len(values), 32))


class Shapes(NamedTuple):
    """The padded sizes that a compiled program needs, but that no array of the corpus shows."""

    num_words: int
    largest_word_count: int

    @classmethod
    def of(cls, corpus: Corpus) -> "Shapes":
        return cls(bucket(corpus.num_words, 256), bucket(corpus.largest_word_count, 256))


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
            words=pad_tokens(corpus.words),
            rows=pad_tokens(corpus.rows),
            lengths=pad_rows(corpus.lengths),
            num_rows=np.int32(corpus.num_rows),
            num_tokens=np.int32(corpus.num_tokens),
            num_words=np.float64(corpus.num_words),
        )

    @property
    def is_real(self) -> Array:
        """Which tokens are not padding."""
        return jnp.arange(len(self.rows), dtype=jnp.int32) < self.num_tokens

    def cell_counts(self, word_counts: Array, topics: Array) -> Array:
        """For each token, how many tokens have its word and topic. For padding, 0."""
        return jnp.where(self.is_real, word_counts[self.words, topics], 0).astype(jnp.int32)

    def tally(self, groups: Array, topics: Array, shape: tuple[int, int]) -> Array:
        """Count the tokens by group and topic. ``groups`` is their ``rows`` or their ``words``."""
        # The padding goes out of range. Adding 0 would make a GPU's threads queue at a few cells.
        groups = jnp.where(self.is_real, groups, shape[0])
        return jnp.zeros(shape, jnp.int32).at[groups, topics].add(1, mode="drop")
