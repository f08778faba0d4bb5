"""The document models by name, and the arrays in which their loops take documents and counts.

`loops.documents` defines the models.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.counts.padding import pad, round_up
from jaxcount.loops.documents import Documents, Likelihood, RawLikelihood, Record, Tallies, by_token
from jaxcount.loops.vectors import WIDTH

LEVELS = ("corpus", "cluster", "document")
MAX_CELLS = 2**28

LIKELIHOODS = {
    "presence": Likelihood(has_levels=True, by_presence=True, is_minimal=False),
    "minimal-path": Likelihood(has_levels=True, by_presence=True, is_minimal=True),
    "raw": RawLikelihood(has_levels=True, by_presence=False, is_minimal=False),
    "multinomial": Likelihood(has_levels=False, by_presence=False, is_minimal=False),
}


def levels_of(likelihood: Likelihood) -> tuple[str, ...]:
    """Those that have a β."""
    return LEVELS if likelihood.has_levels else ("cluster",)


def amounts(likelihood: Likelihood, counts: np.ndarray) -> np.ndarray:
    """What entries with these counts add to their cluster."""
    return counts.clip(max=1) if likelihood.by_presence else counts


def compacted(matrix: sparse.csr_array) -> tuple[sparse.csr_array, np.ndarray]:
    """The matrix with only the columns in use, in order, and those columns."""
    words, columns = pd.factorize(matrix.indices, sort=True)
    compact = sparse.csr_array((matrix.data, words, matrix.indptr), (matrix.shape[0], len(columns)))
    return compact.sorted_indices(), columns


def documents_of(compact: sparse.csr_array) -> Documents:
    lengths = pad(compact.sum(1).astype(float), round_up(compact.shape[0], WIDTH))
    edges, words = compact.indptr.astype(np.uint32), compact.indices.astype(np.uint32)
    return Documents(edges, words, compact.data.astype(np.int32), lengths)


def empty_tallies(num_words: int, num_slots: int) -> Tallies:
    """With at least so many slots."""
    num_slots = round_up(num_slots, WIDTH)
    if num_slots * num_words > MAX_CELLS:
        raise ValueError(
            f"Room for {num_slots:,} clusters, in {num_words:,} features, would pass the limit of "
            f"{MAX_CELLS:,} cells. Drop the rarest features, or fix a lower concentration."
        )
    counts, corpus = np.zeros((num_words, num_slots), np.int32), np.zeros(num_words, np.int32)
    return Tallies(counts, np.zeros(num_slots), corpus, np.zeros(1))


def empty_record(likelihood: Likelihood, documents: Documents) -> Record:
    counts = documents.counts
    sizes = (counts.sum(), 0) if by_token(likelihood) else (len(counts), (counts > 1).sum())
    single, repeated = (np.zeros((5, round_up(size, WIDTH)), np.int32) for size in sizes)
    return Record(single, repeated, int(sizes[0]), int(sizes[1]), np.zeros(len(documents.lengths)))
