"""The prediction rules of the processes whose row sums can be fixed.

Each topic has a *weight* w. A token of row j joins a topic where that row already has n tokens with
odds (n + α) s, and a new topic with the odds of n = 0 and w = γ/b. Within a topic, n is the odds of
the row's present tables, and α of a new one.

======  =========  ==========  =====  =====
        total a    mean of w   α      s
======  =========  ==========  =====  =====
BNBP    tokens     a/(a + b)   rⱼ     w
GNBP    tables     a/b         w      1
======  =========  ==========  =====  =====
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from jax import Array

from jaxcount.partitions import row_sums
from jaxcount.processes.bnbp import BNBP
from jaxcount.processes.gnbp import GNBP
from jaxcount.processes.process import Process


class Rule(ABC):
    """Plain arithmetic on NumPy or JAX arrays. An instance can be a static argument."""

    process: ClassVar[Process]
    needs_tables: ClassVar[bool]
    needs_exposure: ClassVar[bool]
    log_row_sums: Callable[[tuple[int, ...], Array, Array, Array], Array]

    @abstractmethod
    def mean_weight(self, totals: Any, rate: Any) -> Any: ...

    @abstractmethod
    def pseudocount(self, exposure: Any, weights: Any) -> Any:
        """α."""

    @abstractmethod
    def scale(self, weights: Any) -> Any:
        """s."""

    def totals(self, tokens: Any, tables: Any) -> Any:
        return tables if self.needs_tables else tokens

    def row_scales(self, exposure: Any) -> Any:
        """The factor of α that depends on the row."""
        return exposure if self.needs_exposure else 0 * exposure + 1

    def odds(self, counts: Any, exposure: Any, weights: Any) -> Any:
        return (counts + self.pseudocount(exposure, weights)) * self.scale(weights)


class BetaRule(Rule):
    process = BNBP._process
    needs_tables, needs_exposure = False, True
    log_row_sums = staticmethod(row_sums.by_recursion)

    def mean_weight(self, totals: Any, rate: Any) -> Any:
        return totals / (totals + rate)

    def pseudocount(self, exposure: Any, weights: Any) -> Any:
        return exposure

    def scale(self, weights: Any) -> Any:
        return weights


class GammaRule(Rule):
    process = GNBP._process
    needs_tables, needs_exposure = True, False
    log_row_sums = staticmethod(row_sums.by_quadrature)

    def mean_weight(self, totals: Any, rate: Any) -> Any:
        return totals / rate

    def pseudocount(self, exposure: Any, weights: Any) -> Any:
        return weights

    def scale(self, weights: Any) -> Any:
        return 1


RULES: dict[str, Rule] = {rule.process.name: rule for rule in (BetaRule(), GammaRule())}
