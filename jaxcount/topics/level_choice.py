"""Choosing a number of topics, from how well each level of a search predicts held-out tokens.

A level's *gain* is how much better it does than a single topic. Each topic must repay a *price*,
which is a share of the highest gain, and so does not depend on the size or depth of the matrix. It
must also gain more than chance would from variation that rows do not share.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.counts.entries import row_indices_of
from jaxcount.topics.factorisation import Factoriser, Factors

# The kth topic pays this share of the highest gain, times √(k/15). With one price for all, the
# number would be a matter of chance wherever each further topic gains about as much as the last.
_PRICE = 0.01
_USUAL_TOPICS = 15

_LEAST_GAIN = 8.0  # in nats, for all topics together. Even tiny tables of noise seldom reach it.
_OWN_WORTHS = 2.5  # see `Judge`

# In deep rows, topics must gain these multiples of what chance would: the first ones that are
# added, and any later ones. In shallow rows, leaving each row out of the topics' words is enough.
_FIRST_BEYOND_CHANCE = 1.5
_LATER_BEYOND_CHANCE = 1.0
_DEEP_COUNT = 4  # as a mean over the non-zeros
_OWN_PRIORS = (1e2, 1e3, 1e4, 1e5)

# These three say where the gains end. See `Judge.best`.
_LONGEST_PLATEAU = 1.5
_SMALL_GAIN = 0.25  # of the highest
_FEW_ROWS = 20  # for each topic


class Level(NamedTuple):
    """A number of topics, fitted to each fold."""

    by_fold: list[Factors]
    score: float  # the log probability of all the held-out tokens

    @property
    def num_topics(self) -> int:
        return self.by_fold[0].num_topics


class _OwnGains(NamedTuple):
    """What each row gains over a single topic by predicting its held-out tokens from its own."""

    by_row: np.ndarray
    by_word: np.ndarray

    @classmethod
    def of(cls, fold: Factoriser) -> "_OwnGains":
        matrix = fold.matrix
        entries = np.flatnonzero(fold.heldout)
        rows = row_indices_of(matrix.indptr)[entries]
        words = matrix.indices[entries]
        counts = matrix.data[entries]
        lengths = matrix.sum(1)[rows]
        totals = fold.word_totals + 0.5
        shares = (totals[words] - counts) / (totals.sum() - lengths)

        # The other rows' shares smooth a row's own, as much as predicts best.
        ratios = ((counts / shares + prior) / (lengths + prior) for prior in _OWN_PRIORS)
        gains = max((fold.heldout[entries] * np.log(ratio) for ratio in ratios), key=np.sum)
        num_rows, num_words = matrix.shape
        return cls(np.bincount(rows, gains, num_rows), np.bincount(words, gains, num_words))


def _effective_number(amounts: np.ndarray) -> float:
    """The number of equal amounts that would be as evenly spread as these."""
    amounts = np.maximum(amounts, 1e-30)
    return amounts.sum() ** 2 / (amounts @ amounts)


class Judge:
    """Weighs the levels of some folds. ``baseline`` is the score of one topic."""

    def __init__(self, folds: list[Factoriser], baseline: float) -> None:
        matrix = folds[0].matrix
        self.num_rows = matrix.shape[0]
        self.baseline = baseline
        self.is_deep = matrix.sum() > _DEEP_COUNT * matrix.nnz
        # A topic must be worth its price to all the tokens so far, but only these can pay.
        self.price = _PRICE * (1 + folds[0].earlier.sizes.sum() / max(matrix.sum(), 1))

        # One topic predicts a row without that row's own tokens, and several win some of them back.
        # Those tokens are worth ½ nat for each word, in proportion to the tokens that are scored.
        scored = sum(fold.heldout.sum() for fold in folds) / max(matrix.sum(), 1)
        own_worth = scored * matrix.shape[1] / 2 / max(self.num_rows - 1, 1)
        self.least_gain = max(_LEAST_GAIN, _OWN_WORTHS * own_worth)

        own_gains = list(map(_OwnGains.of, folds))
        by_row = np.sum([gains.by_row for gains in own_gains], 0)
        by_word = np.sum([gains.by_word for gains in own_gains], 0)
        self.own_score = baseline + by_row.sum()
        self.effective_rows = _effective_number(by_row)
        self.effective_words = _effective_number(by_word)

    def _chance_gain(self, level: Level) -> float:
        """The most that a topic would gain if what this level leaves unexplained were noise.

        Overdispersion is the same in a row's held-out tokens as in its others, so a topic can fit
        it. The first component of an m × n matrix of noise holds about (1/√m + 1/√n)² of it.
        """
        unexplained = max(self.own_score - level.score, 0)
        free_rows = max(self.effective_rows * (1 - level.num_topics / self.num_rows), 1)
        return unexplained * (free_rows**-0.5 + self.effective_words**-0.5) ** 2

    def _repays(self, level: Level, simpler: Level, highest_gain: float) -> bool:
        added = np.arange(simpler.num_topics, level.num_topics) + 1
        prices = highest_gain * self.price * np.sqrt(added / _USUAL_TOPICS)
        multiple = _FIRST_BEYOND_CHANCE if simpler.num_topics == 1 else _LATER_BEYOND_CHANCE
        least_price = multiple * self._chance_gain(level) if self.is_deep else 0
        return level.score - simpler.score > np.maximum(prices, least_price).sum()

    def best(self, levels: list[Level]) -> Level:
        """Going up from the fewest topics, the best level before a long plateau.

        Beyond one, topics of a few rows can gain again by echoing those rows. But if many topics
        overlap, a few of them gain nothing, so a plateau at the start is crossed.
        """
        levels = sorted(levels, key=lambda level: level.num_topics)
        highest_gain = max(*(level.score - self.baseline for level in levels), 0)
        best = levels[0]
        for level in levels[1:]:
            is_far = level.num_topics > _LONGEST_PLATEAU * best.num_topics + 2
            has_gained = best.score - self.baseline > _SMALL_GAIN * highest_gain
            if is_far and (has_gained or self.num_rows < _FEW_ROWS * level.num_topics):
                break
            if self._repays(level, best, highest_gain):
                best = level
        return best if best.score - levels[0].score > self.least_gain else levels[0]
