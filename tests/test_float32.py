"""A float32 density is usable for inference, or says that it is not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from processes import COUNTS, PROCESSES, predictive, prior
from scipy import sparse

import jaxcount as jc
from jaxcount.processes.precision import FLOAT32_TOTAL


@pytest.mark.slow
@pytest.mark.parametrize("process", PROCESSES)
@pytest.mark.parametrize("shape", [(3, 2), (30, 100), (400, 2_000), (20, 50_000), (20_000, 50)])
def test_differences_hold_up_to_the_limit(process, shape):
    rng = np.random.default_rng(0)
    chances = rng.dirichlet(np.full(np.prod(shape), 0.3))
    counts = rng.multinomial(FLOAT32_TOTAL, chances).reshape(shape)
    mass, c = (np.float32(scale * rng.lognormal(0, 0.3, 50)) for scale in (shape[1] / 2, 2))
    own = np.float32(rng.uniform(0.3, 0.7, (50, shape[0])))
    exact = prior(process, *(x.astype(float) for x in (mass, c, own))).log_prob(counts)
    with jax.enable_x64(False):
        law = prior(process, mass, c, own)
        traced = jax.jit(lambda law, x: law.log_prob(x))(law, BCOO.fromdense(counts))
        values = law.log_prob(counts), traced
    for value in values:
        assert np.ptp(np.asarray(exact) - np.asarray(value, float)) < 0.05


def test_past_it_every_route_asks_for_x64(float32):
    counts, law = COUNTS * 1_000, prior("nbp")
    compiled = jax.jit(jax.grad(lambda mass, x: prior("nbp", mass).log_prob(x)))
    calls = [
        lambda: law.log_prob(sparse.csr_array(counts)),
        lambda: law.log_prob(counts[None]),
        lambda: compiled(1.0, jc.prepare(counts)),
        lambda: compiled(1.0, jnp.asarray(counts)),
        lambda: compiled(1.0, BCOO.fromdense(counts)),
        lambda: predictive(law, COUNTS, None).log_prob(counts),
        lambda: prior("gnbp").log_prob(counts, table_counts=COUNTS),
    ]
    for call in calls:
        with pytest.warns(RuntimeWarning, match="enable_x64"):
            jax.block_until_ready((call(), jax.effects_barrier()))
    assert np.isfinite(compiled(1.0, jnp.asarray(COUNTS)))


@pytest.mark.slow
@pytest.mark.parametrize("process", PROCESSES)
def test_differences_hold_for_a_row_of_many_like_terms(process):
    rng = np.random.default_rng(0)
    earlier, rows = np.ones((1, 2 * FLOAT32_TOTAL), int), np.zeros((2, 3 * FLOAT32_TOTAL), int)
    rows[0, : 3 * FLOAT32_TOTAL // 2 : 2] = rows[0, -FLOAT32_TOTAL // 4 :] = 1
    mass, c, own = (np.float32(scale * rng.lognormal(0, 0.1, (50, 1))) for scale in (500, 9, 0.5))

    def scores(dtype):
        law = prior(process, mass.astype(dtype), c.astype(dtype), own.astype(dtype)[..., None])
        law = predictive(law, earlier, own.astype(dtype))
        return np.array([law.log_prob(x)[:, 0] for x in (rows[0], sparse.csr_array(rows))], float)

    exact = scores(float)
    with jax.enable_x64(False):
        errors = np.ptp(scores(np.float32) - exact, axis=1)
    assert errors.max() < 0.05
