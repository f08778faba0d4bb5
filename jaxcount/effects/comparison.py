"""The effects of one contrast on all features, with tests and intervals that agree.

Each feature's roots are fitted twice: with the tested coefficient free, which gives its estimate,
and with that held at no change, which gives a score test. Throughout, *freedom* is a number of
degrees of freedom, and effects are on the natural logarithm, per unit of the tested column.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats

from jaxcount.effects import regressions
from jaxcount.effects.depths import FEWEST_FEATURES, CommonChange, common_change
from jaxcount.effects.designs import Design
from jaxcount.effects.dispersions import Dispersions, estimated_dispersions
from jaxcount.effects.moderation import Moderated, Trend, moderated
from jaxcount.effects.regressions import Feature, Fit, Shared, Sizes, over_features
from jaxcount.runtime.placement import Job
from jaxcount.runtime.pytrees import from_numpy

_PRECISION = 1e-3
"""That of a vague normal prior, which keeps a coefficient finite if a batch lacks the feature."""

_NULL_PRECISION = 1e12
"""This prior holds the tested coefficient."""

_FIRST_DISPERSION = 3.0
"""The counts are first fitted under this one, for means from which to estimate the dispersions."""

_LARGEST_COMMON_CHANGE = np.log(16)
"""Depths are never further off than this, even if most features change by more."""

_LEAST_POISSON_SHARE = 0.25
"""However closely the rows agree, a variance is at least this share of that of Poisson counts."""

_GUARD_TIMES_FREEDOM = 400.0
"""With many rows, a small variance is seldom luck, so it needs less of a guard.

A sandwich keeps the whole guard, since it is small just when a skewed score is on its short side.
"""

_MOST_RATIO_OF_BATCHES = 1.1
"""If the mean sandwich is larger than this, strata differ in their response, as subjects do."""


class Test(NamedTuple):
    """A value for each feature. The fields are columns of the result of `feature_effects`."""

    statistic: np.ndarray
    p_value: np.ndarray
    q_value: np.ndarray


class Effects(NamedTuple):
    """What is known of each feature's effect.

    A count's variance depends on its mean, so the standard error depends on the true effect. It is
    known at the estimate and at 0. `test` and `widths` both interpolate between those, and so an
    interval excludes a value exactly if the test rejects it.

    Attributes:
        statistics: those of the test of no effect. Each has the sign of its estimate.
        plain_estimates: those from the counts, and not from their roots.
        common: the effect that was taken from every estimate, as a difference in depth.
    """

    estimates: np.ndarray
    errors: np.ndarray
    null_errors: np.ndarray
    statistics: np.ndarray
    freedom: np.ndarray
    plain_estimates: np.ndarray
    dispersions: np.ndarray
    common: float

    def test(self, threshold: float) -> Test:
        """The test that an effect is no larger than the threshold, in either direction."""
        statistics = self.statistics
        if threshold:
            sizes = np.abs(self.estimates)
            beyond = (sizes - threshold).clip(1e-100)
            # The standard error at the threshold is a weighted mean of the two that are known.
            inverse = self.errors * threshold / beyond + sizes / np.abs(statistics).clip(1e-100)
            statistics = np.where(sizes > threshold, self.estimates / inverse, 0)
        p_values = 2 * stats.t.sf(np.abs(statistics), self.freedom)
        return Test(statistics, p_values, stats.false_discovery_control(p_values))

    def widths(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """How far each interval reaches from its estimate: towards 0, and away from it."""
        critical = stats.t.isf((1 - level) / 2, self.freedom)
        sizes = np.abs(self.estimates)
        statistics = np.abs(self.statistics)
        usual = critical * self.errors
        short_of_zero = sizes * usual / (usual + sizes * (1 - critical / statistics.clip(critical)))
        past_zero = sizes + (critical - statistics) * self.null_errors
        towards = np.where(statistics > critical, short_of_zero, past_zero)
        return towards, np.maximum(towards, usual)


class _Regressions:
    """Those of some features on one design. ``counts`` is features × rows."""

    def __init__(self, counts: sparse.csr_array, log_depths: np.ndarray, design: Design) -> None:
        self.counts = counts
        self.log_depths = log_depths
        self.design = design
        self.means = counts.sum(1) / np.exp(log_depths).sum()
        self.trend = Trend(self.means)

        # The fit to the counts is the start of the others.
        first = np.full(len(self.means), _FIRST_DISPERSION)
        self.dispersions = Dispersions(first, first, np.ones(len(log_depths)))
        self.starts = np.zeros((len(self.means), design.columns.shape[1]))
        self.plain = self.fit(uses_roots=False)
        self.starts = self.plain.coefficients
        self.dispersions = estimated_dispersions(counts, log_depths, design, self.plain, self.trend)

    def fit(self, *, uses_roots: bool = True, held_at: float | None = None) -> Fit[np.ndarray]:
        design = self.design
        log_depths = self.log_depths
        starts = self.starts
        precisions = np.full(starts.shape[1], _PRECISION)
        if held_at is None:
            # Half a count for each parameter removes most of an estimate's bias (Firth, 1993).
            pseudocounts = design.leverages(np.exp(log_depths)) / 2
        else:
            log_depths = log_depths + held_at * design.columns[:, 0]
            starts = np.zeros_like(starts)
            precisions[0] = _NULL_PRECISION
            pseudocounts = np.zeros_like(log_depths)
        shared = from_numpy(Shared)(
            log_depths=log_depths,
            columns=design.columns,
            factors=self.dispersions.factors,
            weights=design.weights,
            pseudocounts=pseudocounts,
            strata=design.strata,
            clusters=design.clusters,
            precisions=precisions,
            uses_roots=np.bool_(uses_roots),
        )
        sizes = Sizes(design.num_strata, int(design.clusters.max()) + 1)

        def fit_chunk(*arrays: np.ndarray) -> Fit:
            return regressions.fit_features(shared, sizes, from_numpy(Feature)(*arrays))

        return over_features(fit_chunk, self.counts, len(precisions), self.dispersions.own, starts)

    def sandwich_ratios(self, free: Fit[np.ndarray]) -> np.ndarray:
        """The sandwich over the variance that takes the rows as alike and independent.

        It comes from the free fit, since under the other a real effect would pass for extra spread.
        """
        usual = free.variance * free.squares.clip(1e-12) / self.design.freedom
        return free.sandwich / (self.design.sandwich.bias * usual)

    def variances(self, fit: Fit[np.ndarray], free: Fit[np.ndarray]) -> Moderated:
        """Those of the tested coefficient: the model's, times a moderated factor from the data."""
        # A feature's own dispersion has taken up some of its scatter, which the prior must see. So
        # the factor is that of the variance under the usual dispersion.
        own = regressions.log_mean_variance(self.means, self.dispersions.own)
        usual = regressions.log_mean_variance(self.means, self.dispersions.usual)
        factors, freedom = self._factors(fit, free, own / usual)
        least_factors = _LEAST_POISSON_SHARE / (self.means * usual)
        return Moderated(fit.variance * usual / own * factors.clip(least_factors), freedom)

    def _factors(
        self, fit: Fit[np.ndarray], free: Fit[np.ndarray], scales: np.ndarray
    ) -> Moderated:
        design = self.design
        bias, sandwich_freedom = design.sandwich

        if design.subjects is not None:
            factors = scales * fit.sandwich / (bias * fit.variance)
            return moderated(factors, self.trend, sandwich_freedom)

        # A small group, or a few batches, would leave a sandwich little freedom. So it only adds to
        # the rows' variance, and Satterthwaite's rule gives the freedom of the sum.
        guard = _GUARD_TIMES_FREEDOM / design.freedom
        rows = moderated(
            scales * fit.squares / design.freedom, self.trend, design.freedom, guard=guard
        )
        sandwich = moderated(
            self.sandwich_ratios(free), self.trend, sandwich_freedom, whole_freedom=design.freedom
        )
        inflation = sandwich.variances.clip(1)
        inverse = 1 / rows.freedom + (1 - 1 / inflation) ** 2 / sandwich.freedom
        return Moderated(rows.variances * inflation, 1 / inverse)


def job_of(counts: sparse.csr_array, design: Design) -> Job:
    """What `compare` costs. It visits every cell, once for each column of the design."""
    seconds = 1e-6 * math.prod(counts.shape) * design.columns.shape[1]
    return Job(on_one_core=seconds, most_cores=np.inf, on_device=1 + seconds / 50, compiling=20)


def compare(
    counts: sparse.csr_array, log_depths: np.ndarray, design: Design, *, is_relative: bool
) -> Effects:
    """The effects on features × rows, in which every feature has a count.

    With ``is_relative``, the commonest effect is taken to be no change.
    """
    fits = _Regressions(counts, log_depths, design)
    free = fits.fit()
    may_be_subjects = design.num_strata > 1 and design.subjects is None
    if may_be_subjects and fits.sandwich_ratios(free).mean() > _MOST_RATIO_OF_BATCHES:
        fits.design = design.with_subjects(design.strata)
        free = fits.fit()
    estimates = free.coefficients[:, 0]
    variances = fits.variances(free, free).variances
    may_be_depth = np.abs(estimates) * np.ptp(design.columns[:, 0]) < _LARGEST_COMMON_CHANGE
    common = CommonChange(0, 0)
    if is_relative and may_be_depth.sum() >= FEWEST_FEATURES:
        common = common_change(estimates[may_be_depth], np.sqrt(variances[may_be_depth]))
    estimates = estimates - common.effect

    held = fits.fit(held_at=common.effect)
    null_variances, freedom = fits.variances(held, free)
    null_errors = np.sqrt(null_variances + common.variance)
    return Effects(
        # The pseudocounts can tip an estimate near 0 to the wrong side.
        estimates=np.where(estimates * held.step > 0, estimates, held.step),
        errors=np.sqrt(variances + common.variance),
        null_errors=null_errors,
        statistics=_less_skewed(held.step / null_errors, held.skewness),
        freedom=freedom,
        plain_estimates=fits.plain.coefficients[:, 0] - common.effect,
        dispersions=fits.dispersions.own,
        common=common.effect,
    )


def _less_skewed(statistic: np.ndarray, skewness: np.ndarray) -> np.ndarray:
    """The signed root of the deviance of a Poisson count with this standard score and skewness.

    It is applied only on the side of the long tail, and so only brings the statistic nearer to 0.
    """
    excess = np.maximum(skewness * statistic, 1e-4)  # the count over its mean, less 1
    return statistic * np.sqrt(2 * ((1 + excess) * np.log1p(excess) - excess)) / excess
