"""Running the published sweeps: on separate matrices, or on every group of one matrix's rows."""

from dataclasses import dataclass
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxcount.counts.groups import Grouped, as_one_group, balanced_shards, group
from jaxcount.inference.collapsed_gibbs import SweepInfo
from jaxcount.mcmc.jax_chains import sample_datasets
from jaxcount.mcmc.schedules import Schedule
from jaxcount.numerics.splitmix import Seed
from jaxcount.processes.blocked.blocked_gibbs import (
    BlockedData,
    BlockedDraw,
    BlockedGibbs,
    SweepState,
    arrange,
    pad_alike,
)
from jaxcount.processes.hyperpriors import Hyperpriors, PriorArrays, as_arrays
from jaxcount.processes.process import PriorParameters
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.threads import Progress, parallel_map
from jaxcount.storage.checkpoints import Checkpoint

Draws = TypeVar("Draws")

# To balance the shards, a row counts as this much work, and a non-zero as its count up to a limit.
_ROW_WORK = 16
_MAX_CUSTOMER_WORK = 32


@dataclass(frozen=True)
class PublishedGibbs:
    """The published sweep with the interface of `CollapsedGibbs`, for one matrix at a time.

    In a sweep's arrays, group 0 and row 0 are padding. So the matrix is group 1, from row 1 on.
    """

    sweep: BlockedGibbs

    def datasets(self, matrices: list[sparse.csr_array]) -> list[BlockedData]:
        return pad_alike([arrange(self.sweep, as_one_group(matrix)) for matrix in matrices])

    def seconds_per_sweep(self, matrix: sparse.csr_array) -> float:
        return 8e-9 * matrix.nnz * bool(self.sweep.process.row.names)

    def parameters(self, draw: BlockedDraw, num_rows: int) -> PriorParameters:
        """The parameters of the one group, without their padding."""
        row_parameter = draw.row_parameter
        if row_parameter is not None:
            row_parameter = row_parameter[..., 1 : num_rows + 1]
        return PriorParameters(
            self.sweep.process, draw.mass[..., 1], draw.concentration[..., 1], row_parameter
        )

    def init(self, seed: Seed, data: BlockedData) -> SweepState:
        return self.sweep.init(seed, data)

    def step(
        self, seed: Array, state: SweepState, data: BlockedData, priors: PriorArrays
    ) -> tuple[SweepState, BlockedDraw]:
        return self.sweep.step(seed, state, data, priors)

    def step_with_info(
        self, seed: Array, state: SweepState, data: BlockedData, priors: PriorArrays
    ) -> tuple[SweepState, SweepInfo]:
        return self.step(seed, state, data, priors)[0], SweepInfo.untested()

    def moved_to(self, state: SweepState, start: PriorParameters, data: BlockedData) -> SweepState:
        """The state at other parameters, which have no padding."""
        row_parameter = state.draw.row_parameter
        exposure = data.groups.num_rows
        if row_parameter is not None:
            num_rows = len(start.row_parameter)
            row_parameter = row_parameter.at[1 : num_rows + 1].set(start.row_parameter)
            exposure = self.sweep.process.row.exposure(start.row_parameter).sum()
        mass = jnp.full_like(state.draw.mass, start.mass)
        c = jnp.full_like(state.draw.mass, start.concentration)
        draw = state.draw._replace(
            mass=mass, concentration=c, rate=c + exposure, row_parameter=row_parameter
        )
        # A column's weight is about its total over the rate.
        weights = jax.tree.map(lambda x: x * (state.draw.rate[1] / draw.rate[1]), state.weights)
        return SweepState(draw, weights)


@dataclass(frozen=True)
class GroupDraws:
    """The draws for one group. Every array has the leading axes (chain, draw).

    Attributes:
        features: the columns that are not all zero, in order.
        totals: their totals. Where these are fixed, both leading axes have length 1.
    """

    mass: np.ndarray
    concentration: np.ndarray
    rate: np.ndarray
    total_weight: np.ndarray
    row_parameter: np.ndarray | None
    features: np.ndarray
    totals: np.ndarray


def check_finite(draws: Draws) -> Draws:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(draws)):
        raise FloatingPointError(
            "The sampler overflowed float64. Use more informative hyperpriors."
        )
    return draws


def sample_groups(
    sweep: BlockedGibbs,
    matrix: sparse.csr_array,
    row_groups: np.ndarray,
    hyperpriors: Hyperpriors,
    schedule: Schedule,
    seed: int,
    *,
    keep_rows: bool,
    progress: Progress | None = None,
    checkpoint: Checkpoint | None = None,
) -> list[GroupDraws]:
    """Sample the parameters of each group of rows. Groups are numbered from 0, without gaps."""
    # The groups are dealt into shards of about equal work, and each shard is swept as one program.
    work_so_far = np.cumulative_sum(
        np.minimum(matrix.data, _MAX_CUSTOMER_WORK), include_initial=True
    )
    row_work = np.diff(work_so_far[matrix.indptr]) + _ROW_WORK
    shards = balanced_shards(np.bincount(row_groups, row_work))
    members = [np.flatnonzero(shards == shard) for shard in range(shards.max() + 1)]

    def prepare(groups: np.ndarray) -> tuple[Grouped, BlockedData]:
        rows = np.flatnonzero(np.isin(row_groups, groups))
        rows = rows[np.argsort(row_groups[rows], kind="stable")]
        grouped = group(matrix[rows], np.searchsorted(groups, row_groups[rows]), len(groups))
        return grouped, arrange(sweep, grouped)

    def keep(draws: BlockedDraw) -> BlockedDraw:
        tables = check_finite(draws).tables
        if tables is not None:
            tables = tables.astype(np.min_scalar_type(int(tables.max())))
        row_parameter = draws.row_parameter if keep_rows else None
        return draws._replace(row_parameter=row_parameter, tables=tables)

    groupings, datasets = zip(*parallel_map(prepare, members), strict=True)
    priors = as_arrays(hyperpriors)
    draws = sample_datasets(
        sweep,
        pad_alike(list(datasets)),
        priors,
        schedule,
        seed,
        keep=keep,
        progress=progress,
        checkpoint=checkpoint,
    )
    results: dict[int, GroupDraws] = {}
    for groups, grouped, shard_draws in zip(members, groupings, draws, strict=True):
        results.update(zip(groups, _separate(sweep, grouped, shard_draws), strict=True))
    return [results[index] for index in range(len(results))]


def _separate(sweep: BlockedGibbs, grouped: Grouped, draws: BlockedDraw) -> list[GroupDraws]:
    """Each group's part of a shard's draws, which are NumPy arrays with (chain, draw) axes."""
    totals = sweep.column_totals(grouped, draws.tables)
    groups = np.arange(grouped.num_groups + 1)
    # The sweep's own arrays start with one group and one row of padding.
    first_rows = np.searchsorted(grouped.row_groups, groups) + 1
    first_columns = np.searchsorted(grouped.column_groups, groups)

    def of_group(index: int) -> GroupDraws:
        columns = slice(first_columns[index], first_columns[index + 1])
        row_parameter = draws.row_parameter
        if row_parameter is not None:
            row_parameter = row_parameter[..., first_rows[index] : first_rows[index + 1]]
        return from_numpy(GroupDraws)(
            mass=draws.mass[..., index + 1],
            concentration=draws.concentration[..., index + 1],
            rate=draws.rate[..., index + 1],
            total_weight=draws.total_weight[..., index + 1],
            row_parameter=row_parameter,
            features=grouped.features[columns],
            totals=totals[..., columns],
        )

    return [of_group(index) for index in range(grouped.num_groups)]
