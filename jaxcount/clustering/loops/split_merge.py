"""Split-merge moves by sequential allocation (Dahl, 2003).

The caller draws two rows, in any way that ignores their labels. If they share a cluster, each
starts a new one, and its other rows pick between the two in random order. Otherwise the reverse is
proposed. A long document is all but fixed in its cluster, so single steps alone seldom make such
changes.

A proposal builds both states in three scratch slots: `_LEFT` and `_RIGHT` for the rows *apart*, and
`_TOGETHER` for the merged cluster.

The corpus's counts are those of the level above the clusters. As a rule they do not depend on the
partition. Under a *minimal* likelihood they hold each word once for each cluster that has it, so
they must be rebuilt for each state.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.clustering.loops.cluster_parameters import Prior, log_partition
from jaxcount.clustering.loops.documents import DocumentModel, WordCounts, move, score
from jaxcount.numerics.loops.draws import branch, uniform
from jaxcount.numerics.loops.special_functions import log, softplus
from jaxcount.runtime.compiling import helper, loop, separate

_LEFT, _RIGHT, _TOGETHER = range(3)
_NUM_SLOTS = 3

# The arguments of `_move_all`, which a loop can give only by position.
_APART = False
_MERGED = True
_IN = 1
_OUT = -1
_WITH_CORPUS = True
_SLOTS_ONLY = False


class SplitMergeScratch(NamedTuple):
    """The working arrays of the proposals.

    Attributes:
        tallies: one vector of empty slots, with the corpus's counts of the whole partition.
        scores: the ``out`` of `score`.
        rows: those that the proposal moves, with the drawn pair first.
        sides: the slot of each of those rows when they are apart.
        proposed: the proposed labels of all rows.
        sizes: the scratch space of `log_partition`. It ends with a vacant label for each proposal.
    """

    tallies: WordCounts
    scores: np.ndarray
    rows: np.ndarray
    sides: np.ndarray
    proposed: np.ndarray
    sizes: np.ndarray


def scratch_for(tallies: WordCounts, num_rows: int, num_labels: int) -> SplitMergeScratch:
    return SplitMergeScratch(
        tallies=tallies,
        scores=np.empty((2, len(tallies.sizes))),
        rows=np.empty(num_rows, int),
        sides=np.empty(num_rows, int),
        proposed=np.empty(num_rows, np.int32),
        sizes=np.zeros(num_labels, np.int32),
    )


@helper
def _list_rows(
    scratch: SplitMergeScratch, labels: np.ndarray, left: int, right: int, order: np.ndarray
) -> int:
    """List the rows in the clusters of a pair, with their present sides, and return their number.

    The same pass copies the labels to ``proposed``.
    """
    scratch.rows[0] = left
    scratch.sides[0] = _LEFT
    scratch.rows[1] = right
    scratch.sides[1] = _RIGHT
    num_rows = 2
    for row in order:
        scratch.proposed[row] = labels[row]
        is_with_left = labels[row] == labels[left]
        is_with_right = labels[row] == labels[right]
        if (is_with_left | is_with_right) & (row != left) & (row != right):
            scratch.rows[num_rows] = row
            scratch.sides[num_rows] = _LEFT if is_with_left else _RIGHT
            num_rows += 1
    return num_rows


@separate
def _move_all(
    model: DocumentModel,
    scratch: SplitMergeScratch,
    num_rows: int,
    together: bool,
    sign: int,
    updates_corpus: bool,
) -> None:
    """`move` each listed row into or out of its slot, in the state that is together or apart."""
    for i in range(num_rows):
        slot = _TOGETHER if together else scratch.sides[i]
        move(model, scratch.tallies, scratch.rows[i], slot, sign, updates_corpus)


@separate
def _clear_slots(model: DocumentModel, scratch: SplitMergeScratch, num_rows: int) -> None:
    """Empty the three slots, which hold only the listed rows' words. The corpus's counts stay."""
    documents = model.documents
    tallies = scratch.tallies
    for row in scratch.rows[:num_rows]:
        for word in documents.words[documents.indptr[row] : documents.indptr[row + 1]]:
            for slot in range(_NUM_SLOTS):
                tallies.counts[word, slot] = 0
    for slot in range(_NUM_SLOTS):
        tallies.sizes[slot] = 0


@separate
def _allocate(
    seed: np.uint64,
    model: DocumentModel,
    prior: Prior,
    scratch: SplitMergeScratch,
    num_rows: int,
    draws_sides: bool,
) -> float:
    """ln[likelihood apart / (probability of drawing those sides × likelihood together)].

    It puts the rows back in the corpus's counts, unless those are minimal.
    """
    tallies = scratch.tallies
    scores = scratch.scores[0]
    sides = scratch.sides
    is_minimal = model.likelihood.is_minimal
    value = 0.0
    num_right = 0
    for i in range(num_rows):
        row = scratch.rows[i]
        score(model, tallies, row, _NUM_SLOTS, scratch.scores)

        # The first two rows have fixed sides. Each later one picks as in a Gibbs step.
        if i >= 2:
            log_odds = scores[_RIGHT] - scores[_LEFT]
            if prior.is_exchangeable:
                num_left = i - num_right
                log_odds += log((num_right - prior.discount) / (num_left - prior.discount))
            log_prob_left = -softplus(log_odds)
            if draws_sides:
                sides[i] = _RIGHT if log(uniform(seed, i)) >= log_prob_left else _LEFT
            value -= log_prob_left + (log_odds if sides[i] == _RIGHT else 0.0)
        value += scores[sides[i]]
        num_right += sides[i] == _RIGHT
        move(model, tallies, row, sides[i], _IN, _WITH_CORPUS)

        # As a rule the corpus's counts are the same in both states, so one pass serves both.
        if not is_minimal:
            value -= scores[_TOGETHER]
            move(model, tallies, row, _TOGETHER, _IN, _SLOTS_ONLY)

    # Minimal counts depend on the clusters, so the merged state needs a pass of its own.
    if is_minimal:
        _move_all(model, scratch, num_rows, _APART, _OUT, _WITH_CORPUS)
        for row in scratch.rows[:num_rows]:
            score(model, tallies, row, _NUM_SLOTS, scratch.scores)
            value -= scores[_TOGETHER]
            move(model, tallies, row, _TOGETHER, _IN, _WITH_CORPUS)
        _move_all(model, scratch, num_rows, _MERGED, _OUT, _WITH_CORPUS)
    return value


@loop
def split_merge(
    seed: np.uint64,
    model: DocumentModel,
    prior: Prior,
    labels: np.ndarray,
    pairs: np.ndarray,
    order: np.ndarray,
    scratch: SplitMergeScratch,
    halt: np.ndarray,
) -> float:
    """Make one proposal for each pair of rows. The other rows pick sides in this random ``order``.

    It updates the labels and the corpus's counts, and returns the summed log ratios of the
    proposals that were accepted.
    """
    is_minimal = model.likelihood.is_minimal
    first_vacant = len(scratch.sizes) - len(pairs)
    log_prior = log_partition(prior, labels, scratch.sizes)
    gain = 0.0
    for proposal in range(len(pairs)):
        left = pairs[proposal, 0]
        right = pairs[proposal, 1]
        if left == right or halt[0]:
            continue
        is_split = labels[left] == labels[right]
        num_rows = _list_rows(scratch, labels, left, right, order)

        # Both states are built on the corpus without these rows. To take them out of minimal
        # counts, their present clusters must first be rebuilt.
        is_together = is_split
        if is_minimal:
            _move_all(model, scratch, num_rows, is_together, _IN, _SLOTS_ONLY)
        _move_all(model, scratch, num_rows, is_together, _OUT, _WITH_CORPUS)
        _clear_slots(model, scratch, num_rows)
        log_ratio = _allocate(branch(seed, 2 * proposal), model, prior, scratch, num_rows, is_split)
        if not is_split:
            log_ratio = -log_ratio

        # The prior completes the Metropolis-Hastings ratio.
        for i in range(num_rows):
            leaves = is_split and scratch.sides[i] == _RIGHT
            scratch.proposed[scratch.rows[i]] = first_vacant + proposal if leaves else labels[left]
        new_log_prior = log_partition(prior, scratch.proposed, scratch.sizes)
        log_ratio = log_ratio + new_log_prior - log_prior
        if log(uniform(branch(seed, 2 * proposal + 1), 0)) < log_ratio:
            is_together = not is_together
            log_prior = new_log_prior
            gain += log_ratio
            for row in scratch.rows[:num_rows]:
                labels[row] = scratch.proposed[row]

        # Minimal counts get the rows back only now, in whichever state won.
        if is_minimal:
            _move_all(model, scratch, num_rows, is_together, _IN, _WITH_CORPUS)
        _clear_slots(model, scratch, num_rows)
    return gain
