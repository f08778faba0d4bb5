"""The collapsed sampler, which has no truncation. It runs on the host, as compiled loops."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from jaxcount.mcmc.runner import next_seeds
from jaxcount.numerics import splitmix
from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.runtime.threads import raise_if_stopped, stop_flag
from jaxcount.storage.checkpoints import named_arrays
from jaxcount.topics.assignments import Assignment, TopicChain, TraceRow, ample_topics
from jaxcount.topics.averages import FEWER_TOPICS, HostAverages
from jaxcount.topics.corpus import Corpus, check_capacity
from jaxcount.topics.fitted_topics import Topics
from jaxcount.topics.grouped_rules import GroupedRule
from jaxcount.topics.loops import tokens as token_loops
from jaxcount.topics.loops.topic_parameters import (
    SlotTotals,
    WordTotals,
    update_parameters,
    update_smoothing,
)
from jaxcount.topics.loops.topic_sums import count_cells
from jaxcount.topics.topic_prior import TopicParameters


@dataclass(frozen=True)
class CollapsedSampler:
    """The settings of the collapsed sampler, from which it makes chains."""

    rule: GroupedRule
    infers_smoothing: bool
    most_topics: float = np.inf
    mesh = None  # Only the blocked sampler can use one.

    def initial_topics(self, corpus: Corpus) -> int:
        return ample_topics(corpus)

    def chains(
        self,
        corpus: Corpus,
        starts: list[Assignment],
        seeds: list[np.uint64],
        heldout: sparse.csr_array | None,
    ) -> list[TopicChain]:
        return [
            _CollapsedChain(self, corpus, start, seed, heldout)
            for start, seed in zip(starts, seeds, strict=True)
        ]


class _CollapsedChain(TopicChain):
    def __init__(
        self,
        sampler: CollapsedSampler,
        corpus: Corpus,
        start: Assignment,
        seed: np.uint64,
        heldout: sparse.csr_array | None,
    ) -> None:
        advice = f"{FEWER_TOPICS} So may fewer initial_topics."
        check_capacity(int(start.topics.max()) + 1, corpus.cells_per_topic, advice)
        self.sampler = sampler
        self.rule = sampler.rule
        self.corpus = corpus
        self.heldout = heldout
        self.seed = seed
        self.counts, self.scratch = token_loops.allocate(corpus.tokens)
        self.forget_draws()
        self._start_from(start)

    @property
    def _num_slots(self) -> int:
        return self.counts.num_slots[0]

    def _start_from(self, start: Assignment) -> None:
        """Set the counts and parameters from an assignment of tokens to topics."""
        counts = self.counts
        counts.topic_tables[: self._num_slots] = 0
        counts.topics[:] = start.topics[self.corpus.word_order]
        token_loops.recount(self.corpus.tokens, counts)

        topic_tables = start.topic_tables
        row_tables = start.row_tables
        if topic_tables is None:
            # The tables are not known, so each of a row's topics gets one.
            topic_tables = np.bincount(counts.cell_topics[counts.cell_counts > 0])
            row_tables = counts.num_cells
        counts.topic_tables[: self._num_slots] = topic_tables[: self._num_slots]
        counts.row_tables[:] = row_tables

        mass, c, exposure, smoothing = start.parameters
        self.parameters = TopicParameters(
            float(mass), float(c), np.array(exposure, float), float(smoothing)
        )

    def _topic_totals(self) -> np.ndarray:
        return self.rule.totals(self.counts.sizes, self.counts.topic_tables)[: self._num_slots]

    def _word_totals(self) -> WordTotals:
        corpus = self.corpus
        counts = self.counts
        num_above = np.zeros(corpus.largest_word_count)
        count_cells(corpus.tokens.word_indptr, counts.topics, self.scratch.word_counts, num_above)
        return WordTotals(
            num_above=num_above[: np.count_nonzero(num_above)],
            sizes=counts.sizes[: self._num_slots],
            num_words=float(corpus.num_words),
        )

    def _renumber(self) -> None:
        """Number the topics from the largest down, which shortens the sweep's searches."""
        counts = self.counts
        largest_first = np.argsort(-counts.sizes[: self._num_slots], kind="stable")
        new_numbers = np.argsort(largest_first).astype(np.uint32)
        counts.topics[:] = new_numbers.take(counts.topics)
        counts.topic_tables[: self._num_slots] = counts.topic_tables[largest_first]

    def sweep(self, priors: PriorArrays, num_sweeps: int, *, kept: bool) -> TraceRow:
        # The means follow each topic by its slot, so only the warm-up may renumber them.
        if not kept:
            self._renumber()
        # The order of a row's cells affects the draws, and a checkpoint does not keep it.
        token_loops.recount(self.corpus.tokens, self.counts)
        seeds, self.seed = next_seeds(self.seed, num_sweeps)
        self._run_sweeps(seeds, priors)
        if kept:
            self.averages.add(self.counts, self._topic_totals(), self.parameters)
        return self._trace_row()

    def _run_sweeps(self, seeds: np.ndarray, priors: PriorArrays) -> None:
        """Make one sweep for each seed. The loops change the counts and exposures in place."""
        corpus = self.corpus
        counts = self.counts
        formulas = self.rule.process.formulas
        directions = np.array(self.rule.directions)
        work = np.empty((2, corpus.num_rows))
        stop = stop_flag()
        mass, c, exposure, smoothing = self.parameters

        for prior_seed, smoothing_seed, token_seed in splitmix.branch(seeds[:, None], np.arange(3)):
            tallies = SlotTotals(self._topic_totals(), counts.row_tables, corpus.lengths)
            scalars = np.array([exposure.sum(), c, mass])
            hyperpriors = np.array([priors.row, priors.concentration, priors.mass])
            update_parameters(
                formulas, prior_seed, tallies, hyperpriors, directions, scalars, exposure, work
            )
            total_exposure, c, mass = scalars.tolist()

            if self.sampler.infers_smoothing:
                smoothing = update_smoothing(smoothing_seed, self._word_totals(), smoothing)

            token_rule = token_loops.TokenRule(
                draws_weights=self.rule.needs_tables,
                mass=mass,
                rate=c + total_exposure,
                row_scales=self.rule.row_scales(exposure),
                smoothing=smoothing,
                num_words=float(corpus.num_words),
                most_topics=float(self.sampler.most_topics),
            )
            token_loops.sweep(token_seed, corpus.tokens, token_rule, counts, self.scratch, stop)
            raise_if_stopped()
        self.parameters = TopicParameters(mass, c, exposure, smoothing)

    def _trace_row(self) -> TraceRow:
        mass, c, _, smoothing = self.parameters
        words = self._word_totals()
        check_capacity(len(words.sizes), self.corpus.num_words, FEWER_TOPICS)
        num_topics = np.count_nonzero(words.sizes)
        return TraceRow(num_topics, mass, c, smoothing, words.log_likelihood(smoothing))

    def forget_draws(self) -> None:
        self.averages = HostAverages(self.rule, self.corpus, self.heldout)

    def assignment(self) -> Assignment:
        counts = self.counts
        return Assignment(
            topics=self.corpus.in_row_order(counts.topics).astype(np.int32),
            parameters=self.parameters._replace(exposure=self.parameters.exposure.copy()),
            topic_tables=counts.topic_tables[: self._num_slots].astype(np.int32),
            row_tables=counts.row_tables.astype(np.int32),
        )

    def topics(self) -> Topics:
        return self.averages.topics()

    def heldout_probabilities(self) -> np.ndarray:
        return self.averages.mean_probabilities()

    def dump(self) -> dict[str, Any]:
        state = named_arrays(self.assignment()) | {"seed": self.seed}
        return {"state": state, "averages": self.averages.dump()}

    def restore(self, dumped: dict[str, Any]) -> None:
        # In a checkpoint of format 1 the arrays are padded.
        state = dumped["state"]
        num_rows = self.corpus.num_rows
        parameters = TopicParameters(
            state["mass"], state["concentration"], state["exposure"][:num_rows], state["smoothing"]
        )
        assignment = Assignment(
            topics=state["topics"][: self.corpus.num_tokens],
            parameters=parameters,
            topic_tables=state["topic_tables"],
            row_tables=state["row_tables"][:num_rows],
        )
        self._start_from(assignment)
        self.seed = np.uint64(state["seed"])
        self.averages.restore(dumped["averages"], self.counts.topics)
