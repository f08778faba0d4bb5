"""Running the chains of a clustering."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jax import random
from scipy import sparse

from jaxcount.clustering.documents import arrange
from jaxcount.clustering.likelihoods import Likelihood
from jaxcount.clustering.parameters import Family
from jaxcount.clustering.sampler import ClusterSampler, Draw, Layout, Moves, State
from jaxcount.clustering.tallies import check_room
from jaxcount.counts.entries import owners_of
from jaxcount.counts.padding import bucket, pad
from jaxcount.inference.chains import Sweeps, advance_chain, follow
from jaxcount.numerics.execution import Progress, placed

LEAST_SLOTS = 256
_NEIGHBOURS = 16


class Settings(NamedTuple):
    """The model, where its parameters start, and how its chains move."""

    likelihood: Likelihood
    family: Family
    prior: np.ndarray
    log_betas: np.ndarray
    moves: Moves
    shuffle: bool


def neighbours_of(matrix: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """For each row, some that share a feature with it, likeliest a rare one, and a few of any kind."""
    num_rows = matrix.shape[0]
    result = rng.integers(num_rows, size=(num_rows, _NEIGHBOURS), dtype=np.int32)
    _, words, frequencies = np.unique(matrix.indices, return_inverse=True, return_counts=True)
    holders = owners_of(matrix.indptr)[np.argsort(words, kind="stable")]
    weights = (
        np.log1p(matrix.data) * np.log(num_rows / frequencies[words]) * (frequencies[words] > 1)
    )
    ends = np.cumulative_sum(weights, include_initial=True)
    low, high = ends[matrix.indptr[:-1]], ends[matrix.indptr[1:]]
    rows = np.flatnonzero(high > low)
    points = rng.uniform(low[rows], high[rows], (_NEIGHBOURS * 3 // 4, len(rows))).T
    chosen = words[np.searchsorted(ends[1:-1], points, "right")]
    places = frequencies.cumsum()[chosen] - 1 - rng.integers(frequencies[chosen])
    result[rows, : points.shape[1]] = holders[places]
    return result


class _Chain:
    def __init__(
        self, settings: Settings, matrix: sparse.csr_array, rng: np.random.Generator
    ) -> None:
        size = matrix.shape[0]
        self.order = rng.permutation(size) if settings.shuffle else np.arange(size)
        matrix, self.moves = matrix[self.order], settings.moves
        documents, columns = arrange(settings.likelihood, matrix)
        check_room(LEAST_SLOTS, len(columns))
        padded, lines = len(documents.lengths), bucket(len(columns), 256)
        self.sampler = ClusterSampler(settings.likelihood, settings.family, lines, LEAST_SLOTS)
        neighbours = pad(neighbours_of(matrix, rng), padded)
        self.layout = jax.device_put(Layout(documents, neighbours, np.float64(matrix.shape[1])))
        draw = Draw(
            np.full(padded, -1, np.int32), settings.prior, settings.log_betas, np.float64(0)
        )
        self.chain = random.key(rng.integers(2**63)), jax.device_put(State(draw, np.False_))
        self.draws: list[Draw] = []

    def advance(self, sweeps: np.ndarray) -> None:
        while True:
            chain = advance_chain(self.sampler, self.chain, self.layout, self.moves, sweeps)[0]
            if not chain[1].full:
                break
            self.sampler = replace(self.sampler, num_slots=4 * self.sampler.num_slots)
            check_room(self.sampler.num_slots, self.sampler.num_lines)
        self.chain, draw = chain, jax.device_get(chain[1].draw)
        labels = np.empty_like(draw.labels, shape=len(self.order))
        labels[self.order] = draw.labels[: len(labels)]
        self.draws.append(draw._replace(labels=labels))


def sample_clusters(
    settings: Settings,
    matrix: sparse.csr_array,
    sweeps: Sweeps,
    num_chains: int,
    seed: int,
    progress: Progress | None,
) -> Draw:
    """Arrays of shape (chain, draw, ...), with a draw for each step of the plan."""
    with jax.enable_x64(True), placed(sequential=True):
        generators = np.random.default_rng(seed).spawn(num_chains)
        chains = [_Chain(settings, matrix, rng) for rng in generators]
        follow(sweeps.plan(), lambda count, _, i: chains[i].advance(count), num_chains, progress)
    return Draw(*(np.array([[draw[i] for draw in c.draws] for c in chains]) for i in range(4)))
