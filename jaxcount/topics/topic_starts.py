"""Where a topic model's chains start: at random, from a factorisation, or from an earlier fit."""

import jax
import numpy as np
from scipy import sparse
from sklearn.decomposition import NMF

from jaxcount.counts.entries import row_indices_of
from jaxcount.counts.matching import indices_among
from jaxcount.mcmc.schedules import Schedule
from jaxcount.topics.assignments import Assignment
from jaxcount.topics.blocked_sampler import draw_tokens
from jaxcount.topics.corpus import Corpus, PaddedCorpus
from jaxcount.topics.fitted_topics import Topics
from jaxcount.topics.fold_in import fold_in
from jaxcount.topics.topic_chains import TopicSettings
from jaxcount.topics.topic_prior import TopicParameters

_MOST_FACTORS = 50
"""With more topics than this, a factorisation would cost more than the sweeps."""

_SWEEPS_PER_ITERATION = 10  # of the factorisation, so that a short run also has a short start
_MOST_ITERATIONS = 100
_ENTRIES_AT_ONCE = 2**16


def fresh(
    settings: TopicSettings,
    corpus: Corpus,
    schedule: Schedule,
    num_topics: int | None,
    rng: np.random.Generator,
) -> list[Assignment]:
    """A start for each chain of a new fit, with ``num_topics`` topics if that is given."""
    bound = settings.sampler.most_topics
    if num_topics is None:
        # Under a tight bound no topic can be born to mend a poor start, so a random one would last.
        if 1 < bound <= min(_MOST_FACTORS, corpus.num_rows, corpus.num_words):
            iterations = min(schedule.num_sweeps // _SWEEPS_PER_ITERATION + 1, _MOST_ITERATIONS)
            start = _from_factors(corpus, int(bound), iterations, settings.smoothing, rng)
            return [start] * schedule.num_chains
        num_topics = settings.sampler.initial_topics(corpus)
    num_topics = int(min(num_topics, bound))
    chains = range(schedule.num_chains)
    return [at_random(corpus, num_topics, settings.smoothing, rng) for _ in chains]


def continued(
    settings: TopicSettings, assignments: list[Assignment], num_chains: int
) -> list[Assignment]:
    """Go on from where the last fit's chains ended. Any further chains start from copies."""
    starts = []
    for chain in range(num_chains):
        start = assignments[chain % len(assignments)]
        if not settings.sampler.infers_smoothing:  # The fixed value may have changed.
            parameters = start.parameters._replace(smoothing=settings.smoothing)
            start = start._replace(parameters=parameters)
        starts.append(start)
    return starts


def _with_first_parameters(topics: np.ndarray, corpus: Corpus, smoothing: float) -> Assignment:
    exposure = np.ones(corpus.num_rows)
    parameters = TopicParameters(
        mass=topics.max() + 1.0,
        concentration=exposure.sum(),
        exposure=exposure,
        smoothing=smoothing,
    )
    return Assignment(topics, parameters)


def at_random(
    corpus: Corpus, num_topics: int, smoothing: float, rng: np.random.Generator
) -> Assignment:
    """Deal the tokens at random into topics of equal size."""
    topics = rng.permutation(np.arange(corpus.num_tokens, dtype=np.int32) % num_topics)
    return _with_first_parameters(topics, corpus, smoothing)


def _from_factors(
    corpus: Corpus, num_topics: int, iterations: int, smoothing: float, rng: np.random.Generator
) -> Assignment:
    """Draw the tokens from a Poisson factorisation, which maximises the model's own likelihood."""
    matrix = corpus.matrix
    factorisation = NMF(
        num_topics,
        beta_loss="kullback-leibler",
        solver="mu",
        init="nndsvda",
        max_iter=iterations,
        tol=0,
        random_state=int(rng.integers(2**32)),
    )
    by_row = factorisation.fit_transform(matrix.astype(float))
    by_word = factorisation.components_.T

    # Each count is divided among the topics, and each part is then listed token by token.
    rows = row_indices_of(matrix.indptr)
    topics = []
    for start in range(0, matrix.nnz, _ENTRIES_AT_ONCE):
        entries = slice(start, start + _ENTRIES_AT_ONCE)
        odds = by_row[rows[entries]] * by_word[matrix.indices[entries]] + np.finfo(float).tiny
        parts = rng.multinomial(matrix.data[entries], odds / odds.sum(1, keepdims=True))
        _, part_topics = parts.nonzero()
        topics.append(np.repeat(part_topics.astype(np.int32), parts[parts > 0]))
    return _with_first_parameters(np.concatenate(topics), corpus, smoothing)


def from_topics(
    corpus: Corpus,
    topics: Topics,
    rng: np.random.Generator,
    *,
    aligned: sparse.csr_array,
    columns: np.ndarray,
    smoothing: float,
) -> Assignment:
    """Draw the tokens of a new corpus from earlier topics.

    ``aligned`` is the corpus's matrix in the columns of the earlier fit, and ``columns`` holds the
    column that each of its words had there.
    """
    by_word = topics.by_word.copy()
    by_word[-1] = 1  # The topic of a new word follows its row alone.
    by_word = by_word[indices_among(topics.columns, columns)]
    with jax.enable_x64(True):
        seed = rng.integers(2**64, dtype=np.uint64)
        padded = draw_tokens(seed, fold_in(topics, aligned), by_word, PaddedCorpus.of(corpus))
    return _with_first_parameters(np.asarray(padded)[: corpus.num_tokens], corpus, smoothing)


def within_bound(start: Assignment, most_topics: float, rng: np.random.Generator) -> Assignment:
    """Keep the largest topics up to a bound, and share the other tokens among them at random."""
    sizes = np.bincount(start.topics)
    if np.count_nonzero(sizes) <= most_topics:
        return start
    topic_ranks = np.argsort(np.argsort(-sizes, kind="stable")).astype(np.int32)
    ranks = topic_ranks[start.topics]
    random_topics = rng.integers(int(most_topics), size=len(ranks), dtype=np.int32)
    return Assignment(np.where(ranks < most_topics, ranks, random_topics), start.parameters)
