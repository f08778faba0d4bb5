"""The finite hidden Markov model that one draw stands for: the posterior means given its path."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from jaxcount.counts.padding import round_up
from jaxcount.runtime.vectors import WIDTH
from jaxcount.sequences.emissions import Emission, Moments
from jaxcount.sequences.loops.hidden_paths import (
    IMPOSSIBLE,
    NEGLIGIBLE,
    ROWS_AT_ONCE,
    PackedModel,
    TimeSteps,
    add_smoothed,
    filter_steps,
    walk,
)


class Tallies(NamedTuple):
    """A draw, for the states in use. The names of the fields are saved.

    Attributes:
        counts: the transitions from each state and, in the last row, the sequences' first states.
        sums: each state's summed statistics.
        weights: each state's r.
        spare: the total weight of the atoms that are not in use.
        stickiness: κ.
        hyper: the emissions' log hyperparameters.
    """

    counts: np.ndarray
    sums: np.ndarray
    weights: np.ndarray
    spare: float
    stickiness: float
    hyper: np.ndarray

    def relabelled(self, labels: np.ndarray, num_labels: int) -> Self:
        """Add up the states that have the same label. A label that none has gets zeros."""
        members = sparse.eye_array(num_labels, format="csr")[labels].T  # labels × states
        from_states = self.counts[:-1] @ members.T
        first_states = self.counts[-1:] @ members.T
        return self._replace(
            counts=np.vstack([members @ from_states, first_states]),
            sums=members @ self.sums,
            weights=members @ self.weights,
        )

    def with_new_state(self) -> Self:
        """One more state, with no time steps, which stands for all the atoms not in use."""
        num_states = len(self.weights)
        widened = self.relabelled(np.arange(num_states), num_states + 1)
        return widened._replace(weights=np.append(self.weights, self.spare), spare=0.0)

    @property
    def prior_shapes(self) -> np.ndarray:
        """The parameters r + κδⱼ of each row's Dirichlet prior."""
        return self.weights + self.stickiness * np.eye(*self.counts.shape)

    @property
    def transitions(self) -> np.ndarray:
        """The posterior means of the transition probabilities, among these states alone."""
        shapes = self.prior_shapes + self.counts
        return (shapes / shapes.sum(1, keepdims=True)).clip(NEGLIGIBLE)

    def log_joint(self, emission: Emission) -> float:
        """ln p(values, path), given the weights and the hyperparameters."""
        # Each row of the transition counts is Dirichlet-multinomial.
        shapes = self.prior_shapes
        totals = shapes.sum(1) + self.spare
        cell_terms = gammaln(shapes + self.counts) - gammaln(shapes)
        row_terms = gammaln(totals + self.counts.sum(1)) - gammaln(totals)
        log_path = cell_terms.sum() - row_terms.sum()
        return log_path + emission.log_marginals(self.sums, self.hyper).sum()


def _packed(matrix: np.ndarray, width: int) -> np.ndarray:
    """The rows, padded and flat. No vector crosses a cache line, which would halve the speed."""
    size = len(matrix) * width
    memory = np.zeros(size + WIDTH)
    first_aligned = -memory.ctypes.data // memory.itemsize % WIDTH
    flat = memory[first_aligned : first_aligned + size]
    flat.reshape(-1, width)[:, : matrix.shape[1]] = matrix
    return flat


class Filtered(NamedTuple):
    """The result of a forward pass."""

    log_probs: np.ndarray  # of each time step given those before it, without `log_constant`
    last_filter: np.ndarray  # the distribution of the last state


class FiniteModel(NamedTuple):
    """A hidden Markov model with known parameters."""

    transitions: np.ndarray  # (states + 1, states). The last row is for a sequence's first state.
    moments: Moments
    natural: np.ndarray  # (states, statistics): the same emissions, as natural parameters

    @classmethod
    def of(cls, tallies: Tallies, emission: Emission) -> Self:
        moments = emission.moments(tallies.sums, tallies.hyper)
        return cls(tallies.transitions, moments, emission.natural(moments))

    def _for_loops(self) -> PackedModel:
        num_states, num_statistics = self.natural.shape
        width = round_up(num_states, WIDTH)
        most_listed = max(num_states, num_statistics) + ROWS_AT_ONCE
        natural = _packed(self.natural.T, width)
        natural[num_states:width] = IMPOSSIBLE
        return PackedModel(
            transitions=_packed(self.transitions, width),
            transposed=_packed(self.transitions[:-1].T, width),
            natural=natural,
            num_states=num_states,
            width=width,
            indices=np.empty(most_listed, np.int64),
            coefficients=np.empty(most_listed),
            by_state=np.empty(width),
        )

    def filtered(self, time_steps: TimeSteps) -> Filtered:
        model = self._for_loops()
        log_probs = np.empty(len(time_steps.observed))
        last_filter = np.empty(model.width)
        filter_steps(time_steps, model, last_filter, 0, log_probs)
        return Filtered(log_probs, last_filter[: model.num_states])

    def log_likelihood(self, time_steps: TimeSteps) -> float:
        """With the path summed out, and without the emission's `log_constant`."""
        return self.filtered(time_steps).log_probs.sum()

    def add_posterior(self, time_steps: TimeSteps, labels: np.ndarray, out: np.ndarray) -> None:
        """Add each state's probability at each time step to the column of its label in ``out``."""
        model = self._for_loops()
        filters = np.empty(len(out) * model.width)
        filter_steps(time_steps, model, filters, model.width, np.empty(len(out)))
        add_smoothed(time_steps.starts, model, filters, labels.astype(np.int64), out)

    def draw_states(self, rng: np.random.Generator, num_steps: int) -> np.ndarray:
        path = np.empty(num_steps, int)
        walk(self.transitions.cumsum(1), rng.random(num_steps), path)
        return path
