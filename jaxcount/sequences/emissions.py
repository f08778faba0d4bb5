"""The distributions of a step's values in a state, each with its conjugate prior.

``sums`` holds each state's summed statistics, as `loops.hidden_paths` lists them. ``hyper`` holds
the logarithms of the prior's parameters, in rows that are independent given the path.
`log_marginals` serves both JAX and NumPy.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse, special

from jaxcount.counts.validation import NotCountsError, checked_matrix
from jaxcount.numerics import splitmix
from jaxcount.numerics.variates import normal
from jaxcount.runtime.devices import namespace
from jaxcount.sequences.loops.hidden_paths import Steps
from jaxcount.sequences.observations import Sequences
from jaxcount.sequences.rounding import EXAGGERATION, rounding_variances

_MOST_MEASUREMENTS = 64
_FARTHEST = 1e6
_LARGEST_COUNT = 10**12


class Moments(NamedTuple):
    """The parameters of some states. Only Gaussians have covariances."""

    means: np.ndarray
    covariances: np.ndarray | None = None


def _log_gamma(x: Any) -> Any:
    return lax.lgamma(x) if isinstance(x, Array) else special.gammaln(x)


def _steps(matrix: sparse.csr_array, sequences: Sequences, *, has_pairs: bool = False) -> Steps:
    return Steps(
        edges=matrix.indptr.astype(np.int64),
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
    """``base`` has a column for each feature, and centres the prior on the training data."""

    base: Any
    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, lambda x: ([x.base], None), lambda _, x: cls(*x))

    def num_statistics(self, steps: Steps) -> int:
        return 1 + self.base.shape[-1]

    @property
    def first_hyper(self) -> np.ndarray:
        return np.zeros((1, 1))

    @classmethod
    @abstractmethod
    def for_training(cls, sequences: Sequences) -> Self: ...

    @abstractmethod
    def steps(self, sequences: Sequences) -> Steps:
        """Check the values, and lay them out for the loops."""

    def training_steps(self, sequences: Sequences) -> Steps:
        """The steps that the sampler learns from."""
        return self.steps(sequences)

    def kept_sums(self, sums: np.ndarray, steps: Steps, path: np.ndarray) -> np.ndarray:
        """The sums of a kept draw, from those with which the sampler works."""
        return sums

    def log_constant(self, steps: Steps) -> float:
        """The part of the log likelihood of all steps that no parameter changes."""
        return 0.0

    @abstractmethod
    def log_marginals(self, sums: Any, hyper: Any) -> Any:
        """States × rows of ``hyper``: the terms of each state's log marginal likelihood."""

    @abstractmethod
    def draw_natural(self, seed: Array, sums: Array, hyper: Array) -> Array:
        """States × statistics: natural parameters from their posterior."""

    @abstractmethod
    def moments(self, sums: np.ndarray, hyper: np.ndarray) -> Moments:
        """The posterior means, on the scale of the data."""

    @abstractmethod
    def natural(self, moments: Moments) -> np.ndarray: ...

    @abstractmethod
    def emit(self, rng: np.random.Generator, moments: Moments, states: np.ndarray) -> np.ndarray:
        """Draw a step in each of these states."""


class Poisson(Emission):
    """A feature's rates have a gamma prior, with its overall mean and a shape of its own.

    If any step lacks only some counts, there is one more statistic for each feature: whether it is
    missing. Its natural parameter gives back the rate that the constant term took.
    """

    name = "poisson"

    def num_statistics(self, steps: Steps) -> int:
        size = len(self.base)
        return 1 + (2 * size if steps.columns.max(initial=0) >= size else size)

    @property
    def first_hyper(self) -> np.ndarray:
        return np.zeros((len(self.base), 1))

    @staticmethod
    def _matrix(sequences: Sequences) -> sparse.csr_array:
        try:
            matrix = checked_matrix(sequences.values, column_names=sequences.names)
        except NotCountsError as error:
            advice = "For a missing value, write NaN. For measurements, use emission='gaussian'."
            raise ValueError(f"{error.problem} at {error.location}. {advice}") from None
        total = matrix.data.sum()
        if total > _LARGEST_COUNT:
            raise ValueError(
                f"X has a total of {total:,}, and the limit is {_LARGEST_COUNT:,}. Use "
                "emission='gaussian'."
            )
        return matrix

    @classmethod
    def for_training(cls, sequences: Sequences) -> Self:
        return cls((cls._matrix(sequences).sum(0) + 0.5) / sequences.num_values())

    def steps(self, sequences: Sequences) -> Steps:
        matrix = self._matrix(sequences)
        if sequences.gaps is not None:
            matrix = sparse.hstack([matrix, sparse.csr_array(sequences.gaps)], "csr")
        return _steps(matrix, sequences)

    def log_constant(self, steps: Steps) -> float:
        return -special.gammaln(steps.values + 1).sum()

    def _posterior(self, sums: Any, hyper: Any) -> tuple[Any, Any]:
        shape = namespace(hyper).exp(hyper.T)
        totals = sums[:, 1 : 1 + len(self.base)]
        num_missing = sums[:, 1 + len(self.base) :]
        num_values = sums[:, :1] - num_missing if num_missing.shape[1] else sums[:, :1]
        return shape + totals, shape / self.base + num_values

    def log_marginals(self, sums: Any, hyper: Any) -> Any:
        xp = namespace(hyper)
        shapes, rates = self._posterior(xp.pad(sums, [(1, 0), (0, 0)]), hyper)
        normalisers = _log_gamma(shapes) - shapes * xp.log(rates)
        return normalisers[1:] - normalisers[:1]

    def draw_natural(self, seed: Array, sums: Array, hyper: Array) -> Array:
        shapes, rates = self._posterior(sums, hyper)
        logs = splitmix.log_gammas(seed, shapes)[0] - jnp.log(rates)
        means = jnp.exp(logs)
        return jnp.hstack([-means.sum(1, keepdims=True), logs, means])[:, : sums.shape[1]]

    def moments(self, sums: np.ndarray, hyper: np.ndarray) -> Moments:
        return Moments(np.divide(*self._posterior(sums, hyper)))

    def natural(self, moments: Moments) -> np.ndarray:
        return np.column_stack([-moments.means.sum(1), np.log(moments.means), moments.means])

    def emit(self, rng: np.random.Generator, moments: Moments, states: np.ndarray) -> np.ndarray:
        return rng.poisson(moments.means[states])


class Categorical(Emission):
    """A Dirichlet prior centred on the overall frequencies. The last symbol is any new one."""

    name = "categorical"

    @classmethod
    def for_training(cls, sequences: Sequences) -> Self:
        counts = sequences.values.sum(0) + 0.5
        return cls(counts / counts.sum())

    def steps(self, sequences: Sequences) -> Steps:
        return _steps(sequences.values, sequences)

    def _posterior(self, sums: Any, hyper: Any) -> Any:
        return namespace(hyper).exp(hyper) * self.base[None] + sums[:, 1:]

    def log_marginals(self, sums: Any, hyper: Any) -> Any:
        shapes = self._posterior(namespace(hyper).pad(sums, [(1, 0), (0, 0)]), hyper)
        normalisers = _log_gamma(shapes).sum(1) - _log_gamma(shapes.sum(1))
        return normalisers[1:, None] - normalisers[0]

    def draw_natural(self, seed: Array, sums: Array, hyper: Array) -> Array:
        logs = jax.nn.log_softmax(splitmix.log_gammas(seed, self._posterior(sums, hyper))[0])
        return jnp.pad(logs, [(0, 0), (1, 0)])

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
            places = np.flatnonzero(states == state)
            codes[places] = rng.choice(len(odds), len(places), p=odds / odds.sum())
        return codes


def _are_collinear(values: np.ndarray) -> bool:
    """Whether these steps are enough to show that a column is a linear function of the others."""
    if len(values) <= values.shape[1] or not np.ptp(values, axis=0).all():
        return False
    return bool(np.linalg.eigvalsh(np.atleast_2d(np.corrcoef(values.T)))[0] < 1e-10)


class Gaussian(Emission):
    """A normal-inverse-Wishart prior, whose scale and whose strength on the mean are inferred.

    ``base`` holds each feature's median and its usual change from one step to the next, by which
    the values are standardised. The prior has two more degrees of freedom than features.

    In training, a rounded value counts by its mean log density over the values that it may stand
    for. So no state's variance can fall below that of the rounding error.
    """

    name = "gaussian"

    @property
    def _size(self) -> int:
        return self.base.shape[1]

    def num_statistics(self, steps: Steps) -> int:
        return (self._size + 1) * (self._size + 2) // 2

    @property
    def first_hyper(self) -> np.ndarray:
        return np.array([[0.0, -2.0]])

    @staticmethod
    def _observed(sequences: Sequences) -> np.ndarray:
        """The steps that have values, with NaN for any that they lack."""
        values = sequences.values
        if values.shape[1] > _MOST_MEASUREMENTS:
            raise ValueError(
                f"X has {values.shape[1]:,} features, and the limit for Gaussians is "
                f"{_MOST_MEASUREMENTS}. Take their principal components first."
            )
        values = np.asarray(values.toarray() if sparse.issparse(values) else values, float)
        finite = np.isfinite(values).all(1)
        if not finite.all():
            raise ValueError(f"Step {finite.argmin()} has an infinite value.")
        if sequences.gaps is not None:
            values = np.where(sequences.gaps, np.nan, values)
        return values[sequences.observed]

    @classmethod
    def for_training(cls, sequences: Sequences) -> Self:
        values = cls._observed(sequences)
        features = [x[~np.isnan(x)] for x in values.T]
        changes = [x[x > 0] for x in (np.abs(np.diff(feature)) for feature in features)]
        sizes = np.array(list(map(len, changes)))
        if sizes.min() == 0:
            raise ValueError(
                f"Column {sequences.name(sizes.argmin())!r} never changes, so it has no Gaussian "
                "density. Leave it out."
            )
        emission = cls(np.array([list(map(np.median, x)) for x in (features, changes)]))
        standard = emission._standardised(sequences)
        if _are_collinear(standard[~np.isnan(standard).any(1)]):
            raise ValueError("A column is a linear function of the others. Leave one out.")
        return emission

    def _standardised(self, sequences: Sequences) -> np.ndarray:
        with np.errstate(over="ignore"):
            values = (self._observed(sequences) - self.base[0]) / self.base[1]
        far = (np.abs(values) > _FARTHEST).any(1)
        if far.any():
            raise ValueError(
                f"Step {np.flatnonzero(sequences.observed)[far.argmax()]} lies more than "
                f"{_FARTHEST:,.0f} typical step sizes from the median. If it stands for a missing "
                "value, write NaN."
            )
        return values

    def steps(self, sequences: Sequences) -> Steps:
        values = self._standardised(sequences)
        size = self._size
        edges = size * np.cumulative_sum(sequences.observed, include_initial=True)
        arrays = np.nan_to_num(values).ravel(), np.tile(np.arange(size), len(values)), edges
        matrix = sparse.csr_array(arrays, (len(edges) - 1, size))
        steps = _steps(matrix, sequences, has_pairs=True)
        if sequences.gaps is None:
            return steps
        return steps._replace(missing=np.isnan(values).ravel().astype(np.uint8))

    def training_steps(self, sequences: Sequences) -> Steps:
        steps = self.steps(sequences)
        values = self._standardised(sequences)
        variances = np.zeros(values.shape)
        for feature, variance in zip(values.T, variances.T, strict=True):
            present = ~np.isnan(feature)
            variance[present] = rounding_variances(feature[present])
        # They are kept even if all are 0, so that one compiled program serves any data.
        return steps._replace(rounding=variances.ravel())

    def kept_sums(self, sums: np.ndarray, steps: Steps, path: np.ndarray) -> np.ndarray:
        """A fitted state has the true variance of the rounding error, with no exaggeration."""
        states = path[steps.observed > 0]
        rows, columns = np.tril_indices(self._size)
        squares = 1 + self._size + np.flatnonzero(rows == columns)
        sums = sums.copy()
        for square, added in zip(squares, steps.rounding.reshape(-1, self._size).T, strict=True):
            sums[:, square] -= np.bincount(states, added, len(sums)) * (1 - 1 / EXAGGERATION)
        return sums

    def log_constant(self, steps: Steps) -> float:
        num_values = int(steps.observed.sum()) - steps.missing.reshape(-1, self._size).sum(0, int)
        return -num_values @ np.log(np.sqrt(2 * np.pi) * self.base[1])

    def _posterior(self, sums: Any, hyper: Any) -> tuple[Any, Any, Any, Any]:
        """The strength, the degrees of freedom, the mean and the scale matrix."""
        xp = namespace(hyper)
        size = self._size
        (rows, columns) = np.tril_indices(self._size)
        places = np.zeros((size, size), int)
        places[rows, columns] = places[columns, rows] = 1 + size + np.arange(len(rows))
        (scale, strength) = xp.exp(hyper[0])
        totals = sums[:, 1 : 1 + size]
        means = totals / (strength + sums[:, :1])
        scatter = sums[:, places] - totals[:, None] * means[..., None] + scale * np.eye(size)[None]
        return strength + sums[:, 0], size + 2 + sums[:, 0], means, scatter

    def log_marginals(self, sums: Any, hyper: Any) -> Any:
        xp = namespace(hyper)
        size = self._size
        strength, freedom, _, scatter = self._posterior(xp.pad(sums, [(1, 0), (0, 0)]), hyper)
        value = _log_gamma((freedom[:, None] - np.arange(size)[None]) / 2).sum(1)
        value -= (freedom * xp.linalg.slogdet(scatter / 2)[1] + size * xp.log(strength)) / 2
        return value[1:, None] - value[0]

    def _natural(self, roots: Any, shifts: Any, log_determinants: Any) -> Any:
        """For the log density ln|M| − |Mᵀx − u|²/2, from M, u and ln|M|."""
        xp = namespace(roots)
        (rows, columns) = np.tril_indices(self._size)
        pairs = (roots @ roots.mT)[:, rows, columns] * np.where(rows == columns, -0.5, -1)[None]
        constant = log_determinants - (shifts**2).sum(1) / 2
        return xp.column_stack([constant, (roots * shifts[:, None]).sum(2), pairs])

    def draw_natural(self, seed: Array, sums: Array, hyper: Array) -> Array:
        """The precision comes from Bartlett's decomposition."""
        (strength, freedom, means, scatter) = self._posterior(sums, hyper)
        size = self._size
        gamma_seed, normal_seed = splitmix.branches(seed, 2)
        normals = normal(*splitmix.uniform(normal_seed, (2, len(sums), size + 1, size)))
        (halves,) = splitmix.log_gammas(gamma_seed, (freedom[:, None] - np.arange(size)[None]) / 2)
        log_diagonal = (halves + np.log(2)) / 2
        factor = jnp.linalg.cholesky(scatter)
        lower = jnp.tril(normals[:, 1:], -1) + jnp.exp(log_diagonal)[:, None] * np.eye(size)[None]
        roots = lax.linalg.triangular_solve(
            factor, lower, left_side=True, lower=True, transpose_a=True
        )
        shifts = (roots * means[..., None]).sum(1) + normals[:, 0] * lax.rsqrt(strength)[:, None]
        logs = log_diagonal - jnp.log(jnp.diagonal(factor, axis1=1, axis2=2))
        return self._natural(roots, shifts, logs.sum(1))

    def moments(self, sums: np.ndarray, hyper: np.ndarray) -> Moments:
        """The covariances are those of a new step, so they include the doubt about the mean."""
        (strength, freedom, means, scatter) = self._posterior(sums, hyper)
        (centre, unit) = self.base
        factors = (1 + 1 / strength) / (freedom - self._size - 1)
        return Moments(
            centre + unit * means, factors[:, None, None] * scatter * np.outer(unit, unit)
        )

    def natural(self, moments: Moments) -> np.ndarray:
        centre, unit = self.base
        roots = np.linalg.inv(np.linalg.cholesky(moments.covariances / np.outer(unit, unit))).mT
        shifts = (roots * ((moments.means - centre) / unit)[..., None]).sum(1)
        return self._natural(roots, shifts, np.log(np.diagonal(roots, 0, 1, 2)).sum(1))

    def emit(self, rng: np.random.Generator, moments: Moments, states: np.ndarray) -> np.ndarray:
        assert moments.covariances is not None
        values = rng.standard_normal((len(states), self._size))
        for state in np.unique(states):
            values[states == state] @= np.linalg.cholesky(moments.covariances[state]).T
        return moments.means[states] + values


EMISSIONS: dict[str, type[Emission]] = {x.name: x for x in (Poisson, Categorical, Gaussian)}
