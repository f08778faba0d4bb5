"""The priors with a discount: their densities, draws and next rows."""

import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from scipy import sparse, special, stats
from support import oracles
from support.miswriting import change
from support.processes import COUNTS, OWN, PROCESSES, TABLES, predictive, prior
from support.statistical import (
    FALSE_ALARM,
    WIDE_MISS,
    assert_frequencies,
    assert_mean,
    chi_square_p_value,
)

import jaxcount as jc
from jaxcount.counts.groups import as_one_group
from jaxcount.numerics import discounted_levy
from jaxcount.numerics.column_integrals import ColumnIntegrals
from jaxcount.numerics.surfaces import Span
from jaxcount.processes import density

each_process = pytest.mark.parametrize("process", PROCESSES)
DISCOUNTS = np.array([-2.5, -0.6, 1e-9, 0.7])
WIDE = np.array([[300, 0, 1, 0, 7, 0, 1], [0, 2, 1, 0, 45, 0, 0], [1, 0, 0, 60, 0, 5, 0]])


def exact_rate(process, c, exposure, a):
    c = mp.mpf(c)
    a = mp.mpf(a)

    def f(x):
        return mp.gamma(x) * mp.rgamma(x - a) if process == "bnbp" else x**a

    return (f(c + exposure) - f(c)) / a


def exact_weight(process, column, b, own, a):
    a = mp.mpf(a)
    total = sum(column)
    front = mp.rgamma(1 - a) / mp.fprod(map(mp.factorial, column))
    if process == "nbp":
        return front * mp.gamma(total - a) * b ** (a - total)
    if process == "bnbp":
        return front * mp.beta(total - a, b) * mp.fprod(map(mp.rf, own, column))
    return front * oracles.rising_integral(-a, b, column) * mp.fprod(map(mp.power, own, column))


def exact_density(process, counts, a, mass=4.5, c=1.3):
    own = OWN[process].tolist()
    columns = counts.T[counts.any(0)].tolist()
    exposure = mp.fsum(oracles.exposures(process, own))
    weights = (mass * exact_weight(process, x, c + exposure, own, a) for x in columns)
    return mp.log(mp.fprod(weights) / mp.factorial(len(columns))) - mass * exact_rate(
        process, c, exposure, a
    )


@pytest.mark.slow
@each_process
def test_the_reference_values(process):
    cases = oracles.REFERENCE["matrix_with_discount"]
    c, a, expected = np.array([[x["concentration"], x["discount"], x[process]] for x in cases]).T
    law, traced = (
        prior(process, concentration=c, discount=a),
        jax.jit(lambda law, x: law.log_prob(x)),
    )
    for value in (
        COUNTS,
        sparse.csr_array(COUNTS),
        jc.prepare(COUNTS),
        sparse.coo_array(COUNTS[None]),
    ):
        np.testing.assert_allclose(law.log_prob(value), expected, rtol=0, atol=1e-10)
    for value in COUNTS, BCOO.fromdense(COUNTS), jc.prepare(COUNTS):
        np.testing.assert_allclose(traced(law, value), expected, rtol=0, atol=1e-10)


@pytest.mark.slow
@each_process
def test_large_counts_and_the_gradient_in_the_discount(process):
    points = np.array([-30, -1, 0, 0.5, 0.999])
    both = jax.vmap(jax.value_and_grad(lambda a: prior(process, discount=a).log_prob(WIDE)))
    ends = [[exact_density(process, WIDE, mp.mpf(a) + h) for h in (-1e-12, 1e-12)] for a in points]
    values, slopes = both(points)
    np.testing.assert_allclose(values, [float(x + y) / 2 for x, y in ends], rtol=0, atol=1e-8)
    np.testing.assert_allclose(slopes, [float((y - x) / 2e-12) for x, y in ends], rtol=1e-7)


@pytest.mark.parametrize("process", ["nbp", "bnbp"])
def test_the_rate_of_columns_at_extreme_arguments(process):
    cases = list(
        itertools.product(
            [1e-8, 0.3, 7.9, 8.1, 1e7], [1e-9, 1, 1e8], [-30, -1.2, -1e-7, 0.5, 0.99999]
        )
    )
    rate = discounted_levy.beta_rate if process == "bnbp" else discounted_levy.gamma_rate
    expected = [float(exact_rate(process, *case)) for case in cases]
    np.testing.assert_allclose(rate(*np.transpose(cases)), expected, rtol=1e-12)


@pytest.mark.slow
@each_process
@pytest.mark.parametrize("span", [Span(-4, 0.99), Span(0.3, 0.5), Span(-9, -9)], ids=str)
def test_a_table_equals_the_exact_sum(process, span):
    description = prior(process, discount=0.1)._description
    matrix = sparse.csr_array(WIDE)
    summaries = [density.padded_summary(description, matrix, x) for x in (span, None)]
    c, a = np.meshgrid(np.geomspace(1e-4, 1e5, 9), np.linspace(*span, 7))
    own = OWN[process] / (1e3 if process != "nbp" else 1)
    parameters = prior(process, 1e-40, c, own, discount=a)._parameters()
    np.testing.assert_allclose(
        *(density._of_summaries((), x, parameters) for x in summaries),
        rtol=0,
        atol=1e-6,
    )


@pytest.mark.slow
def test_a_large_matrix_uses_its_table_only_where_that_holds():
    counts = np.tile(WIDE, 130)
    both = jax.jit(jax.value_and_grad(lambda a: prior("gnbp", discount=a).log_prob(counts)))
    exact = jax.jit(jax.value_and_grad(lambda a, x: prior("gnbp", discount=a).log_prob(x)))
    for a in 0.4, -12.0, 0.9999:
        expected = exact(a, BCOO.fromdense(counts))
        np.testing.assert_allclose([both(a), exact(a, jc.prepare(counts))], [expected] * 2, 1e-6)


@pytest.mark.slow
@each_process
def test_with_a_discount_a_prepared_matrix_is_not_read_entry_by_entry(process):
    density = jax.jit(lambda a, counts: prior(process, discount=a).log_prob(counts))
    prepared = jc.prepare(np.tile(WIDE, 130))
    spoiled = replace(prepared, entries=jax.tree.map(np.zeros_like, prepared.entries))
    assert density(0.4, spoiled) == density(0.4, prepared)


@each_process
def test_a_discount_of_zero_changes_nothing(process):
    plain = prior(process)
    zero = prior(process, discount=0)
    assert jax.tree.structure(plain) == jax.tree.structure(zero)
    assert (len(jax.tree.leaves(plain)), plain.discount) == (2 + (process != "nbp"), 0)


@each_process
@pytest.mark.parametrize("bad", [1, np.nan, -np.inf, [0.2, 1.5]])
def test_a_bad_discount_is_named(process, bad):
    with pytest.raises(ValueError, match=r"discount.* must be below 1 and finite"):
        prior(process, discount=bad)


@pytest.mark.slow
@each_process
def test_float32_agrees_with_float64(process):
    def law(a):
        return prior(process, concentration=3.0, discount=a)

    def values():
        batch = law(jnp.array([-50, -0.6, 0.4, 0.99]))
        row = predictive(batch, COUNTS.clip(max=1), float(OWN[process][0]))
        return (
            batch.log_prob(COUNTS),
            row.log_prob(np.array([1, 0, 3, 0, 0, 0, 1, 2])),
            row.new_count.mean,
            jax.grad(lambda a: law(a).log_prob(COUNTS))(0.4),
        )

    with jax.enable_x64(False):
        rounded = values()
    for found, expected in zip(rounded, values(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, equal_nan=False)


def test_what_has_no_form_with_a_discount_is_refused():
    law = prior("bnbp", discount=0.3)
    with pytest.raises(ValueError, match="'bnbp' with a discount has no finite vocabulary"):
        law.predictive(COUNTS, 1.0, vocabulary="finite")
    with pytest.raises(ValueError, match="fixed row sums cannot have a prior with a discount"):
        jc.GroupedPartition(law, COUNTS.sum(1))


@pytest.mark.slow
def test_the_joint_density_sums_to_the_marginal_over_tables():
    counts = np.array([[3, 0], [2, 2], [1, 0]])
    law = prior("gnbp", discount=DISCOUNTS)
    tables = [[[x, 0], [y, z], [1, 0]] for x in (1, 2, 3) for y in (1, 2) for z in (1, 2)]
    joint = law.log_prob(counts, table_counts=np.array(tables)[:, None])
    np.testing.assert_allclose(special.logsumexp(joint, 0), law.log_prob(counts), rtol=1e-11)


@pytest.mark.slow
@each_process
@pytest.mark.parametrize("construction", ["columns", "rows"])
@pytest.mark.usefixtures("optimised")
def test_draws_follow_the_density(process, construction):
    own = OWN[process][[0, 2]]
    mass = 1.5 / prior(process, 1.0, 2.2, own, discount=DISCOUNTS).expected_num_columns
    law = prior(process, mass, 2.2, own, discount=DISCOUNTS)
    draws = np.asarray(law.sample(jax.random.key(0), (2_500,), construction=construction))
    cells = np.array(list(itertools.product(range(4), repeat=4))).reshape(-1, 2, 2)
    cells = cells[cells[..., 0].any(1) >= cells[..., 1].any(1)]
    chances = np.exp(law.log_prob(cells[:, None])).T
    for matrices, probabilities in zip(draws.swapaxes(0, 1), chances, strict=True):
        narrow = matrices[~matrices[..., 2:].any((1, 2))][..., :2]
        assert_frequencies(
            (narrow[:, None] == cells).all((2, 3)).sum(0), probabilities, len(matrices)
        )


@pytest.mark.slow
@each_process
def test_the_next_row_has_its_stated_distribution(process):
    a = DISCOUNTS[:, None]
    earlier = TABLES if process == "gnbp" else COUNTS
    own = OWN[process][0]
    law = predictive(prior(process, discount=a), earlier, own)
    row = np.array([4, 0, 1, 0, 0, 30, 9, 1])
    b = 1.3 + mp.fsum(oracles.exposures(process, OWN[process].tolist()))
    (e,) = oracles.exposures(process, [own])

    def old(n, shape):
        if process == "bnbp":
            return oracles.beta_negative_binomial(n, own, shape, b)
        if process == "gnbp":
            return oracles.gamma_negative_binomial(n, shape, b, own)
        return oracles.negative_binomial(n, shape, 1 / (b + 1))

    def exact(a):
        seen = [
            old(n, t - a) for n, t in zip(row.tolist(), earlier.sum(0).tolist(), strict=False) if t
        ]
        new = [4.5 * exact_weight(process, [n], b + e, [own], a) for n in (9, 1)]
        return float(mp.log(mp.fprod(seen + new) / 2) - 4.5 * exact_rate(process, b, e, a))

    expected = list(map(exact, DISCOUNTS.tolist()))
    for rows in row, sparse.csr_array(np.stack([row, row])):
        np.testing.assert_allclose(law.log_prob(rows)[:, 0], expected, rtol=1e-10)


@pytest.mark.slow
@each_process
def test_the_distribution_of_a_new_count(process):
    law = predictive(
        prior(process, concentration=9.0, discount=DISCOUNTS), 0 * COUNTS, OWN[process][1]
    ).new_count
    values = np.arange(1, 3000)
    pmf = np.exp(law.log_prob(values[:, None]))
    np.testing.assert_allclose(
        [pmf.sum(0), values @ pmf, values**2 @ pmf],
        [np.ones(4), law.mean, law.variance + law.mean**2],
        rtol=1e-8,
    )
    for draws, chances in zip(
        np.asarray(law.sample(jax.random.key(1), (40_000,))).T, pmf.T, strict=True
    ):
        assert_frequencies(np.bincount(draws, minlength=3000)[1:], chances, len(draws))


def first_hit_p_values(draw, c, exposure, a):
    """The time has the distribution λ(c, t)/λ(c, exposure), and p has a known mean."""
    times, weights = draw(jax.random.key(0), jnp.full(40_000, float(c)), float(exposure), float(a))
    edges = exposure * np.geomspace(1e-4, 1, 12)
    whole = exact_rate("bnbp", c, exposure, a)
    chances = np.diff([0, *(float(exact_rate("bnbp", c, t, a) / whole) for t in edges)])
    of_times = chi_square_p_value(np.histogram(times, [0, *edges])[0], chances, len(times))
    mean = float(exact_rate("bnbp", c + 1, exposure, a) / whole)
    return of_times, stats.ttest_1samp(np.exp(-weights), mean).pvalue


@pytest.mark.slow
@pytest.mark.parametrize(
    ("c", "exposure", "a"),
    [(0.05, 3, -6), (0.05, 0.01, -1.5), (0.05, 40, 0.9), (500, 2, -40), (0.2, 3, -0.9)],
)
def test_the_first_hit_of_a_stable_beta_process(c, exposure, a):
    assert min(first_hit_p_values(discounted_levy.first_beta_hit, c, exposure, a)) > FALSE_ALARM


@pytest.mark.slow
def test_a_wrong_term_in_either_stable_beta_draw_is_noticed(monkeypatch):
    change(monkeypatch, discounted_levy._beta_hit_by_rejection, "-(1 + a) * log_exprel(-w)", "0")
    change(monkeypatch, discounted_levy._beta_hit_by_inversion, ") + jump", ")")
    # A new function is traced afresh, and leaves nothing in the cache of the right one.
    draw = jax.jit(lambda *arguments: discounted_levy.first_beta_hit.__wrapped__(*arguments))
    assert min(first_hit_p_values(draw, 0.05, 40, 0.9)) < WIDE_MISS  # by rejection
    assert min(first_hit_p_values(draw, 0.05, 3, -6)) < WIDE_MISS  # by inversion


def tables_and_their_pmf(a):
    """A column of 40 has its tables drawn 3,000 times, under a discount."""
    grouped = as_one_group(sparse.csr_array(np.array([[40, 3, 1], [0, 5, 1]])))
    rate = 2.5
    size = 3_000
    process = prior("gnbp", discount=a)._description
    rng = np.random.default_rng(0)
    draws = process.at(discount=np.full(size, a)).column_totals(grouped, np.full(size, rate), rng)
    (means,) = process.at(discount=np.array([a])).column_totals(grouped, np.array([rate]), None)
    tables = np.arange(1, 41)
    log_stirling = np.log(np.array(oracles.stirling_row(40)[1:], float))
    pmf = special.softmax(log_stirling + special.gammaln(tables - a) - tables * np.log(rate))
    return draws, means, pmf


@pytest.mark.parametrize("a", [-3.0, 0.5, 0.98])
def test_drawn_tables_have_their_conditional_distribution(a):
    draws, means, pmf = tables_and_their_pmf(a)
    assert_frequencies(np.bincount(draws[:, 0], minlength=41)[1:], pmf, len(draws))
    assert means[0] == pytest.approx(pmf @ np.arange(1, 41))
    assert_mean(draws, means)


def test_a_wrong_discount_in_the_draws_of_tables_is_noticed(monkeypatch):
    right = ColumnIntegrals.draw_nodes
    monkeypatch.setattr(ColumnIntegrals, "draw_nodes", lambda *given: right(*given[:-1], 0.0))
    draws, _, pmf = tables_and_their_pmf(-3.0)
    observed = np.bincount(draws[:, 0], minlength=41)[1:]
    assert chi_square_p_value(observed, pmf, len(draws)) < WIDE_MISS
