"""The left-to-right estimate of ln P(test rows | training rows and their clusters).

A particle is a labelling of the test rows so far. Particles share one table of counts, which moves
only the rows on which the next particle differs from the last.
"""

from typing import Any, NamedTuple, Self

import jax
import numpy as np
from scipy import sparse
from scipy.special import logsumexp, softmax

from jaxcount.clustering.document_gibbs import seating_of, with_more_slots
from jaxcount.clustering.fitted_clusters import Clusters
from jaxcount.clustering.loops.cluster_sweep import weigh_particles
from jaxcount.clustering.prior_families import FAMILIES
from jaxcount.counts.matching import vocabulary_size
from jaxcount.mcmc.runner import Chain, run_chains
from jaxcount.mcmc.schedules import Segment, warmup_segments
from jaxcount.partitions.prediction_rules import Generalized
from jaxcount.runtime.devices import placed
from jaxcount.runtime.threads import Progress, raise_if_stopped, stop_flag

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
    weighted: bool
    max_resweep: int
    num_particles: int


class _Run(Chain):
    def __init__(
        self, clusters: Clusters, matrix: sparse.csr_array, method: Method, seed: Any
    ) -> None:
        self.method = method
        self.prior = clusters.weights
        self.rng = np.random.default_rng(seed)
        num_words = vocabulary_size(clusters.columns, clusters.num_words, matrix)
        self.model, tallies = clusters.laid_out(matrix, num_words)
        self.particles = np.full((method.num_particles, matrix.shape[0]), -1, np.int32)
        self.seating = seating_of(self.particles[0].copy(), tallies, clusters.members)
        self.is_normalised = not FAMILIES[clusters.prior].kind.is_generalized
        self.num_known = len(clusters.members)
        self.num_training = int(clusters.members.sum())
        self.log_evidence = 0.0

    def advance(self, step: Segment) -> None:
        """A sweep here adds one held-out row."""
        for row in range(step.start, step.stop):
            self._add(row)

    def _log_totals(self, num_rows: int, num_clusters: np.ndarray) -> Any:
        """What the next row's weights are divided by. The generalized prior divides at the end."""
        if not self.is_normalised:
            return 0.0
        earlier = num_rows if self.prior.is_exchangeable else num_clusters
        return np.log(earlier + np.exp(self.prior.log_new))

    def _add(self, row: int) -> None:
        rng = self.rng
        size = len(self.particles)
        start = max(row - self.method.max_resweep, 0)
        needed = max(self.particles[:, :row].max(initial=0) + 1, self.num_known) + row - start + 2
        if needed > len(self.seating.members):
            self.seating = with_more_slots(self.seating, needed * 5 // 4)
        log_odds = np.full((size, needed), -np.inf)
        num_clusters = np.empty(size)
        given = self.model, self.prior, self.seating, self.particles, start, row
        weigh_particles(
            rng.integers(2**64, dtype=np.uint64), *given, log_odds, num_clusters, stop_flag()
        )
        raise_if_stopped()
        gains = np.logaddexp.reduce(log_odds, 1) - self._log_totals(
            self.num_training + row, num_clusters
        )
        self.log_evidence += logsumexp(gains) - np.log(size)
        if self.method.weighted:  # systematic resampling
            parents = np.searchsorted(
                softmax(gains).cumsum()[:-1], (np.arange(size) + rng.random()) / size
            )
            self.particles = self.particles[parents]
            log_odds = log_odds[parents]
        self.particles[:, row] = (log_odds + rng.gumbel(size=log_odds.shape)).argmax(1)


def _log_remainder(clusters: Clusters, more: int) -> float:
    """The log of the generalized prior's total weight of all ways to add ``more`` rows."""
    if not FAMILIES[clusters.prior].kind.is_generalized:
        return 0.0
    weights = Generalized(np.exp(clusters.free[0]), clusters.weights.discount, clusters.free[2])
    with jax.enable_x64(True), placed(sequential=True):
        return float(_completions(weights, clusters.members.sum(), len(clusters.members), more))


_completions = jax.jit(Generalized.log_remainder, static_argnums=3)


def left_to_right(
    clusters: Clusters,
    matrix: sparse.csr_array,
    method: Method,
    orders: list[np.ndarray],
    seeds: np.ndarray,
    progress: Progress | None,
) -> Estimate:
    """Estimate the log probability of held-out rows, with one run for each order and seed."""
    size = matrix.shape[0]
    pairs = zip(orders, seeds, strict=True)
    runs = [_Run(clusters, matrix[order], method, seed) for order, seed in pairs]
    run_chains(runs, warmup_segments(size, _ROWS_PER_CALL), progress)
    return Estimate.of(
        np.array([run.log_evidence for run in runs]) - _log_remainder(clusters, size)
    )
