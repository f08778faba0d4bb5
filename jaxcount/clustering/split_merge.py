"""Split-merge moves by sequential allocation (Dahl, 2003).

Two rows are drawn. If they share a cluster, each starts a new one, and its other rows pick between
the two in random order. Otherwise the reverse is proposed. A long document is all but fixed in its
cluster, so single steps alone seldom make such changes.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcount.clustering.sweep import Gibbs
from jaxcount.clustering.tallies import Tallies
from jaxcount.numerics import streams
from jaxcount.numerics.elementary import log
from jaxcount.numerics.execution import one_kernel
from jaxcount.numerics.scalars import add, after, at, loop, put
from jaxcount.partitions.labels import summary


class Partition(NamedTuple):
    """The labels, the corpus's counts under them, and whether a split found no slot."""

    labels: Any
    corpus: tuple[Array, ...]
    full: Any


def _allocate(
    gibbs: Gibbs, seed: Array, tallies: Tallies, rows: Array, size: Array, sides: Array
) -> tuple[Array, Tallies, Array]:
    """Add the rows to two slots, drawing the side of any that has −1.

    Returns the sides, the tallies, and ln(likelihood / chance of drawing those sides).
    """

    def step(i: Array, state: Any) -> Any:
        sides, tallies, value, members = state
        row, given = at(rows, i), at(sides, i)
        scores = gibbs.scorer.score(gibbs.smoothing, tallies, row, 0)
        log_odds = scores + log(gibbs.weights.old(members).astype(float))
        total = jnp.logaddexp(*log_odds)
        coin = log(streams.uniform(streams.branch(seed, i), ()))
        side = jnp.where(given < 0, coin < log_odds[1] - total, given).astype(jnp.int32)
        value += at(scores, side) - jnp.where(i < 2, 0, at(log_odds, side) - total)
        tallies = gibbs.scorer.move(tallies, row, side, 1)
        return put(sides, side, i), tallies, value, add(members, 1, side)

    return loop(0, size, step, (sides, tallies, jnp.zeros(()), jnp.zeros(2, jnp.int32)))[:3]


def _together(gibbs: Gibbs, tallies: Tallies, rows: Array, size: Array) -> tuple[Tallies, Array]:
    def step(i: Array, state: tuple[Tallies, Array]) -> tuple[Tallies, Array]:
        row, tallies = at(rows, i), state[0]
        value = state[1] + gibbs.scorer.score(gibbs.smoothing, tallies, row, 0)[0]
        return gibbs.scorer.move(tallies, row, after(value, jnp.int32(0)), 1), value

    return loop(0, size, step, (tallies, jnp.zeros(())))


def _as_they_are(gibbs: Gibbs, tallies: Tallies, rows: Array, size: Array, sides: Array) -> Tallies:
    return loop(0, size, lambda i, t: gibbs.scorer.move(t, at(rows, i), at(sides, i), 1), tallies)


def _propose(
    gibbs: Gibbs, num_slots: int, seed: Array, old: Partition, pair: Array, order: Array
) -> Partition:
    labels, num_rows, num_words = old.labels, gibbs.scorer.documents.num_rows, len(old.corpus[0])
    first, second = labels[pair]
    splits = first == second
    others = ((labels == first) | (labels == second)).at[pair].set(False)[order]
    places = jnp.where(others, others.cumsum() + 1, len(order))
    rows = jnp.zeros_like(order).at[:2].set(pair).at[places].set(order, mode="drop")
    size, sides = others.sum(dtype=jnp.int32) + 2, jnp.int32(labels[rows] != first)

    def empty(lanes: int) -> Tallies:
        return Tallies.empty(1, num_words, lanes)

    own = one_kernel(_as_they_are, gibbs, empty(2), rows, size, sides)
    rest = dict(zip(Tallies._fields[2:], map(jnp.subtract, old.corpus, own[2:]), strict=True))
    merged, log_merged = one_kernel(_together, gibbs, empty(1)._replace(**rest), rows, size)
    sides = jnp.where(splits, -1, sides).at[:2].set(jnp.int32([0, 1]))
    arguments = streams.branch(seed, 0), empty(2)._replace(**rest), rows, size, sides
    sides, apart, log_apart = one_kernel(_allocate, gibbs, *arguments)

    sizes, firsts = summary(labels, num_slots)
    free = jnp.argmin(sizes).astype(jnp.int32)
    moved = jnp.where((sides == 1) & (jnp.arange(len(rows)) < size), rows, len(rows))
    proposed = labels.at[moved].set(jnp.where(splits, free, first), mode="drop")
    log_ratio = jnp.where(splits, 1, -1) * (log_apart - log_merged)
    log_ratio += gibbs.weights.log_joint(*summary(proposed, num_slots), num_rows)
    log_ratio -= gibbs.weights.log_joint(sizes, firsts, num_rows)
    accepted = (log(streams.uniform(streams.branch(seed, 1), ())) < log_ratio) & (
        pair[0] != pair[1]
    )
    corpus = (
        jnp.where(accepted, jnp.where(splits, x, y), z)
        for x, y, z in zip(apart[2:], merged[2:], old.corpus, strict=True)
    )
    full = old.full | (sizes[free] > 0)
    return Partition(jnp.where(accepted, proposed, labels), tuple(corpus), full)


def split_merge(
    gibbs: Gibbs, num_slots: int, seed: Array, start: Partition, neighbours: Array, count: Array
) -> Partition:
    """So many proposals. Each pairs a row with one of its ``neighbours``, whatever their labels."""
    order_seed, pair_seed, move_seed = (streams.branch(seed, i) for i in range(3))
    order = jnp.argsort(streams.uniform(order_seed, start.labels.shape)).astype(jnp.int32)
    limits = jnp.stack([gibbs.scorer.documents.num_rows, neighbours.shape[1]])

    def propose(i: Array, partition: Partition) -> Partition:
        row, rank = jnp.int32(streams.uniform(streams.branch(pair_seed, i), (2,)) * limits)
        pair = jnp.stack([row, neighbours[row, rank]])
        return _propose(gibbs, num_slots, streams.branch(move_seed, i), partition, pair, order)

    return lax.fori_loop(0, count, propose, start)
