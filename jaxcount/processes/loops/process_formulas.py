"""The formulas that the loops need from a process. `processes.process` defines the symbols.

A process is a named tuple, and its module registers its own version of each function. The defaults
are those of a gamma process whose rows have no parameter. The scorer passes vectors, with one
class in each lane.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxcount.numerics.loops.special_functions import CurveTables, log1p
from jaxcount.runtime.compiling import generic
from jaxcount.runtime.vectors import Real, full

LONGEST_PRODUCT = 16
"""Up to this count, a rising factorial is cheapest as a product, and cannot overflow."""


class RowData(NamedTuple):
    """Each row's total and non-zeros, its curve if the process has them, and `Hyperpriors.row`."""

    totals: np.ndarray
    sizes: np.ndarray
    curves: CurveTables
    prior: np.ndarray


@generic
def exposure_of(process: Any, row_parameter: Real) -> Real:
    return row_parameter


@generic
def column_rate(process: Any, rate: Real, exposure: Real) -> Real:
    """λ: the expected number of new columns, for each unit of mass."""
    return log1p(exposure / rate)


@generic
def column_rate_derivatives(process: Any, rate: float, exposure: float) -> tuple[float, float]:
    """The first and second derivatives of λ in the exposure."""
    slope = 1 / (rate + exposure)
    return slope, -slope * slope


@generic
def log_mass_unit(process: Any, concentration: float) -> float:
    """`Process.log_mass_unit`, or 0."""
    return 0.0


@generic
def log_zero(process: Any, total: Real, rate: Real, exposure: Real) -> Real:
    """ln P(0) in a column with this total."""
    return -total * log1p(exposure / rate)


@generic
def row_parameter_of(process: Any, free: float) -> float:
    """A row's parameter, from its form on the whole real line."""
    return 1.0


@generic
def fill_log_rows(
    process: Any, rows: RowData, free: np.ndarray, shift: float, out: np.ndarray, work: np.ndarray
) -> None:
    """The log posterior's terms in one row's parameter alone, at ``free + shift``."""


@generic
def propose_rows(
    process: Any,
    seed: np.uint64,
    rows: RowData,
    weight: float,
    exact: bool,
    free: np.ndarray,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    """The loop form of `RowParameter.update`. ``work`` has four rows as long as ``free``."""


@generic
def plug_in(process: Any, counts: np.ndarray, prior: np.ndarray, total_weight: Real) -> Real:
    """The published estimate of the parameter of a new row with these non-zeros."""
    return full(1.0)


@generic
def row_terms(process: Any, rate: Real, row_parameter: Real, exposure: Real) -> tuple[Real, Real]:
    """What a row's log score gains for each unit of a count, and for each non-zero."""
    raise NotImplementedError


@generic
def count_term(
    process: Any, count: float, shape: Real, rate: Real, exposure: Real
) -> tuple[Real, Real]:
    """`Process.term`, as (x, y) for x·exp(y). x is at most 1e250."""
    raise NotImplementedError
