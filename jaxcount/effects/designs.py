"""The regression that tests one contrast: its rows, columns, strata and independent units.

`design_of` drops the columns that adjust nothing and the strata that say nothing, and refuses a
contrast that cannot be told from its covariates.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.arguments import option
from jaxcount.effects.contrasts import MOST_COLUMNS, Contrast, Group, num_replicates
from jaxcount.effects.studies import Study

_NEGLIGIBLE = 1e-7  # beside columns whose standard deviation is a half


class Sandwich(NamedTuple):
    """How a sandwich variance behaves if rows are independent (Bell and McCaffrey, 2002)."""

    bias: float  # its mean, over the true variance
    freedom: float  # its degrees of freedom


@dataclass(frozen=True)
class Design:
    """One contrast, on the rows that say something about it.

    Attributes:
        rows: their positions in the table of counts.
        columns: rows × covariates, centred and scaled. The first is tested.
        unit: the change of the tested variable that one unit of its column stands for.
        sides: 1 for a row whose mean the contrast adds, −1 if it subtracts it, and otherwise 0.
        strata: each row's stratum, numbered from 0. Without strata, all are 0.
        subjects: each row's subject, numbered from 0, if there are any.
        weights: each row's, which is below 1 only if its subject has more rows than most.
    """

    name: str
    rows: np.ndarray
    columns: np.ndarray
    unit: float
    groups: list[Group]
    sides: np.ndarray
    strata: np.ndarray
    subjects: np.ndarray | None
    weights: np.ndarray

    @property
    def num_strata(self) -> int:
        return int(self.strata.max()) + 1

    @property
    def freedom(self) -> int:
        """The residuals' degrees of freedom."""
        return len(self.rows) - self.num_strata - self.columns.shape[1]

    @property
    def clusters(self) -> np.ndarray:
        """Numbers for the units whose responses are independent: subjects, strata or rows."""
        if self.subjects is not None:
            return self.subjects
        return self.strata if self.num_strata > 1 else np.arange(len(self.rows))

    @cached_property
    def within_strata(self) -> np.ndarray:
        """The columns less their strata's means, times the roots of the weights."""
        weighted = np.column_stack([self.columns, np.ones(len(self.rows))]) * self.weights[:, None]
        sums = pd.DataFrame(weighted).groupby(self.strata).transform("sum").to_numpy()
        return (self.columns - sums[:, :-1] / sums[:, -1:]) * np.sqrt(self.weights)[:, None]

    @cached_property
    def influences(self) -> np.ndarray:
        """The factor of each row in the least-squares estimate of the tested coefficient."""
        return np.linalg.pinv(self.within_strata)[0] * np.sqrt(self.weights)

    def leverages(self, weights: np.ndarray) -> np.ndarray:
        """Those of the rows in a weighted regression on the columns and one intercept."""
        columns = np.column_stack([np.ones(len(weights)), self.columns])
        return (np.linalg.qr(np.sqrt(weights)[:, None] * columns).Q ** 2).sum(1)

    @cached_property
    def sandwich(self) -> Sandwich:
        # The clusters' scores have the covariance diag(own) − fitted fittedᵀ. The sandwich is the
        # sum of their squares, so its moments follow from the traces of that and of its square.
        rows = np.arange(len(self.rows))
        scores = sparse.csr_array((self.influences / np.sqrt(self.weights), (self.clusters, rows)))
        shares = self.weights / np.bincount(self.strata, self.weights)[self.strata]
        intercepts = sparse.csr_array((np.sqrt(shares), (rows, self.strata)))
        slopes = sparse.csr_array(scores @ np.linalg.qr(self.within_strata).Q)
        fitted = sparse.hstack([slopes, scores @ intercepts], "csr")
        own = scores.power(2).sum(1)
        lost = fitted.power(2).sum(1)
        trace = own.sum() - lost.sum()
        square_trace = own @ (own - 2 * lost) + (fitted.T @ fitted).power(2).sum()
        return Sandwich(trace / own.sum(), trace**2 / max(square_trace, 1e-300))

    def with_subjects(self, subjects: np.ndarray) -> Self:
        """The design in which no subject weighs more on its side than one of the median size.

        A large subject's own effect would otherwise pass for its group's, and leave no residual.
        """
        rows = pd.DataFrame({"side": self.sides, "subject": subjects})
        sizes = rows.groupby(["side", "subject"]).size()
        weights = (sizes.groupby("side").transform("median") / sizes).clip(upper=1)
        by_row = weights.loc[pd.MultiIndex.from_frame(rows)].to_numpy()
        return replace(self, subjects=subjects, weights=by_row)

    def on(self, is_kept: np.ndarray) -> Self:
        """The design of some of the rows."""
        columns = self.columns[is_kept]
        return replace(
            self,
            rows=self.rows[is_kept],
            columns=columns - columns.mean(0),
            groups=[group._replace(members=group.members[is_kept]) for group in self.groups],
            sides=self.sides[is_kept],
            weights=self.weights[is_kept],
            strata=pd.factorize(self.strata[is_kept])[0],
            subjects=None if self.subjects is None else pd.factorize(self.subjects[is_kept])[0],
        )


def _centred(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    means = pd.DataFrame(values).groupby(labels).transform("mean")
    return values - means.to_numpy().reshape(values.shape)


class Reduction(NamedTuple):
    """What remains of some columns, the first of which is tested, after dropping any needless.

    Attributes:
        kept: the tested column, and the covariates that earlier ones do not imply.
        culprit: the column with which the others first imply the tested one, if they do. It is 0
            if the tested column is all zeros.
    """

    kept: list[int]
    culprit: int | None


def reduced(columns: np.ndarray) -> Reduction:
    """By Gram-Schmidt, in which each covariate is taken out of the later and the tested columns."""
    residuals = columns / np.sqrt(len(columns))
    kept = [0]
    for index in range(columns.shape[1]):
        length = np.linalg.norm(residuals[:, index])
        if index and length > _NEGLIGIBLE:
            kept.append(index)
            direction = residuals[:, index] / length
            residuals -= np.outer(direction, direction @ residuals)
        if np.linalg.norm(residuals[:, 0]) <= _NEGLIGIBLE:
            return Reduction(kept, index)
    return Reduction(kept, None)


def design_of(study: Study, contrast: Contrast) -> Design:
    """The design of one of a study's contrasts, checked."""
    named = pd.concat([contrast.columns, study.covariates], axis=1)
    columns = named.to_numpy(float)
    # In units of two standard deviations, a number is on the scale of a balanced indicator.
    units = np.where(np.ptp(columns, axis=0) > 0, 2 * columns.std(0), 1)
    columns = (columns - columns.mean(0)) / units
    strata, subjects = (
        None if labels is None else labels.cat.codes.to_numpy(np.int64)
        for labels in (study.strata, study.subjects)
    )
    design = Design(
        name=contrast.name,
        rows=study.rows,
        columns=columns,
        unit=float(units[0]),
        groups=contrast.groups,
        sides=sum((x.sign * x.members for x in contrast.groups), np.zeros(len(columns), int)),
        strata=np.zeros(len(columns), int) if strata is None else strata,
        subjects=subjects,
        weights=np.ones(len(columns)),
    )
    _check_replicates(design)

    kept, culprit = reduced(design.within_strata)
    if culprit is not None:
        raise ValueError(_confounding(study, contrast, list(named.columns), culprit))
    if len(kept) > MOST_COLUMNS:
        raise ValueError(f"The design has {len(kept)} columns, and the limit is {MOST_COLUMNS}.")
    design = replace(design, columns=columns[:, kept])
    if not contrast.groups:
        design = replace(design, sides=np.sign(design.influences.round(12)).astype(int))

    design = _focused(_within_subjects(design))
    if design.subjects is not None:
        design = design.with_subjects(design.subjects)
    elif design.num_strata == 2:
        # Two strata cannot show whether their responses differ, and fit better as a covariate.
        columns = np.column_stack([design.columns, design.strata - design.strata.mean()])
        design = replace(design, columns=columns, strata=np.zeros_like(design.strata))
    if design.freedom < 1 or design.sandwich.bias < _NEGLIGIBLE:
        replicates = "rows" if design.freedom < 1 else "subjects or strata"
        raise ValueError(
            f"The design has as many parameters as its {replicates}, which leaves nothing from "
            "which to judge the noise. Use fewer covariates."
        )
    return design


def _if_estimable(design: Design) -> Design | None:
    """The design without any needless columns, unless it cannot estimate its contrast."""
    kept, culprit = reduced(design.within_strata)
    result = replace(design, columns=design.columns[:, kept])
    return result if culprit is None and result.freedom > 0 else None


def _within_subjects(design: Design) -> Design:
    """The design with its subjects as strata, if the contrast lies mostly within subjects."""
    subjects = design.subjects
    if subjects is None:
        return design
    are_nested = not _centred(design.strata, subjects).any()
    within = _centred(design.influences, subjects)
    if not are_nested or 2 * (within**2).sum() < (design.influences**2).sum():
        return design
    return _if_estimable(replace(design, strata=subjects)) or design


def _focused(design: Design) -> Design:
    """The design without the strata that say nothing of the contrast.

    A feature's noise differs between strata, so theirs would give a wrong variance. Groups that
    never share a stratum are compared through other groups, and then all are needed.
    """
    varies = np.abs(design.within_strata[:, 0]) > _NEGLIGIBLE
    is_kept = np.isin(design.strata, design.strata[varies])
    return design if is_kept.all() else _if_estimable(design.on(is_kept)) or design


def _check_replicates(design: Design) -> None:
    noun = "row" if design.subjects is None else "subject"
    for group in design.groups:
        size = num_replicates(group.members, design.subjects)
        if size < 2:
            raise ValueError(
                f"The group {group.name!r} has {'only one' if size else 'no usable'} {noun}, so "
                f"its variation is unknown. Each group needs at least two {noun}s. To compare the "
                "others, list them as groups."
            )


def _confounding(study: Study, contrast: Contrast, names: list[str], culprit: int) -> str:
    """The message for a contrast that the columns up to ``culprit`` imply."""
    if names[culprit] != names[0]:
        others = " and the covariates before it" if set(names[1:culprit]) - {names[0]} else ""
        return (
            f"{names[0]!r} is confounded with {names[culprit]!r}{others}: one follows from the "
            "other, so their effects cannot be told apart."
        )
    if study.strata is None:
        return f"{contrast.name!r} is the same in every row: nothing to compare."
    return (
        f"{contrast.name!r} is confounded with the strata: no {study.strata.name} has both sides "
        f"of it. Give that column as {option('subject')}, or list the other groups."
    )
