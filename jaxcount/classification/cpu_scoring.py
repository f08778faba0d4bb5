"""Scoring rows on the CPU, a chunk at a time on each core.

An entry's *feature log score* for a class is its term of the row's log score, plus an equal share
of what the row's zeros contribute, less the mean of that sum over classes. So a row's feature log
scores add up to its centred log score. There are non-zeros × classes of them, so they exist for
only one chunk at a time.

Every matrix here must come from `ClassTable.with_feature_indices`.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from jaxcount.classification.class_table import ClassTable
from jaxcount.classification.leave_one_out import LeftOut
from jaxcount.classification.loops import refinement_sums, scoring
from jaxcount.counts.entries import row_indices_of
from jaxcount.runtime.threads import Progress, parallel_map, raise_if_stopped

Result = TypeVar("Result")

_CHUNK_VALUES = 2**21
"""A chunk has about this number of entries × classes."""

_ENTRIES_PER_ROW = len(scoring.RowTerms._fields)
"""The terms of a row itself take as much memory as this many entries."""


class ScoredChunk(NamedTuple):
    """A chunk of whole rows in CSR form, with every entry's feature log score for every class.

    Attributes:
        rows, entries: where the chunk lies in the whole matrix.
        row_indices: for each entry, its row within the chunk.
        feature_indices, counts: for each entry.
        pair_lookup, lookup_rows, first_pairs: as in `SparseRows`.
        feature_log_scores: entries × classes, padded with columns of zeros.
        variances: for each entry, the variance of its feature log scores over classes.
    """

    num_classes: int
    rows: slice
    entries: slice
    indptr: np.ndarray
    row_indices: np.ndarray
    feature_indices: np.ndarray
    counts: np.ndarray
    pair_lookup: np.ndarray
    lookup_rows: np.ndarray
    first_pairs: np.ndarray
    feature_log_scores: np.ndarray
    variances: np.ndarray

    @property
    def row_sizes(self) -> np.ndarray:
        """The number of non-zeros in each row."""
        return np.diff(self.indptr)

    def sum_log_scores(self, weights: np.ndarray) -> np.ndarray:
        """Rows × classes: the sum of each row's feature log scores, with a weight on each entry."""
        sums = self._zeros()
        refinement_sums.sum_rows(self.indptr, weights, self.feature_log_scores, sums)
        return sums[:, : self.num_classes]

    def sum_pair_values(self, weights: np.ndarray, pair_values: np.ndarray) -> np.ndarray:
        """As `sum_log_scores`, but of an array that has a value for each pair index."""
        sums = self._zeros()
        weights = np.asarray(weights, float)
        refinement_sums.sum_pair_values(
            self.indptr,
            weights,
            pair_values,
            self.pair_lookup,
            self.lookup_rows,
            self.first_pairs,
            sums,
        )
        return sums[:, : self.num_classes]

    def _zeros(self) -> np.ndarray:
        return np.zeros((len(self.indptr) - 1, self.feature_log_scores.shape[1]))


def log_likelihood(
    classes: ClassTable, matrix: sparse.csr_array, progress: Progress | None = None
) -> np.ndarray:
    """Rows × classes: the log of the mean score over draws."""
    first_draw, *later_draws = classes.loop_draws

    def score_chunk(rows: slice) -> np.ndarray:
        sparse_rows = _sparse_rows(classes, matrix, rows, None)
        factors = _new_feature_factors(classes, sparse_rows)
        no_entries = np.empty((0, 0))

        # This is a running log-sum-exp, in which the sum of the scores is exp(peak) × scaled_sum.
        peak = _log_scores(first_draw, sparse_rows, factors, no_entries)
        scaled_sum = 1.0
        for draw in later_draws:
            raise_if_stopped()
            log_scores = _log_scores(draw, sparse_rows, factors, no_entries)
            old_peak = peak
            peak = np.maximum(peak, log_scores)
            scaled_sum = scaled_sum * np.exp(old_peak - peak) + np.exp(log_scores - peak)
        return (peak + np.log(scaled_sum / classes.num_draws))[:, : classes.num_classes]

    chunks = _split_rows(matrix.indptr, len(first_draw.mass), None)
    return np.concatenate(_map_chunks(score_chunk, chunks, progress))


def map_scored_chunks(
    function: Callable[[ScoredChunk], Result],
    classes: ClassTable,
    matrix: sparse.csr_array,
    left_out: LeftOut | None = None,
    progress: Progress | None = None,
) -> list[Result]:
    """Apply the function to each `ScoredChunk` of the matrix, and list the results in order.

    ``classes`` must hold a single draw. With ``left_out``, the rows are training rows, and each is
    scored as if it had been left out of its class.
    """
    (draw,) = classes.loop_draws
    width = len(draw.mass)

    def score_chunk(rows: slice) -> Result:
        entries = slice(matrix.indptr[rows.start], matrix.indptr[rows.stop])
        sparse_rows = _sparse_rows(classes, matrix, rows, left_out)
        num_entries = len(sparse_rows.counts)
        terms = np.empty((num_entries, width))
        _log_scores(draw, sparse_rows, _new_feature_factors(classes, sparse_rows), terms)
        if left_out is not None:
            left_out.take(rows, entries).share_within_originals(terms, sparse_rows.indptr)
        variances = np.empty(num_entries)
        scoring.centre(terms, draw.labels, classes.num_classes, variances)
        chunk = ScoredChunk(
            num_classes=classes.num_classes,
            rows=rows,
            entries=entries,
            indptr=sparse_rows.indptr,
            row_indices=row_indices_of(sparse_rows.indptr),
            feature_indices=matrix.indices[entries],
            counts=sparse_rows.counts,
            pair_lookup=sparse_rows.pair_lookup,
            lookup_rows=sparse_rows.lookup_rows,
            first_pairs=sparse_rows.first_pairs,
            feature_log_scores=terms,
            variances=variances,
        )
        return function(chunk)

    return _map_chunks(score_chunk, _split_rows(matrix.indptr, width, left_out), progress)


def _split_rows(indptr: np.ndarray, width: int, left_out: LeftOut | None) -> list[slice]:
    """The rows of each chunk. ``width`` is the padded number of classes."""
    num_rows = len(indptr) - 1
    entries_per_chunk = max(_CHUNK_VALUES // width, 1)
    entries_before = indptr[:-1] + _ENTRIES_PER_ROW * np.arange(num_rows)
    cuts = np.flatnonzero(np.diff(entries_before // entries_per_chunk)) + 1
    if left_out is not None:
        # The rows of one original must stay in one chunk, so each cut moves back to the first.
        first_rows = np.flatnonzero(left_out.is_first)
        cuts = np.setdiff1d(first_rows[left_out.originals[cuts]], 0)
    return [slice(start, stop) for start, stop in pairwise([0, *cuts.tolist(), num_rows])]


def _map_chunks(
    function: Callable[[slice], Result], chunks: list[slice], progress: Progress | None
) -> list[Result]:
    num_rows = chunks[-1].stop
    # For one chunk, a thread would take longer to start than the work does.
    mapped = parallel_map(function, chunks) if len(chunks) > 1 else map(function, chunks)
    results = []
    for rows, result in zip(chunks, mapped, strict=True):
        results.append(result)
        if progress is not None and num_rows:
            progress(rows.stop, num_rows)
    return results


def _sparse_rows(
    classes: ClassTable, matrix: sparse.csr_array, rows: slice, left_out: LeftOut | None
) -> scoring.SparseRows:
    """The rows of one chunk, as the loops read them."""
    indptr = matrix.indptr[rows.start : rows.stop + 1]
    entries = slice(indptr[0], indptr[-1])
    feature_indices = matrix.indices[entries]
    pair_lookup, lookup_rows = classes.dense_lookup(feature_indices)
    shares = classes.sharing.feature_shares.take(feature_indices)
    new_rows = scoring.SparseRows(
        indptr=(indptr - indptr[0]).astype(np.uint32),
        counts=matrix.data[entries].astype(float),
        pair_lookup=pair_lookup,
        lookup_rows=lookup_rows,
        first_pairs=classes.sharing.first_pairs.take(feature_indices),
        shares=shares,
        left_out_class=np.full(len(indptr) - 1, -1),
        left_out_weight=np.empty(0),
        totals_without_row=np.empty(0),
        shares_with_row=shares,
    )
    if left_out is None:
        return new_rows
    presence = classes.sharing.presence.take(feature_indices)
    return new_rows._replace(
        shares=classes.sharing.shares(presence - left_out.lost_presence[entries]),
        left_out_class=left_out.labels[rows].astype(int),
        left_out_weight=left_out.weights[rows],
        totals_without_row=left_out.totals[entries],
    )


def _new_feature_factors(classes: ClassTable, rows: scoring.SparseRows) -> np.ndarray | float:
    """What multiplies the weight of each row's new features, under any draw."""
    if classes.vocabulary.additive:
        return 1.0
    draw = classes.loop_draws[0]
    factors = np.zeros((len(rows.indptr) - 1, len(draw.mass)))
    scoring.weigh_new_features(draw, rows, factors)
    return factors


def _log_scores(
    draw: scoring.ClassDraws,
    rows: scoring.SparseRows,
    new_feature_factors: np.ndarray | float,
    by_entry: np.ndarray,
) -> np.ndarray:
    """Rows × padded classes of log scores under one draw. ``by_entry`` is as in `score_entries`."""
    num_rows = len(rows.indptr) - 1
    width = len(draw.mass)
    scores, *buffers = np.empty((1 + len(scoring.RowTerms._fields), num_rows, width))
    terms = scoring.RowTerms(*buffers)
    scoring.fill_row_terms(draw, rows, terms)
    terms.new_weight[:] *= new_feature_factors
    scoring.score_entries(draw, rows, terms, np.empty(width), scores, by_entry)
    if not np.isfinite(scores).all():
        raise FloatingPointError("A score overflowed float64. Use more informative hyperpriors.")
    return scores
