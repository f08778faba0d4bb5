"""The tables of one row during a sweep."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxcount.numerics.scalars import at, put


class Tables(NamedTuple):
    """Each topic's tables are a linked list, in which emptied ones remain.

    A table that the sweep finds is numbered by the place of its first token in the row, and one
    that it opens by ``longest`` plus that place. Nothing needs clearing between rows: a walk ends
    before it reaches an earlier row's tables, and an earlier row's founders lie before its start.
    """

    sizes: Array
    links: Array
    heads: Array
    founders: Array

    @classmethod
    def empty(cls, num_topics: int, longest: int) -> Self:
        zeros = jnp.zeros(2 * longest, jnp.int32)
        return cls(zeros, zeros, jnp.zeros(num_topics, jnp.int32), zeros - 1)

    def _join(self, topic: Array, table: Array, opened: Array) -> Self:
        head = at(self.heads, topic)
        return self._replace(
            sizes=put(self.sizes, jnp.where(opened, 0, at(self.sizes, table)) + 1, table),
            links=put(self.links, jnp.where(opened, head, at(self.links, table)), table),
            heads=put(self.heads, jnp.where(opened, table, head), topic),
        )

    def enter(self, topic: Array, label: Array, token: Array, start: Array) -> tuple[Self, Array]:
        """Record a token's seat from the last sweep, and give that table's number."""
        known = at(self.founders, label)
        opened = known < start
        founder = jnp.where(opened, token, known)
        founders = put(self.founders, founder, label)
        table = founder - start
        return self._replace(founders=founders)._join(topic, table, opened), table

    def leave(self, table: Array) -> tuple[Self, Array]:
        """Take a token from its table, and say how many remain there."""
        size = at(self.sizes, table) - 1
        return self._replace(sizes=put(self.sizes, size, table)), size

    def sit(self, topic: Array, place: Array, old: Array, new: Array) -> tuple[Self, Array]:
        """Join the token at this place among the topic's tables, of which ``old`` is passed over.

        Place −1 opens the table ``new``.
        """

        def size(table: Array) -> Array:
            return jnp.where(table == old, 0, at(self.sizes, table))

        def beyond(walk: tuple[Array, Array]) -> Array:
            return walk[1] >= size(walk[0])

        def follow(walk: tuple[Array, Array]) -> tuple[Array, Array]:
            return at(self.links, walk[0]), walk[1] - size(walk[0])

        found = lax.while_loop(beyond, follow, (at(self.heads, topic), place))[0]
        table = jnp.where(place < 0, new, found)
        return self._join(topic, table, place < 0), table
