"""Compiled loops as operations of JAX programs."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

from jaxcount.loops import bridge
from jaxcount.numerics import splitmix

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


def test_a_changed_interface_of_xla_is_refused():
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text("utf-8")
    assert bridge.api_version(header)[0] == 0
    for right, wrong in ("void* data;", "int flags; void* data;"), ("API_MAJOR 0", "API_MAJOR 1"):
        with pytest.raises(RuntimeError, match="Upgrade jaxcount"):
            bridge.api_version(header.replace(right, wrong))
