from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pandas as pd
import pytest
from jax import random
from jax.experimental.sparse import BCOO
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, log_likelihood
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.util import initialize_model, log_density
from scipy import sparse
from support.integrated import HYPERPRIORS, SMALL, integrated_moments, moments_of
from support.processes import COUNTS, OWN, PROCESSES, TABLES, predictive, prior
from support.statistical import Z_LIMIT, chain_z_scores

import jaxcount as jc

pytestmark = pytest.mark.slow

READY = {"nbp": jc.nbp_model, "gnbp": jc.gnbp_model, "bnbp": jc.bnbp_model}
each_process = pytest.mark.parametrize("process", PROCESSES)


def model(process, counts=None):
    mass = numpyro.sample("mass", dist.Gamma(4.0, 1.0))
    concentration = numpyro.sample("concentration", dist.Gamma(30.0, 10.0))
    numpyro.sample("counts", prior(process, mass, concentration, max_columns=64), obs=counts)


@pytest.mark.parametrize(
    ("process", "convert"), [("nbp", np.asarray), ("gnbp", jc.prepare), ("bnbp", sparse.csr_array)]
)
def test_nuts_on_a_ready_model_finds_the_integrated_posterior(process, convert):
    mcmc = MCMC(NUTS(READY[process]), num_warmup=300, num_samples=4_000, progress_bar=False)
    mcmc.run(random.key(0), convert(SMALL), hyperpriors=HYPERPRIORS)
    moments = moments_of(mcmc.get_samples(group_by_chain=True))
    assert chain_z_scores(moments, integrated_moments(process)).max() < Z_LIMIT


@each_process
def test_log_likelihood_of_draws(process):
    samples = {"mass": np.array([1.0, 4.5]), "concentration": np.array([2.0, 1.3])}
    expected = prior(process, **samples).log_prob(COUNTS)
    samples |= {name: np.tile(OWN[process], (2, 1)) for name in ("probs", "dispersion")}
    values = log_likelihood(READY[process], samples, sparse.csr_array(COUNTS))["counts"]
    np.testing.assert_allclose(values, expected, rtol=1e-10)


def test_a_ready_model_draws_from_a_posterior():
    samples = {"mass": np.full(9, 4.5), "concentration": np.full(9, 3.0)}
    drawn = Predictive(jc.gnbp_model, samples)(random.key(0), num_rows=4, max_columns=64)
    assert (drawn["probs"].shape, drawn["counts"].shape) == ((9, 4), (9, 4, 64))
    with pytest.raises(ValueError, match="Give counts or"):
        jc.nbp_model()


@pytest.mark.parametrize("process", ["gnbp", "bnbp"])
def test_svi_recovers_the_effect_of_a_covariate(process):
    depth = np.linspace(-1, 1, 40)

    def law(mass, slope):
        free = slope * depth
        return prior(
            process, mass, 3.0, 1 / (1 + jnp.exp(-free)) if process == "gnbp" else jnp.exp(free)
        )

    def regression(counts):
        mass = numpyro.sample("mass", dist.LogNormal(3.0, 2.0))
        numpyro.sample("counts", law(mass, numpyro.sample("slope", dist.Normal())), obs=counts)

    guide = AutoNormal(regression)
    counts = sparse.csr_array(law(150.0, 0.8).sample(random.key(0)))
    svi = SVI(regression, guide, optax.adam(optax.cosine_decay_schedule(0.1, 3_000)), Trace_ELBO())
    found = svi.run(random.key(1), 3_000, counts, progress_bar=False).params
    assert abs(found["slope_auto_loc"] - 0.8) < Z_LIMIT * found["slope_auto_scale"] < 0.4


@each_process
@pytest.mark.parametrize(
    "convert", [np.asarray, sparse.coo_array, partial(BCOO.fromdense, n_batch=1)]
)
def test_matrices_in_a_plate_share_a_hyperprior(process, convert):
    matrices = np.tile([50 * COUNTS, TABLES], 60)
    masses = jnp.array([2.0, 5.0])
    stack = convert(matrices)

    def shared():
        with numpyro.plate("sites", 2):
            mass = numpyro.sample("mass", dist.Exponential(0.5))
            numpyro.sample("counts", prior(process, mass), obs=stack)

    expected = sum(prior(process, m).log_prob(x) for m, x in zip(masses, matrices, strict=True))
    expected += dist.Exponential(0.5).log_prob(masses).sum()
    value = jax.jit(lambda mass: log_density(shared, (), {}, {"mass": mass})[0])(masses)
    np.testing.assert_allclose(value, expected, 1e-10)


@each_process
def test_predictive_draws_matrices(process):
    counts = Predictive(model, num_samples=50)(random.key(0), process)["counts"]
    assert counts.shape == (50, 3, 64)
    assert np.isfinite(prior(process).log_prob(counts)).all()
    assert len(np.unique(counts.any(1).sum(1))) > 3


@pytest.mark.parametrize("convert", [jnp.asarray, sparse.csr_array, jc.prepare, jc.Counts])
def test_observed_matrices_and_rows_under_plate_and_mask(convert):
    law = prior("bnbp")
    row = predictive(law, COUNTS, 0.8)

    def masked():
        numpyro.sample("matrix", law, obs=convert(COUNTS))
        with numpyro.plate("copies", 3), numpyro.handlers.mask(mask=jnp.array([True, False, True])):
            numpyro.sample("rows", row, obs=convert(TABLES))

    expected = law.log_prob(COUNTS) + row.log_prob(TABLES)[::2].sum()
    np.testing.assert_allclose(log_density(masked, (), {}, {})[0], expected, rtol=1e-12)


@pytest.mark.parametrize("convert", [sparse.csr_array, pd.DataFrame, jc.prepare, jc.Counts])
def test_a_sampler_can_start_on_every_kind_of_matrix(convert):
    def energy(counts):
        start = initialize_model(random.key(0), jc.nbp_model, model_args=(counts,))
        return start.param_info.potential_energy

    np.testing.assert_allclose(energy(convert(COUNTS)), energy(COUNTS), rtol=1e-9)


def test_a_plate_draws_independent_matrices():
    with numpyro.handlers.seed(rng_seed=0), numpyro.plate("sites", 4):
        counts = numpyro.sample("counts", prior("nbp", max_columns=40))
    assert counts.shape == (4, 3, 40)
    assert len(np.unique(counts, axis=0)) == 4
