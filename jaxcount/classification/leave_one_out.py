"""What a training row's own class would hold without it."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from jaxcount.classification.class_table import ClassTable
from jaxcount.counts.entries import owners_of


@dataclass(frozen=True)
class LeftOut:
    """Each class keeps its mass and total weight, and the base measure keeps its scale.

    Attributes:
        labels: the class of each row.
        slots: for each entry, its slot in that class.
        totals: for each entry, that slot's total without the row.
    """

    labels: np.ndarray
    slots: np.ndarray
    totals: np.ndarray

    @classmethod
    def of(cls, classes: ClassTable, rows: sparse.csr_array, labels: np.ndarray) -> "LeftOut":
        """``rows`` are all the training rows, with places for columns."""
        owners = labels[owners_of(rows.indptr)]
        slots = classes.slots_of(rows.indices, owners)
        others, totals = np.bincount(slots)[slots] - 1, classes.totals[0].take(slots)
        weights = totals / classes.measure.rate[owners, 0]
        totals -= classes.kernel.process.mean_additions(rows.data, weights)
        return cls(labels, slots, np.where(others > 0, np.maximum(totals, others), 0))

    def take(self, rows: np.ndarray | slice, entries: np.ndarray | slice) -> "LeftOut":
        return LeftOut(self.labels[rows], self.slots[entries], self.totals[entries])
