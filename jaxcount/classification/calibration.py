"""Whether predictions are right as often as their probabilities say."""

from typing import NamedTuple

import numpy as np


class Calibration(NamedTuple):
    """Rows in equal bins of their largest probability. Empty bins are left out."""

    sizes: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray

    @classmethod
    def of(cls, confidence: np.ndarray, correct: np.ndarray, num_bins: int = 15) -> "Calibration":
        bins = np.minimum(np.floor(confidence * num_bins), num_bins - 1)
        _, bins, sizes = np.unique(bins, return_inverse=True, return_counts=True)
        return cls(sizes, *(np.bincount(bins, part) / sizes for part in (confidence, correct)))

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(np.average(np.abs(self.accuracy - self.confidence), weights=self.sizes))
