import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpyro.infer import MCMC, NUTS, HMCGibbs
from support.integrated import HYPERPRIORS, SMALL, integrated_moments, moments_of
from support.statistical import Z_LIMIT, chain_z_scores

import jaxcount as jc

pytestmark = pytest.mark.slow


def assert_finds_the_posterior(process, kernel, *arguments, **options):
    mcmc = MCMC(kernel, num_warmup=300, num_samples=3_000, progress_bar=False, **options)
    mcmc.run(random.key(0), *arguments)
    samples = mcmc.get_samples(group_by_chain=True)
    assert chain_z_scores(moments_of(samples), integrated_moments(process)).max() < Z_LIMIT
    return samples


@pytest.mark.parametrize(
    ("process", "kernel", "chain_method"),
    [
        ("nbp", "collapsed", "sequential"),
        ("gnbp", "collapsed", "vectorized"),
        ("bnbp", "published", "vectorized"),
    ],
)
def test_gibbs_under_mcmc(process, kernel, chain_method):
    gibbs = jc.Gibbs(SMALL, process, kernel=kernel, hyperpriors=HYPERPRIORS)
    samples = assert_finds_the_posterior(process, gibbs, num_chains=2, chain_method=chain_method)
    assert (samples["mass"][0] != samples["mass"][1]).all()


def test_parallel_chains_equal_sequential_ones():
    code = """
import jax, numpy, numpyro, jaxcount
assert jax.device_count() == 2
def run(method):
    kernel = jaxcount.Gibbs([[3, 0, 1, 7], [0, 2, 1, 12]])
    options = dict(num_warmup=5, num_samples=5, num_chains=2, progress_bar=False)
    mcmc = numpyro.infer.MCMC(kernel, chain_method=method, **options)
    mcmc.run(jax.random.PRNGKey(0))
    return mcmc.get_samples()["probs"]
numpy.testing.assert_allclose(run("parallel"), run("sequential"), rtol=1e-6)
"""
    settings = {"JAX_NUM_CPU_DEVICES": "2", "JAX_ENABLE_X64": "1", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | settings)


@pytest.mark.slow
def test_gibbs_keeps_no_tuning_sweep():
    def draws(num_warmup):
        gibbs = jc.Gibbs(SMALL, "nbp")
        mcmc = MCMC(gibbs, num_warmup=num_warmup, num_samples=3, progress_bar=False)
        mcmc.run(random.key(0))
        return mcmc.get_samples()["mass"]

    np.testing.assert_allclose(draws(0), draws(100), rtol=1e-6)


def test_gibbs_names_what_it_cannot_take():
    mcmc = MCMC(jc.Gibbs(SMALL, "nbp"), num_warmup=1, num_samples=1, progress_bar=False)
    with pytest.raises(ValueError, match="only a key"):
        mcmc.run(random.key(0), SMALL)
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="enable_x64"):
        mcmc.run(random.key(0))


START = {"mass": 7.0, "concentration": 0.25, "dispersion": np.array([3.0, 40.0])}


@pytest.mark.parametrize("kernel", ["collapsed", "published"])
def test_a_kernel_starts_where_it_is_told_and_its_state_can_be_read(kernel):
    init, step = jc.gibbs_kernel(SMALL, "bnbp", kernel=kernel)
    key = random.key(0)
    state = init(key, START)
    for name, value in START.items():
        np.testing.assert_allclose(state.position[name], value)
    assert init(key, {"mass": 7.0}).position["concentration"] == init(key).position["concentration"]
    moved, draw = step(key, state)
    assert draw["concentration"] != step(key, init(key))[1]["concentration"]
    assert moved.position["mass"] == draw["mass"]
    for x in state, moved:
        assert x.log_likelihood == pytest.approx(float(jc.BNBP(**x.position).log_prob(SMALL)))


def test_the_acceptance_rate_is_that_of_the_moves_made():
    init, step = jc.gibbs_kernel(SMALL, "bnbp")

    def advance(state, key):
        state, _ = step(key, state)
        return state, state.info

    keys = random.split(random.key(0), 4_101)
    info = jax.lax.scan(advance, init(keys[0]), keys[1:])[1]
    assert info.is_tuning.tolist() == [True] * 100 + [False] * 4_000
    rates = info.acceptance_rate[100:]
    accepted = info.is_accepted[100:]
    assert 0 < accepted.sum() < len(accepted)
    assert abs((accepted - rates).sum()) < Z_LIMIT * np.sqrt((rates * (1 - rates)).sum())


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ({"slope": 1.0}, r"may hold .* but has \['slope'\]"),
        ({"mass": -1.0}, "mass is -1.0, but must be positive"),
        ({"probs": [0.5] * 3}, "there are 2 rows"),
        ({"concentration": [1.0, 2.0]}, r"has shape \(2,\)"),
    ],
)
def test_a_bad_start_is_named(start, message):
    with pytest.raises(ValueError, match=message):
        jc.gibbs_kernel(SMALL).init(random.key(0), start)


def test_gibbs_takes_a_start_for_each_chain_and_gives_its_diagnostics():
    gibbs = jc.Gibbs(SMALL, "bnbp", kernel="published")
    keys = random.split(random.key(0))
    starts = {"concentration": np.array([0.5, 9.0])}
    assert gibbs.init(keys, 5, starts, (), {}).z["concentration"].tolist() == [0.5, 9.0]
    options = {"num_chains": 2, "chain_method": "vectorized", "progress_bar": False}
    mcmc = MCMC(gibbs, num_warmup=5, num_samples=3, **options)
    mcmc.run(random.key(0), init_params=starts, extra_fields=("accept_prob", "log_likelihood"))
    expected = jc.BNBP(**mcmc.get_samples()).log_prob(SMALL)
    np.testing.assert_allclose(mcmc.get_extra_fields()["log_likelihood"], expected, rtol=1e-8)
    assert "acc. prob=1.00" in gibbs.get_diagnostics_str(mcmc.last_state)


def users_model(mass_prior=None):
    mass = numpyro.sample("mass", mass_prior or dist.Gamma(2.0, 0.5))
    concentration = numpyro.sample("concentration", dist.Gamma(3.0, 1.5))
    scaled = numpyro.sample("scaled", dist.Gamma(jnp.full(2, 2.0), 1.0).to_event(1))
    dispersion = numpyro.deterministic("dispersion", scaled / 1.5)
    numpyro.sample("counts", jc.BNBP(mass, concentration, dispersion), obs=SMALL)


@pytest.mark.parametrize("sites", [["mass", "concentration"], ["concentration"], ["mass"]])
def test_our_updates_as_half_of_hmc_gibbs(sites):
    update = jc.gibbs_fn(
        SMALL, "bnbp", hyperpriors=HYPERPRIORS, given=lambda z: {"dispersion": z["scaled"] / 1.5}
    )
    assert_finds_the_posterior("bnbp", HMCGibbs(NUTS(users_model), update, sites))


@pytest.mark.parametrize(
    ("mass_prior", "divisor"),
    [(dist.LogNormal(0.0, 0.3), 1.5), (None, 1.0)],
    ids=["another prior on the mass", "another dispersion"],
)
def test_updates_that_are_not_the_models_are_refused(mass_prior, divisor):
    def given(z):
        return {"dispersion": z["scaled"] / divisor}

    update = jc.gibbs_fn(SMALL, "bnbp", hyperpriors=HYPERPRIORS, given=given)
    sampler = HMCGibbs(NUTS(users_model), update, ["mass", "concentration"])
    mcmc = MCMC(sampler, num_warmup=20, num_samples=1, progress_bar=False)
    with pytest.raises(RuntimeError, match="does not draw from this model's conditional"):
        jax.block_until_ready((mcmc.run(random.key(0), mass_prior), mcmc.get_samples()))


def test_updates_of_labels_that_are_not_the_models_are_refused():
    x = np.array([-2.0, 0.3, 1.0, 4.0, 5.0])

    def kernel(concentration):
        prior = jc.ChineseRestaurantProcess(concentration, 5)
        return jc.PartitionGibbs(prior, x, log_marginal=lambda n, total: total**2 / (n + 9) / 2)

    def model():
        concentration = numpyro.sample("concentration", dist.Gamma(20.0, 1.0))
        labels = numpyro.sample("labels", jc.ChineseRestaurantProcess(concentration, 5))
        numpyro.factor("x", kernel(concentration).log_likelihood(labels))

    def run(concentration_of):
        def update(rng_key, gibbs_sites, hmc_sites):
            chosen = kernel(concentration_of(hmc_sites))
            return {"labels": chosen.update_labels(rng_key, gibbs_sites["labels"])}

        sampler = HMCGibbs(NUTS(model), update, ["labels"])
        mcmc = MCMC(sampler, num_warmup=20, num_samples=20, progress_bar=False)
        mcmc.run(random.key(0))
        return np.asarray(mcmc.get_samples()["labels"])

    assert len(np.unique(run(lambda z: z["concentration"]), axis=0)) > 1
    with pytest.raises(RuntimeError, match="update of labels does not draw"):
        run(lambda z: 1.0)


def test_a_value_that_no_update_covers_is_refused():
    update = jc.gibbs_fn(SMALL, "nbp", hyperpriors="default", discount="infer", scaled_mass=True)
    with pytest.raises(ValueError, match="left the range -4 to"):
        update(random.key(0), {"mass": 1.0}, {"concentration": 1.0, "discount": -5.0})
    start = jax.jit(lambda counts: jc.gibbs_kernel(counts, "nbp").init(random.key(0)))
    with pytest.raises(RuntimeError, match="not a whole number"):
        jax.block_until_ready(start(SMALL - 0.5))


@pytest.mark.parametrize(
    ("gibbs_sites", "hmc_sites", "message"),
    [
        ({"mass": 1.0, "slope": 1.0}, {}, r"may hold only .* \['slope'\]"),
        ({"mass": 1.0}, {"concentration": 1.0}, "no sample site named 'probs' or 'logits'"),
        ({"mass": 1.0}, {"concentration": 1.0, "logits": np.zeros(3)}, "2 row parameters"),
    ],
)
def test_updates_name_what_the_model_lacks(gibbs_sites, hmc_sites, message):
    with pytest.raises(ValueError, match=message):
        jc.gibbs_fn(SMALL, hyperpriors="default")(random.key(0), gibbs_sites, hmc_sites)
