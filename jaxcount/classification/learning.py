"""All that a classifier has learnt. Learning more makes a new object and leaves the old one."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from jaxcount.arguments import choose, flag
from jaxcount.classification.centroids import Centroids
from jaxcount.classification.class_table import ClassTable, at_mean
from jaxcount.classification.copies import copy_numbers
from jaxcount.classification.cpu_scoring import Evidence, log_likelihood, map_evidence
from jaxcount.classification.leave_one_out import LeftOut
from jaxcount.classification.novelty import Novelty, Thresholds
from jaxcount.classification.refinement import Refinement
from jaxcount.classification.row_weights import reweighted, within_classes
from jaxcount.classification.shrinkage import shrinkage
from jaxcount.classification.training import fit_refinement
from jaxcount.classification.training_rows import MergedRows, TrainingRows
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


@dataclass(frozen=True)
class ClassifierSettings:
    process: str
    vocabulary: str
    refine: bool
    num_features: int

    def __post_init__(self) -> None:
        choose("vocabulary", self.vocabulary, VOCABULARIES)
        flag("refine", self.refine)

    def table(self, hyperpriors: Hyperpriors, draws: list[GroupDraws]) -> ClassTable:
        """The draws of all classes. A refined classifier scores under their means."""
        draws = list(map(at_mean, draws)) if self.refine else draws
        return ClassTable.from_draws(
            self.process, self.vocabulary, hyperpriors, draws, self.num_features
        )


_Part = TypeVar("_Part")
_Training = tuple[ClassTable, sparse.csr_array, LeftOut, Centroids]


class Refined(NamedTuple):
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

    Attributes:
        sampled_with: the settings on which the draws depend.
        training: the training rows, or their summary if the model was saved without them.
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
        return self.training.seen if isinstance(self.training, Summary) else self.training.seen()

    @property
    def class_totals(self) -> sparse.csr_array:
        if isinstance(self.training, Summary):
            return self.training.class_totals
        return summed(self.training.matrix, self.training.groups)

    def summary(self) -> Summary:
        novelty = self._novelty
        thresholds = None if novelty is None else self.thresholds
        return Summary(self.seen, self.class_totals, novelty, thresholds)

    def ignored(self, rows: sparse.csr_array, measured_width: int) -> np.ndarray:
        """A mask of the non-zeros that are no evidence, and must be dropped before scoring."""
        if self.ignores_unmeasured:
            return self.seen.unmeasured(rows)
        remedy = "fit the model again" if self.settings.refine else "use refine=True"
        self.seen.check_measured(rows, measured_width, remedy)
        return np.zeros(rows.nnz, bool)

    def scores(self, rows: sparse.csr_array, progress: Progress | None = None) -> np.ndarray:
        """Rows × classes: the logits without the class prior."""
        classes = self.classes
        rows = self.classes.placed(rows)
        if self.refined is None:
            return log_likelihood(classes, rows, progress)
        logits = self.refined.refinement.logits
        return np.concatenate(map_evidence(logits, classes, rows, progress=progress))

    def contributions(
        self, rows: sparse.csr_array, first: np.ndarray, second: np.ndarray | None
    ) -> np.ndarray:
        """For each non-zero, what it adds to its row's first class, less that of the second."""
        classes = self._at_mean
        refinement = self.refined and self.refined.refinement

        def pick(evidence: Evidence) -> np.ndarray:
            values = refinement.contributions(evidence) if refinement else evidence.values
            entries = np.arange(len(values))
            row_indices = evidence.rows.start + evidence.row_indices
            others = 0 if second is None else values[entries, second[row_indices]]
            return values[entries, first[row_indices]] - others

        return np.concatenate(map_evidence(pick, classes, classes.placed(rows)))

    def novelty(self, rows: sparse.csr_array) -> np.ndarray:
        if self.ignores_unmeasured:
            rows = without(rows, self.seen.unmeasured_beside_known(rows))
        return _available(self._novelty).scores(self._at_mean, self._at_mean.placed(rows))

    @cached_property
    def _novelty(self) -> Novelty | None:
        if self.refined is not None:
            return self.refined.novelty
        if isinstance(self.training, Summary):
            return self.training.novelty
        return Novelty.of(*_without_each_row(self._at_mean, self.training.merged()), self.seed)

    @cached_property
    def thresholds(self) -> Thresholds:
        """From the novelty scores of training rows that are left out of their class."""
        if isinstance(self.training, Summary):
            return _available(self.training.thresholds)
        training = _without_each_row(self._at_mean, self.training.merged())
        scores = _available(self._novelty).of_members(*training, self.seed)
        # A model from a file of format 1 or 2 must answer as it did.
        return Thresholds.of(scores, every_rank=self.training.copies is None)

    @cached_property
    def _at_mean(self) -> ClassTable:
        if self.settings.refine:
            return self.classes
        return replace(self.settings, refine=True).table(self.hyperpriors, self.draws)


def _available(part: _Part | None) -> _Part:
    if part is None:
        raise ValueError(
            "Novelty is measured against training rows left out of their class, so a class "
            "needs two rows or more that differ, and not only empty ones."
        )
    return part


def learn(
    settings: ClassifierSettings,
    estimation: Estimation,
    matrix: sparse.csr_array,
    groups: np.ndarray,
    weights: np.ndarray,
    seed: int,
    progress: Progress | None,
    earlier: Learned | None,
    renumbered: np.ndarray,
) -> Learned:
    """Fit the classifier to these rows and to those of ``earlier``.

    ``renumbered[i]`` is the new number of earlier class i. A class without new rows keeps its
    draws, unless the sampler's settings have changed.
    """
    hyperpriors = estimation.hyperpriors
    how = estimation.method, estimation.sampler, estimation.schedule
    sampled_with = settings.process, hyperpriors, *how
    draws: dict[int, GroupDraws] = {}
    if earlier is not None:
        assert isinstance(earlier.training, TrainingRows)
        before = earlier.training
        if earlier.sampled_with == sampled_with:
            draws = dict(zip(renumbered.tolist(), earlier.draws, strict=True))
            draws = {index: draws[index] for index in draws.keys() - set(groups.tolist())}
        seed = int(np.random.default_rng([seed, len(before.groups)]).integers(2**63))
        matrix = _stacked(before.matrix, matrix)
        groups = np.concatenate([renumbered[before.groups], groups])
        weights = np.concatenate([before.weights, weights])

    def stage(number: int) -> Progress | None:
        if progress is None or not settings.refine:
            return progress
        return lambda done, total: progress(number * 500 + 500 * done // total, 1000)

    stale = np.flatnonzero(~np.isin(groups, list(draws)))
    touched, numbers = np.unique(groups[stale], return_inverse=True)
    fresh = estimation.run_groups(matrix[stale] if draws else matrix, numbers, seed, stage(0))
    if np.ptp(weights) > 0:
        relative = within_classes(weights, groups)
        members = (np.flatnonzero(groups == index) for index in touched)
        fresh = [
            reweighted(published_process(settings.process), one, matrix[rows], relative[rows])
            for one, rows in zip(fresh, members, strict=True)
        ]
    draws.update(zip(touched.tolist(), fresh, strict=True))
    ordered = [draws[index] for index in range(len(draws))]

    classes = settings.table(hyperpriors, ordered)
    refined = None
    given = TrainingRows(matrix, groups, weights, copy_numbers(matrix, groups))
    if settings.refine:
        merged = given.merged()
        training = _without_each_row(classes, merged)
        refinement = fit_refinement(*training, merged.weights, seed, stage(1))
        _, rows, left_out, _ = training
        logits = partial(_held_out_logits, settings, hyperpriors, ordered, given, merged, seed)
        margins = partial(_margins, refinement, classes, rows, merged.labels)
        refinement = refinement.scaled(shrinkage(logits, margins, rows, left_out, merged.weights))
        refined = Refined(refinement, Novelty.of(*training, seed))
        if progress is not None:
            progress(1000, 1000)
    return Learned(
        settings=settings,
        hyperpriors=hyperpriors,
        sampled_with=sampled_with,
        training=given,
        draws=ordered,
        classes=classes,
        refined=refined,
        seed=seed,
        ignores_unmeasured=settings.refine,
    )


def _held_out_logits(
    settings: ClassifierSettings,
    hyperpriors: Hyperpriors,
    draws: list[GroupDraws],
    given: TrainingRows,
    merged: MergedRows,
    seed: int,
    held: np.ndarray,
) -> np.ndarray:
    """The logits of the merged rows in the mask ``held``, under a refinement fitted to the others.

    The held rows get weight 0 in the existing draws, so no class is sampled again.
    """
    is_kept = ~held[merged.is_first][given.originals]
    process = published_process(settings.process)
    members = (np.flatnonzero(given.groups == index) for index in range(len(draws)))
    draws = [
        reweighted(process, at_mean(one), given.matrix[rows], 1.0 * is_kept[rows])
        for one, rows in zip(draws, members, strict=True)
    ]
    classes = settings.table(hyperpriors, draws)
    kept = given.take(is_kept)
    others = kept.merged()
    refinement = fit_refinement(*_without_each_row(classes, others), others.weights, seed)
    rows = merged.matrix[held]
    rows = classes.placed(without(rows, kept.seen().unmeasured(rows)))
    return np.concatenate(map_evidence(refinement.logits, classes, rows))


def _margins(
    refinement: Refinement, classes: ClassTable, rows: sparse.csr_array, labels: np.ndarray
) -> np.ndarray:
    """Each row's logit for its own class, less its highest other one."""

    def margin(evidence: Evidence) -> np.ndarray:
        logits = refinement.logits(evidence)
        is_own = labels[evidence.rows, None] == np.arange(classes.num_classes)
        return logits[is_own] - np.where(is_own, -np.inf, logits).max(1)

    return np.concatenate(map_evidence(margin, classes, rows))


def _without_each_row(classes: ClassTable, merged: MergedRows) -> _Training:
    rows = classes.placed(merged.matrix)
    left_out = LeftOut.of(classes, rows, merged.labels, merged.class_weights, merged.is_first)
    return classes, rows, left_out, Centroids.of(classes, rows, left_out)


def _stacked(top: sparse.csr_array, bottom: sparse.csr_array) -> sparse.csr_array:
    if int(top.data.sum()) + int(bottom.data.sum()) >= MAX_COUNT:
        raise ValueError("The counts add up to 2**53 or more, which float64 cannot hold exactly.")
    widened = sparse.csr_array((top.data, top.indices, top.indptr), (top.shape[0], bottom.shape[1]))
    return sparse.vstack([widened, bottom], format="csr")
