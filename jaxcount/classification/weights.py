"""The weights of features and slots, and how far to trust them.

They are many and lightly penalised, which suits clean labels and overfits noisy ones. So they are
first fitted without some rows, and those rows say by how much to scale each part of the logit.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.classification.contests import BIAS_PENALTY, Contests
from jaxcount.classification.descent import minimise
from jaxcount.loops.refinement import weights_loss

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
    contests: Contests, centroid_weight: float, start: Weights, rng: np.random.Generator
) -> Weights:
    problem, num_rows = _Problem(contests, centroid_weight, start), contests.num_rows
    folds, parts = rng.permutation(num_rows) % _FOLDS, []
    x = first = np.concatenate(start[1:], dtype=np.float32)
    probes = range(min(_FOLDS, num_rows, -(-_ENOUGH_HELD_ROWS * _FOLDS // num_rows)))
    held = [np.flatnonzero(folds == fold) for fold in probes]
    for fold, rows in enumerate(held):
        x = problem.solve(first, folds != fold)
        parts.append(problem.parts(x, rows))
    trust = _fit_trust(contests, np.hstack(parts), np.concatenate(held))
    features, slots, biases = problem.split(problem.solve(x, np.ones(num_rows, bool)).astype(float))
    return Weights(trust[0], trust[1] * features, trust[2] * slots, biases)


class _Problem:
    """Convex in x, which holds the weights of features, those of slots, and the biases."""

    def __init__(self, contests: Contests, centroid_weight: float, start: Weights) -> None:
        self.contests, self.sizes = contests, [len(part) for part in start[1:]]
        num_places, num_slots, num_classes = self.sizes
        self.centroid_terms = centroid_weight * contests.closeness
        penalties = np.array([_FEATURE_PENALTY, _SLOT_PENALTY, BIAS_PENALTY], np.float32)
        self.penalties = np.repeat(penalties, self.sizes)
        entries, last_seat = contests.entries, np.isfinite(contests.offsets[0]).sum() - 1
        gaps = entries.values[:, 0] - entries.values[:, last_seat]
        curvatures = (
            np.bincount(entries.features, gaps**2, num_places) / 40,
            np.zeros(num_slots),
            np.full(num_classes, contests.num_rows / num_classes / 20),
        )
        self.scales = (2 * self.penalties + np.concatenate(curvatures, dtype=np.float32)) ** -0.5

    def split(self, x: np.ndarray) -> list[np.ndarray]:
        return np.split(x, np.cumsum(self.sizes[:2]))

    def parts(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """4 × rows × seats: the logits' fixed terms, and what each kind of parameter adds."""
        features, slots, biases = self.split(x)
        terms, nothing = np.zeros((3, *self.centroid_terms.shape), np.float32), x[:0]
        pairs = (np.ones_like(features), 0 * slots), (features, 0 * slots), (0 * features, slots)
        for pair, logits in zip(pairs, terms, strict=True):
            weights_loss(self.contests.entries, rows, *pair, logits, nothing, nothing)
        terms[0] += self.centroid_terms
        return np.array([*terms[:, rows], biases[self.contests.classes[rows]]])

    def solve(self, start: np.ndarray, counted: np.ndarray) -> np.ndarray:
        contests, entries = self.contests, self.contests.entries
        fixed = (self.centroid_terms + contests.offsets).astype(np.float32)

        def objective(shift: np.ndarray) -> tuple[float, np.ndarray]:
            x = start + shift
            features, slots, biases = self.split(x)
            pull, weights = fixed + biases[contests.classes], (1 + features, slots)

            def part(rows: slice) -> tuple[float, np.ndarray]:
                chosen, gradient = rows.start + np.flatnonzero(counted[rows]), np.zeros_like(x)
                return weights_loss(
                    entries, chosen, *weights, pull, *self.split(gradient)[:2]
                ), gradient

            shrinkage = self.penalties * x
            loss, gradient = (shrinkage * x).sum(dtype=float), 2 * shrinkage
            for part_loss, part_gradient in contests.over_parts(part):
                loss += part_loss
                gradient += part_gradient
            pull[~counted] = 0
            self.split(gradient)[2] += contests.by_class(pull, len(biases))
            return loss, gradient

        # A slot that only held rows have would not exist if they were new.
        exists = np.zeros(self.sizes[1], bool)
        exists[entries.slots[np.repeat(counted, np.diff(entries.edges)), 0]] = True
        scales = self.scales.copy()
        self.split(scales)[1][~exists] = 0
        return start + minimise(objective, scales, _STEPS)


def _fit_trust(contests: Contests, parts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A positive factor for each part of these rows' logits, but for the biases."""

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        trust = np.exp(x, dtype=float)
        loss, pull = contests.loss(np.einsum("p,prs->rs", trust, parts[:3]) + parts[3], rows)
        gradient = np.einsum("prs,rs->p", parts[:3], pull) + 2 * _TRUST_PENALTY * (trust - 1)
        return loss + _TRUST_PENALTY * ((trust - 1) ** 2).sum(), gradient * trust

    scales = np.array([1.0, 3, 3]) / np.sqrt(len(rows) + 2 * _TRUST_PENALTY)
    return np.exp(minimise(objective, scales, _TRUST_STEPS).astype(float))
