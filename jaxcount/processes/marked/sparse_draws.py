"""Drawing rows of the marked GNBP as a sparse matrix, in time that follows its non-zeros.

A count is the sum of its tables' logarithmic sizes. A light column draws its number of tables, and
then a row for each. Only a heavy column visits every row. Call these functions in float64.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random
from scipy import sparse
from scipy.special import logsumexp

from jaxcount.counts.padding import bucket, pad
from jaxcount.numerics.interpolation import condensed
from jaxcount.numerics.loops.constants import WIDEST_LOGIT_RANGE
from jaxcount.processes.marked.curves import SoftplusSums
from jaxcount.processes.marked.marks import arrival_rates, draw_marks
from jaxcount.processes.process import PriorParameters
from jaxcount.processes.sparse_draws import check_size

_CHUNK = 2**10
_FEWEST_POINTS = 256
_FEWEST_HEAVY_TABLES = 40  # A heavy column is then all zero with a probability under 1e-17.
_LARGEST_MEAN = 1e18  # NumPy draws no Poisson count beyond this, and `as_integers` refuses one.


class _Rows(NamedTuple):
    """A few logits with weights, which have the same exposure as some rows at every mark."""

    logits: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, logits: np.ndarray) -> "_Rows":
        logits = np.sort(logits[logits > logits.max(initial=-np.inf) - WIDEST_LOGIT_RANGE])
        weights = np.ones(len(logits))
        if len(logits) > _FEWEST_POINTS:
            logits, weights = condensed(logits, weights)
        length = bucket(len(logits), _FEWEST_POINTS)
        return cls(pad(logits, length, -np.inf), pad(weights, length))

    @property
    def curve(self) -> SoftplusSums:
        logits = jnp.asarray(self.logits)
        return SoftplusSums.of(logits, logits > -jnp.inf, lambda x: (self.weights @ x)[None])


@jax.jit
def _draw_chunk(
    seed: Array, parameters: PriorParameters, earlier: _Rows, later: _Rows, old_marks: Array
) -> tuple[Array, Array, Array]:
    """λ; the marks, weights and remaining exposures of some new columns; and those of old ones."""
    before = earlier.curve
    during = later.curve

    def arrivals(_: PriorParameters, marks: Array) -> tuple[Array, Array]:
        return parameters.concentration + before(0, marks)[None], during(0, marks)[None]

    parameters = parameters._replace(row_parameter=jnp.append(earlier.logits, later.logits))
    mark_key, hit_key = random.split(random.key(seed))
    new = draw_marks(mark_key, arrivals, parameters, jnp.zeros(_CHUNK, int))
    times, weights = parameters.process.given_mark.first_hit(hit_key, new.rates, new.exposures)
    of_new = jnp.stack([new.marks, weights, new.exposures - times, new.exposures])
    return arrival_rates(arrivals, parameters)[0], of_new, during(0, old_marks)


def _rows_of_tables(rng: np.random.Generator, logits: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """A row for each table, in proportion to the row's exposure at the table's mark.

    The exposure is concave in the odds. So that at the mean odds, times the larger of 1 and the
    row's ratio to those odds, is a bound for rejection.
    """
    centre = logsumexp(logits) - np.log(len(logits))
    factors = np.exp(logits - centre).clip(1)
    cumulative = np.cumsum(factors)
    rows = np.empty(len(marks), int)
    pending = np.arange(len(marks))
    while len(pending):
        which, coin = rng.random((2, len(pending)))
        tried = np.searchsorted(cumulative[:-1], which * cumulative[-1])
        rows[pending] = tried
        bounds = factors[tried] * np.logaddexp(0, centre + marks[pending])
        pending = pending[coin * bounds > np.logaddexp(0, logits[tried] + marks[pending])]
    return rows


def _table_sizes(rng: np.random.Generator, logits: np.ndarray) -> np.ndarray:
    """`variates.logarithmic`, on the host."""
    u, v = 1 - rng.random((2, len(logits)))
    x = np.logaddexp(0, logits) * u
    with np.errstate(divide="ignore"):
        log_ratio = np.where(x < 1, np.log(-np.expm1(-x)), np.log1p(-np.exp(-x)))
    return 1 + np.floor(np.abs(np.log(v) / log_ratio))


def draw_rows(
    rng: np.random.Generator,
    earlier: PriorParameters,
    logits: np.ndarray,
    old_weights: np.ndarray,
    old_marks: np.ndarray,
) -> sparse.coo_array:
    """Rows with these logits after the earlier ones, in the old columns and then in new ones.

    The counts are floats, since they may be too large for integers.
    """
    num_rows = len(logits)
    num_old = len(old_marks)
    both = _Rows.of(earlier.row_parameter), _Rows.of(logits)
    scalars = earlier._replace(row_parameter=None)

    def draw_chunk(start: int) -> tuple[np.ndarray, ...]:
        marks = pad(old_marks[start : start + _CHUNK], _CHUNK)
        return jax.device_get(_draw_chunk(rng.integers(2**63), scalars, *both, marks))

    chunks = [draw_chunk(0)]
    expected_new = float(earlier.mass * chunks[0][0])
    check_size(expected_new)
    num_new = rng.poisson(expected_new)
    chunks += [draw_chunk(start) for start in range(_CHUNK, max(num_old, num_new), _CHUNK)]
    _, of_new, old_exposures = (np.hstack(parts) for parts in zip(*chunks, strict=True))
    of_old = [old_marks, old_weights, old_exposures[:num_old], old_exposures[:num_old]]
    marks, weights, remaining, exposures = np.hstack([of_old, of_new[:, :num_new]])

    is_heavy = weights * exposures > max(num_rows / 2, _FEWEST_HEAVY_TABLES)
    check_size(np.where(is_heavy, num_rows, weights * remaining + 1).sum())
    # A new column has the table of its first hit, and more in the exposure that remains.
    num_tables = rng.poisson(np.where(is_heavy, 0, weights * remaining))
    num_tables[num_old:] += ~is_heavy[num_old:]
    columns = np.repeat(np.arange(len(marks)), num_tables)
    rows = _rows_of_tables(rng, logits, marks[columns]) if len(columns) else columns
    sizes = _table_sizes(rng, logits[rows] + marks[columns])

    heavy = np.flatnonzero(is_heavy)
    means = rng.gamma(weights[heavy], np.exp(logits[:, None] + marks[heavy]))
    counts = np.where(means < _LARGEST_MEAN, rng.poisson(means.clip(max=_LARGEST_MEAN)), means)
    heavy_rows, heavy_indices = counts.nonzero()
    coordinates = np.append(rows, heavy_rows), np.append(columns, heavy[heavy_indices])
    values = np.append(sizes, counts[heavy_rows, heavy_indices])
    return sparse.csr_array((values, coordinates), (num_rows, len(marks))).tocoo()


def draw_matrix(parameters: PriorParameters, rng: np.random.Generator) -> sparse.coo_array:
    """A matrix from one set of parameters."""
    none = np.empty(0)
    earlier = parameters._replace(row_parameter=none)
    return draw_rows(rng, earlier, parameters.row_parameter, none, none)
