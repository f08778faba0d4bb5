"""A process with a discount, fitted to the rarest features of a table alone.

What more sampling will bring depends on the rare features, and a fit to all counts is pulled away
by the common ones. The numbers of features that were seen exactly 1, 2, 3, ... times are
independent Poisson counts. Their likelihood has three parameters: the mass, the concentration c and
the discount a. The mass is summed out, and the other two lie on a grid in ln(1 − a) and ln c. The
code calls 1 − a the *shape*. Everything here is NumPy, so nothing needs compiling.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import binom, exprel, gammaln, logsumexp, poch, softmax, xlogy

from jaxcount.unseen.samples import Samples

NUM_DRAWS = 4_000

_LIKELIHOOD_POWERS = np.array([1.0, 1.0, 1.0, 0.5, 0.25])
"""The power on the likelihood of features seen 1, 2, ... times. The model suits the rarest best."""

_NUM_RAREST = 2
_USUAL_DEVIANCE = 2.0
"""A deviance of five frequencies, under three parameters, has this mean if the model holds."""

_MISFIT_POWER = 3
"""Trust falls as this power of a deviance's ratio to the usual one."""

_DRIFT_LEVELS_OFF = 6.0

_MASS_PRIOR_SHAPE = 0.1
"""The mean number x of rare features has the prior x^(this − 1), which is nearly 1/x."""

_LEAST_SHAPE = 1e-3
_MOST_SHAPE = 50.0

_EVEN_SHARE = 0.05
"""This share of the prior is uniform in ln(1 − a) for a < 0, to suit equally common features."""

_LEAST_CONCENTRATION = 0.003
_MOST_CONCENTRATION_PER_EFFORT = 20.0

_MOST_LOG_MASS = 550.0
"""The mass can be about c^(1 − a), so the shape is limited to keep the mass within float64."""

_GRID_SHAPE = (72, 44)
"""The numbers of cells in ln(1 − a) and in ln c."""

_MOST_ZOOMS = 2

_NEGLIGIBLE = 14.0
"""A zoom leaves out the cells whose log posterior is this far below the highest."""

_LARGEST_POISSON_MEAN = 1e18
"""NumPy cannot draw from a Poisson distribution with a much larger mean."""


class RareDraws(NamedTuple):
    """Posterior draws, each of shape (NUM_DRAWS,)."""

    mass: np.ndarray
    concentration: np.ndarray
    discount: np.ndarray


class _Grid(NamedTuple):
    """The boundaries of the cells along each axis, and the log posterior at each cell's centre."""

    log_shape_boundaries: np.ndarray
    log_c_boundaries: np.ndarray
    log_posterior: np.ndarray


@dataclass(frozen=True)
class RareModel(ABC):
    """The rare features of a table, under one way of sampling more.

    Attributes:
        frequencies: the number of features that were seen 1, 2, 3, ... times.
        effort: the exposure of the whole table.
        overdispersion: φ ≥ 1, the variance of a number of new features over its mean.
        trust: a further power on the likelihood of the features that were seen 3 or more times.
    """

    frequencies: np.ndarray
    effort: float
    overdispersion: float
    trust: float = 1.0

    drift: ClassVar[float] = 0.0
    """How fast a forecast's logarithm strays from the model's, with the square of ln(effort)."""

    @abstractmethod
    def log_means(self, times: np.ndarray, c: np.ndarray, a: np.ndarray) -> np.ndarray:
        """The log of the expected number of features seen that many times, for a mass of 1."""

    @abstractmethod
    def new_rate(self, c: np.ndarray, a: np.ndarray, more: np.ndarray) -> np.ndarray:
        """λ: the new features that are expected from ``more`` times the effort, for a mass of 1."""

    @abstractmethod
    def unseen(self, draws: RareDraws) -> np.ndarray:
        """The expected number of features that are still unseen, which is finite only if a < 0."""

    # The posterior.

    @property
    def _powers(self) -> np.ndarray:
        """The power on each frequency's likelihood. Overdispersion weakens them all."""
        powers = _LIKELIHOOD_POWERS[: len(self.frequencies)] / self.overdispersion
        powers[_NUM_RAREST:] *= self.trust
        return powers

    @property
    def _weighted_frequencies(self) -> np.ndarray:
        return self._powers * self.frequencies

    def _rare_means(self, shape: np.ndarray, c: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The frequencies' `log_means` along a last axis, and the log of their weighted sum."""
        times = np.arange(1.0, len(self.frequencies) + 1)
        log_means = self.log_means(times, c[..., None], 1 - shape[..., None])
        return log_means, logsumexp(log_means, -1, self._powers)

    def _log_likelihood(self, shape: np.ndarray, c: np.ndarray) -> np.ndarray:
        """With the mass summed out, the frequencies are multinomial given their sum."""
        log_means, log_total = self._rare_means(shape, c)
        frequencies = self._weighted_frequencies
        return log_means @ frequencies - frequencies.sum() * log_total

    def _log_prior(self, shape: np.ndarray, c: np.ndarray) -> np.ndarray:
        """The density of ln(1 − a) and ln c. Mostly, 1 − a ~ Gamma(2, 1) and ln c is uniform."""
        gamma_part = (1 - _EVEN_SHARE) * shape**2 * np.exp(-shape)
        even_part = _EVEN_SHARE * (shape > 1) / np.log(_MOST_SHAPE)
        is_allowed = c < self.effort * np.maximum(_MOST_CONCENTRATION_PER_EFFORT, 2 * shape)
        return np.where(is_allowed, np.log(gamma_part + even_part), -np.inf)

    def _grid_over(self, log_shape_range: np.ndarray, log_c_range: np.ndarray) -> _Grid:
        """The grid between two ends of each axis."""
        num_shapes, num_concentrations = _GRID_SHAPE
        log_shapes = np.linspace(log_shape_range[0], log_shape_range[1], num_shapes + 1)
        log_cs = np.linspace(log_c_range[0], log_c_range[1], num_concentrations + 1)
        log_shape, log_c = np.meshgrid(_midpoints(log_shapes), _midpoints(log_cs), indexing="ij")
        shape = np.exp(log_shape)
        c = np.exp(log_c)
        return _Grid(log_shapes, log_cs, self._log_likelihood(shape, c) + self._log_prior(shape, c))

    def _posterior_grid(self) -> _Grid:
        """A grid over the prior's whole range, which then zooms in on the posterior."""
        # A power law has rare features, so a table without any must have a negative discount.
        least_shape = _LEAST_SHAPE if self.frequencies.any() else 1.0
        most_c = 2 * _MOST_SHAPE * self.effort
        most_shape = min(_MOST_SHAPE, _MOST_LOG_MASS / np.log(most_c))
        ranges = np.log([[least_shape, most_shape], [_LEAST_CONCENTRATION, most_c]])
        grid = self._grid_over(*ranges)

        for _ in range(_MOST_ZOOMS):
            is_probable = grid.log_posterior > grid.log_posterior.max() - _NEGLIGIBLE
            shape_cells, c_cells = np.nonzero(is_probable)
            fills_shape_axis = np.ptp(shape_cells) > _GRID_SHAPE[0] / 2
            fills_c_axis = np.ptp(c_cells) > _GRID_SHAPE[1] / 2
            if fills_shape_axis and fills_c_axis:
                break
            grid = self._grid_over(
                _range_around(shape_cells, grid.log_shape_boundaries),
                _range_around(c_cells, grid.log_c_boundaries),
            )
        return grid

    def weakened_by_misfit(self) -> Self:
        """This model, with less trust in the commoner features if it cannot fit all frequencies.

        The features seen once and twice then decide, and alone they leave a wide posterior.
        """
        frequencies = self._weighted_frequencies
        if not frequencies.any():
            return self
        grid = self._posterior_grid()
        log_shapes = _midpoints(grid.log_shape_boundaries)[:, None]
        log_cs = _midpoints(grid.log_c_boundaries)
        best = self._log_likelihood(*np.broadcast_arrays(np.exp(log_shapes), np.exp(log_cs))).max()
        deviance = 2 * (xlogy(frequencies, self.frequencies / frequencies.sum()).sum() - best)
        return replace(self, trust=min(_USUAL_DEVIANCE / max(deviance, 1e-9), 1) ** _MISFIT_POWER)

    def sample(self, rng: np.random.Generator) -> RareDraws:
        """Draw all three parameters from their posterior."""
        grid = self._posterior_grid()

        # Cells are chosen at evenly spaced quantiles in a random order, and a draw is then uniform
        # within its cell.
        quantiles = (rng.permutation(NUM_DRAWS) + 0.5) / NUM_DRAWS
        cumulative = softmax(grid.log_posterior).cumsum()
        cells = cumulative[:-1].searchsorted(quantiles)
        shape_cells, c_cells = np.unravel_index(cells, _GRID_SHAPE)
        log_shape = _uniform_within(shape_cells, grid.log_shape_boundaries, rng)
        c = np.exp(_uniform_within(c_cells, grid.log_c_boundaries, rng))

        # The mean number of rare features has a gamma posterior, and is the mass × exp(log_total).
        gamma_shape = self._weighted_frequencies.sum() + _MASS_PRIOR_SHAPE
        _, log_total = self._rare_means(np.exp(log_shape), c)
        mass = rng.gamma(gamma_shape, size=NUM_DRAWS) * np.exp(-log_total)
        return RareDraws(mass=mass, concentration=c, discount=-np.expm1(log_shape))

    # Forecasts.

    def expected_new(self, draws: RareDraws, more: np.ndarray) -> np.ndarray:
        """Efforts × draws: the expected new features from these multiples of the effort."""
        return draws.mass * self.new_rate(draws.concentration, draws.discount, more[:, None])

    def draw_new(
        self, expected: np.ndarray, more: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Efforts × draws: numbers of new features, from `expected_new` at rising efforts."""
        if self.drift:
            growth = np.log1p(more)[:, None]
            deviation = self.drift * growth**2 / (1 + growth / _DRIFT_LEVELS_OFF)
            expected = expected * np.exp(deviation * rng.normal(size=expected.shape[1]))
        # The increments are drawn, so that each drawn curve only rises.
        increments = np.diff(np.maximum.accumulate(expected), axis=0, prepend=0)
        return self.draw_numbers(increments, rng).cumsum(0)

    def draw_numbers(self, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw numbers of features with these means, and φ times the Poisson variance."""
        excess = self.overdispersion - 1
        if excess > 0:
            means = rng.gamma(means / excess, excess)
        return rng.poisson(means.clip(max=_LARGEST_POISSON_MEAN))


def _midpoints(boundaries: np.ndarray) -> np.ndarray:
    return (boundaries[1:] + boundaries[:-1]) / 2


def _range_around(cells: np.ndarray, boundaries: np.ndarray) -> np.ndarray:
    """The two ends of a range that holds these cells, and one more on each side if there is one."""
    return boundaries.take([cells.min() - 1, cells.max() + 2], mode="clip")


def _uniform_within(
    cells: np.ndarray, boundaries: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    return rng.uniform(boundaries[cells], boundaries[cells + 1])


class Presences(RareModel):
    """More rows. Each feature is in each row with a probability from a stable beta process.

    The effort is an effective number of rows.
    """

    def log_means(self, times: np.ndarray, c: np.ndarray, a: np.ndarray) -> np.ndarray:
        # There are C(J, i) choices of the i rows, and each has a beta integral over Γ(1 − a).
        rate = self.effort + c
        log_each = gammaln(times - a) - gammaln(1 - a) + gammaln(rate - times) - gammaln(rate - a)
        return np.log(binom(self.effort, times)) + log_each

    def new_rate(self, c: np.ndarray, a: np.ndarray, more: np.ndarray) -> np.ndarray:
        # λ is [Γ(b + M)/Γ(b + M − a) − Γ(b)/Γ(b − a)]/a, for M more rows and the rate b. The
        # difference would cancel at a discount of nearly 0, where λ hardly depends on it.
        a = np.where(abs(a) < 1e-4, 1e-4, a)
        rate = self.effort + c
        later_rate = rate + more * self.effort
        return ((poch(later_rate - a, a) - poch(rate - a, a)) / a).clip(0)

    def unseen(self, draws: RareDraws) -> np.ndarray:
        a = draws.discount
        rate = self.effort + draws.concentration
        return np.where(a < 0, draws.mass * poch(rate - a, a) / abs(a), np.inf)


class Totals(RareModel):
    """Deeper counting of the same rows. Each feature's total is Poisson, as under the NBP.

    The effort is the sum of all the counts. No overdispersion widens these forecasts, and yet the
    discount of a real table changes with its depth. The drift allows for that.
    """

    drift = 0.025

    def log_means(self, times: np.ndarray, c: np.ndarray, a: np.ndarray) -> np.ndarray:
        # The mean is Γ(i − a)/[Γ(1 − a) i!] × bᵃ × (effort/b)ⁱ, for the rate b.
        rate = self.effort + c
        log_coefficient = gammaln(times - a) - gammaln(1 - a) - gammaln(times + 1)
        return log_coefficient + a * np.log(rate) - times * np.log1p(c / self.effort)

    def new_rate(self, c: np.ndarray, a: np.ndarray, more: np.ndarray) -> np.ndarray:
        # λ is [(b + more × effort)ᵃ − bᵃ]/a, in a form that does not cancel at a = 0.
        rate = self.effort + c
        log_growth = np.log1p(more * self.effort / rate)
        return rate**a * log_growth * exprel(a * log_growth)

    def unseen(self, draws: RareDraws) -> np.ndarray:
        a = draws.discount
        return np.where(
            a < 0, draws.mass * (self.effort + draws.concentration) ** a / abs(a), np.inf
        )


def rare_model(sample: Samples) -> RareModel:
    """The model of one sample."""
    (effort,) = sample.effective_sizes if sample.of_presences else sample.sizes
    # No feature is in more rows than the effort.
    most_times = int(effort + 1e-9) if sample.of_presences else len(_LIKELIHOOD_POWERS)
    times = range(1, min(most_times, len(_LIKELIHOOD_POWERS)) + 1)
    frequencies = np.concatenate([sample.seen(x) for x in times])
    kind = Presences if sample.of_presences else Totals
    return kind(frequencies, effort, sample.overdispersion[0]).weakened_by_misfit()
