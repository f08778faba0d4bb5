"""What the pictures share."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcount.counts.alignment import for_each_row
from jaxcount.extras import require

OBSERVED = "black"
MODEL = "C0"
_LONGEST_NAME = 26
_MOST_COLOURS = 20


def axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", extra="plots").subplots(layout="constrained")[1]


def whole_ticks(*axis_objects: Any) -> None:
    for axis in axis_objects:
        axis.set_major_locator(
            require("matplotlib.ticker", extra="plots").MaxNLocator("auto", integer=True)
        )


def shortened(name: str) -> str:
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"


def label_length(ax: Any, font_size: float, share: float) -> int:
    """The characters that fit in a share of the figure's width."""
    return int(share * 72 * ax.figure.bbox.width / ax.figure.dpi / (0.55 * font_size))


def listing(names: Any, length: int) -> str:
    """The first name, and as many more as fit in about that length."""
    texts = [shortened(str(name)) for name in names if name is not None]
    ends = np.cumsum([len(text) + 2 for text in texts])
    return ", ".join(texts[: max(int((ends <= length).sum()), 1)])


class ColourGroups(NamedTuple):
    """Each row's group, by which a picture is coloured."""

    codes: np.ndarray
    names: list[str]
    title: str | None

    @classmethod
    def of(cls, values: Any, num_rows: int, row_names: pd.Index | None) -> "ColourGroups":
        """Many numbers are cut into quartiles, and the rarest of many names are pooled."""
        values = for_each_row("color_by", values, row_names)
        if isinstance(values, str) or np.shape(values) != (num_rows,):
            raise ValueError(
                f"color_by must have a value for each of the {num_rows:,} rows, such as a column "
                "of row_data or obs."
            )
        column = pd.Series(values).infer_objects()
        if column.dtype == object or isinstance(column.dtype, pd.StringDtype):
            # A word such as None among measurements leaves them as text.
            numbers = pd.to_numeric(column, errors="coerce")
            if numbers.nunique() > _MOST_COLOURS // 2 and column[numbers.isna()].nunique() < 3:
                column = numbers
        if column.dtype.kind in "iuf" and column.nunique() > _MOST_COLOURS // 2:
            column = pd.qcut(column, 4, duplicates="drop")
        codes, found = pd.factorize(column, sort=True)
        names = [shortened(str(name)) for name in found]
        if len(names) >= _MOST_COLOURS:
            kept = np.sort(
                np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[: _MOST_COLOURS - 2]
            )
            codes = np.where(
                codes < 0,
                -1,
                np.where(np.isin(codes, kept), np.searchsorted(kept, codes), len(kept)),
            )
            names = [*(names[code] for code in kept), "(others)"]
        if (codes < 0).any():
            codes = codes % (len(names) + 1)
            names = [*names, "(none)"]
        return cls(codes, names, None if column.name is None else str(column.name))

    @property
    def colours(self) -> np.ndarray:
        palette = require("matplotlib", extra="plots").colormaps["tab20"].colors
        return np.array(palette[::2] + palette[1::2])[: len(self.names)]

    def legend(self, ax: Any, **place: Any) -> None:
        patch = require("matplotlib.patches", extra="plots").Patch
        handles = [patch(color=colour) for colour in self.colours]
        legend = ax.legend(
            handles, [""] * len(handles), title=self.title, fontsize=7, title_fontsize=8, **place
        )
        for text, name in zip(legend.get_texts(), self.names, strict=True):
            text.set(text=name, parse_math=False)
        legend.get_title().set_parse_math(False)

    def strip(self, ax: Any, order: Any = slice(None)) -> None:
        """A band of colours beside an image of the rows in that order, and a legend above."""
        band = ax.inset_axes((1.005, 0, 0.03, 1))
        band.imshow(self.colours[self.codes[order], None], aspect="auto", interpolation="nearest")
        band.set_axis_off()
        self.legend(ax, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)


def named_bars(
    words: Any, values: Any, label: str, out_of: str, ax: Any, groups: ColourGroups | None = None
) -> Any:
    """A bar for each line of a table of words. With ``groups``, ``values`` is groups × lines."""
    ax = axes(ax)
    parts = np.atleast_2d(values)
    size = min(9, 200 / len(words))
    room = label_length(ax, size, 0.6 if groups is None else 0.45)
    names = [f"{listing(line, room)}  ({number})" for number, *line in words.itertuples()]
    for part, end, colour in zip(
        parts, parts.cumsum(0), [MODEL] if groups is None else groups.colours, strict=True
    ):
        ax.barh(words.index, part, left=end - part, color=colour)
    if groups is not None:
        groups.legend(ax, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    ax.set_yticks(words.index, names, parse_math=False, fontsize=size)
    ax.set(xlabel=label, ylim=(len(words) - 0.4, -0.6), title=f"{len(words)} of {out_of}")
    return ax


def names_for(model: Any, names: Any) -> Any:
    """Pictures call features by their taxa or symbols, unless told otherwise."""
    return model.descriptions_ if names is None else names


def chain_traces(trace: Any, name: str, label: str, ax: Any) -> Any:
    """A column of an estimator's ``trace_`` for each chain, with the warm-up shaded."""
    ax = axes(ax)
    for _, chain in trace.groupby("chain"):
        ax.plot(chain.sweep, chain[name], linewidth=0.9)
    if trace.warmup.any():
        ax.axvspan(0, trace.sweep[trace.warmup].max(), color=OBSERVED, alpha=0.07, linewidth=0)
    ax.set(xlabel="sweep (warm-up shaded)", ylabel=label)
    whole_ticks(ax.xaxis, *[ax.yaxis] * (trace[name].dtype.kind == "i"))
    return ax
