"""What a training row's own class would hold without it."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from jaxcount.classification.class_table import ClassTable
from jaxcount.classification.row_weights import within_classes


@dataclass(frozen=True)
class LeftOut:
    """What each training row's class would hold without that row.

    Each class keeps its mass and total weight, and the base measure keeps its scale.

    Attributes:
        labels: the class of each row.
        weights: the weight of each row, over the mean of its class.
        slots: for each entry, its slot in that class.
        totals: for each entry, that slot's total without the row.
    """

    labels: np.ndarray
    weights: np.ndarray
    slots: np.ndarray
    totals: np.ndarray

    @classmethod
    def of(
        cls, classes: ClassTable, rows: sparse.csr_array, labels: np.ndarray, weights: np.ndarray
    ) -> "LeftOut":
        """``rows`` are all the training rows, with places for columns."""
        weights, sizes = within_classes(weights, labels), np.diff(rows.indptr)
        owners, own = np.repeat(labels, sizes), np.repeat(weights, sizes)
        slots = classes.slots_of(rows.indices, owners)
        others, totals = np.bincount(slots, own)[slots] - own, classes.totals[0].take(slots)
        rates = totals / classes.measure.rate[owners, 0]
        totals -= own * classes.description.mean_additions(rows.data, rates)
        return cls(labels, weights, slots, np.where(others > 0, np.maximum(totals, others), 0))

    def take(self, rows: np.ndarray | slice, entries: np.ndarray | slice) -> "LeftOut":
        by_entry = self.slots[entries], self.totals[entries]
        return LeftOut(self.labels[rows], self.weights[rows], *by_entry)
