"""One collapsed Gibbs sweep: each token in turn leaves its table, and sits down again.

This is scalar work in one compiled loop; see `numerics.scalars` for what keeps it free of copies.
"""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcount.numerics.execution import one_kernel, unfused
from jaxcount.numerics.scalars import add, at, loop, put, window
from jaxcount.partitions.rules import Rule
from jaxcount.partitions.tables import Tables

LANES = 64
"""Topics are weighed in blocks of this many. A shorter loop would be unrolled, not vectorised."""

_COLUMNS = 8
_LEAST_EXPOSURE = 1e-15  # keeps the odds within float32

Uniforms = Callable[[Array], Any]


class Tokens(NamedTuple):
    """The word of each token, row after row, and where each row starts. Both may be padded."""

    words: Any
    edges: Any
    num_rows: Any


class Seating(NamedTuple):
    """The topic and the table of each token, and their tallies.

    A table's label is unique within its row. ``full`` says that topics have reached the last block,
    so a new one may have found no slot.
    """

    topics: Any
    tables: Any
    word_counts: Any
    topic_sizes: Any
    topic_tables: Any
    row_tables: Any
    full: Any


class Odds(NamedTuple):
    """The numbers in the rule, and the smoothing of a vocabulary of ``num_words``."""

    mass: Any
    rate: Any
    exposure: Any
    smoothing: Any
    num_words: Any


class _Row(NamedTuple):
    """The row in hand. ``factors`` are each topic's odds, but for the word's own count."""

    counts: Array
    factors: Array
    num_blocks: Array
    num_tables: Array
    tables: Tables


State = tuple[Seating, _Row]


def _factors(rule: Rule, odds: Odds, state: State, start: Array, length: int) -> Array:
    seating, row = state
    counts, sizes, tables = (
        window(tally, length, start).astype(jnp.float32)
        for tally in (row.counts, seating.topic_sizes, seating.topic_tables)
    )
    weights = rule.mean_weight(rule.totals(sizes, tables), jnp.float32(odds.rate))
    prior = rule.odds(counts, jax.tree.map(jnp.float32, odds.exposure), weights)
    return prior / (jnp.float32(odds.num_words * odds.smoothing) + sizes)


def _move(
    rule: Rule, odds: Odds, state: State, word: Array, topic: Array, tokens: int, tables: Array
) -> State:
    """Add so many tokens and tables to a topic."""
    seating, row = state
    seating = seating._replace(
        word_counts=add(seating.word_counts, tokens, word, topic),
        topic_sizes=add(seating.topic_sizes, tokens, topic),
        topic_tables=add(seating.topic_tables, tables, topic),
    )
    row = row._replace(counts=add(row.counts, tokens, topic), num_tables=row.num_tables + tables)
    factor = _factors(rule, odds, (seating, row), topic, 1)
    return seating, row._replace(factors=put(row.factors, factor, topic))


def _locate(weights: Array, point: Array) -> tuple[Array, Array]:
    """Which of a few weights, laid end to end, holds a point, and how far into it that lies."""
    *ends, total = accumulate(weights[i] for i in range(len(weights)))
    # Just below the total, rounding cannot choose a weight of zero.
    point = jnp.minimum(point, total * (1 - 2**-23))
    index, before = jnp.int32(0), jnp.float32(0)
    for end in ends:
        index, before = index + (end <= point), jnp.where(end <= point, end, before)
    return index, point - before


def _draw_topic(rule: Rule, odds: Odds, state: State, word: Array, u: Array) -> Array:
    """A lane is drawn in two stages, and then a block. A new topic takes the lowest free slot."""
    seating, row = state

    def weigh(start: Array, length: int) -> Array:
        counts = window(seating.word_counts, length, word, start).astype(jnp.float32)
        return (counts + jnp.float32(odds.smoothing)) * window(row.factors, length, start)

    zeros = jnp.zeros(LANES, jnp.float32)
    lanes = loop(0, row.num_blocks, lambda block, sums: sums + weigh(block * LANES, LANES), zeros)
    grid = lanes.reshape(-1, _COLUMNS)
    columns = unfused(partial(jnp.sum, axis=0), grid)
    total = columns.sum()
    target = u * (total + rule.odds(0, odds.exposure, odds.mass / odds.rate) / odds.num_words)

    def old() -> Array:
        column, point = _locate(columns, jnp.float32(target))
        lines = lax.dynamic_index_in_dim(grid, column, 1, False, allow_negative_indices=False)
        line, point = _locate(lines, point)
        lane = line * _COLUMNS + column

        def scan(block: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
            topic, left = block * LANES + lane, found[1]
            weight = weigh(topic, 1)[0]
            return jnp.where((left >= 0) & (weight > 0), topic, found[0]), left - weight

        return loop(0, row.num_blocks, scan, (lane, point))[0]

    def new() -> Array:
        sizes = seating.topic_sizes
        return lax.while_loop(
            lambda k: (k < len(sizes) - 1) & (at(sizes, k) > 0), lambda k: k + 1, jnp.int32(0)
        )

    return lax.cond(target < total, old, new)


def _sweep(
    rule: Rule, longest: int, uniforms: Uniforms, tokens: Tokens, state: State, all_odds: Odds
) -> State:
    def sweep_row(j: Array, state: State) -> State:
        start, stop = at(tokens.edges, j), at(tokens.edges, j + 1)
        exposure = None
        if rule.needs_exposure:
            exposure = jnp.maximum(at(all_odds.exposure, j), _LEAST_EXPOSURE)
        odds = all_odds._replace(exposure=exposure)
        seating, row = state

        def clear(block: Array, counts: Array) -> Array:
            return put(counts, jnp.zeros(LANES), block * LANES)

        def enter(i: Array, row: _Row) -> _Row:
            topic = at(seating.topics, i)
            tables, opened = row.tables.enter(topic, at(seating.tables, i), i, start)
            counts = add(row.counts, 1, topic)
            return row._replace(counts=counts, tables=tables, num_tables=row.num_tables + opened)

        def weigh(block: Array, factors: Array) -> Array:
            values = _factors(rule, odds, (seating, row), block * LANES, LANES)
            return put(factors, values, block * LANES)

        def reseat(i: Array, state: State) -> State:
            (seating, row), word, (u, v) = state, at(tokens.words, i), uniforms(i)
            tables, closed = row.tables.leave(at(seating.tables, i), start)
            state = _move(rule, odds, state, word, at(seating.topics, i), -1, -jnp.int32(closed))
            topic = _draw_topic(rule, odds, state, word, u)
            seating, row = state
            count = at(row.counts, topic)
            total = at(rule.totals(seating.topic_sizes, seating.topic_tables), topic)
            place = v * (count + rule.pseudocount(exposure, rule.mean_weight(total, odds.rate)))
            opened = place >= count
            place = jnp.where(opened, -1, place).astype(jnp.int32)
            tables, table = tables.sit(topic, place, longest + i - start)
            seating, row = _move(rule, odds, state, word, topic, 1, jnp.int32(opened))
            seating = seating._replace(
                topics=put(seating.topics, topic, i), tables=put(seating.tables, table, i)
            )
            num_blocks = jnp.maximum(row.num_blocks, lax.div(topic, jnp.int32(LANES)) + 1)
            return seating, row._replace(tables=tables, num_blocks=num_blocks)

        counts = loop(0, row.num_blocks, clear, row.counts)
        row = loop(start, stop, enter, row._replace(counts=counts, num_tables=jnp.int32(0)))
        row = row._replace(factors=loop(0, row.num_blocks, weigh, row.factors))
        seating, row = loop(start, stop, reseat, (seating, row))
        return seating._replace(row_tables=put(seating.row_tables, row.num_tables, j)), row

    return loop(0, tokens.num_rows, sweep_row, state)


def sweep(
    rule: Rule, longest: int, uniforms: Uniforms, tokens: Tokens, seating: Seating, odds: Odds
) -> Seating:
    """Reseat every token, in rows of at most ``longest``. ``uniforms(i)`` gives two for token i."""
    capacity = len(seating.topic_sizes)
    last = jnp.where(seating.topic_sizes > 0, jnp.arange(capacity, dtype=jnp.int32), 0).max()
    row = _Row(
        counts=jnp.zeros(capacity, jnp.int32),
        factors=jnp.zeros(capacity, jnp.float32),
        num_blocks=last // LANES + 1,
        num_tables=jnp.int32(0),
        tables=Tables.empty(capacity, longest),
    )
    kernel = partial(_sweep, rule, longest, uniforms)
    seating, row = one_kernel(kernel, tokens, (seating, row), odds)
    return seating._replace(full=seating.full | (row.num_blocks == capacity // LANES))
