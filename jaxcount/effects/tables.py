"""`feature_effects`, and the table of fold changes and tests that it returns."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import count, zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse, stats

from jaxcount.arguments import CountsLike, RandomState, number_between, probability, whole_number
from jaxcount.counts.features import descriptions_of
from jaxcount.counts.matching import TOKENS
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import Counts, row_values
from jaxcount.effects.comparison import Effects, compare, job_of
from jaxcount.effects.depths import FEWEST_FEATURES, Depths, estimated_depths
from jaxcount.effects.designs import Design, design_of
from jaxcount.effects.moderation import shrunken
from jaxcount.effects.shuffles import shuffled_calls
from jaxcount.effects.studies import Request, Study, study_of
from jaxcount.effects.variables import warn_of_left_out
from jaxcount.mcmc.schedules import seed_from
from jaxcount.runtime.placement import placed
from jaxcount.runtime.threads import Progress

NOT_IN_THE_MEAN = "a change in prevalence, more than in the mean"

_FEWEST_ROWS = 3
"""A feature is tested only if this many rows have it, unless a group is smaller."""

_MOST_CELLS = 2**30
"""The limit on the tested features × rows."""


def feature_effects(
    counts: CountsLike,
    variable: ArrayLike,
    *,
    formula: str | None = None,
    adjust_for: ArrayLike | Mapping[str, ArrayLike] | None = None,
    strata: ArrayLike | None = None,
    subject: ArrayLike | None = None,
    groups: Sequence[Hashable] | None = None,
    against: str | None = None,
    continuous: str | Sequence[str] | bool | None = None,
    depth: ArrayLike | None = None,
    log2_threshold: float = 0.0,
    min_prevalence: float = 0.1,
    level: float = 0.95,
    num_shuffles: int = 0,
    false_discovery_rate: float = 0.05,
    layer: str | None = None,
    random_state: RandomState = 0,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Which features differ between groups, or change with a variable.

    Each feature has a negative binomial regression. It is fitted to the square roots of the counts,
    which a few bursts cannot swamp, and its variance is moderated across features.

    Args:
        counts: rows × features: dense, sparse, a data frame, an AnnData or `Counts`.
        variable: the groups, or a number for each row. Like ``adjust_for``, ``strata``, ``subject``
            and ``depth``, it is a header of ``row_data``, or the values themselves. ``"label"``
            stands for the labels. With a formula, it is a term or a weighted sum of coefficients.
        formula: the model in terms of ``row_data``, such as ``"~ batch + genotype * treatment"``.
        adjust_for: one further covariate, or a list or table of them.
        strata: pairs or batches. Rows are compared only within these.
        subject: whose rows these are, if some are of one patient, animal or site.
        groups: those to compare, with the reference first. By default, all in sorted order.
        against: ``"rest"`` compares each group with all the others, in place of the reference.
        continuous: the names of variables that are amounts, though they look like codes: text, or a
            few whole numbers that repeat. True stands for all such numbers.
        depth: the rows' relative depths. By default they are estimated from the counts.
        log2_threshold: test whether the size of the log₂ fold change is above this.
        min_prevalence: a feature is tested if at least three rows have it, and this share of twice
            the smaller group. One that a whole group has is always tested.
        level: the probability of each interval.
        num_shuffles: how often to repeat the tests with the variable shuffled within the design.
        false_discovery_rate: the q-value up to which a shuffle's feature counts as a call.
        layer: the AnnData layer that holds the counts.
        random_state: the seed of the shuffles.
        progress: called with the shuffles done and their total.

    Returns:
        A row for each ``contrast`` and feature, by increasing ``p_value``. It has the
        ``log2_fold_change`` from ``lower`` to ``upper``, a ``shrunken`` one for ranking, the signed
        ``statistic``, and a Benjamini-Hochberg ``q_value``. ``note`` marks features that a group
        lacks, whose fold change is infinite, and those that cannot be tested, which have NaN.
        Several contrasts also get an ``overall_q_value``. ``attrs`` has each contrast's
        ``num_rows`` and the ``common_log2_change`` that was taken for a difference in depth, the
        rows' ``depths``, and the ``shuffled_calls`` of each shuffle.

    Examples:
        >>> counts = [[9, 50], [12, 46], [10, 55], [80, 52], [95, 47], [88, 51]]
        >>> table = feature_effects(counts, list("aaabbb"), depth=[1] * 6)
        >>> table.log2_fold_change[table.q_value < 0.05].round(1).to_dict()
        {0: 3.1}
    """
    counts = as_counts(counts, layer)
    rng = np.random.default_rng(seed_from(random_state))
    settings = _Settings(
        log2_threshold=number_between("log2_threshold", log2_threshold, 0, 100),
        min_prevalence=number_between("min_prevalence", min_prevalence, 0, 1),
        level=probability("level", level),
        false_discovery_rate=probability("false_discovery_rate", false_discovery_rate),
    )
    num_shuffles = whole_number("num_shuffles", num_shuffles, minimum=0, maximum=10_000)
    if not counts.matrix.nnz:
        raise ValueError("Every count is 0, so there is nothing to compare.")
    request = Request(variable, formula, adjust_for, strata, subject, groups, against, continuous)
    study = study_of(counts, request)
    designs = [design_of(study, contrast) for contrast in study.contrasts]
    _warn_of_unmatched_rows(counts, study, designs)
    depths = _depths(counts, study.rows, depth)

    tables = []
    commons = []
    common_changes = {}
    calls_by_contrast = []
    num_done = count(1)
    for design in designs:
        analysis = _Analysis(counts.matrix, design, depths, settings)
        effects = analysis.effects(design)
        tables.append(analysis.table(effects, has_shares=against is not None))
        commons.append(effects.common)
        common_changes[design.name] = float(effects.common * analysis.log2_per_effect)

        def num_calls(shuffled: Design, analysis: _Analysis = analysis) -> int:
            number = analysis.num_calls(shuffled)
            if progress is not None:
                progress(next(num_done), num_shuffles * len(designs))
            return number

        if num_shuffles:
            rate = settings.false_discovery_rate
            calls_by_contrast.append(shuffled_calls(design, num_calls, num_shuffles, rng, rate))

    table = _joined_table(counts, tables)
    table.attrs = {
        "num_rows": {design.name: len(design.rows) for design in designs},
        "depth": depths.method,
        "common_log2_change": common_changes,
        "depths": _used_depths(depths, designs, commons).tolist(),
        "shuffled_calls": [sum(calls) for calls in zip_longest(*calls_by_contrast, fillvalue=0)],
    }
    return table


def _warn_of_unmatched_rows(counts: Counts, study: Study, designs: list[Design]) -> None:
    rows = np.setdiff1d(study.rows, np.concatenate([design.rows for design in designs]))
    if len(rows):
        reason = "nothing to be compared with in their subject or stratum"
        warn_of_left_out(counts, rows, reason)


# Depths. A row that is not in the study has NaN.


def _depths(counts: Counts, rows: np.ndarray, given: ArrayLike | None) -> Depths:
    """The user's, checked, or else estimates."""
    values = np.full(len(counts), np.nan)
    if given is None:
        matrix = counts.matrix[rows]
        if len(np.unique(matrix.indices)) < FEWEST_FEATURES:
            raise ValueError("There are too few features to estimate the depths. Give depth.")
        values[rows], method = estimated_depths(matrix)
        return Depths(values, method)

    as_given = row_values(counts, given, "depth")
    values[rows] = pd.to_numeric(as_given, errors="coerce").to_numpy(float, na_value=np.nan)[rows]
    is_valid = np.isfinite(values[rows]) & (values[rows] > 0)
    if not is_valid.all():
        row = rows[is_valid.argmin()]
        raise ValueError(
            f"depth must be a positive number, but row {row} has {as_given.tolist()[row]!r}."
        )
    return Depths(values, "given")


def _used_depths(depths: Depths, designs: list[Design], commons: list[float]) -> np.ndarray:
    """The depths, moved as little as will take up each contrast's common change."""
    influences = np.zeros((len(designs), len(depths.values)))
    for line, design in zip(influences, designs, strict=True):
        line[design.rows] = design.influences
    log_depths = np.log(depths.values) + np.linalg.lstsq(influences, commons, rcond=1e-8)[0]
    return np.exp(log_depths - np.nanmean(log_depths))


# One contrast.


class _Settings(NamedTuple):
    log2_threshold: float
    min_prevalence: float
    level: float
    false_discovery_rate: float


class _Analysis:
    """The features that one contrast can test, and their results.

    Attributes:
        matrix: the design's rows, with every feature.
        occurrences: for each of the design's groups, the number of its rows that have each feature.
        tested: the columns of the features that are common enough.
    """

    def __init__(
        self, matrix: sparse.csr_array, design: Design, depths: Depths, settings: _Settings
    ) -> None:
        self.matrix = matrix[design.rows]
        self.design = design
        self.settings = settings
        self.log_depths = np.log(depths.values[design.rows])
        self.log_depths -= self.log_depths.mean()
        self.occurrences = [self.matrix[group.members].count_nonzero(0) for group in design.groups]
        self.tested = self._common_features()
        self.by_feature = self.matrix.T.tocsr()[self.tested]
        self.is_relative = depths.method != "given"
        self.log2_per_effect = 1 / (design.unit * np.log(2))

    def _common_features(self) -> np.ndarray:
        """The choice looks at no row's group, or it would favour chance differences."""
        num_rows = len(self.design.rows)
        sizes = [int(group.members.sum()) for group in self.design.groups]
        share_of = 2 * min(sizes) if sizes else num_rows
        least_rows = max(int(np.ceil(self.settings.min_prevalence * share_of)), _FEWEST_ROWS)
        least_rows = min([least_rows, *(max(size, 2) for size in sizes)])
        occurrences = sum(self.occurrences) if sizes else self.matrix.count_nonzero(0)
        tested = np.flatnonzero(occurrences >= least_rows)
        if not len(tested):
            raise ValueError(
                f"No feature is in {least_rows} or more of the {num_rows:,} rows, so none can be "
                "tested."
            )
        if len(tested) * num_rows > _MOST_CELLS:
            raise ValueError(
                f"{len(tested):,} features in {num_rows:,} rows pass the limit of {_MOST_CELLS:,} "
                "cells. Raise min_prevalence or, for single cells, add up those of each sample."
            )
        return tested

    def effects(self, design: Design) -> Effects:
        """Under the design, or a shuffle of it."""
        with placed(job_of(self.by_feature, design)):
            return compare(self.by_feature, self.log_depths, design, is_relative=self.is_relative)

    def num_calls(self, design: Design) -> int:
        test = self.effects(design).test(self.settings.log2_threshold / self.log2_per_effect)
        return int((test.q_value <= self.settings.false_discovery_rate).sum())

    def _lacking(self, sign: int) -> np.ndarray:
        """For each feature, whether a group on this side of the contrast lacks it."""
        is_lacking = np.zeros(self.matrix.shape[1], bool)
        for group, occurrences in zip(self.design.groups, self.occurrences, strict=True):
            is_lacking |= (occurrences == 0) & (group.sign == sign)
        return is_lacking

    def _fold_changes(self, effects: Effects) -> dict[str, np.ndarray]:
        estimates = effects.estimates * self.log2_per_effect
        towards, away = np.multiply(effects.widths(self.settings.level), self.log2_per_effect)
        lower = estimates - np.where(estimates > 0, towards, away)
        upper = estimates + np.where(estimates > 0, away, towards)
        errors = effects.widths(stats.norm.cdf(2) - stats.norm.cdf(-2))[0] / 2
        moderate = shrunken(effects.estimates, errors) * self.log2_per_effect

        # If a group lacks the feature, the counts bound its fold change on one side only.
        may_rise = self._lacking(-1)[self.tested]
        may_fall = self._lacking(1)[self.tested]
        conditions = [may_rise & may_fall, may_rise, may_fall]
        return {
            "log2_fold_change": np.select(conditions, [np.nan, np.inf, -np.inf], estimates),
            "lower": np.where(may_fall, -np.inf, lower),
            "upper": np.where(may_rise, np.inf, upper),
            "shrunken": moderate,
        }

    def _notes(self, effects: Effects, p_values: np.ndarray) -> np.ndarray:
        notes = np.full(self.matrix.shape[1], "too rare to test", object)
        is_clear = p_values <= 1 - self.settings.level
        mean_lags = effects.plain_estimates * effects.estimates < effects.estimates**2 / 2
        notes[self.tested] = np.where(is_clear & mean_lags, NOT_IN_THE_MEAN, "")
        absences = np.full(len(self.tested), "", object)
        for group, occurrences in zip(self.design.groups, self.occurrences, strict=True):
            is_absent = occurrences[self.tested] == 0
            absences[is_absent] += np.where(absences[is_absent] == "", "absent from ", ", ")
            absences[is_absent] += group.name
        notes[self.tested] = np.where(absences == "", notes[self.tested], absences)
        return notes

    def table(self, effects: Effects, *, has_shares: bool) -> pd.DataFrame:
        """A row for each feature, in the order of the columns. An untested feature has NaN."""
        num_rows, num_features = self.matrix.shape
        test = effects.test(self.settings.log2_threshold / self.log2_per_effect)
        columns = self._fold_changes(effects) | test._asdict() | {"dispersion": effects.dispersions}
        table = pd.DataFrame(columns, self.tested).reindex(range(num_features))
        table.insert(0, "contrast", self.design.name)
        table["mean"] = self.matrix.sum(0) / np.exp(self.log_depths).sum()
        table["prevalence"] = self.matrix.count_nonzero(0) / num_rows
        if has_shares:
            for side, group, occurrences in zip(
                ("in", "out"), self.design.groups, self.occurrences, strict=True
            ):
                table[f"prevalence_{side}"] = occurrences / group.members.sum()
        table["note"] = self._notes(effects, test.p_value)
        return table


# All the contrasts.


def _joined_table(counts: Counts, tables: list[pd.DataFrame]) -> pd.DataFrame:
    """The contrasts' tables in one, with the features named, and each sorted by its p-value."""
    names = pd.RangeIndex(counts.shape[1]) if counts.column_names is None else counts.column_names
    if names.name in (None, TOKENS):
        names = names.rename("feature")
    descriptions = descriptions_of(counts.column_names, counts.column_data)
    overall_q_values = _overall_q_values(tables) if len(tables) > 1 else None

    sorted_tables = []
    for table in tables:
        if overall_q_values is not None:
            table.insert(table.columns.get_loc("dispersion"), "overall_q_value", overall_q_values)
        if descriptions is not None:
            table.insert(table.columns.get_loc("note"), "description", descriptions.to_numpy())
        table.index = names
        # The smallest p-values underflow to 0, so the statistic breaks ties.
        sorted_tables.append(table.iloc[np.lexsort((-table.statistic.abs(), table.p_value))])
    return pd.concat(sorted_tables)


def _overall_q_values(tables: list[pd.DataFrame]) -> pd.Series:
    """Simes's test of each feature's contrasts, and then Benjamini-Hochberg over features."""
    p_values = pd.concat([table.p_value for table in tables], axis=1)
    ranks = p_values.rank(axis=1, method="max")
    num_tests = p_values.count(axis=1)
    simes = ((p_values / ranks).min(axis=1) * num_tests).dropna().clip(upper=1)
    return pd.Series(stats.false_discovery_control(simes), simes.index)
