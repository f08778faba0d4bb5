import numba
import numpy as np
import pytest
from scipy import stats
from support.miswriting import miswrite
from support.statistical import FALSE_ALARM, chi_square_p_value

from jaxcount.numerics.loops import binomials
from jaxcount.runtime.compiling import loop

SIZE = 100_000
# Either side of the change of method, with the ends of the chances, and far beyond 32 bits.
CASES = [(3, 0.5), (19, 0.5), (20, 0.5), (10**6, 9e-6), (1000, 0.0101), (700, 0.3), (10**12, 0.2)]


@loop
def fill(seed, trials, chances, queue, out):
    binomials.fill_binomials(seed, trials, chances, queue, out)


def p_values(fill):
    """All cases are drawn together, so that they share vectors and queues."""
    trials, chances = np.tile(np.transpose([*CASES, (0, 0.5), (9, 0)]), SIZE)
    out = np.empty(len(trials))
    fill(np.uint64(1), trials, chances, binomials.Queue.for_draws(len(out)), out)
    *by_case, no_trials, no_chance = out.reshape(SIZE, -1).T
    assert not no_trials.any()
    assert not no_chance.any()
    found = []
    for case, draws in zip(CASES, by_case, strict=True):
        exact = stats.binom(*case)
        ends = np.unique(exact.ppf(stats.norm.cdf(np.linspace(-3.7, 3.7, 60))))
        ends = ends[ends < case[0]]
        seen = np.bincount(np.searchsorted(ends, draws), minlength=len(ends) + 1)
        found.append(chi_square_p_value(seen, np.diff(exact.cdf(ends), prepend=0, append=1), SIZE))
    return np.array(found)


def test_binomial_draws_have_their_exact_probabilities():
    assert p_values(fill).min() > FALSE_ALARM


@pytest.mark.slow
def test_a_wrong_term_in_the_binomials_test_is_noticed(monkeypatch):
    miswrite(monkeypatch, fill, binomials._test, "(low + 1,", "(low + 2,")
    assert p_values(numba.jit(fill.py_func, **fill.targetoptions)).min() < FALSE_ALARM
