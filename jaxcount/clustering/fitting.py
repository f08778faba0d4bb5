"""Running the chains of a clustering."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxcount.clustering.likelihoods import LEVELS, compacted
from jaxcount.clustering.parameters import Family
from jaxcount.clustering.sampler import ClusterSampler, Draw, Moves
from jaxcount.clustering.starts import first_betas, first_labels, neighbours_of
from jaxcount.inference.chains import follow
from jaxcount.inference.programs import next_seeds
from jaxcount.inference.schedules import Sweeps
from jaxcount.loops.cluster_parameters import BETA_RANGE
from jaxcount.loops.documents import Likelihood
from jaxcount.numerics.threads import Progress, parallel_map
from jaxcount.storage.checkpoints import Checkpoint, named_arrays

# Held any sooner, a β would still be near its start, and could merge clusters that are far apart.
_SWEEPS_TO_INFER = 25
_IS_CLUSTER = np.array(LEVELS) == "cluster"


class Settings(NamedTuple):
    """The model, its first or fixed parameters, and how its chains move."""

    likelihood: Likelihood
    family: Family
    prior: np.ndarray
    betas: np.ndarray
    moves: Moves
    shuffle: bool
    coarseness: float


class _Chain:
    """After ``turn`` steps, if any, the clusters' β is multiplied by the coarseness and held."""

    def __init__(
        self,
        settings: Settings,
        compact: sparse.csr_array,
        num_words: int,
        rng: np.random.Generator,
        turn: int,
    ) -> None:
        self.turn, self.coarseness, self.moves = turn, settings.coarseness, settings.moves
        size = compact.shape[0]
        # A checkpoint holds labels in this order, so it must stay the generator's first draw.
        self.order = rng.permutation(size) if settings.shuffle else np.arange(size)
        rows, likelihood = compact[self.order], settings.likelihood
        self.sampler = ClusterSampler(
            likelihood, settings.family, rows, num_words, neighbours_of(rows, rng)
        )
        betas = np.where(self.moves.betas, first_betas(likelihood, rows), settings.betas)
        self.draw = Draw(first_labels(rows, rng), settings.prior, np.log(betas), 0.0)
        self.seed = rng.integers(2**64, dtype=np.uint64)
        self.draws: list[Draw] = []

    def advance(self, sweeps: np.ndarray, kept: bool) -> None:
        moves, draw = self.moves, self.draw
        if 0 < self.turn <= len(self.draws):
            moves = moves._replace(betas=moves.betas & ~_IS_CLUSTER)
        if 0 < self.turn == len(self.draws):
            logs = draw.log_betas + _IS_CLUSTER * np.log(self.coarseness)
            draw = draw._replace(log_betas=logs.clip(*np.log(BETA_RANGE)))
        seeds, self.seed = next_seeds(self.seed, int(sweeps.sum()))
        for seed in seeds:
            draw = self.sampler.step(seed, draw, moves)
        labels = np.empty_like(draw.labels)
        labels[self.order] = draw.labels
        self.draw = draw
        self.draws.append(draw._replace(labels=labels))

    def dump(self) -> Any:
        draws = Draw._make(map(np.array, zip(*self.draws, strict=True)))
        return {"seed": self.seed, "draws": named_arrays(draws)}

    def restore(self, dumped: Any) -> None:
        self.seed = np.uint64(dumped["seed"])
        self.draws = list(map(Draw, *(dumped["draws"][name] for name in Draw._fields)))
        self.draw = self.draws[-1]._replace(labels=self.draws[-1].labels[self.order])


def sample_clusters(
    settings: Settings,
    matrix: sparse.csr_array,
    sweeps: Sweeps,
    num_chains: int,
    seed: int,
    progress: Progress | None,
    checkpoint: Checkpoint | None,
) -> Draw:
    """Arrays of shape (chain, draw, ...), with a draw for each step of the plan."""
    generators, (compact, _) = np.random.default_rng(seed).spawn(num_chains), compacted(matrix)
    turns = settings.coarseness != 1 and settings.moves.betas[_IS_CLUSTER].any()
    halfway = -(-max(sweeps.warmup // 2, _SWEEPS_TO_INFER) // sweeps.thinning)
    turn = halfway if turns and halfway * sweeps.thinning < sweeps.warmup else 0
    chains = list(
        parallel_map(lambda rng: _Chain(settings, compact, matrix.shape[1], rng, turn), generators)
    )
    follow(sweeps.plan(), chains, progress, checkpoint)
    return Draw._make(np.array([[draw[i] for draw in c.draws] for c in chains]) for i in range(4))
