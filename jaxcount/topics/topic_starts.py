"""Where a topic model's chains start."""

import jax
import numpy as np
from scipy import sparse
from sklearn.decomposition import NMF

from jaxcount.counts.entries import row_indices_of
from jaxcount.counts.matching import indices_among
from jaxcount.topics.assignments import Assignment
from jaxcount.topics.blocked_sampler import draw_tokens
from jaxcount.topics.corpus import Corpus, PaddedCorpus
from jaxcount.topics.fitted_topics import Topics
from jaxcount.topics.fold_in import fold_in
from jaxcount.topics.topic_prior import TopicParameters

MOST_FACTORS = 50
"""With more topics than this, a factorisation would cost more than the sweeps."""

_ENTRIES_AT_ONCE = 2**16


def _with_plain_parameters(topics: np.ndarray, corpus: Corpus, smoothing: float) -> Assignment:
    exposure = np.ones(len(corpus.lengths))
    return Assignment(
        topics, TopicParameters(topics.max() + 1.0, exposure.sum(), exposure, smoothing)
    )


def at_random(
    corpus: Corpus, num_topics: int, smoothing: float, rng: np.random.Generator
) -> Assignment:
    size = len(corpus.words)
    topics = rng.permutation(np.arange(size, dtype=np.int32) % num_topics)
    return _with_plain_parameters(topics, corpus, smoothing)


def from_factors(
    corpus: Corpus, num_topics: int, num_steps: int, smoothing: float, rng: np.random.Generator
) -> Assignment:
    """Draw the tokens from a Poisson factorisation, which maximises the model's own likelihood.

    Under a tight bound no topic can be born to mend a poor start, so a random one would last.
    """
    matrix = corpus.entries
    seed = int(rng.integers(2**32))
    poisson = {"beta_loss": "kullback-leibler", "solver": "mu", "init": "nndsvda"}
    factors = NMF(num_topics, max_iter=num_steps, tol=0, random_state=seed, **poisson)
    by_row = factors.fit_transform(matrix.astype(float))
    by_word = factors.components_.T
    rows = row_indices_of(matrix.indptr)
    parts = []
    for start in range(0, matrix.nnz, _ENTRIES_AT_ONCE):
        part = slice(start, start + _ENTRIES_AT_ONCE)
        odds = by_row[rows[part]] * by_word[matrix.indices[part]] + np.finfo(float).tiny
        cells = rng.multinomial(matrix.data[part], odds / odds.sum(1, keepdims=True))
        parts.append(np.repeat(cells.nonzero()[1].astype(np.int32), cells[cells > 0]))
    return _with_plain_parameters(np.concatenate(parts), corpus, smoothing)


def from_topics(
    corpus: Corpus,
    topics: Topics,
    aligned: sparse.csr_array,
    columns: np.ndarray,
    smoothing: float,
    rng: np.random.Generator,
) -> Assignment:
    """Draw the tokens of a new corpus from earlier topics.

    ``aligned`` is its matrix in their columns, and ``columns`` the place there of its words.
    """
    by_word = topics.by_word.copy()
    by_word[-1] = 1  # a new word goes by its row alone
    by_word = by_word[indices_among(topics.columns, columns)]
    with jax.enable_x64(True):
        seed = rng.integers(2**64, dtype=np.uint64)
        drawn = draw_tokens(seed, fold_in(topics, aligned), by_word, PaddedCorpus.of(corpus))
    return _with_plain_parameters(np.asarray(drawn)[: len(corpus.words)], corpus, smoothing)


def within(start: Assignment, most: float, rng: np.random.Generator) -> Assignment:
    """Keep the largest topics up to a bound, and share the other tokens among them at random."""
    sizes = np.bincount(start.topics)
    if np.count_nonzero(sizes) <= most:
        return start
    ranks = np.argsort(np.argsort(-sizes, kind="stable")).astype(np.int32)[start.topics]
    others = rng.integers(int(most), size=len(ranks), dtype=np.int32)
    return Assignment(np.where(ranks < most, ranks, others), start.parameters)
