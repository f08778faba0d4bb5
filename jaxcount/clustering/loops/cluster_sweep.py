"""Gibbs steps of a clustering: each row in turn leaves its cluster, and picks one again.

The uniform process is not exchangeable, so a row's choice also changes the probability of the rows
after it. A cluster is *pending* if all its rows come after the present one. The first rows of those
clusters are all that the sweep needs to know about the later rows.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.clustering.loops.cluster_parameters import Prior, log_new_weight
from jaxcount.clustering.loops.documents import DocumentModel, WordCounts, move, score
from jaxcount.numerics.loops.draws import branch, uniform
from jaxcount.numerics.loops.special_functions import exp, log, log1p
from jaxcount.runtime.compiling import helper, loop, separate, signed
from jaxcount.runtime.vectors import WIDTH, load, store, where

NO_SLOT = -1
"""The label of a row that is in no cluster."""


class Seating(NamedTuple):
    """The rows' slots, and what the slots hold.

    Attributes:
        labels: the slot of each row.
        members: the number of rows in each slot.
        log_odds: 2 × slots: those of the last row that was weighed, and scratch space.
        pending: the first rows of the pending clusters, as a stack with the earliest on top.
    """

    labels: np.ndarray
    tallies: WordCounts
    members: np.ndarray
    log_odds: np.ndarray
    pending: np.ndarray


@helper
def _reassign(model: DocumentModel, seating: Seating, row: int, slot: int) -> None:
    """Move a row to another slot, and update the counts. Either slot may be `NO_SLOT`."""
    old_slot = signed(seating.labels[row])
    if old_slot != NO_SLOT:
        move(model, seating.tallies, row, old_slot, -1, True)
        seating.members[old_slot] -= 1
    if slot != NO_SLOT:
        move(model, seating.tallies, row, slot, 1, True)
        seating.members[slot] += 1
    seating.labels[row] = slot


# The stack of pending clusters. Each function returns its new height.


@helper
def _stack_pending(seating: Seating, start: int, stop: int) -> int:
    """Stack the clusters that lie wholly in these rows."""
    num_seen = seating.log_odds[1]
    for row in range(start, stop):
        num_seen[seating.labels[row]] = 0
    # Going backwards, a cluster is complete at its first row.
    num_pending = 0
    for row in range(stop - 1, start - 1, -1):
        slot = seating.labels[row]
        num_seen[slot] += 1
        if num_seen[slot] == seating.members[slot]:
            seating.pending[num_pending] = row
            num_pending += 1
    return num_pending


@helper
def _replace_first_row(seating: Seating, row: int, slot: int, num_pending: int) -> int:
    """If the row that has just left this slot was its first, stack the slot's next row instead."""
    pending = seating.pending
    if not num_pending or pending[num_pending - 1] != row:
        return num_pending
    if not seating.members[slot]:
        return num_pending - 1

    next_row = row + 1
    while seating.labels[next_row] != slot:
        next_row += 1
    # It sinks below the earlier rows, so that the stack stays in order.
    index = num_pending - 1
    while index > 0 and pending[index - 1] < next_row:
        pending[index] = pending[index - 1]
        index -= 1
    pending[index] = next_row
    return num_pending


@helper
def _drop_pending(seating: Seating, slot: int, num_pending: int) -> int:
    """Take the slot's cluster off the stack, if it is there."""
    num_kept = 0
    for index in range(num_pending):
        first_row = seating.pending[index]
        seating.pending[num_kept] = first_row
        num_kept += seating.labels[first_row] != slot
    return num_kept


# One row's step.


@separate
def _weigh(
    model: DocumentModel, prior: Prior, seating: Seating, row: int, stop: int, num_pending: int
) -> tuple[int, int]:
    """Fill ``log_odds`` for a row that has no slot, under the prior of the rows before ``stop``.

    A new cluster takes the first vacant slot, which must exist. It returns the number of slots that
    were weighed, and the number of clusters.
    """
    members = seating.members
    new_slot = NO_SLOT
    num_slots = 0
    num_clusters = 0
    for slot in range(len(members)):
        if members[slot] > 0:
            num_slots = slot + 1
            num_clusters += 1
        elif new_slot == NO_SLOT:
            new_slot = slot
            num_slots = slot + 1

    # The odds are the likelihood times the prior's weight, which is 0 in the other vacant slots.
    score(model, seating.tallies, row, num_slots, seating.log_odds)
    log_odds = seating.log_odds[0]
    log_odds_of_new = log_odds[new_slot] + log_new_weight(prior, num_clusters)
    for slot in range(0, num_slots, WIDTH):
        size = load(members, slot)
        weight = where(size > 0, where(prior.is_exchangeable, size - prior.discount, 1.0), 0.0)
        store(log_odds, slot, load(log_odds, slot) + log(weight))
    log_odds[new_slot] = log_odds_of_new

    # Under the uniform process, a row that joins a pending cluster opens it early. Each row up to
    # that cluster's old first row then divides by K + θ + 1 in place of K + θ. A new cluster does
    # the same to all the later rows. Here ``total`` is K + θ, before any pending cluster opens.
    if not prior.is_exchangeable:
        total = exp(prior.log_new) + (num_clusters - num_pending)
        cost = 0.0
        previous = row
        for num_opened in range(num_pending):
            first_row = signed(seating.pending[num_pending - 1 - num_opened])
            cost += (first_row - previous) * log1p(1 / (total + num_opened))
            log_odds[seating.labels[first_row]] -= cost
            previous = first_row
        cost += (stop - 1 - previous) * log1p(1 / (total + num_pending))
        log_odds[new_slot] -= cost
    return num_slots, num_clusters


@helper
def _draw_slot(log_odds: np.ndarray, num_slots: int, coin: float) -> int:
    """The slot at this uniform point of the odds, which overwrite their logarithms."""
    peak = -np.inf
    for slot in range(num_slots):
        peak = max(peak, log_odds[slot])
    odds = log_odds
    for slot in range(0, num_slots, WIDTH):
        store(odds, slot, exp(load(log_odds, slot) - peak))
    total = 0.0
    for slot in range(num_slots):
        total += odds[slot]

    # Rounding can leave a sliver, which then goes to the last possible slot.
    point = coin * total
    found = 0
    for slot in range(num_slots):
        if odds[slot] > 0:
            found = slot
        point -= odds[slot]
        if point < 0:
            break
    return found


# Sweeps.


@separate
def _reseat(
    seed: np.uint64,
    model: DocumentModel,
    prior: Prior,
    seating: Seating,
    start: int,
    stop: int,
    halt: np.ndarray,
) -> int:
    num_pending = 0 if prior.is_exchangeable else _stack_pending(seating, start, stop)
    last_slot = len(seating.members) - 1
    for row in range(start, stop):
        if halt[0] or seating.members[last_slot]:
            return row
        old_slot = signed(seating.labels[row])
        _reassign(model, seating, row, NO_SLOT)
        num_pending = _replace_first_row(seating, row, old_slot, num_pending)

        num_slots, _ = _weigh(model, prior, seating, row, stop, num_pending)
        slot = _draw_slot(seating.log_odds[0], num_slots, uniform(seed, row))
        num_pending = _drop_pending(seating, slot, num_pending)
        _reassign(model, seating, row, slot)
    return stop


reseat = loop(_reseat)
"""Sweep the rows from ``start`` to ``stop``. No later row may have a slot.

It returns the first row that was not swept. That is before ``stop`` if ``halt[0]`` turned true, or
if the last slot was taken. The draws do not depend on where a sweep was broken.
"""


class Particles(NamedTuple):
    """Several labellings of the same rows, with the arrays that `weigh_particles` fills."""

    labels: np.ndarray  # (particles, rows)
    log_odds: np.ndarray  # (particles, slots)
    num_clusters: np.ndarray  # (particles,)


@loop
def weigh_particles(
    seed: np.uint64,
    model: DocumentModel,
    prior: Prior,
    seating: Seating,
    particles: Particles,
    start: int,
    next_row: int,
    halt: np.ndarray,
) -> None:
    """Sweep each particle's rows from ``start`` again, and then weigh its next row.

    There must be a vacant slot for each row that is swept, and two more.
    """
    for particle in range(len(particles.labels)):
        # The particles share the seating, so only the rows that differ from the last one move.
        labels = particles.labels[particle]
        for row in range(next_row):
            if labels[row] != seating.labels[row]:
                _reassign(model, seating, row, signed(labels[row]))

        reached = _reseat(branch(seed, particle), model, prior, seating, start, next_row, halt)
        if reached < next_row:
            return
        for row in range(start, next_row):
            labels[row] = seating.labels[row]

        num_slots, num_clusters = _weigh(model, prior, seating, next_row, next_row + 1, 0)
        particles.num_clusters[particle] = num_clusters
        for slot in range(num_slots):
            particles.log_odds[particle, slot] = seating.log_odds[0, slot]
