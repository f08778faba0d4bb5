"""The formulas that compiled loops need from a process. `processes.process` defines the symbols.

A loop knows a process as a named tuple, whose class selects the version of each function below.
The process's own module registers those versions. The defaults are those of a gamma process whose
rows have no parameter.

An argument of type `Real` may be a vector. The scorer passes vectors, with one class in each lane.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.numerics.loops.special_functions import CurveTables, log1p
from jaxcount.runtime.compiling import generic
from jaxcount.runtime.vectors import Real, full

LONGEST_PRODUCT = 16
"""Up to this count, a rising factorial is cheapest as a product, and cannot overflow."""


class RowData(NamedTuple):
    """What the posterior of the row parameters needs of a matrix.

    Attributes:
        totals: the sum of each row's counts.
        sizes: each row's number of non-zeros.
        curves: each row's log likelihood in its parameter, if the process tabulates that.
        prior: the pair `Hyperpriors.row`.
    """

    totals: np.ndarray
    sizes: np.ndarray
    curves: CurveTables
    prior: np.ndarray


@generic
def exposure_of(process: tuple, row_parameter: Real) -> Real:
    """The loop form of `RowParameter.exposure`."""
    return row_parameter


@generic
def column_rate(process: tuple, rate: Real, exposure: Real) -> Real:
    """λ: the expected number of new columns, for each unit of mass."""
    return log1p(exposure / rate)


@generic
def column_rate_derivatives(process: tuple, rate: float, exposure: float) -> tuple[float, float]:
    """The first and second derivatives of λ in the exposure."""
    slope = 1 / (rate + exposure)
    return slope, -slope * slope


@generic
def log_mass_unit(process: tuple, concentration: float) -> float:
    """The loop form of `Process.log_mass_unit`, with 0 in place of None."""
    return 0.0


@generic
def log_zero(process: tuple, total: Real, rate: Real, exposure: Real) -> Real:
    """The log probability that a new row has a count of 0 in a column with this total."""
    return -total * log1p(exposure / rate)


@generic
def row_parameter_of(process: tuple, unconstrained: float) -> float:
    """A row parameter, from its unconstrained form."""
    return 1.0


@generic
def fill_log_rows(
    process: tuple,
    rows: RowData,
    unconstrained: np.ndarray,
    shift: float,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    """Fill ``out[j]`` with the terms of the log posterior that involve only row j's parameter.

    They are evaluated at ``unconstrained[j] + shift``. ``work`` is scratch space of that length.
    """


@generic
def propose_rows(
    process: tuple,
    seed: np.uint64,
    rows: RowData,
    weight: float,
    exact: bool,
    unconstrained: np.ndarray,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    """Fill ``out`` with new unconstrained row parameters: the loop form of `RowParameter.update`.

    The move must be *reversible* for the rows' conditional given ``weight``, the total weight of
    all columns, since the collapsed sweep uses it as a proposal. Without ``exact``, it may skip any
    correction of its own. ``work`` is scratch space, with at least three
    rows as long as ``unconstrained``.
    """


@generic
def plug_in(process: tuple, counts: np.ndarray, prior: np.ndarray, total_weight: Real) -> Real:
    """The published estimate of the parameter of a new row whose non-zeros are ``counts``."""
    return full(1.0)


@generic
def row_terms(process: tuple, rate: Real, row_parameter: Real, exposure: Real) -> tuple[Real, Real]:
    """What a row's log score gains for each unit of its total, and for each of its non-zeros.

    These are the two coefficients of `Process.log_row_terms`.
    """
    raise NotImplementedError


@generic
def count_term(
    process: tuple, count: float, shape: Real, rate: Real, exposure: Real
) -> tuple[Real, Real]:
    """The loop form of `Process.count_term`, for a column whose total is ``shape``.

    The result (factor, exponent) stands for factor × exp(exponent). The factor is at most 1e250.
    """
    raise NotImplementedError
