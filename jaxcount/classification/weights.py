"""The weights of features and slots, and how far to trust them.

They are many and lightly penalised, which suits clean labels and overfits noisy ones. So they are
first fitted without some rows, and those rows say by how much to scale each part of the logit.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.classification.contests import BIAS_PENALTY, Contests
from jaxcount.classification.descent import minimise

# Each multiplies a sum of squares, beside the summed cross-entropy.
_FEATURE_PENALTY, _SLOT_PENALTY, _TRUST_PENALTY = 0.3, 0.03, 30.0
_FOLDS, _ENOUGH_HELD_ROWS = 5, 1000
_STEPS, _TRUST_STEPS = 12, 15


class Weights(NamedTuple):
    """The logit is bias + Σ (``base`` + feature weight) · evidence + the linear term.

    The coefficients of that term are ``slots`` plus ``base`` times the weighted centroids.
    """

    base: float
    features: np.ndarray
    slots: np.ndarray
    biases: np.ndarray


def fit_weights(
    contests: Contests,
    places: np.ndarray,
    values: np.ndarray,
    centroid_weight: float,
    start: Weights,
    rng: np.random.Generator,
) -> Weights:
    """``places`` and ``values`` are each entry's feature and tf-idf."""
    problem = _Problem(contests, places, values, centroid_weight, start)
    num_rows = contests.num_rows
    folds = rng.permutation(num_rows) % _FOLDS
    parts, probed = np.zeros((3, *contests.classes.shape)), np.zeros(num_rows, bool)
    x = first = np.concatenate(start[1:], dtype=np.float32)
    for fold in range(min(_FOLDS, num_rows, -(-_ENOUGH_HELD_ROWS * _FOLDS // num_rows))):
        held = folds == fold
        x, probed = problem.solve(first, ~held), probed | held
        parts[..., held] = problem.parts(x)[..., held]
    trust = _fit_trust(contests, np.stack([problem.fixed, *parts[:2]]), parts[2], probed)
    features, slots, biases = problem.split(problem.solve(x, np.ones(num_rows, bool)).astype(float))
    return Weights(trust[0], trust[1] * features, trust[2] * slots, biases)


class _Problem:
    """Convex in x, which holds the weights of features, those of slots, and the biases."""

    def __init__(
        self,
        contests: Contests,
        places: np.ndarray,
        values: np.ndarray,
        centroid_weight: float,
        start: Weights,
    ) -> None:
        self.contests, self.sizes = contests, [len(part) for part in start[1:]]
        num_places, num_slots, num_classes = self.sizes
        self.by_feature = contests.design(contests.values, places, num_places)
        self.by_slot = contests.design(values, contests.slots, num_slots)
        self.fixed = self.by_feature.forward(np.ones(num_places))
        self.fixed = self.fixed + centroid_weight * contests.closeness
        penalties = np.array([_FEATURE_PENALTY, _SLOT_PENALTY, BIAS_PENALTY], np.float32)
        self.penalties = np.repeat(penalties, self.sizes)
        gaps = contests.values[0] - contests.values[-1]
        curvatures = (
            np.bincount(places, gaps**2, num_places) / 40,
            np.zeros(num_slots),
            np.full(num_classes, contests.num_rows / num_classes / 20),
        )
        self.scales = (2 * self.penalties + np.concatenate(curvatures, dtype=np.float32)) ** -0.5

    def split(self, x: np.ndarray) -> list[np.ndarray]:
        return np.split(x, np.cumsum(self.sizes[:2]))

    def parts(self, x: np.ndarray) -> np.ndarray:
        """3 × seats × rows: what each kind of parameter adds to the logits."""
        features, slots, biases = self.split(x)
        linear = self.by_feature.forward(features), self.by_slot.forward(slots)
        return np.stack([*linear, biases[self.contests.classes]])

    def solve(self, start: np.ndarray, counted: np.ndarray) -> np.ndarray:
        def objective(shift: np.ndarray) -> tuple[float, np.ndarray]:
            x = start + shift
            loss, pull = self.contests.loss(self.fixed + self.parts(x).sum(0), counted)
            gradients = (
                self.by_feature.backward(pull),
                self.by_slot.backward(pull),
                self.contests.by_class(pull, self.sizes[2]),
            )
            shrinkage = self.penalties * x
            gradient = np.concatenate(gradients, dtype=np.float32)
            gradient += 2 * shrinkage
            return loss + (shrinkage * x).sum(dtype=float), gradient

        # A slot that only held rows have would not exist if they were new.
        exists = np.zeros(self.sizes[1], bool)
        exists[self.contests.slots[0][np.repeat(counted, np.diff(self.contests.edges))]] = True
        scales = self.scales.copy()
        self.split(scales)[1][~exists] = 0
        return start + minimise(objective, scales, _STEPS)


def _fit_trust(
    contests: Contests, parts: np.ndarray, biases: np.ndarray, counted: np.ndarray
) -> np.ndarray:
    """A positive factor for each part of the logits."""

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        trust = np.exp(x)
        loss, pull = contests.loss(np.einsum("p,psr->sr", trust, parts) + biases, counted)
        gradient = np.einsum("psr,sr->p", parts, pull) + 2 * _TRUST_PENALTY * (trust - 1)
        return loss + _TRUST_PENALTY * ((trust - 1) ** 2).sum(), gradient * trust

    scales = np.array([1.0, 3, 3]) / np.sqrt(counted.sum() + 2 * _TRUST_PENALTY)
    return np.exp(minimise(objective, scales, _TRUST_STEPS).astype(float))
