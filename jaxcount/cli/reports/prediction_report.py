"""The report of `predict`: a saved model's answers for a file, a batch at a time."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jax.experimental.multihost_utils import process_allgather
from sklearn.pipeline import Pipeline

from jaxcount.classification.naive_bayes import NaiveBayes
from jaxcount.cli.commands.predict import PredictOptions
from jaxcount.cli.options import Features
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
from jaxcount.io.reading import read_file, read_file_batches
from jaxcount.io.streaming import batch_function
from jaxcount.io.writing import as_csv
from jaxcount.runtime.threads import ahead
from jaxcount.saving.model_files import load
from jaxcount.sequences.hidden_markov import HiddenMarkovModel
from jaxcount.topics.topic_model import TopicModel

_SMALL_FILE = 2**20  # in bytes; it is scored sooner than a stream's program is compiled


def _columns(
    model: object, *, with_probabilities: bool
) -> tuple[str, Callable[[np.ndarray], pd.DataFrame]]:
    """The method to call, and a function from its answers to a table."""

    def choices(title: str, names: np.ndarray, probabilities: np.ndarray) -> pd.DataFrame:
        best = names[probabilities.argmax(1)]
        table = pd.DataFrame({title: best, "confidence": probabilities.max(1)})
        if not with_probabilities:
            return table
        return table.join(pd.DataFrame(probabilities, columns=[f"p({name})" for name in names]))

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


class _Saved(NamedTuple):
    """A saved model, with what counts its texts and the filters of any pipeline that it ended."""

    model: Any
    counter: TextCounter | None
    filters: list[FeatureFilter]
    stop_words: list[str] | None

    @classmethod
    def loaded(cls, path: Path, stop_words: list[str] | None) -> "_Saved":
        model = load(path)
        steps = []
        if isinstance(model, Pipeline):
            *steps, model = [step for _, step in model.steps]
        counter = getattr(model, "text_counter_", None)
        if steps and isinstance(steps[0], TextCounter):
            counter = steps.pop(0)
        for step in steps:
            if not isinstance(step, FeatureFilter):
                kind = type(step).__name__
                raise ValueError(f"MODEL has a {kind} as a step, so apply it from Python.")
        return cls(model, counter, steps, stop_words)

    def prepare(self, counts: Counts) -> Counts:
        """The counts as the model takes them."""
        unwanted = stop_word_columns(counts.column_names, self.stop_words)
        if len(unwanted):
            counts = counts[:, np.delete(np.arange(counts.shape[1]), unwanted)]
        for step in self.filters:
            counts = step.transform(counts)
        return counts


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


def predict_reports(options: PredictOptions, monitor: Monitor) -> Iterator[Report]:
    """Print a saved model's answer for each row."""
    data = options.data
    reader = Reader.of(options.files, Features(stop_words=options.stop_words))
    saved = _Saved.loaded(options.model, reader.limits.get("stop_words"))
    model = saved.model
    if Unknowns.at(options.false_alarm_rate) is not None and not isinstance(model, NaiveBayes):
        raise ValueError(f"--false-alarm-rate needs a classifier, not a {type(model).__name__}.")
    can_annotate = isinstance(model, CountEstimator) and (data.is_file() or data.is_dir())
    if options.annotate is not None and not can_annotate:
        raise ValueError(
            "--annotate needs a classifier, clusters or topics, and DATA that is not a pipe."
        )
    if isinstance(model, HiddenMarkovModel):
        yield state_predictions(
            model, data, reader.options, monitor, with_probabilities=options.probabilities
        )
        return

    answer = _answerer(saved, options)
    read_options = replace(reader.options, counter=saved.counter)
    layer = getattr(model, "layer", None)
    if read_options.layer is None and layer and _has_layers(data, read_options):
        read_options = replace(read_options, layer=layer)
    yield from _batch_reports(saved, answer, options, read_options, monitor)
    if options.annotate is not None and jax.process_index() == 0:
        whole = read_file(data, read_options)
        rows = saved.prepare(whole.counts)
        add = partial(
            add_results, model=model, rows=rows, false_alarm_rate=options.false_alarm_rate
        )
        yield Report(files=annotated_copy(options.annotate, data, whole, add))


_Answerer = Callable[[ReadResult], tuple[ReadResult, pd.DataFrame]]


def _answerer(saved: _Saved, options: PredictOptions) -> _Answerer:
    """A function that gives a batch back with its table of answers."""
    method, tabulate = _columns(saved.model, with_probabilities=options.probabilities)
    unknowns = Unknowns.at(options.false_alarm_rate)
    dtype = {None: None, True: "float32", False: "float64"}[options.float32]
    is_small = options.data.is_file() and options.data.stat().st_size < _SMALL_FILE
    if is_small and dtype is None:
        score = getattr(saved.model, method)
    else:
        score = batch_function(saved.model, method, dtype)

    def answer(batch: ReadResult) -> tuple[ReadResult, pd.DataFrame]:
        if not len(batch.counts):
            return batch, pd.DataFrame()
        rows = saved.prepare(batch.counts)
        table = tabulate(score(rows))
        if unknowns is not None:
            table = unknowns.answers(table.assign(**unknowns.columns(saved.model, rows)))
        return batch, table

    return answer


def _batch_reports(
    saved: _Saved,
    answer: _Answerer,
    options: PredictOptions,
    read_options: Options,
    monitor: Monitor,
) -> Iterator[Report]:
    """The answers as CSV. Several processes take the batches in turn, and each yields them all."""
    rank = jax.process_index()
    num_processes = jax.process_count()
    share = slice(rank, None, num_processes) if num_processes > 1 else None
    plan = Plan(options.batch_size, needs_labels=False)
    answers = ahead(answer, read_file_batches(options.data, read_options, plan, share))

    def introduce(batch: ReadResult) -> None:
        monitor.say(f"{options.data}: {'; '.join(batch.notes)}")
        if isinstance(saved.model, CountEstimator):
            is_whole = len(batch.counts) < options.batch_size
            scope = "" if is_whole else f" in the first {options.batch_size:,} rows"
            monitor.say(overlap_line(saved.model, saved.prepare(batch.counts), scope))

    num_rows = total = 0
    while True:
        # In each round, the processes first tell each other the rows and the total of their batch.
        batch, table = next(answers, (None, pd.DataFrame()))
        size = None if batch is None else [len(table), int(batch.counts.matrix.data.sum())]
        all_sizes = map(json.loads, _from_all(json.dumps(size).encode()))
        sizes = [size for size in all_sizes if size is not None]
        if not sizes:
            break

        # Each then knows where its rows start, and so can number them.
        start = num_rows + sum(rows for rows, _ in sizes[:rank])
        text = ""
        if batch is not None and len(table):
            if start == 0:
                introduce(batch)
            names = batch.counts.row_names
            table.insert(0, "row", np.arange(len(table)) + start if names is None else names)
            text = as_csv(table, header=start == 0)
        texts = _from_all(text.encode(errors="backslashreplace"))
        yield Report(text=[Verbatim(b"".join(texts).decode())])
        num_rows += sum(rows for rows, _ in sizes)
        total += sum(counts for _, counts in sizes)
    noun = "row" if num_rows == 1 else "rows"
    monitor.say(f"{options.data}: {num_rows:,} {noun}, total {total:,}")
