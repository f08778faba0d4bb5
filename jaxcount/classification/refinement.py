"""The refinement, which turns a row's feature log scores into calibrated logits.

    logit = bias + Σ (temperature × feature weight × feature log score + pair weight × tf-idf)

The sum is over the row's entries. An entry's *temperature* is a factor that depends on its
*traits*, such as its count and the length of its row. `training` fits all of these.

Both scorers use the formulas here, so most of them take NumPy or JAX arrays.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from jax import Array

from jaxcount.classification.cpu_scoring import ScoredChunk
from jaxcount.runtime.caches import PicklesFields
from jaxcount.runtime.devices import namespace

Values = TypeVar("Values", np.ndarray, Array)

TRAITS = ("intercept", "row_size", "count", "frequency", "spread", "row_spread")
"""An entry's temperature is exp(Σ power × trait), over the root of its row's number of non-zeros.

- ``intercept`` is 1.
- ``row_size`` is the logarithm of the row's number of non-zeros.
- ``count`` is the logarithm of the entry's count.
- ``frequency`` grows with the number of training rows that have the entry's feature.
- ``spread`` grows with the variance of the entry's feature log scores over classes.
- ``row_spread`` grows with the mean of that variance over the row's entries.
"""

ROW_SIZE = TRAITS.index("row_size")


def frequency_trait(frequencies: np.ndarray) -> np.ndarray:
    """The trait ``frequency``, from the number of training rows that have each feature."""
    return np.log((frequencies + 1) / 3) / 2


def spread_trait(variances: Values) -> Values:
    """The trait ``spread``, from the variance of each entry's feature log scores."""
    xp = namespace(variances)
    # The square root would have no gradient at a variance of exactly 0.
    return xp.log(xp.sqrt(variances + 1e-30) + 0.1)


def row_traits(sizes: Values, mean_variances: Values) -> dict[str, Values]:
    """The traits that a row's entries share, from their number and the mean of their variances."""
    xp = namespace(sizes)
    row_spread = xp.log(mean_variances + 0.01) / 2
    return {"intercept": xp.ones_like(sizes), "row_size": xp.log(sizes), "row_spread": row_spread}


class ChunkTraits(NamedTuple):
    """Traits by name: those with a value for each row of a chunk, and those for each entry."""

    by_row: dict[str, np.ndarray]
    by_entry: dict[str, np.ndarray]


def chunk_traits(chunk: ScoredChunk, frequency_traits: np.ndarray) -> ChunkTraits:
    """``frequency_traits`` has the trait ``frequency`` of each feature index."""
    sizes = chunk.row_sizes.clip(1).astype(float)
    mean_variances = np.bincount(chunk.row_indices, chunk.variances, len(sizes)) / sizes
    by_entry = {
        "count": np.log(chunk.counts),
        "frequency": frequency_traits.take(chunk.feature_indices),
        "spread": spread_trait(chunk.variances),
    }
    return ChunkTraits(row_traits(sizes, mean_variances), by_entry)


def inverse_frequency(frequencies: np.ndarray, num_rows: int) -> np.ndarray:
    """The smoothed inverse document frequency of features that this many of the rows have."""
    return 1 + np.log((1 + num_rows) / (1 + frequencies))


def raw_tf_idf(log_counts: Values, inverse_frequencies: Values) -> Values:
    """The sublinear tf-idf, before each row is scaled to length 1."""
    return (1 + log_counts) * inverse_frequencies


def tf_idf(
    row_indices: np.ndarray, log_counts: np.ndarray, inverse_frequencies: np.ndarray
) -> np.ndarray:
    """The tf-idf of each entry. Every row has length 1, towards which unseen features count too.

    The three arrays have a value for each entry.
    """
    values = raw_tf_idf(log_counts, inverse_frequencies)
    row_lengths = np.sqrt(np.bincount(row_indices, values**2))
    values /= row_lengths.take(row_indices)
    return values


class Temperature(NamedTuple):
    """The power of each of the `TRAITS`, and the range of the trait's values in training."""

    powers: Array  # (traits,), as is each of the others
    lowest: Array
    highest: Array

    def factor(self, traits: Mapping[str, Values]) -> Values:
        """The part of the temperature that is due to the given traits.

        Each trait is first clipped to its range in training. The division by the root of the row's
        number of non-zeros goes with the trait ``row_size``, and is not clipped.
        """
        exponent = -traits.get("row_size", 0) / 2
        for name, trait in traits.items():
            index = TRAITS.index(name)
            clipped = trait.clip(self.lowest[index], self.highest[index])
            exponent = exponent + self.powers[index] * clipped
        return namespace(exponent).exp(exponent)

    def fade(self, row_size: Values) -> Values:
        """How far the weights of a row's entries move to their mean, from 0 to 1.

        It is 0 unless the row is longer than any in training. A row's zeros balance its non-zeros
        only at equal weights, and training never tested the fitted weights on rows so long.
        """
        excess = row_size - self.highest[ROW_SIZE]
        return 1 - namespace(excess).exp(-excess.clip(0))


@dataclass(frozen=True)
class Refinement(PicklesFields):
    """What was fitted to the training rows' leave-one-out scores.

    Attributes:
        num_rows: the number of originals in training.
        frequencies: for each feature index, how many of them have the feature.
        feature_weights: for each feature index, the factor on its log scores.
        slot_weights: the pair weights: for each pair index, the coefficient of the feature's tf-idf
            in the class's logit.
        biases: for each class.
    """

    num_rows: int
    frequencies: np.ndarray
    temperature: Temperature
    feature_weights: np.ndarray
    slot_weights: np.ndarray
    biases: np.ndarray

    @cached_property
    def frequency_traits(self) -> np.ndarray:
        return frequency_trait(self.frequencies)

    @cached_property
    def inverse_frequencies(self) -> np.ndarray:
        return inverse_frequency(self.frequencies, self.num_rows)

    def scaled(self, factor: float) -> "Refinement":
        """This refinement with every logit multiplied by the factor."""
        return replace(
            self,
            feature_weights=factor * self.feature_weights,
            slot_weights=factor * self.slot_weights,
            biases=factor * self.biases,
        )

    def logits(self, chunk: ScoredChunk) -> np.ndarray:
        """Rows × classes, without the class prior. An empty row gets zeros."""
        weights, values = self._weights_and_tf_idf(chunk)
        sums = chunk.sum_log_scores(weights) + chunk.sum_pair_values(values, self.slot_weights)
        sums -= sums.mean(1, keepdims=True)
        return sums + np.outer(chunk.row_sizes > 0, self.biases)

    def contributions(self, chunk: ScoredChunk) -> np.ndarray:
        """Entries × classes. Those of a row add up to its logits less the biases."""
        num_classes = chunk.num_classes
        weights, values = self._weights_and_tf_idf(chunk)
        pair_indices = chunk.pair_lookup[chunk.lookup_rows, :num_classes]
        terms = weights[:, None] * chunk.feature_log_scores[:, :num_classes]
        terms += values[:, None] * self.slot_weights.take(pair_indices)
        return terms - terms.mean(1, keepdims=True)

    def _weights_and_tf_idf(self, chunk: ScoredChunk) -> tuple[np.ndarray, np.ndarray]:
        """For each entry, the whole factor on its feature log scores, and its tf-idf."""
        row_indices = chunk.row_indices
        traits = chunk_traits(chunk, self.frequency_traits)
        feature_weights = self.feature_weights.take(chunk.feature_indices)
        weights = self.temperature.factor(traits.by_entry) * feature_weights
        weights *= self.temperature.factor(traits.by_row).take(row_indices)

        log_sizes = traits.by_row["row_size"]
        fade = self.temperature.fade(log_sizes)
        if fade.any():
            mean_weights = np.bincount(row_indices, weights, len(fade)) * np.exp(-log_sizes)
            weights += fade[row_indices] * (mean_weights[row_indices] - weights)
        inverse_frequencies = self.inverse_frequencies.take(chunk.feature_indices)
        return weights, tf_idf(row_indices, traits.by_entry["count"], inverse_frequencies)
