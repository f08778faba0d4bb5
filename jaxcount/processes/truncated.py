"""The processes with a fixed number of columns, whose weights are explicit."""

import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, constraints

from jaxcount.arguments import whole_number
from jaxcount.distributions.parameters import Checked, Parameter, as_floats
from jaxcount.processes.explicit_weights import LogWeights
from jaxcount.processes.independent_rows import IndependentRows
from jaxcount.processes.published import published_process


class TruncatedProcess(Checked, LogWeights):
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
        num_columns = whole_number("num_columns", num_columns, minimum=1)
        batch_shape = self._store_alike(validate_args, mass=mass, concentration=concentration)
        super().__init__(batch_shape, (num_columns,), validate_args=validate_args)

    def _broadcast(self, batch_shape: tuple[int, ...]) -> None:
        self.mass = jnp.broadcast_to(self.mass, batch_shape)

    def _atom_parameters(self) -> tuple[Array, Array]:
        """γ/T and c, with a last axis that broadcasts against the columns."""
        return self.mass[..., None] / self.event_shape[0], self.concentration[..., None]

    def log_prob(self, value: Parameter, intermediates: object = None) -> Array:
        """The log density of T log weights."""
        log_weights = self._checked(value)
        log_weights, share, concentration = as_floats(log_weights, *self._atom_parameters())
        log_atoms = self._process.log_atom(log_weights, share, concentration)
        return self._counted_once(log_atoms.sum(-1), value)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws. They stay finite where the weights themselves would underflow."""
        shape = self.shape(tuple(sample_shape))
        share, concentration = self._atom_parameters()
        return self._process.draw_atoms(
            key, jnp.broadcast_to(share, shape), jnp.broadcast_to(concentration, shape)
        )

    def rows(self, log_weights: Parameter, **row_keyword: Parameter) -> Distribution:
        """The distribution of a row of T counts, dense or sparse, given the log weights.

        Args:
            log_weights: T values, or rows × T if they depend on covariates.
            **row_keyword: ``probs`` or ``logits`` for the GNBP, or ``dispersion`` for the BNBP,
                with one value for all rows or one for each. The NBP takes none.
        """
        names = self._process.row.names
        num_wanted = 1 if names else 0
        if len(row_keyword) != num_wanted or not row_keyword.keys() <= set(names):
            wanted = " or ".join(names) or "no parameter"
            raise TypeError(f"A row of this process takes {wanted}, but got {list(row_keyword)}.")
        row_parameter = self._process.row.from_named(**row_keyword)
        return IndependentRows(
            self._process, self._checked(log_weights), row_parameter, is_truncated=True
        )
