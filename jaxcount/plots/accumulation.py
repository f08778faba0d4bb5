"""Curves of the features seen, and of diversity, against the effort."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcount.arguments import CountsLike, probability
from jaxcount.extras import require
from jaxcount.plots.canvas import MODEL, OBSERVED, axes, shortened, whole_ticks
from jaxcount.unseen.discovering import MAX_ROWS_AHEAD, Discovery
from jaxcount.unseen.diversities import FEWEST_UNITS, Survey, checked_orders
from jaxcount.unseen.diversity_curves import curves_of
from jaxcount.unseen.samples import as_table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.typing import ColorType
    from numpy.typing import ArrayLike


_CURVE_POINTS = 200
_MEASURES = "richness (order 0)", "exponential of entropy (order 1)", "inverse Simpson (order 2)"


def _curve(
    ax: Axes,
    result: Discovery,
    num_rows: int | None,
    level: float,
    colours: tuple[ColorType, ColorType],
) -> list[Artist]:
    """Draw one table's curve, and return its two lines and the forecast's band."""
    if not isinstance(result, Discovery):
        raise TypeError(
            "Give the result of jaxcount.discovery(counts), or a dict of such results, not a "
            f"{type(result).__name__}."
        )
    size = result.size
    forecast = result.forecast(
        min(size, MAX_ROWS_AHEAD) if num_rows is None else num_rows, level=level
    )
    band: dict[str, Any] = {"color": colours[1], "alpha": 0.2, "linewidth": 0}
    before = result.rarefaction(level=level)
    ax.fill_between(before.index, before.lower, before.upper, **band)
    seen = before["mean"].iloc[-1]
    # The forecast counts new features, and gets a first row of zeros so that it joins the curve.
    ahead = np.unique(np.linspace(0, len(forecast), _CURVE_POINTS).round().astype(int))
    new, fewest, most = np.pad(forecast.to_numpy(), ((1, 0), (0, 0)))[ahead].T
    # The band goes on from that of the rarefaction, so it has the uncertainty of both.
    mean = seen + new
    lower = mean - np.hypot(new - fewest, seen - before.lower.iloc[-1])
    upper = mean + np.hypot(most - new, before.upper.iloc[-1] - seen)
    (solid,) = ax.plot(
        before.index, before["mean"], color=colours[0], marker="o", markevery=[-1], markersize=5
    )
    (dashed,) = ax.plot(size + ahead, mean, "--", color=colours[1])
    return [solid, dashed, ax.fill_between(size + ahead, lower, upper, **band)]


def discovery(
    result: Discovery | Mapping[Any, Discovery],
    num_rows: int | None = None,
    *,
    level: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """The features seen as rows accumulate, and the forecast for ``num_rows`` more.

    The solid curve is the mean over all orders of the rows, and ends at the table as it is. The
    band allows for the sampling of the table itself, so sites whose bands are apart differ.

    Args:
        result: the result of `jaxcount.discovery`, or a dict of them by group.
        num_rows: the rows to look ahead, or None for as many as each table has.
        level: the probability of the intervals.
        ax: the axes to draw on.
    """
    ax = axes(ax)
    interval = f"{100 * level:g}% interval"
    if isinstance(result, Mapping):
        handles = [
            _curve(ax, of_group, num_rows, level, (colour, colour))[0]
            for of_group, colour in zip(result.values(), _colours(len(result)), strict=True)
        ]
        labels = [shortened(str(group)) for group in result]
        ax.set_title(f"Solid: rarefaction. Dashed: forecast. Shaded: {interval}.", fontsize="small")
    else:
        handles = _curve(ax, result, num_rows, level, (OBSERVED, MODEL))
        labels = ["observed", "forecast", interval]
    units = {x.unit for x in (result.values() if isinstance(result, Mapping) else [result])}
    if len(units) > 1:
        raise ValueError(
            "Some of these results go by rows and some by counts, so they share no axis."
        )
    _finish(ax, handles, labels, "".join(units), "features seen")
    return ax


def _colours(number: int) -> list[ColorType]:
    palette = require("matplotlib", extra="plots").colormaps["tab10" if number <= 10 else "tab20"]
    return [palette(index % palette.N) for index in range(number)]


def _finish(ax: Axes, handles: list[Artist], labels: list[str], unit: str, measure: str) -> None:
    for handle, label in zip(handles, labels, strict=True):
        handle.set_label(label)
    ax.set(xlabel=unit, ylabel=measure, xlim=(0, None), ylim=(0, None))
    ax.spines[["top", "right"]].set_visible(False)
    whole_ticks(ax.xaxis)
    # Matplotlib drops a label that starts with an underscore, so the names are set afterwards.
    legend = ax.legend(
        handles,
        [""] * len(handles),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)


def diversity(
    counts: CountsLike,
    order: int = 0,
    *,
    by: ArrayLike | None = None,
    presences: bool | None = None,
    level: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """A Hill number against the effort, with bands by which to compare samples or groups.

    Up to 12 samples without groups get a curve each, dashed beyond the sample's own effort.
    Otherwise each group gets the mean curve of its rows, with a band for that mean.

    Args:
        counts: as for `jaxcount.diversity`.
        order: 0, 1 or 2.
        by: the rows' groups.
        presences: whether the rows are the units of each sample.
        level: the probability of the intervals.
        ax: the axes to draw on.
    """
    survey = Survey.of(as_table(counts, None), by, presences)
    (order,) = checked_orders([order])
    curves = curves_of(survey, (order,), probability("level", level))
    if curves.empty:
        raise ValueError(f"A curve needs a sample or a group of {FEWEST_UNITS} counts or rows.")
    return diversity_curves(curves, order, level=level, ax=ax)


def diversity_curves(curves: pd.DataFrame, order: int, *, level: float, ax: Axes | None) -> Axes:
    """One order of the result of `curves_of`."""
    ax = axes(ax)
    by_name = list(curves[curves.order == order].groupby("curve", sort=False))
    handles: list[Artist] = []
    for (_, points), colour in zip(by_name, _colours(len(by_name)), strict=True):
        within = points[~points.is_extrapolated]
        beyond = points.iloc[max(len(within) - 1, 0) :]
        ax.fill_between(
            points.depth, points.lower, points.upper, color=colour, alpha=0.2, linewidth=0
        )
        handles += ax.plot(within.depth, within.estimate, color=colour)
        ax.plot(beyond.depth, beyond.estimate, "--", color=colour)
    dashes = "Dashed: extrapolated. " if curves.is_extrapolated.any() else ""
    ax.set_title(f"{dashes}Shaded: {100 * level:g}% interval.", fontsize="small")
    labels = [shortened(str(name)) for name, _ in by_name]
    _finish(ax, handles, labels, curves.attrs["unit"], _MEASURES[order])
    return ax
