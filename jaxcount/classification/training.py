"""Fitting the refinement to the training rows, each scored as if it had been left out.

First the temperature and the weight of the centroids, on a sample of the rows. Then the weights of
features and slots, on all of them. The constants were chosen by validation within training sets.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxcount.classification.centroids import Centroids
from jaxcount.classification.class_table import ClassTable
from jaxcount.classification.contests import BIAS_PENALTY, Contests, draw_rivals
from jaxcount.classification.descent import minimise
from jaxcount.classification.evidence import Evidence, map_evidence
from jaxcount.classification.leave_one_out import LeftOut
from jaxcount.classification.refinement import TRAITS, Refinement, Temperature, traits
from jaxcount.classification.weights import Weights, fit_weights
from jaxcount.counts.entries import entries_of
from jaxcount.counts.padding import pad
from jaxcount.loops.refinement import NUM_SEATS, Entries, fill_seats, temperature_loss
from jaxcount.loops.vectors import WIDTH
from jaxcount.numerics.threads import Progress

_SAMPLED_ROWS = 4096
_STEPS = 30
_USUAL_POWERS = np.array([0, 0, -0.2, -0.3, 0.5, -0.5])
_USUAL_CENTROID_WEIGHT = 5.0
# Each multiplies a sum of squares, beside the summed cross-entropy.
_POWER_PENALTY, _CENTROID_PENALTY = 3.0, 0.5


class _Globals(NamedTuple):
    temperature: Temperature
    centroid_weight: float
    biases: np.ndarray


@dataclass(frozen=True)
class _Training:
    """``log_prior`` is −inf for a class of one row, which cannot be left out of it."""

    classes: ClassTable
    rows: sparse.csr_array
    left_out: LeftOut
    centroids: Centroids
    row_weights: np.ndarray
    log_prior: np.ndarray
    seed: int

    def contests(
        self, chosen: np.ndarray, known: _Globals, *, progress: Progress | None = None
    ) -> tuple[Contests, list[Any]]:
        """Those of the chosen rows, at the known temperature, and a sample's traits."""
        entries = entries_of(self.rows.indptr, chosen)
        rows, left_out = self.rows[chosen], self.left_out.take(chosen, entries)
        num_seats = min(NUM_SEATS, np.isfinite(self.log_prior).sum())
        result = Contests.empty(
            rows.indptr, self.row_weights[chosen], rows.indices, self.centroids.values[entries]
        )

        def seat(evidence: Evidence) -> np.ndarray | None:
            labels, owners = left_out.labels[evidence.rows], evidence.owners
            by_row, by_entry = traits(
                evidence, self.centroids.frequencies.take(evidence.places) - 1
            )
            temperatures = known.temperature.factor(by_entry)
            temperatures *= known.temperature.factor(by_row).take(owners)
            part = Entries(
                evidence.edges, np.empty(0), *(x[evidence.entries] for x in result.entries[2:])
            )
            closeness = evidence.sum_slots(part.tf_idf, self.centroids.directions)
            own = self.centroids.own_closeness[chosen[evidence.rows]]
            closeness[np.arange(len(labels)), labels] = own
            logits = evidence.sum_values(temperatures) + known.centroid_weight * closeness
            rng = np.random.default_rng([self.seed, evidence.rows.start])
            seats, corrections = draw_rivals(
                logits + known.biases + self.log_prior, labels, num_seats, rng
            )
            taken = evidence.rows, slice(num_seats)
            result.classes[taken], result.offsets[taken] = (
                seats,
                corrections + self.log_prior[seats],
            )
            result.closeness[taken] = np.take_along_axis(closeness, seats, 1)
            seats = result.classes[evidence.rows].astype(np.uint32)
            fill_seats(
                evidence.features, evidence.slots, evidence.values, temperatures, seats, part
            )
            if len(chosen) > _SAMPLED_ROWS:
                return None
            found = by_entry | {name: trait.take(owners) for name, trait in by_row.items()}
            return np.array([found[name] for name in TRAITS], np.float32)

        return result, map_evidence(seat, self.classes, rows, left_out, progress)


def fit_refinement(
    classes: ClassTable,
    rows: sparse.csr_array,
    left_out: LeftOut,
    centroids: Centroids,
    row_weights: np.ndarray,
    seed: int,
    progress: Progress | None = None,
) -> Refinement:
    """``rows`` are the training rows, with places for columns."""
    labels, sizes = left_out.labels, np.diff(rows.indptr)
    class_sizes, row_weights = np.bincount(labels), row_weights / row_weights.mean()
    log_prior = np.where(class_sizes > 1, np.log(np.bincount(labels, row_weights)), -np.inf)
    training = _Training(classes, rows, left_out, centroids, row_weights, log_prior, seed)
    usable = np.flatnonzero((class_sizes[labels] > 1) & (sizes > 0))

    unbounded = np.full(len(TRAITS), np.inf)
    temperature = Temperature(_USUAL_POWERS, -unbounded, unbounded)
    known = _Globals(temperature, _USUAL_CENTROID_WEIGHT, np.zeros(classes.num_classes))
    weights = Weights(1.0, np.zeros(rows.shape[1]), np.zeros(classes.totals.size), known.biases)
    if len(usable) and np.count_nonzero(class_sizes > 1) > 1:
        rng = np.random.default_rng(seed)
        contests, found = training.contests(np.sort(rng.permutation(usable)[:_SAMPLED_ROWS]), known)
        known = _fit_globals(contests, np.hstack(found), classes.num_classes)
        del contests, found
        contests, _ = training.contests(usable, known, progress=progress)
        start = weights._replace(biases=known.biases)
        weights = fit_weights(contests, known.centroid_weight, start, rng)
    return Refinement(
        num_rows=rows.shape[0],
        frequencies=centroids.frequencies,
        temperature=known.temperature,
        feature_weights=weights.base + weights.features,
        slot_weights=weights.slots + weights.base * known.centroid_weight * centroids.directions,
        biases=weights.biases,
    )


def _fit_globals(contests: Contests, found: np.ndarray, num_classes: int) -> _Globals:
    num_rows, sizes = contests.num_rows, np.diff(contests.entries.edges).astype(float)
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
        linear = _USUAL_CENTROID_WEIGHT * np.exp(log_weight) * contests.closeness
        pull = linear + biases[contests.classes] + contests.offsets

        def part(rows: slice) -> np.ndarray:
            entries, gradient = (
                slice(*contests.entries.edges[[rows.start, rows.stop]]),
                np.empty(WIDTH),
            )
            np.exp(np.einsum("t,te->e", powers, centred[:, entries]), out=weights[entries])
            chosen = np.arange(rows.start, rows.stop)
            loss = temperature_loss(contests.entries, by_entry, weights, chosen, pull, gradient)
            return np.append(loss, gradient[: len(powers)])

        loss, *by_power = np.sum(list(contests.over_parts(part)), 0)
        gradients = by_power, [(pull * linear).sum()], contests.by_class(pull, num_classes)
        return loss + (penalties * x * x).sum(), np.concatenate(gradients) + 2 * penalties * x

    curvatures = np.repeat([num_rows, num_rows / num_classes / 4], [len(TRAITS) + 1, num_classes])
    x = minimise(objective, (2 * penalties + curvatures) ** -0.5, _STEPS).astype(float)
    powers = _USUAL_POWERS + x[: len(TRAITS)]
    powers[0] -= x[: len(TRAITS)] @ centres
    temperature = Temperature(powers, found.min(1).astype(float), found.max(1).astype(float))
    return _Globals(temperature, _USUAL_CENTROID_WEIGHT * np.exp(x[len(TRAITS)]), x[-num_classes:])
