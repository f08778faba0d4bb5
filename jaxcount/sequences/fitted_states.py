"""What follows from the draws of a hidden Markov model: its states, scores and forecasts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import entr

from jaxcount.partitions.summaries import by_size, central
from jaxcount.runtime.threads import ahead
from jaxcount.sequences.emissions import Emission, Moments
from jaxcount.sequences.finite_models import Filtered, FiniteModel, Tallies
from jaxcount.sequences.loops.hidden_paths import NEGLIGIBLE, TimeSteps

_STEPS_TO_COMPARE = 4096
_MOST_CELLS = 2**28


class PathSummary(NamedTuple):
    """One state for each row, from the paths of all draws. The most common state is 0."""

    states: np.ndarray
    uncertainty: np.ndarray  # for each row, the share of the draws against its state
    labels: list[np.ndarray]  # for each draw, the summary's number of each of its states


def _central_path(paths: list[np.ndarray], given_steps: np.ndarray) -> np.ndarray:
    """The path that is nearest to the others, on some evenly spaced time steps."""
    compared = given_steps[:: math.ceil(len(given_steps) / _STEPS_TO_COMPARE)]
    # Where draws differ much, the coarsest would be the most central. So the paths are ranked by
    # their entropy, and a quarter at each end stands aside.
    ranked = sorted(paths, key=lambda path: entr(np.bincount(path[compared])).sum())
    quarter = len(paths) // 4
    typical = ranked[quarter : len(paths) - quarter]
    return typical[central(np.array([path[compared] for path in typical]))]


def _majority_labels(labels: np.ndarray, num_labels: int, path: np.ndarray) -> np.ndarray:
    """For each state of a path, the label that most of its time steps have."""
    num_states = int(path.max()) + 1
    pairs = path * np.int64(num_labels) + labels
    overlaps = np.bincount(pairs, minlength=num_states * num_labels)
    return overlaps.reshape(num_states, num_labels).argmax(1)


def summarise_paths(paths: list[np.ndarray], row_steps: np.ndarray | slice) -> PathSummary:
    """Let the states of every draw vote for those of the most central one.

    ``row_steps`` picks the time step of each row that was given.
    """
    all_steps = np.arange(len(paths[0]))
    given_steps = np.sort(all_steps[row_steps])
    labels = _central_path(paths, given_steps)
    while True:
        num_labels = int(labels.max()) + 1
        state_labels = [_majority_labels(labels, num_labels, path) for path in paths]
        votes = np.zeros((len(all_steps), num_labels), np.min_scalar_type(len(paths)))
        for of_states, path in zip(state_labels, paths, strict=True):
            votes.reshape(-1)[all_steps * num_labels + of_states[path]] += 1
        labels = votes.argmax(1)
        wins_a_row = np.bincount(labels[given_steps], minlength=num_labels) > 0
        if wins_a_row.all():
            break
        # A label that wins no row is dropped, and the vote is held again.
        labels = votes[:, wins_a_row].argmax(1)

    numbers = by_size(labels[given_steps])
    return PathSummary(
        states=numbers[labels[row_steps]],
        uncertainty=1 - votes.max(1)[row_steps] / len(paths),
        labels=[numbers[of_states] for of_states in state_labels],
    )


@dataclass(frozen=True)
class States:
    """The kept draws.

    Attributes:
        labels: for each draw, the summary's number of each of its states.
        last_states: each draw's state at the last time step of training.
    """

    emission: Emission
    draws: list[Tallies]
    labels: list[np.ndarray]
    last_states: np.ndarray

    @cached_property
    def num_states(self) -> int:
        """The number of states in the summary."""
        return 1 + max(int(labels.max()) for labels in self.labels)

    def summary(self) -> FiniteModel:
        """One model, from the draws pooled under the summary's numbers."""

        def in_summary(draw: Tallies, labels: np.ndarray) -> Tallies:
            # Each row's mean transitions count by its visits. They already hold the prior, so the
            # weights and the stickiness become 0.
            visits = draw.counts.sum(1, keepdims=True).clip(NEGLIGIBLE)
            flows = draw._replace(counts=visits * draw.transitions, stickiness=0.0)
            relabelled = flows.relabelled(labels, self.num_states)
            return relabelled._replace(weights=np.zeros(self.num_states))

        draws = map(in_summary, self.draws, self.labels)
        pooled = jax.tree.map(lambda *parts: np.mean(parts, 0), *draws)
        return FiniteModel.of(pooled, self.emission)

    def _model(self, draw: Tallies, *, allow_new: bool = True) -> FiniteModel:
        return FiniteModel.of(draw.with_new_state() if allow_new else draw, self.emission)

    def log_probability(self, time_steps: TimeSteps) -> float:
        """The draws' probabilities of each time step, given those before it, are averaged."""

        def filter_under(draw: Tallies) -> Filtered:
            return self._model(draw).filtered(time_steps)

        log_sums = np.full(len(time_steps.observed), -np.inf)
        for filtered in ahead(filter_under, self.draws):
            np.logaddexp(log_sums, filtered.log_probs, out=log_sums)
        log_means = log_sums - np.log(len(self.draws))
        return log_means.sum() + self.emission.log_constant(time_steps)

    def probabilities(self, time_steps: TimeSteps, *, allow_new: bool) -> np.ndarray:
        """Time steps × states, given the whole of each sequence. Any new state comes last."""
        num_steps = len(time_steps.observed)
        most_states = max(map(len, self.labels))
        if num_steps * most_states > _MOST_CELLS:
            raise ValueError(
                f"X has {num_steps:,} steps, and the limit with {most_states} states is "
                f"{_MOST_CELLS // most_states:,}. Pass it in parts."
            )
        new_label = self.num_states
        result = np.zeros((num_steps, new_label + 1 if allow_new else new_label))
        for draw, labels in zip(self.draws, self.labels, strict=True):
            model = self._model(draw, allow_new=allow_new)
            model.add_posterior(time_steps, np.append(labels, new_label), result)
        result /= result.sum(1, keepdims=True)
        return result

    def futures(
        self, time_steps: TimeSteps | None, num_steps: int
    ) -> tuple[Moments, Iterator[np.ndarray]]:
        """The states of all draws as one mixture, and its weights at each later time step.

        Those steps follow ``time_steps`` or, without them, the end of training.
        """
        models = list(map(self._model, self.draws))
        if time_steps is None:
            pairs = zip(models, self.last_states, strict=True)
            filters = [np.eye(len(model.natural))[state] for model, state in pairs]
        else:
            filters = list(ahead(lambda model: model.filtered(time_steps).last_filter, models))

        def mixture_weights(by_draw: list[np.ndarray]) -> Iterator[np.ndarray]:
            for _ in range(num_steps):
                by_draw = [
                    probabilities @ model.transitions[:-1]
                    for probabilities, model in zip(by_draw, models, strict=True)
                ]
                yield np.concatenate(by_draw) / len(by_draw)

        all_moments = [model.moments for model in models]
        moments = jax.tree.map(lambda *parts: np.concatenate(parts), *all_moments)
        return moments, mixture_weights(filters)

    def sample(self, rng: np.random.Generator, num_steps: int) -> tuple[np.ndarray, np.ndarray]:
        """A new sequence and its states, under one draw."""
        index = rng.integers(len(self.draws))
        model = self._model(self.draws[index], allow_new=False)
        path = model.draw_states(rng, num_steps)
        return self.emission.emit(rng, model.moments, path), self.labels[index][path]
