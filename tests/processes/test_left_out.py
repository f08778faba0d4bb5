"""`prior.row_log_prob`: each row given the others."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import gammaln
from support.processes import COUNTS, OWN, PROCESSES, predictive, prior

import jaxcount as jc

pytestmark = pytest.mark.slow


def by_deleting(process, mass, concentration, own, discount):
    """The ratio of two densities, without the ways to place the row's own columns."""
    values = []
    width = COUNTS.any(0).sum()
    for row in range(len(COUNTS)):
        rest = np.arange(len(COUNTS)) != row
        shared = COUNTS[rest].any(0).sum()
        ways = gammaln(width + 1) - gammaln(shared + 1) - gammaln(width - shared + 1)
        whole = prior(process, mass, concentration, own, **discount).log_prob(COUNTS)
        others = prior(process, mass, concentration, own[rest], **discount).log_prob(COUNTS[rest])
        values.append(whole - others + ways)
    return jnp.stack(values)


@pytest.mark.parametrize("process", PROCESSES)
@pytest.mark.parametrize("discount", [{}, {"discount": 0.4}], ids=["plain", "discount"])
def test_row_log_prob_and_its_gradient_are_those_of_a_ratio_of_densities(process, discount):
    def by_row(mass, concentration, own, discount, counts=COUNTS):
        return prior(process, mass, concentration, own, **discount).row_log_prob(counts)

    point = 4.5, 1.3, OWN[process], discount
    expected = by_deleting(process, *point)
    assert_allclose(by_row(*point), expected, rtol=1e-7)
    assert_allclose(jax.jit(by_row)(*point, COUNTS), expected, rtol=1e-7)

    def along(function, t):
        moved = jax.tree.map(lambda x: x * (1 + t), point)
        return function(*moved) @ np.array([1.0, -2.0, 0.5])

    step = 1e-5

    def obvious(*x):
        return by_deleting(process, *x)

    slope = (along(obvious, step) - along(obvious, -step)) / (2 * step)
    assert_allclose(jax.jit(jax.grad(lambda t: along(by_row, t)))(0.0), slope, rtol=1e-5)


@pytest.mark.parametrize("process", ["nbp", "bnbp"])
def test_row_log_prob_is_normalised_as_the_next_row_is(process):
    own = OWN[process]
    expected = predictive(prior(process, own=own[:2]), COUNTS[:2], own[2]).log_prob(COUNTS[2])
    assert_allclose(prior(process).row_log_prob(jc.Counts(COUNTS))[2], expected, rtol=1e-9)


def test_draws_can_be_batched_or_mapped_within_the_table_and_beyond_it():
    def by_row(discount):
        return prior("bnbp", discount=discount).row_log_prob(COUNTS)

    mapped = jax.jit(jax.vmap(by_row))
    for discounts in np.array([0.4, -2.0]), np.array([0.4, -9.0]):
        expected = [by_deleting("bnbp", 4.5, 1.3, OWN["bnbp"], {"discount": a}) for a in discounts]
        assert_allclose([by_row(discounts), mapped(discounts)], [expected] * 2, rtol=1e-7)


def test_a_single_row_has_the_density_of_its_matrix():
    law = jc.GNBP(4.5, 1.3, 0.6)
    assert_allclose(law.row_log_prob(COUNTS[:1]), [law.log_prob(COUNTS[:1])], rtol=1e-9)
    with pytest.raises(ValueError, match="Expected one matrix"):
        law.row_log_prob(COUNTS[None])
