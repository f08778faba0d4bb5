"""The blocked Gibbs sampler of the NBP. A sweep takes constant time."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxcount.numerics import splitmix
from jaxcount.processes.blocked.blocked_gibbs import (
    BlockedData,
    BlockedDraw,
    BlockedGibbs,
    SweepState,
    scaled,
    spread,
)
from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.runtime.devices import namespace


class NBPGibbs(BlockedGibbs):
    def init(self, seed: Any, data: BlockedData) -> SweepState:
        c = spread(seed, data.groups.totals)
        ones = namespace(c).ones_like(c)
        return SweepState(BlockedDraw(ones, c, c + data.groups.num_rows, ones))

    def step(
        self, seed: Array, state: SweepState, data: BlockedData, priors: PriorArrays
    ) -> tuple[SweepState, BlockedDraw]:
        mass_seed, weight_seed = splitmix.branches(seed, 2)
        groups = data.groups
        c = state.draw.concentration

        (log_mass,) = splitmix.log_gammas(mass_seed, priors.mass[0] + groups.num_columns)
        mass = scaled(log_mass, priors.mass[1] + self.process.column_rate(c, groups.num_rows))

        log_weight, log_c = splitmix.log_gammas(
            weight_seed, mass + groups.totals, priors.concentration[0] + mass
        )
        total_weight = jnp.exp(log_weight) / (c + groups.num_rows)
        c = scaled(log_c, priors.concentration[1] + total_weight)

        draw = BlockedDraw(mass, c, c + groups.num_rows, total_weight)
        return SweepState(draw), draw
