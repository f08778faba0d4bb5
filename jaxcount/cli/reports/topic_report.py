"""The report of `topics`: the topics, their typical rows, and those of each row and label."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from jaxcount import plots
from jaxcount.cli.commands.topics import TopicsOptions
from jaxcount.cli.reports.anndata_copy import annotated_copy, check_copyable
from jaxcount.cli.reports.inputs import Reader, row_names_of, with_row_names
from jaxcount.cli.reports.report import (
    Line,
    Listing,
    Monitor,
    Picture,
    Report,
    as_text,
    joined,
    with_lists_joined,
    without_gaps,
)
from jaxcount.counts.table import Counts
from jaxcount.io.annotation import add_results
from jaxcount.topics.topic_model import TopicModel

TABLES = ("topics.csv", "words.csv", "documents.csv", "trace.csv", "main_topics.csv", "labels.csv")
PICTURES = ("topics.png", "documents.png", "traces.png")

_WORDS_WRITTEN = 100
_TYPICAL_ROWS = 3
_MAIN_TOPICS = 3
_TINY = 0.005  # of the tokens; the report folds smaller topics into one


def topics_reports(options: TopicsOptions, monitor: Monitor) -> Iterator[Report]:
    """Fit a topic model, and report its topics."""
    settings = options.settings.keywords()
    dataset = Reader.of(options.files, options.features).dataset(
        options.data,
        monitor,
        labels=options.labels,
        heldout=options.heldout,
        color_by=options.color_by,
    )
    check_copyable(options.annotate, options.data, dataset.table)
    counts = dataset.training.counts

    model = TopicModel(**settings)
    with monitor.progress("Sampling") as progress:
        checkpoint = monitor.checkpoint("fit")
        model.fit(counts, heldout=dataset.heldout, progress=progress, checkpoint=checkpoint)
    add = partial(add_results, model=model, rows=dataset.table.counts)
    yield Report(
        model=dataset.training.remembered_by(model),
        files=annotated_copy(options.annotate, dataset.path, dataset.table, add),
    )

    topics = _topics(model, counts, options.top)
    shown = topics
    if model.descriptions_ is not None:  # They are printed in place of the features' own names.
        words = model.top_words(options.top, names=model.descriptions_)
        distinctive = model.top_words(
            options.top, rank_by="distinctiveness", names=model.descriptions_
        )
        topics["descriptions"] = without_gaps(words)
        shown = topics.assign(
            words=topics.descriptions, distinctive_words=without_gaps(distinctive)
        )
    num_large = max(int((topics.share >= _TINY).sum()), 1)
    main = _main_topics(model, counts, num_large)
    by_label = _by_label(model, counts, num_large)
    text = _topic_text(model, shown.head(min(options.show, num_large)), num_large)
    if by_label is not None:
        text += _label_text(by_label, options.show)
    yield Report(
        text=text,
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


def _topics(model: TopicModel, counts: Counts, top: int) -> pd.DataFrame:
    """A row for each topic."""
    has_pairs_of_words = len(np.unique(counts.matrix.indices)) > 1
    columns = {
        "share": model.topic_sizes_ / model.topic_sizes_.sum(),
        "tokens": model.topic_sizes_,
        "coherence": model.coherence() if has_pairs_of_words else None,
        "words": without_gaps(model.top_words(top)),
        "distinctive_words": without_gaps(model.top_words(top, rank_by="distinctiveness")),
        "typical_rows": _typical_rows(model, counts),
    }
    return pd.DataFrame(columns).rename_axis("topic")


def _typical_rows(model: TopicModel, counts: Counts) -> list[list[object]]:
    """The rows with the largest share of each topic. A short row's share counts for less."""
    lengths = counts.matrix.sum(1)
    names = row_names_of(counts)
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
    table = pd.DataFrame(
        {"row": row_names_of(counts)[rows], "rank": ranks, "topic": topics.ravel()}
    )
    return table.assign(share=shares[rows, topics.ravel()])


def _by_label(model: TopicModel, counts: Counts, num_large: int) -> pd.DataFrame | None:
    """Labels × topics: the mean share over the label's rows. The tiny topics are ``other``."""
    if counts.labels is None or pd.isna(counts.labels).all():
        return None
    known = pd.notna(counts.labels)
    large, tiny = np.hsplit(model.document_topics_[known], [num_large])
    shares = pd.DataFrame(large).add_prefix("topic").assign(other=tiny.sum(1))
    return shares.groupby(as_text(counts.labels[known])).mean().rename_axis("label")


def _topic_text(model: TopicModel, topics: pd.DataFrame, num_large: int) -> list[Line]:
    rows = []
    for topic in topics.itertuples():
        coherence = "" if topic.coherence is None else f"{topic.coherence:.2f}"
        rows.append((topic.Index, f"{topic.share:.1%}", coherence, joined(topic.words)))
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
    lists = ["words", "distinctive_words", "typical_rows", "descriptions"]
    shares = pd.DataFrame(model.document_topics_).add_prefix("topic")
    tables = {
        "topics.csv": with_lists_joined(topics, lists).reset_index(),
        "words.csv": model.word_table(_WORDS_WRITTEN),
        "documents.csv": with_row_names(shares, counts),
        "trace.csv": model.trace_,
        "main_topics.csv": main,
    }
    if by_label is not None:
        tables["labels.csv"] = by_label.reset_index()
    return tables


def _pictures(model: TopicModel, colours: pd.Series | None) -> dict[str, Picture]:
    traced = "num_topics", "log_likelihood", "mass", "concentration"
    return {
        "topics.png": Picture([partial(plots.topic_words, model, color_by=colours)], (11, 5)),
        "documents.png": Picture([partial(plots.document_topics, model, color_by=colours)], (7, 6)),
        "traces.png": Picture([partial(plots.topic_trace, model, name) for name in traced]),
    }
