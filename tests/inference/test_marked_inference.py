"""Fitting the marked GNBP, and what its posterior predicts."""

import pickle
from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import MCMC
from numpyro.infer.util import log_density
from scipy import sparse, special, stats
from support import marked
from support.integrated import SMALL
from support.statistical import WIDE_Z, Z_LIMIT, assert_mean

import jaxcount as jc
from jaxcount.inference.marked.gibbs import MarkedGibbs
from jaxcount.numerics import splitmix
from jaxcount.processes.hyperpriors import as_arrays
from jaxcount.processes.marked.marks import DiscountedMarkedProcess
from jaxcount.processes.marked.sparse_draws import draw_matrix
from jaxcount.processes.process import PriorParameters

pytestmark = pytest.mark.slow

HYPERPRIORS = jc.Hyperpriors(
    mass=(8, 1), concentration=(6, 4), row=(3, 2), discount=(24, 6), shape=(12, 18)
)
PRIORS = as_arrays(HYPERPRIORS)
SAMPLER = MarkedGibbs(DiscountedMarkedProcess())
NUM_MATRICES = 1_000


@cache
def simulated():
    """Parameters from the hyperpriors, each with a matrix of three rows."""
    rng = np.random.default_rng(0)
    pairs = []
    for _ in range(NUM_MATRICES):
        scaled_mass, c, excess = rng.gamma([8, 6, 12], [1, 1 / 4, 1 / 18])
        discount = np.float64(-4 + 4.99 * rng.beta(24, 6))
        process = DiscountedMarkedProcess(shape=0.05 + excess, discount=discount)
        mass = scaled_mass * (1 - discount) / c**discount
        parameters = PriorParameters(process, mass, c, special.logit(rng.beta(3, 2, 3)))
        pairs.append((parameters, sparse.csr_array(draw_matrix(parameters, rng).astype(int))))
    return pairs


def joint_z_scores(spoil=lambda data: data, num_matrices=NUM_MATRICES):
    """A posterior draw has the same joint distribution with the matrix as its true parameters."""
    rng = np.random.default_rng(1)

    def features(parameters, matrix):
        process, mass, c, logits = parameters
        values = [np.log(mass), np.log(c), np.log(process.shape), process.discount, *logits[:2]]
        data = [1, np.log1p(matrix.shape[1]), np.log1p(matrix[[0]].sum()), np.log1p(matrix.nnz)]
        return [x * y for x in values for y in data + values]

    gaps = []
    for truth, matrix in simulated()[:num_matrices]:
        (data,) = SAMPLER.datasets([matrix])
        seeds = rng.integers(2**64, size=130, dtype=np.uint64)
        start = SAMPLER.init(seeds[0], data)
        end, _ = SAMPLER.make_draws_on_host(seeds, start, spoil(data), PRIORS, np.array([130]))
        gaps.append(np.subtract(features(end.draw, matrix), features(truth, matrix)))
    return np.abs(np.mean(gaps, 0)) / np.std(gaps, 0) * np.sqrt(num_matrices)


def test_the_kernel_has_the_joint_distribution():
    assert joint_z_scores().max() < Z_LIMIT


def test_a_wrong_term_in_the_kernel_is_noticed():
    def spoil(data):
        entries = data.columns.entries
        wrong = entries._replace(counts=1.5 * entries.counts)  # in the term n ln p alone
        return data._replace(columns=data.columns._replace(entries=wrong))

    assert joint_z_scores(spoil, 800).max() > WIDE_Z


def test_the_jax_kernel_makes_the_loops_draws_under_scan():
    kernel = jc.gibbs_kernel(SMALL, "mgnbp", discount="infer", hyperpriors=HYPERPRIORS)
    keys = jax.random.split(jax.random.key(0), 16)
    (data,) = SAMPLER.datasets([sparse.csr_array(SMALL)])
    seeds = np.asarray(jax.vmap(splitmix.seed_of)(keys))
    run = jax.jit(lambda state: jax.lax.scan(lambda x, key: kernel.step(key, x), state, keys))
    state = kernel.init(keys[0], {"shape": 0.6})
    assert state.position["shape"] == 0.6
    # These starts cover the uncorrected sweeps, the tuned ones, and those after the tuning.
    for num_earlier in 40, 92:
        start = state.inner._replace(tuning_sweeps=np.int32(num_earlier))
        state, draws = run(state._replace(inner=start))
        on_host = jax.device_get(start)
        end, expected = SAMPLER.make_draws_on_host(seeds, on_host, data, PRIORS, np.ones(16, int))
        for name, values in SAMPLER.parameters(expected, 2).named().items():
            assert_allclose(draws[name], values, rtol=1e-5)

    seen = SMALL[:, SMALL.any(0)]
    weights = np.exp(end.log_weights[: seen.shape[1]])
    logits = end.draw.row_parameter[:2, None] + end.marks[: seen.shape[1]]
    expected = stats.nbinom.logpmf(seen, weights, special.expit(-logits)).sum()
    assert state.log_likelihood == pytest.approx(expected, 1e-5)


def log_posterior(x):
    """That of ln γ, ln c, ln(s − 0.05) and the logits of `SMALL`, without a discount."""
    mass, c, excess = np.exp(x[:3])
    value = marked.log_density(SMALL, mass, c, x[3:], 0.05 + excess, 0.0)
    value += (stats.gamma.logpdf(np.exp(x[:3]), [8, 6, 12], scale=[1, 1 / 4, 1 / 18]) + x[:3]).sum()
    return value + (3 * special.log_expit(x[3:]) + 2 * special.log_expit(-x[3:])).sum()


@cache
def mode():
    return jc.fit(SMALL, "mgnbp", method="map", hyperpriors=HYPERPRIORS)


def at_mode():
    return {name: values[0, 0] for name, values in mode().samples.items()}


def test_the_mode_is_that_of_the_density():
    at = at_mode()
    x = np.append(np.log([at["mass"], at["concentration"], at["shape"] - 0.05]), at["logits"])
    top = log_posterior(x)
    for step in 0.01 * np.eye(5):
        assert max(log_posterior(x + step), log_posterior(x - step)) < top


def test_the_ready_model_has_that_density():
    sites = {name: value for name, value in at_mode().items() if name != "logits"}
    scalars = [sites["mass"], sites["concentration"], sites["shape"] - 0.05]
    x = np.append(np.log(scalars), special.logit(sites["probs"]))
    jacobian = x[:3].sum() + np.log(sites["probs"] * (1 - sites["probs"])).sum()
    expected = log_posterior(x) - jacobian - 2 * special.betaln(3, 2)
    found, _ = log_density(jc.mgnbp_model, (SMALL,), {"hyperpriors": HYPERPRIORS}, sites)
    assert found == pytest.approx(expected, abs=1e-6)


def test_a_held_out_row_is_the_next_row_with_its_logit_integrated_out():
    rows = np.array([[0] * 8, [2, 0, 0, 7, 1, 0, 3, 1], [0, 900, 0, 0, 0, 0, 0, 0]])
    logits = np.arange(-9, 12, 0.35)
    given = mode().predictive(logits=logits).log_prob(rows[:, None, None, None])[:, 0, 0]
    log_prior = (
        3 * special.log_expit(logits) + 2 * special.log_expit(-logits) - special.betaln(3, 2)
    )
    expected = special.logsumexp(given + log_prior, 1) + np.log(0.35)
    assert_allclose(mode().log_predictive(rows), expected, atol=5e-3)


def test_under_a_vague_prior_empty_rows_are_scored_and_mislead_no_other():
    def posterior(logit_of_empty_row):
        draws = mode()._draws
        draws = draws._replace(
            row_parameter=np.append(draws.row_parameter, [[[logit_of_empty_row]]], -1)
        )
        counts = jc.Counts(np.vstack([SMALL, 0 * SMALL[0]]))
        return jc.Posterior("mgnbp", "map", jc.Hyperpriors(row=(0.001, 0.001)), counts, draws)

    rows = np.array([[0] * 6, [2, 0, 0, 7, 1, 0]])
    found = posterior(-900.0).log_predictive(rows)
    assert_allclose(found, posterior(-25.0).log_predictive(rows), atol=1e-6)
    # Half of this prior lies where a row is surely empty, and nearly all the rest where none is.
    assert found[0] == pytest.approx(np.log(0.5), abs=0.01)


def test_further_rows_have_the_next_rows_distribution():
    at = at_mode()
    draws = [mode().sample_rows(1, random_state=seed).matrix.toarray()[0] for seed in range(400)]

    def probability_of_zero(column, logit):
        others = at["concentration"], at["shape"], 0.0
        after = marked.log_column(np.append(column, 0), np.append(at["logits"], logit), *others)
        return np.exp(after - marked.log_column(column, at["logits"], *others))

    seen = np.flatnonzero(SMALL.any(0))
    zeros = [[probability_of_zero(SMALL[:, k], x) for k in seen] for x in at["logits"]]
    assert_mean([row[seen] == 0 for row in draws], np.mean(zeros, 0))
    new = mode().predictive(logits=at["logits"]).num_new_columns.mean.mean()
    assert_mean([len(row) - SMALL.shape[1] for row in draws], new)


def test_a_fit_recovers_its_parameters_passes_its_checks_and_beats_the_gnbp():
    process = DiscountedMarkedProcess(shape=np.float64(0.35), discount=np.float64(0.2))
    truth = PriorParameters(process, 80.0, 2.0, np.linspace(-1, 0, 30))
    counts = draw_matrix(truth, np.random.default_rng(0)).astype(int)
    posterior = jc.fit(counts, "mgnbp", discount="infer")
    summary = posterior.summary()
    assert list(summary.index) == ["mass", "concentration", "shape", "discount"]
    assert (abs(summary["mean"] - [80, 2, 0.35, 0.2]) < 4 * summary.sd).all()
    assert posterior.check(50).summary().miss.max() < 0.2

    options = {"num_folds": 2, "num_chains": 2}
    table = jc.compare_priors(counts.tocsr()[:24], processes=["gnbp", "mgnbp"], **options)
    assert table.index.tolist() == ["mgnbp", "gnbp"]
    assert table.difference["gnbp"] < -3 * table.standard_error["gnbp"]


@pytest.mark.parametrize("discount", [0.0, 0.3, "infer"])
def test_a_fit_is_saved_and_resumed(discount, tmp_path):
    settings = {"discount": discount, "hyperpriors": HYPERPRIORS, "num_samples": 1_200}
    posterior = jc.fit(SMALL, "mgnbp", **settings)
    jc.save(posterior, tmp_path / "model")

    def stop_halfway(done, total):
        if 2 * done > total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        jc.fit(SMALL, "mgnbp", checkpoint=tmp_path / "chains", progress=stop_halfway, **settings)
    resumed = jc.fit(SMALL, "mgnbp", checkpoint=tmp_path / "chains", **settings)
    assert ("discount" in posterior.samples) == bool(discount)
    for again in resumed, jc.load(tmp_path / "model"), pickle.loads(pickle.dumps(posterior)):
        jax.tree.map(np.testing.assert_array_equal, again.samples, posterior.samples)


def test_what_needs_one_rate_for_all_columns_is_refused_by_name():
    with pytest.raises(ValueError, match="'mgnbp' has no published sweep"):
        jc.fit(SMALL, "mgnbp", kernel="published")
    chains = MCMC(
        jc.Gibbs(SMALL, "mgnbp"),
        num_warmup=1,
        num_samples=1,
        num_chains=2,
        chain_method="vectorized",
    )
    with pytest.raises(ValueError, match=r"shape\[0\] is 0.01"):
        chains.run(jax.random.key(0), init_params={"shape": np.array([0.01, 5.0])})
    with pytest.raises(ValueError, match="'mgnbp' has no gibbs_fn"):
        jc.gibbs_fn(SMALL, "mgnbp", hyperpriors=HYPERPRIORS)
    with pytest.raises(ValueError, match="'mgnbp' has no scorer"):
        mode().scorer()
    with pytest.raises(ValueError, match="'mgnbp' has no finite vocabulary"):
        mode().predictive(probs=0.5, vocabulary="finite")
    with pytest.raises(ValueError, match="'mgnbp' has no log likelihood by row"):
        mode().to_arviz(log_likelihood=True)
