"""The report of `compare`: the features that differ, and the check by shuffling."""

import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxcount import plots
from jaxcount.cli.commands.compare import CompareOptions
from jaxcount.cli.reports.inputs import Reader, nearly_empty_rows, row_names_of, without_label
from jaxcount.cli.reports.report import Line, Listing, Monitor, Picture, Report, records
from jaxcount.counts.table import Counts, row_values
from jaxcount.effects.tables import NOT_IN_THE_MEAN, feature_effects
from jaxcount.effects.variables import usable_rows, without_missing_words

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TABLES = ("effects.csv", "depths.csv", "normalised.csv")
PICTURES = ("effects.png", "volcano.png", "features.png")

_FEATURES_DRAWN = 4
_CONTRASTS_DRAWN = 12
_NOTABLE_LOG2_CHANGE = 0.1
_MOST_NORMALISED = 5_000_000  # cells


def _with_gaps(counts: Counts, missing: str | None) -> Counts:
    """The counts, with NaN in their metadata wherever it has the word for a missing value."""
    if missing is None or counts.row_data is None:
        return counts
    return replace(counts, row_data=counts.row_data.apply(without_label, args=(missing,)))


def compare_reports(options: CompareOptions, monitor: Monitor) -> Iterator[Report]:
    """Find the features that differ."""
    settings = options.settings.keywords()
    reader = Reader.of(options.files, options.features)
    counts = reader.dataset(options.data, monitor, labels=options.labels).training.counts
    counts = _with_gaps(counts, options.files.missing_label)
    if options.sum_rows:
        keys = [
            without_missing_words(row_values(counts, x, "--sum-rows")) for x in options.sum_rows
        ]
        counts = counts[usable_rows(counts, keys, np.ones(len(counts), bool))]
        counts = counts.sum_rows(options.sum_rows)
        monitor.say(
            f"Added up into {len(counts):,} rows, which keep the metadata that they agree in."
        )
    if options.by is None and counts.labels is None:
        known = [] if counts.row_data is None else counts.row_data.columns[:8].tolist()
        hint = f"They include {known}." if known else "Give those columns with --metadata."
        raise ValueError(f"Give --by, the metadata column that holds the groups. {hint}")
    variable = options.by or "label"
    with monitor.progress("Shuffling") as progress:
        table = feature_effects(counts, variable, progress=progress, **settings)
    rate = settings["false_discovery_rate"]
    facts = table.attrs
    table.attrs = {}  # pandas would copy them at every step.
    depths = np.array(facts.pop("depths"))
    _describe_rows(counts[~np.isnan(depths)], facts, settings, monitor)

    contrasts = {str(name): rows for name, rows in table.groupby("contrast", sort=False)}
    text = []
    for name, rows in contrasts.items():
        text += _text(name, rows, rate, options.show, facts["common_log2_change"][name])
    if facts["shuffled_calls"]:
        text.append(_shuffle_check(facts["shuffled_calls"], rate, len(contrasts)))
    drawn = _drawn_variable(counts, variable, settings["formula"])
    design = {name: settings[name] for name in ("strata", "subject", "groups")} | {"depth": depths}
    draw = None if drawn is None else partial(_quiet_counts, counts, drawn, design)
    yield Report(
        text=text,
        result={
            "settings": {"by": variable} | settings,
            **facts,
            "num_calls": int((table.q_value <= rate).sum()),
            "effects": records(table.rename_axis("feature")),
        },
        tables=partial(_tables, table, counts, depths, monitor),
        pictures=_pictures(contrasts, rate, draw),
    )


def _describe_rows(
    used: Counts, facts: dict[str, Any], settings: dict[str, Any], monitor: Monitor
) -> None:
    sizes = ", ".join(f"{size:,} for {name}" for name, size in facts["num_rows"].items())
    if set(facts["num_rows"].values()) == {len(used)}:
        sizes = f"{len(used):,}"
    monitor.say(f"Rows used: {sizes}. Their depths: {facts['depth']}.")
    for line in nearly_empty_rows(used)[1]:
        monitor.say(f"They include {line}. Those carry little weight.")
    _, has_reference, reference = next(iter(facts["num_rows"])).rpartition(" vs ")
    if has_reference and settings["groups"] is None and settings["against"] is None:
        monitor.say(f"The reference is {reference}. To change it, use --group.")


def _shuffle_check(calls: list[int], rate: float, num_contrasts: int) -> str:
    """``calls`` holds the number of features that each shuffle of the labels called."""
    found = f"Check: {np.count_nonzero(calls)} of {len(calls)} shuffles of the labels gave any call"
    if any(calls):
        found += f", with at most {max(calls):,}"
    expected = len(calls) * (1 - (1 - rate) ** num_contrasts)
    return f"{found}. By chance, about {expected:.0f} would."


def _tables(
    table: pd.DataFrame, counts: Counts, depths: np.ndarray, monitor: Monitor
) -> dict[str, pd.DataFrame]:
    is_used = ~np.isnan(depths)
    names = row_names_of(counts)[is_used]
    tables = {
        "effects.csv": _annotated(table, counts),
        "depths.csv": pd.DataFrame({"row": names, "depth": depths[is_used]}),
    }
    if is_used.sum() * counts.shape[1] > _MOST_NORMALISED:
        monitor.say("normalised.csv would be too large. Divide each row by its depth instead.")
        return tables
    normalised = counts.matrix[is_used].toarray() / depths[is_used, None]
    by_feature = pd.DataFrame(normalised.T.round(3), counts.column_names, names)
    tables["normalised.csv"] = by_feature.reset_index(names="feature", allow_duplicates=True)
    return tables


def _annotated(table: pd.DataFrame, counts: Counts) -> pd.DataFrame:
    if counts.column_data is not None:
        names = range(counts.shape[1]) if counts.column_names is None else counts.column_names
        about = counts.column_data.set_axis(names).loc[table.index]
        table = pd.concat([table, about], axis=1)
    return table.reset_index(names="feature", allow_duplicates=True)


def _change(value: float) -> str:
    return f"{value:+.2f}" if np.isfinite(value) else "-"


def _interval(lower: float, upper: float) -> str:
    if np.isinf(upper):
        return "any" if np.isinf(lower) else f"above {lower:+.2f}"
    return f"below {upper:+.2f}" if np.isinf(lower) else f"{lower:+.2f} to {upper:+.2f}"


def _listing(effects: pd.DataFrame) -> Listing:
    marks = np.where(effects.note == NOT_IN_THE_MEAN, "*", "")
    columns = {
        "feature": effects.get("description", effects.index),
        "log2 change": effects.log2_fold_change.map(_change) + marks,
        "interval": list(map(_interval, effects.lower, effects.upper)),
        "t": effects.statistic.map("{:+.1f}".format),
        "q": effects.q_value.map("{:.2g}".format),
    }
    if "prevalence_in" in effects:
        columns["in"] = effects.prevalence_in.map("{:.0%}".format)
        columns["out"] = effects.prevalence_out.map("{:.0%}".format)
    return Listing(list(columns), list(zip(*columns.values(), strict=True)), text_column=0)


def _text(name: str, effects: pd.DataFrame, rate: float, show: int, common: float) -> list[Line]:
    calls = effects[effects.q_value <= rate]
    up = int((calls.statistic > 0).sum())
    text: list[Line] = [
        f"{name}: {len(calls):,} of {effects.q_value.count():,} tested features differ at a false "
        f"discovery rate of {100 * rate:g}%. {up:,} are up, and {len(calls) - up:,} down."
    ]
    num_untested = int(effects.q_value.isna().sum())
    if num_untested:
        text.append(f"Too rare to test: {num_untested:,}. See --min-prevalence.")
    if abs(common) >= _NOTABLE_LOG2_CHANGE:
        text.append(
            f"The commonest log2 change, {common:+.2f}, is taken for a difference in depth, and "
            "has been subtracted from every change."
        )
    # A group's markers are the features that are highest in it.
    are_markers = "prevalence_in" in calls
    shown = calls[calls.statistic > 0].nlargest(show, "shrunken") if are_markers else calls[:show]
    if len(shown):
        text.append(_listing(shown))
    if len(calls) > len(shown):
        text.append(f"{len(calls) - len(shown):,} more: see --show or --output.")
    if (shown.note == NOT_IN_THE_MEAN).any():
        text.append(f"* This is {NOT_IN_THE_MEAN}, which a few bursts can sway.")
    if not np.isfinite(shown.log2_fold_change).all():
        text.append("Where a group lacks a feature, its change has only a bound.")
    return [*text, ""]


def _drawn_variable(counts: Counts, variable: str, formula: str | None) -> str | pd.Series | None:
    """What to draw the counts against. An interaction has a group for each combination."""
    about = counts.row_data
    if formula is None or (about is not None and variable in about):
        return variable
    headers = [header.strip() for header in variable.split(":")]
    if about is None or not set(headers) <= set(about):
        return None
    factors = about[headers]
    if any(pd.api.types.is_numeric_dtype(x) and x.nunique() > 2 for _, x in factors.items()):
        return None
    combined = factors.astype(str).agg(", ".join, axis=1).where(factors.notna().all(axis=1))
    return combined.rename(variable)


def _quiet_counts(
    counts: Counts, variable: str | pd.Series, design: dict[str, Any], feature: Hashable, ax: "Axes"
) -> None:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # They have been given.
        names = counts.column_names
        column = feature if names is None else names.get_loc(feature)
        plots.feature_counts(counts, column, variable, ax=ax, **design)


def _pictures(
    contrasts: dict[str, pd.DataFrame], rate: float, draw: Callable[..., None] | None
) -> dict[str, Picture]:
    def each(plot: Callable[..., object]) -> list[Callable[..., object]]:
        drawn = list(contrasts.values())[:_CONTRASTS_DRAWN]
        return [partial(plot, x, false_discovery_rate=rate) for x in drawn]

    pictures = {
        "effects.png": Picture(each(plots.effects), (8, 5.5)),
        "volcano.png": Picture(each(plots.volcano), (7, 5)),
    }
    if draw is not None:
        clearest = pd.concat(contrasts.values()).dropna(subset="p_value").sort_values("p_value")
        features = clearest.index.unique()[:_FEATURES_DRAWN]
        pictures["features.png"] = Picture([partial(draw, x) for x in features], (4.5, 3.5))
    return pictures
