"""Tests of random output, each with the same false-alarm rate.

The suite makes about 1,000 such comparisons, so a new random stream fails it by chance about once
in 1,000 runs.
"""

import numpy as np
from numpyro.diagnostics import effective_sample_size
from scipy import stats

FALSE_ALARM = 1e-6
Z_LIMIT = stats.norm.isf(FALSE_ALARM / 2)
WIDE_MISS = FALSE_ALARM**3
"""A planted error must miss by so much that it would fail under any random stream."""
WIDE_Z = stats.norm.isf(WIDE_MISS / 2)
MIN_EXPECTED = 20


def chi_square_p_value(observed, probabilities, total):
    """Cells with a small expectation join the mass that the cells leave out."""
    observed = np.asarray(observed)
    expected = total * np.asarray(probabilities)
    large = expected >= MIN_EXPECTED
    assert large.sum() >= 2, "too few draws to test anything"
    observed = np.append(observed[large], total - observed[large].sum())
    expected = np.append(expected[large], total - expected[large].sum())
    assert expected[-1] > -1e-4 * total, "the probabilities add up to more than 1"
    if expected[-1] < MIN_EXPECTED:
        observed[-2] += observed[-1]
        expected[-2] += expected[-1]
        observed = observed[:-1]
        expected = expected[:-1]
    return stats.chi2.sf(((observed - expected) ** 2 / expected).sum(), len(expected) - 1)


def assert_frequencies(observed, probabilities, total):
    assert chi_square_p_value(observed, probabilities, total) > FALSE_ALARM


def assert_follows_cdf(draws, cdf):
    assert stats.kstest(np.asarray(draws), cdf).pvalue > FALSE_ALARM


def assert_mean(draws, expected):
    draws = np.asarray(draws, float)
    error = draws.std(0) / np.sqrt(len(draws))
    assert (np.abs(draws.mean(0) - expected) <= Z_LIMIT * error).all()


def chain_z_scores(chains, expected):
    """For (chain, draw, ...) draws: how many standard errors the mean is from its target."""
    chains = np.asarray(chains, float)
    size = np.minimum(effective_sample_size(chains), chains.shape[0] * chains.shape[1])
    return np.abs(chains.mean((0, 1)) - expected) / chains.std((0, 1)) * np.sqrt(size)
