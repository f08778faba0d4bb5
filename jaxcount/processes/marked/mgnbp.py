"""The marked GNBP as a NumPyro distribution, with its constructions and its explicit weights."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, random
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from jaxcount.arguments import CountsLike
from jaxcount.counts.prepared import names_of
from jaxcount.distributions.parameters import HasLogits, Parameter, as_floats, check, resolve_logits
from jaxcount.numerics.special import log_factorial
from jaxcount.processes.constructions import (
    Construction,
    MatrixPlan,
    add_rows,
    fill_by_columns,
    first_rows_of,
)
from jaxcount.processes.density import over_batch
from jaxcount.processes.discounted import DiscountablePrior
from jaxcount.processes.explicit_weights import ColumnWeights
from jaxcount.processes.gnbp_terms import DiscountedGammaNegativeBinomial
from jaxcount.processes.independent_rows import rows_of_prior
from jaxcount.processes.marked import density
from jaxcount.processes.marked.marks import (
    SHAPE,
    USUAL_SHAPE,
    MarkedProcess,
    all_at_once,
    arrival_rates,
    draw_marks,
    exposures_at,
    row_by_row,
)
from jaxcount.processes.marked.predictive import MarkedRowPredictive
from jaxcount.processes.predictive import RowPredictive
from jaxcount.processes.process import PriorParameters
from jaxcount.runtime.widening import jit_in_float64

# Each construction draws the columns' marks, and then goes on as the GNBP's does.


def _fill_by_columns(width: int, key: Array, plan: MatrixPlan) -> Array:
    parameters, arrivals = plan
    mark_key, key = random.split(key)
    marks = draw_marks(mark_key, all_at_once, parameters, jnp.zeros(width, int)).marks

    def column(key: Array, mark: Array) -> Array:
        given_mark = parameters._replace(
            process=parameters.process.given_mark, row_parameter=parameters.row_parameter + mark
        )
        return fill_by_columns(1, key, MatrixPlan(given_mark, jnp.ones(1)))[:, 0]

    counts = jax.vmap(column, out_axes=1)(random.split(key, width), marks)
    return jnp.where(jnp.arange(width) < arrivals.sum(), counts, 0)


def _fill_by_rows(width: int, key: Array, plan: MatrixPlan) -> Array:
    parameters, arrivals = plan
    process, _, concentration, logits = parameters
    mark_key, key = random.split(key)
    first_rows = first_rows_of(arrivals, width)
    batches = jnp.where(first_rows < len(logits), first_rows, logits.argmax())
    marks = draw_marks(mark_key, row_by_row, parameters, batches).marks
    return add_rows(process.given_mark, key, first_rows, concentration, exposures_at(logits, marks))


class _WeightsAndMarks(ColumnWeights):
    """What `MarkedGNBP.weights` returns."""

    support = constraints.real_matrix
    _per_column = (2,)

    def _log_factor(self, log_weights: Array) -> Array:
        return _log_factor(self.kept, (log_weights, self.parameters))


@jit_in_float64()
def _log_factor(kept: Array, floats: tuple[Array, PriorParameters]) -> Array:
    values, parameters = floats
    process, mass, concentration, logits = parameters
    counted = parameters._replace(row_parameter=jnp.where(kept, logits, -jnp.inf))
    column_rate = over_batch(lambda x: arrival_rates(all_at_once, x)[0], counted)
    num_columns = jnp.asarray(values.shape[-1], mass.dtype)
    process = process.with_last_axis()
    log_intensities = process.given_mark.log_intensity(values[..., 0, :], concentration[..., None])
    log_intensities += process.log_mark_density(values[..., 1, :])
    value = num_columns * jnp.log(mass) - log_factorial(num_columns) - mass * column_rate
    return value + log_intensities.sum(-1)


class MarkedGNBP(HasLogits, DiscountablePrior):
    """The GNBP with a scale for each column, whose draws look like real tables.

    Column k has a weight rₖ from a gamma process and a scale θₖ ~ Weibull(s, 1). Its counts are
    nⱼₖ ~ NB(rₖ, pⱼₖ), where the odds of pⱼₖ are θₖ times those of pⱼ. So the weight says in how
    many rows a feature occurs, and the scale how large its bursts are. Counts may be up to 10⁹.

    Args:
        mass: γ > 0.
        concentration: c > 0.
        probs: pⱼ from 0 to below 1, one for each row or one for all. Or give ``logits``.
        shape: s > 0.05. The smaller it is, the more the scales differ, and as it grows the prior
            becomes the `GNBP`. Its attribute is ``mark_shape``, since a distribution has a method
            ``shape``.
        num_rows: with one p for all rows, their number. Without it, `log_prob` takes any number.
        discount: a < 1, as for the `GNBP`.
        max_columns: the width of a draw. Only sampling under ``jit`` needs it.

    Examples:
        >>> prior = MarkedGNBP(4.5, 1.3, probs=[0.3, 0.75], shape=0.5)
        >>> round(float(prior.log_prob([[3, 0, 1], [0, 2, 1]])), 3)
        -12.036

    References:
        Zhou and Carin (2015), Negative binomial process count and mixture modeling, mark each atom
        of a gamma process with a probability. This form, with a depth for each row, is ours.
    """

    _process = MarkedProcess()
    _constructions = {
        "columns": Construction(partial(arrival_rates, all_at_once), _fill_by_columns),
        "rows": Construction(partial(arrival_rates, row_by_row), _fill_by_rows),
    }
    _log_density = staticmethod(density.log_density)
    _log_rows_given_others = staticmethod(density.log_rows_given_others)
    _column_weights = _WeightsAndMarks
    mark_shape: Array

    def __init__(
        self,
        mass: Parameter,
        concentration: Parameter,
        probs: Parameter | None = None,
        *,
        logits: Parameter | None = None,
        shape: Parameter = USUAL_SHAPE,
        num_rows: int | None = None,
        discount: Parameter = 0.0,
        max_columns: int | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if validate_args is not False:
            check("shape", shape, SHAPE.constraint)
        super().__init__(
            mass,
            concentration,
            logits=resolve_logits(probs, logits, validate_args, from_zero=True),
            mark_shape=shape,
            num_rows=num_rows,
            discount=discount,
            max_columns=max_columns,
            validate_args=validate_args,
        )

    def rows(self, log_weights: Parameter, batch: ArrayLike | slice | None = None) -> Distribution:
        """The distribution of each row's counts in the observed columns, as for the other priors.

        Args:
            log_weights: 2 × K values from `weights`, which are ln r and ln θ, or rows × 2 × K if
                groups or covariates shift them. Adding x to either multiplies the mean count by eˣ.
            batch: the positions of the rows, as a plate gives them. By default, all rows.
        """
        check("log_weights", log_weights, constraints.real)
        (values,) = as_floats(log_weights)
        if values.shape[-2:-1] != (2,):
            raise ValueError(
                f"Give 2 × K log weights, which are ln r and ln θ, not shape {values.shape}."
            )
        gnbp = DiscountedGammaNegativeBinomial.base
        logits = self._parameters().row_parameter
        return rows_of_prior(gnbp, logits, values[..., 0, :], batch, marks=values[..., 1, :])

    def predictive(  # type: ignore[override]
        self,
        counts: CountsLike,
        probs: Parameter | None = None,
        *,
        logits: Parameter | None = None,
        max_new_columns: int | None = None,
    ) -> RowPredictive:
        """The distribution of the row that follows one matrix of counts, given that row's p.

        Scoring a row costs twice as much as `log_prob` does.
        """
        prior, counts = self._for_matrix(counts)
        return MarkedRowPredictive(
            counts,
            prior._parameters(),
            self._process.row.from_named(probs, logits),
            column_names=names_of(counts),
            max_new_columns=max_new_columns,
        )
