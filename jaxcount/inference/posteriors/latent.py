"""A matrix with draws of its parameters, and the latent variables that follow from them."""

from dataclasses import dataclass, replace

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from jaxcount.arguments import whole_number
from jaxcount.counts.groups import as_one_group
from jaxcount.counts.padding import round_up
from jaxcount.inference.published_gibbs import GroupDraws
from jaxcount.processes.process import PriorParameters, Process
from jaxcount.processes.published import published_process


@dataclass(frozen=True)
class Fitted:
    """The draws have one leading axis. ``is_mode`` says that the only one is a point estimate."""

    matrix: sparse.csr_array
    draws: PriorParameters
    is_mode: bool

    @classmethod
    def from_chains(
        cls, matrix: sparse.csr_array, chains: PriorParameters, *, is_mode: bool
    ) -> "Fitted":
        flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), chains)
        return cls(matrix, flat, is_mode)

    def __len__(self) -> int:
        return len(self.draws.mass)

    @property
    def process(self) -> Process:
        """The process, with an axis of draws in each of its extra parameters."""
        return self.draws.process

    def process_at(self, draw: int) -> Process:
        return self.process.map(lambda x: x[draw])

    @property
    def row_parameters(self) -> np.ndarray:
        """Draws × rows. They are 1 if the rows have no parameter."""
        if self.draws.row_parameter is None:
            return np.broadcast_to(1.0, (len(self), self.matrix.shape[0]))
        return self.draws.row_parameter

    def parameters_at(self, draw: int) -> PriorParameters:
        draws = self.draws._replace(row_parameter=self.row_parameters)
        return jax.tree.map(lambda x: x[draw], draws)

    @property
    def exposures(self) -> np.ndarray:
        """Draws × rows."""
        return self.process.row.exposure_on_host(self.row_parameters)

    @property
    def rates(self) -> np.ndarray:
        """For each draw, the concentration plus the exposures of all rows."""
        return self.draws.concentration + self.exposures.sum(1)

    def take(self, indices: np.ndarray) -> "Fitted":
        return replace(self, draws=jax.tree.map(lambda x: x[indices], self.draws))

    def spaced(self, name: str, number: int) -> "Fitted":
        """``number`` draws at even steps through the chains. They repeat if there are too few."""
        number = whole_number(name, number, minimum=1)
        return self.take((2 * np.arange(number) + 1) * len(self) // (2 * number))

    def batches(self, size: int) -> np.ndarray:
        """The indices of the draws, as batches × ``size``. The first ones again fill the last."""
        return (np.arange(round_up(len(self), size)) % len(self)).reshape(-1, size)

    def totals(self, rng: np.random.Generator | None) -> tuple[np.ndarray, np.ndarray]:
        """The columns that are not all zero, and their totals: draws × columns.

        Totals that the counts fix come once. Without ``rng``, the others are their means.
        """
        grouped = as_one_group(self.matrix)
        return grouped.features, self.process.column_totals(grouped, self.rates, rng)

    def for_scoring(self, rng: np.random.Generator, num_chains: int) -> GroupDraws:
        """The draws as the classifier takes them. ``total_weight`` is its mean given each draw."""
        features, totals = self.totals(None if self.is_mode else rng)
        rates = self.rates
        process = published_process(self.process.name)
        each_totals = np.broadcast_to(totals, (len(self), len(features)))
        draws = zip(each_totals, self.draws.mass, rates, strict=True)
        total_weights = [process.mean_total_weight(*draw) for draw in draws]

        def by_chain(values: ArrayLike) -> np.ndarray:
            return np.array(values).reshape(num_chains, -1)

        # Totals that the counts fix are the same in every draw, and are stored once.
        leading = by_chain(rates).shape if len(totals) > 1 else (1, 1)
        return GroupDraws(
            mass=by_chain(self.draws.mass),
            concentration=by_chain(self.draws.concentration),
            rate=by_chain(rates),
            total_weight=by_chain(total_weights),
            row_parameter=None,
            features=features,
            totals=totals.reshape(*leading, len(features)),
        )
