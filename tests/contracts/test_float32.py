"""Without x64, a density is the float64 one rounded once, or the sampler refuses it."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import potential_energy
from scipy import sparse, special
from support.processes import COUNTS, PROCESSES, predictive, prior
from support.statistical import Z_LIMIT, chain_z_scores

import jaxcount as jc
from jaxcount.runtime.widening import jit_in_float64

pytestmark = pytest.mark.slow

ROUNDING = 2e-7
DEEP = COUNTS * 100_003
# Each term is about a hundred times the density, since the rows fit their totals.
OWN = {"nbp": np.ones(3), "gnbp": np.full(3, 1 - 2.0**-17), "bnbp": np.array([0.5, 2.5, 1.25])}
ROUTES = {
    "concrete": lambda law, traced: law.log_prob(sparse.csr_array(DEEP)),
    "stack": lambda law, traced: law.log_prob(DEEP[None])[0],
    "prepared": lambda law, traced: law.log_prob(traced["prepared"]),
    "dense": lambda law, traced: law.log_prob(traced["dense"]),
    "sparse": lambda law, traced: law.log_prob(traced["sparse"]),
    "by row": lambda law, traced: law.row_log_prob(DEEP)[0],
    "next row": lambda law, traced: predictive(law, COUNTS, 0.75).log_prob(DEEP)[1],
    "given weights": lambda law, traced: law.rows(law.mass * jnp.ones(6)).log_prob(DEEP)[0],
}


@pytest.mark.parametrize("process", PROCESSES)
def test_only_the_result_is_rounded(process):
    def results():
        def densities(scalars, traced):
            law = prior(process, *scalars, OWN[process])
            return {name: route(law, traced) for name, route in ROUTES.items()}

        def with_slopes(scalars, traced):
            return densities(scalars, traced), jax.jacrev(densities)(scalars, traced)

        traced = {"prepared": jc.prepare(DEEP), "dense": DEEP, "sparse": BCOO.fromdense(DEEP)}
        return jax.jit(with_slopes)(jnp.array([4.5, 1.25]), traced)

    values, slopes = results()
    with jax.enable_x64(False):
        rounded, rounded_slopes = results()
    for name in ROUTES:
        assert rounded[name].dtype == np.float32
        # The next row's rate and the GNBP's logits are themselves rounded.
        assert_allclose(rounded[name], values[name], 2 * ROUNDING, err_msg=name)
        assert_allclose(rounded_slopes[name], slopes[name], 1e-5, err_msg=name)


def test_one_prepared_matrix_serves_both_precisions():
    prepared = jc.prepare(DEEP)

    def density(mass):
        return prior("nbp", mass).log_prob(prepared)

    with jax.enable_x64(False):
        rounded = jax.jit(density)
        value = rounded(4.5)
    assert_allclose(jax.jit(density)(4.5), prior("nbp").log_prob(DEEP[None])[0], 1e-12)
    assert_allclose(value, density(4.5), ROUNDING)


def test_a_large_partition_keeps_its_digits():
    labels = np.arange(200_000) % 1_000

    def density(x):
        return jc.ChineseRestaurantProcess(x, len(labels), 0.25).log_prob(labels)

    exact = jax.value_and_grad(density)(30.0)
    with jax.enable_x64(False):
        assert_allclose(jax.value_and_grad(density)(30.0), exact, ROUNDING)


LARGE = np.array([1e9 + 0.5, 3e9 + 1])


@jit_in_float64()
def log_rising(start, n):
    return (jax.lax.lgamma(start + n) - jax.lax.lgamma(start)).sum()


@pytest.mark.parametrize(
    ("transform", "order"),
    [
        (jax.jit, 0),
        (jax.grad, 1),
        (jax.jacfwd, 1),
        (lambda f: jax.grad(jax.checkpoint(f)), 1),
        (lambda f: lambda x: jax.vmap(jax.grad(f))(x[None])[0], 1),
        (lambda f: jax.grad(lambda x: jax.vmap(f)(x[None]).sum()), 1),
        (jax.hessian, 2),
        (lambda f: jax.grad(jax.grad(f)), 2),
    ],
)
def test_every_transformation_stays_in_float64(transform, order, float32):
    expected = [np.log(special.poch(LARGE, 2.5)), np.log(LARGE), 1 / LARGE][order].sum()
    found = transform(lambda n: log_rising(LARGE, n))(jnp.float32(2.5))
    assert found.dtype == np.float32
    assert_allclose(found, expected, 1e-6)


def concentrated(counts):
    mass = numpyro.sample("mass", dist.Gamma(2.0, 0.5))
    numpyro.sample("counts", jc.NBP(mass, 0.001, num_rows=3), obs=counts)


def masses(counts, **options):
    mcmc = MCMC(
        NUTS(concentrated), num_warmup=300, num_samples=2_000, progress_bar=False, **options
    )
    mcmc.run(jax.random.key(0), counts)
    return np.asarray(mcmc.get_samples(group_by_chain=True)["mass"], float)


def test_nuts_finds_the_posterior_up_to_the_limit(float32):
    counts = COUNTS * 250_000
    assert 2**22 < -jc.NBP(1.0, 0.001, 3).log_prob(counts) < 2**23
    shape = 2 + COUNTS.any(0).sum()
    rate = 0.5 + np.log(3001)
    draws = masses(counts)
    moments = np.stack([draws, draws**2], -1)
    assert (
        chain_z_scores(moments, np.array([shape, shape * (shape + 1) / rate]) / rate).max()
        < Z_LIMIT
    )


@pytest.mark.parametrize("options", [{}, {"num_chains": 2, "chain_method": "vectorized"}])
def test_past_the_limit_of_float32_the_sampler_asks_for_x64(options, float32):
    with pytest.raises(RuntimeError, match="enable_x64"):
        masses(COUNTS * 3_000_000, **options)


def test_a_compiled_helper_keeps_nothing_of_the_sampler_that_first_called_it(float32):
    helper = jax.jit(lambda mass, counts: jc.NBP(mass, 1.3, len(counts)).log_prob(counts))

    def model(counts):
        numpyro.factor("counts", helper(numpyro.sample("mass", dist.Gamma(2.0, 0.5)), counts))

    first, second = (
        MCMC(NUTS(model), num_warmup=5, num_samples=5, progress_bar=False) for _ in "ab"
    )
    first.warmup(jax.random.key(0), COUNTS[:2])
    for mcmc in first, second:
        # JAX would remember the shared array as 32 bits, even for a later test under x64.
        mcmc.run(jax.random.key(0), COUNTS.copy())
        assert np.isfinite(mcmc.get_samples()["mass"]).all()


def test_a_ready_model_keeps_the_logits_of_probabilities_near_one(float32):
    def slope():
        point = {"mass": 1.0, "concentration": 0.0, "probs": jnp.array([12.0, 20.0, 30.0])}
        return jax.grad(partial(potential_energy, jc.gnbp_model, (DEEP,), {}))(point)["probs"]

    with jax.enable_x64(True):
        expected = slope()
    assert_allclose(slope(), expected, 1e-4)


def test_a_chain_that_is_stuck_at_a_probability_of_one_is_refused(float32):
    def model():
        numpyro.sample("counts", jc.GNBP(4.0, 1.0, numpyro.sample("p", dist.Uniform())), obs=DEEP)

    mcmc = MCMC(NUTS(model), num_warmup=0, num_samples=2, progress_bar=False)
    with pytest.raises(RuntimeError, match="Sample the logits"):
        jax.block_until_ready(
            (mcmc.run(jax.random.key(0), init_params={"p": 30.0}), mcmc.last_state)
        )
