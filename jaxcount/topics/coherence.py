"""How often a topic's top words occur in the same rows."""

import numpy as np
from scipy import sparse


def _npmi(together: np.ndarray, first: np.ndarray, second: np.ndarray, size: int) -> np.ndarray:
    """Bouma (2009), with its limits for words that never meet and that are everywhere."""
    inside = (together > 0) & (together < size)
    result = np.where(together > 0, 1.0, -1.0)
    ratio = size * together[inside] / (first[inside] * second[inside])
    result[inside] = np.log(ratio) / np.log(size / together[inside])
    return result


def _umass(together: np.ndarray, first: np.ndarray, second: np.ndarray, size: int) -> np.ndarray:
    """Mimno et al. (2011). A word that the reference lacks has the lowest score."""
    return np.log((together + 1) / np.where(first > 0, first, max(size, 1)))


MEASURES = {"npmi": _npmi, "umass": _umass}


def coherence(matrix: sparse.csr_array, top: list[np.ndarray], measure: str) -> np.ndarray:
    """The mean over pairs, for each line of columns in ``top``."""
    present = sparse.csc_array(matrix > 0, dtype=float)

    def of_topic(words: np.ndarray) -> float:
        if len(words) < 2:
            zero = np.zeros(1)
            return MEASURES[measure](zero, zero, zero, matrix.shape[0]).item()
        first, second = np.triu_indices(len(words), 1)
        together = (present[:, words].T @ present[:, words]).toarray()
        alone = together.diagonal()
        pairs = together[first, second], alone[first], alone[second]
        return MEASURES[measure](*pairs, matrix.shape[0]).mean()

    return np.array([of_topic(words) for words in top])
