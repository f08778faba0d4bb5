"""The blocked sampler, which has a fixed number of atoms and draws all tokens at once."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import softmax

from jaxcount.inference.hyperpriors import PriorArrays
from jaxcount.numerics import streams
from jaxcount.numerics.elementary import log
from jaxcount.topics.corpus import Corpus, Layout, check_room
from jaxcount.topics.parameters import Parameters, Tallies
from jaxcount.topics.sampler import Assignment, Snapshot, TopicSampler, padded, unpadded

_BLOCK = 16
_CELLS_AT_ONCE = {"cpu": 2**18}
_CELLS_ON_ACCELERATORS = 2**26


class State(NamedTuple):
    draw: Parameters
    topics: Any
    weights: Any


def _pick(weights: Array, u: Array) -> Array:
    """A place along the last axis. Rounding cannot choose a weight of zero."""
    ends = jnp.cumsum(weights, -1)
    begun = (ends - weights <= u[:, None] * ends[:, -1:]) & (weights > 0)
    return jnp.where(begun, jnp.arange(weights.shape[-1], dtype=jnp.int32), 0).max(-1)


@jax.jit
def draw_tokens(seed: Array, by_row: Array, by_word: Array, layout: Layout) -> Array:
    """Each token's topic, in proportion to the product of its row's and its word's odds."""
    by_row, by_word = (
        jnp.pad(x, [(0, 0), (0, -x.shape[1] % _BLOCK)]).reshape(len(x), -1, _BLOCK)
        for x in (by_row.astype(jnp.float32), by_word.astype(jnp.float32))
    )
    most = _CELLS_AT_ONCE.get(jax.default_backend(), _CELLS_ON_ACCELERATORS) // by_row[0].size
    size = int(np.gcd(len(layout.rows), 1 << max(most.bit_length() - 1, 0)))

    def chunk(part: tuple[Array, Array, Array]) -> Array:
        index, rows, words = part
        u, v = streams.uniform(streams.branch(seed, index), (2, size)).astype(jnp.float32)
        block = _pick((by_row[rows] * by_word[words]).sum(-1), u)
        return block * _BLOCK + _pick(by_row[rows, block] * by_word[words, block], v)

    rows, words = layout.rows.reshape(-1, size), layout.tokens.words.reshape(-1, size)
    return lax.map(chunk, (jnp.arange(len(rows)), rows, words)).ravel()


@dataclass(frozen=True)
class Blocked(TopicSampler):
    @property
    def most_topics(self) -> float:
        return self.truncation

    def initial_topics(self, corpus: Corpus) -> int:
        """An unused atom is seldom taken up."""
        return self.truncation

    def start(self, assignment: Assignment, corpus: Corpus) -> State:
        check_room(self.truncation, corpus.size, "Lower the truncation.")
        used, topics = np.unique(assignment.topics, return_inverse=True)
        if len(used) > self.truncation:
            raise ValueError(
                f"The chain starts with {len(used)} topics, but truncation is {self.truncation}."
            )
        rule, draw = self.prior.rule, padded(assignment.parameters, corpus)
        members = rule.totals(topics, topics[assignment.seated(corpus)[1]])
        totals = np.bincount(members, minlength=self.truncation) + draw.mass / self.truncation
        return State(draw, corpus.per_token(topics), rule.mean_weight(totals, draw.rate))

    def _tallies(self, seed: Array, state: State, counts: Array, layout: Layout) -> Tallies:
        """Seat the tokens of each cell in turn, with one coin for each."""
        size, flat = len(layout.rows), counts.ravel()
        places = jnp.arange(size, dtype=jnp.int32)
        cells = jnp.repeat(jnp.arange(len(flat), dtype=jnp.int32), flat, total_repeat_length=size)
        earlier = places - (jnp.cumsum(flat) - flat)[cells]
        rows, topics = jnp.divmod(cells, self.truncation)
        alpha = self.prior.rule.pseudocount(state.draw.exposure[rows], state.weights[topics])
        opened = streams.uniform(seed, (size,)) * (alpha + earlier) <= alpha
        opened &= places < layout.num_tokens
        tables = jnp.zeros_like(flat).at[cells].add(opened).reshape(counts.shape)
        return Tallies.of(self.prior.rule.totals(counts, tables).sum(0), tables.sum(1), layout)

    def step(
        self, key: Array, state: State, layout: Layout, priors: PriorArrays
    ) -> tuple[State, Parameters]:
        seeds, rule = streams.seeds(key, 6), self.prior.rule
        real = jnp.arange(len(layout.rows)) < layout.num_tokens

        def tally(owners: Array, size: int) -> Array:
            return jnp.zeros((size, self.truncation), jnp.int32).at[owners, state.topics].add(real)

        row_counts = tally(layout.rows, len(state.draw.exposure))
        word_counts = tally(layout.tokens.words, self.shapes.words)
        tallies = self._tallies(seeds[0], state, row_counts, layout)
        draw = self.prior.update(seeds[1], state.draw, tallies, priors, finite=True)
        draw = self._smoothed(seeds[2], draw, state.topics, word_counts, layout)
        totals = tallies.totals + draw.mass / self.truncation
        weights = self.prior.draw_weights(seeds[3], totals, draw.rate)

        # The words that no token has are drawn as one, in a last line.
        used = jnp.arange(self.shapes.words)[:, None] < layout.num_words - layout.num_unused
        unused = jnp.full((1, self.truncation), layout.num_unused * draw.smoothing)
        by_word, by_row = streams.log_gammas(
            seeds[4],
            jnp.concatenate([jnp.where(used, word_counts + draw.smoothing, 0), unused]),
            row_counts + rule.pseudocount(draw.exposure[:, None], weights),
        )
        by_row += log(jnp.asarray(rule.scale(weights), float))
        topics = draw_tokens(seeds[5], softmax(by_row, 1), softmax(by_word, 0), layout)
        return State(draw, topics, weights), draw

    def snapshot(self, state: State, corpus: Corpus) -> Snapshot:
        topics = state.topics[: len(corpus.words)]
        occupied = np.bincount(topics, minlength=self.truncation) > 0
        assignment = Assignment(topics, None, unpadded(state.draw, corpus))
        spare = state.weights[~occupied].sum()
        return Snapshot(assignment, np.flatnonzero(occupied), state.weights, spare)
