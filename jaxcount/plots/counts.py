"""A picture of a count matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from jaxcount.arguments import CountsLike
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import column_of
from jaxcount.extras import require
from jaxcount.plots.canvas import ColourGroups, axes, whole_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike


_MAX_PIXELS = (200, 400)


def matrix(
    counts: CountsLike, *, color_by: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """The counts, with the columns that are not all zero in order of first appearance.

    Past 200 rows or 400 columns, a pixel shows the largest count of a block. ``color_by`` adds a
    band of colours: it is a header of ``row_data``, or has a value for each row.
    """
    counts = as_counts(counts)
    entries = counts.matrix.tocoo()
    if isinstance(color_by, str):
        color_by = column_of(counts.row_data, color_by, "color_by")
    groups = None if color_by is None else ColourGroups.of(color_by, len(counts), counts.row_names)

    # Each entry's column becomes its rank by first appearance, and then a pixel.
    _, firsts, columns = np.unique(entries.coords[1], return_index=True, return_inverse=True)
    rows = entries.coords[0].astype(np.int64)
    ranks = np.argsort(np.argsort(firsts))[columns]
    shape = np.maximum((entries.shape[0], len(firsts)), 1)
    height, width = np.minimum(shape, _MAX_PIXELS)
    image = np.zeros((height, width))
    pixels = rows * height // shape[0], ranks * width // shape[1]
    np.maximum.at(image, pixels, entries.data)

    ax = axes(ax)
    largest = max(image.max(), 10)
    shown = ax.imshow(
        np.ma.masked_equal(image, 0),
        cmap="Blues",
        # The scale starts below 1, so that a count of 1 is pale but not white like a zero.
        norm=require("matplotlib.colors", extra="plots").LogNorm(largest ** (-1 / 3), largest),
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5),
    )
    if groups is not None:
        groups.strip(ax)
    blocks = image.size < shape.prod()
    bar = ax.figure.colorbar(shown, ax=ax, label="largest count in a block" if blocks else "count")
    ticker = require("matplotlib.ticker", extra="plots")
    bar.locator = ticker.LogLocator(subs=(1, 2, 5) if image.max() < 1000 else (1,))
    bar.formatter = ticker.FuncFormatter(lambda x, _: f"{x:,.0f}" if x >= 1 else "")
    bar.minorticks_off()
    bar.ax.set_ylim(bottom=0.9)
    ax.set(xlabel="column, in order of first appearance", ylabel="row")
    whole_ticks(ax.xaxis, ax.yaxis)
    return ax
