"""The missing values of a Gaussian time step: integrating them out, and drawing them.

With the missing values x set to 0, a state's log density lacks the terms gᵀx − xᵀPx/2. P is the
precision of the missing values, and g depends on the values that are there. With P = LLᵀ and
z = L⁻¹g, integrating x out adds |z|²/2 − ln|L|, and x is distributed as L⁻ᵀ(z + noise).
"""

import math
from typing import NamedTuple

import numpy as np

from jaxcount.numerics.loops.draws import branch, uniform
from jaxcount.numerics.loops.special_functions import log
from jaxcount.runtime.compiling import helper, separate

_LEAST_PIVOT = 1e-200


class Gaps(NamedTuple):
    """The values that one time step lacks."""

    values: np.ndarray  # those of all time steps
    first: int  # the index of this step's first value
    num_features: int
    features: np.ndarray  # It starts with the features that are missing.
    num_missing: int


@helper
def gaps_of(
    values: np.ndarray, missing: np.ndarray, first: int, stop: int, features: np.ndarray
) -> Gaps:
    """List the missing values from ``first`` to ``stop`` in the scratch space ``features``."""
    count = 0
    for entry in range(first, stop):
        if missing[entry]:
            features[count] = entry - first
            count += 1
    return Gaps(values, first, stop - first, features, count)


@helper
def _packed(i: int, j: int) -> int:
    """The index of a cell of a symmetric matrix whose lower triangle is stored row by row."""
    row = max(i, j)
    return row * (row + 1) // 2 + min(i, j)


@separate
def integrate_gaps(
    gaps: Gaps, natural: np.ndarray, start: int, stride: int, factor: np.ndarray
) -> float:
    """What integrating the gaps out adds to the log density of one state.

    That state's natural parameter i is ``natural[start + i * stride]``. ``factor`` is left holding
    L, packed, with z as one more row.
    """
    num_missing = gaps.num_missing
    pairs_start = start + (1 + gaps.num_features) * stride
    value = 0.0
    for j in range(num_missing):
        # gⱼ is the feature's own parameter, plus its pairs with the values that are there.
        feature = gaps.features[j]
        slope = natural[start + (1 + feature) * stride]
        for other in range(gaps.num_features):
            coefficient = natural[pairs_start + _packed(feature, other) * stride]
            slope += coefficient * gaps.values[gaps.first + other]

        # This is column j of Cholesky's factorisation of P. With g as one more row of P, the same
        # steps make the forward substitution that gives z.
        pivot = 1.0
        for i in range(j, num_missing + 1):
            cell = slope
            if i < num_missing:
                # The parameter of a square is −Pⱼⱼ/2, and that of another pair is −Pᵢⱼ.
                coefficient = natural[pairs_start + _packed(gaps.features[i], feature) * stride]
                cell = -2 * coefficient if i == j else -coefficient
            for k in range(j):
                cell -= factor[_packed(i, k)] * factor[_packed(j, k)]
            if i == j:
                cell = max(cell, _LEAST_PIVOT)
                pivot = math.sqrt(cell)
            factor[_packed(i, j)] = cell / pivot
        z = factor[_packed(num_missing, j)]
        value += z * z / 2 - log(pivot)
    return value


@helper
def draw_gaps(seed: np.uint64, gaps: Gaps, factor: np.ndarray, completed: np.ndarray) -> None:
    """Draw the missing values into ``completed``, from the factor that `integrate_gaps` left."""
    for j in range(gaps.num_missing - 1, -1, -1):
        entry = gaps.first + gaps.features[j]
        # The noise is normal, by Box and Muller's method.
        radius = math.sqrt(-2 * log(uniform(branch(seed, 0), entry)))
        noise = radius * math.cos(math.pi * uniform(branch(seed, 1), entry))
        # Back substitution solves Lᵀx = z + noise.
        value = factor[_packed(gaps.num_missing, j)] + noise
        for i in range(j + 1, gaps.num_missing):
            value -= factor[_packed(i, j)] * completed[gaps.first + gaps.features[i]]
        completed[entry] = value / factor[_packed(j, j)]
