"""The report of `diversity`: each sample's Hill numbers, their means by group, and their curves."""

import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxcount.cli.commands.diversity import DiversityOptions, DiversitySettings
from jaxcount.cli.options import Features
from jaxcount.cli.reports.inputs import Reader, without_label
from jaxcount.cli.reports.report import Line, Listing, Monitor, Picture, Report, joined, records
from jaxcount.counts.table import row_values
from jaxcount.plots.accumulation import diversity_curves
from jaxcount.unseen.diversities import Survey, checked_orders, diversity
from jaxcount.unseen.diversity_curves import curves_of, group_means
from jaxcount.unseen.hill_numbers import ORDERS
from jaxcount.unseen.samples import as_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TABLES = "diversity.csv", "groups.csv", "curves.csv"
PICTURES = ("diversity.png",)

_MOST_GROUPS = 20


def diversity_reports(options: DiversityOptions, monitor: Monitor) -> Iterator[Report]:
    """Estimate each sample's diversity."""
    settings = options.settings
    orders = checked_orders(settings.orders or ORDERS)
    # No feature is left out, since the rare ones are all the evidence about unseen ones.
    counts = Reader.of(options.files, Features()).read(options.data, options.labels, monitor).counts
    counts = as_table(counts, None)
    by = None
    if settings.by is not None:
        by = without_label(row_values(counts, settings.by, "--by"), options.files.missing_label)
        if by.nunique() > _MOST_GROUPS:
            raise ValueError(
                f"--by makes {by.nunique():,} groups, and the limit is {_MOST_GROUPS}."
            )
    keywords: dict[str, Any] = settings.keywords() | {"orders": orders}
    arguments: dict[str, Any] = keywords | {"by": by}
    table = diversity(counts, **arguments)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # They have been given.
        survey = Survey.of(counts, by, settings.presences)

    text: list[Line] = [_title(settings, survey), *_samples(table, len(orders), options.show)]
    tables = {"diversity.csv": table}
    result = {"settings": keywords, "diversity": records(table.set_index("sample")), "groups": None}
    if survey.groups is not None:
        if survey.groups.isna().any():
            monitor.say(
                f"Rows with no {settings.by} are in no group: {survey.groups.isna().sum():,}."
            )
        means = tables["groups.csv"] = group_means(table, ["group", "order"], settings.level)
        result["groups"] = records(means.set_index("group"))
        title = f"Means by {settings.by}, with intervals that take the samples as independent"
        text += ["", title, _listing(means, len(orders), ["group", "num_samples"])]

    curves = cache(partial(curves_of, survey, orders, settings.level))

    def draw(order: int, ax: "Axes") -> None:
        diversity_curves(curves(), order, level=settings.level, ax=ax)

    pictures = {"diversity.png": Picture([partial(draw, order) for order in orders])}
    yield Report(
        text=text,
        result=result,
        tables=lambda: tables | {"curves.csv": curves()},
        pictures=pictures if table.estimate.notna().any() else {},
    )


def _title(settings: DiversitySettings, survey: Survey) -> str:
    unit = "rows" if survey.samples.of_presences else "counts"
    effort = "Asymptotic Hill numbers"
    if settings.depth is not None:
        effort = f"Hill numbers at {settings.depth:,} {unit}"
    elif settings.coverage is not None:
        effort = f"Hill numbers at a coverage of {100 * settings.coverage:g}%"
    kind = ", from presences" if survey.samples.of_presences else ""
    return f"{effort}{kind}, with {100 * settings.level:g}% intervals"


def _samples(table: pd.DataFrame, num_orders: int, show: int) -> Iterator[Line]:
    shown = table[: show * num_orders]
    yield _listing(shown, num_orders, ["sample", "sample_depth", "sample_coverage"])
    if len(shown) < len(table):
        yield f"{(len(table) - len(shown)) // num_orders:,} more: see --show or --output."
    if np.isinf(shown.upper).any():
        yield "A + marks an interval with no upper end."
    for note, orders in table[table.note != ""].groupby("note").order:
        size = orders.value_counts().max()
        yield f"Order {joined(orders.unique())}, in {size:,} of the samples: {note}."


def _cell(estimate: float, lower: float, upper: float) -> str:
    if np.isnan(estimate):
        return "-"
    style = ",.0f" if estimate >= 10 else ".1f"
    if not np.isfinite(lower):
        return format(estimate, style)
    if np.isinf(upper):
        return f"{estimate:{style}} ({lower:{style}}+)"
    return f"{estimate:{style}} ({lower:{style}}-{upper:{style}})"


_DETAILS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "sample": ("sample", str),
    "group": ("group", str),
    "num_samples": ("samples", "{:,}".format),
    "sample_depth": ("depth", "{:,}".format),
    "sample_coverage": ("coverage", lambda x: "-" if np.isnan(x) else f"{x:.1%}"),
}


def _listing(table: pd.DataFrame, num_orders: int, details: list[str]) -> Listing:
    """A line for each run of ``num_orders`` rows, which starts with these columns."""
    headers = [_DETAILS[name][0] for name in details]
    headers += [f"order {order}" for order in table.order[:num_orders]]
    cells = np.reshape(list(map(_cell, table.estimate, table.lower, table.upper)), (-1, num_orders))
    firsts = [map(_DETAILS[name][1], table[name][::num_orders]) for name in details]
    return Listing(headers, list(zip(*firsts, *cells.T.tolist(), strict=True)), text_column=0)
