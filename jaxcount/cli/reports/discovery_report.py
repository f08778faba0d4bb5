"""The report of `discover`: what a table, or each group of its rows, has not seen."""

import warnings
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxcount import plots
from jaxcount.arguments import probability, warn, whole_number
from jaxcount.cli.commands.discover import DiscoverOptions
from jaxcount.cli.options import Features
from jaxcount.cli.reports.inputs import Reader, without_label
from jaxcount.cli.reports.report import Line, Listing, Monitor, Picture, Report, number, records
from jaxcount.counts.missing import is_missing_word
from jaxcount.counts.table import Counts, column_of
from jaxcount.unseen.discovering import (
    MAX_ROWS_AHEAD,
    Discovery,
    FilteredTableError,
    discovery,
    refuse_if_filtered,
)

TABLES = "discovery.csv", "curves.csv", "backtest.csv"
PICTURES = ("discovery.png", "discovery.pdf")

_WHOLE = "all"
_MOST_GROUPS = 20
_CURVE_POINTS = 200


def _groups(
    counts: Counts, by: str | None, missing: str | None, monitor: Monitor
) -> dict[str, Counts]:
    """The rows of each group that is large enough. A message says which rows are left out."""
    if by is None:
        return {_WHOLE: counts}
    is_column = counts.row_data is not None and by in counts.row_data
    if by == "label" and not is_column and counts.labels is not None:
        values = counts.labels
    else:
        values = column_of(counts.row_data, by, "--by")
    codes, names = pd.factorize(without_label(pd.Series(values), missing), sort=True)
    if len(names) > _MOST_GROUPS:
        raise ValueError(f"--by {by} makes {len(names):,} groups, and the limit is {_MOST_GROUPS}.")
    num_missing = (codes < 0).sum()
    if num_missing:
        monitor.say(f"Rows with no {by} are left out: {num_missing:,}.")
    for name in map(str, names):
        if missing is None and is_missing_word(name, among_numbers=True):
            monitor.say(
                f"{name!r} is taken as a group. If it means no value, give --missing-label."
            )

    groups = {}
    for code, name in enumerate(names):
        rows = counts[codes == code]
        if len(rows) > 1 and rows.matrix.nnz:
            groups[str(name)] = rows
        else:
            monitor.say(f"The group {name} is left out, since it has only one row or no counts.")
    if not groups:
        raise ValueError(f"--by {by} leaves no group with at least 2 rows and a count.")
    return groups


def _found(name: str, counts: Counts, seed: int, is_group: bool) -> Discovery:
    """`discovery`, with the group's name in any warning or refusal."""
    prefix = f"In the group {name}: " if is_group else ""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            found = discovery(counts, random_state=seed)
        except FilteredTableError as error:
            raise FilteredTableError(f"{prefix}{error}") from None
    for warning in caught:
        warn(f"{prefix}{warning.message}", warning.category)
    return found


def _summary(found: Discovery, ahead: int, depth: float, level: float) -> dict[str, Any]:
    """One group's row of ``discovery.csv``."""
    coverage = found.coverage(level=level)
    richness = asdict(found.richness(level=level))
    estimates = {"new": found.forecast(ahead, level=level).iloc[-1]}
    if len(coverage) > 1:
        estimates["new_at_depth"] = found.forecast_depth(depth, level=level).iloc[0]
    estimates |= {f"coverage_of_{name}": estimate for name, estimate in coverage.iterrows()}

    row = {found.unit: found.size, "features": found.num_features, f"{found.unit}_ahead": ahead}
    for name, estimate in estimates.items():
        for statistic, value in estimate.items():
            row[name if statistic == "mean" else f"{name}_{statistic}"] = value
    row["richness"] = richness["median"]
    return row | {f"richness_{name}": richness[name] for name in ("lower", "upper", "chao")}


def _sentences(summary: dict[str, Any], unit: str, depth: float) -> Iterator[str]:
    def estimate(name: str, style: str = ",.0f") -> str:
        mean, lower, upper = (
            format(summary[name + end], style) for end in ("", "_lower", "_upper")
        )
        return f"{mean} ({lower} to {upper})"

    yield f"New features in {summary[f'{unit}_ahead']:,} more {unit}: {estimate('new')}"
    if "new_at_depth" in summary:
        yield (
            f"New features if these rows were counted {depth:g} times as deeply: "
            f"{estimate('new_at_depth')}"
        )
    if "coverage_of_presences" in summary:
        yield (
            "Share of a new row's features that have been seen: "
            f"{estimate('coverage_of_presences', '.1%')}"
        )
    if "coverage_of_counts" in summary:
        yield (
            "Share of further counts that are of seen features: "
            f"{estimate('coverage_of_counts', '.2%')}"
        )


def _curve(found: Discovery, ahead: int, level: float) -> pd.DataFrame:
    """The total features against the effort, before and after the present one."""
    rows = np.unique(np.linspace(1, ahead, _CURVE_POINTS).round().astype(int))
    later = found.forecast(ahead, level=level).loc[rows] + found.num_features
    later.index += found.size
    parts = {"rarefaction": found.rarefaction(level=level), "extrapolation": later}
    return pd.concat(parts, names=["part"])


def _backtest_listing(table: pd.DataFrame, unit: str) -> Listing:
    headers = [
        f"{unit} fitted",
        "really new",
        "forecast",
        "Chao",
        "our error",
        "Chao's error",
        "covered",
    ]
    rows = table.drop(columns="rows_ahead").to_numpy()
    return Listing(headers, [(*map(number, x[:-1]), f"{x[-1]:.0%}") for x in rows], text_column=0)


def discover_reports(options: DiscoverOptions, monitor: Monitor) -> Iterator[Report]:
    """Forecast new features, and estimate coverage and richness, for each group of rows."""
    by = options.by
    level = probability("--level", options.level)
    whole_number("--forecast", options.forecast or 1, minimum=1, maximum=MAX_ROWS_AHEAD)
    # No feature is left out, since the rare ones are all the evidence about unseen ones.
    counts = Reader.of(options.files, Features()).read(options.data, options.labels, monitor).counts
    if by is not None and counts.matrix.nnz:
        # A group has rare features of its own even if the whole table has been filtered.
        refuse_if_filtered(counts.matrix)
    groups = _groups(counts, by, options.files.missing_label, monitor)
    found = {
        name: _found(name, rows, options.seed, by is not None) for name, rows in groups.items()
    }

    def rows_ahead(result: Discovery) -> int:
        return options.forecast or min(result.size, MAX_ROWS_AHEAD)

    summaries = {}
    backtests = {}
    for name, result in found.items():
        summaries[name] = _summary(result, rows_ahead(result), options.depth, level)
        title = "The whole table" if by is None else f"{by} {name}"
        text: list[Line] = [
            "",
            f"{title}: {result.size:,} {result.unit}, with {100 * level:g}% intervals",
            repr(result.richness(level=level)),
            *_sentences(summaries[name], result.unit, options.depth),
        ]
        if options.splits and result.size > 2:
            backtests[name] = result.backtest(num_splits=options.splits, level=level)
            heading = f"Back-test: some {result.unit} forecast the rest, in random splits"
            text += [heading, _backtest_listing(backtests[name], result.unit)]
        yield Report(text=text)

    summary = pd.DataFrame(summaries.values(), pd.Index(list(summaries), name="group"))
    backtest = pd.DataFrame(index=pd.Index([], name="group"))
    if backtests:
        backtest = pd.concat(backtests, names=["group"])

    def tables() -> dict[str, pd.DataFrame]:
        curves = {name: _curve(result, rows_ahead(result), level) for name, result in found.items()}
        return {
            "discovery.csv": summary.reset_index(),
            "curves.csv": pd.concat(curves, names=["group"]).reset_index(),
            "backtest.csv": backtest.reset_index(),
        }

    shown = found[_WHOLE] if by is None else found
    picture = Picture([partial(plots.discovery, shown, options.forecast, level=level)])
    settings = {name: getattr(options, name) for name in ("by", "depth", "level", "splits", "seed")}
    yield Report(
        result={"settings": settings, "discovery": records(summary), "backtest": records(backtest)},
        tables=tables,
        pictures=dict.fromkeys(PICTURES, picture),
    )
