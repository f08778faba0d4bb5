"""The left-to-right estimate of ln P(test rows | training rows and their clusters).

A particle is a labelling of the test rows so far. For each new row, every particle sweeps its
latest rows again, sums the row's probability over the clusters, and then draws the row's cluster.
"""

from typing import NamedTuple, Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import logsumexp, softmax

from jaxcount.clustering.document_gibbs import seating_of, with_more_slots
from jaxcount.clustering.fitted_clusters import Clusters
from jaxcount.clustering.loops.cluster_parameters import CONCENTRATION, PROBS
from jaxcount.clustering.loops.cluster_sweep import NO_SLOT, Particles, weigh_particles
from jaxcount.counts.matching import vocabulary_size
from jaxcount.mcmc.runner import Chain, run_chains
from jaxcount.mcmc.schedules import Segment, warmup_segments
from jaxcount.partitions.prediction_rules import Generalized
from jaxcount.runtime.placement import on_cpu
from jaxcount.runtime.threads import Progress, raise_if_stopped, stop_flag

_ROWS_PER_SEGMENT = 16


class Estimate(float):
    """A Monte Carlo estimate: the mean of independent ``runs``, and a float like any other."""

    runs: np.ndarray

    @classmethod
    def of(cls, runs: ArrayLike) -> Self:
        runs = np.asarray(runs)
        estimate = cls(runs.mean())
        estimate.runs = runs
        return estimate

    @property
    def standard_error(self) -> float:
        return float(self.runs.std(ddof=1) / np.sqrt(len(self.runs)))

    def __repr__(self) -> str:
        return f"{self:.2f} ± {self.standard_error:.2f}"


class Method(NamedTuple):
    """The options of `Clustering.log_evidence`, checked."""

    resamples: bool
    max_resweep: int
    num_particles: int
    num_runs: int
    shuffle: bool


class _Run(Chain):
    """One independent estimate. To the runner it is a chain, whose every sweep adds one row."""

    def __init__(
        self, clusters: Clusters, matrix: sparse.csr_array, method: Method, seed: np.uint64
    ) -> None:
        self.method = method
        self.prior = clusters.prior_weights
        self.is_generalized = clusters.kind.is_generalized
        self.num_training_clusters = len(clusters.members)
        self.num_training_rows = int(clusters.members.sum())
        self.rng = np.random.default_rng(seed)
        num_words = vocabulary_size(clusters.columns, clusters.num_words, matrix)
        self.model, tallies = clusters.for_loops(matrix, num_words)
        self.labels = np.full((method.num_particles, matrix.shape[0]), NO_SLOT, np.int32)
        self.seating = seating_of(self.labels[0].copy(), tallies, clusters.members)
        self.log_evidence = 0.0

    def advance(self, segment: Segment) -> None:
        for row in range(segment.start, segment.stop):
            self._add(row)

    def _weigh(self, row: int) -> Particles:
        """Sweep every particle's latest rows again, and get its odds for this row."""
        num_particles = len(self.labels)
        start = max(row - self.method.max_resweep, 0)
        num_used = max(self.labels[:, :row].max(initial=0) + 1, self.num_training_clusters)
        num_slots = num_used + row - start + 2  # as `weigh_particles` needs
        if num_slots > len(self.seating.members):
            self.seating = with_more_slots(self.seating, num_slots * 5 // 4)

        log_odds = np.full((num_particles, num_slots), -np.inf)
        particles = Particles(self.labels, log_odds, np.empty(num_particles))
        seed = self.rng.integers(2**64, dtype=np.uint64)
        halt = stop_flag()
        weigh_particles(seed, self.model, self.prior, self.seating, particles, start, row, halt)
        raise_if_stopped()
        return particles

    def _log_total_weight(self, row: int, num_clusters: np.ndarray) -> np.ndarray | float:
        """The log of the sum of the prior's weights for this row, in each particle."""
        if self.is_generalized:
            return 0.0  # `_log_remainder` normalises the weights of all rows at once.
        old_weight = self.num_training_rows + row if self.prior.is_exchangeable else num_clusters
        return np.log(old_weight + np.exp(self.prior.log_new))

    def _add(self, row: int) -> None:
        """Add the row's log probability to the estimate, and give it a cluster in each particle."""
        _, log_odds, num_clusters = self._weigh(row)
        num_particles = len(log_odds)
        log_probs = np.logaddexp.reduce(log_odds, 1) - self._log_total_weight(row, num_clusters)
        self.log_evidence += logsumexp(log_probs) - np.log(num_particles)

        if self.method.resamples:
            # Systematic resampling: evenly spaced points share one random offset.
            points = (np.arange(num_particles) + self.rng.random()) / num_particles
            parents = np.searchsorted(softmax(log_probs).cumsum()[:-1], points)
            self.labels = self.labels[parents]
            log_odds = log_odds[parents]
        # With Gumbel noise added, the largest of the log odds is a draw from them.
        self.labels[:, row] = (log_odds + self.rng.gumbel(size=log_odds.shape)).argmax(1)


_jitted_log_remainder = jax.jit(Generalized.log_remainder, static_argnums=3)


def _log_remainder(clusters: Clusters, num_new_rows: int) -> float:
    """The log of the generalized prior's total weight of all ways to add this many rows."""
    rule = Generalized(
        concentration=np.exp(clusters.unconstrained_prior[CONCENTRATION]),
        discount=clusters.prior_weights.discount,
        logits=clusters.unconstrained_prior[PROBS],
    )
    members = clusters.members
    with jax.enable_x64(True), on_cpu():
        return float(_jitted_log_remainder(rule, members.sum(), len(members), num_new_rows))


def left_to_right(
    clusters: Clusters,
    matrix: sparse.csr_array,
    method: Method,
    rng: np.random.Generator,
    progress: Progress | None,
) -> Estimate:
    """Estimate the log probability of held-out rows, from independent runs."""
    num_rows = matrix.shape[0]
    runs = []
    for seed in rng.integers(2**64, size=method.num_runs, dtype=np.uint64):
        order = rng.permutation(num_rows) if method.shuffle else np.arange(num_rows)
        runs.append(_Run(clusters, matrix[order], method, seed))
    run_chains(runs, warmup_segments(num_rows, _ROWS_PER_SEGMENT), progress)
    estimates = np.array([run.log_evidence for run in runs])
    if clusters.kind.is_generalized:
        estimates -= _log_remainder(clusters, num_rows)
    return Estimate.of(estimates)
