"""The sums that are read off a topic model's draws, and the topics of new rows."""

import math
from typing import NamedTuple

import numpy as np

from jaxcount.runtime.compiling import helper, loop, signed
from jaxcount.runtime.vectors import WIDTH, full, lane_sum, load, store, where
from jaxcount.topics.loops.tokens import Tokens, TopicCounts

_FOLD_IN_UPDATES = 12
# A long row goes on until an update moves its counts by far less than their sampling error.
_LONG_ROW = 200
_MOST_UPDATES = 500
_SMALL_MOVE = 0.01
_DAMPING = 0.15  # Undamped, a row's tokens could swap topics for ever.
_TINY = 1e-30


@loop
def count_cells(
    word_indptr: np.ndarray, topics: np.ndarray, word_counts: np.ndarray, num_above: np.ndarray
) -> None:
    """Add to ``num_above[i]`` the pairs of a word and a topic that have more than i tokens.

    ``word_counts`` is scratch space with a zero for each topic, before and after.
    """
    for word in range(len(word_indptr) - 1):
        word_topics = topics[word_indptr[word] : word_indptr[word + 1]]
        for topic in word_topics:
            num_above[np.uint32(word_counts[topic])] += 1
            word_counts[topic] += 1
        for topic in word_topics:
            word_counts[topic] = 0


@loop
def find_lasting(
    indptr: np.ndarray, before: np.ndarray, now: np.ndarray, marks: np.ndarray, lasts: np.ndarray
) -> None:
    """Set ``lasts`` for each topic that some group of tokens has both before and now.

    ``indptr`` divides the tokens into groups, which are words or rows. ``marks`` is scratch space
    that starts with a zero for each topic.
    """
    for group in range(len(indptr) - 1):
        mark = group + 1
        for token in range(indptr[group], indptr[group + 1]):
            marks[before[token]] = mark
        for token in range(indptr[group], indptr[group + 1]):
            lasts[now[token]] |= marks[now[token]] == mark


class Means(NamedTuple):
    """The conditional means of one draw.

    Row j has the odds nⱼₖ ``scales[k]`` + ρⱼ ``weights[k]`` for topic k, and ρⱼ ``unused_weight``
    for all new topics, where ρ is ``row_scales``. In topic k, a word has the probability
    (nᵥₖ + ``smoothing``) ``per_token[k]``.
    """

    scales: np.ndarray
    weights: np.ndarray
    unused_weight: float
    row_scales: np.ndarray
    smoothing: float
    per_token: np.ndarray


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

    Every element of ``normalisers`` comes in as the total weight, that of unused topics included.
    It leaves as the sum of its row's odds.
    """
    for word in range(len(tokens.word_indptr) - 1):
        for topic in counts.topics[tokens.word_indptr[word] : tokens.word_indptr[word + 1]]:
            by_word[word, topic] += means.per_token[topic]

    for row in range(len(by_row)):
        first_cell = tokens.cell_indptr[row]
        end = first_cell + counts.num_cells[row]
        total_odds = means.row_scales[row] * normalisers[row]
        for cell in range(first_cell, end):
            total_odds += counts.cell_counts[cell] * means.scales[counts.cell_topics[cell]]
        normalisers[row] = total_odds

        # The row's counts reach only its own topics, and the prior reaches them all.
        for cell in range(first_cell, end):
            topic = counts.cell_topics[cell]
            by_row[row, topic] += counts.cell_counts[cell] * means.scales[topic] / total_odds
        prior_share = means.row_scales[row] / total_odds
        sums = by_row[row]
        for slot in range(0, len(sums), WIDTH):
            store(sums, slot, load(sums, slot) + prior_share * load(means.weights, slot))


class HeldoutEntries(NamedTuple):
    """The held-out non-zeros in order of word. A last word stands for all that training lacks."""

    word_indptr: np.ndarray
    rows: np.ndarray


@loop
def predict_heldout(
    tokens: Tokens,
    counts: TopicCounts,
    means: Means,
    heldout: HeldoutEntries,
    word_counts: np.ndarray,
    out: np.ndarray,
) -> None:
    """For each held-out entry, Σₖ (its row's odds for k) × (its word's probability in k).

    ``means.unused_weight`` must already be multiplied by a word's probability in a new topic.
    ``word_counts`` is scratch space with a zero for each topic.
    """
    # The smoothing gives every word this much of Σₖ weights[k] × (probability in k).
    smoothed = 0.0
    for slot in range(len(means.weights)):
        smoothed += means.weights[slot] * means.smoothing * means.per_token[slot]

    num_known = len(tokens.word_indptr) - 1
    for word in range(len(heldout.word_indptr) - 1):
        end = tokens.word_indptr[min(word + 1, num_known)]
        word_topics = counts.topics[tokens.word_indptr[word] : end]

        # The prior's part of the sum is the same for all rows, up to their scales.
        prior_sum = smoothed + means.unused_weight
        for topic in word_topics:
            word_counts[topic] += 1
            prior_sum += means.weights[topic] * means.per_token[topic]

        for entry in range(heldout.word_indptr[word], heldout.word_indptr[word + 1]):
            row = heldout.rows[entry]
            first_cell = tokens.cell_indptr[row]
            value = means.row_scales[row] * prior_sum
            for cell in range(first_cell, first_cell + counts.num_cells[row]):
                topic = np.uint32(counts.cell_topics[cell])
                probability = (word_counts[topic] + means.smoothing) * means.per_token[topic]
                value += counts.cell_counts[cell] * means.scales[topic] * probability
            out[entry] = value

        for topic in word_topics:
            word_counts[topic] = 0


class NewRows(NamedTuple):
    """Rows in CSR form, with the pseudocount that the prior gives each row in each topic."""

    indptr: np.ndarray
    words: np.ndarray
    counts: np.ndarray
    pseudocounts: np.ndarray  # (rows, topics)


@helper
def _has_converged(sums: np.ndarray, old_sums: np.ndarray) -> bool:
    length = 0.0
    largest_move = 0.0
    for topic in range(len(sums)):
        length += sums[topic]
        largest_move = max(largest_move, abs(sums[topic] - old_sums[topic]))
    return length < _LONG_ROW or largest_move < _SMALL_MOVE * math.sqrt(length)


@loop
def expected_counts(
    rows: NewRows, by_word: np.ndarray, shares: np.ndarray, work: np.ndarray, out: np.ndarray
) -> None:
    """Fill ``out``, rows × topics, with the counts that `topics.fold_in` expects.

    Args:
        by_word: words × topics: the factor that each word gives a topic's odds.
        shares: scratch space for the topic probabilities of each entry of the longest row.
        work: scratch space of shape (2, topics).
    """
    width = out.shape[1]
    old_sums = work[0]
    odds = work[1]
    for row in range(len(out)):
        sums = out[row]
        pseudocounts = rows.pseudocounts[row]
        # The first pass only starts the shares, from the pseudocounts alone.
        for update in range(_MOST_UPDATES):
            if update > _FOLD_IN_UPDATES and _has_converged(sums, old_sums):
                break
            has_shares = update > 0
            step_size = 1 - _DAMPING if has_shares else 1.0
            for slot in range(0, width, WIDTH):
                store(old_sums, slot, load(sums, slot))
                store(sums, slot, full(0.0))

            for i in range(signed(rows.indptr[row + 1]) - rows.indptr[row]):
                entry = rows.indptr[row] + i
                word_start = rows.words[entry] * width
                share = shares[i]

                # A token's odds take the other tokens' expected counts as if they were counts.
                total = full(0.0)
                for slot in range(0, width, WIDTH):
                    others = load(old_sums, slot) - load(share, slot)
                    others = where(has_shares, where(others > 0, others, 0.0), 0.0)
                    value = load(by_word, word_start + slot) * (others + load(pseudocounts, slot))
                    store(odds, slot, value)
                    total += value

                # Its shares go most of the way to those odds.
                scale = step_size / (lane_sum(total) + _TINY)
                for slot in range(0, width, WIDTH):
                    kept = where(has_shares, _DAMPING * load(share, slot), 0.0)
                    new_share = kept + scale * load(odds, slot)
                    store(share, slot, new_share)
                    store(sums, slot, load(sums, slot) + rows.counts[entry] * new_share)
