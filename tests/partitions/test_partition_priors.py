"""The priors on partitions of one group, against enumeration."""

from collections import Counter
from functools import partial
from itertools import combinations

import jax
import numpy as np
import numpyro
import pytest
from jax import random
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS, Predictive
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax
from support.partitions import PRIORS, canonical, log_rising, partitions
from support.statistical import assert_frequencies, assert_mean

import jaxcount as jc
from jaxcount.partitions.prediction_rules import PredictionRule

every = pytest.mark.parametrize("make", PRIORS.values(), ids=PRIORS)
LABELS = [0, 0, 1, 0, 2, 1, 1, 3, 0]


def law(prior):
    found = partitions(prior.size)
    return dict(zip(found, np.exp(prior.log_prob(found)), strict=True))


def test_reference_values():
    assert jc.UniformProcess(1.7, 9).log_prob(LABELS) == pytest.approx(-9.394438133122955, 1e-14)
    dirichlet, pitman_yor = jc.ChineseRestaurantProcess(1.7, 9, [0, 0.4]).log_prob(LABELS)
    assert_allclose([dirichlet, pitman_yor], [-9.891598639668901, -10.371583773060527], 1e-14)


def test_jit_cannot_take_one_kind_of_weights_for_another():
    # Its cache is keyed on structures. Equal ones share a program whenever their hashes collide.
    structures = [
        jax.tree.structure(kind(1.0, 0.5, 0.0)) for kind in PredictionRule.__subclasses__()
    ]
    assert len(structures) >= 3
    for first, second in combinations(structures, 2):
        assert first != second


@every
@pytest.mark.parametrize("size", range(1, 8))
def test_probabilities_sum_to_one(make, size):
    assert sum(law(make(size)).values()) == pytest.approx(1, 1e-13)


@every
def test_the_predictive_rule_is_a_ratio_of_marginals(make):
    prior = make(6)
    exact = law(prior)
    for start in [(), (0,), (0, 0, 1), (0, 1, 2, 0, 1)]:
        chances = Counter()
        for z, chance in exact.items():
            chances[z[len(start)]] += chance * (z[: len(start)] == start)
        expected = np.trim_zeros([chances[k] for k in range(6)], "b")
        assert_allclose(prior.predictive(start), np.divide(expected, sum(expected)), 1e-12)


@every
def test_the_conditional_is_a_ratio_of_joints(make):
    prior = make(5)
    exact = law(prior)
    found = partitions(5)
    for item in range(5):
        for z, chances in zip(found, np.asarray(prior.conditional(found, item)), strict=True):
            allowed = {*z[:item], *z[item + 1 :], max(z) + 1}
            moved = [canonical((*z[:item], k, *z[item + 1 :])) for k in range(6)]
            expected = [exact[other] * (k in allowed) for k, other in enumerate(moved)]
            assert_allclose(chances, np.divide(expected, sum(expected)), 1e-12)


@pytest.mark.slow
@every
def test_draws_follow_the_law(make):
    prior = make(6)
    size = 100_000
    seen = Counter(map(tuple, prior.sample(random.key(0), (size,)).tolist()))
    exact = law(prior)
    assert seen.keys() <= exact.keys()
    assert_frequencies([seen[z] for z in exact], list(exact.values()), size)


@pytest.mark.slow
@every
@pytest.mark.usefixtures("float32", "optimised")
def test_long_draws_in_float32_have_the_exact_clusters(make):
    prior = make(2500)
    draws = np.asarray(jax.vmap(prior.sample)(random.split(random.key(0), 2000)))
    counts = np.bincount(draws.max(1) + 1, minlength=2501)
    assert_frequencies(counts, jc.theory.num_clusters_pmf(prior), 2000)
    expected = jc.theory.expected_cluster_sizes(prior, 3)
    sizes = [np.bincount(np.bincount(z), minlength=4)[1:4] for z in draws]
    assert_mean(np.compress(expected > 0.05, sizes, 1), expected[expected > 0.05])
    single = prior.log_prob(draws[:5])
    with jax.enable_x64(True):
        assert single.dtype == np.float32
        # The terms that cancel are as large as ln n!.
        error = 4 * np.finfo(np.float32).eps * gammaln(2501)
        assert_allclose(single, make(2500).log_prob(draws[:5]), 0, error)


@pytest.mark.slow
@every
def test_traced_labels_give_the_same_values(make):
    prior = make(9)
    assert jax.jit(type(prior).log_prob)(prior, np.array(LABELS)) == prior.log_prob(LABELS)
    padded = jax.jit(prior.conditional)(np.array(LABELS), 2)
    assert_allclose(padded, np.pad(prior.conditional(LABELS, 2), (0, 5)))
    bad = np.array([LABELS[::-1], np.add(LABELS, 0.5), np.negative(LABELS)])
    assert (jax.jit(prior.log_prob)(bad) == -np.inf).all()


@pytest.mark.slow
@every
def test_gradients_match_differences(make):
    leaves, structure = jax.tree.flatten(make(9))

    def value(x):
        return jax.tree.unflatten(structure, list(x)).log_prob(LABELS)

    x = np.array(leaves)
    differences = [(value(x + h) - value(x - h)) / 2e-6 for h in 1e-6 * np.eye(len(x))]
    assert_allclose(jax.grad(value)(x), differences, 1e-6, 1e-8)


def test_batches_broadcast():
    prior = jc.ChineseRestaurantProcess([1e-9, 1e9], 4, [[0.0], [0.0], [1e-9]])
    draws = prior.sample(random.key(0), (5,))
    assert (draws == np.array([[0, 0, 0, 0], [0, 1, 2, 3]])).all()
    assert draws.shape == (5, 3, 2, 4)
    assert prior.expand((5, 3, 2)).log_prob(np.zeros((5, 1, 1, 4))).shape == (5, 3, 2)
    assert_allclose(prior.log_prob(draws), 0, atol=1e-7)


@pytest.mark.slow
def test_the_concentration_is_inferred_in_a_model():
    def model(labels=None):
        theta = numpyro.sample("theta", numpyro.distributions.Exponential(1.0))
        with numpyro.plate("groups", 2):
            numpyro.sample("labels", jc.UniformProcess(theta, 9), obs=labels)

    assert Predictive(model, num_samples=3)(random.key(0))["labels"].shape == (3, 2, 9)
    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=4000, thinning=8, progress_bar=False)
    mcmc.run(random.key(0), np.array([LABELS] * 2))
    grid = stats.expon.ppf((np.arange(4000) + 0.5) / 4000)
    weights = softmax(2 * jc.UniformProcess(grid, 9).log_prob(LABELS))
    assert_mean(mcmc.get_samples()["theta"], weights @ grid)


@pytest.mark.parametrize("a", [-2.0, 0.0, 1e-6, 0.5])
def test_the_generalized_process_follows_from_its_count_vectors(a):
    mass = 1.5
    p = 0.6
    prior = jc.GeneralizedNBPartition(mass, 5, a, p)
    found = partitions(5)
    u = np.arange(1, 400)
    jumps = np.exp(log_rising(1 - a, u - 1) + (u - a) * np.log(p) - gammaln(u + 1))
    joints = []
    by_frequencies = {}
    for z in found:
        sizes = np.bincount(z)
        vector = stats.poisson.pmf(len(sizes), mass * jumps.sum())
        vector *= np.prod(jumps[sizes - 1] / jumps.sum())
        joints.append(np.log(vector) + jc.theory.log_partition_factor(sizes))
        by_frequencies.setdefault(tuple(np.bincount(sizes, minlength=6)[1:]), []).append(joints[-1])
    assert_allclose(prior.log_joint(found), joints, 1e-10)
    assert_allclose(prior.log_prob_size(), logsumexp(joints), 1e-10)
    assert_allclose(prior.frequency_rates(7), mass * jumps[:7], 1e-10)
    expected = list(map(logsumexp, by_frequencies.values()))
    assert_allclose(prior.log_prob_frequencies(list(by_frequencies)), expected, 1e-10)


def test_without_a_discount_it_is_the_dirichlet_process():
    labels = jc.ChineseRestaurantProcess(3.0, 3000).sample(random.key(0))
    expected = jc.ChineseRestaurantProcess(3.0, 3000).log_prob(labels)
    assert_allclose(
        jc.GeneralizedNBPartition(3.0, 3000, 0.0, 0.3).log_prob(labels), expected, 1e-11
    )


UNIFORM = partial(jc.UniformProcess, 1.0, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jc.UniformProcess(0.0, 3), "concentration is 0.0"),
        (lambda: jc.UniformProcess(1.0, 0), "size must be at least 1"),
        (lambda: jc.ChineseRestaurantProcess(1.0, 3, 1.0), "discount is 1.0"),
        (lambda: jc.GeneralizedNBPartition(1.0, 3, 1.0, 0.5), "discount is 1.0"),
        (
            lambda: jc.GeneralizedNBPartition(1.0, 10**6, 0.0, 0.5).log_prob(np.zeros(10**6, int)),
            "at most 5,000",
        ),
        (lambda: UNIFORM().log_prob([0, 2, 1]), r"labels\[1\] is 2.*factorize"),
        (lambda: UNIFORM().log_prob([0, 0.5, 1]), "whole number"),
        (lambda: UNIFORM().log_prob([0, 1]), "Give 3 labels"),
        (lambda: UNIFORM().predictive([0, 1, 1]), "fewer than 3"),
        (lambda: UNIFORM().conditional([0, 1, 1], 3), "item must be at most 2"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
