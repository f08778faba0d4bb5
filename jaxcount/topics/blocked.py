"""The blocked sampler, which has a fixed number of atoms and draws all tokens at once."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import softmax

from jaxcount.inference.hyperpriors import PriorArrays
from jaxcount.numerics import streams
from jaxcount.numerics.elementary import log
from jaxcount.numerics.execution import chunk_length
from jaxcount.topics.corpus import Corpus, Layout, check_room
from jaxcount.topics.parameters import Parameters, Tallies
from jaxcount.topics.sampler import Assignment, Snapshot, TopicSampler, padded, unpadded


class State(NamedTuple):
    draw: Parameters
    topics: Any
    weights: Any


def _pick(weights: Array, u: Array) -> Array:
    """A place in each line. Just below the total, rounding cannot choose a weight of zero."""
    *ends, total = accumulate(weights[:, i] for i in range(weights.shape[1]))
    point = jnp.minimum(u, 1 - 2**-23) * total
    return sum((jnp.int32(end <= point) for end in ends), jnp.zeros(len(u), jnp.int32))


@jax.jit
def draw_tokens(seed: Array, by_row: Array, by_word: Array, layout: Layout) -> Array:
    """Each token's topic, in proportion to the product of its row's and its word's odds.

    Topics lie in a grid, of which a token picks a column and then a line. Adding lines is
    elementwise, so a GPU's threads read neighbouring cells and share no sums.
    """
    num_topics = by_row.shape[1]
    width = 1 << (num_topics.bit_length() - 1) // 2
    by_row, by_word = (
        jnp.pad(x, [(0, 0), (0, -num_topics % width)]).reshape(len(x), -1, width)
        for x in (by_row.astype(jnp.float32), by_word.astype(jnp.float32))
    )
    row_columns, word_columns = lax.optimization_barrier((by_row.mT, by_word.mT))
    size = chunk_length(len(layout.rows), by_row[0].size)

    def chunk(part: tuple[Array, Array, Array]) -> Array:
        index, rows, words = part
        u, v = streams.uniform(streams.branch(seed, index), (2, size)).astype(jnp.float32)
        sums = sum(by_row[rows, i] * by_word[words, i] for i in range(by_row.shape[1]))
        column = _pick(lax.optimization_barrier(sums), u)
        line = _pick(row_columns[rows, column] * word_columns[words, column], v)
        return jnp.minimum(line * width + column, num_topics - 1)

    rows, words = layout.rows.reshape(-1, size), layout.tokens.words.reshape(-1, size)
    return lax.map(chunk, (jnp.arange(len(rows)), rows, words)).ravel()


@dataclass(frozen=True)
class Blocked(TopicSampler):
    sequential = False

    @property
    def most_topics(self) -> float:
        return self.truncation

    def initial_topics(self, corpus: Corpus) -> int:
        """An unused atom is seldom taken up."""
        return self.truncation

    def start(self, assignment: Assignment, corpus: Corpus) -> State:
        check_room(self.truncation, corpus.size, "Lower the truncation.")
        used = np.bincount(assignment.topics) > 0
        if (number := used.sum()) > self.truncation:
            raise ValueError(
                f"The chain starts with {number} topics, but truncation is {self.truncation}."
            )
        topics = (used.cumsum(dtype=np.int32) - 1)[assignment.topics]
        rule, draw = self.prior.rule, padded(assignment.parameters, corpus)
        cells = np.bincount(
            corpus.rows * self.truncation + topics, minlength=len(corpus.lengths) * self.truncation
        ).reshape(-1, self.truncation)
        totals = rule.totals(cells, cells > 0).sum(0) + draw.mass / self.truncation
        return State(draw, corpus.per_token(topics), rule.mean_weight(totals, draw.rate))

    def _word_counts(self, state: State, layout: Layout) -> Array:
        return layout.tally(layout.tokens.words, state.topics, (self.shapes.words, self.truncation))

    def _tallies(self, seed: Array, state: State, counts: Array, layout: Layout) -> Tallies:
        """Seat the tokens of each cell in turn, with one coin for each."""
        size, flat = len(layout.rows), counts.ravel()
        places = jnp.arange(size, dtype=jnp.int32)
        cells = jnp.repeat(jnp.arange(len(flat), dtype=jnp.int32), flat, total_repeat_length=size)
        earlier = places - (jnp.cumsum(flat) - flat)[cells]
        rows, topics = jnp.divmod(cells, self.truncation)
        alpha = self.prior.rule.pseudocount(state.draw.exposure[rows], state.weights[topics])
        opened = streams.uniform(seed, (size,)) * (alpha + earlier) <= alpha
        cells = jnp.where(opened & layout.real, cells, len(flat))
        tables = jnp.zeros_like(flat).at[cells].add(1, mode="drop").reshape(counts.shape)
        return Tallies.of(self.prior.rule.totals(counts, tables).sum(0), tables.sum(1), layout)

    def step(
        self, key: Array, state: State, layout: Layout, priors: PriorArrays
    ) -> tuple[State, Parameters]:
        seeds, rule = streams.seeds(key, 6), self.prior.rule
        shape = len(state.draw.exposure), self.truncation
        row_counts = layout.tally(layout.rows, state.topics, shape)
        word_counts = self._word_counts(state, layout)
        tallies = self._tallies(seeds[0], state, row_counts, layout)
        draw = self._updated(seeds[1], state.draw, tallies, priors)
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

    def snapshot(self, state: State, layout: Layout) -> Snapshot:
        counts = self._word_counts(state, layout)
        sizes = counts.sum(0)
        weights, spare = jnp.where(sizes > 0, state.weights, 0), state.weights.sum(where=sizes == 0)
        return Snapshot(state.draw, state.topics, counts, sizes, weights, spare)

    def assignment(self, state: State, corpus: Corpus) -> Assignment:
        return Assignment(state.topics[: len(corpus.words)], None, unpadded(state.draw, corpus))
