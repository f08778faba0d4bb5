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
from jaxcount.cli.reports.inputs import Reader, without_label
from jaxcount.cli.reports.report import Line, Listing, Monitor, Picture, Report, records
from jaxcount.counts.table import Counts
from jaxcount.effects.tables import feature_effects

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TABLES = ("effects.csv",)
PICTURES = ("effects.png", "volcano.png", "features.png")

_FEATURES_DRAWN = 4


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
    if options.by is None and counts.labels is None:
        known = [] if counts.row_data is None else counts.row_data.columns[:8].tolist()
        hint = f"They include {known}." if known else "Give those columns with --metadata."
        raise ValueError(f"Give --by, the metadata column that holds the groups. {hint}")
    counts = _with_gaps(counts, options.files.missing_label)
    variable = options.by or "label"
    with monitor.progress("Shuffling") as progress:
        table = feature_effects(counts, variable, progress=progress, **settings)
    rate = settings["false_discovery_rate"]
    facts = table.attrs
    sizes = ", ".join(f"{size:,} for {name}" for name, size in facts["num_rows"].items())
    monitor.say(f"Rows used: {sizes}. Their depths: {facts['depth']}.")
    first_contrast = next(iter(facts["num_rows"]))
    if settings["groups"] is None and " vs " in first_contrast:
        _, _, reference = first_contrast.rpartition(" vs ")
        monitor.say(f"The reference is {reference}. To change it, use --group.")

    contrasts = {str(name): rows for name, rows in table.groupby("contrast", sort=False)}
    text = []
    for name, rows in contrasts.items():
        text += _text(name, rows, rate, options.show)
    if facts["shuffled_calls"]:
        text.append(_shuffle_check(facts["shuffled_calls"], rate, len(contrasts)))
    design = {name: settings[name] for name in ("strata", "groups")}
    yield Report(
        text=text,
        result={
            "settings": {"by": variable} | settings,
            **facts,
            "num_calls": int((table.q_value <= rate).sum()),
            "effects": records(table.rename_axis("feature")),
        },
        tables=lambda: {"effects.csv": _annotated(table, counts)},
        pictures=_pictures(contrasts, rate, partial(_quiet_counts, counts, variable, design)),
    )


def _shuffle_check(calls: list[int], rate: float, num_contrasts: int) -> str:
    """``calls`` holds the number of features that each shuffle of the labels called."""
    found = f"Check: {np.count_nonzero(calls)} of {len(calls)} shuffles of the labels gave any call"
    if any(calls):
        found += f", with at most {max(calls):,}"
    expected = len(calls) * (1 - (1 - rate) ** num_contrasts)
    return f"{found}. By chance, about {expected:.0f} would."


def _annotated(table: pd.DataFrame, counts: Counts) -> pd.DataFrame:
    if counts.column_data is not None:
        names = range(counts.shape[1]) if counts.column_names is None else counts.column_names
        about = counts.column_data.set_axis(names).loc[table.index]
        table = pd.concat([table, about], axis=1)
    return table.reset_index(names="feature", allow_duplicates=True)


def _text(name: str, effects: pd.DataFrame, rate: float, show: int) -> list[Line]:
    calls = effects[effects.q_value <= rate]
    up = int((calls.statistic > 0).sum())
    shown = calls.head(show)
    text: list[Line] = [
        f"{name}: {len(calls):,} of {effects.q_value.count():,} tested features differ at a false "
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


def _quiet_counts(
    counts: Counts, variable: str, design: dict[str, Any], feature: Hashable, ax: "Axes"
) -> None:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # They have been given.
        names = counts.column_names
        column = feature if names is None else names.get_loc(feature)
        plots.feature_counts(counts, column, variable, ax=ax, **design)


def _pictures(
    contrasts: dict[str, pd.DataFrame], rate: float, draw: Callable[..., None]
) -> dict[str, Picture]:
    def each(plot: Callable[..., object]) -> list[Callable[..., object]]:
        return [partial(plot, x, false_discovery_rate=rate) for x in contrasts.values()]

    clearest = pd.concat(contrasts.values()).dropna(subset="p_value").sort_values("p_value")
    features = clearest.index.unique()[:_FEATURES_DRAWN]
    return {
        "effects.png": Picture(each(plots.effects), (8, 5.5)),
        "volcano.png": Picture(each(plots.volcano), (7, 5)),
        "features.png": Picture([partial(draw, x) for x in features], (4.5, 3.5)),
    }
