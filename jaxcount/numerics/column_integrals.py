"""The weight r of a GNBP column with its tables summed out, on the host.

Given the rate b and the column's counts n, r has a density in proportion to
r⁻¹ exp(−b r) Π (r)ₙ/n!, which is log-concave. Its integral is Z(b). A discount a multiplies
it by r⁻ᵃ/Γ(1 − a).
"""

import math
from functools import partial

import numpy as np
from numpy.polynomial import chebyshev
from scipy import sparse
from scipy.special import gammaln

from jaxcount.numerics import curves
from jaxcount.numerics.curves import NUM_TERMS, Axis, Curves
from jaxcount.numerics.quadrature import MAX_NEWTON_STEPS, MODE_TOLERANCE, NODES, WEIGHTS
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.threads import parallel_map

_COLUMNS_AT_ONCE = 512
_INTEGRALS_AT_ONCE = 512
_DRAWS_AT_ONCE = 2**15
_WIDTHS_PER_UNIT = 6
_PANEL_WIDTH = 1.0
_DISCOUNTED_PANEL_WIDTH = 3.0
_MAX_HALVINGS = 6
_TOLERANCE = 1e-10
_DISCOUNTED_TOLERANCE = 1e-8
_DIFFERENCE_STEP = 1e-3

# A panel's series comes from the value and the slope at half as many points as it has terms.
_POINTS = chebyshev.chebpts1(NUM_TERMS // 2)
_TERMS = np.eye(NUM_TERMS)
_TO_SERIES = np.linalg.inv(
    np.hstack([chebyshev.chebval(_POINTS, terms) for terms in (_TERMS, chebyshev.chebder(_TERMS))])
)
# This turns a panel's series into those of its left and right halves.
_FINE = chebyshev.chebpts1(NUM_TERMS)
_TO_HALVES = np.hstack(
    [
        chebyshev.chebfit(_FINE, chebyshev.chebvander(half, NUM_TERMS - 1), NUM_TERMS - 1).T
        for half in ((_FINE - 1) / 2, (_FINE + 1) / 2)
    ]
)


class ColumnIntegrals:
    """The posterior of each GNBP column's weight r, and its normaliser Z.

    ``tallies`` is columns × ``counts``, and says how often each column holds each distinct count.
    The methods take flat arrays that pair a column with a rate.

    Attributes:
        sizes: each column's number of non-zeros.
        totals: the sum of its counts.
    """

    def __init__(self, counts: np.ndarray, tallies: sparse.csr_array) -> None:
        used, indices = np.unique(tallies.indices, return_inverse=True)
        shape = tallies.shape[0], len(used)
        tallies = sparse.csr_array((tallies.data, indices, tallies.indptr), shape)
        self._products = curves.rising_curves(counts[used], tallies, num_terms=9, width=0.4)
        # The product grows as r to the power of the size near 0, and of the total near infinity.
        self.sizes = self._products.at_zero
        self.totals = self._products.at_infinity

    def _log_product(self, columns: np.ndarray, r: np.ndarray) -> np.ndarray:
        """ln Π (r)ₙ/n!, over each column's counts."""
        return curves.evaluate_on_host(self._products, columns, r)

    def _mode(
        self, columns: np.ndarray, rates: np.ndarray, discount: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mode in ln r and the width there, by bracketed Newton steps."""
        # At the mode, b r equals the slope of the log product in ln r, less the discount. That
        # slope lies between the size and the total, which brackets the mode.
        sizes = self.sizes[columns] - discount
        log_rates = np.log(rates)
        low = np.log(sizes) - log_rates
        high = np.log(self.totals[columns] - discount) - log_rates
        log_r = (low + high) / 2
        offsets = _DIFFERENCE_STEP * np.array([[-1], [0], [1]])
        for _ in range(MAX_NEWTON_STEPS):
            left, centre, right = self._log_product(columns, np.exp(log_r + offsets))
            slope = np.maximum((right - left) / (2 * _DIFFERENCE_STEP) - discount, sizes)
            curvature = np.maximum(slope - (left - 2 * centre + right) / _DIFFERENCE_STEP**2, sizes)
            gap = np.log(slope) - log_rates - log_r
            low = np.where(gap > 0, log_r, low)
            high = np.where(gap > 0, high, log_r)

            # A Newton step that leaves the bracket gives way to bisection.
            newton = log_r + gap * slope / curvature
            moved = np.where((newton >= low) & (newton <= high), newton, (low + high) / 2)
            width = curvature**-0.5
            step = np.abs(moved - log_r)
            log_r = moved
            if (step < MODE_TOLERANCE * width).all():
                break
        return log_r, width

    def integrate(self, columns: np.ndarray, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """ln Z, and the mean of r."""
        mode, width = self._mode(columns, rates)
        log_areas, means = np.empty((2, len(columns)))
        for start in range(0, len(columns), _INTEGRALS_AT_ONCE):
            part = slice(start, start + _INTEGRALS_AT_ONCE)
            r = np.exp(mode[part, None] + width[part, None] * NODES)
            terms = self._log_product(columns[part, None], r) - rates[part, None] * r
            peak = terms.max(1)
            terms = np.exp(terms - peak[:, None]) * WEIGHTS
            area = terms.sum(1)
            log_areas[part] = np.log(area * width[part]) + peak
            means[part] = (terms * r).sum(1) / area
        return log_areas, means

    def _terms(
        self, columns: np.ndarray, rates: np.ndarray, log_r: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log integrand at these nodes with no discount, and the share that the rule sums.

        With one non-zero n, a discount near 1 puts mass closer to r = 0 than any node. That mass is
        in the product's first term, r/n, which is left out of the share and integrated exactly.
        """
        r = np.exp(log_r)
        columns = columns[:, None]
        log_product = self._log_product(columns, r)
        has_one_count = self.sizes[columns[:, 0]] == 1
        shares = np.ones_like(r)
        log_first_term = log_r[has_one_count] - np.log(self.totals[columns[has_one_count]])
        log_first_share = (log_first_term - log_product[has_one_count]).clip(max=0)
        shares[has_one_count] = -np.expm1(log_first_share)
        return log_product - rates[:, None] * r, shares

    def _log_first_term(
        self, columns: np.ndarray, rates: np.ndarray, discounts: np.ndarray | float
    ) -> np.ndarray:
        """Pairs × discounts: the log of the integral of what `_terms` leaves out."""
        values = gammaln(1 - discounts) + (discounts - 1) * np.log(rates)[:, None]
        values = values - np.log(self.totals[columns, None])
        return np.where(self.sizes[columns, None] == 1, values, -np.inf)

    def integrate_discounted(
        self, columns: np.ndarray, rates: np.ndarray, discounts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`integrate` as pairs × discounts, which lie within a few units of each other.

        All discounts share their nodes. Widths are rounded to a few values, so that the factors r⁻ᵃ
        are the same for many pairs, and the sums are matrix products.
        """
        centre = min((discounts.min() + discounts.max()) / 2, 0)
        mode, width = self._mode(columns, rates, centre)
        grades = np.round(_WIDTHS_PER_UNIT * np.log(width))

        # Each discount a needs the sums with r⁻ᵃ, for the area, and with r¹⁻ᵃ, for the mean. The
        # terms hold the central discount's factor, so these powers are what is left.
        powers = np.append(centre - discounts, centre + 1 - discounts)
        peaks = np.empty(len(columns))
        sums = np.empty((len(columns), len(powers)))
        for grade in np.unique(grades):
            step = np.exp(grade / _WIDTHS_PER_UNIT)
            members = np.flatnonzero(grades == grade)
            factors = step * WEIGHTS[:, None] * np.exp(step * NODES[:, None] * powers)
            for start in range(0, len(members), _INTEGRALS_AT_ONCE):
                part = members[start : start + _INTEGRALS_AT_ONCE]
                log_r = mode[part, None] + step * NODES
                terms, shares = self._terms(columns[part], rates[part], log_r)
                terms -= centre * step * NODES
                peaks[part] = terms.max(1)
                sums[part] = (np.exp(terms - peaks[part, None]) * shares) @ factors

        # The part that the rule left out is a gamma density in r, with the mean (1 − a)/b.
        areas, moments = np.split(sums, 2, 1)
        log_unit = peaks[:, None] - discounts * mode[:, None]
        first = np.exp(self._log_first_term(columns, rates, discounts) - log_unit)
        areas = areas + first
        means = (moments * np.exp(mode)[:, None] + first * (1 - discounts) / rates[:, None]) / areas
        return np.log(areas) + log_unit - gammaln(1 - discounts), means

    def draw_nodes(
        self, rng: np.random.Generator, columns: np.ndarray, rate: float, discount: float
    ) -> np.ndarray:
        """Draws of r under a discount, from the rule's nodes and from 0, which has what they miss.

        A table count's distribution is smooth in r, so it is right to the accuracy of the rule.
        """
        every = np.arange(len(self.sizes))
        rates = np.full(len(every), rate)
        mode, width = self._mode(every, rates, min(discount, 0))
        log_r = mode[:, None] + width[:, None] * NODES
        terms, shares = self._terms(every, rates, log_r)
        terms += np.log(width[:, None] * WEIGHTS) - discount * log_r
        first = self._log_first_term(every, rates, discount)
        peak = terms.max(1, keepdims=True)
        terms = np.exp(terms - peak)
        totals = (terms * shares).sum(1, keepdims=True) + np.exp(first - peak)
        # The nodes' probabilities fall short of 1 by the mass near r = 0, which comes last.
        cumulative = terms.cumsum(1) / totals
        chosen = (rng.random((len(columns), 1)) > cumulative[columns]).sum(1)
        values = np.pad(np.exp(log_r), [(0, 0), (0, 1)], constant_values=np.finfo(float).tiny)
        return values[columns, chosen]

    def draw(self, rng: np.random.Generator, columns: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """Exact draws of r."""
        draws = np.empty(len(columns))
        for start in range(0, len(columns), _DRAWS_AT_ONCE):
            part = slice(start, start + _DRAWS_AT_ONCE)
            draws[part] = self._draw(rng, columns[part], rates[part])
        return draws

    def _draw(self, rng: np.random.Generator, columns: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """Rejection from under two lines, which meet the log density either side of its mode."""

        def log_density(chosen: np.ndarray | slice, r: np.ndarray) -> np.ndarray:
            return self._log_product(columns[chosen], r) - np.log(r) - rates[chosen] * r

        # Each line is a short chord, about one width from the mode. The axes of ``ends`` are the
        # chord's end, the side of the mode, and the pair.
        mode, width = self._mode(columns, rates)
        ends = np.exp(mode + width * np.array([[-1.0, 1.0], [-0.99, 1.01]])[..., None])
        values = log_density(slice(None), ends)
        split = np.exp(mode)
        slopes = (values[1] - values[0]) / (ends[1] - ends[0])
        slopes = np.where(slopes == 0, 1e-12 / split, slopes)
        # A chord lies below the curve only between its ends, and by far less than this margin.
        heights = values[0] + slopes * (split - ends[0]) + 0.01

        # The envelope is an exponential on each side of the split, and the left one stops at 0.
        left_share = -np.expm1(-slopes[0] * split)
        odds_of_left = np.exp(heights[0] - heights[1]) * left_share / slopes[0] * -slopes[1]

        result = np.empty(len(columns))
        pending = np.arange(len(columns))
        while len(pending):
            which, position, coin = rng.random((3, len(pending)))
            is_right = which * (1 + odds_of_left[pending]) < 1
            side = is_right.astype(np.intp), pending
            # This is how far the line has dropped below its height at the split.
            drop = np.log1p(-position * np.where(is_right, 1, left_share[pending]))
            r = np.maximum(split[pending] + drop / slopes[side], np.finfo(float).tiny)
            result[pending] = r
            is_rejected = np.log1p(-coin) > log_density(pending, r) - heights[side] - drop
            pending = pending[is_rejected]
        return result


def _halved(series: np.ndarray, times: int = 1) -> np.ndarray:
    """The same functions, on twice as many panels. The last axes are panels × terms."""
    for _ in range(times):
        *leading, num_panels, _ = series.shape
        series = (series @ _TO_HALVES).reshape(*leading, 2 * num_panels, NUM_TERMS)
    return series


def _fit_panels(
    weights: ColumnIntegrals,
    axis: Axis,
    columns: np.ndarray,
    panels: np.ndarray,
    discounts: np.ndarray,
) -> np.ndarray:
    """The series of ln Z on one panel of each column, as (column and panel) × discounts × terms."""
    x = axis.points(panels[:, None], _POINTS)
    scale = axis.knee
    b = x / scale
    pair_columns = np.repeat(columns, len(_POINTS))
    if discounts.any():
        integrals = weights.integrate_discounted(pair_columns, b.ravel(), discounts)
    else:
        integrals = weights.integrate(pair_columns, b.ravel())
    # From here on, the axes are the column, the discount and the point.
    values, means = (part.reshape(*b.shape, len(discounts)).mT for part in integrals)
    sizes = weights.sizes[columns, None, None] - discounts[:, None]
    totals = weights.totals[columns, None, None] - discounts[:, None]
    x = x[:, None]
    b = b[:, None]

    # The end lines are taken out of the values and the slopes. The slope of ln Z in b is −E r.
    values = values + (sizes * np.log1p(b) - totals * (np.log1p(1 / b) - np.log(scale)))
    slopes = (sizes + totals / b) / (1 + b) - means
    # The chain rule takes the slopes from b to the axis, and then to a panel's own coordinate.
    slopes *= (1 + x) * (axis.reach + x) / (axis.reach - 1) / scale
    slopes *= math.log(axis.reach) / (2 * axis.num_panels)
    series = np.concatenate([values, slopes], -1).reshape(-1, NUM_TERMS) @ _TO_SERIES
    return series.reshape(len(columns), len(discounts), NUM_TERMS)


def _summed_series(
    counts: np.ndarray,
    axis: Axis,
    discounts: np.ndarray,
    task: tuple[sparse.csr_array, sparse.csc_array],
) -> np.ndarray:
    """Sums × discounts × panels × terms. Only the panels that need it are fitted more finely."""
    tallies, multiples = task
    weights = ColumnIntegrals(counts, tallies)
    tolerance = _DISCOUNTED_TOLERANCE if discounts.any() else _TOLERANCE
    columns, panels = np.indices((tallies.shape[0], axis.num_panels)).reshape(2, -1)
    total = np.zeros((multiples.shape[0], len(discounts), axis.num_panels, NUM_TERMS))
    for halvings in range(_MAX_HALVINGS + 1):
        series = _fit_panels(weights, axis, columns, panels, discounts)
        # A series is good enough if its last two terms are small. It then joins the sums.
        allowed = tolerance * (weights.sizes[columns] + 1e-3 * weights.totals[columns])
        done = (np.abs(series[..., -2:]).max((1, 2)) <= allowed) | (halvings == _MAX_HALVINGS)
        finished, indices = np.unique(columns[done], return_inverse=True)
        fitted = np.zeros((len(finished), *total.shape[1:]))
        fitted[indices, :, panels[done]] = series[done]
        total += (multiples[:, finished] @ fitted.reshape(-1, total[0].size)).reshape(total.shape)
        if done.all():
            break

        # Each of the other panels is fitted again as two.
        axis = axis._replace(num_panels=2 * axis.num_panels)
        total = _halved(total)
        columns = np.repeat(columns[~done], 2)
        panels = (2 * panels[~done, None] + [0, 1]).ravel()
    return total


def integral_curves(
    counts: np.ndarray,
    tallies: sparse.csr_array,
    multiples: sparse.csr_array,
    discounts: np.ndarray | None = None,
    scale: float = 1.0,
) -> Curves:
    """Σ multiple × ln Z(b) over the columns of ``tallies``, for each row of ``multiples``.

    With ``discounts``, each row has one curve for each of them. The curves are of b × ``scale``.
    """
    discounts = np.zeros(1) if discounts is None else discounts
    # Far beyond this rate, every count has one table.
    reach = scale * (4 + (tallies @ np.log(counts)).max(initial=0) * 2)
    width = _DISCOUNTED_PANEL_WIDTH if discounts.any() else _PANEL_WIDTH
    axis = Axis(np.int32(math.ceil(math.log(reach) / width)), reach, np.float64(scale))
    by_column = multiples.tocsc()
    parts = (slice(i, i + _COLUMNS_AT_ONCE) for i in range(0, tallies.shape[0], _COLUMNS_AT_ONCE))
    tasks = [(tallies[part], by_column[:, part]) for part in parts]
    total = np.zeros((multiples.shape[0], len(discounts), axis.num_panels, NUM_TERMS))
    for series in parallel_map(partial(_summed_series, counts, axis, discounts), tasks):
        coarse, fine = sorted((total, series), key=np.size)
        num_halvings = (fine.shape[2] // coarse.shape[2]).bit_length() - 1
        total = fine + _halved(coarse, num_halvings)
    # Z(b) goes as b to the power a − total near 0, and a − size towards infinity.
    return from_numpy(Curves)(
        coefficients=curves.from_chebyshev(total),
        at_zero=(multiples @ (discounts - (tallies @ counts)[:, None])).ravel(),
        at_infinity=(multiples @ (discounts - tallies.sum(1)[:, None])).ravel(),
        axis=axis._replace(num_panels=np.int32(total.shape[2])),
    )
