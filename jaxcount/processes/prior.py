"""The NumPyro distribution that every prior on count matrices is."""

import copy
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random
from numpyro import handlers, primitives
from numpyro.distributions import constraints

from jaxcount.arguments import choose, warn, whole_number
from jaxcount.counts.prepared import as_array_if_nested, names_of
from jaxcount.distributions.parameters import Checked, Parameter, as_floats, broadcast_shape
from jaxcount.numerics import variates
from jaxcount.processes.constructions import CONSTRUCTIONS, fit_width, map_draws
from jaxcount.processes.density import log_density
from jaxcount.processes.fixed_width import PaddedMatrix
from jaxcount.processes.predictive import RowPredictive, column_totals, have_different_columns
from jaxcount.processes.process import PROCESSES, PriorParameters, Process
from jaxcount.processes.support import CountMatrices


def _warn_if_subsampled(num_rows: int) -> None:
    """Warn if the running model has a subsampling plate of the same size as these rows."""
    for handler in getattr(primitives, "_PYRO_STACK", ()):
        for name, site in handler.trace.items() if isinstance(handler, handlers.trace) else ():
            if site["type"] == "plate" and site["args"][0] > len(site["value"]) == num_rows:
                warn(
                    f"The plate {name!r} subsamples {num_rows} items, and this prior has as many "
                    "rows. The rows of a matrix are not independent, so subsampling them gives a "
                    "wrong posterior. Pass the whole matrix, which costs time only for each row."
                )
                return


def _check_names(prior: type, process: Process) -> None:
    """A class may be defined again, as in a notebook, but must not replace another."""
    earlier = type(PROCESSES.get(process.name, process)).__qualname__
    if earlier != type(process).__qualname__:
        raise ValueError(f"The name {process.name!r} already belongs to the process {earlier}.")
    for parameter in process.extra_parameters:
        if hasattr(prior, parameter.name) or hasattr(type(process), parameter.name):
            raise ValueError(f"A parameter named {parameter.name!r} would hide an attribute.")


class MatrixPrior(Checked):
    """A prior on matrices with a fixed number of rows and any number of columns.

    The event shape is ``(num_rows, 1)``, so that NumPyro accepts an observed matrix of any width.
    A subclass needs only to name its ``_process``. That process's extra parameters and its rows'
    parameter are then keywords of the constructor.
    """

    _process: ClassVar[Process]
    pytree_aux_fields = ("max_columns",)
    support = CountMatrices()
    mass: Array
    concentration: Array

    def __init_subclass__(cls, **options: Any) -> None:
        if (process := vars(cls).get("_process")) is not None:
            _check_names(cls, process)
            each_row = constraints.independent(process.row.constraint, 1)
            cls.arg_constraints = {x.name: x.constraint for x in process.parameters}
            cls.arg_constraints |= dict.fromkeys(process.row.names[-1:], each_row)
            PROCESSES[process.name], type(process).prior = process, cls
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
        for name in self._process.row.names[-1:]:
            shape = getattr(self, name).shape
            if not shape or not shape[-1]:
                raise ValueError(f"Give one value for each row, but {name} has shape {shape}.")
            shapes[name], num_rows = shape[:-1], shape[-1]
        if max_columns is not None:
            max_columns = whole_number("max_columns", max_columns, minimum=1)
        self.max_columns = max_columns
        event_shape = (whole_number("num_rows", num_rows, minimum=1), 1)
        _warn_if_subsampled(event_shape[0])
        super().__init__(broadcast_shape(**shapes), event_shape, validate_args=validate_args)

    @property
    def num_rows(self) -> int:
        return self.event_shape[0]

    @property
    def _description(self) -> Process:
        """The process of this instance, without the values of its parameters."""
        return self._process

    def _parameters(self, sample_shape: tuple[int, ...] = ()) -> PriorParameters:
        """All parameters, broadcast to ``sample_shape`` and the batch shape."""
        # The shapes come from the leaves, which vmap may have stacked or sliced.
        scalars = {x.name: getattr(self, x.name) for x in self._description.parameters}
        names = self._process.row.names
        own = getattr(self, names[-1]) if names else jnp.ones(self.num_rows, self.mass.dtype)
        batch = np.broadcast_shapes(*(x.shape for x in scalars.values()), own.shape[:-1])
        scalars = {name: jnp.broadcast_to(x, sample_shape + batch) for name, x in scalars.items()}
        own = jnp.broadcast_to(own, (*sample_shape, *batch, self.num_rows))
        return PriorParameters(
            self._description.at(**scalars), scalars["mass"], scalars["concentration"], own
        )

    def _matrix(self, value: Any, name: str = "counts") -> Any:
        value = as_array_if_nested(value)
        if value.shape[-2:-1] != (self.num_rows,):
            raise ValueError(
                f"Expected {name} with {self.num_rows} rows, as this prior has, "
                f"but got shape {value.shape}."
            )
        return value

    def expand(self, batch_shape: Any) -> Self:
        # NumPyro's own expansion reshapes draws to the event shape.
        expanded = copy.copy(self)
        expanded._batch_shape = broadcast_shape(prior=self.batch_shape, expanded=tuple(batch_shape))
        expanded.mass = jnp.broadcast_to(self.mass, expanded.batch_shape)
        return expanded

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """The log probability of a matrix. Columns that are all zero are ignored.

        Args:
            value: rows × columns. Dense or sparse, with any leading axes; `Counts`; a DataFrame;
                or the result of `prepare`. A value that is not a count raises an error or, when
                traced, gives −inf.
        """
        return log_density(self._matrix(value), self._parameters())

    @property
    def expected_num_columns(self) -> Array:
        """γλ, the mean and the variance of the number of columns."""
        process, mass, concentration, own = self._parameters()
        return mass * process.column_rate(concentration, process.row.exposure(own).sum(-1))

    def sample(
        self, key: Any, sample_shape: tuple[int, ...] = (), *, construction: str = "columns"
    ) -> Array:
        """Exact draws, padded with zero columns to ``max_columns`` or to the widest draw.

        Under ``jit`` the width cannot grow. A draw that does not fit is then a matrix of −1,
        with a warning.

        Args:
            key: a JAX random key.
            sample_shape: the number of draws.
            construction: ``"columns"`` draws all columns at once. ``"rows"`` draws one row at a
                time and inserts its new columns at random places. Both have the same distribution.
        """
        arrival_rates, fill = choose("construction", construction, CONSTRUCTIONS)
        parameters = self._parameters(tuple(sample_shape))
        shape, size = parameters.mass.shape, parameters.mass.size
        process, mass, concentration, own = flattened(parameters)
        exposures = process.row.exposure(own)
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
        self, counts: Any, *, max_new_columns: int | None = None, **own: Any
    ) -> RowPredictive:
        """The distribution of the row that follows ``counts``, given that row's own parameter."""
        parameter = self._process.row.from_named(**own)
        return self._predictive(self._matrix(counts), parameter, max_new_columns, "open")

    def _predictive(
        self, summed: Any, own: Any, max_new_columns: int | None, vocabulary: str | None
    ) -> RowPredictive:
        if vocabulary is None and not have_different_columns(summed):
            vocabulary = "open"
        process, mass, concentration, earlier = self._parameters()
        rate = concentration + process.row.exposure(earlier).sum(-1)
        mass, rate, own = as_floats(mass, rate, own)
        totals = column_totals(summed, mass.dtype)
        return RowPredictive(
            process.map(lambda x: x.astype(mass.dtype)),
            totals,
            mass,
            rate,
            own,
            column_names=names_of(summed),
            max_new_columns=max_new_columns,
            vocabulary=vocabulary,
        )


def flattened(parameters: PriorParameters) -> PriorParameters:
    """The parameters with all their batch axes joined into one."""
    size, rank = parameters.mass.size, parameters.mass.ndim
    return jax.tree.map(lambda x: x.reshape(size, *x.shape[rank:]), parameters)
