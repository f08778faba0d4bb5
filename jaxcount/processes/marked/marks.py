"""The marked GNBP's parameters, and the distribution of its marks.

Each column has a scale θ ~ Weibull(s, 1), and its *mark* is u = ln θ. Given its mark, it is a GNBP
column whose rows have the logits xⱼ + u. So it has exposures, and a rate b(u), of its own.

The *standard mark* s × u is the logarithm of an exponential variable, whatever the shape s.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random
from numpyro.distributions import Distribution, Gamma, TransformedDistribution, constraints
from numpyro.distributions.transforms import AffineTransform

from jaxcount.distributions.parameters import MARK_SHAPE
from jaxcount.numerics.elementary import log, softplus
from jaxcount.numerics.loops.constants import (
    LEAST_MARK_SHAPE,
    MARK_REACH,
    NUM_MARK_NODES,
    USUAL_KNEE,
)
from jaxcount.numerics.variates import open_uniform, rejection_sample
from jaxcount.processes.constructions import rates_before
from jaxcount.processes.discounted import DISCOUNT
from jaxcount.processes.gnbp_terms import DiscountedGammaNegativeBinomial
from jaxcount.processes.hyperpriors import GlobalParameter, Hyperpriors, PriorArrays
from jaxcount.processes.process import BaseProcess, PriorParameters
from jaxcount.processes.row_parameters import Probability

USUAL_SHAPE = 0.5


class _ShiftedGamma(TransformedDistribution):
    # NumPyro's samplers need a support whose bound is a plain number.
    support = MARK_SHAPE


def _hyperprior(priors: Hyperpriors | PriorArrays) -> Distribution:
    shift = AffineTransform(LEAST_MARK_SHAPE, 1.0, domain=constraints.positive)
    return _ShiftedGamma(Gamma(*priors.shape), shift)


SHAPE = GlobalParameter("shape", MARK_SHAPE, _hyperprior, start=-1.0, stored_as="mark_shape")


class MarkedProcess(BaseProcess):
    """The marked GNBP. Its functions take one set of parameters, unless they say otherwise."""

    name = "mgnbp"
    row = Probability()
    extra_parameters: ClassVar[tuple[GlobalParameter, ...]] = (SHAPE,)
    shape: Any

    @property
    def given_mark(self) -> DiscountedGammaNegativeBinomial:
        """The process of the columns that have one mark. Its discount may be 0."""
        discount = self.extras.get("discount", 0.0)
        return DiscountedGammaNegativeBinomial(discount=discount + 0 * self.shape)

    def log_mark_density(self, marks: Array) -> Array:
        standard = self.shape * marks
        return log(self.shape) + standard - jnp.exp(standard)


class DiscountedMarkedProcess(MarkedProcess):
    extra_parameters = (SHAPE, DISCOUNT)

    @property
    def title(self) -> str:
        return f"{self.name!r} with a discount"

    def log_mass_unit(self, concentration: Array) -> Array:
        return self.given_mark.log_mass_unit(concentration)


MarkedProcess.discounted = DiscountedMarkedProcess


def exposures_at(logits: Array, marks: Array) -> Array:
    """Rows × marks: the exposure of each row in a column with each mark."""
    return softplus(logits[:, None] + marks)


def mark_rule(shape: Array, concentration: Array, logits: Array) -> tuple[Array, Array]:
    """Marks and weights for the mean of λ, the rate of the columns that these rows see.

    It is a trapezoid rule in the standard mark.
    """
    # Below the *knee*, the exposure is less than the concentration, and λ falls as the scale does.
    knee = lax.stop_gradient(log(concentration) - logits.max())
    fixed_shape = lax.stop_gradient(shape)
    low = jnp.maximum(-MARK_REACH, fixed_shape * (jnp.minimum(knee, USUAL_KNEE) - MARK_REACH))
    # At most, λ grows as the scale does, which moves the peak of the integrand to ln(1 + 1/s).
    high = log(36 + 3.5 / fixed_shape)
    standard = low + (high - low) * np.linspace(0, 1, NUM_MARK_NODES, dtype=low.dtype)
    weights = jnp.exp(standard - jnp.exp(standard)) * (high - low) / (NUM_MARK_NODES - 1)
    return standard / shape, weights


Arrivals = Callable[[PriorParameters, Array], tuple[Array, Array]]
"""The batches in which columns arrive, as a function of the parameters and some marks.

It gives the rate before each batch, and the batch's exposure, as batches × marks. Both rise with
the mark.
"""


def all_at_once(parameters: PriorParameters, marks: Array) -> tuple[Array, Array]:
    exposures = exposures_at(parameters.row_parameter, marks).sum(0, keepdims=True)
    return jnp.full_like(exposures, parameters.concentration), exposures


def row_by_row(parameters: PriorParameters, marks: Array) -> tuple[Array, Array]:
    exposures = exposures_at(parameters.row_parameter, marks)
    return rates_before(parameters.concentration, exposures), exposures


def in_last_row(parameters: PriorParameters, marks: Array) -> tuple[Array, Array]:
    exposures = exposures_at(parameters.row_parameter, marks)
    return parameters.concentration + exposures[:-1].sum(0, keepdims=True), exposures[-1:]


def arrival_rates(arrivals: Arrivals, parameters: PriorParameters) -> Array:
    """λ for each batch: the expected number of its new columns, for each unit of mass."""
    process, _, concentration, logits = parameters
    marks, weights = mark_rule(process.shape, concentration, logits)
    return (process.given_mark.column_rate(*arrivals(parameters, marks)) * weights).sum(-1)


class NewColumns(NamedTuple):
    """The mark of each new column, the rate before its batch, and the exposure of that batch."""

    marks: Array
    rates: Array
    exposures: Array


def draw_marks(
    key: Array, arrivals: Arrivals, parameters: PriorParameters, batches: Array
) -> NewColumns:
    """Draw the marks of columns that arrive in these batches. λ tilts their distribution.

    λ falls with the rate and rises with the exposure. So within a step of the rule, the rate at the
    lower end and the exposure at the upper end give a bound for rejection.
    """
    process, _, concentration, logits = parameters
    column_rate = process.given_mark.column_rate
    ends, _ = mark_rule(process.shape, concentration, logits)
    rates, exposures = arrivals(parameters, ends)
    lower_rates = jnp.column_stack([jnp.full(len(rates), concentration), rates[:, :-1]])
    bounds = column_rate(lower_rates, exposures)

    # Each step is an interval of the exponential variable θˢ.
    upper = jnp.exp(process.shape * ends)
    lower = jnp.append(0, upper[:-1])
    spans = -jnp.expm1(lower - upper)
    cumulative = jnp.cumsum(bounds * jnp.exp(-lower) * spans, -1)[batches]
    like = jnp.zeros(len(batches), ends.dtype)

    def propose(attempt: Array) -> tuple[Array, Array]:
        which, position, coin = open_uniform(random.fold_in(key, attempt), jnp.stack([like] * 3))
        step = (cumulative[:, :-1] < which[:, None] * cumulative[:, -1:]).sum(-1)
        marks = log(lower[step] - jnp.log1p(-position * spans[step])) / process.shape
        rate, exposure = (x[batches, jnp.arange(len(marks))] for x in arrivals(parameters, marks))
        is_rejected = coin * bounds[batches, step] > column_rate(rate, exposure)
        return jnp.stack([marks, rate, exposure]), jnp.stack([is_rejected] * 3)

    return NewColumns(*rejection_sample(propose, jnp.stack([like] * 3)))
