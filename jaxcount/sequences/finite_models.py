"""The finite hidden Markov model that one draw stands for: the posterior means given its path."""

from typing import Any, NamedTuple, Self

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
    Steps,
    Tables,
    add_smoothed,
    filter_steps,
    walk,
)


class Tallies(NamedTuple):
    """A draw, for the states in use.

    Attributes:
        counts: the transitions from each state and, in the last row, the sequences' first states.
        sums: each state's statistics.
        weights: each state's r.
        spare: the total weight of the atoms that are not in use.
    """

    counts: np.ndarray
    sums: np.ndarray
    weights: np.ndarray
    spare: float
    stickiness: float
    hyper: np.ndarray

    def relabelled(self, labels: np.ndarray, size: int) -> Self:
        """Add up the states that have the same label."""
        members = sparse.eye_array(size, format="csr")[labels].T
        between = self.counts[:-1] @ members.T
        first = self.counts[-1:] @ members.T
        return self._replace(
            counts=np.vstack([members @ between, first]),
            sums=members @ self.sums,
            weights=members @ self.weights,
        )

    def with_new_state(self) -> Self:
        """One more state, with no steps, which stands for all the atoms that are not in use."""
        size = len(self.weights)
        widened = self.relabelled(np.arange(size), size + 1)
        return widened._replace(weights=np.append(self.weights, self.spare), spare=0.0)

    @property
    def prior_shapes(self) -> np.ndarray:
        return self.weights + self.stickiness * np.eye(*self.counts.shape)

    @property
    def transitions(self) -> np.ndarray:
        """Their posterior means."""
        shapes = self.prior_shapes + self.counts
        return (shapes / shapes.sum(1, keepdims=True)).clip(NEGLIGIBLE)

    def log_joint(self, emission: Emission) -> float:
        """ln p(values, path), given the weights and the hyperparameters."""
        shapes = self.prior_shapes
        totals = shapes.sum(1) + self.spare
        cells = gammaln(shapes + self.counts) - gammaln(shapes)
        rows = gammaln(totals + self.counts.sum(1)) - gammaln(totals)
        return cells.sum() - rows.sum() + emission.log_marginals(self.sums, self.hyper).sum()


def _in_lines(table: np.ndarray, width: int) -> np.ndarray:
    """The rows, padded and flat. No vector crosses a cache line, which would halve the speed."""
    size = len(table) * width
    room = np.zeros(size + WIDTH)
    flat = room[-room.ctypes.data // room.itemsize % WIDTH :][:size]
    flat.reshape(-1, width)[:, : table.shape[1]] = table
    return flat


class FiniteModel(NamedTuple):
    """``transitions`` has a last row for a sequence's first state."""

    transitions: np.ndarray
    moments: Moments
    natural: np.ndarray

    @classmethod
    def of(cls, tallies: Tallies, emission: Emission) -> Self:
        moments = emission.moments(tallies.sums, tallies.hyper)
        return cls(tallies.transitions, moments, emission.natural(moments))

    def _tables(self) -> Tables:
        size, num_statistics = self.natural.shape
        width = round_up(size, WIDTH)
        listed = max(size, num_statistics) + ROWS_AT_ONCE
        parts: Any = self.transitions, self.transitions[:-1].T, self.natural.T
        transitions, transposed, natural = (_in_lines(x, width) for x in parts)
        natural[size:width] = IMPOSSIBLE
        scratch = np.empty(listed, np.int64), np.empty(listed), np.empty(width)
        return Tables(transitions, transposed, natural, size, width, *scratch)

    def filtered(self, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
        """Each step's log probability given those before it, and the filter of the last."""
        tables = self._tables()
        values = np.empty(len(steps.observed))
        last = np.empty(tables.width)
        filter_steps(steps, tables, last, 0, values)
        return values, last[: tables.size]

    def add_posterior(self, steps: Steps, labels: np.ndarray, out: np.ndarray) -> None:
        """Add each state's probability at each step to the column of its label."""
        tables = self._tables()
        filtered = np.empty(len(out) * tables.width)
        filter_steps(steps, tables, filtered, tables.width, np.empty(len(out)))
        add_smoothed(steps.starts, tables, filtered, labels.astype(np.int64), out)

    def draw_states(self, rng: np.random.Generator, num_steps: int) -> np.ndarray:
        walk(self.transitions.cumsum(1), rng.random(num_steps), path := np.empty(num_steps, int))
        return path
