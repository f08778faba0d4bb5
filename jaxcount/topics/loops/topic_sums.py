"""What is read off a topic model's draws, and the topics of new rows."""

from typing import NamedTuple

import numpy as np

from jaxcount.runtime.compiling import loop, signed
from jaxcount.runtime.vectors import WIDTH, full, lane_sum, load, store, where
from jaxcount.topics.loops.tokens import Tokens, TopicCounts

_STEPS = 12
_DAMPING = 0.15  # undamped, a row's tokens could swap topics for ever
_TINY = 1e-30


class Means(NamedTuple):
    """The conditional means of one draw.

    Row j has the odds nⱼₖ ``scales[k]`` + ρⱼ ``weights[k]`` for topic k, and ρⱼ ``spare`` for all
    new topics. A word has the probability (nᵥₖ + η) ``per_token[k]``.
    """

    scales: np.ndarray
    weights: np.ndarray
    spare: float
    row_scales: np.ndarray
    smoothing: float
    per_token: np.ndarray


@loop
def count_cells(
    edges: np.ndarray, topics: np.ndarray, work: np.ndarray, beyond: np.ndarray
) -> None:
    """Add to ``beyond[i]`` the pairs of a word and a topic that have more than i tokens.

    ``work`` has a zero for each topic, before and after.
    """
    for word in range(len(edges) - 1):
        own = topics[edges[word] : edges[word + 1]]
        for topic in own:
            beyond[np.uint32(work[topic])] += 1
            work[topic] += 1
        for topic in own:
            work[topic] = 0


@loop
def find_lasting(
    edges: np.ndarray, before: np.ndarray, now: np.ndarray, marks: np.ndarray, out: np.ndarray
) -> None:
    """Set ``out`` for each topic that some run of tokens has both before and now.

    ``marks`` starts with a zero for each topic.
    """
    for run in range(len(edges) - 1):
        for token in range(edges[run], edges[run + 1]):
            marks[before[token]] = run + 1
        for token in range(edges[run], edges[run + 1]):
            out[now[token]] |= marks[now[token]] == run + 1


@loop
def add_draw(
    tokens: Tokens,
    counts: TopicCounts,
    means: Means,
    by_word: np.ndarray,
    by_row: np.ndarray,
    normalisers: np.ndarray,
) -> None:
    """Add nᵥₖ ``per_token[k]`` to ``by_word``, and each row's proportions to ``by_row``.

    ``normalisers`` comes with Σ weights + spare, and gets the sum of each row's odds.
    """
    for word in range(len(tokens.word_edges) - 1):
        for topic in counts.topics[tokens.word_edges[word] : tokens.word_edges[word + 1]]:
            by_word[word, topic] += means.per_token[topic]
    for row in range(len(by_row)):
        first = tokens.cell_edges[row]
        odds = means.row_scales[row] * normalisers[row]
        for cell in range(first, first + counts.num_cells[row]):
            odds += counts.cell_counts[cell] * means.scales[counts.cell_topics[cell]]
        for cell in range(first, first + counts.num_cells[row]):
            topic = counts.cell_topics[cell]
            by_row[row, topic] += counts.cell_counts[cell] * means.scales[topic] / odds
        normalisers[row], share, width = odds, means.row_scales[row] / odds, by_row.shape[1]
        for k in range(0, width, WIDTH):
            store(by_row[row], k, load(by_row[row], k) + share * load(means.weights, k))


@loop
def predict_heldout(
    tokens: Tokens,
    counts: TopicCounts,
    means: Means,
    edges: np.ndarray,
    rows: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    """Σₖ (row's odds for k) × (word's probability in k), for held-out entries in order of word.

    A last word stands for all that training lacks. ``work`` has a zero for each topic.
    """
    smoothed = 0.0
    for k in range(len(means.weights)):
        smoothed += means.weights[k] * means.smoothing * means.per_token[k]
    for word in range(len(edges) - 1):
        last = len(tokens.word_edges) - 1
        own = counts.topics[tokens.word_edges[word] : tokens.word_edges[min(word + 1, last)]]
        by_prior = smoothed + means.spare
        for topic in own:
            work[topic] += 1
            by_prior += means.weights[topic] * means.per_token[topic]
        for entry in range(edges[word], edges[word + 1]):
            row = rows[entry]
            first = tokens.cell_edges[row]
            value = means.row_scales[row] * by_prior
            for cell in range(first, first + counts.num_cells[row]):
                topic = np.uint32(counts.cell_topics[cell])
                chance = (work[topic] + means.smoothing) * means.per_token[topic]
                value += counts.cell_counts[cell] * means.scales[topic] * chance
            out[entry] = value
        for topic in own:
            work[topic] = 0


@loop
def expected_counts(
    edges: np.ndarray,
    words: np.ndarray,
    counts: np.ndarray,
    by_word: np.ndarray,
    priors: np.ndarray,
    shares: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    """Rows × topics: the counts that `topics.fold_in` expects, given pseudocounts ``priors``.

    ``shares`` is entries of the longest row × topics, and ``work`` is 2 × topics.
    """
    width = out.shape[1]
    before = work[0]
    odds = work[1]
    for row in range(len(out)):
        sums = out[row]
        prior = priors[row]
        for step in range(_STEPS + 1):
            for k in range(0, width, WIDTH):
                store(before, k, load(sums, k))
                store(sums, k, full(0.0))
            for i in range(signed(edges[row + 1]) - edges[row]):
                entry = edges[row] + i
                total = full(0.0)
                share = shares[i]
                for k in range(0, width, WIDTH):
                    others = load(before, k) - load(share, k)
                    others = where(step > 0, where(others > 0, others, 0.0), 0.0)
                    weight = load(by_word, words[entry] * width + k) * (others + load(prior, k))
                    store(odds, k, weight)
                    total += weight
                scale = (1 - _DAMPING if step else 1.0) / (lane_sum(total) + _TINY)
                for k in range(0, width, WIDTH):
                    new = where(step > 0, _DAMPING * load(share, k), 0.0) + scale * load(odds, k)
                    store(share, k, new)
                    store(sums, k, load(sums, k) + counts[entry] * new)
