"""The report of `topics`: the topics, their typical rows, and those of each row and label."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcount import plots
from jaxcount.cli.reports.anndata_copy import annotated_copy
from jaxcount.cli.reports.inputs import Dataset, with_row_names
from jaxcount.cli.reports.report import Line, Listing, Monitor, Picture, Report, as_text, joined
from jaxcount.counts.table import Counts
from jaxcount.io.annotation import add_results
from jaxcount.topics.topic_model import TopicModel

TABLES = ("topics.csv", "words.csv", "documents.csv", "trace.csv", "main_topics.csv", "labels.csv")


_WORDS_WRITTEN = 100
_TYPICAL_ROWS = 3
_MAIN_TOPICS = 3


_TINY = 0.005  # of the tokens; the report folds smaller topics into one


def topic_reports(
    dataset: Dataset,
    monitor: Monitor,
    *,
    top: int,
    show: int,
    annotate: Path | None,
    **settings: Any,
) -> Iterator[Report]:
    """Fit a topic model, and report its topics.

    ``settings`` holds the arguments of `TopicModel`.
    """
    counts = dataset.training.counts
    with monitor.progress("Sampling") as progress:
        model = TopicModel(**settings).fit(
            counts, heldout=dataset.heldout, progress=progress, checkpoint=monitor.checkpoint("fit")
        )
    add = partial(add_results, model=model, rows=dataset.table.counts)
    yield Report(
        model=dataset.training.remembered_by(model),
        files=annotated_copy(annotate, dataset.path, dataset.table, add),
    )

    shares = model.topic_sizes_ / model.topic_sizes_.sum()
    topics = shown = pd.DataFrame(
        {
            "share": shares,
            "tokens": model.topic_sizes_,
            "coherence": model.coherence() if len(np.unique(counts.matrix.indices)) > 1 else None,
            "words": _words(model, top, "probability"),
            "distinctive_words": _words(model, top, "distinctiveness"),
            "typical_rows": _typical_rows(model, counts),
        }
    ).rename_axis("topic")
    names = model.descriptions_
    if names is not None:
        topics["descriptions"] = _words(model, top, "probability", names)
        distinctive = _words(model, top, "distinctiveness", names)
        shown = topics.assign(words=topics.descriptions, distinctive_words=distinctive)
    num_large = max(int((shares >= _TINY).sum()), 1)
    main = _main_topics(model, counts, num_large)
    by_label = _by_label(model, counts, num_large)
    text = _topic_text(model, shown.head(min(show, num_large)), num_large)
    yield Report(
        text=text if by_label is None else text + _label_text(by_label, show),
        result={
            "settings": settings,
            "num_topics": model.n_topics_,
            "heldout_perplexity": model.heldout_perplexity_,
            "topics": topics.reset_index().to_dict("records"),
            "main_topics": main.to_dict("records"),
            "by_label": None if by_label is None else by_label.to_dict("index"),
        },
        tables=partial(_tables, model, topics, counts, main, by_label),
        pictures=_pictures(model, dataset.colours(counts)),
    )


def _words(model: TopicModel, top: int, rank_by: str, names: Any = None) -> list[list[Any]]:
    lines = model.top_words(top, rank_by=rank_by, names=names).to_numpy()
    return [[word for word in line if word is not None] for line in lines]


def _row_names(counts: Counts) -> pd.Index:
    return pd.RangeIndex(len(counts)) if counts.row_names is None else counts.row_names


def _typical_rows(model: TopicModel, counts: Counts) -> list[list[Any]]:
    """The rows with the largest share of each topic. A short row's share counts for less."""
    lengths = counts.matrix.sum(1)
    names = _row_names(counts)
    weights = lengths / (lengths + np.median(lengths[lengths > 0]) / 4)
    size = min(_TYPICAL_ROWS, np.count_nonzero(lengths))
    return [
        names[np.argsort(-weights * shares, kind="stable")[:size]].tolist()
        for shares in model.document_topics_.T
    ]


def _main_topics(model: TopicModel, counts: Counts, num_large: int) -> pd.DataFrame:
    """Each row's largest topics, among those that are not tiny, in long form."""
    shares = model.document_topics_[:, :num_large]
    topics = np.argsort(-shares, 1, kind="stable")[:, :_MAIN_TOPICS]
    rows, ranks = np.indices(topics.shape).reshape(2, -1)
    table = pd.DataFrame({"row": _row_names(counts)[rows], "rank": ranks, "topic": topics.ravel()})
    return table.assign(share=shares[rows, topics.ravel()])


def _by_label(model: TopicModel, counts: Counts, num_large: int) -> pd.DataFrame | None:
    """Labels × topics: the mean share over the label's rows. The tiny topics are ``other``."""
    if counts.labels is None or not (known := pd.notna(counts.labels)).any():
        return None
    large, tiny = np.hsplit(model.document_topics_[known], [num_large])
    shares = pd.DataFrame(large).add_prefix("topic").assign(other=tiny.sum(1))
    return shares.groupby(as_text(counts.labels[known])).mean().rename_axis("label")


def _topic_text(model: TopicModel, topics: pd.DataFrame, num_large: int) -> list[Line]:
    rows = [
        (
            x.Index,
            f"{x.share:.1%}",
            "" if x.coherence is None else f"{x.coherence:.2f}",
            joined(x.words),
        )
        for x in topics.itertuples()
    ]
    text: list[Line] = [Listing(["topic", "share", "coherence", "top words"], rows, text_column=3)]
    rest = model.n_topics_ - len(topics)
    if rest:
        where = "see --show" if len(topics) < num_large else f"each has under {_TINY:.1%}"
        text.append(f"{rest} more hold {1 - topics.share.sum():.1%} of the tokens: {where}.")
    for name in "distinctive_words", "typical_rows":
        lists = list(topics[name].map(joined).items())
        text += ["", Listing(["topic", name.replace("_", " ")], lists, text_column=1)]
    low, high = model.trace_.num_topics[~model.trace_.warmup].agg(["min", "max"])
    text += ["", f"Topics: {model.n_topics_}, and from {low} to {high} after warm-up."]
    if model.heldout_perplexity_ is not None:
        text.append(f"Held-out perplexity: {model.heldout_perplexity_:,.1f}")
    return text


def _label_text(by_label: pd.DataFrame, show: int) -> list[Line]:
    def largest(shares: pd.Series) -> str:
        main = shares.drop("other").nlargest(_MAIN_TOPICS)
        return joined(f"{name.removeprefix('topic')} ({x:.0%})" for name, x in main.items())

    rows = list(by_label.head(show).apply(largest, axis=1).items())
    text: list[Line] = ["", Listing(["label", "main topics"], rows, text_column=1)]
    if len(by_label) > show:
        text.append(f"There are {len(by_label) - show:,} more labels: see --show.")
    return text


def _tables(
    model: TopicModel,
    topics: pd.DataFrame,
    counts: Counts,
    main: pd.DataFrame,
    by_label: pd.DataFrame | None,
) -> dict[str, pd.DataFrame]:
    lists = topics.columns.intersection(
        ["words", "distinctive_words", "typical_rows", "descriptions"]
    )
    flat = topics.assign(**{name: topics[name].map(joined) for name in lists})
    documents = with_row_names(pd.DataFrame(model.document_topics_).add_prefix("topic"), counts)
    tables = [flat.reset_index(), model.word_table(_WORDS_WRITTEN), documents, model.trace_, main]
    tables += [] if by_label is None else [by_label.reset_index()]
    return dict(zip(TABLES, tables, strict=False))


def _pictures(model: TopicModel, colours: pd.Series | None) -> dict[str, Picture]:
    traced = "num_topics", "log_likelihood", "mass", "concentration"
    return {
        "topics.png": Picture([partial(plots.topic_words, model, color_by=colours)], (11, 5)),
        "documents.png": Picture([partial(plots.document_topics, model, color_by=colours)], (7, 6)),
        "traces.png": Picture([partial(plots.topic_trace, model, name) for name in traced]),
    }
