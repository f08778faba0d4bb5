"""The report of `compare`: the features that differ, and the check by shuffling."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxcount import plots
from jaxcount.cli.reports.inputs import without_label
from jaxcount.cli.reports.report import Line, Listing, Monitor, Picture, Report, records
from jaxcount.counts.table import Counts
from jaxcount.effects.tables import feature_effects

TABLES = ("effects.csv",)
_FEATURES_DRAWN = 4


def _with_gaps(counts: Counts, missing: str | None) -> Counts:
    if missing is None or counts.row_data is None:
        return counts
    return replace(counts, row_data=counts.row_data.apply(without_label, args=(missing,)))


def effect_reports(
    counts: Counts,
    monitor: Monitor,
    *,
    by: str | None,
    missing: str | None,
    show: int,
    **settings: Any,
) -> Iterator[Report]:
    """``settings`` holds the arguments of `feature_effects`."""
    if by is None and counts.labels is None:
        known = [] if counts.row_data is None else counts.row_data.columns[:8].tolist()
        hint = f"They include {known}." if known else "Give those columns with --metadata."
        raise ValueError(f"Give --by, the metadata column that holds the groups. {hint}")
    counts = _with_gaps(counts, missing)
    variable = by or "label"
    with monitor.progress("Shuffling") as progress:
        table = feature_effects(counts, variable, progress=progress, **settings)
    rate = settings["false_discovery_rate"]
    facts = table.attrs
    sizes = ", ".join(f"{size:,} for {name}" for name, size in facts["num_rows"].items())
    monitor.say(f"Rows used: {sizes}. Their depths: {facts['depth']}.")
    if settings["groups"] is None and " vs " in (first := next(iter(facts["num_rows"]))):
        monitor.say(f"The reference is {first.rpartition(' vs ')[2]}. To change it, use --group.")
    contrasts = {str(name): x for name, x in table.groupby("contrast", sort=False)}
    text = [line for name, x in contrasts.items() for line in _text(name, x, rate, show)]
    calls = facts["shuffled_calls"]
    if calls:
        most = f", with at most {max(calls):,}" * any(calls)
        expected = len(calls) * (1 - (1 - rate) ** len(contrasts))
        text.append(
            f"Check: {np.count_nonzero(calls)} of {len(calls)} shuffles of the labels gave any "
            f"call{most}. By chance, about {expected:.0f} would."
        )
    design = {name: settings[name] for name in ("strata", "groups")}
    yield Report(
        text=text,
        result={
            "settings": {"by": variable} | settings,
            **facts,
            "num_calls": int((table.q_value <= rate).sum()),
            "effects": records(table.rename_axis("feature")),
        },
        tables=lambda: {TABLES[0]: _annotated(table, counts)},
        pictures=_pictures(contrasts, rate, partial(_quiet_counts, counts, variable, design)),
    )


def _annotated(table: pd.DataFrame, counts: Counts) -> pd.DataFrame:
    if counts.column_data is not None:
        names = range(counts.shape[1]) if counts.column_names is None else counts.column_names
        about = counts.column_data.set_axis(names).loc[table.index]
        table = pd.concat([table, about], axis=1)
    return table.reset_index(names="feature", allow_duplicates=True)


def _text(name: str, lines: pd.DataFrame, rate: float, show: int) -> list[Line]:
    calls = lines[lines.q_value <= rate]
    up = int((calls.statistic > 0).sum())
    shown = calls.head(show)
    text: list[Line] = [
        f"{name}: {len(calls):,} of {lines.q_value.count():,} tested features differ at a false "
        f"discovery rate of {100 * rate:g}%. {up:,} are up, and {len(calls) - up:,} down."
    ]
    rows = [
        (
            getattr(x, "description", x.Index),
            f"{x.log2_fold_change:+.2f}",
            f"{x.lower:+.2f} to {x.upper:+.2f}",
            f"{x.statistic:+.1f}",
            f"{x.q_value:.2g}",
        )
        for x in shown.itertuples()
    ]
    if rows:
        text.append(Listing(["feature", "log2 change", "interval", "t", "q"], rows, text_column=0))
    if len(calls) > len(shown):
        text.append(f"{len(calls) - len(shown):,} more: see --show or --output.")
    unclear = int((calls.lower * calls.upper <= 0).sum())
    if unclear:
        text.append(
            f"For {unclear:,} of the calls the interval includes 0. The test asks whether most "
            "rows change, while the fold change is that of the mean, which a few bursts can sway."
        )
    return [*text, ""]


def _quiet_counts(counts: Counts, variable: str, design: Any, feature: Any, ax: Any) -> None:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # They have been given.
        names = counts.column_names
        place = feature if names is None else names.get_loc(feature)
        plots.feature_counts(counts, place, variable, ax=ax, **design)


def _pictures(contrasts: dict[str, pd.DataFrame], rate: float, draw: Any) -> dict[str, Picture]:
    def each(plot: Any) -> list[Any]:
        return [partial(plot, x, false_discovery_rate=rate) for x in contrasts.values()]

    clearest = pd.concat(contrasts.values()).dropna(subset="p_value").sort_values("p_value")
    features = clearest.index.unique()[:_FEATURES_DRAWN]
    return {
        "effects.png": Picture(each(plots.effects), (8, 5.5)),
        "volcano.png": Picture(each(plots.volcano), (7, 5)),
        "features.png": Picture([partial(draw, x) for x in features], (4.5, 3.5)),
    }
