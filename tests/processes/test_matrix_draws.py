from functools import cache

import jax
import numpy as np
import pytest
from jax import random
from scipy import stats
from support.processes import OWN, PROCESSES, prior
from support.statistical import FALSE_ALARM, assert_frequencies

import jaxcount as jc

pytestmark = pytest.mark.slow

NUM_DRAWS = 30_000
each_process = pytest.mark.parametrize("process", PROCESSES)
each_construction = pytest.mark.parametrize("construction", ["columns", "rows"])


def small_prior(process, **options):
    return prior(process, 2.2, 3.0, **options)


@cache
def draws(process, construction):
    key = random.key(len(construction))
    return np.asarray(small_prior(process).sample(key, (NUM_DRAWS,), construction=construction))


@each_process
@each_construction
@pytest.mark.usefixtures("optimised")
def test_whole_matrices_follow_log_prob(process, construction):
    matrices, frequencies = np.unique(draws(process, construction), axis=0, return_counts=True)
    # Chosen by their size, which is independent of how often they came up.
    small = matrices.sum((1, 2)) <= 4
    probabilities = np.exp(small_prior(process).log_prob(matrices[small][..., :4]))
    assert_frequencies(frequencies[small], probabilities, NUM_DRAWS)


@each_process
@each_construction
@pytest.mark.usefixtures("optimised")
def test_columns_are_poisson_in_number_and_alike_in_law(process, construction):
    law = small_prior(process)
    matrices = draws(process, construction)
    occupied = matrices.any(1)
    assert (np.diff(occupied.astype(int)) <= 0).all(), "padding comes last"
    frequencies = np.bincount(occupied.sum(1))
    rate = float(law.expected_num_columns)
    assert_frequencies(frequencies, stats.poisson.pmf(range(len(frequencies)), rate), NUM_DRAWS)

    cells = np.indices((8, 8, 8)).reshape(3, -1).T[1:]
    probabilities = np.exp(law.log_prob(cells[..., None]) + rate) / rate
    for columns in (matrices[occupied[:, 0], :, 0], matrices.transpose(0, 2, 1)[occupied]):
        codes = columns[(columns < 8).all(1)] @ [64, 8, 1]
        assert_frequencies(np.bincount(codes, minlength=512)[1:], probabilities, len(columns))


@each_process
@pytest.mark.usefixtures("optimised")
def test_the_constructions_agree_on_larger_matrices(process):
    law = prior(process, 5.0, 2.0, np.tile(OWN[process], 3))

    def summaries(seed, construction):
        matrices = np.asarray(law.sample(random.key(seed), (4_000,), construction=construction))
        return matrices.max((1, 2)), matrices[:, -1].sum(1), (matrices > 0).sum((1, 2))

    for first, second in zip(summaries(0, "columns"), summaries(1, "rows"), strict=True):
        assert stats.mannwhitneyu(first, second).pvalue > FALSE_ALARM


@each_construction
def test_capacity(construction):
    def sample(max_columns, key):
        law = jc.NBP(30.0, 1.0, 3, max_columns=max_columns)
        return law.sample(key, construction=construction)

    key = random.key(0)
    compiled = jax.jit(sample, static_argnums=0)
    assert sample(100, key).shape == (3, 100)
    np.testing.assert_array_equal(compiled(100, key), sample(100, key))
    grown = sample(5, key)
    assert grown.shape[1] > 5
    assert grown.any(0).all()
    with pytest.raises(ValueError, match="Set max_columns"):
        compiled(None, key)
    with pytest.raises(RuntimeError, match="raise max_columns"):
        np.asarray(compiled(5, key))


@each_construction
def test_a_count_that_overflows_is_reported(construction, float32):
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        jc.BNBP(3.0, 0.05, [1.0, 1.0]).sample(random.key(0), construction=construction)


def test_a_draw_too_large_to_hold_is_refused():
    with pytest.raises(ValueError, match="limit is 134,217,728 cells"):
        jc.NBP(1e9, 1.0, 3).sample(random.key(0))


def test_a_draw_may_have_no_columns():
    law = jc.NBP(1e-9, 1.0, 3)
    assert law.sample(random.key(0)).shape == (3, 0)
    assert law.log_prob(law.sample(random.key(0))) > -1e-8
