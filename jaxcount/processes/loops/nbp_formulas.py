"""The NBP's formulas for the loops."""

from typing import NamedTuple

from jaxcount.numerics.loops.special_functions import log1p, log_rising_ratio
from jaxcount.processes.loops.process_formulas import LONGEST_PRODUCT, count_term, row_terms
from jaxcount.runtime.vectors import Real, full


class NBPFormulas(NamedTuple):
    pass


@row_terms.register
def _(process: NBPFormulas, rate: Real, row_parameter: Real, exposure: Real) -> tuple[Real, Real]:
    return -log1p(rate), full(0.0)


@count_term.register
def _(
    process: NBPFormulas, count: float, shape: Real, rate: Real, exposure: Real
) -> tuple[Real, Real]:
    if count > LONGEST_PRODUCT:
        return full(1 / count), log_rising_ratio(full(1.0), shape, full(count - 1))
    product = full(1.0)
    for i in range(1, int(count)):
        product *= (shape + i) * (1 / (i + 1))
    return product, full(0.0)
