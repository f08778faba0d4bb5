"""Where a topic model's chains start."""

import jax
import numpy as np
from scipy import sparse

from jaxcount.counts.matching import places_among
from jaxcount.topics.blocked import draw_tokens
from jaxcount.topics.corpus import Corpus
from jaxcount.topics.fitted import Topics
from jaxcount.topics.fold_in import fold_in
from jaxcount.topics.layout import Layout
from jaxcount.topics.parameters import Parameters
from jaxcount.topics.sampler import Assignment


def _with_plain_parameters(topics: np.ndarray, corpus: Corpus, smoothing: float) -> Assignment:
    exposure = np.ones(len(corpus.lengths))
    return Assignment(topics, Parameters(topics.max() + 1.0, exposure.sum(), exposure, smoothing))


def at_random(
    corpus: Corpus, num_topics: int, smoothing: float, rng: np.random.Generator
) -> Assignment:
    size = len(corpus.words)
    topics = rng.permutation(np.arange(size, dtype=np.int32) % num_topics)
    return _with_plain_parameters(topics, corpus, smoothing)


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
    by_word = by_word[places_among(topics.columns, columns)]
    with jax.enable_x64(True):
        seed = rng.integers(2**64, dtype=np.uint64)
        drawn = draw_tokens(seed, fold_in(topics, aligned), by_word, Layout.of(corpus))
    return _with_plain_parameters(np.asarray(drawn)[: len(corpus.words)], corpus, smoothing)
