"""The probability of a document's tokens in a cluster. The tokens are taken in column order.

In the three-level model (Wallach et al., 2010), with the counts N brought up to date at each token,

    P0 = (N_w + β0/V) / (N + β0)
    P1 = (N_w|k + β1 P0) / (N_k + β1)
    P  = (N_w|d + β P1) / (N_d + β)

If P1 is *frozen*, the clusters' and the corpus's counts change only between documents. A document
then has an exact Dirichlet-multinomial round P1, whatever the order of its tokens.

In the multinomial model, P = (N_w|k + β1/V) / (N_k + β1). A cluster lies in a *slot*, and one
vector scores a document in several slots.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.numerics.loops.special_functions import (
    LN2,
    large_log_rising,
    log,
    log_rising,
    split_exponent,
)
from jaxcount.runtime.compiling import generic, helper, loop, separate, signed
from jaxcount.runtime.vectors import WIDTH, Real, full, lane_sum, load, prefetch, store, where

_LONGEST_PRODUCT = 8  # this many factors stay within float64, for any βs in their range
_AHEAD = 16  # entries whose counts are being fetched
_LANES = np.arange(float(WIDTH))


class Likelihood(NamedTuple):
    """The settings that say what each level of the document model counts.

    Attributes:
        has_levels: whether it is the three-level model, and not the multinomial.
        by_entry: a cluster counts an amount for each non-zero, and not its tokens one by one.
        is_minimal: the corpus counts its clusters that have a word, and not what they count.
        is_frozen: whether P1 is.
    """

    has_levels: bool
    by_entry: bool
    is_minimal: bool
    is_frozen: bool


class RawLikelihood(Likelihood):
    """Three levels that count tokens. Each token changes its word's probability in the cluster."""


class Documents(NamedTuple):
    """Rows in CSR form, what each entry adds to its cluster, and the tokens of each row."""

    edges: np.ndarray
    words: np.ndarray
    counts: np.ndarray
    amounts: np.ndarray
    lengths: np.ndarray


class DocumentModel(NamedTuple):
    """``betas`` are in the order corpus, cluster, document. ``num_words`` is V."""

    likelihood: Likelihood
    documents: Documents
    betas: np.ndarray
    num_words: float


class WordCounts(NamedTuple):
    """N_w|k as words × slots, and then N_k, N_w, and N in an array of one element."""

    counts: np.ndarray
    sizes: np.ndarray
    corpus_counts: np.ndarray
    corpus_size: np.ndarray


class InsertionRecord(NamedTuple):
    """What the documents saw as they were added in turn, from which any βs can be weighed.

    Attributes:
        single: 5 × tokens: N_w|k, N_k, N_w, N and N_w|d, for each token with a factor of its own.
        repeated: the same for the second token of each entry whose later tokens share one rising
            factorial, and then the number of those tokens.
        sizes: N_k before each document.
    """

    single: np.ndarray
    repeated: np.ndarray
    num_single: int
    num_repeated: int
    sizes: np.ndarray


@helper
def by_token(likelihood: Likelihood) -> bool:
    return likelihood.has_levels and not likelihood.by_entry


@helper
def _factor(
    model: DocumentModel,
    count: Real,
    size: Real,
    corpus_count: Real,
    corpus_size: Real,
    earlier: Real,
) -> Real:
    """The numerator of a token's probability. ``earlier`` is N_w|d."""
    corpus_beta = model.betas[0]
    cluster_beta = model.betas[1]
    if not model.likelihood.has_levels:
        return count + cluster_beta / model.num_words
    total = corpus_size + corpus_beta
    above = count * total + cluster_beta * (corpus_count + corpus_beta / model.num_words)
    return earlier + model.betas[2] * above / ((size + cluster_beta) * total)


@separate
def _log_divisor(model: DocumentModel, size: Real, length: Real) -> Real:
    """The log of the denominators of a document's tokens, in a cluster of N_k tokens."""
    start = where(model.likelihood.has_levels, model.betas[2], size + model.betas[1])
    return log_rising(start, length)


@generic
def _score(
    likelihood: Likelihood,
    model: DocumentModel,
    tallies: WordCounts,
    row: int,
    num_slots: int,
    out: np.ndarray,
) -> None:
    """The later tokens of an entry share one rising factorial."""
    documents = model.documents
    width = len(tallies.sizes)
    step = 1.0 - likelihood.is_frozen
    for first in range(0, num_slots, WIDTH):
        size = load(tallies.sizes, first)
        corpus_size = full(tallies.corpus_size[0])
        value = -_log_divisor(model, size, full(documents.lengths[row]))
        product = full(1.0)
        exponents = full(0.0)
        for entry in range(documents.edges[row], documents.edges[row + 1]):
            word = documents.words[entry]
            count = documents.counts[entry]
            held = load(tallies.counts, word * width + first)
            in_corpus = full(tallies.corpus_counts[word])
            product *= _factor(model, held, size, in_corpus, corpus_size, full(0.0))
            passed = where(held > 0, step - likelihood.is_minimal, step)
            size = size + step
            corpus_size = corpus_size + passed
            if count > 1:
                held = held + step
                in_corpus = in_corpus + passed
                second = _factor(model, held, size, in_corpus, corpus_size, full(1.0))
                for i in range(min(count, _LONGEST_PRODUCT) - 1):
                    product *= second + i
                if count > _LONGEST_PRODUCT:  # the second factor is at least 1
                    rest = full(count - _LONGEST_PRODUCT)
                    value += large_log_rising(second + (_LONGEST_PRODUCT - 1), rest)
            exponent, product = split_exponent(product)
            exponents += exponent
        store(out[0], first, value + exponents * LN2 + log(product))


@_score.register
def _(
    likelihood: RawLikelihood,
    model: DocumentModel,
    tallies: WordCounts,
    row: int,
    num_slots: int,
    out: np.ndarray,
) -> None:
    """Times N_k + β1, a token's factor is linear in N_w|k and N_k, so no slot needs a division."""
    documents = model.documents
    width = len(tallies.sizes)
    exponents = out[0]
    products = out[1]
    corpus_beta = model.betas[0]
    cluster_beta = model.betas[1]
    document_beta = model.betas[2]
    base = corpus_beta / model.num_words
    corpus_size = tallies.corpus_size[0] + corpus_beta
    done = 0
    for first in range(0, num_slots, WIDTH):
        store(exponents, first, full(0.0))
        store(products, first, full(1.0))
    for entry in range(documents.edges[row], documents.edges[row + 1]):
        word = documents.words[entry]
        for earlier in range(documents.counts[entry]):
            in_corpus = (tallies.corpus_counts[word] + earlier + base) / (corpus_size + done)
            rest = earlier * (done + cluster_beta)
            rest += document_beta * (earlier + cluster_beta * in_corpus)
            done += 1
            for first in range(0, num_slots, WIDTH):
                factor = document_beta * load(tallies.counts, word * width + first) + rest
                product = load(products, first) * (factor + earlier * load(tallies.sizes, first))
                if not done & (_LONGEST_PRODUCT - 1):
                    exponent, product = split_exponent(product)
                    store(exponents, first, load(exponents, first) + exponent)
                store(products, first, product)
    divisor = _log_divisor(model, full(0.0), full(done))
    for first in range(0, num_slots, WIDTH):
        value = load(exponents, first) * LN2 + log(load(products, first)) - divisor
        value -= log_rising(load(tallies.sizes, first) + cluster_beta, full(done))
        store(exponents, first, value)


@separate
def score(
    model: DocumentModel, tallies: WordCounts, row: int, num_slots: int, out: np.ndarray
) -> None:
    """Put ln P(row | cluster) for the first slots in ``out[0]``. ``out[1]`` is working space."""
    _score(model.likelihood, model, tallies, row, num_slots, out)


@helper
def _later_word(documents: Documents, entry: int) -> int:
    return documents.words[np.uint32(min(signed(entry) + _AHEAD, len(documents.words) - 1))]


@separate
def move(
    model: DocumentModel, tallies: WordCounts, row: int, slot: int, sign: int, passes: bool
) -> None:
    """Add a row to a slot or, if ``sign`` is −1, take it out. If it ``passes``, the corpus too."""
    documents = model.documents
    likelihood = model.likelihood
    added = 0
    passed = 0
    counts = tallies.counts
    width = len(tallies.sizes)
    for entry in range(documents.edges[row], documents.edges[row + 1]):
        prefetch(counts, _later_word(documents, entry) * width + slot)
        word = documents.words[entry]
        amount = sign * documents.amounts[entry]
        before = counts[word, np.uint32(slot)]
        counts[word, np.uint32(slot)] = before + amount
        added += amount
        if passes and (not likelihood.is_minimal or before == 0 or before + amount == 0):
            tallies.corpus_counts[word] += amount
            passed += amount
    tallies.sizes[slot] += added
    tallies.corpus_size[0] += passed


@loop
def score_rows(model: DocumentModel, tallies: WordCounts, out: np.ndarray) -> None:
    """`score` for each row as the only next one. ``out`` has a spare row at its end."""
    for row in range(len(out) - 1):
        score(model, tallies, row, out.shape[1], out[row : row + 2])


@loop
def record_rows(
    model: DocumentModel, labels: np.ndarray, tallies: WordCounts, record: InsertionRecord
) -> None:
    """Add every row to its slot, and fill the record."""
    documents = model.documents
    likelihood = model.likelihood
    singles = 0
    repeats = 0
    for row in range(len(labels)):
        slot = np.uint32(labels[row])
        step = 0 if likelihood.is_frozen else 1
        added = added_to_corpus = 0
        record.sizes[row] = tallies.sizes[slot]
        size = signed(tallies.sizes[slot])
        corpus_size = signed(tallies.corpus_size[0])
        for entry in range(documents.edges[row], documents.edges[row + 1]):
            word = documents.words[entry]
            count = documents.counts[entry]
            prefetch(tallies.counts, _later_word(documents, entry) * len(tallies.sizes) + slot)
            held = signed(tallies.counts[word, slot])
            in_corpus = signed(tallies.corpus_counts[word])
            passed = 0 if likelihood.is_minimal and held else 1
            for earlier in range(count if by_token(likelihood) else min(count, 2)):
                is_single = by_token(likelihood) or earlier == 0
                lines = record.single if is_single else record.repeated
                place = np.uint64(singles if is_single else repeats)
                lines[0, place] = held + step * earlier
                lines[1, place] = size + step * (added + earlier)
                lines[2, place] = in_corpus + step * earlier * passed
                lines[3, place] = corpus_size + step * (added_to_corpus + earlier * passed)
                lines[4, place] = earlier if is_single else count - 1
                singles = singles + is_single
                repeats = repeats + (not is_single)
            amount = signed(documents.amounts[entry])
            tallies.counts[word, slot] += amount
            tallies.corpus_counts[word] += amount * passed
            added = added + amount
            added_to_corpus = added_to_corpus + amount * passed
        tallies.sizes[slot] = size + added
        tallies.corpus_size[0] = corpus_size + added_to_corpus


@helper
def _recorded_factor(model: DocumentModel, lines: np.ndarray, i: int, earlier: Real) -> Real:
    count = load(lines[0], i)
    size = load(lines[1], i)
    return _factor(model, count, size, load(lines[2], i), load(lines[3], i), earlier)


@separate
def log_likelihood(model: DocumentModel, record: InsertionRecord) -> float:
    """The log likelihood of all rows.

    The record's arrays are padded with zeros to whole vectors.
    """
    product = full(1.0)
    value = full(0.0)
    for i in range(0, record.num_single, WIDTH):
        factor = _recorded_factor(model, record.single, i, load(record.single[4], i))
        factor = where(load(_LANES, 0) < record.num_single - i, factor, 1.0)
        exponent, product = split_exponent(product * factor)
        value += exponent
    value = value * LN2 + log(product)
    for i in range(0, record.num_repeated, WIDTH):
        second = _recorded_factor(model, record.repeated, i, full(1.0))
        value += log_rising(second, load(record.repeated[4], i))
    for i in range(0, len(record.sizes), WIDTH):
        value -= _log_divisor(model, load(record.sizes, i), load(model.documents.lengths, i))
    return lane_sum(value)
