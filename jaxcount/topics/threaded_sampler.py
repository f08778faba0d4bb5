"""The blocked sampler on a CPU, where one chain divides its rows among threads.

It samples the same finite model as `topics.blocked_sampler`, but keeps counts in place of tokens.
So its memory follows the non-zeros, and a deep count costs no more than a draw for each atom.
"""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from jaxcount.counts.padding import pad, round_up
from jaxcount.mcmc.runner import next_seeds
from jaxcount.numerics import splitmix
from jaxcount.numerics.loops.constants import FLOOR
from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.runtime.threads import Team, num_cores
from jaxcount.runtime.vectors import WIDTH, aligned_zeros
from jaxcount.storage.checkpoints import named_arrays
from jaxcount.topics.assignments import (
    ATOMS_PER_TOPIC,
    NEARLY_FULL,
    Tally,
    TopicChain,
    TraceRow,
    ample_topics,
)
from jaxcount.topics.averages import with_slots
from jaxcount.topics.corpus import Corpus, check_capacity, runs_of
from jaxcount.topics.count_averages import CountAverages
from jaxcount.topics.fitted_topics import Topics
from jaxcount.topics.grouped_rules import GroupedRule
from jaxcount.topics.loops import count_sweep
from jaxcount.topics.loops.topic_parameters import (
    SlotTotals,
    WordTotals,
    draw_weights,
    update_parameters,
    update_smoothing,
)
from jaxcount.topics.topic_prior import TopicParameters

# The words' tasks fix their random numbers, so the size of one must never depend on the machine.
_CELLS_PER_TASK = 2**14
_TOKENS_PER_TASK = 2**16

_LONGEST_HISTOGRAM = 1024
"""`WordTotals` takes each count above this as one rising factorial."""


@dataclass(frozen=True)
class ThreadedSampler:
    """The settings of the blocked sampler on a CPU, from which it makes chains.

    With a ``truncation`` of None, a chain keeps to as many atoms as its start has topics.
    """

    rule: GroupedRule
    infers_smoothing: bool
    truncation: int | None
    most_topics: float = np.inf
    mesh = None  # Only the JAX form can use one.

    def initial_topics(self, corpus: Corpus) -> int:
        """A chain starts with every atom in use, since an unused one is seldom taken up."""
        return self.truncation or ample_topics(corpus)

    def chains(
        self,
        corpus: Corpus,
        starts: list[Tally],
        seeds: list[np.uint64],
        heldout: sparse.csr_array | None,
    ) -> list[TopicChain]:
        threads_per_chain = -(-num_cores() // len(starts))
        return [
            ThreadedChain(self, corpus, start, seed, heldout, threads_per_chain)
            for start, seed in zip(starts, seeds, strict=True)
        ]


class ThreadedChain(TopicChain):
    """One chain. Its state is a `Tally`, whose counts are padded to whole vectors."""

    def __init__(
        self,
        sampler: ThreadedSampler,
        corpus: Corpus,
        start: Tally,
        seed: np.uint64,
        heldout: sparse.csr_array | None,
        most_threads: int,
    ) -> None:
        self.sampler = sampler
        self.rule = sampler.rule
        self.corpus = corpus
        self.heldout = heldout
        self.seed = seed
        self.most_threads = most_threads
        self._start_from(start, max(start.num_atoms, sampler.truncation or 0))
        self.forget_draws()

    def _start_from(self, start: Tally, num_atoms: int) -> None:
        """Take a copy of a state, with any further atoms unused, and divide the work."""
        corpus = self.corpus
        check_capacity(num_atoms, corpus.cells_per_topic, "Lower the truncation, or n_topics.")
        width = round_up(num_atoms, WIDTH)
        self.num_atoms = num_atoms
        self.width = width
        self.row_counts = with_slots(start.row_counts, width)
        self.word_counts = with_slots(start.word_counts, width)
        self.atom_tables = pad(start.topic_tables.astype(float), num_atoms)
        self.row_tables = start.row_tables.astype(float)
        mass, c, exposure, smoothing = start.parameters
        self.parameters = TopicParameters(
            float(mass), float(c), np.array(exposure, float), float(smoothing)
        )

        # An entry costs about two tokens more than its own, and a row a few for each atom.
        most_by_tokens = count_sweep.TOKENS_PER_BINOMIAL * num_atoms
        row_sizes = np.diff(corpus.matrix.indptr)
        work = np.minimum(corpus.lengths, most_by_tokens * row_sizes) + 2 * (row_sizes + width)
        self.row_tasks = runs_of(work, _TOKENS_PER_TASK)
        self.word_tasks = runs_of(np.full(corpus.num_words, width), _CELLS_PER_TASK)

        # Each thread counts words in an array of its own, so a thread must save more than it adds.
        self.team = Team(min(self.most_threads, 1 + 4 * int(work.sum()) // self.word_counts.size))
        num_members = min(self.team.size, len(self.row_tasks))
        # Narrow integers keep more of that array in the processor's cache.
        dtype = np.int32 if corpus.largest_word_count < 2**31 else np.int64
        self.word_parts = np.zeros((num_members, *self.word_counts.shape), dtype)
        self.by_word = aligned_zeros(self.word_counts.shape, np.float32)
        self.scratches = [count_sweep.Scratch.of(num_atoms, width) for _ in range(num_members)]
        self.atom_by_rank = count_sweep.atom_by_rank(num_atoms, width)

    # One sweep.

    def _totals(self) -> np.ndarray:
        sizes = self.row_counts.sum(0)[: self.num_atoms].astype(float)
        return self.rule.totals(sizes, self.atom_tables)

    def _word_totals(self) -> WordTotals:
        cells = self.word_counts[self.word_counts > 0]
        num_cells = np.bincount(np.minimum(cells, _LONGEST_HISTOGRAM))
        return WordTotals(
            num_above=num_cells[:0:-1].cumsum(dtype=float)[::-1].copy(),
            sizes=self.row_counts.sum(0).astype(float),
            num_words=float(self.corpus.num_words),
            excesses=cells[cells > _LONGEST_HISTOGRAM] - float(_LONGEST_HISTOGRAM),
        )

    def _draw_parameters(self, seed: np.uint64, priors: PriorArrays) -> np.ndarray:
        """Move the parameters with the weights, φ and θ integrated out, and then draw weights."""
        prior_seed, smoothing_seed, weight_seed = splitmix.branch(seed, np.arange(3))
        formulas = self.rule.process.formulas
        mass, c, exposure, smoothing = self.parameters
        totals = self._totals()
        tallies = SlotTotals(totals, self.row_tables, self.corpus.lengths, is_finite=True)
        scalars = np.array([exposure.sum(), c, mass])
        hyperpriors = np.array([priors.row, priors.concentration, priors.mass])
        directions = np.array(self.rule.directions)
        work = np.empty((2, len(exposure)))
        update_parameters(
            formulas, prior_seed, tallies, hyperpriors, directions, scalars, exposure, work
        )
        total_exposure, c, mass = scalars.tolist()
        if self.sampler.infers_smoothing:
            smoothing = update_smoothing(smoothing_seed, self._word_totals(), smoothing)
        self.parameters = TopicParameters(mass, c, exposure, smoothing)

        weights = np.empty(self.num_atoms)
        shapes = totals + mass / self.num_atoms
        draw_weights(formulas, weight_seed, shapes, c + total_exposure, weights)
        return weights

    def _draw_words(self, seed: np.uint64) -> np.ndarray:
        """Fill ``by_word`` with gamma draws, and return each atom's sum, which makes them φ."""
        tasks = self.word_tasks
        seeds = splitmix.branch(seed, np.arange(len(tasks)))
        width = self.width
        smoothing = self.parameters.smoothing
        work = np.empty((self.team.size, 2, max(map(len, tasks)) * self.num_atoms))
        by_task = np.empty((len(tasks), width))

        def draw_logs(index: int, member: int) -> None:
            words = slice(tasks[index].start, tasks[index].stop)
            count_sweep.draw_word_logs(
                seeds[index],
                self.word_counts[words],
                smoothing,
                self.num_atoms,
                work[member],
                self.by_word[words],
                by_task[index],
            )

        def exponentiate(index: int, _: int) -> None:
            words = slice(tasks[index].start, tasks[index].stop)
            count_sweep.exponentiate_words(self.by_word[words], peaks, by_task[index])

        # A small η gives draws that would underflow, unless the largest is divided out first.
        self.team.run(draw_logs, range(len(tasks)))
        peaks = by_task.max(0)
        peaks[self.num_atoms :] = 0
        self.team.run(exponentiate, range(len(tasks)))
        return by_task.sum(0)[: self.num_atoms]

    def _draw_rows(self, seed: np.uint64, weights: np.ndarray, word_sums: np.ndarray) -> None:
        width = self.width
        weights = np.maximum(weights, FLOOR)
        rule = count_sweep.RowRule(
            num_atoms=self.num_atoms,
            by_word=self.by_word,
            log_scales=np.log(self.rule.scale(weights) / word_sums),
            row_scales=self.rule.row_scales(self.parameters.exposure),
            atom_scales=self.rule.pseudocount(np.ones(self.num_atoms), weights),
            atom_by_rank=self.atom_by_rank,
        )
        atom_tables = np.zeros((len(self.word_parts), width))

        def sweep_rows(rows: range, member: int) -> None:
            draws = count_sweep.RowDraws(
                self.row_counts, self.row_tables, atom_tables[member], self.word_parts[member]
            )
            scratch = self.scratches[member]
            lines = self.corpus.lines
            count_sweep.sweep_rows(seed, lines, rows.start, rows.stop, rule, draws, scratch)

        def collect(words: range, _: int) -> None:
            count_sweep.collect_words(self.word_parts, words.start, words.stop, self.word_counts)

        self.team.run(sweep_rows, self.row_tasks)
        self.team.run(collect, self.word_tasks)
        self.atom_tables = atom_tables.sum(0)[: self.num_atoms]

    def sweep(self, priors: PriorArrays, num_sweeps: int, *, kept: bool) -> TraceRow:
        seeds, self.seed = next_seeds(self.seed, num_sweeps)
        for parameter_seed, word_seed, row_seed in splitmix.branch(seeds[:, None], np.arange(3)):
            weights = self._draw_parameters(parameter_seed, priors)
            self._draw_rows(row_seed, weights, self._draw_words(word_seed))
        if kept:
            self.averages.add(self._tally(), self._totals())
        mass, c, _, smoothing = self.parameters
        words = self._word_totals()
        num_topics = np.count_nonzero(words.sizes)
        return TraceRow(num_topics, mass, c, smoothing, words.log_likelihood(smoothing))

    # Between sweeps.

    def grow_if_crowded(self, *, may_split: bool) -> None:
        sampler = self.sampler
        num_topics = int(self.row_counts.any(0).sum())
        if sampler.truncation is None or num_topics < NEARLY_FULL * self.num_atoms:
            return
        state = self._tally()
        ample = int(min(ample_topics(self.corpus), sampler.most_topics))
        if may_split and ample > self.num_atoms:
            # Topics that were merged for lack of atoms would seldom move into empty ones.
            rng = np.random.default_rng(int(splitmix.branch(np.uint64(self.seed), 1)))
            state = state.split(ample, rng)
            num_topics = ample
        num_atoms = int(min(np.ceil(ATOMS_PER_TOPIC * num_topics), sampler.most_topics))
        if num_atoms > self.num_atoms:
            self._start_from(state, num_atoms)

    def forget_draws(self) -> None:
        self.averages = CountAverages(self.rule, self.corpus, self.heldout)

    def _tally(self) -> Tally:
        """The present state, whose arrays the next sweep overwrites."""
        return Tally(
            row_counts=self.row_counts[:, : self.num_atoms],
            word_counts=self.word_counts[:, : self.num_atoms],
            parameters=self.parameters,
            topic_tables=self.atom_tables,
            row_tables=self.row_tables,
        )

    def assignment(self) -> Tally:
        return deepcopy(self._tally())

    def topics(self) -> Topics:
        return self.averages.topics()

    def heldout_probabilities(self) -> np.ndarray:
        return self.averages.mean_probabilities()

    def dump(self) -> dict[str, Any]:
        state = named_arrays(self._tally()) | {"seed": self.seed}
        return {"state": state, "averages": self.averages.dump()}

    def restore(self, dumped: dict[str, Any]) -> None:
        state = Tally.from_named(dumped["state"])
        self._start_from(state, state.num_atoms)
        self.seed = np.uint64(dumped["state"]["seed"])
        self.averages.restore(dumped["averages"], state)
