"""Pictures of the features that differ."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxcount.arguments import CountsLike, choose, probability, whole_number
from jaxcount.counts.features import descriptions_of
from jaxcount.counts.prepared import as_counts
from jaxcount.effects.depths import estimated_depths
from jaxcount.effects.studies import Request, study_of
from jaxcount.plots.canvas import MODEL, OBSERVED, axes, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_UP = "C3"
_DOWN = MODEL
_NEITHER = "0.7"
_LABELLED = 5


def _tested(table: pd.DataFrame, contrast: str | None, rate: float) -> tuple[pd.DataFrame, str]:
    """The tested rows of one contrast, each with its colour, and the label of their axis."""
    names = {name: name for name in table["contrast"].unique()}
    name = choose("contrast", next(iter(names), None) if contrast is None else contrast, names)
    tested = table[(table["contrast"] == name) & table["q_value"].notna()]
    called = tested["q_value"] <= probability("false_discovery_rate", rate)
    colours = np.where(called, np.where(tested["statistic"] > 0, _UP, _DOWN), _NEITHER)
    return tested.assign(colour=colours), f"log₂ fold change, {name}"


def effects(
    table: pd.DataFrame,
    *,
    contrast: str | None = None,
    num_features: int = 20,
    false_discovery_rate: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """The top rows of a table from `feature_effects`, as intervals. Calls are in colour.

    ``contrast`` is by default the first.
    """
    tested, label = _tested(table, contrast, false_discovery_rate)
    shown = tested.head(whole_number("num_features", num_features, minimum=1))
    shown = shown.sort_values("log2_fold_change")
    heights = np.arange(len(shown))
    colours = shown["colour"].tolist()
    names = [str(name) for name in shown.get("description", shown.index)]
    ax = axes(ax)
    ax.axvline(0, color=OBSERVED, linewidth=0.6)
    ax.hlines(heights, shown["lower"], shown["upper"], color=colours)
    ax.scatter(shown["log2_fold_change"], heights, 16, colours)
    ax.set_yticks(heights, names, parse_math=False)
    ax.set_xlabel(label, parse_math=False)
    return ax


def volcano(
    table: pd.DataFrame,
    *,
    contrast: str | None = None,
    false_discovery_rate: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Each feature's fold change against its p-value, from a table of `feature_effects`."""
    tested, label = _tested(table, contrast, false_discovery_rate)
    ax = axes(ax)
    x = tested["log2_fold_change"].to_numpy()
    y = -np.log10(tested["p_value"].clip(1e-300).to_numpy())
    for colour, word in (_NEITHER, "no call"), (_DOWN, "mostly down"), (_UP, "mostly up"):
        has_colour = (tested["colour"] == colour).to_numpy()
        ax.scatter(
            x[has_colour],
            y[has_colour],
            9,
            colour,
            linewidths=0,
            label=f"{word}: {has_colour.sum():,}",
        )

    # A few of the clearest calls are named, unless a name would overlap one on the same side.
    names = list(tested.get("description", tested.index))
    style: dict[str, Any] = {"fontsize": 7, "ha": "center", "textcoords": "offset points"}
    named: list[int] = []
    for i in np.flatnonzero(tested["colour"] != _NEITHER)[: 4 * _LABELLED]:
        is_clear = all(abs(y[i] - y[j]) > y.max() / 25 or x[i] * x[j] < 0 for j in named)
        if is_clear and len(named) < _LABELLED:
            name = shortened(str(names[i]).partition(" (")[0])
            ax.annotate(name, (x[i], y[i]), (0, 3), parse_math=False, **style)
            named.append(int(i))
    ax.set_xlabel(label, parse_math=False)
    ax.set(ylabel="−log₁₀ p", ylim=(0, 1.1 * y.max(initial=1)))
    ax.legend(title=f"q ≤ {false_discovery_rate:g}", fontsize=8, title_fontsize=8)
    return ax


def feature_counts(
    counts: CountsLike,
    feature: Hashable,
    variable: Any,
    *,
    strata: Any = None,
    groups: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """One feature's counts by group, or against a number, scaled to the typical depth.

    ``feature`` is a column's name or position, and the rest are as in `feature_effects`. A bar
    marks each group's mean, and lines join the rows of a pair.
    """
    counts = as_counts(counts)
    ax = axes(ax)
    design = design_of(counts, variable, None, strata, groups)
    column = counts[:, [feature]]
    depths = estimated_depths(counts.matrix[design.rows])[0]
    y = column.matrix[design.rows].toarray()[:, 0] / depths * np.exp(np.log(depths).mean())
    x = design.values.to_numpy()
    contrasts = design.contrasts
    if contrasts[0].group is not None:
        levels = [contrasts[0].reference, *(contrast.group for contrast in contrasts)]
        codes = pd.Index(levels).get_indexer(design.values)
        # The points of a group are spread sideways, so that equal counts stay apart.
        x = codes + np.random.default_rng(0).uniform(-0.15, 0.15, len(codes))
        positions = np.arange(len(levels))
        means = np.bincount(codes, y) / np.bincount(codes)
        ax.hlines(means, positions - 0.3, positions + 0.3, color=OBSERVED, label="mean")
        ax.legend(fontsize=7, frameon=False, loc="upper center")
        ax.set_xticks(positions, list(map(str, levels)), parse_math=False)
    for stratum in np.flatnonzero(np.bincount(design.strata) == 2):
        pair = design.strata == stratum
        ax.plot(x[pair], y[pair], color=_NEITHER, linewidth=0.4, zorder=0)
    ax.scatter(x, y, 12, MODEL, linewidths=0)
    ax.set_yscale("symlog", linthresh=1, linscale=0.4)
    name = feature if column.column_names is None else column.column_names[0]
    names = descriptions_of(column.column_names, column.column_data)
    ax.set_title(str(name) if names is None else f"{names.iloc[0]} ({name})", parse_math=False)
    ax.set_xlabel(str(design.values.name), parse_math=False)
    ax.set(ylabel="count at the typical depth", ylim=(-0.15, None))
    return ax
