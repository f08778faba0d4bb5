"""Pictures of a fit: its chains, its checks and its forecast."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaln

from jaxcount.arguments import choose, whole_number
from jaxcount.inference.posteriors.posterior import Posterior
from jaxcount.inference.posteriors.replicas import Checks, central_interval
from jaxcount.plots.canvas import MODEL, OBSERVED, axes, whole_ticks

_CURVE_POINTS = 200


def trace(posterior: Posterior, name: str = "mass", *, ax: Any = None) -> Any:
    """The draws of each chain in order. For the rows' own parameter, its mean over rows."""
    draws, ax = choose("name", name, posterior.samples), axes(ax)
    if draws.ndim == 3:
        draws, name = draws.mean(-1), f"{name}, mean over rows"
    ax.plot(draws.T, linewidth=0.6, alpha=0.8, marker="o" if draws.shape[1] == 1 else None)
    ax.set(xlabel="draw, in each chain", ylabel=name)
    return ax


def statistic(checks: Checks, name: str = "num_columns", *, ax: Any = None) -> Any:
    """One of ``checks.statistics``: a histogram of the replicas, and the observed value."""
    values, ax = choose("name", name, dict(checks.statistics.items())).to_numpy(float), axes(ax)
    edges = np.linspace(values.min() - 0.5, values.max() + 0.5, 21)
    if 0 < 30 * values.min() < values.max():
        edges = np.geomspace(values.min() / 1.01, values.max() * 1.01, 21)
        ax.set_xscale("log")
    ax.hist(values[1:], edges, color=MODEL, alpha=0.5, label="replicas")
    ax.axvline(values[0], color=OBSERVED, label="observed")
    ax.set(xlabel=name.replace("_", " "), ylabel="replicas")
    whole_ticks(ax.yaxis)
    ax.legend()
    return ax


def frequencies(checks: Checks, *, level: float = 0.9, ax: Any = None) -> Any:
    """How many columns have each total, against a central interval of the replicas."""
    table, ax = checks.frequencies.to_numpy(), axes(ax)
    (lower, _, upper), places = central_interval(table[1:], level), np.arange(table.shape[1])
    style = {"color": MODEL, "alpha": 0.5, "edgecolor": MODEL}
    ax.bar(places, upper - lower, 0.6, lower, label=f"{100 * level:g}% of replicas", **style)
    ax.plot(places, table[0], "o", color=OBSERVED, markersize=4, label="observed")
    ax.set_xticks(places, checks.frequencies.columns, rotation=45, ha="right")
    ax.set(xlabel="column total", ylabel="columns", ylim=(0, None))
    ax.legend()
    return ax


def row_sums(checks: Checks, *, level: float = 0.9, ax: Any = None) -> Any:
    """Each row's sum, in increasing order, against a central interval of the replicas."""
    table, ax = checks.row_sums.to_numpy(), axes(ax)
    table, places = table[:, np.argsort(table[0], kind="stable")], np.arange(table.shape[1])
    lower, _, upper = central_interval(table[1:], level)
    label = f"{100 * level:g}% of replicas"
    ax.fill_between(places, lower, upper, step="mid", color=MODEL, alpha=0.4, label=label)
    ax.plot(places, table[0], ".", color=OBSERVED, markersize=4, label="observed")
    if upper.max() > 30 * max(lower.min(), 1):
        ax.set_yscale("symlog", linthresh=1)
    ax.set(xlabel="row, in order of its observed sum", ylabel="row sum")
    whole_ticks(ax.xaxis)
    ax.legend()
    return ax


def discovery(posterior: Posterior, num_rows: int, *, level: float = 0.9, ax: Any = None) -> Any:
    """The features seen as rows accumulate, and the forecast for ``num_rows`` more.

    The observed curve is the mean over all orders of the rows.
    """
    forecast, ax = posterior.forecast(num_rows, level=level), axes(ax)
    matrix = posterior.counts.matrix
    size, spreads = matrix.shape[0], np.unique(matrix.indices, return_counts=True)[1]
    spreads, repeats = np.unique(spreads, return_counts=True)
    rows = np.unique(np.linspace(0, size, _CURVE_POINTS).round())
    # The probability that a feature found in n rows is in none of the first few.
    missed = np.exp(
        gammaln(size - spreads + 1)
        + gammaln(size - rows[:, None] + 1)
        - gammaln(size + 1)
        - gammaln((size - spreads - rows[:, None] + 1).clip(0))
    )
    ax.plot(rows, (1 - missed) @ repeats, color=OBSERVED, label="observed")
    ahead = np.arange(size, size + num_rows + 1)
    mean, lower, upper = repeats.sum() + np.pad(forecast.to_numpy(), ((1, 0), (0, 0))).T
    ax.plot(ahead, mean, color=MODEL, label="forecast")
    ax.fill_between(ahead, lower, upper, color=MODEL, alpha=0.3, label=f"{100 * level:g}% interval")
    ax.set(xlabel="rows", ylabel="features seen", xlim=(0, None), ylim=(0, None))
    whole_ticks(ax.xaxis)
    ax.legend(loc="lower right")
    return ax


def feature_differences(table: pd.DataFrame, *, num_features: int = 20, ax: Any = None) -> Any:
    """The first lines of a table from `compare_features`, as intervals."""
    shown = table.head(whole_number("num_features", num_features, minimum=1))
    shown, places, ax = shown.sort_values("log2_ratio"), np.arange(len(shown)), axes(ax)
    ax.axvline(0, color=OBSERVED, linewidth=0.6)
    ax.hlines(places, shown["lower"], shown["upper"], color=MODEL)
    ax.plot(shown["log2_ratio"], places, "o", color=MODEL, markersize=4)
    ax.set_yticks(places, list(map(str, shown.get("description", shown.index))), parse_math=False)
    first, second = table.attrs.get("groups", (None, None))
    if first is None or second is None or first == second:
        first, second = "the first group", "the second"
    ax.set_xlabel(f"log₂ of the share in {first} over that in {second}", parse_math=False)
    return ax
