"""A process with a discount, fitted to the rarest features of a table alone.

What more sampling will bring depends on the rare features, and a fit to all counts is pulled away
by the common ones. The numbers of features that were seen exactly 1, 2, 3, ... times are
independent Poisson counts. Their likelihood has three parameters, of which the mass is summed out
and the other two lie on a grid. Everything here is NumPy, so nothing needs compiling.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import binom, exprel, gammaln, logsumexp, poch, softmax

NUM_DRAWS = 4_000

# The model holds best for the rarest features, so the likelihood of the others counts for less.
_WEIGHTS = np.array([1.0, 1.0, 1.0, 0.5, 0.25])
_MASS_SHAPE = 0.1
_LEAST_SHAPE, _MOST_SHAPE = 1e-3, 50.0  # of 1 − a
# A little of the prior lies evenly in ln(1 − a), from 1 up, for features that are all about equally
# common.
_EVEN_SHARE = 0.05
_LEAST_CONCENTRATION, _MOST_CONCENTRATION = 0.003, 20.0  # the second is for each unit of effort
_MOST_LOG_MASS = 550.0
_GRID = 72, 44
_NEGLIGIBLE = 14.0


class RareDraws(NamedTuple):
    """Posterior draws, each of shape (NUM_DRAWS,)."""

    mass: np.ndarray
    concentration: np.ndarray
    discount: np.ndarray


@dataclass(frozen=True)
class RareModel(ABC):
    """The rare features of a table, under one way of sampling more.

    Attributes:
        frequencies: the number of features that were seen 1, 2, 3, ... times.
        effort: the exposure of the whole table.
        overdispersion: φ ≥ 1, the variance of a number of new features over its mean.
    """

    frequencies: np.ndarray
    effort: float
    overdispersion: float

    @abstractmethod
    def log_means(self, times: np.ndarray, c: np.ndarray, a: np.ndarray) -> np.ndarray:
        """The log of the expected number of features seen that many times, for a mass of 1."""

    @abstractmethod
    def new_rate(self, c: np.ndarray, a: np.ndarray, more: np.ndarray) -> np.ndarray:
        """λ: the new features that are expected from ``more`` times the effort, for a mass of 1."""

    def _log_prior(self, shape: np.ndarray, c: np.ndarray) -> np.ndarray:
        """The density of ln(1 − a) and ln c. Mostly, 1 − a ~ Gamma(2, 1) and ln c is uniform."""
        even = _EVEN_SHARE * (shape > 1) / np.log(_MOST_SHAPE)
        allowed = c < self.effort * np.maximum(_MOST_CONCENTRATION, 2 * shape)
        return np.where(
            allowed, np.log((1 - _EVEN_SHARE) * shape**2 * np.exp(-shape) + even), -np.inf
        )

    def sample(self, rng: np.random.Generator) -> RareDraws:
        """Draw under the prior of `_log_prior`, and nearly 1/x for the mean number of rare
        features.
        """
        weights = _WEIGHTS[: len(self.frequencies)] / self.overdispersion
        times = np.arange(1.0, len(weights) + 1)
        observed = weights * self.frequencies

        def parts(log_shape: np.ndarray, log_c: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """The log posterior of ln(1 − a) and ln c, and the log of the mass's rate."""
            shape = np.exp(log_shape)
            means = self.log_means(times, np.exp(log_c)[..., None], 1 - shape[..., None])
            total = logsumexp(means, -1, weights)
            return means @ observed - observed.sum() * total + self._log_prior(
                shape, np.exp(log_c)
            ), total

        # A power law has rare features, so a table without any must have a negative discount.
        least = _LEAST_SHAPE if observed.any() else 1.0
        most_c = 2 * _MOST_SHAPE * self.effort
        most = min(_MOST_SHAPE, _MOST_LOG_MASS / np.log(most_c))
        ends = np.log([[least, most], [_LEAST_CONCENTRATION, most_c]])
        for zoom in range(3):
            edges = [np.linspace(x[0], x[1], size + 1) for x, size in zip(ends, _GRID, strict=True)]
            values = parts(*np.meshgrid(*((x[1:] + x[:-1]) / 2 for x in edges), indexing="ij"))[0]
            live = np.nonzero(values > values.max() - _NEGLIGIBLE)
            if zoom == 2 or all(np.ptp(x) > size / 2 for x, size in zip(live, _GRID, strict=True)):
                break
            ends = np.array(
                [
                    x.take([i.min() - 1, i.max() + 2], mode="clip")
                    for x, i in zip(edges, live, strict=True)
                ]
            )
        points = (rng.permutation(NUM_DRAWS) + 0.5) / NUM_DRAWS
        cells = np.unravel_index(softmax(values).cumsum()[:-1].searchsorted(points), _GRID)
        log_shape, log_c = (rng.uniform(x[i], x[i + 1]) for x, i in zip(edges, cells, strict=True))
        mass = rng.gamma(observed.sum() + _MASS_SHAPE, size=NUM_DRAWS) * np.exp(
            -parts(log_shape, log_c)[1]
        )
        return RareDraws(mass, np.exp(log_c), -np.expm1(log_shape))

    def expected(self, draws: RareDraws, more: np.ndarray) -> np.ndarray:
        """Efforts × draws: the expected new features from these multiples of the effort."""
        return draws.mass * self.new_rate(draws.concentration, draws.discount, more[:, None])

    def counted(self, expected: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw numbers of features with these means, and φ times the Poisson variance."""
        excess = self.overdispersion - 1
        if excess > 0:
            expected = rng.gamma(expected / excess, excess)
        return rng.poisson(expected.clip(max=1e18))


class Presences(RareModel):
    """More rows. Each feature is in each row with a probability from a stable beta process."""

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "Presences":
        _, columns, num_rows = np.unique(matrix.indices, return_inverse=True, return_counts=True)
        sizes = np.diff(matrix.indptr).astype(float)
        # Rows of unequal depth repeat each other's features as seldom as fewer equal rows would.
        same_row = sizes @ (sizes - 1) / max(matrix.nnz * (matrix.nnz - 1.0), 1)
        effort = max(1 / max(same_row, 1 / len(sizes)), 2)
        # Real rows differ in how many features they alone have, more than the model allows.
        unique = np.diff(
            np.cumulative_sum(num_rows[columns] == 1, include_initial=True)[matrix.indptr]
        )
        overdispersion = max(unique.var(ddof=1) / unique.mean(), 1) if unique.any() else 1
        return cls(frequencies_of(num_rows)[: int(effort + 1e-9)], effort, overdispersion)

    def log_means(self, times: np.ndarray, c: np.ndarray, a: np.ndarray) -> np.ndarray:
        rate = self.effort + c
        weight = gammaln(times - a) - gammaln(1 - a) + gammaln(rate - times) - gammaln(rate - a)
        return np.log(binom(self.effort, times)) + weight

    def new_rate(self, c: np.ndarray, a: np.ndarray, more: np.ndarray) -> np.ndarray:
        # The difference would cancel at a discount of nearly 0, where λ hardly depends on it.
        a = np.where(abs(a) < 1e-4, 1e-4, a)
        rate = self.effort + c
        return ((poch(rate + more * self.effort - a, a) - poch(rate - a, a)) / a).clip(0)

    def unseen(self, draws: RareDraws) -> np.ndarray:
        """The expected number of features that are still unseen, which is finite only if a < 0."""
        mass, c, a = draws
        return np.where(a < 0, mass * poch(self.effort + c - a, a) / abs(a), np.inf)


class Totals(RareModel):
    """Deeper counting of the same rows. Each feature's total is Poisson, as under the NBP."""

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "Totals":
        totals = np.bincount(np.unique(matrix.indices, return_inverse=True)[1], matrix.data)
        return cls(frequencies_of(totals), totals.sum(), 1.0)

    def log_means(self, times: np.ndarray, c: np.ndarray, a: np.ndarray) -> np.ndarray:
        rate = self.effort + c
        weight = gammaln(times - a) - gammaln(1 - a) - gammaln(times + 1)
        return weight + a * np.log(rate) - times * np.log1p(c / self.effort)

    def new_rate(self, c: np.ndarray, a: np.ndarray, more: np.ndarray) -> np.ndarray:
        growth = np.log1p(more * self.effort / (self.effort + c))
        return (self.effort + c) ** a * growth * exprel(a * growth)


def frequencies_of(times_seen: np.ndarray) -> np.ndarray:
    """The number of features that were seen 1, 2, ... times, as far as any model looks."""
    rare = times_seen[times_seen <= len(_WEIGHTS)].astype(int)
    return np.bincount(rare, minlength=len(_WEIGHTS) + 1)[1:]
