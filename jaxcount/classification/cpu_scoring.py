"""Scoring rows on the CPU, a chunk at a time on each core.

The *evidence* of a non-zero for a class is its term of the row's log score, with an equal share of
what the row's zeros contribute, less the mean over classes. There are non-zeros × classes of
these, so they exist only for one chunk at a time.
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

_CHUNK_VALUES = 2**19  # about the entries × lanes of a chunk
_ENTRIES_PER_ROW = 6  # a row's own terms take as much memory as this many entries


class Evidence(NamedTuple):
    """The evidence of every non-zero in a chunk of whole rows, for every class.

    Attributes:
        rows, entries: where they lie in the matrix.
        edges: where each row's entries start, and the last one's end.
        owners, places, counts: each entry's row among these, its feature and its count.
        values: entries × classes, and then some columns of zeros.
        slots, features: a table of slots, and each entry's row in it.
        variances: the variance of each entry's values.
    """

    num_classes: int
    rows: slice
    entries: slice
    indptr: np.ndarray
    row_indices: np.ndarray
    places: np.ndarray
    counts: np.ndarray
    slots: np.ndarray
    features: np.ndarray
    values: np.ndarray
    variances: np.ndarray

    def sum_values(self, weights: np.ndarray) -> np.ndarray:
        """Rows × classes: the weighted sum of each row's evidence."""
        sums = np.empty((len(self.indptr) - 1, self.values.shape[1]))
        refinement_sums.sum_rows(self.indptr, weights, self.values, sums)
        return sums[:, : self.num_classes]

    def sum_slots(self, weights: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Rows × classes: the weighted sum of the coefficients of each row's slots."""
        sums = np.empty((len(self.indptr) - 1, self.values.shape[1]))
        weights = np.asarray(weights, float)
        refinement_sums.sum_slots(
            self.indptr, self.features, self.slots, weights, coefficients, sums
        )
        return sums[:, : self.num_classes]


def _map_chunks(
    function: Callable[[slice], Result],
    indptr: np.ndarray,
    width: int,
    progress: Progress | None,
    left_out: LeftOut | None = None,
) -> list[Result]:
    num_rows = len(indptr) - 1
    room = indptr[:-1] + _ENTRIES_PER_ROW * np.arange(num_rows)
    cuts = np.flatnonzero(np.diff(room // max(_CHUNK_VALUES // width, 1))) + 1
    if left_out is not None:  # The rows of one original stay in one chunk.
        cuts = np.setdiff1d(np.flatnonzero(left_out.is_first)[left_out.originals[cuts]], 0)
    chunks = [slice(*ends) for ends in pairwise([0, *cuts.tolist(), num_rows])]
    # For one chunk, a thread would take longer to start than the work does.
    results = []
    mapped = (parallel_map if len(cuts) else map)(function, chunks)
    for chunk, result in zip(chunks, mapped, strict=True):
        results.append(result)
        if progress is not None and num_rows:
            progress(chunk.stop, num_rows)
    return results


def _chunk_of(
    classes: ClassTable, matrix: sparse.csr_array, part: slice, left_out: LeftOut | None
) -> scoring.SparseRows:
    """The rows of one chunk, as the loops read them."""
    indptr = matrix.indptr[part.start : part.stop + 1]
    sharing = classes.sharing
    entries = slice(indptr[0], indptr[-1])
    presence = sharing.presence.take(matrix.indices[entries])
    slots, features = classes.slots_for(matrix.indices[entries])
    shares = shares_with = sharing.shares(presence)
    labels = np.full(len(indptr) - 1, -1)
    weights = np.empty(0)
    totals = np.empty(0)
    if left_out is not None:
        labels = left_out.labels[part].astype(int)
        totals = left_out.totals[entries]
        weights = left_out.weights[part]
        shares = sharing.shares(presence - left_out.losses[entries])
    indptr = (indptr - indptr[0]).astype(np.uint32)
    counts = matrix.data[entries].astype(float)
    return scoring.SparseRows(
        indptr, features, counts, slots, shares, labels, weights, totals, shares_with
    )


def _score(
    classes: ClassTable, model: scoring.ClassDraws, rows: scoring.SparseRows, by_entry: np.ndarray
) -> np.ndarray:
    """Rows × classes of log scores. ``by_entry`` gets each non-zero's terms, if it has rows."""
    scores, *parts = np.empty((7, len(rows.own_class), len(model.mass)))
    terms = scoring.RowTerms(*parts)
    scoring.start_rows(model, rows, terms)
    if not classes.rule.additive:
        scoring.weigh_new_features(model, rows, terms.new_weight)
    scoring.score_entries(model, rows, terms, scores, by_entry)
    scores = np.where(np.diff(rows.indptr)[:, None], scores, terms.empty)[:, : classes.num_classes]
    if not np.isfinite(scores).all():
        raise FloatingPointError("A score overflowed float64. Use more informative hyperpriors.")
    return scores


def log_likelihood(
    classes: ClassTable, rows: sparse.csr_array, progress: Progress | None = None
) -> np.ndarray:
    """Rows × classes: the log of the mean score over draws.

    The rows must come from `ClassTable.placed`.
    """

    def run(part: slice) -> np.ndarray:
        chunk = _chunk_of(classes, rows, part, None)
        nothing = np.empty((0, 0))
        peak = _score(classes, classes.models[0], chunk, nothing)
        odds = 1.0
        for model in classes.models[1:]:
            raise_if_stopped()
            scores = _score(classes, model, chunk, nothing)
            before = peak
            peak = np.maximum(peak, scores)
            odds = odds * np.exp(before - peak) + np.exp(scores - peak)
        return peak + np.log(odds / len(classes.models))

    return np.concatenate(_map_chunks(run, rows.indptr, classes.slots.shape[1], progress))


def map_evidence(
    function: Callable[[Evidence], Result],
    classes: ClassTable,
    rows: sparse.csr_array,
    left_out: LeftOut | None = None,
    progress: Progress | None = None,
) -> list[Result]:
    """Apply the function to the `Evidence` of each chunk of rows, and list the results in order.

    The rows must come from `ClassTable.placed`, and the table must hold a single draw.
    """
    (model,) = classes.models

    def run(part: slice) -> Result:
        chunk = _chunk_of(classes, rows, part, left_out)
        values = np.empty((len(chunk.counts), len(model.mass)))
        variances = np.empty(len(chunk.counts))
        _score(classes, model, chunk, values)
        entries = slice(rows.indptr[part.start], rows.indptr[part.stop])
        if left_out is not None:
            left_out.take(part, entries).share(values, chunk.indptr)
        scoring.centre(values, model.labels, classes.num_classes, variances)
        evidence = Evidence(
            num_classes=classes.num_classes,
            rows=part,
            entries=entries,
            indptr=chunk.indptr,
            row_indices=row_indices_of(chunk.indptr),
            places=rows.indices[entries],
            counts=chunk.counts,
            slots=chunk.slots,
            features=chunk.features,
            values=values,
            variances=variances,
        )
        return function(evidence)

    return _map_chunks(run, rows.indptr, len(model.mass), progress, left_out)
