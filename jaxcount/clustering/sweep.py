"""Gibbs steps: each document in turn leaves its cluster, and picks one again.

This is scalar work in one compiled loop; see `numerics.scalars` for what keeps it free of copies.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxcount.clustering.likelihoods import Smoothing
from jaxcount.clustering.tallies import DocumentScorer
from jaxcount.numerics import streams
from jaxcount.numerics.elementary import log
from jaxcount.numerics.scalars import add, after, at, loop, put, window
from jaxcount.partitions.seating import LANES
from jaxcount.partitions.weights import Uniform, Weights


class Pending(NamedTuple):
    """The first rows of the clusters that have not yet begun, as a stack with the next on top.

    They are all that the uniform process needs to know about the later rows.
    """

    firsts: Array
    size: Array

    @classmethod
    def of(cls, firsts: Array, start: Array, stop: Array) -> Self:
        inside = (firsts >= start) & (firsts < stop)
        return cls(-jnp.sort(jnp.where(inside, -firsts, 0)), inside.sum(dtype=jnp.int32))

    def leave(self, labels: Array, row: Array, slot: Array, others: Array) -> Self:
        """If the row was its cluster's first, the next of the ``others`` takes its place."""
        was_first = (self.size > 0) & (at(self.firsts, (self.size - 1).clip(0)) == row)
        goes_on = was_first & (others > 0)
        first = lax.while_loop(
            lambda i: goes_on & (at(labels, i) != slot), lambda i: i + 1, row + 1
        )

        def sink(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            held = at(state[0], i)
            return put(state[0], jnp.maximum(held, state[1]), i), jnp.minimum(held, state[1])

        # The row itself is the least, so it is the one that falls off the top.
        firsts = loop(0, jnp.where(goes_on, self.size, 0), sink, (self.firsts, first))[0]
        return self._replace(firsts=firsts, size=self.size - (was_first & ~goes_on))

    def begin(self, labels: Array, slot: Array) -> Self:
        def keep(i: Array, kept: Self) -> Self:
            first = at(kept.firsts, i)
            size = kept.size + (at(labels, first) != slot)
            return kept._replace(firsts=put(kept.firsts, first, kept.size), size=size)

        return loop(0, self.size, keep, self._replace(size=jnp.int32(0)))


class Seating(NamedTuple):
    """Each row's slot or −1, and each slot's rows.

    ``full`` says that a new cluster found no slot. ``log_odds`` are those of the last row weighed.
    """

    labels: Any
    members: Any
    tallies: Any
    num_clusters: Any
    num_blocks: Any
    log_odds: Any
    pending: Pending | None
    full: Any


class Gibbs(NamedTuple):
    scorer: DocumentScorer
    weights: Weights
    smoothing: Smoothing

    def seating(
        self, labels: Array, members: Array, tallies: Any, firsts: Array, start: Any, stop: Any
    ) -> Seating:
        """Ready to sweep these rows, which are the last that have a slot."""
        slots = jnp.arange(len(members), dtype=jnp.int32)
        return Seating(
            labels,
            members,
            tallies,
            num_clusters=(members > 0).sum(dtype=jnp.int32),
            num_blocks=jnp.where(members > 0, slots, 0).max() // LANES + 1,
            log_odds=jnp.full(len(members), -jnp.inf),
            pending=None if self.weights.exchangeable else Pending.of(firsts, start, stop),
            full=jnp.bool_(False),
        )

    def weigh(self, seating: Seating, row: Array, stop: Any) -> Seating:
        """The odds of each slot for a row that has none. A new cluster takes the first free."""
        members, last = seating.members, len(seating.members) - 1
        new = lax.while_loop(
            lambda k: (k < last) & (at(members, k) > 0), lambda k: k + 1, jnp.int32(0)
        )
        num_blocks = jnp.maximum(seating.num_blocks, lax.div(new, jnp.int32(LANES)) + 1)
        # One prior ignores the number, and XLA aborts on a kernel with an unused argument.
        log_new = after(seating.num_clusters, self.weights.log_new(seating.num_clusters))

        def weigh_block(block: Array, log_odds: Array) -> Array:
            start = block * LANES
            prior = log(self.weights.old(window(members, LANES, start)).astype(float))
            prior = jnp.where(start + jnp.arange(LANES) == new, log_new, prior)
            scores = self.scorer.score(self.smoothing, seating.tallies, row, block)
            return put(log_odds, prior + scores, start)

        log_odds = loop(0, num_blocks, weigh_block, seating.log_odds)
        if seating.pending is not None:
            log_odds = self._charge(seating, seating.pending, log_odds, row, new, stop)
        full = seating.full | (at(members, new) > 0)
        return seating._replace(num_blocks=num_blocks, log_odds=log_odds, full=full)

    def _charge(
        self, seating: Seating, pending: Pending, log_odds: Array, row: Array, new: Array, stop: Any
    ) -> Array:
        """A cluster that the row opens early is one more choice for each row until its first."""
        weights, begun = self.weights, seating.num_clusters - pending.size
        assert isinstance(weights, Uniform)

        def charge(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            log_odds, cost, previous = state
            first = at(pending.firsts, pending.size - 1 - i)
            cost += (first - previous) * weights.cost(begun + i)
            return add(log_odds, -cost, at(seating.labels, first)), cost, first

        log_odds, cost, previous = loop(0, pending.size, charge, (log_odds, jnp.zeros(()), row))
        cost += (stop - 1 - previous) * weights.cost(seating.num_clusters)
        return add(log_odds, -cost, new)

    def _moved(self, seating: Seating, row: Array, slot: Array, sign: int) -> tuple[Seating, Array]:
        before = at(seating.members, slot)
        later = before + sign
        seating = seating._replace(
            members=put(seating.members, later, slot),
            tallies=self.scorer.move(seating.tallies, row, slot, sign),
            num_clusters=seating.num_clusters + (later > 0) - (before > 0),
        )
        return seating, later

    def _reseat(self, seed: Array, stop: Any, row: Array, seating: Seating) -> Seating:
        old = at(seating.labels, row)
        seating, others = self._moved(seating, row, old, -1)
        if seating.pending is not None:
            seating = seating._replace(
                pending=seating.pending.leave(seating.labels, row, old, others)
            )
        seating = self.weigh(seating, row, stop)
        slot = draw_slot(streams.branch(seed, row), seating.log_odds, seating.num_blocks)
        if seating.pending is not None:
            pending = seating.pending.begin(seating.labels, slot)
            seating = seating._replace(pending=pending)
            slot = after(pending.size, slot)
        return self._moved(seating, row, slot, 1)[0]._replace(labels=put(seating.labels, slot, row))

    def reseat(self, seed: Array, seating: Seating, start: Any, stop: Any) -> Seating:
        """Those rows, in order. The prior is that of the rows before ``stop``."""
        return loop(start, stop, lambda row, s: self._reseat(seed, stop, row, s), seating)


def draw_slot(seed: Array, log_odds: Array, num_blocks: Array) -> Array:
    """By Gumbel's maximum, with noise that does not depend on the number of slots."""

    def contest(block: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        noise = log(-log(streams.uniform(streams.branch(seed, block), (LANES,))))
        values = window(log_odds, LANES, block * LANES) - noise
        return jnp.maximum(values, best[0]), jnp.where(values > best[0], block, best[1])

    start = jnp.full(LANES, -jnp.inf), jnp.zeros(LANES, jnp.int32)
    values, blocks = loop(0, num_blocks, contest, start)
    lane = lax.argmax(values, 0, jnp.int32)
    return at(blocks, lane) * LANES + lane
