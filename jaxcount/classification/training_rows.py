"""A classifier's training rows, as they were given and with their copies merged."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxcount.classification.row_weights import within_classes
from jaxcount.counts.overlap import SeenFeatures


class MergedRows(NamedTuple):
    """One row for each original and label. The rows of one original are adjacent.

    Attributes:
        weights: the summed weights of each row's copies.
        class_weights: the same, where the weights of a class's rows have a mean of 1.
        is_first: whether a row is the first of its original.
    """

    matrix: sparse.csr_array
    labels: np.ndarray
    weights: np.ndarray
    class_weights: np.ndarray
    is_first: np.ndarray


@dataclass(frozen=True)
class TrainingRows:
    """A row and all its copies have one *original*, and are left out together.

    Attributes:
        groups, weights: the number of each row's class, and its weight.
        copies: the result of `copy_numbers`. It is None in files of formats 1 and 2, whose models
            left each row out alone.
    """

    matrix: sparse.csr_array
    groups: np.ndarray
    weights: np.ndarray
    copies: np.ndarray | None

    @property
    def originals(self) -> np.ndarray:
        return np.arange(len(self.groups)) if self.copies is None else self.copies

    def take(self, mask: np.ndarray) -> "TrainingRows":
        parts = self.matrix, self.groups, self.weights, self.originals
        return TrainingRows(*(part[mask] for part in parts))

    def _matrix_of(self, rows: np.ndarray) -> sparse.csr_array:
        is_whole = np.array_equal(rows, np.arange(len(self.groups)))
        return self.matrix if is_whole else self.matrix[rows]

    def merged(self) -> MergedRows:
        keys = self.originals * (self.groups.max() + np.int64(1)) + self.groups
        _, rows, places = np.unique(keys, return_index=True, return_inverse=True)
        return MergedRows(
            matrix=self._matrix_of(rows),
            labels=self.groups[rows],
            weights=np.bincount(places, self.weights),
            class_weights=np.bincount(places, within_classes(self.weights, self.groups)),
            is_first=np.diff(self.originals[rows], prepend=-1) > 0,
        )

    def seen(self) -> SeenFeatures:
        """The features of the originals. With copies, no feature would seem unique to a row."""
        return SeenFeatures.of(self._matrix_of(np.unique(self.originals, return_index=True)[1]))
