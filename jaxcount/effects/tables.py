"""`feature_effects`: the table of fold changes and tests, and its check by shuffling."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats

from jaxcount.arguments import number_between, probability, warn, whole_number
from jaxcount.counts.features import descriptions_of
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import Counts
from jaxcount.effects.comparison import Comparison
from jaxcount.effects.depths import WEIGHTED_TOTALS, estimated_depths, totals_without
from jaxcount.effects.designs import Design, about_rows, design_of
from jaxcount.mcmc.schedules import seed_from
from jaxcount.numerics.threads import Progress

_FEWEST_ROWS, _FEWEST_FEATURES = 3, 3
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
    if not (good := np.isfinite(values) & (values > 0)).all():
        row = design.rows[good.argmin()]
        raise ValueError(
            f"depth must be a positive number, but row {row} has {column.tolist()[row]!r}."
        )
    return values, "given"


def _least_rows(design: Design, share: float) -> int:
    """A feature that all of the smallest group has is always tested."""
    least = max(int(np.ceil(share * len(design.rows))), _FEWEST_ROWS)
    is_continuous = design.contrasts[0].group is None
    return (
        least
        if is_continuous
        else min(least, int(design.values.value_counts().loc[lambda x: x > 0].min()))
    )


def _absences(by_feature: sparse.csr_array, design: Design, place: int) -> np.ndarray:
    notes, contrast = np.full(by_feature.shape[0], "", object), design.contrasts[place]
    for group in () if contrast.group is None else (contrast.group, contrast.reference):
        absent = by_feature @ (design.values == group).to_numpy(float) == 0
        notes[absent] = np.where(notes[absent] == "", f"absent from {group}", "absent from both")
    return notes


def _shuffled_calls(
    comparison: Comparison, designs: list[Design], rate: float, progress: Progress | None
) -> list[int]:
    """For each shuffle, the calls of all contrasts."""
    calls = []
    for design in designs:
        other = Comparison(comparison.counts, np.exp(comparison.log_depths), design)
        tests = (other.test([place]) for place in range(len(design.contrasts)))
        calls.append(sum(int((x.q_value <= rate).sum()) for x in tests))
        if progress is not None:
            progress(len(calls), len(designs))
    chance, number = min(rate * len(comparison.design.contrasts), 1), np.count_nonzero(calls)
    if not calls:
        warn("The design leaves no way to shuffle the variable, so that check was not made.")
    elif stats.binom.sf(number - 1, len(calls), chance) < 0.01:
        warn(
            f"{number} of {len(calls)} shuffles also gave calls, up to {max(calls):,} of them. Do "
            "not trust the q-values: the rows may have a structure that the design lacks."
        )
    return calls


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
        layer: the one that holds the counts, if the input is an AnnData.
        random_state: the seed of the shuffles.
        progress: called with the shuffles done and their total.

    Returns:
        A line for each ``contrast`` and feature, by increasing ``p_value``. It has the
        ``log2_fold_change`` from ``lower`` to ``upper``, the signed ``statistic``, and a
        weighted Benjamini-Hochberg ``q_value``.
        ``note`` marks features that a group lacks, and those too
        rare to test, which have NaN. Several groups also get an ``overall_q_value``.
        ``attrs["shuffled_calls"]`` lists the calls of each shuffle.

    Examples:
        >>> counts = [[9, 50], [12, 46], [10, 55], [80, 52], [95, 47], [88, 51]]
        >>> table = feature_effects(counts, list("aaabbb"), depth=[1] * 6)
        >>> table.log2_fold_change[table.q_value < 0.05].round(1).to_dict()
        {0: 3.1}
    """
    counts, rng = as_counts(counts, layer), np.random.default_rng(seed_from(random_state))
    level, rate = (
        probability("level", level),
        probability("false_discovery_rate", false_discovery_rate),
    )
    num_shuffles = whole_number("num_shuffles", num_shuffles, minimum=0, maximum=10_000)
    if not counts.matrix.nnz:
        raise ValueError("Every count is 0, so there is nothing to compare.")
    design = design_of(counts, variable, adjust_for, strata, groups)
    depths, method = _depths(counts, design, depth)
    by_feature, size = counts.matrix[design.rows].T.tocsr(), len(design.rows)
    least = _least_rows(design, number_between("min_prevalence", min_prevalence, 0, 1))
    tested = np.flatnonzero((prevalence := np.diff(by_feature.indptr)) >= least)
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
        changed = tested[comparison.clearly_changed()]
        if (steadier := totals_without(by_feature.T.tocsr(), changed, depths)) is not depths:
            comparison = Comparison(by_feature[tested], steadier, design)
    (centres, widths), places = comparison.estimates(level), list(range(len(design.contrasts)))
    overall = {"overall_q_value": comparison.test(places).q_value} if places[1:] else {}
    names = pd.RangeIndex(counts.shape[1]) if counts.column_names is None else counts.column_names
    about = {
        "mean": by_feature.sum(1) / np.exp(comparison.log_depths).sum(),
        "prevalence": prevalence / size,
    }
    if (descriptions := descriptions_of(counts.column_names, counts.column_data)) is not None:
        about["description"] = descriptions.to_numpy()

    def lines(place: int) -> pd.DataFrame:
        test, contrast = comparison.test([place]), design.contrasts[place]
        centre, width = (x[:, place] / contrast.unit / np.log(2) for x in (centres, widths))
        columns = {"log2_fold_change": centre, "lower": centre - width, "upper": centre + width}
        columns |= test._asdict() | overall
        columns["dispersion"] = comparison.dispersions
        table = pd.DataFrame(columns, tested).reindex(range(len(names))).assign(**about)
        table["note"] = np.where(prevalence < least, _RARE, _absences(by_feature, design, place))
        table.insert(0, "contrast", contrast.name)
        order = np.argsort(-table.statistic.abs().to_numpy(), kind="stable")
        return table.set_axis(names.rename(names.name or "feature")).iloc[order]

    table = pd.concat(map(lines, places))
    table.attrs = {"num_rows": size, "depth": method, "shuffled_calls": []}
    if num_shuffles:
        designs = list(design.shuffles(rng, num_shuffles))
        table.attrs["shuffled_calls"] = _shuffled_calls(comparison, designs, rate, progress)
    return table
