"""Fitting a topic model and reporting on it, for `topics`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

from jaxcount import plots
from jaxcount.cli.documents import with_row_names
from jaxcount.cli.outputs import Outputs
from jaxcount.cli.pictures import save_picture
from jaxcount.cli.runtime import print_table, progress_bar
from jaxcount.counts.table import Counts
from jaxcount.models.topic_model import TopicModel

TABLES = ("topics.csv", "words.csv", "documents.csv", "trace.csv")
_WORDS_WRITTEN = 100


def find_topics(
    counts: Counts,
    heldout: Counts | None,
    *,
    top: int,
    show: int,
    outputs: Outputs,
    **settings: Any,
) -> None:
    with progress_bar("Sampling") as progress:
        model = TopicModel(**settings).fit(
            counts, heldout=heldout, progress=progress, checkpoint=outputs.checkpoint_for("fit")
        )
    outputs.keep(model)
    words = model.top_words(top).to_numpy()
    topics = pd.DataFrame(
        {
            "share": model.topic_sizes_ / model.topic_sizes_.sum(),
            "tokens": model.topic_sizes_,
            "coherence": model.coherence() if len(np.unique(counts.matrix.indices)) > 1 else None,
            "words": [[word for word in line if word is not None] for line in words],
        }
    ).rename_axis("topic")
    if outputs.output is not None:
        _write(outputs, model, topics, counts)
    result = {"settings": settings, "num_topics": model.n_topics_}
    result["heldout_perplexity"] = model.heldout_perplexity_
    outputs.report(result | {"topics": topics.reset_index().to_dict("records")})
    if not outputs.as_json:
        _print(model, topics.head(show))
    if outputs.pictures is not None:
        _draw(outputs.pictures, model)


def _print(model: TopicModel, topics: pd.DataFrame) -> None:
    lines = (
        (topic, f"{share:.1%}", "" if score is None else f"{score:.2f}", ", ".join(map(str, words)))
        for topic, share, _, score, words in topics.itertuples()
    )
    print_table(["topic", "share", "coherence", "top words"], lines, words=3)
    if len(topics) < model.n_topics_:
        rest = model.n_topics_ - len(topics)
        typer.echo(f"{rest} more hold {1 - topics.share.sum():.1%} of the tokens: see --show.")
    low, high = model.trace_.num_topics[~model.trace_.warmup].agg(["min", "max"])
    typer.echo(f"\nTopics: {model.n_topics_}, and from {low} to {high} after warm-up.")
    if model.heldout_perplexity_ is not None:
        typer.echo(f"Held-out perplexity: {model.heldout_perplexity_:,.1f}")


def _write(outputs: Outputs, model: TopicModel, topics: pd.DataFrame, counts: Counts) -> None:
    joined = topics.assign(words=[", ".join(map(str, line)) for line in topics.words])
    documents = with_row_names(pd.DataFrame(model.document_topics_).add_prefix("topic"), counts)
    tables = joined.reset_index(), model.word_table(_WORDS_WRITTEN), documents, model.trace_
    outputs.write(dict(zip(TABLES, tables, strict=True)))


def _draw(folder: Path, model: TopicModel) -> None:
    save_picture(folder / "topics.png", lambda ax: plots.topic_words(model, ax=ax), size=(9, 5))
    save_picture(folder / "documents.png", lambda ax: plots.document_topics(model, ax=ax))
    names = "num_topics", "log_likelihood", "mass", "concentration"
    traces = (lambda ax, name=name: plots.topic_trace(model, name, ax=ax) for name in names)
    save_picture(folder / "traces.png", *traces)
