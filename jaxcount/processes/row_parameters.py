"""A row's own parameter: its names, its exposure, its prior, and how it is sampled or estimated.

Samplers move its *free* form, which lies on the whole real line: a logit or a logarithm.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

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
from jaxcount.distributions.parameters import LOGIT_FROM_ZERO, check, resolve_logits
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


class RowConditional(NamedTuple):
    """Given the weight, rows are independent: prior × likelihood × exp(−weight × exposure)."""

    rows: RowSummary
    prior: Array
    weight: Array
    log_likelihood: Callable[[Array], Array]


class RowParameter:
    """This base class serves a process whose rows have no parameter.

    ``prior`` is always the pair `Hyperpriors.row`.
    """

    names: ClassVar[tuple[str, ...]] = ()
    """The prior's keywords for it. `hyperprior` describes the first, and the last is stored."""

    constraint: ClassVar[constraints.Constraint] = constraints.positive
    """The values that the stored form may take."""

    neutral: ClassVar[float] = 1.0
    """The value, under that first name, whose free form is 0."""

    def named(self, row_parameter: Any) -> dict[str, Any]:
        """The stored values under each of `names`."""
        return {}

    def from_named(self) -> Any:
        """The reverse of `named`, from a user's keywords."""
        return 1.0

    def row_parameter(self, free: Array) -> Array:
        """The stored form, from the free one."""
        return jnp.ones_like(free)

    def free(self, row_parameter: Array) -> Array:
        """The reverse of `row_parameter`."""
        return jnp.log(row_parameter)

    def exposure(self, row_parameter: Array) -> Array:
        """How much of the random measure a row with this parameter samples."""
        return row_parameter

    def exposure_on_host(self, row_parameter: np.ndarray) -> np.ndarray:
        return row_parameter

    def hyperprior(self, prior: Any) -> Distribution:
        raise NotImplementedError

    def sample_site(self, prior: Any, num_rows: int) -> Array:
        """The stored form of every row's parameter, from a NumPyro site under the first name."""
        each_row = self.hyperprior(prior).expand([num_rows]).to_event(1)
        return self.from_named(**{self.names[0]: numpyro.sample(self.names[0], each_row)})

    def log_prior(self, free: Array, prior: Array) -> Array:
        """The density of the free form."""
        return jnp.zeros_like(free)

    def information(self, rows: RowSummary) -> Array:
        """The statistic of each row that grows with its parameter, for a starting point."""
        return rows.sizes

    def update(self, seed: Array, free: Array, given: RowConditional, exact: Array) -> Array:
        """A reversible move of each row. Unless ``exact``, it may skip its correction."""
        raise NotImplementedError

    def summarise_rows(self, rows: sparse.csr_array) -> "RowTails | None":
        """What `plug_in` needs from a batch of new rows, beyond their totals."""
        return None

    def plug_in(self, row_totals: Array, summary: Any, total_weight: Array, prior: Array) -> Array:
        """The published estimate of a new row's own parameter: rows × draws."""
        return jnp.ones((len(row_totals), len(total_weight)))


class Probability(RowParameter):
    """A negative binomial probability p, stored as its logit. A row's likelihood is p^total."""

    names = ("probs", "logits")
    constraint = LOGIT_FROM_ZERO
    neutral = 0.5

    def named(self, row_parameter: Any) -> dict[str, Any]:
        probs = (
            expit(row_parameter)
            if isinstance(row_parameter, np.ndarray)
            else jax.nn.sigmoid(row_parameter)
        )
        return {"probs": probs, "logits": row_parameter}

    def from_named(self, probs: Any = None, logits: Any = None) -> Any:  # type: ignore[override]
        logits = resolve_logits(probs, logits)
        check("logits", logits, constraints.real)
        return logits

    def row_parameter(self, free: Array) -> Array:
        return free

    def free(self, row_parameter: Array) -> Array:
        return row_parameter

    def exposure(self, row_parameter: Array) -> Array:
        return softplus(row_parameter)

    def exposure_on_host(self, row_parameter: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, row_parameter)

    def hyperprior(self, prior: Any) -> Distribution:
        return Beta(*prior)

    def sample_site(self, prior: Any, num_rows: int) -> Array:
        return sample_logits("probs", prior, num_rows)

    def log_prior(self, free: Array, prior: Array) -> Array:
        a, b = prior
        constant = log_rising(a, b) - jax.lax.lgamma(b)
        return (a + b) * log_sigmoid(free) - b * free + constant

    def information(self, rows: RowSummary) -> Array:
        return rows.totals

    def update(self, seed: Array, free: Array, given: RowConditional, exact: Array) -> Array:
        rows, (a, b), weight, _ = given
        successes, failures = splitmix.log_gammas(
            seed, a + rows.totals, jnp.full_like(free, b + weight)
        )
        return successes - failures

    def plug_in(self, row_totals: Array, summary: Any, total_weight: Array, prior: Array) -> Array:
        return log(prior[0] + row_totals)[:, None] - log(prior[1] + total_weight)


class RowTails(NamedTuple):
    """The counts of new rows, as the estimate of their dispersions needs them."""

    levels: Array  # (PLUG_IN_LEVELS, rows): the number of a row's counts above 0, 1, ...
    excess: Tally  # by how much the larger counts pass the last level, owned by rows


class Dispersion(RowParameter):
    """A positive number that is itself the row's exposure."""

    names = ("dispersion",)

    def named(self, row_parameter: Any) -> dict[str, Any]:
        return {"dispersion": row_parameter}

    def from_named(self, dispersion: Any) -> Any:  # type: ignore[override]
        check("dispersion", dispersion, constraints.positive)
        return dispersion

    def row_parameter(self, free: Array) -> Array:
        xp = namespace(free)
        return xp.maximum(xp.exp(free), FLOOR)

    def hyperprior(self, prior: Any) -> Distribution:
        return Gamma(*prior)

    def log_prior(self, free: Array, prior: Array) -> Array:
        shape, rate = prior
        return shape * (free + 1 + log(rate / shape)) - rate * jnp.exp(free) + log_gamma_peak(shape)

    def update(self, seed: Array, free: Array, given: RowConditional, exact: Array) -> Array:
        """Metropolis-Hastings, from the gamma distribution with the same slope and curvature."""
        shape = given.prior[0]
        rate = given.prior[1] + given.weight

        def matched(u: Array) -> tuple[Array, Array, Array]:
            value, slope, bend = two_derivatives(given.log_likelihood, u)
            curvature = shape + jnp.maximum(slope - bend, given.rows.sizes)
            mode = u + (log((shape + slope) / rate) - u) * ((shape + slope) / curvature)
            return value + shape * u - rate * jnp.exp(u), mode, curvature

        old, mode, curvature = matched(free)
        (log_gamma,) = splitmix.log_gammas(splitmix.branch(seed, 0), curvature)
        proposal = mode + log_gamma - log(curvature)
        new, new_mode, new_curvature = matched(proposal)
        forth = log_gamma_of_log(proposal - mode, curvature)
        back = log_gamma_of_log(free - new_mode, new_curvature)
        threshold = log(splitmix.uniform(splitmix.branch(seed, 1), free.shape))
        accepted = new - old + back - forth > jnp.where(exact, threshold, -jnp.inf)
        return jnp.where(accepted, proposal, free)

    def summarise_rows(self, rows: sparse.csr_array) -> RowTails:
        row_indices = rows.tocoo(copy=False).coords[0]
        deep = rows.data > PLUG_IN_LEVELS
        cells = row_indices * PLUG_IN_LEVELS + np.minimum(rows.data, PLUG_IN_LEVELS) - 1
        histogram = np.bincount(cells, minlength=rows.shape[0] * PLUG_IN_LEVELS)
        levels = histogram.reshape(-1, PLUG_IN_LEVELS).T[::-1].cumsum(0)[::-1]
        excess = tally(row_indices[deep], rows.data[deep] - PLUG_IN_LEVELS)
        length = bucket(len(excess.row_indices), rows.shape[0])
        return from_numpy(RowTails)(levels.astype(float), padded(excess, length))

    def plug_in(
        self, row_totals: Array, summary: RowTails, total_weight: Array, prior: Array
    ) -> Array:
        levels, (row_indices, excess, repeats) = summary

        def mode(tables: Array) -> Array:
            return (prior[0] + (tables.clip(1) - 1)) / (prior[1] + total_weight)

        def improve(_: int, r: Array) -> Array:
            late = large_digamma_difference(r[row_indices] + PLUG_IN_LEVELS, excess[:, None])
            # Σ levels[i] / (r + i) over a common denominator, which saves the divisions.
            above = levels[1, :, None]
            below = r + 1
            for i in range(2, PLUG_IN_LEVELS):
                above = above * (r + i) + levels[i, :, None] * below
                below = below * (r + i)
                if r.dtype != jnp.float64:  # whose range the denominator would leave
                    above = above / below
                    below = jnp.ones_like(below)
            probabilities = (
                (above / below).at[row_indices].add(repeats[:, None] * late, mode="clip")
            )
            return mode(levels[0, :, None] + r * probabilities)

        return fori_loop(1, PLUG_IN_STEPS, improve, mode(levels[0, :, None]))
