"""Fitting the refinement to the training rows, each scored as if it had been left out.

The temperature and the weight of the centroids are fitted first, on a sample of the rows. The
weights of features and of slots follow, on all the rows. The constants were chosen by validation
within training sets.

Those weights are many and lightly penalised, which suits clean labels and overfits noisy ones. So
they are first fitted without some rows, which then say by how much to scale each part of the logit.

The loss is a sampled softmax, so that memory does not grow with the number of classes. Each row's
*candidates* are its own class and a few negative classes, which are drawn by priority sampling
(Duffield, Lund and Thorup, 2007). Dividing a negative class's odds by its probability of being
drawn keeps the softmax's denominator unbiased.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import log_softmax

from jaxcount.classification.centroids import Centroids
from jaxcount.classification.class_table import ClassTable
from jaxcount.classification.cpu_scoring import Evidence, map_evidence
from jaxcount.classification.lbfgs import minimise
from jaxcount.classification.leave_one_out import LeftOut
from jaxcount.classification.loops.refinement_sums import (
    NUM_CANDIDATES,
    TrainingEntries,
    fill_candidates,
    temperature_loss,
    weights_loss,
)
from jaxcount.classification.refinement import TRAITS, Refinement, Temperature, traits
from jaxcount.counts.entries import entries_of
from jaxcount.counts.padding import pad
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.threads import Progress, parallel_map
from jaxcount.runtime.vectors import WIDTH

BIAS_PENALTY = 0.5
# Negative classes that look hopeless before fitting may not be so after it.
_FLATTENING = 0.5
# The parts depend on the data alone, so that results do not depend on the number of cores.
_ENTRIES_PER_PART = 2**16
_MOST_PARTS = 4


def draw_candidates(
    logits: np.ndarray, labels: np.ndarray, num_candidates: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's own class and then its negative classes, and what to add to their logits.

    Both results are rows × candidates. At least ``num_candidates`` classes must have finite logits,
    and no other is drawn.
    """
    appeal = np.pad(_FLATTENING * logits, ((0, 0), (0, 1)), constant_values=-np.inf)
    priorities = appeal + rng.standard_exponential(appeal.shape)
    priorities[np.arange(len(labels)), labels] = np.inf
    ranked = np.argpartition(-priorities, (0, num_candidates), axis=1)
    threshold = np.take_along_axis(priorities, ranked[:, num_candidates, None], 1)
    corrections = np.maximum(
        threshold - np.take_along_axis(appeal, ranked[:, :num_candidates], 1), 0
    )
    corrections[:, 0] = 0
    return ranked[:, :num_candidates], corrections


@dataclass(frozen=True)
class SampledSoftmax:
    """The loss of the training rows over their candidate classes. Candidate 0 is the true one.

    Attributes:
        classes, offsets, closeness: rows × candidates: the class, the part of its logit that is
            not fitted, and the cosine between the row and its centroid.
    """

    entries: TrainingEntries
    classes: np.ndarray
    offsets: np.ndarray
    closeness: np.ndarray

    @classmethod
    def empty(
        cls, indptr: np.ndarray, weights: np.ndarray, features: np.ndarray, tf_idf: np.ndarray
    ) -> "SampledSoftmax":
        rows = (len(indptr) - 1, NUM_CANDIDATES)
        cells = (indptr[-1], NUM_CANDIDATES)
        by_candidate = np.zeros(cells, np.float32), np.zeros(cells, np.uint32)
        entries = TrainingEntries(
            indptr.astype(np.uint32), weights, features.astype(np.uint32), tf_idf, *by_candidate
        )
        return cls(entries, np.zeros(rows, int), np.full(rows, -np.inf), np.zeros(rows))

    @property
    def num_rows(self) -> int:
        return len(self.classes)

    def over_parts(self, function: Callable[[slice], Any]) -> list[Any]:
        """The function of each of a few runs of rows, which hold about as many entries."""
        indptr = self.entries.indptr
        size = min(1 << max(int(indptr[-1]) // _ENTRIES_PER_PART, 1).bit_length() - 1, _MOST_PARTS)
        cuts = np.searchsorted(indptr, np.linspace(0, indptr[-1], size + 1)).tolist()
        parts = [slice(*ends) for ends in pairwise(cuts)]
        return list((parallel_map if size > 1 else map)(function, parts))

    def loss(self, logits: np.ndarray, rows: np.ndarray) -> tuple[float, np.ndarray]:
        """The cross-entropy summed over these rows, and its gradient in their logits."""
        log_probs = log_softmax(logits + self.offsets[rows], axis=1)
        gradient = np.exp(log_probs)
        gradient[:, 0] -= 1
        weights = self.entries.row_weights[rows, None]
        return -(weights * log_probs[:, :1]).sum(), weights * gradient

    def by_class(self, values: np.ndarray, num_classes: int) -> np.ndarray:
        return np.bincount(self.classes.ravel(), values.ravel(), num_classes)


# L2 penalties, which are added to the summed cross-entropy.
_FEATURE_PENALTY = 0.3
_SLOT_PENALTY = 0.03
_TRUST_PENALTY = 30.0
_FOLDS = 5
_ENOUGH_HELD_ROWS = 1000
_WEIGHT_STEPS = 12
_TRUST_STEPS = 15


class LogitWeights(NamedTuple):
    """The logit is bias + Σ (``base`` + feature weight) · evidence + the linear term.

    The coefficients of that term are ``slots`` plus ``base`` times the weighted centroids.
    """

    base: float
    features: np.ndarray
    slots: np.ndarray
    biases: np.ndarray


def fit_weights(
    softmax: SampledSoftmax,
    is_first: np.ndarray,
    centroid_weight: float,
    start: LogitWeights,
    rng: np.random.Generator,
) -> LogitWeights:
    """``is_first`` marks each original's first row. Its other rows go into the same fold."""
    problem = _Problem(softmax, centroid_weight, start)
    size = int(is_first.sum())
    folds = (rng.permutation(size) % _FOLDS)[is_first.cumsum() - 1]
    parts = []
    x = first = np.concatenate(start[1:], dtype=np.float32)
    probes = range(min(_FOLDS, size, -(-_ENOUGH_HELD_ROWS * _FOLDS // size)))
    held = [np.flatnonzero(folds == fold) for fold in probes]
    for fold, rows in enumerate(held):
        x = problem.solve(first, folds != fold)
        parts.append(problem.parts(x, rows))
    trust = _fit_trust(softmax, np.hstack(parts), np.concatenate(held))
    features, slots, biases = problem.split(
        problem.solve(x, np.ones(len(folds), bool)).astype(float)
    )
    return LogitWeights(trust[0], trust[1] * features, trust[2] * slots, biases)


class _Problem:
    """The penalised loss of the linear weights.

    Convex in x, which holds the weights of features, those of slots, and the biases.
    """

    def __init__(
        self, softmax: SampledSoftmax, centroid_weight: float, start: LogitWeights
    ) -> None:
        self.softmax = softmax
        self.sizes = [len(part) for part in start[1:]]
        num_places, num_slots, num_classes = self.sizes
        self.centroid_terms = centroid_weight * softmax.closeness
        penalties = np.array([_FEATURE_PENALTY, _SLOT_PENALTY, BIAS_PENALTY], np.float32)
        self.penalties = np.repeat(penalties, self.sizes)
        entries = softmax.entries
        last_candidate = np.isfinite(softmax.offsets[0]).sum() - 1
        gaps = entries.values[:, 0] - entries.values[:, last_candidate]
        curvatures = (
            np.bincount(entries.features, gaps**2, num_places) / 40,
            np.zeros(num_slots),
            np.full(num_classes, softmax.num_rows / num_classes / 20),
        )
        self.scales = (2 * self.penalties + np.concatenate(curvatures, dtype=np.float32)) ** -0.5

    def split(self, x: np.ndarray) -> list[np.ndarray]:
        return np.split(x, np.cumsum(self.sizes[:2]))

    def parts(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """4 × rows × candidates: the logits' fixed terms, and what each kind of parameter adds."""
        features, slots, biases = self.split(x)
        terms = np.zeros((3, *self.centroid_terms.shape), np.float32)
        nothing = x[:0]
        pairs = (np.ones_like(features), 0 * slots), (features, 0 * slots), (0 * features, slots)
        for pair, logits in zip(pairs, terms, strict=True):
            weights_loss(self.softmax.entries, rows, *pair, logits, nothing, nothing)
        terms[0] += self.centroid_terms
        return np.array([*terms[:, rows], biases[self.softmax.classes[rows]]])

    def solve(self, start: np.ndarray, counted: np.ndarray) -> np.ndarray:
        softmax = self.softmax
        entries = self.softmax.entries
        fixed = (self.centroid_terms + softmax.offsets).astype(np.float32)

        def objective(shift: np.ndarray) -> tuple[float, np.ndarray]:
            x = start + shift
            features, slots, biases = self.split(x)
            # The loop takes the rest of each logit in `pull`, and leaves the gradient there.
            pull = fixed + biases[softmax.classes]
            weights = (1 + features, slots)

            def part(rows: slice) -> tuple[float, np.ndarray]:
                chosen = rows.start + np.flatnonzero(counted[rows])
                gradient = np.zeros_like(x)
                return weights_loss(
                    entries, chosen, *weights, pull, *self.split(gradient)[:2]
                ), gradient

            shrinkage = self.penalties * x
            loss = (shrinkage * x).sum(dtype=float)
            gradient = 2 * shrinkage
            for part_loss, part_gradient in softmax.over_parts(part):
                loss += part_loss
                gradient += part_gradient
            pull[~counted] = 0
            self.split(gradient)[2] += softmax.by_class(pull, len(biases))
            return loss, gradient

        # A slot that only held rows have would not exist if they were new.
        exists = np.zeros(self.sizes[1], bool)
        exists[entries.slots[np.repeat(counted, np.diff(entries.indptr)), 0]] = True
        scales = self.scales.copy()
        self.split(scales)[1][~exists] = 0
        return start + minimise(objective, scales, _WEIGHT_STEPS)


def _fit_trust(softmax: SampledSoftmax, parts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Fit three positive factors to held-out rows, each with a penalty that pulls it to 1.

    They scale the unweighted evidence with the centroid term, the feature weights, and the slot
    weights. The biases are not scaled.
    """

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        trust = np.exp(x, dtype=float)
        loss, pull = softmax.loss(np.einsum("p,prs->rs", trust, parts[:3]) + parts[3], rows)
        gradient = np.einsum("prs,rs->p", parts[:3], pull) + 2 * _TRUST_PENALTY * (trust - 1)
        return loss + _TRUST_PENALTY * ((trust - 1) ** 2).sum(), gradient * trust

    scales = np.array([1.0, 3, 3]) / np.sqrt(len(rows) + 2 * _TRUST_PENALTY)
    return np.exp(minimise(objective, scales, _TRUST_STEPS).astype(float))


_SAMPLED_ROWS = 4096
_STEPS = 30
_USUAL_POWERS = np.array([0, 0, -0.2, -0.3, 0.5, -0.5])
_USUAL_CENTROID_WEIGHT = 5.0
# L2 penalties, which are added to the summed cross-entropy.
_POWER_PENALTY = 3.0
_CENTROID_PENALTY = 0.5


class _Globals(NamedTuple):
    temperature: Temperature
    centroid_weight: float
    biases: np.ndarray


@dataclass(frozen=True)
class _Training:
    """The training rows, from which the losses are built.

    ``log_prior`` is −inf for a class of one row, which cannot be left out of it.
    """

    classes: ClassTable
    rows: sparse.csr_array
    left_out: LeftOut
    centroids: Centroids
    row_weights: np.ndarray
    log_prior: np.ndarray
    seed: int

    def softmax_of(
        self, chosen: np.ndarray, known: _Globals, *, progress: Progress | None = None
    ) -> tuple[SampledSoftmax, list[Any]]:
        """Draw the candidate classes of the chosen rows, and return their loss.

        The second result has each chunk's traits, or None for each if there are more than
        `_SAMPLED_ROWS` originals.
        """
        entries = entries_of(self.rows.indptr, chosen)
        rows = self.rows[chosen]
        left_out = self.left_out.take(chosen, entries)
        num_candidates = min(NUM_CANDIDATES, np.isfinite(self.log_prior).sum())
        result = SampledSoftmax.empty(
            rows.indptr, self.row_weights[chosen], rows.indices, self.centroids.values[entries]
        )

        def add_chunk(evidence: Evidence) -> np.ndarray | None:
            chunk = left_out.take(evidence.rows, evidence.entries)
            labels = chunk.labels
            row_indices = evidence.row_indices
            by_row, by_entry = traits(
                evidence, self.centroids.frequencies.take(evidence.places) - 1
            )
            temperatures = known.temperature.factor(by_entry)
            temperatures *= known.temperature.factor(by_row).take(row_indices)
            part = TrainingEntries(
                evidence.indptr, np.empty(0), *(x[evidence.entries] for x in result.entries[2:])
            )
            closeness = evidence.sum_slots(part.tf_idf, self.centroids.directions)
            own = self.centroids.own_closeness[chosen[evidence.rows]]
            closeness[np.arange(len(labels)), labels] = own
            chunk.share(closeness)
            logits = evidence.sum_values(temperatures) + known.centroid_weight * closeness
            rng = np.random.default_rng([self.seed, evidence.rows.start])
            candidates, corrections = draw_candidates(
                logits + known.biases + self.log_prior, labels, num_candidates, rng
            )
            taken = evidence.rows, slice(num_candidates)
            result.classes[taken], result.offsets[taken] = (
                candidates,
                corrections + self.log_prior[candidates],
            )
            result.closeness[taken] = np.take_along_axis(closeness, candidates, 1)
            candidates = result.classes[evidence.rows].astype(np.uint32)
            fill_candidates(
                evidence.features, evidence.slots, evidence.values, temperatures, candidates, part
            )
            if left_out.num_originals > _SAMPLED_ROWS:
                return None
            found = by_entry | {name: trait.take(row_indices) for name, trait in by_row.items()}
            return np.array([found[name] for name in TRAITS], np.float32)

        return result, map_evidence(add_chunk, self.classes, rows, left_out, progress)


def fit_refinement(
    classes: ClassTable,
    rows: sparse.csr_array,
    left_out: LeftOut,
    centroids: Centroids,
    row_weights: np.ndarray,
    seed: int,
    progress: Progress | None = None,
) -> Refinement:
    """Fit the refinement to the training rows, each left out of its class.

    ``rows`` are the merged training rows, with places for columns.
    """
    labels = left_out.labels
    class_sizes = np.bincount(labels)
    # Each original is one observation, however many copies it has.
    row_weights = row_weights / (row_weights.sum() / left_out.num_originals)
    log_prior = np.where(class_sizes > 1, np.log(np.bincount(labels, row_weights)), -np.inf)
    training = _Training(classes, rows, left_out, centroids, row_weights, log_prior, seed)
    usable = left_out.usable(rows)

    unbounded = np.full(len(TRAITS), np.inf)
    temperature = from_numpy(Temperature)(_USUAL_POWERS, -unbounded, unbounded)
    known = _Globals(temperature, _USUAL_CENTROID_WEIGHT, np.zeros(classes.num_classes))
    weights = LogitWeights(
        1.0, np.zeros(rows.shape[1]), np.zeros(classes.totals.size), known.biases
    )
    if len(usable) and np.count_nonzero(class_sizes > 1) > 1:
        rng = np.random.default_rng(seed)
        sample = np.sort(rng.permutation(usable)[:_SAMPLED_ROWS])
        softmax, found = training.softmax_of(left_out.rows_of(sample), known)
        known = _fit_globals(softmax, np.hstack(found), classes.num_classes)
        del softmax, found
        chosen = left_out.rows_of(usable)
        softmax, _ = training.softmax_of(chosen, known, progress=progress)
        start = weights._replace(biases=known.biases)
        weights = fit_weights(softmax, left_out.is_first[chosen], known.centroid_weight, start, rng)
    return Refinement(
        num_rows=left_out.num_originals,
        frequencies=centroids.frequencies,
        temperature=known.temperature,
        feature_weights=weights.base + weights.features,
        slot_weights=weights.slots + weights.base * known.centroid_weight * centroids.directions,
        biases=weights.biases,
    )


def _fit_globals(softmax: SampledSoftmax, found: np.ndarray, num_classes: int) -> _Globals:
    num_rows = softmax.num_rows
    sizes = np.diff(softmax.entries.indptr).astype(float)
    # The temperature's prior is for a row of the usual length.
    centres = (np.array(TRAITS) == "row_size") * np.log(sizes).mean()
    centred = found - centres[:, None].astype(np.float32)
    by_entry = pad(centred, WIDTH).T.copy()
    weights = np.empty(len(by_entry), np.float32)
    penalties = np.repeat(
        [_POWER_PENALTY, _CENTROID_PENALTY, BIAS_PENALTY], [len(TRAITS), 1, num_classes]
    )

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        powers, log_weight, biases = np.split(x, [len(TRAITS), len(TRAITS) + 1])
        linear = _USUAL_CENTROID_WEIGHT * np.exp(log_weight) * softmax.closeness
        pull = linear + biases[softmax.classes] + softmax.offsets

        def part(rows: slice) -> np.ndarray:
            entries = slice(*softmax.entries.indptr[[rows.start, rows.stop]])
            gradient = np.empty(WIDTH)
            np.exp(np.einsum("t,te->e", powers, centred[:, entries]), out=weights[entries])
            chosen = np.arange(rows.start, rows.stop)
            loss = temperature_loss(softmax.entries, by_entry, weights, chosen, pull, gradient)
            return np.append(loss, gradient[: len(powers)])

        loss, *by_power = np.sum(list(softmax.over_parts(part)), 0)
        gradients = by_power, [(pull * linear).sum()], softmax.by_class(pull, num_classes)
        return loss + (penalties * x * x).sum(), np.concatenate(gradients) + 2 * penalties * x

    curvatures = np.repeat([num_rows, num_rows / num_classes / 4], [len(TRAITS) + 1, num_classes])
    x = minimise(objective, (2 * penalties + curvatures) ** -0.5, _STEPS).astype(float)
    powers = _USUAL_POWERS + x[: len(TRAITS)]
    powers[0] -= x[: len(TRAITS)] @ centres
    temperature = Temperature(powers, found.min(1).astype(float), found.max(1).astype(float))
    return _Globals(temperature, _USUAL_CENTROID_WEIGHT * np.exp(x[len(TRAITS)]), x[-num_classes:])
