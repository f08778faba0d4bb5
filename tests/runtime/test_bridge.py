"""Compiled loops as operations of JAX programs."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose
from support.corpus import X, Y

import jaxcount as jc
from jaxcount.numerics import splitmix
from jaxcount.runtime import bridge
from jaxcount.topics import topic_model

pytestmark = pytest.mark.usefixtures("cpu")

SEEDS = np.arange(1, 5, dtype=np.uint64)
SHAPES = np.geomspace(0.01, 500, 24).reshape(4, 2, 3)


def draw(seed, shapes):
    return splitmix.log_gammas(seed, shapes)[0]


@jax.jit
def in_jax(seed, shapes):
    return splitmix.log_gammas_in_jax(seed, 0, shapes)[0]


def scanned(seeds, shapes):
    return lax.scan(lambda _, given: (None, draw(*given)), None, (seeds, shapes))[1]


def in_threads(seeds, shapes):
    with jax.enable_x64(True), ThreadPoolExecutor(4) as pool:
        return list(pool.map(draw, seeds, shapes))


@pytest.mark.parametrize(
    "each",
    [
        lambda *x: list(map(draw, *x)),
        lambda *x: list(map(jax.jit(draw), *x)),
        scanned,
        jax.vmap(draw),
        lambda seeds, shapes: jax.jit(jax.vmap(draw, (0, 2)))(seeds, np.moveaxis(shapes, 0, 2)),
        lambda *x: jax.vmap(scanned)(*(y.reshape(2, 2, *y.shape[1:]) for y in x)).reshape(4, 2, 3),
        in_threads,
    ],
    ids=["eager", "jit", "scan", "vmap", "vmap of another axis", "vmap of scan", "threads"],
)
def test_the_loop_equals_its_jax_form(each):
    assert_allclose(each(SEEDS, SHAPES), list(map(in_jax, SEEDS, SHAPES)), rtol=1e-9)


def test_an_argument_may_be_shared_or_empty():
    shared = jax.vmap(draw, (0, None))(SEEDS, SHAPES[0])
    assert_allclose(shared, [in_jax(seed, SHAPES[0]) for seed in SEEDS], rtol=1e-9)
    assert draw(SEEDS[0], np.empty((0, 3))).shape == (0, 3)
    with jax.disable_jit():
        assert_allclose(draw(SEEDS[0], SHAPES[0]), shared[0])


def test_a_draw_is_a_constant_to_a_gradient():
    slope = jax.grad(lambda x: (x * draw(SEEDS[0], x)).sum())(jnp.asarray(SHAPES[0]))
    assert_allclose(slope, in_jax(SEEDS[0], SHAPES[0]), rtol=1e-9)


def test_a_cpu_gets_the_loop_and_a_gpu_the_jax_form():
    traced = jax.jit(jax.vmap(draw)).trace(SEEDS, SHAPES)
    cpu, cuda = (traced.lower(lowering_platforms=(x,)).as_text() for x in ("cpu", "cuda"))
    assert "custom_call @jaxcount_log_gammas" in cpu
    assert "custom_call" not in cuda


HEADER = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text("utf-8")


def test_the_installed_header_is_one_that_was_tested():
    assert bridge.api_version(HEADER) is not None


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("void* data;", "int flags; void* data;"),
        ("void* data;", "void* bytes;"),
        ("int64_t rank;", "int32_t rank;"),
        ("API_MAJOR 0", "API_MAJOR 1"),
        ("API_MINOR ", "API_MINOR 9"),
    ],
)
def test_a_changed_header_is_not_trusted(right, wrong):
    assert right in HEADER
    assert bridge.api_version(HEADER.replace(right, wrong)) is None


def fits():
    """A result of each sampler that calls a loop from JAX."""
    settings = {"num_sweeps": 12, "random_state": 0}
    yield jc.NaiveBayes(random_state=0).fit(X, Y).predict_proba(X)
    yield jc.fit(X, "bnbp", kernel="published", num_warmup=5, num_samples=5).samples["mass"]
    with patch.object(topic_model, "on_accelerator", lambda: True):  # This gives the JAX form.
        topics = jc.TopicModel(sampler="blocked", smoothing=0.05, **settings).fit(X)
    yield topics.components_
    yield jc.HiddenMarkovModel(**settings).fit(X.sum(1)).means_
    with jax.enable_x64(True):
        draw = jc.GroupedPartition(jc.BNBP(2.0, 1.5, [1.0, 3.0]), [5, 4]).sample(jax.random.key(0))
    yield draw


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxcount.ConvergenceWarning")
def test_with_an_unknown_header_every_sampler_gives_the_same_draws(monkeypatch):
    expected = list(fits())
    monkeypatch.setattr(bridge, "_installed_version", lambda: None)
    monkeypatch.setattr(bridge, "_registered", None)
    jax.clear_caches()
    # The estimators turn x64 on for themselves, which the threads that call back do not see.
    jax.config.update("jax_enable_x64", False)
    try:
        found = list(fits())
    finally:
        jax.config.update("jax_enable_x64", True)
        jax.clear_caches()
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-9)
