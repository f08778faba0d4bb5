"""One collapsed Gibbs sweep: each token in turn chooses a table, which may be its own.

This is scalar work in one compiled loop; see `numerics.scalars` for what keeps it free of copies.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcount.numerics.execution import one_kernel
from jaxcount.numerics.scalars import add, at, loop, put, when, window
from jaxcount.partitions.choice import Choice, Token, choose, chosen_topic
from jaxcount.partitions.rules import Rule
from jaxcount.partitions.seating import LANES, Odds, Row, Seating, State, Tokens
from jaxcount.partitions.tables import Tables

_LEAST_EXPOSURE = 1e-15  # keeps the odds within float32

Uniforms = Callable[[Array, int], Array]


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


def _reseat(
    rule: Rule, odds: Odds, state: State, token: Token, choice: Choice, u: Array, new_table: Array
) -> tuple[State, Token]:
    """Move a token to any table of its chosen topic but the one that it leaves."""
    tables, company = state[1].tables.leave(token.table)
    state = _move(rule, odds, state, token.word, token.topic, -1, -jnp.int32(company == 0))
    topic = chosen_topic(odds, state, token, choice)
    seating, row = state
    count = at(row.counts, topic) - jnp.where(topic == token.topic, company, 0)
    total = at(rule.totals(seating.topic_sizes, seating.topic_tables), topic)
    place = u * (count + rule.pseudocount(odds.exposure, rule.mean_weight(total, odds.rate)))
    opened = place >= count
    place = jnp.where(opened, -1, place).astype(jnp.int32)
    tables, table = tables.sit(topic, place, token.table, new_table)
    seating, row = _move(rule, odds, state, token.word, topic, 1, jnp.int32(opened))
    num_blocks = jnp.maximum(row.num_blocks, lax.div(topic, jnp.int32(LANES)) + 1)
    row = row._replace(tables=tables, num_blocks=num_blocks)
    return (seating, row), Token(token.word, topic, table)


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

        def enter(i: Array, state: State) -> State:
            seating, row = state
            topic = at(seating.topics, i)
            tables, table = row.tables.enter(topic, at(seating.tables, i), i, start)
            row = row._replace(
                counts=add(row.counts, 1, topic),
                tables=tables,
                num_tables=row.num_tables + (table == i - start),
            )
            return seating._replace(tables=put(seating.tables, table, i)), row

        def weigh(block: Array, factors: Array) -> Array:
            values = _factors(rule, odds, (seating, row), block * LANES, LANES)
            return put(factors, values, block * LANES)

        def visit(i: Array, state: State) -> State:
            token = Token(*(at(x, i) for x in (tokens.words, state[0].topics, state[0].tables)))
            choice = choose(rule, odds, state, token, uniforms(i, 0))

            def reseat(state: State) -> State:
                others = token, choice, uniforms(i, 1), longest + i - start
                (seating, row), moved = _reseat(rule, odds, state, *others)
                topics = put(seating.topics, moved.topic, i)
                tables = put(seating.tables, moved.table, i)
                return seating._replace(topics=topics, tables=tables), row

            return when(~choice.stays, reseat, state)

        counts = loop(0, row.num_blocks, clear, row.counts)
        row = row._replace(counts=counts, num_tables=jnp.int32(0))
        seating, row = loop(start, stop, enter, (seating, row))
        row = row._replace(factors=loop(0, row.num_blocks, weigh, row.factors))
        seating, row = loop(start, stop, visit, (seating, row))
        return seating._replace(row_tables=put(seating.row_tables, row.num_tables, j)), row

    return loop(0, tokens.num_rows, sweep_row, state)


def sweep(
    rule: Rule, longest: int, uniforms: Uniforms, tokens: Tokens, seating: Seating, odds: Odds
) -> Seating:
    """Reseat every token, in rows of at most ``longest``. Token i takes ``uniforms(i, 0 or 1)``."""
    capacity = len(seating.topic_sizes)
    last = jnp.where(seating.topic_sizes > 0, jnp.arange(capacity, dtype=jnp.int32), 0).max()
    row = Row(
        counts=jnp.zeros(capacity, jnp.int32),
        factors=jnp.zeros(capacity, jnp.float32),
        num_blocks=last // LANES + 1,
        num_tables=jnp.int32(0),
        tables=Tables.empty(capacity, longest),
    )
    kernel = partial(_sweep, rule, longest, uniforms)
    seating, row = one_kernel(kernel, tokens, (seating, row), odds)
    return seating._replace(full=seating.full | (row.num_blocks == capacity // LANES))
