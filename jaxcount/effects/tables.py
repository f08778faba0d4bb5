"""`feature_effects`: the table of fold changes and tests, and its check by shuffling."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import zip_longest

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse, stats

from jaxcount.arguments import (
    CountsLike,
    RandomState,
    number_between,
    probability,
    warn,
    whole_number,
)
from jaxcount.counts.features import descriptions_of
from jaxcount.counts.matching import TOKENS
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import Counts
from jaxcount.effects.comparison import Comparison
from jaxcount.effects.depths import WEIGHTED_TOTALS, Depths, estimated_depths, totals_without
from jaxcount.effects.designs import Design, design_of, row_values
from jaxcount.mcmc.schedules import seed_from
from jaxcount.runtime.threads import Progress

_FEWEST_ROWS = 3
"""A feature is tested only if this many rows have it, unless a group is smaller."""

_FEWEST_FEATURES = 3
"""Depths cannot be estimated from fewer."""

_MOST_CELLS = 2**30
"""The limit on the tested features × rows."""

_WARNING_LEVEL = 0.01
"""The level of the binomial test that too many of the shuffles gave calls."""


def feature_effects(
    counts: CountsLike,
    variable: ArrayLike,
    *,
    adjust_for: ArrayLike | Mapping[str, ArrayLike] | None = None,
    strata: ArrayLike | None = None,
    groups: Sequence[Hashable] | None = None,
    depth: ArrayLike | None = None,
    min_prevalence: float = 0.1,
    level: float = 0.95,
    num_shuffles: int = 0,
    false_discovery_rate: float = 0.05,
    layer: str | None = None,
    random_state: RandomState = 0,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Which features differ between groups, or change with a variable.

    Each feature has a negative binomial regression, with a dispersion of its own under a shared
    prior. The fold change is that of the mean. The test uses the GNBP's table counts, which a few
    bursts cannot swamp.

    Args:
        counts: rows × features: dense, sparse, a data frame, an AnnData or `Counts`.
        variable: the groups, or a number for each row. Like the next two and ``depth``, it is a
            header of ``row_data``, or the values themselves. ``"label"`` stands for the labels.
        adjust_for: one further covariate, or a list or table of them.
        strata: pairs, patients or batches. Rows are compared only within these.
        groups: those to compare, with the reference first. By default, all in sorted order.
            Numbers with more than two values are continuous unless they are listed here.
        depth: the rows' relative depths. By default they are estimated from the counts.
        min_prevalence: the share of rows that must have a feature for it to be tested. That is at
            least three rows, and at most the smallest group.
        level: the probability of each interval.
        num_shuffles: how often to repeat the tests with the variable shuffled within the design.
        false_discovery_rate: the q-value up to which a shuffle's feature counts as a call.
        layer: the AnnData layer that holds the counts.
        random_state: the seed of the shuffles.
        progress: called with the shuffles done and their total.

    Returns:
        A row for each ``contrast`` and feature, by increasing ``p_value``. It has the
        ``log2_fold_change`` from ``lower`` to ``upper``, the signed ``statistic``, and a weighted
        Benjamini-Hochberg ``q_value``. ``note`` marks features that a group lacks, and those too
        rare to test, which have NaN. Several groups also get an ``overall_q_value``. ``attrs``
        has each contrast's ``num_rows``, and the ``shuffled_calls`` of each shuffle.

    Examples:
        >>> counts = [[9, 50], [12, 46], [10, 55], [80, 52], [95, 47], [88, 51]]
        >>> table = feature_effects(counts, list("aaabbb"), depth=[1] * 6)
        >>> table.log2_fold_change[table.q_value < 0.05].round(1).to_dict()
        {0: 3.1}
    """
    counts = as_counts(counts, layer)
    rng = np.random.default_rng(seed_from(random_state))
    level = probability("level", level)
    false_discovery_rate = probability("false_discovery_rate", false_discovery_rate)
    num_shuffles = whole_number("num_shuffles", num_shuffles, minimum=0, maximum=10_000)
    if not counts.matrix.nnz:
        raise ValueError("Every count is 0, so there is nothing to compare.")
    design = design_of(counts, variable, adjust_for, strata, groups)
    depths = _depths(counts, design, depth)
    min_prevalence = number_between("min_prevalence", min_prevalence, 0, 1)

    # Each contrast has its own design, which may use only some of the rows.
    comparisons = []
    tables = []
    num_rows = {}
    for index, contrast in enumerate(design.contrasts):
        focused = design.focused(index)
        matrix = counts.matrix[focused.rows]
        focused_depths = Depths(depths.values[np.isin(design.rows, focused.rows)], depths.method)
        comparison, tested = _compare(matrix, focused, focused_depths, min_prevalence)
        comparisons.append(comparison)
        tables.append(_contrast_table(matrix, comparison, tested, level))
        num_rows[contrast.name] = len(focused.rows)

    table = _joined_table(counts, tables)
    calls = []
    if num_shuffles:
        calls = _shuffled_calls(comparisons, num_shuffles, rng, false_discovery_rate, progress)
    table.attrs = {"num_rows": num_rows, "depth": depths.method, "shuffled_calls": calls}
    return table


def _depths(counts: Counts, design: Design, given: ArrayLike | None) -> Depths:
    """The depths of the design's rows: the user's, checked, or else estimates."""
    if given is None:
        matrix = counts.matrix[design.rows]
        if len(np.unique(matrix.indices)) < _FEWEST_FEATURES:
            raise ValueError("There are too few features to estimate the depths. Give depth.")
        return estimated_depths(matrix)

    as_given = row_values(counts, given, "depth")
    values = pd.to_numeric(as_given, errors="coerce").to_numpy(float, na_value=np.nan)[design.rows]
    is_valid = np.isfinite(values) & (values > 0)
    if not is_valid.all():
        row = design.rows[is_valid.argmin()]
        raise ValueError(
            f"depth must be a positive number, but row {row} has {as_given.tolist()[row]!r}."
        )
    return Depths(values, "given")


# One contrast. Each ``matrix`` has the rows of that contrast's design, and every feature.


def _compare(
    matrix: sparse.csr_array, design: Design, depths: Depths, min_prevalence: float
) -> tuple[Comparison, np.ndarray]:
    """The comparison of the features that are common enough to test, and their columns."""
    by_feature = matrix.T.tocsr()
    num_rows = len(design.rows)
    least_rows = _least_rows(design, min_prevalence)
    tested = np.flatnonzero(np.diff(by_feature.indptr) >= least_rows)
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
    comparison = Comparison(by_feature[tested], depths.values, design)

    # Features that clearly changed may have moved the totals, so the fit is repeated without them
    # in the depths.
    if depths.method == WEIGHTED_TOTALS:
        steadier_depths = totals_without(matrix, tested[comparison.clearly_changed()])
        if steadier_depths is not None:
            comparison = Comparison(by_feature[tested], steadier_depths, design)
    return comparison, tested


def _least_rows(design: Design, min_prevalence: float) -> int:
    """How many rows must have a feature. One that all of the smaller group has is always tested."""
    (contrast,) = design.contrasts
    least_rows = max(int(np.ceil(min_prevalence * len(design.rows))), _FEWEST_ROWS)
    for group in contrast.groups:
        group_size = int((design.values == group).sum())
        least_rows = min(least_rows, max(group_size, 2))
    return least_rows


def _contrast_table(
    matrix: sparse.csr_array, comparison: Comparison, tested: np.ndarray, level: float
) -> pd.DataFrame:
    """A row for each feature, in the order of the columns. An untested feature has NaN."""
    (contrast,) = comparison.design.contrasts
    estimates = comparison.estimates(level)
    log2_fold_changes = estimates.effects / contrast.unit / np.log(2)
    half_widths = estimates.half_widths / contrast.unit / np.log(2)
    columns = {
        "log2_fold_change": log2_fold_changes,
        "lower": log2_fold_changes - half_widths,
        "upper": log2_fold_changes + half_widths,
        **comparison.test._asdict(),
        "dispersion": comparison.dispersions,
    }
    table = pd.DataFrame(columns, tested).reindex(range(matrix.shape[1]))
    table.insert(0, "contrast", contrast.name)
    absences = _absence_notes(matrix, comparison.design)
    return table.assign(
        mean=matrix.sum(0) / np.exp(comparison.log_depths).sum(),
        prevalence=matrix.count_nonzero(0) / matrix.shape[0],
        note=np.where(table.p_value.isna(), "too rare to test", absences),
    )


def _absence_notes(matrix: sparse.csr_array, design: Design) -> np.ndarray:
    """For each feature, a note of which of the two groups lack it, or an empty text."""
    (contrast,) = design.contrasts
    notes = np.full(matrix.shape[1], "", object)
    for group in contrast.groups:
        group_totals = (design.values == group).to_numpy(float) @ matrix
        is_absent = group_totals == 0
        is_first_note = notes[is_absent] == ""
        notes[is_absent] = np.where(is_first_note, f"absent from {group}", "absent from both")
    return notes


# All the contrasts.


def _joined_table(counts: Counts, tables: list[pd.DataFrame]) -> pd.DataFrame:
    """The contrasts' tables in one, with the features named, and each sorted by its statistic."""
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
        order = np.argsort(-table.statistic.abs().to_numpy(), kind="stable")
        sorted_tables.append(table.iloc[order])
    return pd.concat(sorted_tables)


def _overall_q_values(tables: list[pd.DataFrame]) -> pd.Series:
    """Simes's test of each feature's contrasts, and then Benjamini-Hochberg over features."""
    p_values = pd.concat([table.p_value for table in tables], axis=1)
    ranks = p_values.rank(axis=1, method="max")
    num_tests = p_values.count(axis=1)
    simes = ((p_values / ranks).min(axis=1) * num_tests).dropna().clip(upper=1)

    # Each contrast's least q-value allows for hidden factors, which the p-values do not. So the
    # Bonferroni combination of those is a floor here.
    least_of_any_contrast = min(table.q_value.min() for table in tables)
    floor = min(len(tables) * least_of_any_contrast, 1)
    return pd.Series(stats.false_discovery_control(simes).clip(floor), simes.index)


def _shuffled_calls(
    comparisons: list[Comparison],
    num_shuffles: int,
    rng: np.random.Generator,
    false_discovery_rate: float,
    progress: Progress | None,
) -> list[int]:
    """For each shuffle, the number of calls in all contrasts together."""
    calls_by_contrast = []
    num_done = 0
    for comparison in comparisons:
        calls = []
        for design in comparison.design.shuffles(rng, num_shuffles):
            shuffled = Comparison(comparison.counts, np.exp(comparison.log_depths), design)
            calls.append(int((shuffled.test.q_value <= false_discovery_rate).sum()))
            num_done += 1
            if progress is not None:
                progress(num_done, num_shuffles * len(comparisons))
        _warn_of_shuffles(comparison.design.contrasts[0].name, calls, false_discovery_rate)
        calls_by_contrast.append(calls)
    return [sum(calls) for calls in zip_longest(*calls_by_contrast, fillvalue=0)]


def _warn_of_shuffles(name: str, calls: list[int], false_discovery_rate: float) -> None:
    """Warn if one contrast could not be shuffled, or if too many of its shuffles gave calls."""
    if not calls:
        warn(f"The design leaves no way to shuffle {name}, so that check was not made.")
        return
    # If nothing differs, the false discovery rate is the probability of making any call at all.
    num_with_calls = np.count_nonzero(calls)
    p_value = stats.binom.sf(num_with_calls - 1, len(calls), false_discovery_rate)
    if p_value < _WARNING_LEVEL:
        warn(
            f"For {name}, {num_with_calls} of {len(calls)} shuffles also gave calls, "
            f"up to {max(calls):,} of them. Do not trust its q-values: a group may be too "
            "small, or the rows may have a structure that the design lacks."
        )
