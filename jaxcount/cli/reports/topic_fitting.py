"""Fitting the model of `topics` to a whole file, or to a stream of batches."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxcount.cli.commands.topics import TopicsOptions
from jaxcount.cli.reports.anndata_copy import check_copyable
from jaxcount.cli.reports.inputs import Dataset, Reader, TrainingSet, has_texts, row_names_of
from jaxcount.cli.reports.raw_texts import Weighed, default_limits, weighed
from jaxcount.cli.reports.report import Monitor, first_few
from jaxcount.counts.overlap import without
from jaxcount.counts.table import Counts, describe
from jaxcount.estimators.selection import FeatureFilter, as_num_rows
from jaxcount.io.read_options import Plan, ReadResult
from jaxcount.io.reading import read_file_batches
from jaxcount.topics.fold_in import fold_in
from jaxcount.topics.topic_model import TopicModel, predates_threads

_EXAMPLES = 8


class FittedFile(NamedTuple):
    model: TopicModel
    dataset: Dataset
    fitted: Counts  # the rows as the model saw them


def _tidies(options: TopicsOptions, table: ReadResult, monitor: Monitor) -> bool:
    """Whether the command chooses the words and weighs the texts. The published model takes all."""
    is_default = options.settings.smoothing == "auto" and not options.all_words
    return is_default and has_texts(table) and not predates_threads(monitor.checkpoint("fit"))


def _with_default_words(
    reader: Reader, counts: Counts, monitor: Monitor, rng: np.random.Generator
) -> Reader:
    limits, everywhere = default_limits(counts, reader.limits, rng)
    kinds = []
    if "stop_words" in limits.keys() - reader.limits.keys():
        kinds.append("English stop words")
    if "min_df" not in reader.limits and limits.get("min_df", 1) > 1:
        kinds.append(f"words in fewer than {limits['min_df']} texts")
    added = set(limits.get("stop_words", [])) - set(reader.limits.get("stop_words", []))
    if not all(any(map(str.isalpha, word)) for word in added):
        kinds.append("numbers")
    if len(everywhere):
        examples = first_few(everywhere, _EXAMPLES)
        kinds.append(f"{len(everywhere):,} words that are everywhere ({examples})")
    if kinds:
        monitor.say(f"Left out, unless you give --all-words: {'; '.join(kinds)}")
    return replace(reader, limits=limits)


def _say_weights(texts: Weighed, monitor: Monitor) -> None:
    names = row_names_of(texts.counts)
    reasons = {
        "Not fitted, since they are long and are not prose": names[texts.is_junk],
        "Fitted by a sample of their words, since they are very long": names[texts.is_long],
    }
    for reason, rows in reasons.items():
        if len(rows):
            monitor.say(f"{reason}: {len(rows):,} of the texts ({first_few(rows, _EXAMPLES)})")


def fit_file(options: TopicsOptions, monitor: Monitor) -> FittedFile:
    reader = Reader.of(options.files, options.features)
    rng = np.random.default_rng(options.settings.seed)
    table = reader.read(options.data, options.labels, monitor)
    tidies = _tidies(options, table, monitor)
    if tidies:
        reader = _with_default_words(reader, table.counts, monitor, rng)
    dataset = reader.dataset_of(
        options.data, table, monitor, heldout=options.heldout, color_by=options.color_by
    )
    check_copyable(options.annotate, options.data, table)
    counts = dataset.training.counts
    texts = Weighed.alike(counts)
    if tidies:
        texts = weighed(table.counts, counts, reader.limits.get("stop_words", []), rng)
        _say_weights(texts, monitor)

    model = TopicModel(**options.settings.keywords())
    with monitor.progress("Sampling") as progress:
        checkpoint = monitor.checkpoint("fit")
        model.fit(texts.counts, heldout=dataset.heldout, progress=progress, checkpoint=checkpoint)
    # Every text is reported by all its words.
    changed = np.flatnonzero(texts.is_junk | texts.is_long)
    if len(changed):
        model.document_topics_[changed] = fold_in(model._topics, counts.matrix[changed]).proportions
    return FittedFile(dataset.training.remembered_by(model), dataset, texts.counts)


def _without_rare(counts: Counts, min_df: float, known: pd.Index | None) -> Counts:
    """A batch without the features that too few of its rows have, unless the model knows them."""
    matrix = counts.matrix
    columns, frequencies = np.unique(matrix.indices, return_counts=True)
    is_kept = frequencies >= min_df
    if counts.column_names is None:
        return replace(counts, matrix=without(matrix, np.isin(matrix.indices, columns[~is_kept])))
    if known is not None:
        is_kept |= counts.column_names.take(columns).isin(known)
    return counts[:, columns[is_kept]]


def fit_stream(options: TopicsOptions, monitor: Monitor) -> tuple[TopicModel, Counts]:
    """The model, and its first batch. That batch decides which words are too common."""
    for_whole_files = {
        "--labels": options.labels,
        "--heldout": options.heldout,
        "--annotate": options.annotate,
        "--color-by": options.color_by,
        "--checkpoint": options.outputs.checkpoint,
        "--restarts": options.restarts,
    }
    for flag, value in for_whole_files.items():
        if value:
            raise ValueError(f"{flag} needs the whole file at once, so leave out --batch-size.")

    reader = Reader.of(options.files, options.features)
    rng = np.random.default_rng(options.settings.seed)
    plan = Plan(options.batch_size, needs_labels=False)
    batches = read_file_batches(options.data, reader.options, plan)
    first = next(batches)
    monitor.say(f"{options.data}, first batch: {'; '.join([describe(first.counts), *first.notes])}")
    tidies = _tidies(options, first, monitor)
    if tidies:
        reader = _with_default_words(reader, first.counts, monitor, rng)
    # A later batch may bring words of its own, so the filter itself has no minimum.
    limits = dict(reader.limits)
    min_df = as_num_rows("min_df", limits.pop("min_df", 0), len(first.counts))
    selection = FeatureFilter(**limits).fit(first.counts) if limits else None
    training = TrainingSet(first.counts, reader.options.counter, selection)
    model = TopicModel(**options.settings.keywords())

    def learn(batch: Counts) -> Weighed:
        counts = training.filtered(batch)
        if min_df > 1:
            counts = _without_rare(counts, min_df, getattr(model, "column_names_", None))
        texts = Weighed.alike(counts)
        if tidies:
            texts = weighed(batch, counts, limits.get("stop_words", []), rng)
        model.partial_fit(texts.counts)
        return texts

    first_texts = learn(first.counts)
    num_rows = len(first.counts)
    num_junk = int(first_texts.is_junk.sum())
    for batch in batches:
        num_junk += int(learn(batch.counts).is_junk.sum())
        num_rows += len(batch.counts)
    junk = f", except for {num_junk:,} that are long and are not prose" if num_junk else ""
    monitor.say(f"Fitted {num_rows:,} rows{junk}")
    return training.remembered_by(model), first_texts.counts
