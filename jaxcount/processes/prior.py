"""The NumPyro distribution that every prior on count matrices is."""

import copy
import math
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, random
from numpyro import handlers, primitives
from numpyro.distributions import constraints

from jaxcount.arguments import choose, warn, whole_number
from jaxcount.counts.prepared import as_array_if_nested, names_of
from jaxcount.distributions.parameters import Checked, as_floats, broadcast_shape
from jaxcount.numerics import variates
from jaxcount.processes.constructions import CONSTRUCTIONS, fit_width, map_draws
from jaxcount.processes.density import Parameters, log_density
from jaxcount.processes.predictive import RowPredictive, column_totals, have_different_columns
from jaxcount.processes.process import PROCESSES, Process
from jaxcount.processes.support import CountMatrices


def _warn_if_subsampled(num_rows: int) -> None:
    """Look for a subsampling plate of so many rows among the sites of the model that is running."""
    for handler in getattr(primitives, "_PYRO_STACK", ()):
        for name, site in handler.trace.items() if isinstance(handler, handlers.trace) else ():
            if site["type"] == "plate" and site["args"][0] > len(site["value"]) == num_rows:
                warn(
                    f"The plate {name!r} subsamples {num_rows} items, and this prior has as many "
                    "rows. The rows of a matrix are not independent, so subsampling them gives a "
                    "wrong posterior. Pass the whole matrix, which costs time only for each row."
                )
                return


class MatrixPrior(Checked):
    """A prior on matrices with a fixed number of rows and any number of columns.

    The event shape is ``(num_rows, 1)``, so that NumPyro accepts an observed matrix of any width.
    """

    _process: ClassVar[Process]
    arg_constraints = {"mass": constraints.positive, "concentration": constraints.positive}
    pytree_aux_fields = ("max_columns",)
    support = CountMatrices()
    mass: Array
    concentration: Array

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        PROCESSES[cls._process.name] = cls._process

    def __init__(
        self,
        mass: Any,
        concentration: Any,
        *,
        num_rows: int | None = None,
        max_columns: int | None,
        validate_args: bool | None,
        **row_parameters: Any,
    ) -> None:
        self._store(validate_args, mass=mass, concentration=concentration, **row_parameters)
        shapes = {"mass": self.mass.shape, "concentration": self.concentration.shape}
        for name in row_parameters:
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
    def _own(self) -> Array:
        """The rows' own parameters, along the last axis."""
        raise NotImplementedError

    def _parameters(self, sample_shape: tuple[int, ...] = ()) -> Parameters:
        # The shapes come from the leaves, which vmap may have stacked or sliced.
        mass, concentration, own = self.mass, self.concentration, self._own
        shape = sample_shape + np.broadcast_shapes(mass.shape, concentration.shape, own.shape[:-1])
        return (
            jnp.broadcast_to(mass, shape),
            jnp.broadcast_to(concentration, shape),
            jnp.broadcast_to(own, (*shape, self.num_rows)),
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
        return log_density(self._process, self._matrix(value), self._parameters())

    @property
    def expected_num_columns(self) -> Array:
        """γλ, the mean and the variance of the number of columns."""
        mass, concentration, own = self._parameters()
        return mass * self._process.column_rate(concentration, self._process.exposure(own).sum(-1))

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
                time and inserts its new columns at random places. Their laws are the same.
        """
        arrival_rates, fill = choose("construction", construction, CONSTRUCTIONS)
        mass, concentration, own = self._parameters(tuple(sample_shape))
        shape, size = mass.shape, math.prod(mass.shape)
        concentration = concentration.reshape(size)
        exposures = self._process.exposure(own).reshape(size, self.num_rows)
        arrival_key, key = random.split(key)
        rates = mass.reshape(size, 1) * arrival_rates(self._process, concentration, exposures)
        arrivals = variates.poisson(arrival_key, rates)
        draws = fit_width(
            lambda width: map_draws(
                fill, (self._process, width), key, arrivals, concentration, exposures
            ),
            arrivals.sum(-1),
            cells_per_column=size * self.num_rows,
            capacity=self.max_columns,
            setting="max_columns",
        )
        return draws.reshape(shape + draws.shape[1:])

    def _predictive(
        self, summed: Any, own: Any, max_new_columns: int | None, vocabulary: str | None
    ) -> RowPredictive:
        if vocabulary is None and not have_different_columns(summed):
            vocabulary = "open"
        mass, concentration, earlier = self._parameters()
        rate = concentration + self._process.exposure(earlier).sum(-1)
        mass, rate, own = as_floats(mass, rate, own)
        totals = column_totals(summed, mass.dtype)
        return RowPredictive(
            self._process,
            totals,
            mass,
            rate,
            own,
            column_names=names_of(summed),
            max_new_columns=max_new_columns,
            vocabulary=vocabulary,
        )
