"""The three functions of which a marked column's density is made, as tables.

With its weight r and its mark u, a column has the log density

    Σ ln[(r)ₙ/n!] + Σ n ln σ(xⱼ + u) − r Σⱼ softplus(xⱼ + u),

where the first two sums are over its non-zeros. Each sum is a function of one variable. Once it is
tabulated, a value takes constant time.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ops import segment_sum
from numpy.polynomial import chebyshev
from scipy import sparse

from jaxcount.counts.entries import Entries
from jaxcount.counts.summaries import of_columns
from jaxcount.numerics.curves import from_chebyshev, log_binomial_on_host
from jaxcount.numerics.elementary import log, log1p, softplus
from jaxcount.numerics.loops.constants import WIDEST_LOGIT_RANGE
from jaxcount.numerics.quadrature import Polynomial
from jaxcount.numerics.special import log_binomial
from jaxcount.runtime.devices import namespace
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.sharded import scan

MAX_COUNT = 10**9
"""Past this count, the series of its column would lose digits."""

_NUM_PANELS = 8  # The compiled loop has one in each lane of a vector.
_POWERS_AT_ONCE = 20


def check_counts_fit(matrix: sparse.csr_array) -> None:
    if matrix.data.max(initial=0) > MAX_COUNT:
        raise ValueError(
            f"The marked GNBP takes counts up to {MAX_COUNT:,}, and one is {matrix.max():,}."
        )


class _Basis(NamedTuple):
    """Chebyshev points in (0, 1), and the two matrices that turn values there into powers.

    Their product would round badly, since the second has large entries.
    """

    points: np.ndarray
    to_series: np.ndarray
    to_powers: np.ndarray

    @classmethod
    def of(cls, size: int) -> "_Basis":
        points = chebyshev.chebpts1(size)
        to_series = np.linalg.inv(chebyshev.chebvander(points, size - 1)).T
        return cls((points + 1) / 2, to_series, from_chebyshev(np.eye(size)))

    def coefficients(self, values: Any) -> Any:
        return (values @ self.to_series) @ self.to_powers


FOR_LOGITS = _Basis.of(12)
_FOR_COUNTS = _Basis.of(40)


def _horner(coefficients: Array, position: Array) -> Array:
    """The polynomial at a position from 0 to 1.

    A long one is a loop, since XLA would copy its formula into each place that uses its value.
    """
    x = 2 * position - 1

    def add_power(value: Array, coefficient: Array) -> tuple[Array, None]:
        return value * x + coefficient, None

    by_power = jnp.moveaxis(coefficients, -1, 0)
    zeros = jnp.zeros(jnp.broadcast_shapes(x.shape, by_power.shape[1:]), x.dtype)
    return scan(add_power, zeros, by_power, reverse=True, unroll=_POWERS_AT_ONCE)[0]


class SoftplusSums(NamedTuple):
    """Functions Σⱼ wⱼ softplus(xⱼ + u), each with weights of its own.

    With the least of the xⱼ as ``low``, σ = σ(low + u) and Dⱼ = exp(xⱼ − low) − 1, a term is
    softplus(low + u) + ln(1 + Dⱼσ). The panels hold Σ wⱼ ln(1 + Dⱼσ)/σ, as a function of
    ln(1 + Dσ) for the largest D. That covers every u, and keeps about ten digits of small values.
    """

    low: Array  # (), as is the next
    span: Array  # the range of the xⱼ
    totals: Array  # (functions,): Σ wⱼ
    coefficients: Array  # (functions, panels, powers)

    @classmethod
    def of(cls, x: Array, is_used: Array, summed: Callable[[Array], Array]) -> "SoftplusSums":
        """``summed`` takes an array of rows × values to the weighted sums, functions × values."""
        x = jnp.where(is_used, x, jnp.where(is_used.any(), x[is_used.argmax()], 0))
        high = lax.stop_gradient(x.max())
        low = jnp.minimum(lax.stop_gradient(x.min()), high - 1)
        excess = jnp.expm1(x - low)[:, None]
        span = high - low

        def on_panel(panel: Array) -> Array:
            sigma = jnp.expm1(span * (panel + FOR_LOGITS.points) / _NUM_PANELS) / jnp.expm1(span)
            values = summed(jnp.where(is_used[:, None], log1p(excess * sigma), 0)) / sigma
            return FOR_LOGITS.coefficients(values)

        coefficients = lax.map(on_panel, jnp.arange(_NUM_PANELS, dtype=x.dtype))
        totals = summed(is_used[:, None].astype(x.dtype))[:, 0]
        return cls(low, span, totals, coefficients.swapaxes(0, 1))

    def __call__(self, index: Array | int, u: Array) -> Array:
        sigma = jax.nn.sigmoid(self.low + u)
        position = log1p(jnp.expm1(self.span) * sigma) * (_NUM_PANELS / self.span)
        panel = position.astype(jnp.int32).clip(0, _NUM_PANELS - 1)
        rest = _horner(self.coefficients.at[index, panel].get(mode="clip"), position - panel)
        return self.totals[index] * softplus(self.low + u) + sigma * rest


def _is_ordinary(logits: Array) -> Array:
    """False for the rows so much shallower than the deepest that their exposure is negligible."""
    return logits > logits.max() - WIDEST_LOGIT_RANGE


def exposure_curve(logits: Array) -> SoftplusSums:
    """Function 0 is the summed exposure of the rows, in a column with the mark u."""
    return SoftplusSums.of(logits, _is_ordinary(logits), lambda x: x.sum(0, keepdims=True))


class LogProbs(NamedTuple):
    """Σ n ln σ(xⱼ + u) for each column. The rows that are not ordinary add a straight line."""

    sums: SoftplusSums
    intercepts: Array  # (columns,), as is the next
    slopes: Array

    @classmethod
    def of(cls, entries: Entries, width: int, logits: Array) -> "LogProbs":
        rows, columns, counts = entries
        is_ordinary = _is_ordinary(logits)

        def summed(values: Array) -> Array:
            return segment_sum(counts[:, None] * values[rows], columns, width)

        is_linear = (counts > 0) & ~is_ordinary[rows]
        return cls(
            sums=SoftplusSums.of(-logits, is_ordinary, summed),
            intercepts=segment_sum(counts * jnp.where(is_linear, logits[rows], 0), columns, width),
            slopes=segment_sum(jnp.where(is_linear, counts, 0), columns, width),
        )

    def take(self, index: Any) -> "LogProbs":
        sums = self.sums._replace(
            totals=self.sums.totals[index], coefficients=self.sums.coefficients[index]
        )
        return LogProbs(sums, self.intercepts[index], self.slopes[index])

    def __call__(self, index: Array, marks: Array) -> Array:
        """This leaves out the intercepts, which may be infinite."""
        return self.slopes[index] * marks - self.sums(index, -marks)


class CountSeries(NamedTuple):
    """For each column, G(r) = Σ ln[(r + 1)ₙ₋₁/(n − 1)!] over its non-zeros.

    The column's Σ ln[(r)ₙ/n!] is then G(r) + size × ln r − Σ ln n. With R as its ``reach``,
    G(r) = excess × ln(1 + r/R) + g × r/(1 + r/R), where g is one polynomial in
    ln[(1 + r)/(1 + r/R)]. That covers every r.
    """

    sizes: Array  # (columns,), as are the next three: the number of non-zeros
    excess: Array  # the total less the size
    log_counts: Array  # Σ ln n
    reach: Array  # one more than the largest count, and at least 2
    coefficients: Array  # (columns, powers)

    @classmethod
    def of_matrix(cls, matrix: sparse.csr_array) -> "CountSeries":
        """Those of a concrete matrix's columns that are not all zero, in NumPy."""
        check_counts_fit(matrix)
        _, columns = of_columns(matrix)
        tallies = columns.tallies
        width = tallies.shape[0]
        column_indices = np.repeat(np.arange(width), np.diff(tallies.indptr))
        counts = columns.counts[tallies.indices]
        # A reach is rounded up to a power of two, so that columns share their counts' terms.
        largest = np.ones(width)
        np.maximum.at(largest, column_indices, counts)
        reach = 2 ** np.ceil(np.log2(largest + 1))
        pairs, pair_indices = np.unique(reach[column_indices] + 1j * counts, return_inverse=True)
        terms = log_binomial_on_host(_nodes(pairs.real), pairs.imag[:, None] - 1)
        by_pair = sparse.csr_array(
            (tallies.data, pair_indices, tallies.indptr), (width, len(pairs))
        )
        excess = columns.totals - columns.sizes
        coefficients = _fitted(by_pair @ terms, excess, reach)
        log_counts = tallies @ np.log(columns.counts)
        return from_numpy(cls)(columns.sizes, excess, log_counts, reach, coefficients)

    @classmethod
    def of_entries(cls, entries: Entries, width: int) -> "CountSeries":
        """Those of all the columns of a traced matrix."""
        _, columns, counts = entries
        positive = counts.clip(1)
        reach = 1 + jnp.ones(width).at[columns].max(positive)

        def at_nodes(r: Array) -> Array:
            return segment_sum(log_binomial(r[columns], positive - 1), columns, width)

        excess = segment_sum(positive - 1, columns, width)
        return cls(
            sizes=segment_sum(counts.clip(max=1), columns, width),
            excess=excess,
            log_counts=segment_sum(log(positive), columns, width),
            reach=reach,
            coefficients=_fitted(lax.map(at_nodes, _nodes(reach).T).T, excess, reach),
        )

    def take(self, index: Any) -> "CountSeries":
        return jax.tree.map(lambda field: field[index], self)

    def with_counts(self, counts: Array) -> "CountSeries":
        """These columns with one more count each, which may be 0."""
        positive = counts.clip(1)
        reach = jnp.maximum(self.reach.clip(2), positive + 1)
        r = _nodes(reach)
        values = self.take((slice(None), None))(r) + log_binomial(r, positive[:, None] - 1)
        excess = self.excess + positive - 1
        return CountSeries(
            sizes=self.sizes + counts.clip(max=1),
            excess=excess,
            log_counts=self.log_counts + log(positive),
            reach=reach,
            coefficients=_fitted(values, excess, reach),
        )

    def __call__(self, r: Array) -> Array:
        """G(r). The fields broadcast against r."""
        reach = self.reach.clip(2)  # It is 0 in padding.
        far = r / reach
        position = log1p((r - far) / (1 + far)) / log(reach)
        return self.excess * log1p(far) + r / (1 + far) * _horner(self.coefficients, position)

    @property
    def polynomial(self) -> Polynomial:
        """exp(G), as the rules of `numerics.quadrature` take it."""
        return Polynomial(
            log_value=self.__call__,
            log_slope=lambda r: jax.jvp(self.__call__, (r,), (r,))[1].clip(0),
            degree=lambda r: self.excess + jnp.zeros_like(r),
        )


def _nodes(reach: Any) -> Any:
    """Columns × nodes: the values of r at which each column's g is fitted."""
    xp = namespace(reach)
    span = xp.log(reach)[:, None]
    return xp.expm1(span * _FOR_COUNTS.points) / -xp.expm1(span * (_FOR_COUNTS.points - 1))


def _fitted(values: Any, excess: Any, reach: Any) -> Any:
    """The coefficients of g, from the values of G at the nodes."""
    r = _nodes(reach)
    far = r / reach[:, None]
    rest = values - excess[:, None] * namespace(reach).log1p(far)
    return _FOR_COUNTS.coefficients(rest * (1 + far) / r)
