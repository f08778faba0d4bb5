"""The priors on partitions that a clustering can use, and the free form of their parameters."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from jaxcount.clustering.loops.cluster_parameters import PriorKind
from jaxcount.partitions.generalized import GeneralizedNBPartition
from jaxcount.partitions.priors import ChineseRestaurantProcess, PartitionPrior, UniformProcess

NAMES = ("concentration", "discount", "probs")


@dataclass(frozen=True)
class Family:
    """A kind of prior, and the range within which each of its parameters may be fixed.

    ``free`` holds ln θ, the logit of a discount that cannot be negative or else ln(1 − a), and the
    logit of p.
    """

    kind: PriorKind
    make: Callable[..., PartitionPrior]
    limits: tuple[tuple[float, float], ...]

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return dict(zip(NAMES, self.limits, strict=False))

    def free(self, concentration: float, discount: float, probs: float) -> np.ndarray:
        second = np.log1p(-discount) if self.kind.is_generalized else logit(discount)
        return np.array([np.log(concentration), second, logit(probs)])

    def values(self, free: np.ndarray) -> dict[str, np.ndarray]:
        first, second, third = np.moveaxis(free, -1, 0)
        values = (
            np.exp(first),
            -np.expm1(second) if self.kind.is_generalized else expit(second),
            expit(third),
        )
        return dict(zip(self.ranges, values, strict=False))


_ANY = (1e-9, 1e9)
_MOST = 0.999999
FAMILIES = {
    "uniform": Family(PriorKind(False, False), UniformProcess, (_ANY,)),
    "dirichlet": Family(PriorKind(True, False), ChineseRestaurantProcess, (_ANY,)),
    "pitman-yor": Family(PriorKind(True, False), ChineseRestaurantProcess, (_ANY, (0, _MOST))),
    "generalized": Family(
        PriorKind(True, True), GeneralizedNBPartition, (_ANY, (-1e3, _MOST), (1e-9, _MOST))
    ),
}
