"""Running the chains of a hidden Markov model."""

from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxcount.arguments import warn
from jaxcount.loops.hidden_paths import Steps
from jaxcount.loops.sticky_parameters import MEDIAN_STICKINESS
from jaxcount.mcmc.diagnostics import ConvergenceWarning, trace_table, unsettled, warn_of_first
from jaxcount.mcmc.jax_chains import ChainBatching, SeededState
from jaxcount.mcmc.runner import Chain, joined, run_chains
from jaxcount.mcmc.schedules import Schedule, Step
from jaxcount.numerics import splitmix
from jaxcount.numerics.devices import placed
from jaxcount.numerics.threads import Progress, raise_if_stopped
from jaxcount.sequences.emissions import Emission
from jaxcount.sequences.finite_models import FiniteModel, Tallies
from jaxcount.sequences.sticky_gibbs import PaddedSteps, StickyGibbs
from jaxcount.sequences.warm_up import first_state, in_use, with_births, with_merges
from jaxcount.storage.checkpoints import Checkpoint, named_arrays, refilled

_SWEEPS_PER_MOVE = 10
_SHARE_WITH_MOVES = 0.6  # of the warm-up
_WORK_PER_CALL = 2**32  # A call cannot be interrupted.
_BINDING = 0.9


class SequenceSettings(NamedTuple):
    emission: Emission
    truncation: int
    initial_states: int
    stickiness: float | None


class TraceLine(NamedTuple):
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
    """Up to sweep ``last_move``, it takes turns at merging states and giving birth to some."""

    def __init__(
        self,
        settings: SequenceSettings,
        steps: Steps,
        layout: PaddedSteps,
        last_move: int,
        rng: np.random.Generator,
    ) -> None:
        self.emission, self.steps, self.layout = settings.emission, steps, layout
        self.sampler, self.last_move = StickyGibbs(settings.stickiness is None), last_move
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
        self.constant, self.kept = self.emission.log_constant(steps), list[dict[str, Any]]()
        work = (len(steps.observed) * settings.truncation + len(steps.values)) * settings.truncation
        self.most_sweeps = max(_WORK_PER_CALL // (work + 256 * state.sums.size), 1)

    def _move(self, done: int) -> None:
        seed, state = self.chain
        if (self.last_move - done) // _SWEEPS_PER_MOVE % 2:
            rng = np.random.default_rng(int(splitmix.branch(seed, 1)))
            state = with_births(rng, state, self.steps, self.emission)
        else:
            state = with_merges(state, self.steps, self.emission)
        self.chain = SeededState(seed, state)

    def advance(self, step: Step) -> TraceLine:
        done = step.start
        while done < step.stop:
            raise_if_stopped()
            size = min(step.stop - done, self.most_sweeps)
            if done <= self.last_move:
                if done and not done % _SWEEPS_PER_MOVE:
                    self._move(done)
                size = min(size, _SWEEPS_PER_MOVE - done % _SWEEPS_PER_MOVE)
            arguments = self.chain, self.layout, self.emission, np.array([size])
            self.chain = jax.device_get(ChainBatching(0).advance(self.sampler, *arguments)[0])
            done += size
        (atoms, tallies), (draw, path, *_) = in_use(self.chain.state), self.chain.state
        if step.kept:
            places = np.searchsorted(atoms, np.arange(len(draw.weights)))
            path = places.astype(np.min_scalar_type(len(atoms)))[path[: len(self.steps.observed)]]
            self.kept.append(tallies._asdict() | {"path": path})
        fit = FiniteModel.of(tallies, self.emission).filtered(self.steps)[0].sum() + self.constant
        return TraceLine._make(np.array([x]) for x in (len(atoms), fit, *draw.scalars))

    def dump(self) -> dict[str, Any]:
        return {"state": named_arrays(self.chain), "kept": self.kept}

    def restore(self, dumped: dict[str, Any]) -> TraceLine:
        self.chain, self.kept = refilled(self.chain, dumped["state"]), dumped["kept"]
        self.chain = self.chain._replace(seed=np.uint64(self.chain.seed))
        return TraceLine(**dumped["draws"])


def sample_states(
    settings: SequenceSettings,
    steps: Steps,
    schedule: Schedule,
    seed: int,
    progress: Progress | None,
    checkpoint: Checkpoint | None,
) -> SequenceFit:
    last_move = int(_SHARE_WITH_MOVES * schedule.num_warmup) // _SWEEPS_PER_MOVE * _SWEEPS_PER_MOVE
    with placed(sequential=True), jax.enable_x64(True):
        layout = ChainBatching(0).put(PaddedSteps.of(steps))
        chains = [
            _SequenceChain(settings, steps, layout, last_move, rng)
            for rng in np.random.default_rng(seed).spawn(schedule.num_chains)
        ]
        lines = joined(run_chains(chains, schedule.steps(), progress, checkpoint))
    kept = [draw for chain in chains for draw in chain.kept]
    paths = [draw.pop("path") for draw in kept]
    trace = trace_table(schedule.steps(), lines._asdict())
    return SequenceFit([Tallies(**draw) for draw in kept], paths, trace)


def warn_unless_sound(trace: pd.DataFrame, truncation: int, num_steps: int) -> None:
    """Warn if the truncation binds, or if the kept draws drift or disagree."""
    kept = trace[~trace.warmup].pivot(index="chain", columns="sweep")
    if (most := kept.num_states.mean(axis=1).max()) >= _BINDING * truncation:
        warn(
            f"{most:.0f} of the {truncation} atoms were in use, so the truncation limits the "
            "number of states. Raise truncation.",
            ConvergenceWarning,
        )
    log_numbers = np.log(kept.num_states.to_numpy() + 10.0)
    per_step = kept.log_likelihood.to_numpy() / (num_steps + 100)
    warn_of_first(
        unsettled(log_numbers, "number of states", drift=0.15, spread=0.6),
        unsettled(per_step, "log likelihood", drift=0.1, spread=0.5),
    )
