"""How far the logits of a small training set must shrink, by cross-validation.

The refinement's own held-out rows are still in their classes' totals, so its weights learn a little
about them. With few rows and a weak signal, that makes it overconfident. Here the held-out rows
leave the class totals too, and the refinement is fitted again without them.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax

from jaxcount.classification.leave_one_out import LeftOut

MOST_ROWS = 500
_FOLDS = 5
# The signal is plain, and the other folds are spared, if this many rows have this share of the loss
# that the class shares give them.
_ENOUGH_ROWS = 40
_SMALL_LOSS = 0.4
_PENALTY = 0.1  # on the square of the factor's logarithm, beside the summed cross-entropy
# A few held-out rows can all be right by luck, so the factor has a limit that rises with them.
_UNTESTED_LIMIT = 0.2
_LIMIT_PER_ROW = 0.05
# Untested logits give a usual training row at most these log odds against its closest rival, beyond
# what the smallest class needs to win. A new row gets less, unless it is as close to the class.
_UNTESTED_MARGIN = np.log(2)
# The gain in held-out log probability at which a signal is as likely as none.
_EVEN_GAIN = 2.0


def _folds(rows: sparse.csr_array, left_out: LeftOut) -> list[np.ndarray]:
    """A mask of rows for each fold. Originals are dealt by class and size, so no seed is needed."""
    labels = left_out.labels
    sizes = np.bincount(labels)
    usable = left_out.usable(rows)
    commonness = rows @ np.bincount(rows.indices, minlength=rows.shape[1])
    keys = commonness, rows.sum(1), labels
    order = usable[np.lexsort([key[left_out.is_first][usable] for key in keys])]
    # With more folds than a class has rows, it would always be the smallest when it is tested.
    num_folds = min(_FOLDS, sizes.max())
    folds = []
    for fold in range(num_folds):
        held = np.isin(left_out.originals, order[fold::num_folds])
        # Originals with several labels could take all the rows of a class with them.
        is_emptied = np.bincount(labels, held) == sizes
        folds.append(held & ~np.isin(left_out.originals, left_out.originals[is_emptied[labels]]))
    return [held for held in folds if held.any()]


def shrinkage(
    held_out_logits: Callable[[np.ndarray], np.ndarray],
    margins: Callable[[], np.ndarray],
    rows: sparse.csr_array,
    left_out: LeftOut,
    weights: np.ndarray,
) -> float:
    """The factor for the logits that cross-validation favours.

    It is at most 1. Near 0, the probabilities are the class shares.

    Args:
        held_out_logits: from a mask of rows to their logits, under a fit to the others.
        margins: gives each row's logit for its own class less its highest other one, as fitted.
        rows: the merged training rows, with places for columns.
    """
    labels = left_out.labels
    if not labels.any() or len(left_out.usable(rows)) > MOST_ROWS:
        return 1.0
    log_prior = np.log(np.bincount(labels, weights))
    tested = np.zeros(len(labels), bool)
    logits = np.zeros((len(labels), len(log_prior)))
    weights = weights / (weights.sum() / left_out.num_originals)

    def loss(factor: float) -> float:
        own = log_softmax(factor * logits + log_prior, 1)[np.arange(len(labels)), labels]
        return -(weights * own)[tested].sum()

    def objective(factor: float) -> float:
        return loss(factor) + _PENALTY * np.log(factor) ** 2

    num_tested = 0
    for held in _folds(rows, left_out):
        logits[held] = held_out_logits(held)
        tested[held] = True
        num_tested += left_out.is_first[held].sum()
        if num_tested >= _ENOUGH_ROWS and loss(1) < _SMALL_LOSS * loss(0):
            return 1.0
    allowed = _UNTESTED_MARGIN + np.ptp(log_prior)
    untested = allowed / max(np.median(margins()), allowed / _UNTESTED_LIMIT)
    if not num_tested:
        return float(untested)
    limit = np.clip(_LIMIT_PER_ROW * num_tested, _UNTESTED_LIMIT, 1.0)
    best = minimize_scalar(objective, bounds=(1e-3, limit), options={"xatol": 1e-6}).x
    best = min(limit, best, key=objective)
    belief = expit(loss(0) - loss(best) - _EVEN_GAIN)
    return float(belief * best + (1 - belief) * min(best, untested))
