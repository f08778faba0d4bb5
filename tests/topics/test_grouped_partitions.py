from collections import Counter
from itertools import permutations

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS, Predictive
from scipy import integrate, sparse, stats
from scipy.special import logsumexp, softmax
from support.partitions import log_weight, partitions, seatings, tally
from support.processes import prior
from support.statistical import Z_LIMIT, assert_frequencies, chain_z_scores

import jaxcount as jc

SUMS = (3, 0, 2)
ROWS = np.repeat(np.arange(3), SUMS)
OWN = {"bnbp": np.array([0.4, 1.1, 2.5]), "gnbp": np.array([0.3, 0.5, 0.8])}
MASS = 2.5
C = 1.3
both = pytest.mark.parametrize("process", OWN)


def law(process, sums=SUMS, mass=MASS, **options):
    return jc.GroupedPartition(prior(process, mass, C, OWN[process], **options), sums)


def padded(labels):
    counts = tally(ROWS, labels, 3)
    return np.pad(counts, [(0, 0), (0, 5 - counts.shape[1])])


ALL = np.array([padded(z) for z in partitions(5)])


def columns_of(matrix):
    return tuple(map(tuple, matrix.T[matrix.any(0)].tolist()))


MATRICES = sorted({order for counts in ALL for order in permutations(columns_of(counts))})


def as_matrix(columns):
    return np.pad(np.transpose(columns), [(0, 0), (0, 5 - len(columns))])


@both
def test_the_eppf_sums_to_one_and_follows_its_definition(process):
    weights = [log_weight(process, ROWS, z, MASS, C, OWN[process]) for z in partitions(5)]
    np.testing.assert_allclose(np.exp(law(process).log_eppf(ALL)), softmax(weights), rtol=1e-9)


@both
def test_matrices_with_the_row_sums_have_total_probability_one(process):
    values = law(process).log_prob(np.array([as_matrix(columns) for columns in MATRICES]))
    assert logsumexp(values) == pytest.approx(0, abs=1e-9)


@pytest.mark.slow
@both
def test_every_kind_of_matrix_has_one_value(process):
    model = law(process)
    counts = ALL[30]
    kinds = sparse.csr_array(counts), jc.Counts(counts), jc.prepare(counts), counts.tolist()
    values = [model.log_eppf(kind) for kind in kinds]
    values += [jax.jit(model.log_eppf)(kind) for kind in (counts, jc.prepare(counts))]
    np.testing.assert_allclose(values, model.log_eppf(ALL)[30], rtol=1e-8)


def test_the_joint_with_tables_sums_to_the_joint():
    for z in partitions(5)[::5]:
        terms = [law("gnbp").log_joint_with_tables(tables) for tables in seatings(ROWS, z)]
        assert logsumexp(terms) == pytest.approx(float(law("gnbp").log_joint(padded(z))))


@pytest.mark.slow
@pytest.mark.parametrize("token", [0, 4])
def test_the_bnbp_rule_is_a_ratio_of_joints(token):
    others = np.delete(ROWS, token)
    for z in partitions(4):
        choices = [padded(np.insert(z, token, k)) for k in range(max(z) + 2)]
        rule = law("bnbp").prediction_rule(tally(others, z, 3), ROWS[token])
        np.testing.assert_allclose(rule, softmax(law("bnbp").log_joint(np.array(choices))))


def test_the_gnbp_rule_is_a_ratio_of_joints():
    model = law("gnbp")
    others = ROWS[1:]
    for z in partitions(4):
        for tables in seatings(others, z):
            odds = np.zeros(max(z) + 2)
            for k in range(len(odds)):
                odds[k] += np.exp(model.log_joint_with_tables([*tables, (0, k, 1)]))
            for i, (row, k, size) in enumerate(tables):
                if row == 0:
                    joined = [*tables[:i], (row, k, size + 1), *tables[i + 1 :]]
                    odds[k] += np.exp(model.log_joint_with_tables(joined))
            table_counts = tally(*np.transpose(tables)[:2], 3)
            rule = model.prediction_rule(tally(others, z, 3), 0, table_counts=table_counts)
            np.testing.assert_allclose(rule, odds / odds.sum())


def test_large_gnbp_row_sums_match_their_integral():
    sums = np.array([400, 0, 2500])
    value = float(law("gnbp", sums).log_prob_row_sums())

    def ratio(g):
        rows = stats.nbinom.logpmf(sums, g, 1 - OWN["gnbp"]).sum()
        return np.exp(stats.gamma.logpdf(g, MASS, scale=1 / C) + rows - value)

    assert integrate.quad(ratio, 1, 1000, points=range(50, 500, 25))[0] == pytest.approx(1)


@pytest.mark.slow
@both
def test_gradients_match_differences(process):
    def value(x):
        return jc.GroupedPartition(prior(process, x[0], x[1], x[2:]), SUMS).log_prob(ALL[20])

    x = np.r_[MASS, C, OWN[process]]
    steps = 1e-5 * np.eye(5)
    differences = [(value(x + step) - value(x - step)) / 2e-5 for step in steps]
    np.testing.assert_allclose(jax.grad(value)(x), differences, atol=1e-6)


def check_draws(process, size):
    draws = np.asarray(law(process).sample(jax.random.key(0), (size,)))
    seen = Counter(map(columns_of, draws))
    chances = np.exp(law(process).log_prob(np.array([as_matrix(m) for m in MATRICES])))
    assert sum(seen[columns] for columns in MATRICES) == size
    assert_frequencies([seen[columns] for columns in MATRICES], chances, size)


@pytest.mark.slow
@both
def test_draws_follow_the_distribution_of_whole_matrices(process):
    check_draws(process, 10_000)


@pytest.mark.slow
@both
def test_float32_draws_follow_the_distribution_of_whole_matrices(process, float32):
    check_draws(process, 4_000)


@both
@pytest.mark.parametrize("sums", [(0, 0, 0), (0, 1, 0)])
def test_the_smallest_row_sums_have_one_matrix(process, sums):
    draw = law(process, sums).sample(jax.random.key(0))
    assert draw.tolist() == [[1] * n + [0] * (sum(sums) - n) for n in sums]
    assert law(process, sums).log_prob(draw) == pytest.approx(0, abs=1e-9)


def test_a_traced_draw_that_does_not_fit_raises():
    draw = jax.jit(law("bnbp", mass=1e4, max_columns=2).sample)
    with pytest.raises(RuntimeError, match="max_columns"):
        jax.block_until_ready(draw(jax.random.key(0)))


@pytest.mark.slow
@both
def test_a_grouped_partition_is_a_numpyro_component(process):
    def model(counts=None):
        mass = numpyro.sample("mass", dist.Gamma(2, 1))
        with numpyro.plate("matrices", 2):
            numpyro.sample("counts", law(process, mass=mass, max_columns=5), obs=counts)

    draws = Predictive(model, num_samples=20)(jax.random.key(0))["counts"]
    assert draws.shape == (20, 2, 3, 5)
    assert (draws.sum(-1) == np.array(SUMS)).all()

    chain = MCMC(NUTS(model), num_warmup=200, num_samples=1000, progress_bar=False)
    chain.run(jax.random.key(0), ALL[-2:])
    grid = np.linspace(0.01, 30, 600)
    density = law(process, mass=grid[:, None]).log_prob(ALL[-2:]).sum(1) + np.log(grid) - grid
    assert chain_z_scores(chain.get_samples(True)["mass"], softmax(density) @ grid) < Z_LIMIT


def test_other_row_sums_are_impossible_when_traced():
    assert jax.jit(law("bnbp").log_prob)(jnp.ones((3, 2))) == -np.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jc.GroupedPartition(jc.NBP(1.0, 1.0, 3), SUMS), "BNBP or a GNBP, not NBP"),
        (lambda: law("bnbp", (1, 2)), "each of the 3 rows"),
        (lambda: law("bnbp", (1, 2, -1)), r"row_sums\[2\]"),
        (lambda: jax.jit(lambda m: law("bnbp", m).log_prob_row_sums())(ROWS[:3]), "traced"),
        (lambda: law("bnbp").log_prob(np.ones((3, 3))), "Row 1 sums to 3, but must sum to 0"),
        (lambda: law("bnbp", (50, 50, 50)).log_prob_row_sums(), "limit is 10,000"),
        (lambda: law("bnbp", (10**6, 0, 0)).sample(jax.random.key(0)), "num_sweeps"),
        (lambda: law("bnbp").prediction_rule(ALL[0], 0), "Row 0 sums to 3, but must sum to 2"),
        (lambda: law("gnbp").prediction_rule([[2], [0], [2]], 0), "needs table_counts"),
        (lambda: law("bnbp").log_joint_with_tables([(0, 0, 3)]), "no tables"),
        (lambda: law("gnbp").log_joint_with_tables([(0, 0, 3)]), "Row 2 sums to 0"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
