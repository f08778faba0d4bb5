"""How badly a row fits even its best class, against training rows of its own length."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxcount.classification.centroids import Centroids
from jaxcount.classification.class_table import ClassTable
from jaxcount.classification.cpu_scoring import Evidence, map_evidence
from jaxcount.classification.leave_one_out import LeftOut
from jaxcount.classification.refinement import tf_idf
from jaxcount.counts.entries import entries_of, row_indices_of

_REFERENCE_ROWS = 1024
_KNOTS = 24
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
        self, evidence: Evidence, own: tuple[LeftOut, np.ndarray] | None = None
    ) -> np.ndarray:
        """For training rows, ``own`` is their `LeftOut`, and what leaving a row out adds to each
        entry's direction in its class."""
        frequencies = self.frequencies[evidence.places] - (own is not None)
        values = tf_idf(evidence.row_indices, evidence.counts, frequencies, self.num_rows)
        cosines = evidence.sum_slots(values, self.directions)
        if own is not None:
            changes = np.bincount(evidence.row_indices, values * own[1], len(cosines))
            cosines[np.arange(len(cosines)), own[0].labels] += changes
            own[0].share(cosines)
        support = evidence.sum_values(1 / np.diff(evidence.indptr)[evidence.row_indices]).max(1)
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
        usable = rng.permutation(left_out.usable(rows))
        if not len(usable):
            return None
        chosen = left_out.rows_of(np.resize(usable, _REFERENCE_ROWS))
        is_first = left_out.is_first[chosen]
        thinned, entries = _thinned(rows, chosen, is_first, rng)
        fit = FitMeasures(left_out.num_originals, centroids.frequencies, centroids.directions)
        sizes = np.diff(thinned.indptr)
        measures = _left_out_measures(fit, classes, thinned, left_out, centroids, chosen, entries)
        kept = is_first & (sizes > 0)
        return cls(fit, *_standards(np.log(sizes[kept]), measures[:, kept]))

    def of_members(
        self,
        classes: ClassTable,
        rows: sparse.csr_array,
        left_out: LeftOut,
        centroids: Centroids,
        seed: int,
    ) -> np.ndarray:
        """The scores of a sample of whole originals, each left out of its classes."""
        usable = np.random.default_rng(seed).permutation(left_out.usable(rows))
        chosen = left_out.rows_of(usable[:_MOST_MEMBERS])
        sample = rows[chosen]
        entries = entries_of(rows.indptr, chosen)
        training = left_out, centroids, chosen, entries
        measures = _left_out_measures(self.fit, classes, sample, *training)
        return self._standardised(sample, measures)[left_out.is_first[chosen]]

    def scores(self, classes: ClassTable, rows: sparse.csr_array) -> np.ndarray:
        """An empty row gets 0."""
        return self._standardised(rows, np.hstack(map_evidence(self.fit, classes, rows)))

    def _standardised(self, rows: sparse.csr_array, measures: np.ndarray) -> np.ndarray:
        sizes = np.diff(rows.indptr)
        curves = self.lengths, self.means, self.spreads
        return np.where(sizes > 0, _shortfall(np.log(sizes.clip(1)), measures, *curves), 0)


class Thresholds(NamedTuple):
    """Order statistics of the members' novelty scores. Rank 1 is the highest score.

    Only the ranks of rates with two significant digits are kept, so their number is fixed.
    """

    num_members: int
    ranks: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, *, every_rank: bool) -> "Thresholds":
        size = len(scores)
        rates = np.outer(10.0 ** np.arange(-6, -1), np.arange(10, 100)).ravel()
        ranks = np.arange(1, size + 1) if every_rank else _rank(rates, size).clip(1)
        return cls(size, ranks, np.sort(scores)[-ranks])

    def at(self, rate: float) -> float:
        """The conformal threshold, which a further member passes with at most this probability."""
        rank = _rank(rate, self.num_members)
        if not rank:
            raise ValueError(
                f"false_alarm_rate is {rate}, but {self.num_members:,} distinct training rows can "
                f"calibrate only a rate of at least 1/{self.num_members + 1:,}."
            )
        return float(self.scores[np.searchsorted(self.ranks, rank, "right") - 1])


def _rank(rate: float | np.ndarray, num_members: int) -> np.ndarray:
    return np.asarray(rate * (num_members + 1) + 1e-9).astype(int)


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
    row_indices = np.repeat(chosen, np.diff(sample.indptr))
    taken = left_out.take(chosen, entries)
    changes = centroids.own_directions(left_out, entries, row_indices)
    changes -= centroids.directions[left_out.slots[entries]]

    def measure(evidence: Evidence) -> np.ndarray:
        chunk = taken.take(evidence.rows, evidence.entries)
        return fit(evidence, (chunk, changes[evidence.entries]))

    return np.hstack(map_evidence(measure, classes, sample, taken))


def _thinned(
    rows: sparse.csr_array, chosen: np.ndarray, is_first: np.ndarray, rng: np.random.Generator
) -> tuple[sparse.csr_array, np.ndarray]:
    """The chosen rows with some of their counts, and the entries that are left.

    The rows of one original keep the same counts.
    """
    firsts = rows[chosen[is_first]]
    probabilities = firsts.sum(1) ** -rng.uniform(-1, 1, firsts.shape[0]).clip(0)
    counts = rng.binomial(firsts.data, probabilities[row_indices_of(firsts.indptr)])
    counts = counts[entries_of(firsts.indptr, is_first.cumsum() - 1)]
    entries = entries_of(rows.indptr, chosen)
    row_indices = np.repeat(np.arange(len(chosen)), np.diff(rows.indptr)[chosen])
    kept = counts > 0
    indptr = np.searchsorted(row_indices[kept], np.arange(len(chosen) + 1))
    arrays = counts[kept], rows.indices[entries[kept]], indptr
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
    knots = np.maximum.accumulate(lengths @ weights / totals)
    means = measures @ weights / totals
    squares = (measures - _at(lengths, knots, means)) ** 2
    pooled = squares.mean(1, keepdims=True)
    spreads = np.sqrt((squares @ weights + _POOLED_ROWS * pooled) / (totals + _POOLED_ROWS))
    # A measure that never varies, as evidence among one class, is left in its own units.
    spreads[pooled[:, 0] < 1e-12] = 1
    scale = _shortfall(lengths, measures, knots, means, spreads).std()
    return knots, means, spreads * max(scale, 1)
