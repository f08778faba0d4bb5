"""Fitting the refinement to the training rows, each scored as if it had been left out.

There are two stages, and both minimise the loss of `sampled_softmax`. The first is here: it fits
the temperature, the weight of the centroids and the biases to a sample of the rows. The second is
in `weight_fitting`: it fits the weights of features and of pairs to all the rows. The constants of
both were chosen by validation within training sets.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.classification.cpu_scoring import ScoredChunk, map_scored_chunks
from jaxcount.classification.lbfgs import minimise
from jaxcount.classification.loops.refinement_sums import NUM_CANDIDATES, temperature_loss
from jaxcount.classification.refinement import (
    ROW_SIZE,
    TRAITS,
    ChunkTraits,
    Refinement,
    Temperature,
    chunk_traits,
    frequency_trait,
)
from jaxcount.classification.sampled_softmax import SampledSoftmax, draw_candidates
from jaxcount.classification.training_rows import TrainingSet
from jaxcount.classification.weight_fitting import BIAS_PENALTY, LogitWeights, fit_weights
from jaxcount.counts.entries import entries_of
from jaxcount.counts.padding import pad
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.threads import Progress
from jaxcount.runtime.vectors import WIDTH

# The first stage uses about this many non-zeros, within these limits on the number of originals.
_SAMPLED_ENTRIES = 2**18
_SAMPLE_SIZES = 2048, 4096

_MAX_STEPS = 30

# The first stage starts from these values, and fits its changes to them.
_USUAL_POWERS = np.array([0, 0, -0.2, -0.3, 0.5, -0.5])  # in the order of `TRAITS`
_USUAL_CENTROID_WEIGHT = 5.0

# L2 penalties on those changes, which are added to the summed cross-entropy.
_POWER_PENALTY = 3.0
_CENTROID_PENALTY = 0.5


class _GlobalParameters(NamedTuple):
    """The parameters of the first stage, which belong to no one feature."""

    temperature: Temperature
    centroid_weight: float
    biases: np.ndarray


def fit_refinement(
    training: TrainingSet, seed: int, progress: Progress | None = None
) -> Refinement:
    """Fit the refinement. Unless two classes can each spare a row, it keeps its usual values."""
    classes = training.classes
    left_out = training.left_out
    parameters = _usual_parameters(classes.num_classes)
    weights = LogitWeights(
        base=1.0,
        features=np.zeros(classes.sharing.num_feature_indices),
        pairs=np.zeros(classes.num_pair_indices),
        biases=parameters.biases,
    )

    usable = training.usable_originals()
    num_usable_classes = np.count_nonzero(np.bincount(left_out.labels) > 1)
    if len(usable) and num_usable_classes > 1:
        rng = np.random.default_rng(seed)
        mean_size = training.rows.nnz / training.rows.shape[0]
        sample_size = int(np.clip(_SAMPLED_ENTRIES / mean_size, *_SAMPLE_SIZES))
        sample = np.sort(rng.permutation(usable)[:sample_size])
        parameters = _fit_global_parameters(training, left_out.rows_of(sample), seed)

        rows = left_out.rows_of(usable)
        softmax, _ = _sampled_softmax(training, rows, parameters, seed, progress=progress)
        start = weights._replace(biases=parameters.biases)
        is_first = left_out.is_first[rows]
        weights = fit_weights(softmax, is_first, parameters.centroid_weight, start, rng)

    # A cosine with a centroid is linear in the row's tf-idf, so it joins the pair weights.
    centroid_terms = weights.base * parameters.centroid_weight * training.centroids.directions
    return Refinement(
        num_rows=left_out.num_originals,
        frequencies=training.centroids.frequencies,
        temperature=parameters.temperature,
        feature_weights=weights.base + weights.features,
        slot_weights=weights.pairs + centroid_terms,
        biases=weights.biases,
    )


def _usual_parameters(num_classes: int) -> _GlobalParameters:
    unbounded = np.full(len(TRAITS), np.inf)
    temperature = from_numpy(Temperature)(_USUAL_POWERS, -unbounded, unbounded)
    return _GlobalParameters(temperature, _USUAL_CENTROID_WEIGHT, np.zeros(num_classes))


def _sampled_softmax(
    training: TrainingSet,
    chosen: np.ndarray,
    parameters: _GlobalParameters,
    seed: int,
    *,
    keep_traits: bool = False,
    progress: Progress | None = None,
) -> tuple[SampledSoftmax, np.ndarray]:
    """The loss of the chosen rows, whose candidates are drawn by the logits of these parameters.

    The second result is traits × entries. It has no columns unless ``keep_traits`` is true.
    """
    centroids = training.centroids
    temperature = parameters.temperature
    row_weights = training.loss_weights()

    # A class of one row would be empty without that row, so it is never a candidate.
    labels = training.left_out.labels
    log_prior = np.where(np.bincount(labels) > 1, np.log(np.bincount(labels, row_weights)), -np.inf)
    num_candidates = min(NUM_CANDIDATES, np.isfinite(log_prior).sum())

    # As a rule all the rows are chosen, and then nothing is copied.
    is_whole = np.array_equal(chosen, np.arange(len(labels)))
    entries = slice(None) if is_whole else entries_of(training.rows.indptr, chosen)
    rows = training.rows if is_whole else training.rows[chosen]
    left_out = training.left_out.take(chosen, entries)
    softmax = SampledSoftmax.empty(rows, row_weights[chosen], centroids.tf_idf[entries])

    # A row that is left out does not count in the frequencies of its features.
    frequency_traits = frequency_trait((centroids.frequencies - 1).clip(0))

    def add_chunk(chunk: ScoredChunk) -> np.ndarray:
        chunk_left_out = left_out.take(chunk.rows, chunk.entries)
        true_classes = chunk_left_out.labels

        traits = chunk_traits(chunk, frequency_traits)
        temperatures = temperature.factor(traits.by_entry)
        temperatures *= temperature.factor(traits.by_row).take(chunk.row_indices)

        # The row does not count in the centroid of its class.
        cosines = chunk.sum_pair_values(softmax.entries.tf_idf[chunk.entries], centroids.directions)
        left_out_cosines = centroids.left_out_cosines[chosen[chunk.rows]]
        cosines[np.arange(len(true_classes)), true_classes] = left_out_cosines
        chunk_left_out.share_within_originals(cosines)

        logits = chunk.sum_log_scores(temperatures) + parameters.centroid_weight * cosines
        logits = logits + parameters.biases + log_prior
        # Each chunk has its own random stream, so the order of the threads makes no difference.
        rng = np.random.default_rng([seed, chunk.rows.start])
        candidates, corrections = draw_candidates(logits, true_classes, num_candidates, rng)
        softmax.fill(
            chunk,
            temperatures,
            candidates,
            offsets=corrections + log_prior[candidates],
            cosines=np.take_along_axis(cosines, candidates, 1),
        )
        if keep_traits:
            return _trait_matrix(traits, chunk.row_indices)
        return np.empty((len(TRAITS), 0), np.float32)

    traits_by_chunk = map_scored_chunks(add_chunk, training.classes, rows, left_out, progress)
    return softmax, np.hstack(traits_by_chunk)


def _trait_matrix(traits: ChunkTraits, row_indices: np.ndarray) -> np.ndarray:
    """Traits × entries, in which each entry repeats the traits of its row."""
    repeated = {name: trait.take(row_indices) for name, trait in traits.by_row.items()}
    by_name = traits.by_entry | repeated
    return np.array([by_name[name] for name in TRAITS], np.float32)


def _fit_global_parameters(training: TrainingSet, rows: np.ndarray, seed: int) -> _GlobalParameters:
    """The first stage, on these rows.

    The optimiser's vector holds the change of each power from its usual value, the change of the
    logarithm of the centroids' weight, and then the biases.
    """
    num_classes = training.classes.num_classes
    num_traits = len(TRAITS)
    usual = _usual_parameters(num_classes)
    softmax, traits = _sampled_softmax(training, rows, usual, seed, keep_traits=True)
    indptr = softmax.entries.indptr

    # Row sizes are centred, so that the penalty on the intercept is for a row of the usual length.
    centres = np.zeros(num_traits)
    centres[ROW_SIZE] = np.log(np.diff(indptr).astype(float)).mean()
    centred_traits = traits - centres[:, None].astype(np.float32)
    traits_by_entry = pad(centred_traits, WIDTH).T.copy()

    # The log scores already hold the usual temperature, and each entry's factor changes it.
    factors = np.empty(len(traits_by_entry), np.float32)
    penalties = np.repeat(
        [_POWER_PENALTY, _CENTROID_PENALTY, BIAS_PENALTY], [num_traits, 1, num_classes]
    )

    def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
        power_changes, log_weight_change, biases = np.split(vector, [num_traits, num_traits + 1])
        centroid_terms = _USUAL_CENTROID_WEIGHT * np.exp(log_weight_change) * softmax.cosines
        logits = centroid_terms + biases[softmax.classes] + softmax.offsets

        def loss_of_part(part: slice) -> np.ndarray:
            """The loss of some rows, followed by its gradient with respect to the powers."""
            entries = slice(indptr[part.start], indptr[part.stop])
            log_factors = np.einsum("t,te->e", power_changes, centred_traits[:, entries])
            np.exp(log_factors, out=factors[entries])
            part_rows = np.arange(part.start, part.stop)
            gradient = np.empty(WIDTH)
            loss = temperature_loss(
                softmax.entries, part_rows, traits_by_entry, factors, logits, gradient
            )
            return np.append(loss, gradient[:num_traits])

        loss, *power_gradient = np.sum(softmax.map_parts(loss_of_part), 0)

        # The loop has replaced the logits by the gradient with respect to them.
        logit_gradient = logits
        weight_gradient = (logit_gradient * centroid_terms).sum()
        bias_gradient = softmax.sum_by_class(logit_gradient, num_classes)
        gradient = np.concatenate([power_gradient, [weight_gradient], bias_gradient])
        return loss + (penalties * vector * vector).sum(), gradient + 2 * penalties * vector

    rough_curvatures = np.repeat(
        [softmax.num_rows, softmax.num_rows / num_classes / 4], [num_traits + 1, num_classes]
    )
    scales = (2 * penalties + rough_curvatures) ** -0.5
    vector = minimise(objective, scales, _MAX_STEPS).astype(float)

    # The intercept takes up the centring, so that the powers apply to the traits themselves.
    power_changes = vector[:num_traits]
    powers = _USUAL_POWERS + power_changes
    powers[0] -= power_changes @ centres
    return _GlobalParameters(
        temperature=Temperature(powers, traits.min(1).astype(float), traits.max(1).astype(float)),
        centroid_weight=_USUAL_CENTROID_WEIGHT * np.exp(vector[num_traits]),
        biases=vector[num_traits + 1 :],
    )
