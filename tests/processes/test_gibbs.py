"""Joint-distribution tests of the published sweeps.

Parameters come from their priors and a matrix from the parameters, thousands of times. A sampler
is run on each matrix from its own starting point. If it is right, its last draw has the same
joint law with the matrix as the parameters that made it.
"""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import random
from scipy import sparse, special
from support.processes import COUNTS, PROCESSES, prior
from support.statistical import Z_LIMIT, assert_frequencies, assert_mean

import jaxcount as jc
from jaxcount.counts.groups import balanced_shards, group
from jaxcount.counts.padding import bucket, pad
from jaxcount.inference.published_gibbs import sample_groups
from jaxcount.mcmc.jax_chains import sample_datasets
from jaxcount.mcmc.schedules import Schedule
from jaxcount.processes import table_counts
from jaxcount.processes.blocked import bnbp_gibbs, gnbp_gibbs
from jaxcount.processes.blocked.blocked_gibbs import arrange, pad_alike
from jaxcount.processes.hyperpriors import as_arrays
from jaxcount.processes.process import PROCESSES as REGISTRY

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("optimised")]

NUM_MATRICES = 8_000
NUM_ROWS = 3
HYPERPRIORS = jc.Hyperpriors(mass=(4, 1), concentration=(10, 4), row=(3, 2))


@cache
def simulated(process):
    rng = np.random.default_rng(0)
    mass = rng.gamma(4, 1, NUM_MATRICES)
    c = rng.gamma(10, 1 / 4, NUM_MATRICES)
    shape = (NUM_MATRICES, NUM_ROWS)
    own = rng.beta(3, 2, shape) if process == "gnbp" else rng.gamma(3, 1 / 2, shape)
    law = prior(process, mass, c, own)
    return law, np.asarray(law.sample(random.key(0)))


def z_scores(process):
    law, matrices = simulated(process)
    rows = sparse.csr_array(matrices.reshape(NUM_MATRICES * NUM_ROWS, -1))
    groups = np.repeat(np.arange(NUM_MATRICES), NUM_ROWS)
    # A sampler of a new class is compiled afresh, with whatever the test has patched.
    afresh = type("Afresh", (type(REGISTRY[process].blocked_gibbs),), {})
    kernel = afresh(REGISTRY[process])
    schedule = Schedule(1, 100, 1, 1)
    draws = sample_groups(kernel, rows, groups, HYPERPRIORS, schedule, 0, keep_rows=True)

    def last(name):
        return np.array([getattr(draw, name)[0, 0] for draw in draws])

    def features(mass, c, own):
        logs = [np.log(mass), np.log(c)]
        if process != "nbp":
            logs += list((own if process == "gnbp" else np.log(own)).T[:2])
        data = [1, np.log1p(matrices.any(1).sum(1)), np.log1p(matrices[:, 0].sum(1))]
        return np.transpose([x * y for x in logs for y in data + logs])

    mass = last("mass")
    c = last("concentration")
    weight = last("total_weight")
    own = np.ones((NUM_MATRICES, NUM_ROWS)) if process == "nbp" else last("row_parameter")
    exposure = (np.logaddexp(0, own) if process == "gnbp" else own).sum(1)
    np.testing.assert_allclose(last("rate"), c + exposure, rtol=1e-12)
    residuals = [weight - mass * (special.polygamma(1, c) if process == "bnbp" else 1 / c)]
    if process != "bnbp":
        residuals += [np.array([draw.totals.sum() for draw in draws]) - weight * exposure]
    gaps = features(mass, c, own) - features(
        law.mass, law.concentration, law._parameters().row_parameter
    )
    gaps = np.column_stack([gaps, *residuals])
    return np.abs(gaps.mean(0)) / gaps.std(0) * np.sqrt(NUM_MATRICES)


@pytest.fixture
def shallow(monkeypatch):
    """Send ordinary counts down the paths that are meant for large ones, too."""
    monkeypatch.setattr(table_counts, "_DEPTHS", (4,))
    monkeypatch.setattr(bnbp_gibbs, "_NUM_LEVELS", 3)


@pytest.mark.parametrize("process", PROCESSES)
def test_kernel_has_the_joint_law(process, shallow):
    assert z_scores(process).max() < Z_LIMIT


@pytest.mark.parametrize(
    ("process", "owner", "name", "wrong"),
    [
        ("nbp", type(jc.NBP._process), "column_rate", lambda _, c, j: jnp.log1p(j / (c + 1))),
        (
            "gnbp",
            gnbp_gibbs,
            "later_tables",
            lambda s, t, r: table_counts.later_tables(s, t, 0.8 * r),
        ),
        ("bnbp", bnbp_gibbs.variates, "poisson", lambda _, rate: 0 * rate),
    ],
)
def test_a_wrong_term_in_a_published_sweep_is_noticed(
    process, owner, name, wrong, shallow, monkeypatch
):
    simulated(process)
    monkeypatch.setattr(owner, name, wrong)
    assert z_scores(process).max() > Z_LIMIT


@pytest.mark.parametrize(
    "draw",
    [
        jax.jit(table_counts.later_tables),
        table_counts.later_tables_on_host,
        jax.jit(lambda seed, layout, r: table_counts.later_tables_in_jax(seed, r, *layout)[0]),
    ],
    ids=["bridged", "loop", "jax"],
)
def test_seating_gives_sums_of_restaurant_tables(draw):
    counts = [2, 9, 300, 40_000]
    r = 0.9
    copies = 20_000
    owners = np.repeat(np.arange(1, copies + 1), len(counts))
    layout = table_counts.arrange_seating(owners, np.tile(counts, copies))
    layout = jax.tree.map(lambda x: pad(x, bucket(len(x))), layout)
    tables = np.asarray(draw(np.uint64(7), layout, np.full(copies + 1, r)), int)
    assert tables[0] == 0

    pmf = np.eye(80)[0]
    for chance in (r / (r + i) for n in counts for i in range(1, n)):
        pmf = pmf * (1 - chance) + np.roll(pmf, 1) * chance
    assert_frequencies(np.bincount(tables[1:], minlength=80), pmf, copies)


def test_threads_and_one_vectorised_program_give_the_same_draws():
    kernel = REGISTRY["gnbp"].blocked_gibbs
    groups = np.array([0, 0, 1])
    parts = (group(sparse.csr_array(scale * COUNTS), groups, 2) for scale in (1, 200))
    layouts = pad_alike([arrange(kernel, part) for part in parts])
    arguments = (kernel, layouts, as_arrays(HYPERPRIORS), Schedule(3, 2, 18, 1), 5)
    threads, vectorised = (
        sample_datasets(*arguments, keep=lambda draws: draws, vectorize=flag)
        for flag in (False, True)
    )
    assert threads[1].mass.shape[:2] == (3, 18)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-9), threads, vectorised)


def test_groups_keep_their_identity_across_shards():
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(np.arange(8), 100))
    counts = rng.poisson(3.0, (800, 160)) * (np.arange(160) % 8 != groups[:, None])
    assert balanced_shards(np.bincount(groups, counts.sum(1))).max() > 0
    schedule = Schedule(2, 5, 3, 1)
    draws = sample_groups(
        REGISTRY["nbp"].blocked_gibbs,
        sparse.csr_array(counts),
        groups,
        HYPERPRIORS,
        schedule,
        0,
        keep_rows=False,
    )
    for index, draw in enumerate(draws):
        totals = counts[groups == index].sum(0)
        np.testing.assert_array_equal(draw.features, np.flatnonzero(totals))
        np.testing.assert_array_equal(draw.totals[0, 0], totals[totals > 0])
        np.testing.assert_allclose(draw.total_weight, totals.sum() / draw.rate, rtol=0.05)


def test_the_public_kernel_finds_the_integrated_posterior():
    kernel = jc.gibbs_kernel(COUNTS, "nbp", kernel="published", hyperpriors=HYPERPRIORS)

    def chain(key):
        keys = random.split(key, 31)
        return jax.lax.scan(lambda s, key: kernel.step(key, s), kernel.init(keys[0]), keys[1:])[1]

    draws = jax.jit(jax.vmap(chain))(random.split(random.key(0), 3_000))
    mass = np.linspace(0.02, 25, 300)[:, None]
    c = np.linspace(0.02, 8, 200)
    weights = mass**3 * c**9 * np.exp(prior("nbp", mass, c).log_prob(COUNTS) - mass - 4 * c)
    assert_mean(draws["mass"][:, -1], (weights * mass).sum() / weights.sum())
    assert_mean(draws["concentration"][:, -1], (weights * c).sum() / weights.sum())


def test_the_public_kernel_names_rows_and_insists_on_float64():
    kernel = jc.gibbs_kernel(COUNTS)
    key = random.key(0)
    _, draw = jax.eval_shape(lambda: kernel.step(key, kernel.init(key)))
    assert (draw["mass"].shape, draw["probs"].shape) == ((), (3,))
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="enable_x64"):
        kernel.init(key)
