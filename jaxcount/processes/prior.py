"""The NumPyro distribution that every prior on count matrices is, and its form of fixed width."""

import copy
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from jaxcount.arguments import CountsLike, choose, whole_number
from jaxcount.counts.prepared import as_array_if_nested, is_dense, names_of
from jaxcount.distributions.parameters import Checked, Parameter, as_floats, broadcast_shape
from jaxcount.distributions.running_model import full_size, running_trace
from jaxcount.distributions.whole_events import WholeEvent, WrappedPrior
from jaxcount.numerics import variates
from jaxcount.numerics.special import log_binomial
from jaxcount.processes.constructions import (
    CONSTRUCTIONS,
    Construction,
    MatrixPlan,
    fit_width,
    map_draws,
)
from jaxcount.processes.density import log_density
from jaxcount.processes.explicit_weights import ColumnWeights
from jaxcount.processes.independent_rows import rows_of_prior
from jaxcount.processes.left_out import log_rows_given_others
from jaxcount.processes.predictive import RowPredictive, column_totals, may_have_different_columns
from jaxcount.processes.process import PROCESSES, BaseProcess, PriorParameters
from jaxcount.processes.support import CountMatrices
from jaxcount.runtime.promotion import usual_promotion_in_methods

PRIORS: dict[str, type["MatrixPrior"]] = {}
"""The distribution that users call, for each name in `PROCESSES`. Defining one adds it to both."""

ONE_MATRIX = "A matrix is one observation, so sample it outside the plate or mask over its rows."


def _subsampling_plates() -> tuple[tuple[str, int], ...]:
    """The name and the subsample's size of each plate that has subsampled in the running model."""
    return tuple(
        (site["name"], len(site["value"]))
        for site in running_trace().values()
        if site["type"] == "plate" and len(site["value"]) < full_size(site)
    )


def _check_names(prior: type, process: BaseProcess) -> None:
    """Raise if the process's name is taken, or if a parameter's name would hide an attribute."""
    # A class may be defined again, as in a notebook, so classes are compared by name.
    earlier = type(PROCESSES.get(process.name, process)).__qualname__
    if earlier != type(process).__qualname__:
        raise ValueError(f"The name {process.name!r} already belongs to the process {earlier}.")
    for parameter in process.extra_parameters:
        if hasattr(prior, parameter.attribute) or hasattr(type(process), parameter.name):
            raise ValueError(f"A parameter named {parameter.name!r} would hide an attribute.")


def _constraints_of(process: BaseProcess) -> dict[str, constraints.Constraint]:
    """The constraint on each of a prior's parameters, by name."""
    by_name = {parameter.attribute: parameter.constraint for parameter in process.parameters}
    if process.row.stored_name:
        by_name[process.row.stored_name] = constraints.independent(process.row.constraint, 1)
    return by_name


class MatrixPrior(Checked, WholeEvent):
    """A prior on matrices with a fixed number of rows and any number of columns.

    The event shape is ``(num_rows, 1)``, so that NumPyro accepts an observed matrix of any width.
    A subclass needs only to name its ``_process``. That process's extra parameters and its row
    parameter are then keywords of the constructor.
    """

    _process: ClassVar[Any]  # a `Process`, unless the subclass overrides all that needs one
    _constructions: ClassVar[dict[str, Construction]] = CONSTRUCTIONS
    _log_density = staticmethod(log_density)
    _log_rows_given_others = staticmethod(log_rows_given_others)
    _column_weights = ColumnWeights
    pytree_aux_fields = ("max_columns", "_takes_any_rows", "_subsamples")
    support = CountMatrices()
    _remedy = (
        "A matrix's rows are not independent. Sample it outside the plate or mask over its rows, "
        "or make them independent with prior.weights and prior.rows."
    )
    mass: Array
    concentration: Array

    def __init_subclass__(cls, **options: object) -> None:
        process = vars(cls).get("_process")
        if process is not None:
            _check_names(cls, process)
            cls.arg_constraints = _constraints_of(process)
            PROCESSES[process.name] = process
            PRIORS[process.name] = cls
        super().__init_subclass__(**options)

    def __init__(
        self,
        mass: Parameter,
        concentration: Parameter,
        *,
        num_rows: int | None = None,
        max_columns: int | None = None,
        validate_args: bool | None = None,
        **others: Parameter,
    ) -> None:
        given = {"mass": mass, "concentration": concentration} | others
        # An instance may have more parameters than its class does, such as a discount.
        global_parameters = self._description.parameters
        rules = self.arg_constraints | {x.attribute: x.constraint for x in global_parameters}
        if given.keys() != rules.keys():
            raise TypeError(f"{type(self).__name__} takes {list(rules)}, not {list(given)}.")
        self._store(validate_args, rules, given)
        batch_shapes = {x.name: getattr(self, x.attribute).shape for x in global_parameters}

        row_name = self._process.row.stored_name
        if num_rows is not None or row_name is None:
            num_rows = whole_number("num_rows", num_rows, minimum=1)
        # With one value for all rows and no num_rows, each matrix decides the number of rows.
        self._takes_any_rows = False
        if row_name is not None:
            values = getattr(self, row_name)
            self._takes_any_rows = num_rows is None and values.ndim == 0
            values = _one_for_each_row(row_name, values, num_rows)
            setattr(self, row_name, values)
            batch_shapes[row_name] = values.shape[:-1]
            num_rows = values.shape[-1]

        if max_columns is not None:
            max_columns = whole_number("max_columns", max_columns, minimum=1)
        self.max_columns = max_columns
        self._subsamples = _subsampling_plates()
        batch_shape = broadcast_shape(**batch_shapes)
        super().__init__(batch_shape, (num_rows, 1), validate_args=validate_args)

    @property
    def num_rows(self) -> int:
        if self._takes_any_rows:
            raise ValueError("This prior has one parameter for all its rows, so give it num_rows.")
        return self.event_shape[0]

    def _with_rows(self, num_rows: int) -> Self:
        """This prior with a definite number of rows, which is ``num_rows`` if it had none."""
        row_name = self._process.row.stored_name
        if row_name is None or not self._takes_any_rows:
            return self
        prior = copy.copy(self)
        prior._takes_any_rows = False
        prior._event_shape = (whole_number("num_rows", num_rows, minimum=1), 1)
        setattr(prior, row_name, jnp.repeat(getattr(self, row_name), num_rows, -1))
        return prior

    @property
    def _description(self) -> Any:
        """The process of this instance, without the values of its parameters."""
        return self._process

    def _parameters(self, sample_shape: tuple[int, ...] = ()) -> PriorParameters:
        """All parameters, broadcast to ``sample_shape`` and the batch shape."""
        scalars = {x.name: getattr(self, x.attribute) for x in self._description.parameters}
        row_name = self._process.row.stored_name
        if row_name is None:
            row_parameter = jnp.ones(self.num_rows, self.mass.dtype)
        else:
            row_parameter = getattr(self, row_name)

        # The batch shape comes from the leaves, which vmap may have stacked or sliced.
        scalar_shapes = [value.shape for value in scalars.values()]
        shape = sample_shape + np.broadcast_shapes(*scalar_shapes, row_parameter.shape[:-1])
        scalars = {name: jnp.broadcast_to(value, shape) for name, value in scalars.items()}
        return PriorParameters(
            process=self._description.at(**scalars),
            mass=scalars["mass"],
            concentration=scalars["concentration"],
            row_parameter=jnp.broadcast_to(row_parameter, (*shape, self.num_rows)),
        )

    def _matrix(self, value: CountsLike, name: str = "counts") -> CountsLike:
        """The value in a form that has a shape, after a check of its number of rows."""
        value = as_array_if_nested(value)
        if value.shape[-2:-1] != (self.num_rows,):
            raise ValueError(
                f"Expected {name} with {self.num_rows} rows, as this prior has, "
                f"but got shape {value.shape}."
            )
        return value

    def _for_matrix(self, value: CountsLike) -> tuple[Self, CountsLike]:
        """This prior with the rows of a matrix, and that matrix as `_matrix` returns it."""
        value = as_array_if_nested(value)
        num_rows = value.shape[-2] if len(value.shape) > 1 else 1
        prior = self._with_rows(num_rows)
        return prior, prior._matrix(value)

    def _refuse_subsample(self) -> None:
        """Raise if this prior seems to have been given only a plate's subsample of the rows."""
        for name, size in self._subsamples:
            if size == self.num_rows:
                raise ValueError(
                    f"The plate {name!r} subsamples {size} items, and this prior has as many rows. "
                    "A subsample of a matrix's rows gives a wrong posterior. Give the prior all "
                    "the rows, and pass the subsample to prior.rows, beside prior.weights."
                )

    def _broadcast(self, batch_shape: tuple[int, ...]) -> None:
        # One parameter is enough, since `_parameters` broadcasts them all against each other.
        self.mass = jnp.broadcast_to(self.mass, batch_shape)

    def log_prob(self, value: CountsLike, intermediates: object = None) -> Array:
        """The log probability of a matrix. Columns that are all zero are ignored.

        Args:
            value: rows × columns. Dense or sparse, with any leading axes; `Counts`; a DataFrame;
                or the result of `prepare`. A value that is not a count raises an error or, when
                traced, gives −inf.
        """
        prior, value = self._for_matrix(value)
        if len(value.shape) == 2:
            prior._refuse_subsample()
        return self._counted_once(self._log_density(value, prior._parameters()), value)

    def row_log_prob(self, counts: CountsLike) -> Array:
        """The log probability of each row given all the others, along a last axis.

        These are the pointwise terms for ``arviz.loo``. Each is normalised as by `predictive`, and
        is conditional on that row's parameter. They do not add up to `log_prob`.

        Args:
            counts: one matrix, in any form that `log_prob` takes. A concrete one is tabulated
                once. A traced one costs as much as `log_prob` does, for each row.

        Examples:
            >>> from jaxcount import NBP
            >>> values = NBP(4.5, 1.3, num_rows=2).row_log_prob([[3, 0, 1], [0, 2, 1]])
            >>> [round(float(x), 3) for x in values]
            [-7.078, -5.839]
        """
        prior, counts = self._for_matrix(counts)
        return self._log_rows_given_others(counts, prior._parameters())

    def weights(self, num_columns: int, *, mask: ArrayLike | None = None) -> Distribution:
        """The prior's factor for the log weights of an observed matrix's columns.

        Use it as a latent site, beside `rows`. Their product, integrated over the weights, is
        exactly `log_prob`. It is not normalised by itself, so it cannot be drawn from.

        Args:
            num_columns: K. Each of these columns must have a count in some row that is not masked.
            mask: False for each row that is held out. Mask those rows, or leave them out of
                the ``batch`` of `rows`.
        """
        if not self.batch_shape:
            self._refuse_subsample()
        num_columns = whole_number("num_columns", num_columns, minimum=1)
        return self._column_weights(self._parameters(), num_columns, mask)

    def rows(self, log_weights: Parameter, batch: ArrayLike | slice | None = None) -> Distribution:
        """The distribution of each row's counts in the observed columns, given their log weights.

        The rows are independent, so they can go in a plate, and be subsampled or masked. They may
        be dense or sparse. Adding x to a log weight multiplies the mean count by eˣ.

        Args:
            log_weights: K values from `weights`, or rows × K if groups or covariates shift them.
            batch: the positions of the rows, as a plate gives them. By default, all rows.

        Examples:
            >>> from jaxcount import GNBP
            >>> prior = GNBP(4.5, 1.3, probs=[0.5, 0.75])
            >>> prior.rows(jnp.log(jnp.array([2.0, 0.5, 1.0]))).mean.round(2).tolist()
            [[2.0, 0.5, 1.0], [6.0, 1.5, 3.0]]
        """
        return rows_of_prior(self._process, self._parameters().row_parameter, log_weights, batch)

    @property
    def expected_num_columns(self) -> Array:
        """γλ, the mean and the variance of the number of columns."""
        parameters = self._parameters()
        rates = jax.vmap(self._constructions["columns"].arrival_rates)(flattened(parameters))
        return parameters.mass * rates.reshape(parameters.mass.shape)

    def sample(
        self, key: Array, sample_shape: tuple[int, ...] = (), *, construction: str = "columns"
    ) -> Array:
        """Exact draws, padded with zero columns to ``max_columns`` or to the widest draw.

        Under ``jit`` the width cannot grow. A draw that does not fit then raises an error.

        Args:
            key: a JAX random key.
            sample_shape: the number of draws.
            construction: ``"columns"`` draws all columns at once. ``"rows"`` draws one row at a
                time and inserts its new columns at random positions. Both have the same
                distribution.
        """
        arrival_rates, fill = choose("construction", construction, self._constructions)
        parameters = self._parameters(tuple(sample_shape))
        flat = flattened(parameters)

        # The numbers of columns come first, since they decide the width.
        arrival_key, key = random.split(key)
        expected_arrivals = flat.mass[:, None] * jax.vmap(arrival_rates)(flat)
        arrivals = variates.poisson(arrival_key, expected_arrivals)

        plans = MatrixPlan(flat, arrivals)
        draws = fit_width(
            lambda width: map_draws(fill, width, key, plans),
            arrivals.sum(-1),
            cells_per_column=flat.mass.size * self.num_rows,
            capacity=self.max_columns,
            setting="max_columns",
        )
        return draws.reshape(parameters.mass.shape + draws.shape[1:])

    def padded(self, width: int) -> "PaddedMatrix":
        """This prior for a latent matrix that is stored in ``width`` columns.

        The K columns that are not all zero lie at random among the others, so the density is
        `log_prob` less ln C(width, K). It sums to the probability that K ≤ ``width``.
        """
        return PaddedMatrix(self, whole_number("width", width, minimum=1))

    def predictive(
        self, counts: CountsLike, *, max_new_columns: int | None = None, **row_keyword: Parameter
    ) -> RowPredictive:
        """The distribution of the row that follows ``counts``, given that row's parameter."""
        row_parameter = self._process.row.from_named(**row_keyword)
        return self._predictive(counts, row_parameter, max_new_columns, None)

    def _predictive(
        self,
        additions: CountsLike,
        row_parameter: Parameter,
        max_new_columns: int | None,
        vocabulary: str | None,
    ) -> RowPredictive:
        """``additions`` is the matrix whose column sums are the totals: counts or table counts."""
        prior, additions = self._for_matrix(additions)
        # With None, `RowPredictive` checks for differing columns, which is needless if none can.
        if vocabulary is None and not may_have_different_columns(additions):
            vocabulary = "open"
        process, mass, concentration, earlier_rows = prior._parameters()
        rate = concentration + process.row.exposure(earlier_rows).sum(-1)
        mass, rate, next_row = as_floats(mass, rate, row_parameter)
        totals = column_totals(additions, mass.dtype)
        return RowPredictive(
            process.map(lambda value: value.astype(mass.dtype)),
            totals,
            mass,
            rate,
            next_row,
            column_names=names_of(additions),
            max_new_columns=max_new_columns,
            vocabulary=vocabulary,
        )


def _one_for_each_row(name: str, values: Array, num_rows: int | None) -> Array:
    """Row parameters with a last axis of ``num_rows``, which by default is the length they have."""
    length = values.shape[-1] if values.ndim else 1
    if num_rows is None:
        num_rows = length
    if length == 0 or length not in (1, num_rows):
        raise ValueError(f"Give one value for each row, but {name} has shape {values.shape}.")
    return jnp.broadcast_to(values, (*values.shape[:-1], num_rows))


def flattened(parameters: PriorParameters) -> PriorParameters:
    """The parameters with all their batch axes joined into one."""
    size = parameters.mass.size
    num_batch_axes = parameters.mass.ndim
    return jax.tree.map(lambda leaf: leaf.reshape(size, *leaf.shape[num_batch_axes:]), parameters)


@usual_promotion_in_methods
class PaddedMatrix(WrappedPrior):
    """A prior as a distribution over arrays of one width. `MatrixPrior.padded` returns it."""

    support = constraints.independent(constraints.nonnegative_integer, 2)
    _remedy = ONE_MATRIX
    prior: MatrixPrior

    def __init__(self, prior: MatrixPrior, width: int) -> None:
        self.prior = copy.copy(prior)
        self.prior.max_columns = width
        super().__init__(prior.batch_shape, (prior.num_rows, width))

    def log_prob(self, value: CountsLike, intermediates: object = None) -> Array:
        value = self.prior._matrix(value)
        width = self.event_shape[1]
        if value.shape[-1] != width:
            raise ValueError(f"Expected {width} columns, but got shape {value.shape}.")
        log_prior = self.prior.log_prob(value)
        totals = value.sum(-2) if is_dense(value) else column_totals(value, log_prior.dtype)
        num_used = jnp.asarray((totals > 0).sum(-1), log_prior.dtype)
        log_placements = log_binomial(num_used, width - num_used)
        return self._counted_once(log_prior - log_placements, value)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws. One that does not fit raises an error."""
        key, order_key = random.split(key)
        width = self.event_shape[1]
        draws = self.prior.sample(key, sample_shape)
        if draws.shape[-1] > width:
            raise ValueError(
                f"A draw has {draws.shape[-1]:,} columns, so raise width from {width}."
            )
        # The prior puts its zero columns last, so each draw's columns are shuffled.
        columns = np.broadcast_to(np.arange(width), (*draws.shape[:-2], 1, width))
        order = random.permutation(order_key, columns, axis=-1, independent=True)
        return jnp.take_along_axis(draws, order, -1)
