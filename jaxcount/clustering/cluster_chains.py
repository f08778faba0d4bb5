"""Running the chains of a clustering."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from jaxcount.clustering.cluster_starts import first_betas, first_labels, neighbours_of
from jaxcount.clustering.document_gibbs import ClusterSampler, Moves, PartitionDraw
from jaxcount.clustering.likelihoods import LEVELS, RowModel, compacted
from jaxcount.clustering.prior_families import Family
from jaxcount.counts.padding import round_up
from jaxcount.loops.cluster_parameters import BETA_RANGE
from jaxcount.mcmc.diagnostics import unsettled, warn_of_first
from jaxcount.mcmc.runner import Chain, joined, next_seeds, run_chains
from jaxcount.mcmc.schedules import Schedule, Step
from jaxcount.numerics import splitmix
from jaxcount.numerics.threads import Progress, parallel_map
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


class _ClusterChain(Chain):
    """One chain of the clustering sampler.

    After ``turn`` sweeps, if any, the clusters' β is multiplied by the coarseness and held.

    After ``split`` sweeps, if any, it tries to split every cluster.
    """

    def __init__(
        self,
        settings: ClusterSettings,
        compact: sparse.csr_array,
        rng: np.random.Generator,
        turn: int,
        split: int,
    ) -> None:
        self.turn, self.coarseness, self.moves = turn, settings.coarseness, settings.moves
        self.split, size = split, compact.shape[0]
        # A checkpoint holds labels in this order, so it must stay the generator's first draw.
        self.order = rng.permutation(size) if settings.shuffle else np.arange(size)
        rows, row_model = compact[self.order], settings.row_model
        self.sampler = ClusterSampler(row_model, settings.family, rows, neighbours_of(rows, rng))
        betas = np.where(self.moves.betas, first_betas(row_model, rows), settings.betas)
        self.draw = PartitionDraw(first_labels(rows, rng), settings.prior, np.log(betas), 0.0)
        self.seed = rng.integers(2**64, dtype=np.uint64)

    def advance(self, step: Step) -> PartitionDraw:
        moves, draw = self.moves, self.draw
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
        self.seed, draws = np.uint64(dumped["seed"]), PartitionDraw(**dumped["draws"])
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
) -> PartitionDraw:
    """Arrays of shape (chain, draw, ...), with a draw for each step, those of the warm-up too."""
    generators = np.random.default_rng(seed).spawn(schedule.num_chains)
    compact, _ = compacted(matrix)
    turns = settings.coarseness != 1 and settings.moves.betas[_IS_CLUSTER].any()
    halfway = round_up(max(schedule.num_warmup // 2, _SWEEPS_TO_INFER), schedule.thinning)
    turn = halfway if turns and halfway < schedule.num_warmup else 0
    early = round_up(_SWEEPS_TO_SPLIT, schedule.thinning)
    split = early if settings.moves.num_split_merges and early < schedule.num_warmup else 0
    chains = list(
        parallel_map(lambda rng: _ClusterChain(settings, compact, rng, turn, split), generators)
    )
    return joined(run_chains(chains, schedule.steps(), progress, checkpoint))


def _stuck_apart(labels: np.ndarray) -> str | None:
    """Whether each chain keeps to a partition that the others do not share."""
    if min(labels.shape[:2]) < 2 or labels[:, -1].max(1).min() == 0:
        return None
    firsts, lasts = labels[:, 0], labels[:, -1]
    between = np.mean(list(map(adjusted_rand_score, lasts, np.roll(lasts, 1, 0))))
    if between > _FAR_APART or np.mean(list(map(adjusted_rand_score, firsts, lasts))) < _FIRM:
        return None
    return f"The chains disagree about the clusters, with an adjusted Rand index of {between:.2f}"


def warn_unless_settled(labels: np.ndarray, log_joint: np.ndarray, num_tokens: int) -> None:
    """Warn if kept draws drift or disagree by more than a cluster or two, or a few dozen nats."""
    log_numbers, per_token = np.log(labels.max(-1) + 10.0), log_joint / (num_tokens + 1_000)
    warn_of_first(
        unsettled(log_numbers, "number of clusters", drift=0.15, spread=0.6),
        unsettled(per_token, "log joint", drift=0.03, spread=0.15),
        _stuck_apart(labels),
    )
