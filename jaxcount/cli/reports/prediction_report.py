"""The report of `predict`: a saved model's answers for a file, a batch at a time."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax.experimental.multihost_utils import process_allgather
from sklearn.pipeline import Pipeline

from jaxcount.classification.naive_bayes import NaiveBayes
from jaxcount.cli.reports.anndata_copy import annotated_copy
from jaxcount.cli.reports.inputs import Reader
from jaxcount.cli.reports.regime_report import state_predictions
from jaxcount.cli.reports.report import Monitor, Report, Verbatim
from jaxcount.cli.reports.scorecard import Unknowns, overlap_line
from jaxcount.clustering.cluster_model import Clustering
from jaxcount.counts.padding import capacity, pad
from jaxcount.counts.table import Counts
from jaxcount.estimators.base import CountEstimator
from jaxcount.estimators.selection import FeatureFilter, stop_word_columns
from jaxcount.estimators.text import TextCounter
from jaxcount.inference.posteriors.posterior import Posterior
from jaxcount.io.annotation import add_results
from jaxcount.io.files import opened
from jaxcount.io.formats import format_of
from jaxcount.io.read_options import Options, Plan, ReadResult
from jaxcount.io.reading import read_table, read_tables
from jaxcount.io.streaming import batch_function
from jaxcount.io.writing import as_csv
from jaxcount.runtime.threads import ahead
from jaxcount.saving.model_files import load
from jaxcount.sequences.hidden_markov import HiddenMarkovModel
from jaxcount.topics.topic_model import TopicModel

_SMALL_FILE = 2**20  # in bytes; it is scored sooner than a stream's program is compiled


def _columns(model: Any, *, every: bool) -> tuple[str, Callable[[np.ndarray], pd.DataFrame]]:
    """The method to call, and a function from its answers to a table."""

    def choices(title: str, names: np.ndarray, probabilities: np.ndarray) -> pd.DataFrame:
        table = pd.DataFrame(
            {title: names[probabilities.argmax(1)], "confidence": probabilities.max(1)}
        )
        return (
            table.join(pd.DataFrame(probabilities, columns=[f"p({x})" for x in names]))
            if every
            else table
        )

    match model:
        case NaiveBayes():
            return "predict_proba", partial(choices, "prediction", model.classes_)
        case Clustering():
            return "membership_proba", partial(choices, "cluster", np.arange(model.n_clusters_))
        case TopicModel():
            return "transform", lambda shares: pd.DataFrame(shares).add_prefix("topic")
        case Posterior():
            return "log_predictive", lambda values: pd.DataFrame({"log_probability": values})
    raise ValueError(f"MODEL holds a {type(model).__name__}, which predicts nothing.")


def _loaded(
    saved: Path, stop_words: list[str] | None
) -> tuple[Any, TextCounter | None, Callable[[Counts], Counts]]:
    """The model, what counts its texts, and a function that prepares counts for it."""
    model = load(saved)
    *steps, model = [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]
    counter = getattr(model, "text_counter_", None)
    if steps and isinstance(steps[0], TextCounter):
        counter = steps.pop(0)
    others = [step for step in steps if not isinstance(step, FeatureFilter)]
    if others:
        raise ValueError(
            f"MODEL has a {type(others[0]).__name__} as a step, so apply it from Python."
        )

    def prepare(counts: Counts) -> Counts:
        unwanted = stop_word_columns(counts.column_names, stop_words)
        if len(unwanted):
            counts = counts[:, np.delete(np.arange(counts.shape[1]), unwanted)]
        return reduce(lambda rows, step: step.transform(rows), steps, counts)

    return model, counter, prepare


def _has_layers(data: Path, options: Options) -> bool:
    """Whether the data is an annotated matrix. A pipe can be read only once, so ask its user."""
    found = options.format
    if found is None:
        if not (data.is_file() or data.is_dir()):
            raise ValueError("MODEL was fitted on a layer, so give the pipe's --format.")
        with opened(data) as source:
            found = format_of(source, options)
    return found in ("h5ad", "zarr")


def _from_all(content: bytes) -> list[bytes]:
    """What each process gives, in the order of the processes."""
    if jax.process_count() == 1:
        return [content]
    sizes = process_allgather(np.int32(len(content)))
    rows = process_allgather(pad(np.frombuffer(content, np.uint8), capacity(sizes.max(), 16)))
    return [row[:size].tobytes() for row, size in zip(rows, sizes, strict=True)]


def prediction_reports(
    saved: Path,
    data: Path,
    reader: Reader,
    monitor: Monitor,
    *,
    batch_size: int,
    dtype: str | None,
    false_alarm_rate: float | None,
    probabilities: bool,
    annotate: Path | None,
) -> Iterator[Report]:
    """Several processes take the batches in turn, and each yields what they all found."""
    model, counter, prepare = _loaded(saved, reader.limits.get("stop_words"))
    unknowns = Unknowns.at(false_alarm_rate)
    if unknowns is not None and not isinstance(model, NaiveBayes):
        raise ValueError(f"--false-alarm-rate needs a classifier, not a {type(model).__name__}.")
    if annotate is not None and not (
        isinstance(model, CountEstimator) and (data.is_file() or data.is_dir())
    ):
        raise ValueError(
            "--annotate needs a classifier, clusters or topics, and DATA that is not a pipe."
        )
    if isinstance(model, HiddenMarkovModel):
        yield state_predictions(model, data, reader.options, monitor, every=probabilities)
        return
    method, tabulate = _columns(model, every=probabilities)
    options = replace(reader.options, counter=counter)
    if options.layer is None and getattr(model, "layer", None) and _has_layers(data, options):
        options = replace(options, layer=model.layer)
    small = dtype is None and data.is_file() and data.stat().st_size < _SMALL_FILE
    score = getattr(model, method) if small else batch_function(model, method, dtype)
    rank = jax.process_index()
    num_processes = jax.process_count()

    def answer(batch: ReadResult) -> tuple[ReadResult, pd.DataFrame]:
        if not len(batch.counts):
            return batch, pd.DataFrame()
        rows = prepare(batch.counts)
        table = tabulate(score(rows))
        if unknowns is not None:
            table = unknowns.answers(table.assign(**unknowns.columns(model, rows)))
        return batch, table

    share = slice(rank, None, num_processes) if num_processes > 1 else None
    answers = ahead(
        answer,
        read_tables(data, options, Plan(batch_size, needs_labels=False), share),
    )
    num_rows = total = 0
    while True:
        batch, table = next(answers, (None, pd.DataFrame()))
        own = None if batch is None else [len(table), int(batch.counts.matrix.data.sum())]
        sizes = [x for x in map(json.loads, _from_all(json.dumps(own).encode())) if x]
        if not sizes:
            break
        start = num_rows + sum(rows for rows, _ in sizes[:rank])
        text = ""
        if batch is not None and len(table):
            if not start:
                monitor.say(f"{data}: {'; '.join(map(monitor.spelt, batch.notes))}")
                if isinstance(model, CountEstimator):
                    scope = "" if len(table) < batch_size else f" in the first {batch_size:,} rows"
                    monitor.say(overlap_line(model, prepare(batch.counts), scope))
            names = batch.counts.row_names
            table.insert(0, "row", np.arange(len(table)) + start if names is None else names)
            text = as_csv(table, header=not start)
        text = b"".join(_from_all(text.encode(errors="backslashreplace"))).decode()
        yield Report(text=[Verbatim(text)])
        num_rows, total = np.sum([(num_rows, total), *sizes], 0).tolist()
    monitor.say(f"{data}: {num_rows:,} row{'s' * (num_rows != 1)}, total {total:,}")
    if annotate is not None and not rank:
        whole = read_table(data, options)
        add = partial(
            add_results, model=model, rows=prepare(whole.counts), false_alarm_rate=false_alarm_rate
        )
        yield Report(files=annotated_copy(annotate, data, whole, add))
