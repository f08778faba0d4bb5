"""The priors on partitions that a clustering can use, and their unconstrained parameters."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from jaxcount.clustering.loops.cluster_parameters import CONCENTRATION, DISCOUNT, PROBS, PriorKind
from jaxcount.partitions.generalized import GeneralizedNBPartition
from jaxcount.partitions.priors import ChineseRestaurantProcess, PartitionPrior, UniformProcess

PARAMETERS = ("concentration", "discount", "probs")
"""Every family's unconstrained parameters have these three elements, though it may use fewer."""


@dataclass(frozen=True)
class Family:
    """A kind of prior.

    Attributes:
        make: the class of the prior.
        ranges: for each parameter that it has, the range within which a user may fix it.
    """

    kind: PriorKind
    make: Callable[..., PartitionPrior]
    ranges: dict[str, tuple[float, float]]

    def unconstrained(self, concentration: float, discount: float, probs: float) -> np.ndarray:
        """ln θ, a form of the discount a, and the logit of p.

        That form is ln(1 − a) for the generalized prior, whose discount may be negative, and
        otherwise the logit.
        """
        of_discount = np.log1p(-discount) if self.kind.is_generalized else logit(discount)
        return np.array([np.log(concentration), of_discount, logit(probs)])

    def values(self, unconstrained: np.ndarray) -> dict[str, np.ndarray]:
        """This family's parameters by name, from unconstrained ones along a last axis."""
        of_discount = unconstrained[..., DISCOUNT]
        values = {
            "concentration": np.exp(unconstrained[..., CONCENTRATION]),
            "discount": -np.expm1(of_discount) if self.kind.is_generalized else expit(of_discount),
            "probs": expit(unconstrained[..., PROBS]),
        }
        return {name: values[name] for name in self.ranges}


_CONCENTRATION = {"concentration": (1e-9, 1e9)}
_NEARLY_ONE = 0.999999
_RESTAURANT = PriorKind(is_exchangeable=True, is_generalized=False)

FAMILIES = {
    "uniform": Family(
        PriorKind(is_exchangeable=False, is_generalized=False), UniformProcess, _CONCENTRATION
    ),
    "dirichlet": Family(_RESTAURANT, ChineseRestaurantProcess, _CONCENTRATION),
    "pitman-yor": Family(
        _RESTAURANT, ChineseRestaurantProcess, _CONCENTRATION | {"discount": (0, _NEARLY_ONE)}
    ),
    "generalized": Family(
        PriorKind(is_exchangeable=True, is_generalized=True),
        GeneralizedNBPartition,
        _CONCENTRATION | {"discount": (-1e3, _NEARLY_ONE), "probs": (1e-9, _NEARLY_ONE)},
    ),
}
