from collections import Counter
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from scipy import sparse
from scipy.special import gammaln, logsumexp, softmax
from support.integrated import HYPERPRIORS, SMALL, integrated_moments, moments_of
from support.miswriting import change
from support.processes import COUNTS, OWN, PROCESSES, TABLES, prior
from support.statistical import (
    FALSE_ALARM,
    WIDE_MISS,
    WIDE_Z,
    Z_LIMIT,
    assert_frequencies,
    assert_mean,
    chain_z_scores,
    chi_square_p_value,
)

import jaxcount as jc
from jaxcount.inference import marginal
from jaxcount.processes import gnbp, gnbp_terms

KEY = jax.random.key(0)
each_process = pytest.mark.parametrize("process", PROCESSES)


def row_parameter_of(process, values=None):
    name = {"gnbp": "probs", "bnbp": "dispersion"}.get(process)
    return {name: OWN[process] if values is None else values} if name else {}


def worst_z_score_on_traced_counts(process):
    @jax.jit
    def chain(counts):
        def step(state, key):
            return jc.gibbs_kernel(counts, process, hyperpriors=HYPERPRIORS).step(key, state)

        state = jc.gibbs_kernel(counts, process, hyperpriors=HYPERPRIORS).init(KEY)
        return jax.lax.scan(step, state, jax.random.split(KEY, 2_500))[1]

    draws = {name: np.asarray(x)[None, 200:] for name, x in chain(SMALL).items()}
    return chain_z_scores(moments_of(draws), integrated_moments(process)).max()


@pytest.mark.slow
@each_process
def test_the_kernel_on_traced_counts_finds_the_integrated_posterior(process, optimised):
    assert worst_z_score_on_traced_counts(process) < Z_LIMIT


@pytest.mark.slow
def test_a_wrong_term_in_the_kernel_on_traced_counts_is_noticed(monkeypatch, optimised):
    """The number of columns is taken as twice that of the non-zeros."""
    right = "statistics.column_totals.multiplicities.sum()"
    change(monkeypatch, marginal.arrange_traced, right, "2 * sizes.sum()")
    assert worst_z_score_on_traced_counts("nbp") > WIDE_Z


@pytest.mark.slow
@pytest.mark.parametrize(("process", "discount"), [("bnbp", 0.0), ("gnbp", 0.3)])
def test_gibbs_fn_gives_traced_counts_the_same_update(process, discount):
    def update(counts):
        sites = {"mass": 3.0, "concentration": 1.5}
        function = jc.gibbs_fn(
            counts, process, hyperpriors=HYPERPRIORS, discount=discount, scaled_mass=False
        )
        return jnp.array(list(function(KEY, sites, row_parameter_of(process)).values()))

    np.testing.assert_allclose(jax.jit(update)(COUNTS), update(COUNTS), rtol=1e-6)


@pytest.mark.slow
def test_the_prediction_rules_take_traced_counts_rows_and_sums():
    sums = COUNTS.sum(1) + np.array([0, 1, 0])

    def rules(sums, counts, row, tables):
        law = jc.GroupedPartition(prior("gnbp"), sums)
        other = jc.GroupedPartition(prior("bnbp"), sums)
        return law.table_rule(counts, row, tables), other.prediction_rule(counts, row)

    traced = jax.jit(rules)(sums, COUNTS, 1, TABLES)
    plain = rules(sums, COUNTS, 1, TABLES)
    for found, expected in zip(traced, plain, strict=True):
        np.testing.assert_allclose(found, expected)
    rate = prior("gnbp").concentration - np.log1p(-OWN["gnbp"]).sum()
    odds = [np.append(COUNTS[1], 0), np.append(TABLES.sum(0), prior("gnbp").mass) / rate]
    np.testing.assert_allclose(traced[0], odds / np.sum(odds))


def test_a_padded_density_sums_to_the_probability_of_fitting():
    law = jc.NBP(4.0, 9.0, 1)
    matrices = np.array(list(product(range(14), repeat=3)))[:, None]
    mean = float(law.expected_num_columns)
    sizes = np.arange(4)
    fits = logsumexp(sizes * np.log(mean) - mean - gammaln(sizes + 1))
    assert logsumexp(law.padded(3).log_prob(matrices)) == pytest.approx(fits, abs=1e-9)


@pytest.mark.slow
def test_padded_draws_follow_the_density():
    law = jc.BNBP(0.3, 4.0, [0.5, 1.0]).padded(6)
    size = 20_000
    draws = np.asarray(law.sample(KEY, (size,)))
    kinds, numbers = np.unique(draws, axis=0, return_counts=True)
    assert_frequencies(numbers, np.exp(law.log_prob(kinds)), size)


GNBP = jc.GNBP(2.0, 0.4, [0.3, 0.6])
FEW_COUNTS = np.array([[4, 0, 1], [3, 0, 2]])
SEATINGS = list(product(*(range(min(n, 1), n + 1) for n in FEW_COUNTS.flat)))


def p_value_of_table_counts():
    keys = jax.random.split(KEY, 20_000)
    draws = jax.vmap(GNBP.sample_table_counts, (0, None))(keys, FEW_COUNTS)
    joints = GNBP.log_prob(FEW_COUNTS, table_counts=np.reshape(SEATINGS, (-1, 2, 3)))
    found = Counter(map(tuple, draws.reshape(len(keys), -1).tolist()))
    return chi_square_p_value([found[x] for x in SEATINGS], softmax(joints), len(keys))


@pytest.mark.slow
def test_table_counts_follow_their_conditional():
    assert p_value_of_table_counts() > FALSE_ALARM
    tables = GNBP.sample_table_counts(KEY, sparse.csr_array(FEW_COUNTS))
    assert tuple(tables.toarray().flat) in SEATINGS


@pytest.mark.slow
def test_a_wrong_term_in_the_traced_table_counts_is_noticed(monkeypatch):
    change(monkeypatch, gnbp_terms.draw_tables, "sizes - discount", "sizes + 1 - discount")
    # A new function is traced afresh, and leaves nothing in the cache of the right one.
    afresh = jax.jit(partial(gnbp._draw_tables.__wrapped__), static_argnums=0)
    monkeypatch.setattr(gnbp, "_draw_tables", afresh)
    assert p_value_of_table_counts() < WIDE_MISS


@pytest.mark.slow
@each_process
def test_the_truncated_density_approaches_the_infinite_one(process):
    law = prior(process)
    grid = np.linspace(-40, 25, 4_001)

    def gap(size):
        atom = jc.TruncatedProcess(process, law.mass / size, law.concentration, 1)
        rows = atom.rows(grid[:, None, None], **row_parameter_of(process))

        def log_mean(values):
            return logsumexp(atom.log_prob(grid[:, None]) + values) + np.log(grid[1] - grid[0])

        used = COUNTS[:, COUNTS.any(0)]
        columns = [log_mean(rows.log_prob(x[:, None]).sum(1)) for x in used.T]
        hit = log_mean(np.log(-np.expm1(rows.log_prob(np.zeros((3, 1))).sum(1))))
        value = np.sum(columns) + (size - len(columns)) * np.log1p(-np.exp(hit))
        padded = np.pad(used, [(0, 0), (0, size - len(columns))])
        return abs(value - float(law.padded(size).log_prob(padded)))

    coarse = gap(500)
    fine = gap(50_000)
    assert fine < 2e-3
    assert fine == pytest.approx(coarse / 100, rel=0.1)


@pytest.mark.slow
@each_process
def test_truncated_draws_have_the_means_that_the_density_gives(process):
    law = jc.TruncatedProcess(process, 3.0, 6.0, 2)
    grid = np.linspace(-40, 10, 2_001)
    weights = softmax(law.log_prob(np.stack([grid, np.zeros_like(grid)], 1)))
    assert_mean(law.sample(KEY, (20_000,)), weights @ grid)
    rows = law.rows(np.array([-1.0, 0.5]), **row_parameter_of(process, 0.6))
    draws = rows.sample(KEY, (20_000,))
    assert_mean(draws, rows.mean)
    assert_mean((draws - rows.mean) ** 2, rows.variance)


@pytest.mark.slow
def test_mini_batch_svi_agrees_with_the_full_batch(optimised):
    x = np.linspace(-1, 1, 240)
    truth = np.log([4.0, 1.0, 0.3, 2.0])
    process = jc.TruncatedProcess("gnbp", 6.0, 1.0, 4)
    counts = process.rows(truth + 0.7 * x[:, None], probs=0.5).sample(KEY)

    def model(batch):
        weights = numpyro.sample("w", process)
        slope = numpyro.sample("slope", dist.Normal())
        with numpyro.plate("rows", len(x), subsample_size=batch) as rows:
            law = process.rows(weights + slope * jnp.asarray(x)[rows, None], probs=0.5)
            numpyro.sample("counts", law, obs=counts[rows])

    def fitted(batch):
        optimiser = optax.adam(optax.cosine_decay_schedule(0.03, 6_000))
        svi = SVI(model, AutoNormal(model), optimiser, Trace_ELBO())
        found = svi.run(KEY, 6_000, batch, progress_bar=False).params
        return [np.append(found[f"w_auto_{k}"], found[f"slope_auto_{k}"]) for k in ("loc", "scale")]

    means, scales = fitted(None)
    batch_means, batch_scales = fitted(24)
    assert (np.abs(batch_means - means) < 0.5 * scales).all()
    np.testing.assert_allclose(batch_scales, scales, rtol=0.25)
    assert (np.abs(means - np.append(truth, 0.7)) < Z_LIMIT * scales).all()


def test_a_truncated_process_works_in_float32(float32):
    law = jc.TruncatedProcess("bnbp", 2.0, 1.0, 1_000)
    weights = law.sample(KEY)
    value = law.log_prob(weights) + law.rows(weights, dispersion=2.0).log_prob(np.ones(1_000))
    assert value.dtype == np.float32
    assert np.isfinite(value)


def test_bad_shapes_and_parameters_are_refused():
    law = jc.TruncatedProcess("gnbp", 2.0, 1.0, 3)
    with pytest.raises(ValueError, match="Give 3 log weights"):
        law.rows(np.zeros(4), probs=0.5)
    with pytest.raises(TypeError, match="takes probs or logits"):
        law.rows(np.zeros(3), dispersion=0.5)
    with pytest.raises(ValueError, match="Expected 9 columns"):
        prior("nbp").padded(9).log_prob(COUNTS)
