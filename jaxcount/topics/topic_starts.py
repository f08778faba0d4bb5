"""Where a topic model's chains start: from a search, at random, or from an earlier fit."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from jaxcount.counts.entries import row_indices_of
from jaxcount.counts.matching import indices_among
from jaxcount.runtime.threads import Team, num_cores
from jaxcount.topics.assignments import Assignment, ChainState, Tally
from jaxcount.topics.blocked_sampler import BlockedSampler
from jaxcount.topics.corpus import Corpus
from jaxcount.topics.factorisation import ROW_PRIOR, WORD_PRIOR, EarlierTopics, Factoriser, Factors
from jaxcount.topics.fitted_topics import Topics
from jaxcount.topics.fold_in import fold_in
from jaxcount.topics.threaded_sampler import ThreadedSampler
from jaxcount.topics.topic_chains import TopicSettings
from jaxcount.topics.topic_prior import TopicParameters
from jaxcount.topics.topic_search import find_topics

_MOST_FACTORS = 50
"""With more topics than this, a factorisation would cost more than the sweeps."""

_CELLS_AT_ONCE = 2**21


Start = ChainState | Factors
"""A start in any form. `prepared` gives it the one that a sampler takes."""


def fresh(
    settings: TopicSettings,
    corpus: Corpus,
    num_chains: int,
    num_topics: int | None,
    rng: np.random.Generator,
) -> list[Start]:
    """A start for each chain of a new fit, from ``num_topics`` topics if that is given."""
    bound = settings.sampler.most_topics
    chains = range(num_chains)
    team = Team(num_cores())
    if settings.searches:
        wanted = None if bound == np.inf else int(bound)
        return [
            find_topics(corpus.matrix, team, rng, num_topics=wanted, num_first=num_topics)
            for _ in chains
        ]

    if num_topics is None:
        # Under a tight bound no topic can be born to mend a poor start, so a random one would last.
        if 1 < bound <= min(_MOST_FACTORS, corpus.num_rows, corpus.num_words):
            return [find_topics(corpus.matrix, team, rng, num_topics=int(bound))] * num_chains
        num_topics = settings.sampler.initial_topics(corpus)
    num_topics = int(min(num_topics, bound))
    return [_at_random(settings, corpus, num_topics, rng) for _ in chains]


def continued(settings: TopicSettings, states: list[ChainState], num_chains: int) -> list[Start]:
    """Go on from where the last fit's chains ended. Any further chains start from copies."""
    starts: list[Start] = []
    for chain in range(num_chains):
        start = states[chain % len(states)]
        if not settings.sampler.infers_smoothing:  # The fixed value may have changed.
            parameters = start.parameters._replace(smoothing=settings.smoothing)
            start = start._replace(parameters=parameters)
        starts.append(start)
    return starts


def from_topics(
    corpus: Corpus, topics: Topics, *, aligned: sparse.csr_array, columns: np.ndarray
) -> Factors:
    """The counts that earlier topics expect in a new corpus.

    ``aligned`` is the corpus's matrix in the columns of the earlier fit, and ``columns`` holds the
    column that each of its words had there.
    """
    # The topic of a new word follows its row alone.
    counts = np.vstack([topics.word_counts(), topics.sizes / topics.sizes.sum()])
    word_counts = counts[indices_among(topics.columns, columns)]
    row_counts = fold_in(topics, aligned).proportions * corpus.lengths[:, None]
    factors = Factors(row_counts.astype(np.float32), word_counts.astype(np.float32))
    return _factoriser(corpus).improve(factors, 1)


def _factoriser(corpus: Corpus) -> Factoriser:
    return Factoriser(corpus.matrix, Team(num_cores()), EarlierTopics.none(corpus.num_words))


def _first_parameters(
    num_topics: int, corpus: Corpus, smoothing: float, exposure: float = 1.0
) -> TopicParameters:
    exposures = np.full(corpus.num_rows, exposure)
    return TopicParameters(float(num_topics), exposures.sum(), exposures, smoothing)


def _assignment_of(topics: np.ndarray, corpus: Corpus, smoothing: float) -> Assignment:
    return Assignment(topics, _first_parameters(topics.max() + 1, corpus, smoothing))


def _at_random(
    settings: TopicSettings, corpus: Corpus, num_topics: int, rng: np.random.Generator
) -> ChainState:
    """Deal the tokens at random into topics of equal size."""
    if isinstance(settings.sampler, ThreadedSampler):
        parameters = _first_parameters(num_topics, corpus, settings.smoothing)
        whole = Tally.of(corpus.lengths[:, None], corpus.matrix.sum(0)[:, None], parameters)
        return whole.split(num_topics, rng)
    topics = rng.permutation(np.arange(corpus.num_tokens, dtype=np.int32) % num_topics)
    return _assignment_of(topics, corpus, settings.smoothing)


# From one form of start to another.


def _drawn_tokens(
    corpus: Corpus, row_counts: np.ndarray, word_counts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A topic for each token, from those counts of its row and its word."""
    by_row = row_counts + ROW_PRIOR * row_counts.sum(0, dtype=float) / corpus.num_tokens
    by_word = word_counts.astype(float) + WORD_PRIOR
    by_word /= by_word.sum(0)

    # Each count is divided among the topics, and each part is then listed token by token.
    matrix = corpus.matrix
    rows = row_indices_of(matrix.indptr)
    topics = []
    entries_at_once = max(_CELLS_AT_ONCE // by_row.shape[1], 1)
    for start in range(0, matrix.nnz, entries_at_once):
        entries = slice(start, start + entries_at_once)
        odds = by_row[rows[entries]] * by_word[matrix.indices[entries]]
        parts = rng.multinomial(matrix.data[entries], odds / odds.sum(1, keepdims=True))
        _, part_topics = parts.nonzero()
        topics.append(np.repeat(part_topics.astype(np.int32), parts[parts > 0]))
    return np.concatenate(topics)


def _as_assignment(
    start: Start, settings: TopicSettings, corpus: Corpus, rng: np.random.Generator
) -> Assignment:
    """The tokens' topics. Beyond the bound, the smallest topics are shared out at random."""
    if isinstance(start, Factors):
        start = _assignment_of(_drawn_tokens(corpus, *start, rng), corpus, settings.smoothing)
    elif isinstance(start, Tally):
        topics = _drawn_tokens(corpus, start.row_counts, start.word_counts, rng)
        start = Assignment(topics, start.parameters)

    bound = settings.sampler.most_topics
    sizes = np.bincount(start.topics)
    if np.count_nonzero(sizes) <= bound:
        return start
    topic_ranks = np.argsort(np.argsort(-sizes, kind="stable")).astype(np.int32)
    ranks = topic_ranks[start.topics]
    random_topics = rng.integers(int(bound), size=len(ranks), dtype=np.int32)
    return Assignment(np.where(ranks < bound, ranks, random_topics), start.parameters)


def _as_tally(
    start: Start, settings: TopicSettings, corpus: Corpus, rng: np.random.Generator
) -> Tally:
    """The counts. Beyond the bound, the first sweep shares out those of the smallest topics."""
    if isinstance(start, Factors):
        # Rounding at random keeps the many small counts of short rows.
        row_counts, word_counts = ((x + rng.random(x.shape)).astype(np.int64) for x in start)
        parameters = _first_parameters(start.num_topics, corpus, settings.smoothing, ROW_PRIOR)
        start = Tally.of(row_counts, word_counts, parameters)
    elif isinstance(start, Assignment):
        _, topics = np.unique(start.topics, return_inverse=True)
        ones = np.ones(len(topics), np.int64)
        shape = (corpus.num_rows, topics.max() + 1)
        row_counts = sparse.coo_array((ones, (corpus.rows, topics)), shape).toarray()
        word_counts = sparse.coo_array((ones, (corpus.words, topics))).toarray()
        start = Tally.of(row_counts, word_counts, start.parameters)

    bound = settings.sampler.most_topics
    if start.num_atoms <= bound:
        return start
    largest = np.argsort(-start.row_counts.sum(0), kind="stable")[: int(bound)]
    return Tally.of(start.row_counts[:, largest], start.word_counts[:, largest], start.parameters)


def prepared(
    starts: list[Start], settings: TopicSettings, corpus: Corpus, rng: np.random.Generator
) -> tuple[list[ChainState], TopicSettings]:
    """The starts as the sampler takes them, and the settings with which to go on from them."""
    sampler = settings.sampler
    if isinstance(sampler, ThreadedSampler):
        return [_as_tally(start, settings, corpus, rng) for start in starts], settings
    assignments = [_as_assignment(start, settings, corpus, rng) for start in starts]
    if settings.searches:  # The chains must not add topics to those that the search kept.
        most_topics = max(np.count_nonzero(np.bincount(start.topics)) for start in assignments)
        sampler = replace(sampler, most_topics=int(most_topics))
        if isinstance(sampler, BlockedSampler):
            sampler = replace(sampler, truncation=int(most_topics))
    return list(assignments), settings._replace(sampler=sampler)
