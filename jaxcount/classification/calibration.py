"""Whether predictions are right as often as their probabilities say."""

from typing import NamedTuple, Self

import numpy as np


class Calibration(NamedTuple):
    """Rows in bins of equal width, by their largest probability. Empty bins are left out.

    Attributes:
        sizes: the number of rows in each bin.
        confidence: the mean of their largest probabilities.
        accuracy: the share of them that were predicted correctly.
    """

    sizes: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray

    @classmethod
    def of(cls, confidence: np.ndarray, correct: np.ndarray, num_bins: int = 15) -> Self:
        """From each row's largest probability, and whether its prediction was correct."""
        bins = np.minimum(np.floor(confidence * num_bins), num_bins - 1)
        _, bins, sizes = np.unique(bins, return_inverse=True, return_counts=True)
        return cls(
            sizes=sizes,
            confidence=np.bincount(bins, confidence) / sizes,
            accuracy=np.bincount(bins, correct) / sizes,
        )

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(np.average(np.abs(self.accuracy - self.confidence), weights=self.sizes))
