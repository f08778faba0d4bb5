"""The refined logit: a bias, weighted evidence, and a linear term in the row's tf-idf."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxcount.classification.evidence import Evidence

NUM_TRAITS = 6


def traits(evidence: Evidence, frequencies: np.ndarray) -> np.ndarray:
    """Traits × entries: the logarithms whose powers make an entry's temperature.

    They are e, the row's number of non-zeros, the count, the number of training rows that have the
    feature, the spread of the entry's evidence, and the root mean square of the row's spreads.
    """
    owners, sizes = evidence.owners, np.diff(evidence.edges).clip(1)
    squares = np.bincount(owners, evidence.spreads**2, len(sizes)) / sizes
    return np.stack(
        [
            np.ones(len(owners)),
            np.log(sizes)[owners],
            np.log(evidence.counts),
            np.log((frequencies + 1) / 3) / 2,
            np.log(evidence.spreads + 0.1),
            np.log(squares + 0.01)[owners] / 2,
        ]
    )


def tf_idf(
    owners: np.ndarray, counts: np.ndarray, frequencies: np.ndarray, num_rows: int
) -> np.ndarray:
    """Sublinear, with rows of length 1. Unseen features count towards that length."""
    values = (1 + np.log(counts)) * (1 + np.log((1 + num_rows) / (1 + frequencies)))
    return values / np.sqrt(np.bincount(owners, values**2))[owners]


class Temperature(NamedTuple):
    """Traits are kept within the range that training saw, so that no power is extrapolated."""

    powers: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray

    def __call__(self, traits: np.ndarray) -> np.ndarray:
        bounded = traits.clip(self.lowest[:, None], self.highest[:, None])
        return np.exp(np.einsum("t,te->e", self.powers, bounded) - traits[1] / 2)


@dataclass(frozen=True)
class Refinement:
    """What was fitted to the leave-one-out evidence.

    Attributes:
        frequencies: for each place, how many of the ``num_rows`` training rows have it.
        feature_weights: for each place, the factor on its evidence.
        slot_weights: the coefficients of the linear term.
        biases: for each class.
    """

    num_rows: int
    frequencies: np.ndarray
    temperature: Temperature
    feature_weights: np.ndarray
    slot_weights: np.ndarray
    biases: np.ndarray

    def logits(self, evidence: Evidence) -> np.ndarray:
        """Rows × classes, without the class prior. An empty row gets zeros."""
        weights, values, linear = self._parts(evidence)
        sums = evidence.sum_rows(weights, evidence.values) + evidence.sum_rows(values, linear)
        sums = sums[:, : len(self.biases)]
        sums -= sums.mean(1, keepdims=True)
        return sums + np.outer(np.diff(evidence.edges) > 0, self.biases)

    def contributions(self, evidence: Evidence) -> np.ndarray:
        """Entries × classes, which add up to the logits less the biases."""
        weights, values, linear = self._parts(evidence)
        terms = weights[:, None] * evidence.values + values[:, None] * linear
        terms = terms[:, : len(self.biases)]
        return terms - terms.mean(1, keepdims=True)

    def _parts(self, evidence: Evidence) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        frequencies = self.frequencies[evidence.places]
        found = traits(evidence, frequencies)
        weights = self.temperature(found) * self.feature_weights[evidence.places]
        # A row's zeros balance its non-zeros only at equal weights. Training never tested the
        # fitted ones on rows longer than its own, so there they fade to their mean.
        beyond = 1 - np.exp(np.minimum(self.temperature.highest[1] - found[1], 0))
        means = np.bincount(evidence.owners, weights)[evidence.owners] * np.exp(-found[1])
        return (
            weights + beyond * (means - weights),
            tf_idf(evidence.owners, evidence.counts, frequencies, self.num_rows),
            self.slot_weights.take(evidence.slots),
        )
