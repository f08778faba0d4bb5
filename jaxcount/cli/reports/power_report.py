"""The report of `power`: the power and the false discovery rate of each design."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from jaxcount import plots
from jaxcount.cli.commands.power import PowerOptions
from jaxcount.cli.reports.inputs import Reader
from jaxcount.cli.reports.report import Listing, Monitor, Picture, Report, first_few, records
from jaxcount.counts.table import Counts, row_values
from jaxcount.effects.planning import power

TABLES = ("power.csv",)
PICTURES = ("power.png",)

_USUAL_AIM = 0.8
_GROUPS_SHOWN = 8


def power_reports(options: PowerOptions, monitor: Monitor) -> Iterator[Report]:
    """Simulate and analyse studies like the pilot."""
    settings = {name: x for name, x in options.settings.keywords().items() if x is not None}
    reader = Reader.of(options.files, options.features)
    counts = reader.dataset(options.data, monitor, labels=options.labels).training.counts
    pilot = _pilot(counts, options, monitor)
    if "features" in settings:
        # The options are text, and the names may be numbers.
        names = range(pilot.shape[1]) if pilot.column_names is None else pilot.column_names
        by_text = {str(name): name for name in names}
        settings["features"] = [by_text.get(text, text) for text in settings["features"]]
    with monitor.progress("Fitting and simulating") as progress:
        table = power(pilot, progress=progress, **settings)

    facts = table.attrs
    title = (
        f"In each of {settings['num_studies']:,} studies, {facts['num_changed']:,} of "
        f"{facts['num_candidates']:,} features change. Calls are at a false discovery rate of "
        f"{100 * settings['false_discovery_rate']:g}%, and ± is a standard error."
    )
    yield Report(
        text=[title, _listing(table), *_verdicts(table)],
        result={"settings": settings, **facts, "power": records(table)},
        tables=lambda: {"power.csv": table.reset_index()},
        pictures={"power.png": Picture([partial(plots.power, table)])},
    )


def _pilot(counts: Counts, options: PowerOptions, monitor: Monitor) -> Counts:
    if options.group is None:
        if options.by is not None:
            raise ValueError(f"--by names a column, so give --group, one value of {options.by!r}.")
        if counts.labels is not None:
            monitor.say(
                "All rows are taken as one population. To plan from one group, use --group."
            )
        return counts
    if options.by is None and counts.labels is None:
        raise ValueError("Give --by, the metadata column that holds the groups.")
    groups = row_values(counts, options.by or "label", "--by")
    is_chosen = groups.astype(str) == options.group
    if groups.dtype.kind in "iuf":
        is_chosen |= groups == pd.to_numeric(options.group, errors="coerce")
    if not is_chosen.any():
        known = first_few(groups.dropna().unique().tolist(), _GROUPS_SHOWN)
        raise ValueError(f"No row is in the group {options.group!r}. The groups are {known}.")
    monitor.say(f"The pilot is the {is_chosen.sum():,} rows of {options.group}.")
    return counts[is_chosen.to_numpy(bool)]


def _listing(table: pd.DataFrame) -> Listing:
    rows = [
        (
            f"{row.Index:,}",
            f"{row.depth:,}",
            f"{row.log2_fold_change:g}",
            f"{row.power:.0%} ± {row.power_error:.1%}",
            f"{row.false_discovery_rate:.1%} ± {row.false_discovery_error:.1%}",
            f"{row.num_calls:,.1f}",
        )
        for row in table.itertuples()
    ]
    headers = ["rows in a group", "depth", "log2 change", "power", "false calls", "calls"]
    return Listing(headers, rows, text_column=0)


def _verdicts(table: pd.DataFrame) -> Iterator[str]:
    for (depth, change), rows in table.groupby(["depth", "log2_fold_change"], sort=False):
        enough = rows.index[rows.power >= _USUAL_AIM]
        found = f"{enough.min():,} rows in a group reach" if len(enough) else "none of these reach"
        yield f"For a log2 change of {change:g} at a depth of {depth:,}, {found} {_USUAL_AIM:.0%}."
