"""The blocked sampler in JAX, which draws all tokens at once among a finite number of atoms.

An *atom* is a topic that may have no token. Their number, the truncation, is fixed within a
compiled program, and grows between calls if it is nearly used up.

On a mesh, each device holds a run of the documents' tokens. A collective sums their counts, and the
devices divide the gamma draws among them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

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
    device_share,
    distributed,
    on_accelerator,
)
from jaxcount.runtime.forks import refuse_if_forked
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.threads import raise_if_stopped
from jaxcount.storage.checkpoints import named_arrays, refilled
from jaxcount.topics.assignments import (
    ATOMS_PER_TOPIC,
    NEARLY_FULL,
    Assignment,
    TopicChain,
    TraceRow,
    ample_topics,
    split_topics,
)
from jaxcount.topics.corpus import (
    Corpus,
    PaddedCorpus,
    Shapes,
    check_capacity,
    pad_rows,
    pad_tokens,
)
from jaxcount.topics.device_averages import DeviceAverages, Snapshot
from jaxcount.topics.fitted_topics import Topics
from jaxcount.topics.grouped_rules import GroupedRule, TopicTotals
from jaxcount.topics.topic_prior import TopicParameters, update_prior, update_smoothing

Tree = TypeVar("Tree")

_LEAST_SHARE = 256
"""A device's number of tokens is a multiple of this, so that they divide into chunks."""

_WORK_PER_CALL = 2**28
"""A call cannot be interrupted, so on a CPU it weighs at most this many token-atom pairs."""


class BlockedState(NamedTuple):
    """Where a chain stands. The names of the fields are stored in checkpoints."""

    draw: TopicParameters
    topics: Array  # (tokens,)
    weights: Array  # (atoms,)


Advancer = Callable[[SeededState, PriorArrays, np.ndarray], SeededState]
"""A function from a chain, the priors and an array of one number of sweeps to the later chain."""

# On a mesh, the arrays of tokens are split among the devices, and all others are whole on each.
_CHAIN_SPECS = SeededState(WHOLE, BlockedState._make([WHOLE, SPLIT, WHOLE]))
_DATA_SPECS = PaddedCorpus._make([SPLIT, SPLIT, WHOLE, WHOLE, WHOLE, WHOLE])


def _draw_index(odds: Array, uniforms: Array) -> Array:
    """Draw an index for each row of odds. Rounding cannot choose one whose odds are zero."""
    *ends, total = accumulate(odds[:, i] for i in range(odds.shape[1]))
    point = jnp.minimum(uniforms, 1 - 2**-23) * total  # In float32, a uniform can round up to 1.
    return sum((jnp.int32(end <= point) for end in ends), jnp.zeros(len(uniforms), jnp.int32))


@jax.jit
def draw_tokens(seed: Array, by_row: Array, by_word: Array, data: PaddedCorpus) -> Array:
    """Each token's topic, in proportion to the product of its row's and its word's odds.

    The topics are laid out in a grid that is about square. A token picks a column of the grid, and
    then a topic in that column. The columns' sums are elementwise additions, so a GPU's threads
    read neighbouring cells and share no sums.
    """
    num_topics = by_row.shape[1]
    grid_width = 1 << ((num_topics.bit_length() - 1) // 2)

    def as_grids(odds: Array) -> Array:
        padded = jnp.pad(odds.astype(jnp.float32), [(0, 0), (0, -num_topics % grid_width)])
        return padded.reshape(len(odds), -1, grid_width)

    row_grids = as_grids(by_row)
    word_grids = as_grids(by_word)
    grid_height = row_grids.shape[1]
    # The barrier makes XLA store the transposes, in which a column's cells are neighbours.
    row_columns, word_columns = lax.optimization_barrier((row_grids.mT, word_grids.mT))
    length = chunk_length(len(data.rows), grid_height * grid_width)

    def draw_chunk(chunk: tuple[Array, Array, Array]) -> Array:
        index, rows, words = chunk
        uniforms = splitmix.uniform(splitmix.branch(seed, index), (2, length))
        for_column, for_height = uniforms.astype(jnp.float32)
        column_odds = sum(row_grids[rows, i] * word_grids[words, i] for i in range(grid_height))
        column = _draw_index(lax.optimization_barrier(column_odds), for_column)
        height = _draw_index(row_columns[rows, column] * word_columns[words, column], for_height)
        return jnp.minimum(height * grid_width + column, num_topics - 1)

    rows = data.rows.reshape(-1, length)
    words = data.words.reshape(-1, length)
    return lax.map(draw_chunk, (jnp.arange(len(rows)), rows, words)).ravel()


@dataclass(frozen=True)
class BlockedSampler:
    """The settings of the blocked sampler, and its sweep. It is a static argument of programs."""

    rule: GroupedRule
    shapes: Shapes
    infers_smoothing: bool
    truncation: int
    mesh: Mesh | None = None
    most_topics: float = field(default=np.inf, compare=False)  # No compiled program depends on it.

    # On the host.

    def with_capacity_for(self, num_topics: int, corpus: Corpus) -> "BlockedSampler":
        """This sampler with enough atoms to leave many spare, within the bound on topics."""
        truncation = int(min(np.ceil(ATOMS_PER_TOPIC * num_topics), self.most_topics))
        check_capacity(truncation, corpus.cells_per_topic, "Give n_topics, or a larger smoothing.")
        return replace(self, truncation=truncation)

    def initial_topics(self, corpus: Corpus) -> int:
        """A chain starts with every atom in use, since an unused one is seldom taken up."""
        return self.truncation

    def chains(
        self,
        corpus: Corpus,
        starts: list[Assignment],
        seeds: list[np.uint64],
        heldout: sparse.csr_array | None,
    ) -> list[TopicChain]:
        refuse_if_forked()
        data = jax.device_put(PaddedCorpus.of(corpus))
        return [
            _BlockedChain(self, corpus, data, start, seed, heldout)
            for start, seed in zip(starts, seeds, strict=True)
        ]

    def start(self, assignment: Assignment, corpus: Corpus) -> BlockedState:
        """The state for an assignment, with its topics in the first atoms."""
        num_atoms = self.truncation
        check_capacity(num_atoms, corpus.cells_per_topic, "Lower the truncation.")
        is_used = np.bincount(assignment.topics) > 0
        atom_of_topic = is_used.cumsum(dtype=np.int32) - 1
        topics = atom_of_topic[assignment.topics]
        mass, c, exposure, smoothing = (np.asarray(x, float) for x in assignment.parameters)
        draw = TopicParameters(mass, c, pad_rows(exposure), smoothing)

        # The weights start at their means, as if each of a row's topics had one table.
        cells = corpus.rows * num_atoms + topics
        counts = np.bincount(cells, minlength=corpus.num_rows * num_atoms).reshape(-1, num_atoms)
        totals = self.rule.totals(counts, counts > 0).sum(0) + draw.mass / num_atoms
        weights = self.rule.mean_weight(totals, draw.rate)
        return from_numpy(BlockedState)(draw, pad_tokens(topics), weights)

    def advancer(self, data: PaddedCorpus) -> Advancer:
        """The function that runs sweeps on this data, on one device or on the mesh."""
        if self.mesh is not None:
            return self._advancer_on_mesh(data, self.mesh)

        def advance(chain: SeededState, priors: PriorArrays, sweeps: np.ndarray) -> SeededState:
            chain, _ = ChainBatching(rank=0).advance(self, chain, data, priors, sweeps)
            return chain

        return advance

    def _advancer_on_mesh(self, data: PaddedCorpus, mesh: Mesh) -> Advancer:
        """The tokens get further padding while they are on the mesh, so that they divide evenly."""
        length = len(data.rows)

        def divisible(values: Array) -> np.ndarray:
            return pad(np.asarray(values), round_up(length, _LEAST_SHARE * mesh.size))

        padded = from_numpy(data._replace)(words=divisible(data.words), rows=divisible(data.rows))
        data_on_mesh = distributed(padded, _DATA_SPECS, mesh)
        specs = (_CHAIN_SPECS, _DATA_SPECS)

        def advance(chain: SeededState, priors: PriorArrays, sweeps: np.ndarray) -> SeededState:
            seed, state = chain
            chain = SeededState(seed, state._replace(topics=divisible(state.topics)))
            seed, state = advance_shared_chain(
                self, mesh, specs, chain, data_on_mesh, priors, sweeps
            )
            return SeededState(seed, state._replace(topics=state.topics[:length]))

        return advance

    # What a mesh changes within a sweep.

    def _first_token(self, data: PaddedCorpus) -> Array | int:
        """The index in the whole corpus of this device's first token."""
        return 0 if self.mesh is None else lax.axis_index(AXIS) * len(data.rows)

    def _device_seed(self, seed: Array) -> Array:
        """A seed that differs between devices, for the draws that they divide among them."""
        return seed if self.mesh is None else splitmix.branch(seed, lax.axis_index(AXIS))

    def _sum_over_devices(self, counts: Tree) -> Tree:
        return counts if self.mesh is None else lax.psum(counts, AXIS)

    def _log_gammas(self, seed: Array, *shapes: Array) -> list[Array]:
        """`splitmix.log_gammas`. Each device draws some rows of each array, and gets them all."""
        if self.mesh is None:
            return splitmix.log_gammas(seed, *shapes)
        parts = splitmix.log_gammas(self._device_seed(seed), *map(device_share, shapes))
        wholes = lax.all_gather(parts, AXIS, tiled=True)
        return [whole[: len(shape)] for whole, shape in zip(wholes, shapes, strict=True)]

    # The sweep.

    def word_counts(self, state: BlockedState, data: PaddedCorpus) -> Array:
        """nᵥₖ as words × atoms, for the tokens on this device."""
        return data.tally(data.words, state.topics, (self.shapes.num_words, self.truncation))

    def _draw_tables(
        self, seed: Array, state: BlockedState, row_counts: Array, data: PaddedCorpus
    ) -> Array:
        """The table counts of each row and atom, from one coin for each token.

        The cells' tokens queue up in order of cell. Each device takes a stretch of that queue that
        is as long as its own array of tokens, so the shapes are fixed.
        """
        length = len(data.rows)
        counts = row_counts.ravel()
        num_cells = len(counts)
        ends = jnp.cumsum(counts) - self._first_token(data)
        starts = ends - counts
        on_device = ends.clip(0, length) - starts.clip(0, length)
        all_cells = jnp.arange(num_cells, dtype=jnp.int32)
        cells = jnp.repeat(all_cells, on_device, total_repeat_length=length)

        # After i earlier tokens of its cell, a token opens a table with probability α/(α + i).
        earlier = jnp.arange(length, dtype=jnp.int32) - starts[cells]
        rows, topics = jnp.divmod(cells, self.truncation)
        alpha = self.rule.pseudocount(state.draw.exposure[rows], state.weights[topics])
        opens = splitmix.uniform(self._device_seed(seed), (length,)) * (alpha + earlier) <= alpha

        # The other tokens are sent out of range, and so are not counted.
        opened_cells = jnp.where(opens & data.is_real, cells, num_cells)
        table_counts = jnp.zeros_like(counts).at[opened_cells].add(1, mode="drop")
        return self._sum_over_devices(table_counts).reshape(row_counts.shape)

    def _update_smoothing(
        self, seed: Array, state: BlockedState, word_counts: Array, data: PaddedCorpus
    ) -> Array:
        cell_counts = data.cell_counts(word_counts, state.topics)
        if self.mesh is not None:
            cell_counts = lax.all_gather(cell_counts, AXIS, tiled=True)
        return update_smoothing(
            seed,
            state.draw.smoothing,
            cell_counts,
            topic_sizes=word_counts.sum(0),
            num_words=data.num_words,
            largest=self.shapes.largest_word_count,
        )

    def step(
        self, seed: Array, state: BlockedState, data: PaddedCorpus, priors: PriorArrays
    ) -> tuple[BlockedState, TopicParameters]:
        """One sweep: the table counts, the parameters, the weights, φ and θ, and the tokens."""
        table_seed, prior_seed, smoothing_seed, weight_seed, gamma_seed, token_seed = (
            splitmix.branches(seed, 6)
        )
        rule = self.rule
        num_rows = len(state.draw.exposure)
        # From here on, `data.is_real` describes the tokens on this device.
        data = data._replace(num_tokens=data.num_tokens - self._first_token(data))
        row_counts = data.tally(data.rows, state.topics, (num_rows, self.truncation))
        word_counts = self.word_counts(state, data)
        row_counts, word_counts = self._sum_over_devices((row_counts, word_counts))

        # The parameters move with the weights, φ and θ integrated out.
        table_counts = self._draw_tables(table_seed, state, row_counts, data)
        tallies = TopicTotals(
            totals=rule.totals(row_counts, table_counts).sum(0).astype(float),
            row_tables=table_counts.sum(1).astype(float),
            row_sums=data.lengths.astype(float),
            is_real=jnp.arange(num_rows) < data.num_rows,
        )
        draw = update_prior(rule, tallies, prior_seed, state.draw, priors)
        if self.infers_smoothing:
            smoothing = self._update_smoothing(smoothing_seed, state, word_counts, data)
            draw = draw._replace(smoothing=smoothing)

        # So all three are drawn afresh. Gamma draws give φ and θ once they are normalised.
        totals = tallies.totals + draw.mass / self.truncation
        weights = rule.draw_weights(weight_seed, totals, draw.rate)
        is_word = jnp.arange(self.shapes.num_words)[:, None] < data.num_words
        word_shapes = jnp.where(is_word, word_counts + draw.smoothing, 0)
        row_shapes = row_counts + rule.pseudocount(draw.exposure[:, None], weights)
        log_by_word, log_by_row = self._log_gammas(gamma_seed, word_shapes, row_shapes)
        log_by_row += log(jnp.asarray(rule.scale(weights), float))

        # Given φ and θ, the tokens are independent.
        topics = draw_tokens(
            self._device_seed(token_seed), softmax(log_by_row, 1), softmax(log_by_word, 0), data
        )
        return BlockedState(draw, topics, weights), draw


@partial(jax.jit, static_argnums=0)
def _observe(
    sampler: BlockedSampler, state: BlockedState, data: PaddedCorpus
) -> tuple[Snapshot, TraceRow]:
    """What the means and the trace need of a draw."""
    word_counts = sampler.word_counts(state, data)
    sizes = word_counts.sum(0)
    mass, c, _, smoothing = state.draw
    weights = jnp.where(sizes > 0, state.weights, 0)
    unused_weight = state.weights.sum(where=sizes == 0)
    snapshot = Snapshot(state.draw, state.topics, word_counts, sizes, weights, unused_weight)

    # The log likelihood is Σᵥₖ ln (η)ₙᵥₖ − Σₖ ln (Vη)ₙₖ. Most nᵥₖ are 0, so the first sum goes over
    # the tokens, each of which looks up its share of its cell's term.
    counts = jnp.arange(sampler.shapes.largest_word_count + 1.0)
    shares = lax.optimization_barrier(log_rising(smoothing, counts) / jnp.maximum(counts, 1))
    word_terms = shares[data.cell_counts(word_counts, state.topics)].sum()
    topic_terms = log_rising(data.num_words * smoothing, sizes.astype(float)).sum()
    return snapshot, TraceRow((sizes > 0).sum(), mass, c, smoothing, word_terms - topic_terms)


def _num_used(topics: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(topics)))


class _BlockedChain(TopicChain):
    def __init__(
        self,
        sampler: BlockedSampler,
        corpus: Corpus,
        data: PaddedCorpus,
        start: Assignment,
        seed: np.uint64,
        heldout: sparse.csr_array | None,
    ) -> None:
        self.corpus = corpus
        self.data = data
        self.heldout = heldout
        self.num_topics = _num_used(start.topics)
        if self.num_topics > sampler.truncation:
            sampler = sampler.with_capacity_for(self.num_topics, corpus)
        self._use(sampler)
        self.chain = SeededState(seed, sampler.start(start, corpus))
        self.forget_draws()

    def _use(self, sampler: BlockedSampler) -> None:
        """Go on with this sampler. Each chain has its own, since their truncations grow apart."""
        self.sampler = sampler
        self.advance = sampler.advancer(self.data)

    def grow_if_crowded(self, *, may_split: bool) -> None:
        sampler = self.sampler
        corpus = self.corpus
        is_nearly_full = self.num_topics >= NEARLY_FULL * sampler.truncation
        if not is_nearly_full or sampler.truncation >= sampler.most_topics:
            return
        seed, state = jax.device_get(self.chain)
        ample = int(min(ample_topics(corpus), sampler.most_topics))
        if may_split and ample > sampler.truncation:
            # Topics that were merged for lack of atoms would seldom move into empty ones.
            self._use(sampler.with_capacity_for(ample, corpus))
            rng = np.random.default_rng(int(splitmix.branch(np.uint64(seed), 1)))
            state = self.sampler.start(split_topics(self.assignment(), ample, rng), corpus)
        else:
            self._use(sampler.with_capacity_for(self.num_topics, corpus))
            state = state._replace(weights=pad(state.weights, self.sampler.truncation))
        self.chain = SeededState(seed, state)

    def forget_draws(self) -> None:
        self.averages = DeviceAverages(self.sampler.rule, self.corpus, self.heldout)

    def sweep(self, priors: PriorArrays, num_sweeps: int, *, kept: bool) -> TraceRow:
        sweeps_per_call = num_sweeps
        if not on_accelerator():
            work_per_sweep = len(self.data.rows) * self.sampler.truncation
            sweeps_per_call = max(_WORK_PER_CALL // work_per_sweep, 1)
        for sweeps_left in range(num_sweeps, 0, -sweeps_per_call):
            raise_if_stopped()
            sweeps = np.array([min(sweeps_left, sweeps_per_call)])
            self.chain = self.advance(self.chain, priors, sweeps)

        snapshot, trace_row = _observe(self.sampler, self.chain.state, self.data)
        if kept:
            self.averages.add(snapshot, self.data)
        trace_row = jax.device_get(trace_row)
        self.num_topics = int(trace_row.num_topics)
        return trace_row

    def assignment(self) -> Assignment:
        draw, topics, _ = jax.device_get(self.chain.state)
        parameters = draw._replace(exposure=draw.exposure[: self.corpus.num_rows])
        return Assignment(topics[: self.corpus.num_tokens], parameters)

    def topics(self) -> Topics:
        return self.averages.topics()

    def heldout_probabilities(self) -> np.ndarray:
        return self.averages.mean_probabilities()

    def dump(self) -> dict[str, Any]:
        return {"state": named_arrays(self.chain), "averages": self.averages.dump()}

    def restore(self, dumped: dict[str, Any]) -> None:
        weights = dumped["state"]["weights"]  # The truncation may have grown.
        self._use(replace(self.sampler, truncation=len(weights)))
        template = self.chain._replace(state=self.chain.state._replace(weights=weights))
        self.chain = refilled(template, dumped["state"])
        self.num_topics = _num_used(self.assignment().topics)
        self.averages.restore(dumped["averages"])
