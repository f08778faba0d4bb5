"""`prior.weights` and `prior.rows`, which together are the prior."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, log_likelihood
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.util import log_density
from processes import COUNTS, OWN, PROCESSES, prior
from scipy import sparse, stats
from scipy.special import expit, logsumexp
from statistical import assert_mean

import jaxcount as jc

SEEN = COUNTS[:, COUNTS.any(0)]
J, K = SEEN.shape
LOG_WEIGHTS = np.linspace(-1, 1, K)
KEY = jax.random.key(0)
each_process = pytest.mark.parametrize("process", PROCESSES)


def model(law, counts, *, weights_mask=None, rows_mask=True, size=None):
    log_weights = numpyro.sample("w", law.weights(counts.shape[1], mask=weights_mask))
    with numpyro.plate("rows", counts.shape[0], subsample_size=size) as batch:
        rows = counts if size is None else counts[batch]
        with handlers.mask(mask=rows_mask if np.ndim(rows_mask) == 0 else rows_mask[batch]):
            numpyro.sample("N", law.rows(log_weights, batch), obs=rows)


def integrated(law, counts, **masks):
    """ln ∫ f(N, w) dw. The density is a product over columns, so each has its own integral."""
    grid, width = np.linspace(-90, 60, 3_001), counts.shape[1]

    @jax.jit
    def joint(log_weights):
        return log_density(partial(model, law, counts, **masks), (), {}, {"w": log_weights})[0]

    base = joint(np.zeros(width))
    lines = [jax.vmap(joint)(grid[:, None] * unit) - base for unit in np.eye(width)]
    return base + (logsumexp(lines, 1) + np.log(grid[1] - grid[0])).sum()


@pytest.mark.slow
@each_process
@pytest.mark.parametrize("discount", [0, 0.4, -1.5])
def test_integrating_the_weights_out_gives_log_prob(process, discount):
    law = prior(process, discount=discount)
    assert_allclose(integrated(law, SEEN), law.log_prob(COUNTS), rtol=1e-9)


@pytest.mark.slow
@each_process
def test_a_masked_row_is_held_out(process):
    kept = np.array([True, True, False])
    counts = SEEN[:, SEEN[kept].any(0)]
    assert counts.shape[1] < K
    found = integrated(prior(process), counts, weights_mask=kept, rows_mask=jnp.asarray(kept))
    assert_allclose(found, prior(process, own=OWN[process][kept]).log_prob(SEEN[kept]), rtol=1e-9)


def by_scipy(process, log_weights):
    own = OWN[process][:, None]
    if process == "nbp":
        return stats.poisson(np.exp(log_weights) * own)
    if process == "gnbp":
        return stats.nbinom(np.exp(log_weights), 1 - own)
    return stats.nbinom(own, expit(-log_weights))


@pytest.mark.slow
@each_process
@pytest.mark.parametrize("shifts", [0, np.arange(J * K).reshape(J, K) / 9], ids=["shared", "own"])
def test_every_kind_of_rows_has_the_usual_density(process, shifts):
    rows = prior(process).rows(LOG_WEIGHTS + shifts)
    expected = by_scipy(process, LOG_WEIGHTS + shifts)
    scores = expected.logpmf(SEEN).sum(1)
    for convert in np.asarray, sparse.csr_array, jc.Counts, jc.prepare:
        assert_allclose(rows.log_prob(convert(SEEN)), scores, rtol=1e-10)
    for convert in jnp.asarray, BCOO.fromdense, partial(BCOO.fromdense, n_batch=1):
        assert_allclose(jax.jit(type(rows).log_prob)(rows, convert(SEEN)), scores, rtol=1e-10)
    assert_allclose(rows.log_prob(sparse.csr_array(SEEN[:1])), expected.logpmf(SEEN[0]).sum(1))
    assert_allclose([rows.mean, rows.variance], expected.stats(), rtol=1e-10)
    assert_mean(rows.sample(KEY, (4_000,))[:, 1, 2], rows.mean[1, 2])


@pytest.mark.slow
@pytest.mark.parametrize("convert", [jnp.asarray, jc.Counts])
def test_subsamples_average_to_the_whole_density(convert):
    def joint(batch, size=2):
        subsampled = partial(model, prior("gnbp"), convert(SEEN), size=size)
        return log_density(subsampled, (), {}, {"w": LOG_WEIGHTS, "rows": batch})[0]

    estimates = list(map(jax.jit(joint), jnp.array([[0, 1], [2, 0], [1, 2]])))
    assert np.ptp(estimates) > 1
    assert_allclose(np.mean(estimates), joint(jnp.arange(J), None), rtol=1e-10)


def test_matrices_in_a_plate_have_their_own_weights():
    masses, stack = np.array([2.0, 5.0]), np.stack([SEEN, 2 * SEEN])
    log_weights = np.stack([LOG_WEIGHTS, -LOG_WEIGHTS])

    def several():
        law = prior("bnbp", masses[:, None])
        with numpyro.plate("matrices", 2, dim=-2):
            w = numpyro.sample("w", law.weights(K))
            with numpyro.plate("rows", J):
                numpyro.sample("N", law.rows(w), obs=stack)

    each = [
        log_density(partial(model, prior("bnbp", mass), counts), (), {}, {"w": w})[0]
        for mass, counts, w in zip(masses, stack, log_weights, strict=True)
    ]
    assert_allclose(log_density(several, (), {}, {"w": log_weights[:, None]})[0], sum(each))


@pytest.mark.slow
def test_svi_on_sparse_batches_agrees_with_nuts_on_the_exact_density(float32, optimised):
    counts = jc.Counts(jc.GNBP(30.0, 2.0, probs=0.6, num_rows=60).sample(KEY))

    def either(is_explicit):
        mass = numpyro.sample("mass", dist.LogNormal(3.0, 2.0))
        law = jc.GNBP(mass, numpyro.sample("c", dist.LogNormal()), probs=0.6, num_rows=60)
        return model(law, counts, size=10) if is_explicit else numpyro.sample("N", law, obs=counts)

    mcmc = MCMC(NUTS(either), num_warmup=300, num_samples=1_000, progress_bar=False)
    mcmc.run(KEY, False)
    guide = AutoNormal(partial(either, True))
    svi = SVI(guide.model, guide, optax.adam(optax.cosine_decay_schedule(0.1, 4_000)), Trace_ELBO())
    found = guide.median(svi.run(KEY, 4_000, progress_bar=False).params)
    for name, draws in mcmc.get_samples().items():
        assert abs(found[name] - draws.mean()) < 0.5 * draws.std()


def test_posterior_draws_score_and_replicate_rows():
    law, draws = prior("nbp"), {"w": np.stack([LOG_WEIGHTS, LOG_WEIGHTS + 1])}
    lacking = SEEN * (np.arange(K) > 0)
    found = log_likelihood(partial(model, law, lacking), draws)["N"]
    assert_allclose(found, [law.rows(w).log_prob(lacking) for w in draws["w"]])

    def unobserved():
        numpyro.sample("N", law.rows(numpyro.sample("w", law.weights(K))).to_event(1))

    assert Predictive(unobserved, draws)(KEY)["N"].shape == (2, J, K)
    with pytest.raises(NotImplementedError, match="use the prior itself"):
        Predictive(unobserved, num_samples=2)(KEY)


KEPT = jnp.array([True, True, False])


@pytest.mark.parametrize(
    ("counts", "masks", "message"),
    [
        (SEEN + 1, {"rows_mask": KEPT}, "different masks"),
        (SEEN + 1, {"weights_mask": KEPT}, "different masks"),
        (SEEN + 1, {"weights_mask": KEPT, "rows_mask": ~KEPT}, "different masks"),
        (SEEN, {"weights_mask": KEPT, "rows_mask": KEPT}, "A column has no count"),
        (COUNTS, {}, "A column has no count"),
        (sparse.csr_array(COUNTS), {}, "A column has no count"),
        (SEEN, {"weights_mask": [1, 1, 0]}, "True or False for each of the 3 rows"),
    ],
)
def test_a_model_that_is_not_the_prior_is_refused(counts, masks, message):
    kernel = NUTS(partial(model, prior("nbp"), counts, **masks))
    with pytest.raises((ValueError, RuntimeError), match=message):
        jax.block_until_ready(kernel.init(KEY, 1, None, (), {}))


def in_a_plate():
    with numpyro.plate("rows", J):
        numpyro.sample("w", prior("nbp").weights(K))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (in_a_plate, "outside the plate over rows"),
        (lambda: prior("nbp").rows(LOG_WEIGHTS).log_prob(COUNTS), f"rows with {K} columns"),
        (lambda: prior("nbp").rows(LOG_WEIGHTS).log_prob(-SEEN), "Negative"),
        (lambda: prior("nbp").rows(LOG_WEIGHTS, [0, 3]), "index 3 is out of bounds"),
        (lambda: prior("nbp").rows([np.nan]), r"log_weights\[0\] is nan"),
        (lambda: prior("nbp", np.ones(J)).rows(LOG_WEIGHTS), "lines up with the rows"),
        (lambda: prior("nbp").weights(K).log_prob(np.zeros(2)), f"Give {K} log weights"),
        (lambda: jax.jit(lambda i: prior("nbp").rows(LOG_WEIGHTS, i).mean)(3), "beyond the prior"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((ValueError, IndexError, RuntimeError), match=message):
        jax.block_until_ready(call())
