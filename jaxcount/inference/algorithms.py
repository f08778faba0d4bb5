"""The algorithms behind `fit` and its result, for each form of process.

Every `Process` has one rate for all its columns, and they share one set of algorithms. A process of
another form needs an entry in `_BY_FORM`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from scipy import sparse

from jaxcount.inference import marginal
from jaxcount.inference.collapsed_gibbs import CollapsedGibbs, SweepInfo
from jaxcount.inference.marginal import ModeSearch
from jaxcount.inference.marked import fits as marked_fits
from jaxcount.inference.marked import held_out as marked_held_out
from jaxcount.inference.marked.gibbs import MarkedGibbs
from jaxcount.inference.posteriors import held_out, replicas
from jaxcount.inference.posteriors.latent import Fitted
from jaxcount.mcmc.jax_chains import Sampler
from jaxcount.processes.hyperpriors import Hyperpriors, PriorArrays
from jaxcount.processes.marked import sparse_draws as marked_draws
from jaxcount.processes.marked.marks import MarkedProcess
from jaxcount.processes.predictive import RowPredictive
from jaxcount.processes.process import BaseProcess, PriorParameters, Process


class KernelSampler(Sampler, Protocol):
    """What every kernel offers. Each has its own types of state, data and draw."""

    def datasets(self, matrices: list[sparse.csr_array]) -> list: ...

    def seconds_per_sweep(self, matrix: sparse.csr_array) -> float:
        """Roughly how long one sweep of this matrix takes on one core."""

    def parameters(self, draw: Any, num_rows: int) -> PriorParameters: ...

    def moved_to(self, state: Any, start: PriorParameters, data: Any) -> Any: ...

    def step_with_info(
        self, seed: jax.Array, state: Any, data: Any, priors: PriorArrays
    ) -> tuple[Any, SweepInfo]: ...


class Algorithms(NamedTuple):
    """All that inference does with a process. The functions of `Process`'s entry explain each.

    Attributes:
        num_draws: how many draws `log_predictive` averages by default.
    """

    sampler: Callable[[Any], KernelSampler]
    mode_search: Callable[[Any, list[sparse.csr_array], Hyperpriors], ModeSearch]
    log_predictive: Callable[[Fitted, sparse.csr_array, np.ndarray], np.ndarray]
    num_draws: int
    next_row: Callable[..., RowPredictive]
    draw_matrix: Callable[[PriorParameters, np.random.Generator], sparse.coo_array]
    further_rows: Callable[[Fitted, np.random.Generator, np.ndarray], sparse.coo_array]


_BY_FORM = {
    Process: Algorithms(
        sampler=CollapsedGibbs,
        mode_search=marginal.mode_search,
        log_predictive=held_out.log_predictive,
        num_draws=200,
        next_row=replicas.next_row,
        draw_matrix=replicas.draw_matrix,
        further_rows=replicas.further_rows,
    ),
    MarkedProcess: Algorithms(
        sampler=MarkedGibbs,
        mode_search=marked_fits.mode_search,
        log_predictive=marked_held_out.log_predictive,
        num_draws=8,
        next_row=marked_fits.next_row,
        draw_matrix=marked_draws.draw_matrix,
        further_rows=marked_fits.further_rows,
    ),
}


def algorithms_of(process: BaseProcess) -> Algorithms:
    return next(entry for form, entry in _BY_FORM.items() if isinstance(process, form))


def require_one_rate(process: BaseProcess, feature: str, advice: str) -> None:
    """Refuse a feature that only a `Process` has."""
    if not isinstance(process, Process):
        raise ValueError(f"The process {process.title} has no {feature}. {advice}")
