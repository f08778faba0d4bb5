"""The parameters of several matrices, each by itself: draws from either kernel, or the mode."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from scipy import sparse

from jaxcount.arguments import RandomState, choose, is_inferred
from jaxcount.inference.algorithms import KernelSampler, algorithms_of
from jaxcount.inference.posteriors.latent import Fitted
from jaxcount.inference.published_gibbs import (
    GroupDraws,
    PublishedGibbs,
    check_finite,
    sample_groups,
)
from jaxcount.mcmc.jax_chains import sample_datasets
from jaxcount.mcmc.schedules import Schedule, seed_from
from jaxcount.numerics.loops.constants import LEAST_FIXED_DISCOUNT
from jaxcount.processes.hyperpriors import Hyperpriors, as_arrays, resolve_hyperpriors
from jaxcount.processes.process import PROCESSES, PriorParameters, Process
from jaxcount.processes.published import PublishedProcess, published_process
from jaxcount.runtime.forks import refuse_if_forked
from jaxcount.runtime.placement import Job, placed
from jaxcount.runtime.threads import Progress
from jaxcount.storage.checkpoints import Checkpoint, CheckpointPath, saved_settings

if TYPE_CHECKING:
    import optax

# What chains cost on an accelerator: a sweep of any size, the cores that it equals, and compiling.
_SECONDS_PER_SWEEP_ON_DEVICE = 2e-3
_DEVICE_IN_CORES = 50
_SECONDS_TO_COMPILE = 20.0


def resolve(
    name: str, hyperpriors: Hyperpriors | str, discount: float | str = 0.0
) -> tuple[Process, Hyperpriors]:
    """The process and the hyperpriors that a user's arguments mean."""
    process = choose("process", name, PROCESSES)
    if is_inferred(discount):
        process = process.with_discount(None)
    elif not isinstance(discount, Real) or not LEAST_FIXED_DISCOUNT <= float(discount) < 1:
        raise ValueError(
            f"discount must be 'infer' or a number from -50 to below 1, not {discount!r}."
        )
    elif discount != 0:
        process = process.with_discount(np.float64(float(discount)))
    return process, resolve_hyperpriors(hyperpriors, Hyperpriors(), process.published)


def sampler_for(process: Process, kernel: str) -> KernelSampler:
    choose("kernel", kernel, dict.fromkeys(["collapsed", "published"]))
    if kernel == "collapsed":
        return algorithms_of(process).sampler(process)
    if not isinstance(process, PublishedProcess):
        raise ValueError(
            f"The process {process.title} has no published sweep: use kernel='collapsed'."
        )
    return PublishedGibbs(process.blocked_gibbs)


@dataclass(frozen=True)
class Estimation:
    """The settings of `fit`, checked."""

    process: Process
    hyperpriors: Hyperpriors
    method: str
    sampler: str
    schedule: Schedule
    optimizer: "optax.GradientTransformation | None" = None
    max_steps: int = 2_000
    checkpoint: Checkpoint | None = None

    def __post_init__(self) -> None:
        choose("method", self.method, dict.fromkeys(["gibbs", "map"]))
        sampler_for(self.process, self.sampler)
        if self.optimizer is not None and self.method != "map":
            raise ValueError("An optimizer is used only by method='map'.")

    def placed(
        self, matrix: sparse.csr_array, checkpoint: CheckpointPath, *, num_groups: int = 1
    ) -> AbstractContextManager[object]:
        """The context in which to fit this matrix, or so many groups of its rows."""
        if self.method == "map":
            return placed()
        num_chains = self.schedule.num_chains
        num_sweeps = self.schedule.num_sweeps
        sampler = sampler_for(self.process, self.sampler)
        one_sweep = num_chains * sampler.seconds_per_sweep(matrix)
        job = Job(
            on_one_core=num_sweeps * one_sweep,
            most_cores=num_chains * num_groups,
            on_device=num_sweeps * (_SECONDS_PER_SWEEP_ON_DEVICE + one_sweep / _DEVICE_IN_CORES),
            compiling=_SECONDS_TO_COMPILE,
        )
        return placed(job, began_on=saved_settings(checkpoint).get("backend"))

    def resuming(
        self, path: CheckpointPath, data: list[Any], random_state: RandomState
    ) -> tuple["Estimation", int]:
        """These settings with a checkpoint at ``path``, and the seed. A mode needs none."""
        discount = self.process.extras.get("discount", 0.0)
        settings = {
            "process": self.process.name,
            "kernel": self.sampler,
            "discount": "infer" if discount is None else discount,
            "num_chains": self.schedule.num_chains,
            "num_warmup": self.schedule.num_warmup,
            "num_samples": self.schedule.num_samples,
            "thinning": self.schedule.thinning,
            "budget": self.schedule.budget,
            "hyperpriors": self.hyperpriors,
            "random_state": random_state,
        }
        if self.method == "map":
            path = None
        checkpoint, seed = Checkpoint.of(path, data, settings, seed_from(random_state))
        return replace(self, checkpoint=checkpoint), seed

    def run(
        self,
        matrices: list[sparse.csr_array],
        seed: int,
        progress: Progress | None,
        unsettled: Callable[[list[PriorParameters]], str | None] = lambda _: None,
    ) -> list[PriorParameters]:
        """(chain, draw, ...) arrays for each matrix. ``unsettled`` judges those of a round."""
        if self.method == "map":
            # Optax takes a while to import.
            from jaxcount.inference.mode import find_modes

            refuse_if_forked()
            search = algorithms_of(self.process).mode_search(
                self.process, matrices, self.hyperpriors
            )
            return find_modes(search, matrices, self.optimizer, self.max_steps, progress)
        sampler = sampler_for(self.process, self.sampler)
        sizes = [matrix.shape[0] for matrix in matrices]
        advice = "Give a larger num_warmup and num_samples"
        advice += ", or use kernel='collapsed'." if self.sampler == "published" else "."

        def keep(draws: Any) -> PriorParameters:
            # A copy lets go of the padded array that a slice would keep alive.
            return check_finite(jax.tree.map(np.array, sampler.parameters(draws, max(sizes))))

        results = sample_datasets(
            sampler,
            sampler.datasets(matrices),
            as_arrays(self.hyperpriors),
            self.schedule,
            seed,
            keep=keep,
            progress=progress,
            checkpoint=self.checkpoint,
            unsettled=unsettled,
            advice=advice,
        )
        if not self.process.row.names:
            return results
        # Each matrix was given as many rows as the largest.
        return [
            draws._replace(row_parameter=draws.row_parameter[..., :size])
            for draws, size in zip(results, sizes, strict=True)
        ]

    def run_groups(
        self, matrix: sparse.csr_array, groups: np.ndarray, seed: int, progress: Progress | None
    ) -> list[GroupDraws]:
        """All that scoring needs, for each group of rows. Groups are numbered from 0."""
        if (self.method, self.sampler) == ("gibbs", "published"):
            return sample_groups(
                published_process(self.process.name).blocked_gibbs,
                matrix,
                groups,
                self.hyperpriors,
                self.schedule,
                seed,
                keep_rows=False,
                progress=progress,
                checkpoint=self.checkpoint,
            )
        members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
        matrices = [matrix[rows] for rows in members]
        rng = np.random.default_rng(seed)
        results = []
        for part, draws in zip(matrices, self.run(matrices, seed, progress), strict=True):
            fitted = Fitted.from_chains(part, draws, is_mode=self.method == "map")
            results.append(fitted.for_scoring(rng, num_chains=len(draws.mass)))
        return results
