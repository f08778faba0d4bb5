"""One step of a clustering's chain: the parameters, a Gibbs sweep, and split-merge moves."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxcount.clustering.likelihoods import RowModel, empty_record, empty_tallies
from jaxcount.clustering.loops import split_merge
from jaxcount.clustering.loops.cluster_parameters import (
    Partition,
    Prior,
    prior_of,
    update_parameters,
)
from jaxcount.clustering.loops.cluster_sweep import ClusterState, reseat
from jaxcount.clustering.loops.documents import DocumentModel, WordCounts, record_rows
from jaxcount.clustering.prior_families import Family
from jaxcount.counts.padding import pad
from jaxcount.numerics import splitmix
from jaxcount.partitions.label_vectors import renumbered
from jaxcount.runtime.threads import raise_if_stopped, stop_flag
from jaxcount.runtime.vectors import WIDTH

_CLEAR_GAIN = 0.1  # nats for each non-zero; splitting real classes into subtopics gains far less
_FEW_SPLITS = 0.02


class Moves(NamedTuple):
    """Which of the prior's parameters and of the βs are inferred, and the proposals of a step."""

    prior: np.ndarray
    betas: np.ndarray
    num_split_merges: int


class PartitionDraw(NamedTuple):
    """One draw of the partition, the prior's parameters and the βs.

    Labels are in order of first appearance. The log joint is that before they last moved.
    """

    labels: np.ndarray
    prior: np.ndarray
    log_betas: np.ndarray
    log_joint: float


def seating_of(labels: np.ndarray, tallies: WordCounts, members: np.ndarray) -> ClusterState:
    size = len(tallies.sizes)
    members = pad(members.astype(np.int32), size)
    return ClusterState(labels, tallies, members, np.empty((2, size)), np.empty(size, np.int32))


def with_more_slots(seating: ClusterState, num_slots: int) -> ClusterState:
    old = seating.tallies
    new = empty_tallies(len(seating.tallies.counts), num_slots)
    new.counts[:, : len(old.sizes)], new.sizes[: len(old.sizes)] = old.counts, old.sizes
    return seating_of(
        seating.labels, old._replace(counts=new.counts, sizes=new.sizes), seating.members
    )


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
        likelihood = row_model.likelihood
        documents = row_model.documents(compact)
        self.model = DocumentModel(likelihood, documents, np.ones(3), float(compact.shape[1]))
        self.record = empty_record(likelihood, self.model.documents)
        self.tallies, self.spare = (empty_tallies(compact.shape[1], WIDTH) for _ in range(2))

    def step(self, seed: np.uint64, draw: PartitionDraw, moves: Moves) -> PartitionDraw:
        parameter_seed, sweep_seed, move_seed = splitmix.branch(seed, np.arange(3))
        model = self.model._replace(betas=np.exp(draw.log_betas))
        free = draw.prior.copy()
        seating = self.seat(draw.labels.astype(np.int32))
        partition = Partition(self.family.kind, free, 0, seating.labels, 0 * seating.members)
        log_joint = update_parameters(
            parameter_seed,
            partition,
            np.flatnonzero(moves.prior),
            model,
            self.record,
            np.flatnonzero(moves.betas),
        )
        prior = prior_of(self.family.kind, free)
        seating = self.sweep(sweep_seed, model, prior, seating)
        if moves.num_split_merges:
            self.split_merge(move_seed, model, prior, seating, moves.num_split_merges)
        log_betas = np.where(moves.betas, np.log(model.betas), draw.log_betas)
        return PartitionDraw(
            renumbered(seating.labels).astype(np.int32), free, log_betas, log_joint
        )

    def seat(self, labels: np.ndarray) -> ClusterState:
        """Rebuild all counts from the labels. This also fills the insertion record."""
        members = np.bincount(labels)
        # A narrow table stays in the cache.
        if not len(members) + 1 < len(self.tallies.sizes) <= len(members) + 3 * WIDTH:
            self.tallies = empty_tallies(len(self.tallies.counts), len(members) + WIDTH)
        for array in self.tallies:
            array.fill(0)
        record_rows(self.model, labels, self.tallies, self.record)
        return seating_of(labels, self.tallies, members)

    def sweep(
        self, seed: np.uint64, model: DocumentModel, prior: Prior, seating: ClusterState
    ) -> ClusterState:
        row = 0
        size = len(seating.labels)
        while (row := reseat(seed, model, prior, seating, row, size, stop_flag())) < size:
            raise_if_stopped()
            seating = with_more_slots(seating, len(seating.members) * 3 // 2)
        return seating

    def split_merge(
        self, seed: np.uint64, model: DocumentModel, prior: Prior, seating: ClusterState, count: int
    ) -> None:
        """Make the split-merge proposals of one step.

        Each proposal pairs a row with one of its neighbours, whatever their labels.
        """
        rng = np.random.default_rng(seed)
        rows, ranks = rng.integers(self.neighbours.shape, size=(count, 2)).T
        pairs = np.column_stack([rows, self.neighbours[rows, ranks]])
        self._propose(seed, model, prior, seating, pairs, rng.permutation(len(seating.labels)))

    def _propose(
        self,
        seed: np.uint64,
        model: DocumentModel,
        prior: Prior,
        seating: ClusterState,
        pairs: np.ndarray,
        order: np.ndarray,
    ) -> float:
        labels = seating.labels
        tallies = seating.tallies._replace(counts=self.spare.counts, sizes=self.spare.sizes)
        work = split_merge.work_for(tallies, len(labels), len(seating.members) + len(pairs))
        given = seed, model, prior, labels, pairs, order, work
        gain = split_merge.split_merge(*given, stop_flag())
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
        needed = _CLEAR_GAIN
        while True:
            labels = draw.labels.astype(np.int32)
            order = rng.permutation(len(labels))
            members = np.bincount(labels)
            grouped = order[np.argsort(labels[order], kind="stable")]
            pairs = grouped[(members.cumsum() - members)[members > 1, None] + np.arange(2)]
            seed = rng.integers(2**64, dtype=np.uint64)
            gain = self._propose(seed, model, prior, self.seat(labels), pairs, order)
            if gain < needed * len(model.documents.words):
                return draw
            draw = draw._replace(labels=renumbered(labels).astype(np.int32))
            needed = 0.0
            if draw.labels.max() + 1 <= (1 + _FEW_SPLITS) * len(members):
                return draw
