"""The search for as many topics as a reader can use, under ``smoothing="auto"``.

It fits too many topics, and then merges the most alike and fits again, level by level. Each level
predicts tokens that were held out, and `topics.level_choice` chooses among them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxcount.estimators.k_means import k_means, sums_by_group, tf_idf
from jaxcount.runtime.threads import Team
from jaxcount.topics.factorisation import EarlierTopics, Factoriser, Factors
from jaxcount.topics.level_choice import Judge, Level
from jaxcount.topics.merging import merge_costs, merged_groups

# The tokens are dealt into parts. A small matrix holds out each in turn, and a large one only one.
_NUM_PARTS = 5
_ENTRIES_OF_ALL_FOLDS = 200_000

# The search starts with this many topics, and again with twice as many if most of them are kept.
_FIRST_TOPICS = 64
_MOST_TOPICS = 128
_CROWDED = 0.7
_NEW_TOPICS = 8  # beside those of earlier rows

_MERGED_SHARE = 0.15  # of the topics, from one level to the next

_K_MEANS_ROUNDS = 3
_FIRST_ITERATIONS = 30
_ITERATIONS_PER_LEVEL = 5
_ROW_ITERATIONS = 10
_LAST_ITERATIONS = 20

# The search sees at most this much of a matrix. Its result is then fitted to the whole.
_MOST_ENTRIES = 2_000_000
_MOST_ENTRIES_PER_ROW = 1_000
_LEAST_DISTINCT_ROWS = 30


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
        # Copies of a row would predict each other, and earn a topic. But if there are only a few
        # kinds of row, they are the topics. Rows are compared by a random projection.
        _, distinct = np.unique((matrix @ rng.random(matrix.shape[1]))[rows], return_index=True)
        if len(distinct) >= _LEAST_DISTINCT_ROWS:
            rows = rows[distinct]
        rows = np.sort(rng.permutation(rows)[: int(_MOST_ENTRIES / entries_per_row)])
        matrix = matrix[rows]

        # A word of one row says nothing about any other. The rest are sampled by abundance, since
        # the most abundant alone could all belong to one group of rows.
        frequencies = np.bincount(matrix.indices, minlength=matrix.shape[1])
        is_shared = frequencies + earlier.word_counts.any(1) > 1
        words = np.flatnonzero(is_shared if is_shared.any() else frequencies)
        words = words[np.argsort(rng.random(len(words)) / np.maximum(matrix.sum(0)[words], 0.5))]
        words = np.sort(words[frequencies[words].cumsum() <= _MOST_ENTRIES_PER_ROW * len(rows)])
        return cls(rows, words, matrix[:, words])


def similar_rows(matrix: sparse.csr_array, num_groups: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's group, after a few rounds of spherical k-means on tf-idf."""
    rows = tf_idf(matrix)
    chosen = np.resize(rng.permutation(matrix.shape[0]), num_groups)
    return k_means(rows, rows[chosen].toarray().T, _K_MEANS_ROUNDS, rng)


def _first_factors(
    matrix: sparse.csr_array, num_earlier: int, num_new: int, rng: np.random.Generator
) -> Factors:
    """New topics from groups of similar rows, after any earlier topics."""
    num_rows, num_words = matrix.shape
    word_counts = np.zeros((num_words, num_earlier + num_new), np.float32)
    if num_new:
        # A count of 0 would stay near 0, so each topic also gets a noisy copy of the whole corpus.
        own = sums_by_group(matrix, similar_rows(matrix, num_new, rng), num_new)
        shares = matrix.sum(0) / max(matrix.sum(), 1)
        noise = rng.uniform(0.25, 0.75, own.shape)
        word_counts[:, num_earlier:] = own + noise * np.outer(shares, own.sum(0) + 1)
    return Factors(np.ones((num_rows, num_earlier + num_new), np.float32), word_counts)


def _folds(
    matrix: sparse.csr_array, earlier: EarlierTopics, team: Team, rng: np.random.Generator
) -> list[Factoriser]:
    """Each fold holds out other tokens. An entry that it holds out whole stays in, as a zero."""
    num_folds = np.clip(_ENTRIES_OF_ALL_FOLDS // max(matrix.nnz, 1), 1, _NUM_PARTS)
    left = matrix.data
    folds = []
    for fold in range(num_folds):
        heldout = rng.binomial(left, 1 / (_NUM_PARTS - fold))
        left = left - heldout
        arrays = (matrix.data - heldout, matrix.indices, matrix.indptr)
        folds.append(Factoriser(sparse.csr_array(arrays, matrix.shape), team, earlier, heldout))
    return folds


class _Descent:
    """The levels of some folds, from many topics down. Earlier topics never merge together."""

    def __init__(self, folds: list[Factoriser], rng: np.random.Generator) -> None:
        self.folds = folds
        self.earlier = folds[0].earlier
        self.num_earlier = len(self.earlier.sizes)
        self.rng = rng

    def _fitted(self, starts: list[Factors], iterations: int) -> Level:
        pairs = zip(self.folds, starts, strict=True)
        results = [fold.improve_and_score(start, iterations) for fold, start in pairs]
        return Level([factors for factors, _ in results], sum(score for _, score in results))

    def first(self, num_new: int, iterations: int = _FIRST_ITERATIONS) -> Level:
        starts = [_first_factors(x.matrix, self.num_earlier, num_new, self.rng) for x in self.folds]
        return self._fitted(starts, iterations)

    def _merged(self, factors: Factors, num_merges: int) -> Factors:
        sizes = factors.sizes
        sizes[: self.num_earlier] += self.earlier.sizes
        word_counts = factors.word_counts.copy()
        word_counts[:, : self.num_earlier] += self.earlier.word_counts
        costs = merge_costs(sizes, word_counts, factors.row_counts)
        groups = merged_groups(costs, np.arange(len(sizes)) >= self.num_earlier, num_merges)
        return Factors(factors.row_counts @ groups, factors.word_counts @ groups)

    def below(self, level: Level, least_topics: int, share: float) -> Iterator[Level]:
        """Later levels. Each merges this share of the new topics, or at least one pair."""
        while level.num_topics > least_topics:
            num_merges = max(int(share * (level.num_topics - self.num_earlier)), 1)
            num_merges = min(num_merges, level.num_topics - least_topics)
            starts = [self._merged(factors, num_merges) for factors in level.by_fold]
            level = self._fitted(starts, _ITERATIONS_PER_LEVEL)
            yield level

    def baseline(self) -> float:
        """The score of one topic, which holds any earlier counts too."""
        word_counts, sizes = self.earlier
        pooled = EarlierTopics(word_counts.sum(1, keepdims=True), sizes.sum(keepdims=True))
        single = _Descent([fold.after(pooled) for fold in self.folds], self.rng)
        return single.first(0, iterations=2).score


def _best_level(descent: _Descent, num_new: int) -> Level:
    """The level whose gain best repays its topics."""
    judge = Judge(descent.folds, descent.baseline())
    first = descent.first(num_new)
    levels = [first, *descent.below(first, max(descent.num_earlier, 1), _MERGED_SHARE)]

    # Steps of several merges can pass over the right number, so those round the best are repeated.
    numbers = [level.num_topics for level in levels]
    index = numbers.index(judge.best(levels).num_topics)
    above = max(index - 1, 0)
    below = min(index + 1, len(numbers) - 1)
    if numbers[above] - numbers[below] > below - above:
        levels += descent.below(levels[above], numbers[below] + 1, share=0)
    return judge.best(levels)


def _search(
    matrix: sparse.csr_array,
    earlier: EarlierTopics,
    num_topics: int | None,
    num_first: int | None,
    team: Team,
    rng: np.random.Generator,
) -> Level:
    num_earlier = len(earlier.sizes)
    most_new = min(matrix.shape)
    usual_first = _NEW_TOPICS if num_earlier else _FIRST_TOPICS
    if num_topics is not None:  # There is nothing to choose, so nothing is held out.
        descent = _Descent([Factoriser(matrix, team, earlier)], rng)
        wanted = num_topics - num_earlier
        with_surplus = max(wanted + min(wanted, _FIRST_TOPICS), usual_first)
        level = descent.first(min(num_first or with_surplus, most_new))
        for later in descent.below(level, num_topics, _MERGED_SHARE):
            level = later
        return level

    descent = _Descent(_folds(matrix, earlier, team, rng), rng)
    num_new = min(num_first or usual_first, most_new)
    while True:
        level = _best_level(descent, num_new)
        is_crowded = level.num_topics - num_earlier > _CROWDED * num_new
        if not is_crowded or num_new >= min(most_new, _MOST_TOPICS):
            return level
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
    found = _search(sample.matrix, sampled_earlier, num_topics, num_first, team, rng).by_fold[0]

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
