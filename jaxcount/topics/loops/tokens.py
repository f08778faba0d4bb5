"""One collapsed Gibbs sweep over the tokens of a topic model.

Without the token itself, a token of word v in row j joins topic k with odds

    (nⱼₖ + ρⱼ aₖ) qₖ,   where   qₖ = (nᵥₖ + η) nₖ / [(nₖ + d)(Vη + nₖ)],

and a new topic with odds ρⱼ u/V.

======  ====  ====================  =====  ==========================
        ρⱼ    aₖ                    d      u
======  ====  ====================  =====  ==========================
BNBP    rⱼ    1                     b      γ/b
GNBP    1     the topic's weight    0      the weight of all unused
======  ====  ====================  =====  ==========================

The sweep goes word by word, so q changes little from one token to the next, and Σ aₖ qₖ is kept up
to date. Σ nⱼₖ qₖ needs only the topics that the row has. The cost of a token therefore follows the
length of its row, and not the size of the corpus.

The GNBP's weights are drawn before each sweep, and a new topic breaks its weight off u, as in the
direct assignment sampler of Teh, Jordan, Beal and Blei (2006).

No topic is born while there are as many as a given bound. That samples the posterior given that the
bound holds.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxcount.numerics.loops.draws import branch, log_gamma, uniform
from jaxcount.numerics.loops.special_functions import exp, log
from jaxcount.runtime.compiling import allocating, helper, loop, separate, signed
from jaxcount.runtime.vectors import WIDTH, full, gather, lane_sum, load, prefetch, store, where

_BLOCK = 2 * WIDTH  # Σ aₖ qₖ is also kept for each block of this many topics
# To limit rounding error, the running sums are added afresh at the first word after this many
# tokens, or after as many as there are slots if that is more.
_TOKENS_PER_REFRESH = 1024
_CELLS_PER_LINE = 16  # of the processor's cache
_AHEAD = 4  # tokens whose rows are being fetched


class Tokens(NamedTuple):
    """The tokens in order of word.

    Attributes:
        word_edges: where each word's tokens start, and the last one's end.
        rows: the row of each token.
        cell_edges: where each row's cells start. A cell holds one of the row's topics and its
            count, and a row has a cell for each of its tokens, rounded up to whole vectors.
    """

    word_edges: np.ndarray
    rows: np.ndarray
    cell_edges: np.ndarray


class TopicCounts(NamedTuple):
    """Each token's topic, and the counts derived from those.

    There are as many slots as tokens, so every token could have a topic of its own.

    Attributes:
        num_slots: one element. No slot from this one on is in use.
        sizes, topic_tables: for each slot, its tokens and its tables.
        num_cells, row_tables: for each row, its topics and its tables.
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
        word_counts: nᵥₖ, for the current word.
        weights, odds: aₖ and qₖ.
        factors, lesser_factors: nₖ / [(nₖ + d)(Vη + nₖ)], and the same at nₖ − 1.
        blocks: the partial sums of aₖ qₖ, one for each block of slots.
    """

    word_counts: np.ndarray
    weights: np.ndarray
    odds: np.ndarray
    factors: np.ndarray
    lesser_factors: np.ndarray
    blocks: np.ndarray


class TokenRule(NamedTuple):
    """The parameters of the odds in the formula above.

    ``draws_weights`` is true for the GNBP. ``mass`` is γ, ``rate`` is b, ``row_scales`` is ρ,
    ``smoothing`` is η and ``num_words`` is V. No topic is born while ``most_topics`` are in use.
    """

    draws_weights: bool
    mass: float
    rate: float
    row_scales: np.ndarray
    smoothing: float
    num_words: float
    most_topics: float


@allocating
def allocate(tokens: Tokens) -> tuple[TopicCounts, TokenScratch]:
    """Empty counts, with every token in topic 0. Slots that are never used take no memory."""
    size = len(tokens.rows)
    num_rows = len(tokens.cell_edges) - 1
    room = tokens.cell_edges[-1]
    slots = np.zeros((8, size + 2 * _BLOCK))
    cells = np.zeros((2, signed(room)), np.int32)
    counts = TopicCounts(
        np.zeros(size, np.uint32),
        np.zeros(1, np.uint32),
        slots[0],
        slots[1],
        np.zeros(num_rows, np.uint32),
        np.zeros(num_rows),
        cells[0],
        cells[1],
    )
    return counts, TokenScratch(slots[2], slots[3], slots[4], slots[5], slots[6], slots[7])


@helper
def _add_to_row(tokens: Tokens, counts: TopicCounts, row: int, topic: int) -> None:
    cell = tokens.cell_edges[row]
    end = cell + counts.num_cells[row]
    while cell < end and counts.cell_topics[cell] != topic:
        cell += np.uint32(1)
    counts.num_cells[row] += np.uint32(cell == end)
    counts.cell_topics[cell] = topic
    counts.cell_counts[cell] += 1


@helper
def _take_from_row(tokens: Tokens, counts: TopicCounts, row: int, topic: int) -> None:
    cell = np.uint64(tokens.cell_edges[row])
    while counts.cell_topics[cell] != topic:
        cell += np.uint64(1)
    counts.cell_counts[cell] -= 1
    if counts.cell_counts[cell] == 0:
        counts.num_cells[row] -= np.uint32(1)
        last = tokens.cell_edges[row] + counts.num_cells[row]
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
        counts.cell_topics[cell] = counts.cell_counts[cell] = 0
    last = 0
    for token in range(len(tokens.rows)):
        topic = signed(counts.topics[token])
        counts.sizes[topic] += 1
        _add_to_row(tokens, counts, tokens.rows[token], topic)
        last = max(last, topic)
    counts.num_slots[0] = last + 1


recount = loop(_recount)
"""Make the counts of rows and topics agree with ``counts.topics``. The tables stay."""


@helper
def _factor(rule: TokenRule, size: float) -> float:
    damping = 0.0 if rule.draws_weights else rule.rate
    factor = size / ((size + damping) * (rule.num_words * rule.smoothing + size))
    return where(size > 0, factor, 0.0)


@helper
def _set_odds(work: TokenScratch, topic: int, smoothing: float) -> float:
    """Bring qₖ up to date, and return the change in Σ aₖ qₖ."""
    k = np.uint32(topic)
    odds = (work.word_counts[k] + smoothing) * work.factors[k]
    change = work.weights[k] * (odds - work.odds[k])
    work.odds[k] = odds
    work.blocks[k // np.uint32(_BLOCK)] += change
    return change


@separate
def _refresh(work: TokenScratch, num_slots: int, smoothing: float) -> float:
    """Compute every qₖ and every block's sum afresh, and return Σ aₖ qₖ."""
    total = 0.0
    for block in range((num_slots + _BLOCK - 1) // _BLOCK):
        sums = full(0.0)
        for k in range(block * _BLOCK, (block + 1) * _BLOCK, WIDTH):
            odds = (load(work.word_counts, k) + smoothing) * load(work.factors, k)
            store(work.odds, k, odds)
            sums += load(work.weights, k) * odds
        work.blocks[block] = lane_sum(sums)
        total += work.blocks[block]
    return total


@helper
def _find_in_row(
    tokens: Tokens, counts: TopicCounts, work: TokenScratch, row: int, point: float
) -> int:
    """The topic at this point of the nⱼₖ qₖ, laid end to end. Rounding cannot choose a zero."""
    found = -1
    first = tokens.cell_edges[row]
    for cell in range(first, first + counts.num_cells[row]):
        weight = counts.cell_counts[cell] * work.odds[np.uint32(counts.cell_topics[cell])]
        found = signed(counts.cell_topics[cell]) if weight > 0 else found
        point = point - weight
        if point < 0:
            break
    return found


@helper
def _find_in_all(work: TokenScratch, num_slots: int, point: float) -> int:
    """The topic at this point of the aₖ qₖ, laid end to end, or −1 if rounding left none there."""
    block = 0
    found = -1
    while (block + 1) * _BLOCK < num_slots and point >= work.blocks[np.uint32(block)]:
        block, point = block + 1, point - work.blocks[np.uint32(block)]
    for topic in range(block * _BLOCK, (block + 1) * _BLOCK):
        weight = work.weights[np.uint32(topic)] * work.odds[np.uint32(topic)]
        found = topic if weight > 0 else found
        point = point - weight
        if point < 0:
            break
    return found


@separate
def _start_sweep(
    seed: np.uint64, rule: TokenRule, counts: TopicCounts, work: TokenScratch
) -> float:
    """Compute each slot's factors and weight, and return the weight u of the unused topics.

    Under the BNBP the weights are 1, and u is γ/b. Under the GNBP both are gamma draws.
    """
    for k in range(signed(counts.num_slots[0]) + _BLOCK):
        size = counts.sizes[k]
        work.factors[k], work.lesser_factors[k] = _factor(rule, size), _factor(rule, size - 1)
        work.weights[k] = 1
    if not rule.draws_weights:
        return rule.mass / rule.rate
    unused = 0.0
    for k in range(signed(counts.num_slots[0]) + 1):
        shape = rule.mass if k == counts.num_slots[0] else counts.topic_tables[k]
        unused = work.weights[k] = exp(log_gamma(seed, k, shape)) / rule.rate
    return unused


@separate
def _draw_tables(
    seed: np.uint64, tokens: Tokens, rule: TokenRule, counts: TopicCounts, work: TokenScratch
) -> None:
    """Each cell's tables, CRT(nⱼₖ, ρⱼ aₖ), summed by row and by topic."""
    for k in range(counts.num_slots[0]):
        counts.topic_tables[k] = 0
    place = 0
    for row in range(len(counts.num_cells)):
        first = tokens.cell_edges[row]
        counts.row_tables[row] = 0
        for cell in range(first, first + counts.num_cells[row]):
            topic = np.uint32(counts.cell_topics[cell])
            tables = 1
            concentration = rule.row_scales[row] * work.weights[topic]
            for earlier in range(1, counts.cell_counts[cell]):
                tables += uniform(seed, place) * (concentration + earlier) < concentration
                place += 1
            counts.topic_tables[topic] += tables
            counts.row_tables[row] += tables


@separate
def _sweep(
    seed: np.uint64,
    tokens: Tokens,
    rule: TokenRule,
    counts: TopicCounts,
    work: TokenScratch,
    stop: np.ndarray,
) -> None:
    token_seed = branch(seed, 0)
    stick_seed = branch(seed, 1)
    eta = rule.smoothing
    unused = _start_sweep(branch(seed, 2), rule, counts, work)
    topics = counts.topics
    sizes = counts.sizes
    num_slots = signed(counts.num_slots[0])
    prior_sum = 0.0
    since_refresh = np.inf
    vacant = 0
    per_word = 1 / rule.num_words
    last_token = len(topics) - 1
    births_left = rule.most_topics
    for slot in range(num_slots):
        births_left -= sizes[slot] > 0
    for word in range(len(tokens.word_edges) - 1):
        first = signed(tokens.word_edges[word])
        last = signed(tokens.word_edges[word + 1])
        own_topics = topics[first:last]
        since_refresh = since_refresh + (last - first)
        for topic in own_topics:
            work.word_counts[topic] += 1
        if (
            since_refresh > max(_TOKENS_PER_REFRESH, num_slots)
            or WIDTH * len(own_topics) > num_slots
        ):
            prior_sum = _refresh(work, num_slots, eta)
            since_refresh = 0.0
        else:
            for topic in own_topics:
                prior_sum += _set_odds(work, signed(topic), eta)

        for i in range(len(own_topics)):
            if stop[0]:
                return
            token = np.uint64(first + i)
            later = tokens.cell_edges[tokens.rows[np.uint32(min(first + i + _AHEAD, last_token))]]
            for line in range(0, 3 * _CELLS_PER_LINE, _CELLS_PER_LINE):
                prefetch(counts.cell_topics, later + line)
                prefetch(counts.cell_counts, later + line)
            row = tokens.rows[token]
            old = own_topics[i]
            scale = rule.row_scales[row]
            before = work.odds[old]

            # The token's own topic is weighed apart, so that a token which stays changes nothing.
            work.odds[old] = 0
            in_row = same_row = full(0.0)
            start = signed(tokens.cell_edges[row])
            for cell in range(start, start + counts.num_cells[row], WIDTH):
                count = load(counts.cell_counts, cell)
                in_row += count * gather(work.odds, counts.cell_topics, cell)
                same_row += where(load(counts.cell_topics, cell) == old, count, 0.0)
            # These odds are cumulative. They add the current topic, the row's counts of other
            # topics, the prior's part for other topics, and a new topic.
            own = (work.word_counts[old] - 1 + eta) * work.lesser_factors[old]
            own *= lane_sum(same_row) - 1 + scale * work.weights[old]
            by_row = own + lane_sum(in_row)
            by_prior = by_row + scale * max(prior_sum - work.weights[old] * before, 0.0)
            freed = work.weights[old] if rule.draws_weights and sizes[old] == 1 else 0.0
            may_open = (births_left > 0) | (sizes[old] == 1)
            whole = by_prior + where(may_open, scale * (unused + freed) * per_word, 0.0)
            point = uniform(token_seed, first + i) * whole
            if point < own:
                work.odds[old] = before
                continue

            work.blocks[old // np.uint32(_BLOCK)] -= work.weights[old] * before
            prior_sum -= work.weights[old] * before
            new = -1
            if point < by_row:
                new = _find_in_row(tokens, counts, work, row, point - own)
            elif point < by_prior:
                new = _find_in_all(work, num_slots, (point - by_row) / scale)
            if new < 0 and not may_open:  # by rounding alone
                new = signed(old)

            _take_from_row(tokens, counts, row, old)
            sizes[old], work.word_counts[old] = sizes[old] - 1, work.word_counts[old] - 1
            work.factors[old] = work.lesser_factors[old]
            work.lesser_factors[old] = _factor(rule, sizes[old] - 1)
            prior_sum += _set_odds(work, signed(old), eta)
            if sizes[old] == 0:
                unused = unused + freed
                vacant = min(vacant, signed(old))
                births_left = births_left + 1
            if new < 0:
                while sizes[vacant] > 0:
                    vacant += 1
                new = vacant
                work.weights[vacant] = 1
                births_left = births_left - 1
                if vacant == num_slots:
                    num_slots = counts.num_slots[0] = vacant + 1
                    work.factors[vacant + _BLOCK] = 0  # an earlier sweep may have used this slot
                    prior_sum = _refresh(work, num_slots, eta)
                if rule.draws_weights:
                    log_left = log(uniform(stick_seed, first + i)) / rule.mass
                    work.weights[new] = -unused * math.expm1(log_left)
                    unused *= exp(log_left)

            k = own_topics[i] = np.uint32(new)
            _add_to_row(tokens, counts, row, new)
            sizes[k], work.word_counts[k] = sizes[k] + 1, work.word_counts[k] + 1
            work.lesser_factors[k], work.factors[k] = work.factors[k], _factor(rule, sizes[k])
            prior_sum += _set_odds(work, new, eta)

        for topic in own_topics:
            work.word_counts[topic] = 0
        if WIDTH * len(own_topics) > num_slots:
            since_refresh = np.inf
        else:
            for topic in own_topics:
                prior_sum += _set_odds(work, signed(topic), eta)
    _draw_tables(branch(seed, 3), tokens, rule, counts, work)


sweep = loop(_sweep)
"""Draw every token's topic, and then the tables. It gives up once ``stop[0]`` is true."""


@allocating
def draw_partition_operation(
    seed_halves: np.ndarray,
    settings: np.ndarray,
    rows: np.ndarray,
    cell_edges: np.ndarray,
    mass_and_rate: np.ndarray,
    row_scales: np.ndarray,
    out: np.ndarray,
) -> None:
    """Topics under the prior alone, which is a vocabulary of one word.

    ``settings`` holds whether the rule draws its weights, and the number of sweeps.
    """
    edges = np.zeros(2, np.uint32)
    scales = np.zeros(len(row_scales))
    edges[1] = len(rows)
    tokens = Tokens(edges, rows, cell_edges)
    counts, work = allocate(tokens)
    _recount(tokens, counts)
    for row in range(len(scales)):
        scales[row] = row_scales[row]
        counts.topic_tables[0] += counts.num_cells[row]
    mass = np.float64(mass_and_rate[0])
    rate = np.float64(mass_and_rate[1])
    rule = TokenRule(settings[0] > 0, mass, rate, scales, 1.0, 1.0, np.inf)
    never = np.zeros(1, np.bool_)
    seed = np.uint64(seed_halves[0]) << np.uint64(32) | np.uint64(seed_halves[1])
    for i in range(settings[1]):
        _sweep(branch(seed, i), tokens, rule, counts, work, never)
    for token in range(len(rows)):
        out[token] = counts.topics[token]


def cell_edges_for(lengths: Any) -> np.ndarray:
    room = -(-np.asarray(lengths) // WIDTH) * WIDTH
    return np.cumulative_sum(room, include_initial=True).astype(np.uint32)
