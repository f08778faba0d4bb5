"""The NumPyro distribution that every prior on count matrices is."""

import copy
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random
from numpyro.distributions import Distribution, constraints

from jaxcount.arguments import choose, whole_number
from jaxcount.counts.prepared import as_array_if_nested, names_of
from jaxcount.distributions.parameters import Checked, Parameter, as_floats, broadcast_shape
from jaxcount.distributions.running_model import running_trace
from jaxcount.distributions.whole_events import WholeEvent
from jaxcount.numerics import variates
from jaxcount.processes.constructions import CONSTRUCTIONS, fit_width, map_draws
from jaxcount.processes.density import log_density
from jaxcount.processes.explicit_weights import ColumnWeights
from jaxcount.processes.fixed_width import PaddedMatrix
from jaxcount.processes.independent_rows import rows_of_prior
from jaxcount.processes.left_out import log_rows_given_others
from jaxcount.processes.predictive import RowPredictive, column_totals, may_have_different_columns
from jaxcount.processes.process import PROCESSES, PriorParameters, Process
from jaxcount.processes.support import CountMatrices


def _subsampling_plates() -> tuple[tuple[str, int], ...]:
    """The name and the subsample's size of each plate that has subsampled in the running model."""
    plates = (site for site in running_trace().values() if site["type"] == "plate")
    return tuple((x["name"], len(x["value"])) for x in plates if len(x["value"]) < x["args"][0])


def _check_names(prior: type, process: Process) -> None:
    """A class may be defined again, as in a notebook, but must not replace another."""
    earlier = type(PROCESSES.get(process.name, process)).__qualname__
    if earlier != type(process).__qualname__:
        raise ValueError(f"The name {process.name!r} already belongs to the process {earlier}.")
    for parameter in process.extra_parameters:
        if hasattr(prior, parameter.name) or hasattr(type(process), parameter.name):
            raise ValueError(f"A parameter named {parameter.name!r} would hide an attribute.")


class MatrixPrior(Checked, WholeEvent):
    """A prior on matrices with a fixed number of rows and any number of columns.

    The event shape is ``(num_rows, 1)``, so that NumPyro accepts an observed matrix of any width.
    A subclass needs only to name its ``_process``. That process's extra parameters and its rows'
    parameter are then keywords of the constructor.
    """

    _process: ClassVar[Process]
    pytree_aux_fields = ("max_columns", "_has_any_rows", "_subsamples")
    support = CountMatrices()
    _remedy = (
        "A matrix's rows are not independent. Sample it outside the plate or mask over its rows, "
        "or make them independent with prior.weights and prior.rows."
    )
    mass: Array
    concentration: Array

    def __init_subclass__(cls, **options: Any) -> None:
        process = vars(cls).get("_process")
        if process is not None:
            _check_names(cls, process)
            each_row = constraints.independent(process.row.constraint, 1)
            cls.arg_constraints = {x.name: x.constraint for x in process.parameters}
            cls.arg_constraints |= dict.fromkeys(process.row.names[-1:], each_row)
            PROCESSES[process.name] = process
            type(process).prior = cls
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
        rules = self.arg_constraints | {x.name: x.constraint for x in self._description.parameters}
        if given.keys() != rules.keys():
            raise TypeError(f"{type(self).__name__} takes {list(rules)}, not {list(given)}.")
        self._store(validate_args, rules, given)
        shapes = {x.name: getattr(self, x.name).shape for x in self._description.parameters}
        if num_rows is not None or not self._process.row.names:
            num_rows = whole_number("num_rows", num_rows, minimum=1)
        self._has_any_rows = False
        for name in self._process.row.names[-1:]:
            row_parameter = getattr(self, name)
            self._has_any_rows = num_rows is None and not row_parameter.ndim
            length = row_parameter.shape[-1] if row_parameter.ndim else 1
            if not length or (num_rows is not None and length not in (1, num_rows)):
                raise ValueError(
                    f"Give one value for each row, but {name} has shape {row_parameter.shape}."
                )
            num_rows = num_rows or length
            shapes[name] = row_parameter.shape[:-1]
            setattr(self, name, jnp.broadcast_to(row_parameter, (*shapes[name], num_rows)))
        if max_columns is not None:
            max_columns = whole_number("max_columns", max_columns, minimum=1)
        self.max_columns = max_columns
        self._subsamples = _subsampling_plates()
        super().__init__(broadcast_shape(**shapes), (num_rows, 1), validate_args=validate_args)

    @property
    def num_rows(self) -> int:
        if self._has_any_rows:
            raise ValueError("This prior has one parameter for all its rows, so give it num_rows.")
        return self.event_shape[0]

    def _with_rows(self, num_rows: int) -> Self:
        """This prior with a definite number of rows, which is ``num_rows`` if it had none."""
        if not self._has_any_rows:
            return self
        prior = copy.copy(self)
        prior._has_any_rows = False
        prior._event_shape = (whole_number("num_rows", num_rows, minimum=1), 1)
        name = self._process.row.names[-1]
        setattr(prior, name, jnp.repeat(getattr(self, name), num_rows, -1))
        return prior

    @property
    def _description(self) -> Process:
        """The process of this instance, without the values of its parameters."""
        return self._process

    def _parameters(self, sample_shape: tuple[int, ...] = ()) -> PriorParameters:
        """All parameters, broadcast to ``sample_shape`` and the batch shape."""
        # The shapes come from the leaves, which vmap may have stacked or sliced.
        scalars = {x.name: getattr(self, x.name) for x in self._description.parameters}
        names = self._process.row.names
        row_parameter = (
            getattr(self, names[-1]) if names else jnp.ones(self.num_rows, self.mass.dtype)
        )
        batch = np.broadcast_shapes(*(x.shape for x in scalars.values()), row_parameter.shape[:-1])
        scalars = {name: jnp.broadcast_to(x, sample_shape + batch) for name, x in scalars.items()}
        row_parameter = jnp.broadcast_to(row_parameter, (*sample_shape, *batch, self.num_rows))
        return PriorParameters(
            self._description.at(**scalars),
            scalars["mass"],
            scalars["concentration"],
            row_parameter,
        )

    def _matrix(self, value: Any, name: str = "counts") -> Any:
        value = as_array_if_nested(value)
        if value.shape[-2:-1] != (self.num_rows,):
            raise ValueError(
                f"Expected {name} with {self.num_rows} rows, as this prior has, "
                f"but got shape {value.shape}."
            )
        return value

    def _for_matrix(self, value: Any) -> tuple[Self, Any]:
        """This prior with the rows of a matrix, and that matrix in a form that has a shape."""
        value = as_array_if_nested(value)
        prior = self._with_rows(value.shape[-2] if len(value.shape) > 1 else 1)
        return prior, prior._matrix(value)

    def _refuse_subsample(self) -> None:
        for name, size in self._subsamples:
            if size == self.num_rows:
                raise ValueError(
                    f"The plate {name!r} subsamples {size} items, and this prior has as many rows. "
                    "A subsample of a matrix's rows gives a wrong posterior. Give the prior all "
                    "the rows, and pass the subsample to prior.rows, beside prior.weights."
                )

    def _broadcast(self, batch_shape: tuple[int, ...]) -> None:
        self.mass = jnp.broadcast_to(self.mass, batch_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """The log probability of a matrix. Columns that are all zero are ignored.

        Args:
            value: rows × columns. Dense or sparse, with any leading axes; `Counts`; a DataFrame;
                or the result of `prepare`. A value that is not a count raises an error or, when
                traced, gives −inf.
        """
        prior, value = self._for_matrix(value)
        if len(value.shape) == 2:
            prior._refuse_subsample()
        return self._counted_once(log_density(value, prior._parameters()), value)

    def row_log_prob(self, counts: Any) -> Array:
        """The log probability of each row given all the others, along a last axis.

        These are the pointwise terms for ``arviz.loo``. Each is normalised as by `predictive`, and
        is given the row's own parameter. They do not add up to `log_prob`.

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
        return log_rows_given_others(counts, prior._parameters())

    def weights(self, num_columns: int, *, mask: Any = None) -> Distribution:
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
        size = whole_number("num_columns", num_columns, minimum=1)
        return ColumnWeights(self._parameters(), size, mask)

    def rows(self, log_weights: Any, batch: Any = None) -> Distribution:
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
        process, mass, concentration, row_parameter = self._parameters()
        return mass * process.column_rate(
            concentration, process.row.exposure(row_parameter).sum(-1)
        )

    def sample(
        self, key: Any, sample_shape: tuple[int, ...] = (), *, construction: str = "columns"
    ) -> Array:
        """Exact draws, padded with zero columns to ``max_columns`` or to the widest draw.

        Under ``jit`` the width cannot grow. A draw that does not fit then raises an error.

        Args:
            key: a JAX random key.
            sample_shape: the number of draws.
            construction: ``"columns"`` draws all columns at once. ``"rows"`` draws one row at a
                time and inserts its new columns at random places. Both have the same distribution.
        """
        arrival_rates, fill = choose("construction", construction, CONSTRUCTIONS)
        parameters = self._parameters(tuple(sample_shape))
        shape = parameters.mass.shape
        size = parameters.mass.size
        process, mass, concentration, row_parameter = flattened(parameters)
        exposures = process.row.exposure(row_parameter)
        arrival_key, key = random.split(key)
        rates = mass[:, None] * arrival_rates(process, concentration, exposures)
        arrivals = variates.poisson(arrival_key, rates)
        draws = fit_width(
            lambda width: map_draws(
                fill, width, key, (process, arrivals, concentration, exposures)
            ),
            arrivals.sum(-1),
            cells_per_column=size * self.num_rows,
            capacity=self.max_columns,
            setting="max_columns",
        )
        return draws.reshape(shape + draws.shape[1:])

    def padded(self, width: int) -> PaddedMatrix:
        """This prior for a latent matrix that is stored in ``width`` columns.

        The K columns that are not all zero lie at random among the others, so the density is
        `log_prob` less ln C(width, K). It sums to the probability that K ≤ ``width``.
        """
        return PaddedMatrix(self, whole_number("width", width, minimum=1))

    def predictive(
        self, counts: Any, *, max_new_columns: int | None = None, **row_parameter: Any
    ) -> RowPredictive:
        """The distribution of the row that follows ``counts``, given that row's own parameter."""
        parameter = self._process.row.from_named(**row_parameter)
        return self._predictive(counts, parameter, max_new_columns, None)

    def _predictive(
        self, summed: Any, row_parameter: Any, max_new_columns: int | None, vocabulary: str | None
    ) -> RowPredictive:
        prior, summed = self._for_matrix(summed)
        if vocabulary is None and not may_have_different_columns(summed):
            vocabulary = "open"
        process, mass, concentration, earlier = prior._parameters()
        rate = concentration + process.row.exposure(earlier).sum(-1)
        mass, rate, row_parameter = as_floats(mass, rate, row_parameter)
        totals = column_totals(summed, mass.dtype)
        return RowPredictive(
            process.map(lambda x: x.astype(mass.dtype)),
            totals,
            mass,
            rate,
            row_parameter,
            column_names=names_of(summed),
            max_new_columns=max_new_columns,
            vocabulary=vocabulary,
        )


def flattened(parameters: PriorParameters) -> PriorParameters:
    """The parameters with all their batch axes joined into one."""
    size = parameters.mass.size
    rank = parameters.mass.ndim
    return jax.tree.map(lambda x: x.reshape(size, *x.shape[rank:]), parameters)
