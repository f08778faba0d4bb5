"""Split-merge moves by sequential allocation (Dahl, 2003).

Two rows are drawn. If they share a cluster, each starts a new one, and its other rows pick between
the two in random order. Otherwise the reverse is proposed. A long document is all but fixed in its
cluster, so single steps alone seldom make such changes.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.clustering.loops.cluster_parameters import Prior, log_partition
from jaxcount.clustering.loops.documents import DocumentModel, WordCounts, move, score
from jaxcount.numerics.loops.draws import branch, uniform
from jaxcount.numerics.loops.special_functions import log, softplus
from jaxcount.runtime.compiling import loop, separate

_TOGETHER = 2  # the slot of the merged cluster. The two parts have 0 and 1.


class SplitMergeScratch(NamedTuple):
    """Working space.

    Attributes:
        tallies: one vector of empty slots, with the corpus's counts of the whole partition.
        rows: those of the two clusters.
        slots: 2 × rows: their slots when apart, and when together.
        proposed: the labels of all rows.
        sizes: a zero for each label in use, and one more for each proposal.
    """

    tallies: WordCounts
    scores: np.ndarray
    rows: np.ndarray
    slots: np.ndarray
    proposed: np.ndarray
    sizes: np.ndarray


@separate
def _move_all(
    model: DocumentModel,
    work: SplitMergeScratch,
    size: int,
    together: bool,
    sign: int,
    passes: bool,
) -> None:
    for i in range(size):
        move(model, work.tallies, work.rows[i], work.slots[int(together), i], sign, passes)


@separate
def _empty(model: DocumentModel, work: SplitMergeScratch, size: int) -> None:
    documents = model.documents
    tallies = work.tallies
    for row in work.rows[:size]:
        for word in documents.words[documents.edges[row] : documents.edges[row + 1]]:
            tallies.counts[word, 0] = tallies.counts[word, 1] = tallies.counts[word, _TOGETHER] = 0
    tallies.sizes[0] = tallies.sizes[1] = tallies.sizes[_TOGETHER] = 0


@separate
def _allocate(
    seed: np.uint64,
    model: DocumentModel,
    prior: Prior,
    work: SplitMergeScratch,
    size: int,
    draws_sides: bool,
) -> float:
    """ln[likelihood apart / (probability of drawing those sides × likelihood together)].

    One pass serves both states, unless the corpus's counts differ between them.
    """
    scores = work.scores[0]
    sides = work.slots[0]
    is_minimal = model.likelihood.is_minimal
    value = 0.0
    on_right = 0
    for turn in range(1 + is_minimal):
        for i in range(size):
            score(model, work.tallies, work.rows[i], _TOGETHER + 1, work.scores)
            if turn == 0:
                if i >= 2:
                    log_odds = scores[1] - scores[0]
                    if prior.is_exchangeable:
                        on_left = i - on_right
                        log_odds += log((on_right - prior.discount) / (on_left - prior.discount))
                    log_left = -softplus(log_odds)
                    if draws_sides:
                        sides[i] = log(uniform(seed, i)) >= log_left
                    value -= log_left + sides[i] * log_odds
                value = value + scores[sides[i]]
                on_right = on_right + sides[i]
                move(model, work.tallies, work.rows[i], sides[i], 1, True)
            if turn == is_minimal:
                value -= scores[_TOGETHER]
                move(model, work.tallies, work.rows[i], _TOGETHER, 1, is_minimal)
        if is_minimal:
            _move_all(model, work, size, turn > 0, -1, True)
    return value


@loop
def split_merge(
    seed: np.uint64,
    model: DocumentModel,
    prior: Prior,
    labels: np.ndarray,
    pairs: np.ndarray,
    order: np.ndarray,
    work: SplitMergeScratch,
    halt: np.ndarray,
) -> float:
    """One proposal for each pair of rows. Other rows are allocated in this random ``order``.

    It updates the labels and the corpus's counts, and returns the summed log ratios of the
    proposals that were accepted.
    """
    vacant = len(work.sizes) - len(pairs)
    log_prior = log_partition(prior, labels, work.sizes)
    rows = work.rows
    sides = work.slots[0]
    is_minimal = model.likelihood.is_minimal
    gain = 0.0
    for proposal in range(len(pairs)):
        left = pairs[proposal, 0]
        right = pairs[proposal, 1]
        size = 2
        if left == right or halt[0]:
            continue
        splits = labels[left] == labels[right]
        rows[0] = left
        rows[1] = right
        sides[0] = 0
        sides[1] = 1
        for row in order:
            work.proposed[row], on_left = labels[row], labels[row] == labels[left]
            if (on_left | (labels[row] == labels[right])) & (row != left) & (row != right):
                rows[size], sides[size], size = row, not on_left, size + 1

        # Both states are built on the corpus without these rows.
        if is_minimal:
            _move_all(model, work, size, splits, 1, False)
        _move_all(model, work, size, splits, -1, True)
        _empty(model, work, size)
        log_ratio = _allocate(branch(seed, 2 * proposal), model, prior, work, size, splits)

        for i in range(size):
            work.proposed[rows[i]] = vacant + proposal if splits and sides[i] else labels[left]
        new_log_prior = log_partition(prior, work.proposed, work.sizes)
        log_ratio = (log_ratio if splits else -log_ratio) + new_log_prior - log_prior
        accepted = log(uniform(branch(seed, 2 * proposal + 1), 0)) < log_ratio
        if accepted:
            log_prior = new_log_prior
            gain = gain + log_ratio
            for row in rows[:size]:
                labels[row] = work.proposed[row]
        if is_minimal:
            _move_all(model, work, size, splits != accepted, 1, True)
        _empty(model, work, size)
    return gain


def work_for(tallies: WordCounts, num_rows: int, num_labels: int) -> SplitMergeScratch:
    slots = np.full((2, num_rows), _TOGETHER)
    scores = np.empty((2, len(tallies.sizes)))
    rows = np.empty(num_rows, int)
    proposed = np.empty(num_rows, np.int32)
    return SplitMergeScratch(tallies, scores, rows, slots, proposed, np.zeros(num_labels, np.int32))
