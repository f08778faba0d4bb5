import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS, Predictive
from numpyro.infer.util import log_density
from processes import COUNTS, PROCESSES, TABLES, predictive, prior
from scipy import sparse
from statistical import Z_LIMIT

import jaxcount as jc

each_process = pytest.mark.parametrize("process", PROCESSES)


def model(process, counts=None):
    mass = numpyro.sample("mass", dist.Gamma(4.0, 1.0))
    concentration = numpyro.sample("concentration", dist.Gamma(30.0, 10.0))
    numpyro.sample("counts", prior(process, mass, concentration, max_columns=64), obs=counts)


@pytest.mark.parametrize(
    ("process", "convert"), [("nbp", np.asarray), ("gnbp", jc.prepare), ("bnbp", sparse.csr_array)]
)
def test_nuts_finds_the_integrated_posterior(process, convert):
    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=1_000, progress_bar=False)
    mcmc.run(random.key(0), process, convert(COUNTS))
    masses = mcmc.get_samples()["mass"]

    mass, concentration = np.linspace(0.05, 20, 100)[:, None], np.linspace(0.5, 7, 40)
    log_priors = dist.Gamma(4.0, 1.0).log_prob(mass) + dist.Gamma(30.0, 10.0).log_prob(
        concentration
    )
    weights = np.exp(log_priors + prior(process, mass, concentration).log_prob(COUNTS))
    error = masses.std() / np.sqrt(effective_sample_size(masses[None]))
    assert abs(masses.mean() - (weights * mass).sum() / weights.sum()) < Z_LIMIT * error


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
        with numpyro.plate("copies", 3), numpyro.handlers.mask(mask=jnp.array([True, False, True])):
            numpyro.sample("matrix", law, obs=convert(COUNTS))
            numpyro.sample("rows", row, obs=convert(TABLES))

    expected = 2 * law.log_prob(COUNTS) + row.log_prob(TABLES)[::2].sum()
    np.testing.assert_allclose(log_density(masked, (), {}, {})[0], expected, rtol=1e-12)


def test_a_plate_draws_independent_matrices():
    with numpyro.handlers.seed(rng_seed=0), numpyro.plate("sites", 4):
        counts = numpyro.sample("counts", prior("nbp", max_columns=40))
    assert counts.shape == (4, 3, 40)
    assert len(np.unique(counts, axis=0)) == 4
