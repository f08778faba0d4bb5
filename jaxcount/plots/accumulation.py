"""Curves of the features seen against the rows: rarefaction, and then a forecast."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcount.extras import require
from jaxcount.plots.canvas import MODEL, OBSERVED, axes, shortened, whole_ticks
from jaxcount.unseen.discovering import Discovery

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.typing import ColorType


_CURVE_POINTS = 200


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
    size = len(result.counts)
    forecast = result.forecast(size if num_rows is None else num_rows, level=level)
    band: dict[str, Any] = {"color": colours[1], "alpha": 0.2, "linewidth": 0}
    before = result.rarefaction(level=level)
    ax.fill_between(before.index, before.lower, before.upper, **band)
    seen = before["mean"].iloc[-1]
    # The forecast counts new features, and gets a first row of zeros so that it joins the curve.
    ahead = np.unique(np.linspace(0, len(forecast), _CURVE_POINTS).round().astype(int))
    mean, lower, upper = seen + np.pad(forecast.to_numpy(), ((1, 0), (0, 0)))[ahead].T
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

    The solid curve is the mean over all orders of the rows, and ends at the table as it is.

    Args:
        result: the result of `jaxcount.discovery`, or a dict of them by group.
        num_rows: the rows to look ahead, or None for as many as each table has.
        level: the probability of the intervals.
        ax: the axes to draw on.
    """
    ax = axes(ax)
    interval = f"{100 * level:g}% interval"
    if isinstance(result, Mapping):
        name = "tab10" if len(result) <= 10 else "tab20"
        palette = require("matplotlib", extra="plots").colormaps[name]
        handles = []
        for index, of_group in enumerate(result.values()):
            colour = palette(index % palette.N)
            solid, _, _ = _curve(ax, of_group, num_rows, level, (colour, colour))
            handles.append(solid)
        labels = [shortened(str(group)) for group in result]
        ax.set_title(f"Solid: rarefaction. Dashed: forecast. Shaded: {interval}.", fontsize="small")
    else:
        handles = _curve(ax, result, num_rows, level, (OBSERVED, MODEL))
        labels = ["observed", "forecast", interval]
    for handle, label in zip(handles, labels, strict=True):
        handle.set_label(label)
    ax.set(xlabel="rows", ylabel="features seen", xlim=(0, None), ylim=(0, None))
    ax.spines[["top", "right"]].set_visible(False)
    whole_ticks(ax.xaxis)
    legend = ax.legend(
        handles, labels, loc="lower right", frameon=False, ncols=1 + len(labels) // 8
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return ax
