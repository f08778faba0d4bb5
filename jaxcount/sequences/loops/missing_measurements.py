"""The missing values of a Gaussian step: integrating them out, and drawing them.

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
    """A step that lacks ``size`` values, whose features are the first in ``features``."""

    values: np.ndarray
    first: int  # the index of the step's first value
    num_features: int
    features: np.ndarray
    size: int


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
    count = gaps.size
    pairs = start + (1 + gaps.num_features) * stride
    value = 0.0
    for j in range(count):
        feature = gaps.features[j]
        slope = natural[start + (1 + feature) * stride]
        for other in range(gaps.num_features):
            coefficient = natural[pairs + _packed(feature, other) * stride]
            slope += coefficient * gaps.values[gaps.first + other]

        # Column j of Cholesky's factorisation, whose last row is the forward substitution.
        pivot = 1.0
        for i in range(j, count + 1):
            cell = slope
            if i < count:
                coefficient = natural[pairs + _packed(gaps.features[i], feature) * stride]
                cell = -2 * coefficient if i == j else -coefficient
            for k in range(j):
                cell -= factor[_packed(i, k)] * factor[_packed(j, k)]
            if i == j:
                cell = max(cell, _LEAST_PIVOT)
                pivot = math.sqrt(cell)
            factor[_packed(i, j)] = cell / pivot
        z = factor[_packed(count, j)]
        value += z * z / 2 - log(pivot)
    return value


@helper
def draw_gaps(seed: np.uint64, gaps: Gaps, factor: np.ndarray, completed: np.ndarray) -> None:
    """Draw the missing values into ``completed``, from the factor that `integrate_gaps` left."""
    for j in range(gaps.size - 1, -1, -1):
        entry = gaps.first + gaps.features[j]
        radius = math.sqrt(-2 * log(uniform(branch(seed, 0), entry)))
        noise = radius * math.cos(math.pi * uniform(branch(seed, 1), entry))
        value = factor[_packed(gaps.size, j)] + noise
        for i in range(j + 1, gaps.size):
            value -= factor[_packed(i, j)] * completed[gaps.first + gaps.features[i]]
        completed[entry] = value / factor[_packed(j, j)]
