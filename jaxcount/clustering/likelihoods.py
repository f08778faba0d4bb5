"""The document models by name, and the arrays in which their loops take documents and counts.

`clustering.loops.documents` defines the models.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.clustering.loops.documents import (
    Documents,
    InsertionRecord,
    Likelihood,
    RawLikelihood,
    WordCounts,
    by_token,
)
from jaxcount.counts.entries import row_indices_of
from jaxcount.counts.padding import pad, round_up
from jaxcount.runtime.vectors import WIDTH

LEVELS = ("corpus", "cluster", "document")
MAX_CELLS = 2**28

_DEEP_MEAN = 4  # of the non-zeros. In texts it is under 3.
_SCALED_SIZE, _SCALED_MEAN = 1_000, 4  # a scaled row keeps at least this total, and this mean


def is_deep(matrix: sparse.csr_array) -> bool:
    return bool(matrix.data.sum() > _DEEP_MEAN * matrix.nnz)


def _tokens(matrix: sparse.csr_array) -> np.ndarray:
    return matrix.data


def _presences(matrix: sparse.csr_array) -> np.ndarray:
    return np.ones(matrix.nnz, int)


def _scaled(matrix: sparse.csr_array) -> np.ndarray:
    """More reads of one row say little more about its cluster, so a deep row is scaled down."""
    sizes = np.maximum(_SCALED_MEAN * np.diff(matrix.indptr), _SCALED_SIZE)
    scales = sizes / np.maximum(matrix.sum(1), sizes)
    return np.rint(matrix.data * scales[row_indices_of(matrix.indptr)]).astype(int).clip(1)


class RowModel(NamedTuple):
    """``amounts`` gives what each non-zero of a matrix adds to its cluster."""

    likelihood: Likelihood
    amounts: Callable[[sparse.csr_array], np.ndarray]

    @property
    def levels(self) -> tuple[str, ...]:
        """The levels of the model that have a β."""
        return LEVELS if self.likelihood.has_levels else ("cluster",)

    def documents(self, compact: sparse.csr_array) -> Documents:
        lengths = pad(compact.sum(1).astype(float), round_up(compact.shape[0], WIDTH))
        edges = compact.indptr.astype(np.uint32)
        words = compact.indices.astype(np.uint32)
        counts, amounts = (x.astype(np.int32) for x in (compact.data, self.amounts(compact)))
        return Documents(edges, words, counts, amounts, lengths)


_FROZEN = Likelihood(has_levels=True, by_entry=True, is_minimal=False, is_frozen=True)
_IN_ORDER = _FROZEN._replace(is_frozen=False)

LIKELIHOODS = {
    "raw": RowModel(RawLikelihood(*_IN_ORDER._replace(by_entry=False)), _tokens),
    "scaled": RowModel(_FROZEN, _scaled),
    "presence": RowModel(_FROZEN, _presences),
    "minimal-path": RowModel(_IN_ORDER._replace(is_minimal=True), _presences),
    "multinomial": RowModel(_IN_ORDER._replace(has_levels=False, by_entry=False), _tokens),
}
STORED_LIKELIHOODS = LIKELIHOODS | {"presence-in-order": RowModel(_IN_ORDER, _presences)}
"""With that of a format-1 file, whose βs were fitted to a P1 that was not frozen."""


def compacted(matrix: sparse.csr_array) -> tuple[sparse.csr_array, np.ndarray]:
    """The matrix with only the columns in use, in order, and those columns."""
    words, columns = pd.factorize(matrix.indices, sort=True)
    compact = sparse.csr_array((matrix.data, words, matrix.indptr), (matrix.shape[0], len(columns)))
    return compact.sorted_indices(), columns


def empty_tallies(num_words: int, num_slots: int) -> WordCounts:
    """Counts of zero, with at least ``num_slots`` slots for clusters."""
    num_slots = round_up(num_slots, WIDTH)
    if num_slots * num_words > MAX_CELLS:
        raise ValueError(
            f"A capacity of {num_slots:,} clusters × {num_words:,} features exceeds the limit of "
            f"{MAX_CELLS:,} cells. Drop the rarest features, or fix a lower concentration."
        )
    counts = np.zeros((num_words, num_slots), np.int32)
    corpus = np.zeros(num_words, np.int32)
    return WordCounts(counts, np.zeros(num_slots), corpus, np.zeros(1))


def empty_record(likelihood: Likelihood, documents: Documents) -> InsertionRecord:
    counts = documents.counts
    sizes = (counts.sum(), 0) if by_token(likelihood) else (len(counts), (counts > 1).sum())
    single, repeated = (np.zeros((5, round_up(size, WIDTH)), np.int32) for size in sizes)
    return InsertionRecord(
        single, repeated, int(sizes[0]), int(sizes[1]), np.zeros(len(documents.lengths))
    )
