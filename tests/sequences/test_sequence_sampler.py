from collections import Counter
from functools import cache
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numba.core.caching import NullCache
from scipy import stats
from scipy.special import logsumexp, softmax
from support.miswriting import miswrite
from support.statistical import (
    FALSE_ALARM,
    Z_LIMIT,
    assert_frequencies,
    assert_mean,
    chi_square_p_value,
)

from jaxcount.numerics import splitmix
from jaxcount.numerics.loops import draws
from jaxcount.runtime import bridge, compiling
from jaxcount.sequences import observations
from jaxcount.sequences.emissions import Categorical, Gaussian, Moments, Poisson
from jaxcount.sequences.finite_models import FiniteModel
from jaxcount.sequences.loops import hidden_paths, sticky_parameters
from jaxcount.sequences.sticky_gibbs import (
    PaddedSteps,
    Parameters,
    StickyGibbs,
    StickyState,
    completed_tallies,
)
from jaxcount.sequences.warm_up import _tallied

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cpu")]

TRANSITIONS = np.array([[0.7, 0.2, 0.1], [0.05, 0.5, 0.45], [0.3, 0.3, 0.4], [0.2, 0.1, 0.7]])
MEANS = np.array([[0.5, 3.0], [2.0, 1.0], [4.0, 2.5]])
COVARIANCES = np.array([[[1.0, 0.6], [0.6, 2.0]], [[3.0, -1.0], [-1.0, 1.0]], np.eye(2) * 2])
X = np.array([[0, 2], [3, 1], [np.nan, np.nan], [5, 0], [1, 4], [2, 2]])
LENGTHS = [4, 2]
PATHS = np.array(list(product(range(3), repeat=6)))
SEQUENCES = observations.numeric_sequences(X, LENGTHS)
SYMBOLS = observations.symbol_sequences(["a", "b", None, "b", "c", "a"], LENGTHS)
SYMBOLS = observations.one_hot(SYMBOLS, observations.symbols_of(SYMBOLS.values))
PROBABILITIES = softmax(np.cos(np.arange(12.0)).reshape(3, 4), 1)
CASES = {
    Poisson: (SEQUENCES, Moments(MEANS), stats.poisson.logpmf(X[:, None], MEANS).sum(-1)),
    Gaussian: (
        SEQUENCES,
        Moments(MEANS, COVARIANCES),
        np.transpose(
            [stats.multivariate_normal.logpdf(X, *x) for x in zip(MEANS, COVARIANCES, strict=True)]
        ),
    ),
    Categorical: (SYMBOLS, Moments(PROBABILITIES), SYMBOLS.values @ np.log(PROBABILITIES).T),
}
each_emission = pytest.mark.parametrize("kind", CASES)


def prepared(kind):
    sequences, moments, _ = CASES[kind]
    emission = kind.for_training(sequences)
    return (
        emission,
        emission.time_steps(sequences),
        FiniteModel(TRANSITIONS, moments, emission.natural(moments)),
    )


def log_joints(kind):
    before = np.where(SEQUENCES.starts, 3, np.roll(PATHS, 1, 1))
    terms = np.log(TRANSITIONS)[before, PATHS] + np.nan_to_num(CASES[kind][2])[range(6), PATHS]
    return terms.sum(1)


@each_emission
def test_filtering_and_smoothing_equal_a_sum_over_all_paths(kind):
    emission, steps, model = prepared(kind)
    joints = log_joints(kind)
    total = model.filtered(steps)[0].sum() + emission.log_constant(steps)
    assert total == pytest.approx(logsumexp(joints), rel=1e-12)
    model.add_posterior(steps, np.arange(3), found := np.zeros((6, 3)))
    np.testing.assert_allclose(found, np.tensordot(softmax(joints), np.eye(3)[PATHS], 1))


PARTIAL = np.array(
    [[1, 4, 2], [3, np.nan, 0], [np.nan, 1, np.nan], [0, 2, 5], [2, 7, 1], [6, 0, 3]]
)
CENTRE = np.array([1.0, 3, 2])
SPREAD = np.array([[2, 0.8, -0.5], [0.8, 1.5, 0.3], [-0.5, 0.3, 1]])


@pytest.mark.parametrize("kind", [Poisson, Gaussian])
def test_a_step_with_gaps_has_the_density_of_the_values_that_it_has(kind):
    sequences = observations.numeric_sequences(PARTIAL, None)
    emission = kind.for_training(sequences)
    steps = emission.time_steps(sequences)
    moments = Moments(CENTRE[None], SPREAD[None])
    model = FiniteModel(np.ones((2, 1)), moments, emission.natural(moments))
    expected = np.nansum(stats.poisson.logpmf(PARTIAL, CENTRE))
    if kind is Gaussian:
        expected = sum(
            stats.multivariate_normal.logpdf(x[has], CENTRE[has], SPREAD[has][:, has])
            for x, has in zip(PARTIAL, ~np.isnan(PARTIAL), strict=True)
        )
    assert model.filtered(steps)[0].sum() + emission.log_constant(steps) == pytest.approx(expected)


def test_missing_measurements_are_drawn_given_the_others():
    emission = Gaussian(np.array([np.zeros(3), np.ones(3)]))
    steps = emission.time_steps(observations.numeric_sequences(PARTIAL[2:3], None))
    natural = emission.natural(Moments(CENTRE[None], SPREAD[None]))
    sums = jax.lax.map(
        lambda seed: completed_tallies(seed, np.zeros(1, np.int32), natural, steps)[1],
        splitmix.branch(np.uint64(0), np.arange(20_000)),
    )
    slopes = SPREAD[1, ::2] / SPREAD[1, 1]
    errors = np.asarray(sums)[:, 0, [1, 3]] - (CENTRE[::2] + slopes * (PARTIAL[2, 1] - CENTRE[1]))
    assert_mean(errors, np.zeros(2))
    covariance = SPREAD[::2, ::2] - np.outer(slopes, SPREAD[1, ::2])
    assert_mean((errors[:, None] * errors[..., None]).reshape(-1, 4), covariance.ravel())


def test_a_wrong_term_in_the_filter_is_noticed(monkeypatch):
    miswrite(
        monkeypatch, hidden_paths.filter_steps, hidden_paths._list_statistics, "(i + 1):", "(i):"
    )
    emission, steps, model = prepared(Gaussian)
    total = model.filtered(steps)[0].sum() + emission.log_constant(steps)
    assert total != pytest.approx(logsumexp(log_joints(Gaussian)), rel=1e-3)


def unpadded(steps):
    return PaddedSteps(steps, np.int64(len(steps.observed)))


@pytest.mark.parametrize("block", [2, 8])
def test_paths_follow_the_enumerated_posterior(block):
    _, steps, model = prepared(Poisson)
    size = 40_000

    def chain(seed):
        def sweep(i, path):
            arguments = 1e12 * TRANSITIONS, model.natural, unpadded(steps)
            return StickyGibbs(True, block).draw_path(splitmix.branch(seed, i), path, *arguments)[0]

        return jax.lax.fori_loop(0, 12 if block == 2 else 1, sweep, jnp.zeros(6, jnp.int32))

    paths = jax.lax.map(chain, splitmix.branch(np.uint64(0), np.arange(size)))
    found = Counter(map(tuple, paths.tolist()))
    counts = [found[tuple(path)] for path in PATHS.tolist()]
    assert_frequencies(counts, softmax(log_joints(Poisson)), size)
    assert chi_square_p_value(counts, softmax(log_joints(Gaussian)), size) < FALSE_ALARM


@each_emission
def test_parameter_draws_agree_with_the_marginal_likelihood(kind):
    """A step's mean density under the draws is the ratio of the marginals with and without it."""
    emission, steps, _ = prepared(kind)
    size = 40_000
    _, (earlier, last) = _tallied(steps, np.array([0, 0, 0, 0, 0, 1], np.int32), 2, emission)
    hyper = emission.first_hyper + 0.4
    natural = jax.jit(emission.draw_natural)(np.uint64(1), np.tile(earlier, (size, 1)), hyper)
    without, joined = emission.log_marginals(np.array([earlier, earlier + last]), hyper).sum(1)
    assert_mean(np.exp(natural @ last), np.exp(joined - without))


def prior_draw(rng, emission, starts, num_atoms=3):
    """A state and its data from the model, as its documentation states it."""
    mass, c, stickiness = *rng.gamma(1.0, size=2), 10 * np.exp(rng.logistic())
    hyper = emission.first_hyper + 2 * rng.standard_normal(emission.first_hyper.shape)
    weights = (rng.gamma(mass / num_atoms, size=num_atoms) / c).clip(1e-200)
    urns = weights + stickiness * np.eye(num_atoms + 1, num_atoms)
    path = []
    for start in starts:
        row = urns[-1 if start else path[-1]]
        path.append(rng.choice(num_atoms, p=row / row.sum()))
        row[path[-1]] += 1
    shape = np.exp(hyper[:, 0])
    values = rng.poisson(rng.gamma(shape, emission.base / shape, (num_atoms, len(shape)))[path])
    edges = np.arange(len(path) + 1)
    columns = np.zeros(len(path), np.int32)
    flags = np.ones_like(starts), starts, np.zeros(1, np.uint8), np.zeros(0), np.zeros(0, np.uint8)
    steps = hidden_paths.TimeSteps(edges, columns, values[:, 0].astype(float), *flags)
    path = np.array(path, np.int32)
    draw = Parameters(np.array([mass, c, stickiness]), weights, hyper)
    return StickyState(draw, path, *_tallied(steps, path, num_atoms, emission)), unpadded(steps)


def joint_z_scores(size=12_000):
    """Sweeps that start at the truth must leave every function of the state and data as it was."""
    rng = np.random.default_rng(0)
    emission = Poisson(np.array([3.0]))
    starts = np.array([1, 0, 0, 0, 0, 0, 0, 1, 0, 0], np.uint8)
    pairs = [prior_draw(rng, emission, starts) for _ in range(size)]
    states, layouts = jax.tree.map(lambda *x: np.array(x), *pairs)

    def chain(inputs):
        def sweep(i, state):
            return StickyGibbs(True, 4).step(splitmix.branch(seed, i), state, layout, emission)[0]

        seed, state, layout = inputs
        return jax.lax.fori_loop(0, 8, sweep, state)

    def features(state):
        (scalars, weights, hyper), path, counts, sums = jax.device_get(state)
        own = weights[range(size), path[:, 0]]
        stays = np.trace(counts, axis1=1, axis2=2)
        used = counts.any(1).sum(1)
        shares = weights.sum(1) / (1 + weights.sum(1)), own / weights.sum(1)
        logs = np.log(scalars.T)
        spread = np.log1p(sums[..., 1] ** 2 / sums[..., 0].clip(1)).sum(1)
        return np.array(
            [
                *logs,
                *shares,
                hyper[:, 0, 0],
                hyper[:, 0, 0] ** 2,
                stays,
                used,
                spread,
                stays * logs[2],
            ]
        )

    seeds = splitmix.branch(np.uint64(0), np.arange(size))
    changes = features(jax.lax.map(chain, (seeds, states, layouts))) - features(states)
    return np.abs(changes.mean(1)) / changes.std(1) * np.sqrt(size)


def test_a_sweep_keeps_the_joint_distribution():
    assert joint_z_scores().max() < Z_LIMIT


def test_a_wrong_term_in_the_sticky_parameters_is_noticed(monkeypatch):
    """The stickiness no longer takes its share of the tables."""
    operation = sticky_parameters.sticky_parameters_operation
    miswrite(
        monkeypatch, draws.fill_later_tables, operation, "stickiness if row == atom else 0.0", "0.0"
    )
    usual = bridge._registered
    fresh = cache(usual.__wrapped__)
    # XLA refuses a second handler under the name of a loop that has not changed.
    monkeypatch.setattr(
        bridge, "_registered", lambda body, *x: (fresh if body is operation else usual)(body, *x)
    )
    monkeypatch.setattr(compiling, "DiskCache", lambda _: NullCache())
    monkeypatch.setattr(operation, "__name__", "miswritten")
    assert joint_z_scores(4_000).max() > Z_LIMIT
