"""Fitting a classifier, and all that it has then learnt.

`learn` samples each class's posterior, fits the refinement, and returns a `Learned`, which scores
new rows. Learning more makes a new object and leaves the old one. Classes are numbered from 0 here,
and only those that have rows exist.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from jaxcount.arguments import choose, flag
from jaxcount.classification.class_table import ClassTable, at_mean
from jaxcount.classification.copies import copy_numbers
from jaxcount.classification.cpu_scoring import ScoredChunk, log_likelihood, map_scored_chunks
from jaxcount.classification.novelty import Novelty, Thresholds
from jaxcount.classification.refinement import Refinement
from jaxcount.classification.row_weights import reweighted, within_classes
from jaxcount.classification.shrinkage import shrinkage
from jaxcount.classification.training import fit_refinement
from jaxcount.classification.training_rows import MergedRows, TrainingRows, TrainingSet
from jaxcount.counts.entries import summed
from jaxcount.counts.overlap import SeenFeatures, without
from jaxcount.counts.validation import MAX_COUNT
from jaxcount.inference.estimation import Estimation
from jaxcount.inference.published_gibbs import GroupDraws
from jaxcount.mcmc.schedules import Schedule
from jaxcount.processes.hyperpriors import Hyperpriors
from jaxcount.processes.published import published_process
from jaxcount.processes.vocabularies import VOCABULARIES
from jaxcount.runtime.caches import PicklesFields
from jaxcount.runtime.threads import Progress
from jaxcount.storage.checkpoints import CheckpointPath, saved_settings

_Part = TypeVar("_Part")

# With a refinement, the sampling and the refinement each report half of the progress.
_STAGE_WORK = 500
_TOTAL_WORK = 2 * _STAGE_WORK

_MANY_ENTRIES = 2**19
_SMALL_MEAN_COUNT = 4


@dataclass(frozen=True)
class ClassifierSettings:
    """The options of `NaiveBayes` that decide how draws become scores, checked.

    Attributes:
        num_features: V, for the finite vocabulary.
    """

    process: str
    vocabulary: str
    refine: bool
    num_features: int

    def __post_init__(self) -> None:
        choose("vocabulary", self.vocabulary, VOCABULARIES)
        flag("refine", self.refine)

    def table(self, hyperpriors: Hyperpriors, draws: list[GroupDraws]) -> ClassTable:
        """The draws of all classes, arranged for scoring. A refinement uses only their means."""
        if self.refine:
            draws = [at_mean(class_draws) for class_draws in draws]
        return ClassTable.from_draws(
            self.process, self.vocabulary, hyperpriors, draws, self.num_features
        )


class Refined(NamedTuple):
    """What ``refine`` fits. ``novelty`` is None if no training row can be left out."""

    refinement: Refinement
    novelty: Novelty | None


class Summary(NamedTuple):
    """What predictions need of the training rows. Its size does not grow with their number.

    Attributes:
        class_totals: classes × columns: the summed counts.
        novelty, thresholds: None if no row can be left out.
    """

    seen: SeenFeatures
    class_totals: sparse.csr_array
    novelty: Novelty | None
    thresholds: Thresholds | None


@dataclass(frozen=True)
class Learned(PicklesFields):
    """The state of a fitted classifier, in NumPy and SciPy arrays alone.

    Its methods take rows whose first columns are those of training.

    Attributes:
        sampled_with: the process, hyperpriors, method, kernel and schedule that made the draws.
        training: the training rows, or their summary if the model was saved without them.
        draws: an item for each class.
        classes: the draws as the scorers read them.
        refined: None without ``refine``.
        ignores_unmeasured: whether `SeenFeatures.unmeasured` entries are left out of the scores.
    """

    settings: ClassifierSettings
    hyperpriors: Hyperpriors
    sampled_with: tuple[str, Hyperpriors, str, str, Schedule]
    training: TrainingRows | Summary
    draws: list[GroupDraws]
    classes: ClassTable
    refined: Refined | None
    seed: int
    ignores_unmeasured: bool

    @cached_property
    def seen(self) -> SeenFeatures:
        if isinstance(self.training, Summary):
            return self.training.seen
        return self.training.seen()

    @cached_property
    def engines(self) -> dict[Hashable, Any]:
        """Where `device_scoring` keeps this model's scorers."""
        return {}

    @property
    def class_totals(self) -> sparse.csr_array:
        """Classes × columns: the summed counts."""
        if isinstance(self.training, Summary):
            return self.training.class_totals
        return summed(self.training.matrix, self.training.groups)

    def summary(self) -> Summary:
        """What a saved model keeps in place of its training rows."""
        novelty = self._novelty
        thresholds = None if novelty is None else self.thresholds
        return Summary(self.seen, self.class_totals, novelty, thresholds)

    def ignored_entries(self, rows: sparse.csr_array, measured_width: int) -> np.ndarray:
        """A mask of the non-zeros to drop before scoring, as features that training never measured.

        A model that cannot drop them warns of them, or refuses them if they lie in the columns from
        ``measured_width`` on.
        """
        if self.ignores_unmeasured:
            return self.seen.unmeasured(rows)
        remedy = "fit the model again" if self.settings.refine else "use refine=True"
        self.seen.check_measured(rows, measured_width, remedy)
        return np.zeros(rows.nnz, bool)

    def scores(self, rows: sparse.csr_array, progress: Progress | None = None) -> np.ndarray:
        """Rows × classes: the logits without the class prior."""
        rows = self.classes.with_feature_indices(rows)
        if self.refined is None:
            return log_likelihood(self.classes, rows, progress)
        logits = self.refined.refinement.logits
        return np.concatenate(map_scored_chunks(logits, self.classes, rows, progress=progress))

    def contributions(
        self, rows: sparse.csr_array, labels: np.ndarray, against: np.ndarray | None
    ) -> np.ndarray:
        """For each non-zero, what it adds to the logit of one class, less that of another.

        ``labels`` and ``against`` have a class for each row.
        """
        classes = self._classes_at_mean

        def contributions_of(chunk: ScoredChunk) -> np.ndarray:
            if self.refined is None:
                by_class = chunk.feature_log_scores
            else:
                by_class = self.refined.refinement.contributions(chunk)
            entries = np.arange(len(by_class))
            row_indices = chunk.rows.start + chunk.row_indices
            values = by_class[entries, labels[row_indices]]
            if against is not None:
                values -= by_class[entries, against[row_indices]]
            return values

        rows = classes.with_feature_indices(rows)
        return np.concatenate(map_scored_chunks(contributions_of, classes, rows))

    def novelty(self, rows: sparse.csr_array) -> np.ndarray:
        """The novelty score of each row."""
        if self.ignores_unmeasured:
            rows = without(rows, self.seen.unmeasured_beside_known(rows))
        novelty = _require_novelty(self._novelty)
        classes = self._classes_at_mean
        return novelty.scores(classes, classes.with_feature_indices(rows))

    @cached_property
    def thresholds(self) -> Thresholds:
        """The limits on the novelty score, from training rows that are left out of their class."""
        if isinstance(self.training, Summary):
            return _require_novelty(self.training.thresholds)
        training = TrainingSet.of(self._classes_at_mean, self.training.merged())
        scores = _require_novelty(self._novelty).member_scores(training, self.seed)
        # A model from a file of format 1 or 2 must answer as it did.
        return Thresholds.of(scores, every_rank=self.training.copies is None)

    @cached_property
    def _novelty(self) -> Novelty | None:
        """A model without a refinement fits this only when it is first needed."""
        if self.refined is not None:
            return self.refined.novelty
        if isinstance(self.training, Summary):
            return self.training.novelty
        return Novelty.of(TrainingSet.of(self._classes_at_mean, self.training.merged()), self.seed)

    @cached_property
    def _classes_at_mean(self) -> ClassTable:
        """The classes with a single draw each, which feature log scores need."""
        if self.settings.refine:
            return self.classes
        return replace(self.settings, refine=True).table(self.hyperpriors, self.draws)


def _require_novelty(part: _Part | None) -> _Part:
    if part is None:
        raise ValueError(
            "Novelty is measured against training rows left out of their class, so a class "
            "needs two rows or more that differ, and not only empty ones."
        )
    return part


class Batch(NamedTuple):
    """Rows to learn from, with the number of each one's class, and its weight."""

    matrix: sparse.csr_array
    labels: np.ndarray
    weights: np.ndarray


class EarlierFit(NamedTuple):
    """What `partial_fit` builds on. ``new_labels[i]`` is the number that its class i now has."""

    learned: Learned
    new_labels: np.ndarray


class Lengths(NamedTuple):
    """The sweeps of a chain's warm-up, and those between its draws."""

    num_warmup: int
    thinning: int


def usual_lengths(
    matrix: sparse.csr_array,
    process: object,
    kernel: str,
    earlier: Learned | None,
    checkpoint: CheckpointPath,
) -> Lengths:
    """The default lengths. Later batches, and a run that resumes, go on as the first began."""
    if earlier is not None:
        *_, schedule = earlier.sampled_with
        return Lengths(schedule.num_warmup, schedule.thinning)
    saved = saved_settings(checkpoint)
    if all(name in saved for name in Lengths._fields):
        return Lengths(saved["num_warmup"], saved["thinning"])
    # Small counts have few tables beyond their first, so a GNBP starts near where it ends. A BNBP
    # does not: short chains change its predictions.
    is_like_text = matrix.nnz >= _MANY_ENTRIES and matrix.data.mean() < _SMALL_MEAN_COUNT
    settles_soon = is_like_text and process == "gnbp" and kernel == "published"
    return Lengths(20, 1) if settles_soon else Lengths(100, 4)


def learn(
    settings: ClassifierSettings,
    estimation: Estimation,
    batch: Batch,
    *,
    seed: int,
    earlier: EarlierFit | None,
    progress: Progress | None,
) -> Learned:
    """Fit the classifier to the batch, together with the rows of any earlier fit."""
    hyperpriors = estimation.hyperpriors
    sampled_with = (
        settings.process,
        hyperpriors,
        estimation.method,
        estimation.sampler,
        estimation.schedule,
    )

    # An earlier class without new rows keeps its draws, unless the sampler's settings have changed.
    kept_draws: dict[int, GroupDraws] = {}
    if earlier is not None:
        earlier_rows = earlier.learned.training
        assert isinstance(earlier_rows, TrainingRows)
        if earlier.learned.sampled_with == sampled_with:
            changed = set(batch.labels.tolist())
            by_label = zip(earlier.new_labels.tolist(), earlier.learned.draws, strict=True)
            kept_draws = {label: draws for label, draws in by_label if label not in changed}
        seed = int(np.random.default_rng([seed, len(earlier_rows.groups)]).integers(2**63))
        batch = Batch(
            matrix=_stacked(earlier_rows.matrix, batch.matrix),
            labels=np.concatenate([earlier.new_labels[earlier_rows.groups], batch.labels]),
            weights=np.concatenate([earlier_rows.weights, batch.weights]),
        )

    sampling_progress = _progress_of_stage(progress, 0) if settings.refine else progress
    draws = _sample_classes(estimation, batch, kept_draws, seed, sampling_progress)
    learned = Learned(
        settings=settings,
        hyperpriors=hyperpriors,
        sampled_with=sampled_with,
        draws=draws,
        classes=settings.table(hyperpriors, draws),
        training=TrainingRows(*batch, copies=copy_numbers(batch.matrix, batch.labels)),
        refined=None,
        seed=seed,
        ignores_unmeasured=settings.refine,
    )
    if not settings.refine:
        return learned

    refined = _refine(learned, _progress_of_stage(progress, 1))
    if progress is not None:
        progress(_TOTAL_WORK, _TOTAL_WORK)
    return replace(learned, refined=refined)


def _stacked(top: sparse.csr_array, bottom: sparse.csr_array) -> sparse.csr_array:
    """The rows of both matrices. ``bottom`` may have further columns."""
    if int(top.data.sum()) + int(bottom.data.sum()) >= MAX_COUNT:
        raise ValueError("The counts add up to 2**53 or more, which float64 cannot hold exactly.")
    widened = sparse.csr_array((top.data, top.indices, top.indptr), (top.shape[0], bottom.shape[1]))
    return sparse.vstack([widened, bottom], format="csr")


def _progress_of_stage(progress: Progress | None, stage: int) -> Progress | None:
    """A function that reports the work of stage 0 or 1 as a part of the whole."""
    if progress is None:
        return None

    def report(done: int, total: int) -> None:
        progress(stage * _STAGE_WORK + _STAGE_WORK * done // total, _TOTAL_WORK)

    return report


def _sample_classes(
    estimation: Estimation,
    batch: Batch,
    kept_draws: dict[int, GroupDraws],
    seed: int,
    progress: Progress | None,
) -> list[GroupDraws]:
    """The draws of every class in order. Only those that are not in ``kept_draws`` are sampled."""
    matrix, labels, weights = batch
    sampled_rows = np.flatnonzero(~np.isin(labels, list(kept_draws)))
    sampled_labels, groups = np.unique(labels[sampled_rows], return_inverse=True)
    sampled_matrix = matrix[sampled_rows] if kept_draws else matrix
    new_draws = estimation.run_groups(sampled_matrix, groups, seed, progress)
    by_label = dict(zip(sampled_labels.tolist(), new_draws, strict=True))

    # The sampler has seen every row once, so unequal weights are applied to its draws.
    if np.ptp(weights) > 0:
        process = published_process(estimation.process.name)
        weights_in_class = within_classes(weights, labels)
        for label, draws in by_label.items():
            rows = np.flatnonzero(labels == label)
            by_label[label] = reweighted(process, draws, matrix[rows], weights_in_class[rows])

    by_label |= kept_draws
    return [by_label[label] for label in range(len(by_label))]


def _refine(learned: Learned, progress: Progress | None) -> Refined:
    """Fit the refinement and the novelty of a model that has its draws and its training rows."""
    assert isinstance(learned.training, TrainingRows)
    merged = learned.training.merged()
    training = TrainingSet.of(learned.classes, merged)
    refinement = fit_refinement(training, learned.seed, progress)
    factor = shrinkage(refinement, training, partial(_held_out_logits, learned, merged))
    return Refined(refinement.scaled(factor), Novelty.of(training, learned.seed))


def _held_out_logits(learned: Learned, merged: MergedRows, is_held_out: np.ndarray) -> np.ndarray:
    """The logits of the merged rows in the mask, under a refinement that is fitted to the others.

    The held-out rows get a weight of 0 in the existing draws, so no class is sampled again.
    """
    given = learned.training
    assert isinstance(given, TrainingRows)
    is_original_held_out = is_held_out[merged.is_first]
    is_kept = ~is_original_held_out[given.originals]

    process = learned.classes.process
    draws = []
    for label, class_draws in enumerate(learned.draws):
        rows = np.flatnonzero(given.groups == label)
        weights = is_kept[rows].astype(float)
        draws.append(reweighted(process, at_mean(class_draws), given.matrix[rows], weights))
    classes = learned.settings.table(learned.hyperpriors, draws)
    kept = given.take(is_kept)
    refinement = fit_refinement(TrainingSet.of(classes, kept.merged()), learned.seed)

    # The held-out rows are scored as new rows would be, without their unmeasured features.
    held_out = merged.matrix[is_held_out]
    held_out = without(held_out, kept.seen().unmeasured(held_out))
    held_out = classes.with_feature_indices(held_out)
    return np.concatenate(map_scored_chunks(refinement.logits, classes, held_out))
