"""A process that is defined in one file gets all that the library does with a prior."""

import itertools
import pickle
from importlib import import_module

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from numpyro.infer.util import log_density
from scipy import integrate, sparse, special, stats
from support.integrated import HYPERPRIORS, SMALL, moments
from support.posteriors import expected_new_columns
from support.processes import COUNTS, OWN
from support.statistical import Z_LIMIT, assert_frequencies, assert_mean, chain_z_scores

import jaxcount as jc
from jaxcount.cli import options
from jaxcount.cli.commands.classify import PublishedProcessName
from jaxcount.cli.commands.topics import TopicProcessName
from jaxcount.counts.summaries import of_columns
from jaxcount.inference.ready_models import process_model
from jaxcount.processes.hyperpriors import MASS as MASS_PARAMETER
from jaxcount.processes.process import PROCESSES, Process
from jaxcount.processes.published import PublishedProcess
from jaxcount.topics.grouped_rules import GROUPED_RULES

MASS = 4.5
C = 1.3
SHAPE = 0.7
DEPTHS = np.array([0.4, 2.5, 1.1])


@pytest.fixture
def toy(monkeypatch):
    """The prior, registered for this test alone."""
    kind = import_module("support.toy_process").FiniteGamma
    PROCESSES.pop("toy", None)
    monkeypatch.setitem(PROCESSES, "toy", kind._process)
    return lambda mass=MASS, c=C, shape=SHAPE, depths=DEPTHS, **options: kind(
        mass, c, weight_shape=shape, dispersion=depths, **options
    )


def by_integration(counts, shape=SHAPE, depths=DEPTHS):
    """The model as its docstring states it, with each column's weight integrated out."""

    def chance(column):
        def joint(w):
            return (
                stats.gamma.pdf(w, shape, scale=1 / C)
                * stats.poisson.pmf(column, w * depths).prod()
            )

        return integrate.quad(joint, 0, np.inf, epsabs=0)[0]

    mean = MASS / C**shape
    seen = counts.T[counts.any(0)]
    value = sum(np.log(mean * chance(column)) for column in seen)
    return value - mean * (1 - chance(0 * depths)) - special.gammaln(len(seen) + 1)


def test_a_new_process_has_a_density_for_every_kind_of_input(toy):
    law = toy(shape=np.array([SHAPE, 2.0]))
    expected = [by_integration(COUNTS, s) for s in (SHAPE, 2)]
    for value in COUNTS, sparse.csr_array(COUNTS), jc.prepare(COUNTS), COUNTS[None]:
        np.testing.assert_allclose(law.log_prob(value), expected, rtol=1e-7)
    for value in COUNTS, BCOO.fromdense(COUNTS), jc.prepare(COUNTS):
        np.testing.assert_allclose(jax.jit(type(law).log_prob)(law, value), expected, rtol=1e-7)
    stack = sparse.coo_array(np.stack([COUNTS, 3 * COUNTS]))
    np.testing.assert_allclose(
        law.log_prob(stack), [expected[0], by_integration(3 * COUNTS, 2)], rtol=1e-7
    )
    slope = (by_integration(COUNTS, SHAPE + 1e-3) - by_integration(COUNTS, SHAPE - 1e-3)) / 2e-3
    assert jax.grad(lambda s: toy(shape=s).log_prob(COUNTS))(SHAPE) == pytest.approx(slope, 1e-4)


def test_a_matrix_that_was_prepared_before_it_was_defined_still_serves(toy):
    del PROCESSES["toy"]
    prepared = jc.prepare(COUNTS)
    PROCESSES["toy"] = toy()._process
    for log_prob in toy().log_prob, jax.jit(toy().log_prob):
        assert log_prob(prepared) == pytest.approx(by_integration(COUNTS))


def test_a_new_process_checks_its_parameters(toy):
    with pytest.raises(ValueError, match=r"weight_shape is -1.0, but must be positive"):
        toy(shape=-1.0)
    with pytest.raises(TypeError, match=r"takes .*'weight_shape'"):
        type(toy())(MASS, C, dispersion=DEPTHS)


@pytest.mark.slow
@pytest.mark.parametrize("construction", ["columns", "rows"])
def test_a_new_process_draws_from_its_density(toy, construction):
    law = toy(2.0, shape=np.array([0.7, 1.6]), depths=DEPTHS[[0, 2]])
    draws = np.asarray(law.sample(jax.random.key(0), (8_000,), construction=construction))
    cells = np.array(list(itertools.product(range(3), repeat=4))).reshape(-1, 2, 2)
    cells = cells[cells[..., 0].any(1) >= cells[..., 1].any(1)]
    for matrices, chances in zip(
        draws.swapaxes(0, 1), np.exp(law.log_prob(cells[:, None])).T, strict=True
    ):
        narrow = matrices[~matrices[..., 2:].any((1, 2))][..., :2]
        assert_frequencies((narrow[:, None] == cells).all((2, 3)).sum(0), chances, len(matrices))


def test_a_new_process_has_a_row_predictive_that_is_a_ratio_of_densities(toy):
    shapes = np.array([[SHAPE], [2.0]])
    law = toy(shape=shapes).predictive(COUNTS, dispersion=0.8)
    rows = np.array([[0] * 8, [4, 0, 1, 0, 0, 30, 0, 0], [1, 0, 0, 2, 0, 0, 5, 1]])
    before = COUNTS.any(0).sum()
    expected = []
    for row in rows:
        whole = np.vstack([np.pad(COUNTS, [(0, 0), (0, 2)]), row])
        orders = np.log(special.comb(whole.any(0).sum(), before))
        longer = toy(shape=shapes, depths=np.append(DEPTHS, 0.8))
        expected.append(longer.log_prob(whole) - toy(shape=shapes).log_prob(COUNTS) + orders)
    np.testing.assert_allclose(law.log_prob(rows), np.hstack(expected), rtol=1e-10)
    np.testing.assert_allclose(law.log_prob(rows[2]), expected[2], rtol=1e-10)


@pytest.mark.slow
def test_a_new_process_draws_the_next_row(toy):
    law = toy().predictive(COUNTS, dispersion=0.8)
    totals = COUNTS.sum(0)
    rows = np.asarray(law.sample(jax.random.key(0), (4_000,)))
    means = 0.8 * (totals + SHAPE) / (C + DEPTHS.sum())
    assert_mean(rows[:, :6][:, totals > 0], means[totals > 0])
    assert_mean((rows[:, 6:] > 0).sum(1), float(law.num_new_columns.mean))


def log_posterior(toy, logs):
    """The density of the logarithms of γ, c, s and the depths of the two rows of `SMALL`."""
    mass, c, shape, *depths = np.exp(logs)
    pairs = HYPERPRIORS.mass, HYPERPRIORS.concentration, (4, 4), *[HYPERPRIORS.row] * 2
    value = sum(
        stats.gamma.logpdf(np.exp(x), a, scale=1 / b) + x
        for x, (a, b) in zip(logs, pairs, strict=True)
    )
    return value + np.asarray(toy(mass, c, shape, np.stack(depths, -1)).log_prob(SMALL))


def logs_of(samples):
    scalars = [samples[name] for name in ("mass", "concentration", "weight_shape")]
    return np.log([*scalars, *np.moveaxis(samples["dispersion"], -1, 0)])


@pytest.mark.slow
def test_fit_finds_its_integrated_posterior(toy):
    ends = (-1.5, 3.6), (-5, 2), (-3.5, 1.5), (-3.5, 2.2), (-2.5, 2.8)
    grid = np.meshgrid(*(np.arange(*pair, 0.3) for pair in ends))
    expected = np.tensordot(
        special.softmax(log_posterior(toy, np.array(grid))), moments(list(grid)), 5
    )
    posterior = jc.fit(SMALL, "toy", hyperpriors=HYPERPRIORS, num_samples=10_000)
    assert chain_z_scores(moments(list(logs_of(posterior.samples))), expected).max() < Z_LIMIT
    assert list(posterior.summary().index) == ["mass", "concentration", "weight_shape"]


@pytest.mark.slow
def test_fit_finds_its_mode(toy):
    mode = logs_of(jc.fit(SMALL, "toy", method="map", hyperpriors=HYPERPRIORS).samples)[:, 0]
    nearby = mode + 1e-3 * np.hstack([np.eye(5), -np.eye(5)])
    assert log_posterior(toy, nearby).max() < log_posterior(toy, mode)[0]


@pytest.mark.slow
def test_the_posterior_of_a_new_process_predicts_saves_and_resumes(toy, tmp_path):
    settings = {"hyperpriors": HYPERPRIORS, "num_chains": 2, "checkpoint": tmp_path / "chains"}
    posterior = jc.fit(SMALL, "toy", **settings)
    jc.save(posterior, tmp_path / "model")
    for again in (
        jc.fit(SMALL, "toy", **settings),
        jc.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(posterior)),
    ):
        jax.tree.map(np.testing.assert_array_equal, again.samples, posterior.samples)

    row = np.array([[2, 0, 0, 7, 1, 0, 3]])
    depths = np.exp(np.arange(-9, 4, 0.1))
    given = posterior.predictive(dispersion=depths).log_prob(row)
    weights = 0.1 * depths * stats.gamma.pdf(depths, 2, scale=1 / 1.5)
    expected = np.log((np.exp(given) @ weights).mean())
    assert posterior.log_predictive(row, num_draws=1000)[0] == pytest.approx(expected, 1e-6)

    samples = posterior.samples
    fitted = toy(*(samples[x] for x in ("mass", "concentration", "weight_shape", "dispersion")))
    widths = posterior.check(200).statistics.num_columns.iloc[1:]
    assert_mean(widths, float(fitted.expected_num_columns.mean()))
    new = [posterior.sample_rows(3, random_state=i).shape[1] - SMALL.shape[1] for i in range(80)]
    assert_mean(new, expected_new_columns(posterior, 3))


@pytest.mark.slow
def test_the_numpyro_bridges_have_its_parameter(toy):
    sites = {"mass": MASS, "concentration": C, "weight_shape": SHAPE, "dispersion": DEPTHS[:2]}
    found = log_density(process_model, ("toy", SMALL, None, HYPERPRIORS, None), {}, sites)[0]
    logs = logs_of(sites)
    assert found == pytest.approx(log_posterior(toy, logs) - logs.sum())

    update = jc.gibbs_fn(SMALL, "toy", hyperpriors=HYPERPRIORS)

    def step(shape, key):
        return [update(key, {"weight_shape": shape}, sites)["weight_shape"]] * 2

    chain = jax.lax.scan(step, jnp.ones(()), jax.random.split(jax.random.key(0), 5000))[1]
    line = np.tile(logs[:, None], 100)
    line[2] = np.linspace(-4, 2, 100)
    expected = special.softmax(log_posterior(toy, line)) @ line[2]
    assert chain_z_scores(np.log(chain)[None], expected) < Z_LIMIT


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "nbp"}, "'nbp' already belongs"),
        (
            {"name": "other", "extra_parameters": (MASS_PARAMETER._replace(name="shape"),)},
            "'shape' would hide",
        ),
    ],
)
def test_names_that_are_taken_are_refused(toy, changes, message):
    process = type("Other", (type(toy()._process),), changes)()
    with pytest.raises(ValueError, match=message):
        type("OtherPrior", (type(toy()),), {"_process": process})


def test_what_it_lacks_is_refused_by_name(toy):
    with pytest.raises(ValueError, match="'toy' has no published sweep"):
        jc.fit(SMALL, "toy", kernel="published")
    with pytest.raises(ValueError, match="'toy' has no finite vocabulary"):
        toy().predictive(COUNTS, dispersion=1.0).log_score(COUNTS, vocabulary="finite")
    with pytest.raises(ValueError, match="one of 'nbp', 'gnbp', 'bnbp', not 'toy'"):
        jc.NaiveBayes("toy").fit(SMALL, [0, 1])
    with pytest.raises(ValueError, match="one of 'bnbp', 'gnbp', not 'toy'"):
        jc.TopicModel("toy").fit(SMALL)


@pytest.mark.parametrize("name", ["nbp", "bnbp"])
def test_the_fast_paths_equal_the_defaults(name):
    process = PROCESSES[name]
    matrix = sparse.csr_array(COUNTS)
    rate = jnp.array([5.3])
    own = jnp.asarray(OWN[name])
    columns = of_columns(matrix)[1]
    everything = sparse.csr_array(np.ones((1, columns.tallies.shape[0])))

    def values(kind):
        sums = kind.log_column_sums(
            process, kind.summarise_columns(process, columns, everything), 0, rate
        )
        rows = kind.log_rows(process, kind.summarise_rows(process, matrix), jnp.arange(3), own)
        counts = jnp.array([1.0, 7, 40])
        totals = jnp.array([3.0, 0, 12])
        factor, exponent = kind.count_term(process, counts, totals, rate, own, None)
        terms = jnp.log(factor) + exponent + kind.log_row_terms(process, counts, 1.0, rate, own)
        return np.hstack(
            [sums + rows.sum(), terms, kind.log_zeros(process, counts, totals, rate, own)]
        )

    np.testing.assert_allclose(values(type(process)), values(Process), rtol=1e-9)


def test_the_commands_offer_the_registered_processes():
    assert list(options.ProcessName) == list(PROCESSES)
    published = [name for name, x in PROCESSES.items() if isinstance(x, PublishedProcess)]
    assert list(PublishedProcessName) == published
    assert set(TopicProcessName) == set(GROUPED_RULES)
