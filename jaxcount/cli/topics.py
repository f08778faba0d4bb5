"""Fitting a topic model and reporting on it, for `topics`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

from jaxcount import plots
from jaxcount.cli.documents import Documents, with_row_names
from jaxcount.cli.outputs import Outputs
from jaxcount.cli.pictures import save_picture
from jaxcount.cli.runtime import print_table, progress_bar
from jaxcount.cli.scorecard import as_text
from jaxcount.counts.table import Counts
from jaxcount.models.topic_model import TopicModel

TABLES = ("topics.csv", "words.csv", "documents.csv", "trace.csv", "main_topics.csv", "labels.csv")
_WORDS_WRITTEN, _TYPICAL_ROWS, _MAIN_TOPICS = 100, 3, 3
_TINY = 0.005  # of the tokens; the report folds smaller topics into one


def find_topics(
    documents: Documents,
    *,
    top: int,
    show: int,
    outputs: Outputs,
    **settings: Any,
) -> None:
    counts, heldout = documents.prepared.counts, documents.heldout
    with progress_bar("Sampling") as progress:
        model = TopicModel(**settings).fit(
            counts, heldout=heldout, progress=progress, checkpoint=outputs.checkpoint_for("fit")
        )
    outputs.keep(documents.prepared.remembered_by(model))
    documents.write_annotated(model)
    shares = model.topic_sizes_ / model.topic_sizes_.sum()
    topics = pd.DataFrame(
        {
            "share": shares,
            "tokens": model.topic_sizes_,
            "coherence": model.coherence() if len(np.unique(counts.matrix.indices)) > 1 else None,
            "words": _words(model, top, "probability"),
            "distinctive_words": _words(model, top, "distinctiveness"),
            "typical_rows": _typical_rows(model, counts),
        }
    ).rename_axis("topic")
    shown = topics
    if (names := model.descriptions_) is not None:
        topics["descriptions"] = _words(model, top, "probability", names)
        distinctive = _words(model, top, "distinctiveness", names)
        shown = topics.assign(words=topics.descriptions, distinctive_words=distinctive)
    num_large = max(int((shares >= _TINY).sum()), 1)
    main, by_label = _main_topics(model, counts, num_large), _by_label(model, counts, num_large)
    if outputs.output is not None:
        _write(outputs, model, topics, counts, main, by_label)
    result = {"settings": settings, "num_topics": model.n_topics_}
    result["heldout_perplexity"] = model.heldout_perplexity_
    result["topics"] = topics.reset_index().to_dict("records")
    result["main_topics"] = main.to_dict("records")
    outputs.report(result | {"by_label": None if by_label is None else by_label.to_dict("index")})
    if not outputs.as_json:
        _print(model, shown.head(min(show, num_large)), num_large)
        if by_label is not None:
            _print_labels(by_label.head(show), len(by_label))
    if outputs.pictures is not None:
        _draw(outputs.pictures, model, documents.colours(counts))


def _words(model: TopicModel, top: int, rank_by: str, names: Any = None) -> list[list[Any]]:
    lines = model.top_words(top, rank_by=rank_by, names=names).to_numpy()
    return [[word for word in line if word is not None] for line in lines]


def _row_names(counts: Counts) -> pd.Index:
    return pd.RangeIndex(len(counts)) if counts.row_names is None else counts.row_names


def _typical_rows(model: TopicModel, counts: Counts) -> list[list[Any]]:
    """Those with the largest share of each topic. A short row's share counts for less."""
    lengths, names = counts.matrix.sum(1), _row_names(counts)
    weights = lengths / (lengths + np.median(lengths[lengths > 0]) / 4)
    size = min(_TYPICAL_ROWS, np.count_nonzero(lengths))
    return [
        names[np.argsort(-weights * shares, kind="stable")[:size]].tolist()
        for shares in model.document_topics_.T
    ]


def _main_topics(model: TopicModel, counts: Counts, num_large: int) -> pd.DataFrame:
    """A line for each of a row's largest topics, among those that are not tiny."""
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


def _joined(names: list[Any]) -> str:
    return ", ".join(map(str, names))


def _print(model: TopicModel, topics: pd.DataFrame, num_large: int) -> None:
    lines = (
        (
            x.Index,
            f"{x.share:.1%}",
            "" if x.coherence is None else f"{x.coherence:.2f}",
            _joined(x.words),
        )
        for x in topics.itertuples()
    )
    print_table(["topic", "share", "coherence", "top words"], lines, words=3)
    if rest := model.n_topics_ - len(topics):
        where = "see --show" if len(topics) < num_large else f"each has under {_TINY:.1%}"
        typer.echo(f"{rest} more hold {1 - topics.share.sum():.1%} of the tokens: {where}.")
    for name in "distinctive_words", "typical_rows":
        typer.echo()
        print_table(["topic", name.replace("_", " ")], topics[name].map(_joined).items(), words=1)
    low, high = model.trace_.num_topics[~model.trace_.warmup].agg(["min", "max"])
    typer.echo(f"\nTopics: {model.n_topics_}, and from {low} to {high} after warm-up.")
    if model.heldout_perplexity_ is not None:
        typer.echo(f"Held-out perplexity: {model.heldout_perplexity_:,.1f}")


def _print_labels(by_label: pd.DataFrame, num_labels: int) -> None:
    def largest(shares: pd.Series) -> str:
        main = shares.drop("other").nlargest(_MAIN_TOPICS)
        return _joined([f"{name.removeprefix('topic')} ({x:.0%})" for name, x in main.items()])

    typer.echo()
    print_table(["label", "main topics"], by_label.apply(largest, axis=1).items(), words=1)
    if len(by_label) < num_labels:
        typer.echo(f"There are {num_labels - len(by_label):,} more labels: see --show.")


def _write(
    outputs: Outputs,
    model: TopicModel,
    topics: pd.DataFrame,
    counts: Counts,
    main: pd.DataFrame,
    by_label: pd.DataFrame | None,
) -> None:
    lists = topics.columns.intersection(
        ["words", "distinctive_words", "typical_rows", "descriptions"]
    )
    joined = topics.assign(**{name: topics[name].map(_joined) for name in lists})
    documents = with_row_names(pd.DataFrame(model.document_topics_).add_prefix("topic"), counts)
    tables = [joined.reset_index(), model.word_table(_WORDS_WRITTEN), documents, model.trace_, main]
    tables += [] if by_label is None else [by_label.reset_index()]
    outputs.write(dict(zip(TABLES, tables, strict=False)))


def _draw(folder: Path, model: TopicModel, colours: Any) -> None:
    save_picture(
        folder / "topics.png",
        lambda ax: plots.topic_words(model, color_by=colours, ax=ax),
        size=(11, 5),
    )
    save_picture(
        folder / "documents.png",
        lambda ax: plots.document_topics(model, color_by=colours, ax=ax),
        size=(7, 6),
    )
    names = "num_topics", "log_likelihood", "mass", "concentration"
    traces = (lambda ax, name=name: plots.topic_trace(model, name, ax=ax) for name in names)
    save_picture(folder / "traces.png", *traces)
