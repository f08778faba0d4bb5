"""One collapsed Gibbs sweep over the tokens of a topic model.

Without the token itself, a token of word v in row j joins topic k with odds

    (nⱼₖ + ρⱼ aₖ) qₖ,   where   qₖ = (nᵥₖ + η) nₖ / [(nₖ + d)(Vη + nₖ)],

and a new topic with odds ρⱼ u/V. The n count tokens, η is the smoothing, and V is the number of
words. The process gives the rest:

======  ====  ====================  =====  =================================
        ρⱼ    aₖ                    d      u
======  ====  ====================  =====  =================================
BNBP    rⱼ    1                     b      γ/b
GNBP    1     the topic's weight    0      the weight of all unused topics
======  ====  ====================  =====  =================================

The sweep goes word by word, so q changes little from one token to the next, and the *prior sum*
Σ aₖ qₖ is kept up to date. Σ nⱼₖ qₖ needs only the topics that the row has. The cost of a token
therefore follows the length of its row, and not the size of the corpus.

The GNBP's weights are drawn before each sweep, and a new topic breaks its weight off u, as in the
direct assignment sampler of Teh, Jordan, Beal and Blei (2006).

A topic's index is its *slot*, which falls vacant when the topic dies. No topic is born while there
are as many as a given bound. That samples the posterior given that the bound holds.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxcount.numerics.loops.draws import branch, draw_log_gamma, uniform
from jaxcount.numerics.loops.special_functions import exp, log
from jaxcount.runtime.compiling import allocating, helper, loop, separate, signed
from jaxcount.runtime.vectors import WIDTH, full, gather, lane_sum, load, prefetch, store, where

_BLOCK = 2 * WIDTH
"""The prior sum is also kept for each block of this many slots, so a search can skip blocks."""

_TOKENS_PER_REFRESH = 1024
"""To limit rounding error, the running sums are added afresh at the first word after this many
tokens, or after as many as there are slots if that is more."""

_TOKENS_AHEAD = 4  # The sweep fetches the row of the token that is this far ahead.
_CELLS_PER_CACHE_LINE = 16


class Tokens(NamedTuple):
    """The tokens in order of word.

    Attributes:
        word_indptr: where each word's tokens start, and the last one's end.
        rows: the row of each token.
        cell_indptr: where each row's cells start, and the last one's end. A *cell* holds one of the
            row's topics and its count nⱼₖ.
    """

    word_indptr: np.ndarray
    rows: np.ndarray
    cell_indptr: np.ndarray


def cell_indptr_for(row_lengths: np.ndarray) -> np.ndarray:
    """Reserve a cell for each token of each row, rounded up to whole vectors."""
    capacities = -(-row_lengths // WIDTH) * WIDTH
    return np.cumulative_sum(capacities, include_initial=True).astype(np.uint32)


class TopicCounts(NamedTuple):
    """Each token's topic, and the counts derived from those.

    There are as many slots as tokens, so every token could have a topic of its own.

    Attributes:
        topics: the slot of each token.
        num_slots: one element. No slot from this one on is in use.
        sizes, topic_tables: for each slot, the number of its tokens and of its tables.
        num_cells, row_tables: for each row, the number of its topics and of its tables.
        cell_topics, cell_counts: each row's topics with their counts, and then counts of 0.
    """

    topics: np.ndarray
    num_slots: np.ndarray
    sizes: np.ndarray
    topic_tables: np.ndarray
    num_cells: np.ndarray
    row_tables: np.ndarray
    cell_topics: np.ndarray
    cell_counts: np.ndarray


class TokenScratch(NamedTuple):
    """What a sweep keeps for each slot.

    Attributes:
        word_counts: nᵥₖ, for the current word. It is all 0 between words.
        weights: aₖ.
        odds: qₖ, for the current word.
        factors: nₖ / [(nₖ + d)(Vη + nₖ)], which is the part of qₖ that no word changes.
        factors_less_one: the same at nₖ − 1, for a token that is itself in the topic.
        block_sums: the part of the prior sum that each block of slots has.
    """

    word_counts: np.ndarray
    weights: np.ndarray
    odds: np.ndarray
    factors: np.ndarray
    factors_less_one: np.ndarray
    block_sums: np.ndarray


class TokenRule(NamedTuple):
    """The parameters of the odds in the formula above."""

    draws_weights: bool  # true for the GNBP
    mass: float  # γ
    rate: float  # b
    row_scales: np.ndarray  # ρ
    smoothing: float  # η
    num_words: float  # V
    most_topics: float  # No topic is born while this many are in use.


@allocating
def allocate(tokens: Tokens) -> tuple[TopicCounts, TokenScratch]:
    """Empty counts, with every token in topic 0. Slots that are never used take no memory."""
    num_tokens = len(tokens.rows)
    num_rows = len(tokens.cell_indptr) - 1
    # A sweep reads whole blocks, and so goes past the last slot in use.
    by_slot = np.zeros((8, num_tokens + 2 * _BLOCK))
    by_cell = np.zeros((2, signed(tokens.cell_indptr[-1])), np.int32)
    counts = TopicCounts(
        topics=np.zeros(num_tokens, np.uint32),
        num_slots=np.zeros(1, np.uint32),
        sizes=by_slot[0],
        topic_tables=by_slot[1],
        num_cells=np.zeros(num_rows, np.uint32),
        row_tables=np.zeros(num_rows),
        cell_topics=by_cell[0],
        cell_counts=by_cell[1],
    )
    scratch = TokenScratch(by_slot[2], by_slot[3], by_slot[4], by_slot[5], by_slot[6], by_slot[7])
    return counts, scratch


# The cells of a row.


@helper
def _add_to_row(tokens: Tokens, counts: TopicCounts, row: int, topic: int) -> None:
    """Count one more token in the row's cell for this topic, which may be a new cell."""
    cell = tokens.cell_indptr[row]
    end = cell + counts.num_cells[row]
    while cell < end and counts.cell_topics[cell] != topic:
        cell += np.uint32(1)
    counts.num_cells[row] += np.uint32(cell == end)
    counts.cell_topics[cell] = topic
    counts.cell_counts[cell] += 1


@helper
def _take_from_row(tokens: Tokens, counts: TopicCounts, row: int, topic: int) -> None:
    """Count one token less in the row's cell for this topic."""
    cell = np.uint64(tokens.cell_indptr[row])
    while counts.cell_topics[cell] != topic:
        cell += np.uint64(1)
    counts.cell_counts[cell] -= 1
    if counts.cell_counts[cell] == 0:
        # The row's last cell fills the gap, so that the cells in use stay together.
        counts.num_cells[row] -= np.uint32(1)
        last = tokens.cell_indptr[row] + counts.num_cells[row]
        counts.cell_topics[cell] = counts.cell_topics[last]
        counts.cell_counts[cell] = counts.cell_counts[last]
        counts.cell_counts[last] = 0


@separate
def _recount(tokens: Tokens, counts: TopicCounts) -> None:
    for slot in range(counts.num_slots[0]):
        counts.sizes[slot] = 0
    for row in range(len(counts.num_cells)):
        counts.num_cells[row] = 0
    for cell in range(len(counts.cell_counts)):
        counts.cell_topics[cell] = 0
        counts.cell_counts[cell] = 0

    last_slot = 0
    for token in range(len(tokens.rows)):
        topic = signed(counts.topics[token])
        counts.sizes[topic] += 1
        _add_to_row(tokens, counts, tokens.rows[token], topic)
        last_slot = max(last_slot, topic)
    counts.num_slots[0] = last_slot + 1


recount = loop(_recount)
"""Make the counts of rows and topics agree with ``counts.topics``. The table counts stay."""


# The odds qₖ, and their running sums.


@helper
def _factor(rule: TokenRule, size: float) -> float:
    """nₖ / [(nₖ + d)(Vη + nₖ)] for a topic of this size. It is 0 for a vacant slot."""
    d = 0.0 if rule.draws_weights else rule.rate
    factor = size / ((size + d) * (rule.num_words * rule.smoothing + size))
    return where(size > 0, factor, 0.0)


@helper
def _update_odds(scratch: TokenScratch, topic: int, smoothing: float) -> float:
    """Bring one qₖ and its block's sum up to date, and return the change in the prior sum."""
    slot = np.uint32(topic)
    odds = (scratch.word_counts[slot] + smoothing) * scratch.factors[slot]
    change = scratch.weights[slot] * (odds - scratch.odds[slot])
    scratch.odds[slot] = odds
    scratch.block_sums[slot // np.uint32(_BLOCK)] += change
    return change


@separate
def _refresh_odds(scratch: TokenScratch, num_slots: int, smoothing: float) -> float:
    """Compute every qₖ and every block's sum afresh, and return the prior sum."""
    prior_sum = 0.0
    for block in range((num_slots + _BLOCK - 1) // _BLOCK):
        sums = full(0.0)
        for slot in range(block * _BLOCK, (block + 1) * _BLOCK, WIDTH):
            odds = (load(scratch.word_counts, slot) + smoothing) * load(scratch.factors, slot)
            store(scratch.odds, slot, odds)
            sums += load(scratch.weights, slot) * odds
        scratch.block_sums[block] = lane_sum(sums)
        prior_sum += scratch.block_sums[block]
    return prior_sum


# The parts of one token's step.


@helper
def _prefetch_row(tokens: Tokens, counts: TopicCounts, token: int) -> None:
    """Start to fetch the first cells of a token's row. A word's rows lie far apart in memory."""
    row = tokens.rows[np.uint32(min(token, len(tokens.rows) - 1))]
    first_cell = tokens.cell_indptr[row]
    for offset in range(0, 3 * _CELLS_PER_CACHE_LINE, _CELLS_PER_CACHE_LINE):
        prefetch(counts.cell_topics, first_cell + offset)
        prefetch(counts.cell_counts, first_cell + offset)


@helper
def _scan_row(
    tokens: Tokens, counts: TopicCounts, scratch: TokenScratch, row: int, topic: int
) -> tuple[float, float]:
    """Σ nⱼₖ qₖ over the row's topics, and the row's count in one of them."""
    sums = full(0.0)
    matches = full(0.0)
    first_cell = signed(tokens.cell_indptr[row])
    for cell in range(first_cell, first_cell + counts.num_cells[row], WIDTH):
        count = load(counts.cell_counts, cell)
        sums += count * gather(scratch.odds, counts.cell_topics, cell)
        matches += where(load(counts.cell_topics, cell) == topic, count, 0.0)
    return lane_sum(sums), lane_sum(matches)


@helper
def _find_in_row(
    tokens: Tokens, counts: TopicCounts, scratch: TokenScratch, row: int, point: float
) -> int:
    """The topic at this point of the nⱼₖ qₖ, laid end to end. Rounding cannot choose a zero."""
    found = -1
    first_cell = tokens.cell_indptr[row]
    for cell in range(first_cell, first_cell + counts.num_cells[row]):
        topic = counts.cell_topics[cell]
        odds = counts.cell_counts[cell] * scratch.odds[np.uint32(topic)]
        if odds > 0:
            found = signed(topic)
        point -= odds
        if point < 0:
            break
    return found


@helper
def _find_in_prior(scratch: TokenScratch, num_slots: int, point: float) -> int:
    """The topic at this point of the aₖ qₖ, laid end to end, or −1 if rounding left none there."""
    block = 0
    while (block + 1) * _BLOCK < num_slots and point >= scratch.block_sums[np.uint32(block)]:
        point -= scratch.block_sums[np.uint32(block)]
        block += 1
    found = -1
    for topic in range(block * _BLOCK, (block + 1) * _BLOCK):
        odds = scratch.weights[np.uint32(topic)] * scratch.odds[np.uint32(topic)]
        if odds > 0:
            found = topic
        point -= odds
        if point < 0:
            break
    return found


@helper
def _take_from_topic(
    rule: TokenRule, sizes: np.ndarray, scratch: TokenScratch, topic: int
) -> float:
    """Count one token less of the current word, and return the change in the prior sum."""
    sizes[topic] -= 1
    scratch.word_counts[topic] -= 1
    scratch.factors[topic] = scratch.factors_less_one[topic]
    scratch.factors_less_one[topic] = _factor(rule, sizes[topic] - 1)
    return _update_odds(scratch, signed(topic), rule.smoothing)


@helper
def _add_to_topic(rule: TokenRule, sizes: np.ndarray, scratch: TokenScratch, topic: int) -> float:
    """Count one more token of the current word, and return the change in the prior sum."""
    sizes[topic] += 1
    scratch.word_counts[topic] += 1
    scratch.factors_less_one[topic] = scratch.factors[topic]
    scratch.factors[topic] = _factor(rule, sizes[topic])
    return _update_odds(scratch, signed(topic), rule.smoothing)


# The sweep.


@separate
def _start_sweep(
    seed: np.uint64, rule: TokenRule, counts: TopicCounts, scratch: TokenScratch
) -> float:
    """Compute each slot's factors and weight, and return the weight u of the unused topics.

    Under the BNBP the weights are 1, and u is γ/b. Under the GNBP a weight is Gamma(tables, b), and
    u is Gamma(γ, b).
    """
    num_slots = signed(counts.num_slots[0])
    for slot in range(num_slots + _BLOCK):
        size = counts.sizes[slot]
        scratch.factors[slot] = _factor(rule, size)
        scratch.factors_less_one[slot] = _factor(rule, size - 1)
        scratch.weights[slot] = 1
    if not rule.draws_weights:
        return rule.mass / rule.rate
    for slot in range(num_slots):
        scratch.weights[slot] = (
            exp(draw_log_gamma(seed, slot, counts.topic_tables[slot])) / rule.rate
        )
    return exp(draw_log_gamma(seed, num_slots, rule.mass)) / rule.rate


@separate
def _draw_tables(
    seed: np.uint64, tokens: Tokens, rule: TokenRule, counts: TopicCounts, scratch: TokenScratch
) -> None:
    """Draw each cell's number of tables, which is CRT(nⱼₖ, ρⱼ aₖ). Sum them by row and by topic."""
    for slot in range(counts.num_slots[0]):
        counts.topic_tables[slot] = 0
    counter = 0
    for row in range(len(counts.num_cells)):
        first_cell = tokens.cell_indptr[row]
        counts.row_tables[row] = 0
        for cell in range(first_cell, first_cell + counts.num_cells[row]):
            topic = np.uint32(counts.cell_topics[cell])
            concentration = rule.row_scales[row] * scratch.weights[topic]
            # The first token opens a table, and each later one tosses a coin.
            num_tables = 1
            for earlier in range(1, counts.cell_counts[cell]):
                num_tables += uniform(seed, counter) * (concentration + earlier) < concentration
                counter += 1
            counts.topic_tables[topic] += num_tables
            counts.row_tables[row] += num_tables


@separate
def _sweep(
    seed: np.uint64,
    tokens: Tokens,
    rule: TokenRule,
    counts: TopicCounts,
    scratch: TokenScratch,
    stop: np.ndarray,
) -> None:
    token_seed = branch(seed, 0)
    stick_seed = branch(seed, 1)
    smoothing = rule.smoothing
    per_word = 1 / rule.num_words
    sizes = counts.sizes
    weights = scratch.weights

    # These change as the tokens move.
    unused_weight = _start_sweep(branch(seed, 2), rule, counts, scratch)
    num_slots = signed(counts.num_slots[0])
    prior_sum = 0.0
    tokens_since_refresh = np.inf  # Infinity forces a refresh at the next word.
    vacant = 0  # No slot before this one is vacant.
    births_left = rule.most_topics
    for slot in range(num_slots):
        births_left -= sizes[slot] > 0

    for word in range(len(tokens.word_indptr) - 1):
        first_token = signed(tokens.word_indptr[word])
        word_topics = counts.topics[first_token : signed(tokens.word_indptr[word + 1])]

        # Make the odds those of this word. A rare word changes few of them, and for a common word
        # it is quicker to compute them all, a vector at a time.
        for topic in word_topics:
            scratch.word_counts[topic] += 1
        tokens_since_refresh += len(word_topics)
        is_due = tokens_since_refresh > max(_TOKENS_PER_REFRESH, num_slots)
        if is_due or WIDTH * len(word_topics) > num_slots:
            prior_sum = _refresh_odds(scratch, num_slots, smoothing)
            tokens_since_refresh = 0.0
        else:
            for topic in word_topics:
                prior_sum += _update_odds(scratch, signed(topic), smoothing)

        for i in range(len(word_topics)):
            if stop[0]:
                return
            token = first_token + i
            _prefetch_row(tokens, counts, token + _TOKENS_AHEAD)
            row = tokens.rows[np.uint64(token)]
            row_scale = rule.row_scales[row]
            old = word_topics[i]

            # The token's old topic is weighed apart, so that a token which stays changes no count.
            # Its odds stay at 0 until the token stays, or `_take_from_topic` computes new ones.
            old_odds = scratch.odds[old]
            scratch.odds[old] = 0
            row_sum, old_count = _scan_row(tokens, counts, scratch, row, old)
            stay_odds = (scratch.word_counts[old] - 1 + smoothing) * scratch.factors_less_one[old]
            stay_odds *= old_count - 1 + row_scale * weights[old]

            # Without a token that is alone in it, its topic is one of the unused. So that token
            # may open a topic even at the bound.
            is_alone = sizes[old] == 1
            freed_weight = weights[old] if rule.draws_weights and is_alone else 0.0
            may_open = (births_left > 0) | is_alone
            new_odds = where(may_open, row_scale * (unused_weight + freed_weight) * per_word, 0.0)

            # Four ranges lie end to end: the old topic, the nⱼₖ qₖ of the other topics, their
            # ρⱼ aₖ qₖ, and a new topic. A uniform point chooses among them.
            row_end = stay_odds + row_sum
            prior_end = row_end + row_scale * max(prior_sum - weights[old] * old_odds, 0.0)
            point = uniform(token_seed, token) * (prior_end + new_odds)
            if point < stay_odds:
                scratch.odds[old] = old_odds
                continue

            # The token moves. The searches must pass over its old topic, whose odds are still 0,
            # so the running sums now lose them too.
            scratch.block_sums[old // np.uint32(_BLOCK)] -= weights[old] * old_odds
            prior_sum -= weights[old] * old_odds
            new = -1  # This stands for a new topic.
            if point < row_end:
                new = _find_in_row(tokens, counts, scratch, row, point - stay_odds)
            elif point < prior_end:
                new = _find_in_prior(scratch, num_slots, (point - row_end) / row_scale)
            if new < 0 and not may_open:  # Only rounding can lead here.
                new = signed(old)

            _take_from_row(tokens, counts, row, old)
            prior_sum += _take_from_topic(rule, sizes, scratch, old)
            if sizes[old] == 0:
                unused_weight += freed_weight
                vacant = min(vacant, signed(old))
                births_left += 1

            # A new topic takes the first vacant slot.
            if new < 0:
                while sizes[vacant] > 0:
                    vacant += 1
                new = vacant
                weights[new] = 1
                births_left -= 1
                if new == num_slots:
                    num_slots += 1
                    counts.num_slots[0] = num_slots
                    # Whole blocks are read, so the factors must be 0 for a block past the last
                    # slot. `_start_sweep` saw to that, and the block now reaches one slot further.
                    scratch.factors[new + _BLOCK] = 0
                    prior_sum = _refresh_odds(scratch, num_slots, smoothing)
                if rule.draws_weights:
                    # The topic takes a Beta(1, γ) share of the unused weight.
                    log_share_left = log(uniform(stick_seed, token)) / rule.mass
                    weights[new] = -unused_weight * math.expm1(log_share_left)
                    unused_weight *= exp(log_share_left)

            word_topics[i] = np.uint32(new)
            _add_to_row(tokens, counts, row, new)
            prior_sum += _add_to_topic(rule, sizes, scratch, np.uint32(new))

        # Take this word out of the odds again. After a common word, the next one refreshes them.
        for topic in word_topics:
            scratch.word_counts[topic] = 0
        if WIDTH * len(word_topics) > num_slots:
            tokens_since_refresh = np.inf
        else:
            for topic in word_topics:
                prior_sum += _update_odds(scratch, signed(topic), smoothing)

    _draw_tables(branch(seed, 3), tokens, rule, counts, scratch)


sweep = loop(_sweep)
"""Draw every token's topic, and then the table counts. It gives up once ``stop[0]`` is true."""


@allocating
def draw_partition_operation(
    seed_halves: np.ndarray,
    settings: np.ndarray,
    rows: np.ndarray,
    cell_indptr: np.ndarray,
    mass_and_rate: np.ndarray,
    row_scales: np.ndarray,
    topics: np.ndarray,
) -> None:
    """Fill ``topics`` by sweeps under the prior alone, which is a vocabulary of one word.

    `runtime.bridge` calls this, so every argument is an array, in 32 bits unless JAX uses 64.
    ``settings`` holds whether the rule draws its weights, and the number of sweeps.
    """
    seed = np.uint64(seed_halves[0]) << np.uint64(32) | np.uint64(seed_halves[1])
    num_sweeps = settings[1]
    rule = TokenRule(
        draws_weights=settings[0] > 0,
        mass=np.float64(mass_and_rate[0]),
        rate=np.float64(mass_and_rate[1]),
        row_scales=np.zeros(len(row_scales)),
        smoothing=1.0,
        num_words=1.0,
        most_topics=np.inf,
    )
    for row in range(len(row_scales)):
        rule.row_scales[row] = row_scales[row]

    # All tokens start in one topic, with a table for each row that has any.
    word_indptr = np.zeros(2, np.uint32)
    word_indptr[1] = len(rows)
    tokens = Tokens(word_indptr, rows, cell_indptr)
    counts, scratch = allocate(tokens)
    _recount(tokens, counts)
    for row in range(len(row_scales)):
        counts.topic_tables[0] += counts.num_cells[row]

    never_stop = np.zeros(1, np.bool_)
    for index in range(num_sweeps):
        _sweep(branch(seed, index), tokens, rule, counts, scratch, never_stop)
    for token in range(len(rows)):
        topics[token] = counts.topics[token]
