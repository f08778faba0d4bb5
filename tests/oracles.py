"""Slow, obvious formulas in 40-digit arithmetic."""

import json
from functools import cache
from pathlib import Path

import mpmath as mp

mp.mp.dps = 40

REFERENCE = json.loads(Path(__file__).with_name("reference_values.json").read_text())


@cache
def stirling_row(n):
    row = [1]
    for i in range(n):
        row = [i * same + fewer for same, fewer in zip([*row, 0], [0, *row], strict=True)]
    return row


def hazard(p):
    return -mp.log1p(-mp.mpf(p))


def negative_binomial(n, r, p):
    return mp.rf(r, n) * mp.mpf(p) ** n * mp.exp(-r * hazard(p)) / mp.factorial(n)


def logarithmic(n, p):
    return mp.mpf(p) ** n / (n * hazard(p))


def sum_logarithmic(n, terms, p):
    ways = mp.factorial(terms) * stirling_row(n)[terms] / mp.factorial(n)
    return ways * mp.mpf(p) ** n / hazard(p) ** terms


def restaurant_tables(tables, n, r):
    return stirling_row(n)[tables] * mp.mpf(r) ** tables / mp.rf(r, n)


def poisson_logarithmic(pair, r, p):
    n, tables = pair
    rate = r * hazard(p)
    return mp.exp(-rate) * rate**tables / mp.factorial(tables) * sum_logarithmic(n, tables, p)


def digamma(n, r, c):
    r, c = mp.mpf(r), mp.mpf(c)
    return mp.rf(r, n) / (n * mp.rf(c + r, n) * (mp.digamma(c + r) - mp.digamma(c)))


def beta_negative_binomial(n, r, a, b):
    r, a, b = map(mp.mpf, (r, a, b))
    return mp.rf(r, n) * mp.beta(a + n, b + r) / (mp.factorial(n) * mp.beta(a, b))


def rising_integral(a, d, counts):
    """∫ r^(a−1) exp(−d r) Π (r)ₙ dr: a Stirling sum, or quadrature when that is too long."""
    a, d = mp.mpf(a), mp.mpf(d)
    if sum(counts) <= 800:
        product = [1]
        for n in counts:
            row, previous = stirling_row(n), product
            product = [0] * (len(previous) + n)
            for i, x in enumerate(previous):
                for j, y in enumerate(row):
                    product[i + j] += x * y
        return mp.fsum(s * mp.gamma(a + k) / d ** (a + k) for k, s in enumerate(product) if s)

    def log_integrand(u):
        r = mp.exp(u)
        return a * u - d * r + mp.fsum(mp.loggamma(r + n) - mp.loggamma(r) for n in counts)

    low, high = mp.mpf(-40), mp.mpf(40)
    for _ in range(80):
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        low, high = (left, high) if log_integrand(left) < log_integrand(right) else (low, right)
    width, peak = 1 / mp.sqrt(-mp.diff(log_integrand, low, 2)), log_integrand(low)
    grid = (low + width * step / 6 for step in range(-300, 72))
    return mp.exp(peak) * width / 6 * mp.fsum(mp.exp(log_integrand(u) - peak) for u in grid)


def gamma_negative_binomial(n, a, b, p):
    front = mp.mpf(b) ** a / mp.gamma(a) * mp.mpf(p) ** n / mp.factorial(n)
    return front * rising_integral(a, b + hazard(p), [n])


def log_logarithmic(n, b, p):
    front = mp.mpf(p) ** n / mp.factorial(n) / mp.log1p(hazard(p) / b)
    return front * rising_integral(0, b + hazard(p), [n])


def log_beta(x, mass, b):
    def shifted_transform(z):
        return mp.exp(-mass * (mp.digamma(z) - mp.digamma(b)))

    with mp.workdps(80):
        return mp.exp(-b * mp.mpf(x)) * mp.invertlaplace(shifted_transform, x, method="talbot")
