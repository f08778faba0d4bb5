"""How far the logits of a small training set must shrink, by cross-validation.

The refinement's own held-out rows are still in their classes' totals, so its weights learn a little
about them. With few rows and a weak signal, that makes it overconfident. Here the held-out rows
leave the class totals too, and the refinement is fitted again without them.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

MOST_ROWS = 500
_FOLDS = 5
# The signal is plain, and the other folds are spared, if this many rows have this share of the loss
# that the class shares give them.
_ENOUGH_ROWS, _SMALL_LOSS = 40, 0.4
_PENALTY = 0.1  # on the square of the factor's logarithm, beside the summed cross-entropy


def _dealing_order(rows: sparse.csr_array, labels: np.ndarray) -> np.ndarray:
    """The order in which rows are dealt to folds: by class and then size, so no seed is needed."""
    commonness = rows @ np.bincount(rows.indices, minlength=rows.shape[1])
    order = np.lexsort((commonness, rows.sum(1), labels))
    # A class must keep two rows, or the fit to the others could not be refined.
    return order[((np.diff(rows.indptr) > 0) & (np.bincount(labels)[labels] > 2))[order]]


def shrinkage(
    held_out_logits: Callable[[np.ndarray], np.ndarray],
    rows: sparse.csr_array,
    labels: np.ndarray,
    weights: np.ndarray,
) -> float:
    """The factor for the logits that cross-validation favours.

    It is at most 1. Near 0, the probabilities are the class shares.

    Args:
        held_out_logits: from a mask of rows to their logits, under a fit to the others.
        rows: those of training, with places for columns.
    """
    order = _dealing_order(rows, labels)
    if len(np.unique(labels[order])) < 2:
        return 1.0
    log_prior, tested = np.log(np.bincount(labels, weights)), np.zeros(len(labels), bool)
    logits, weights = np.zeros((len(labels), len(log_prior))), weights / weights.mean()

    def loss(factor: float) -> float:
        own = log_softmax(factor * logits + log_prior, 1)[np.arange(len(labels)), labels]
        return -(weights * own)[tested].sum()

    def objective(factor: float) -> float:
        return loss(factor) + _PENALTY * np.log(factor) ** 2

    for fold in range(min(_FOLDS, len(order))):
        held = np.isin(np.arange(len(labels)), order[fold::_FOLDS])
        logits[held], tested[held] = held_out_logits(held), True
        if tested.sum() >= _ENOUGH_ROWS and loss(1) < _SMALL_LOSS * loss(0):
            return 1.0
    best = minimize_scalar(objective, bounds=(1e-3, 1), options={"xatol": 1e-6}).x
    return float(min(1.0, best, key=objective))
