"""Count rows as the padded entries that compiled code takes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxcount.clustering.likelihoods import Likelihood
from jaxcount.counts.padding import bucket, pad, positions_within


class Documents(NamedTuple):
    """Entries lie row after row, and padding has a count of 0.

    Attributes:
        words: places among the columns in use.
        earlier: the tokens of the same word in earlier entries of the row, or None if none can be.
        repeated: the entries with a count above 1, and then one of the padding.
        edges, lengths: where each row's entries start, and its tokens.
    """

    words: Any
    counts: Any
    earlier: Any
    repeated: Any
    edges: Any
    lengths: Any
    num_rows: Any


def arrange(
    likelihood: Likelihood, matrix: sparse.csr_array, padded: Callable[[int, int], int] = bucket
) -> tuple[Documents, np.ndarray]:
    """The documents, and the columns that they use."""
    matrix = matrix.sorted_indices()
    columns, words = np.unique(matrix.indices, return_inverse=True)
    counts, edges, lengths, earlier = matrix.data, matrix.indptr, matrix.sum(1), None
    if likelihood.by_token:
        words, earlier = np.repeat(words, counts), positions_within(counts)
        counts, edges = np.ones(len(words), int), np.r_[0, lengths.cumsum()]
    size, num_rows = padded(len(words) + 1, 1024), padded(len(lengths), 64)
    repeated = np.flatnonzero(counts > 1)

    def filled(values: np.ndarray, length: int = size, fill: int = 0) -> np.ndarray:
        return pad(values.astype(np.int32), length, fill)

    documents = Documents(
        filled(words),
        filled(counts),
        None if earlier is None else filled(earlier),
        filled(repeated, padded(len(repeated), 1024), size - 1),
        filled(edges, num_rows + 1, len(words)),
        pad(lengths.astype(float), num_rows),
        np.int32(len(lengths)),
    )
    return documents, columns
