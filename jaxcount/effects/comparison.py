"""The tests and the fold changes of all features, for one contrast."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special, stats

from jaxcount.effects import regressions
from jaxcount.effects.designs import Design
from jaxcount.effects.moderation import moderated, shrunken_dispersions
from jaxcount.effects.regressions import Covariates, Fit, over_features
from jaxcount.runtime.pytrees import from_numpy

_PRECISION, _HELD = 1 / 4.0**2, 1e12
"""A coefficient has an N(0, 4²) prior, which keeps it finite if a group lacks the feature."""
_FIRST_DISPERSION = 3.0


class Test(NamedTuple):
    statistic: np.ndarray
    p_value: np.ndarray
    q_value: np.ndarray


def _less_skewed(statistic: np.ndarray, skewness: np.ndarray) -> np.ndarray:
    """Wilson and Hilferty's cube root, on the side of the long tail only."""
    excess = np.maximum(skewness * statistic, 1e-9)
    return statistic * 6 / excess * np.expm1(np.log1p(excess / 2) / 3)


class Comparison:
    """``counts`` is features × rows, and each feature has some. The first column is tested."""

    def __init__(self, counts: sparse.csr_array, depths: np.ndarray, design: Design) -> None:
        self.counts = counts
        self.design = design
        self.log_depths = np.log(depths) - np.log(depths).mean()
        self.columns = design.columns - design.columns.mean(0)
        self.means = counts.sum(1) / np.exp(self.log_depths).sum()

    def _fit(self, r: np.ndarray, *, held: bool = False, within_strata: bool = True) -> Any:
        """Solve the scale score or, with the tested coefficient ``held`` at 0, the weight score.

        The result is a `Fit` of NumPy arrays, with an axis of features.
        """
        precisions = np.full(self.columns.shape[1], _PRECISION)
        precisions[0] = _HELD if held else _PRECISION
        shares = self._shares() if held else np.ones(len(self.log_depths))
        shared = from_numpy(Covariates)(
            self.log_depths + np.log(shares),
            self.columns,
            self.design.strata * within_strata,
            precisions,
            np.bool_(held),
        )
        num_strata = self.design.num_strata if within_strata else 1

        def fit(counts: np.ndarray, r: np.ndarray, limits: np.ndarray) -> Fit:
            values = counts
            noise = 0 * counts
            if held:
                values, noise = map(np.asarray, regressions.thinned_tables(counts, r, shares))
                noise = noise * (1 - shares) ** 4  # It matters only where most counts go.
            return regressions.fit_features(shared, num_strata, (values, noise, r, limits))

        limits = r**2 * special.zeta(2, r)
        return over_features(fit, self.counts, len(precisions), r, limits)

    def _shares(self) -> np.ndarray:
        """How much of each row to keep, so that depth no longer goes with the tested column.

        Real counts are not quite negative binomial, so an offset alone would leave a bias.
        """
        slopes = np.linalg.lstsq(self.design.within, self.log_depths)[0]
        fitted = self.columns[:, 0] * slopes[0]
        return np.exp(fitted.min() - fitted)

    @cached_property
    def dispersions(self) -> np.ndarray:
        first = self._fit(np.full(len(self.means), _FIRST_DISPERSION), within_strata=False)
        basis = np.linalg.qr(np.column_stack([np.ones(len(self.columns)), self.columns]))[0]

        def profiles(counts: np.ndarray, intercept: np.ndarray, slopes: np.ndarray) -> np.ndarray:
            log_means = (self.log_depths + intercept[:, None] + slopes @ self.columns.T).clip(
                -60, 60
            )
            return regressions.dispersion_profiles(counts, log_means, (basis**2).sum(1))

        values = over_features(profiles, self.counts, basis.shape[1] - 1, *first[:2])
        return shrunken_dispersions(values, self.means, len(basis) - basis.shape[1])

    def _q_values(self, p_values: np.ndarray) -> np.ndarray:
        """Weighted Benjamini-Hochberg (Genovese, Roeder and Wasserman, 2006)."""
        weighted = np.minimum(p_values / self._weights, 1)
        return stats.false_discovery_control(weighted).clip(p_values)

    @cached_property
    def _weights(self) -> np.ndarray:
        """A feature whose variance is mostly Poisson noise has less power, and so less weight."""
        weights = (self.means / (self.means + self.dispersions)) ** 2
        return weights / weights.mean()

    def _any_difference(self, ratios: np.ndarray, unmoderated: np.ndarray, added: float) -> float:
        """A p-value for the hypothesis that no feature differs, from the squared statistics.

        Moderation treats the features' noise as independent. With few rows, a hidden factor often
        falls along the groups and moves thousands of features at once. Two Simes tests withstand
        that: one without moderation, and one that divides by the bulk's inflation, as genomic
        control does. They share the level in proportion to their degrees of freedom.
        """
        own = self.design.freedom
        total = self.design.freedom + added
        bulk = np.median(ratios[self._weights >= np.median(self._weights)])
        inflation = max(bulk / stats.f.median(1, total), 1)
        alone = self._q_values(stats.f.sf(unmoderated, 1, own)).min()
        deflated = self._q_values(stats.f.sf(ratios / inflation, 1, total)).min()
        return min(alone * total / own, deflated * total / added, 1)

    @cached_property
    def test(self) -> Test:
        """A moderated t test of the weight score, under the fit without the tested column."""
        fit = self._fit(self.dispersions, held=True)
        freedom = self.design.freedom
        size = len(self.columns)
        num_columns = self.columns.shape[1]
        inverse = np.linalg.inv(fit.products[:, :-1, :-1] + 1e-9 * np.eye(num_columns))
        steps = (inverse @ fit.products[:, :-1, -1:])[..., 0]
        left = fit.products[:, -1, -1] - (steps * fit.products[:, :-1, -1]).sum(1)
        # Thinning in expectation removes noise from the deeper rows, and only from those.
        unmoderated = (left / freedom + fit.noise / size).clip(1e-100)
        variances, added = moderated(unmoderated, self.means, freedom)
        norms = np.diagonal(fit.products, 0, 1, 2)[:, [0, -1]].clip(1e-100)
        skewness = (fit.cubes[:, [0, -1]] / norms**1.5).prod(1) * np.sqrt(size)
        statistic = _less_skewed(steps[:, 0] / np.sqrt(inverse[:, 0, 0] * variances), skewness)
        p_values = 2 * stats.t.sf(np.abs(statistic), freedom + added)
        least = self._any_difference(statistic**2, statistic**2 * variances / unmoderated, added)
        return Test(statistic, p_values, self._q_values(p_values).clip(least))

    def clearly_changed(self) -> np.ndarray:
        """Whether each feature is called, with an interval that lies beyond a twofold change."""
        called = self.test.q_value <= 0.05
        if not called.any():
            return called
        centres, widths = self.estimates(0.95)
        return called & (np.abs(centres) - widths > np.log(2))

    @cached_property
    def _scale_fit(self) -> Any:
        return self._fit(self.dispersions)

    def estimates(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The tested column's effects on the log mean, and their intervals' half-widths.

        The variance is the larger of the moderated one and a sandwich, which allows for bursts.
        """
        fit = self._scale_fit
        freedom = self.design.freedom
        variances, added = moderated(fit.products[:, -1, -1] / freedom, self.means, freedom)
        prior = _PRECISION * np.eye(self.columns.shape[1])
        inverse = np.linalg.inv(fit.products[:, :-1, :-1] + prior)
        usual = inverse[:, 0, 0] * variances
        sandwich = (inverse @ fit.scatter @ inverse)[:, 0, 0]
        units = self.design.num_strata - 1 if self.design.num_strata > 1 else freedom
        robust = (units * sandwich + added * usual) / (units + added)
        # If a few bursts make up the sandwich, it has few degrees of freedom (Satterthwaite).
        effective = np.minimum(
            3 * fit.scatter[:, 0, 0] ** 2 / fit.fourths[:, 0].clip(1e-300), freedom
        )
        tail = (1 - level) / 2
        return fit.coefficients[:, 0], np.maximum(
            stats.t.isf(tail, freedom + added) * np.sqrt(usual),
            stats.t.isf(tail, effective + added) * np.sqrt(robust),
        )
