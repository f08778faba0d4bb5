from collections import Counter
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS, HMCGibbs
from scipy import stats
from scipy.special import logsumexp, softmax
from support.partitions import PRIORS, canonical, partitions
from support.statistical import (
    FALSE_ALARM,
    Z_LIMIT,
    assert_frequencies,
    chain_z_scores,
    chi_square_p_value,
)

import jaxcount as jc
from jaxcount.numerics import splitmix
from jaxcount.partitions import label_moves

X = np.array([-1.2, 1.6, -0.7, 0.3, 2.4])
ALL = partitions(5)
CHAINS = 12_000
KEY = jax.random.key(0)


def log_marginal(size, total):
    """Of N(mean, 1) items whose mean is N(0, 2²), without the terms that every partition has."""
    return (total**2 / (size + 0.25) - jnp.log1p(4 * size)) / 2


def log_likelihood(mean, item):
    return dist.Normal(mean, 1.0).log_prob(item)


CONJUGATE = {"log_marginal": log_marginal}
EXPLICIT = {"log_likelihood": log_likelihood, "parameters": dist.Normal(0.0, 2.0)}


def posterior(prior):
    evidence = [
        stats.multivariate_normal.logpdf(X, cov=np.eye(5) + 4 * np.equal.outer(z, z)) for z in ALL
    ]
    return softmax(prior.log_prob(np.array(ALL)) + np.array(evidence))


def frequencies(labels):
    found = Counter(map(canonical, np.asarray(labels).tolist()))
    return [found[z] for z in ALL]


def last_labels(kernel, num_steps=25):
    def chain(key):
        keys = jax.random.split(key, num_steps + 1)
        state = kernel.init(keys[0], np.zeros(5, int))
        return jax.lax.scan(lambda s, key: kernel.step(key, s), state, keys[1:])[0].labels

    return jax.jit(jax.vmap(chain))(jax.random.split(KEY, CHAINS))


def after_splits_and_merges(prior):
    def chain(seed):
        def move(i, labels):
            likelihood = label_moves.Conjugate(log_marginal, jnp.asarray(X))
            order = jnp.arange(5)
            own = splitmix.branch(seed, i)
            return label_moves.split_merge(own, prior._rule, labels, 5, likelihood, order)

        return jax.lax.fori_loop(0, 80, move, jnp.zeros(5, jnp.int32))

    return jax.jit(jax.vmap(chain))(jax.random.bits(KEY, (CHAINS,), jnp.uint64))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "likelihood"),
    [("uniform", CONJUGATE), ("even", CONJUGATE), ("pitman-yor", EXPLICIT), ("uniform", EXPLICIT)],
)
def test_the_kernel_finds_the_enumerated_posterior(name, likelihood):
    prior = PRIORS[name](5)
    labels = last_labels(jc.PartitionGibbs(prior, X, num_split_merges=1, **likelihood))
    assert all(canonical(z) == tuple(z) for z in labels[:100].tolist())
    assert_frequencies(frequencies(labels), posterior(prior), CHAINS)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["uniform", "generalized"])
def test_splits_and_merges_alone_find_the_posterior(name):
    prior = PRIORS[name](5)
    assert_frequencies(frequencies(after_splits_and_merges(prior)), posterior(prior), CHAINS)


@pytest.mark.slow
def test_wrong_terms_are_noticed(monkeypatch):
    prior = PRIORS["uniform"](5)
    monkeypatch.setattr(label_moves, "_later_costs", lambda *_: 0.0)
    monkeypatch.setattr(label_moves, "log_prior", lambda *_: 0.0)
    kernel = jc.PartitionGibbs(
        prior, X, log_marginal=lambda *x: log_marginal(*x), num_split_merges=0
    )
    for labels in last_labels(kernel), after_splits_and_merges(prior):
        assert chi_square_p_value(frequencies(labels), posterior(prior), CHAINS) < FALSE_ALARM


def in_a_loop(kernel, num_steps):
    keys = jax.random.split(KEY, num_steps + 1)
    state = kernel.init(keys[0], np.zeros(kernel._size, int))
    draws = []
    for key in keys[1:]:
        state, draw = kernel.step(key, state)
        draws.append(draw)
    return state, draws


@pytest.mark.slow
def test_a_kernel_that_grows_makes_the_draws_of_one_without_a_limit():
    prior = PRIORS["uniform"](5)
    grown, ample = (
        in_a_loop(jc.PartitionGibbs(prior, X, max_clusters=most, **CONJUGATE), 200)[1]
        for most in (3, 5)
    )
    assert {int(draw["num_clusters"]) for draw in grown} >= {2, 3, 4}
    assert [x["labels"].tolist() for x in grown] == [x["labels"].tolist() for x in ample]


@pytest.mark.slow
def test_the_default_kernel_finds_a_hundred_clusters_or_raises():
    def narrow(size, total):
        return (total**2 / (size + 1e-8) - jnp.log1p(1e8 * size)) / 2

    truth = np.arange(300) % 100
    data = 100.0 * truth + np.random.default_rng(0).normal(0, 0.1, 300)
    kernel = jc.PartitionGibbs(jc.ChineseRestaurantProcess(1.0, 300), data, log_marginal=narrow)
    state, draws = in_a_loop(kernel, 20)
    np.testing.assert_array_equal(state.labels, truth)
    assert kernel.log_likelihood(state.labels) == pytest.approx(draws[-1]["log_likelihood"])
    assert kernel.update_labels(KEY, np.zeros(300, int)).max() > 63
    for function, start in (
        (lambda x: kernel.step(KEY, x), kernel.init(KEY)),
        (kernel.log_likelihood, state.labels),
    ):
        with pytest.raises(jax.errors.JaxRuntimeError, match="more than max_clusters=64 clusters"):
            jax.block_until_ready(jax.jit(function)(start))


@pytest.mark.slow
def test_parameters_grow_with_the_capacity_and_the_posterior_holds():
    prior = PRIORS["dirichlet"](5)
    kernel = jc.PartitionGibbs(prior, X, max_clusters=3, **EXPLICIT)
    state, draws = in_a_loop(kernel, 3_000)
    assert state.parameters.shape == (5,)
    found = np.eye(5)[[int(draw["num_clusters"]) - 1 for draw in draws[100:]]]
    expected = np.bincount(np.max(ALL, 1), posterior(prior))
    assert chain_z_scores(found[None, :, :4], expected[:4]).max() < Z_LIMIT


@pytest.mark.slow
def test_a_labelled_prior_that_is_full_raises():
    prior = PRIORS["dirichlet"](5).labelled(2)
    kernel = jc.PartitionGibbs(prior, X, log_likelihood=log_likelihood)
    with pytest.raises(ValueError, match=r"prior\.labelled a larger max_clusters"):
        kernel.update_labels(KEY, np.array([0, 1, 0, 1, 1]), np.array([-1.0, 2.0]))


@pytest.mark.slow
def test_update_labels_is_the_gibbs_half_of_hmc_gibbs():
    prior = PRIORS["uniform"](5)
    kernel = jc.PartitionGibbs(prior.labelled(6), X, log_likelihood=log_likelihood)

    def model():
        means = numpyro.sample("means", dist.Normal(0.0, 2.0).expand([6]).to_event(1))
        labels = numpyro.sample("labels", prior.labelled(6))
        numpyro.sample("x", dist.Normal(means[labels], 1.0), obs=X)

    def update(rng_key, gibbs_sites, hmc_sites):
        return {"labels": kernel.update_labels(rng_key, gibbs_sites["labels"], hmc_sites["means"])}

    sampler = HMCGibbs(NUTS(model), update, ["labels"])
    mcmc = MCMC(sampler, num_warmup=300, num_samples=8_000, progress_bar=False)
    mcmc.run(KEY)

    def together(z):
        return (z[:, :, None] == z[:, None])[:, *np.triu_indices(5, 1)]

    found = together(np.array(mcmc.get_samples()["labels"]))
    assert chain_z_scores(found[None], posterior(prior) @ together(np.array(ALL))).max() < Z_LIMIT


def test_the_labelled_density_sums_to_the_partitions_that_fit():
    prior = PRIORS["uniform"](4)
    labels = np.array(list(product(range(3), repeat=4)))
    fitting = np.array([z for z in partitions(4) if max(z) < 3])
    total = logsumexp(prior.labelled(3).log_prob(labels))
    assert total == pytest.approx(logsumexp(prior.log_prob(fitting)))


@pytest.mark.slow
def test_labelled_draws_follow_the_density():
    law = PRIORS["dirichlet"](3).labelled(4)
    labels = list(product(range(4), repeat=3))
    found = Counter(map(tuple, law.sample(KEY, (CHAINS,)).tolist()))
    assert_frequencies([found[z] for z in labels], np.exp(law.log_prob(np.array(labels))), CHAINS)


@pytest.mark.slow
def test_a_nan_likelihood_raises():
    kernel = jc.PartitionGibbs(PRIORS["dirichlet"](5), X, log_marginal=lambda n, x: jnp.log(x))
    with pytest.raises(RuntimeError, match="was NaN"):
        jax.block_until_ready(kernel.update_labels(KEY, np.zeros(5, int)))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (X[:4], CONJUGATE, "size=5"),
        (jc.Counts(np.eye(5)), CONJUGATE, "must be dense, not Counts"),
        (jc.Counts(np.eye(5)).matrix, CONJUGATE, "must be dense, not csr_array"),
        ([0, 1, np.nan, 2, 3], CONJUGATE, "Item 2"),
        (X, {}, "Give either"),
        (X, CONJUGATE | EXPLICIT, "Give either"),
        (X, {"log_likelihood": log_likelihood}, "need parameters="),
        (X, EXPLICIT | {"parameters": dist.Poisson(1.0)}, "continuous"),
        (np.ones((5, 2)), CONJUGATE, "one number"),
    ],
)
def test_a_bad_kernel_is_refused(data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jc.PartitionGibbs(PRIORS["uniform"](5), data, **options).init(KEY, np.zeros(5, int))


def test_labels_that_index_parameters_need_the_labelled_prior():
    kernel = jc.PartitionGibbs(PRIORS["uniform"](5), X, log_likelihood=log_likelihood)
    with pytest.raises(ValueError, match=r"prior\.labelled"):
        kernel.update_labels(KEY, np.zeros(5, int), np.zeros(5))


def test_the_kernel_needs_float64(float32):
    with pytest.raises(RuntimeError, match="enable_x64"):
        jc.PartitionGibbs(PRIORS["uniform"](5), X, **CONJUGATE)
