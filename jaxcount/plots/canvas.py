"""What the pictures share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcount.counts.alignment import for_each_row
from jaxcount.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from numpy.typing import ArrayLike

    from jaxcount.estimators.base import CountEstimator

OBSERVED = "black"
MODEL = "C0"
_LONGEST_NAME = 26
_MOST_COLOURS = 20


def axes(ax: Axes | None) -> Axes:
    """These axes, or those of a new figure."""
    if ax is not None:
        return ax
    _, new = require("matplotlib.pyplot", extra="plots").subplots(layout="constrained")
    return new


def whole_ticks(*axis_objects: Axis) -> None:
    """Put ticks only at whole numbers."""
    ticker = require("matplotlib.ticker", extra="plots")
    for axis in axis_objects:
        axis.set_major_locator(ticker.MaxNLocator("auto", integer=True))


def shortened(name: str) -> str:
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"


def label_length(ax: Axes, font_size: float, share: float) -> int:
    """The characters that fit in a share of the figure's width."""
    points = share * 72 * ax.figure.bbox.width / ax.figure.dpi
    return int(points / (0.55 * font_size))  # A character is about 0.55 of the font's size wide.


def listing(names: Iterable[object], length: int) -> str:
    """The first name, and as many more as fit in about that length."""
    texts = [shortened(str(name)) for name in names if name is not None]
    ends = np.cumsum([len(text) + 2 for text in texts])
    return ", ".join(texts[: max(int((ends <= length).sum()), 1)])


def _binned_if_measured(column: pd.Series) -> pd.Series:
    """The column, or its quartiles if it holds many different numbers."""
    most_numbers = _MOST_COLOURS // 2
    if column.dtype == object or isinstance(column.dtype, pd.StringDtype):
        # A word such as None among measurements leaves them as text.
        numbers = pd.to_numeric(column, errors="coerce")
        if numbers.nunique() > most_numbers and column[numbers.isna()].nunique() < 3:
            column = numbers
    if column.dtype.kind in "iuf" and column.nunique() > most_numbers:
        return pd.qcut(column, 4, duplicates="drop")
    return column


class ColourGroups(NamedTuple):
    """Each row's group, by which a picture is coloured."""

    codes: np.ndarray
    names: list[str]
    title: str | None

    @classmethod
    def of(cls, values: ArrayLike, num_rows: int, row_names: pd.Index | None) -> ColourGroups:
        """Many numbers are cut into quartiles, and the rarest of many names are pooled."""
        values = for_each_row("color_by", values, row_names)
        if isinstance(values, str) or np.shape(values) != (num_rows,):
            raise ValueError(
                f"color_by must have a value for each of the {num_rows:,} rows, such as a column "
                "of row_data or obs."
            )
        column = _binned_if_measured(pd.Series(values).infer_objects())
        codes, found = pd.factorize(column, sort=True)
        names = [shortened(str(name)) for name in found]
        is_missing = codes < 0
        if len(names) >= _MOST_COLOURS:
            # Two colours are left for the pooled names and for the missing ones.
            by_size = np.argsort(-np.bincount(codes[~is_missing]), kind="stable")
            kept = np.sort(by_size[: _MOST_COLOURS - 2])
            codes = np.where(np.isin(codes, kept), np.searchsorted(kept, codes), len(kept))
            names = [*(names[code] for code in kept), "(others)"]
        if is_missing.any():
            codes = np.where(is_missing, len(names), codes)
            names = [*names, "(none)"]
        return cls(codes, names, None if column.name is None else str(column.name))

    @property
    def colours(self) -> np.ndarray:
        # The palette has pairs of a dark and a pale shade, and the dark ones go first.
        palette = require("matplotlib", extra="plots").colormaps["tab20"].colors
        return np.array(palette[::2] + palette[1::2])[: len(self.names)]

    def legend(self, ax: Axes, **position: Any) -> None:
        patch = require("matplotlib.patches", extra="plots").Patch
        handles = [patch(color=colour) for colour in self.colours]
        # Matplotlib drops a label that starts with an underscore, so the names are set afterwards.
        legend = ax.legend(
            handles, [""] * len(handles), title=self.title, fontsize=7, title_fontsize=8, **position
        )
        for text, name in zip(legend.get_texts(), self.names, strict=True):
            text.set(text=name, parse_math=False)
        legend.get_title().set_parse_math(False)

    def strip(self, ax: Axes, order: np.ndarray | slice = slice(None)) -> None:
        """A band of colours beside an image of the rows in that order, and a legend above."""
        band = ax.inset_axes((1.005, 0, 0.03, 1))
        band.imshow(self.colours[self.codes[order], None], aspect="auto", interpolation="nearest")
        band.set_axis_off()
        self.legend(ax, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)


def named_bars(
    words: pd.DataFrame,
    values: np.ndarray,
    label: str,
    out_of: str,
    ax: Axes | None,
    groups: ColourGroups | None = None,
) -> Axes:
    """A bar for each row of a table of words. With ``groups``, ``values`` is groups × rows."""
    ax = axes(ax)
    parts = np.atleast_2d(values)
    size = min(9, 200 / len(words))
    length = label_length(ax, size, 0.6 if groups is None else 0.45)
    names = [f"{listing(row, length)}  ({number})" for number, *row in words.itertuples()]
    colours = [MODEL] if groups is None else groups.colours
    for part, end, colour in zip(parts, parts.cumsum(0), colours, strict=True):
        ax.barh(words.index, part, left=end - part, color=colour)
    if groups is not None:
        groups.legend(ax, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    ax.set_yticks(words.index, names, parse_math=False, fontsize=size)
    ax.set(xlabel=label, ylim=(len(words) - 0.4, -0.6), title=f"{len(words)} of {out_of}")
    return ax


def names_for(model: CountEstimator, names: Any) -> Any:
    """Pictures call features by their taxa or symbols, unless told otherwise."""
    return model.descriptions_ if names is None else names


def chain_traces(trace: pd.DataFrame, name: str, label: str, ax: Axes | None) -> Axes:
    """A column of an estimator's ``trace_`` for each chain, with the warm-up shaded."""
    ax = axes(ax)
    for _, chain in trace.groupby("chain"):
        ax.plot(chain.sweep, chain[name], linewidth=0.9)
    if trace.warmup.any():
        ax.axvspan(0, trace.sweep[trace.warmup].max(), color=OBSERVED, alpha=0.07, linewidth=0)
    ax.set(xlabel="sweep (warm-up shaded)", ylabel=label)
    whole_ticks(ax.xaxis)
    if trace[name].dtype.kind == "i":
        whole_ticks(ax.yaxis)
    return ax
