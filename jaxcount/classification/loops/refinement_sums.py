"""Sums over the entries of rows, for the classifier's refinement and for fitting it.

In fitting, each row has `NUM_CANDIDATES` candidate classes, one in each lane of a vector. The first
is the row's true class. A candidate that is not in use has a logit of −inf.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.classification.loops.scoring import ahead_of
from jaxcount.numerics.loops.special_functions import exp, log
from jaxcount.runtime.compiling import helper, loop, signed
from jaxcount.runtime.vectors import (
    WIDTH,
    Real,
    full,
    gather,
    lane,
    lane_sum,
    load,
    prefetch,
    store,
    where,
)

NUM_CANDIDATES = WIDTH
_CANDIDATE_NUMBERS = np.arange(float(NUM_CANDIDATES))

_LEAST_SQUARED_GRADIENT = 1e-40
"""Smaller gradients become 0, since subnormal numbers would slow float32 sums many times over."""


class TrainingEntries(NamedTuple):
    """The training rows' non-zeros, in CSR form.

    Attributes:
        row_weights: for each row, how much its loss counts.
        feature_indices, tf_idf: for each entry.
        log_scores: entries × candidates: the feature log score times the entry's temperature.
        pair_indices: entries × candidates: the index of the entry's feature with that class.
    """

    indptr: np.ndarray
    row_weights: np.ndarray
    feature_indices: np.ndarray
    tf_idf: np.ndarray
    log_scores: np.ndarray
    pair_indices: np.ndarray


class LinearWeights(NamedTuple):
    """The weights in which the logits are linear, or a gradient with respect to them.

    Attributes:
        features: for each feature index, the factor on its log scores.
        pairs: for each pair index, the coefficient of the feature's tf-idf in the class's logit.
    """

    features: np.ndarray
    pairs: np.ndarray


@loop
def sum_rows(indptr: np.ndarray, weights: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Add to ``out``, which is rows × classes, the weighted sum of each row's entries.

    ``values`` is entries × classes, and ``weights`` has one value for each entry.
    """
    width = out.shape[1]
    for row in range(len(out)):
        for entry in range(indptr[row], indptr[row + 1]):
            weight = weights[entry]
            for first in range(0, width, WIDTH):
                cell = row * width + first
                term = weight * load(values, signed(entry) * width + first)
                store(out, cell, load(out, cell) + term)


@loop
def sum_pair_values(
    indptr: np.ndarray,
    weights: np.ndarray,
    pair_values: np.ndarray,
    pair_lookup: np.ndarray,
    lookup_rows: np.ndarray,
    first_pairs: np.ndarray,
    out: np.ndarray,
) -> None:
    """As `sum_rows`, with an entry's values in ``pair_values[pair_lookup[lookup_rows[entry]]]``."""
    width = out.shape[1]
    for row in range(len(out)):
        for entry in range(indptr[row], indptr[row + 1]):
            weight = weights[entry]
            lookup_cell = lookup_rows[entry] * width
            later_entry = ahead_of(entry, len(weights))
            prefetch(pair_values, first_pairs[later_entry])
            for first in range(0, width, WIDTH):
                prefetch(pair_lookup, lookup_rows[later_entry] * width + first)
                cell = row * width + first
                term = weight * gather(pair_values, pair_lookup, lookup_cell + first)
                store(out, cell, load(out, cell) + term)


@loop
def fill_candidates(
    candidates: np.ndarray,
    temperatures: np.ndarray,
    log_scores: np.ndarray,
    pair_lookup: np.ndarray,
    lookup_rows: np.ndarray,
    out: TrainingEntries,
) -> None:
    """Fill ``out.log_scores`` and ``out.pair_indices`` with the values of the candidate classes.

    ``candidates`` is rows × candidates of class numbers, and ``log_scores`` is entries × classes.
    """
    width = pair_lookup.shape[1]
    for row in range(len(candidates)):
        for entry in range(out.indptr[row], out.indptr[row + 1]):
            prefetch(pair_lookup, lookup_rows[ahead_of(entry, len(lookup_rows))] * width)
            chosen_scores = gather(log_scores[entry], candidates, row * NUM_CANDIDATES)
            cell = signed(entry) * NUM_CANDIDATES
            store(out.log_scores, cell, temperatures[entry] * chosen_scores)
            pair_indices = pair_lookup[lookup_rows[entry]]
            for candidate in range(NUM_CANDIDATES):
                out.pair_indices[entry, candidate] = pair_indices[candidates[row, candidate]]


@helper
def _cross_entropy(logits: Real, weight: float) -> tuple[float, Real]:
    """A row's weighted loss, and its gradient in the logits. The true class is candidate 0."""
    peak = lane(logits, 0)
    for candidate in range(1, NUM_CANDIDATES):
        peak = max(peak, lane(logits, candidate))
    odds = exp(logits - peak)
    total_odds = lane_sum(odds)
    truth = where(load(_CANDIDATE_NUMBERS, 0) == 0, 1.0, 0.0)
    gradient = weight * (odds / total_odds - truth)
    loss = weight * (log(total_odds) + peak - lane(logits, 0))
    return loss, where(gradient * gradient < _LEAST_SQUARED_GRADIENT, 0.0, gradient)


@loop
def temperature_loss(
    entries: TrainingEntries,
    rows: np.ndarray,
    traits: np.ndarray,
    factors: np.ndarray,
    logits: np.ndarray,
    power_gradient: np.ndarray,
) -> float:
    """The cross-entropy of these rows, with each entry's log scores multiplied by its factor.

    Args:
        traits: entries × `WIDTH`.
        factors: exp(powers · traits), for each entry.
        logits: all rows × candidates. It comes with the logits' other terms, and these rows of it
            are replaced by the gradient with respect to their logits.
        power_gradient: it gets the gradient with respect to the powers.
    """
    loss = 0.0
    sums = full(0.0)
    for row in rows:
        start = entries.indptr[row]
        stop = entries.indptr[row + 1]
        row_logits = load(logits, row * NUM_CANDIDATES)
        for entry in range(start, stop):
            row_logits += factors[entry] * load(entries.log_scores, signed(entry) * NUM_CANDIDATES)
        row_loss, logit_gradient = _cross_entropy(row_logits, entries.row_weights[row])
        store(logits, row * NUM_CANDIDATES, logit_gradient)
        loss += row_loss

        # A factor's derivative with respect to a power is the factor times that power's trait.
        for entry in range(start, stop):
            log_scores = load(entries.log_scores, signed(entry) * NUM_CANDIDATES)
            slope = lane_sum(logit_gradient * log_scores)
            sums += slope * factors[entry] * load(traits, signed(entry) * WIDTH)
    store(power_gradient, 0, sums)
    return loss


@loop
def weights_loss(
    entries: TrainingEntries,
    rows: np.ndarray,
    weights: LinearWeights,
    logits: np.ndarray,
    gradient: LinearWeights,
    least_slope: float,
) -> float:
    """The cross-entropy of these rows under the weights, whose gradient is added to ``gradient``.

    ``logits`` is as in `temperature_loss`. If the arrays of ``gradient`` are empty, the weights'
    terms are only added to ``logits``, and the result is 0. A logit whose own gradient is below
    ``least_slope`` is left out of the weights' gradient.
    """
    wants_gradient = len(gradient.pairs) > 0
    loss = 0.0
    for row in rows:
        start = entries.indptr[row]
        stop = entries.indptr[row + 1]
        row_logits = load(logits, row * NUM_CANDIDATES)
        for entry in range(start, stop):
            cell = signed(entry) * NUM_CANDIDATES
            later_entry = ahead_of(entry, len(entries.tf_idf))
            prefetch(weights.pairs, entries.pair_indices[later_entry, 0])
            feature_weight = weights.features[entries.feature_indices[entry]]
            feature_term = feature_weight * load(entries.log_scores, cell)
            pair_term = entries.tf_idf[entry] * gather(weights.pairs, entries.pair_indices, cell)
            row_logits += feature_term + pair_term
        row_loss, logit_gradient = _cross_entropy(row_logits, entries.row_weights[row])
        store(logits, row * NUM_CANDIDATES, where(wants_gradient, logit_gradient, row_logits))
        if not wants_gradient:
            continue
        loss += row_loss
        # The true class has the largest gradient, so a row that is surely right ends here.
        if abs(lane(logit_gradient, 0)) <= least_slope:
            continue

        # A feature's weight acts on every candidate, and a pair's weight on only one.
        for entry in range(start, stop):
            log_scores = load(entries.log_scores, signed(entry) * NUM_CANDIDATES)
            slope = lane_sum(logit_gradient * log_scores)
            gradient.features[entries.feature_indices[entry]] += np.float32(slope)
        for candidate in range(NUM_CANDIDATES):
            slope = np.float32(lane(logit_gradient, candidate))
            if abs(slope) > least_slope:
                for entry in range(start, stop):
                    pair_index = entries.pair_indices[entry, candidate]
                    gradient.pairs[pair_index] += slope * entries.tf_idf[entry]
    return loss
