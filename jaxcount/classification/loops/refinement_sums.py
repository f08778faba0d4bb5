"""Sums over the entries of rows, for the classifier's refinement and for fitting it.

In fitting, each row has `NUM_CANDIDATES` candidate classes, of which the first is its own. A
candidate that is not in use has an offset of −inf.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.numerics.loops.special_functions import exp, log
from jaxcount.runtime.compiling import helper, loop, signed
from jaxcount.runtime.vectors import WIDTH, Real, full, gather, lane, lane_sum, load, store, where

NUM_CANDIDATES = WIDTH
# A candidate whose probability is off by less than this is left out of the slots' gradient.
_LEAST_PULL = 1e-6
_CANDIDATES = np.arange(float(NUM_CANDIDATES))


class TrainingEntries(NamedTuple):
    """The training rows' non-zeros.

    Attributes:
        edges: where each row's entries start, and the last one's end.
        row_weights: how much each row's loss counts.
        features, tf_idf: for each entry.
        values, slots: entries × candidates: the weighted evidence, and the slot or 0.
    """

    indptr: np.ndarray
    row_weights: np.ndarray
    features: np.ndarray
    tf_idf: np.ndarray
    values: np.ndarray
    slots: np.ndarray


@loop
def sum_rows(indptr: np.ndarray, weights: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Rows × classes: the weighted sum of the rows of ``values`` that belong to each."""
    width = out.shape[1]
    for row in range(len(out)):
        for first in range(0, width, WIDTH):
            sums = full(0.0)
            for entry in range(indptr[row], indptr[row + 1]):
                sums += weights[entry] * load(values, signed(entry) * width + first)
            store(out, row * width + first, sums)


@loop
def sum_slots(
    indptr: np.ndarray,
    features: np.ndarray,
    slots: np.ndarray,
    weights: np.ndarray,
    coefficients: np.ndarray,
    out: np.ndarray,
) -> None:
    """As `sum_rows`, where an entry's values are the coefficients of its feature's slots."""
    width = out.shape[1]
    for row in range(len(out)):
        for first in range(0, width, WIDTH):
            sums = full(0.0)
            for entry in range(indptr[row], indptr[row + 1]):
                values = gather(coefficients, slots, features[entry] * width + first)
                sums += weights[entry] * values
            store(out, row * width + first, sums)


@loop
def fill_candidates(
    features: np.ndarray,
    slots: np.ndarray,
    evidence: np.ndarray,
    weights: np.ndarray,
    candidates: np.ndarray,
    out: TrainingEntries,
) -> None:
    """Fill ``out.values`` and ``out.slots``, for rows × candidates of classes."""
    for row in range(len(candidates)):
        for entry in range(out.indptr[row], out.indptr[row + 1]):
            values = weights[entry] * gather(evidence[entry], candidates, row * NUM_CANDIDATES)
            store(out.values, signed(entry) * NUM_CANDIDATES, values)
            own = slots[features[entry]]
            for candidate in range(NUM_CANDIDATES):
                out.slots[entry, candidate] = own[candidates[row, candidate]]


@helper
def _cross_entropy(logits: Real, weight: float) -> tuple[float, Real]:
    """The weighted loss of candidate 0, and its gradient in the logits."""
    peak = lane(logits, 0)
    for candidate in range(1, NUM_CANDIDATES):
        peak = max(peak, lane(logits, candidate))
    odds = exp(logits - peak)
    pull = weight * (odds / lane_sum(odds) - where(load(_CANDIDATES, 0) == 0, 1.0, 0.0))
    loss = weight * (log(lane_sum(odds)) + peak - lane(logits, 0))
    # Subnormal numbers would slow the float32 sums many times over.
    return loss, where(pull * pull < 1e-40, 0.0, pull)


@loop
def temperature_loss(
    entries: TrainingEntries,
    traits: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    logits: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """The cross-entropy of these rows, with each entry's evidence weighted by exp(powers · traits).

    ``logits`` is all rows × candidates. It comes with the other terms, and is replaced by the
    gradient in them. ``traits`` is entries × `WIDTH`, and ``gradient`` gets that in the powers.
    """
    loss = 0.0
    sums = full(0.0)
    for row in rows:
        own = load(logits, row * NUM_CANDIDATES)
        for entry in range(entries.indptr[row], entries.indptr[row + 1]):
            own += weights[entry] * load(entries.values, signed(entry) * NUM_CANDIDATES)
        row_loss, pull = _cross_entropy(own, entries.row_weights[row])
        store(logits, row * NUM_CANDIDATES, pull)
        loss += row_loss
        for entry in range(entries.indptr[row], entries.indptr[row + 1]):
            slope = lane_sum(pull * load(entries.values, signed(entry) * NUM_CANDIDATES))
            sums += slope * weights[entry] * load(traits, signed(entry) * WIDTH)
    store(gradient, 0, sums)
    return loss


@loop
def weights_loss(
    entries: TrainingEntries,
    rows: np.ndarray,
    feature_weights: np.ndarray,
    slot_weights: np.ndarray,
    logits: np.ndarray,
    feature_gradient: np.ndarray,
    slot_gradient: np.ndarray,
) -> float:
    """The cross-entropy of these rows, with a weight on each feature's evidence and on each slot.

    ``logits`` is as in `temperature_loss`. If the gradients have no elements, the weights' terms
    are added to it and nothing else is done.
    """
    loss = 0.0
    for row in rows:
        first = entries.indptr[row]
        last = entries.indptr[row + 1]
        own = load(logits, row * NUM_CANDIDATES)
        for entry in range(first, last):
            cell = signed(entry) * NUM_CANDIDATES
            evidence = feature_weights[entries.features[entry]] * load(entries.values, cell)
            own += evidence + entries.tf_idf[entry] * gather(slot_weights, entries.slots, cell)
        row_loss, pull = _cross_entropy(own, entries.row_weights[row])
        store(logits, row * NUM_CANDIDATES, where(len(slot_gradient) > 0, pull, own))
        if not len(slot_gradient):
            continue
        loss += row_loss
        for entry in range(first, last):
            slope = lane_sum(pull * load(entries.values, signed(entry) * NUM_CANDIDATES))
            feature_gradient[entries.features[entry]] += np.float32(slope)
        for candidate in range(NUM_CANDIDATES):
            slope = np.float32(lane(pull, candidate))
            if abs(slope) > _LEAST_PULL:
                for entry in range(first, last):
                    slot_gradient[entries.slots[entry, candidate]] += slope * entries.tf_idf[entry]
    return loss
