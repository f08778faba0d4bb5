"""Pictures of a fitted `Clustering`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcount.arguments import choose, whole_number
from jaxcount.plots.canvas import (
    MODEL,
    ColourGroups,
    axes,
    chain_traces,
    label_length,
    listing,
    named_bars,
    names_for,
    whole_ticks,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

    from jaxcount.clustering.cluster_model import Clustering
    from jaxcount.clustering.left_to_right import Estimate


def cluster_features(
    model: Clustering,
    *,
    num_clusters: int = 20,
    top: int = 6,
    names: Any = None,
    color_by: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The largest clusters: each one's rows, beside its top features.

    ``names`` is as in `Clustering.top_features`, and is by default the model's ``descriptions_``.
    ``color_by`` has a value for each training row, and splits each bar by it.
    """
    features = model.top_features(top, names=names_for(model, names))
    features = features.head(whole_number("num_clusters", num_clusters, minimum=1))
    sizes = model.cluster_sizes_
    groups = None
    if color_by is not None:
        groups = ColourGroups.of(color_by, len(model.labels_), model._row_names)
        sizes = np.zeros((len(groups.names), model.n_clusters_), int)
        np.add.at(sizes, (groups.codes, model.labels_), 1)
    ax = named_bars(
        features, sizes[..., : len(features)], "rows", f"{model.n_clusters_} clusters", ax, groups
    )
    whole_ticks(ax.xaxis)
    return ax


def cluster_tree(
    model: Clustering,
    *,
    num_clusters: int = 40,
    top: int = 4,
    names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The merges of ``hierarchy_`` from the last few clusters, each with its top features.

    A merge stands at the log likelihood that has been lost up to it. ``names`` is as in
    `cluster_features`.
    """
    if model.n_clusters_ > whole_number("num_clusters", num_clusters, minimum=1):
        model = model.cut(num_clusters)
    merges = model.hierarchy_
    ax = axes(ax)
    # Listing the left side of each merge before its right side keeps the lines from crossing.
    leaves = {cluster: [cluster] for cluster in range(model.n_clusters_)}
    for cluster, left, right in merges[["left", "right"]].itertuples():
        leaves[cluster] = leaves.pop(left) + leaves.pop(right)
    (order,) = leaves.values()

    points = {cluster: (0.0, float(position)) for position, cluster in enumerate(order)}
    heights = merges.cost.clip(0).cumsum()
    for cluster, left, right in merges[["left", "right"]].itertuples():
        x0, y0 = points[left]
        x1, y1 = points[right]
        x = heights[cluster]
        ax.plot([x0, x, x, x1], [y0, y0, y1, y1], color=MODEL, linewidth=1)
        points[cluster] = x, (y0 + y1) / 2

    features = model.top_features(top, names=names_for(model, names)).to_numpy()
    size = min(9, 320 / len(order))
    length = label_length(ax, size, 0.5)
    ticks = [f"{listing(features[x], length)}  ({model.cluster_sizes_[x]:,} rows)" for x in order]
    ax.set_yticks(range(len(order)), ticks, parse_math=False, fontsize=size)
    ax.set(xlabel="log likelihood lost by merging", xlim=(0, None), ylim=(len(order) - 0.4, -0.6))
    return ax


def cluster_trace(model: Clustering, name: str = "num_clusters", *, ax: Axes | None = None) -> Axes:
    """A column of ``trace_`` for each chain, with the warm-up shaded."""
    traced = model.trace_.columns.drop(["chain", "sweep", "warmup"])
    labels = {column: column.removeprefix("num_").replace("_", " ") for column in traced}
    return chain_traces(model.trace_, name, choose("name", name, labels), ax)


def evidence(estimates: Mapping[str, Estimate], *, ax: Axes | None = None) -> Axes:
    """Named results of `Clustering.log_evidence`, less the best, with two standard errors."""
    best = max(estimates.values())
    ax = axes(ax)
    gaps = [value - best for value in estimates.values()]
    errors = [2 * value.standard_error for value in estimates.values()]
    ax.errorbar(gaps, range(len(gaps)), xerr=errors, fmt="o", color=MODEL)
    ax.set_yticks(range(len(gaps)), list(map(str, estimates)), parse_math=False)
    ax.set(xlabel="held-out log probability, less the best", ylim=(len(gaps) - 0.5, -0.5))
    return ax
