"""The counts that a factorisation expects, and how well it predicts held-out tokens.

A factorisation gives an entry of row j and word v the odds θⱼₖ φᵥₖ for topic k. The arrays of
factors are float32, and their topics are padded with zeros to whole vectors.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.numerics.loops.special_functions import log, maximum
from jaxcount.runtime.compiling import helper, loop, signed
from jaxcount.runtime.vectors import WIDTH, full, lane_sum, load, store

TINY = 1e-200  # It keeps a sum of odds above 0.

_ENTRIES_AT_ONCE = 4


class Lines(NamedTuple):
    """A sparse matrix line by line. A line is a row in CSR form, and a word in CSC form."""

    indptr: np.ndarray  # int64
    indices: np.ndarray  # uint32
    counts: np.ndarray  # int64


@helper
def total_odds(own: np.ndarray, others: np.ndarray, other_start: int) -> float:
    """The sum over topics of one line's factor times that at a flat index of ``others``."""
    total = full(0.0)
    for slot in range(0, len(own), WIDTH):
        total += load(own, slot) * load(others, other_start + slot)
    return lane_sum(total) + TINY


class Update(NamedTuple):
    """One factor, which is updated in place, and what its update needs."""

    own: np.ndarray  # (lines, topics): θ for rows, or φ for words
    others: np.ndarray  # the other factor
    scales: np.ndarray  # (topics,): a further factor of each topic's odds
    prior: np.ndarray  # (topics,): the pseudocounts


@loop
def update_factor(lines: Lines, start: int, stop: int, update: Update, work: np.ndarray) -> None:
    """Set the factor of these lines to their expected counts in each topic, plus the prior.

    ``work`` is float64 scratch space of shape (2, topics).
    """
    own = update.own
    others = update.others
    width = own.shape[1]
    factor = work[0]
    sums = work[1]
    for line in range(start, stop):
        for slot in range(0, width, WIDTH):
            store(factor, slot, load(own, line * width + slot) * load(update.scales, slot))
            store(sums, slot, full(0.0))

        # Four entries go together, so that they share the loads and stores of the line's arrays.
        entry = signed(lines.indptr[line])
        end = signed(lines.indptr[line + 1])
        while entry + _ENTRIES_AT_ONCE <= end:
            a = signed(lines.indices[np.uint64(entry)]) * width
            b = signed(lines.indices[np.uint64(entry + 1)]) * width
            c = signed(lines.indices[np.uint64(entry + 2)]) * width
            d = signed(lines.indices[np.uint64(entry + 3)]) * width
            odds_a = odds_b = odds_c = odds_d = full(TINY)
            for slot in range(0, width, WIDTH):
                values = load(factor, slot)
                odds_a += values * load(others, a + slot)
                odds_b += values * load(others, b + slot)
                odds_c += values * load(others, c + slot)
                odds_d += values * load(others, d + slot)
            ratio_a = lines.counts[np.uint64(entry)] / lane_sum(odds_a)
            ratio_b = lines.counts[np.uint64(entry + 1)] / lane_sum(odds_b)
            ratio_c = lines.counts[np.uint64(entry + 2)] / lane_sum(odds_c)
            ratio_d = lines.counts[np.uint64(entry + 3)] / lane_sum(odds_d)
            for slot in range(0, width, WIDTH):
                first = ratio_a * load(others, a + slot) + ratio_b * load(others, b + slot)
                second = ratio_c * load(others, c + slot) + ratio_d * load(others, d + slot)
                store(sums, slot, load(sums, slot) + first + second)
            entry += _ENTRIES_AT_ONCE
        for rest in range(entry, end):
            a = signed(lines.indices[rest]) * width
            ratio = lines.counts[rest] / total_odds(factor, others, a)
            for slot in range(0, width, WIDTH):
                store(sums, slot, load(sums, slot) + ratio * load(others, a + slot))

        for slot in range(0, width, WIDTH):
            expected = load(factor, slot) * load(sums, slot)
            store(own, line * width + slot, expected + load(update.prior, slot))


class Fit(NamedTuple):
    """A factorisation, the counts that it expects, and the priors that smooth them."""

    by_row: np.ndarray  # (rows, topics): θ
    by_word: np.ndarray  # (words, topics): φ
    row_counts: np.ndarray  # (rows, topics)
    word_counts: np.ndarray  # (words, topics)
    sizes: np.ndarray  # (topics,): each topic's tokens
    word_totals: np.ndarray  # (words,): each word's tokens
    row_prior: np.ndarray  # (topics,): the pseudocounts of each row
    word_prior: float  # the total pseudocount of each topic, which the words share by frequency


@loop
def score_heldout(
    rows: Lines,
    heldout: np.ndarray,
    start: int,
    stop: int,
    fit: Fit,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill ``out`` with the log probability of the held-out tokens of each of these rows.

    A row's other tokens give its proportions, but are left out of the topics' words. So a topic
    earns nothing from words that no other row has put in it.

    Args:
        heldout: the held-out count of each entry of ``rows``.
        work: float64 scratch space of shape (2, topics).
    """
    width = len(fit.sizes)
    factor = work[0]
    weights = work[1]
    for row in range(start, stop):
        other_tokens = full(0.0)
        row_total = full(0.0)
        for slot in range(0, width, WIDTH):
            own_counts = load(fit.row_counts, row * width + slot)
            others = maximum(load(fit.sizes, slot) - own_counts, 0.0)
            in_row = own_counts + load(fit.row_prior, slot)
            store(factor, slot, load(fit.by_row, row * width + slot))
            store(weights, slot, in_row / (others + fit.word_prior))
            other_tokens += others
            row_total += in_row
        # Every word gets half a token more, so that one which no other row has is possible.
        per_count = fit.word_prior / (lane_sum(other_tokens) + len(fit.word_totals) / 2)
        per_odds = 1 / lane_sum(row_total)

        score = 0.0
        for entry in range(rows.indptr[row], rows.indptr[row + 1]):
            if heldout[entry] == 0:
                continue
            word = rows.indices[entry]
            word_start = signed(word) * width
            count = rows.counts[entry]
            pseudocount = (fit.word_totals[word] - count + 0.5) * per_count
            ratio = count / total_odds(factor, fit.by_word, word_start)
            odds = full(0.0)
            for slot in range(0, width, WIDTH):
                own_counts = ratio * load(factor, slot) * load(fit.by_word, word_start + slot)
                others = maximum(load(fit.word_counts, word_start + slot) - own_counts, 0.0)
                odds += load(weights, slot) * (others + pseudocount)
            score += heldout[entry] * log(lane_sum(odds) * per_odds)
        out[row] = score
