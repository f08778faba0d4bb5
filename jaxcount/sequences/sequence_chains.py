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
from jaxcount.runtime.devices import placed
from jaxcount.runtime.threads import Progress, raise_if_stopped
from jaxcount.sequences.emissions import Emission
from jaxcount.sequences.finite_models import FiniteModel, Tallies
from jaxcount.sequences.loops.hidden_paths import Steps
from jaxcount.sequences.loops.sticky_parameters import MEDIAN_STICKINESS
from jaxcount.sequences.sticky_gibbs import PaddedSteps, StickyGibbs
from jaxcount.sequences.warm_up import first_state, grown, in_use, with_births, with_merges
from jaxcount.storage.checkpoints import Checkpoint, named_arrays, refilled

_SWEEPS_PER_MOVE = 10
_SHARE_WITH_MOVES = 0.6  # of the warm-up
_WORK_PER_CALL = 2**32  # A call cannot be interrupted.
# Shares of the atoms in use. The truncation doubles at the first, long before it would bind.
_CROWDED = 0.75
_BINDING = 0.9


class SequenceSettings(NamedTuple):
    emission: Emission
    truncation: int
    max_truncation: int
    initial_states: int
    stickiness: float | None
    remedy: str  # for when the states need more than ``max_truncation`` atoms


class TraceRow(NamedTuple):
    num_states: Any
    log_likelihood: Any
    mass: Any
    concentration: Any
    stickiness: Any


class SequenceFit(NamedTuple):
    """The kept draws of all chains. Each path numbers the states as its tallies do."""

    draws: list[Tallies]
    paths: list[np.ndarray]
    trace: pd.DataFrame


class _SequenceChain(Chain):
    """Up to sweep ``last_move`` of each round, it takes turns at merging and adding states.

    Its truncation grows whenever the states come near it.
    """

    def __init__(
        self,
        settings: SequenceSettings,
        steps: Steps,
        layout: PaddedSteps,
        rng: np.random.Generator,
    ) -> None:
        self.emission = settings.emission
        self.steps = steps
        self.layout = layout
        self.sampler = StickyGibbs(settings.stickiness is None)
        state = first_state(
            rng,
            steps,
            self.emission,
            num_states=settings.initial_states,
            num_atoms=settings.truncation,
            stickiness=MEDIAN_STICKINESS if settings.stickiness is None else settings.stickiness,
            padded_length=len(layout.steps.observed),
        )
        self.chain = SeededState(rng.integers(2**64, dtype=np.uint64), state)
        self.constant = self.emission.log_constant(steps)
        self.settings = settings

    def begin_round(self, schedule: Schedule, done: int) -> None:
        num_moves = int(_SHARE_WITH_MOVES * schedule.num_warmup) // _SWEEPS_PER_MOVE
        self.last_move = num_moves * _SWEEPS_PER_MOVE
        self.kept: list[dict[str, Any]] = []

    @property
    def _most_sweeps(self) -> int:
        sums = self.chain.state.sums
        work = (len(self.steps.observed) * len(sums) + len(self.steps.values)) * len(sums)
        return max(_WORK_PER_CALL // (work + 256 * sums.size), 1)

    def _make_room(self, *, is_kept: bool) -> None:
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

    def _move(self, done: int) -> None:
        seed, state = self.chain
        rng = np.random.default_rng(int(splitmix.branch(seed, 1)))
        if (self.last_move - done) // _SWEEPS_PER_MOVE % 2:
            state = with_births(rng, state, self.steps, self.emission)
        else:
            state = with_merges(rng, state, self.steps, self.emission)
        self.chain = SeededState(seed, state)

    def advance(self, step: Segment) -> TraceRow:
        done = step.start
        while done < step.stop:
            raise_if_stopped()
            size = min(step.stop - done, self._most_sweeps)
            if done <= self.last_move:
                if done and not done % _SWEEPS_PER_MOVE:
                    self._move(done)
                size = min(size, _SWEEPS_PER_MOVE - done % _SWEEPS_PER_MOVE)
            arguments = self.chain, self.layout, self.emission, np.array([size])
            self.chain = jax.device_get(ChainBatching(0).advance(self.sampler, *arguments)[0])
            done += size
            self._make_room(is_kept=step.kept)
        (atoms, tallies) = in_use(self.chain.state)
        (draw, path, *_) = self.chain.state
        if step.kept:
            places = np.searchsorted(atoms, np.arange(len(draw.weights)))
            path = places.astype(np.min_scalar_type(len(atoms)))[path[: len(self.steps.observed)]]
            sums = self.emission.kept_sums(tallies.sums, self.steps, path)
            self.kept.append(tallies._asdict() | {"sums": sums, "path": path})
        fit = FiniteModel.of(tallies, self.emission).filtered(self.steps)[0].sum() + self.constant
        return TraceRow._make(np.array([x]) for x in (len(atoms), fit, *draw.scalars))

    def dump(self) -> dict[str, Any]:
        return {"state": named_arrays(self.chain), "kept": self.kept}

    def restore(self, dumped: dict[str, Any]) -> TraceRow:
        num_atoms = len(dumped["state"]["sums"])
        like = self.chain._replace(state=grown(self.chain.state, num_atoms))
        self.chain = refilled(like, dumped["state"])
        self.kept = dumped["kept"]
        self.chain = self.chain._replace(seed=np.uint64(self.chain.seed))
        return TraceRow(**dumped["draws"])


def sample_states(
    settings: SequenceSettings,
    steps: Steps,
    schedule: Schedule,
    seed: int,
    progress: Progress | None,
    checkpoint: Checkpoint | None,
) -> SequenceFit:
    def gather(blocks: list[list[TraceRow]], made: list[Segment]) -> SequenceFit:
        kept = [dict(draw) for chain in chains for draw in chain.kept]
        paths = [draw.pop("path") for draw in kept]
        trace = trace_table(made, joined(blocks)._asdict())
        return SequenceFit([Tallies(**draw) for draw in kept], paths, trace)

    with placed(sequential=True), jax.enable_x64(True):
        layout = ChainBatching(0).put(PaddedSteps.of(steps))
        chains = [
            _SequenceChain(settings, steps, layout, rng)
            for rng in np.random.default_rng(seed).spawn(schedule.num_chains)
        ]
        return run_until_settled(
            chains,
            schedule,
            progress,
            checkpoint,
            gather=gather,
            unsettled=lambda fit: unsettled_states(fit.trace, len(steps.observed)),
        )


def unsettled_states(trace: pd.DataFrame, num_steps: int) -> str | None:
    """A message if the kept draws drift or disagree."""
    kept = trace[~trace.warmup].pivot(index="chain", columns="sweep")
    log_numbers = np.log(kept.num_states.to_numpy() + 10.0)
    per_step = kept.log_likelihood.to_numpy() / (num_steps + 100)
    finding = unsettled(log_numbers, "number of states", drift=0.15, spread=0.6)
    return finding or unsettled(per_step, "log likelihood", drift=0.1, spread=0.5)
