"""The processes with a fixed number of columns, whose weights are explicit."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, constraints

from jaxcount.arguments import whole_number
from jaxcount.distributions.parameters import Checked, Parameter, as_floats
from jaxcount.distributions.whole_events import WholeEvent
from jaxcount.processes.independent_rows import IndependentRows
from jaxcount.processes.published import published_process


class TruncatedProcess(Checked, WholeEvent):
    """The log weights of a process with T columns. Given them, `rows` are independent.

    The NBP and the GNBP have ln rₖ, with rₖ ~ Gamma(γ/T, c). The BNBP has logit pₖ, with
    pₖ ~ Beta(γ/T, c). Adding x to a log weight multiplies the mean count by eˣ. As T grows, the
    matrix has the distribution of the infinite prior's ``padded(T)``.

    Args:
        process: ``"nbp"``, ``"gnbp"`` or ``"bnbp"``.
        mass: γ > 0.
        concentration: c > 0.
        num_columns: T.

    Examples:
        >>> process = TruncatedProcess("gnbp", 4.5, 1.3, num_columns=3)
        >>> rows = process.rows(jnp.log(jnp.array([2.0, 0.5, 1.0])), probs=[0.5, 0.75])
        >>> rows.mean.round(2).tolist()
        [[2.0, 0.5, 1.0], [6.0, 1.5, 3.0]]
    """

    arg_constraints = {"mass": constraints.positive, "concentration": constraints.positive}
    pytree_aux_fields = ("_process",)
    support = constraints.real_vector
    _remedy = "The weights are one event, so sample them outside the plate or mask."
    mass: Array
    concentration: Array

    def __init__(
        self,
        process: str,
        mass: Parameter,
        concentration: Parameter,
        num_columns: int,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self._process = published_process(process)
        size = whole_number("num_columns", num_columns, minimum=1)
        shape = self._store_alike(validate_args, mass=mass, concentration=concentration)
        super().__init__(shape, (size,), validate_args=validate_args)

    def _broadcast(self, batch_shape: tuple[int, ...]) -> None:
        self.mass = jnp.broadcast_to(self.mass, batch_shape)

    def _each_atom(self) -> tuple[Array, Array]:
        return self.mass[..., None] / self.event_shape[0], self.concentration[..., None]

    def _checked(self, log_weights: Any) -> Array:
        (values,) = as_floats(log_weights)
        if values.shape[-1:] != self.event_shape:
            raise ValueError(
                f"Give {self.event_shape[0]} log weights along the last axis, not shape "
                f"{values.shape}."
            )
        return values

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """The density of T log weights."""
        atoms = self._process.log_atom(*as_floats(self._checked(value), *self._each_atom()))
        return self._counted_once(atoms.sum(-1), value)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws. They stay finite where the weights themselves would underflow."""
        shape = self.shape(tuple(sample_shape))
        return self._process.draw_atoms(
            key, *(jnp.broadcast_to(x, shape) for x in self._each_atom())
        )

    def rows(self, log_weights: Any, **row_parameter: Any) -> Distribution:
        """The distribution of a row of T counts, dense or sparse, given the log weights.

        Args:
            log_weights: T values, or rows × T if they depend on covariates.
            **own: ``probs`` or ``logits`` (GNBP), or ``dispersion`` (BNBP), for all rows or each.
        """
        names = self._process.row.names
        if not row_parameter.keys() <= set(names) or len(row_parameter) != bool(names):
            wanted = " or ".join(names) or "no parameter"
            raise TypeError(f"A row of this process takes {wanted}, but got {list(row_parameter)}.")
        parameter = self._process.row.from_named(**row_parameter)
        return IndependentRows(
            self._process, self._checked(log_weights), parameter, is_truncated=True
        )
