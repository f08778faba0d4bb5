"""What `topics` leaves out of raw texts: words that say nothing of a topic, and junk documents."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from jaxcount.counts.entries import row_indices_of, summed
from jaxcount.counts.table import Counts
from jaxcount.estimators.selection import bare_words, stop_word_columns
from jaxcount.topics.topic_search import similar_rows

_LEAST_TEXTS = 100  # Fewer cannot show which words are everywhere, or which texts are unusual.
_TEXTS_PER_MINIMUM = 200
_MOST_MIN_DF = 5
_MOST_NUMBERS = 0.25  # of the non-zeros

# A word is everywhere if many texts have it, and few lie in groups where it is scarce.
_MANY_TEXTS = 0.05
_FEW_TEXTS = 0.25
_SCARCE = 0.25  # of its share of all texts
_NUM_GROUPS = 12
_LEAST_KEPT = 0.2  # of the tokens. If less would be left, the common words are the content.

# A long text is junk if it has far fewer common words than prose has.
_LEAST_PROSE = 0.2  # the median share of common words, below which the texts are not prose
_JUNK = 0.4  # of that median
_MOST_JUNK = 0.05  # of the texts
_LONGEST = 10  # times the median length


def _everywhere(matrix: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """The columns of the words that are common in every kind of text, in any language."""
    present = (matrix > 0).astype(np.int64)
    shares = present.sum(0) / matrix.shape[0]
    common = np.flatnonzero(shares > _MANY_TEXTS)
    groups = similar_rows(matrix, _NUM_GROUPS, rng)
    sizes = np.bincount(groups)
    by_group = summed(present[:, common], groups).toarray()
    is_scarce = by_group < _SCARCE * np.outer(sizes, shares[common])
    columns = common[sizes @ is_scarce < _FEW_TEXTS * len(groups)]
    is_too_much = matrix[:, columns].sum() > (1 - _LEAST_KEPT) * matrix.sum()
    return columns[:0] if is_too_much else columns


def default_limits(
    counts: Counts, given: dict[str, Any], rng: np.random.Generator
) -> tuple[dict[str, Any], pd.Index]:
    """The settings of a `FeatureFilter`, and the words that were found everywhere, commonest first.

    Each of the ``given`` settings takes the place of its default.
    """
    names = counts.column_names
    assert names is not None
    stop_words = set(given.get("stop_words", ENGLISH_STOP_WORDS))
    min_df = min(1 + len(counts) // _TEXTS_PER_MINIMUM, _MOST_MIN_DF)
    frequencies = np.bincount(counts.matrix.indices, minlength=len(names))
    is_left = frequencies >= min_df
    is_left[stop_word_columns(names, stop_words)] = False
    if not is_left.any():  # Topics of any words are better than none.
        return given, names[:0]

    left = np.flatnonzero(is_left)
    common = left[:0]
    if "max_df" not in given and len(counts) >= _LEAST_TEXTS:
        common = left[_everywhere(counts.matrix[:, left], rng)]
    everywhere = names[common[np.argsort(-frequencies[common], kind="stable")]]
    stop_words |= set(bare_words(everywhere))

    # Numbers, and lines of underscores, go too. But in texts of codes they are the words.
    words = bare_words(names[left])
    has_no_letter = np.array([not any(map(str.isalpha, word)) for word in words])
    if frequencies[left[has_no_letter]].sum() < _MOST_NUMBERS * frequencies[left].sum():
        stop_words |= set(words[has_no_letter])
    return {"min_df": min_df} | given | {"stop_words": sorted(stop_words)}, everywhere


class Weighed(NamedTuple):
    """Texts as they are fitted, in which no few can take over the topics."""

    counts: Counts
    is_junk: np.ndarray  # These are emptied.
    is_long: np.ndarray  # These keep a random sample of their tokens.

    @classmethod
    def alike(cls, counts: Counts) -> "Weighed":
        none = np.zeros(len(counts), bool)
        return cls(counts, none, none)


def _junk(whole: Counts, common_words: list[str]) -> np.ndarray:
    """Which texts are long and are not prose, as attachments and tables of numbers are not."""
    lengths = whole.matrix.sum(1)
    common = stop_word_columns(whole.column_names, common_words)
    shares = whole.matrix[:, common].sum(1) / np.maximum(lengths, 1)
    usual = np.median(shares)
    is_junk = (shares < _JUNK * usual) & (lengths > np.median(lengths))
    # If many texts are of that kind, they are part of what the corpus is about.
    return is_junk & (usual > _LEAST_PROSE) & (is_junk.mean() <= _MOST_JUNK)


def weighed(
    whole: Counts, kept: Counts, common_words: list[str], rng: np.random.Generator
) -> Weighed:
    """``kept`` without junk, and with no text far longer than most. ``whole`` has all the words."""
    matrix = kept.matrix
    if len(kept) < _LEAST_TEXTS or not matrix.nnz:
        return Weighed.alike(kept)
    is_junk = _junk(whole, common_words)
    lengths = matrix.sum(1)
    # A corpus may mix titles with articles, so the limit never touches more than a few texts.
    longest = max(_LONGEST * np.median(lengths[lengths > 0]), np.quantile(lengths, 1 - _MOST_JUNK))
    chances = np.where(is_junk, 0, longest / np.maximum(lengths, longest))
    thinned = matrix.copy()
    thinned.data = rng.binomial(matrix.data, chances[row_indices_of(matrix.indptr)])
    thinned.eliminate_zeros()
    return Weighed(replace(kept, matrix=thinned), is_junk, ~is_junk & (lengths > longest))
