import itertools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import oracles
from support.statistical import assert_follows_cdf, assert_frequencies, assert_mean

from jaxcount.numerics import elementary, slice_sampling, special, splitmix, variates
from jaxcount.numerics.interpolation import interpolate
from jaxcount.numerics.quadrature import log_mean_rising
from jaxcount.numerics.slice_sampling import slice_step
from jaxcount.numerics.stirling import log_mean_rising_by_table, log_scaled_stirling, mean_rising

SEED = jnp.uint64(2016)
DRAWS = 400_000


def test_logarithms_agree_with_numpy_to_a_few_ulp():
    rng = np.random.default_rng(0)
    x = np.concatenate([np.exp(rng.uniform(-700, 700, 20_000)), rng.uniform(0.5, 2, 20_000)])
    assert_allclose(jax.jit(elementary.log)(x), np.log(x), rtol=1e-15)
    x = np.concatenate([x, -np.exp(rng.uniform(-700, 0, 20_000)), rng.uniform(-1, 1, 20_000)])
    assert_allclose(jax.jit(elementary.log1p)(x), np.log1p(x), rtol=1e-15)


def test_logarithm_at_the_edges():
    x = jnp.array([0.0, -1.0, np.inf, np.nan, 1.0])
    assert_array_equal(elementary.log(x), [-np.inf, np.nan, np.inf, np.nan, 0])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 3e-14), (np.float32, 1e-5)])
@pytest.mark.parametrize(
    ("function", "exact"),
    [(special.log_rising, mp.loggamma), (special.digamma_difference, mp.digamma)],
    ids=["log_rising", "digamma_difference"],
)
def test_differences_keep_their_relative_accuracy(function, exact, dtype, tolerance):
    xs = [1e-20, 1e-6, 0.3, 2.5, 3.99, 7.99, 8, 45, 1e6, 1e15]
    ns = [0, 1e-9, 0.02, 1, 3, 17.5, 1e5, 1e12]
    x, n = np.array(list(itertools.product(xs, ns)), dtype).T
    with mp.workdps(60):
        pairs = zip(x.tolist(), n.tolist(), strict=True)
        expected = [float(exact(mp.mpf(a) + b) - exact(a)) for a, b in pairs]
    result = function(x, n)
    assert result.dtype == dtype
    assert_allclose(result, expected, rtol=tolerance)


@pytest.mark.parametrize("n", [0, 1, 2, 64, 65, 66, 90, 200, 1500])
def test_every_stirling_number_in_a_row(n):
    scale = mp.factorial(max(n - 1, 0))
    expected = [float(mp.log(s / scale)) for s in [*oracles.stirling_row(n), 0]]
    tables = np.arange(1502.0)
    result = log_scaled_stirling(np.full_like(tables, n), tables)[: n + 2]
    assert_allclose(result, expected, rtol=1e-13, atol=1e-11)


def test_stirling_numbers_obey_their_recurrence_at_huge_n():
    n = 352_698.0
    tables = np.array([2.0, 3, 12, 300, 50_000, 352_000, 352_697])
    same = log_scaled_stirling(n, tables)
    fewer = log_scaled_stirling(n, tables - 1)
    expected = np.logaddexp(same, fewer - np.log(n))
    assert_allclose(log_scaled_stirling(n + 1, tables), expected, rtol=1e-13, atol=1e-11)


def test_quadrature_and_horner_agree_with_the_stirling_sum():
    grid = [1, 1.0001, 3, 45, 3000, 1e7], [1e-6, 0.01, 1, 3.5, 5, 6, 120, 1e5], [1, 2, 9, 64, 400]
    cases = list(itertools.product(*grid))
    expected = np.array(
        [
            mp.log(oracles.rising_integral(mp.mpf(a) - 1, d, [n]) * mp.mpf(d) ** a)
            - mp.loggamma(a)
            - mp.loggamma(n)
            for a, d, n in cases
        ],
        float,
    )
    shape, rate, n = jnp.array(cases).T
    assert_allclose(log_mean_rising(shape, rate, n - 1), expected, rtol=1e-13, atol=5e-10)
    small = n <= 64
    horner = log_mean_rising_by_table(shape[small], rate[small], n[small], 64)
    assert_allclose(horner, expected[small], rtol=1e-13, atol=1e-12)
    small = n <= 16
    horner = np.log(mean_rising(shape[small], rate[small], n[small], 16))
    assert_allclose(horner, expected[small], rtol=1e-13, atol=1e-12)


def test_interpolation_spans_panels_and_batches():
    x = np.random.default_rng(0).uniform(0, [[0.1], [5], [16]], (3, 500))
    assert_allclose(interpolate(jax.nn.softplus, jnp.asarray(x)), np.logaddexp(0, x), rtol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rate", [0.05, 9.99, 10, 37.3, 1e6, 1e8 + 0.5])
def test_poisson(rate, dtype):
    draws = variates.poisson(jax.random.key(0), jnp.full(DRAWS, rate, dtype))
    law = stats.poisson(float(dtype(rate)))
    edges = np.unique(law.ppf(np.linspace(0.0005, 0.9995, 60)))
    if rate > 2**24:
        edges = edges // 8 * 8 + 3.5  # float32 holds every eighth integer there
    observed = np.bincount(np.searchsorted(edges, draws), minlength=len(edges) + 1)
    assert_frequencies(observed, np.diff(law.cdf(edges), prepend=0, append=1), DRAWS)


def test_stream_uniforms_are_independent_within_and_between_streams():
    first, second = (np.array(splitmix.uniform(splitmix.branch(SEED, i), (DRAWS,))) for i in (0, 1))
    assert_follows_cdf(first, stats.uniform.cdf)
    for other in (np.roll(first, 1), np.roll(first, 1024), second):
        cells = np.bincount((first * 20).astype(int) * 20 + (other * 20).astype(int))
        assert_frequencies(cells, np.full(400, 1 / 400), DRAWS)


def test_stream_normals():
    draws = variates.normal(*splitmix.uniform(SEED, (2, DRAWS)))
    assert_follows_cdf(draws, stats.norm.cdf)
    assert_mean(draws**4, 3)


@pytest.mark.parametrize("shape", [0.001, 0.4, 1, 2.5, 300, 1e14])
@pytest.mark.parametrize(
    "draw",
    [jax.jit(splitmix.log_gammas), jax.jit(lambda seed, x: splitmix.log_gammas_in_jax(seed, 0, x))],
    ids=["loop", "jax"],
)
def test_stream_gammas(draw, shape):
    (draws,) = draw(SEED, np.full(DRAWS, float(shape)))
    if shape > 1e6:
        assert_follows_cdf(np.expm1(draws - np.log(shape)) * np.sqrt(shape), stats.norm.cdf)
    else:
        assert_follows_cdf(draws, stats.loggamma(shape).cdf)


@pytest.mark.usefixtures("float32")
def test_streams_refuse_float32():
    with pytest.raises(RuntimeError, match="enable_x64"):
        splitmix.seed_of(jax.random.key(0))


def test_slice_step_moves_and_leaves_its_target_invariant():
    start = jnp.asarray(stats.loggamma(0.7).rvs(DRAWS, random_state=0))
    moved = slice_step(SEED, lambda x: 0.7 * x - jnp.exp(x), start, width=4.0)
    assert (moved != start).all()
    assert_follows_cdf(moved, stats.loggamma(0.7).cdf)


def test_an_accelerators_slice_step_makes_the_same_move_or_runs_out_and_stays(monkeypatch):
    start = jnp.log(np.random.default_rng(0).gamma(0.7, size=20_000))

    def step(accelerated, width):
        monkeypatch.setattr(slice_sampling, "on_accelerator", lambda: accelerated)
        return slice_step(SEED, lambda x: 0.7 * x - jnp.exp(x), start, width=width)

    assert_allclose(step(True, 10.0), step(False, 10.0), atol=1e-9)
    moved = step(True, 1e7)
    has_stayed = moved == start
    assert 0.1 < has_stayed.mean() < 0.9
    assert_allclose(moved[~has_stayed], step(False, 1e7)[~has_stayed], atol=1e-7)
    assert_follows_cdf(moved, stats.loggamma(0.7).cdf)


def test_an_accelerators_gamma_draws_are_those_of_the_loop(monkeypatch):
    def draw(accelerated):
        monkeypatch.setattr(variates, "on_accelerator", lambda: accelerated)
        return splitmix.log_gammas_in_jax(jnp.uint64(SEED), 0, jnp.geomspace(0.01, 50, 5000))[0]

    assert_allclose(draw(True), draw(False), rtol=1e-12)
