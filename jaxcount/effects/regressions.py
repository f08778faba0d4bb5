"""A negative binomial regression for each feature, all fitted together under ``vmap``.

A count has the mean μ = depth · exp(intercept + xβ) and its feature's dispersion r. The *scale*
score compares the count with μ. The *weight* score compares its expected number of tables,
r[ψ(r + n) − ψ(r)], with r ln(1 + μ/r). That grows only as ln n, so one burst cannot swamp it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from jaxcount.counts.padding import bucket, pad
from jaxcount.numerics.elementary import log, log1p
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.threads import parallel_map

Values = TypeVar("Values", np.ndarray, Array)

LOG_DISPERSIONS = np.linspace(-5, 9, 21)
"""Where the likelihood of r is tabulated."""

LOG_MEAN_LIMIT = 60
"""A log mean is clipped to within this distance of 0, so that nothing overflows."""

# Fisher scoring stops when no parameter would move by more than the tolerance. After the full
# steps, each step is halved, which ends any oscillation.
_MOST_STEPS = 40
_FULL_STEPS = 10
_LONGEST_STEP = 2.0
_TOLERANCE = 1e-4

_NUM_NODES = 40
"""The number of nodes in the quadrature of `thinned_tables`."""

# A chunk of features has about this number of features × rows × columns, within these limits.
_CELLS_AT_ONCE = 2**17
_FEWEST_FEATURES_AT_ONCE = 8
_MOST_FEATURES_AT_ONCE = 2048


class Covariates(NamedTuple):
    """What the regressions of all features share.

    Attributes:
        strata: the number of each row's stratum.
        precisions: those of the normal priors on the coefficients. A huge one holds it at 0.
        uses_tables: whether to solve the weight score, and not the scale score.
    """

    log_depths: Array  # (rows,)
    columns: Array  # (rows, columns)
    strata: Array  # (rows,)
    precisions: Array  # (columns,)
    uses_tables: Array


class Feature(NamedTuple):
    """The data of one feature's regression, or of many along a further first axis.

    Attributes:
        values: for each row, the count or, for the weight score, the expected number of tables.
        lost_variances: for each row, the variance that its value lacks because it is a mean.
        dispersion: r.
        most_table_variance: r²ψ′(r), the limit of the expected tables' variance as μ grows.
    """

    values: Array
    lost_variances: Array
    dispersion: Array
    most_table_variance: Array


class Fit(NamedTuple, Generic[Values]):
    """A feature's estimates, and the sums over rows from which their variances follow.

    The sums are of the *working matrix*, which holds the columns and, last, the residual. Each of
    those is centred within strata, and each row is multiplied by the root of its weight.

    Attributes:
        products: the sum of the products of each pair of the working matrix's columns.
        cubes: the sum of the cubes of each of them.
        score_products: the sum of the outer products of the scores, for a sandwich variance. A
            score is that of a whole stratum or, without strata, of a row.
        score_fourths: the sum of the scores' fourth powers, for that variance's degrees of freedom.
        lost_variance: the sum of ``lost_variances``, on the scale of the weighted residuals.
    """

    intercept: Values
    coefficients: Values
    products: Values
    cubes: Values
    score_products: Values
    score_fourths: Values
    lost_variance: Values


# One feature's regression.


class _Linearised(NamedTuple):
    """The weighted least-squares problem that approximates the score near some parameters.

    Attributes:
        weights: for each row, the inverse variance of its residual on the scale of ln μ.
        slopes: for each row, the derivative of the mean of its tables with respect to ln μ.
        working: the working matrix of `Fit`.
        totals: the weighted sums of the columns, of the residuals and of 1, before any centring.
    """

    weights: Array
    slopes: Array
    working: Array
    totals: Array


class _ScoringState(NamedTuple):
    num_steps: Array
    last_move: Array  # the largest change of any parameter in the last step, before any shortening
    intercept: Array
    coefficients: Array


def _sum_by_stratum(shared: Covariates, num_strata: int, values: Array) -> Array:
    if num_strata == 1:
        return values.sum(0)[None]
    return jax.ops.segment_sum(values, shared.strata, num_strata)


def _linearise(
    shared: Covariates, num_strata: int, feature: Feature, intercept: Array, coefficients: Array
) -> _Linearised:
    r = feature.dispersion
    log_means = shared.log_depths + intercept + (shared.columns * coefficients[None]).sum(1)
    means = jnp.exp(log_means.clip(-LOG_MEAN_LIMIT, LOG_MEAN_LIMIT))

    # Either residual is on the scale of ln μ.
    slopes = r * means / (r + means)
    mean_tables = r * log1p(means / r)
    table_residuals = (feature.values - mean_tables) / slopes
    count_residuals = feature.values / means - 1
    residuals = jnp.where(shared.uses_tables, table_residuals, count_residuals)

    # This variance of the tables is right for small means and for large ones. The inverse variance
    # of a count's residual happens to equal the slope.
    limit = feature.most_table_variance
    table_variances = -limit * jnp.expm1(-mean_tables / limit)
    weights = jnp.where(shared.uses_tables, slopes**2 / table_variances, slopes)

    # The column of ones sums to each stratum's weight, which turns its other sums into means.
    uncentred = jnp.column_stack([shared.columns, residuals, jnp.ones_like(means)])
    sums = _sum_by_stratum(shared, num_strata, weights[:, None] * uncentred)
    centres = sums[:, :-1] / sums[:, -1:]
    if num_strata > 1:
        centres = centres[shared.strata]
    working = jnp.sqrt(weights)[:, None] * (uncentred[:, :-1] - centres)
    return _Linearised(weights, slopes, working, sums.sum(0))


def _fit(shared: Covariates, num_strata: int, feature: Feature) -> Fit[Array]:
    """Solve one feature's score, with the priors on its coefficients, by Fisher scoring."""
    linearise = partial(_linearise, shared, num_strata, feature)

    def is_moving(state: _ScoringState) -> Array:
        return (state.num_steps < _MOST_STEPS) & (state.last_move > _TOLERANCE)

    def step(state: _ScoringState) -> _ScoringState:
        problem = linearise(state.intercept, state.coefficients)
        products = problem.working.T @ problem.working
        gradient = products[:-1, -1] - shared.precisions * state.coefficients
        move = _solve(products[:-1, :-1] + jnp.diag(shared.precisions), gradient)

        # The intercept takes up the weighted mean of the residuals that this move leaves.
        totals = problem.totals
        intercept_move = (totals[-2] - totals[:-2] @ move) / totals[-1]

        largest = jnp.maximum(abs(move).max(), abs(intercept_move))
        scale = jnp.minimum(1, _LONGEST_STEP / largest)
        scale *= jnp.where(state.num_steps < _FULL_STEPS, 1, 0.5)
        return _ScoringState(
            num_steps=state.num_steps + 1,
            last_move=largest,
            intercept=state.intercept + scale * intercept_move,
            coefficients=state.coefficients + scale * move,
        )

    # The tables' mean is r ln(1 + μ/r), which is inverted to give a start.
    r = feature.dispersion
    values = feature.values
    mean = jnp.where(shared.uses_tables, r * jnp.expm1(values.mean() / r), values.mean())
    start = from_numpy(_ScoringState)(
        num_steps=0,
        last_move=jnp.inf,
        intercept=jnp.log(mean / jnp.exp(shared.log_depths).mean()),
        coefficients=jnp.zeros(shared.columns.shape[1]),
    )
    end = lax.while_loop(is_moving, step, start)

    weights, slopes, working, _ = linearise(end.intercept, end.coefficients)
    scores = working[:, :-1] * working[:, -1:]
    if num_strata > 1:
        scores = _sum_by_stratum(shared, num_strata, scores)
    return Fit(
        intercept=end.intercept,
        coefficients=end.coefficients,
        products=working.T @ working,
        cubes=(working**3).sum(0),
        score_products=scores.T @ scores,
        score_fourths=(scores**4).sum(0),
        lost_variance=(weights * feature.lost_variances / slopes**2).sum(),
    )


def _solve(matrix: Array, vector: Array) -> Array:
    """Gauss-Jordan elimination, which suits many small positive definite systems."""

    def eliminate(i: Array, system: Array) -> Array:
        pivot_row = system[i] / system[i, i]
        return (system - system[:, i, None] * pivot_row[None]).at[i].set(pivot_row)

    return lax.fori_loop(0, len(vector), eliminate, jnp.column_stack([matrix, vector]))[:, -1]


# Programs for a chunk of features. Their counts are dense, as features × rows.


@partial(jax.jit, static_argnums=1)
def fit_features(shared: Covariates, num_strata: int, features: Feature) -> Fit[Array]:
    """The regression of each feature. Every array of the result has a first axis of features."""
    return jax.vmap(partial(_fit, shared, num_strata))(features)


@jax.jit
def thinned_tables(counts: Array, r: Array, shares: Array) -> tuple[Array, Array]:
    """The mean and about the variance of the tables, if each row kept only a share of its counts.

    A count n has r∫e⁻ʳˢ(1 − e⁻ⁿˢ)/(1 − e⁻ˢ) ds expected tables. If each token is kept with
    probability p, e⁻ⁿˢ has the mean [1 − p(1 − e⁻ˢ)]ⁿ. The trapezoid rule in ln s does the rest.
    """
    r = r[:, None]
    lowest_node = jnp.log(1e-4 / (r + counts.max(1, keepdims=True)))
    highest_node = jnp.log(20 / r)
    spacing = (highest_node - lowest_node) / (_NUM_NODES - 1)

    def add_node(i: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        means, slopes = sums
        s = jnp.exp(lowest_node + i * spacing)
        # The first node also stands for all those below it, whose terms fall geometrically.
        weight = spacing * r * s * jnp.exp(-r * s) / jnp.where(i, 1, -jnp.expm1(-spacing))
        denominator = -jnp.expm1(-s)
        log_base = log1p(-(shares[None] * denominator).clip(max=1 - 1e-12))
        numerator = -jnp.expm1(counts * log_base)
        means += weight * numerator / denominator
        # A slope is what keeping one token adds to the tables, while the others are thinned.
        slopes += weight * jnp.exp((counts - 1).clip(0) * log_base)
        return means, slopes

    zeros = jnp.zeros_like(counts)
    means, slopes = lax.fori_loop(0, _NUM_NODES, add_node, (zeros, zeros))
    # The delta method gives the variance: that of the binomial count, times the squared slope.
    return means, counts * (shares * (1 - shares))[None] * slopes**2


@jax.jit
def dispersion_profiles(counts: Array, log_means: Array, leverages: Array) -> Array:
    """Features × `LOG_DISPERSIONS`: the log likelihood, with Cox and Reid's adjustment.

    The adjustment is for the fitted means, and takes the rows' leverages as fixed.
    """
    means = jnp.exp(log_means)

    def log_likelihood(r: Array) -> Array:
        log_growth = log1p(means / r)
        terms = lax.lgamma(counts + r) - lax.lgamma(r) - counts * log(r + means) - r * log_growth
        adjustments = leverages[None] * log_growth / 2
        return (terms + adjustments).sum(1)

    return lax.map(log_likelihood, jnp.exp(LOG_DISPERSIONS)).T


def over_features(
    function: Callable[..., object], counts: sparse.csr_array, num_columns: int, *arrays: np.ndarray
) -> Any:
    """Call ``function(dense counts, *arrays)`` on chunks of features that all have one shape.

    ``counts`` is features × rows, and each of ``arrays`` has a first axis of features. The result
    is the function's pytree, in NumPy arrays that cover all the features.
    """
    num_features, num_rows = counts.shape
    chunk_size = bucket(_CELLS_AT_ONCE // (num_rows * num_columns), 1)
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
