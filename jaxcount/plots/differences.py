"""Pictures of the features that differ, and of the power to find them."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxcount.arguments import CountsLike, choose, probability, whole_number
from jaxcount.counts.features import descriptions_of
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import row_values
from jaxcount.effects.depths import estimated_depths
from jaxcount.effects.studies import Request, study_of
from jaxcount.effects.variables import levels_of
from jaxcount.plots.canvas import MODEL, OBSERVED, axes, shortened, whole_ticks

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


def _within_sight(values: pd.DataFrame | pd.Series) -> np.ndarray:
    """The values, with each infinite one moved to just beyond the others."""
    array = values.to_numpy(float)
    finite = array[np.isfinite(array)]
    low = finite.min(initial=0)
    high = finite.max(initial=0)
    margin = max(high - low, 1) / 10
    return array.clip(low - margin, high + margin)


def effects(
    table: pd.DataFrame,
    *,
    contrast: str | None = None,
    num_features: int = 20,
    false_discovery_rate: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """The top rows of a table from `feature_effects`, as intervals. Calls are in colour.

    ``contrast`` is by default the first. If a group lacks a feature, its interval ends in an arrow.
    """
    tested, label = _tested(table, contrast, false_discovery_rate)
    shown = tested.head(whole_number("num_features", num_features, minimum=1))
    shown = shown.sort_values("log2_fold_change")
    heights = np.arange(len(shown))
    colours = shown["colour"].tolist()
    names = [str(name) for name in shown.get("description", shown.index)]
    ax = axes(ax)
    ax.axvline(0, color=OBSERVED, linewidth=0.6)
    lower, upper = _within_sight(shown[["lower", "upper"]]).T
    ax.hlines(heights, lower, upper, color=colours)
    for marker, x, is_drawn in (
        ("o", shown["log2_fold_change"].to_numpy(), np.isfinite(shown["log2_fold_change"])),
        ("<", lower, np.isinf(shown["lower"])),
        (">", upper, np.isinf(shown["upper"])),
    ):
        own_colours = shown["colour"][is_drawn].tolist()
        ax.scatter(x[is_drawn], heights[is_drawn], 16, own_colours, marker=marker)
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
    """Each feature's fold change against its p-value, from a table of `feature_effects`.

    A feature that a group lacks is drawn at the edge.
    """
    tested, label = _tested(table, contrast, false_discovery_rate)
    ax = axes(ax)
    x = _within_sight(tested["log2_fold_change"])
    y = -np.log10(tested["p_value"].clip(1e-300).to_numpy())
    for colour, word in (_NEITHER, "no call"), (_DOWN, "down"), (_UP, "up"):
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
    subject: Any = None,
    groups: Any = None,
    depth: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """One feature's counts by group, or against a number, scaled to the typical depth.

    ``feature`` is a column's name or position, and the rest are as in `feature_effects`. A bar
    marks each group's mean, and lines join the rows of a pair. To match a table of effects, give
    its ``attrs["depths"]`` as ``depth``.
    """
    counts = as_counts(counts)
    ax = axes(ax)
    request = Request(variable, strata=strata, subject=subject, groups=groups, continuous=True)
    study = study_of(counts, request)
    (tested,) = study.tested
    column = counts[:, [feature]]
    if depth is None:
        depths = estimated_depths(counts.matrix[study.rows]).values
    else:
        depths = row_values(counts, depth, "depth").to_numpy(float)[study.rows]
    y = column.matrix[study.rows].toarray()[:, 0] / depths * np.exp(np.nanmean(np.log(depths)))
    x = tested.to_numpy()
    levels = levels_of(tested)
    if levels is not None:
        codes = tested.cat.codes.to_numpy()
        # The points of a group are spread sideways, so that equal counts stay apart.
        x = codes + np.random.default_rng(0).uniform(-0.15, 0.15, len(codes))
        positions = np.arange(len(levels))
        means = pd.Series(y).groupby(codes).mean().reindex(positions)
        ax.hlines(means, positions - 0.3, positions + 0.3, color=OBSERVED, label="mean")
        ax.legend(fontsize=7, frameon=False, loc="upper center")
        slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if len(levels) > 3 else {}
        ax.set_xticks(positions, list(map(str, levels)), parse_math=False, **slant)
    labels = study.strata if study.subjects is None else study.subjects
    if labels is not None:
        for rows in labels.groupby(labels, observed=True).indices.values():
            if len(rows) == 2:
                ax.plot(x[rows], y[rows], color=_NEITHER, linewidth=0.4, zorder=0)
    ax.scatter(x, y, 12, MODEL, linewidths=0)
    ax.set_yscale("symlog", linthresh=1, linscale=0.4)
    name = feature if column.column_names is None else column.column_names[0]
    names = descriptions_of(column.column_names, column.column_data)
    ax.set_title(str(name) if names is None else f"{names.iloc[0]} ({name})", parse_math=False)
    ax.set_xlabel(str(tested.name), parse_math=False)
    ax.set(ylabel="count at the typical depth", ylim=(-0.15, None))
    return ax


def power(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """The result of `jaxcount.power` by the rows in a group, with bars of two standard errors.

    There is a line for each depth and size of change. Its dashed twin is the false discovery rate.
    """
    ax = axes(ax)
    for (depth, change), rows in table.sort_index().groupby(["depth", "log2_fold_change"]):
        label = f"log₂ change {change:g}, depth {depth:,}"
        bars = ax.errorbar(rows.index, rows.power, 2 * rows.power_error, marker="o", label=label)
        colour = bars.lines[0].get_color()
        ax.plot(rows.index, rows.false_discovery_rate, "--", marker=".", color=colour, linewidth=1)
    ax.plot([], [], "--", color=_NEITHER, linewidth=1, label="false discovery rate")
    ax.set(xlabel="rows in each group", ylabel="power", ylim=(-0.02, 1.02))
    whole_ticks(ax.xaxis)
    ax.legend(fontsize=8)
    return ax
