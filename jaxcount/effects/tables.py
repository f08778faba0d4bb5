"""`feature_effects`: the table of fold changes and tests, and its check by shuffling."""

from itertools import count, zip_longest
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats

from jaxcount.arguments import number_between, probability, warn, whole_number
from jaxcount.counts.features import descriptions_of
from jaxcount.counts.matching import TOKENS
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import Counts
from jaxcount.effects.comparison import Comparison
from jaxcount.effects.depths import WEIGHTED_TOTALS, estimated_depths, totals_without
from jaxcount.effects.designs import Design, about_rows, design_of
from jaxcount.mcmc.schedules import seed_from
from jaxcount.runtime.threads import Progress

_FEWEST_ROWS = 3
_FEWEST_FEATURES = 3
_MOST_CELLS = 2**30
_RARE = "too rare to test"


def _depths(counts: Counts, design: Design, given: Any) -> tuple[np.ndarray, str]:
    if given is None:
        matrix = counts.matrix[design.rows]
        if len(np.unique(matrix.indices)) < _FEWEST_FEATURES:
            raise ValueError("There are too few features to estimate the depths. Give depth.")
        return estimated_depths(matrix)
    column = about_rows(counts, given, "depth")
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)[design.rows]
    good = np.isfinite(values) & (values > 0)
    if not good.all():
        row = design.rows[good.argmin()]
        raise ValueError(
            f"depth must be a positive number, but row {row} has {column.tolist()[row]!r}."
        )
    return values, "given"


def _least_rows(design: Design, share: float) -> int:
    """A feature that all of the smaller group has is always tested."""
    least = max(int(np.ceil(share * len(design.rows))), _FEWEST_ROWS)
    (contrast,) = design.contrasts
    groups = () if contrast.group is None else (contrast.group, contrast.reference)
    return min([least, *(max(int((design.values == group).sum()), 2) for group in groups)])


def _notes(matrix: sparse.csr_array, design: Design) -> np.ndarray:
    notes = np.full(matrix.shape[1], "", object)
    (contrast,) = design.contrasts
    for group in () if contrast.group is None else (contrast.group, contrast.reference):
        absent = (design.values == group).to_numpy(float) @ matrix == 0
        notes[absent] = np.where(notes[absent] == "", f"absent from {group}", "absent from both")
    return notes


def _comparison(
    matrix: sparse.csr_array, design: Design, depths: np.ndarray, method: str, share: float
) -> tuple[Comparison, np.ndarray]:
    """The comparison of the features that are common enough to test, and their indices."""
    by_feature = matrix.T.tocsr()
    size = len(design.rows)
    least = _least_rows(design, share)
    tested = np.flatnonzero(np.diff(by_feature.indptr) >= least)
    if not len(tested):
        raise ValueError(
            f"No feature is in {least} or more of the {size:,} rows, so none can be tested."
        )
    if len(tested) * size > _MOST_CELLS:
        raise ValueError(
            f"{len(tested):,} features in {size:,} rows pass the limit of {_MOST_CELLS:,} cells. "
            "Raise min_prevalence or, for single cells, add up those of each sample."
        )
    comparison = Comparison(by_feature[tested], depths, design)
    if method == WEIGHTED_TOTALS:
        steadier = totals_without(matrix, tested[comparison.clearly_changed()], depths)
        if steadier is not depths:
            comparison = Comparison(by_feature[tested], steadier, design)
    return comparison, tested


def _contrast_table(
    matrix: sparse.csr_array, comparison: Comparison, tested: np.ndarray, level: float
) -> pd.DataFrame:
    """A row for each feature, in the order of the columns."""
    (contrast,) = comparison.design.contrasts
    centre, width = (x / contrast.unit / np.log(2) for x in comparison.estimates(level))
    columns = {"log2_fold_change": centre, "lower": centre - width, "upper": centre + width}
    columns |= comparison.test._asdict() | {"dispersion": comparison.dispersions}
    table = pd.DataFrame(columns, tested).reindex(range(matrix.shape[1]))
    table.insert(0, "contrast", contrast.name)
    return table.assign(
        mean=matrix.sum(0) / np.exp(comparison.log_depths).sum(),
        prevalence=matrix.count_nonzero(0) / matrix.shape[0],
        note=np.where(table.p_value.isna(), _RARE, _notes(matrix, comparison.design)),
    )


def _overall_q_values(tables: list[pd.DataFrame]) -> pd.Series:
    """Simes's test of each feature's contrasts, and then Benjamini-Hochberg over features."""
    p_values = pd.concat([table.p_value for table in tables], axis=1)
    ranks = p_values.rank(axis=1, method="max")
    simes = ((p_values / ranks).min(axis=1) * p_values.count(axis=1)).dropna().clip(upper=1)
    # Each contrast's least q-value allows for hidden factors, which the p-values do not.
    least = min(len(tables) * min(table.q_value.min() for table in tables), 1)
    return pd.Series(stats.false_discovery_control(simes).clip(least), simes.index)


def _shuffled_calls(
    comparisons: list[Comparison],
    number: int,
    rng: np.random.Generator,
    rate: float,
    progress: Progress | None,
) -> list[int]:
    """For each shuffle, the calls of all contrasts."""
    results = []
    done = count(1)
    for comparison in comparisons:
        calls = []
        name = comparison.design.contrasts[0].name
        for design in comparison.design.shuffles(rng, number):
            other = Comparison(comparison.counts, np.exp(comparison.log_depths), design)
            calls.append(int((other.test.q_value <= rate).sum()))
            if progress is not None:
                progress(next(done), number * len(comparisons))
        if not calls:
            warn(f"The design leaves no way to shuffle {name}, so that check was not made.")
        elif stats.binom.sf(np.count_nonzero(calls) - 1, len(calls), rate) < 0.01:
            warn(
                f"For {name}, {np.count_nonzero(calls)} of {len(calls)} shuffles also gave calls, "
                f"up to {max(calls):,} of them. Do not trust its q-values: a group may be too "
                "small, or the rows may have a structure that the design lacks."
            )
        results.append(calls)
    return [sum(calls) for calls in zip_longest(*results, fillvalue=0)]


def feature_effects(
    counts: Any,
    variable: Any,
    *,
    adjust_for: Any = None,
    strata: Any = None,
    groups: Any = None,
    depth: Any = None,
    min_prevalence: float = 0.1,
    level: float = 0.95,
    num_shuffles: int = 0,
    false_discovery_rate: float = 0.05,
    layer: str | None = None,
    random_state: Any = 0,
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
    rate = probability("false_discovery_rate", false_discovery_rate)
    num_shuffles = whole_number("num_shuffles", num_shuffles, minimum=0, maximum=10_000)
    if not counts.matrix.nnz:
        raise ValueError("Every count is 0, so there is nothing to compare.")
    design = design_of(counts, variable, adjust_for, strata, groups)
    depths, method = _depths(counts, design, depth)
    share = number_between("min_prevalence", min_prevalence, 0, 1)
    comparisons = []
    tables = []
    for part in map(design.focused, range(len(design.contrasts))):
        matrix = counts.matrix[part.rows]
        own_depths = depths[np.isin(design.rows, part.rows)]
        comparison, tested = _comparison(matrix, part, own_depths, method, share)
        comparisons.append(comparison)
        tables.append(_contrast_table(matrix, comparison, tested, level))

    names = pd.RangeIndex(counts.shape[1]) if counts.column_names is None else counts.column_names
    descriptions = descriptions_of(counts.column_names, counts.column_data)
    overall = _overall_q_values(tables) if len(tables) > 1 else None
    for table in tables:
        if overall is not None:
            table.insert(table.columns.get_loc("dispersion"), "overall_q_value", overall)
        if descriptions is not None:
            table.insert(table.columns.get_loc("note"), "description", descriptions.to_numpy())
        table.index = names.rename("feature") if names.name in (None, TOKENS) else names
    table = pd.concat(
        x.iloc[np.argsort(-x.statistic.abs().to_numpy(), kind="stable")] for x in tables
    )
    calls = _shuffled_calls(comparisons, num_shuffles, rng, rate, progress) if num_shuffles else []
    num_rows = {x.design.contrasts[0].name: len(x.design.rows) for x in comparisons}
    table.attrs = {"num_rows": num_rows, "depth": method, "shuffled_calls": calls}
    return table
