"""The marked GNBP's mode, and what its fits predict. `inference.algorithms` lists these."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxcount.distributions.parameters import Parameter
from jaxcount.inference.loops.collapsed_sweep import UNCORRECTED_SWEEPS
from jaxcount.inference.marginal import ModeSearch, Objective, with_extras
from jaxcount.inference.marked.gibbs import MarkedData, MarkedGibbs
from jaxcount.inference.posteriors.latent import Fitted
from jaxcount.mcmc.jax_chains import sample_datasets
from jaxcount.mcmc.schedules import Schedule
from jaxcount.processes.hyperpriors import Hyperpriors, PriorArrays, as_arrays
from jaxcount.processes.marked import sparse_draws
from jaxcount.processes.marked.integrals import Cells, Context, log_weights_of
from jaxcount.processes.marked.marks import MarkedProcess, all_at_once, arrival_rates
from jaxcount.processes.marked.predictive import MarkedRowPredictive
from jaxcount.processes.predictive import RowPredictive
from jaxcount.processes.process import PriorParameters
from jaxcount.runtime.pytrees import from_numpy

_BEFORE_MODE = Schedule(num_chains=2, num_warmup=150, num_samples=250, thinning=1)

_COLUMN_SWEEPS = 60
"""After this many exact sweeps, even the slowest columns of real tables forget where they began."""


class _Whitening(NamedTuple):
    """A linear map from nearly independent standard normal values to the parameters.

    The *shared* values are the mean logit, ln c, and the offsets of the extra parameters. The rows'
    deviations from that mean hardly depend on them, or on each other.
    """

    data: MarkedData
    shared_mean: Array
    shared_factor: Array  # the Cholesky factor of their covariance
    row_means: Array  # (padded rows,), as is the next
    row_deviations: Array


def _objective(process: MarkedProcess, whitening: _Whitening, priors: PriorArrays) -> Objective:
    columns, is_real_row = whitening.data
    num_shared = len(whitening.shared_mean)
    mass_shape = priors.mass[0] + whitening.data.is_real_column.sum()

    def with_log_prior(x: Array) -> tuple[PriorParameters, Array]:
        """The parameters, and all the terms but the columns'."""
        shift, log_c, *offsets = whitening.shared_mean + whitening.shared_factor @ x[:num_shared]
        logits = shift + whitening.row_means + whitening.row_deviations * x[num_shared:]
        c = jnp.exp(log_c)
        moved = with_extras(process, offsets)
        parameters = PriorParameters(moved, None, c, jnp.where(is_real_row, logits, -jnp.inf))
        log_unit = moved.log_mass_unit(c)
        log_unit = jnp.zeros(()) if log_unit is None else log_unit
        mass_rate = priors.mass[1] * jnp.exp(log_unit) + arrival_rates(all_at_once, parameters)[0]

        value = priors.mass[0] * log_unit - mass_shape * jnp.log(mass_rate)
        value += priors.concentration[0] * log_c - priors.concentration[1] * c
        value += jnp.where(is_real_row, process.row.log_prior(logits, priors.row), 0).sum()
        for parameter, offset in zip(process.inferred, offsets, strict=True):
            value += parameter.log_prior(parameter.start + offset, priors)
        return parameters._replace(mass=mass_shape / mass_rate), value

    def log_density(x: Array) -> Array:
        parameters, value = with_log_prior(x)
        cells = Cells.of_no_row(len(columns.series.sizes))
        return value + log_weights_of(Context.of(columns, parameters), columns.series, cells).sum()

    zeros = jnp.zeros(num_shared + len(is_real_row))
    return Objective(log_density, zeros, zeros + 1, lambda x: with_log_prior(x)[0])


def mode_search(
    process: MarkedProcess, matrices: list[sparse.csr_array], hyperpriors: Hyperpriors
) -> ModeSearch:
    """A gradient costs as much as hundreds of sweeps, so short chains give the start and units."""
    sampler = MarkedGibbs(process)
    priors = as_arrays(hyperpriors)
    (data,) = sampler.datasets(matrices)
    (chains,) = sample_datasets(sampler, [data], priors, _BEFORE_MODE, 0, keep=lambda draws: draws)
    draws = jax.tree.map(np.concatenate, chains)
    shift = draws.row_parameter[:, data.is_real_row].mean(1)
    rows = np.where(data.is_real_row, draws.row_parameter - shift[:, None], 0)
    with jax.enable_x64(True):
        offsets = [x.unconstrained(draws.scalars[x.name]) - x.start for x in process.inferred]
    shared = np.array([shift, np.log(draws.concentration), *offsets])
    factor = np.linalg.cholesky(np.cov(shared))
    whitening = from_numpy(_Whitening)(data, shared.mean(1), factor, rows.mean(0), rows.std(0))
    return ModeSearch(process, _objective, [whitening], priors, is_near=True)


def further_rows(fitted: Fitted, rng: np.random.Generator, logits: np.ndarray) -> sparse.coo_array:
    """The sampler's own moves give the old columns their weights and marks."""
    parameters = fitted.parameters_at(0)
    sampler = MarkedGibbs(parameters.process.at(shape=None))
    (data,) = sampler.datasets([fitted.matrix])
    init_seed, *seeds = rng.integers(
        2**64, size=1 + UNCORRECTED_SWEEPS + _COLUMN_SWEEPS, dtype="u8"
    )
    state, _ = sampler.make_draws_on_host(
        np.array(seeds),
        sampler.moved_to(sampler.init(init_seed, data), parameters, data),
        data,
        as_arrays(Hyperpriors()),
        np.array([len(seeds)]),
        moves_parameters=False,
    )
    log_weights, marks = np.array([state.log_weights, state.marks])[:, data.is_real_column]
    return sparse_draws.draw_rows(rng, parameters, logits, np.exp(log_weights), marks)


def next_row(
    fitted: Fitted,
    rng: np.random.Generator,
    logit: Parameter,
    batch_shape: tuple[int, ...],
    **options: Any,
) -> RowPredictive:
    parameters = jax.tree.map(lambda x: x.reshape(batch_shape + x.shape[1:]), fitted.draws)
    return MarkedRowPredictive(fitted.matrix, parameters, logit, **options)
