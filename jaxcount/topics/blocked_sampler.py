"""The blocked sampler, which draws all tokens at once among a finite number of atoms.

That number is fixed within a compiled program, and grows between calls if it is nearly used up.

On a mesh, each device holds a run of the documents' tokens. A collective sums their counts, and the
devices divide the gamma draws among them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import softmax
from jax.sharding import Mesh
from scipy import sparse

from jaxcount.counts.padding import pad, round_up
from jaxcount.mcmc.jax_chains import ChainBatching, SeededState, advance_shared_chain
from jaxcount.numerics import splitmix
from jaxcount.numerics.elementary import log
from jaxcount.numerics.special import log_rising
from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.runtime.devices import (
    AXIS,
    SPLIT,
    WHOLE,
    chunk_length,
    distributed,
    on_accelerator,
    own_lines,
)
from jaxcount.runtime.forks import refuse_if_forked
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.threads import raise_if_stopped
from jaxcount.storage.checkpoints import named_arrays, refilled
from jaxcount.topics.assignments import (
    Assignment,
    TopicChain,
    TraceRow,
    ample_topics,
    split_topics,
)
from jaxcount.topics.corpus import Corpus, PaddedCorpus, Shapes, check_room, per_row, per_token
from jaxcount.topics.device_averages import DeviceAverages, Snapshot
from jaxcount.topics.fitted_topics import Topics
from jaxcount.topics.grouped_rules import GroupedRule, TopicTotals
from jaxcount.topics.topic_prior import TopicParameters, update_prior, update_smoothing


class BlockedState(NamedTuple):
    draw: TopicParameters
    topics: Array  # (tokens,)
    weights: Array  # (atoms,)


Advancer = Callable[[SeededState, PriorArrays, np.ndarray], SeededState]

_CHAIN_SPECS = SeededState(WHOLE, BlockedState(WHOLE, SPLIT, WHOLE))  # type: ignore[arg-type]
_LAYOUT_SPECS = PaddedCorpus._make([SPLIT, SPLIT, WHOLE, WHOLE, WHOLE, WHOLE])
_LEAST_SHARE = 256  # so that a device's tokens divide into chunks
# A call cannot be interrupted, so on a CPU it weighs at most this many pairs of token and atom.
_WORK_PER_CALL = 2**28
_NEARLY_FULL = 0.9
_ATOMS_PER_TOPIC = 1.5


def _pick(weights: Array, u: Array) -> Array:
    """Draw an index for each row of weights. Rounding cannot choose a weight of zero."""
    *ends, total = accumulate(weights[:, i] for i in range(weights.shape[1]))
    point = jnp.minimum(u, 1 - 2**-23) * total
    return sum((jnp.int32(end <= point) for end in ends), jnp.zeros(len(u), jnp.int32))


@jax.jit
def draw_tokens(seed: Array, by_row: Array, by_word: Array, layout: PaddedCorpus) -> Array:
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
        u, v = splitmix.uniform(splitmix.branch(seed, index), (2, size)).astype(jnp.float32)
        sums = sum(by_row[rows, i] * by_word[words, i] for i in range(by_row.shape[1]))
        column = _pick(lax.optimization_barrier(sums), u)
        line = _pick(row_columns[rows, column] * word_columns[words, column], v)
        return jnp.minimum(line * width + column, num_topics - 1)

    rows = layout.rows.reshape(-1, size)
    words = layout.words.reshape(-1, size)
    return lax.map(chunk, (jnp.arange(len(rows)), rows, words)).ravel()


@dataclass(frozen=True)
class BlockedSampler:
    rule: GroupedRule
    shapes: Shapes
    infers_smoothing: bool
    truncation: int
    mesh: Mesh | None = None
    most_topics: float = field(default=np.inf, compare=False)  # no compiled program depends on it

    def with_room_for(self, num_topics: int, corpus: Corpus) -> "BlockedSampler":
        """This sampler with enough atoms to leave many spare, within the bound on topics."""
        truncation = int(min(np.ceil(_ATOMS_PER_TOPIC * num_topics), self.most_topics))
        check_room(truncation, corpus.size, "Give n_topics, or a larger smoothing.")
        return replace(self, truncation=truncation)

    def initial_topics(self, corpus: Corpus) -> int:
        """A chain starts with every atom in use, since an unused one is seldom taken up."""
        return self.truncation

    def chains(
        self, corpus: Corpus, starts: list[Assignment], seeds: Any, heldout: sparse.csr_array | None
    ) -> list[TopicChain]:
        refuse_if_forked()
        layout = jax.device_put(PaddedCorpus.of(corpus))
        return [
            _BlockedChain(self, corpus, layout, start, seed, heldout)
            for start, seed in zip(starts, seeds, strict=True)
        ]

    def start(self, assignment: Assignment, corpus: Corpus) -> BlockedState:
        check_room(self.truncation, corpus.size, "Lower the truncation.")
        used = np.bincount(assignment.topics) > 0
        topics = (used.cumsum(dtype=np.int32) - 1)[assignment.topics]
        mass, c, exposure, smoothing = (np.asarray(x, float) for x in assignment.parameters)
        rule = self.rule
        draw = TopicParameters(mass, c, per_row(exposure), smoothing)
        cells = np.bincount(
            corpus.rows * self.truncation + topics, minlength=len(corpus.lengths) * self.truncation
        ).reshape(-1, self.truncation)
        totals = rule.totals(cells, cells > 0).sum(0) + draw.mass / self.truncation
        return from_numpy(BlockedState)(
            draw, per_token(topics), rule.mean_weight(totals, draw.rate)
        )

    def advancer(self, layout: PaddedCorpus) -> Advancer:
        """A function from a chain, priors and sweeps to the chain after them."""
        mesh = self.mesh
        if mesh is None:
            return lambda chain, priors, sweeps: ChainBatching(0).advance(
                self, chain, layout, priors, sweeps
            )[0]
        size = len(layout.rows)

        def even(values: Any) -> np.ndarray:
            return pad(np.asarray(values), round_up(size, _LEAST_SHARE * mesh.size))

        divisible = from_numpy(layout._replace)(words=even(layout.words), rows=even(layout.rows))
        shared = distributed(divisible, _LAYOUT_SPECS, mesh)

        def advance(chain: SeededState, priors: PriorArrays, sweeps: np.ndarray) -> SeededState:
            chain = chain._replace(state=chain.state._replace(topics=even(chain.state.topics)))
            seed, state = advance_shared_chain(
                self, mesh, (_CHAIN_SPECS, _LAYOUT_SPECS), chain, shared, priors, sweeps
            )
            return SeededState(seed, state._replace(topics=state.topics[:size]))

        return advance

    def _first_token(self, layout: PaddedCorpus) -> Any:
        return 0 if self.mesh is None else lax.axis_index(AXIS) * len(layout.rows)

    def _own(self, seed: Array) -> Array:
        return seed if self.mesh is None else splitmix.branch(seed, lax.axis_index(AXIS))

    def _summed(self, counts: Any) -> Any:
        return counts if self.mesh is None else lax.psum(counts, AXIS)

    def _log_gammas(self, seed: Array, *shapes: Array) -> Any:
        if self.mesh is None:
            return splitmix.log_gammas(seed, *shapes)
        parts = splitmix.log_gammas(self._own(seed), *map(own_lines, shapes))
        wholes = lax.all_gather(parts, AXIS, tiled=True)
        return [whole[: len(shape)] for whole, shape in zip(wholes, shapes, strict=True)]

    def _word_counts(self, state: BlockedState, layout: PaddedCorpus) -> Array:
        return layout.tally(layout.words, state.topics, (self.shapes.words, self.truncation))

    def _tallies(
        self, seed: Array, state: BlockedState, counts: Array, layout: PaddedCorpus
    ) -> TopicTotals:
        """Draw the table counts, and sum what the parameters depend on.

        Seat the tokens of each cell in turn, with one coin for each.
        """
        size = len(layout.rows)
        flat = counts.ravel()
        ends = jnp.cumsum(flat) - self._first_token(layout)
        held = ends.clip(0, size) - (ends - flat).clip(0, size)
        cells = jnp.repeat(jnp.arange(len(flat), dtype=jnp.int32), held, total_repeat_length=size)
        earlier = jnp.arange(size, dtype=jnp.int32) - (ends - flat)[cells]
        rows, topics = jnp.divmod(cells, self.truncation)
        alpha = self.rule.pseudocount(state.draw.exposure[rows], state.weights[topics])
        opened = splitmix.uniform(self._own(seed), (size,)) * (alpha + earlier) <= alpha
        cells = jnp.where(opened & layout.real, cells, len(flat))
        tables = self._summed(jnp.zeros_like(flat).at[cells].add(1, mode="drop")).reshape(
            counts.shape
        )
        sums = self.rule.totals(counts, tables).sum(0), tables.sum(1), layout.lengths
        real = jnp.arange(len(counts)) < layout.num_rows
        return TopicTotals(*(x.astype(float) for x in sums), real)  # type: ignore[call-arg]

    def _smoothed(
        self, seed: Array, old: TopicParameters, topics: Array, counts: Array, layout: PaddedCorpus
    ) -> TopicParameters:
        if not self.infers_smoothing:
            return old
        cells = layout.cell_counts(counts, topics)
        if self.mesh is not None:
            cells = lax.all_gather(cells, AXIS, tiled=True)
        arguments = cells, counts.sum(0), layout.num_words, self.shapes.most_common
        return old._replace(smoothing=update_smoothing(seed, old.smoothing, *arguments))

    def step(
        self, seed: Array, state: BlockedState, layout: PaddedCorpus, priors: PriorArrays
    ) -> tuple[BlockedState, TopicParameters]:
        seeds = splitmix.branches(seed, 6)
        rule = self.rule
        shape = len(state.draw.exposure), self.truncation
        layout = layout._replace(num_tokens=layout.num_tokens - self._first_token(layout))
        row_counts, word_counts = self._summed(
            (layout.tally(layout.rows, state.topics, shape), self._word_counts(state, layout))
        )
        tallies = self._tallies(seeds[0], state, row_counts, layout)
        draw = update_prior(rule, tallies, seeds[1], state.draw, priors)
        draw = self._smoothed(seeds[2], draw, state.topics, word_counts, layout)
        totals = tallies.totals + draw.mass / self.truncation
        weights = rule.draw_weights(seeds[3], totals, draw.rate)

        used = jnp.arange(self.shapes.words)[:, None] < layout.num_words
        by_word, by_row = self._log_gammas(
            seeds[4],
            jnp.where(used, word_counts + draw.smoothing, 0),
            row_counts + rule.pseudocount(draw.exposure[:, None], weights),
        )
        by_row += log(jnp.asarray(rule.scale(weights), float))
        topics = draw_tokens(self._own(seeds[5]), softmax(by_row, 1), softmax(by_word, 0), layout)
        return BlockedState(draw, topics, weights), draw


@partial(jax.jit, static_argnums=0)
def _observe(
    sampler: BlockedSampler, state: BlockedState, layout: PaddedCorpus
) -> tuple[Snapshot, TraceRow]:
    word_counts = sampler._word_counts(state, layout)
    sizes = word_counts.sum(0)
    (mass, c, _, smoothing) = state.draw
    weights = jnp.where(sizes > 0, state.weights, 0)
    spare = state.weights.sum(where=sizes == 0)
    # Each token takes a share of its cell's term, since most cells are empty.
    counts = jnp.arange(sampler.shapes.most_common + 1.0)
    shares = lax.optimization_barrier(log_rising(smoothing, counts) / jnp.maximum(counts, 1))
    words = shares[layout.cell_counts(word_counts, state.topics)].sum()
    topics = log_rising(layout.num_words * smoothing, sizes.astype(float)).sum()
    line = TraceRow((sizes > 0).sum(), mass, c, smoothing, words - topics)
    return Snapshot(state.draw, state.topics, word_counts, sizes, weights, spare), line


def _num_used(topics: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(topics)))


class _BlockedChain(TopicChain):
    def __init__(
        self,
        sampler: BlockedSampler,
        corpus: Corpus,
        layout: PaddedCorpus,
        start: Assignment,
        seed: np.uint64,
        heldout: sparse.csr_array | None,
    ) -> None:
        self.corpus = corpus
        self.layout = layout
        self.heldout = heldout
        self.num_topics = _num_used(start.topics)
        if self.num_topics > sampler.truncation:
            sampler = sampler.with_room_for(self.num_topics, corpus)
        self._use(sampler)
        self.chain = SeededState(seed, sampler.start(start, corpus))
        self.forget_draws()

    def _use(self, sampler: BlockedSampler) -> None:
        self.sampler = sampler
        self.run = sampler.advancer(self.layout)

    def make_room(self, *, may_split: bool) -> None:
        sampler = self.sampler
        corpus = self.corpus
        is_nearly_full = self.num_topics >= _NEARLY_FULL * sampler.truncation
        if not is_nearly_full or sampler.truncation >= sampler.most_topics:
            return
        seed, state = jax.device_get(self.chain)
        ample = int(min(ample_topics(corpus), sampler.most_topics))
        if may_split and ample > sampler.truncation:
            # Topics that were merged for lack of atoms would seldom move into empty ones.
            self._use(sampler.with_room_for(ample, corpus))
            rng = np.random.default_rng(int(splitmix.branch(np.uint64(seed), 1)))
            state = self.sampler.start(split_topics(self.assignment(), ample, rng), corpus)
        else:
            self._use(sampler.with_room_for(self.num_topics, corpus))
            state = state._replace(weights=pad(state.weights, self.sampler.truncation))
        self.chain = SeededState(seed, state)

    def forget_draws(self) -> None:
        self.averages = DeviceAverages(self.sampler.rule, self.corpus, self.heldout)

    def sweep(self, priors: PriorArrays, num_sweeps: int, *, kept: bool) -> TraceRow:
        work = len(self.layout.rows) * self.sampler.truncation
        most = num_sweeps if on_accelerator() else max(_WORK_PER_CALL // work, 1)
        for left in range(num_sweeps, 0, -most):
            raise_if_stopped()
            self.chain = self.run(self.chain, priors, np.array([min(left, most)]))
        snapshot, line = _observe(self.sampler, self.chain.state, self.layout)
        if kept:
            self.averages.add(snapshot, self.layout)
        line = jax.device_get(line)
        self.num_topics = int(line.num_topics)
        return line

    def assignment(self) -> Assignment:
        draw, topics, _ = jax.device_get(self.chain.state)
        parameters = draw._replace(exposure=draw.exposure[: len(self.corpus.lengths)])
        return Assignment(topics[: len(self.corpus.words)], parameters)

    def topics(self) -> Topics:
        return self.averages.topics()

    def heldout_probabilities(self) -> np.ndarray:
        return self.averages.mean_probabilities()

    def dump(self) -> dict[str, Any]:
        return {"state": named_arrays(self.chain), "averages": self.averages.dump()}

    def restore(self, dumped: dict[str, Any]) -> None:
        weights = dumped["state"]["weights"]  # The truncation may have grown.
        self._use(replace(self.sampler, truncation=len(weights)))
        like = self.chain._replace(state=self.chain.state._replace(weights=weights))
        self.chain = refilled(like, dumped["state"])
        self.num_topics = _num_used(self.assignment().topics)
        self.averages.restore(dumped["averages"])
