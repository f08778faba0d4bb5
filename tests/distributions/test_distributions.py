import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special
from support import oracles
from support.statistical import assert_follows_cdf, assert_frequencies, assert_mean

from jaxcount import distributions as laws

KEY = jax.random.key(0)
DRAWS = 100_000

REFERENCE_LAWS = {
    "logarithmic(n, p)": laws.Logarithmic,
    "sum_logarithmic(n, l, p)": laws.SumLogarithmic,
    "crt(l, n, r)": laws.ChineseRestaurantTable,
    "digamma(n, r, c)": laws.Digamma,
    "bnb(n, r, a, b)": laws.BetaNegativeBinomial,
    "gnb(n, a, b, p)": laws.GammaNegativeBinomial,
    "loglog(n, b, p)": laws.LogLogarithmic,
}

# Each case is (value, *parameters).
EXACT = {
    laws.NegativeBinomial: (
        oracles.negative_binomial,
        [(3, 1.5, 0.4), (0, 1e-8, 0.5), (7, 1e9, 1e-8), (352_698, 0.01, 0.99999)],
    ),
    laws.Logarithmic: (oracles.logarithmic, [(3, 0.4), (1, 1e-30), (10**9, 1 - 1e-10)]),
    laws.SumLogarithmic: (
        oracles.sum_logarithmic,
        [(7, 3, 0.4), (0, 0, 0.4), (900, 900, 1e-9), (900, 1, 0.999), (900, 450, 0.7)],
    ),
    laws.ChineseRestaurantTable: (
        oracles.restaurant_tables,
        [(3, 9, 1.2), (0, 0, 2.0), (899, 900, 1e8), (2, 900, 1e-9), (300, 900, 150.0)],
    ),
    laws.PoissonLogarithmic: (
        oracles.poisson_logarithmic,
        [((6, 2), 1.5, 0.6), ((0, 0), 1e-6, 0.2), ((900, 14), 2.0, 0.999)],
    ),
    laws.Digamma: (
        oracles.digamma,
        [(4, 1.5, 2.5), (10**9, 3.0, 0.01), (1, 1e-12, 1e-3), (50, 1e7, 1e6)],
    ),
    laws.BetaNegativeBinomial: (
        oracles.beta_negative_binomial,
        [(4, 1.5, 2.0, 6.0), (352_698, 0.1, 2e6, 30.0), (5, 1e8, 1e-6, 1e8), (0, 1e-9, 1e-9, 1e-9)],
    ),
    laws.GammaNegativeBinomial: (
        oracles.gamma_negative_binomial,
        [
            (4, 1.5, 2.0, 0.6),
            (0, 1e-4, 1e5, 0.5),
            (1, 1e-9, 1e-4, 1e-6),
            (30, 1e7, 1e6, 0.7),
            (352_698, 600.0, 14_000.0, 0.99999),
            (352_698, 1.0, 0.5, 0.99999),
            (352_698, 2.0, 1e-5, 0.5),
        ],
    ),
    laws.LogLogarithmic: (
        oracles.log_logarithmic,
        [(4, 1.5, 0.6), (2, 1e8, 1e-8), (400, 1e-6, 0.01), (352_698, 2.0, 0.99999)],
    ),
    laws.LogBeta: (
        oracles.log_beta,
        [
            (1.3, 2.0, 1.5),
            (1e-9, 0.001, 3.0),
            (4.0, 0.001, 3.0),
            (300.0, 0.5, 0.05),
            (0.2, 60.0, 400.0),
            (40.0, 30.0, 1.2),
            (0.01, 5.0, 1.0),
        ],
    ),
}

LIGHT_TAILED = [
    (laws.NegativeBinomial, (0.7, 0.8)),
    (laws.NegativeBinomial, (400.0, 0.3)),
    (laws.Logarithmic, (0.9,)),
    (laws.Logarithmic, (0.02,)),
    (laws.SumLogarithmic, (4, 0.7)),
    (laws.SumLogarithmic, (150, 0.4)),
    (laws.ChineseRestaurantTable, (12, 1.7)),
    (laws.ChineseRestaurantTable, (352_698, 3.0)),
    (laws.ChineseRestaurantTable, (300, 5000.0)),
    (laws.Digamma, (2.0, 9.0)),
    (laws.Digamma, (150.0, 12.0)),
    (laws.BetaNegativeBinomial, (2.0, 3.0, 11.0)),
    (laws.GammaNegativeBinomial, (0.4, 1.5, 0.8)),
    (laws.GammaNegativeBinomial, (45.0, 3.0, 0.6)),
    (laws.LogLogarithmic, (0.3, 0.7)),
]
HEAVY_TAILED = [
    (laws.Digamma, (0.02, 0.8)),
    (laws.Digamma, (5.0, 0.9)),
    (laws.BetaNegativeBinomial, (0.3, 0.5, 0.9)),
]


def name(value):
    return getattr(value, "__name__", None) or str(value)


def pmf(law, size=4096):
    values = np.arange(size)
    law._validate_args = False
    return values, np.exp(law.log_prob(values))


def reference(signature):
    cases = oracles.REFERENCE[signature]
    value, *parameters = np.array([case["args"] for case in cases]).T
    result = REFERENCE_LAWS[signature](*parameters).log_prob(value)
    return result, [case["log_prob"] for case in cases]


@pytest.mark.slow
@pytest.mark.parametrize("signature", REFERENCE_LAWS)
def test_reference_values(signature):
    assert_allclose(*reference(signature), rtol=0, atol=1e-8)


@pytest.mark.usefixtures("float32")
@pytest.mark.parametrize("signature", REFERENCE_LAWS)
def test_reference_values_in_float32(signature):
    result, expected = reference(signature)
    assert result.dtype == np.float32
    assert_allclose(result, expected, rtol=1e-3)


@pytest.mark.parametrize("law", EXACT, ids=name)
def test_density_agrees_with_mpmath(law):
    oracle, cases = EXACT[law]
    value, *parameters = (np.array(column) for column in zip(*cases, strict=True))
    expected = [float(mp.log(oracle(*case))) for case in cases]
    assert_allclose(law(*parameters).log_prob(value), expected, rtol=1e-13, atol=5e-9)


@pytest.mark.slow
@pytest.mark.parametrize("law", EXACT, ids=name)
def test_gradients_match_finite_differences(law):
    value, *parameters = EXACT[law][1][0]
    whole = [p for p in parameters if isinstance(p, int)]
    real = [p for p in parameters if isinstance(p, float)]
    function = jax.jit(lambda *real: law(*whole, *real).log_prob(np.array(value)))
    check_grads(function, real, order=1, eps=1e-5, rtol=1e-6, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("law", EXACT, ids=name)
def test_gradients_are_finite_at_extremes(law):
    value, *parameters = (np.array(x, float) for x in zip(*EXACT[law][1], strict=True))
    gradients = jax.jit(jax.grad(lambda p: law(*p).log_prob(value).sum()))(parameters)
    assert np.isfinite(gradients).all()


@pytest.mark.parametrize(("law", "parameters"), LIGHT_TAILED, ids=name)
def test_pmf_sums_to_one_and_gives_the_moments(law, parameters):
    law = law(*parameters)
    values, probabilities = pmf(law)
    mean = values @ probabilities
    assert_allclose(probabilities.sum(), 1, rtol=1e-9)
    assert_allclose(law.mean, mean, rtol=1e-8)
    assert_allclose(law.variance, (values - mean) ** 2 @ probabilities, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("law", "parameters"), LIGHT_TAILED + HEAVY_TAILED, ids=name)
def test_draws_follow_the_pmf(law, parameters):
    law = law(*parameters)
    draws = np.array(law.sample(KEY, (DRAWS,)))
    assert law.support(draws).all()
    assert_frequencies(np.bincount(draws[draws < 4096], minlength=4096), pmf(law)[1], DRAWS)


@pytest.mark.slow
@pytest.mark.parametrize(("law", "parameters"), dict(LIGHT_TAILED).items(), ids=name)
def test_float32_draws_follow_the_pmf(law, parameters):
    with jax.enable_x64(False):
        draws = np.array(law(*parameters).sample(KEY, (DRAWS,)))
    assert draws.dtype == np.int32
    assert_frequencies(np.bincount(draws, minlength=4096), pmf(law(*parameters))[1], DRAWS)


def test_long_sums_of_a_small_batch():
    law = laws.SumLogarithmic(np.array([0, 3, 2500]), 0.5)
    draws = jax.vmap(law.sample)(jax.random.split(KEY, 2000))
    assert_mean(draws, law.mean)


@pytest.mark.slow
def test_poisson_logarithmic():
    law = laws.PoissonLogarithmic(1.5, 0.6)
    pairs = np.indices((80, 80)).reshape(2, -1).T
    probabilities = np.exp(law.log_prob(pairs))
    assert_allclose(probabilities.sum(), 1, rtol=1e-12)
    assert_allclose(law.mean, probabilities @ pairs)
    assert_allclose(law.variance, probabilities @ (pairs - law.mean) ** 2)
    cells = np.bincount(law.sample(KEY, (DRAWS,)) @ np.array([80, 1]), minlength=6400)
    assert_frequencies(cells, probabilities, DRAWS)


@pytest.mark.parametrize(("mass", "b"), [(2.0, 1.5), (0.6, 0.2), (30.0, 0.7), (3000.0, 12_000.0)])
def test_log_beta(mass, b):
    law = laws.LogBeta(mass, b)
    draws = np.array(law.sample(KEY, (DRAWS,)))
    spread = np.log(draws.max() / draws.min())
    u = np.linspace(np.log(draws.min()) - spread, np.log(draws.max()) + min(spread, 2), 8001)
    density = np.exp(law.log_prob(np.exp(u)) + u)
    moments = [integrate.trapezoid(density * np.exp(power * u), u) for power in range(3)]
    assert_allclose(moments, [1, law.mean, law.variance + law.mean**2], rtol=1e-7)
    cdf = integrate.cumulative_trapezoid(density, u, initial=0)
    assert_follows_cdf(np.log(draws), lambda x: np.interp(x, u, cdf))
    s = 1 / float(law.mean)
    assert_mean(np.exp(-s * draws), np.exp(-mass * (special.digamma(b + s) - special.digamma(b))))


def test_moments_that_would_cancel():
    assert_allclose(laws.Logarithmic(1e-12).variance, 5e-13, rtol=1e-9)
    assert_allclose(laws.ChineseRestaurantTable(10, 1e14).variance, 45e-14, rtol=1e-9)


def test_moments_that_do_not_exist_are_infinite():
    for law in laws.Digamma(1.0, [1.0, 2.0]), laws.BetaNegativeBinomial(1.0, 1.0, [1.0, 2.0]):
        assert_array_equal(np.isinf(law.mean), [True, False])
        assert np.isinf(law.variance).all()


@pytest.mark.slow
def test_batches_broadcast_and_keep_the_callers_dtype():
    law = laws.GammaNegativeBinomial(np.ones((3, 1), np.float32), [1, 2], logits=0.3)
    assert law.batch_shape == law.mean.shape == (3, 2)
    assert law.sample(KEY, (4,)).shape == (4, 3, 2)
    result = jax.jit(lambda law: law.log_prob(jnp.arange(4).reshape(4, 1, 1)))(law)
    assert (result.shape, result.dtype) == ((4, 3, 2), np.float32)
    assert laws.Digamma(np.float32(1), 2.0).log_prob(3).dtype == np.float32
    assert laws.NegativeBinomial(np.float32(1), 0.5).log_prob(3).dtype == np.float32


def test_values_outside_the_support():
    law = laws.Logarithmic(0.5, validate_args=True)
    with pytest.warns(UserWarning, match="Out-of-support"):
        assert np.isneginf(law.log_prob([0, -1, 1.5, np.nan, np.inf])).all()
    assert np.isneginf(laws.SumLogarithmic(0, 0.5).log_prob(3))
    assert np.isneginf(laws.PoissonLogarithmic(1.0, 0.5).log_prob([[2, 3], [2, 0]])).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: laws.Logarithmic([0.5, 1.0]), r"probs\[1\] is 1.0, but must be strictly between"),
        (lambda: laws.Logarithmic(0.5, logits=0.0), "either probs or logits"),
        (lambda: laws.Digamma(np.inf, 1.0), "dispersion is inf"),
        (lambda: laws.Digamma(1.0, [[1.0, np.nan]]), r"concentration\[0, 1\] is nan"),
        (lambda: laws.ChineseRestaurantTable(2.5, 1.0), "num_customers is 2.5"),
        (lambda: laws.Digamma([1, 2], [1, 2, 3]), r"dispersion \(2,\), concentration \(3,\)"),
    ],
)
def test_bad_parameters_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.usefixtures("float32")
def test_overflow_is_never_silent():
    law = laws.Digamma(1.0, 0.05)
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        law.sample(KEY, (200,))
    compiled = jax.jit(jax.vmap(law.sample))
    with pytest.raises(RuntimeError, match="too large"):
        np.array(compiled(jax.random.split(KEY, 200)))


def test_a_probability_of_zero_gives_only_zeros():
    law = laws.NegativeBinomial(2.0, probs=0)
    assert law.log_prob(np.array([0, 1])).tolist() == [0, -np.inf]
    assert not law.sample(KEY, (9,)).any()


def test_a_plain_number_or_a_traced_list_takes_the_parameters_dtype():
    law = laws.NegativeBinomial(np.float32(2), logits=np.float32(0))
    assert law.log_prob(3.0).dtype == np.float32
    assert jax.jit(lambda n: law.log_prob([n, n]))(3).tolist() == [law.log_prob(3)] * 2
