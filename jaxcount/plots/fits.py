"""Pictures of a fit: its chains and its checks."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxcount.arguments import choose, probability
from jaxcount.inference.posteriors.checks import Checks, central_interval
from jaxcount.inference.posteriors.posterior import Posterior
from jaxcount.plots.canvas import MODEL, OBSERVED, axes, whole_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def trace(posterior: Posterior, name: str = "mass", *, ax: Axes | None = None) -> Axes:
    """The draws of each chain in order. For a row parameter, its mean over rows."""
    draws = choose("name", name, posterior.samples)
    ax = axes(ax)
    if draws.ndim == 3:
        draws = draws.mean(-1)
        name = f"{name}, mean over rows"
    ax.plot(draws.T, linewidth=0.6, alpha=0.8, marker="o" if draws.shape[1] == 1 else None)
    ax.set(xlabel="draw, in each chain", ylabel=name)
    return ax


def statistic(checks: Checks, name: str = "num_columns", *, ax: Axes | None = None) -> Axes:
    """One of ``checks.statistics``: a histogram of the replicas, and the observed value."""
    values = choose("name", name, dict(checks.statistics.items())).to_numpy(float)
    ax = axes(ax)
    edges = np.linspace(values.min() - 0.5, values.max() + 0.5, 21)
    if 0 < 30 * values.min() < values.max():
        edges = np.geomspace(values.min() / 1.01, values.max() * 1.01, 21)
        ax.set_xscale("log")
    ax.hist(values[1:], edges.tolist(), color=MODEL, alpha=0.5, label="replicas")
    ax.axvline(values[0], color=OBSERVED, label="observed")
    ax.set(xlabel=name.replace("_", " "), ylabel="replicas")
    whole_ticks(ax.yaxis)
    ax.legend()
    return ax


def frequencies(checks: Checks, *, level: float = 0.9, ax: Axes | None = None) -> Axes:
    """How many columns have each total, against a central interval of the replicas."""
    table = checks.frequencies.to_numpy()
    ax = axes(ax)
    lower, _, upper = central_interval(table[1:], level)
    positions = np.arange(table.shape[1])
    label = f"{100 * level:g}% of replicas"
    ax.bar(
        positions, upper - lower, 0.6, lower, label=label, color=MODEL, alpha=0.5, edgecolor=MODEL
    )
    ax.plot(positions, table[0], "o", color=OBSERVED, markersize=4, label="observed")
    ax.set_xticks(positions, checks.frequencies.columns, rotation=45, ha="right")
    ax.set(xlabel="column total", ylabel="columns", ylim=(0, None))
    ax.legend()
    return ax


def _by_row(frame: pd.DataFrame, name: str, level: float, ax: Axes | None) -> Axes:
    table = frame.to_numpy()
    ax = axes(ax)
    table = table[:, np.argsort(table[0], kind="stable")]
    positions = np.arange(table.shape[1])
    lower, _, upper = central_interval(table[1:], level)
    label = f"{100 * level:g}% of replicas"
    ax.fill_between(positions, lower, upper, step="mid", color=MODEL, alpha=0.4, label=label)
    ax.plot(positions, table[0], ".", color=OBSERVED, markersize=4, label="observed")
    if upper.max() > 30 * max(lower.min(), 1):
        ax.set_yscale("symlog", linthresh=1)
    ax.set(xlabel=f"row, in order of its observed {name}", ylabel=f"row {name}")
    whole_ticks(ax.xaxis)
    ax.legend()
    return ax


def row_sums(checks: Checks, *, level: float = 0.9, ax: Axes | None = None) -> Axes:
    """Each row's sum, in increasing order, against a central interval of the replicas."""
    return _by_row(checks.row_sums, "sum", level, ax)


def row_richness(checks: Checks, *, level: float = 0.9, ax: Axes | None = None) -> Axes:
    """Each row's number of features, in increasing order, against an interval of the replicas."""
    return _by_row(checks.row_richness, "richness", level, ax)


def _by_mean(checks: Checks, table: pd.DataFrame, level: float, ax: Axes | None) -> Axes:
    """Values for the bins of column totals, against the mean count at each bin's middle."""
    tail = (1 - probability("level", level)) / 2
    means = _bin_means(checks)
    ax = axes(ax)
    lower, upper = table.iloc[1:].quantile([tail, 1 - tail]).to_numpy()
    ax.fill_between(
        means, lower, upper, color=MODEL, alpha=0.4, label=f"{100 * level:g}% of replicas"
    )
    ax.plot(means, table.iloc[0], "o", color=OBSERVED, markersize=4, label="observed")
    ax.set(xscale="log", xlabel="a feature's mean count in a row")
    return ax


def _bin_means(checks: Checks) -> np.ndarray:
    """The mean count in a row, for a column whose total is at the geometric middle of each bin."""
    tops = checks.prevalence.columns.to_numpy(float)
    return np.sqrt(tops * (tops // 2 + 1)) / checks.row_sums.shape[1]


def prevalence(checks: Checks, *, level: float = 0.9, ax: Axes | None = None) -> Axes:
    """The share of rows that have a feature against its abundance, beside that of the replicas.

    Points below the band are features that are patchier than the prior allows.
    """
    ax = _by_mean(checks, checks.prevalence, level, ax)
    ax.set(ylabel="share of rows that have it", ylim=(0, 1.03))
    ax.legend()
    return ax


def mean_variance(checks: Checks, *, level: float = 0.9, ax: Axes | None = None) -> Axes:
    """A feature's variance over rows against its mean, beside that of the replicas."""
    means = _bin_means(checks)
    ax = _by_mean(checks, checks.variance_ratios * means, level, ax)
    ax.plot(means, means, ":", color=OBSERVED, linewidth=1, label="Poisson")
    ax.set(yscale="log", ylabel="its variance")
    ax.legend()
    return ax
