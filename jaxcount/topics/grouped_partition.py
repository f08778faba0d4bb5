"""The distribution of a count matrix given its row sums, and draws from it.

A draw comes from Gibbs sweeps over a vocabulary of one word.
"""

from contextlib import nullcontext
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random
from jax.ops import segment_sum
from jax.typing import DTypeLike
from numpyro.distributions import constraints
from scipy.special import gammaln

from jaxcount.arguments import CountsLike, whole_number
from jaxcount.counts.prepared import as_counts, as_entries, is_dense
from jaxcount.counts.validation import is_traced
from jaxcount.distributions.parameters import check
from jaxcount.distributions.whole_events import WrappedPrior
from jaxcount.numerics.special import log_factorial
from jaxcount.processes.constructions import fit_width
from jaxcount.processes.density import over_batch
from jaxcount.processes.gnbp import check_tables, check_widths
from jaxcount.processes.predictive import column_totals
from jaxcount.processes.prior import ONE_MATRIX, MatrixPrior, flattened
from jaxcount.processes.process import PriorParameters
from jaxcount.processes.support import CountMatrices
from jaxcount.runtime import bridge
from jaxcount.runtime.devices import namespace
from jaxcount.runtime.promotion import usual_promotion_in_methods
from jaxcount.runtime.widening import jit_in_float64
from jaxcount.topics.grouped_rules import GROUPED_RULES, GroupedRule, grouped_rule
from jaxcount.topics.loops.tokens import cell_indptr_for, draw_partition_operation

_MAX_TOKENS_BY_DEFAULT = 20_000  # in a draw whose sweeps grow with its tokens
_MAX_TOKENS = 10_000_000
_SWEEPS_PER_TOKEN = 5
_FEWEST_SWEEPS = 100


@usual_promotion_in_methods
class GroupedPartition(WrappedPrior):
    """A `BNBP` or `GNBP` matrix with fixed row sums (Zhou, 2014).

    Row j is a group of mⱼ tokens, and the columns partition the tokens of all groups. Every method
    takes the matrix that counts the tokens of each group in each cluster.

    Args:
        prior: a `BNBP` or a `GNBP`. Its ``max_columns`` is the width of a draw.
        row_sums: mⱼ, one for each row. If they are traced, there are only `log_joint` and the
            prediction rules, since the other methods take their shapes from the sums.
        num_sweeps: the Gibbs sweeps behind a draw. By default, five for each token and at least
            100, for at most 20,000 tokens.

    Examples:
        >>> from jaxcount import BNBP
        >>> prior = GroupedPartition(BNBP(2.0, 1.5, dispersion=[1.0, 3.0]), row_sums=[2, 1])
        >>> round(float(jnp.exp(prior.log_eppf([[2], [1]]))), 3)
        0.187

    References:
        Zhou (2014). Beta-negative binomial process and exchangeable random partitions for
        mixed-membership modeling. NeurIPS.
    """

    pytree_data_fields = ("_traced_sums",)
    pytree_aux_fields = ("_sums", "num_sweeps")
    support = CountMatrices()
    _remedy = ONE_MATRIX
    prior: MatrixPrior

    def __init__(
        self,
        prior: MatrixPrior,
        row_sums: Any,
        *,
        num_sweeps: int | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(prior, MatrixPrior) or prior._process.name not in GROUPED_RULES:
            raise TypeError(f"prior must be a BNBP or a GNBP, not {type(prior).__name__}.")
        if prior._description != prior._process:
            raise ValueError("A matrix with fixed row sums cannot have a prior with a discount.")
        # The GNBP's logits must be finite, since a row with a probability of 0 has no tokens.
        row_name = prior._process.row.names[-1]
        check(row_name, getattr(prior, row_name), constraints.real)
        if np.ndim(row_sums) == 1:
            prior = prior._with_rows(len(row_sums))
        if is_traced(row_sums):
            row_sums = jnp.asarray(row_sums)
        check("row_sums", row_sums, constraints.nonnegative_integer)
        if np.shape(row_sums) != (prior.num_rows,):
            raise ValueError(
                f"Give one sum for each of the {prior.num_rows} rows, "
                f"but row_sums has shape {np.shape(row_sums)}."
            )
        if num_sweeps is not None:
            num_sweeps = whole_number("num_sweeps", num_sweeps, minimum=1)
        self.prior = prior
        self.num_sweeps = num_sweeps
        # Known sums are static, so that they can give shapes under jit.
        self._traced_sums = None
        self._sums = None
        if is_traced(row_sums):
            self._traced_sums = row_sums
        else:
            self._sums = tuple(map(int, np.asarray(row_sums)))
        super().__init__(prior.batch_shape, prior.event_shape, validate_args=validate_args)

    @property
    def row_sums(self) -> Any:
        """A tuple of integers, or an array if they were traced."""
        return self._traced_sums if self._sums is None else self._sums

    @property
    def _known_sums(self) -> tuple[int, ...]:
        if is_traced(self.row_sums):
            raise TypeError(
                "This method takes its shapes from row_sums, so they cannot be traced. log_joint "
                "and the prediction rules accept traced sums."
            )
        return tuple(map(int, self.row_sums))

    @property
    def _rule(self) -> GroupedRule:
        return grouped_rule(self.prior._process.name)

    def log_prob_row_sums(self) -> Array:
        """ln f(m) under the prior. For the BNBP, Π (mⱼ + 1) may be at most 10,000."""
        return _log_row_sums(self._rule, self._known_sums, self.prior._parameters())

    def _log_joint_terms(self, counts: CountsLike) -> tuple[Array, Array]:
        """ln f(N), and the log of K! Π nⱼₖ!/Π mⱼ!, which turns f(N) into f(z, m).

        A matrix with other row sums raises an error or, if it is traced, has a first term of −inf.
        """
        counts = self.prior._matrix(counts)
        log_prior = self.prior.log_prob(counts)
        sums, log_orderings = _sums_and_orderings(counts, self.prior.mass.dtype)
        if not is_traced((counts, self.row_sums)):
            _check_sums(sums, self.row_sums)
        wanted = namespace(self.row_sums).array(self.row_sums, float)
        log_prior = jnp.where((sums == wanted).all(-1), log_prior, -jnp.inf)
        return log_prior, log_orderings - self._log_sum_factorials

    @property
    def _log_sum_factorials(self) -> Array | float:
        """Σ ln mⱼ!"""
        if is_traced(self.row_sums):
            return log_factorial(self.row_sums.astype(self.prior.mass.dtype)).sum()
        return float(gammaln(np.add(self.row_sums, 1.0)).sum())

    def log_prob(self, value: CountsLike, intermediates: object = None) -> Array:
        """ln f(N | m), for a matrix of any kind that the prior takes."""
        value = self.prior._matrix(value)
        log_prior, _ = self._log_joint_terms(value)
        return self._counted_once(log_prior - self.log_prob_row_sums(), value)

    def log_joint(self, counts: CountsLike) -> Array:
        """ln f(z, m), for one partition z with these counts. The GNBP's tables are summed out."""
        log_prior, log_factor = self._log_joint_terms(counts)
        return jnp.where(log_prior > -jnp.inf, log_prior + log_factor, log_prior)

    def log_eppf(self, counts: CountsLike) -> Array:
        """ln f(z | m), which sums to 1 over the partitions of the tokens."""
        return self.log_joint(counts) - self.log_prob_row_sums()

    def log_joint_with_tables(self, tables: Any) -> Array:
        """ln f(z, tables, m) of the GNBP, from a (row, column, size) for each table."""
        if not self._rule.needs_tables:
            raise ValueError("This prior has no tables: use log_joint.")
        check("tables", tables, constraints.nonnegative_integer)
        tables = np.asarray(tables, int)
        if tables.shape[1:] != (3,) and tables.size:
            raise ValueError(f"Give a (row, column, size) for each table, not {tables.shape}.")
        rows, columns, sizes = tables.reshape(-1, 3).T
        num_rows = len(self.row_sums)
        if (rows >= num_rows).any() or not sizes.all():
            raise ValueError(f"Each table needs a row below {num_rows}, and a token.")
        _check_sums(np.bincount(rows, sizes, num_rows), self._known_sums)

        # With lₖ tables in column k, f = γᴷ exp(−γλ) Πⱼ (pⱼ^mⱼ/mⱼ!) Πₖ Γ(lₖ) b^(−lₖ) Π Γ(size).
        _, column_tables = np.unique(columns, return_counts=True)
        _, mass, concentration, logits = self.prior._parameters()
        rate = concentration + self.prior._process.row.exposure(logits).sum(-1)
        log_gammas = float(gammaln(column_tables).sum() + gammaln(sizes).sum())
        log_constant = log_gammas - self._log_sum_factorials
        log_weights = len(column_tables) * jnp.log(mass) - len(sizes) * jnp.log(rate)
        log_rows = (jnp.asarray(self.row_sums, logits.dtype) * jax.nn.log_sigmoid(logits)).sum(-1)
        return log_constant + log_weights + log_rows - self.prior.expected_num_columns

    def prediction_rule(
        self, counts: CountsLike, row: int | Array, *, table_counts: CountsLike = None
    ) -> Array:
        """The probability that one token of ``row`` is in each column and, last, in a new one.

        This is a Gibbs conditional. Applied once to each token, it does not draw from the
        distribution. Every argument may be traced. A column of zeros has probability 0.

        Args:
            counts: all the other tokens.
            row: the row that is one short of its sum.
            table_counts: for the GNBP, the tables of those tokens in each cell.
        """
        return self._seating(counts, row, table_counts).sum(-2)

    def table_rule(self, counts: CountsLike, row: int | Array, table_counts: CountsLike) -> Array:
        """The GNBP's `prediction_rule`, split by whether the token opens a table.

        The result has two rows. The first holds the probability of joining one of this row's tables
        in each column, which are then chosen in proportion to their sizes. The second holds that of
        a new table.
        """
        if not self._rule.needs_tables:
            raise ValueError("This prior has no tables: use prediction_rule.")
        return self._seating(counts, row, table_counts)

    def _checked_for_rule(
        self, counts: CountsLike, row: int | Array, table_counts: CountsLike
    ) -> tuple[CountsLike, CountsLike]:
        """The counts and table counts of a rule, which must lack just one token of ``row``."""
        if self._rule.needs_tables != (table_counts is not None):
            raise ValueError("The rule of a GNBP needs table_counts, and that of a BNBP has none.")
        counts = self.prior._matrix(counts)
        if table_counts is not None:
            table_counts = self.prior._matrix(table_counts, "table_counts")
            check_widths(counts, table_counts)
        if len(counts.shape) != 2:
            raise ValueError(f"The rule takes one matrix, not shape {counts.shape}. Use jax.vmap.")
        if not is_traced((counts, table_counts, row, self.row_sums)):
            matrix = as_counts(counts).matrix
            wanted = np.array(self.row_sums)
            wanted[row] -= 1
            _check_sums(matrix.sum(1), wanted)
            if table_counts is not None:
                check_tables(matrix, as_counts(table_counts).matrix)
        return counts, table_counts

    def _seating(self, counts: CountsLike, row: int | Array, table_counts: CountsLike) -> Array:
        """`table_rule`, for either process. `topics.grouped_rules` has the odds."""
        if not is_traced(row):
            row = whole_number("row", row, minimum=0, maximum=self.prior.num_rows - 1)
        counts, table_counts = self._checked_for_rule(counts, row, table_counts)
        rule = self._rule
        # Each parameter gets a last axis for the columns.
        parameters = self.prior._parameters()
        mass = parameters.mass[..., None]
        exposures = self.prior._process.row.exposure(parameters.row_parameter[..., None])
        rate = parameters.concentration[..., None] + exposures.sum(-2)

        # The last column is the new one.
        row_counts = jnp.append(_counts_in_row(counts, row, mass.dtype), 0)
        totals = column_totals(rule.totals(counts, table_counts), mass.dtype)
        weights = jnp.concatenate([rule.mean_weight(totals, rate), mass / rate], -1)
        joins_table = row_counts * rule.scale(weights)
        opens_table = rule.odds(0, exposures[..., row, :], weights)
        odds = jnp.stack(jnp.broadcast_arrays(joins_table, opens_table), -2)
        is_row = (row >= 0) & (row < self.prior.num_rows)  # A traced row has not been checked.
        return jnp.where(is_row, odds / odds.sum((-2, -1), keepdims=True), jnp.nan)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Draws by Gibbs sweeps, which are exact only in the limit of ``num_sweeps``.

        They are padded with zero columns as the prior's are, and fail under ``jit`` likewise.
        """
        sums = self._known_sums
        num_tokens = sum(sums)
        limit = _MAX_TOKENS_BY_DEFAULT if self.num_sweeps is None else _MAX_TOKENS
        if num_tokens > limit:
            raise ValueError(
                f"A draw takes time quadratic in its {num_tokens:,} tokens, so the limit is "
                f"{_MAX_TOKENS_BY_DEFAULT:,}. With num_sweeps set, it is {_MAX_TOKENS:,}."
            )
        num_sweeps = self.num_sweeps or max(_SWEEPS_PER_TOKEN * num_tokens, _FEWEST_SWEEPS)
        parameters = self.prior._parameters(tuple(sample_shape))
        flat = flattened(parameters)
        with nullcontext() if is_traced((key, flat)) else bridge.calling_loops():
            topics = _draw_partitions(self._rule, sums, num_sweeps, key, flat)
        draws = fit_width(
            partial(_tally, sums, topics=topics),
            topics.max(-1, initial=-1) + 1,
            cells_per_column=parameters.mass.size * len(sums),
            capacity=self.prior.max_columns,
            setting="max_columns",
        )
        return draws.reshape(parameters.mass.shape + draws.shape[1:])


# Densities


@jit_in_float64(num_static=2)
def _log_row_sums(rule: GroupedRule, sums: tuple[int, ...], parameters: PriorParameters) -> Array:
    return over_batch(partial(rule.log_row_sums, sums), parameters)


def _check_sums(found: np.ndarray | Array, wanted: np.ndarray | tuple[int, ...]) -> None:
    """Raise at the first wrong row sum. ``found`` may have leading axes."""
    wrong = np.argwhere(found != np.asarray(wanted))
    if len(wrong):
        total = found[tuple(wrong[0])]
        row = wrong[0, -1]
        raise ValueError(f"Row {row} sums to {total:.0f}, but must sum to {wanted[row]}.")


def _sums_and_orderings(counts: CountsLike, dtype: DTypeLike) -> tuple[np.ndarray | Array, Array]:
    """The row sums, which are exact unless the counts are traced, and ln K! + Σ ln nⱼₖ!."""
    if is_dense(counts):
        cells = jnp.asarray(counts, dtype)
        sums = counts.sum(-1) if is_traced(counts) else np.asarray(counts).sum(-1)
        totals = cells.sum(-2)
        log_factorials = log_factorial(cells).sum((-2, -1))
    else:
        rows, columns, values = as_entries(counts)
        cells = jnp.asarray(values, dtype)
        if is_traced(counts):
            sums = segment_sum(cells, rows, counts.shape[0])
        else:
            sums = as_counts(counts).matrix.sum(1)
        totals = segment_sum(cells, columns, counts.shape[1])
        log_factorials = log_factorial(cells).sum()
    num_columns = (totals > 0).sum(-1).astype(dtype)
    return sums, log_factorials + log_factorial(num_columns)


def _counts_in_row(counts: CountsLike, row: int | Array, dtype: DTypeLike) -> Array:
    """One row of a dense or sparse matrix, as a dense vector."""
    if is_dense(counts):
        return jnp.asarray(counts, dtype)[row]
    rows, columns, values = as_entries(counts)
    values = jnp.where(rows == row, values, 0).astype(dtype)
    return segment_sum(values, columns, counts.shape[1])


# Draws


def _draw_partition(
    rule: GroupedRule, sums: np.ndarray, num_sweeps: int, key: Array, parameters: PriorParameters
) -> Array:
    """Each token's topic, under one set of parameters."""
    _, mass, concentration, row_parameter = parameters
    sweep_key, order_key = random.split(key)
    exposure = rule.process.row.exposure(row_parameter)
    rows = np.repeat(np.arange(len(sums), dtype=np.uint32), sums)
    arguments = (
        random.bits(sweep_key, (2,), jnp.uint32),
        np.array([rule.needs_tables, num_sweeps], np.int32),
        rows,
        cell_indptr_for(sums),
        jnp.stack([mass, concentration + exposure.sum()]),
        rule.row_scales(exposure),
    )
    # An accelerator has no quick way to go token by token, so it hands the sweeps to the host.
    results = [jax.ShapeDtypeStruct(rows.shape, np.int32)]
    (slots,) = bridge.call(draw_partition_operation, arguments, results)

    # The slots are ranked in a random order, with the vacant ones last.
    num_slots = len(rows)
    is_vacant = jnp.ones(num_slots, bool).at[slots].set(False)
    sort_keys = random.permutation(order_key, num_slots) + num_slots * is_vacant
    return jnp.argsort(jnp.argsort(sort_keys))[slots]


@partial(jax.jit, static_argnums=(0, 1, 2))
def _draw_partitions(
    rule: GroupedRule,
    sums: tuple[int, ...],
    num_sweeps: int,
    key: Array,
    parameters: PriorParameters,
) -> Array:
    """Draws × tokens: topics numbered from 0 in a random order, for each set of parameters."""
    keys = random.split(key, len(parameters.mass))
    if not any(sums):
        return jnp.zeros((len(keys), 0), int)
    draw = partial(_draw_partition, rule, np.array(sums), num_sweeps)
    return lax.map(lambda pair: draw(*pair), (keys, parameters))


@partial(jax.jit, static_argnums=(0, 1))
def _tally(sums: tuple[int, ...], width: int, topics: Array) -> Array:
    """Count each draw's tokens by row and topic, as an array of shape (draw, row, column)."""
    rows = np.repeat(np.arange(len(sums)), sums)
    zeros = jnp.zeros((len(sums), width), int)
    return jax.vmap(lambda columns: zeros.at[rows, columns].add(1, mode="drop"))(topics)
