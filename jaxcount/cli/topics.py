"""Fitting a topic model and reporting on it, for `topics`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from jaxcount import plots
from jaxcount.cli.files import read
from jaxcount.cli.pictures import save_picture
from jaxcount.cli.runtime import printable, progress_bar, say
from jaxcount.counts.table import Counts, describe
from jaxcount.io.files import text_of
from jaxcount.io.writing import write_csv
from jaxcount.models.topic_model import TopicModel

_TABLES = ("topics.csv", "words.csv", "documents.csv", "trace.csv")
_WORDS_WRITTEN = 100


def claim_output(folder: Path | None) -> None:
    """Fail before the work, and not after it."""
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        for name in _TABLES:
            if (folder / name).exists():
                raise ValueError(f"{folder / name} already exists. Give another --output.")


def parse_smoothing(text: str) -> float | str:
    try:
        return text if text == "infer" else float(text)
    except ValueError:
        raise ValueError(f"--smoothing must be a number or infer, not {text!r}.") from None


def _without(counts: Counts, words: list[str]) -> Counts:
    names = counts.column_names
    if names is None or names.inferred_type == "integer":
        raise ValueError("--stop-words needs columns that are words, and these are numbers.")
    kept = np.flatnonzero(~names.astype(str).str.casefold().isin([w.casefold() for w in words]))
    rest = replace(counts, matrix=counts.matrix[:, kept], column_names=names[kept])
    say(f"Without stop words: {describe(rest)}")
    return rest


def read_documents(
    data: Path, heldout: Path | None, stop_words: str | None, **options: Any
) -> tuple[Counts, Counts | None]:
    words = list(ENGLISH_STOP_WORDS)
    if stop_words is not None and stop_words.lower() != "english":
        with text_of(Path(stop_words), options["encoding"]) as text:
            words = text.replace(",", " ").split()

    def kept(table: Any) -> Counts:
        return table.counts if stop_words is None else _without(table.counts, words)

    counts = kept(first := read(data, labels=None, **options))
    if heldout is None:
        return counts, None
    return counts, kept(read(heldout, labels=None, like=first.roles, **options))


def find_topics(
    counts: Counts,
    heldout: Counts | None,
    *,
    top: int,
    show: int,
    output: Path | None,
    pictures: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    with progress_bar("Sampling") as progress:
        model = TopicModel(**settings).fit(counts, heldout=heldout, progress=progress)
    words = model.top_words(top).to_numpy()
    topics = pd.DataFrame(
        {
            "share": model.topic_sizes_ / model.topic_sizes_.sum(),
            "tokens": model.topic_sizes_,
            "coherence": model.coherence() if len(np.unique(counts.matrix.indices)) > 1 else None,
            "words": [[word for word in line if word is not None] for line in words],
        }
    ).rename_axis("topic")
    if output is not None:
        _write(output, model, topics, counts)
    if as_json:
        result = {"settings": settings, "num_topics": model.n_topics_}
        result["heldout_perplexity"] = model.heldout_perplexity_
        typer.echo(json.dumps(result | {"topics": topics.reset_index().to_dict("records")}))
    else:
        _print(model, topics.head(show))
    if pictures is not None:
        _draw(pictures, model)


def _print(model: TopicModel, topics: pd.DataFrame) -> None:
    table = Table(box=None, pad_edge=False)
    for name in ("topic", "share", "coherence"):
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column("top words", overflow="fold")
    for topic, share, _, coherence, words in topics.itertuples():
        score = "" if coherence is None else f"{coherence:.2f}"
        table.add_row(str(topic), f"{share:.1%}", score, Text(", ".join(map(printable, words))))
    Console().print(table)
    if len(topics) < model.n_topics_:
        rest = model.n_topics_ - len(topics)
        typer.echo(f"{rest} more hold {1 - topics.share.sum():.1%} of the tokens: see --show.")
    low, high = model.trace_.num_topics[~model.trace_.warmup].agg(["min", "max"])
    typer.echo(f"\nTopics: {model.n_topics_}, and from {low} to {high} after warm-up.")
    if model.heldout_perplexity_ is not None:
        typer.echo(f"Held-out perplexity: {model.heldout_perplexity_:,.1f}")


def _write(folder: Path, model: TopicModel, topics: pd.DataFrame, counts: Counts) -> None:
    joined = topics.assign(words=[", ".join(map(str, line)) for line in topics.words])
    documents = pd.DataFrame(model.document_topics_).add_prefix("topic")
    names = pd.RangeIndex(len(counts)) if counts.row_names is None else counts.row_names
    if counts.labels is not None:
        documents.insert(0, "label", counts.labels)
    documents.insert(0, "row", names)
    tables = joined.reset_index(), model.word_table(_WORDS_WRITTEN), documents, model.trace_
    for name, table in zip(_TABLES, tables, strict=True):
        write_csv(table, folder / name)
        say(f"Wrote {folder / name}.")


def _draw(folder: Path, model: TopicModel) -> None:
    save_picture(folder / "topics.png", lambda ax: plots.topic_words(model, ax=ax), size=(9, 5))
    save_picture(folder / "documents.png", lambda ax: plots.document_topics(model, ax=ax))
    names = "num_topics", "log_likelihood", "mass", "concentration"
    traces = (lambda ax, name=name: plots.topic_trace(model, name, ax=ax) for name in names)
    save_picture(folder / "traces.png", *traces)
