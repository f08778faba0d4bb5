"""What the classes would hold without a training row and its copies."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from jaxcount.classification.class_table import ClassTable
from jaxcount.counts.entries import entries_of


@dataclass(frozen=True)
class LeftOut:
    """What each training row's class would hold without that row.

    Each class keeps its mass and total weight, and the base measure keeps its scale.

    The rows are `MergedRows`, so an original with several labels has adjacent rows, each of which
    is left out of its own class. `share` then gives each of them the results of all. So they are
    always selected together.

    Attributes:
        labels: the class of each row.
        weights: how much each row counts in its class, where a row usually counts 1.
        is_first: whether a row is the first of its original.
        slots: for each entry, its slot in that class.
        totals: for each entry, that slot's total without the row.
        losses: for each entry, the number of classes that lose its feature with the original.
    """

    labels: np.ndarray
    weights: np.ndarray
    is_first: np.ndarray
    slots: np.ndarray
    totals: np.ndarray
    losses: np.ndarray

    @classmethod
    def of(
        cls,
        classes: ClassTable,
        rows: sparse.csr_array,
        labels: np.ndarray,
        weights: np.ndarray,
        is_first: np.ndarray,
    ) -> "LeftOut":
        """``rows`` are all the training rows, with places for columns."""
        sizes = np.diff(rows.indptr)
        row_indices = np.repeat(labels, sizes)
        own = np.repeat(weights, sizes)
        slots = classes.slots_of(rows.indices, row_indices)
        others = np.bincount(slots, own)[slots] - own
        totals = classes.totals[0].take(slots)
        rates = totals / classes.measure.rate[row_indices, 0]
        totals -= own * classes.description.mean_additions(rows.data, rates)
        totals = np.where(others > 0, np.maximum(totals, others), 0)
        losses = (totals == 0).astype(np.int32)
        _, later, firsts = _later_entries(is_first, rows.indptr)
        np.add.at(losses, firsts, losses[later])
        losses[later] = losses[firsts]
        return cls(labels, weights, is_first, slots, totals, losses)

    def take(self, rows: np.ndarray | slice, entries: np.ndarray | slice) -> "LeftOut":
        by_row = self.labels[rows], self.weights[rows], self.is_first[rows]
        return LeftOut(*by_row, self.slots[entries], self.totals[entries], self.losses[entries])

    @property
    def originals(self) -> np.ndarray:
        """The number of each row's original."""
        return self.is_first.cumsum() - 1

    @property
    def num_originals(self) -> int:
        return int(self.is_first.sum())

    def rows_of(self, originals: np.ndarray) -> np.ndarray:
        return entries_of(np.flatnonzero(np.append(self.is_first, True)), originals)

    def usable(self, rows: sparse.csr_array) -> np.ndarray:
        """The originals that have a count, and whose classes each have another."""
        is_usable = (np.bincount(self.labels)[self.labels] > 1) & (np.diff(rows.indptr) > 0)
        return np.flatnonzero(np.bincount(self.originals, ~is_usable) == 0)

    def share(self, table: np.ndarray, indptr: np.ndarray | None = None) -> None:
        """Give all the rows of an original each one's value in its own class, in place.

        ``table`` is rows × classes or, given the rows' ``indptr``, entries × classes.
        """
        indptr = np.arange(len(table) + 1) if indptr is None else indptr
        row_indices, later, firsts = _later_entries(self.is_first, indptr)
        labels = self.labels[row_indices]
        table[firsts, labels] = table[later, labels]
        table[later] = table[firsts]


def _later_entries(is_first: np.ndarray, indptr: np.ndarray) -> tuple[np.ndarray, ...]:
    """For the entries of rows that are not first: their rows, them, and those of the first rows."""
    rows = np.flatnonzero(~is_first)
    indptr = indptr.astype(np.int64)
    firsts = np.flatnonzero(is_first)[is_first.cumsum()[rows] - 1]
    row_indices = np.repeat(rows, np.diff(indptr)[rows])
    return row_indices, entries_of(indptr, rows), entries_of(indptr, firsts)
