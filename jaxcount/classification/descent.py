"""Optax's L-BFGS on an objective that the host computes from sparse products."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np
import optax

from jaxcount.counts.padding import bucket

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

_MANY_PARAMETERS = 2**22
_SUFFICIENT_DECREASE, _FLATTER, _MAX_TRIALS, _TOLERANCE = 1e-4, 0.9, 12, 1e-6


@cache
def _lbfgs(memory_size: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    method = optax.scale_by_lbfgs(memory_size=memory_size)
    return jax.jit(method.init), jax.jit(method.update, donate_argnums=1)


def minimise(objective: Objective, scales: np.ndarray, max_steps: int) -> np.ndarray:
    """Start from zeros. ``scales`` are rough standard deviations, and one of 0 fixes its value."""
    size, scales = len(scales), scales.astype(np.float32, copy=False)
    length = bucket(size, 2**14)
    start, direction = _lbfgs(6 if size < _MANY_PARAMETERS else 3)

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        with np.errstate(over="ignore", invalid="ignore"):  # a step too long is refused below
            value, gradient = objective(point[:size] * scales)
            padded = np.zeros(length, np.float32)
            np.multiply(gradient, scales, out=padded[:size])
            return value, padded

    point = np.zeros(length, np.float32)
    (value, gradient), state = evaluate(point), start(point)
    for _ in range(max_steps):
        uphill, state = direction(gradient, state, point)
        better = _line_search(evaluate, point, value, gradient, -np.asarray(uphill))
        if better is None:
            break
        before, (point, value, gradient) = value, better
        if before - value < _TOLERANCE * before:
            break
    return point[:size] * scales


def _line_search(
    evaluate: Objective, point: np.ndarray, value: float, gradient: np.ndarray, step: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray] | None:
    """A lower point, with its value and gradient, by bisection on the weak Wolfe conditions.

    The loss is concave in a temperature that is too low. A step that ended there, where the slope
    is still steepening, would turn the next one uphill.
    """
    slope, better = min(float((step * gradient).sum()), 0), None
    short, length, long = 0.0, 1.0, np.inf
    for _ in range(_MAX_TRIALS):
        trial = point + length * step
        found = evaluate(trial)
        if found[0] < value + _SUFFICIENT_DECREASE * length * slope:
            short, better = length, (trial, *found)
            if (step * found[1]).sum() >= _FLATTER * slope:
                break
        else:
            long = length
        length = min(4 * length, (short + long) / 2)
    return better
