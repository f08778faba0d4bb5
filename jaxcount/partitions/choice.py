"""A token's choice of seat, given all the other tokens.

Most tokens stay at their table. So the odds are found without unseating the token, and are searched
only if it moves.
"""

from functools import partial
from itertools import accumulate
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcount.numerics.execution import unfused
from jaxcount.numerics.scalars import at, loop, window
from jaxcount.partitions.rules import Rule
from jaxcount.partitions.seating import LANES, Odds, State

_COLUMNS = 8


class Token(NamedTuple):
    word: Array
    topic: Array
    table: Array


class Choice(NamedTuple):
    """A random point in the odds of the token's table, the rest of its topic, the other topics and
    a new one, laid end to end.

    The other topics reach from 0 to ``others``. ``grid`` and ``columns`` are their partial sums.
    """

    stays: Array
    point: Array
    others: Array
    grid: Array
    columns: Array


def _weigh_others(odds: Odds, state: State, token: Token, start: Array, length: int) -> Array:
    seating, row = state
    counts = window(seating.word_counts, length, token.word, start).astype(jnp.float32)
    weights = (counts + jnp.float32(odds.smoothing)) * window(row.factors, length, start)
    return jnp.where(lax.iota(jnp.int32, length) == token.topic - start, 0, weights)


def choose(rule: Rule, odds: Odds, state: State, token: Token, u: Array) -> Choice:
    """From tallies that still count the token."""
    seating, row = state

    def add_block(block: Array, sums: Array) -> Array:
        return sums + _weigh_others(odds, state, token, block * LANES, LANES)

    grid = loop(0, row.num_blocks, add_block, jnp.zeros(LANES, jnp.float32)).reshape(-1, _COLUMNS)
    columns = unfused(partial(jnp.sum, axis=0), grid)
    others = columns.sum()

    company = at(row.tables.sizes, token.table) - 1
    count, size = (at(tally, token.topic) - 1 for tally in (row.counts, seating.topic_sizes))
    tables = at(seating.topic_tables, token.topic) - (company == 0)
    weight = rule.mean_weight(rule.totals(size, tables), odds.rate)
    same_word = at(seating.word_counts, token.word, token.topic) - 1
    likelihood = (same_word + odds.smoothing) / (size + odds.num_words * odds.smoothing)
    own = likelihood * rule.odds(count, odds.exposure, weight)
    new = rule.odds(0, odds.exposure, odds.mass / odds.rate) / odds.num_words
    point = u * (own + others + new)
    stays = point < likelihood * rule.scale(weight) * company
    return Choice(stays, point - own, others, grid, columns)


def _locate(weights: Array, point: Array) -> tuple[Array, Array]:
    """Which of a few weights, laid end to end, holds a point, and how far into it that lies."""
    *ends, total = accumulate(weights[i] for i in range(len(weights)))
    # Just below the total, rounding cannot choose a weight of zero.
    point = jnp.minimum(point, total * (1 - 2**-23))
    index, before = jnp.int32(0), jnp.float32(0)
    for end in ends:
        index, before = index + (end <= point), jnp.where(end <= point, end, before)
    return index, point - before


def chosen_topic(odds: Odds, state: State, token: Token, choice: Choice) -> Array:
    """Once the token has left. A new topic takes the lowest free slot."""
    seating, row = state

    def other() -> Array:
        """A lane is found in two stages, and then a block."""
        column, point = _locate(choice.columns, jnp.float32(choice.point))
        lines = lax.dynamic_index_in_dim(
            choice.grid, column, 1, False, allow_negative_indices=False
        )
        line, point = _locate(lines, point)
        lane = line * _COLUMNS + column

        def scan(block: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
            topic, left = block * LANES + lane, found[1]
            weight = _weigh_others(odds, state, token, topic, 1)[0]
            return jnp.where((left >= 0) & (weight > 0), topic, found[0]), left - weight

        return loop(0, row.num_blocks, scan, (lane, point))[0]

    def new() -> Array:
        sizes = seating.topic_sizes
        return lax.while_loop(
            lambda k: (k < len(sizes) - 1) & (at(sizes, k) > 0), lambda k: k + 1, jnp.int32(0)
        )

    part = jnp.int32(choice.point >= 0) + (choice.point >= choice.others)
    return lax.switch(part, [lambda: token.topic, other, new])
