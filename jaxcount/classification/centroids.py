"""The direction of each class's mean row, in tf-idf."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from jaxcount.classification.class_table import ClassTable
from jaxcount.classification.leave_one_out import LeftOut
from jaxcount.classification.refinement import tf_idf
from jaxcount.counts.entries import row_indices_of


@dataclass(frozen=True)
class Centroids:
    """The mean tf-idf vector of each class's training rows.

    Attributes:
        frequencies: for each place, the originals that have it.
        values: the tf-idf of each entry, as if its row were new.
        directions: for each slot. Those of a class have length 1.
        lengths: for each class, that of the sum of its rows.
        rest: for each row, the same without it.
        own_closeness: the cosine between each row and the centroid of the rest of its class.
    """

    frequencies: np.ndarray
    values: np.ndarray
    directions: np.ndarray
    lengths: np.ndarray
    rest: np.ndarray
    own_closeness: np.ndarray

    @classmethod
    def of(cls, classes: ClassTable, rows: sparse.csr_array, left_out: LeftOut) -> "Centroids":
        num_rows = rows.shape[0]
        row_indices = row_indices_of(rows.indptr)
        frequencies = np.bincount(
            rows.indices[left_out.is_first[row_indices]], minlength=rows.shape[1]
        )
        values = tf_idf(
            row_indices, rows.data, frequencies[rows.indices] - 1, left_out.num_originals
        )
        weights = left_out.weights
        added = values * left_out.weights[row_indices]
        sums = np.bincount(left_out.slots, added, classes.totals.size).astype(float)
        slot_classes = classes.slot_keys % classes.num_classes
        squares = np.bincount(slot_classes, sums[1:] ** 2, classes.num_classes)
        overlap = np.bincount(row_indices, values * (sums[left_out.slots] - added), num_rows)
        # What is left of a class that has another row is at least as long as that row.
        rest = squares[left_out.labels] - 2 * weights * overlap - weights**2
        rest = np.sqrt(np.maximum(rest, weights.min() ** 2))
        sums[1:] /= np.sqrt(squares[slot_classes])
        return cls(
            frequencies, values.astype(np.float32), sums, np.sqrt(squares), rest, overlap / rest
        )

    def own_directions(
        self, left_out: LeftOut, entries: np.ndarray, row_indices: np.ndarray
    ) -> np.ndarray:
        """For these entries of these rows, the direction of their class without the row."""
        sums = self.directions[left_out.slots[entries]] * self.lengths[left_out.labels[row_indices]]
        return (sums - left_out.weights[row_indices] * self.values[entries]).clip(0) / self.rest[
            row_indices
        ]
