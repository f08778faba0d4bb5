"""Pictures of a fitted `TopicModel`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcount.arguments import choose, whole_number
from jaxcount.plots.canvas import (
    ColourGroups,
    axes,
    chain_traces,
    named_bars,
    names_for,
    whole_ticks,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

    from jaxcount.topics.topic_model import TopicModel

_TRACED = {
    "num_topics": "occupied topics",
    "log_likelihood": "log likelihood of the words",
    **{name: name for name in ("mass", "concentration", "smoothing")},
}
_MAX_ROWS = 400


def topic_words(
    model: TopicModel,
    *,
    num_topics: int = 20,
    top: int = 6,
    names: Any = None,
    color_by: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The largest topics: each one's share of the tokens, beside its top words.

    ``names`` is as in `TopicModel.top_words`, and is by default the model's ``descriptions_``.
    ``color_by`` has a value for each training row, and splits each bar by whose tokens it holds.
    """
    words = model.top_words(top, names=names_for(model, names))
    words = words.head(whole_number("num_topics", num_topics, minimum=1))
    shares = 100 * model.topic_sizes_[: len(words)] / model.topic_sizes_.sum()
    groups = None
    if color_by is not None:
        groups = ColourGroups.of(color_by, len(model.document_topics_), model._row_names)
        tokens = model.document_topics_[:, : len(words)] * model._matrix.sum(1)[:, None]
        parts = np.array([tokens[groups.codes == code].sum(0) for code in range(len(groups.names))])
        shares = shares * parts / parts.sum(0)
    return named_bars(
        words, shares, "share of the tokens, %", f"{model.n_topics_} topics", ax, groups
    )


def topic_trace(model: TopicModel, name: str = "num_topics", *, ax: Axes | None = None) -> Axes:
    """A column of ``trace_`` for each chain, with the warm-up shaded."""
    return chain_traces(model.trace_, name, choose("name", name, _TRACED), ax)


def document_topics(
    model: TopicModel,
    *,
    num_topics: int = 40,
    color_by: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The training rows' shares of the largest topics, with rows sorted by their main topic.

    Rows whose main topic is not shown are left out. Past 400 rows, a pixel shows the mean of
    several. ``color_by`` has a value for each row, and groups the rows beside a band of colours.
    """
    shares = model.document_topics_
    groups = None if color_by is None else ColourGroups.of(color_by, len(shares), model._row_names)
    # The last key sorts first: the group, then the main topic, and then its share.
    main_topics = shares.argmax(1)
    keys = [-shares.max(1), main_topics]
    if groups is not None:
        keys.append(groups.codes)
    order = np.lexsort(keys)
    kept = main_topics[order] < whole_number("num_topics", num_topics, minimum=1)
    rows = order[kept] if kept.any() else order
    shares = shares[rows, :num_topics]
    image = [part.mean(0) for part in np.array_split(shares, min(len(shares), _MAX_ROWS))]
    ax = axes(ax)
    extent = -0.5, shares.shape[1] - 0.5, len(shares) - 0.5, -0.5
    shown = ax.imshow(
        image, cmap="Blues", vmin=0, aspect="auto", interpolation="nearest", extent=extent
    )
    if groups is not None:
        groups.strip(ax, rows)
    ax.figure.colorbar(shown, ax=ax, label="share of the row")
    ax.set_xlabel(f"topic ({shares.shape[1]} of {model.n_topics_})")
    ax.set_ylabel(f"row ({len(shares):,} of {len(order):,}), by main topic")
    whole_ticks(ax.xaxis, ax.yaxis)
    return ax
