"""The NBP's formulas for the loops. Its other formulas are the defaults of `process_formulas`."""

from typing import NamedTuple

from jaxcount.numerics.loops.special_functions import log1p, log_rising_ratio
from jaxcount.processes.loops import process_formulas as interface
from jaxcount.processes.loops.process_formulas import LONGEST_PRODUCT
from jaxcount.runtime.vectors import Real, full


class NBPFormulas(NamedTuple):
    """It holds no data. Its class selects the functions of this module."""


@interface.row_terms.register
def _row_terms(
    process: NBPFormulas, rate: Real, row_parameter: Real, exposure: Real
) -> tuple[Real, Real]:
    """Each unit of a count brings the factor 1/(b + 1)."""
    return -log1p(rate), full(0.0)


@interface.count_term.register
def _count_term(
    process: NBPFormulas, count: float, shape: Real, rate: Real, exposure: Real
) -> tuple[Real, Real]:
    """(a + 1)ₙ₋₁ / n!, where a is the shape and n the count."""
    if count > LONGEST_PRODUCT:
        return full(1 / count), log_rising_ratio(full(1.0), shape, full(count - 1))
    product = full(1.0)
    for i in range(1, int(count)):
        product *= (shape + i) * (1 / (i + 1))
    return product, full(0.0)
