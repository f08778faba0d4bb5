"""Running the chains of a clustering."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import random
from scipy import sparse

from jaxcount.clustering.documents import arrange
from jaxcount.clustering.likelihoods import BETA_RANGE, LEVELS, Likelihood
from jaxcount.clustering.parameters import Family
from jaxcount.clustering.sampler import ClusterSampler, Draw, Layout, Moves, State
from jaxcount.clustering.starts import first_betas, first_labels, neighbours_of
from jaxcount.clustering.tallies import check_room
from jaxcount.counts.padding import bucket, pad
from jaxcount.inference.chains import follow
from jaxcount.inference.programs import advance_chain
from jaxcount.inference.schedules import Sweeps
from jaxcount.numerics.execution import placed
from jaxcount.numerics.threads import Progress
from jaxcount.storage.checkpoints import Checkpoint, leaves_of, refilled

LEAST_SLOTS = 256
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
        self, settings: Settings, matrix: sparse.csr_array, rng: np.random.Generator, turn: int
    ) -> None:
        self.turn, self.coarseness = turn, settings.coarseness
        size = matrix.shape[0]
        self.order = rng.permutation(size) if settings.shuffle else np.arange(size)
        matrix, self.moves = matrix[self.order], settings.moves
        documents, columns = arrange(settings.likelihood, matrix)
        check_room(LEAST_SLOTS, len(columns))
        padded, lines = len(documents.lengths), bucket(len(columns), 256)
        self.sampler = ClusterSampler(settings.likelihood, settings.family, lines, LEAST_SLOTS)
        neighbours = pad(neighbours_of(matrix, rng), padded)
        self.layout = jax.device_put(Layout(documents, neighbours, np.float64(matrix.shape[1])))
        labels = pad(first_labels(matrix, rng).astype(np.int32), padded, -1)
        betas = np.where(self.moves.betas, first_betas(settings.likelihood, matrix), settings.betas)
        draw = Draw(labels, settings.prior, np.log(betas), np.float64(0))
        self.chain = random.key(rng.integers(2**63)), jax.device_put(State(draw, np.False_))
        self.draws: list[Draw] = []

    def advance(self, sweeps: np.ndarray, kept: bool) -> None:
        moves = self.moves
        if 0 < self.turn <= len(self.draws):
            moves = moves._replace(betas=moves.betas & ~_IS_CLUSTER)
        if 0 < self.turn == len(self.draws):
            key, (draw, full) = self.chain
            logs = np.asarray(draw.log_betas) + _IS_CLUSTER * np.log(self.coarseness)
            self.chain = key, State(draw._replace(log_betas=logs.clip(*np.log(BETA_RANGE))), full)
        while True:
            chain = advance_chain(self.sampler, self.chain, self.layout, moves, sweeps)[0]
            if not chain[1].full:
                break
            self.sampler = replace(self.sampler, num_slots=4 * self.sampler.num_slots)
            check_room(self.sampler.num_slots, self.sampler.num_lines)
        self.chain, draw = chain, jax.device_get(chain[1].draw)
        labels = np.empty_like(draw.labels, shape=len(self.order))
        labels[self.order] = draw.labels[: len(labels)]
        self.draws.append(draw._replace(labels=labels))

    def dump(self) -> Any:
        draws = [np.array(part) for part in zip(*self.draws, strict=True)]
        return [leaves_of(self.chain), draws, self.sampler.num_slots]

    def restore(self, dumped: Any) -> None:
        self.chain = jax.device_put(refilled(self.chain, dumped[0]))
        self.draws = list(map(Draw, *dumped[1]))
        self.sampler = replace(self.sampler, num_slots=dumped[2])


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
    with jax.enable_x64(True), placed(sequential=True):
        generators = np.random.default_rng(seed).spawn(num_chains)
        turns = settings.coarseness != 1 and settings.moves.betas[_IS_CLUSTER].any()
        halfway = -(-max(sweeps.warmup // 2, _SWEEPS_TO_INFER) // sweeps.thinning)
        turn = halfway if turns and halfway * sweeps.thinning < sweeps.warmup else 0
        chains = [_Chain(settings, matrix, rng, turn) for rng in generators]
        follow(sweeps.plan(), chains, progress, checkpoint)
    return Draw(*(np.array([[draw[i] for draw in c.draws] for c in chains]) for i in range(4)))
