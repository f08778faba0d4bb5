"""Applying a saved model to a file, a batch at a time, for `predict`."""

import sys
from functools import singledispatch
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer
from sklearn.pipeline import Pipeline

from jaxcount.cli.files import options_of, word_filter
from jaxcount.cli.options import Files
from jaxcount.cli.runtime import printable, say, with_flags
from jaxcount.counts.table import Counts
from jaxcount.inference.posterior import Posterior
from jaxcount.io.batches import batches_with_notes
from jaxcount.io.saving import load
from jaxcount.io.writing import as_csv
from jaxcount.models.clustering import Clustering
from jaxcount.models.naive_bayes import NaiveBayes
from jaxcount.models.text import TextCounter
from jaxcount.models.topic_model import TopicModel


def _choice(title: str, names: np.ndarray, chances: np.ndarray, every: bool) -> pd.DataFrame:
    table = pd.DataFrame({title: names[chances.argmax(1)], "confidence": chances.max(1)})
    return table.join(pd.DataFrame(chances, columns=[f"p({x})" for x in names])) if every else table


@singledispatch
def _outcomes(model: Any, counts: Counts, every: bool) -> pd.DataFrame:
    raise ValueError(f"MODEL holds a {type(model).__name__}, which predicts nothing.")


@_outcomes.register
def _(model: NaiveBayes, counts: Counts, every: bool) -> pd.DataFrame:
    return _choice("prediction", model.classes_, model.predict_proba(counts), every)


@_outcomes.register
def _(model: Clustering, counts: Counts, every: bool) -> pd.DataFrame:
    return _choice("cluster", np.arange(model.n_clusters_), model.membership_proba(counts), every)


@_outcomes.register
def _(model: TopicModel, counts: Counts, every: bool) -> pd.DataFrame:
    return pd.DataFrame(model.transform(counts)).add_prefix("topic")


@_outcomes.register
def _(model: Posterior, counts: Counts, every: bool) -> pd.DataFrame:
    return pd.DataFrame({"log_probability": model.log_predictive(counts)})


def predict_file(saved: Path, data: Path, files: Files, size: int, *, probabilities: bool) -> None:
    model, counter, without = load(saved), None, word_filter(files)
    if isinstance(model, Pipeline) and len(model) == 2 and isinstance(model[0], TextCounter):
        counter, model = model[0], model[1]
    num_rows = total = 0
    for counts, notes, _ in batches_with_notes(data, options_of(files, counter=counter), size):
        if not num_rows:
            say(f"{data}: {'; '.join(map(with_flags, notes))}")
        table, names = _outcomes(model, without(counts), probabilities), counts.row_names
        table.insert(0, "row", np.arange(len(counts)) + num_rows if names is None else names)
        text = as_csv(table, header=not num_rows)
        if sys.stdout.isatty():
            text = "\n".join(map(printable, text.split("\n")))
        typer.echo(text, nl=False)
        num_rows, total = num_rows + len(counts), total + int(counts.matrix.sum())
    say(f"{data}: {num_rows:,} rows, total {total:,}")
