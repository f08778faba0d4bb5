"""Kernels, scorers and densities give on a user's own mesh what they give under ``vmap``."""

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec
from support.corpus import X, Y

import jaxcount as jc

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cpu")]

SPLIT = PartitionSpec("chains")


def chains(kernel):
    def run(key):
        keys = jax.random.split(key, 4)
        return jax.lax.scan(lambda s, key: kernel.step(key, s), kernel.init(keys[0]), keys[1:])[1]

    return run, jax.random.split(jax.random.key(0), 4)


def partition():
    prior = jc.ChineseRestaurantProcess(1.0, len(X))
    return chains(jc.PartitionGibbs(prior, X[:, 0], log_marginal=lambda n, x: x**2 / (n + 1) / 9))


def scorer():
    model = jc.NaiveBayes(random_state=0).fit(X, Y)
    batches = [model.encode(np.roll(X, shift, 0)) for shift in range(4)]
    return model.scorer(), jax.tree.map(lambda *x: np.stack(x), *batches)


def posterior_scorer():
    posterior = jc.fit(X[:4], "gnbp", method="map")
    batches = [posterior.encode(np.roll(X, shift, 0)) for shift in range(4)]
    return posterior.scorer(), jax.tree.map(lambda *x: np.stack(x), *batches)


def density():
    def slope(counts):
        logit = counts.mean().astype(np.float32)
        return jax.grad(lambda x: jc.GNBP(4.0, 1.0, logits=x).log_prob(counts))(logit)

    return slope, np.stack([X[:3], X[3:6], X[6:9], X[9:12]])


@pytest.mark.parametrize(
    ("make", "follows_its_input"),
    [
        (lambda: chains(jc.gibbs_kernel(X[:4])), True),
        (lambda: chains(jc.gibbs_kernel(X[:4], kernel="published")), True),
        (scorer, True),
        (posterior_scorer, False),
        (partition, False),
        (density, False),
    ],
    ids=["collapsed", "published", "scorer", "posterior", "partition", "density"],
)
def test_sharding_changes_no_result(make, follows_its_input):
    function, inputs = make()
    mapped = jax.vmap(function)
    mesh = jax.make_mesh((2,), ("chains",), devices=jax.devices("cpu")[:2])
    forms = [jax.shard_map(mapped, mesh=mesh, in_specs=SPLIT, out_specs=SPLIT)]
    forms += [mapped] * follows_its_input
    expected = jax.jit(mapped)(inputs)
    for form in forms:
        with jax.set_mesh(mesh):
            found = jax.jit(form)(jax.device_put(inputs, NamedSharding(mesh, SPLIT)))
        for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
            assert not ours.sharding.is_fully_replicated
            np.testing.assert_allclose(ours, theirs, rtol=1e-6)
