"""The marked GNBP as a prior: its density, its draws, its next row and its explicit weights."""

import itertools
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density
from scipy import sparse, special, stats
from support import marked
from support.processes import COUNTS
from support.statistical import Z_LIMIT, assert_frequencies, assert_mean

import jaxcount as jc
from jaxcount.processes.marked import sparse_draws

LOGITS = special.logit([0.3, 0.75, 0.5])
KEY = jax.random.key(0)


def prior(c=1.3, shape=0.7, discount=0.2, logits=LOGITS, mass=4.5, **options):
    # An array keeps a discount of 0 on the same compiled program as the others.
    discount = np.array([discount])
    return jc.MarkedGNBP(mass, c, logits=logits, shape=shape, discount=discount, **options)


def log_prob(counts, *arguments, **options):
    return float(prior(*arguments, **options).log_prob(counts)[0])


@pytest.mark.parametrize(
    ("c", "shape", "discount", "expected"),
    [
        (1.3, 0.7, 0.0, -32.829501470469545),
        (1.3, 0.3, 0.4, -32.4469576721344),
        (0.2, 2.0, -0.7, -41.44093707849862),
        (1.3, 1e9, 0.0, -36.100806109460684),
    ],
)
def test_the_density_has_the_values_of_40_digit_arithmetic(c, shape, discount, expected):
    assert log_prob(COUNTS, c, shape, discount) == pytest.approx(expected, abs=1e-8)


def test_the_density_tends_to_the_gnbps_as_the_shape_grows():
    limit = float(jc.GNBP(4.5, 1.3, logits=LOGITS, discount=0.2).log_prob(COUNTS))
    gaps = [abs(log_prob(COUNTS, shape=shape) - limit) for shape in (1e2, 1e4, 1e6)]
    assert gaps[0] > 50 * gaps[1] > 2_500 * gaps[2]
    assert gaps[2] < 1e-5


@pytest.mark.parametrize(
    ("counts", "c", "shape", "discount", "logits"),
    [
        ([[352_698, 0, 1], [12, 0, 0], [90_000, 4_000, 0]], 80.0, 0.1, 0.65, [2.0, -3.0, 0.5]),
        ([[350_000, 90], [351_000, 100], [349_500, 95]], 0.01, 0.6, -1.5, [2.0, 2.0, 2.0]),
        ([[1, 0, 2], [0, 40, 0], [0, 0, 1]], 0.01, 0.06, 0.95, [-9.0, 4.0, 0.0]),
        ([[900, 1], [0, 1], [2_000, 1]], 5.0, 8.0, 0.0, [-4.0, -5.0, -3.0]),
    ],
)
def test_the_density_is_accurate_at_extreme_counts_and_parameters(
    counts, c, shape, discount, logits
):
    counts = np.array(counts)
    expected = marked.log_density(counts, 4.5, c, np.array(logits), shape, discount)
    assert log_prob(counts, c, shape, discount, np.array(logits)) == pytest.approx(
        expected, abs=2e-6
    )


def test_a_row_of_probability_0_is_empty_and_changes_nothing():
    counts = COUNTS * [[1], [0], [1]]
    expected = marked.log_density(counts[::2], 4.5, 1.3, LOGITS[::2], 0.7, 0.2)
    logits = np.array([LOGITS[0], -np.inf, LOGITS[2]])
    assert log_prob(counts, logits=logits) == pytest.approx(expected, abs=1e-8)
    assert log_prob(COUNTS, logits=logits) == -np.inf


def test_an_empty_matrix_has_the_probability_of_no_column():
    expected = 4.5 * marked.column_rate(LOGITS, 1.3, 0.7, 0.2)
    assert log_prob(0 * COUNTS) == pytest.approx(-expected, 1e-9)
    assert prior().expected_num_columns == pytest.approx([expected], 1e-9)


def test_what_it_cannot_compute_is_refused():
    with pytest.raises(ValueError, match=r"shape is 0.04, but must be above 0.05"):
        prior(shape=0.04)
    with pytest.raises(ValueError, match="counts up to 1,000,000,000"):
        prior().log_prob(COUNTS * 10**9)
    with pytest.raises(ValueError, match="no published score"):
        prior().predictive(COUNTS, 0.5).log_score(COUNTS)
    with pytest.raises(ValueError, match="Give 2 × K log weights"):
        prior().rows(np.zeros(5))
    with pytest.raises(ValueError, match="not 'mgnbp'"):
        jc.NaiveBayes("mgnbp").fit(COUNTS, [0, 1, 1])


@pytest.mark.slow
def test_a_traced_matrix_has_that_density_and_gradient_in_float32_too(float32):
    start = np.array([1.3, 0.7, 0.2, *LOGITS])

    def density(x, counts):
        return jc.MarkedGNBP(4.5, x[0], logits=x[3:], shape=x[1], discount=x[2]).log_prob(counts)

    value, gradient = jax.jit(jax.value_and_grad(density))(start, BCOO.fromdense(COUNTS))
    assert value.dtype == np.float32
    with jax.enable_x64(True):
        steps = 1e-5 * np.eye(6)
        up, down = ([log_prob(COUNTS, *x[:3], x[3:]) for x in start + s] for s in (steps, -steps))
        assert float(value) == pytest.approx(log_prob(COUNTS), 1e-6)
    assert_allclose(gradient, np.subtract(up, down) / 2e-5, rtol=1e-4)


@pytest.mark.slow
def test_each_row_given_the_others_is_a_ratio_of_densities():
    expected = []
    for row in range(3):
        is_kept = np.arange(3) != row
        others = COUNTS * is_kept[:, None]
        orders = np.log(special.comb(COUNTS.any(0).sum(), others.any(0).sum()))
        without = log_prob(others, logits=np.where(is_kept, LOGITS, -np.inf))
        expected.append(log_prob(COUNTS) - without + orders)
    assert_allclose(prior().row_log_prob(COUNTS)[0], expected, atol=1e-7)


# Draws.

SMALL_LOGITS = np.array([-0.5, 0.3, -np.inf])


@cache
def small_matrices():
    """Those of two rows and at most two columns, with counts up to 2, and their probabilities."""
    cells = np.array(list(itertools.product(range(3), repeat=4))).reshape(-1, 2, 2)
    cells = cells[cells[..., 0].any(1) >= cells[..., 1].any(1)]
    with_third_row = np.pad(cells, [(0, 0), (0, 1), (0, 0)])
    return cells, np.exp(
        [log_prob(x, shape=0.4, logits=SMALL_LOGITS, mass=2) for x in with_third_row]
    )


def assert_follows_density(matrices):
    cells, probabilities = small_matrices()
    narrow = matrices[~matrices[..., 2:].any((1, 2))][:, :2, :2]
    assert not matrices[:, 2].any()
    assert_frequencies((narrow[:, None] == cells).all((2, 3)).sum(0), probabilities, len(matrices))


@pytest.mark.slow
@pytest.mark.parametrize("construction", ["columns", "rows"])
def test_both_constructions_follow_the_density(construction):
    law = prior(shape=0.4, logits=SMALL_LOGITS, mass=2)
    assert_follows_density(np.asarray(law.sample(KEY, (5_000,), construction=construction))[:, 0])


@pytest.mark.slow
@pytest.mark.parametrize("heavy_from", [40, 16])
def test_the_columns_of_a_sparse_draw_follow_the_density(heavy_from, monkeypatch):
    monkeypatch.setattr(sparse_draws, "_FEWEST_HEAVY_TABLES", heavy_from)
    law = jc.MarkedGNBP(20_000.0, 0.3, logits=SMALL_LOGITS[:2], shape=0.4, discount=0.2)
    parameters = jax.tree.map(np.asarray, law._parameters())
    columns = sparse_draws.draw_matrix(parameters, np.random.default_rng(0)).toarray().T
    rate = marked.column_rate(SMALL_LOGITS[:2], 0.3, 0.4, 0.2)
    assert abs(len(columns) - 20_000 * rate) < 5 * np.sqrt(len(columns))
    cells = np.array([*itertools.product(range(4), repeat=2), (9, 14), (30, 0)])[1:]
    weights = np.exp([marked.log_column(x, SMALL_LOGITS[:2], 0.3, 0.4, 0.2) for x in cells])
    assert_frequencies((columns[:, None] == cells).all(2).sum(0), weights / rate, len(columns))


@pytest.mark.slow
def test_light_and_heavy_old_columns_of_many_rows_are_negative_binomial():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, 20_000)
    weights = np.array([0.05, 0.02, 3.0])
    marks = np.array([-1.0, 3.0, 0.5])
    earlier = jax.tree.map(np.asarray, jc.MarkedGNBP(1e-9, 1.0, [0.5], discount=0.2)._parameters())
    counts = sparse_draws.draw_rows(rng, earlier, logits, weights, marks).toarray()
    laws = stats.nbinom(weights, special.expit(-logits[:, None] - marks))
    for rows in logits < -1, logits > 1:
        for count in range(3):
            expected = laws.pmf(count)[rows]
            gaps = (counts[rows] == count).sum(0) - expected.sum(0)
            assert (abs(gaps) < Z_LIMIT * np.sqrt((expected * (1 - expected)).sum(0))).all()


# The next row.

ROWS = np.array([[0] * 8, [4, 0, 1, 0, 0, 300, 0, 0], [1, 0, 0, 2, 0, 0, 5, 1]])


@pytest.mark.slow
def test_the_next_row_is_a_ratio_of_densities_in_any_container():
    earlier = np.pad(COUNTS[:2], [(0, 0), (0, 2)])
    before = log_prob(np.vstack([earlier, ROWS[0]]), logits=np.append(LOGITS[:2], -np.inf))
    expected = []
    for row in ROWS:
        whole = np.vstack([earlier, row])
        orders = np.log(special.comb(whole.any(0).sum(), earlier.any(0).sum()))
        expected.append(log_prob(whole) - before + orders)

    def score(earlier, rows):
        return prior(logits=LOGITS[:2]).predictive(earlier, logits=LOGITS[2]).log_prob(rows)

    assert_allclose(score(COUNTS[:2], sparse.csr_array(ROWS)), expected, atol=1e-7)
    traced = jax.jit(jax.vmap(score, (None, 0)))(COUNTS[:2], ROWS)
    assert_allclose(traced[:, 0], expected, atol=1e-7)


@pytest.mark.slow
def test_draws_of_the_next_row_have_its_probabilities_and_moments():
    earlier = np.array([[2, 0, 0], [1, 0, 3]])
    law = prior(shape=1.5, logits=LOGITS[:2], mass=1.5).predictive(earlier, 0.4)
    draws = np.asarray(law.sample(KEY, (6_000,)))[:, 0]
    assert not draws[:, 1].any()
    assert_mean(draws[:, [0, 2]], law.mean[0, ::2])
    assert_mean((draws[:, :3] - law.mean[0])[:, ::2] ** 2, law.variance[0, ::2])
    assert_mean((draws[:, 3:] > 0).sum(1), law.num_new_columns.mean[0])

    rows = np.array(list(itertools.product(range(3), [0], range(3), range(3))))
    narrow = draws[~draws[:, 4:].any(1), :4]
    found = (narrow[:, None] == rows).all(2).sum(0)
    assert_frequencies(found, np.exp(law.log_prob(rows)), len(draws))


# Explicit weights.


def model(counts, mask=None, rows_mask=True):
    law = jc.MarkedGNBP(4.5, 1.3, logits=LOGITS, shape=0.7, discount=-0.5)
    log_weights = numpyro.sample("w", law.weights(counts.shape[1], mask=mask))
    with numpyro.plate("rows", 3), numpyro.handlers.mask(mask=rows_mask):
        numpyro.sample("counts", law.rows(log_weights), obs=counts)


@pytest.mark.slow
@pytest.mark.parametrize("mask", [None, np.array([True, True, False])])
def test_explicit_weights_integrate_to_the_density(mask):
    column = np.array([[7], [12], [1]])
    kept = np.ones(3, bool) if mask is None else mask
    grid = np.stack(np.meshgrid(np.arange(-9, 4, 0.2), np.arange(-6, 7, 0.2)), -1)

    def joint(values):
        return log_density(model, (sparse.csr_array(column), mask, kept), {}, {"w": values})[0]

    values = jax.jit(jax.vmap(joint))(grid.reshape(-1, 2, 1))
    expected = log_prob(
        column * kept[:, None], discount=-0.5, logits=np.where(kept, LOGITS, -np.inf)
    )
    assert special.logsumexp(values) + 2 * np.log(0.2) == pytest.approx(expected, abs=1e-7)


def test_rows_have_the_moments_of_their_weights_and_must_be_those_that_the_weights_count():
    values = jnp.log(jnp.array([[2.0, 0.5], [3.0, 0.1]]))
    rows = jc.MarkedGNBP(4.5, 1.3, [0.5, 0.75]).rows(values)
    assert_allclose(rows.mean, [[6, 0.05], [18, 0.15]])
    assert_allclose(rows.variance, [[24, 0.055], [180, 0.195]])
    with pytest.raises(ValueError, match=r"not those that prior.weights counts"):
        log_density(model, (np.ones((3, 2)), None, np.arange(3) < 2), {}, {"w": values})
