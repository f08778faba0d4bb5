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
from jaxcount.cli.reports.inputs import without_label
from jaxcount.cli.reports.report import Listing, Monitor, Picture, Report, number, records
from jaxcount.counts.missing import is_missing_word
from jaxcount.counts.table import Counts, column_of
from jaxcount.unseen.discovering import MAX_ROWS_AHEAD, Discovery, discovery

TABLES = "discovery.csv", "curves.csv", "backtest.csv"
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
    values = counts.labels if by == "label" and not is_column else None
    values = column_of(counts.row_data, by, "--by") if values is None else values
    codes, names = pd.factorize(without_label(pd.Series(values), missing), sort=True)
    if len(names) > _MOST_GROUPS:
        raise ValueError(f"--by {by} makes {len(names):,} groups, and the limit is {_MOST_GROUPS}.")
    num_missing = (codes < 0).sum()
    if num_missing:
        monitor.say(f"Rows with no {by} are left out: {num_missing:,}.")
    groups = {}
    for name in map(str, names):
        if missing is None and is_missing_word(name, among_numbers=True):
            monitor.say(
                f"{name!r} is taken as a group. If it means no value, give --missing-label."
            )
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
    """`discovery`, with the group's name in any warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = discovery(counts, random_state=seed)
    for warning in caught:
        warn(f"In the group {name}: " * is_group + str(warning.message), warning.category)
    return found


def _summary(found: Discovery, ahead: int, depth: float, level: float) -> dict[str, Any]:
    """One group's line of ``discovery.csv``."""
    coverage = found.coverage(level=level)
    richness = asdict(found.richness(level=level))
    estimates = {"new": found.forecast(ahead, level=level).iloc[-1]}
    if "counts" in coverage.index:
        estimates["new_at_depth"] = found.forecast_depth(depth, level=level).iloc[0]
    estimates |= {f"coverage_of_{name}": line for name, line in coverage.iterrows()}
    return {
        "rows": len(found.counts),
        "features": found.num_features,
        "rows_ahead": ahead,
        **{
            name + f"_{end}" * (end != "mean"): x
            for name, line in estimates.items()
            for end, x in line.items()
        },
        "richness": richness["median"],
        **{f"richness_{name}": richness[name] for name in ("lower", "upper", "chao")},
    }


def _sentences(line: dict[str, Any], depth: float) -> Iterator[str]:
    def estimate(name: str, style: str = ",.0f") -> str:
        mean, lower, upper = (format(line[name + end], style) for end in ("", "_lower", "_upper"))
        return f"{mean} ({lower} to {upper})"

    yield f"New features in {line['rows_ahead']:,} more rows: {estimate('new')}"
    if "new_at_depth" in line:
        yield (
            f"New features if these rows were counted {depth:g} times as deeply: "
            f"{estimate('new_at_depth')}"
        )
    yield (
        "Share of a new row's features that have been seen: "
        f"{estimate('coverage_of_presences', '.1%')}"
    )
    if "coverage_of_counts" in line:
        yield (
            "Share of further counts that are of seen features: "
            f"{estimate('coverage_of_counts', '.2%')}"
        )


def _curve(found: Discovery, ahead: int, level: float) -> pd.DataFrame:
    """The total features against the rows, before and after the present number."""
    rows = np.unique(np.linspace(1, ahead, _CURVE_POINTS).round().astype(int))
    later = found.forecast(ahead, level=level).loc[rows] + found.num_features
    later.index += len(found.counts)
    parts = {"rarefaction": found.rarefaction(level=level), "extrapolation": later}
    return pd.concat(parts, names=["part"])


def _backtest_lines(table: pd.DataFrame) -> Listing:
    headers = [
        "rows fitted",
        "really new",
        "forecast",
        "Chao",
        "our error",
        "Chao's error",
        "covered",
    ]
    lines = table.drop(columns="rows_ahead").to_numpy()
    return Listing(headers, [(*map(number, x[:-1]), f"{x[-1]:.0%}") for x in lines], text_column=0)


def discovery_reports(
    counts: Counts,
    monitor: Monitor,
    *,
    by: str | None,
    missing: str | None,
    forecast_rows: int | None,
    depth: float,
    level: float,
    num_splits: int,
    seed: int,
) -> Iterator[Report]:
    """Forecast new features, and estimate coverage and richness, for each group of rows."""
    probability("--level", level)
    whole_number("--forecast", forecast_rows or 1, minimum=1, maximum=MAX_ROWS_AHEAD)
    groups = _groups(counts, by, missing, monitor)
    found = {name: _found(name, rows, seed, by is not None) for name, rows in groups.items()}
    ahead = {name: forecast_rows or min(len(rows), MAX_ROWS_AHEAD) for name, rows in groups.items()}
    lines = {}
    backtests = {}
    for name, one in found.items():
        lines[name] = _summary(one, ahead[name], depth, level)
        title = "The whole table" if by is None else f"{by} {name}"
        text: list[Any] = [
            "",
            f"{title}: {len(one.counts):,} rows, with {100 * level:g}% intervals",
        ]
        text += [repr(one.richness(level=level)), *_sentences(lines[name], depth)]
        if num_splits and len(one.counts) > 2:
            backtests[name] = one.backtest(num_splits=num_splits, level=level)
            heading = "Back-test: some rows forecast the rest, in random splits"
            text += [heading, _backtest_lines(backtests[name])]
        yield Report(text=text)

    summary = pd.DataFrame(lines.values(), pd.Index(list(lines), name="group"))
    backtest = (
        pd.concat(backtests, names=["group"])
        if backtests
        else pd.DataFrame(index=pd.Index([], name="group"))
    )

    def tables() -> dict[str, pd.DataFrame]:
        curves = pd.concat(
            {k: _curve(x, ahead[k], level) for k, x in found.items()}, names=["group"]
        )
        return dict(
            zip(TABLES, (x.reset_index() for x in (summary, curves, backtest)), strict=True)
        )

    shown = found[_WHOLE] if by is None else found
    picture = Picture([partial(plots.discovery, shown, forecast_rows, level=level)])
    settings = {"by": by, "depth": depth, "level": level, "splits": num_splits, "seed": seed}
    yield Report(
        result={"settings": settings, "discovery": records(summary), "backtest": records(backtest)},
        tables=tables,
        pictures={"discovery.png": picture, "discovery.pdf": picture},
    )
