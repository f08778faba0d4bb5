"""What the classes would hold without a training row and its copies."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from jaxcount.classification.class_table import ClassTable
from jaxcount.counts.entries import entries_of


@dataclass(frozen=True)
class LeftOut:
    """What each training row's class would hold without that row.

    Each class keeps its mass and total weight, and the base measure keeps its scale.

    The rows are `MergedRows`. So an original whose copies have several labels has one row for each
    label, and those rows are adjacent. Each of them is scored without itself in its own class, and
    `share_within_originals` then combines the results, as if the original had left all its classes
    at once. The rows of an original must therefore always be selected together.

    Attributes:
        labels: for each row, the number of its class.
        weights: for each row, how much it counts in its class, where a row usually counts 1.
        is_first: for each row, whether it is the first of its original.
        pair_indices: for each entry, the index of its feature with its row's class.
        totals: for each entry, that pair's total without the row.
        lost_presence: for each entry, how many classes have its feature only from this original.
    """

    labels: np.ndarray
    weights: np.ndarray
    is_first: np.ndarray
    pair_indices: np.ndarray
    totals: np.ndarray
    lost_presence: np.ndarray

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
        """``rows`` are all the training rows, with feature indices. ``classes`` has one draw."""
        row_sizes = np.diff(rows.indptr)
        entry_weights = np.repeat(weights, row_sizes)

        # Take away what each entry added to its total: its count, or its expected number of tables.
        totals = classes.totals[0].take(pair_indices)
        feature_weights = totals / np.repeat(classes.measure.rate[labels, 0], row_sizes)
        totals -= entry_weights * classes.process.mean_additions(rows.data, feature_weights)

        # Every other row that has the feature adds at least its own weight to the total. If there
        # is no such row, the class no longer has the feature.
        others_weight = np.bincount(pair_indices, entry_weights).take(pair_indices)
        others_weight -= entry_weights
        np.maximum(totals, others_weight, out=totals)
        totals *= others_weight > 0

        # An original with several labels may take a feature away from several classes.
        lost_presence = (totals == 0).astype(np.int32)
        repeats = _repeated_entries(is_first, rows.indptr)
        np.add.at(lost_presence, repeats.first_entries, lost_presence[repeats.entries])
        lost_presence[repeats.entries] = lost_presence[repeats.first_entries]
        return cls(labels, weights, is_first, pair_indices, totals, lost_presence)

    def take(self, rows: np.ndarray | slice, entries: np.ndarray | slice) -> "LeftOut":
        """The part for some rows, and for some or all of those rows' entries."""
        return LeftOut(
            labels=self.labels[rows],
            weights=self.weights[rows],
            is_first=self.is_first[rows],
            pair_indices=self.pair_indices[entries],
            totals=self.totals[entries],
            lost_presence=self.lost_presence[entries],
        )

    @property
    def originals(self) -> np.ndarray:
        """The number of each row's original."""
        return self.is_first.cumsum() - 1

    @property
    def num_originals(self) -> int:
        return int(self.is_first.sum())

    def rows_of(self, originals: np.ndarray) -> np.ndarray:
        """All the rows of these originals, in the originals' order."""
        # Originals are runs of rows, just as the rows of a CSR matrix are runs of entries.
        boundaries = np.flatnonzero(np.append(self.is_first, True))
        return entries_of(boundaries, originals)

    def usable_originals(self, rows: sparse.csr_array) -> np.ndarray:
        """The originals that can be left out: they have a count, and are alone in no class."""
        has_classmates = np.bincount(self.labels)[self.labels] > 1
        is_usable = has_classmates & (np.diff(rows.indptr) > 0)
        num_unusable_rows = np.bincount(self.originals, ~is_usable)
        return np.flatnonzero(num_unusable_rows == 0)

    def share_within_originals(self, values: np.ndarray, indptr: np.ndarray | None = None) -> None:
        """Make an original's rows equal, in place. Each row supplies the value for its own class.

        ``values`` is rows × classes or, given the rows' ``indptr``, entries × classes.
        """
        if indptr is None:
            indptr = np.arange(len(values) + 1)
        repeats = _repeated_entries(self.is_first, indptr)
        labels = self.labels[repeats.row_indices]
        # The original's first row collects the values, and the other rows then copy it.
        values[repeats.first_entries, labels] = values[repeats.entries, labels]
        values[repeats.entries] = values[repeats.first_entries]


class _RepeatedEntries(NamedTuple):
    """The entries of the rows that are not the first of their original.

    Attributes:
        row_indices: the row of each.
        first_entries: for each, the same entry in its original's first row.
    """

    entries: np.ndarray
    row_indices: np.ndarray
    first_entries: np.ndarray


def _repeated_entries(is_first: np.ndarray, indptr: np.ndarray) -> _RepeatedEntries:
    indptr = indptr.astype(np.int64)
    later_rows = np.flatnonzero(~is_first)
    originals = is_first.cumsum()[later_rows] - 1
    first_rows = np.flatnonzero(is_first)[originals]
    return _RepeatedEntries(
        entries=entries_of(indptr, later_rows),
        row_indices=np.repeat(later_rows, np.diff(indptr)[later_rows]),
        first_entries=entries_of(indptr, first_rows),
    )
