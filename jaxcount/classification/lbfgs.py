"""L-BFGS (Liu and Nocedal, 1989) in float32, for an objective that compiled loops evaluate."""

from collections import deque
from collections.abc import Callable

import numpy as np

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

_MANY_PARAMETERS = 2**22
_SUFFICIENT_DECREASE = 1e-4
_FLATTER = 0.9
_MAX_TRIALS = 12
_TOLERANCE = 1e-6


def _dot(first: np.ndarray, second: np.ndarray) -> float:
    # BLAS would start threads of its own, and its sums would depend on their number.
    return float(np.einsum("i,i", first, second))


def _direction(
    gradient: np.ndarray, history: deque[tuple[np.ndarray, np.ndarray, float]]
) -> np.ndarray:
    """The two-loop recursion, over earlier steps, their changes of gradient, and their products."""
    result = -gradient
    weights = []
    if not history:
        return result / max(_dot(gradient, gradient) ** 0.5, 1)
    for step, change, product in reversed(history):
        weights.append(_dot(step, result) / product)
        result -= weights[-1] * change
    _, change, product = history[-1]
    result *= product / _dot(change, change)
    for step, change, product in history:
        result += (weights.pop() - _dot(change, result) / product) * step
    return result


def minimise(objective: Objective, scales: np.ndarray, max_steps: int) -> np.ndarray:
    """Minimise a function by L-BFGS.

    Start from zeros. ``scales`` are rough standard deviations, and one of 0 fixes its value.
    """
    scales = scales.astype(np.float32, copy=False)
    history: deque[tuple[np.ndarray, np.ndarray, float]]
    history = deque(maxlen=6 if len(scales) < _MANY_PARAMETERS else 3)

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        with np.errstate(over="ignore", invalid="ignore"):  # a step too long is refused below
            value, gradient = objective(point * scales)
            return value, np.multiply(gradient, scales, dtype=np.float32)

    point = np.zeros(len(scales), np.float32)
    value, gradient = evaluate(point)
    for _ in range(max_steps):
        better = _line_search(evaluate, point, value, gradient, _direction(gradient, history))
        if better is None:
            break
        step = better[0] - point
        change = better[2] - gradient
        product = _dot(step, change)
        if product > 0:
            history.append((step, change, product))
        before = value
        (point, value, gradient) = better
        if before - value < _TOLERANCE * before:
            break
    return point * scales


def _line_search(
    evaluate: Objective, point: np.ndarray, value: float, gradient: np.ndarray, step: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray] | None:
    """A lower point, with its value and gradient, by bisection on the weak Wolfe conditions.

    The loss is concave in a temperature that is too low. A step that ended there, where the slope
    is still steepening, would turn the next one uphill.
    """
    slope = min(_dot(step, gradient), 0)
    better = None
    short = 0.0
    length = 1.0
    long = np.inf
    for _ in range(_MAX_TRIALS):
        trial = point + length * step
        found = evaluate(trial)
        if found[0] < value + _SUFFICIENT_DECREASE * length * slope:
            short = length
            better = (trial, *found)
            if _dot(step, found[1]) >= _FLATTER * slope:
                break
        else:
            long = length
        length = min(4 * length, (short + long) / 2)
    return better
