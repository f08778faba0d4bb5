"""The blocked Gibbs sampler of the NBP. A sweep takes constant time."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxcount.inference.hyperpriors import PriorArrays
from jaxcount.inference.kernel import Draw, Kernel, Layout, State, scaled, spread
from jaxcount.loops.nbp import NBPFormulas
from jaxcount.numerics import streams
from jaxcount.numerics.devices import namespace
from jaxcount.processes.nbp import NBP


class NBPGibbs(Kernel):
    prior = NBP
    formulas = NBPFormulas()

    def init(self, seed: Any, layout: Layout) -> State:
        c = spread(seed, layout.groups.totals)
        ones = namespace(c).ones_like(c)
        return State(Draw(ones, c, c + layout.groups.num_rows, ones))

    def step(
        self, seed: Array, state: State, layout: Layout, priors: PriorArrays
    ) -> tuple[State, Draw]:
        mass_seed, weight_seed = streams.branches(seed, 2)
        groups, c = layout.groups, state.draw.concentration

        (log_mass,) = streams.log_gammas(mass_seed, priors.mass[0] + groups.num_columns)
        mass = scaled(log_mass, priors.mass[1] + self.process.column_rate(c, groups.num_rows))

        log_weight, log_c = streams.log_gammas(
            weight_seed, mass + groups.totals, priors.concentration[0] + mass
        )
        total_weight = jnp.exp(log_weight) / (c + groups.num_rows)
        c = scaled(log_c, priors.concentration[1] + total_weight)

        draw = Draw(mass, c, c + groups.num_rows, total_weight)
        return State(draw), draw

    def plug_in(self, row_totals: Array, summary: Any, total_weight: Array, prior: Array) -> Array:
        return jnp.ones((len(row_totals), len(total_weight)))
