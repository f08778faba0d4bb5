"""`prior.weights` and `prior.rows`, which together are the prior."""

from contextlib import ExitStack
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
from scipy import sparse, stats
from scipy.special import expit, logsumexp
from support.processes import COUNTS, OWN, PROCESSES, prior
from support.statistical import assert_mean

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
    grid = np.linspace(-90, 60, 3_001)
    width = counts.shape[1]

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
    masses = np.array([2.0, 5.0])
    stack = np.stack([SEEN, 2 * SEEN])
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
    law = prior("nbp")
    draws = {"w": np.stack([LOG_WEIGHTS, LOG_WEIGHTS + 1])}
    lacking = SEEN * (np.arange(K) > 0)
    found = log_likelihood(partial(model, law, lacking), draws)["N"]
    assert_allclose(found, [law.rows(w).log_prob(lacking) for w in draws["w"]])

    def unobserved():
        numpyro.sample("N", law.rows(numpyro.sample("w", law.weights(K))).to_event(1))

    assert Predictive(unobserved, draws)(KEY)["N"].shape == (2, J, K)
    with pytest.raises(NotImplementedError, match="use the prior itself"):
        Predictive(unobserved, num_samples=2)(KEY)


KEPT = jnp.array([True, True, False])
OTHER_ROWS = "not those that prior.weights counts"


@pytest.mark.parametrize(
    ("counts", "masks", "message"),
    [
        (SEEN + 1, {"rows_mask": KEPT}, OTHER_ROWS),
        (SEEN + 1, {"weights_mask": KEPT}, OTHER_ROWS),
        (SEEN + 1, {"weights_mask": KEPT, "rows_mask": ~KEPT}, OTHER_ROWS),
        (jnp.asarray(SEEN), {"rows_mask": ~KEPT, "size": 2}, OTHER_ROWS),
        (jnp.asarray(SEEN), {"weights_mask": KEPT, "size": 2}, OTHER_ROWS),
        (SEEN, {"weights_mask": KEPT, "rows_mask": KEPT}, "A column has no count"),
        (COUNTS, {}, "A column has no count"),
        (sparse.csr_array(COUNTS), {}, "A column has no count"),
        (SEEN, {"weights_mask": [1, 1, 0]}, "True or False for each of the 3 rows"),
    ],
)
def test_a_model_that_is_not_the_prior_is_refused(counts, masks, message):
    seeded = handlers.seed(partial(model, prior("nbp"), counts, **masks), 0)
    with pytest.raises((ValueError, RuntimeError), match=message):
        log_density(seeded, (), {}, {"w": np.zeros(counts.shape[1])})


def observed(law, rows, obs, *contexts):
    """A site of rows, whose contexts are made as the model runs."""

    def add(name, log_weights):
        with ExitStack() as stack:
            for context in contexts:
                stack.enter_context(context())
            numpyro.sample(name, law.rows(log_weights, rows), obs=obs)

    return add


def joint_of(law, sites, mask=None):
    def parts():
        log_weights = numpyro.sample("w", law.weights(K, mask=mask))
        for index, add in enumerate(sites):
            add(f"part {index}", log_weights)

    return log_density(handlers.seed(parts, 0), (), {}, {"w": LOG_WEIGHTS})[0]


GNBP = prior("gnbp")
ONE_ROW = jc.NBP(4.5, 1.3, 1)
FULL = SEEN + 1


@pytest.mark.parametrize(
    "sites",
    [
        [observed(GNBP, slice(2), FULL[:2]), observed(GNBP, [2], sparse.csr_array(FULL[2:]))],
        [observed(GNBP, None, FULL, partial(handlers.mask, mask=x)) for x in (KEPT, ~KEPT)],
        [observed(GNBP, row, FULL[row]) for row in range(J)],
    ],
    ids=["slices", "masks", "one by one"],
)
def test_the_rows_may_be_divided_among_sites(sites):
    assert_allclose(joint_of(GNBP, sites), joint_of(GNBP, [observed(GNBP, None, FULL)]))


def test_rows_may_be_left_out_tempered_or_scaled_by_hand():
    scores = GNBP.rows(LOG_WEIGHTS).log_prob(FULL)
    base = joint_of(GNBP, [])
    found = joint_of(GNBP, [observed(GNBP, [0, 1], FULL[:2])], KEPT)
    assert_allclose(found, joint_of(GNBP, [], KEPT) + scores[:2].sum())
    for rows, scale in (slice(None), 0.5), (slice(2), 1.5):
        site = observed(GNBP, rows, FULL[rows], partial(handlers.scale, scale=scale))
        assert_allclose(joint_of(GNBP, [site]), base + scale * scores[rows].sum())


@pytest.mark.parametrize(
    ("law", "sites", "message"),
    [
        (GNBP, [observed(GNBP, [0, 1], FULL[:2])], OTHER_ROWS),
        (GNBP, [observed(GNBP, None, FULL)] * 2, OTHER_ROWS),
        (GNBP, [observed(GNBP, None, np.stack([FULL, FULL]))], OTHER_ROWS),
        (GNBP, [observed(GNBP, None, FULL, partial(numpyro.plate, "r", 6, 3))], OTHER_ROWS),
        (ONE_ROW, [observed(ONE_ROW, None, FULL, partial(numpyro.plate, "r", J))], OTHER_ROWS),
        (GNBP, [observed(GNBP, None, FULL, partial(numpyro.plate, "r", J, 2))], "as batch"),
        (GNBP, [observed(GNBP, j, FULL[j] * (np.arange(K) > 0)) for j in range(J)], "no count"),
    ],
    ids=["too few", "twice", "two groups", "a batch's prior", "one row", "no batch", "empty"],
)
def test_rows_that_the_weights_do_not_count_are_refused(law, sites, message):
    with pytest.raises(ValueError, match=message):
        joint_of(law, sites)


def test_rows_from_a_compiled_helper_are_checked_anew_each_time():
    make_rows = jax.jit(type(GNBP).rows)

    def joint(weights_mask, rows_mask):
        def folds():
            log_weights = numpyro.sample("w", GNBP.weights(K, mask=weights_mask))
            numpyro.sample("N", make_rows(GNBP, log_weights).mask(rows_mask), obs=FULL)

        return log_density(folds, (), {}, {"w": LOG_WEIGHTS})[0]

    assert np.isfinite([jax.jit(joint)(mask, mask) for mask in (KEPT, ~KEPT)]).all()
    with pytest.raises(ValueError, match=OTHER_ROWS):
        joint(KEPT, ~KEPT)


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
