"""The collapsed sampler, which has no truncation. It runs on the host, as compiled loops."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from jaxcount.mcmc.runner import next_seeds
from jaxcount.numerics import splitmix
from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.runtime.threads import raise_if_stopped, stop_flag
from jaxcount.storage.checkpoints import named_arrays
from jaxcount.topics.assignments import Assignment, TopicChain, TraceRow, ample_topics
from jaxcount.topics.averages import HostAverages
from jaxcount.topics.corpus import Corpus, check_room
from jaxcount.topics.fitted_topics import Topics
from jaxcount.topics.grouped_rules import GroupedRule
from jaxcount.topics.loops import tokens as token_loops
from jaxcount.topics.loops.topic_parameters import (
    SlotTotals,
    Words,
    update_parameters,
    update_smoothing,
)
from jaxcount.topics.loops.topic_sums import count_cells
from jaxcount.topics.topic_prior import TopicParameters

_ADVICE = "A larger smoothing gives fewer topics."


@dataclass(frozen=True)
class CollapsedSampler:
    rule: GroupedRule
    infers_smoothing: bool
    most_topics: float = np.inf
    mesh = None

    def initial_topics(self, corpus: Corpus) -> int:
        return ample_topics(corpus)

    def chains(
        self, corpus: Corpus, starts: list[Assignment], seeds: Any, heldout: sparse.csr_array | None
    ) -> list[TopicChain]:
        pairs = zip(starts, seeds, strict=True)
        return [CollapsedChain(self, corpus, start, seed, heldout) for start, seed in pairs]


class CollapsedChain(TopicChain):
    def __init__(
        self,
        sampler: CollapsedSampler,
        corpus: Corpus,
        start: Assignment,
        seed: np.uint64,
        heldout: sparse.csr_array | None,
    ) -> None:
        self.sampler = sampler
        self.rule = sampler.rule
        self.corpus = corpus
        self.seed = seed
        advice = f"{_ADVICE} So may fewer initial_topics."
        check_room(int(start.topics.max()) + 1, corpus.size, advice)
        self.counts, self.work = token_loops.allocate(corpus.tokens)
        self.averages = HostAverages(self.rule, corpus, heldout)
        self._start_from(start)

    def _start_from(self, start: Assignment) -> None:
        """Set the counts and parameters from an assignment of tokens to topics.

        If the tables are not known, each of a row's topics gets one.
        """
        counts = self.counts
        corpus = self.corpus
        counts.topic_tables[: counts.num_slots[0]] = 0
        counts.topics[:] = start.topics[corpus.word_order]
        token_loops.recount(corpus.tokens, counts)
        topic_tables = start.topic_tables
        row_tables = start.row_tables
        if topic_tables is None:
            topic_tables = np.bincount(counts.cell_topics[counts.cell_counts > 0])
            row_tables = counts.num_cells
        size = counts.num_slots[0]
        counts.topic_tables[:size] = topic_tables[:size]
        counts.row_tables[:] = row_tables
        mass, c, exposure, smoothing = start.parameters
        self.parameters = TopicParameters(
            float(mass), float(c), np.array(exposure, float), float(smoothing)
        )

    @property
    def _totals(self) -> np.ndarray:
        counts = self.counts
        return self.rule.totals(counts.sizes, counts.topic_tables)[: counts.num_slots[0]]

    def _words(self) -> Words:
        corpus = self.corpus
        counts = self.counts
        beyond = np.zeros(self.corpus.most_common)
        count_cells(corpus.tokens.word_edges, counts.topics, self.work.word_counts, beyond)
        sizes = counts.sizes[: counts.num_slots[0]]
        return Words(beyond[: np.count_nonzero(beyond)], sizes, float(corpus.num_words))

    def _renumber(self) -> None:
        """Number the topics from the largest down, which shortens the sweep's searches."""
        counts = self.counts
        size = self.counts.num_slots[0]
        order = np.argsort(-counts.sizes[:size], kind="stable")
        counts.topics[:] = np.argsort(order).astype(np.uint32).take(counts.topics)
        counts.topic_tables[:size] = counts.topic_tables[order]

    def sweep(self, priors: PriorArrays, num_sweeps: int, *, kept: bool) -> TraceRow:
        corpus = self.corpus
        counts = self.counts
        stop = stop_flag()
        if not kept:
            self._renumber()
        # The order of a row's cells affects the draws, and a checkpoint does not keep it.
        token_loops.recount(corpus.tokens, counts)
        seeds, self.seed = next_seeds(self.seed, num_sweeps)
        formulas = self.rule.process.formulas
        directions = np.array(self.rule.directions)
        num_words = float(corpus.num_words)
        work = np.empty((2, len(corpus.lengths)))
        mass, c, exposure, smoothing = self.parameters
        for prior_seed, smoothing_seed, token_seed in splitmix.branch(seeds[:, None], np.arange(3)):
            tallies = SlotTotals(self._totals, counts.row_tables, corpus.lengths)
            values = np.array([exposure.sum(), c, mass])
            pairs = np.array([priors.row, priors.concentration, priors.mass])
            update_parameters(
                formulas, prior_seed, tallies, pairs, directions, values, exposure, work
            )
            summed, c, mass = values.tolist()
            if self.sampler.infers_smoothing:
                smoothing = update_smoothing(smoothing_seed, self._words(), smoothing)
            scales = self.rule.row_scales(exposure)
            words = smoothing, num_words, float(self.sampler.most_topics)
            rule = token_loops.TokenRule(self.rule.needs_tables, mass, c + summed, scales, *words)
            token_loops.sweep(token_seed, corpus.tokens, rule, counts, self.work, stop)
            raise_if_stopped()
        self.parameters = TopicParameters(mass, c, exposure, smoothing)
        if kept:
            self.averages.add(counts, self._totals, self.parameters)
        beyond, sizes, _ = self._words()
        check_room(len(sizes), len(corpus.columns), _ADVICE)
        value = beyond @ np.log(smoothing + np.arange(len(beyond)))
        value -= (gammaln(num_words * smoothing + sizes) - gammaln(num_words * smoothing)).sum()
        return TraceRow(np.count_nonzero(sizes), mass, c, smoothing, value)

    def forget_draws(self) -> None:
        self.averages = HostAverages(self.rule, self.corpus, self.averages.heldout)

    def assignment(self) -> Assignment:
        counts = self.counts
        tables = counts.topic_tables[: counts.num_slots[0]], counts.row_tables
        parameters = self.parameters._replace(exposure=self.parameters.exposure.copy())
        topics = self.corpus.in_row_order(counts.topics).astype(np.int32)
        return Assignment(topics, parameters, *(x.astype(np.int32) for x in tables))

    def topics(self) -> Topics:
        return self.averages.topics()

    def heldout_probabilities(self) -> np.ndarray:
        return self.averages.mean_probabilities()

    def dump(self) -> dict[str, Any]:
        state = named_arrays(self.assignment()) | {"seed": self.seed}
        return {"state": state, "averages": self.averages.dump()}

    def restore(self, dumped: dict[str, Any]) -> None:
        state = dumped["state"]
        corpus = self.corpus
        rows = slice(len(corpus.lengths))
        topics = state["topics"][: len(corpus.words)]
        parameters = TopicParameters(
            state["mass"], state["concentration"], state["exposure"][rows], state["smoothing"]
        )
        self._start_from(
            Assignment(topics, parameters, state["topic_tables"], state["row_tables"][rows])
        )
        self.seed = np.uint64(state["seed"])
        self.averages.restore(dumped["averages"], self.counts.topics)
