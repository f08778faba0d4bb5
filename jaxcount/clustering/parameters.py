"""The parameters of a clustering: those of its prior, and the βs.

Each has a free coordinate on the whole line, with a wide normal prior.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import sigmoid
from scipy.special import expit, logit

from jaxcount.clustering.likelihoods import BETA_RANGE
from jaxcount.numerics import streams
from jaxcount.numerics.slice_sampling import slice_step
from jaxcount.partitions.generalized import GeneralizedNBPartition
from jaxcount.partitions.priors import ChineseRestaurantProcess, PartitionPrior, UniformProcess
from jaxcount.partitions.weights import Generalized, PitmanYor, Uniform, Weights

NAMES = ("concentration", "discount", "probs")
_USUAL_BETA = 100.0
_SPREAD, _WIDTH, _WIDEST = 3.0, 3.0, 30.0


@dataclass(frozen=True)
class Family:
    """A kind of prior, and the range within which each of its parameters may be fixed.

    ``free`` holds ln θ, the logit of a discount that cannot be negative or else ln(1 − a), and the
    logit of p.
    """

    kind: type[Weights]
    make: Callable[..., PartitionPrior]
    limits: tuple[tuple[float, float], ...]

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return dict(zip(NAMES, self.limits, strict=False))

    @property
    def _signed(self) -> bool:
        return self.ranges.get("discount", (0,))[0] < 0

    def free(self, concentration: float, discount: float, probs: float) -> np.ndarray:
        second = np.log1p(-discount) if self._signed else logit(discount)
        return np.array([np.log(concentration), second, logit(probs)])

    def values(self, free: np.ndarray) -> dict[str, np.ndarray]:
        first, second, third = np.moveaxis(free, -1, 0)
        values = np.exp(first), -np.expm1(second) if self._signed else expit(second), expit(third)
        return dict(zip(self.ranges, values, strict=False))

    def weights(self, free: Any) -> Weights:
        discount = -jnp.expm1(free[1]) if self._signed else sigmoid(free[1])
        return self.kind(jnp.exp(free[0]), discount, free[2])


_ANY, _MOST = (1e-9, 1e9), 0.999999
FAMILIES = {
    "uniform": Family(Uniform, UniformProcess, (_ANY,)),
    "dirichlet": Family(PitmanYor, ChineseRestaurantProcess, (_ANY,)),
    "pitman-yor": Family(PitmanYor, ChineseRestaurantProcess, (_ANY, (0, _MOST))),
    "generalized": Family(
        Generalized, GeneralizedNBPartition, (_ANY, (-1e3, _MOST), (1e-9, _MOST))
    ),
}


def _update_one(
    seed: Array, log_likelihood: Callable[[Array], Array], free: Array, index: Array, centre: float
) -> Array:
    def log_density(x: Array) -> Array:
        return log_likelihood(free.at[index].set(x)) - ((x - centre) / _SPREAD) ** 2 / 2

    return free.at[index].set(slice_step(seed, log_density, free[index], width=_WIDTH))


def update_prior(
    seed: Array, family: Family, free: Array, inferred: Array, *partition: Array
) -> Array:
    """Each of the ``inferred`` in turn, given the arguments of `Weights.log_joint`."""

    def update(i: Array, free: Array) -> Array:
        def log_likelihood(x: Array) -> Array:
            value = family.weights(x).log_joint(*partition)
            return jnp.where(jnp.abs(x[i]) < _WIDEST, value, -jnp.inf)

        moved = _update_one(streams.branch(seed, i), log_likelihood, free, i, 0.0)
        return jnp.where(inferred[i], moved, free)

    return lax.fori_loop(0, len(family.limits), update, free)


def update_betas(
    seed: Array, log_likelihood: Callable[[Array], Array], logs: Array, inferred: Array
) -> Array:
    """One of the ``inferred``, at random, since each try is a pass over all entries."""
    low, high = np.log(BETA_RANGE)
    index = jnp.argmax(inferred * streams.uniform(streams.branch(seed, 0), inferred.shape))

    def bounded(x: Array) -> Array:
        return jnp.where((x[index] > low) & (x[index] < high), log_likelihood(jnp.exp(x)), -jnp.inf)

    def update() -> Array:
        return _update_one(streams.branch(seed, 1), bounded, logs, index, np.log(_USUAL_BETA))

    return lax.cond(inferred.any(), update, lambda: logs)
