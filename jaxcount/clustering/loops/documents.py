"""The probability of a document's tokens in a cluster. The tokens are taken in column order.

In the three-level model (Wallach et al., 2010), a token of word w in document d and cluster k has
the probability P below. The counts N are brought up to date at each token.

    P0 = (N_w + β0/V) / (N + β0)
    P1 = (N_w|k + β1 P0) / (N_k + β1)
    P  = (N_w|d + β P1) / (N_d + β)

If P1 is *frozen*, the clusters' and the corpus's counts change only between documents. A document
then has an exact Dirichlet-multinomial round P1, whatever the order of its tokens.

In the multinomial model, P = (N_w|k + β1/V) / (N_k + β1).

A cluster's index is its *slot*, and one vector scores a document in several slots. Logarithms are
slow, so the tokens' factors are multiplied, with the product's binary exponent kept apart.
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

CORPUS, CLUSTER, DOCUMENT = range(3)
"""The index of each level's β: those of β0, β1 and β."""

_LONGEST_PRODUCT = 8
"""This many factors stay within float64, for any βs in their range. It must be a power of two."""

_ENTRIES_AHEAD = 16  # A loop fetches the count of the entry that is this far ahead.
_LANES = np.arange(float(WIDTH))


class Likelihood(NamedTuple):
    """The settings that say what each level of the document model counts.

    Attributes:
        has_levels: whether it is the three-level model, and not the multinomial.
        by_entry: a cluster counts an amount for each non-zero, and not its tokens one by one.
        is_minimal: the corpus counts the clusters that have a word, and not what they count.
        is_frozen: whether P1 is frozen.
    """

    has_levels: bool
    by_entry: bool
    is_minimal: bool
    is_frozen: bool


class RawLikelihood(Likelihood):
    """Three levels that count tokens. Each token changes its word's probability in the cluster."""


@helper
def by_token(likelihood: Likelihood) -> bool:
    """Whether each token needs a factor of its own, so that the cost grows with the counts.

    Otherwise the factors of an entry's later tokens rise by 1 each, as in a rising factorial.
    """
    return likelihood.has_levels and not likelihood.by_entry


class Documents(NamedTuple):
    """The rows in CSR form."""

    indptr: np.ndarray
    words: np.ndarray
    counts: np.ndarray
    amounts: np.ndarray  # what each entry adds to its cluster
    lengths: np.ndarray  # the tokens of each row, padded with zeros to whole vectors


class DocumentModel(NamedTuple):
    """All that a document's probability needs, apart from the counts of the other documents."""

    likelihood: Likelihood
    documents: Documents
    betas: np.ndarray  # by `CORPUS`, `CLUSTER` and `DOCUMENT`
    num_words: float  # V


class WordCounts(NamedTuple):
    """The counts of the clusters and of the corpus. The slots make whole vectors."""

    counts: np.ndarray  # (words, slots): N_w|k
    sizes: np.ndarray  # (slots,): N_k
    corpus_counts: np.ndarray  # (words,): N_w
    corpus_size: np.ndarray  # (1,): N


@helper
def _numerator(
    model: DocumentModel,
    in_cluster: Real,
    cluster_size: Real,
    in_corpus: Real,
    corpus_size: Real,
    in_document: Real,
) -> Real:
    """The numerator of a token's probability P, from N_w|k, N_k, N_w, N and N_w|d."""
    corpus_beta = model.betas[CORPUS]
    cluster_beta = model.betas[CLUSTER]
    if not model.likelihood.has_levels:
        return in_cluster + cluster_beta / model.num_words
    # P1 is written as one fraction, which saves a division.
    corpus_total = corpus_size + corpus_beta
    above = in_cluster * corpus_total + cluster_beta * (in_corpus + corpus_beta / model.num_words)
    below = (cluster_size + cluster_beta) * corpus_total
    return in_document + model.betas[DOCUMENT] * above / below


@separate
def _log_denominators(model: DocumentModel, cluster_size: Real, length: Real) -> Real:
    """The log of the product of P's denominators, over a document of this length."""
    betas = model.betas
    first = where(model.likelihood.has_levels, betas[DOCUMENT], cluster_size + betas[CLUSTER])
    return log_rising(first, length)


# Scoring one row in every cluster.


@separate
def _score_frozen(
    model: DocumentModel, tallies: WordCounts, row: int, num_slots: int, out: np.ndarray
) -> None:
    """`score` for a frozen P1, whose denominator is then the same for all of a row's entries."""
    documents = model.documents
    width = len(tallies.sizes)
    corpus_beta = model.betas[CORPUS]
    cluster_beta = model.betas[CLUSTER]
    beta_per_word = corpus_beta / model.num_words
    corpus_weight = cluster_beta / (tallies.corpus_size[0] + corpus_beta)
    log_denominators = _log_denominators(model, full(0.0), full(documents.lengths[row]))
    for slot in range(0, num_slots, WIDTH):
        scale = model.betas[DOCUMENT] / (load(tallies.sizes, slot) + cluster_beta)
        value = -log_denominators
        product = full(1.0)
        exponents = full(0.0)
        for entry in range(documents.indptr[row], documents.indptr[row + 1]):
            word = documents.words[entry]
            count = documents.counts[entry]
            from_corpus = corpus_weight * (tallies.corpus_counts[word] + beta_per_word)
            first = scale * (load(tallies.counts, word * width + slot) + from_corpus)
            # The factors are gathered apart from the product, so that entries can overlap.
            factors = first
            if count > _LONGEST_PRODUCT:
                for i in range(1, _LONGEST_PRODUCT):
                    factors *= first + i
                value += large_log_rising(first + _LONGEST_PRODUCT, full(count - _LONGEST_PRODUCT))
            else:
                for i in range(1, count):
                    factors *= first + i
            exponent, product = split_exponent(product * factors)
            exponents += exponent
        store(out[0], slot, value + exponents * LN2 + log(product))


@generic
def _score(
    likelihood: Likelihood,
    model: DocumentModel,
    tallies: WordCounts,
    row: int,
    num_slots: int,
    out: np.ndarray,
) -> None:
    """`score`, for the likelihoods in which an entry's later tokens share one rising factorial."""
    if likelihood.is_frozen:
        _score_frozen(model, tallies, row, num_slots, out)
        return
    documents = model.documents
    width = len(tallies.sizes)
    for slot in range(0, num_slots, WIDTH):
        size = load(tallies.sizes, slot)
        corpus_size = full(tallies.corpus_size[0])
        value = -_log_denominators(model, size, full(documents.lengths[row]))
        product = full(1.0)
        exponents = full(0.0)
        for entry in range(documents.indptr[row], documents.indptr[row + 1]):
            word = documents.words[entry]
            count = documents.counts[entry]
            in_cluster = load(tallies.counts, word * width + slot)
            in_corpus = full(tallies.corpus_counts[word])
            product *= _numerator(model, in_cluster, size, in_corpus, corpus_size, full(0.0))

            # With minimal counts, the corpus hears only of a word that is new to the cluster.
            added_to_corpus = where(in_cluster > 0, 1.0 - likelihood.is_minimal, 1.0)
            size += 1.0
            corpus_size += added_to_corpus

            if count > 1:
                in_cluster += 1.0
                in_corpus += added_to_corpus
                second = _numerator(model, in_cluster, size, in_corpus, corpus_size, full(1.0))
                for i in range(min(count, _LONGEST_PRODUCT) - 1):
                    product *= second + i
                if count > _LONGEST_PRODUCT:
                    # The second factor is at least 1, so the rest start at a large enough value.
                    num_left = full(count - _LONGEST_PRODUCT)
                    value += large_log_rising(second + (_LONGEST_PRODUCT - 1), num_left)
            exponent, product = split_exponent(product)
            exponents += exponent
        store(out[0], slot, value + exponents * LN2 + log(product))


@_score.register
def _score_raw(
    likelihood: RawLikelihood,
    model: DocumentModel,
    tallies: WordCounts,
    row: int,
    num_slots: int,
    out: np.ndarray,
) -> None:
    """`score`, token by token.

    Times P1's denominator, a token's numerator is β N_w|k + N_w|d N_k plus terms that all slots
    share, with N_w|k and N_k as they were before the document. So no slot needs a division.
    """
    documents = model.documents
    width = len(tallies.sizes)
    corpus_beta = model.betas[CORPUS]
    cluster_beta = model.betas[CLUSTER]
    document_beta = model.betas[DOCUMENT]
    beta_per_word = corpus_beta / model.num_words
    corpus_total = tallies.corpus_size[0] + corpus_beta

    exponents = out[0]
    products = out[1]
    for slot in range(0, num_slots, WIDTH):
        store(exponents, slot, full(0.0))
        store(products, slot, full(1.0))

    done = 0  # N_d
    for entry in range(documents.indptr[row], documents.indptr[row + 1]):
        word = documents.words[entry]
        for earlier in range(documents.counts[entry]):  # N_w|d
            p0 = (tallies.corpus_counts[word] + earlier + beta_per_word) / (corpus_total + done)
            shared = earlier * (done + cluster_beta)
            shared += document_beta * (earlier + cluster_beta * p0)
            done += 1
            is_full = (done & (_LONGEST_PRODUCT - 1)) == 0
            for slot in range(0, num_slots, WIDTH):
                factor = document_beta * load(tallies.counts, word * width + slot) + shared
                product = load(products, slot) * (factor + earlier * load(tallies.sizes, slot))
                if is_full:
                    exponent, product = split_exponent(product)
                    store(exponents, slot, load(exponents, slot) + exponent)
                store(products, slot, product)

    # The denominators of P, and those of P1, make a rising factorial each.
    log_denominators = _log_denominators(model, full(0.0), full(done))
    for slot in range(0, num_slots, WIDTH):
        value = load(exponents, slot) * LN2 + log(load(products, slot)) - log_denominators
        value -= log_rising(load(tallies.sizes, slot) + cluster_beta, full(done))
        store(out[0], slot, value)


@separate
def score(
    model: DocumentModel, tallies: WordCounts, row: int, num_slots: int, out: np.ndarray
) -> None:
    """Put ln P(row | cluster) for the first slots in ``out[0]``. ``out[1]`` is scratch space."""
    _score(model.likelihood, model, tallies, row, num_slots, out)


@loop
def score_rows(model: DocumentModel, tallies: WordCounts, out: np.ndarray) -> None:
    """`score` for each row as the only next one. ``out`` has one more row, as scratch space."""
    for row in range(len(out) - 1):
        score(model, tallies, row, out.shape[1], out[row : row + 2])


# Adding rows to clusters, and taking them out.


@helper
def _prefetch_count(documents: Documents, tallies: WordCounts, entry: int, slot: int) -> None:
    """Start to fetch the slot's count of a later entry's word. Words lie far apart in memory."""
    later = np.uint32(min(signed(entry) + _ENTRIES_AHEAD, len(documents.words) - 1))
    prefetch(tallies.counts, documents.words[later] * len(tallies.sizes) + slot)


@separate
def move(
    model: DocumentModel, tallies: WordCounts, row: int, slot: int, sign: int, updates_corpus: bool
) -> None:
    """Add a row to a slot or, if ``sign`` is −1, take it out."""
    documents = model.documents
    is_minimal = model.likelihood.is_minimal
    added = 0
    added_to_corpus = 0
    for entry in range(documents.indptr[row], documents.indptr[row + 1]):
        _prefetch_count(documents, tallies, entry, slot)
        word = documents.words[entry]
        amount = sign * documents.amounts[entry]
        before = tallies.counts[word, np.uint32(slot)]
        tallies.counts[word, np.uint32(slot)] = before + amount
        added += amount
        # With minimal counts, the corpus changes only if the cluster gains or loses the word.
        if updates_corpus and (not is_minimal or before == 0 or before + amount == 0):
            tallies.corpus_counts[word] += amount
            added_to_corpus += amount
    tallies.sizes[slot] += added
    tallies.corpus_size[0] += added_to_corpus


# The likelihood of all rows, under any βs.

_IN_CLUSTER, _CLUSTER_SIZE, _IN_CORPUS, _CORPUS_SIZE, _IN_DOCUMENT = range(5)
_NUM_LATER = _IN_DOCUMENT
NUM_RECORDED = 5


class InsertionRecord(NamedTuple):
    """The counts that the tokens saw as the rows were added in turn. No β changes them.

    Every array is padded with zeros to whole vectors.

    Attributes:
        single: `NUM_RECORDED` × tokens: N_w|k, N_k, N_w, N and N_w|d, for each token that has a
            factor of its own.
        repeated: the same for the first of the tokens that share a rising factorial, which is an
            entry's second token or, if P1 is frozen, its first. The number of those tokens takes
            the place of N_w|d.
        num_single, num_repeated: their lengths without the padding.
        sizes: N_k before each row.
    """

    single: np.ndarray
    repeated: np.ndarray
    num_single: int
    num_repeated: int
    sizes: np.ndarray


@loop
def record_rows(
    model: DocumentModel, labels: np.ndarray, tallies: WordCounts, record: InsertionRecord
) -> None:
    """Add every row to the slot of its label, and fill the record."""
    documents = model.documents
    likelihood = model.likelihood
    visible = 0 if likelihood.is_frozen else 1  # whether P1 sees the row's own earlier tokens
    num_single = 0
    num_repeated = 0
    for row in range(len(labels)):
        slot = np.uint32(labels[row])
        record.sizes[row] = tallies.sizes[slot]
        size = signed(tallies.sizes[slot])
        corpus_size = signed(tallies.corpus_size[0])
        added = 0
        added_to_corpus = 0
        for entry in range(documents.indptr[row], documents.indptr[row + 1]):
            _prefetch_count(documents, tallies, entry, slot)
            word = documents.words[entry]
            count = documents.counts[entry]
            in_cluster = signed(tallies.counts[word, slot])
            in_corpus = signed(tallies.corpus_counts[word])
            reaches_corpus = 0 if likelihood.is_minimal and in_cluster else 1

            # Either every token is recorded, or those before a rising factorial and then that.
            first_rising = count if by_token(likelihood) or count == 1 else visible
            for earlier in range(min(count, first_rising + 1)):
                is_single = earlier < first_rising
                seen = record.single if is_single else record.repeated
                index = np.uint64(num_single if is_single else num_repeated)
                to_corpus = earlier * reaches_corpus
                seen[_IN_CLUSTER, index] = in_cluster + visible * earlier
                seen[_CLUSTER_SIZE, index] = size + visible * (added + earlier)
                seen[_IN_CORPUS, index] = in_corpus + visible * to_corpus
                seen[_CORPUS_SIZE, index] = corpus_size + visible * (added_to_corpus + to_corpus)
                seen[_IN_DOCUMENT, index] = earlier if is_single else count - earlier
                num_single += is_single
                num_repeated += not is_single

            amount = signed(documents.amounts[entry])
            tallies.counts[word, slot] += amount
            tallies.corpus_counts[word] += amount * reaches_corpus
            added += amount
            added_to_corpus += amount * reaches_corpus
        tallies.sizes[slot] = size + added
        tallies.corpus_size[0] = corpus_size + added_to_corpus


@helper
def _recorded_numerators(
    model: DocumentModel, seen: np.ndarray, index: int, in_document: Real
) -> Real:
    """The numerators of one vector of recorded tokens."""
    in_cluster = load(seen[_IN_CLUSTER], index)
    cluster_size = load(seen[_CLUSTER_SIZE], index)
    in_corpus = load(seen[_IN_CORPUS], index)
    corpus_size = load(seen[_CORPUS_SIZE], index)
    return _numerator(model, in_cluster, cluster_size, in_corpus, corpus_size, in_document)


@separate
def log_likelihood(model: DocumentModel, record: InsertionRecord) -> float:
    """The log likelihood of all rows."""
    product = full(1.0)
    exponents = full(0.0)
    for index in range(0, record.num_single, WIDTH):
        in_document = load(record.single[_IN_DOCUMENT], index)
        factor = _recorded_numerators(model, record.single, index, in_document)
        is_real = load(_LANES, 0) < record.num_single - index
        exponent, product = split_exponent(product * where(is_real, factor, 1.0))
        exponents += exponent
    value = exponents * LN2 + log(product)

    # In these two sums the padding has a length of 0, and so adds nothing.
    in_document = full(1.0 - model.likelihood.is_frozen)
    for index in range(0, record.num_repeated, WIDTH):
        first = _recorded_numerators(model, record.repeated, index, in_document)
        value += log_rising(first, load(record.repeated[_NUM_LATER], index))
    for row in range(0, len(record.sizes), WIDTH):
        length = load(model.documents.lengths, row)
        value -= _log_denominators(model, load(record.sizes, row), length)
    return lane_sum(value)
