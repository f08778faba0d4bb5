"""The blocked sampler on a CPU is exact, on any number of threads and at any depth."""

from collections import Counter

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import gammaln, softmax
from support.miswriting import miswrite
from support.partitions import log_weight, log_words, partitions
from support.statistical import FALSE_ALARM, assert_frequencies, assert_mean, chi_square_p_value

import jaxcount as jc
from jaxcount.processes.hyperpriors import as_arrays
from jaxcount.topics import threaded_sampler
from jaxcount.topics.assignments import Tally
from jaxcount.topics.corpus import Corpus
from jaxcount.topics.grouped_rules import grouped_rule
from jaxcount.topics.loops import count_sweep
from jaxcount.topics.topic_prior import TopicParameters

MASS = 2.0
C = 1.25
SMOOTHING = 0.3
EXPOSURE = {"bnbp": 0.5, "gnbp": 1 / 3}
# So narrow that the parameters are as good as fixed.
PINNED = as_arrays(jc.Hyperpriors(mass=(1e6, 5e5), concentration=(1e6, 8e5), row=(5e5, 1e6)))
SHALLOW = Corpus.of(sparse.csr_array([[2, 1, 0, 0], [0, 0, 0, 0], [0, 1, 1, 0]]))
DEEP = Corpus.of(sparse.csr_array([[9, 1], [0, 2]]))  # Among two atoms, 9 is divided by binomials.


def chain_of(corpus, process, atoms, *, infers=False, threads=1):
    parameters = TopicParameters(MASS, C, np.full(corpus.num_rows, 0.5), SMOOTHING)
    start = Tally.of(corpus.lengths[:, None], corpus.matrix.sum(0)[:, None], parameters)
    sampler = threaded_sampler.ThreadedSampler(grouped_rule(process), infers, atoms)
    return threaded_sampler.ThreadedChain(sampler, corpus, start, np.uint64(7), None, threads)


def signature(row_counts, word_counts):
    """The counts of the topics in use, whatever their order."""
    return tuple(
        sorted(tuple(x) for x in np.vstack([row_counts, word_counts]).T.tolist() if any(x))
    )


def visits(corpus, process, atoms, size, *, smoothings=(SMOOTHING,), thinning=6):
    """How often the chain has each set of counts, and the exact chances, from all partitions."""
    if atoms == 2:
        labellings = [(0, *z) for z in np.ndindex((2,) * (corpus.num_tokens - 1))]
    else:
        labellings = [z for z in partitions(corpus.num_tokens) if max(z) < atoms]
    own = np.full(corpus.num_rows, EXPOSURE[process])
    weights = Counter()
    for z in labellings:
        counts = np.zeros((2, 3, atoms), int)
        np.add.at(counts[0], (corpus.rows, list(z)), 1)
        np.add.at(counts[1], (corpus.words, list(z)), 1)
        key = signature(counts[0, : corpus.num_rows], counts[1, : corpus.num_words])
        words = np.exp([log_words(corpus.words, z, corpus.num_words, x) for x in smoothings])
        weights[key] += words.mean() * np.exp(
            log_weight(process, corpus.rows, z, MASS, C, own, atoms)
        )

    chain = chain_of(corpus, process, atoms, infers=len(smoothings) > 1)
    chain.sweep(PINNED, 200, kept=False)
    seen = Counter()
    for _ in range(size):
        chain.sweep(PINNED, thinning, kept=False)
        seen[signature(chain.row_counts, chain.word_counts)] += 1
    assert seen.keys() <= weights.keys()
    return np.array([seen[key] for key in weights]), softmax(np.log(list(weights.values()))), size


@pytest.mark.slow
@pytest.mark.parametrize(("process", "atoms"), [("bnbp", 3), ("gnbp", 20)])
def test_it_has_the_posterior_of_its_truncation(process, atoms):
    assert_frequencies(*visits(SHALLOW, process, atoms, 2500, thinning=10))


@pytest.mark.slow
def test_it_has_that_posterior_with_the_smoothing_inferred():
    smoothings = stats.expon.ppf((np.arange(200) + 0.5) / 200)
    assert_frequencies(*visits(SHALLOW, "bnbp", 12, 2000, smoothings=smoothings, thinning=10))


@pytest.mark.slow
def test_it_has_that_posterior_when_binomials_divide_a_count():
    assert_frequencies(*visits(DEEP, "bnbp", 2, 1500, thinning=20))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("process", "function", "right", "wrong"),
    [
        ("bnbp", "_draw_proportions", "+= rule.log_scales[atom]", "+= 0"),
        ("gnbp", "_draw_tables", "tables = 1", "tables = count"),
    ],
)
def test_a_wrong_term_is_noticed(process, function, right, wrong, monkeypatch):
    miswrite(monkeypatch, count_sweep.sweep_rows, getattr(count_sweep, function), right, wrong)
    assert chi_square_p_value(*visits(SHALLOW, process, 20, 1500)) < FALSE_ALARM


def divided(count, odds, size, pseudocount=1e15):
    """Rows of one word, whose θ is so firm that it is flat. Their counts by atom, and tables."""
    atoms = len(odds)
    width = -(-atoms // 8) * 8
    lines = Corpus.of(sparse.csr_array(np.full((size, 1), count))).lines
    by_word = np.pad(odds, (0, width - atoms)).astype(np.float32)[None]
    ranks = count_sweep.atom_by_rank(atoms, width)
    alphas = np.full(size, pseudocount)
    rule = count_sweep.RowRule(atoms, by_word, np.zeros(atoms), alphas, np.ones(atoms), ranks)
    dtype = np.int32 if count * size < 2**31 else np.int64
    draws = count_sweep.RowDraws(
        np.zeros((size, width), int), np.zeros(size), np.zeros(width), np.zeros((1, width), dtype)
    )
    scratch = count_sweep.Scratch.of(atoms, width)
    count_sweep.sweep_rows(np.uint64(3), lines, 0, size, rule, draws, scratch)
    assert (draws.row_counts.sum(1) == count).all()
    assert (draws.row_counts.sum(0) == draws.word_counts).all()
    return draws.row_counts[:, :atoms], draws.row_tables


@pytest.mark.parametrize("count", [40, 200])
def test_a_count_is_divided_by_its_odds_across_vectors(count):
    odds = np.arange(19) % 5 / 8
    counts, _ = divided(count, odds, 3000)
    shares = odds / odds.sum()
    assert not counts[:, odds == 0].any()
    assert_frequencies(counts.sum(0), shares, count * 3000)
    deviations = (counts - count * shares)[:, [1, 18]]
    assert_mean(deviations**2, count * (shares * (1 - shares))[[1, 18]])
    assert_mean(deviations.prod(1), -count * shares[1] * shares[18])


def test_the_tables_of_a_deep_count_have_their_mean_and_variance():
    _, tables = divided(5000, np.ones(1), 20_000, pseudocount=2.5)
    chances = 2.5 / (2.5 + np.arange(5000))
    assert_mean(tables, chances.sum())
    assert_mean((tables - chances.sum()) ** 2, chances @ (1 - chances))


def test_the_draws_do_not_depend_on_the_threads():
    rng = np.random.default_rng(0)
    corpus = Corpus.of(sparse.csr_array(rng.poisson(300 / np.arange(1, 2501), (150, 2500))))
    chains = [chain_of(corpus, "gnbp", 11, threads=threads) for threads in (1, 3)]
    assert len(chains[1].word_parts) == 3
    assert len(chains[1].word_tasks) > 1
    first, second = (chain.sweep(PINNED, 3, kept=False) for chain in chains)
    assert first == second
    np.testing.assert_array_equal(chains[0].word_counts, chains[1].word_counts)
    np.testing.assert_array_equal(chains[1].word_counts.sum(1), corpus.matrix.sum(0))


def test_the_likelihood_of_the_words_holds_for_counts_beyond_32_bits():
    chain = chain_of(Corpus.of(sparse.csr_array([[3, 2000, 5 * 10**9], [1, 0, 7]])), "bnbp", 3)
    found = chain.sweep(PINNED, 2, kept=False).log_likelihood
    counts = chain.word_counts
    assert counts.sum(1).tolist() == [4, 2000, 5 * 10**9 + 7]
    cells = gammaln(counts + SMOOTHING) - gammaln(SMOOTHING)
    topics = gammaln(counts.sum(0) + 3 * SMOOTHING) - gammaln(3 * SMOOTHING)
    assert found == pytest.approx(cells.sum() - topics.sum(), abs=1e-3)
