"""Pictures of a fitted `TopicModel`."""

from typing import Any

import numpy as np

from jaxcount.options import choose, whole_number
from jaxcount.plots.canvas import axes, chain_traces, named_bars, whole_ticks

_TRACED = {
    "num_topics": "occupied topics",
    "log_likelihood": "log likelihood of the words",
    **{name: name for name in ("mass", "concentration", "smoothing")},
}
_MAX_ROWS = 400


def topic_words(model: Any, *, num_topics: int = 20, top: int = 6, ax: Any = None) -> Any:
    """The largest topics: each one's share of the tokens, beside its top words."""
    words = model.top_words(top).head(whole_number("num_topics", num_topics, minimum=1))
    shares = 100 * model.topic_sizes_[: len(words)] / model.topic_sizes_.sum()
    return named_bars(words, shares, "share of the tokens, %", f"{model.n_topics_} topics", ax)


def topic_trace(model: Any, name: str = "num_topics", *, ax: Any = None) -> Any:
    """A column of ``trace_`` for each chain, with the warm-up shaded."""
    return chain_traces(model.trace_, name, choose("name", name, _TRACED), ax)


def document_topics(model: Any, *, num_topics: int = 40, ax: Any = None) -> Any:
    """The training rows' shares of the largest topics, with rows sorted by their main topic.

    Rows whose main topic is not shown are left out. Past 400 rows, a pixel shows the mean of
    several.
    """
    shares = model.document_topics_
    order = np.lexsort((-shares.max(1), shares.argmax(1)))
    kept = shares.argmax(1)[order] < whole_number("num_topics", num_topics, minimum=1)
    shares = shares[order[kept] if kept.any() else order, :num_topics]
    image = [part.mean(0) for part in np.array_split(shares, min(len(shares), _MAX_ROWS))]
    ax = axes(ax)
    extent = -0.5, shares.shape[1] - 0.5, len(shares) - 0.5, -0.5
    shown = ax.imshow(
        image, cmap="Blues", vmin=0, aspect="auto", interpolation="nearest", extent=extent
    )
    ax.figure.colorbar(shown, ax=ax, label="share of the row")
    ax.set_xlabel(f"topic ({shares.shape[1]} of {model.n_topics_})")
    ax.set_ylabel(f"row ({len(shares):,} of {len(order):,}), by main topic")
    whole_ticks(ax.xaxis, ax.yaxis)
    return ax
