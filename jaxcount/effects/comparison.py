"""The tests and the fold changes of all features, for one contrast.

The test uses the weight score of `regressions`, and the fold change uses its scale score.
Throughout, *freedom* is a number of degrees of freedom.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse, special, stats

from jaxcount.effects import regressions
from jaxcount.effects.designs import Design
from jaxcount.effects.moderation import moderated, shrunken_dispersions
from jaxcount.effects.regressions import LOG_MEAN_LIMIT, Covariates, Feature, Fit, over_features
from jaxcount.runtime.pytrees import from_numpy

_PRECISION = 1 / 4.0**2
"""A coefficient has an N(0, 4²) prior, which keeps it finite if a group lacks the feature."""

_NULL_PRECISION = 1e12
"""This prior holds the tested coefficient at 0."""

_FIRST_DISPERSION = 3.0
"""The means from which the dispersions are estimated are fitted under this one."""


class Test(NamedTuple):
    """A value for each feature. The fields are columns of the result of `feature_effects`."""

    statistic: np.ndarray
    p_value: np.ndarray
    q_value: np.ndarray


class Estimates(NamedTuple):
    """The tested column's effect on each feature's log mean, and its interval's half-width."""

    effects: np.ndarray
    half_widths: np.ndarray


class Comparison:
    """The regressions of some features on a design, whose first column is tested.

    ``counts`` is features × rows, and every feature has a count.

    Attributes:
        log_depths, columns: those of the rows, centred.
        means: each feature's mean count in a row of the usual depth.
    """

    def __init__(self, counts: sparse.csr_array, depths: np.ndarray, design: Design) -> None:
        self.counts = counts
        self.design = design
        self.log_depths = np.log(depths) - np.log(depths).mean()
        self.columns = design.columns - design.columns.mean(0)
        self.means = counts.sum(1) / np.exp(self.log_depths).sum()

    # The regressions.

    def _fit(
        self, dispersions: np.ndarray, *, under_null: bool = False, within_strata: bool = True
    ) -> Fit[np.ndarray]:
        """Solve the scale score or, ``under_null``, the weight score with no tested effect."""
        num_rows, num_columns = self.columns.shape
        precisions = np.full(num_columns, _PRECISION)
        shares = np.ones(num_rows)
        if under_null:
            precisions[0] = _NULL_PRECISION
            shares = self._thinning_shares()
        strata = self.design.strata
        num_strata = self.design.num_strata
        if not within_strata:
            strata = np.zeros_like(strata)
            num_strata = 1
        shared = from_numpy(Covariates)(
            log_depths=self.log_depths + np.log(shares),
            columns=self.columns,
            strata=strata,
            precisions=precisions,
            uses_tables=np.bool_(under_null),
        )

        def fit_chunk(counts: np.ndarray, r: np.ndarray, most_variances: np.ndarray) -> Fit:
            if under_null:
                values, variances = map(np.asarray, regressions.thinned_tables(counts, r, shares))
                # The variance that is lost matters only in rows that lose most of their counts.
                lost_variances = variances * (1 - shares) ** 4
            else:
                values = counts
                lost_variances = np.zeros_like(counts)
            features = from_numpy(Feature)(values, lost_variances, r, most_variances)
            return regressions.fit_features(shared, num_strata, features)

        most_table_variances = dispersions**2 * special.zeta(2, dispersions)
        return over_features(fit_chunk, self.counts, num_columns, dispersions, most_table_variances)

    def _thinning_shares(self) -> np.ndarray:
        """How much of each row to keep, so that depth no longer goes with the tested column.

        Real counts are not quite negative binomial, so an offset alone would leave a bias.
        """
        slopes = np.linalg.lstsq(self.design.columns_within_strata, self.log_depths)[0]
        depth_trend = self.columns[:, 0] * slopes[0]
        return np.exp(depth_trend.min() - depth_trend)

    @cached_property
    def dispersions(self) -> np.ndarray:
        """Each feature's r, from its variation round means that take no account of the strata."""
        num_rows = len(self.columns)
        first = self._fit(np.full(len(self.means), _FIRST_DISPERSION), within_strata=False)
        basis, _ = np.linalg.qr(np.column_stack([np.ones(num_rows), self.columns]))
        num_parameters = basis.shape[1]
        leverages = (basis**2).sum(1)

        def profile_chunk(
            counts: np.ndarray, intercepts: np.ndarray, coefficients: np.ndarray
        ) -> np.ndarray:
            log_means = self.log_depths + intercepts[:, None] + coefficients @ self.columns.T
            log_means = log_means.clip(-LOG_MEAN_LIMIT, LOG_MEAN_LIMIT)
            return regressions.dispersion_profiles(counts, log_means, leverages)

        profiles = over_features(
            profile_chunk, self.counts, num_parameters - 1, first.intercept, first.coefficients
        )
        return shrunken_dispersions(profiles, self.means, num_rows - num_parameters)

    # The test.

    @cached_property
    def test(self) -> Test:
        """A moderated t test of the weight score, under the fit without the tested column."""
        fit = self._fit(self.dispersions, under_null=True)
        freedom = self.design.degrees_of_freedom
        num_rows, num_columns = self.columns.shape

        # The null fit's residuals are regressed on all the columns, including the tested one.
        inverse = np.linalg.inv(fit.products[:, :-1, :-1] + 1e-9 * np.eye(num_columns))
        slopes = (inverse @ fit.products[:, :-1, -1:])[..., 0]
        explained_squares = (slopes * fit.products[:, :-1, -1]).sum(1)
        residual_squares = fit.products[:, -1, -1] - explained_squares

        # Thinning in expectation removes noise from the deeper rows alone, so that is put back.
        raw_variances = (residual_squares / freedom + fit.lost_variance / num_rows).clip(1e-100)
        variances, prior_freedom = moderated(raw_variances, self.means, freedom)
        standard_errors = np.sqrt(inverse[:, 0, 0] * variances)

        # The score is a sum of products of the tested column and the residual, so its skewness is
        # the product of theirs, over the root of the number of rows.
        tested_and_residual = [0, -1]
        squares = np.diagonal(fit.products, 0, 1, 2)[:, tested_and_residual].clip(1e-100)
        skewness = (fit.cubes[:, tested_and_residual] / squares**1.5).prod(1) * np.sqrt(num_rows)
        statistic = _less_skewed(slopes[:, 0] / standard_errors, skewness)
        p_values = 2 * stats.t.sf(np.abs(statistic), freedom + prior_freedom)

        # No feature is called at a level at which it is in doubt whether any feature differs.
        raw_squares = statistic**2 * variances / raw_variances
        least_q_value = self._no_difference_p_value(statistic**2, raw_squares, prior_freedom)
        return Test(statistic, p_values, self._q_values(p_values).clip(least_q_value))

    @cached_property
    def _hypothesis_weights(self) -> np.ndarray:
        """A feature whose variance is mostly Poisson noise has less power, and so less weight."""
        weights = (self.means / (self.means + self.dispersions)) ** 2
        return weights / weights.mean()

    def _q_values(self, p_values: np.ndarray) -> np.ndarray:
        """Weighted Benjamini-Hochberg (Genovese, Roeder and Wasserman, 2006)."""
        weighted = np.minimum(p_values / self._hypothesis_weights, 1)
        return stats.false_discovery_control(weighted).clip(p_values)

    def _no_difference_p_value(
        self, squares: np.ndarray, raw_squares: np.ndarray, prior_freedom: float
    ) -> float:
        """A p-value for the hypothesis that no feature differs.

        Moderation treats the features' noise as independent. With few rows, a hidden factor often
        falls along the groups and moves thousands of features at once. Two Simes tests withstand
        that: one without moderation, and one that divides by the bulk's inflation, as genomic
        control does. They share the level in proportion to their degrees of freedom.

        Args:
            squares, raw_squares: the squared statistics, with moderation and without.
        """
        freedom = self.design.degrees_of_freedom
        total_freedom = freedom + prior_freedom
        is_well_counted = self._hypothesis_weights >= np.median(self._hypothesis_weights)
        inflation = max(np.median(squares[is_well_counted]) / stats.f.median(1, total_freedom), 1)

        # The least q-value is the p-value of a Simes test.
        raw = self._q_values(stats.f.sf(raw_squares, 1, freedom)).min()
        deflated = self._q_values(stats.f.sf(squares / inflation, 1, total_freedom)).min()
        return min(raw * total_freedom / freedom, deflated * total_freedom / prior_freedom, 1)

    # The fold changes.

    @cached_property
    def _scale_fit(self) -> Fit[np.ndarray]:
        return self._fit(self.dispersions)

    def estimates(self, level: float) -> Estimates:
        """The effects, with intervals of this probability.

        An interval is the wider of two: one from the moderated variance, and one from a sandwich
        variance, which allows for bursts.
        """
        fit = self._scale_fit
        freedom = self.design.degrees_of_freedom
        tail = (1 - level) / 2

        variances, prior_freedom = moderated(fit.products[:, -1, -1] / freedom, self.means, freedom)
        prior_precision = _PRECISION * np.eye(self.columns.shape[1])
        inverse = np.linalg.inv(fit.products[:, :-1, :-1] + prior_precision)
        usual_variances = inverse[:, 0, 0] * variances
        usual_widths = stats.t.isf(tail, freedom + prior_freedom) * np.sqrt(usual_variances)

        # The sandwich is itself moderated, towards the usual variance.
        sandwich = (inverse @ fit.score_products @ inverse)[:, 0, 0]
        num_strata = self.design.num_strata
        sandwich_weight = num_strata - 1 if num_strata > 1 else freedom
        weighted_sum = sandwich_weight * sandwich + prior_freedom * usual_variances
        robust_variances = weighted_sum / (sandwich_weight + prior_freedom)

        # If a few bursts make up the sandwich, it has few degrees of freedom (Satterthwaite).
        satterthwaite = 3 * fit.score_products[:, 0, 0] ** 2 / fit.score_fourths[:, 0].clip(1e-300)
        robust_freedom = np.minimum(satterthwaite, freedom) + prior_freedom
        robust_widths = stats.t.isf(tail, robust_freedom) * np.sqrt(robust_variances)
        return Estimates(fit.coefficients[:, 0], np.maximum(usual_widths, robust_widths))

    def clearly_changed(self) -> np.ndarray:
        """Whether each feature is called at 5%, with a 95% interval beyond a twofold change."""
        is_called = self.test.q_value <= 0.05
        if not is_called.any():
            return is_called
        effects, half_widths = self.estimates(0.95)
        return is_called & (np.abs(effects) - half_widths > np.log(2))


def _less_skewed(statistic: np.ndarray, skewness: np.ndarray) -> np.ndarray:
    """Wilson and Hilferty's cube root, (6/g)[(1 + gt/2)^⅓ − 1], of a statistic t of skewness g.

    It is applied only on the side of the long tail, where gt is positive, and so only lowers |t|.
    """
    product = np.maximum(skewness * statistic, 1e-9)
    return statistic * 6 / product * np.expm1(np.log1p(product / 2) / 3)
