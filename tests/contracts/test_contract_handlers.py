"""Every prior under NumPyro's handlers: the obvious computation, or an error."""

from contextlib import ExitStack
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from jax.extend.core import jaxpr_as_fun
from numpy.testing import assert_allclose
from numpyro import handlers, plate
from numpyro.distributions import Categorical, Gamma, MixtureGeneral, MixtureSameFamily
from numpyro.infer import Predictive, log_likelihood
from numpyro.infer.util import log_density
from scipy.special import logsumexp
from support.pairs import each_pair
from support.priors import EARLIER, PRIORS, ROOM, bnbp, gnbp, weights

import jaxcount as jc

pytestmark = pytest.mark.slow

EVERY = PRIORS | {
    "discounted": lambda x: jc.NBP(x, 2.0, 2, discount=0.3, **ROOM),
    "padded": lambda x: bnbp(x).padded(32),
    "finite row": lambda x: bnbp(x).predictive(EARLIER, 1.0, vocabulary="finite"),
    "given weights": lambda x: gnbp(1.0).rows(jnp.log(x)[..., None] + jnp.zeros(3), 1),
    "labelled": lambda x: jc.ChineseRestaurantProcess(x, 6).labelled(8),
    "truncated": weights,
}
del EVERY["gnbp with row sums"]  # The same class as the BNBP's, and slow to compile.
del EVERY["mgnbp"]  # The handlers meet only what it shares with the GNBP, and it is as slow.
KEY = jax.random.key(1)
MASK = np.array([True, False, True, True])
BATCH = [3, 1]
each_precision = pytest.mark.parametrize("x64", [True, False], ids=["float64", "float32"])
each_prior = pytest.mark.parametrize("name", EVERY)


@cache
def reference(name):
    """Four draws, and their log densities one by one in float64, at each of two parameters."""
    with jax.enable_x64(True):
        draws = np.asarray(EVERY[name](3.0).sample(KEY, (4,)))
        scores = [[float(EVERY[name](x).log_prob(draw)) for draw in draws] for x in (3.0, 5.0)]
    return draws, *np.array(scores)


def site(prior, value, *contexts):
    """A model of one site. Its contexts are made as it runs, and the first is the outermost."""

    def model():
        with ExitStack() as stack:
            for context in contexts:
                stack.enter_context(context())
            numpyro.sample("value", prior, obs=value)

    return model


def joint(model):
    return log_density(model, (), {}, {})[0]


four = partial(plate, "draws", 4)
masked = partial(handlers.mask, mask=MASK)


def through_handlers(make, x, draws):
    def with_parameter():
        numpyro.sample("value", make(numpyro.sample("x", Gamma(2.0))), obs=draws[0])

    prior = make(x)
    pair = jnp.stack([x, x + 2])
    subsampled = site(prior, draws[np.array(BATCH)], partial(four, subsample_size=2))
    shares = Categorical(jnp.array([0.25, 0.75]))
    found = {
        "plate": joint(site(prior, draws, four)),
        "plate of parameters": joint(site(make(pair), draws[:2], partial(plate, "pair", 2))),
        "subsample": joint(handlers.substitute(subsampled, {"draws": jnp.asarray(BATCH)})),
        "mask in plate": joint(site(prior, draws, four, masked)),
        "plate in mask": joint(site(prior, draws, masked, four)),
        "all masked": joint(site(prior, draws, four, partial(handlers.mask, mask=False))),
        "scale": joint(site(prior, draws[0], partial(handlers.scale, scale=2.5))),
        "expand": prior.expand((4,)).log_prob(draws),
        "to_event": prior.expand((4,)).to_event(1).log_prob(draws),
        "condition": joint(handlers.condition(site(prior, None, four), {"value": draws})),
        "log_likelihood": log_likelihood(with_parameter, {"x": pair})["value"],
        "general": MixtureGeneral(shares, [prior, make(x + 2)]).log_prob(draws[0]),
    }
    if make is EVERY["labelled"]:
        with pytest.raises(AssertionError, match="support that does not depend"):
            MixtureSameFamily(shares, make(pair))
        return found
    return found | {"same family": MixtureSameFamily(shares, make(pair)).log_prob(draws[0])}


def traced(function):
    """As ``jit`` traces it, but its parts are compiled one by one, so that the cases share them."""

    def run(*arguments):
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        return jax.tree.unflatten(jax.tree.structure(shapes), jaxpr_as_fun(jaxpr)(*arguments))

    return run


def concrete(function):
    return function


@each_pair(name=list(EVERY), x64=[True, False], transform=[concrete, traced])
def test_each_handler_gives_the_obvious_density(name, x64, transform):
    draws, scores, others = reference(name)
    mixture = logsumexp([scores[0], others[0]], b=[0.25, 0.75])
    expected = {
        "plate": scores.sum(),
        "plate of parameters": scores[0] + others[1],
        "subsample": 2 * scores[BATCH].sum(),
        "mask in plate": scores[MASK].sum(),
        "plate in mask": scores[MASK].sum(),
        "all masked": 0,
        "scale": 2.5 * scores[0],
        "expand": scores,
        "to_event": scores.sum(),
        "condition": scores.sum(),
        "log_likelihood": [scores[0], others[0]],
        "same family": mixture,
        "general": mixture,
    }
    with jax.enable_x64(x64):
        found = transform(partial(through_handlers, EVERY[name]))(jnp.array(3.0), draws.copy())
    for case, value in found.items():
        assert_allclose(value, expected[case], 1e-9 if x64 else 1e-5, err_msg=case)


scalar_mask = partial(handlers.mask, mask=np.array(True))
REPEATED = {
    "plate": lambda make, x: joint(site(make(3.0), x, four)),
    "plate of parameters": lambda make, x: joint(site(make(np.arange(1.0, 5)), x, four)),
    "outer plate": lambda make, x: joint(site(make(3.0), x[None], partial(four, dim=-2))),
    "mask": lambda make, x: make(3.0).mask(MASK).log_prob(x),
    "mask handler": lambda make, x: joint(site(make(3.0), x, masked)),
    "one mask in a plate": lambda make, x: joint(site(make(3.0), x, four, scalar_mask)),
    "expand": lambda make, x: make(3.0).expand((4,)).log_prob(x),
    "to_event": lambda make, x: make(3.0).expand((4,)).to_event(1).log_prob(x),
}


@each_pair(name=list(EVERY), x64=[True, False], is_traced=[False, True])
def test_one_observation_is_never_counted_several_times(name, x64, is_traced):
    value = reference(name)[0][0]
    for repeat in REPEATED.values():
        call = partial(repeat, EVERY[name])
        run = partial(jax.eval_shape, call) if is_traced else call
        with jax.enable_x64(x64), pytest.raises(ValueError, match="be counted 4 times"):
            run(value)


@each_prior
@each_precision
def test_predictive_gives_each_index_its_own_possible_draw(name, x64):
    prior = EVERY[name]
    with jax.enable_x64(x64):
        drawn = Predictive(lambda: site(prior(3.0), None, four)(), num_samples=3)(KEY)["value"]
    drawn = np.asarray(drawn)
    assert drawn.shape[:2] == (3, 4)
    assert all(np.isfinite(prior(3.0).log_prob(draws)).all() for draws in drawn)
    assert (drawn != drawn[:1]).any()
    assert (drawn != drawn[:, :1]).any()


@pytest.mark.parametrize(
    "prior",
    [
        lambda: jc.NBP(30.0, 1.0, 3, max_columns=5),
        lambda: jc.ChineseRestaurantProcess(30.0, 9).labelled(2),
    ],
)
def test_predictive_raises_for_a_draw_that_does_not_fit(prior):
    with pytest.raises(RuntimeError, match="more than max_c"):
        np.asarray(Predictive(lambda: site(prior(), None)(), num_samples=3)(KEY)["value"])
