"""Running the chains of a hidden Markov model."""

from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxcount.mcmc.diagnostics import trace_table, unsettled
from jaxcount.mcmc.jax_chains import ChainBatching, SeededState
from jaxcount.mcmc.runner import Chain, joined, run_until_settled
from jaxcount.mcmc.schedules import Schedule, Segment
from jaxcount.numerics import splitmix
from jaxcount.runtime.bridge import calling_loops
from jaxcount.runtime.placement import on_cpu
from jaxcount.runtime.threads import Progress, raise_if_stopped
from jaxcount.sequences.emissions import Emission
from jaxcount.sequences.finite_models import FiniteModel, Tallies
from jaxcount.sequences.loops.hidden_paths import TimeSteps
from jaxcount.sequences.loops.sticky_parameters import MEDIAN_STICKINESS
from jaxcount.sequences.sticky_gibbs import PaddedSteps, StickyGibbs
from jaxcount.sequences.warm_up import first_state, grown, in_use, with_births, with_merges
from jaxcount.storage.checkpoints import Checkpoint, named_arrays, refilled

_SWEEPS_PER_MOVE = 10
_SHARE_WITH_MOVES = 0.6  # of the warm-up
_WORK_PER_CALL = 2**32  # A call cannot be interrupted.
_WORK_PER_PARAMETER = 256  # Drawing a parameter counts as this many multiplications.

# These are shares of the atoms in use. The truncation doubles at the first, long before it would
# bind. If it cannot, a kept draw above the second is an error.
_CROWDED = 0.75
_BINDING = 0.9

_ONE_CHAIN = ChainBatching(rank=0)


class SequenceSettings(NamedTuple):
    """The options of `HiddenMarkovModel`, checked."""

    emission: Emission
    truncation: int
    max_truncation: int
    initial_states: int
    stickiness: float | None  # None if it is inferred
    remedy: str  # the advice when the states need more than ``max_truncation`` atoms


class TraceRow(NamedTuple):
    """The scalars of some draws. The fields are columns of ``trace_``."""

    num_states: np.ndarray
    log_likelihood: np.ndarray
    mass: np.ndarray
    concentration: np.ndarray
    stickiness: np.ndarray


class SequenceFit(NamedTuple):
    """The kept draws of all chains. Each path numbers the states as its tallies do."""

    draws: list[Tallies]
    paths: list[np.ndarray]
    trace: pd.DataFrame


class _SequenceChain(Chain):
    """One chain. Up to sweep ``last_move`` of each round, it adds and merges states in turn.

    Its truncation grows whenever the states come near it. The kept draws differ in shape, so the
    chain holds them itself, and gives the runner only the trace.
    """

    def __init__(
        self,
        settings: SequenceSettings,
        time_steps: TimeSteps,
        data: PaddedSteps,
        rng: np.random.Generator,
    ) -> None:
        self.settings = settings
        self.emission = settings.emission
        self.time_steps = time_steps
        self.data = data
        self.sampler = StickyGibbs(infers_stickiness=settings.stickiness is None)
        self.log_constant = self.emission.log_constant(time_steps)
        state = first_state(
            rng,
            time_steps,
            self.emission,
            num_states=settings.initial_states,
            num_atoms=settings.truncation,
            stickiness=MEDIAN_STICKINESS if settings.stickiness is None else settings.stickiness,
            padded_length=len(data.time_steps.observed),
        )
        self.chain = SeededState(rng.integers(2**64, dtype=np.uint64), state)

    def begin_round(self, schedule: Schedule, done: int) -> None:
        num_moves = int(_SHARE_WITH_MOVES * schedule.num_warmup) // _SWEEPS_PER_MOVE
        self.last_move = num_moves * _SWEEPS_PER_MOVE
        self.kept: list[dict[str, Any]] = []  # the fields of each draw's `Tallies`, and its "path"

    def _sweeps_per_call(self) -> int:
        num_atoms, num_statistics = self.chain.state.sums.shape
        transition_work = len(self.time_steps.observed) * num_atoms * num_atoms
        emission_work = len(self.time_steps.values) * num_atoms
        parameter_work = _WORK_PER_PARAMETER * num_atoms * num_statistics
        return max(_WORK_PER_CALL // (transition_work + emission_work + parameter_work), 1)

    def _grow_if_crowded(self, *, is_kept: bool) -> None:
        seed, state = self.chain
        num_atoms = len(state.sums)
        num_states = np.count_nonzero(state.counts.any(0))
        if num_atoms < self.settings.max_truncation and num_states > _CROWDED * num_atoms:
            larger = min(2 * num_atoms, self.settings.max_truncation)
            self.chain = SeededState(seed, grown(state, larger))
        # Warm-up tries out states that it later merges, so only a kept draw shows a need.
        elif is_kept and num_states > _BINDING * num_atoms:
            raise ValueError(
                f"{num_states} states are in use, which is too near the limit of {num_atoms} to "
                f"show how many there are. {self.settings.remedy}"
            )

    def _make_move(self, done: int) -> None:
        """Births and merges take turns, in such a way that the last move is a merge."""
        seed, state = self.chain
        rng = np.random.default_rng(int(splitmix.branch(seed, 1)))
        num_later_moves = (self.last_move - done) // _SWEEPS_PER_MOVE
        move = with_births if num_later_moves % 2 else with_merges
        self.chain = SeededState(seed, move(rng, state, self.time_steps, self.emission))

    def advance(self, segment: Segment) -> TraceRow:
        done = segment.start
        while done < segment.stop:
            raise_if_stopped()
            num_sweeps = min(segment.stop - done, self._sweeps_per_call())
            if done <= self.last_move:
                since_move = done % _SWEEPS_PER_MOVE
                if done > 0 and since_move == 0:
                    self._make_move(done)
                num_sweeps = min(num_sweeps, _SWEEPS_PER_MOVE - since_move)
            with calling_loops():
                chain, _ = _ONE_CHAIN.advance(
                    self.sampler, self.chain, self.data, self.emission, np.array([num_sweeps])
                )
            self.chain = jax.device_get(chain)
            done += num_sweeps
            self._grow_if_crowded(is_kept=segment.kept)

        atoms, tallies = in_use(self.chain.state)
        if segment.kept:
            self._keep(atoms, tallies)
        log_likelihood = FiniteModel.of(tallies, self.emission).log_likelihood(self.time_steps)
        values = (len(atoms), log_likelihood + self.log_constant, *self.chain.state.draw.scalars)
        return TraceRow._make(np.array([value]) for value in values)

    def _keep(self, atoms: np.ndarray, tallies: Tallies) -> None:
        """Keep the present draw. Its path numbers only the atoms in use, in the smallest dtype."""
        state = self.chain.state
        state_of_atom = np.searchsorted(atoms, np.arange(len(state.sums)))
        state_of_atom = state_of_atom.astype(np.min_scalar_type(len(atoms)))
        path = state_of_atom[state.path[: len(self.time_steps.observed)]]
        sums = self.emission.kept_sums(tallies.sums, self.time_steps, path)
        self.kept.append(tallies._asdict() | {"sums": sums, "path": path})

    def dump(self) -> dict[str, Any]:
        return {"state": named_arrays(self.chain), "kept": self.kept}

    def restore(self, dumped: dict[str, Any]) -> TraceRow:
        num_atoms = len(dumped["state"]["sums"])  # The truncation may have grown.
        template = self.chain._replace(state=grown(self.chain.state, num_atoms))
        seed, state = refilled(template, dumped["state"])
        self.chain = SeededState(np.uint64(seed), state)
        self.kept = dumped["kept"]
        return TraceRow(**dumped["draws"])


def sample_states(
    settings: SequenceSettings,
    time_steps: TimeSteps,
    schedule: Schedule,
    *,
    seed: int,
    progress: Progress | None,
    checkpoint: Checkpoint | None,
) -> SequenceFit:
    """Run the chains until they settle. Their sweeps call compiled loops, so they run on a CPU."""
    with on_cpu(), jax.enable_x64(True):
        data = _ONE_CHAIN.put(PaddedSteps.of(time_steps))
        chains = [
            _SequenceChain(settings, time_steps, data, rng)
            for rng in np.random.default_rng(seed).spawn(schedule.num_chains)
        ]
        trace = run_until_settled(
            chains,
            schedule,
            progress,
            checkpoint,
            gather=lambda blocks, segments: trace_table(segments, joined(blocks)._asdict()),
            unsettled=lambda trace: unsettled_states(trace, len(time_steps.observed)),
        )
    kept = [draw for chain in chains for draw in chain.kept]
    draws = [Tallies._make(draw[field] for field in Tallies._fields) for draw in kept]
    return SequenceFit(draws, [draw["path"] for draw in kept], trace)


def unsettled_states(trace: pd.DataFrame, num_steps: int) -> str | None:
    """A message if the kept draws drift or disagree."""
    kept = trace[~trace.warmup].pivot(index="chain", columns="sweep")
    # The limits are relative, and the added constants keep them wide enough for a short series.
    log_numbers = np.log(kept.num_states.to_numpy() + 10.0)
    per_step = kept.log_likelihood.to_numpy() / (num_steps + 100)
    finding = unsettled(log_numbers, "number of states", drift=0.15, spread=0.6)
    return finding or unsettled(per_step, "log likelihood", drift=0.1, spread=0.5)
