"""The distributions of a time step's values in a state, each with its conjugate prior.

``sums`` is states × statistics: each state's summed statistics, as `loops.hidden_paths` lists them.
Its first column is the number of the state's observed steps. ``hyper`` holds the logarithms of the
prior's parameters, in rows that are independent given the path.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse, special

from jaxcount.counts.validation import NotCountsError, checked_matrix
from jaxcount.numerics import splitmix
from jaxcount.numerics.variates import normal
from jaxcount.runtime.devices import namespace
from jaxcount.sequences.loops.hidden_paths import TimeSteps
from jaxcount.sequences.observations import Sequences
from jaxcount.sequences.rounding import EXAGGERATION, rounding_variances

Arrays = TypeVar("Arrays", np.ndarray, Array)
"""The arrays of code that serves both NumPy on the host and JAX in a sweep."""

_MOST_MEASUREMENTS = 64
_FARTHEST = 1e6  # from the median, in standardised units
_LARGEST_TOTAL = 10**12
_PSEUDOCOUNT = 0.5  # It keeps the base positive for a feature or symbol that never occurs.


class Moments(NamedTuple):
    """The parameters of some states. Only Gaussians have covariances."""

    means: np.ndarray
    covariances: np.ndarray | None = None


def _log_gamma(x: Any) -> Any:
    """ln Γ, in JAX or in NumPy as the argument is."""
    return lax.lgamma(x) if isinstance(x, Array) else special.gammaln(x)


def _after_empty_state(sums: Arrays, hyper: Arrays) -> Arrays:
    """The sums with a first row of zeros, whose posterior is the prior.

    A state's marginal likelihood is its posterior's normaliser over the prior's.
    """
    return namespace(hyper).pad(sums, [(1, 0), (0, 0)])


def _time_steps(
    matrix: sparse.csr_array, sequences: Sequences, *, has_pairs: bool = False
) -> TimeSteps:
    return TimeSteps(
        indptr=matrix.indptr.astype(np.int64),
        columns=matrix.indices.astype(np.int32),
        values=matrix.data.astype(float),
        observed=sequences.observed.astype(np.uint8),
        starts=sequences.starts.astype(np.uint8),
        has_pairs=np.array([has_pairs], np.uint8),
        rounding=np.zeros(0),
        missing=np.zeros(0, np.uint8),
    )


@dataclass(frozen=True)
class Emission(ABC):
    """A family of emissions. An instance is a pytree, so that a sweep can take it as an argument.

    ``base`` has a last axis of features, and centres the prior on the training data.
    """

    base: Any
    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(
            cls, lambda emission: ([emission.base], None), lambda _, leaves: cls(*leaves)
        )

    @property
    def num_features(self) -> int:
        return self.base.shape[-1]

    def num_statistics(self, time_steps: TimeSteps) -> int:
        return 1 + self.num_features

    @property
    def first_hyper(self) -> np.ndarray:
        """The value at which ``hyper`` starts, which is also the mean of its prior."""
        return np.zeros((1, 1))

    @classmethod
    @abstractmethod
    def for_training(cls, sequences: Sequences) -> Self:
        """The emission whose ``base`` suits these sequences."""

    @abstractmethod
    def time_steps(self, sequences: Sequences) -> TimeSteps:
        """Check the values, and lay them out for the loops."""

    def training_steps(self, sequences: Sequences) -> TimeSteps:
        """The time steps that the sampler learns from."""
        return self.time_steps(sequences)

    def kept_sums(self, sums: np.ndarray, time_steps: TimeSteps, path: np.ndarray) -> np.ndarray:
        """The sums of a kept draw, from those with which the sampler works."""
        return sums

    def log_constant(self, time_steps: TimeSteps) -> float:
        """The part of the log likelihood of all time steps that no parameter changes."""
        return 0.0

    @abstractmethod
    def log_marginals(self, sums: Arrays, hyper: Arrays) -> Arrays:
        """States × rows of ``hyper``: the terms of each state's log marginal likelihood."""

    @abstractmethod
    def draw_natural(self, seed: Array, sums: Array, hyper: Array) -> Array:
        """States × statistics: natural parameters from their posterior."""

    @abstractmethod
    def moments(self, sums: np.ndarray, hyper: np.ndarray) -> Moments:
        """The posterior means, on the scale of the data."""

    @abstractmethod
    def natural(self, moments: Moments) -> np.ndarray:
        """States × statistics: the natural parameters that have these moments."""

    @abstractmethod
    def emit(self, rng: np.random.Generator, moments: Moments, states: np.ndarray) -> np.ndarray:
        """Draw a time step in each of these states."""


class Poisson(Emission):
    """A feature's rates have a gamma prior, with the mean ``base`` and a shape of its own.

    The natural parameters are minus the sum of the rates, and then each log rate. If any step lacks
    only some counts, there is one more statistic for each feature: whether it is missing. Its
    natural parameter is the rate, which gives back what the first one took.
    """

    name = "poisson"

    def num_statistics(self, time_steps: TimeSteps) -> int:
        marks_missing = time_steps.columns.max(initial=0) >= self.num_features
        return 1 + (2 if marks_missing else 1) * self.num_features

    @property
    def first_hyper(self) -> np.ndarray:
        return np.zeros((self.num_features, 1))

    @staticmethod
    def _counts(sequences: Sequences) -> sparse.csr_array:
        try:
            matrix = checked_matrix(sequences.values, column_names=sequences.names)
        except NotCountsError as error:
            advice = "For a missing value, write NaN. For measurements, use emission='gaussian'."
            raise ValueError(f"{error.problem} at {error.location}. {advice}") from None
        total = matrix.data.sum()
        if total > _LARGEST_TOTAL:
            raise ValueError(
                f"X has a total of {total:,}, and the limit is {_LARGEST_TOTAL:,}. Use "
                "emission='gaussian'."
            )
        return matrix

    @classmethod
    def for_training(cls, sequences: Sequences) -> Self:
        totals = cls._counts(sequences).sum(0)
        return cls((totals + _PSEUDOCOUNT) / sequences.num_values())

    def time_steps(self, sequences: Sequences) -> TimeSteps:
        matrix = self._counts(sequences)
        if sequences.gaps is not None:
            matrix = sparse.hstack([matrix, sparse.csr_array(sequences.gaps)], "csr")
        return _time_steps(matrix, sequences)

    def log_constant(self, time_steps: TimeSteps) -> float:
        return -special.gammaln(time_steps.values + 1).sum()

    def _posterior(self, sums: Arrays, hyper: Arrays) -> tuple[Arrays, Arrays]:
        """The shapes and rates of the gamma posteriors, which broadcast to states × features."""
        prior_shapes = namespace(hyper).exp(hyper.T)
        totals = sums[:, 1 : 1 + self.num_features]
        num_missing = sums[:, 1 + self.num_features :]
        num_values = sums[:, :1]
        if num_missing.shape[1]:
            num_values = num_values - num_missing
        return prior_shapes + totals, prior_shapes / self.base + num_values

    def log_marginals(self, sums: Arrays, hyper: Arrays) -> Arrays:
        shapes, rates = self._posterior(_after_empty_state(sums, hyper), hyper)
        normalisers = _log_gamma(shapes) - shapes * namespace(hyper).log(rates)
        return normalisers[1:] - normalisers[:1]

    def draw_natural(self, seed: Array, sums: Array, hyper: Array) -> Array:
        shapes, rates = self._posterior(sums, hyper)
        (log_gammas,) = splitmix.log_gammas(seed, shapes)
        log_means = log_gammas - jnp.log(rates)
        means = jnp.exp(log_means)
        natural = jnp.hstack([-means.sum(1, keepdims=True), log_means, means])
        return natural[:, : sums.shape[1]]

    def moments(self, sums: np.ndarray, hyper: np.ndarray) -> Moments:
        shapes, rates = self._posterior(sums, hyper)
        return Moments(shapes / rates)

    def natural(self, moments: Moments) -> np.ndarray:
        return np.column_stack([-moments.means.sum(1), np.log(moments.means), moments.means])

    def emit(self, rng: np.random.Generator, moments: Moments, states: np.ndarray) -> np.ndarray:
        return rng.poisson(moments.means[states])


class Categorical(Emission):
    """A Dirichlet prior, centred on the overall frequencies ``base``.

    The last symbol is any new one. The natural parameters are 0, and then each log probability.
    """

    name = "categorical"

    @classmethod
    def for_training(cls, sequences: Sequences) -> Self:
        counts = sequences.values.sum(0) + _PSEUDOCOUNT
        return cls(counts / counts.sum())

    def time_steps(self, sequences: Sequences) -> TimeSteps:
        return _time_steps(sequences.values, sequences)

    def _posterior(self, sums: Arrays, hyper: Arrays) -> Arrays:
        """States × symbols: the parameters of the Dirichlet posteriors."""
        return namespace(hyper).exp(hyper) * self.base[None] + sums[:, 1:]

    def log_marginals(self, sums: Arrays, hyper: Arrays) -> Arrays:
        shapes = self._posterior(_after_empty_state(sums, hyper), hyper)
        normalisers = _log_gamma(shapes).sum(1) - _log_gamma(shapes.sum(1))
        return normalisers[1:, None] - normalisers[0]

    def draw_natural(self, seed: Array, sums: Array, hyper: Array) -> Array:
        (log_gammas,) = splitmix.log_gammas(seed, self._posterior(sums, hyper))
        return jnp.pad(jax.nn.log_softmax(log_gammas), [(0, 0), (1, 0)])

    def moments(self, sums: np.ndarray, hyper: np.ndarray) -> Moments:
        shapes = self._posterior(sums, hyper)
        return Moments(shapes / shapes.sum(1, keepdims=True))

    def natural(self, moments: Moments) -> np.ndarray:
        return np.pad(np.log(moments.means), [(0, 0), (1, 0)])

    def emit(self, rng: np.random.Generator, moments: Moments, states: np.ndarray) -> np.ndarray:
        """The codes of symbols that training had."""
        codes = np.empty(len(states), int)
        for state in np.unique(states):
            odds = moments.means[state, :-1]
            in_state = np.flatnonzero(states == state)
            codes[in_state] = rng.choice(len(odds), len(in_state), p=odds / odds.sum())
        return codes


def _are_collinear(values: np.ndarray) -> bool:
    """Whether these steps are enough to show that a column is a linear function of the others."""
    num_steps, num_features = values.shape
    if num_steps <= num_features or not np.ptp(values, axis=0).all():
        return False
    correlations = np.atleast_2d(np.corrcoef(values.T))
    return bool(np.linalg.eigvalsh(correlations)[0] < 1e-10)


class _NormalInverseWishart(NamedTuple, Generic[Arrays]):
    """The posterior of each state's mean and covariance, in standardised units."""

    strength: Arrays  # (states,): the number of steps that the mean rests on
    freedom: Arrays  # (states,): the degrees of freedom
    means: Arrays  # (states, features)
    scatter: Arrays  # (states, features, features): the scale matrix


class Gaussian(Emission):
    """A normal-inverse-Wishart prior, whose scale and whose strength on the mean are inferred.

    ``base`` holds each feature's median and its usual change from one step to the next, by which
    the values are standardised. The prior has two more degrees of freedom than features.

    In training, a rounded value counts by its mean log density over the values that it may stand
    for. So no state's variance can fall below that of the rounding error.
    """

    name = "gaussian"

    def num_statistics(self, time_steps: TimeSteps) -> int:
        return (self.num_features + 1) * (self.num_features + 2) // 2

    @property
    def first_hyper(self) -> np.ndarray:
        """The log of the scale, and of the strength."""
        return np.array([[0.0, -2.0]])

    # The data.

    @staticmethod
    def _observed(sequences: Sequences) -> np.ndarray:
        """The time steps that have values, with NaN for any that they lack."""
        values = sequences.values
        if values.shape[1] > _MOST_MEASUREMENTS:
            raise ValueError(
                f"X has {values.shape[1]:,} features, and the limit for Gaussians is "
                f"{_MOST_MEASUREMENTS}. Take their principal components first."
            )
        values = np.asarray(values.toarray() if sparse.issparse(values) else values, float)
        is_finite = np.isfinite(values).all(1)
        if not is_finite.all():
            raise ValueError(f"Step {is_finite.argmin()} has an infinite value.")
        if sequences.gaps is not None:
            values = np.where(sequences.gaps, np.nan, values)
        return values[sequences.observed]

    @classmethod
    def for_training(cls, sequences: Sequences) -> Self:
        centres = []
        units = []
        for feature, column in enumerate(cls._observed(sequences).T):
            values = column[~np.isnan(column)]
            changes = np.abs(np.diff(values))
            if not changes.any():
                raise ValueError(
                    f"Column {sequences.name(feature)!r} never changes, so it has no Gaussian "
                    "density. Leave it out."
                )
            centres.append(np.median(values))
            units.append(np.median(changes[changes > 0]))
        emission = cls(np.array([centres, units]))

        standardised = emission._standardised(sequences)
        is_complete = ~np.isnan(standardised).any(1)
        if _are_collinear(standardised[is_complete]):
            raise ValueError("A column is a linear function of the others. Leave one out.")
        return emission

    def _standardised(self, sequences: Sequences) -> np.ndarray:
        centre, unit = self.base
        with np.errstate(over="ignore"):
            values = (self._observed(sequences) - centre) / unit
        is_far = (np.abs(values) > _FARTHEST).any(1)
        if is_far.any():
            raise ValueError(
                f"Step {np.flatnonzero(sequences.observed)[is_far.argmax()]} lies more than "
                f"{_FARTHEST:,.0f} typical step sizes from the median. If it stands for a missing "
                "value, write NaN."
            )
        return values

    def time_steps(self, sequences: Sequences) -> TimeSteps:
        values = self._standardised(sequences)
        # Every observed step lists every feature, with 0 for any that is missing.
        columns = np.tile(np.arange(self.num_features), len(values))
        indptr = self.num_features * np.cumulative_sum(sequences.observed, include_initial=True)
        shape = (len(sequences.observed), self.num_features)
        matrix = sparse.csr_array((np.nan_to_num(values).ravel(), columns, indptr), shape)
        time_steps = _time_steps(matrix, sequences, has_pairs=True)
        if sequences.gaps is None:
            return time_steps
        return time_steps._replace(missing=np.isnan(values).ravel().astype(np.uint8))

    def training_steps(self, sequences: Sequences) -> TimeSteps:
        values = self._standardised(sequences)
        variances = np.zeros(values.shape)
        for feature, column in enumerate(values.T):
            is_present = ~np.isnan(column)
            variances[is_present, feature] = rounding_variances(column[is_present])
        # They are kept even if all are 0, so that one compiled program serves any data.
        return self.time_steps(sequences)._replace(rounding=variances.ravel())

    def _pair_statistics(self) -> np.ndarray:
        """Features × features: the index of each pair's product among the statistics."""
        size = self.num_features
        rows, columns = np.tril_indices(size)
        indices = np.zeros((size, size), int)
        indices[rows, columns] = indices[columns, rows] = 1 + size + np.arange(len(rows))
        return indices

    def kept_sums(self, sums: np.ndarray, time_steps: TimeSteps, path: np.ndarray) -> np.ndarray:
        """A fitted state has the true variance of the rounding error, with no exaggeration."""
        states = path[time_steps.observed > 0]
        variances = time_steps.rounding.reshape(-1, self.num_features)
        sums = sums.copy()
        for feature, square in enumerate(self._pair_statistics().diagonal()):
            added = np.bincount(states, variances[:, feature], len(sums))
            sums[:, square] -= added * (1 - 1 / EXAGGERATION)
        return sums

    def log_constant(self, time_steps: TimeSteps) -> float:
        """Each value has the normal density's constant, and the Jacobian of its standardisation."""
        _, unit = self.base
        num_missing = time_steps.missing.reshape(-1, self.num_features).sum(0, int)
        num_values = int(time_steps.observed.sum()) - num_missing
        return -num_values @ np.log(np.sqrt(2 * np.pi) * unit)

    # The parameters.

    def _posterior(self, sums: Arrays, hyper: Arrays) -> _NormalInverseWishart[Arrays]:
        size = self.num_features
        scale, strength = namespace(hyper).exp(hyper[0])
        totals = sums[:, 1 : 1 + size]
        means = totals / (strength + sums[:, :1])
        products = sums[:, self._pair_statistics()]
        scatter = products - totals[:, None] * means[..., None] + scale * np.eye(size)[None]
        return _NormalInverseWishart(strength + sums[:, 0], size + 2 + sums[:, 0], means, scatter)

    def log_marginals(self, sums: Arrays, hyper: Arrays) -> Arrays:
        xp = namespace(hyper)
        size = self.num_features
        strength, freedom, _, scatter = self._posterior(_after_empty_state(sums, hyper), hyper)
        # The first term is the multivariate gamma function, up to a constant.
        normalisers = _log_gamma((freedom[:, None] - np.arange(size)[None]) / 2).sum(1)
        _, log_determinants = xp.linalg.slogdet(scatter / 2)
        normalisers -= (freedom * log_determinants + size * xp.log(strength)) / 2
        return normalisers[1:, None] - normalisers[0]

    def _natural(self, roots: Arrays, shifts: Arrays, log_determinants: Arrays) -> Arrays:
        """The natural parameters of the log density ln|M| − |Mᵀx − u|²/2, from M, u and ln|M|.

        So MMᵀ is the precision, and u is Mᵀ times the mean.
        """
        rows, columns = np.tril_indices(self.num_features)
        # Only one triangle is listed, so a product off the diagonal counts twice.
        of_pairs = (roots @ roots.mT)[:, rows, columns] * np.where(rows == columns, -0.5, -1)[None]
        constant = log_determinants - (shifts**2).sum(1) / 2
        of_values = (roots * shifts[:, None]).sum(2)
        return namespace(roots).column_stack([constant, of_values, of_pairs])

    def draw_natural(self, seed: Array, sums: Array, hyper: Array) -> Array:
        strength, freedom, means, scatter = self._posterior(sums, hyper)
        size = self.num_features
        gamma_seed, normal_seed = splitmix.branches(seed, 2)
        # Each state gets a row of normal draws for its mean, and then a square for its precision.
        normals = normal(*splitmix.uniform(normal_seed, (2, len(sums), size + 1, size)))

        # In Bartlett's decomposition the root of a Wishart precision is L⁻ᵀA, where LLᵀ is the
        # scatter. A is lower triangular, with the roots of χ² draws on its diagonal.
        half_freedoms = (freedom[:, None] - np.arange(size)[None]) / 2
        (log_gammas,) = splitmix.log_gammas(gamma_seed, half_freedoms)
        log_diagonal = (log_gammas + np.log(2)) / 2
        cholesky = jnp.linalg.cholesky(scatter)
        below_diagonal = jnp.tril(normals[:, 1:], -1)
        bartlett = below_diagonal + jnp.exp(log_diagonal)[:, None] * np.eye(size)[None]
        roots = lax.linalg.triangular_solve(
            cholesky, bartlett, left_side=True, lower=True, transpose_a=True
        )

        # Given the precision, Mᵀ times the mean is normal with a variance of 1/strength.
        shifts = (roots * means[..., None]).sum(1) + normals[:, 0] * lax.rsqrt(strength)[:, None]
        log_determinants = (log_diagonal - jnp.log(jnp.diagonal(cholesky, axis1=1, axis2=2))).sum(1)
        return self._natural(roots, shifts, log_determinants)

    def moments(self, sums: np.ndarray, hyper: np.ndarray) -> Moments:
        """The covariances are those of a new step, so they include the doubt about the mean."""
        strength, freedom, means, scatter = self._posterior(sums, hyper)
        centre, unit = self.base
        factors = (1 + 1 / strength) / (freedom - self.num_features - 1)
        covariances = factors[:, None, None] * scatter * np.outer(unit, unit)
        return Moments(centre + unit * means, covariances)

    def natural(self, moments: Moments) -> np.ndarray:
        centre, unit = self.base
        means = (moments.means - centre) / unit
        covariances = moments.covariances / np.outer(unit, unit)
        roots = np.linalg.inv(np.linalg.cholesky(covariances)).mT
        shifts = (roots * means[..., None]).sum(1)
        log_determinants = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(1)
        return self._natural(roots, shifts, log_determinants)

    def emit(self, rng: np.random.Generator, moments: Moments, states: np.ndarray) -> np.ndarray:
        assert moments.covariances is not None
        noise = rng.standard_normal((len(states), self.num_features))
        for state in np.unique(states):
            noise[states == state] @= np.linalg.cholesky(moments.covariances[state]).T
        return moments.means[states] + noise


EMISSIONS: dict[str, type[Emission]] = {
    kind.name: kind for kind in (Poisson, Categorical, Gaussian)
}
