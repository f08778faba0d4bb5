"""The refined logit: a bias, weighted evidence, and a linear term in the row's tf-idf.

Both scorers use the formulas here, so they take NumPy or JAX arrays.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxcount.classification.cpu_scoring import Evidence
from jaxcount.runtime.devices import namespace

TRAITS = ("intercept", "row_size", "count", "frequency", "spread", "row_spread")
"""An entry's temperature is exp(Σ power × trait). The intercept is 1, and the next two are the
logarithms of the row's number of non-zeros and of the count."""


def frequency_trait(frequencies: Any) -> Any:
    """The trait of a feature's frequency, from the number of training rows that have it."""
    return np.log((frequencies + 1) / 3) / 2


def spread_trait(variances: Any) -> Any:
    """The trait of an entry's spread, from the variance of its evidence over classes."""
    xp = namespace(variances)
    return xp.log(xp.sqrt(variances + 1e-30) + 0.1)  # a root of 0 would have no gradient


def row_spread_trait(mean_variances: Any) -> Any:
    return namespace(mean_variances).log(mean_variances + 0.01) / 2


def inverse_frequency(frequencies: np.ndarray, num_rows: int) -> np.ndarray:
    return 1 + np.log((1 + num_rows) / (1 + frequencies))


def raw_tf_idf(log_counts: Any, inverse_frequencies: Any) -> Any:
    return (1 + log_counts) * inverse_frequencies


def tf_idf(
    row_indices: np.ndarray, counts: np.ndarray, frequencies: np.ndarray, num_rows: int
) -> np.ndarray:
    """The tf-idf of each entry.

    It is sublinear, with rows of length 1. Unseen features count towards that length.
    """
    values = raw_tf_idf(np.log(counts), inverse_frequency(frequencies, num_rows))
    return values / np.sqrt(np.bincount(row_indices, values**2))[row_indices]


def traits(evidence: Evidence, frequencies: np.ndarray) -> tuple[dict[str, Any], dict[str, Any]]:
    """The traits of each row, and the traits of each entry, by name."""
    sizes = np.diff(evidence.indptr).clip(1).astype(float)
    mean_variances = np.bincount(evidence.row_indices, evidence.variances, len(sizes)) / sizes
    return row_traits(sizes, mean_variances), {
        "count": np.log(evidence.counts),
        "frequency": frequency_trait(frequencies),
        "spread": spread_trait(evidence.variances),
    }


def row_traits(sizes: Any, mean_variances: Any) -> dict[str, Any]:
    xp = namespace(sizes)
    spread = row_spread_trait(mean_variances)
    return {"intercept": xp.ones_like(sizes), "row_size": xp.log(sizes), "row_spread": spread}


class Temperature(NamedTuple):
    """The power of each trait in an entry's weight, and the trait's range in training.

    They are in the order of `TRAITS`. A trait is kept within that range.
    """

    powers: Array  # (traits,), as is each of the others
    lowest: Array
    highest: Array

    def factor(self, traits: dict[str, Any]) -> Any:
        """exp(Σ power × trait) over the given traits, each clipped to its training range.

        If ``row_size`` is among them, this is divided by the square root of the row's number of
        non-zeros.
        """
        exponent = -traits.get("row_size", 0) / 2
        for name, trait in traits.items():
            i = TRAITS.index(name)
            exponent = exponent + self.powers[i] * trait.clip(self.lowest[i], self.highest[i])
        return namespace(exponent).exp(exponent)

    def fade(self, row_size: Any) -> Any:
        """How far the weights of a row's entries move to their mean.

        A row's zeros balance its non-zeros only at equal weights. Training never tested the fitted
        ones on rows longer than its own.
        """
        excess = row_size - self.highest[TRAITS.index("row_size")]
        return 1 - namespace(excess).exp(-excess.clip(0))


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

    def scaled(self, factor: float) -> "Refinement":
        """This refinement with every logit multiplied by the factor."""
        names = "feature_weights", "slot_weights", "biases"
        return replace(self, **{name: factor * getattr(self, name) for name in names})

    def logits(self, evidence: Evidence) -> np.ndarray:
        """Rows × classes, without the class prior. An empty row gets zeros."""
        weights, values = self._parts(evidence)
        sums = evidence.sum_values(weights) + evidence.sum_slots(values, self.slot_weights)
        sums -= sums.mean(1, keepdims=True)
        return sums + np.outer(np.diff(evidence.indptr) > 0, self.biases)

    def contributions(self, evidence: Evidence) -> np.ndarray:
        """Entries × classes, which add up to the logits less the biases."""
        weights, values = self._parts(evidence)
        terms = weights[:, None] * evidence.values[:, : len(self.biases)]
        terms += values[:, None] * self.slot_weights.take(
            evidence.slots[evidence.features, : len(self.biases)]
        )
        return terms - terms.mean(1, keepdims=True)

    def _parts(self, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
        """For each entry, the weight of its evidence, and its tf-idf."""
        row_indices = evidence.row_indices
        frequencies = self.frequencies.take(evidence.places)
        by_row, by_entry = traits(evidence, frequencies)
        weights = self.temperature.factor(by_entry) * self.feature_weights.take(evidence.places)
        weights *= self.temperature.factor(by_row).take(row_indices)
        fade = self.temperature.fade(by_row["row_size"])
        if fade.any():
            means = np.bincount(row_indices, weights, len(fade)) * np.exp(-by_row["row_size"])
            weights += fade[row_indices] * (means[row_indices] - weights)
        return weights, tf_idf(row_indices, evidence.counts, frequencies, self.num_rows)
