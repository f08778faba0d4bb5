import numpy as np
import pytest
from jax import random
from numpy.testing import assert_allclose
from scipy.special import digamma
from support.partitions import PRIORS, partitions
from support.statistical import assert_mean

import jaxcount as jc
from jaxcount import theory

every = pytest.mark.parametrize("make", PRIORS.values(), ids=PRIORS)


@every
@pytest.mark.parametrize("size", [1, 7])
def test_the_recursion_agrees_with_enumeration(make, size):
    prior = make(size)
    found = np.array(partitions(size))
    chances = np.exp(prior.log_prob(found))
    numbers = found.max(1) + 1
    assert_allclose(theory.num_clusters_pmf(prior), np.bincount(numbers, chances), 1e-12)
    mean = chances @ numbers
    moments = mean, chances @ (numbers - mean) ** 2
    assert_allclose(theory.num_clusters_moments(prior), moments, atol=1e-12)
    sizes = chances @ [np.bincount(np.bincount(z), minlength=size + 1)[1:] for z in found]
    for largest in {1, size}:
        assert_allclose(theory.expected_cluster_sizes(prior, largest), sizes[:largest], 1e-12)


@pytest.mark.parametrize(("theta", "size"), [(0.25, 10), (3.0, 1000), (20.0, 30_000)])
def test_the_second_moment_of_the_uniform_process(theta, size):
    mean, variance = theory.num_clusters_moments(jc.UniformProcess(theta, size))
    assert variance + mean**2 == pytest.approx(mean + 2 * theta * (size - mean), 1e-12)


def test_the_mean_of_the_dirichlet_process():
    mean = theory.num_clusters_moments(jc.ChineseRestaurantProcess(300.0, 20_000)).mean
    assert mean == pytest.approx(300 * (digamma(20_300) - digamma(300)), 1e-12)


def test_simulation_agrees_with_the_waiting_times():
    prior = jc.UniformProcess(1.5, 600)
    clusters = np.array([2, 5, 20])
    draws = np.asarray(prior.sample(random.key(0), (20_000,)))
    assert (draws.max(1) >= 19).all()
    times = np.transpose([(draws == k - 1).argmax(1) + 1 for k in clusters])
    mean, variance = theory.waiting_time_moments(prior, clusters)
    assert_mean(times, mean)
    assert_mean((times - mean) ** 2, variance)


def test_the_uniform_process_grows_as_a_square_root():
    draws = jc.UniformProcess(2.0, 10**6).sample(random.key(0), (4,))
    # K has a variance of about K/3, so a standard deviation of 1.3%.
    assert_allclose((draws.max(1) + 1) / 1000, 2.0, 0.065)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["uniform", "dirichlet", "pitman-yor"])
def test_the_asymptotic_forms_come_closer(name):
    def errors(prior):
        number = theory.asymptotic_num_clusters(prior) / theory.num_clusters_moments(prior).mean
        sizes = theory.asymptotic_cluster_sizes(prior, 3) / theory.expected_cluster_sizes(prior, 3)
        return np.abs(np.r_[number, sizes] - 1)

    small = errors(PRIORS[name](50))
    large = errors(PRIORS[name](20_000))
    assert (large < small).all()
    assert large.max() < 0.04


@every
@pytest.mark.parametrize("wanted", [20.5, 95])
def test_the_concentration_gives_the_wanted_clusters(make, wanted):
    prior = make(100)
    setattr(prior, next(iter(prior.arg_constraints)), theory.concentration_for(prior, wanted))
    assert theory.num_clusters_moments(prior).mean == pytest.approx(wanted, 1e-8)


def test_only_the_uniform_process_is_sensitive_to_order():
    lines = [list("aab"), list("abc")]
    exchangeable = theory.order_sensitivity(jc.ChineseRestaurantProcess(2.0, 3), lines)
    assert exchangeable == pytest.approx((0, np.log(2) / np.sqrt(2)))
    # Of the three orders of aab, one has the chance 2/9 and the others 1/6.
    orders, _ = theory.order_sensitivity(jc.UniformProcess(2.0, 3), lines, num_orders=1500)
    assert orders == pytest.approx(np.log(4 / 3) / 3, 0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.num_clusters_pmf(jc.UniformProcess([1.0, 2.0], 3)), "not a batch"),
        (lambda: theory.num_clusters_pmf(jc.UniformProcess(1.0, 10**9)), "asymptotic"),
        (lambda: theory.num_clusters_pmf("uniform"), "must be a prior"),
        (lambda: theory.waiting_time_moments(PRIORS["dirichlet"](3), 2), "UniformProcess"),
        (lambda: theory.concentration_for(PRIORS["uniform"](3), 3), "between 1 and 3"),
        (lambda: theory.concentration_for(PRIORS["pitman-yor"](100), 2), "the limit is 7.1"),
        (lambda: theory.order_sensitivity(PRIORS["uniform"](3), [0, 0, 1]), "two or more"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
