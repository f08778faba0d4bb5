"""Running the chains of a clustering."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from jaxcount.clustering.cluster_starts import (
    first_betas,
    first_labels,
    labels_of_long_rows,
    neighbours_of,
)
from jaxcount.clustering.document_gibbs import ClusterSampler, Moves, PartitionDraw
from jaxcount.clustering.likelihoods import RowModel, compacted
from jaxcount.clustering.loops.cluster_parameters import BETA_RANGE
from jaxcount.clustering.loops.documents import CLUSTER
from jaxcount.clustering.prior_families import Family
from jaxcount.counts.padding import round_up
from jaxcount.mcmc.diagnostics import unsettled
from jaxcount.mcmc.runner import Chain, joined, next_seeds, run_until_settled
from jaxcount.mcmc.schedules import Schedule, Segment
from jaxcount.numerics import splitmix
from jaxcount.runtime.threads import Progress, parallel_map
from jaxcount.storage.checkpoints import Checkpoint

# Held any sooner, a β would still be near its start, and could merge clusters that are far apart.
_SWEEPS_BEFORE_HOLDING = 25
_SWEEPS_BEFORE_SPLITTING = 5

# Chains are stuck apart if their adjusted Rand indices pass both of these limits.
_FIRM_WITHIN = 0.7
_FAR_BETWEEN = 0.35
_CHANCE_AGREEMENT = 0.05


class ClusterSettings(NamedTuple):
    """The options of `Clustering`, checked."""

    row_model: RowModel
    family: Family
    unconstrained_prior: np.ndarray  # the first or fixed value of each parameter
    betas: np.ndarray  # those that are fixed. The other elements are not used.
    moves: Moves
    shuffle: bool
    coarseness: float
    is_brief: bool  # whether it is the short default run of long rows


class ClusterRun(NamedTuple):
    """The draws of all chains, those of the warm-up too, as (chain, segment, ...) arrays."""

    draws: PartitionDraw
    segments: list[Segment]

    @property
    def kept(self) -> PartitionDraw:
        is_kept = [segment.kept for segment in self.segments]
        return PartitionDraw._make(np.compress(is_kept, part, 1) for part in self.draws)


class _ClusterChain(Chain):
    """One chain of the clustering sampler. Two things may happen in the warm-up of each round.

    At the sweep ``splits_at``, it tries to split every cluster.

    At the sweep ``holds_from``, the clusters' β is multiplied by the coarseness, and is then held.
    Chains that hold different βs can never agree, so each round infers it again.

    A brief run has too few sweeps for its βs to travel, and so many non-zeros that they are all but
    known. So they are never drawn, but set to their modes at its start and after any such splits.
    """

    def __init__(
        self,
        settings: ClusterSettings,
        compact: sparse.csr_array,
        rng: np.random.Generator,
    ) -> None:
        self.coarseness = settings.coarseness
        self.moves = settings.moves
        self.is_brief = settings.is_brief
        num_rows = compact.shape[0]
        # A checkpoint holds labels in this order, so it must stay the generator's first draw.
        self.order = rng.permutation(num_rows) if settings.shuffle else np.arange(num_rows)
        rows = compact[self.order]
        row_model = settings.row_model
        self.sampler = ClusterSampler(row_model, settings.family, rows, neighbours_of(rows, rng))
        betas = np.where(self.moves.infers_betas, first_betas(row_model, rows), settings.betas)
        self.draw = PartitionDraw(
            labels=labels_of_long_rows(rows, rng) if self.is_brief else first_labels(rows, rng),
            prior=settings.unconstrained_prior,
            log_betas=np.log(betas),
            log_joint=0.0,
        )
        self.seed = rng.integers(2**64, dtype=np.uint64)

    def begin_round(self, schedule: Schedule, done: int) -> None:
        # Both sweeps are rounded up to the start of a segment. None stands for never.
        self.splits_at: int | None = None
        self.holds_from: int | None = None
        if self.is_brief:
            self.holds_from = schedule.num_warmup // 2
            self.splits_at = self.holds_from if self.moves.num_split_merges else None
            return

        early = round_up(_SWEEPS_BEFORE_SPLITTING, schedule.thinning)
        if self.moves.num_split_merges and early < schedule.num_warmup:
            self.splits_at = early

        halfway = round_up(max(schedule.num_warmup // 2, _SWEEPS_BEFORE_HOLDING), schedule.thinning)
        coarsens = self.coarseness != 1 and self.moves.infers_betas[CLUSTER]
        if coarsens and halfway < schedule.num_warmup:
            self.holds_from = halfway

    def advance(self, segment: Segment) -> PartitionDraw:
        moves = self.moves
        draw = self.draw
        seeds, self.seed = next_seeds(self.seed, segment.stop - segment.start)
        if self.is_brief and segment.start == 0:
            draw = self.sampler.with_best_betas(draw, moves.infers_betas)
        if segment.start == self.splits_at:
            # A step uses only the first three branches of its seed.
            split = self.sampler.split_all(splitmix.branch(seeds[0], 3), draw)
            if self.is_brief and split is not draw:
                split = self.sampler.with_best_betas(split, moves.infers_betas)
            draw = split
        if segment.start == self.holds_from and moves.infers_betas[CLUSTER]:
            log_betas = draw.log_betas.copy()
            log_betas[CLUSTER] += np.log(self.coarseness)
            draw = draw._replace(log_betas=log_betas.clip(*np.log(BETA_RANGE)))

        infers_betas = moves.infers_betas & (not self.is_brief)
        if self.holds_from is not None and segment.start >= self.holds_from:
            infers_betas[CLUSTER] = False
        moves = moves._replace(infers_betas=infers_betas)
        for seed in seeds:
            draw = self.sampler.step(seed, draw, moves)
        self.draw = draw

        # The runner gets the labels in the user's order, and arrays that have an axis of draws.
        labels = np.empty_like(draw.labels)
        labels[self.order] = draw.labels
        return PartitionDraw._make(np.array([part]) for part in draw._replace(labels=labels))

    def dump(self) -> dict[str, Any]:
        """The rest of the state is the last draw, which the runner stores."""
        return {"seed": self.seed}

    def restore(self, dumped: dict[str, Any]) -> PartitionDraw:
        self.seed = np.uint64(dumped["seed"])
        draws = PartitionDraw(**dumped["draws"])
        last = PartitionDraw._make(np.asarray(part)[-1] for part in draws)
        self.draw = last._replace(labels=last.labels[self.order])
        return draws


def sample_clusters(
    settings: ClusterSettings,
    matrix: sparse.csr_array,
    schedule: Schedule,
    *,
    seed: int,
    progress: Progress | None,
    checkpoint: Checkpoint | None,
) -> ClusterRun:
    """Start the chains in parallel, and run them until they settle."""
    generators = np.random.default_rng(seed).spawn(schedule.num_chains)
    compact, _ = compacted(matrix)
    chains = list(parallel_map(lambda rng: _ClusterChain(settings, compact, rng), generators))
    return run_until_settled(
        chains,
        schedule,
        progress,
        checkpoint,
        gather=lambda blocks, segments: ClusterRun(joined(blocks), segments),
        unsettled=lambda run: unsettled_clusters(run.kept, matrix.data.sum()),
    )


def _mean_agreement(first: np.ndarray, second: np.ndarray) -> float:
    """The mean adjusted Rand index over pairs of partitions."""
    return float(np.mean(list(map(adjusted_rand_score, first, second))))


def _stuck_apart(labels: np.ndarray) -> str | None:
    """A message if each chain keeps to a partition that the others do not share.

    ``labels`` has the shape (chain, draw, row).
    """
    num_chains, num_draws, _ = labels.shape
    if num_chains < 2 or num_draws < 2:
        return None
    first_draws = labels[:, 0]
    last_draws = labels[:, -1]
    # A single cluster has an index of 0 with any other partition, however near that is.
    if last_draws.max(1).min() == 0:
        return None
    between = _mean_agreement(last_draws, np.roll(last_draws, 1, 0))
    if between > _FAR_BETWEEN or _mean_agreement(first_draws, last_draws) < _FIRM_WITHIN:
        return None
    return f"The chains disagree about the clusters, with an adjusted Rand index of {between:.2f}"


def _is_chance(labels: np.ndarray) -> bool:
    """Whether the draws agree only by chance, both within each chain and between chains.

    That is so on noise, where the number of clusters wanders through its prior without end.
    """
    num_chains, num_draws, num_rows = labels.shape
    if num_chains < 2 or num_draws < 2:
        return False
    last_draws = labels[:, -1]
    others = np.concatenate([labels[:, 0], np.roll(last_draws, 1, 0)])
    for last, other in zip(np.tile(last_draws, (2, 1)), others, strict=True):
        # One cluster, or one for each row, agrees with its like and yet says nothing.
        is_trivial = last.max() + 1 in (1, num_rows)
        if not is_trivial and adjusted_rand_score(last, other) > _CHANCE_AGREEMENT:
            return False
    return True


def unsettled_clusters(kept: PartitionDraw, num_tokens: int) -> str | None:
    """A message if draws drift or disagree by more than a cluster or two, or a few dozen nats."""
    # The limits are relative, and the added constants keep them wide enough for a small matrix.
    log_numbers = np.log(kept.labels.max(-1) + 10.0)
    per_token = np.divide(kept.log_joint, num_tokens + 1_000)
    finding = (
        unsettled(log_numbers, "number of clusters", drift=0.15, spread=0.6)
        or unsettled(per_token, "log joint", drift=0.03, spread=0.15)
        or _stuck_apart(kept.labels)
    )
    return None if finding is None or _is_chance(kept.labels) else finding
