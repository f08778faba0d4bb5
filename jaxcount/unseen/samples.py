"""Samples as the classical estimators see them: how often each feature was seen, in how many units.

A *unit* is one individual or read in a sample of counts, and one row in a sample of presences.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.arguments import CountsLike
from jaxcount.counts.entries import row_indices_of, summed
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.summaries import incidence, tally
from jaxcount.counts.table import Counts
from jaxcount.counts.validation import unmasked


def as_table(counts: CountsLike, layer: str | None) -> Counts:
    """Any table, or one sample as a row. That may come as a vector, a dict or a lone column."""
    if isinstance(counts, Mapping):
        counts = pd.Series(counts)
    if isinstance(counts, pd.Series):
        counts = counts.to_frame("sample" if counts.name is None else counts.name).T
    elif sparse.issparse(counts) and counts.ndim == 1:
        counts = counts.reshape(1, -1)
    elif isinstance(counts, list | tuple) or len(getattr(counts, "shape", ())) == 1:
        counts = np.atleast_2d(unmasked(counts))
    table = as_counts(counts, layer)
    num_rows, num_columns = table.shape
    # One feature has no diversity, so such a column lists the features of one sample.
    if num_columns == 1 and num_rows > 1 and table.matrix.max() > 1:
        return Counts(table.matrix.T, row_names=table.column_names)
    return table


class Samples(NamedTuple):
    """Several samples, each as the numbers of features that it saw 1, 2, 3, ... times.

    A *class* is the features that one sample saw equally often. A *removal* takes one unit from a
    sample, for the jackknife.

    Attributes:
        sizes: each sample's number of units.
        owners, times_seen, frequencies: each class's sample, count or incidence, and size.
        removals: removals × classes: the features of each class that are then seen once less.
        removal_owners, repeats: each removal's sample, and the number of units that it stands for.
    """

    sizes: np.ndarray
    owners: np.ndarray
    times_seen: np.ndarray
    frequencies: np.ndarray
    removals: sparse.csr_array
    removal_owners: np.ndarray
    repeats: np.ndarray
    of_presences: bool

    @classmethod
    def of_counts(cls, matrix: sparse.csr_array) -> Self:
        """A sample for each row."""
        owners, counts, frequencies = map(
            np.asarray, tally(row_indices_of(matrix.indptr), matrix.data)
        )
        return cls(
            sizes=matrix.sum(1).astype(float),
            owners=owners,
            times_seen=counts,
            frequencies=frequencies,
            removals=sparse.eye_array(len(owners), format="csr"),
            removal_owners=owners,
            repeats=counts * frequencies,
            of_presences=False,
        )

    @classmethod
    def of_rows(cls, matrix: sparse.csr_array, groups: np.ndarray | None = None) -> Self:
        """A sample of presences for each group of rows, which are numbered from 0."""
        groups = np.zeros(matrix.shape[0], int) if groups is None else groups
        rows = row_indices_of(matrix.indptr)
        _, columns = np.unique(matrix.indices, return_inverse=True)
        presences = incidence(rows, columns, (matrix.shape[0], columns.max(initial=0) + 1))
        by_group = summed(presences, groups)
        owners, times_seen, frequencies = map(
            np.asarray, tally(row_indices_of(by_group.indptr), by_group.data)
        )
        # Classes are in the order of their sample and then their incidence, as these codes are.
        base = len(groups) + 1
        of_entries = groups[rows] * base + by_group[groups[rows], columns]
        classes = np.searchsorted(owners.astype(np.int64) * base + times_seen, of_entries)
        return cls(
            sizes=np.bincount(groups).astype(float),
            owners=owners,
            times_seen=times_seen,
            frequencies=frequencies,
            removals=incidence(rows, classes, (len(groups), len(owners))),
            removal_owners=groups,
            repeats=np.ones(len(groups)),
            of_presences=True,
        )

    def total(self, values: np.ndarray) -> np.ndarray:
        """For each sample, the sum over its features of a value for each class."""
        return np.bincount(self.owners, self.frequencies * values, len(self.sizes))

    def seen(self, times: int) -> np.ndarray:
        """The number of features that each sample saw exactly this often."""
        return self.total(self.times_seen == times)

    @property
    def num_features(self) -> np.ndarray:
        return self.total(np.ones(len(self.owners)))

    def _over_units(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.removal_owners, self.repeats * values, len(self.sizes))

    def spread(self, values: np.ndarray) -> np.ndarray:
        """For each sample, the sum over its units of the squared deviations of a value."""
        means = self._over_units(values) / self.sizes.clip(1)
        return self._over_units((values - means[self.removal_owners]) ** 2)

    @property
    def overdispersion(self) -> np.ndarray:
        """φ ≥ 1: how much more than by chance the units differ in the features they alone have."""
        spread = self.spread(self.removals @ (self.times_seen == 1))
        return (spread / self.seen(1).clip(1) * self.sizes / (self.sizes - 1).clip(1)).clip(1)

    @property
    def effective_sizes(self) -> np.ndarray:
        """Rows of unequal depth repeat each other's features as seldom as fewer equal rows would.

        Among J equal rows, two entries lie in the same row with a probability of about 1/J.
        """
        entries = self.removals.sum(1)
        total = self._over_units(entries)
        in_same_row = self._over_units(entries * (entries - 1)) / (total * (total - 1)).clip(1)
        return (1 / np.maximum(in_same_row, 1 / self.sizes.clip(1))).clip(2)
