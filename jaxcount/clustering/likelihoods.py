"""The document models by name, and the arrays in which their loops take documents and counts.

`clustering.loops.documents` defines the models.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.clustering.loops.documents import (
    NUM_RECORDED,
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
"""The names of the βs, in the order in which the loops hold them."""

MAX_CELLS = 2**28
"""The limit on the size of the dense array of words × clusters."""

_DEEP_MEAN = 4  # of the non-zeros. In texts it is under 3.

# A scaled row keeps at least this total, and this mean of its non-zeros.
_SCALED_TOTAL = 1_000
_SCALED_MEAN = 4


def is_deep(matrix: sparse.csr_array) -> bool:
    """Whether the counts are large, as those of sequencing reads are."""
    return bool(matrix.data.sum() > _DEEP_MEAN * matrix.nnz)


# What each non-zero of a matrix can add to its cluster.


def _tokens(matrix: sparse.csr_array) -> np.ndarray:
    return matrix.data


def _presences(matrix: sparse.csr_array) -> np.ndarray:
    return np.ones(matrix.nnz, int)


def _scaled(matrix: sparse.csr_array) -> np.ndarray:
    """More reads of one row say little more about its cluster, so a deep row is scaled down."""
    largest_totals = np.maximum(_SCALED_MEAN * np.diff(matrix.indptr), _SCALED_TOTAL)
    scales = largest_totals / np.maximum(matrix.sum(1), largest_totals)
    scaled = matrix.data * scales[row_indices_of(matrix.indptr)]
    return np.rint(scaled).astype(int).clip(1)


class RowModel(NamedTuple):
    """A document model. ``amounts`` gives what each non-zero of a matrix adds to its cluster."""

    likelihood: Likelihood
    amounts: Callable[[sparse.csr_array], np.ndarray]

    @property
    def levels(self) -> tuple[str, ...]:
        """The levels of the model that have a β."""
        return LEVELS if self.likelihood.has_levels else ("cluster",)

    def documents(self, compact: sparse.csr_array) -> Documents:
        """The rows of a `compacted` matrix, as the loops take them."""
        return Documents(
            indptr=compact.indptr.astype(np.uint32),
            words=compact.indices.astype(np.uint32),
            counts=compact.data.astype(np.int32),
            amounts=self.amounts(compact).astype(np.int32),
            lengths=pad(compact.sum(1).astype(float), round_up(compact.shape[0], WIDTH)),
        )


_RAW = RawLikelihood(has_levels=True, by_entry=False, is_minimal=False, is_frozen=False)
_FROZEN = Likelihood(has_levels=True, by_entry=True, is_minimal=False, is_frozen=True)
_MINIMAL = Likelihood(has_levels=True, by_entry=True, is_minimal=True, is_frozen=False)
_MULTINOMIAL = Likelihood(has_levels=False, by_entry=False, is_minimal=False, is_frozen=False)

LIKELIHOODS = {
    "raw": RowModel(_RAW, _tokens),
    "scaled": RowModel(_FROZEN, _scaled),
    "presence": RowModel(_FROZEN, _presences),
    "minimal-path": RowModel(_MINIMAL, _presences),
    "multinomial": RowModel(_MULTINOMIAL, _tokens),
}
"""Those that a user can choose."""

STORED_LIKELIHOODS = LIKELIHOODS | {
    "presence-in-order": RowModel(_FROZEN._replace(is_frozen=False), _presences)
}
"""Those that a model can have. In a file of format 1, the βs of "presence" fit an unfrozen P1."""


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
    return WordCounts(
        counts=np.zeros((num_words, num_slots), np.int32),
        sizes=np.zeros(num_slots),
        corpus_counts=np.zeros(num_words, np.int32),
        corpus_size=np.zeros(1),
    )


def empty_record(likelihood: Likelihood, documents: Documents) -> InsertionRecord:
    """A record of the right size for `record_rows` to fill."""
    if by_token(likelihood):
        num_single = int(documents.counts.sum())
        num_repeated = 0
    else:
        num_repeated = int((documents.counts > 1).sum())
        num_single = len(documents.counts) - (num_repeated if likelihood.is_frozen else 0)
    return InsertionRecord(
        single=np.zeros((NUM_RECORDED, round_up(num_single, WIDTH)), np.int32),
        repeated=np.zeros((NUM_RECORDED, round_up(num_repeated, WIDTH)), np.int32),
        num_single=num_single,
        num_repeated=num_repeated,
        sizes=np.zeros(len(documents.lengths)),
    )
