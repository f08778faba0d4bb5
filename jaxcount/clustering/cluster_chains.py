"""Running the chains of a clustering."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from jaxcount.clustering.cluster_starts import first_betas, first_labels, neighbours_of
from jaxcount.clustering.document_gibbs import ClusterSampler, Moves, PartitionDraw
from jaxcount.clustering.likelihoods import LEVELS, RowModel, compacted
from jaxcount.clustering.loops.cluster_parameters import BETA_RANGE
from jaxcount.clustering.prior_families import Family
from jaxcount.counts.padding import round_up
from jaxcount.mcmc.diagnostics import unsettled
from jaxcount.mcmc.runner import Chain, joined, next_seeds, run_until_settled
from jaxcount.mcmc.schedules import Schedule, Segment
from jaxcount.numerics import splitmix
from jaxcount.runtime.threads import Progress, parallel_map
from jaxcount.storage.checkpoints import Checkpoint

# Held any sooner, a β would still be near its start, and could merge clusters that are far apart.
_SWEEPS_TO_INFER = 25
_SWEEPS_TO_SPLIT = 5
_FIRM, _FAR_APART = 0.7, 0.35  # adjusted Rand indices within a chain, and between chains
_IS_CLUSTER = np.array(LEVELS) == "cluster"


class ClusterSettings(NamedTuple):
    """The model, its first or fixed parameters, and how its chains move."""

    row_model: RowModel
    family: Family
    prior: np.ndarray
    betas: np.ndarray
    moves: Moves
    shuffle: bool
    coarseness: float


class ClusterRun(NamedTuple):
    """Arrays of shape (chain, step, ...), those of the warm-up too, and the steps."""

    draws: PartitionDraw
    steps: list[Segment]

    @property
    def kept(self) -> PartitionDraw:
        is_kept = [step.kept for step in self.steps]
        return PartitionDraw._make(np.compress(is_kept, x, 1) for x in self.draws)


class _ClusterChain(Chain):
    """One chain of the clustering sampler.

    After ``turn`` sweeps of a round, if any, the clusters' β is multiplied by the coarseness and
    held. Chains that hold different βs can never agree, so each round infers it again.

    After ``split`` sweeps of a round, if any, it tries to split every cluster.
    """

    def __init__(
        self,
        settings: ClusterSettings,
        compact: sparse.csr_array,
        rng: np.random.Generator,
    ) -> None:
        self.coarseness = settings.coarseness
        self.moves = settings.moves
        size = compact.shape[0]
        # A checkpoint holds labels in this order, so it must stay the generator's first draw.
        self.order = rng.permutation(size) if settings.shuffle else np.arange(size)
        rows = compact[self.order]
        row_model = settings.row_model
        self.sampler = ClusterSampler(row_model, settings.family, rows, neighbours_of(rows, rng))
        betas = np.where(self.moves.betas, first_betas(row_model, rows), settings.betas)
        self.draw = PartitionDraw(first_labels(rows, rng), settings.prior, np.log(betas), 0.0)
        self.seed = rng.integers(2**64, dtype=np.uint64)

    def begin_round(self, schedule: Schedule, done: int) -> None:
        turns = self.coarseness != 1 and self.moves.betas[_IS_CLUSTER].any()
        halfway = round_up(max(schedule.num_warmup // 2, _SWEEPS_TO_INFER), schedule.thinning)
        self.turn = halfway if turns and halfway < schedule.num_warmup else 0
        early = round_up(_SWEEPS_TO_SPLIT, schedule.thinning)
        self.split = early if self.moves.num_split_merges and early < schedule.num_warmup else 0

    def advance(self, step: Segment) -> PartitionDraw:
        moves = self.moves
        draw = self.draw
        if 0 < self.turn <= step.start:
            moves = moves._replace(betas=moves.betas & ~_IS_CLUSTER)
        if 0 < self.turn == step.start:
            logs = draw.log_betas + _IS_CLUSTER * np.log(self.coarseness)
            draw = draw._replace(log_betas=logs.clip(*np.log(BETA_RANGE)))
        seeds, self.seed = next_seeds(self.seed, step.stop - step.start)
        if 0 < self.split == step.start:
            draw = self.sampler.split_all(splitmix.branch(seeds[0], 3), draw)
        for seed in seeds:
            draw = self.sampler.step(seed, draw, moves)
        labels = np.empty_like(draw.labels)
        labels[self.order] = draw.labels
        self.draw = draw
        return PartitionDraw._make(np.array([x]) for x in draw._replace(labels=labels))

    def dump(self) -> dict[str, Any]:
        return {"seed": self.seed}

    def restore(self, dumped: dict[str, Any]) -> PartitionDraw:
        self.seed = np.uint64(dumped["seed"])
        draws = PartitionDraw(**dumped["draws"])
        last = PartitionDraw._make(np.asarray(x)[-1] for x in draws)
        self.draw = last._replace(labels=last.labels[self.order])
        return draws


def sample_clusters(
    settings: ClusterSettings,
    matrix: sparse.csr_array,
    schedule: Schedule,
    seed: int,
    progress: Progress | None,
    checkpoint: Checkpoint | None,
) -> ClusterRun:
    generators = np.random.default_rng(seed).spawn(schedule.num_chains)
    compact, _ = compacted(matrix)
    chains = list(parallel_map(lambda rng: _ClusterChain(settings, compact, rng), generators))
    return run_until_settled(
        chains,
        schedule,
        progress,
        checkpoint,
        gather=lambda blocks, steps: ClusterRun(joined(blocks), steps),
        unsettled=lambda run: unsettled_clusters(run.kept, matrix.data.sum()),
    )


def _stuck_apart(labels: np.ndarray) -> str | None:
    """Whether each chain keeps to a partition that the others do not share."""
    if min(labels.shape[:2]) < 2 or labels[:, -1].max(1).min() == 0:
        return None
    firsts = labels[:, 0]
    lasts = labels[:, -1]
    between = np.mean(list(map(adjusted_rand_score, lasts, np.roll(lasts, 1, 0))))
    if between > _FAR_APART or np.mean(list(map(adjusted_rand_score, firsts, lasts))) < _FIRM:
        return None
    return f"The chains disagree about the clusters, with an adjusted Rand index of {between:.2f}"


def unsettled_clusters(kept: PartitionDraw, num_tokens: int) -> str | None:
    """A message if draws drift or disagree by more than a cluster or two, or a few dozen nats."""
    log_numbers = np.log(kept.labels.max(-1) + 10.0)
    per_token = np.divide(kept.log_joint, num_tokens + 1_000)
    return (
        unsettled(log_numbers, "number of clusters", drift=0.15, spread=0.6)
        or unsettled(per_token, "log joint", drift=0.03, spread=0.15)
        or _stuck_apart(kept.labels)
    )
