"""A classifier's training rows: as given, with their copies merged, and ready to be left out.

A row and all its copies have one *original*, and are left out together.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from jaxcount.classification.centroids import Centroids
from jaxcount.classification.class_table import ClassTable
from jaxcount.classification.leave_one_out import LeftOut
from jaxcount.classification.row_weights import within_classes
from jaxcount.counts.overlap import SeenFeatures
from jaxcount.runtime.threads import parallel_map


class MergedRows(NamedTuple):
    """One row for each original and label. The rows of one original are adjacent.

    Attributes:
        labels: the number of each row's class.
        weights: the summed weights of each row's copies.
        weights_in_class: the same, on a scale where each class's given rows have a mean of 1.
        is_first: whether a row is the first of its original.
    """

    matrix: sparse.csr_array
    labels: np.ndarray
    weights: np.ndarray
    weights_in_class: np.ndarray
    is_first: np.ndarray


@dataclass(frozen=True)
class TrainingRows:
    """The training rows as they were given.

    Attributes:
        groups: the number of each row's class.
        weights: the user's weight of each row.
        copies: the result of `copy_numbers`. It is None in files of formats 1 and 2, whose models
            left each row out alone.
    """

    matrix: sparse.csr_array
    groups: np.ndarray
    weights: np.ndarray
    copies: np.ndarray | None

    @property
    def originals(self) -> np.ndarray:
        """The number of each row's original."""
        return np.arange(len(self.groups)) if self.copies is None else self.copies

    def take(self, mask: np.ndarray) -> "TrainingRows":
        return TrainingRows(
            self.matrix[mask], self.groups[mask], self.weights[mask], self.originals[mask]
        )

    def merged(self) -> MergedRows:
        """These rows, where copies that have the same label have become one row."""
        num_classes = self.groups.max() + np.int64(1)
        keys = self.originals * num_classes + self.groups
        _, kept_rows, merged_indices = np.unique(keys, return_index=True, return_inverse=True)
        return MergedRows(
            matrix=self._matrix_of(kept_rows),
            labels=self.groups[kept_rows],
            weights=np.bincount(merged_indices, self.weights),
            weights_in_class=np.bincount(merged_indices, within_classes(self.weights, self.groups)),
            is_first=np.diff(self.originals[kept_rows], prepend=-1) > 0,
        )

    def seen(self) -> SeenFeatures:
        """The features of the originals. With copies, no feature would seem unique to a row."""
        _, first_rows = np.unique(self.originals, return_index=True)
        return SeenFeatures.of(self._matrix_of(first_rows))

    def _matrix_of(self, rows: np.ndarray) -> sparse.csr_array:
        """``matrix[rows]``, which is not a copy if those are all the rows in order."""
        is_whole = np.array_equal(rows, np.arange(len(self.groups)))
        return self.matrix if is_whole else self.matrix[rows]


class TrainingSet(NamedTuple):
    """All that is needed to score each training row as if it had been left out of its class.

    Attributes:
        classes: one draw of every class.
        rows: the merged rows, with feature indices for columns.
        weights: `MergedRows.weights`.
    """

    classes: ClassTable
    rows: sparse.csr_array
    weights: np.ndarray
    left_out: LeftOut
    centroids: Centroids

    @classmethod
    def of(cls, classes: ClassTable, merged: MergedRows) -> Self:
        rows = classes.with_feature_indices(merged.matrix)
        entry_labels = np.repeat(merged.labels, np.diff(rows.indptr))
        pair_indices = classes.pair_indices_of(rows.indices, entry_labels).astype(np.intp)

        def make(part: Any) -> Any:
            weights = merged.weights_in_class
            return part.of(classes, rows, pair_indices, merged.labels, weights, merged.is_first)

        left_out, centroids = parallel_map(make, [LeftOut, Centroids])
        return cls(classes, rows, merged.weights, left_out, centroids)

    def usable_originals(self) -> np.ndarray:
        """The originals that can be left out."""
        return self.left_out.usable_originals(self.rows)

    def loss_weights(self) -> np.ndarray:
        """Each row's weight in a loss. They add up to the number of originals, not of copies."""
        return self.weights / (self.weights.sum() / self.left_out.num_originals)
