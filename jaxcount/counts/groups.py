"""Many matrices side by side in flat arrays, so that one program serves them all."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

_MIN_SHARD_WORK = 2**16
_MIN_BALANCE = 0.85


@dataclass(frozen=True)
class Grouped:
    """A matrix whose rows fall into groups, each a count matrix with columns of its own.

    Attributes:
        matrix: rows × columns, where a column is one feature within one group. None is empty.
        row_groups: the group of each row.
        column_groups: the group of each column.
        features: the column of the original matrix that each came from.
    """

    matrix: sparse.csr_array
    num_groups: int
    row_groups: np.ndarray
    column_groups: np.ndarray
    features: np.ndarray

    @property
    def column_totals(self) -> np.ndarray:
        return np.bincount(self.matrix.indices, self.matrix.data, len(self.features))

    @property
    def column_sizes(self) -> np.ndarray:
        """The number of non-zeros in each column."""
        return np.bincount(self.matrix.indices, minlength=len(self.features))


def group(matrix: sparse.csr_array, row_groups: np.ndarray, num_groups: int) -> Grouped:
    """Separate the columns of each group, which come out in order of group and then feature."""
    codes, features = pd.factorize(matrix.indices, sort=True)
    width = max(len(features), 1)
    keys = np.repeat(row_groups.astype(np.int64) * width, np.diff(matrix.indptr)) + codes
    columns, keys = pd.factorize(keys, sort=True)
    separated = sparse.csr_array(
        (matrix.data, columns, matrix.indptr), (len(row_groups), len(keys))
    )
    return Grouped(separated, num_groups, row_groups, keys // width, features[keys % width])


def balanced_shards(work: np.ndarray) -> np.ndarray:
    """A shard for each group, so that shards are many, not small, and about equal in work.

    The choice depends on the data alone, and so results do not depend on the number of cores.
    """
    for num_shards in (16, 8, 4, 2):
        if work.sum() < num_shards * _MIN_SHARD_WORK:
            continue
        loads = np.zeros(num_shards)
        shards = np.zeros(len(work), int)
        for index in np.argsort(-work, kind="stable"):
            shards[index] = loads.argmin()
            loads[shards[index]] += work[index]
        if loads.mean() >= _MIN_BALANCE * loads.max():
            return shards
    return np.zeros(len(work), int)


def as_one_group(matrix: sparse.csr_array) -> Grouped:
    return group(matrix, np.zeros(matrix.shape[0], int), 1)
