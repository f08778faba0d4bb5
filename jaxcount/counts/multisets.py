"""Rows or columns up to the order of their counts, which is all that a density needs."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse


class Multisets(NamedTuple):
    """``tallies`` is sets × distinct ``counts``: how often each set holds each."""

    counts: np.ndarray
    tallies: sparse.csr_array

    @property
    def sizes(self) -> np.ndarray:
        return self.tallies @ np.ones(len(self.counts))

    @property
    def totals(self) -> np.ndarray:
        return self.tallies @ self.counts

    def distinct(self) -> tuple["Multisets", np.ndarray]:
        """The sets without repeats, and the place of each set among those."""
        content = np.column_stack([self.tallies.indices, self.tallies.data])
        bounds = self.tallies.indptr.tolist()
        first_with: dict[bytes, int] = {}
        firsts = [
            first_with.setdefault(content[bounds[i] : bounds[i + 1]].tobytes(), i)
            for i in range(len(bounds) - 1)
        ]
        kept, places = np.unique(np.array(firsts, int), return_inverse=True)
        return Multisets(self.counts, self.tallies[kept]), places


def incidence(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """How often each (row, column) pair occurs."""
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)


def multisets(owners: np.ndarray, counts: np.ndarray, num_owners: int) -> Multisets:
    codes, distinct = pd.factorize(counts, sort=True)
    return Multisets(distinct.astype(float), incidence(owners, codes, (num_owners, len(distinct))))


def of_rows(matrix: sparse.csr_array) -> Multisets:
    return multisets(matrix.tocoo(copy=False).coords[0], matrix.data, matrix.shape[0])


def of_columns(matrix: sparse.csr_array) -> tuple[np.ndarray, Multisets]:
    """The columns that are not all zero, in order, and their counts."""
    columns, features = pd.factorize(matrix.indices, sort=True)
    return features, multisets(columns, matrix.data, len(features))
