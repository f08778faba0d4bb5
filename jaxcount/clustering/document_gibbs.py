"""One step of a clustering's chain: the parameters, a Gibbs sweep, and split-merge moves."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar

from jaxcount.clustering.likelihoods import LEVELS, RowModel, empty_record, empty_tallies
from jaxcount.clustering.loops import split_merge
from jaxcount.clustering.loops.cluster_parameters import (
    BETA_RANGE,
    Partition,
    Prior,
    log_density_of_beta,
    prior_of,
    update_parameters,
)
from jaxcount.clustering.loops.cluster_sweep import Seating, reseat
from jaxcount.clustering.loops.documents import DocumentModel, WordCounts, record_rows
from jaxcount.clustering.prior_families import Family
from jaxcount.counts.padding import pad
from jaxcount.numerics import splitmix
from jaxcount.partitions.label_vectors import renumbered
from jaxcount.runtime.threads import raise_if_stopped, stop_flag
from jaxcount.runtime.vectors import WIDTH

_CLEAR_GAIN = 0.1
"""In nats for each non-zero. Splitting real classes into subtopics gains far less."""

# Where the mode of an ln β is sought, and how closely. Each try is a pass over all entries.
_BETA_REACH = np.array([-7.0, 7.0])
_BETA_TOLERANCE = 0.3

_FEW_SPLITS = 0.02  # as a share of the clusters
_MOST_VACANT_SLOTS = 3 * WIDTH  # A narrow array of counts stays in the processor's cache.


class Moves(NamedTuple):
    """What a step does besides its Gibbs sweep."""

    infers_prior: np.ndarray  # a flag for each of the prior's three parameters
    infers_betas: np.ndarray  # a flag for each level
    num_split_merges: int


class PartitionDraw(NamedTuple):
    """One draw, or an array of each part. The names of the fields are stored in checkpoints."""

    labels: np.ndarray  # numbered in order of first appearance
    prior: np.ndarray  # its unconstrained parameters
    log_betas: np.ndarray
    log_joint: float  # at the labels that the step started from


def seating_of(labels: np.ndarray, tallies: WordCounts, members: np.ndarray) -> Seating:
    """A seating that has as many slots as the tallies."""
    num_slots = len(tallies.sizes)
    return Seating(
        labels=labels,
        tallies=tallies,
        members=pad(members.astype(np.int32), num_slots),
        log_odds=np.empty((2, num_slots)),
        pending=np.empty(num_slots, np.int32),
    )


def with_more_slots(seating: Seating, num_slots: int) -> Seating:
    old = seating.tallies
    wider = empty_tallies(len(old.counts), num_slots)
    wider.counts[:, : len(old.sizes)] = old.counts
    wider.sizes[: len(old.sizes)] = old.sizes
    tallies = old._replace(counts=wider.counts, sizes=wider.sizes)
    return seating_of(seating.labels, tallies, seating.members)


def _pair_in_each_cluster(labels: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The first two rows, in this order, of each cluster that has two."""
    members = np.bincount(labels)
    by_cluster = order[np.argsort(labels[order], kind="stable")]
    starts = members.cumsum() - members
    return by_cluster[starts[members > 1, None] + np.arange(2)]


class ClusterSampler:
    """The sampler of one matrix, with its working arrays.

    Args:
        compact: the rows, with only the columns in use.
        neighbours: for each row, those with which a split-merge move may pair it.
    """

    def __init__(
        self,
        row_model: RowModel,
        family: Family,
        compact: sparse.csr_array,
        neighbours: np.ndarray,
    ) -> None:
        self.family = family
        self.neighbours = neighbours
        num_words = compact.shape[1]
        documents = row_model.documents(compact)
        betas = np.ones(len(LEVELS))  # Each step puts in those of its draw.
        self.model = DocumentModel(row_model.likelihood, documents, betas, float(num_words))
        self.record = empty_record(row_model.likelihood, documents)
        self.tallies = empty_tallies(num_words, WIDTH)
        self.proposal_tallies = empty_tallies(num_words, WIDTH)

    def step(self, seed: np.uint64, draw: PartitionDraw, moves: Moves) -> PartitionDraw:
        parameter_seed, sweep_seed, proposal_seed = splitmix.branch(seed, np.arange(3))
        # The loops work in place, on these copies of the draw's arrays.
        model = self.model._replace(betas=np.exp(draw.log_betas))
        unconstrained = draw.prior.copy()
        seating = self.seat(draw.labels.astype(np.int32))

        kind = self.family.kind
        log_joint = update_parameters(
            parameter_seed,
            Partition(kind, unconstrained, seating.labels, np.zeros_like(seating.members)),
            np.flatnonzero(moves.infers_prior),
            model,
            self.record,
            np.flatnonzero(moves.infers_betas),
        )
        prior = prior_of(kind, unconstrained)
        seating = self.sweep(sweep_seed, model, prior, seating)
        if moves.num_split_merges:
            self.split_merge(proposal_seed, model, prior, seating, moves.num_split_merges)

        labels = renumbered(seating.labels).astype(np.int32)
        log_betas = np.where(moves.infers_betas, np.log(model.betas), draw.log_betas)
        return PartitionDraw(labels, unconstrained, log_betas, log_joint)

    def with_best_betas(self, draw: PartitionDraw, infers_betas: np.ndarray) -> PartitionDraw:
        """Move each inferred β in turn to its mode, given the labels.

        From far out in a tail, a slice step only halves the distance. This is for warm-up alone.
        """
        log_betas = draw.log_betas.copy()
        model = self.model._replace(betas=np.exp(log_betas))
        self.seat(draw.labels.astype(np.int32))

        def loss(log_beta: float, level: int) -> float:
            raise_if_stopped()
            return -log_density_of_beta(model, self.record, level, log_beta)

        # The rows' own level comes first, since the others depend most on it.
        for level in np.flatnonzero(infers_betas)[::-1]:
            bounds = np.clip(log_betas[level] + _BETA_REACH, *np.log(BETA_RANGE))
            options = {"xatol": _BETA_TOLERANCE}
            best = minimize_scalar(loss, bounds=bounds, args=(level,), options=options)
            log_betas[level] = best.x
            model.betas[level] = np.exp(best.x)
        return draw._replace(log_betas=log_betas)

    def seat(self, labels: np.ndarray) -> Seating:
        """Rebuild all counts from the labels, which it does not copy. This fills the record too."""
        members = np.bincount(labels)
        num_vacant = len(self.tallies.sizes) - len(members)
        if not 1 < num_vacant <= _MOST_VACANT_SLOTS:
            self.tallies = empty_tallies(len(self.tallies.counts), len(members) + WIDTH)
        for array in self.tallies:
            array.fill(0)
        record_rows(self.model, labels, self.tallies, self.record)
        return seating_of(labels, self.tallies, members)

    def sweep(
        self, seed: np.uint64, model: DocumentModel, prior: Prior, seating: Seating
    ) -> Seating:
        """Reseat every row. The loop breaks off when it runs out of slots, and gets more."""
        row = 0
        num_rows = len(seating.labels)
        while (row := reseat(seed, model, prior, seating, row, num_rows, stop_flag())) < num_rows:
            raise_if_stopped()
            seating = with_more_slots(seating, len(seating.members) * 3 // 2)
        return seating

    def split_merge(
        self, seed: np.uint64, model: DocumentModel, prior: Prior, seating: Seating, count: int
    ) -> None:
        """Make this many proposals. Each pairs a row with a neighbour, whatever their labels."""
        rng = np.random.default_rng(seed)
        rows, ranks = rng.integers(self.neighbours.shape, size=(count, 2)).T
        pairs = np.column_stack([rows, self.neighbours[rows, ranks]])
        order = rng.permutation(len(seating.labels))
        self._propose(seed, model, prior, seating, pairs=pairs, order=order)

    def _propose(
        self,
        seed: np.uint64,
        model: DocumentModel,
        prior: Prior,
        seating: Seating,
        *,
        pairs: np.ndarray,
        order: np.ndarray,
    ) -> float:
        """Run the loop of proposals, which changes the labels in place, and return its gain."""
        labels = seating.labels
        empty = self.proposal_tallies
        tallies = seating.tallies._replace(counts=empty.counts, sizes=empty.sizes)
        scratch = split_merge.scratch_for(tallies, len(labels), len(seating.members) + len(pairs))
        halt = stop_flag()
        gain = split_merge.split_merge(seed, model, prior, labels, pairs, order, scratch, halt)
        raise_if_stopped()
        return gain

    def split_all(self, seed: np.uint64, draw: PartitionDraw) -> PartitionDraw:
        """If the clusters hold unrelated groups, split them until few will split again.

        Neighbours seldom pair such rows, so a start with too few clusters would last. The pairs
        here depend on the labels, so this is a move for warm-up alone.
        """
        rng = np.random.default_rng(seed)
        model = self.model._replace(betas=np.exp(draw.log_betas))
        prior = prior_of(self.family.kind, draw.prior)
        least_gain = _CLEAR_GAIN * len(model.documents.words)
        while True:
            labels = draw.labels.astype(np.int32)
            num_before = labels.max() + 1
            order = rng.permutation(len(labels))
            pairs = _pair_in_each_cluster(labels, order)
            seed = rng.integers(2**64, dtype=np.uint64)
            gain = self._propose(seed, model, prior, self.seat(labels), pairs=pairs, order=order)
            if gain < least_gain:
                return draw
            draw = draw._replace(labels=renumbered(labels).astype(np.int32))
            if draw.labels.max() + 1 <= (1 + _FEW_SPLITS) * num_before:
                return draw
            least_gain = 0.0  # Only the first round must show that the start was too coarse.
