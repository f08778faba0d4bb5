"""The arithmetic under the compiled loops."""

import errno
import io
import itertools
from typing import NamedTuple

import mpmath as mp
import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support.statistical import assert_follows_cdf

from jaxcount.classification.loops import refinement_sums
from jaxcount.numerics import splitmix
from jaxcount.numerics.loops import draws, special_functions
from jaxcount.runtime import compiling
from jaxcount.runtime.compiling import helper
from jaxcount.runtime.vectors import WIDTH, load, store


def evaluated(function, x, y):
    """2 × points: the function of floats, and of vectors."""

    @numba.njit
    def fill(x, y, out):
        for i in range(len(x)):
            out[0, i] = function(x[i], y[i])
        for i in range(0, len(x), WIDTH):
            store(out[1], i, function(load(x, i), load(y, i)))

    padded = -(-len(x) // WIDTH) * WIDTH
    fill(*(np.resize(np.float64(z), padded) for z in (x, y)), out := np.empty((2, padded)))
    return out[:, : len(x)]


def of_one(function, x):
    return evaluated(helper(lambda x, _: function(x)), x, x)


RNG = np.random.default_rng(0)
POSITIVE = np.concatenate([np.exp(RNG.uniform(-700, 700, 4000)), RNG.uniform(0.5, 2, 4000)])
REAL = np.concatenate([RNG.uniform(-700, 700, 4000), RNG.normal(size=4000)])
EDGES = [0, -1, np.inf, np.nan]


@pytest.mark.parametrize(
    ("function", "exact", "x"),
    [
        (special_functions.log, np.log, [*POSITIVE, *EDGES]),
        (special_functions.log1p, np.log1p, [*POSITIVE, *-POSITIVE[POSITIVE < 1], *EDGES]),
        (special_functions.exp, np.exp, [*REAL, *EDGES, -np.inf, -800, 800]),
        (special_functions.softplus, lambda x: np.logaddexp(0, x), [*REAL, -800, 800]),
    ],
    ids=["log", "log1p", "exp", "softplus"],
)
def test_elementary_functions_agree_with_numpy_to_a_few_ulp(function, exact, x):
    with np.errstate(all="ignore"):
        assert_allclose(of_one(function, x), [exact(x)] * 2, rtol=2e-15)


XS = [1e-20, 1e-6, 0.3, 2.5, 3.99, 7.99, 8, 45, 1e6, 1e15]


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (special_functions.log_rising, mp.loggamma),
        (special_functions.digamma_difference, mp.digamma),
    ],
    ids=["log_rising", "digamma_difference"],
)
def test_differences_keep_their_relative_accuracy(function, exact):
    pairs = list(itertools.product(XS, [0, 1e-9, 0.02, 1, 3, 17.5, 1e5, 1e12]))
    with mp.workdps(60):
        expected = [float(exact(mp.mpf(x) + n) - exact(x)) for x, n in pairs]
    assert_allclose(evaluated(function, *np.transpose(pairs)), [expected] * 2, rtol=3e-14)


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (special_functions.log_gamma_peak, lambda x: x * mp.log(x) - x - mp.loggamma(x)),
        (helper(lambda x: special_functions.digamma_derivatives(x)[0]), lambda x: mp.psi(1, x)),
        (helper(lambda x: special_functions.digamma_derivatives(x)[1]), lambda x: mp.psi(2, x)),
        (helper(lambda x: special_functions.exp_remainder(-x)), lambda x: mp.expm1(-x) + x),
    ],
    ids=["log_gamma_peak", "trigamma", "tetragamma", "exp_remainder"],
)
def test_other_special_functions(function, exact):
    with mp.workdps(60):
        expected = [float(exact(mp.mpf(x))) for x in XS]
    assert_allclose(of_one(function, XS), [expected] * 2, rtol=1e-12)


def test_loops_read_the_same_streams_as_jax():
    read = numba.njit(lambda seed, index, place: draws.uniform(draws.branch(seed, index), place))
    seed = np.uint64(2**63 + 5)
    places = np.array([0, 1, 2**40 + 3])
    expected = splitmix.uniform_at(splitmix.branch(seed, 7), places)
    assert_array_equal([read(seed, 7, place) for place in places], expected)


class LogGamma(NamedTuple):
    shape: float


@draws.log_density.register
def _(target: LogGamma, x):
    return target.shape * x - special_functions.exp(x)


def test_slice_step_moves_and_leaves_its_target_invariant():
    @numba.njit
    def step(start):
        seeds = [draws.branch(np.uint64(0), i) for i in range(len(start))]
        return [draws.slice_step(seeds[i], LogGamma(0.7), x, 4.0) for i, x in enumerate(start)]

    start = stats.loggamma(0.7).rvs(400_000, random_state=0)
    moved = step(start)
    assert (moved != start).all()
    assert_follows_cdf(moved, stats.loggamma(0.7).cdf)


@pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="`make test` sets NUMBA_BOUNDSCHECK")
def test_bounds_are_checked_in_loops_vectors_and_helpers():
    edges = np.uint32([0, 2])
    out = np.empty((1, WIDTH))
    for num_weights, num_values in (1, 2), (2, 1):
        with pytest.raises(IndexError):
            refinement_sums.sum_rows(edges, np.ones(num_weights), np.ones((num_values, WIDTH)), out)
    with pytest.raises(IndexError):
        numba.njit(lambda *x: draws.fill_log_gammas(*x))(np.uint64(0), 0, np.ones(2), np.empty(1))


def doubled(x):
    return 2 * x


def doubled_from_disk(x):
    """Whether a new process would find the loop on disk. It must give the right value anyway."""
    compiled = compiling.loop(doubled)
    assert compiled(x) == 2 * x
    return bool(compiled.stats.cache_hits)


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "usual"))
    for name in "HOME", "XDG_CACHE_HOME":
        monkeypatch.setenv(name, str(tmp_path / "home"))
    return tmp_path / "usual"


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: b"",
        lambda entry: entry[:40],
        lambda entry: entry[:500] + bytes(2000) + entry[2500:],
    ],
    ids=["emptied", "cut short", "zeroed"],
)
def test_a_damaged_cache_entry_is_compiled_again(cache_folder, damage):
    assert not doubled_from_disk(4)
    (entry,) = cache_folder.rglob("*.nbc")
    entry.write_bytes(damage(entry.read_bytes()))
    assert [doubled_from_disk(4), doubled_from_disk(4)] == [False, True]


def test_an_entry_under_the_name_of_another_is_not_loaded(cache_folder):
    assert [doubled_from_disk(4), doubled_from_disk(0.25)] == [False, False]
    first, second = cache_folder.rglob("*.nbc")
    second.write_bytes(first.read_bytes())
    assert sorted([doubled_from_disk(4), doubled_from_disk(0.25)]) == [False, True]


def test_a_cache_write_that_fails_costs_only_a_compilation(cache_folder):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        while_limited = doubled_from_disk(4)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [while_limited, doubled_from_disk(4), doubled_from_disk(4)] == [False, False, True]


def test_a_read_only_cache_is_used_and_new_entries_go_elsewhere(cache_folder, monkeypatch):
    assert not doubled_from_disk(4)
    real_open = io.open

    # Permissions would not stop a superuser.
    def read_only_open(path, mode="r", *arguments, **options):
        if mode != "rb" and str(path).startswith(str(cache_folder)):
            raise OSError(errno.EROFS, "Read-only file system")
        return real_open(path, mode, *arguments, **options)

    monkeypatch.setattr(io, "open", read_only_open)
    assert [doubled_from_disk(x) for x in (4, 0.25, 0.25)] == [True, False, True]
    assert len(list(cache_folder.rglob("*.nbc"))) == 1
