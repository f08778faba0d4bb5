"""How badly a row fits even its best class, against training rows of its own length."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from jaxcount.classification.centroids import Centroids
from jaxcount.classification.class_table import ClassTable
from jaxcount.classification.cpu_scoring import Evidence, map_evidence
from jaxcount.classification.leave_one_out import LeftOut
from jaxcount.classification.refinement import tf_idf
from jaxcount.counts.entries import entries_of

_REFERENCE_ROWS, _KNOTS = 1024, 24
_MOST_MEMBERS = 20_000
_BANDWIDTH = 0.3  # in the log of the number of non-zeros
_LEAST_CLOSENESS = 0.01
# Rows at one length are shrunk towards the spread of all, so that few cannot make it 0.
_POOLED_ROWS = 2


@dataclass(frozen=True)
class FitMeasures:
    """Two measures for each row: the best class's evidence for each non-zero, and the log cosine
    to the nearest centroid. Only the second can tell that every class is far."""

    num_rows: int
    frequencies: np.ndarray
    directions: np.ndarray

    def __call__(
        self, evidence: Evidence, own: tuple[np.ndarray, np.ndarray] | None = None
    ) -> np.ndarray:
        """For training rows, ``own`` is each row's class, and what leaving the row out adds to each
        entry's direction there."""
        frequencies = self.frequencies[evidence.places] - (own is not None)
        values = tf_idf(evidence.owners, evidence.counts, frequencies, self.num_rows)
        cosines = evidence.sum_slots(values, self.directions)
        if own is not None:
            changes = np.bincount(evidence.owners, values * own[1], len(cosines))
            cosines[np.arange(len(cosines)), own[0]] += changes
        support = evidence.sum_values(1 / np.diff(evidence.edges)[evidence.owners]).max(1)
        closeness = cosines.max(1)
        return np.stack([support, np.log(closeness + _LEAST_CLOSENESS)])


@dataclass(frozen=True)
class Novelty:
    """``means`` and ``spreads`` are measures × knots, at the log ``lengths`` of reference rows."""

    fit: FitMeasures
    lengths: np.ndarray
    means: np.ndarray
    spreads: np.ndarray

    @classmethod
    def of(
        cls,
        classes: ClassTable,
        rows: sparse.csr_array,
        left_out: LeftOut,
        centroids: Centroids,
        seed: int,
    ) -> "Novelty | None":
        """From training rows that are left out of their class, half of them thinned to any length.

        None if no row can be left out.
        """
        rng = np.random.default_rng(seed)
        if not len(usable := _shuffled_members(rows, left_out, rng)):
            return None
        chosen = np.resize(usable, _REFERENCE_ROWS)
        thinned, entries = _thinned(rows, chosen, rng)
        fit, sizes = (
            FitMeasures(rows.shape[0], centroids.frequencies, centroids.directions),
            np.diff(thinned.indptr),
        )
        measures = _left_out_measures(fit, classes, thinned, left_out, centroids, chosen, entries)
        return cls(fit, *_standards(np.log(sizes[sizes > 0]), measures[:, sizes > 0]))

    def of_members(
        self,
        classes: ClassTable,
        rows: sparse.csr_array,
        left_out: LeftOut,
        centroids: Centroids,
        seed: int,
    ) -> np.ndarray:
        """The scores of a sample of whole training rows, each left out of its class."""
        chosen = _shuffled_members(rows, left_out, np.random.default_rng(seed))[:_MOST_MEMBERS]
        sample, entries = rows[chosen], entries_of(rows.indptr, chosen)
        training = left_out, centroids, chosen, entries
        return self._standardised(sample, _left_out_measures(self.fit, classes, sample, *training))

    def scores(self, classes: ClassTable, rows: sparse.csr_array) -> np.ndarray:
        """An empty row gets 0."""
        return self._standardised(rows, np.hstack(map_evidence(self.fit, classes, rows)))

    def _standardised(self, rows: sparse.csr_array, measures: np.ndarray) -> np.ndarray:
        sizes = np.diff(rows.indptr)
        curves = self.lengths, self.means, self.spreads
        return np.where(sizes > 0, _shortfall(np.log(sizes.clip(1)), measures, *curves), 0)


def _shuffled_members(
    rows: sparse.csr_array, left_out: LeftOut, rng: np.random.Generator
) -> np.ndarray:
    """The rows that have a count, and whose class has another row."""
    has_company = np.bincount(left_out.labels)[left_out.labels] > 1
    return rng.permutation(np.flatnonzero(has_company & (np.diff(rows.indptr) > 0)))


def _left_out_measures(
    fit: FitMeasures,
    classes: ClassTable,
    sample: sparse.csr_array,
    left_out: LeftOut,
    centroids: Centroids,
    chosen: np.ndarray,
    entries: np.ndarray,
) -> np.ndarray:
    """``sample`` has those entries of the chosen training rows."""
    owners, labels = np.repeat(chosen, np.diff(sample.indptr)), left_out.labels[chosen]
    changes = centroids.own_directions(left_out, entries, owners)
    changes -= centroids.directions[left_out.slots[entries]]

    def measure(evidence: Evidence) -> np.ndarray:
        return fit(evidence, (labels[evidence.rows], changes[evidence.entries]))

    return np.hstack(map_evidence(measure, classes, sample, left_out.take(chosen, entries)))


def _thinned(
    rows: sparse.csr_array, chosen: np.ndarray, rng: np.random.Generator
) -> tuple[sparse.csr_array, np.ndarray]:
    """The chosen rows with some of their counts, and the entries that are left."""
    entries, sizes = entries_of(rows.indptr, chosen), np.diff(rows.indptr)[chosen]
    owners = np.repeat(np.arange(len(chosen)), sizes)
    totals = np.bincount(owners, rows.data[entries])
    probabilities = totals ** -rng.uniform(-1, 1, len(chosen)).clip(0)
    counts = rng.binomial(rows.data[entries], probabilities[owners])
    kept = counts > 0
    edges = np.searchsorted(owners[kept], np.arange(len(chosen) + 1))
    arrays = counts[kept], rows.indices[entries[kept]], edges
    return sparse.csr_array(arrays, (len(chosen), rows.shape[1])), entries[kept]


def _at(lengths: np.ndarray, knots: np.ndarray, curves: np.ndarray) -> np.ndarray:
    return np.stack([np.interp(lengths, knots, curve) for curve in curves])


def _shortfall(
    lengths: np.ndarray, measures: np.ndarray, knots: np.ndarray, *curves: np.ndarray
) -> np.ndarray:
    means, spreads = (_at(lengths, knots, part) for part in curves)
    return ((means - measures) / spreads).sum(0)


def _standards(lengths: np.ndarray, measures: np.ndarray) -> tuple[np.ndarray, ...]:
    """Knots, means and spreads, by kernel smoothing. The reference's shortfalls get variance 1."""
    grid = np.linspace(lengths.min(), lengths.max(), _KNOTS)
    weights = np.exp(-0.5 * ((lengths[:, None] - grid) / _BANDWIDTH) ** 2) + 1e-300
    totals = weights.sum(0)
    knots, means = np.maximum.accumulate(lengths @ weights / totals), measures @ weights / totals
    squares = (measures - _at(lengths, knots, means)) ** 2
    pooled = squares.mean(1, keepdims=True)
    spreads = np.sqrt((squares @ weights + _POOLED_ROWS * pooled) / (totals + _POOLED_ROWS))
    # A measure that never varies, as evidence among one class, is left in its own units.
    spreads[pooled[:, 0] < 1e-12] = 1
    scale = _shortfall(lengths, measures, knots, means, spreads).std()
    return knots, means, spreads * max(scale, 1)
