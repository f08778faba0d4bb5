import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from integrated import HYPERPRIORS, SMALL, integrated_moments, moments_of
from jax import random
from numpyro.infer import MCMC, NUTS, HMCGibbs
from statistical import Z_LIMIT, chain_z_scores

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


def users_model():
    mass = numpyro.sample("mass", dist.Gamma(2.0, 0.5))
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
