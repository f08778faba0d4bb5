"""What every prior promises, whether it is on matrices, on rows or on partitions."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro.distributions import Distribution
from numpyro.infer.util import log_density
from support.priors import PRIORS, weights

import jaxcount as jc

KEY = jax.random.key(1)


@pytest.fixture(params=PRIORS)
def make(request):
    return PRIORS[request.param]


@pytest.fixture
def draws(make):
    return np.asarray(make(3.0).sample(KEY, (4,)))


def test_every_public_prior_is_here():
    public = {getattr(jc, name) for name in jc.__all__}
    laws = {x for x in public if isinstance(x, type) and issubclass(x, Distribution)}
    assert laws == {type(make(3.0)) for make in [*PRIORS.values(), weights]}


def test_the_prior_on_weights_keeps_the_promises_that_suit_real_values():
    values = weights(3.0).sample(KEY, (2,))
    expected = [weights(x).log_prob(value) for x, value in zip((3.0, 5.0), values, strict=True)]
    batch = pickle.loads(pickle.dumps(weights(np.array([3.0, 5.0]))))
    np.testing.assert_allclose(jax.jit(type(batch).log_prob)(batch, values), expected)
    with pytest.raises(ValueError, match=r"mass is .*must be positive"):
        weights(0.0)


@pytest.mark.slow
def test_draws_are_possible_and_follow_their_key(make, draws):
    prior = make(3.0)
    assert (draws.dtype.kind, draws.ndim) == ("i", 1 + prior.event_dim)
    assert prior.support(draws).tolist() == [True] * 4
    values = prior.log_prob(draws)
    assert (values.shape, values.dtype) == ((4,), np.float64)
    assert ((values < 0) & np.isfinite(values)).all()
    np.testing.assert_array_equal(prior.sample(KEY, (4,)), draws)
    assert not np.array_equal(prior.sample(jax.random.key(2), (4,)), draws)


@pytest.mark.slow
def test_a_prior_is_a_pytree_and_can_be_pickled(make, draws):
    prior, density = make(3.0), jax.jit(lambda prior, value: prior.log_prob(value))
    expected = prior.log_prob(draws)
    np.testing.assert_allclose(density(prior, draws), expected, rtol=1e-9)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(prior)).log_prob(draws), expected)
    assert (density(prior, -1 - draws) == -np.inf).all()


@pytest.mark.slow
def test_a_model_can_differentiate_a_prior_under_a_plate(make, draws):
    def model(x):
        with numpyro.plate("draws", len(draws)):
            numpyro.sample("value", make(x), obs=draws)

    def plain(x):
        return float(make(x).log_prob(draws).sum())

    density = jax.jit(jax.value_and_grad(lambda x: log_density(model, (x,), {}, {})[0]))
    value, slope = map(float, density(3.0))
    assert value == pytest.approx(plain(3.0), rel=1e-9)
    assert slope == pytest.approx((plain(3.0001) - plain(2.9999)) / 0.0002, rel=1e-5)


@pytest.mark.slow
def test_a_batch_of_parameters_is_each_of_them(make, draws):
    values = jnp.arange(1.0, 5.0)
    assert make(values).batch_shape == (4,)
    expected = [make(float(x)).log_prob(draws)[i] for i, x in enumerate(values)]
    np.testing.assert_allclose(make(values).log_prob(draws), expected, rtol=1e-9)


@pytest.mark.parametrize("bad", [0.0, np.nan, np.inf])
def test_a_bad_parameter_is_named(make, bad):
    with pytest.raises(ValueError, match=r"(mass|concentration) is .*must be positive"):
        make(bad)


@pytest.mark.slow
def test_a_value_that_is_not_a_count_is_refused(make, draws):
    with pytest.raises(ValueError, match="whole number"):
        make(3.0).log_prob(draws + 0.5)
