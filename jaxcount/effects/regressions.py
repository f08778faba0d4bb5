"""A negative binomial regression for each feature, all fitted together under ``vmap``.

A count n has the mean μ = depth · exp(intercept + xβ) and a dispersion r. The usual regression
compares n with μ, and one burst can swamp it. Ours compares the count's *root*,

    y = 2r [Γ(r + n + ½) Γ(r) / (Γ(r + n) Γ(r + ½)) − 1],

with its mean, which is exactly m = 2r [√(1 + μ/r) − 1]. A root is 0 or 1 if n is, and grows as √n.
With a power of 1 in place of ½ it would be n, and as the power tends to 0 it would be the GNBP's
expected number of tables. Its variance is close to m + m²/R, so Fisher scoring fits it as it fits
the counts. The means are marginal: strata enter only by centring the equations within them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from jaxcount.counts.padding import bucket, pad
from jaxcount.numerics.elementary import Values
from jaxcount.runtime.devices import on_accelerator
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.threads import parallel_map

LOG_MEAN_LIMIT = 60
"""A log mean is clipped to within this distance of 0, so that nothing overflows."""

# Fisher scoring stops when no parameter would move by more than the tolerance. After the full
# steps, each step is halved, which ends any oscillation.
_MOST_STEPS = 40
_FULL_STEPS = 10
_LONGEST_STEP = 2.0
_TOLERANCE = 1e-3

# A chunk of features has about this number of features × rows × columns, within these limits.
_CELLS_AT_ONCE = 2**16
_CELLS_AT_ONCE_ON_ACCELERATOR = 2**24
_FEWEST_FEATURES_AT_ONCE = 8
_MOST_FEATURES_AT_ONCE = 2048


class Shared(NamedTuple):
    """What the regressions of all features share.

    Attributes:
        factors: those of the dispersion.
        weights: the rows' own, by which those of the model are multiplied.
        pseudocounts: what is added to each root or count.
        strata, clusters: numbers from 0. The scores of different clusters are independent.
        precisions: those of the normal priors on the coefficients. A huge one holds it at 0.
        uses_roots: whether to fit the roots, and not the counts.
    """

    log_depths: Array  # (rows,)
    columns: Array  # (rows, columns)
    factors: Array  # (rows,)
    weights: Array  # (rows,)
    pseudocounts: Array  # (rows,)
    strata: Array  # (rows,)
    clusters: Array  # (rows,)
    precisions: Array  # (columns,)
    uses_roots: Array


class Sizes(NamedTuple):
    """The numbers of strata and of clusters, which a compiled program fixes."""

    strata: int
    clusters: int


class Feature(NamedTuple):
    """The data of one feature's regression, or of many along a further first axis."""

    counts: Array  # (rows,)
    dispersion: Array
    first_coefficients: Array  # (columns,)


class Fit(NamedTuple, Generic[Values]):
    """A feature's estimates, and what a last, unpenalised step says of the tested coefficient.

    Attributes:
        step: how far that step would move it. If it was held, this is its score over its variance.
        variance: that of the step, under the model.
        squares: the sum of the squared Pearson residuals after the step. The model expects their
            degrees of freedom.
        sandwich: the step's variance from those residuals, summed within clusters.
        skewness: that of the step.
    """

    intercept: Values
    coefficients: Values
    step: Values
    variance: Values
    squares: Values
    sandwich: Values
    skewness: Values


# Roots.


def _half_rise(x: Values) -> Values:
    """Γ(x + ½)/Γ(x), to seven digits, by three steps of its recurrence and an asymptotic series."""
    shifted = x + 2.75
    inverse_square = 1 / shifted**2
    series = 1 / 32 - inverse_square * (9 / 2048 - inverse_square * 153 / 65536)
    steps = x * (x + 1) * (x + 2) / ((x + 0.5) * (x + 1.5) * (x + 2.5))
    return steps * (shifted + series / shifted) ** 0.5


def roots(counts: Values, r: Values) -> Values:
    """The roots of counts that have this dispersion."""
    return 2 * r * (_half_rise(r + counts) / _half_rise(r) - 1)


def _inverse_root_dispersion(r: Values) -> Values:
    """1/R, the squared coefficient of variation of a root whose mean is large."""
    return r / _half_rise(r) ** 2 - 1


def _root_moments(means: Values, r: Values) -> tuple[Values, Values]:
    """A root's mean m, and its slope dm/d ln μ."""
    growth = (1 + means / r) ** 0.5
    return 2 * means / (growth + 1), means / growth


def log_mean_variance(means: np.ndarray, r: np.ndarray) -> np.ndarray:
    """The variance of an estimate of ln μ from one root."""
    expected, slopes = _root_moments(means, r)
    return expected * (1 + expected * _inverse_root_dispersion(r)) / slopes**2


# One feature's regression.


class _Rows(NamedTuple):
    """For each row, what stays fixed while a feature is fitted."""

    values: Array  # the root or the count
    r: Array
    excess: Array  # a value of mean m has the variance m + excess · m²


class _Linearised(NamedTuple):
    """The weighted least-squares problem that approximates the score near some parameters.

    Attributes:
        working: the columns and, last, the residual on the scale of ln μ. Each is centred within
            strata, and each row is multiplied by the root of its weight.
        means: the weighted means of those columns, before the centring.
        skewness: that of each row's value, if it were negative binomial.
    """

    working: Array
    means: Array
    skewness: Array


class _ScoringState(NamedTuple):
    num_steps: Array
    last_move: Array  # the largest change of any parameter in the last step, before any shortening
    intercept: Array
    coefficients: Array


def _sums(values: Array, labels: Array, num_labels: int) -> Array:
    if num_labels == 1:
        return values.sum(0)[None]
    return jax.ops.segment_sum(values, labels, num_labels)


def _linearise(
    shared: Shared, sizes: Sizes, rows: _Rows, intercept: Array, coefficients: Array
) -> _Linearised:
    log_means = shared.log_depths + intercept + (shared.columns * coefficients[None]).sum(1)
    means = jnp.exp(log_means.clip(-LOG_MEAN_LIMIT, LOG_MEAN_LIMIT))
    # As r grows, the moments of a root become those of the count.
    expected, slopes = _root_moments(means, jnp.where(shared.uses_roots, rows.r, jnp.inf))
    residuals = (rows.values - expected) / slopes
    variances = expected * (1 + expected * rows.excess)
    weights = shared.weights * slopes**2 / variances

    # The column of ones sums to each stratum's weight, which turns its other sums into means.
    uncentred = jnp.column_stack([shared.columns, residuals, jnp.ones_like(means)])
    sums = _sums(weights[:, None] * uncentred, shared.strata, sizes.strata)
    centres = sums[:, :-1] / sums[:, -1:]
    if sizes.strata > 1:
        centres = centres[shared.strata]
    working = jnp.sqrt(weights)[:, None] * (uncentred[:, :-1] - centres)
    skewness = jnp.sqrt(1 / variances + 4 * rows.excess)
    return _Linearised(working, sums[:, :-1].sum(0) / sums[:, -1].sum(), skewness)


def _fit(shared: Shared, sizes: Sizes, feature: Feature) -> Fit[Array]:
    """Solve one feature's score, with the priors on its coefficients, by Fisher scoring."""
    r = feature.dispersion * shared.factors
    values = jnp.where(shared.uses_roots, roots(feature.counts, r), feature.counts)
    excess = jnp.where(shared.uses_roots, _inverse_root_dispersion(r), 1 / r)
    rows = _Rows(values + shared.pseudocounts, r, excess)
    linearise = partial(_linearise, shared, sizes, rows)

    def is_moving(state: _ScoringState) -> Array:
        return (state.num_steps < _MOST_STEPS) & (state.last_move > _TOLERANCE)

    def step(state: _ScoringState) -> _ScoringState:
        working, means, _ = linearise(state.intercept, state.coefficients)
        products = working.T @ working
        gradient = products[:-1, -1] - shared.precisions * state.coefficients
        move = _solve(products[:-1, :-1] + jnp.diag(shared.precisions), gradient[:, None])[:, 0]
        # The intercept takes up the mean of the residuals that this move leaves.
        intercept_move = means[-1] - means[:-1] @ move

        largest = jnp.maximum(abs(move).max(), abs(intercept_move))
        scale = jnp.minimum(1, _LONGEST_STEP / largest)
        scale *= jnp.where(state.num_steps < _FULL_STEPS, 1, 0.5)
        return _ScoringState(
            num_steps=state.num_steps + 1,
            last_move=largest,
            intercept=state.intercept + scale * intercept_move,
            coefficients=state.coefficients + scale * move,
        )

    exposures = jnp.exp(shared.log_depths + shared.columns @ feature.first_coefficients)
    start = from_numpy(_ScoringState)(
        num_steps=0,
        last_move=jnp.inf,
        intercept=jnp.log(feature.counts.sum() / exposures.sum()),
        coefficients=feature.first_coefficients,
    )
    end = lax.while_loop(is_moving, step, start)
    return _summary(shared, sizes, end, linearise(end.intercept, end.coefficients))


def _summary(shared: Shared, sizes: Sizes, end: _ScoringState, problem: _Linearised) -> Fit[Array]:
    columns = problem.working[:, :-1]
    residuals = problem.working[:, -1]
    identity = jnp.eye(columns.shape[1])
    targets = jnp.column_stack([residuals @ columns, identity[0]])
    steps, inverse_row = _solve(columns.T @ columns + 1e-9 * identity, targets).T
    influences = columns @ inverse_row
    leftovers = residuals - columns @ steps
    scores = influences * leftovers
    if sizes.clusters < len(scores):
        scores = _sums(scores, shared.clusters, sizes.clusters)

    # The step weighs the rows' noise by their influences, so its skewness follows from theirs. A
    # row's is that of the residuals or, if it is more, the model's.
    squares = leftovers @ leftovers
    seen = (leftovers**3).mean() / (squares / len(leftovers)).clip(1e-100) ** 1.5
    row_skewness = jnp.maximum(seen, problem.skewness)
    return Fit(
        intercept=end.intercept,
        coefficients=end.coefficients,
        step=steps[0],
        variance=inverse_row[0],
        squares=squares,
        sandwich=scores @ scores,
        skewness=influences**3 @ row_skewness / (influences @ influences).clip(1e-100) ** 1.5,
    )


def _solve(matrix: Array, targets: Array) -> Array:
    """Gauss-Jordan elimination, which suits many small positive definite systems."""

    def eliminate(i: Array, system: Array) -> Array:
        pivot_row = system[i] / system[i, i]
        return (system - system[:, i, None] * pivot_row[None]).at[i].set(pivot_row)

    return lax.fori_loop(0, len(matrix), eliminate, jnp.hstack([matrix, targets]))[:, len(matrix) :]


# Many features. The counts of a chunk are dense, as features × rows.


@partial(jax.jit, static_argnums=1)
def fit_features(shared: Shared, sizes: Sizes, features: Feature) -> Fit[Array]:
    """The regression of each feature. Every array of the result has a first axis of features."""
    return jax.vmap(partial(_fit, shared, sizes))(features)


def over_features(
    function: Callable[..., object], counts: sparse.csr_array, num_columns: int, *arrays: np.ndarray
) -> Any:
    """Call ``function(dense counts, *arrays)`` on chunks of features that all have one shape.

    ``counts`` is features × rows, and each of ``arrays`` has a first axis of features. The result
    is the function's pytree, in NumPy arrays that cover all the features.
    """
    num_features, num_rows = counts.shape
    num_cells = _CELLS_AT_ONCE_ON_ACCELERATOR if on_accelerator() else _CELLS_AT_ONCE
    chunk_size = bucket(num_cells // (num_rows * num_columns), 1)
    chunk_size = int(np.clip(chunk_size, _FEWEST_FEATURES_AT_ONCE, _MOST_FEATURES_AT_ONCE))
    chunk_size = min(chunk_size, bucket(num_features, 64))

    def run_chunk(start: int) -> object:
        features = slice(start, start + chunk_size)
        arguments = [counts[features].toarray(), *(array[features] for array in arrays)]
        num_real = len(arguments[0])
        # The padding is ones, which are valid as counts, dispersions and coefficients alike.
        results = function(*(pad(array.astype(float), chunk_size, 1) for array in arguments))
        return jax.tree.map(lambda array: np.asarray(array)[:num_real], results)

    chunks = parallel_map(run_chunk, range(0, num_features, chunk_size))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *chunks)
