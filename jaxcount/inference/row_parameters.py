"""A row's own parameter: its names, its prior, and its *free* form on the whole real line."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Beta, Distribution, Gamma, constraints
from scipy.special import expit

from jaxcount.distributions.parameters import check, resolve_logits
from jaxcount.loops.draws import FLOOR
from jaxcount.numerics import splitmix
from jaxcount.numerics.devices import namespace
from jaxcount.numerics.elementary import log, log_sigmoid
from jaxcount.numerics.special import log_gamma_of_log, log_gamma_peak, log_rising, two_derivatives
from jaxcount.processes.process import RowSummary


class Given(NamedTuple):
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
    """The prior's keywords for it. The first is the one that `law` describes."""

    neutral: ClassVar[float] = 1.0
    """The value, under that first name, whose free form is 0."""

    def named(self, own: Any) -> dict[str, Any]:
        return {}

    def from_named(self) -> Any:
        """The reverse of `named`, from a user's keywords."""
        return 1.0

    def own(self, free: Array) -> Array:
        return jnp.ones_like(free)

    def law(self, prior: Any) -> Distribution:
        raise NotImplementedError

    def log_prior(self, free: Array, prior: Array) -> Array:
        """The density of the free form."""
        return jnp.zeros_like(free)

    def information(self, rows: RowSummary) -> Array:
        """The part of each row that grows with its parameter."""
        return rows.sizes

    def update(self, seed: Array, free: Array, given: Given, exact: Array) -> Array:
        """A reversible move of each row. Unless ``exact``, it may skip its correction."""
        raise NotImplementedError


class Probability(RowParameter):
    """Held as logits, which are already free."""

    names = ("probs", "logits")
    neutral = 0.5

    def named(self, own: Any) -> dict[str, Any]:
        probs = expit(own) if isinstance(own, np.ndarray) else jax.nn.sigmoid(own)
        return {"probs": probs, "logits": own}

    def from_named(self, probs: Any = None, logits: Any = None) -> Any:  # type: ignore[override]
        logits = resolve_logits(probs, logits)
        check("logits", logits, constraints.real)
        return logits

    def own(self, free: Array) -> Array:
        return free

    def law(self, prior: Any) -> Distribution:
        return Beta(*prior)

    def log_prior(self, free: Array, prior: Array) -> Array:
        a, b = prior
        constant = log_rising(a, b) - jax.lax.lgamma(b)
        return (a + b) * log_sigmoid(free) - b * free + constant

    def information(self, rows: RowSummary) -> Array:
        return rows.totals

    def update(self, seed: Array, free: Array, given: Given, exact: Array) -> Array:
        rows, (a, b), weight, _ = given
        successes, failures = splitmix.log_gammas(
            seed, a + rows.totals, jnp.full_like(free, b + weight)
        )
        return successes - failures


class Dispersion(RowParameter):
    names = ("dispersion",)

    def named(self, own: Any) -> dict[str, Any]:
        return {"dispersion": own}

    def from_named(self, dispersion: Any) -> Any:  # type: ignore[override]
        check("dispersion", dispersion, constraints.positive)
        return dispersion

    def own(self, free: Array) -> Array:
        xp = namespace(free)
        return xp.maximum(xp.exp(free), FLOOR)

    def law(self, prior: Any) -> Distribution:
        return Gamma(*prior)

    def log_prior(self, free: Array, prior: Array) -> Array:
        shape, rate = prior
        return shape * (free + 1 + log(rate / shape)) - rate * jnp.exp(free) + log_gamma_peak(shape)

    def update(self, seed: Array, free: Array, given: Given, exact: Array) -> Array:
        """Metropolis-Hastings, from the gamma law that has the same slope and curvature."""
        shape, rate = given.prior[0], given.prior[1] + given.weight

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
