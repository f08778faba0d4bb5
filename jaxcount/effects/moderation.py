"""Empirical Bayes priors, by which features share what they know of variances and of effects.

The prior on variances follows a trend in the features' means, as in limma (Smyth, 2004). That on
effects is a mixture of normals, as in ashr (Stephens, 2017). Throughout, *freedom* is a number of
degrees of freedom.
"""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

_MOST_PRIOR_FREEDOM = 100.0
_FREEDOMS = np.geomspace(0.1, _MOST_PRIOR_FREEDOM, 200)

# The trend is smoothed by a Gaussian kernel in the quantiles of the features' means.
_KNOTS = np.linspace(0, 1, 25)
_BANDWIDTH = 0.05
_FEWEST_NEIGHBOURS = 20

_NUM_SCALES = 12
_NUM_ITERATIONS = 100


class Trend:
    """Averages any values over the features that have about the same mean count."""

    def __init__(self, means: np.ndarray) -> None:
        self.quantiles = stats.rankdata(means) / len(means)
        bandwidth = max(_BANDWIDTH, _FEWEST_NEIGHBOURS / len(means))
        distances = (self.quantiles - _KNOTS[:, None]) / bandwidth
        self.weights = special.softmax(-(distances**2) / 2, 1)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """``values`` has a first axis of features, and so has the result."""
        at_knots = (self.weights @ values).reshape(len(_KNOTS), -1)
        columns = [np.interp(self.quantiles, _KNOTS, column) for column in at_knots.T]
        return np.column_stack(columns).reshape(values.shape)


class Moderated(NamedTuple):
    """For each feature, the posterior estimate of a variance, and its freedom."""

    variances: np.ndarray
    freedom: np.ndarray


def _mean_log(freedom: float | np.ndarray) -> np.ndarray:
    """The mean of the logarithm of a sample variance whose true value is 1."""
    return special.digamma(freedom / 2) - np.log(freedom / 2)


def _variance_of_log(freedom: float | np.ndarray) -> np.ndarray:
    return special.polygamma(1, freedom / 2)


def moderated(
    variances: np.ndarray,
    trend: Trend,
    freedom: float,
    *,
    whole_freedom: float | None = None,
    guard: float = _MOST_PRIOR_FREEDOM,
) -> Moderated:
    """Shrink each feature's variance, which has ``freedom``, towards the trend.

    Args:
        whole_freedom: given if each is a ratio: the variance of a part of the residuals, over that
            of the whole. A ratio varies less, since the part and the whole err together.
        guard: the least freedom with which a variance below the prior's is shrunk. Too small a
            variance makes a false call.
    """
    bias = _mean_log(freedom)
    noise = _variance_of_log(freedom)
    if whole_freedom is not None:
        bias -= _mean_log(whole_freedom)
        noise -= _variance_of_log(whole_freedom)
    least_variance = max(1e-2 * np.median(variances), 1e-9)
    log_variances = np.log(variances.clip(least_variance)) - bias
    log_trend = trend(log_variances)

    # The more the variances scatter round the trend beyond their noise, the weaker the prior is.
    # Nor can it have more freedom than all the other features have together.
    most_freedom = min(_MOST_PRIOR_FREEDOM, (len(variances) - 1) * freedom + 0.1)
    excess = trend((log_variances - log_trend) ** 2) - noise
    scatter = excess.clip(0) + _variance_of_log(most_freedom)
    prior_freedom = np.interp(-scatter, -_variance_of_log(_FREEDOMS), _FREEDOMS)
    prior_variances = np.exp(log_trend + _mean_log(prior_freedom))

    from_below = prior_freedom.clip(min(guard, most_freedom))
    prior_weights = np.where(variances < prior_variances, from_below, prior_freedom)
    shrunk = (prior_weights * prior_variances + freedom * variances) / (prior_weights + freedom)
    return Moderated(shrunk, freedom + prior_freedom)


def shrunken(effects: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Posterior means, under the mixture of normals round 0 that best fits all the effects."""
    smallest = np.median(errors) / 10
    scales = np.geomspace(smallest, max(2 * np.abs(effects).max(), smallest), _NUM_SCALES)
    variances = scales**2 + errors[:, None] ** 2
    densities = special.softmax(-(effects[:, None] ** 2 / variances + np.log(variances)) / 2, 1)
    weights = np.full(_NUM_SCALES, 1 / _NUM_SCALES)
    for _ in range(_NUM_ITERATIONS):
        weights *= (1 / (densities @ weights)) @ densities / len(effects)
    return effects * ((densities * scales**2 / variances) @ weights) / (densities @ weights)
