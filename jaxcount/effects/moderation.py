"""What features share: priors on their dispersions and on their residual variances.

Both priors follow a trend in the features' means, as in edgeR (Lund et al., 2012) and limma
(Smyth, 2004).
"""

import numpy as np
from scipy import optimize, special, stats

from jaxcount.effects.regressions import LOG_DISPERSIONS

_PRIOR_FREEDOM = 20.0
_MOST_FREEDOM = 10.0
"""Of the variances' prior. Features share much of their noise, so thousands say little more."""
_PULL_FROM_BELOW = 100.0
_NUM_KNOTS = 25
_BANDWIDTH = 0.05
_FEWEST_NEIGHBOURS = 20


def _trend(means: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each feature, the average of the values of those with a similar mean."""
    places = stats.rankdata(means) / len(means)
    knots = np.linspace(0, 1, _NUM_KNOTS)
    width = max(_BANDWIDTH, _FEWEST_NEIGHBOURS / len(means))
    weights = special.softmax(-(((places - knots[:, None]) / width) ** 2) / 2, 1)
    return np.column_stack([np.interp(places, knots, x) for x in (weights @ values).T])


def shrunken_dispersions(profiles: np.ndarray, means: np.ndarray, freedom: int) -> np.ndarray:
    """The mode of each r. Its prior is its neighbours' mean likelihood, worth 20 more rows."""
    profiles = profiles - profiles.max(1, keepdims=True)
    posteriors = profiles + _PRIOR_FREEDOM / freedom * _trend(means, profiles)
    best = posteriors.argmax(1).clip(1, len(LOG_DISPERSIONS) - 2)
    left, middle, right = np.take_along_axis(posteriors, best[:, None] + [-1, 0, 1], 1).T
    shift = (left - right) / (2 * np.minimum(left - 2 * middle + right, -1e-9))
    return np.exp(LOG_DISPERSIONS[best] + shift.clip(-1, 1) * np.diff(LOG_DISPERSIONS)[0])


def moderated(variances: np.ndarray, means: np.ndarray, freedom: int) -> tuple[np.ndarray, float]:
    """The variances' posterior estimates, and the degrees of freedom that their prior adds.

    A variance below the trend is shrunk the harder, since too small a one makes a false call.
    """

    def bias(freedom: float) -> float:
        return special.digamma(freedom / 2) - np.log(freedom / 2)

    logs = np.log(variances.clip(max(1e-3 * np.median(variances), 1e-3))) - bias(freedom)
    centres = _trend(means, logs[:, None])[:, 0]
    excess = np.var(logs - centres) - special.polygamma(1, freedom / 2)
    others = (len(logs) - 1) * freedom + 0.1
    most = added = min(_MOST_FREEDOM, others)
    if excess > special.polygamma(1, most / 2):
        added = optimize.brentq(lambda x: special.polygamma(1, x / 2) - excess, 1e-3, most)
    prior = np.exp(centres + bias(added))
    weights = np.where(variances < prior, min(_PULL_FROM_BELOW, others), added)
    return (weights * prior + freedom * variances) / (weights + freedom), added
