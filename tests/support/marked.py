"""The marked GNBP's density as its definition states it, on fine grids."""

import numpy as np
from scipy import special


def _log_area(log_density, low, high, size):
    """The trapezoid rule along the last axis, on a grid that closes in on the mass three times."""
    for _ in range(4):
        x = np.linspace(low, high, size, axis=-1)
        values = log_density(x)
        matters = values > values.max(-1, keepdims=True) - 40
        step = (high - low) / (size - 1)
        high = high - step * (matters[..., ::-1].argmax(-1) - 1)
        low = low + step * (matters.argmax(-1) - 1)
    return special.logsumexp(values, -1) + np.log(step)


def log_column(column, logits, c, shape, discount):
    counts = column[column > 0]

    def given_marks(marks):
        rates = c + np.logaddexp(0, logits[:, None] + marks).sum(0)

        def log_density(x):
            # This change of variable shortens the long tail of ln r.
            log_r = x - np.exp(-x - 10)
            r = np.exp(log_r)
            rising = sum(log_r + special.gammaln(r + n) - special.gammaln(r + 1) for n in counts)
            return rising - discount * log_r - rates[:, None] * r + np.log1p(np.exp(-x - 10))

        ones = np.ones(len(marks))
        value = _log_area(log_density, -17 * ones, 25 * ones, 200)
        value += counts @ special.log_expit(logits[column > 0, None] + marks)
        return value + np.log(shape) + shape * marks - np.exp(shape * marks)

    constant = special.gammaln(counts + 1).sum() + special.gammaln(1 - discount)
    return _log_area(given_marks, np.array(-80.0), np.array(12 / shape), 400) - constant


def column_rate(logits, c, shape, discount):
    standard = np.linspace(-45, 5, 20_000)
    growth = np.log1p(np.logaddexp(0, logits[:, None] + standard / shape).sum(0) / c)
    rates = c**discount * growth * special.exprel(discount * growth)
    return np.trapezoid(rates * np.exp(standard - np.exp(standard)), standard)


def log_density(counts, mass, c, logits, shape, discount):
    seen = counts.T[counts.any(0)]
    value = sum(np.log(mass) + log_column(column, logits, c, shape, discount) for column in seen)
    return value - mass * column_rate(logits, c, shape, discount) - special.gammaln(len(seen) + 1)
