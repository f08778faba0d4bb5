"""How far the logits of a small training set must shrink, by cross-validation.

The refinement's own held-out rows are still in their classes' totals, so its weights learn a little
about them. With few rows and a weak signal, that makes it overconfident. Here the held-out rows
leave the class totals too, and the refinement is fitted again without them.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax

from jaxcount.classification.cpu_scoring import ScoredChunk, map_scored_chunks
from jaxcount.classification.refinement import Refinement
from jaxcount.classification.training_rows import TrainingSet

MOST_ROWS = 500
"""With more usable originals than this, the logits are not shrunk."""

_NUM_FOLDS = 5

# The signal is plain, and the remaining folds are skipped, once this many held-out rows have at
# most this share of the loss that the class prior alone gives them.
_ENOUGH_ROWS = 40
_SMALL_LOSS = 0.4

_PENALTY = 0.1
"""It multiplies the square of the factor's logarithm, and is added to the summed cross-entropy."""

# A few held-out rows can all be right by luck, so the factor has a limit that rises with their
# number.
_LEAST_FACTOR = 1e-3
_UNTESTED_LIMIT = 0.2
_LIMIT_PER_ROW = 0.05

_UNTESTED_MARGIN = np.log(2)
"""The most log odds that untested logits give a usual training row against the next best class.

That is beyond what the smallest class needs to win. A new row gets less, unless it is as close to
the class as a training row is.
"""

_EVEN_GAIN = 2.0
"""The gain in held-out log probability at which a signal is as probable as none."""


def shrinkage(
    refinement: Refinement,
    training: TrainingSet,
    held_out_logits: Callable[[np.ndarray], np.ndarray],
) -> float:
    """The factor for the refinement's logits that cross-validation favours.

    It is at most 1. Near 0, the probabilities are the class prior.

    Args:
        refinement: the fit to all of ``training``.
        held_out_logits: from a mask of the training rows to their logits, under a fit to the rest.
    """
    labels = training.left_out.labels
    has_one_class = not labels.any()
    if has_one_class or len(training.usable_originals()) > MOST_ROWS:
        return 1.0
    log_prior = np.log(np.bincount(labels, training.weights))
    weights = training.loss_weights()
    is_tested = np.zeros(len(labels), bool)
    logits = np.zeros((len(labels), len(log_prior)))

    def loss(factor: float) -> float:
        """The cross-entropy of the rows that have been held out so far."""
        log_probabilities = log_softmax(factor * logits + log_prior, 1)
        of_true_class = log_probabilities[np.arange(len(labels)), labels]
        return -(weights * of_true_class)[is_tested].sum()

    def penalised_loss(factor: float) -> float:
        return loss(factor) + _PENALTY * np.log(factor) ** 2

    num_tested = 0
    for is_held_out in _folds(training):
        logits[is_held_out] = held_out_logits(is_held_out)
        is_tested[is_held_out] = True
        num_tested += training.left_out.is_first[is_held_out].sum()
        if num_tested >= _ENOUGH_ROWS and loss(1) < _SMALL_LOSS * loss(0):
            return 1.0

    untested_factor = _untested_factor(refinement, training, log_prior)
    if not num_tested:
        return untested_factor

    # The search never reaches its bounds, so the upper one is tried too.
    limit = np.clip(_LIMIT_PER_ROW * num_tested, _UNTESTED_LIMIT, 1.0)
    search = minimize_scalar(penalised_loss, bounds=(_LEAST_FACTOR, limit), options={"xatol": 1e-6})
    best = min(limit, search.x, key=penalised_loss)

    # The best factor is believed as far as it predicts the held-out rows better than the prior.
    signal_probability = expit(loss(0) - loss(best) - _EVEN_GAIN)
    without_signal = min(best, untested_factor)
    return float(signal_probability * best + (1 - signal_probability) * without_signal)


def _folds(training: TrainingSet) -> list[np.ndarray]:
    """A mask of the rows of each fold. No fold is empty, and none takes a whole class."""
    rows = training.rows
    left_out = training.left_out
    labels = left_out.labels
    originals = left_out.originals
    class_sizes = np.bincount(labels)

    # The originals are sorted by class, then by total count, and then by how common their features
    # are. They are dealt to the folds in that order, so no seed is needed.
    usable = training.usable_originals()
    commonness = rows @ np.bincount(rows.indices, minlength=rows.shape[1])
    keys = [key[left_out.is_first][usable] for key in (commonness, rows.sum(1), labels)]
    order = usable[np.lexsort(keys)]

    # With more folds than a class has rows, it would always be the smallest when it is tested.
    num_folds = min(_NUM_FOLDS, class_sizes.max())
    folds = []
    for fold in range(num_folds):
        is_held_out = np.isin(originals, order[fold::num_folds])
        # Originals with several labels could take all the rows of a class with them.
        is_emptied = np.bincount(labels, is_held_out) == class_sizes
        is_held_out &= ~np.isin(originals, originals[is_emptied[labels]])
        if is_held_out.any():
            folds.append(is_held_out)
    return folds


def _untested_factor(refinement: Refinement, training: TrainingSet, log_prior: np.ndarray) -> float:
    """The factor that holds the median training row to the allowed margin, within its limit.

    A row's margin is its logit for its true class, less its highest other logit.
    """
    labels = training.left_out.labels

    def margins_of(chunk: ScoredChunk) -> np.ndarray:
        logits = refinement.logits(chunk)
        is_true_class = labels[chunk.rows, None] == np.arange(chunk.num_classes)
        return logits[is_true_class] - np.where(is_true_class, -np.inf, logits).max(1)

    margins = np.concatenate(map_scored_chunks(margins_of, training.classes, training.rows))
    allowed_margin = _UNTESTED_MARGIN + np.ptp(log_prior)
    return float(allowed_margin / max(np.median(margins), allowed_margin / _UNTESTED_LIMIT))
