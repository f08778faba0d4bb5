import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import integrate, sparse, special
from support import oracles
from support.statistical import assert_follows_cdf, assert_mean

from jaxcount.counts.groups import as_one_group
from jaxcount.counts.summaries import multisets
from jaxcount.numerics.column_integrals import ColumnIntegrals, integral_curves
from jaxcount.numerics.curves import evaluate, evaluate_on_host, rising_curves
from jaxcount.processes.process import PROCESSES as REGISTRY

COLUMNS = [[1], [1, 1, 1], [2], [7, 1, 30], [2] * 40, [352_698], [9_000, 3, 70_000]]
SETS = multisets(
    np.repeat(np.arange(len(COLUMNS)), list(map(len, COLUMNS))),
    np.concatenate(COLUMNS),
    len(COLUMNS),
)


def log_factorials(column):
    return mp.fsum(mp.loggamma(n + 1) for n in column)


def assert_curves(curves, points, oracle):
    expected = [[float(oracle(column, mp.mpf(x))) for x in points] for column in COLUMNS]
    index = np.arange(len(COLUMNS))[:, None]
    for values in (
        evaluate(curves, index, jnp.array(points)),
        evaluate_on_host(curves, index, points),
    ):
        np.testing.assert_allclose(values, expected, rtol=1e-9, atol=1e-8)


def test_rising_curves_hold_from_end_to_end():
    def oracle(column, x):
        return mp.fsum(mp.loggamma(x + n) - mp.loggamma(x) for n in column) - log_factorials(column)

    assert_curves(rising_curves(*SETS), np.geomspace(1e-25, 1e25, 61), oracle)


def test_integral_curves_hold_from_end_to_end():
    def oracle(column, b):
        return mp.log(oracles.rising_integral(0, b, column)) - log_factorials(column)

    curves = integral_curves(*SETS, sparse.eye_array(len(COLUMNS), format="csr"))
    assert_curves(curves, np.array([1e-9, 0.03, 1.0, 4.0, 11.5, 13.0, 21.0, 300.0]), oracle)
    # With one table for each count, Z(b) is Γ(t) b⁻ᵗ / Π n.
    limits = [special.gammaln(len(c)) - len(c) * np.log(1e30) - np.log(c).sum() for c in COLUMNS]
    far = evaluate_on_host(curves, np.arange(len(COLUMNS)), np.array(1e30))
    np.testing.assert_allclose(far, limits, rtol=1e-9)


def test_columns_fitted_on_different_panels_add_up():
    counts = np.append(np.arange(2, 602), 352_698)
    sets = multisets(np.arange(len(counts)), counts, len(counts))
    curve = integral_curves(*sets, sparse.csr_array(np.ones((1, len(counts)))))
    for b in (0.2, 5.0, 12.5):
        each = ColumnIntegrals(*sets).integrate(np.arange(len(counts)), np.full(len(counts), b))[0]
        np.testing.assert_allclose(evaluate_on_host(curve, 0, np.array(b)), each.sum(), 1e-10)


@pytest.mark.parametrize("rate", [0.01, 2.0, 500.0])
def test_weights_follow_their_integrand(rate):
    rng = np.random.default_rng(0)
    weights = ColumnIntegrals(*SETS)
    size = 20_000
    for index, column in enumerate(COLUMNS):
        draws = np.log(weights.draw(rng, np.full(size, index), np.full(size, rate)))
        u = np.linspace(draws.min() - 3 * draws.std(), draws.max() + draws.std(), 4_000)
        r = np.exp(u)
        density = special.softmax(
            sum(special.gammaln(r + n) - special.gammaln(r) for n in column) - rate * r
        )
        cdf = integrate.cumulative_trapezoid(density, initial=0)
        assert_follows_cdf(draws, lambda x, u=u, cdf=cdf: np.interp(x, u, cdf))


def test_table_counts_have_their_conditional_mean():
    counts = np.array([[3, 1, 0, 400], [5, 1, 2, 1]])
    rate = 1.7
    expected = [
        float(rate * oracles.rising_integral(1, rate, c) / oracles.rising_integral(0, rate, c))
        for c in counts.T.tolist()
    ]
    process = REGISTRY["gnbp"]
    grouped = as_one_group(sparse.csr_array(counts))
    np.testing.assert_allclose(process.column_totals(grouped, np.array([rate]), None)[0], expected)
    draws = process.column_totals(grouped, np.full(5_000, rate), np.random.default_rng(0))
    assert (draws[:, 1] == 2).all()
    assert_mean(draws[:, [0, 2, 3]], np.array(expected)[[0, 2, 3]])
