"""How badly a row fits even its best class, against training rows of its own length.

`FitMeasures` gives two measures of how well a row fits. `Novelty` knows their usual values at each
length, and scores a row by how far it falls short of those. `Thresholds` turns a false-alarm rate
into a limit on that score. A row's *length* here is the logarithm of its number of non-zeros.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from jaxcount.classification.class_table import ClassTable
from jaxcount.classification.cpu_scoring import ScoredChunk, map_scored_chunks
from jaxcount.classification.leave_one_out import LeftOut
from jaxcount.classification.refinement import inverse_frequency, tf_idf
from jaxcount.classification.training_rows import TrainingSet
from jaxcount.counts.entries import entries_of, row_indices_of

_REFERENCE_ROWS = 1024
"""The usual measures come from this many originals, which are repeated if there are fewer."""

_MOST_MEMBERS = 20_000
"""The thresholds come from at most this many originals."""

# The kernel smoothing of the measures over lengths.
_NUM_KNOTS = 24
_BANDWIDTH = 0.3

_POOLED_ROWS = 2
"""The variance over all lengths counts as this many further rows at each length.

So a length that has few rows cannot get a variance of 0.
"""

_COSINE_OFFSET = 0.01
"""It keeps the logarithm of a cosine of 0 finite."""


@dataclass(frozen=True)
class FitMeasures:
    """Two measures of how well a row fits its best class.

    The first is the highest mean feature log score of any class. The second is the log cosine with
    the nearest centroid. The log scores are centred over classes, so only the second can tell that
    every class is far. The fields are as in `Refinement` and `Centroids`.
    """

    num_rows: int
    frequencies: np.ndarray
    directions: np.ndarray

    def _tf_idf(self, chunk: ScoredChunk, frequencies: np.ndarray) -> np.ndarray:
        inverse_frequencies = inverse_frequency(frequencies, self.num_rows)
        return tf_idf(chunk.row_indices, np.log(chunk.counts), inverse_frequencies)

    def of_new_rows(self, chunk: ScoredChunk) -> np.ndarray:
        """Measures × rows."""
        values = self._tf_idf(chunk, self.frequencies[chunk.feature_indices])
        return _best_measures(chunk, chunk.sum_pair_values(values, self.directions))

    def of_left_out_rows(
        self, chunk: ScoredChunk, left_out: LeftOut, direction_changes: np.ndarray
    ) -> np.ndarray:
        """Measures × rows, for training rows. The last two arguments are for this chunk alone."""
        values = self._tf_idf(chunk, self.frequencies[chunk.feature_indices] - 1)
        cosines = chunk.sum_pair_values(values, self.directions)

        # The centroid of a row's own class moves when the row leaves it.
        num_rows = len(cosines)
        cosine_changes = np.bincount(chunk.row_indices, values * direction_changes, num_rows)
        cosines[np.arange(num_rows), left_out.labels] += cosine_changes
        left_out.share_within_originals(cosines)
        return _best_measures(chunk, cosines)


def _best_measures(chunk: ScoredChunk, cosines: np.ndarray) -> np.ndarray:
    mean_log_scores = chunk.sum_log_scores(1 / chunk.row_sizes[chunk.row_indices])
    return np.stack([mean_log_scores.max(1), np.log(cosines.max(1) + _COSINE_OFFSET)])


class _Sample(NamedTuple):
    """Some training rows, which may have lost some of their counts.

    Attributes:
        rows, entries: where each row and each entry of ``matrix`` lies in the training rows.
    """

    matrix: sparse.csr_array
    rows: np.ndarray
    entries: np.ndarray


@dataclass(frozen=True)
class Novelty:
    """The usual measures of training rows, as curves in the rows' length.

    Attributes:
        lengths: the knots of the curves.
        means, spreads: measures × knots.
    """

    fit: FitMeasures
    lengths: np.ndarray
    means: np.ndarray
    spreads: np.ndarray

    @classmethod
    def of(cls, training: TrainingSet, seed: int) -> "Novelty | None":
        """From training rows that are left out of their class, half of them thinned to any length.

        The result is None if no row can be left out.
        """
        left_out = training.left_out
        centroids = training.centroids
        rng = np.random.default_rng(seed)
        usable = rng.permutation(training.usable_originals())
        if not len(usable):
            return None
        sample = _thinned(training, left_out.rows_of(np.resize(usable, _REFERENCE_ROWS)), rng)
        fit = FitMeasures(left_out.num_originals, centroids.frequencies, centroids.directions)
        measures = _left_out_measures(fit, training, sample)

        # An original counts once, and not at all if thinning has emptied it.
        sizes = np.diff(sample.matrix.indptr)
        is_kept = left_out.is_first[sample.rows] & (sizes > 0)
        return _smoothed(fit, np.log(sizes[is_kept]), measures[:, is_kept])

    def scores(self, classes: ClassTable, rows: sparse.csr_array) -> np.ndarray:
        """The novelty of each new row, which has feature indices. An empty row gets 0."""
        measures = np.hstack(map_scored_chunks(self.fit.of_new_rows, classes, rows))
        return self._scores_from(rows, measures)

    def member_scores(self, training: TrainingSet, seed: int) -> np.ndarray:
        """The novelty of a sample of the originals, each whole and left out of its classes."""
        usable = np.random.default_rng(seed).permutation(training.usable_originals())
        rows = training.left_out.rows_of(usable[:_MOST_MEMBERS])
        sample = _Sample(training.rows[rows], rows, entries_of(training.rows.indptr, rows))
        measures = _left_out_measures(self.fit, training, sample)
        return self._scores_from(sample.matrix, measures)[training.left_out.is_first[rows]]

    def _scores_from(self, rows: sparse.csr_array, measures: np.ndarray) -> np.ndarray:
        sizes = np.diff(rows.indptr)
        return np.where(sizes > 0, self.shortfall(np.log(sizes.clip(1)), measures), 0)

    def shortfall(self, lengths: np.ndarray, measures: np.ndarray) -> np.ndarray:
        """For each row, how many spreads its measures lie below their means, summed over both."""
        means = _interpolated(lengths, self.lengths, self.means)
        spreads = _interpolated(lengths, self.lengths, self.spreads)
        return ((means - measures) / spreads).sum(0)


def _thinned(training: TrainingSet, rows: np.ndarray, rng: np.random.Generator) -> _Sample:
    """These rows with a random part of their counts. The rows of an original keep the same part."""
    matrix = training.rows
    is_first = training.left_out.is_first[rows]
    originals = matrix[rows[is_first]]

    # A row of total n keeps each token with probability n⁻ᵘ. For half of the rows u is 0, and for
    # the others it is uniform, so that the logarithm of their expected total is uniform too.
    exponents = rng.uniform(-1, 1, originals.shape[0]).clip(0)
    probabilities = originals.sum(1) ** -exponents
    original_counts = rng.binomial(originals.data, probabilities[row_indices_of(originals.indptr)])
    counts = original_counts[entries_of(originals.indptr, is_first.cumsum() - 1)]

    is_kept = counts > 0
    entries = entries_of(matrix.indptr, rows)[is_kept]
    row_indices = np.repeat(np.arange(len(rows)), np.diff(matrix.indptr)[rows])[is_kept]
    indptr = np.searchsorted(row_indices, np.arange(len(rows) + 1))
    shape = (len(rows), matrix.shape[1])
    thinned = sparse.csr_array((counts[is_kept], matrix.indices[entries], indptr), shape)
    return _Sample(thinned, rows, entries)


def _left_out_measures(fit: FitMeasures, training: TrainingSet, sample: _Sample) -> np.ndarray:
    """Measures × rows of the sample. A thinned row is still left out of its class as a whole."""
    left_out = training.left_out.take(sample.rows, sample.entries)
    row_indices = np.repeat(sample.rows, np.diff(sample.matrix.indptr))
    changes = training.centroids.direction_changes(training.left_out, sample.entries, row_indices)

    def measure(chunk: ScoredChunk) -> np.ndarray:
        chunk_left_out = left_out.take(chunk.rows, chunk.entries)
        return fit.of_left_out_rows(chunk, chunk_left_out, changes[chunk.entries])

    return np.hstack(map_scored_chunks(measure, training.classes, sample.matrix, left_out))


def _smoothed(fit: FitMeasures, lengths: np.ndarray, measures: np.ndarray) -> Novelty:
    """The curves of the reference rows' measures, by smoothing with a Gaussian kernel."""
    grid = np.linspace(lengths.min(), lengths.max(), _NUM_KNOTS)
    weights = np.exp(-0.5 * ((lengths[:, None] - grid) / _BANDWIDTH) ** 2) + 1e-300
    total_weights = weights.sum(0)

    # A knot lies at the mean length of the rows that its kernel weighs, and knots never descend.
    knots = np.maximum.accumulate(lengths @ weights / total_weights)
    means = measures @ weights / total_weights

    squares = (measures - _interpolated(lengths, knots, means)) ** 2
    pooled_variances = squares.mean(1, keepdims=True)
    sums_of_squares = squares @ weights + _POOLED_ROWS * pooled_variances
    spreads = np.sqrt(sums_of_squares / (total_weights + _POOLED_ROWS))
    # A measure that never varies, as the first does with one class, is left in its own units.
    spreads[pooled_variances[:, 0] < 1e-12] = 1

    # A score adds up both measures, so the spreads widen until its variance is at most 1.
    deviation = Novelty(fit, knots, means, spreads).shortfall(lengths, measures).std()
    return Novelty(fit, knots, means, spreads * max(deviation, 1))


def _interpolated(lengths: np.ndarray, knots: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """Measures × lengths, from ``curves``, which is measures × knots."""
    return np.stack([np.interp(lengths, knots, curve) for curve in curves])


class Thresholds(NamedTuple):
    """Order statistics of `Novelty.member_scores`. Rank 1 is the highest score.

    Attributes:
        ranks: those that are kept, in rising order.
        scores: the score at each of them.
    """

    num_members: int
    ranks: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, *, every_rank: bool) -> Self:
        """Keep every rank, or only a fixed number: those of rates with two significant digits."""
        num_members = len(scores)
        if every_rank:
            ranks = np.arange(1, num_members + 1)
        else:
            rates = np.outer(10.0 ** np.arange(-6, -1), np.arange(10, 100)).ravel()
            ranks = _rank(rates, num_members).clip(1)
        return cls(num_members, ranks, np.sort(scores)[-ranks])

    def at(self, rate: float) -> float:
        """The conformal threshold, which a further member exceeds with at most this probability."""
        rank = _rank(rate, self.num_members)
        if not rank:
            raise ValueError(
                f"false_alarm_rate is {rate}, but {self.num_members:,} distinct training rows can "
                f"calibrate only a rate of at least 1/{self.num_members + 1:,}."
            )
        # If this rank was not kept, the nearest one with a higher score serves.
        return float(self.scores[np.searchsorted(self.ranks, rank, "right") - 1])


def _rank(rate: float | np.ndarray, num_members: int) -> np.ndarray:
    """rate × (members + 1), rounded down, with a margin for the rounding of the product itself."""
    return np.asarray(rate * (num_members + 1) + 1e-9).astype(int)
