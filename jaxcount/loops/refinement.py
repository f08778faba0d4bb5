"""Sums over the entries of rows, for the classifier's refinement and for fitting it.

In fitting, each row has `NUM_SEATS` candidate classes, of which the first is its own. A seat that
is not in use has an offset of −inf.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.loops.compiling import helper, loop, signed
from jaxcount.loops.special import exp, log
from jaxcount.loops.vectors import WIDTH, Real, full, gather, lane, lane_sum, load, store, where

NUM_SEATS = WIDTH
_LEAST_PULL = 1e-6  # a seat whose probability is off by less is left out of the slots' gradient
_SEATS = np.arange(float(NUM_SEATS))


class Entries(NamedTuple):
    """The training rows' non-zeros.

    Attributes:
        edges: where each row's entries start, and the last one's end.
        row_weights: how much each row's loss counts.
        features, tf_idf: for each entry.
        values, slots: entries × seats: the weighted evidence, and the slot or 0.
    """

    edges: np.ndarray
    row_weights: np.ndarray
    features: np.ndarray
    tf_idf: np.ndarray
    values: np.ndarray
    slots: np.ndarray


@loop
def sum_rows(edges: np.ndarray, weights: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Rows × classes: the weighted sum of the rows of ``values`` that belong to each."""
    width = out.shape[1]
    for row in range(len(out)):
        for first in range(0, width, WIDTH):
            sums = full(0.0)
            for entry in range(edges[row], edges[row + 1]):
                sums += weights[entry] * load(values, signed(entry) * width + first)
            store(out, row * width + first, sums)


@loop
def sum_slots(
    edges: np.ndarray,
    features: np.ndarray,
    slots: np.ndarray,
    weights: np.ndarray,
    coefficients: np.ndarray,
    out: np.ndarray,
) -> None:
    """The same, where an entry's values are the coefficients of its feature's slots."""
    width = out.shape[1]
    for row in range(len(out)):
        for first in range(0, width, WIDTH):
            sums = full(0.0)
            for entry in range(edges[row], edges[row + 1]):
                values = gather(coefficients, slots, features[entry] * width + first)
                sums += weights[entry] * values
            store(out, row * width + first, sums)


@loop
def fill_seats(
    features: np.ndarray,
    slots: np.ndarray,
    evidence: np.ndarray,
    weights: np.ndarray,
    seats: np.ndarray,
    out: Entries,
) -> None:
    """Fill ``out.values`` and ``out.slots``, for rows × seats of classes."""
    for row in range(len(seats)):
        for entry in range(out.edges[row], out.edges[row + 1]):
            values = weights[entry] * gather(evidence[entry], seats, row * NUM_SEATS)
            store(out.values, signed(entry) * NUM_SEATS, values)
            own = slots[features[entry]]
            for seat in range(NUM_SEATS):
                out.slots[entry, seat] = own[seats[row, seat]]


@helper
def _cross_entropy(logits: Real, weight: float) -> tuple[float, Real]:
    """The weighted loss of seat 0, and its gradient in the logits."""
    peak = lane(logits, 0)
    for seat in range(1, NUM_SEATS):
        peak = max(peak, lane(logits, seat))
    odds = exp(logits - peak)
    pull = weight * (odds / lane_sum(odds) - where(load(_SEATS, 0) == 0, 1.0, 0.0))
    loss = weight * (log(lane_sum(odds)) + peak - lane(logits, 0))
    # Subnormal numbers would slow the float32 sums many times over.
    return loss, where(pull * pull < 1e-40, 0.0, pull)


@loop
def temperature_loss(
    entries: Entries,
    traits: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    logits: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """The cross-entropy of these rows, with each entry's evidence weighted by exp(powers · traits).

    ``logits`` is all rows × seats. It comes with the other terms, and is replaced by the gradient
    in them. ``traits`` is entries × `WIDTH`, and ``gradient`` gets that in the powers.
    """
    loss, sums = 0.0, full(0.0)
    for row in rows:
        own = load(logits, row * NUM_SEATS)
        for entry in range(entries.edges[row], entries.edges[row + 1]):
            own += weights[entry] * load(entries.values, signed(entry) * NUM_SEATS)
        row_loss, pull = _cross_entropy(own, entries.row_weights[row])
        store(logits, row * NUM_SEATS, pull)
        loss += row_loss
        for entry in range(entries.edges[row], entries.edges[row + 1]):
            slope = lane_sum(pull * load(entries.values, signed(entry) * NUM_SEATS))
            sums += slope * weights[entry] * load(traits, signed(entry) * WIDTH)
    store(gradient, 0, sums)
    return loss


@loop
def weights_loss(
    entries: Entries,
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
        first, last, own = entries.edges[row], entries.edges[row + 1], load(logits, row * NUM_SEATS)
        for entry in range(first, last):
            cell = signed(entry) * NUM_SEATS
            evidence = feature_weights[entries.features[entry]] * load(entries.values, cell)
            own += evidence + entries.tf_idf[entry] * gather(slot_weights, entries.slots, cell)
        row_loss, pull = _cross_entropy(own, entries.row_weights[row])
        store(logits, row * NUM_SEATS, where(len(slot_gradient) > 0, pull, own))
        if not len(slot_gradient):
            continue
        loss += row_loss
        for entry in range(first, last):
            slope = lane_sum(pull * load(entries.values, signed(entry) * NUM_SEATS))
            feature_gradient[entries.features[entry]] += np.float32(slope)
        for seat in range(NUM_SEATS):
            slope = np.float32(lane(pull, seat))
            if abs(slope) > _LEAST_PULL:
                for entry in range(first, last):
                    slot_gradient[entries.slots[entry, seat]] += slope * entries.tf_idf[entry]
    return loss
