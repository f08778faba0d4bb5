"""The topic samplers against exact posteriors."""

from collections import Counter
from functools import partial

import jax
import numpy as np
import pytest
from jax import lax, random
from jax.sharding import Mesh
from partitions import canonical, log_weight, log_words, partitions
from scipy import sparse, stats
from scipy.special import gammaln, softmax
from statistical import FALSE_ALARM, assert_frequencies, assert_mean, chi_square_p_value

import jaxcount as jc
from jaxcount.inference.hyperpriors import as_arrays
from jaxcount.numerics import streams
from jaxcount.numerics.devices import AXIS
from jaxcount.numerics.execution import placed
from jaxcount.partitions.rules import RULES
from jaxcount.partitions.seating import Odds, Seating, Tokens
from jaxcount.partitions.sweep import sweep
from jaxcount.partitions.tables import Tables
from jaxcount.topics import blocked, parameters, starts
from jaxcount.topics.blocked import Blocked, draw_tokens
from jaxcount.topics.collapsed import Collapsed
from jaxcount.topics.corpus import Corpus, Layout
from jaxcount.topics.parameters import TOPIC_PRIORS, Parameters, Tallies, update_smoothing

pytestmark = pytest.mark.slow

both = pytest.mark.parametrize("process", RULES)

MATRIX = sparse.csr_array(np.array([[2, 1, 0, 0], [0, 0, 0, 0], [0, 1, 1, 0]]))
MASS, C, SMOOTHING = 2.0, 1.25, 0.3
OWN = {"bnbp": np.full(3, 0.5), "gnbp": np.full(3, 1 / 3)}
# So narrow that the parameters are as good as fixed.
PINNED = jc.Hyperpriors(mass=(1e6, 5e5), concentration=(1e6, 8e5), row=(5e5, 1e6))


class Unpadded(Corpus):
    """Padding would be most of the work here."""

    shapes = property(lambda self: super().shapes._replace(words=4, longest=4, commonest=4))
    per_token = staticmethod(lambda values: np.r_[values, 0, 0, 0].astype(np.int32))
    per_row = staticmethod(lambda values: np.r_[values, 0].astype(values.dtype))


CORPUS = Unpadded.of(MATRIX)


def posterior(process, atoms=None, smoothings=(SMOOTHING,)):
    def log_joint(z):
        words = np.mean([np.exp(log_words(CORPUS.words, z, 4, eta)) for eta in smoothings])
        return log_weight(process, CORPUS.rows, z, MASS, C, OWN[process], atoms) + np.log(words)

    return softmax([log_joint(z) for z in partitions(5)])


def visits(kind, process, size, thinning, *, atoms=1, infer=False):
    sampler = kind(TOPIC_PRIORS[process], CORPUS.shapes, infer, atoms)
    start = sampler.start(starts.at_random(CORPUS, 1, SMOOTHING, np.random.default_rng(0)), CORPUS)

    @jax.jit
    def run(state, layout, priors):
        def step(state, key):
            state = sampler.step(key, state, layout, priors)[0]
            return state, getattr(state, "seating", state).topics[:5]

        return lax.scan(step, state, random.split(random.key(1), 200 + size * thinning))[1]

    with placed(sequential=kind.sequential):
        topics = run(start, CORPUS.layout(), as_arrays(PINNED))[200::thinning]
    seen = Counter(map(canonical, topics.tolist()))
    return np.array([seen[z] for z in partitions(5)])


@both
def test_the_collapsed_sampler_visits_partitions_with_their_posterior_probabilities(process):
    assert_frequencies(visits(Collapsed, process, 8000, 3), posterior(process), 8000)


def test_it_does_so_with_the_smoothing_inferred():
    exact = posterior("bnbp", smoothings=stats.expon.ppf((np.arange(200) + 0.5) / 200))
    assert_frequencies(visits(Collapsed, "bnbp", 6000, 3, infer=True), exact, 6000)


@both
@pytest.mark.parametrize("atoms", [3, 40])
def test_the_blocked_sampler_has_the_posterior_of_its_truncation(process, atoms):
    exact = posterior(process, atoms)
    assert_frequencies(visits(Blocked, process, 3000, 12, atoms=atoms), exact, 3000)


@pytest.mark.usefixtures("cpu")
@pytest.mark.parametrize(("process", "infer"), [("gnbp", False), ("bnbp", True)])
def test_so_has_one_whose_tokens_are_split_among_devices(process, infer, monkeypatch):
    """Two to a device, so that a row lies across two, and the last holds only padding."""
    monkeypatch.setattr(blocked, "_LEAST_SHARE", 1)
    mesh, size = Mesh(jax.devices("cpu"), (AXIS,)), 1500
    sampler = Blocked(TOPIC_PRIORS[process], CORPUS.shapes, infer, 3, mesh)
    start = sampler.start(starts.at_random(CORPUS, 1, SMOOTHING, np.random.default_rng(0)), CORPUS)
    advance, chain, seen = sampler.advancer(CORPUS.layout()), (random.key(1), start), Counter()
    for draw in range(-10, size):
        chain = advance(chain, as_arrays(PINNED), np.array([10]))
        seen[canonical(chain[1].topics[:5].tolist())] += draw >= 0
    smoothings = stats.expon.ppf((np.arange(200) + 0.5) / 200) if infer else (SMOOTHING,)
    assert_frequencies(
        np.array([seen[z] for z in partitions(5)]), posterior(process, 3, smoothings), size
    )


@pytest.mark.parametrize(
    ("kind", "process", "name", "wrong"),
    [
        (Collapsed, "bnbp", "mean_weight", lambda _, totals, rate: totals / rate),
        (Collapsed, "gnbp", "totals", lambda _, tokens, tables: tokens),
        (Blocked, "bnbp", "scale", lambda _, weights: 1),
        (Blocked, "gnbp", "totals", lambda _, tokens, tables: tokens),
    ],
)
def test_a_wrong_term_fails_those_tests(kind, process, name, wrong, monkeypatch):
    atoms, size, thinning = (None, 8000, 3) if kind is Collapsed else (40, 3000, 12)
    exact = posterior(process, atoms)
    monkeypatch.setattr(type(RULES[process]), name, wrong)
    seen = visits(kind, process, size, thinning, atoms=atoms or 1)
    assert chi_square_p_value(seen, exact, size) < FALSE_ALARM


@both
def test_that_posterior_approaches_the_infinite_one(process):
    sizes = 4, 40, 400, 4000
    gaps = [np.abs(posterior(process, atoms) - posterior(process)).sum() for atoms in sizes]
    assert (np.diff(np.log(gaps)) < -np.log(8)).all()


@both
def test_a_token_follows_the_rule_across_many_blocks(process):
    """The first row is one token, and the others stay put, so its draws are independent."""
    rng, rule, size = np.random.default_rng(0), RULES[process], 100_000
    counts = rng.poisson(3, (2, 256)) * (rng.random(256) < 0.7) * (np.arange(256) < 170)
    counts[:, 0] = 4
    sizes, tables = counts.sum(0), -(-counts.sum(0) // 3)
    weights = rule.mean_weight(rule.totals(sizes, tables), 4.0)
    odds = rule.odds(0, 0.7, weights) * (counts[0] + 0.2) / (sizes + 1.0)
    odds[sizes.argmin()] = rule.odds(0, 0.7, 9.0 / 4.0) / 5
    counts[0, 0], sizes[0], tables[0] = counts[0, 0] + 1, sizes[0] + 1, tables[0] + 1
    zero = np.zeros(1, np.int32)
    start = Seating(zero, zero, *map(np.int32, (counts, sizes, tables)), zero, np.False_)

    @jax.jit
    def run(start, tokens, numbers):
        def step(seating, seed):
            def uniforms(token, which):
                return streams.uniform_at(seed, token + which)

            seating = sweep(rule, 1, uniforms, tokens, seating, numbers)
            return seating, seating.topics[0]

        return lax.scan(step, start, streams.seeds(random.key(0), size))[1]

    tokens = Tokens(zero, np.int32([0, 1]), np.int32(1))
    with placed(sequential=True):
        drawn = run(start, tokens, Odds(9.0, 4.0, np.array([0.7]), 0.2, 5.0))
    seen = np.bincount(drawn, minlength=256)
    assert not seen[odds == 0].any()
    assert_frequencies(seen, odds / odds.sum(), size)


def seatings_in_one_topic(process, size=20_000):
    """How often five tokens share their tables in each way, and the exact chances.

    The mass is too small for a second topic.
    """
    zeros, first = np.zeros(5, np.int32), np.int32(np.arange(128) == 0)
    start = Seating(zeros, zeros, 5 * first[None], 5 * first, first, np.int32([1]), np.False_)

    @jax.jit
    def run(start, tokens, numbers):
        def step(seating, seed):
            def uniforms(token, which):
                return streams.uniform_at(seed, 2 * token + which)

            seating = sweep(RULES[process], 5, uniforms, tokens, seating, numbers)
            return seating, (seating.tables, seating.row_tables[0], seating.topic_tables[0])

        return lax.scan(step, start, streams.seeds(random.key(0), 5 * size))[1]

    tokens = Tokens(zeros, np.int32([0, 5]), np.int32(1))
    with placed(sequential=True):
        drawn = run(start, tokens, Odds(1e-12, 1.5, np.array([1.7]), 0.2, 1.0))
    tables, *tallies = (x[4::5].tolist() for x in drawn)
    assert tallies == [[len(set(labels)) for labels in tables]] * 2
    sizes = [np.bincount(z) for z in partitions(5)]
    t = np.array([len(x) for x in sizes])
    opening = t * np.log(1.7) if process == "bnbp" else gammaln(t) - t * np.log(1.5)
    seen = Counter(map(canonical, tables))
    exact = softmax(opening + [gammaln(x).sum() for x in sizes])
    return [seen[z] for z in partitions(5)], exact, size


@both
def test_tokens_share_tables_with_their_exact_probabilities(process):
    assert_frequencies(*seatings_in_one_topic(process))


def test_a_token_that_moves_must_pass_over_its_old_table(monkeypatch):
    def wrong(tables, topic, place, old, new, right=Tables.sit):
        return right(tables, topic, place, -1, new)

    monkeypatch.setattr(Tables, "sit", wrong)
    assert chi_square_p_value(*seatings_in_one_topic("bnbp")) < FALSE_ALARM


def test_blocked_tokens_follow_their_odds_across_chunks():
    rng, size = np.random.default_rng(0), 2**17
    by_row, by_word = rng.random((2, 2, 70)) * (rng.random((2, 2, 70)) < 0.8)
    layout = Layout(Tokens(np.ones(size, int), None, None), np.zeros(size, int), *[None] * 3)
    seen = np.bincount(draw_tokens(np.uint64(5), by_row, by_word, layout), minlength=70)
    odds = by_row[0] * by_word[1]
    assert not seen[odds == 0].any()
    assert_frequencies(seen, odds / odds.sum(), size)


# A replicate needs several topics, or the steps would hardly depend on the data.
GEWEKE = jc.Hyperpriors(mass=(12, 2), concentration=(12, 4), row=(3, 2.5))


def from_the_prior(process, atoms, size, rng):
    """Parameters and tallies from their joint law. 2,000 atoms stand for the infinite model."""
    mass, c = (rng.gamma(a, 1 / b, size) for a, b in (GEWEKE.mass, GEWEKE.concentration))
    share, (a, b) = mass[:, None] / (atoms or 2000), GEWEKE.row
    weights = rng.gamma(share, size=(size, atoms or 2000))
    weights = -np.sort(-weights, 1)[:, None, :80]
    if process == "bnbp":
        exposure = rng.gamma(a, 1 / b, (size, 3))
        odds = weights / rng.gamma(c[:, None, None], size=weights.shape)
        alpha = exposure[..., None] + 0 * odds
    else:
        exposure = -np.log1p(-rng.beta(a, b, (size, 3)))
        odds = np.expm1(exposure[..., None])
        alpha = weights / c[:, None, None] + 0 * odds
    tables = rng.poisson(alpha * np.log1p(odds))
    counts = np.zeros_like(tables)
    cells = np.repeat(np.arange(tables.size), tables.ravel())
    np.add.at(counts.ravel(), cells, rng.logseries((odds / (1 + odds) + 0 * alpha).ravel()[cells]))
    totals = RULES[process].totals(counts, tables).sum(1)
    exposure, row_tables, row_sums, real = (
        np.pad(x, [(0, 0), (0, 1)])
        for x in (exposure, tables.sum(2) * 1.0, counts.sum(2) * 1.0, exposure > 0)
    )
    tallies = Tallies(totals * 1.0, row_tables, row_sums, real)
    return Parameters(mass, c, exposure, np.ones(size)), tallies


def changes_in_moments(process, atoms):
    """Geweke's test, with independent replicates: the steps must not change any joint moment."""
    size = 16_000
    before, tallies = from_the_prior(process, atoms, size, np.random.default_rng(0))
    update = partial(TOPIC_PRIORS[process].update, finite=atoms is not None)
    step, after = jax.jit(jax.vmap(update, (0, 0, 0, None))), before
    for key in random.split(random.key(0), 6):
        after = step(tallies, streams.seeds(key, size), after, as_arrays(GEWEKE))

    def moments(draw):
        logs = np.log([draw.mass, draw.concentration, *np.transpose(draw.exposure)[:2]])
        data = [(tallies.totals > 0).sum(1), tallies.totals.sum(1), tallies.row_tables[:, 0]]
        factors = [np.ones(size), *logs, *(x - x.mean() for x in np.log1p(data))]
        return np.transpose([x * factor for x in logs for factor in factors])

    assert np.corrcoef(before.concentration, after.concentration)[0, 1] < 0.5
    assert not np.asarray(after.exposure)[:, 3].any()
    return moments(after) - moments(before)


@both
@pytest.mark.parametrize("atoms", [None, 3])
def test_parameter_steps_keep_the_joint_law(process, atoms):
    assert_mean(changes_in_moments(process, atoms), 0)


@both
def test_a_wrong_term_changes_that_law(process, monkeypatch):
    prior = TOPIC_PRIORS[process]
    right = prior.log_power
    monkeypatch.setattr(type(prior), "log_power", lambda _, rate, total: right(rate + 1, total))
    changes = changes_in_moments(process, None)
    with pytest.raises(AssertionError):
        assert_mean(changes, 0)


def smoothing_steps():
    """Draws from the prior, the same after some steps, and the largest count of their data."""
    rng, size, lengths = np.random.default_rng(0), 4000, np.array([12, 0, 5])
    before = rng.exponential(size=size)
    counts = np.array(
        [[rng.multinomial(n, rng.dirichlet([x] * 6)) for n in lengths] for x in before]
    )
    cells = np.array([np.r_[np.repeat(row, row), 0] for row in counts.reshape(size, -1)])
    update = partial(update_smoothing, topic_sizes=lengths, num_words=6.0, largest=16)
    step, after = jax.jit(jax.vmap(update)), before
    for key in random.split(random.key(0), 6):
        after = step(streams.seeds(key, size), after, cells)
    return before, after, cells.max(1)


def test_the_smoothing_step_keeps_the_joint_law():
    before, after, largest = smoothing_steps()
    assert np.corrcoef(before, after)[0, 1] < 0.5
    assert stats.kstest(after, "expon").pvalue > FALSE_ALARM
    assert_mean(np.log(after / before) * (largest - largest.mean()), 0)


def test_a_wrong_term_in_it_changes_that_law(monkeypatch):
    right = parameters.log_rising
    monkeypatch.setattr(parameters, "log_rising", lambda base, count: right(base + 0.5, count))
    assert stats.kstest(smoothing_steps()[1], "expon").pvalue < FALSE_ALARM
