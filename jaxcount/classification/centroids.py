"""The direction of each class's mean row, in tf-idf."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from jaxcount.classification.class_table import ClassTable
from jaxcount.classification.leave_one_out import LeftOut
from jaxcount.classification.refinement import inverse_frequency, tf_idf
from jaxcount.counts.entries import row_indices_of


@dataclass(frozen=True)
class Centroids:
    """The weighted sum of each class's training rows as tf-idf vectors, with and without each row.

    Attributes:
        frequencies: for each feature index, the number of originals that have the feature.
        tf_idf: for each entry, its value if its row were new.
        directions: for each pair index, the class's sum, scaled to length 1.
        lengths: for each class, the length of its sum.
        lengths_without_row: for each row, the length of the sum of the rest of its class.
        left_out_cosines: for each row, its cosine with that sum.
    """

    frequencies: np.ndarray
    tf_idf: np.ndarray
    directions: np.ndarray
    lengths: np.ndarray
    lengths_without_row: np.ndarray
    left_out_cosines: np.ndarray

    @classmethod
    def of(
        cls,
        classes: ClassTable,
        rows: sparse.csr_array,
        pair_indices: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        is_first: np.ndarray,
    ) -> Self:
        """The arguments are those of `LeftOut.of`."""
        num_rows, num_feature_indices = rows.shape
        row_indices = row_indices_of(rows.indptr)
        in_first_row = np.repeat(is_first, np.diff(rows.indptr))
        frequencies = np.bincount(rows.indices[in_first_row], minlength=num_feature_indices)
        # A new row would not count in the frequencies of its features.
        inverse_frequencies = inverse_frequency((frequencies - 1).clip(0), is_first.sum())
        values = tf_idf(row_indices, np.log(rows.data), inverse_frequencies.take(rows.indices))

        weighted_values = values * weights.take(row_indices)
        num_pairs = classes.num_pair_indices
        sums = np.bincount(pair_indices, weighted_values, num_pairs).astype(float)
        pair_classes = classes.pair_keys % classes.num_classes
        squared_lengths = np.bincount(pair_classes, sums[1:] ** 2, classes.num_classes)

        # A class's sum is the rest plus w x, for a row x of length 1 and weight w. So the squared
        # length of the rest is that of the sum, less 2 w (x · rest) and w².
        products = sums.take(pair_indices)
        products -= weighted_values
        products *= values
        dot_with_rest = np.bincount(row_indices, products, num_rows)
        squared_rest = squared_lengths[labels] - 2 * weights * dot_with_rest - weights**2
        # What is left of a class that has another row is at least as long as that row.
        lengths_without_row = np.sqrt(np.maximum(squared_rest, weights.min() ** 2))

        lengths = np.sqrt(squared_lengths)
        sums[1:] /= lengths[pair_classes]
        return cls(
            frequencies=frequencies,
            tf_idf=values.astype(np.float32),
            directions=sums,
            lengths=lengths,
            lengths_without_row=lengths_without_row,
            left_out_cosines=dot_with_rest / lengths_without_row,
        )

    def direction_changes(
        self, left_out: LeftOut, entries: np.ndarray, row_indices: np.ndarray
    ) -> np.ndarray:
        """For some training entries and their rows, how leaving the row out changes the direction.

        That is the direction of the row's class, at the entry's feature.
        """
        with_row = self.directions[left_out.pair_indices[entries]]
        sums = with_row * self.lengths[left_out.labels[row_indices]]
        rest = sums - left_out.weights[row_indices] * self.tf_idf[entries]
        without_row = rest.clip(0) / self.lengths_without_row[row_indices]
        return without_row - with_row
