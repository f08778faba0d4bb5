"""All that a classifier has learnt. Learning more makes a new object and leaves the old one."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from jaxcount.classification.centroids import Centroids
from jaxcount.classification.classes import Classes
from jaxcount.classification.evidence import Evidence, map_evidence
from jaxcount.classification.leave_one_out import LeftOut
from jaxcount.classification.novelty import Novelty
from jaxcount.classification.refinement import Refinement
from jaxcount.counts.validation import MAX_COUNT
from jaxcount.inference.estimation import Estimation
from jaxcount.inference.hyperpriors import Hyperpriors
from jaxcount.inference.sampling import GroupDraws
from jaxcount.inference.scoring import AllDraws
from jaxcount.inference.sharing import Sharing
from jaxcount.numerics.threads import Progress
from jaxcount.options import choose, flag
from jaxcount.processes.vocabularies import VOCABULARIES

Layout = TypeVar("Layout", Classes, AllDraws)


@dataclass(frozen=True)
class Settings:
    process: str
    vocabulary: str
    refine: bool
    num_features: int

    def __post_init__(self) -> None:
        choose("vocabulary", self.vocabulary, VOCABULARIES)
        flag("refine", self.refine)

    def lay_out(
        self, layout: type[Layout], hyperpriors: Hyperpriors, draws: list[GroupDraws]
    ) -> Layout:
        """The draws of all classes, as their means or as they are."""
        return layout.from_draws(
            self.process, self.vocabulary, hyperpriors, draws, self.num_features
        )


class Refined(NamedTuple):
    classes: Classes
    refinement: Refinement
    novelty: Novelty | None


@dataclass(frozen=True)
class Learned:
    """It holds only NumPy and SciPy arrays.

    Attributes:
        sampled_with: the settings on which the draws depend.
        matrix, groups: the training rows, and the number of each one's class.
        rule: every draw of every class, or their means and the refinement.
    """

    settings: Settings
    hyperpriors: Hyperpriors
    sampled_with: tuple[object, ...]
    matrix: sparse.csr_array
    groups: np.ndarray
    draws: list[GroupDraws]
    rule: AllDraws | Refined
    seed: int

    @property
    def sharing(self) -> Sharing:
        return (self.rule.classes if isinstance(self.rule, Refined) else self.rule).sharing

    def parts(self) -> dict[str, Any]:
        """The arguments of `of`. They leave out the layouts for scoring, which the draws give."""
        parts = {name: value for name, value in vars(self).items() if name != "rule"}
        return parts | {"refined": self.rule[1:] if isinstance(self.rule, Refined) else None}

    @classmethod
    def of(cls, *, refined: Any, **parts: Any) -> "Learned":
        settings, given = parts["settings"], (parts["hyperpriors"], parts["draws"])
        if refined is None:
            return cls(**parts, rule=settings.lay_out(AllDraws, *given))
        return cls(**parts, rule=Refined(settings.lay_out(Classes, *given), *refined))

    def scores(self, rows: sparse.csr_array, progress: Progress | None = None) -> np.ndarray:
        """Rows × classes: the logits without the class prior."""
        if isinstance(self.rule, AllDraws):
            return self.rule.log_likelihood(rows, progress)
        classes, refinement, _ = self.rule
        result = np.empty((rows.shape[0], classes.num_classes))

        def fill(evidence: Evidence) -> None:
            result[evidence.rows] = refinement.logits(evidence)

        map_evidence(fill, classes, classes.placed(rows), progress=progress)
        return result

    def contributions(
        self, rows: sparse.csr_array, first: np.ndarray, second: np.ndarray | None
    ) -> np.ndarray:
        """For each non-zero, what it adds to its row's first class, less that of the second."""
        classes = self._classes()
        refinement = self.rule.refinement if isinstance(self.rule, Refined) else None

        def pick(evidence: Evidence) -> np.ndarray:
            values = evidence.values if refinement is None else refinement.contributions(evidence)
            entries, owners = np.arange(len(values)), evidence.rows.start + evidence.owners
            others = 0 if second is None else values[entries, second[owners]]
            return values[entries, first[owners]] - others

        return np.concatenate(map_evidence(pick, classes, classes.placed(rows)))

    def novelty(self, rows: sparse.csr_array) -> np.ndarray:
        classes = self._classes()
        if isinstance(self.rule, Refined):
            novelty = self.rule.novelty
        else:
            novelty = Novelty.of(*_without_each_row(classes, self.matrix, self.groups), self.seed)
        if novelty is None:
            raise ValueError(
                "Novelty is measured against training rows left out of their class, so a class "
                "needs two rows or more, and not only empty ones."
            )
        return novelty.scores(classes, classes.placed(rows))

    def _classes(self) -> Classes:
        if isinstance(self.rule, Refined):
            return self.rule.classes
        return self.settings.lay_out(Classes, self.hyperpriors, self.draws)


def learn(
    settings: Settings,
    estimation: Estimation,
    matrix: sparse.csr_array,
    groups: np.ndarray,
    seed: int,
    progress: Progress | None,
    earlier: Learned | None,
    renumbered: np.ndarray,
) -> Learned:
    """Learn from these rows and any earlier ones, whose classes now have the numbers given."""
    sampled_with = settings.process, estimation.hyperpriors, estimation.method, estimation.schedule
    draws: dict[int, GroupDraws] = {}
    if earlier is not None:
        if earlier.sampled_with == sampled_with:
            draws = dict(zip(renumbered.tolist(), earlier.draws, strict=True))
            draws = {index: draws[index] for index in draws.keys() - set(groups.tolist())}
        seed = int(np.random.default_rng([seed, len(earlier.groups)]).integers(2**63))
        matrix = _stacked(earlier.matrix, matrix)
        groups = np.concatenate([renumbered[earlier.groups], groups])

    def stage(number: int) -> Progress | None:
        if progress is None or not settings.refine:
            return progress
        return lambda done, total: progress(number * 500 + 500 * done // total, 1000)

    stale = np.flatnonzero(~np.isin(groups, list(draws)))
    touched, numbers = np.unique(groups[stale], return_inverse=True)
    fresh = estimation.run_groups(matrix[stale] if draws else matrix, numbers, seed, stage(0))
    draws.update(zip(touched.tolist(), fresh, strict=True))
    ordered = [draws[index] for index in range(len(draws))]

    hyperpriors = estimation.hyperpriors
    rule: AllDraws | Refined
    if settings.refine:
        # Optax takes a while to import.
        from jaxcount.classification.training import fit_refinement

        classes = settings.lay_out(Classes, hyperpriors, ordered)
        training = _without_each_row(classes, matrix, groups)
        refinement = fit_refinement(*training, seed, stage(1))
        rule = Refined(classes, refinement, Novelty.of(*training, seed))
        if progress is not None:
            progress(1000, 1000)
    else:
        rule = settings.lay_out(AllDraws, hyperpriors, ordered)
    return Learned(settings, hyperpriors, sampled_with, matrix, groups, ordered, rule, seed)


def _without_each_row(
    classes: Classes, matrix: sparse.csr_array, groups: np.ndarray
) -> tuple[Classes, sparse.csr_array, LeftOut, Centroids]:
    rows = classes.placed(matrix)
    left_out = LeftOut.of(classes, rows, groups)
    return classes, rows, left_out, Centroids.of(classes, rows, left_out)


def _stacked(top: sparse.csr_array, bottom: sparse.csr_array) -> sparse.csr_array:
    if int(top.data.sum()) + int(bottom.data.sum()) >= MAX_COUNT:
        raise ValueError("The counts add up to 2**53 or more, which float64 cannot hold exactly.")
    widened = sparse.csr_array((top.data, top.indices, top.indptr), (top.shape[0], bottom.shape[1]))
    return sparse.vstack([widened, bottom], format="csr")
