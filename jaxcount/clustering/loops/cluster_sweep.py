"""Gibbs steps of a clustering: each document in turn leaves its cluster, and picks one again."""

from typing import NamedTuple

import numpy as np

from jaxcount.clustering.loops.cluster_parameters import Prior, log_new
from jaxcount.clustering.loops.documents import DocumentModel, WordCounts, move, score
from jaxcount.numerics.loops.draws import branch, uniform
from jaxcount.numerics.loops.special_functions import exp, log, log1p
from jaxcount.runtime.compiling import helper, loop, separate, signed
from jaxcount.runtime.vectors import WIDTH, load, store, where


class ClusterState(NamedTuple):
    """The rows' slots, and what the slots hold.

    Attributes:
        members: the rows of each slot.
        log_odds: 2 × slots: those of the last row that was weighed, and working space.
        pending: the first rows of the clusters that have not yet begun, as a stack with the next
            on top. They are all that the uniform process needs to know about the later rows.
    """

    labels: np.ndarray
    tallies: WordCounts
    members: np.ndarray
    log_odds: np.ndarray
    pending: np.ndarray


@helper
def _reassign(model: DocumentModel, seating: ClusterState, row: int, slot: int) -> None:
    """Move a row to another slot, and update the counts. Slot −1 stands for no slot."""
    for sign in range(-1, 2, 2):
        changed = signed(seating.labels[row]) if sign < 0 else slot
        if changed >= 0:
            move(model, seating.tallies, row, changed, sign, True)
            seating.members[changed] += sign
    seating.labels[row] = slot


@separate
def _weigh(
    model: DocumentModel, prior: Prior, seating: ClusterState, row: int, stop: int, num_pending: int
) -> tuple[int, int]:
    """Fill ``log_odds`` for a row that has no slot, under the prior of the rows before ``stop``.

    A new cluster takes the first free slot, which must exist. Returns the number of slots that were
    weighed, and of clusters.
    """
    members = seating.members
    log_odds = seating.log_odds[0]
    new = -1
    num_slots = 0
    num_clusters = 0
    for slot in range(len(members)):
        if members[slot] > 0:
            num_slots = slot + 1
            num_clusters = num_clusters + 1
        elif new < 0:
            new = slot
            num_slots = slot + 1
    score(model, seating.tallies, row, num_slots, seating.log_odds)
    of_new = log_odds[new] + log_new(prior, num_clusters)
    for first in range(0, num_slots, WIDTH):
        size = load(members, first)
        weight = where(size > 0, where(prior.is_exchangeable, size - prior.discount, 1.0), 0.0)
        store(log_odds, first, load(log_odds, first) + log(weight))
    log_odds[new] = of_new
    if not prior.is_exchangeable:
        # A cluster that the row opens early is one more choice for each row until its first.
        choices = exp(prior.log_new) + (num_clusters - num_pending)
        cost = 0.0
        previous = row
        for i in range(num_pending + 1):
            first = signed(seating.pending[num_pending - 1 - i]) if i < num_pending else stop - 1
            cost = cost + (first - previous) * log1p(1 / (choices + i))
            previous = first
            log_odds[seating.labels[first] if i < num_pending else new] -= cost
    return num_slots, num_clusters


@helper
def _draw_slot(log_odds: np.ndarray, num_slots: int, u: float) -> int:
    peak = -np.inf
    total = 0.0
    found = 0
    for slot in range(num_slots):
        peak = max(peak, log_odds[slot])
    for first in range(0, num_slots, WIDTH):
        store(log_odds, first, exp(load(log_odds, first) - peak))
    for slot in range(num_slots):
        total += log_odds[slot]
    point = u * total
    for slot in range(num_slots):
        found = slot if log_odds[slot] > 0 else found
        point = point - log_odds[slot]
        if point < 0:
            break
    return found


@helper
def _find_pending(seating: ClusterState, start: int, stop: int) -> int:
    """Stack the clusters that lie wholly in these rows, and return their number."""
    inside = seating.log_odds[1]
    size = 0
    for row in range(start, stop):
        inside[seating.labels[row]] = 0
    for row in range(stop - 1, start - 1, -1):
        inside[seating.labels[row]] += 1
        if inside[seating.labels[row]] == seating.members[seating.labels[row]]:
            seating.pending[size], size = row, size + 1
    return size


@helper
def _pass_on_first(seating: ClusterState, row: int, slot: int, size: int) -> int:
    """If the row that left was its cluster's first, the next takes its place in the stack."""
    pending = seating.pending
    if not size or pending[size - 1] != row:
        return size
    if not seating.members[slot]:
        return size - 1
    first = row + 1
    place = size - 1
    while seating.labels[first] != slot:
        first += 1
    while place and pending[place - 1] < first:
        pending[place], place = pending[place - 1], place - 1
    pending[place] = first
    return size


@helper
def _begin(seating: ClusterState, slot: int, size: int) -> int:
    """Take the slot's cluster off the stack, if it is there."""
    kept = 0
    for i in range(size):
        seating.pending[kept] = seating.pending[i]
        kept += seating.labels[seating.pending[i]] != slot
    return kept


@separate
def _reseat(
    seed: np.uint64,
    model: DocumentModel,
    prior: Prior,
    seating: ClusterState,
    start: int,
    stop: int,
    halt: np.ndarray,
) -> int:
    num_pending = 0 if prior.is_exchangeable else _find_pending(seating, start, stop)
    for row in range(start, stop):
        if halt[0] or seating.members[len(seating.members) - 1]:
            return row
        old = signed(seating.labels[row])
        _reassign(model, seating, row, -1)
        num_pending = _pass_on_first(seating, row, old, num_pending)
        num_slots, _ = _weigh(model, prior, seating, row, stop, num_pending)
        slot = _draw_slot(seating.log_odds[0], num_slots, uniform(seed, row))
        num_pending = _begin(seating, slot, num_pending)
        _reassign(model, seating, row, slot)
    return stop


reseat = loop(_reseat)
"""Sweep the rows from ``start`` to ``stop``, which are the last that have a slot.

Returns the first row that was not swept. That is before ``stop`` if ``halt[0]`` turned true, or if
the last slot was taken. The draws do not depend on where a sweep was broken.
"""


@loop
def weigh_particles(
    seed: np.uint64,
    model: DocumentModel,
    prior: Prior,
    seating: ClusterState,
    particles: np.ndarray,
    start: int,
    row: int,
    log_odds: np.ndarray,
    num_clusters: np.ndarray,
    halt: np.ndarray,
) -> None:
    """Resweep each particle's labels from ``start``, and fill its ``log_odds`` for the next row.

    Particles share the seating, which moves only the rows on which one differs from the last.
    There must be a free slot for each reswept row, and two more.
    """
    for particle in range(len(particles)):
        labels = particles[particle]
        for i in range(row):
            if labels[i] != seating.labels[i]:
                _reassign(model, seating, i, signed(labels[i]))
        if _reseat(branch(seed, particle), model, prior, seating, start, row, halt) < row:
            return
        for i in range(start, row):
            labels[i] = seating.labels[i]
        num_slots, num_clusters[particle] = _weigh(model, prior, seating, row, row + 1, 0)
        for slot in range(num_slots):
            log_odds[particle, slot] = seating.log_odds[0, slot]
