"""The gamma-negative binomial process: each row has a probability, and each column a dispersion."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.ops import segment_sum
from numpyro.distributions import constraints
from scipy import sparse

from jaxcount.arguments import CountsLike
from jaxcount.counts.entries import NOT_COUNTS, Entries, are_counts, dense_entries, to_scipy
from jaxcount.counts.prepared import as_counts, as_entries, is_dense
from jaxcount.counts.validation import is_traced
from jaxcount.distributions.overflow import raise_if
from jaxcount.distributions.parameters import HasLogits, Parameter, check, resolve_logits
from jaxcount.numerics.elementary import log, log_sigmoid_power
from jaxcount.numerics.stirling import log_scaled_stirling
from jaxcount.processes import density
from jaxcount.processes.discounted import DiscountablePrior
from jaxcount.processes.gnbp_terms import DiscountedGammaNegativeBinomial, draw_tables
from jaxcount.processes.predictive import RowPredictive
from jaxcount.processes.process import PriorParameters
from jaxcount.runtime.widening import jit_in_float64


class GNBP(HasLogits, DiscountablePrior):
    """The gamma-negative binomial process prior (Zhou, Padilla and Scott, 2016).

    Column k has a weight rₖ from a gamma process, and nⱼₖ ~ NB(rₖ, pⱼ). Each count is the sum of
    lⱼₖ logarithmic terms, its *table count*.

    Args:
        mass: γ > 0. The expected number of columns is γ ln(1 + Σ qⱼ/c), where qⱼ = −ln(1 − pⱼ).
        concentration: c > 0. Row j's expected total is (γ/c) pⱼ/(1 − pⱼ).
        probs: pⱼ from 0 to below 1, one for each row or one for all. Or give ``logits``.
        num_rows: with one p for all rows, their number. Without it, `log_prob` takes any number.
        discount: a < 1. Above 0 the columns grow as a power of the rows, and below 0 they run out.
            With b = c + Σ qⱼ, their expected number becomes γ(bᵃ − cᵃ)/a.
        max_columns: the width of a draw. Only sampling under ``jit`` needs it.

    Examples:
        >>> prior = GNBP(4.5, 1.3, probs=[0.3, 0.75])
        >>> round(float(prior.log_prob([[3, 0, 1], [0, 2, 1]])), 3)
        -12.274

    References:
        Zhou, Padilla and Scott (2016). Priors for random count matrices derived from a family
        of negative binomial processes. JASA 111, 1144-1156.
    """

    _process = DiscountedGammaNegativeBinomial.base

    def __init__(
        self,
        mass: Parameter,
        concentration: Parameter,
        probs: Parameter | None = None,
        *,
        logits: Parameter | None = None,
        num_rows: int | None = None,
        discount: Parameter = 0.0,
        max_columns: int | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            mass,
            concentration,
            logits=resolve_logits(probs, logits, validate_args, from_zero=True),
            num_rows=num_rows,
            discount=discount,
            max_columns=max_columns,
            validate_args=validate_args,
        )

    def log_prob(
        self, value: CountsLike, intermediates: object = None, *, table_counts: CountsLike = None
    ) -> Array:
        """The log probability of a matrix. Columns that are all zero are ignored.

        Args:
            value: rows × columns. Dense or sparse, with any leading axes; `Counts`; a DataFrame;
                or the result of `prepare`. A value that is not a count raises an error or, when
                traced, gives −inf.
            table_counts: lⱼₖ, a matrix of the same kind with min(nⱼₖ, 1) ≤ lⱼₖ ≤ nⱼₖ, for the
                joint probability. By default they are summed out.
        """
        if table_counts is None:
            return super().log_prob(value)
        prior, counts = self._for_matrix(value)
        tables = prior._matrix(table_counts, "table_counts")
        check_widths(counts, tables)
        return _log_joint(counts, tables, prior._parameters())

    def sample_table_counts(self, key: Array, counts: CountsLike) -> Array | sparse.csr_array:
        """Draw the table counts lⱼₖ given the counts, with the columns' weights summed out.

        Args:
            key: a JAX random key.
            counts: one matrix. An array, traced or not, gives an array. Any other concrete matrix
                gives a SciPy CSR array.
        """
        prior, counts = self._for_matrix(counts)
        if self.batch_shape or len(counts.shape) != 2:
            raise ValueError("Table counts are drawn for one prior and one matrix. Use jax.vmap.")
        if is_traced(counts) and not is_dense(counts):
            raise TypeError("Traced counts must be a dense array here.")
        entries = as_entries(counts)
        raise_if(~are_counts(entries.counts), NOT_COUNTS)
        tables = _draw_tables(counts.shape[1], key, entries, prior._parameters())
        if is_dense(counts) or is_traced(tables):
            return (
                jnp.zeros(counts.shape, tables.dtype).at[entries.rows, entries.columns].add(tables)
            )
        return to_scipy(entries._replace(counts=tables), counts.shape).tocsr()

    def predictive(  # type: ignore[override]
        self,
        counts: None = None,
        probs: Parameter | None = None,
        *,
        table_counts: CountsLike = None,
        logits: Parameter | None = None,
        max_new_columns: int | None = None,
        vocabulary: str | None = None,
    ) -> RowPredictive:
        """The distribution of the next row, given its p and the earlier rows' table counts.

        The counts themselves are not enough, so they are refused. `sample_table_counts` and
        `Posterior.predictive` draw the table counts given the counts.
        ``vocabulary`` is ``"open"`` by default, or ``"finite"``; see `RowPredictive`.
        """
        if counts is not None or table_counts is None:
            raise TypeError(
                "The GNBP's next row depends on the earlier rows' table counts, which go by "
                "keyword. Call predictive(table_counts=prior.sample_table_counts(key, counts), "
                "probs=...), or use fit(counts).predictive."
            )
        row_parameter = resolve_logits(probs, logits)
        check("logits", row_parameter, constraints.real)
        return self._predictive(table_counts, row_parameter, max_new_columns, vocabulary)


def check_widths(counts: CountsLike, tables: CountsLike) -> None:
    if counts.shape[-1] != tables.shape[-1]:
        raise ValueError(f"counts has shape {counts.shape}, but table_counts {tables.shape}.")


def check_tables(counts: sparse.csr_array, tables: sparse.csr_array) -> None:
    """Raise unless min(n, 1) ≤ l ≤ n in every cell."""
    too_many = tables > counts
    too_few = (counts > 0) > (tables > 0)
    bad_rows, bad_columns = (too_many + too_few).tocoo().coords
    if len(bad_rows):
        row = bad_rows[0]
        column = bad_columns[0]
        raise ValueError(
            f"A count of {counts[row, column]} cannot have {tables[row, column]} tables, "
            f"at row {row}, column {column}."
        )


def _log_joint(counts: CountsLike, tables: CountsLike, parameters: PriorParameters) -> Array:
    """The log density of counts and table counts together, for any kind of input."""
    both_dense = is_dense(counts) and is_dense(tables)
    if both_dense and (density.stays_dense(counts) or density.stays_dense(tables)):
        counts = density.dense_counts(counts)
        tables = density.dense_counts(tables)
        return _log_joint_of_dense(counts, tables, parameters)

    if not is_traced((counts, tables)):
        counts = as_counts(counts)
        tables = as_counts(tables)
        check_tables(counts.matrix, tables.matrix)
    count_entries = as_entries(counts)
    table_entries = as_entries(tables)
    if len(count_entries.rows) != len(table_entries.rows):
        raise ValueError("counts and table_counts must be of one kind, with the same non-zeros.")
    return _log_joint_of_sparse(counts.shape[1], count_entries, table_entries, parameters)


def _log_joint_of_entries(
    width: int, count_entries: Entries, table_entries: Entries, parameters: PriorParameters
) -> Array:
    """That density under one set of parameters. Both lists must name the same cells in order."""
    logits = parameters.row_parameter
    count_entries, is_count = density.made_safe(count_entries, logits.dtype)
    table_entries, is_table_count = density.made_safe(table_entries, logits.dtype)
    rows, columns, counts = count_entries
    table_rows, table_columns, tables = table_entries
    is_valid = is_count & (is_table_count & (rows == table_rows) & (columns == table_columns))

    # Each cell has the factor s(n, l) pⁿ / n!. The scaled Stirling number is s(n, l)/(n − 1)!.
    log_cells = log_scaled_stirling(counts, tables) - log(counts.clip(1))
    log_cells += log_sigmoid_power(logits[rows], counts)
    totals = segment_sum(tables, columns, width)

    def log_columns(rate: Array) -> Array:
        log_integrals = parameters.process.log_column(totals.clip(1), rate)
        return log_cells.sum() + jnp.where(totals > 0, log_integrals, 0).sum()

    num_columns = totals.clip(max=1).sum()
    value = density.assemble(parameters, num_columns, log_columns)
    return jnp.where(is_valid.all(), value, -jnp.inf)


@jit_in_float64(num_static=1)
def _log_joint_of_sparse(
    width: int, count_entries: Entries, table_entries: Entries, parameters: PriorParameters
) -> Array:
    of_one = partial(_log_joint_of_entries, width, count_entries, table_entries)
    return density.over_batch(of_one, parameters)


@jit_in_float64()
def _log_joint_of_dense(counts: Array, tables: Array, parameters: PriorParameters) -> Array:
    def of_one(parameters: PriorParameters, counts: Array, tables: Array) -> Array:
        width = counts.shape[1]
        return _log_joint_of_entries(
            width, dense_entries(counts), dense_entries(tables), parameters
        )

    return density.over_batch(of_one, parameters, (counts, tables), core_axes="(j,k)")


@partial(jax.jit, static_argnums=0)
def _draw_tables(width: int, key: Array, entries: Entries, parameters: PriorParameters) -> Array:
    """Draw the table count of each entry."""
    process, _, concentration, logits = parameters
    entries, _ = density.made_safe(entries, logits.dtype)
    rate = concentration + process.row.exposure(logits).sum()
    return draw_tables(key, entries, width, rate, process.extras.get("discount", 0))
