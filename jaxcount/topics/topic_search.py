"""The search for as many topics as a reader can use, under ``smoothing="auto"``.

It fits too many topics, and then merges the most alike and fits again, level by level. Each level
predicts tokens that were held out, and its *gain* is how much better it does than a single topic.
The search keeps the level that is best once every topic has paid a fixed share of the highest gain.
That share does not depend on the size or the depth of the matrix, and noise has no gain to share.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from jaxcount.runtime.threads import Team
from jaxcount.topics.factorisation import EarlierTopics, Factoriser, Factors
from jaxcount.topics.merging import merge_costs, merged_groups

_PRICE = 0.01  # of the highest gain, for each topic
_LEAST_GAIN = 4.0  # in nats. Chance alone gives a likelihood ratio of e⁴ in under 2% of trials.
_HELD_OUT = 0.2  # of the tokens

# The search starts with this many topics, and again with twice as many if most of them are kept.
_FIRST_TOPICS = 64
_MOST_TOPICS = 128
_CROWDED = 0.7
_NEW_TOPICS = 8  # beside those of earlier rows

_MERGED_SHARE = 0.15  # of the topics, from one level to the next
# These three say where the gains end. See `_Judge.best`.
_LONGEST_PLATEAU = 1.5
_SMALL_GAIN = 0.25  # of the highest
_FEW_ROWS = 20  # for each topic

_K_MEANS_ROUNDS = 3
_FIRST_ITERATIONS = 30
_ITERATIONS_PER_LEVEL = 5
_ROW_ITERATIONS = 10
_LAST_ITERATIONS = 20

# The search sees at most this much of a matrix. Its result is then fitted to the whole.
_MOST_ENTRIES = 2_000_000
_MOST_ENTRIES_PER_ROW = 1_000


class _Sample(NamedTuple):
    """The part of a matrix that the search sees."""

    rows: np.ndarray
    words: np.ndarray
    matrix: sparse.csr_array

    @classmethod
    def of(
        cls, matrix: sparse.csr_array, earlier: EarlierTopics, rng: np.random.Generator
    ) -> "_Sample":
        rows = np.flatnonzero(np.diff(matrix.indptr))
        entries_per_row = min(matrix.nnz / len(rows), _MOST_ENTRIES_PER_ROW)
        rows = np.sort(rng.permutation(rows)[: int(_MOST_ENTRIES / entries_per_row)])
        matrix = matrix[rows]

        # A word of one row says nothing about any other. Of the rest, the most abundant are kept.
        frequencies = np.bincount(matrix.indices, minlength=matrix.shape[1])
        is_shared = frequencies + earlier.word_counts.any(1) > 1
        words = np.flatnonzero(is_shared if is_shared.any() else frequencies)
        words = words[np.argsort(-matrix.sum(0)[words], kind="stable")]
        words = np.sort(words[frequencies[words].cumsum() <= _MOST_ENTRIES_PER_ROW * len(rows)])
        return cls(rows, words, matrix[:, words])


class _Level(NamedTuple):
    factors: Factors
    score: float  # the log probability of the held-out tokens

    @property
    def num_topics(self) -> int:
        return self.factors.num_topics


def similar_rows(matrix: sparse.csr_array, num_groups: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's group, after a few rounds of spherical k-means on tf-idf."""
    num_rows = matrix.shape[0]
    counts = matrix.astype(np.float32)
    counts.eliminate_zeros()
    rows = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
    centres = rows[np.resize(rng.permutation(num_rows), num_groups)].toarray().T
    for _ in range(_K_MEANS_ROUNDS):
        # A little noise breaks ties, as for a row that shares no word with any centre.
        groups = (rows @ centres + 1e-9 * rng.random((num_rows, num_groups), np.float32)).argmax(1)
        centres = _sums_by_group(rows, groups, num_groups)
        centres /= np.linalg.norm(centres, axis=0) + 1e-9
    return groups


def _sums_by_group(rows: sparse.csr_array, groups: np.ndarray, num_groups: int) -> np.ndarray:
    """Columns × groups."""
    members = sparse.eye_array(num_groups, dtype=np.float32, format="csr")[groups]
    return (members.T @ rows).toarray().T


def _first_factors(
    matrix: sparse.csr_array, num_earlier: int, num_new: int, rng: np.random.Generator
) -> Factors:
    """New topics from groups of similar rows, after any earlier topics."""
    num_rows, num_words = matrix.shape
    word_counts = np.zeros((num_words, num_earlier + num_new), np.float32)
    if num_new:
        # A count of 0 would stay near 0, so each topic also gets a noisy copy of the whole corpus.
        own = _sums_by_group(matrix, similar_rows(matrix, num_new, rng), num_new)
        shares = matrix.sum(0) / max(matrix.sum(), 1)
        noise = rng.uniform(0.25, 0.75, own.shape)
        word_counts[:, num_earlier:] = own + noise * np.outer(shares, own.sum(0) + 1)
    return Factors(np.ones((num_rows, num_earlier + num_new), np.float32), word_counts)


class _Descent:
    """The levels of one sample, from many topics down. Earlier topics never merge together."""

    def __init__(
        self,
        matrix: sparse.csr_array,
        earlier: EarlierTopics,
        team: Team,
        rng: np.random.Generator,
        held_share: float,
    ) -> None:
        heldout = rng.binomial(matrix.data, held_share)
        # Entries that are held out whole stay in the matrix, as zeros.
        arrays = (matrix.data - heldout, matrix.indices, matrix.indptr)
        self.matrix = sparse.csr_array(arrays, matrix.shape)
        self.factoriser = Factoriser(self.matrix, team, earlier, heldout)
        self.earlier = earlier
        self.num_earlier = len(earlier.sizes)
        self.rng = rng

    def first(self, num_new: int) -> _Level:
        factors = _first_factors(self.matrix, self.num_earlier, num_new, self.rng)
        return _Level(*self.factoriser.improve_and_score(factors, _FIRST_ITERATIONS))

    def below(self, level: _Level, least_topics: int, share: float) -> Iterator[_Level]:
        """Later levels. Each merges this share of the new topics, or at least one pair."""
        while level.num_topics > least_topics:
            factors = level.factors
            num_topics = factors.num_topics
            sizes = factors.sizes
            sizes[: self.num_earlier] += self.earlier.sizes
            word_counts = factors.word_counts.copy()
            word_counts[:, : self.num_earlier] += self.earlier.word_counts
            costs = merge_costs(sizes, word_counts, factors.row_counts)

            num_merges = max(int(share * (num_topics - self.num_earlier)), 1)
            is_new = np.arange(num_topics) >= self.num_earlier
            groups = merged_groups(costs, is_new, min(num_merges, num_topics - least_topics))
            factors = Factors(factors.row_counts @ groups, factors.word_counts @ groups)
            level = _Level(*self.factoriser.improve_and_score(factors, _ITERATIONS_PER_LEVEL))
            yield level


class _Judge:
    """Weighs the levels that it is shown against the price of their topics."""

    def __init__(self, descent: _Descent) -> None:
        # The baseline is one topic, which holds any earlier counts too.
        word_counts, sizes = descent.earlier
        pooled = EarlierTopics(word_counts.sum(1, keepdims=True), sizes.sum(keepdims=True))
        factors = _first_factors(descent.matrix, 1, 0, descent.rng)
        _, self.baseline = descent.factoriser.after(pooled).improve_and_score(factors, 2)
        # A topic must be worth its price to all the tokens so far, but only these can pay.
        self.price = _PRICE * (1 + sizes.sum() / max(descent.matrix.sum(), 1))
        self.num_rows = descent.matrix.shape[0]
        self.levels: list[_Level] = []

    def best(self) -> _Level:
        """Going up from the fewest topics, the best level before a long plateau.

        Beyond one, topics of a few rows can gain again by echoing the words that a row repeats. But
        if many topics overlap, a few of them gain nothing, so a plateau at the start is crossed.
        """
        levels = sorted(self.levels, key=lambda level: level.num_topics)
        highest_gain = max(level.score for level in levels) - self.baseline
        price = self.price * max(highest_gain, 0)
        best = levels[0]
        for level in levels:
            is_far = level.num_topics > _LONGEST_PLATEAU * best.num_topics + 2
            has_gained = best.score - self.baseline > _SMALL_GAIN * highest_gain
            if is_far and (has_gained or self.num_rows < _FEW_ROWS * level.num_topics):
                break
            if level.score - best.score > price * (level.num_topics - best.num_topics):
                best = level
        return best if best.score - levels[0].score > _LEAST_GAIN else levels[0]


def _best_level(descent: _Descent, num_new: int) -> Factors:
    """The factors whose gain best repays their topics."""
    judge = _Judge(descent)
    first = descent.first(num_new)
    judge.levels = [first, *descent.below(first, max(descent.num_earlier, 1), _MERGED_SHARE)]

    # Steps of several merges can pass over the right number, so those round the best are repeated.
    numbers = [level.num_topics for level in judge.levels]
    index = numbers.index(judge.best().num_topics)
    above = max(index - 1, 0)
    below = min(index + 1, len(numbers) - 1)
    if numbers[above] - numbers[below] > below - above:
        judge.levels += descent.below(judge.levels[above], numbers[below] + 1, share=0)
    return judge.best().factors


def _search(
    matrix: sparse.csr_array,
    earlier: EarlierTopics,
    num_topics: int | None,
    num_first: int | None,
    team: Team,
    rng: np.random.Generator,
) -> Factors:
    num_earlier = len(earlier.sizes)
    most_new = min(matrix.shape)
    if num_topics is not None:
        descent = _Descent(matrix, earlier, team, rng, held_share=0)
        wanted = num_topics - num_earlier
        level = descent.first(min(num_first or wanted + min(wanted, _FIRST_TOPICS), most_new))
        for later in descent.below(level, num_topics, _MERGED_SHARE):
            level = later
        return level.factors

    descent = _Descent(matrix, earlier, team, rng, _HELD_OUT)
    num_new = min(num_first or (_NEW_TOPICS if num_earlier else _FIRST_TOPICS), most_new)
    while True:
        factors = _best_level(descent, num_new)
        is_crowded = factors.num_topics - num_earlier > _CROWDED * num_new
        if not is_crowded or num_new >= min(most_new, _MOST_TOPICS):
            return factors
        num_new = min(2 * num_new, most_new)


def find_topics(
    matrix: sparse.csr_array,
    team: Team,
    rng: np.random.Generator,
    *,
    num_topics: int | None = None,
    num_first: int | None = None,
    earlier: EarlierTopics | None = None,
) -> Factors:
    """The factors of a matrix of rows × words, in which every word occurs.

    Args:
        num_topics: the level to keep, in place of the best. A small matrix may have fewer.
        num_first: the number of new topics with which to start.
        earlier: topics to keep, beside which the search may add others.
    """
    num_rows, num_words = matrix.shape
    if earlier is None:
        earlier = EarlierTopics.none(num_words)
    sample = _Sample.of(matrix, earlier, rng)
    sampled_earlier = earlier._replace(word_counts=earlier.word_counts[sample.words])
    found = _search(sample.matrix, sampled_earlier, num_topics, num_first, team, rng)

    # The other rows find their proportions before they have a say in the words.
    row_counts = np.ones((num_rows, found.num_topics), np.float32)
    row_counts[sample.rows] = found.row_counts
    word_counts = np.zeros((num_words, found.num_topics), np.float32)
    word_counts[sample.words] = found.word_counts
    others = np.setdiff1d(np.arange(num_words), sample.words)
    # The other words start in proportion to the topics, where they favour none.
    shares = found.sizes / max(found.sizes.sum(), 1)
    word_counts[others] = np.outer(matrix.sum(0)[others] * len(sample.rows) / num_rows, shares)
    factors = Factors(row_counts, word_counts)

    factoriser = Factoriser(matrix, team, earlier)
    if len(sample.rows) < num_rows:
        factors = factoriser.improve(factors, _ROW_ITERATIONS, moves_words=False)
    return factoriser.improve(factors, _LAST_ITERATIONS)
