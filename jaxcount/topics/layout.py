"""A corpus in the padded arrays that the blocked sampler's programs take."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcount.counts.padding import bucket, pad
from jaxcount.topics.corpus import Corpus


def per_token(values: np.ndarray) -> np.ndarray:
    return pad(values.astype(np.int32, copy=False), bucket(len(values), 1024))


def per_row(values: np.ndarray) -> np.ndarray:
    return pad(values, bucket(len(values), 32))


class Shapes(NamedTuple):
    """Padded sizes: the words in use, and the most tokens of one word."""

    words: int
    commonest: int

    @classmethod
    def of(cls, corpus: Corpus) -> "Shapes":
        return cls(bucket(len(corpus.columns), 256), bucket(corpus.commonest, 256))


class Layout(NamedTuple):
    """``words`` and ``rows`` have a value for each token, and ``lengths`` one for each row."""

    words: Any
    rows: Any
    lengths: Any
    num_rows: Any
    num_tokens: Any
    num_words: Any

    @classmethod
    def of(cls, corpus: Corpus) -> "Layout":
        return cls(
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
