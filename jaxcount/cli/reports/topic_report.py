"""The report of `topics`: the topics, their typical rows, and those of each row and label."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from jaxcount import plots
from jaxcount.cli.commands.topics import TopicsOptions
from jaxcount.cli.reports.anndata_copy import annotated_copy
from jaxcount.cli.reports.inputs import row_names_of, with_row_names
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
from jaxcount.cli.reports.topic_fitting import fit_file, fit_stream
from jaxcount.counts.table import Counts
from jaxcount.io.annotation import add_results
from jaxcount.topics.merging import DUST
from jaxcount.topics.topic_model import TopicModel, predates_threads

TABLES = (
    "topics.csv",
    "words.csv",
    "documents.csv",
    "topic_counts.csv",
    "trace.csv",
    "main_topics.csv",
    "labels.csv",
)
PICTURES = ("topics.png", "documents.png", "traces.png")

_WORDS_WRITTEN = 100
_TYPICAL_ROWS = 3
_MAIN_TOPICS = 3
_RESTARTS = 2


def topics_reports(options: TopicsOptions, monitor: Monitor) -> Iterator[Report]:
    """Fit a topic model, and report its topics."""
    if options.batch_size is not None:
        model, first_batch = fit_stream(options, monitor)
        yield Report(model=model)
        yield _topic_report(options, model, _topics(model, first_batch, options.top))
        yield Report(pictures={"topics.png": _words_picture(model, None)})
        return

    model, dataset, fitted = fit_file(options, monitor)
    add = partial(add_results, model=model, rows=dataset.table.counts)
    yield Report(
        model=model, files=annotated_copy(options.annotate, dataset.path, dataset.table, add)
    )

    topics = _topics(model, fitted, options.top)
    topics["typical_rows"] = _typical_rows(model, fitted)
    restarts = options.restarts
    if restarts is None:
        searched = model.smoothing == "auto" and not predates_threads(monitor.checkpoint("fit"))
        restarts = _RESTARTS if searched else 0
    if restarts:
        monitor.say(f"Checking the topics against other starts (--restarts {restarts})")
        topics["stability"] = model.stability(num_starts=restarts, random_state=model.random_state)
    yield _topic_report(options, model, topics)

    counts = dataset.training.counts
    main = _main_topics(model, counts)
    by_label = _by_label(model, counts)
    yield Report(
        text=[] if by_label is None else _label_text(by_label, options.show),
        result={
            "main_topics": main.to_dict("records"),
            "by_label": None if by_label is None else by_label.to_dict("index"),
        },
        tables=partial(_row_tables, model, counts, main, by_label),
        pictures=_pictures(model, dataset.colours(counts)),
    )


def _num_large(model: TopicModel) -> int:
    """The number of topics that are not dust. The report folds the others into one."""
    return max(int((model.topic_sizes_ >= DUST * model.topic_sizes_.sum()).sum()), 1)


def _topics(model: TopicModel, counts: Counts, top: int) -> pd.DataFrame:
    """A row for each topic. Coherence is measured in these rows."""
    has_pairs_of_words = len(np.unique(counts.matrix.indices)) > 1
    columns = {
        "share": model.topic_sizes_ / model.topic_sizes_.sum(),
        "tokens": model.topic_sizes_,
        "coherence": model.coherence(counts) if has_pairs_of_words else None,
        "stability": None,
        "words": without_gaps(model.top_words(top)),
        "distinctive_words": without_gaps(model.top_words(top, rank_by="distinctiveness")),
    }
    return pd.DataFrame(columns).rename_axis("topic")


def _topic_report(options: TopicsOptions, model: TopicModel, topics: pd.DataFrame) -> Report:
    shown = topics
    if model.descriptions_ is not None:  # They are printed in place of the features' own names.
        top_words = partial(model.top_words, options.top, names=model.descriptions_)
        topics = topics.assign(descriptions=without_gaps(top_words()))
        distinctive = without_gaps(top_words(rank_by="distinctiveness"))
        shown = topics.assign(words=topics.descriptions, distinctive_words=distinctive)
    return Report(
        text=_topic_text(model, shown.head(min(options.show, _num_large(model)))),
        result={
            "settings": options.settings.keywords(),
            "num_topics": model.n_topics_,
            "heldout_perplexity": model.heldout_perplexity_,
            "topics": topics.reset_index().to_dict("records"),
        },
        tables=partial(_topic_tables, model, topics),
    )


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


def _main_topics(model: TopicModel, counts: Counts) -> pd.DataFrame:
    """Each row's largest topics, among those that are not tiny, in long form."""
    shares = model.document_topics_[:, : _num_large(model)]
    topics = np.argsort(-shares, 1, kind="stable")[:, :_MAIN_TOPICS]
    rows, ranks = np.indices(topics.shape).reshape(2, -1)
    table = pd.DataFrame(
        {"row": row_names_of(counts)[rows], "rank": ranks, "topic": topics.ravel()}
    )
    return table.assign(share=shares[rows, topics.ravel()])


def _by_label(model: TopicModel, counts: Counts) -> pd.DataFrame | None:
    """Labels × topics: the mean share over the label's rows. The tiny topics are ``other``."""
    if counts.labels is None or pd.isna(counts.labels).all():
        return None
    known = pd.notna(counts.labels)
    large, tiny = np.hsplit(model.document_topics_[known], [_num_large(model)])
    shares = pd.DataFrame(large).add_prefix("topic").assign(other=tiny.sum(1))
    return shares.groupby(as_text(counts.labels[known])).mean().rename_axis("label")


def _topic_text(model: TopicModel, topics: pd.DataFrame) -> list[Line]:
    scores = topics[["coherence", "stability"]].dropna(axis=1).map("{:.2f}".format)
    cells = scores.assign(words=topics.words.map(joined))
    cells.insert(0, "share", topics.share.map("{:.1%}".format))
    headers = ["topic", "share", *scores.columns, "top words"]
    text: list[Line] = [Listing(headers, list(cells.itertuples()), text_column=len(headers) - 1)]
    rest = model.n_topics_ - len(topics)
    if rest:
        where = "see --show" if len(topics) < _num_large(model) else f"each has under {DUST:.1%}"
        text.append(f"{rest} more hold {1 - topics.share.sum():.1%} of the tokens: {where}.")
    for name in topics.columns.intersection(["distinctive_words", "typical_rows"]):
        lists = list(topics[name].map(joined).items())
        text += ["", Listing(["topic", name.replace("_", " ")], lists, text_column=1)]
    low, high = model.trace_.num_topics[~model.trace_.warmup].agg(["min", "max"])
    spread = f", and from {low} to {high} after warm-up" if low < high else ""
    text += ["", f"Topics: {model.n_topics_}{spread}."]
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


def _topic_tables(model: TopicModel, topics: pd.DataFrame) -> dict[str, pd.DataFrame]:
    lists = ["words", "distinctive_words", "typical_rows", "descriptions"]
    return {
        "topics.csv": with_lists_joined(topics, lists).reset_index(),
        "words.csv": model.word_table(_WORDS_WRITTEN),
        "trace.csv": model.trace_,
    }


def _row_tables(
    model: TopicModel, counts: Counts, main: pd.DataFrame, by_label: pd.DataFrame | None
) -> dict[str, pd.DataFrame]:
    shares = pd.DataFrame(model.document_topics_).add_prefix("topic")
    by_topic = pd.DataFrame(model.topic_counts(counts).matrix.toarray()).add_prefix("topic")
    tables = {
        "documents.csv": with_row_names(shares, counts),
        "topic_counts.csv": with_row_names(by_topic, counts),
        "main_topics.csv": main,
    }
    if by_label is not None:
        tables["labels.csv"] = by_label.reset_index()
    return tables


def _words_picture(model: TopicModel, colours: pd.Series | None) -> Picture:
    return Picture([partial(plots.topic_words, model, color_by=colours)], (11, 5))


def _pictures(model: TopicModel, colours: pd.Series | None) -> dict[str, Picture]:
    traced = "num_topics", "log_likelihood", "mass", "concentration"
    return {
        "topics.png": _words_picture(model, colours),
        "documents.png": Picture([partial(plots.document_topics, model, color_by=colours)], (7, 6)),
        "traces.png": Picture([partial(plots.topic_trace, model, name) for name in traced]),
    }
