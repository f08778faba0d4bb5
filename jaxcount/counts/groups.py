"""Many matrices side by side in flat arrays, so that one program serves them all."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from jaxcount.counts.entries import numbered

_NUMBERS_OF_SHARDS = 16, 8, 4, 2
_MIN_SHARD_WORK = 2**16
_MIN_BALANCE = 0.85  # the mean work of the shards, as a share of the largest


@dataclass(frozen=True)
class Grouped:
    """A matrix whose rows fall into groups, each a count matrix with columns of its own.

    Attributes:
        matrix: rows × columns, where a column is one feature within one group. No column is empty.
        row_groups: the group of each row.
        column_groups: the group of each column.
        features: for each column, the column of the original matrix that it came from.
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
    feature_codes, features = numbered(matrix.indices)
    width = max(len(features), 1)

    # Each pair of a group and a feature is one integer key, and each distinct key is a new column.
    row_offsets = row_groups.astype(np.int64) * width
    keys = np.repeat(row_offsets, np.diff(matrix.indptr)) + feature_codes
    columns, keys = numbered(keys)
    shape = (len(row_groups), len(keys))
    return Grouped(
        matrix=sparse.csr_array((matrix.data, columns, matrix.indptr), shape),
        num_groups=num_groups,
        row_groups=row_groups,
        column_groups=keys // width,
        features=features[keys % width],
    )


def as_one_group(matrix: sparse.csr_array) -> Grouped:
    return group(matrix, np.zeros(matrix.shape[0], int), 1)


def balanced_shards(work: np.ndarray) -> np.ndarray:
    """A shard for each group, so that shards are many, not small, and about equal in work.

    The choice depends on the data alone, and so results do not depend on the number of cores.
    """
    for num_shards in _NUMBERS_OF_SHARDS:
        if work.sum() < num_shards * _MIN_SHARD_WORK:
            continue
        # From the largest down, each group goes to the shard that has the least work so far.
        loads = np.zeros(num_shards)
        shards = np.zeros(len(work), int)
        for index in np.argsort(-work, kind="stable"):
            shards[index] = loads.argmin()
            loads[shards[index]] += work[index]
        if loads.mean() >= _MIN_BALANCE * loads.max():
            return shards
    return np.zeros(len(work), int)
