"""The fully collapsed sampler, which has no truncation."""

from dataclasses import dataclass
from math import isqrt
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxcount.counts.padding import pad, round_up
from jaxcount.inference.hyperpriors import PriorArrays
from jaxcount.numerics import streams
from jaxcount.partitions.seating import LANES, Odds, Seating
from jaxcount.partitions.sweep import sweep
from jaxcount.topics.corpus import MAX_CELLS, Corpus, Layout, check_room
from jaxcount.topics.parameters import Parameters, Tallies
from jaxcount.topics.sampler import Assignment, Snapshot, TopicSampler, padded, unpadded

_LEAST_ROOM, _MOST_INITIAL_TOPICS = 256, 1024
_ADVICE = "A larger smoothing gives fewer topics."


class State(NamedTuple):
    draw: Parameters
    seating: Seating


def _capacity(needed: int) -> int:
    """A power of two, and the block that must stay empty. That also spreads rows over the cache."""
    return max(_LEAST_ROOM, 1 << int(needed - 1).bit_length()) + LANES


@dataclass(frozen=True)
class Collapsed(TopicSampler):
    """The draws do not depend on the capacity, so steps that run out of it are made again."""

    sequential = True

    def initial_topics(self, corpus: Corpus) -> int:
        """Topics die far more easily than they are born, so a chain starts with too many."""
        limits = isqrt(len(corpus.words)), _MOST_INITIAL_TOPICS, MAX_CELLS // (4 * corpus.size)
        return max(min(limits), 1)

    def start(self, assignment: Assignment, corpus: Corpus) -> State:
        topics = assignment.topics
        capacity, advice = _capacity(topics.max() + 1), f"{_ADVICE} So may fewer initial_topics."
        check_room(int(topics.max()) + 1, corpus.size, advice)
        check_room(capacity, len(corpus.columns), advice)
        tables = corpus.first_in_cell(topics) if assignment.tables is None else assignment.tables
        founders = np.unique(corpus.rows * np.int64(2**32) + tables, return_index=True)[1]
        # Reading a word's counts is the largest cost of a sweep, so they are kept small.
        dtype = np.int16 if self.shapes.commonest < 2**15 else np.int32
        seating = Seating(
            topics=corpus.per_token(topics),
            tables=corpus.per_token(tables),
            word_counts=pad(corpus.by_word(topics, capacity).astype(dtype), self.shapes.words),
            topic_sizes=np.bincount(topics, minlength=capacity).astype(np.int32),
            topic_tables=np.bincount(topics[founders], minlength=capacity).astype(np.int32),
            row_tables=corpus.per_row(
                np.bincount(corpus.rows[founders], minlength=len(corpus.lengths)).astype(np.int32)
            ),
            full=np.False_,
        )
        return State(padded(assignment.parameters, corpus), seating)

    def step(
        self, key: Array, state: State, layout: Layout, priors: PriorArrays
    ) -> tuple[State, Parameters]:
        prior_seed, smoothing_seed, token_seed = streams.seeds(key, 3)
        rule, (draw, seating) = self.prior.rule, state
        totals = rule.totals(seating.topic_sizes, seating.topic_tables)
        tallies = Tallies.of(totals, seating.row_tables, layout)
        draw = self._updated(prior_seed, draw, tallies, priors)
        draw = self._smoothed(smoothing_seed, draw, seating.topics, seating.word_counts, layout)

        def uniforms(token: Array, which: int) -> Array:
            return streams.uniform_at(token_seed, 2 * token + which)

        odds = Odds(draw.mass, draw.rate, draw.exposure, draw.smoothing, layout.num_words)
        seating = sweep(rule, self.shapes.longest, uniforms, layout.tokens, seating, odds)
        return State(draw, seating), draw

    def snapshot(self, state: State, layout: Layout) -> Snapshot:
        rule, (draw, seating) = self.prior.rule, state
        sizes = seating.topic_sizes
        weights = rule.mean_weight(rule.totals(sizes, seating.topic_tables), draw.rate)
        spare = draw.mass / draw.rate
        return Snapshot(draw, seating.topics, seating.word_counts, sizes, weights, spare)

    def assignment(self, state: State, corpus: Corpus) -> Assignment:
        (draw, seating), size = state, len(corpus.words)
        return Assignment(seating.topics[:size], seating.tables[:size], unpadded(draw, corpus))

    def enlarged(self, before: State, after: State, corpus: Corpus) -> State | None:
        if not after.seating.full:
            return None
        seating = jax.device_get(before.seating)
        capacity = _capacity(len(seating.topic_sizes))
        check_room(capacity, len(corpus.columns), _ADVICE)
        wider: dict[str, Any] = {
            name: np.ascontiguousarray(pad(getattr(seating, name).T, capacity).T)
            for name in ("word_counts", "topic_sizes", "topic_tables")
        }
        return before._replace(seating=seating._replace(**wider))

    def tidied(self, state: State, corpus: Corpus) -> State:
        sizes = np.asarray(state.seating.topic_sizes)
        occupied = np.flatnonzero(sizes)
        if occupied[-1] < round_up(len(occupied) + LANES // 4, LANES):
            return state
        order, seating = np.argsort(-sizes, kind="stable"), jax.device_get(state.seating)
        seating = seating._replace(
            topics=np.argsort(order).astype(np.int32)[seating.topics],
            word_counts=seating.word_counts.take(order, 1),
            topic_sizes=sizes[order],
            topic_tables=seating.topic_tables[order],
        )
        return state._replace(seating=seating)
