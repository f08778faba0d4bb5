"""Adding rows to fitted topics, whose own rows are no longer at hand.

The topics' counts so far stay as they are, and the new rows' expected counts are added to them. So
every token has the same weight, whenever it came.
"""

from dataclasses import replace

import numpy as np

from jaxcount.runtime.threads import Team, num_cores
from jaxcount.topics.averages import with_slots
from jaxcount.topics.corpus import Corpus, check_capacity
from jaxcount.topics.factorisation import ROW_PRIOR, EarlierTopics
from jaxcount.topics.fitted_topics import Topics
from jaxcount.topics.grouped_rules import grouped_rule
from jaxcount.topics.merging import DUST
from jaxcount.topics.topic_search import find_topics


def _smoothing_of(topics: Topics) -> float:
    """η, from the probability that it gives a word with no token."""
    unused = topics.by_word[-1]
    return float(unused @ topics.sizes / (1 - len(topics.columns) * unused).sum())


def _with_prior_for(topics: Topics, sizes: np.ndarray) -> Topics:
    """The topics with weights that follow these sizes, and a prior on rows as firm as before."""
    rule = grouped_rule(topics.process)
    total = rule.totals_per_rate(topics.weights).sum()
    if len(topics.sizes) == 1:  # One topic says nothing about how rows mix several.
        topics = replace(topics, exposure_line=(0.0, float(np.log(ROW_PRIOR))))
        total = ROW_PRIOR * len(sizes)
    return replace(topics, sizes=sizes, weights=rule.mean_weight(total * sizes / sizes.sum(), 1.0))


def with_rows(
    topics: Topics, corpus: Corpus, num_topics: int | None, rng: np.random.Generator
) -> Topics:
    """The topics after these further rows, whose proportions take the place of ``by_row``.

    The rows bring new topics up to ``num_topics`` or, given None, as many as repay their price.
    """
    columns = np.union1d(topics.columns, corpus.columns)
    num_earlier = len(topics.sizes)
    check_capacity(num_earlier, len(columns) + corpus.num_rows, "Give smaller batches.")
    word_counts = np.zeros((len(columns), num_earlier))
    word_counts[np.searchsorted(columns, topics.columns)] = topics.word_counts()
    words = np.searchsorted(columns, corpus.columns)

    if num_topics is None and corpus.num_tokens < 2 * DUST * topics.sizes.sum():
        num_topics = num_earlier  # A topic of so small a batch would be dust.
    factors = find_topics(
        corpus.matrix,
        Team(num_cores()),
        rng,
        num_topics=num_topics,
        earlier=EarlierTopics(word_counts[words].astype(np.float32), topics.sizes),
    )
    # The factors are float32, so each word's counts are scaled to its exact total.
    added = factors.word_counts.astype(float) + np.finfo(float).tiny
    added *= (corpus.matrix.sum(0) / added.sum(1))[:, None]
    word_counts = with_slots(word_counts, factors.num_topics)
    word_counts[words] += added

    sizes = word_counts.sum(0)
    order = np.argsort(-sizes, kind="stable")
    smoothing = _smoothing_of(topics)
    by_word = np.vstack([word_counts, np.zeros(len(sizes))])[:, order] + smoothing
    by_row = factors.row_counts[:, order] + ROW_PRIOR * sizes[order] / sizes.sum()
    return replace(
        _with_prior_for(topics, sizes[order]),
        columns=columns,
        num_words=len(columns),
        by_word=by_word / by_word[:-1].sum(0),
        by_row=by_row / by_row.sum(1, keepdims=True),
    )
