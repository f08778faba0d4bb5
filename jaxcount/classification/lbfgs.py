"""L-BFGS (Liu and Nocedal, 1989) in float32, for an objective that compiled loops evaluate."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""A function from a point to its value and its gradient."""

# The number of earlier steps that are remembered. With many parameters it is fewer, to save memory.
_HISTORY = 6
_SHORT_HISTORY = 3
_MANY_PARAMETERS = 2**22

# The constants of the two Wolfe conditions, and the limits of the line search.
_SUFFICIENT_DECREASE = 1e-4
_CURVATURE = 0.9
_MAX_TRIALS = 12
_MAX_GROWTH = 4

_TOLERANCE = 1e-6
"""The descent stops when a step lowers the value by less than this share of it."""


class _Evaluation(NamedTuple):
    point: np.ndarray
    value: float
    gradient: np.ndarray


class _Update(NamedTuple):
    """An earlier step, the change that it made to the gradient, and their dot product."""

    step: np.ndarray
    gradient_change: np.ndarray
    product: float


def minimise(objective: Objective, scales: np.ndarray, max_steps: int) -> np.ndarray:
    """The lowest point that a descent from zeros finds.

    ``scales`` has a rough standard deviation for each parameter. A scale of 0 fixes its parameter.
    """
    scales = scales.astype(np.float32, copy=False)
    history_length = _HISTORY if len(scales) < _MANY_PARAMETERS else _SHORT_HISTORY
    history: deque[_Update] = deque(maxlen=history_length)

    # The descent works on the parameters divided by their scales.
    def evaluate(point: np.ndarray) -> _Evaluation:
        # A step that is too long may overflow, and the line search then refuses it.
        with np.errstate(over="ignore", invalid="ignore"):
            value, gradient = objective(point * scales)
            return _Evaluation(point, value, np.multiply(gradient, scales, dtype=np.float32))

    current = evaluate(np.zeros(len(scales), np.float32))
    for _ in range(max_steps):
        better = _line_search(evaluate, current, _direction(current.gradient, history))
        if better is None:
            break
        step = better.point - current.point
        gradient_change = better.gradient - current.gradient
        product = _dot(step, gradient_change)
        # Only a step along which the objective curves upwards keeps the Hessian positive definite.
        if product > 0:
            history.append(_Update(step, gradient_change, product))
        has_converged = current.value - better.value < _TOLERANCE * current.value
        current = better
        if has_converged:
            break
    return current.point * scales


def _dot(first: np.ndarray, second: np.ndarray) -> float:
    # BLAS would start threads of its own, and its sums would depend on their number.
    return float(np.einsum("i,i", first, second))


def _direction(gradient: np.ndarray, history: deque[_Update]) -> np.ndarray:
    """Minus the gradient times the estimated inverse Hessian, by the two-loop recursion."""
    direction = -gradient
    if not history:
        # Nothing is known of the curvature yet, so the first step is at most 1 long.
        return direction / max(_dot(gradient, gradient) ** 0.5, 1)

    weights = []
    for update in reversed(history):
        weight = _dot(update.step, direction) / update.product
        direction -= weight * update.gradient_change
        weights.append(weight)
    newest = history[-1]
    direction *= newest.product / _dot(newest.gradient_change, newest.gradient_change)
    for update, weight in zip(history, reversed(weights), strict=True):
        correction = _dot(update.gradient_change, direction) / update.product
        direction += (weight - correction) * update.step
    return direction


def _line_search(
    evaluate: Callable[[np.ndarray], _Evaluation], start: _Evaluation, direction: np.ndarray
) -> _Evaluation | None:
    """A lower point along the direction, by bisection on the weak Wolfe conditions, or None.

    A decrease alone is not enough. The loss is concave in a temperature that is too low, and a step
    that ended there, where the slope is still steepening, would turn the next one uphill.
    """
    slope = min(_dot(direction, start.gradient), 0)
    better = None
    too_short = 0.0
    too_long = np.inf
    length = 1.0
    for _ in range(_MAX_TRIALS):
        trial = evaluate(start.point + length * direction)
        if trial.value < start.value + _SUFFICIENT_DECREASE * length * slope:
            better = trial
            has_flattened = _dot(direction, trial.gradient) >= _CURVATURE * slope
            if has_flattened:
                break
            too_short = length
        else:
            too_long = length
        length = min(_MAX_GROWTH * length, (too_short + too_long) / 2)
    return better
