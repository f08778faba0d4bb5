"""Hill numbers and coverage at any effort, for many samples at once, with the jackknife's errors.

The estimators are those of Chao et al. (2014), Ecological Monographs 84, 45-67. Up to a sample's
size they are means over its subsamples. Beyond that, they go on towards an asymptotic estimate.
Each needs only a few sums over the features. Taking a unit out changes few terms of those sums, so
the whole jackknife costs as much as two more estimates.
"""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

from jaxcount.numerics.curves import log_binomial_on_host
from jaxcount.unseen.samples import Samples

ORDERS = (0, 1, 2)

_LARGEST_SUMMED_MEAN = 200.0
"""A subsample's count of a larger mean is never 0, and its moments give its term of entropy."""

_WINDOWS = (2, 4, 8, 16, 32, 64, 128, 256, 400)
_VALUES_AT_ONCE = 2**20

# A trapezoid rule in the logarithm of an exponential variable.
_STEP = 0.4
_NODES = np.exp(np.arange(3.8, -45, -_STEP))


def _subsampled(x: np.ndarray, n: np.ndarray, m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """P(k = 0) and E[k ln k], where k is how many of x units lie among m that are taken from n."""
    mean = x * m / n
    missed = np.zeros(len(x))
    safe_mean = mean.clip(1e-300)
    variance = mean * (1 - x / n) * (n - m) / (n - 1).clip(1)
    third = variance * (1 - 2 * x / n) * (n - 2 * m) / (n - 2).clip(1)
    is_large = mean > _LARGEST_SUMMED_MEAN
    relative = np.where(is_large, variance / safe_mean, 0)
    corrections = relative / 2 + (relative**2 / 4 - third / safe_mean / 6) / mean.clip(1)
    entropies = special.xlogy(mean, mean) + corrections

    # The other distributions are summed term by term, in windows that hold all of their mass.
    first = np.maximum(x + m - n, 0)
    last = np.minimum(np.minimum(x, m), mean + 10 * np.sqrt(mean) + 12)
    tiers = np.where(is_large, -1, np.searchsorted(_WINDOWS, last - first + 1))
    for tier, width in enumerate(_WINDOWS):
        members = np.flatnonzero(tiers == tier)
        for start in range(0, len(members), _VALUES_AT_ONCE // width):
            part = members[start : start + _VALUES_AT_ONCE // width, None]
            k = first[part] + np.arange(width)
            # Ratios of neighbouring terms keep the digits that log-gamma functions of n would lose.
            earlier = k[:, :-1]
            ratios = (x[part] - earlier).clip(0) * (m[part] - earlier).clip(0)
            ratios /= (earlier + 1) * (n[part] - x[part] - m[part] + earlier + 1)
            with np.errstate(divide="ignore"):
                log_terms = np.cumulative_sum(np.log(ratios), axis=1, include_initial=True)
            probabilities = special.softmax(log_terms, 1)
            missed[part[:, 0]] = np.where(k[:, 0] == 0, probabilities[:, 0], 0)
            entropies[part[:, 0]] = (probabilities * special.xlogy(k, k)).sum(1)
    return missed, entropies


def _shortfall(x: np.ndarray) -> np.ndarray:
    """1 − (x − 1) ln[x/(x − 1)], which says how much the entropy gained from the last unit."""
    return 1 - (x - 1) * np.log1p(1 / (x - 1).clip(1))


class _Sums(NamedTuple):
    """Sums over each sample's features, of terms in x, the times that a feature was seen.

    The last three are for a subsample.
    """

    features: np.ndarray
    once: np.ndarray
    twice: np.ndarray
    total: np.ndarray
    pairs: np.ndarray
    x_log_x: np.ndarray
    x_digamma: np.ndarray
    shortfall: np.ndarray
    missed: np.ndarray
    x_missed: np.ndarray
    k_log_k: np.ndarray


def _terms(x: np.ndarray, n: np.ndarray, m: np.ndarray) -> np.ndarray:
    """The terms of `_Sums`, along a first axis. A feature with x = 0 adds nothing."""
    x = np.minimum(x, n)
    is_seen = x > 0
    missed = np.zeros(len(x))
    k_log_k = special.xlogy(x, x)
    x_log_x = k_log_k.copy()
    is_rarefied = is_seen & (m < n)
    missed[is_rarefied], k_log_k[is_rarefied] = _subsampled(*(v[is_rarefied] for v in (x, n, m)))
    of_whole = is_seen, x == 1, x == 2, x, x * (x - 1), x_log_x, x * special.digamma(x.clip(1))
    return np.array([*of_whole, x * _shortfall(x), missed, x * missed, k_log_k])


def chao_unseen(once: np.ndarray, twice: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Chao's lower bound on the unseen features, from those that were seen once and twice."""
    pairs = np.where(twice > 0, once**2 / np.maximum(twice, 1), once * (once - 1))
    return pairs / 2 * (1 - 1 / np.maximum(size, 1))


def _log_stays_unseen(sums: _Sums, n: np.ndarray) -> np.ndarray:
    """The log of the probability that one more unit misses an unseen feature."""
    unseen = chao_unseen(sums.once, sums.twice, n)
    return np.where(unseen > 0, -np.log1p(sums.once / (n * unseen).clip(1e-300)), -np.inf)


def _further(n: np.ndarray, m: np.ndarray) -> np.ndarray:
    """The units beyond the sample. Where there are none, any positive number keeps terms finite."""
    return np.where(m > n, m - n, 1)


def _coverage(sums: _Sums, n: np.ndarray, m: np.ndarray) -> np.ndarray:
    within = sums.x_missed * n / (n - m).clip(1)
    beyond = sums.once * np.exp(_log_stays_unseen(sums, n) * (m - n + 1).clip(1))
    return 1 - np.where(m < n, within, beyond) / sums.total.clip(1)


def _richness(sums: _Sums, n: np.ndarray, m: np.ndarray) -> np.ndarray:
    found = -np.expm1(_log_stays_unseen(sums, n) * _further(n, m))
    new = np.where(m > n, chao_unseen(sums.once, sums.twice, n) * found, 0)
    return sums.features - sums.missed + new


def _asymptotic_entropy(sums: _Sums, n: np.ndarray) -> np.ndarray:
    """That of Chao, Wang and Jost (2013), Methods in Ecology and Evolution 4, 1091-1100."""
    odds = np.where(sums.twice > 0, sums.once / sums.twice.clip(1), (sums.once - 1).clip(0))
    odds *= (n - 1) / 2
    # With B = odds/(1 + odds), this is the integral that equals Σ Bʳ/(n − 1 + r) over r ≥ 1.
    tail = np.zeros(len(n))
    for node in _NODES:
        tail += _STEP * node * np.exp(-node) * odds / (n * (1 - odds * np.expm1(-node / n)))
    total = sums.total.clip(1)
    return special.digamma(n) + (sums.once * tail - sums.x_digamma) / total + np.log(total / n)


def _exp_entropy(sums: _Sums, n: np.ndarray, m: np.ndarray) -> np.ndarray:
    total = sums.total.clip(1)
    taken = total * np.minimum(m, n) / n
    within = taken * np.exp(-sums.k_log_k / taken)
    if (m <= n).all():
        return within
    # Each further unit closes the same share of the gap to the asymptote as the last one did.
    gap = (np.exp(_asymptotic_entropy(sums, n)) - within).clip(0)
    gain = (sums.shortfall / total - _shortfall(n)) / (n - 1).clip(1)
    last_step = (-within * np.expm1(-gain)).clip(1e-300)
    closed = -np.expm1(-np.log1p(last_step / gap.clip(1e-8)) * _further(n, m))
    return within + np.where(m > n, gap * closed, 0)


def _inverse_simpson(sums: _Sums, n: np.ndarray, m: np.ndarray) -> np.ndarray:
    total = sums.total.clip(1)
    of_pairs = sums.pairs / total**2 * n / (n - 1).clip(1)
    with np.errstate(divide="ignore"):  # With no feature seen twice, the asymptote is infinite.
        return 1 / (n / (total * m) + (1 - 1 / m) * of_pairs)


def _values(sums: _Sums, n: np.ndarray, m: np.ndarray, orders: tuple[int, ...]) -> np.ndarray:
    """The coverage, and then the Hill number of each order, along a first axis."""
    estimators = _richness, _exp_entropy, _inverse_simpson
    return np.array([_coverage(sums, n, m), *(estimators[order](sums, n, m) for order in orders)])


def _sums_at(samples: Samples, efforts: np.ndarray) -> _Sums:
    """An effort within its sample's size must be a whole number."""
    terms = _terms(samples.times_seen, samples.sizes[samples.owners], efforts[samples.owners])
    return _Sums(*map(samples.total, terms))


def estimates(samples: Samples, efforts: np.ndarray, orders: tuple[int, ...]) -> np.ndarray:
    """The coverage and the Hill numbers, as (1 + orders) × samples.

    ``efforts`` has a number of units for each sample, from 1 to infinity. The estimates between two
    subsamples of whole sizes lie on a straight line.
    """
    sizes = samples.sizes.clip(1)
    fractions = np.where(efforts < sizes, np.modf(efforts)[0], 0)
    below = efforts - fractions
    values = _values(_sums_at(samples, below), sizes, below, orders)
    if fractions.any():
        above = _values(_sums_at(samples, below + 1), sizes, below + 1, orders)
        values += fractions * (above - values)
    if not samples.of_presences:
        values[1:] = values[1:].clip(1)  # Rounding could leave a lone feature just under that.
    return values


def efforts_for(samples: Samples, coverage: float) -> np.ndarray:
    """The effort at which each sample reaches this coverage, and at least 1."""

    def coverages(efforts: np.ndarray) -> np.ndarray:
        return estimates(samples, efforts, ())[0]

    # Beyond the sample, the unseen share falls by one factor with each unit.
    sizes = samples.sizes.clip(1)
    unseen = (1 - coverages(sizes)).clip(1 - coverage)
    further = np.log((1 - coverage) / unseen) / _log_stays_unseen(_sums_at(samples, sizes), sizes)

    # Within it, the search needs only the probabilities of a miss, which have a quick closed form.
    x = samples.times_seen
    others = sizes[samples.owners] - x
    log_choices = log_binomial_on_host(x - 1, others)
    most_unseen = (1 - coverage) * samples.total(x)
    low = np.ones(len(sizes))
    high = sizes
    while (high - low > 1).any():
        middle = np.floor((low + high) / 2)
        left = others - middle[samples.owners]
        missed = np.exp(log_binomial_on_host(x - 1, left.clip(0)) - log_choices) * (left >= 0)
        is_short = samples.total(x * missed) > most_unseen
        low = np.where(is_short, middle, low)
        high = np.where(is_short, high, middle)
    at_low = coverages(low)
    fractions = (coverage - at_low) / (coverages(high) - at_low).clip(1e-300)
    return low + (high - low) * fractions.clip(0, 1) + further


def _jackknife(samples: Samples, efforts: np.ndarray, orders: tuple[int, ...]) -> np.ndarray:
    """`estimates` after each removal, at the nearest whole efforts."""
    efforts = efforts.round()
    sizes = (samples.sizes - 1).clip(1)
    of_classes = sizes[samples.owners], efforts[samples.owners]
    before = _terms(samples.times_seen, *of_classes)
    changes = samples.removals @ (_terms(samples.times_seen - 1, *of_classes) - before).T
    owners = samples.removal_owners
    sums = np.array([samples.total(term)[owners] for term in before]) + changes.T
    return _values(_Sums(*sums), sizes[owners], efforts[owners], orders)


def log_errors(
    samples: Samples, efforts: np.ndarray, orders: tuple[int, ...], *, at_coverage: bool = False
) -> np.ndarray:
    """Orders × samples: the standard error of each Hill number's logarithm.

    With ``at_coverage``, each effort was chosen for its coverage, and so is uncertain too.
    """
    coverages, *values = _jackknife(samples, efforts, orders)
    largest = (samples.total(samples.times_seen) ** 2)[samples.removal_owners]
    log_values = np.log(np.clip(values, 1, largest.clip(1)))
    if at_coverage:
        # A removal that raises the coverage lowers the effort, and the estimate moves with that.
        low, high = (
            estimates(samples, x, orders) for x in ((0.9 * efforts).clip(1), 1.1 * efforts)
        )
        slopes = np.log(high[1:].clip(1) / low[1:].clip(1)) / (high[0] - low[0]).clip(1e-12)
        log_values -= slopes[:, samples.removal_owners] * coverages
    variances = np.array([samples.spread(x) for x in log_values]) * (1 - 1 / samples.sizes.clip(1))

    # If all features are seen equally often, no removal differs from another. Sampling would still
    # have made them uneven, or have missed one.
    total = samples.total(samples.times_seen).clip(1)
    least = (samples.num_features / 2 + np.log1p(total) ** 2) / total**2
    return np.sqrt(np.maximum(variances, np.outer(np.sign(orders), least)))


def critical_values(samples: Samples, level: float) -> np.ndarray:
    """The standard errors from each estimate to the ends of its interval."""
    return stats.t.isf((1 - level) / 2, (samples.sizes - 1).clip(1))


def unseen_bounds(samples: Samples, level: float) -> tuple[np.ndarray, np.ndarray]:
    """An interval for Chao's bound. Its lower end is one for the unseen features of any community.

    The bound is reached only if all rare features are equally common.
    """
    once = samples.seen(1)
    twice = samples.seen(2)
    overdispersion = samples.overdispersion
    unseen = once * (once - 1) / (2 * (twice + 1)) * (1 - 1 / samples.effective_sizes)
    variance = 4 / once.clip(1) + 1 / (twice + 1) + 1 / unseen.clip(1)
    factor = np.exp(stats.norm.isf((1 - level) / 2) * np.sqrt(overdispersion * variance))
    return np.floor(unseen / factor), np.ceil(unseen * factor)


def coverage_bounds(samples: Samples, level: float) -> tuple[np.ndarray, np.ndarray]:
    """An interval for the coverage of each sample as it is, in any community.

    In units of about 1/total, the unseen share has the mean f₁ and the variance f₁ + 2f₂.
    It is given a gamma distribution, with one more feature seen once for its upper end.
    """
    tail = (1 - level) / 2
    once = samples.seen(1)
    coverage = estimates(samples, samples.sizes.clip(1), ())[0]
    # Each feature seen once stands for an unseen share. That of Good and Turing is the most that it
    # can be, and that of the estimate is the least. They differ much only for a few rows.
    most = 1 / samples.total(samples.times_seen).clip(1)
    least = np.where(once > 1, (1 - coverage) / once.clip(1), most)
    ends = []
    for mean, probability, unit in (once + 1, 1 - tail, most), (once, tail, least):
        scale = samples.overdispersion * (1 + 2 * samples.seen(2) / mean.clip(1))
        unseen = np.where(mean > 0, stats.gamma.ppf(probability, mean.clip(1) / scale) * scale, 0)
        ends.append((1 - unit * unseen).clip(0))
    return np.minimum(ends[0], coverage), np.maximum(ends[1], coverage)
