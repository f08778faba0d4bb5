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
    r = mp.mpf(r)
    c = mp.mpf(c)
    return mp.rf(r, n) / (n * mp.rf(c + r, n) * (mp.digamma(c + r) - mp.digamma(c)))


def beta_negative_binomial(n, r, a, b):
    r, a, b = map(mp.mpf, (r, a, b))
    return mp.rf(r, n) * mp.beta(a + n, b + r) / (mp.factorial(n) * mp.beta(a, b))


def rising_integral(a, d, counts):
    """∫ r^(a−1) exp(−d r) Π (r)ₙ dr: a Stirling sum, or quadrature when that is too long."""
    a = mp.mpf(a)
    d = mp.mpf(d)
    if sum(counts) <= 800:
        product = [1]
        for n in counts:
            row = stirling_row(n)
            previous = product
            product = [0] * (len(previous) + n)
            for i, x in enumerate(previous):
                for j, y in enumerate(row):
                    product[i + j] += x * y
        return mp.fsum(s * mp.gamma(a + k) / d ** (a + k) for k, s in enumerate(product) if s)

    def log_integrand(u):
        r = mp.exp(u)
        return a * u - d * r + mp.fsum(mp.loggamma(r + n) - mp.loggamma(r) for n in counts)

    low = mp.mpf(-40)
    high = mp.mpf(40)
    for _ in range(80):
        left = (2 * low + high) / 3
        right = (low + 2 * high) / 3
        low, high = (left, high) if log_integrand(left) < log_integrand(right) else (low, right)
    width = 1 / mp.sqrt(-mp.diff(log_integrand, low, 2))
    peak = log_integrand(low)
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


def exposures(process, own):
    return [{"nbp": lambda _: 1, "gnbp": hazard, "bnbp": mp.mpf}[process](x) for x in own]


def column_rate(process, c, exposure):
    if process == "bnbp":
        return mp.digamma(c + exposure) - mp.digamma(c)
    return mp.log1p(exposure / c)


def column_weight(process, column, b, own, tables=None):
    """w(column). ``own`` is all ones for the NBP, p for the GNBP and r for the BNBP."""
    front = 1 / mp.fprod(mp.factorial(n) for n in column)
    if process == "nbp":
        return front * mp.gamma(sum(column)) / b ** sum(column)
    if process == "bnbp":
        rising = mp.fprod(mp.rf(r, n) for r, n in zip(own, column, strict=True))
        return front * mp.beta(sum(column), b) * rising
    front *= mp.fprod(mp.mpf(p) ** n for p, n in zip(own, column, strict=True))
    if tables is None:
        return front * rising_integral(0, b, column)
    ways = mp.fprod(stirling_row(n)[t] for n, t in zip(column, tables, strict=True))
    return front * ways * mp.gamma(sum(tables)) / b ** sum(tables)


def log_matrix(process, counts, mass, c, own, tables=None):
    exposure = mp.fsum(exposures(process, own))
    weights = [
        column_weight(
            process, column, c + exposure, own, None if tables is None else tables[:, k].tolist()
        )
        for k, column in enumerate(counts.T.tolist())
        if any(column)
    ]
    value = mp.fprod(mass * weight for weight in weights) / mp.factorial(len(weights))
    return float(mp.log(value) - mass * column_rate(process, mp.mpf(c), exposure))


def old_count(process, n, total, b, own):
    if process == "nbp":
        return negative_binomial(n, total, 1 / (mp.mpf(b) + 1))
    if process == "gnbp":
        return gamma_negative_binomial(n, total, b, own)
    return beta_negative_binomial(n, own, total, b)


def new_count(process, n, b, own):
    if process == "nbp":
        return logarithmic(n, 1 / (mp.mpf(b) + 1))
    return log_logarithmic(n, b, own) if process == "gnbp" else digamma(n, own, b)


def log_row(process, vocabulary, row, totals, mass, b, own):
    """The score of a row by a visit to every feature. A ``vocabulary`` of None normalises it."""
    row = [int(n) for n in row]
    totals = [float(a) for a in totals]
    pairs = list(zip(row, totals + [0] * (len(row) - len(totals)), strict=True))
    if vocabulary == "finite":
        offset = mp.mpf(mass) / len(row)
        return float(mp.fsum(mp.log(old_count(process, n, a + offset, b, own)) for n, a in pairs))
    old = [old_count(process, n, a, b, own) for n, a in pairs if a]
    new = [new_count(process, n, b, own) for n, a in pairs if n and not a]
    rate = mass * column_rate(process, mp.mpf(b), exposures(process, [own])[0])
    value = mp.fprod(old + new) * rate ** len(new) / mp.factorial(len(new))
    if vocabulary == "infinite":
        value /= mp.rf(len(old) + 1, len(new))
    return float(mp.log(value) - rate)


def log_shared_row(process, row, totals, presence, mass, b, own):
    """The same where ``presence`` classes have seen each feature, and share a base measure."""
    presence = [int(c) for c in presence]
    unseen = mp.mpf(presence.count(1) + 1) / (sum(presence) + 2)
    unit = (1 - unseen) / sum(c - 0.5 for c in presence if c)
    rate = mass * unseen * column_rate(process, mp.mpf(b), exposures(process, [own])[0])
    factors = [
        old_count(process, int(n), float(a) + mass * unit * (c - 0.5), b, own)
        if c
        else rate * new_count(process, int(n), b, own)
        for n, a, c in zip(row, totals, presence, strict=True)
        if c or n
    ]
    return float(mp.log(mp.fprod(factors)) - rate)
