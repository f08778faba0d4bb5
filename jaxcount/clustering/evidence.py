"""The left-to-right estimate of ln P(test rows | training rows and their clusters).

A particle is a labelling of the test rows so far. Particles share one table of counts, which moves
only the rows on which the next particle differs from the last.
"""

from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import logsumexp, softmax
from scipy import sparse

from jaxcount.clustering.documents import Documents, arrange
from jaxcount.clustering.fitted import Clusters
from jaxcount.clustering.likelihoods import LIKELIHOODS, Likelihood, Smoothing
from jaxcount.clustering.sweep import Gibbs, Seating, draw_slot
from jaxcount.clustering.tallies import DocumentScorer, Tallies
from jaxcount.counts.padding import bucket, pad
from jaxcount.inference.chains import follow
from jaxcount.numerics import streams
from jaxcount.numerics.execution import one_kernel, placed
from jaxcount.numerics.scalars import at, loop
from jaxcount.numerics.threads import Progress
from jaxcount.partitions.labels import summary
from jaxcount.partitions.seating import LANES
from jaxcount.partitions.weights import Weights

_ROWS_PER_CALL = 16


class Estimate(float):
    """A Monte Carlo estimate: the mean of independent ``runs``, and a float like any other."""

    runs: np.ndarray

    @classmethod
    def of(cls, runs: Any) -> Self:
        estimate = cls(np.mean(runs))
        estimate.runs = np.asarray(runs)
        return estimate

    @property
    def standard_error(self) -> float:
        return float(self.runs.std(ddof=1) / np.sqrt(len(self.runs)))

    def __repr__(self) -> str:
        return f"{self:.2f} ± {self.standard_error:.2f}"


class Method(NamedTuple):
    weighted: Any
    max_resweep: Any
    num_particles: Any


class _Model(NamedTuple):
    """``members`` are the training rows of each slot."""

    documents: Documents
    weights: Weights
    smoothing: Smoothing
    members: Any


class _Particles(NamedTuple):
    """``held`` are the labels that the tallies now count."""

    labels: Any
    tallies: Tallies
    held: Any
    log_evidence: Any
    full: Any


def _visit(gibbs: Gibbs, seed: Array, seating: Seating, held: Array, start: Any, row: Any) -> Any:
    """Bring the tallies to a particle, resweep it from ``start``, and weigh the next row."""

    def switch(i: Array, tallies: Tallies) -> Tallies:
        old, new = at(held, i), at(seating.labels, i)
        tallies = gibbs.scorer.move(tallies, i, jnp.where(old == new, -1, old), -1)
        return gibbs.scorer.move(tallies, i, jnp.where(old == new, -1, new), 1)

    seating = seating._replace(tallies=loop(0, row, switch, seating.tallies))
    return gibbs.weigh(gibbs.reseat(seed, seating, start, row), row, row + 1)


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _advance(
    likelihood: Likelihood, particles: _Particles, model: _Model, method: Method, *rows: Any
) -> _Particles:
    seed, first, stop = rows
    gibbs = Gibbs(DocumentScorer(likelihood, model.documents), model.weights, model.smoothing)
    numbers, size = jnp.arange(len(particles.labels)), len(particles.labels)

    def step(row: Array, old: _Particles) -> _Particles:
        start = jnp.maximum(row - method.max_resweep, 0)
        sweep_seed, coin_seed, slot_seed = (streams.branch(seed, 3 * row + i) for i in range(3))

        def prepare(labels: Array) -> Seating:
            members, firsts = summary(labels, len(model.members))
            firsts = jnp.where(model.members > 0, -1, firsts)
            return gibbs.seating(labels, members + model.members, None, firsts, start, row)

        def visit(table: tuple[Tallies, Array], particle: tuple[Array, Seating]) -> Any:
            seed, seating = streams.branch(sweep_seed, particle[0]), particle[1]
            seating = seating._replace(tallies=table[0])
            seating = one_kernel(_visit, gibbs, seed, seating, table[1], start, row)
            return (seating.tallies, seating.labels), seating._replace(tallies=None)

        prepared = numbers, jax.vmap(prepare)(old.labels)
        table, swept = lax.scan(visit, (old.tallies, old.held), prepared)
        totals = model.weights.log_total(model.members.sum() + row, swept.num_clusters)
        gains = logsumexp(swept.log_odds, 1) - totals
        # Systematic resampling.
        points = (numbers + streams.uniform(coin_seed, ())) / size
        parents = jnp.searchsorted(softmax(gains).cumsum()[:-1], points)
        parents = jnp.where(method.weighted, parents, numbers)
        draw = jax.vmap(draw_slot, (0, 0, None))
        slots = draw(
            streams.branch(slot_seed, numbers), swept.log_odds[parents], swept.num_blocks.max()
        )
        log_evidence = old.log_evidence + logsumexp(gains) - np.log(size)
        labels = swept.labels[parents].at[:, row].set(slots)
        return _Particles(labels, table[0], table[1], log_evidence, old.full | swept.full.any())

    return loop(first, stop, step, particles)


class _Run:
    def __init__(
        self,
        clusters: Clusters,
        matrix: sparse.csr_array,
        method: Method,
        num_slots: int,
        seed: Any,
    ) -> None:
        self.likelihood, self.method, self.seed = LIKELIHOODS[clusters.likelihood], method, seed
        documents, columns = arrange(self.likelihood, matrix)
        smoothing = Smoothing(clusters.betas, np.float64(matrix.shape[1]))
        members = pad(clusters.members.astype(np.int32), num_slots)
        self.model = jax.device_put(_Model(documents, clusters.weights, smoothing, members))
        labels = np.full((method.num_particles, len(documents.lengths)), -1, np.int32)
        tallies = clusters.tallies(columns, bucket(len(columns), 256), num_slots)
        start = _Particles(labels, tallies, labels[0].copy(), np.float64(0), np.False_)
        self.particles, self.done = jax.device_put(start), 0

    def advance(self, sweeps: np.ndarray, kept: bool) -> None:
        rows = np.array([self.done, self.done + sweeps.sum()], np.int32)
        arguments = self.particles, self.model, self.method, self.seed, *rows
        self.particles, self.done = _advance(self.likelihood, *arguments), rows[1]
        if self.particles.full:
            raise _Full


class _Full(Exception):
    """The test rows opened more clusters than there were slots."""


@partial(jax.jit, static_argnums=3)
def _log_remainder(weights: Weights, items: Any, clusters: Any, more: int) -> Array:
    return weights.log_remainder(items, clusters, more)


def left_to_right(
    clusters: Clusters,
    matrix: sparse.csr_array,
    method: Method,
    orders: list[np.ndarray],
    seeds: np.ndarray,
    progress: Progress | None,
) -> Estimate:
    """One run for each order of the rows, and its seed."""
    size, known = matrix.shape[0], len(clusters.members)
    plan = [
        (False, np.array([min(_ROWS_PER_CALL, size - i)])) for i in range(0, size, _ROWS_PER_CALL)
    ]

    def attempt(num_slots: int) -> list[float]:
        runs = [
            _Run(clusters, matrix[order], method, num_slots, seed)
            for order, seed in zip(orders, seeds, strict=True)
        ]
        try:
            follow(plan, runs, progress)
        except _Full:
            del runs[:]
            return attempt(2 * num_slots)
        return [float(run.particles.log_evidence) for run in runs]

    with jax.enable_x64(True), placed(sequential=True):
        remainder = _log_remainder(clusters.weights, clusters.members.sum(), known, size)
        return Estimate.of(np.subtract(attempt(bucket(known + LANES, 256)), float(remainder)))
