"""Pictures of a fitted `Clustering`."""

from collections.abc import Mapping
from typing import Any

from jaxcount.options import choose, whole_number
from jaxcount.plots.canvas import MODEL, axes, chain_traces, named_bars, whole_ticks


def cluster_features(model: Any, *, num_clusters: int = 20, top: int = 6, ax: Any = None) -> Any:
    """The largest clusters: each one's rows, beside its top features."""
    names = model.top_features(top).head(whole_number("num_clusters", num_clusters, minimum=1))
    sizes = model.cluster_sizes_[: len(names)]
    ax = named_bars(names, sizes, "rows", f"{model.n_clusters_} clusters", ax)
    whole_ticks(ax.xaxis)
    return ax


def cluster_trace(model: Any, name: str = "num_clusters", *, ax: Any = None) -> Any:
    """A column of ``trace_`` for each chain, with the warm-up shaded."""
    labels = {x: x.replace("num_", "").replace("_", " ") for x in model.trace_.columns[3:]}
    return chain_traces(model.trace_, name, choose("name", name, labels), ax)


def evidence(estimates: Mapping[str, Any], *, ax: Any = None) -> Any:
    """Named results of `Clustering.log_evidence`, less the best, with two standard errors."""
    best, ax = max(estimates.values()), axes(ax)
    gaps = [value - best for value in estimates.values()]
    errors = [2 * value.standard_error for value in estimates.values()]
    ax.errorbar(gaps, range(len(gaps)), xerr=errors, fmt="o", color=MODEL)
    ax.set_yticks(range(len(gaps)), list(map(str, estimates)), parse_math=False)
    ax.set(xlabel="held-out log probability, less the best", ylim=(len(gaps) - 0.5, -0.5))
    return ax
