"""A row parameter: its names, its exposure, its prior, and how it is sampled or estimated.

A prior holds its *stored* form, such as a logit or a dispersion. Samplers move its *unconstrained*
form, which lies on the whole real line: a logit or a logarithm.
"""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro.distributions import Beta, Distribution, Gamma, constraints
from scipy import sparse
from scipy.special import expit

from jaxcount.counts.padding import bucket
from jaxcount.counts.summaries import Histograms, Tally, padded, tally
from jaxcount.distributions.parameters import LOGIT_FROM_ZERO, Parameter, check, resolve_logits
from jaxcount.numerics import splitmix
from jaxcount.numerics.curves import Curves
from jaxcount.numerics.elementary import log, log_sigmoid, softplus
from jaxcount.numerics.loops.constants import FLOOR, PLUG_IN_LEVELS, PLUG_IN_STEPS
from jaxcount.numerics.special import (
    large_digamma_difference,
    log_gamma_of_log,
    log_gamma_peak,
    log_rising,
    two_derivatives,
)
from jaxcount.processes.logit_sites import sample_logits
from jaxcount.runtime.devices import namespace
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.sharded import fori_loop


class RowSummary(NamedTuple):
    """What `Process.log_rows` needs of each row."""

    totals: Array  # (rows,): the sum of its counts
    sizes: Array  # (rows,): its number of non-zeros
    terms: Curves | Histograms | None = None  # one function or histogram for each row

    @classmethod
    def of(cls, matrix: sparse.csr_array, terms: Curves | Histograms | None = None) -> "RowSummary":
        totals = matrix.sum(1).astype(float)
        sizes = np.diff(matrix.indptr).astype(float)
        return from_numpy(cls)(totals, sizes, terms)


class RowConditional(NamedTuple):
    """The distribution of the row parameters given the total weight of all columns.

    The rows are then independent. Each has the density prior × likelihood × exp(−weight × e),
    where e is its exposure.

    Attributes:
        prior: the pair `Hyperpriors.row`.
        log_likelihood: a function from the unconstrained values of all rows to one value for each.
    """

    rows: RowSummary
    prior: Array
    weight: Array
    log_likelihood: Callable[[Array], Array]


class RowTails(NamedTuple):
    """The counts of new rows, as the estimate of their dispersions needs them."""

    levels: Array  # (PLUG_IN_LEVELS, rows): at [i, j], the number of row j's counts above i
    excess: Tally  # for each row, the amounts by which its counts exceed PLUG_IN_LEVELS


class RowParameter:
    """This base class serves a process whose rows have no parameter, and an exposure of 1.

    ``prior`` is always the pair `Hyperpriors.row`. The methods work on all rows at once.
    """

    names: ClassVar[tuple[str, ...]] = ()
    """The prior's keywords for it. `hyperprior` describes the first, and the last is stored."""

    constraint: ClassVar[constraints.Constraint] = constraints.positive
    """The values that the stored form may take."""

    neutral: ClassVar[float] = 1.0
    """The value, under the first name, whose unconstrained form is 0."""

    @property
    def stored_name(self) -> str | None:
        """The attribute in which a prior holds the stored form, if the rows have a parameter."""
        return self.names[-1] if self.names else None

    def named(self, row_parameter: Array | np.ndarray) -> dict[str, Array | np.ndarray]:
        """The values under each of `names`, from the stored form."""
        return {}

    def from_named(self) -> Parameter:
        """The stored form, from a user's value under one of `names`, which is checked."""
        return 1.0

    def constrained(self, unconstrained: Array) -> Array:
        """The stored form, from the unconstrained one."""
        return jnp.ones_like(unconstrained)

    def unconstrained(self, row_parameter: Array) -> Array:
        """The unconstrained form, from the stored one."""
        return jnp.log(row_parameter)

    def exposure(self, row_parameter: Array) -> Array:
        """How much of the random measure a row with this parameter samples."""
        return row_parameter

    def exposure_on_host(self, row_parameter: np.ndarray) -> np.ndarray:
        """`exposure` in NumPy."""
        return row_parameter

    def hyperprior(self, prior: tuple[float, float]) -> Distribution:
        """The prior distribution of one row's value, under the first name."""
        raise NotImplementedError

    def sample_site(self, prior: tuple[float, float], num_rows: int) -> Parameter:
        """The stored form for every row, from a NumPyro site under the first name."""
        name = self.names[0]
        values = numpyro.sample(name, self.hyperprior(prior).expand([num_rows]).to_event(1))
        return self.from_named(**{name: values})

    def log_prior(self, unconstrained: Array, prior: Array) -> Array:
        """The log prior density of the unconstrained form."""
        return jnp.zeros_like(unconstrained)

    def information(self, rows: RowSummary) -> Array:
        """The statistic of each row that grows with its parameter, from which chains start."""
        return rows.sizes

    def update(
        self, seed: Array, unconstrained: Array, given: RowConditional, exact: Array
    ) -> Array:
        """New unconstrained values, from a move that is reversible for the given distribution.

        Unless ``exact``, the move may skip its Metropolis-Hastings correction.
        """
        raise NotImplementedError

    def summarise_rows(self, rows: sparse.csr_array) -> RowTails | None:
        """What `plug_in` needs from a batch of new rows, beyond their totals."""
        return None

    def plug_in(
        self, row_totals: Array, summary: RowTails | None, total_weight: Array, prior: Array
    ) -> Array:
        """The published estimate of new rows' parameters, as rows × draws of the total weight."""
        return jnp.ones((len(row_totals), len(total_weight)))


class Probability(RowParameter):
    """A negative binomial probability p, stored as its logit. A row's likelihood is p^total."""

    names = ("probs", "logits")
    constraint = LOGIT_FROM_ZERO
    neutral = 0.5

    def named(self, row_parameter: Array | np.ndarray) -> dict[str, Array | np.ndarray]:
        if isinstance(row_parameter, np.ndarray):
            probs = expit(row_parameter)
        else:
            probs = jax.nn.sigmoid(row_parameter)
        return {"probs": probs, "logits": row_parameter}

    def from_named(
        self, probs: Parameter | None = None, logits: Parameter | None = None
    ) -> Parameter:
        logits = resolve_logits(probs, logits)
        check("logits", logits, constraints.real)
        return logits

    def constrained(self, unconstrained: Array) -> Array:
        return unconstrained

    def unconstrained(self, row_parameter: Array) -> Array:
        return row_parameter

    def exposure(self, row_parameter: Array) -> Array:
        return softplus(row_parameter)

    def exposure_on_host(self, row_parameter: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, row_parameter)

    def hyperprior(self, prior: tuple[float, float]) -> Distribution:
        return Beta(*prior)

    def sample_site(self, prior: tuple[float, float], num_rows: int) -> Parameter:
        return sample_logits("probs", prior, num_rows)

    def log_prior(self, unconstrained: Array, prior: Array) -> Array:
        """a ln p + b ln(1 − p) − ln B(a, b), by ln(1 − p) = ln p − logit."""
        a, b = prior
        log_normaliser = log_rising(a, b) - jax.lax.lgamma(b)
        return (a + b) * log_sigmoid(unconstrained) - b * unconstrained + log_normaliser

    def information(self, rows: RowSummary) -> Array:
        return rows.totals

    def update(
        self, seed: Array, unconstrained: Array, given: RowConditional, exact: Array
    ) -> Array:
        """Draw p ~ Beta(a + total, b + weight), whose logit is a difference of log gamma draws."""
        a, b = given.prior
        log_successes, log_failures = splitmix.log_gammas(
            seed, a + given.rows.totals, jnp.full_like(unconstrained, b + given.weight)
        )
        return log_successes - log_failures

    def plug_in(
        self, row_totals: Array, summary: RowTails | None, total_weight: Array, prior: Array
    ) -> Array:
        """The logit of the conditional mean of p."""
        return log(prior[0] + row_totals)[:, None] - log(prior[1] + total_weight)


class Dispersion(RowParameter):
    """A positive number r that is itself the row's exposure."""

    names = ("dispersion",)

    def named(self, row_parameter: Array | np.ndarray) -> dict[str, Array | np.ndarray]:
        return {"dispersion": row_parameter}

    def from_named(self, dispersion: Parameter) -> Parameter:  # type: ignore[override]
        check("dispersion", dispersion, constraints.positive)
        return dispersion

    def constrained(self, unconstrained: Array) -> Array:
        xp = namespace(unconstrained)
        return xp.maximum(xp.exp(unconstrained), FLOOR)

    def hyperprior(self, prior: tuple[float, float]) -> Distribution:
        return Gamma(*prior)

    def log_prior(self, unconstrained: Array, prior: Array) -> Array:
        """The log density of ln r, as its fall from its mode plus its value there."""
        shape, rate = prior
        fall = shape * (unconstrained + 1 + log(rate / shape)) - rate * jnp.exp(unconstrained)
        return fall + log_gamma_peak(shape)

    def update(
        self, seed: Array, unconstrained: Array, given: RowConditional, exact: Array
    ) -> Array:
        """One Metropolis-Hastings step for each row, from a gamma distribution that fits there."""
        prior_shape = given.prior[0]
        rate = given.prior[1] + given.weight

        old = _matched_gamma(given, prior_shape, rate, unconstrained)
        (log_gamma,) = splitmix.log_gammas(splitmix.branch(seed, 0), old.shape)
        proposal = old.mode + log_gamma - log(old.shape)
        new = _matched_gamma(given, prior_shape, rate, proposal)

        # The proposal is not symmetric, so the ratio has its densities in both directions.
        log_forward = log_gamma_of_log(proposal - old.mode, old.shape)
        log_backward = log_gamma_of_log(unconstrained - new.mode, new.shape)
        log_ratio = new.log_density - old.log_density + log_backward - log_forward
        threshold = log(splitmix.uniform(splitmix.branch(seed, 1), unconstrained.shape))
        is_accepted = log_ratio > jnp.where(exact, threshold, -jnp.inf)
        return jnp.where(is_accepted, proposal, unconstrained)

    def summarise_rows(self, rows: sparse.csr_array) -> RowTails:
        num_rows = rows.shape[0]
        row_indices = rows.tocoo(copy=False).coords[0]

        # Each row gets a histogram of its counts, whose last bin also takes all larger counts. A
        # cumulative sum from that bin down gives the number of counts above each level.
        bins = row_indices * PLUG_IN_LEVELS + np.minimum(rows.data, PLUG_IN_LEVELS) - 1
        histograms = np.bincount(bins, minlength=num_rows * PLUG_IN_LEVELS)
        histograms = histograms.reshape(-1, PLUG_IN_LEVELS).T
        levels = histograms[::-1].cumsum(0)[::-1]

        is_large = rows.data > PLUG_IN_LEVELS
        excess = tally(row_indices[is_large], rows.data[is_large] - PLUG_IN_LEVELS)
        length = bucket(len(excess.values), num_rows)
        return from_numpy(RowTails)(levels.astype(float), padded(excess, length))

    def plug_in(
        self, row_totals: Array, summary: RowTails | None, total_weight: Array, prior: Array
    ) -> Array:
        """Iterate r = (a₀ − 1 + l)/(b₀ + S), where l is the row's expected number of tables.

        In a count above i, customer i (counted from 0) opens a table with probability r/(r + i). So
        l is the number of non-zeros, plus r times the sum of 1/(r + i) over all later customers.
        """
        assert summary is not None
        levels = summary.levels
        row_indices, excess, multiplicities = summary.excess

        def conditional_mode(tables: Array) -> Array:
            return (prior[0] + (tables.clip(1) - 1)) / (prior[1] + total_weight)

        def improve(_: int, r: Array) -> Array:
            # The customers beyond the last level add up to a difference of digammas.
            tails = large_digamma_difference(r[row_indices] + PLUG_IN_LEVELS, excess[:, None])
            reciprocals = _sum_over_levels(levels, r)
            reciprocals = reciprocals.at[row_indices].add(
                multiplicities[:, None] * tails, mode="clip"
            )
            return conditional_mode(levels[0, :, None] + r * reciprocals)

        # The first estimate gives each non-zero one table.
        return fori_loop(1, PLUG_IN_STEPS, improve, conditional_mode(levels[0, :, None]))


class _MatchedGamma(NamedTuple):
    """Each row's log conditional density at a point in ln r, and the proposal from that point."""

    log_density: Array
    mode: Array  # of ln r
    shape: Array


def _matched_gamma(
    given: RowConditional, prior_shape: Array, rate: Array, log_r: Array
) -> _MatchedGamma:
    """Fit a gamma distribution to the log density L(ln r) + prior_shape × ln r − rate × r."""
    log_likelihood, slope, bend = two_derivatives(given.log_likelihood, log_r)
    # The logarithm of a gamma variable has, at its mode, a curvature equal to its shape. At our
    # density's mode, rate × r = prior_shape + L′, so its curvature is prior_shape + L′ − L″.
    curvature = prior_shape + jnp.maximum(slope - bend, given.rows.sizes)
    # One Newton step on that equation, in logarithms, estimates the mode.
    shape = prior_shape + slope
    mode = log_r + (log(shape / rate) - log_r) * (shape / curvature)
    log_density = log_likelihood + prior_shape * log_r - rate * jnp.exp(log_r)
    return _MatchedGamma(log_density, mode, curvature)


def _sum_over_levels(levels: Array, r: Array) -> Array:
    """Σ levels[i]/(r + i) over i ≥ 1, as rows × draws. A common denominator saves the divisions."""
    numerator = levels[1, :, None]
    denominator = r + 1
    for i in range(2, PLUG_IN_LEVELS):
        numerator = numerator * (r + i) + levels[i, :, None] * denominator
        denominator = denominator * (r + i)
        if r.dtype != jnp.float64:  # The denominator would overflow float32.
            numerator = numerator / denominator
            denominator = jnp.ones_like(denominator)
    return numerator / denominator
