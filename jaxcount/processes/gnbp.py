"""The gamma-negative binomial process: each row has a probability, and each column a dispersion."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.ops import segment_sum
from numpyro.distributions import constraints

from jaxcount.counts.entries import NOT_COUNTS, Entries, are_counts, dense_entries, to_scipy
from jaxcount.counts.prepared import as_counts, as_entries, is_dense
from jaxcount.counts.validation import is_traced
from jaxcount.distributions.overflow import raise_if
from jaxcount.distributions.parameters import HasLogits, Parameter, check, resolve_logits
from jaxcount.numerics.elementary import log, log_sigmoid_power
from jaxcount.numerics.stirling import (
    log_scaled_stirling,
)
from jaxcount.processes import density
from jaxcount.processes.discounted import (
    DiscountablePrior,
)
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

    def log_prob(self, value: Any, intermediates: Any = None, *, table_counts: Any = None) -> Array:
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
        prior, value = self._for_matrix(value)
        pair = value, prior._matrix(table_counts, "table_counts")
        check_widths(*pair)
        parameters = prior._parameters()
        if any(map(density.stays_dense, pair)) and all(map(is_dense, pair)):
            counts, tables = map(density.dense_counts, pair)
            return _joint_of_dense(counts, tables, parameters)
        if not is_traced(pair):
            pair = as_counts(pair[0]), as_counts(pair[1])
            check_tables(pair[0].matrix, pair[1].matrix)
        entries = as_entries(pair[0]), as_entries(pair[1])
        if len(entries[0].rows) != len(entries[1].rows):
            raise ValueError(
                "counts and table_counts must be of one kind, with the same non-zeros."
            )
        return _joint_of_sparse(pair[0].shape[1], entries, parameters)

    def sample_table_counts(self, key: Array, counts: Any) -> Any:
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
            return jnp.zeros(counts.shape, tables.dtype).at[entries[:2]].add(tables)
        return to_scipy(entries._replace(counts=tables), counts.shape).tocsr()

    def predictive(  # type: ignore[override]
        self,
        counts: None = None,
        probs: Parameter | None = None,
        *,
        table_counts: Any = None,
        logits: Parameter | None = None,
        max_new_columns: int | None = None,
        vocabulary: str | None = None,
    ) -> RowPredictive:
        """The distribution of the next row, given its own p and the earlier rows' table counts.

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


def check_widths(counts: Any, tables: Any) -> None:
    if counts.shape[-1] != tables.shape[-1]:
        raise ValueError(f"counts has shape {counts.shape}, but table_counts {tables.shape}.")


def check_tables(counts: Any, tables: Any) -> None:
    rows, columns = ((tables > counts) + ((counts > 0) > (tables > 0))).tocoo().coords
    if len(rows):
        place = rows[0], columns[0]
        raise ValueError(
            f"A count of {counts[place]} cannot have {tables[place]} tables, "
            f"at row {place[0]}, column {place[1]}."
        )


def _joint(width: int, pair: tuple[Entries, Entries], parameters: PriorParameters) -> Array:
    """The density of counts and table counts together, under one set of parameters."""
    row_parameter = parameters.row_parameter
    (rows, columns, counts), valid = density.made_safe(pair[0], row_parameter.dtype)
    (table_rows, table_columns, tables), valid_tables = density.made_safe(
        pair[1], row_parameter.dtype
    )
    valid &= valid_tables & (rows == table_rows) & (columns == table_columns)
    cells = log_scaled_stirling(counts, tables) - log(counts.clip(1))
    cells += log_sigmoid_power(row_parameter[rows], counts)
    totals = segment_sum(tables, columns, width)

    def log_columns(rate: Array) -> Array:
        columns = jnp.where(totals > 0, parameters.process.log_column(totals.clip(1), rate), 0)
        return cells.sum() + columns.sum()

    value = density.assemble(parameters, totals.clip(max=1).sum(), log_columns)
    return jnp.where(valid.all(), value, -jnp.inf)


@jit_in_float64(num_static=1)
def _joint_of_sparse(
    width: int, pair: tuple[Entries, Entries], parameters: PriorParameters
) -> Array:
    return density.over_batch(partial(_joint, width, pair), parameters)


@jit_in_float64()
def _joint_of_dense(counts: Array, tables: Array, parameters: PriorParameters) -> Array:
    def one(parameters: PriorParameters, counts: Array, tables: Array) -> Array:
        return _joint(counts.shape[1], (dense_entries(counts), dense_entries(tables)), parameters)

    return density.over_batch(one, parameters, (counts, tables), "(j,k)")


@partial(jax.jit, static_argnums=0)
def _draw_tables(width: int, key: Array, entries: Entries, parameters: PriorParameters) -> Array:
    """The tables of each entry."""
    process, _, concentration, row_parameter = parameters
    entries, _ = density.made_safe(entries, row_parameter.dtype)
    rate = concentration + process.row.exposure(row_parameter).sum()
    return draw_tables(key, entries, width, rate, process.extras.get("discount", 0))
