"""The result of `fit`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

from jaxcount.counts.table import Counts, describe
from jaxcount.distributions.parameters import as_floats
from jaxcount.inference.hyperpriors import Hyperpriors
from jaxcount.inference.registry import KERNELS
from jaxcount.inference.sampling import GroupDraws
from jaxcount.processes.predictive import RowPredictive

_SCALARS = ("mass", "concentration", "total_weight")
_MIN_DRAWS_TO_DIAGNOSE = 4


class Posterior:
    """Draws of a process's parameters, given one matrix. `fit` makes one.

    Attributes:
        samples: float64 arrays of shape (chain, draw, ...). Every process has ``mass``,
            ``concentration`` and ``total_weight``, the weight of all columns, seen or not. For each
            row, the GNBP has ``probs`` and ``logits``, and the BNBP has ``dispersion``.
        process: ``"nbp"``, ``"gnbp"`` or ``"bnbp"``.
        hyperpriors: the priors that were used.
        counts: the matrix that was fitted.
    """

    def __init__(
        self, process: str, hyperpriors: Hyperpriors, counts: Counts, draws: GroupDraws
    ) -> None:
        self.process, self.hyperpriors, self.counts = process, hyperpriors, counts
        self.samples: dict[str, np.ndarray] = {name: getattr(draws, name) for name in _SCALARS}
        self.samples.update(KERNELS[process].name_rows(draws.own))
        self._draws = draws

    def __repr__(self) -> str:
        chains, draws = self.samples["mass"].shape
        return (
            f"Posterior({self.process}, chains × draws {chains} × {draws}, {describe(self.counts)})"
        )

    def summary(self) -> pd.DataFrame:
        """The mean, standard deviation and quantiles of each scalar, with two diagnostics.

        ``r_hat`` is the split R-hat, and should be under 1.05. ``ess`` is the effective sample
        size. Chains of fewer than four draws get neither.
        """

        def describe_draws(draws: np.ndarray) -> dict[str, Any]:
            row = {"mean": draws.mean(), "sd": draws.std()}
            row |= {f"{level}%": np.percentile(draws, level) for level in (5, 50, 95)}
            if draws.shape[1] >= _MIN_DRAWS_TO_DIAGNOSE:
                row |= {"ess": effective_sample_size(draws), "r_hat": split_gelman_rubin(draws)}
            return row

        return pd.DataFrame([describe_draws(self.samples[name]) for name in _SCALARS], _SCALARS)

    def predictive(self, *, max_new_columns: int | None = None, **own: Any) -> RowPredictive:
        """The law of a further row under each draw, in JAX's default precision.

        Its batch shape is (chain, draw, 1), so that the last axis broadcasts against rows.

        Args:
            max_new_columns: only sampling under ``jit`` needs it.
            **own: the new row's ``probs`` or ``logits`` (GNBP), or its ``dispersion`` (BNBP).
        """
        kernel, draws = KERNELS[self.process], self._draws
        mass, rate, parameter = as_floats(draws.mass, draws.rate, kernel.own_parameter(**own))
        totals = np.zeros((*draws.totals.shape[:2], 1, self.counts.shape[1]), mass.dtype)
        totals[..., draws.features] = draws.totals[:, :, None]
        return RowPredictive(
            kernel.prior.process,
            jnp.asarray(totals),
            mass[..., None],
            rate[..., None],
            parameter,
            column_names=self.counts.column_names,
            max_new_columns=max_new_columns,
        )
