"""The blocked Gibbs sampler of the NBP. A sweep takes constant time for each group."""

import jax.numpy as jnp
from jax import Array

from jaxcount.numerics import splitmix
from jaxcount.numerics.splitmix import Seed
from jaxcount.processes.blocked.blocked_gibbs import (
    BlockedData,
    BlockedDraw,
    BlockedGibbs,
    SweepState,
    gamma_from_log,
    spread,
)
from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.runtime.devices import namespace


class NBPGibbs(BlockedGibbs):
    """Draws γ, the total weight G, and c, in turn."""

    def init(self, seed: Seed, data: BlockedData) -> SweepState:
        c = spread(seed, data.groups.totals)
        ones = namespace(c).ones_like(c)
        rate = c + data.groups.num_rows
        return SweepState(BlockedDraw(mass=ones, concentration=c, rate=rate, total_weight=ones))

    def step(
        self, seed: Array, state: SweepState, data: BlockedData, priors: PriorArrays
    ) -> tuple[SweepState, BlockedDraw]:
        mass_seed, weight_seed = splitmix.branches(seed, 2)
        groups = data.groups
        c = state.draw.concentration

        # With the random measure summed out, γ ~ Gamma(e₀ + K, f₀ + λ).
        (log_mass,) = splitmix.log_gammas(mass_seed, priors.mass[0] + groups.num_columns)
        mass_rate = priors.mass[1] + self.process.column_rate(c, groups.num_rows)
        mass = gamma_from_log(log_mass, mass_rate)

        # G ~ Gamma(γ + the sum of all counts, b), and then c ~ Gamma(c₀ + γ, d₀ + G).
        log_weight, log_c = splitmix.log_gammas(
            weight_seed, mass + groups.totals, priors.concentration[0] + mass
        )
        total_weight = jnp.exp(log_weight) / (c + groups.num_rows)
        c = gamma_from_log(log_c, priors.concentration[1] + total_weight)

        rate = c + groups.num_rows
        draw = BlockedDraw(mass, c, rate, total_weight)
        return SweepState(draw), draw
