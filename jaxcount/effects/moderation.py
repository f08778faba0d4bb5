"""Empirical Bayes priors on the features' dispersions and on their residual variances.

Both priors follow a trend in the features' means, as in edgeR (Lund et al., 2012) and limma
(Smyth, 2004). Throughout, *freedom* is a number of degrees of freedom.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

from jaxcount.effects.regressions import LOG_DISPERSIONS

_DISPERSION_PRIOR_FREEDOM = 20.0

_MOST_VARIANCE_PRIOR_FREEDOM = 10.0
"""Features share much of their noise, so thousands of them say little more than this."""

_PRIOR_FREEDOM_FROM_BELOW = 100.0
"""A variance below the trend is shrunk this much harder, since too small a one is a false call."""

# The trend is smoothed by a Gaussian kernel in the quantiles of the features' means.
_NUM_KNOTS = 25
_BANDWIDTH = 0.05
_FEWEST_NEIGHBOURS = 20


def _trend(means: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each feature, the average of ``values``, features × columns, among similar means."""
    quantiles = stats.rankdata(means) / len(means)
    knots = np.linspace(0, 1, _NUM_KNOTS)
    bandwidth = max(_BANDWIDTH, _FEWEST_NEIGHBOURS / len(means))
    distances = (quantiles - knots[:, None]) / bandwidth
    weights = special.softmax(-(distances**2) / 2, 1)
    at_knots = weights @ values
    return np.column_stack([np.interp(quantiles, knots, column) for column in at_knots.T])


def shrunken_dispersions(profiles: np.ndarray, means: np.ndarray, freedom: int) -> np.ndarray:
    """The posterior mode of each feature's dispersion.

    ``profiles`` is features × `LOG_DISPERSIONS` of log likelihoods. A feature's log prior is the
    mean of its neighbours' profiles, scaled from their ``freedom`` to that of the prior.
    """
    profiles = profiles - profiles.max(1, keepdims=True)
    log_posteriors = profiles + _DISPERSION_PRIOR_FREEDOM / freedom * _trend(means, profiles)

    # The mode is the peak of a parabola through the best point of the grid and its two neighbours.
    best = log_posteriors.argmax(1).clip(1, len(LOG_DISPERSIONS) - 2)
    left, middle, right = np.take_along_axis(log_posteriors, best[:, None] + [-1, 0, 1], 1).T
    curvatures = np.minimum(left - 2 * middle + right, -1e-9)
    shifts = ((left - right) / (2 * curvatures)).clip(-1, 1)
    spacing = LOG_DISPERSIONS[1] - LOG_DISPERSIONS[0]
    return np.exp(LOG_DISPERSIONS[best] + shifts * spacing)


class Moderated(NamedTuple):
    """The variances' posterior estimates, and the degrees of freedom that their prior adds."""

    variances: np.ndarray
    prior_freedom: float


def _mean_log_variance(freedom: float) -> float:
    """The mean of the logarithm of a sample variance whose true value is 1."""
    return special.digamma(freedom / 2) - np.log(freedom / 2)


def _variance_of_log_variance(freedom: float) -> float:
    return special.polygamma(1, freedom / 2)


def moderated(variances: np.ndarray, means: np.ndarray, freedom: int) -> Moderated:
    """Shrink each feature's variance, which has ``freedom``, towards the trend."""
    least_variance = max(1e-3 * np.median(variances), 1e-3)
    log_variances = np.log(variances.clip(least_variance)) - _mean_log_variance(freedom)
    log_trend = _trend(means, log_variances[:, None])[:, 0]

    # The more the variances scatter round the trend beyond what sampling explains, the weaker the
    # prior is. Nor can it have more freedom than all the other features have together.
    excess_scatter = np.var(log_variances - log_trend) - _variance_of_log_variance(freedom)
    others_freedom = (len(variances) - 1) * freedom + 0.1
    most_freedom = min(_MOST_VARIANCE_PRIOR_FREEDOM, others_freedom)
    prior_freedom = most_freedom
    if excess_scatter > _variance_of_log_variance(most_freedom):
        prior_freedom = optimize.brentq(
            lambda trial: _variance_of_log_variance(trial) - excess_scatter, 1e-3, most_freedom
        )

    prior_variances = np.exp(log_trend + _mean_log_variance(prior_freedom))
    freedom_from_below = min(_PRIOR_FREEDOM_FROM_BELOW, others_freedom)
    prior_weights = np.where(variances < prior_variances, freedom_from_below, prior_freedom)
    shrunk = (prior_weights * prior_variances + freedom * variances) / (prior_weights + freedom)
    return Moderated(shrunk, prior_freedom)
