"""The second stage of fitting the refinement: a weight for each feature and for each pair.

Those weights are many and lightly penalised, which suits clean labels and overfits noisy ones. So
they are first fitted without some rows, which then say by how much to scale each part of the logit.
"""

from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from jaxcount.classification.lbfgs import minimise
from jaxcount.classification.loops.refinement_sums import LinearWeights, weights_loss
from jaxcount.classification.sampled_softmax import SampledSoftmax

# L2 penalties, which are added to the summed cross-entropy.
BIAS_PENALTY = 0.5
_FEATURE_PENALTY = 0.3
_PAIR_PENALTY = 0.03
_TRUST_PENALTY = 30.0

_NUM_FOLDS = 5
_ENOUGH_HELD_OUT = 1000
"""Folds are held out in turn until they have had about this many originals between them."""

# The most steps of L-BFGS for each fit.
_WEIGHT_STEPS = 12
_TRUST_STEPS = 15


class _Effort(NamedTuple):
    """How closely the weights are fitted.

    Attributes:
        further_steps: the most steps from a fit to most of the rows to that of all.
        least_slope: as in `weights_loss`.
        sure_error: a row that starts with a smaller probability of a wrong class is passed over.
    """

    further_steps: int
    least_slope: float
    sure_error: float


_FULL_EFFORT = _Effort(_WEIGHT_STEPS, least_slope=1e-6, sure_error=0.0)
# With this many entries, the shortcuts save half of the time, at almost no cost in validation.
_MANY_ENTRIES = 2**19
_LESS_EFFORT = _Effort(8, least_slope=1e-3, sure_error=1e-4)


class LogitWeights(NamedTuple):
    """The weights of the refined logit, apart from the temperature.

    An entry's feature log scores are multiplied by ``base`` plus its value in ``features``. Its
    tf-idf is multiplied by its value in ``pairs``, plus ``base`` times the weighted centroid.
    """

    base: float
    features: np.ndarray
    pairs: np.ndarray
    biases: np.ndarray


def fit_weights(
    softmax: SampledSoftmax,
    is_first: np.ndarray,
    centroid_weight: float,
    start: LogitWeights,
    rng: np.random.Generator,
) -> LogitWeights:
    """Fit the weights to the rows of ``softmax``, and scale them by how well they generalise.

    ``is_first`` marks each original's first row. Its other rows go into the same fold.
    """
    problem = _WeightProblem(softmax, centroid_weight, start)
    num_originals = int(is_first.sum())
    originals = is_first.cumsum() - 1
    folds = (rng.permutation(num_originals) % _NUM_FOLDS)[originals]
    folds_wanted = -(-_ENOUGH_HELD_OUT * _NUM_FOLDS // num_originals)  # rounded up

    # Each held-out fold is scored by weights that were fitted to the other folds.
    initial = np.concatenate([start.features, start.pairs, start.biases], dtype=np.float32)
    parameters = initial
    held_out_rows = []
    held_out_terms = []
    for fold in range(min(_NUM_FOLDS, num_originals, folds_wanted)):
        parameters = problem.solve(initial, folds != fold, _WEIGHT_STEPS)
        rows = np.flatnonzero(folds == fold)
        held_out_rows.append(rows)
        held_out_terms.append(problem.logit_terms(parameters, rows))
    base_trust, feature_trust, pair_trust = _fit_trust(
        softmax, np.hstack(held_out_terms), np.concatenate(held_out_rows)
    )

    # The fit to all the rows starts from the last of those fits.
    parameters = problem.solve(parameters, np.ones(len(folds), bool), problem.effort.further_steps)
    fitted = problem.split(parameters.astype(float))
    return LogitWeights(
        base=base_trust,
        features=feature_trust * fitted.features,
        pairs=pair_trust * fitted.pairs,
        biases=fitted.biases,
    )


class _Parameters(NamedTuple):
    """Views of the three parts of a vector of parameters. ``base`` is 1 while they are fitted."""

    features: np.ndarray
    pairs: np.ndarray
    biases: np.ndarray


class _WeightProblem:
    """The penalised loss, which is convex in the feature weights, the pair weights and the biases.

    The optimiser sees those three as one float32 vector of parameters.
    """

    def __init__(
        self, softmax: SampledSoftmax, centroid_weight: float, start: LogitWeights
    ) -> None:
        self.softmax = softmax
        is_large = len(softmax.entries.tf_idf) >= _MANY_ENTRIES
        self.effort = _LESS_EFFORT if is_large else _FULL_EFFORT
        self.centroid_terms = centroid_weight * softmax.cosines
        self.num_features = len(start.features)
        self.num_pairs = len(start.pairs)
        self.num_classes = len(start.biases)
        self.penalties = np.repeat(
            np.array([_FEATURE_PENALTY, _PAIR_PENALTY, BIAS_PENALTY], np.float32),
            [self.num_features, self.num_pairs, self.num_classes],
        )
        self.scales = (2 * self.penalties + self._rough_curvatures()) ** -0.5

    def _rough_curvatures(self) -> np.ndarray:
        """A guess at the cross-entropy's second derivative in each parameter."""
        entries = self.softmax.entries
        last_candidate = np.isfinite(self.softmax.offsets[0]).sum() - 1
        # A feature's weight matters as far as its log scores separate the true class from another.
        gaps = entries.log_scores[:, 0] - entries.log_scores[:, last_candidate]
        by_feature = np.bincount(entries.feature_indices, gaps**2, self.num_features) / 40
        by_pair = np.zeros(self.num_pairs)
        by_class = np.full(self.num_classes, self.softmax.num_rows / self.num_classes / 20)
        return np.concatenate([by_feature, by_pair, by_class], dtype=np.float32)

    def split(self, vector: np.ndarray) -> _Parameters:
        cuts = [self.num_features, self.num_features + self.num_pairs]
        return _Parameters(*np.split(vector, cuts))

    def solve(self, start: np.ndarray, is_fitted: np.ndarray, max_steps: int) -> np.ndarray:
        """The parameters that a descent from ``start`` finds, for the rows in the mask."""
        entries = self.softmax.entries
        fixed_logits = (self.centroid_terms + self.softmax.offsets).astype(np.float32)

        is_visited = is_fitted.copy()
        num_calls = count()

        def objective(shift: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient, errors = self._penalised_loss(start + shift, fixed_logits, is_visited)
            # Rows that are surely right at the start have no say, so later steps pass over them.
            if next(num_calls) == 0:
                is_sure = errors < self.effort.sure_error
                is_visited[is_sure] = False
                loss -= errors[is_sure].sum()  # For so small an error, this is the row's loss.
            return loss, gradient

        # A pair that only held-out rows have would not exist if they were new, so it stays fixed.
        is_fitted_entry = np.repeat(is_fitted, np.diff(entries.indptr))
        pair_exists = np.zeros(self.num_pairs, bool)
        pair_exists[entries.pair_indices[:, 0][is_fitted_entry]] = True
        scales = self.scales.copy()
        self.split(scales).pairs[~pair_exists] = 0
        return start + minimise(objective, scales, max_steps)

    def _penalised_loss(
        self, vector: np.ndarray, fixed_logits: np.ndarray, is_fitted: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """The objective, its gradient, and each row's weighted probability of a wrong class.

        No parameter moves the terms in ``fixed_logits``.
        """
        parameters = self.split(vector)
        weights = LinearWeights(1 + parameters.features, parameters.pairs)
        logits = fixed_logits + parameters.biases[self.softmax.classes]

        gradient = self.penalties * vector
        loss = (gradient * vector).sum(dtype=float)
        gradient *= 2
        loss_of_part = partial(self._cross_entropy, weights, logits, is_fitted)
        for part_loss, part_gradient in self.softmax.map_parts(loss_of_part):
            loss += part_loss
            gradient += part_gradient

        # The loop has replaced the logits of the fitted rows by the gradient with respect to them.
        logit_gradient = logits
        logit_gradient[~is_fitted] = 0
        bias_gradient = self.split(gradient).biases
        bias_gradient += self.softmax.sum_by_class(logit_gradient, self.num_classes)
        return loss, gradient, -logit_gradient[:, 0]

    def _cross_entropy(
        self, weights: LinearWeights, logits: np.ndarray, is_fitted: np.ndarray, part: slice
    ) -> tuple[float, np.ndarray]:
        """The loss of the fitted rows of one part, and its gradient with zeros for the biases."""
        rows = part.start + np.flatnonzero(is_fitted[part])
        gradient = np.zeros_like(self.penalties)
        features, pairs, _ = self.split(gradient)
        entries = self.softmax.entries
        by_weight = LinearWeights(features, pairs)
        loss = weights_loss(entries, rows, weights, logits, by_weight, self.effort.least_slope)
        return loss, gradient

    def logit_terms(self, vector: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """4 × rows × candidates: the terms of these rows' logits, apart from the offsets.

        The first is the unweighted log scores with the centroid term. The others are what the
        feature weights, the pair weights and the biases add.
        """
        features, pairs, biases = self.split(vector)
        weights_of_terms = (
            LinearWeights(np.ones_like(features), 0 * pairs),
            LinearWeights(features, 0 * pairs),
            LinearWeights(0 * features, pairs),
        )
        no_gradient = LinearWeights(features[:0], pairs[:0])
        terms = np.zeros((len(weights_of_terms), *self.centroid_terms.shape), np.float32)
        for weights, logits in zip(weights_of_terms, terms, strict=True):
            weights_loss(self.softmax.entries, rows, weights, logits, no_gradient, 0.0)
        terms[0] += self.centroid_terms
        return np.array([*terms[:, rows], biases[self.softmax.classes[rows]]])


def _fit_trust(softmax: SampledSoftmax, terms: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A positive factor for each of the first three `logit_terms`, fitted to held-out rows.

    A penalty pulls each factor towards 1. The biases are not scaled.
    """
    scaled_terms = terms[:3]
    bias_terms = terms[3]

    def objective(log_trust: np.ndarray) -> tuple[float, np.ndarray]:
        trust = np.exp(log_trust, dtype=float)
        logits = np.einsum("t,trc->rc", trust, scaled_terms) + bias_terms
        loss, logit_gradient = softmax.loss(logits, rows)
        penalty = _TRUST_PENALTY * ((trust - 1) ** 2).sum()
        penalty_gradient = 2 * _TRUST_PENALTY * (trust - 1)
        gradient = np.einsum("trc,rc->t", scaled_terms, logit_gradient) + penalty_gradient
        return loss + penalty, gradient * trust

    scales = np.array([1.0, 3.0, 3.0]) / np.sqrt(len(rows) + 2 * _TRUST_PENALTY)
    return np.exp(minimise(objective, scales, _TRUST_STEPS).astype(float))
