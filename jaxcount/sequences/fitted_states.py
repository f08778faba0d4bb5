"""What follows from the draws of a hidden Markov model: its states, scores and forecasts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from scipy.special import entr

from jaxcount.partitions.summaries import by_size, central
from jaxcount.runtime.threads import ahead
from jaxcount.sequences.emissions import Emission, Moments
from jaxcount.sequences.finite_models import FiniteModel, Tallies
from jaxcount.sequences.loops.hidden_paths import NEGLIGIBLE, Steps

_STEPS_TO_COMPARE = 4096
_MOST_CELLS = 2**28


def _vote(labels: np.ndarray, size: int, path: np.ndarray) -> np.ndarray:
    """For each state of a path, the label that most of its steps have."""
    overlaps = np.bincount(path * np.int64(size) + labels, minlength=(int(path.max()) + 1) * size)
    return overlaps.reshape(-1, size).argmax(1)


def summarise_paths(
    paths: list[np.ndarray], rows: np.ndarray | slice
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Each row's state, the share of draws against it, and the label of each draw's states.

    ``rows`` picks the steps that were given. The states of every draw vote for those of the most
    central one. A state that wins no row is dropped, and the vote is held again. The most common
    state comes first.
    """
    steps = np.arange(len(paths[0]))
    given = np.sort(steps[rows])
    compared = given[:: -(-len(given) // _STEPS_TO_COMPARE)]
    # Where draws differ much, the coarsest would be the most central, so the extremes stand aside.
    ranked = sorted(paths, key=lambda path: entr(np.bincount(path[compared])).sum())
    typical = ranked[len(paths) // 4 : len(paths) - len(paths) // 4]
    labels = typical[central(np.array([path[compared] for path in typical]))]
    while True:
        size = int(labels.max()) + 1
        mappings = [_vote(labels, size, path) for path in paths]
        votes = np.zeros((len(steps), size), np.min_scalar_type(len(paths)))
        for mapping, path in zip(mappings, paths, strict=True):
            votes.reshape(-1)[steps * size + mapping[path]] += 1
        labels = votes.argmax(1)
        winners = np.bincount(labels[given], minlength=size) > 0
        if winners.all():
            order = by_size(labels[given])
            against = 1 - votes.max(1)[rows] / len(paths)
            return order[labels[rows]], against, [order[x] for x in mappings]
        labels = votes[:, winners].argmax(1)


@dataclass(frozen=True)
class States:
    """The kept draws.

    Attributes:
        labels: for each draw, the summary's number of each of its states.
        lasts: each draw's state at the last step of training.
    """

    emission: Emission
    draws: list[Tallies]
    labels: list[np.ndarray]
    lasts: np.ndarray

    @cached_property
    def size(self) -> int:
        return 1 + max(int(labels.max()) for labels in self.labels)

    def summary(self) -> FiniteModel:
        """The draws pooled under the summary's numbers. Each row counts by its steps."""

        def part(draw: Tallies, labels: np.ndarray) -> Tallies:
            visits = draw.counts.sum(1, keepdims=True).clip(NEGLIGIBLE)
            flows = draw._replace(counts=visits * draw.transitions, stickiness=0.0)
            return flows.relabelled(labels, self.size)._replace(weights=np.zeros(self.size))

        pooled = jax.tree.map(lambda *x: np.mean(x, 0), *map(part, self.draws, self.labels))
        return FiniteModel.of(pooled, self.emission)

    def _model(self, draw: Tallies, *, allow_new: bool = True) -> FiniteModel:
        return FiniteModel.of(draw.with_new_state() if allow_new else draw, self.emission)

    def log_probability(self, steps: Steps) -> float:
        """The draws' probabilities of each step, given those before it, are averaged."""
        total = np.full(len(steps.observed), -np.inf)
        for values, _ in ahead(lambda draw: self._model(draw).filtered(steps), self.draws):
            np.logaddexp(total, values, total)
        return (total - np.log(len(self.draws))).sum() + self.emission.log_constant(steps)

    def probabilities(self, steps: Steps, *, allow_new: bool) -> np.ndarray:
        """Steps × states, given the whole of each sequence."""
        size = self.size
        num_steps = len(steps.observed)
        most = max(map(len, self.labels))
        if num_steps * most > _MOST_CELLS:
            raise ValueError(
                f"X has {num_steps:,} steps, and the limit with {most} states is "
                f"{_MOST_CELLS // most:,}. Pass it in parts."
            )
        out = np.zeros((num_steps, size + allow_new))
        for draw, labels in zip(self.draws, self.labels, strict=True):
            model = self._model(draw, allow_new=allow_new)
            model.add_posterior(steps, np.append(labels, size), out)
        out /= out.sum(1, keepdims=True)
        return out

    def futures(self, steps: Steps | None, num_steps: int) -> tuple[Moments, Iterator[np.ndarray]]:
        """The states of all draws, and their probabilities at each step after the given ones.

        Without steps, that is after the end of training.
        """
        models = list(map(self._model, self.draws))
        if steps is None:
            now = [np.eye(len(x.natural))[last] for x, last in zip(models, self.lasts, strict=True)]
        else:
            now = list(ahead(lambda model: model.filtered(steps)[1], models))

        def later(now: list[np.ndarray]) -> Iterator[np.ndarray]:
            for _ in range(num_steps):
                now = [x @ model.transitions[:-1] for x, model in zip(now, models, strict=True)]
                yield np.concatenate(now) / len(now)

        return jax.tree.map(lambda *x: np.concatenate(x), *(x.moments for x in models)), later(now)

    def sample(self, rng: np.random.Generator, num_steps: int) -> tuple[np.ndarray, np.ndarray]:
        """A new sequence and its states, under one draw."""
        index = rng.integers(len(self.draws))
        model = self._model(self.draws[index], allow_new=False)
        path = model.draw_states(rng, num_steps)
        return self.emission.emit(rng, model.moments, path), self.labels[index][path]
