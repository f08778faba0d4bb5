"""The clusters' counts: adding and scoring one document at a time, inside `one_kernel`.

A cluster lies in a *slot*. Slots come in blocks, so that one look-up of a word scores many.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcount.clustering.documents import Documents
from jaxcount.clustering.likelihoods import Likelihood, Seen, Smoothing
from jaxcount.numerics.scalars import at, loop, put, window
from jaxcount.numerics.special import log_rising

MAX_CELLS = 2**28
_LONGEST_PRODUCT = 4


class Tallies(NamedTuple):
    """N_w|k as blocks × words × lanes, and then N_k, N_w and N."""

    counts: Any
    sizes: Any
    corpus_counts: Any
    corpus_size: Any

    @classmethod
    def empty(cls, num_blocks: int, num_words: int, lanes: int) -> Self:
        shapes = (num_blocks, num_words, lanes), num_blocks * lanes, num_words, ()
        return cls(*(jnp.zeros(shape, jnp.int32) for shape in shapes))


def check_room(num_slots: int, num_words: int) -> None:
    if num_slots * num_words > MAX_CELLS:
        raise ValueError(
            f"Room for {num_slots:,} clusters, in {num_words:,} features, would pass the limit of "
            f"{MAX_CELLS:,} cells. Drop the rarest features, or fix a lower concentration."
        )


def _over_entries(documents: Documents, row: Array, body: Callable[..., Any], state: Any) -> Any:
    return loop(at(documents.edges, row), at(documents.edges, row + 1), body, state)


class DocumentScorer(NamedTuple):
    """A likelihood, and the documents to which it is applied."""

    likelihood: Likelihood
    documents: Documents

    def _step(self, tallies: Tallies, entry: Array, slot: Array, sign: int) -> tuple[Tallies, Seen]:
        block, lane = (f(slot, jnp.int32(tallies.counts.shape[2])) for f in (lax.div, lax.rem))
        word = at(self.documents.words, entry)
        amount = self.likelihood.amount(at(self.documents.counts, entry))
        seen = Seen(
            at(tallies.counts, block, word, lane),
            at(tallies.sizes, slot),
            at(tallies.corpus_counts, word),
            tallies.corpus_size,
        )
        passed = sign * self.likelihood.passed(seen.count - (sign < 0) * amount, amount)
        tallies = Tallies(
            put(tallies.counts, seen.count + sign * amount, block, word, lane),
            put(tallies.sizes, seen.size + sign * amount, slot),
            put(tallies.corpus_counts, seen.corpus_count + passed, word),
            seen.corpus_size + passed,
        )
        return tallies, seen

    def move(self, tallies: Tallies, row: Array, slot: Array, sign: int) -> Tallies:
        """Add a row to a slot, or take it out. Slot −1 is no slot."""
        start = at(self.documents.edges, row)
        stop = jnp.where(slot < 0, start, at(self.documents.edges, row + 1))
        return loop(start, stop, lambda e, tallies: self._step(tallies, e, slot, sign)[0], tallies)

    def record(self, labels: Array, tallies: Tallies, record: Array) -> tuple[Tallies, Array]:
        """Add the rows in turn, and write what each entry sees in a line of ``record``."""

        def add_row(row: Array, state: tuple[Tallies, Array]) -> tuple[Tallies, Array]:
            slot = at(labels, row)

            def add_entry(entry: Array, state: tuple[Tallies, Array]) -> tuple[Tallies, Array]:
                tallies, seen = self._step(state[0], entry, slot, 1)
                return tallies, put(state[1], jnp.stack(seen), entry, 0)

            return _over_entries(self.documents, row, add_entry, state)

        return loop(0, self.documents.num_rows, add_row, (tallies, record))

    def score(self, smoothing: Smoothing, tallies: Tallies, row: Array, block: Any) -> Array:
        """ln P(row | cluster) for a block of slots. A token's factor is worked in float32."""
        likelihood, documents, lanes = self.likelihood, self.documents, tallies.counts.shape[2]
        sizes, short = window(tallies.sizes, lanes, block * lanes), _as(jnp.float32, smoothing)
        if "corpus" not in likelihood.levels:  # XLA aborts on a kernel with an unused argument
            tallies = tallies._replace(
                corpus_counts=jnp.zeros(1, jnp.int32), corpus_size=jnp.int32(0)
            )

        def add_entry(entry: Array, state: tuple[Array, Array, Array]) -> tuple[Array, ...]:
            total, added, corpus_size = state
            word, count = at(documents.words, entry), at(documents.counts, entry)
            earlier = 0 if documents.earlier is None else at(documents.earlier, entry)
            held = window(tallies.counts, lanes, block, word, 0) + earlier
            seen = Seen(held, sizes + added, at(tallies.corpus_counts, word) + earlier, corpus_size)

            def once() -> Array:
                rounded, before = _as(jnp.float32, (seen, earlier))
                return jnp.log(likelihood.first(short, rounded, before))

            def a_few() -> Array:
                x = likelihood.second(short, _as(jnp.float32, seen))
                for_later = (jnp.where(count > i + 1, x + i, 1) for i in range(1, _LONGEST_PRODUCT))
                return total + (once() + jnp.log(math.prod(for_later, start=x)))

            def many() -> Array:
                x = likelihood.second(smoothing, _as(float, seen))
                return total + once() + log_rising(x, (count - 1).astype(float))

            if likelihood.by_token:
                total = total + once()
            else:
                tier = jnp.int32(count > 1) + (count > _LONGEST_PRODUCT + 1)
                total = lax.switch(tier, [lambda: total + once(), a_few, many])
            amount = likelihood.amount(count)
            return total, added + amount, corpus_size + likelihood.passed(held, amount)

        divisor = likelihood.log_divisor(smoothing, sizes.astype(float), at(documents.lengths, row))
        start = jnp.zeros(lanes) - divisor, jnp.int32(0), jnp.full(lanes, tallies.corpus_size)
        return _over_entries(documents, row, add_entry, start)[0]

    def log_likelihood(self, smoothing: Smoothing, seen: Seen) -> Array:
        """Of all the rows, from their `record`."""
        likelihood, documents = self.likelihood, self.documents
        earlier = 0 if documents.earlier is None else documents.earlier
        firsts = jnp.log(likelihood.first(*_as(jnp.float32, (smoothing, seen, earlier))))
        value = lax.optimization_barrier(jnp.where(documents.counts > 0, firsts, 0)).sum(
            dtype=float
        )
        if not likelihood.by_token:
            *seen_again, counts = (
                x[documents.repeated].astype(float) for x in (*seen, documents.counts)
            )
            x = likelihood.second(smoothing, Seen(*seen_again))
            value += lax.optimization_barrier(log_rising(x, (counts - 1).clip(0))).sum()
        sizes = seen.size[documents.edges[:-1]].astype(float)
        return value - likelihood.log_divisor(smoothing, sizes, documents.lengths).sum()


def _as(dtype: Any, values: Any) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x, dtype), values)
