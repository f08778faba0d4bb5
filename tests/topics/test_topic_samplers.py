"""The topic samplers against exact posteriors."""

from collections import Counter
from functools import partial

import jax
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh
from scipy import sparse, stats
from scipy.special import gammaln, softmax
from support.miswriting import miswrite
from support.partitions import canonical, log_weight, log_words, partitions
from support.statistical import (
    FALSE_ALARM,
    Z_LIMIT,
    assert_frequencies,
    assert_mean,
    chi_square_p_value,
)

import jaxcount as jc
from jaxcount.mcmc.jax_chains import SeededState
from jaxcount.numerics import splitmix
from jaxcount.processes.hyperpriors import as_arrays
from jaxcount.processes.process import PROCESSES as REGISTRY
from jaxcount.runtime.devices import AXIS
from jaxcount.topics import blocked_sampler, corpus, topic_prior
from jaxcount.topics.assignments import Assignment
from jaxcount.topics.blocked_sampler import BlockedSampler, draw_tokens
from jaxcount.topics.collapsed_sampler import CollapsedSampler
from jaxcount.topics.corpus import Corpus, PaddedCorpus, Shapes
from jaxcount.topics.grouped_rules import TopicTotals, grouped_rule
from jaxcount.topics.loops import tokens, topic_parameters
from jaxcount.topics.topic_prior import TopicParameters, update_prior

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("optimised")]

RULES = {name: grouped_rule(name) for name in ("bnbp", "gnbp")}
both = pytest.mark.parametrize("process", RULES)

MATRIX = sparse.csr_array(np.array([[2, 1, 0, 0], [0, 0, 0, 0], [0, 1, 1, 0]]))
MASS = 2.0
C = 1.25
SMOOTHING = 0.3
OWN = {"bnbp": np.full(3, 0.5), "gnbp": np.full(3, 1 / 3)}
# So narrow that the parameters are as good as fixed.
PINNED = as_arrays(jc.Hyperpriors(mass=(1e6, 5e5), concentration=(1e6, 8e5), row=(5e5, 1e6)))
CORPUS = Corpus.of(MATRIX)
NEVER = np.zeros(1, bool)


def seeds(count, stream=0):
    return splitmix.branch(np.uint64(stream), np.arange(count))


@pytest.fixture(autouse=True)
def _lightly_padded(monkeypatch):
    """Padding would be most of the blocked sampler's work here."""
    monkeypatch.setattr(corpus, "bucket", lambda size, _: 1 << size.bit_length())


def posterior(process, atoms=None, smoothings=(SMOOTHING,)):
    def log_joint(z):
        words = np.mean([np.exp(log_words(CORPUS.words, z, 3, eta)) for eta in smoothings])
        return log_weight(process, CORPUS.rows, z, MASS, C, OWN[process], atoms) + np.log(words)

    return softmax([log_joint(z) for z in partitions(5)])


def first_topics():
    return Assignment(np.zeros(5, np.int32), TopicParameters(1.0, 3.0, np.ones(3), SMOOTHING))


def tally(draws):
    seen = Counter(map(canonical, draws))
    return np.array([seen[z] for z in partitions(5)])


def collapsed_visits(process, size, *, infer=False, bound=np.inf):
    sampler = CollapsedSampler(RULES[process], infer, bound)
    (chain,) = sampler.chains(CORPUS, [first_topics()], seeds(1), None)

    def draw(num_sweeps):
        chain.sweep(PINNED, num_sweeps, kept=False)
        return chain.assignment().topics.tolist()

    draw(200)
    return tally(draw(5) for _ in range(size))


def blocked_visits(process, size, atoms):
    sampler = BlockedSampler(RULES[process], Shapes.of(CORPUS), False, atoms)
    thinning = 12

    @jax.jit
    def run(state, *given):
        def step(state, seed):
            state = sampler.step(seed, state, *given)[0]
            return state, state.topics[:5]

        return lax.scan(step, state, seeds(200 + size * thinning))[1]

    topics = run(sampler.start(first_topics(), CORPUS), PaddedCorpus.of(CORPUS), PINNED)
    return tally(topics[200::thinning].tolist())


@both
def test_the_collapsed_sampler_visits_partitions_with_their_posterior_probabilities(process):
    assert_frequencies(collapsed_visits(process, 8000), posterior(process), 8000)


@both
def test_a_bounded_collapsed_sampler_has_the_posterior_given_its_bound(process):
    allowed = np.array([max(z) < 2 for z in partitions(5)])
    seen = collapsed_visits(process, 4000, bound=2)
    exact = posterior(process)[allowed]
    assert not seen[~allowed].any()
    assert_frequencies(seen[allowed], exact / exact.sum(), 4000)


def test_a_bound_that_denies_a_lone_token_its_own_topic_is_noticed(monkeypatch):
    miswrite(monkeypatch, tokens.sweep, tokens._sweep, "0) | is_alone", "0)")
    allowed = np.array([max(z) < 2 for z in partitions(5)])
    seen = collapsed_visits("bnbp", 4000, bound=2)
    exact = posterior("bnbp")[allowed]
    assert chi_square_p_value(seen[allowed], exact / exact.sum(), 4000) < FALSE_ALARM


def test_the_collapsed_sampler_has_the_posterior_with_the_smoothing_inferred():
    exact = posterior("bnbp", smoothings=stats.expon.ppf((np.arange(200) + 0.5) / 200))
    assert_frequencies(collapsed_visits("bnbp", 6000, infer=True), exact, 6000)


def test_a_wrong_term_in_the_collapsed_sweep_is_noticed(monkeypatch):
    """A new topic no longer divides its odds among the words."""
    miswrite(monkeypatch, tokens.sweep, tokens._sweep, "freed_weight) * per_word", "freed_weight)")
    seen = collapsed_visits("gnbp", 3000)
    assert chi_square_p_value(seen, posterior("gnbp"), 3000) < FALSE_ALARM


@both
@pytest.mark.parametrize("atoms", [3, 40])
def test_the_blocked_sampler_has_the_posterior_of_its_truncation(process, atoms):
    assert_frequencies(blocked_visits(process, 3000, atoms), posterior(process, atoms), 3000)


@pytest.mark.usefixtures("cpu")
@pytest.mark.parametrize(("process", "infer"), [("gnbp", False), ("bnbp", True)])
def test_a_blocked_sampler_on_a_mesh_has_the_exact_posterior(process, infer, monkeypatch):
    """Two to a device, so that a row lies across two, and the last holds only padding."""
    monkeypatch.setattr(blocked_sampler, "_LEAST_SHARE", 1)
    mesh = Mesh(jax.devices("cpu"), (AXIS,))
    size = 1500
    sampler = BlockedSampler(RULES[process], Shapes.of(CORPUS), infer, 3, mesh)
    advance = sampler.advancer(PaddedCorpus.of(CORPUS))
    draws = []
    chain = SeededState(np.uint64(1), sampler.start(first_topics(), CORPUS))
    for _ in range(10 + size):
        chain = advance(chain, PINNED, np.array([10]))
        draws.append(chain.state.topics[:5].tolist())
    smoothings = stats.expon.ppf((np.arange(200) + 0.5) / 200) if infer else (SMOOTHING,)
    assert_frequencies(tally(draws[10:]), posterior(process, 3, smoothings), size)


@pytest.mark.parametrize(
    ("process", "name", "wrong"),
    [("bnbp", "scale", lambda _, weights: 1), ("gnbp", "totals", lambda _, tokens, tables: tokens)],
)
def test_a_wrong_term_in_the_blocked_sampler_is_noticed(process, name, wrong, monkeypatch):
    exact = posterior(process, 40)
    monkeypatch.setattr(type(RULES[process]), name, wrong)
    assert chi_square_p_value(blocked_visits(process, 3000, 40), exact, 3000) < FALSE_ALARM


@both
def test_the_truncated_posterior_approaches_the_infinite_one(process):
    sizes = 4, 40, 400, 4000
    gaps = [np.abs(posterior(process, atoms) - posterior(process)).sum() for atoms in sizes]
    assert (np.diff(np.log(gaps)) < -np.log(8)).all()


def seated(corpus, topics):
    counts, work = tokens.allocate(corpus.tokens)
    counts.topics[:] = topics
    tokens.recount(corpus.tokens, counts)
    counts.topic_tables[:] = counts.sizes > 0
    return counts, work


def surprises(process):
    """Replay sweeps over many topics. How far are some traits of the choices from their means?

    The GNBP has too little mass for a new topic, so that its weights stay as they were drawn.
    """
    rng = np.random.default_rng(0)
    eta = 0.2
    rate = 4.0
    width = 256
    corpus = Corpus.of(sparse.csr_array(rng.poisson(4 / np.arange(1, 81), (30, 80))))
    words = corpus.words[corpus.word_order]
    rows = corpus.tokens.rows
    scales = rng.gamma(1, 1, 30)
    is_gnbp = process == "gnbp"
    slots = np.arange(width)
    residuals = 0
    variances = 0
    rule = tokens.TokenRule(is_gnbp, 1e-12 if is_gnbp else 20.0, rate, scales, eta, 90.0, np.inf)
    for seed in seeds(40):
        before = rng.integers(70, size=len(words))
        counts, work = seated(corpus, before)
        tokens.sweep(seed, corpus.tokens, rule, counts, work, NEVER)
        by_word, by_row = np.zeros((2, 80, width))
        np.add.at(by_word, (words, before), 1)
        np.add.at(by_row, (rows, before), 1)
        for word, row, old, new in zip(words, rows, before, counts.topics, strict=True):
            by_word[word, old], by_row[row, old] = by_word[word, old] - 1, by_row[row, old] - 1
            sizes = by_row[:30].sum(0)
            in_row = by_row[row]
            in_word = by_word[word]
            odds = (in_row + scales[row]) * sizes / (sizes + rate)
            if is_gnbp:
                odds = in_row + scales[row] * work.weights[:width]
            odds *= (in_word + eta) / (sizes + 90 * eta) * (sizes > 0)
            by_word[word, new], by_row[row, new] = in_word[new] + 1, in_row[new] + 1
            odds[new if not sizes[new] else -1] = scales[row] * rule.mass / rate / 90
            if is_gnbp and not sizes[old]:
                break  # its topic's weight goes to the unused ones, where the replay cannot see it
            has = np.array([in_row, in_word]) - (slots == new) > 0
            traits = np.array([*has, (slots == old) & (sizes > 0), slots * (sizes > 0), sizes])
            traits = np.vstack([traits, (sizes == 0) * (not is_gnbp)])
            means = traits @ odds / odds.sum()
            residuals += traits[:, new] - means
            variances += traits**2 @ odds / odds.sum() - means**2
    return np.abs(residuals) / np.sqrt(variances + 1e-9)


@both
def test_each_token_follows_the_rule_across_many_blocks(process):
    assert surprises(process).max() < Z_LIMIT


def test_a_stale_running_sum_in_the_sweep_is_noticed(monkeypatch):
    miswrite(monkeypatch, tokens.sweep, tokens._update_odds, "] += change", "] += 0 * change")
    assert surprises("bnbp").max() > Z_LIMIT


def tables_in_one_topic(process, size=20_000):
    """How often five tokens have each number of tables, and the exact chances.

    The mass is too small for a second topic.
    """
    corpus = Corpus.of(sparse.csr_array([[5]]))
    tables = []
    counts, work = seated(corpus, 0)
    scale = 1.7 if process == "bnbp" else 1.0
    rule = tokens.TokenRule(process == "gnbp", 1e-12, 1.5, np.array([scale]), 0.2, 1.0, np.inf)
    for seed in seeds(8 * size):
        tokens.sweep(seed, corpus.tokens, rule, counts, work, NEVER)
        tables.append((counts.row_tables[0], counts.topic_tables[0]))
    by_row, by_topic = np.array(tables[7::8], int).T
    assert (by_row == by_topic).all()
    t = np.arange(1, 6)
    opening = t * np.log(1.7) if process == "bnbp" else gammaln(t) - t * np.log(1.5)
    exact = softmax(opening + np.log([24, 50, 35, 10, 1]))
    return np.bincount(by_row, minlength=6)[1:], exact, size


@both
def test_tokens_have_tables_with_their_exact_probabilities(process):
    assert_frequencies(*tables_in_one_topic(process))


def test_a_miscounted_customer_in_the_table_draws_is_noticed(monkeypatch):
    miswrite(monkeypatch, tokens.sweep, tokens._draw_tables, "+ earlier)", "+ earlier + 0.2)")
    assert chi_square_p_value(*tables_in_one_topic("bnbp")) < FALSE_ALARM


def test_blocked_tokens_follow_their_odds_across_chunks():
    rng = np.random.default_rng(0)
    size = 2**17
    by_row, by_word = rng.random((2, 2, 70)) * (rng.random((2, 2, 70)) < 0.8)
    given = PaddedCorpus(np.ones(size, int), np.zeros(size, int), *[None] * 4)
    seen = np.bincount(draw_tokens(np.uint64(5), by_row, by_word, given), minlength=70)
    odds = by_row[0] * by_word[1]
    assert not seen[odds == 0].any()
    assert_frequencies(seen, odds / odds.sum(), size)


# A replicate needs several topics, or the steps would hardly depend on the data.
GEWEKE = jc.Hyperpriors(mass=(12, 2), concentration=(12, 4), row=(3, 2.5))


def from_the_prior(process, atoms, size, rng):
    """Parameters and tallies from their joint law. 2,000 atoms stand for the infinite model."""
    mass, c = (rng.gamma(a, 1 / b, size) for a, b in (GEWEKE.mass, GEWEKE.concentration))
    share = mass[:, None] / (atoms or 2000)
    a, b = GEWEKE.row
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
    tallies = TopicTotals(totals * 1.0, row_tables, row_sums, real)
    return TopicParameters(mass, c, exposure, np.ones(size)), tallies


def steps_in_jax(process, tallies, draws):
    step = jax.jit(jax.vmap(partial(update_prior, RULES[process]), (0, 0, 0, None)))
    for stream in range(6):
        draws = step(tallies, seeds(len(draws.mass), stream), draws, as_arrays(GEWEKE))
    assert not np.asarray(draws.exposure)[:, 3].any()
    return draws


def steps_of_the_loop(process, tallies, draws, *, is_finite):
    exposures = draws.exposure[:, :3].copy()
    work = np.empty((2, 3))
    values = np.column_stack([exposures.sum(1), draws.concentration, draws.mass])
    formulas = REGISTRY[process].formulas
    directions = np.array(RULES[process].directions)
    priors = np.array([GEWEKE.row, GEWEKE.concentration, GEWEKE.mass], float)
    for i, own_seeds in enumerate(seeds(6 * len(values)).reshape(-1, 6)):
        row_tables = tallies.row_tables[i, :3]
        row_sums = tallies.row_sums[i, :3].astype(int)
        own = topic_parameters.SlotTotals(tallies.totals[i], row_tables, row_sums, is_finite)
        for seed in own_seeds:
            given = priors.copy(), directions, values[i], exposures[i], work
            topic_parameters.update_parameters(formulas, seed, own, *given)
    return TopicParameters(values[:, 2], values[:, 1], exposures, draws.smoothing)


def changes_in_moments(process, atoms, size=16_000, *, in_jax=False):
    """Geweke's test, with independent replicates: the steps must not change any joint moment."""
    before, tallies = from_the_prior(process, atoms, size, np.random.default_rng(0))
    steps = steps_in_jax if in_jax else partial(steps_of_the_loop, is_finite=bool(atoms))
    after = steps(process, tallies, before)

    def moments(draw):
        logs = np.log([draw.mass, draw.concentration, *np.transpose(draw.exposure)[:2]])
        data = [(tallies.totals > 0).sum(1), tallies.totals.sum(1), tallies.row_tables[:, 0]]
        factors = [np.ones(size), *logs, *(x - x.mean() for x in np.log1p(data))]
        return np.transpose([x * factor for x in logs for factor in factors])

    assert np.corrcoef(before.concentration, after.concentration)[0, 1] < 0.5
    return moments(after) - moments(before)


@both
@pytest.mark.parametrize(("atoms", "in_jax"), [(None, False), (3, False), (3, True)])
def test_parameter_steps_keep_the_joint_distribution(process, atoms, in_jax):
    assert_mean(changes_in_moments(process, atoms, in_jax=in_jax), 0)


@pytest.mark.parametrize(("process", "atoms"), [("gnbp", None), ("bnbp", 3)])
def test_a_wrong_term_in_the_parameter_steps_is_noticed(process, atoms, monkeypatch):
    if atoms:
        right = RULES[process].log_power
        monkeypatch.setattr(type(RULES[process]), "log_power", lambda _, x, n: right(x + 1, n))
    else:
        density = topic_parameters.log_density.dispatch(topic_parameters._AlongDirection)
        loop = topic_parameters.update_parameters
        miswrite(monkeypatch, loop, density, "c + exposure,", "c + exposure + 3,")
    changes = changes_in_moments(process, atoms, 3000, in_jax=bool(atoms))
    assert (np.abs(changes.mean(0)) / changes.std(0) * np.sqrt(3000)).max() > Z_LIMIT


def smoothing_steps(form):
    """Draws from the prior, the same after some steps, and the largest count of their data."""
    rng = np.random.default_rng(0)
    size = 4000
    lengths = np.array([12, 0, 5])
    before = rng.exponential(size=size)
    counts = np.array(
        [[rng.multinomial(n, rng.dirichlet([x] * 6)) for n in lengths] for x in before]
    )
    cells = np.array([np.r_[np.repeat(row, row), 0] for row in counts.reshape(size, -1)])
    after = before.copy()
    if form == "jax":
        update = partial(
            topic_prior.update_smoothing, topic_sizes=lengths, num_words=6.0, largest=16
        )
        step = jax.jit(jax.vmap(update))
        for stream in range(6):
            after = step(seeds(size, stream), after, cells)
    else:
        beyond = (counts[..., None] > np.arange(12)).sum((1, 2), float)
        for i, seed in enumerate(seeds(6 * size)):
            words = topic_parameters.WordTotals(beyond[i // 6], lengths * 1.0, 6.0)
            after[i // 6] = topic_parameters.update_smoothing(seed, words, after[i // 6])
    return before, after, cells.max(1)


@pytest.mark.parametrize("form", ["jax", "loop"])
def test_the_smoothing_step_keeps_the_joint_distribution(form):
    before, after, largest = smoothing_steps(form)
    assert np.corrcoef(before, after)[0, 1] < 0.5
    assert stats.kstest(after, "expon").pvalue > FALSE_ALARM
    assert_mean(np.log(after / before) * (largest - largest.mean()), 0)


@pytest.mark.parametrize("form", ["jax", "loop"])
def test_a_wrong_term_in_the_smoothing_step_is_noticed(form, monkeypatch):
    right = topic_prior.log_rising
    monkeypatch.setattr(topic_prior, "log_rising", lambda base, count: right(base + 0.5, count))
    density = topic_parameters.log_density.dispatch(topic_parameters.WordTotals)
    miswrite(monkeypatch, topic_parameters.update_smoothing, density, "g, words", "g + 0.5, words")
    assert stats.kstest(smoothing_steps(form)[1], "expon").pvalue < FALSE_ALARM
