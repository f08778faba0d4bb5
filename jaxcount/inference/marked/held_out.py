"""The marked GNBP's probability of a new row, with everything latent summed out.

Given the row's logit, its cells are independent. A cell is *listed* if it has a count, or if its
column is so common that a zero would be a surprise. Each listed cell has a rule of its own, placed
for the likeliest logit. All the other zeros and the unseen columns cost a smooth function of the
logit, which comes from the fitted columns' rules. The logit is then integrated over its prior.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp
from scipy import sparse, special
from scipy.interpolate import make_interp_spline

from jaxcount.counts.entries import entries_of, row_indices_of
from jaxcount.counts.padding import pad, round_up
from jaxcount.inference.posteriors.latent import Fitted
from jaxcount.numerics.elementary import log_sigmoid, softplus
from jaxcount.numerics.quadrature import NODES, WEIGHTS
from jaxcount.processes.marked.curves import CountSeries, check_counts_fit
from jaxcount.processes.marked.density import arranged
from jaxcount.processes.marked.integrals import (
    Cells,
    Columns,
    Context,
    Nodes,
    over_cells,
    padded_length,
)
from jaxcount.processes.marked.marks import arrival_rates, in_last_row
from jaxcount.processes.process import PriorParameters
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.threads import parallel_map, raise_if_stopped

_CELLS_AT_ONCE = 256
_MOST_CELLS_HELD = 2**20
_NODES = NODES[::3]
_LOG_WEIGHTS = np.log(3 * WEIGHTS[::3])
_MOST_PASSES = 12
_GRID_STEP = 0.5
_NEGLIGIBLE = 20.0
_GRID_MARGINS = 8.0, 4.0  # below and above the logits that the rows' totals suggest


@jax.jit
def _log_cells(context: Context, series: CountSeries, cells: Cells, logits: Array) -> Array:
    """Cells × logits: ln w(column), with the further row at these logits in place of its own."""

    def of_chunk(nodes: Nodes, cells: Cells, logits: Array) -> Array:
        counts = cells.counts[:, None]
        own = cells.logits[:, None] + nodes.marks

        def at(logit: Array) -> Array:
            moved = logit[:, None] + nodes.marks
            log_probs = jnp.where(counts > 0, counts * (log_sigmoid(moved) - log_sigmoid(own)), 0)
            return logsumexp(log_probs + nodes.log_transform(softplus(moved) - softplus(own)), -1)

        return jax.lax.map(at, logits.T).T

    return over_cells(of_chunk, context, series, cells, logits, stride=2)


def _in_blocks(
    context: Context, series: CountSeries, cells: Cells, logits: np.ndarray
) -> np.ndarray:
    """`_log_cells` for NumPy arrays. Each block takes its own tables, so one program serves all."""
    results = [np.empty((0, logits.shape[1]))]
    for start in range(0, len(logits), _CELLS_AT_ONCE):
        raise_if_stopped()
        part = np.arange(start, start + _CELLS_AT_ONCE).clip(max=len(logits) - 1)
        columns = cells.columns[part]
        own = context._replace(log_probs=context.log_probs.take(columns))
        block = from_numpy(Cells)(np.arange(len(part)), cells.counts[part], cells.logits[part])
        results.append(np.asarray(_log_cells(own, series.take(columns), block, logits[part])))
    return np.vstack(results)[: len(logits)]


@jax.jit
def _context(columns: Columns, parameters: PriorParameters) -> Context:
    return Context.of(columns, parameters)


@jax.jit
def _expected_new(parameters: PriorParameters, logits: Array) -> Array:
    def at(logit: Array) -> Array:
        longer = parameters._replace(row_parameter=jnp.append(parameters.row_parameter, logit))
        return parameters.mass * arrival_rates(in_last_row, longer)[0]

    return jax.vmap(at)(logits)


class _Listed(NamedTuple):
    """The listed cells of some rows, in the order of the rows."""

    indptr: np.ndarray
    columns: np.ndarray  # their places in the fitted matrix's arrangement
    counts: np.ndarray

    @classmethod
    def of(cls, rows: sparse.csr_array, features: np.ndarray, is_common: np.ndarray) -> "_Listed":
        # Adding a half to the cells of the common columns makes their zeros entries too.
        common = features[is_common[: len(features)]]
        starts = np.arange(rows.shape[0] + 1) * len(common)
        halves = np.full(starts[-1], 0.5), np.tile(common, rows.shape[0]), starts
        listed = rows + sparse.csr_array(halves, rows.shape)
        places = np.searchsorted(features, listed.indices)
        is_seen = np.append(features, -1)[places] == listed.indices
        columns = np.where(is_seen, places, len(is_common) - 1)
        return cls(listed.indptr, columns, np.floor(listed.data))


class _Draw:
    """The fitted matrix under one draw. ``grid`` holds the logits at which zeros are costed."""

    def __init__(
        self, columns: Columns, parameters: PriorParameters, is_common: np.ndarray, grid: np.ndarray
    ) -> None:
        logits = parameters.row_parameter
        parameters = parameters._replace(
            row_parameter=pad(logits, padded_length(len(logits)), -np.inf)
        )
        self.context = jax.device_get(_context(columns, parameters))
        self.series = columns.series
        self.log_mass = np.log(parameters.mass)
        self.grid = grid

        # The first logit, of −inf, gives each column as it was.
        seen = np.flatnonzero(self.series.sizes)
        cells = from_numpy(Cells)(seen, np.zeros(len(seen)), np.full(len(seen), -np.inf))
        parts = np.append(-np.inf, grid).reshape(-1, len(_NODES))
        values = np.zeros((len(is_common), parts.size))
        values[seen] = np.hstack(
            [
                _in_blocks(self.context, self.series, cells, np.tile(x, (len(seen), 1)))
                for x in parts
            ]
        )
        self.log_weights = values[:, 0]
        self.zero_costs = np.where(is_common[:, None], 0, values[:, :1] - values[:, 1:])
        self.all_zero_costs = (values[:, :1] - values[:, 1:]).sum(0)
        self.new_costs = np.hstack([_expected_new(parameters, x) for x in parts])[1:]

    def log_rows(self, listed: _Listed, rows: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Rows × nodes: the log probability of some rows. The last logit places their rules."""
        entries = entries_of(listed.indptr, rows)
        indptr = np.append(0, np.diff(listed.indptr)[rows].cumsum())
        owners = row_indices_of(indptr)
        columns = listed.columns[entries]
        cells = from_numpy(Cells)(columns, listed.counts[entries], logits[owners, -1])
        logits = logits[:, :-1]
        values = _in_blocks(self.context, self.series, cells, logits[owners])
        values -= self.log_weights[columns, None]
        by_row = sparse.csr_array(
            (np.ones(len(owners)), np.arange(len(owners)), indptr), (len(rows), len(owners))
        )
        num_new = by_row @ (self.series.sizes[columns] == 0)
        log_new = num_new * self.log_mass - special.gammaln(num_new + 1)

        of_zeros = (self.zero_costs.sum(0) - by_row @ self.zero_costs[columns]).clip(0)
        log_costs = np.log((of_zeros + self.new_costs).clip(1e-300))
        return by_row @ values + log_new[:, None] - np.exp(self._interpolated(log_costs, logits))

    def log_empty_row(self, prior: np.ndarray) -> float:
        """Its integrand has no peak, but follows the prior down to a logit of −inf."""
        step = _GRID_STEP / 2
        logits = np.arange(self.grid[0] - _NEGLIGIBLE, self.grid[-1] + _NEGLIGIBLE, step)
        log_costs = np.log((self.all_zero_costs + self.new_costs).clip(1e-300))
        (costs,) = np.exp(self._interpolated(log_costs[None], logits[None]))
        values = _log_prior(logits, prior) - costs
        # Below the first node the terms of the rule are a geometric series.
        values[0] -= np.log(-np.expm1(-prior[0] * step))
        return float(special.logsumexp(values) + np.log(step))

    def _interpolated(self, values: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Each row's spline through its values on the grid, continued by straight lines."""
        basis = make_interp_spline(self.grid, np.eye(len(self.grid)), k=5)
        inside = logits.clip(self.grid[0], self.grid[-1])
        weights = basis(inside) + (logits - inside)[..., None] * basis(inside, 1)
        return np.einsum("rng,rg->rn", weights, values)


def _log_prior(logits: np.ndarray, prior: np.ndarray) -> np.ndarray:
    a, b = prior
    return a * special.log_expit(logits) + b * special.log_expit(-logits) - special.betaln(a, b)


def _peaks(
    logits: np.ndarray, values: np.ndarray, widths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's mode and width, from the parabola through its highest nodes."""
    best = values.argmax(1)
    around = best.clip(1, len(_NODES) - 2)[:, None] + [-1, 0, 1]
    x0, x1, x2 = np.take_along_axis(logits, around, 1).T
    y0, y1, y2 = np.take_along_axis(values, around, 1).T
    slope = (y1 - y0) / (x1 - x0)
    curvature = -2 * ((y2 - y1) / (x2 - x1) - slope) / (x2 - x0)
    is_peak = curvature > 0
    curvature = np.where(is_peak, curvature, widths**-2)
    modes = np.where(is_peak, (x0 + x1) / 2 + slope / curvature, logits[np.arange(len(best)), best])
    return modes.clip(logits.min(1), logits.max(1)), np.minimum(curvature**-0.5, 4 * widths)


def _log_integrals(
    draw: _Draw, listed: _Listed, prior: np.ndarray, centres: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """Each row's log probability. Its centre and width are moved, in place, until they fit."""
    results = np.full(len(centres), draw.log_empty_row(prior))
    pending = np.unique(row_indices_of(listed.indptr)[listed.counts > 0])
    for _ in range(_MOST_PASSES):
        if not len(pending):
            break
        logits = centres[pending, None] + widths[pending, None] * _NODES
        values = draw.log_rows(listed, pending, np.column_stack([logits, centres[pending]]))
        values += _log_prior(logits, prior)
        results[pending] = special.logsumexp(values + _LOG_WEIGHTS, 1) + np.log(widths[pending])

        modes, new_widths = _peaks(logits, values, widths[pending])
        is_off = abs(modes - centres[pending]) > 1.5 * new_widths
        is_off |= abs(np.log(new_widths / widths[pending])) > 0.3
        centres[pending] = modes
        widths[pending] = new_widths
        pending = pending[is_off]
    return results


def log_predictive(fitted: Fitted, rows: sparse.csr_array, prior: np.ndarray) -> np.ndarray:
    """The log of each row's mean probability over the draws. A column of any index may occur."""
    check_counts_fit(rows)
    if not rows.shape[0]:
        return np.empty(0)
    columns = arranged(fitted.matrix)
    features = np.unique(fitted.matrix.indices)
    is_common = 2 * columns.series.sizes > fitted.matrix.shape[0]

    # A row's logit is first guessed from its total, as its distance from the fitted rows' mean.
    # Under a vague prior, the logit of an empty row can be anything.
    totals = fitted.matrix.sum(1)
    is_guide = totals >= min(totals.max(), 1)
    guesses = np.log1p(rows.sum(1)) - np.log1p(totals[is_guide]).mean()
    low = guesses.min() - _GRID_MARGINS[0]
    high = guesses.max() + _GRID_MARGINS[1]
    grid = np.linspace(low, high, round_up(1 + (high - low) / _GRID_STEP, len(_NODES)) - 1)
    step = max(_MOST_CELLS_HELD // (1 + is_common.sum() + np.diff(rows.indptr).max()), 1)
    parts = [slice(start, start + step) for start in range(0, rows.shape[0], step)]

    def under(index: int, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """``start`` holds the rows' guesses and widths. The result has better ones."""
        parameters = fitted.parameters_at(index)
        origin = parameters.row_parameter[is_guide].mean()
        draw = _Draw(columns, parameters, is_common, origin + grid)
        centres = origin + start[0]
        widths = start[1].copy()
        results = []
        for part in parts:
            listed = _Listed.of(rows[part], features, is_common)
            results.append(_log_integrals(draw, listed, prior, centres[part], widths[part]))
        return np.concatenate(results), np.array([centres - origin, widths])

    start = np.array([guesses, (1.0 + np.diff(rows.indptr)) ** -0.5])
    ((first, start),) = parallel_map(partial(under, start=start), [0])
    later = [
        values for values, _ in parallel_map(partial(under, start=start), range(1, len(fitted)))
    ]
    return special.logsumexp([first, *later], 0) - np.log(len(fitted))
