"""The parameters of several matrices, each by itself: draws from either kernel, or the mode."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from scipy import sparse

from jaxcount.arguments import choose
from jaxcount.inference.blocked.group_draws import GroupDraws, check_finite, sample_groups
from jaxcount.inference.blocked.kernel import Kernel, PriorParameters
from jaxcount.inference.collapsed_gibbs import CollapsedGibbs
from jaxcount.inference.hyperpriors import Hyperpriors, as_arrays
from jaxcount.inference.posteriors.latent import Fitted
from jaxcount.mcmc.runner import run_chains
from jaxcount.mcmc.schedules import Schedule, seed_from
from jaxcount.numerics.forks import refuse_if_forked
from jaxcount.numerics.threads import Progress
from jaxcount.storage.checkpoints import Checkpoint, CheckpointPath


def sampler_for(kernel: Kernel, name: str) -> CollapsedGibbs | Kernel:
    samplers: dict[str, CollapsedGibbs | Kernel] = {
        "collapsed": CollapsedGibbs(kernel),
        "published": kernel,
    }
    return choose("kernel", name, samplers)


@dataclass(frozen=True)
class Estimation:
    """The settings of `fit`, checked."""

    kernel: Kernel
    hyperpriors: Hyperpriors
    method: str
    sampler: str
    schedule: Schedule
    optimizer: Any = None
    max_steps: int = 2_000
    checkpoint: Checkpoint | None = None

    def __post_init__(self) -> None:
        choose("method", self.method, dict.fromkeys(["gibbs", "map"]))
        sampler_for(self.kernel, self.sampler)
        if self.optimizer is not None and self.method != "map":
            raise ValueError("An optimizer is used only by method='map'.")

    def resuming(
        self, path: CheckpointPath, data: list[Any], random_state: Any
    ) -> tuple["Estimation", int]:
        """With that checkpoint, and the seed to use. A search for the mode has no use for one."""
        settings: dict[str, Any] = {
            "process": self.kernel.process.name,
            "kernel": self.sampler,
        }
        settings |= vars(self.schedule) | {
            "hyperpriors": self.hyperpriors,
            "random_state": random_state,
        }
        path = None if self.method == "map" else path
        checkpoint, seed = Checkpoint.of(path, data, settings, seed_from(random_state))
        return replace(self, checkpoint=checkpoint), seed

    def run(
        self, matrices: list[sparse.csr_array], seed: int, progress: Progress | None
    ) -> list[PriorParameters]:
        """(chain, draw, ...) arrays for each matrix."""
        if self.method == "map":
            # Optax takes a while to import.
            from jaxcount.inference.mode import find_modes

            refuse_if_forked()
            settings = (self.hyperpriors, self.optimizer, self.max_steps)
            return find_modes(self.kernel, matrices, *settings, progress)
        sampler, sizes = sampler_for(self.kernel, self.sampler), [x.shape[0] for x in matrices]
        results = run_chains(
            sampler,
            sampler.layouts(matrices),
            as_arrays(self.hyperpriors),
            self.schedule,
            seed,
            keep=lambda draws: check_finite(
                jax.tree.map(np.array, sampler.parameters(draws, max(sizes)))
            ),
            progress=progress,
            checkpoint=self.checkpoint,
        )
        return [
            draws if draws.own is None else draws._replace(own=draws.own[..., :size])
            for draws, size in zip(results, sizes, strict=True)
        ]

    def run_groups(
        self, matrix: sparse.csr_array, groups: np.ndarray, seed: int, progress: Progress | None
    ) -> list[GroupDraws]:
        """All that scoring needs, for each group of rows. Groups are numbered from 0."""
        if (self.method, self.sampler) == ("gibbs", "published"):
            settings = (self.hyperpriors, self.schedule, seed)
            return sample_groups(
                self.kernel,
                matrix,
                groups,
                *settings,
                keep_rows=False,
                progress=progress,
                checkpoint=self.checkpoint,
            )
        members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
        matrices, rng = [matrix[rows] for rows in members], np.random.default_rng(seed)
        return [
            Fitted.from_chains(self.kernel, part, draws, is_mode=self.method == "map").for_scoring(
                rng, len(draws.mass)
            )
            for part, draws in zip(matrices, self.run(matrices, seed, progress), strict=True)
        ]
