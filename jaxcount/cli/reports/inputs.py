"""Reading a command's files, and choosing their features."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from jaxcount.cli.options import Features, FileFormat
from jaxcount.cli.reports.report import Monitor, first_few
from jaxcount.counts.matching import are_tokens
from jaxcount.counts.missing import is_missing_label
from jaxcount.counts.table import Counts, column_of, describe
from jaxcount.estimators.selection import FeatureFilter
from jaxcount.estimators.text import TextCounter, tokens_of
from jaxcount.io.files import text_of
from jaxcount.io.read_options import Options, ReadResult
from jaxcount.io.reading import read_file

Model = TypeVar("Model")

_NEARLY_EMPTY = 0.02  # of the upper quartile of the depths
_EMPTY_ROWS_SHOWN = 20


def read_stop_words(sources: Iterable[str], encoding: str) -> list[str]:
    """Gather the stop words. Each source is ``"english"``, or a file of words."""
    words: set[str] = set()
    for source in sources:
        if source.lower() == "english":
            words |= ENGLISH_STOP_WORDS
        else:
            with text_of(Path(source), encoding) as text:
                words.update(text.lower().replace(",", " ").split())
    return sorted(words)


def _rows_or_share(flag: str, text: str) -> float:
    """A whole number of rows, or a share of them from 0 to 1."""
    with suppress(ValueError):
        if text.isdigit():
            return int(text)
        if 0 <= float(text) <= 1:
            return float(text)
    raise ValueError(f"{flag} must be a number of rows, or a share such as 0.5, not {text!r}.")


def has_texts(table: ReadResult) -> bool:
    return table.format == "folder" or bool(table.schema and table.schema.texts)


def without_label(column: pd.Series, missing: str | None) -> pd.Series:
    """A column of metadata, with NaN for each label that is missing."""
    texts = column.astype(str)
    is_missing = texts.isin([x for x in texts.unique() if is_missing_label(str(x), missing)])
    if missing is not None and pd.api.types.is_numeric_dtype(column):
        is_missing |= column == pd.to_numeric(missing, errors="coerce")
    return column.mask(is_missing)


@dataclass(frozen=True)
class TrainingSet:
    """Training counts, with the counter and the fitted filter that made them, if any."""

    counts: Counts
    counter: TextCounter | None
    selection: FeatureFilter | None

    def filtered(self, others: Counts) -> Counts:
        return others if self.selection is None else self.selection.transform(others)

    def remembered_by(self, model: Model) -> Model:
        """The model, which now treats new rows in the same way, also after it is saved."""
        counter = self.counter
        if counter is None and are_tokens(self.counts.column_names):
            counter = TextCounter()
        steps = {"text_counter_": counter, "feature_filter_": self.selection}
        vars(model).update({name: step for name, step in steps.items() if step is not None})
        return model


@dataclass(frozen=True)
class Reader:
    """How a command reads its files, and which of their features it keeps.

    Attributes:
        options: those of `read_counts`.
        limits: the settings of a `FeatureFilter`, or none to keep every feature.
    """

    options: Options = field(default_factory=Options)
    limits: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, files: FileFormat, features: Features) -> "Reader":
        limits: dict[str, Any] = {}
        if features.min_df is not None:
            limits["min_df"] = _rows_or_share("--min-df", features.min_df)
        if features.max_df is not None:
            limits["max_df"] = _rows_or_share("--max-df", features.max_df)
        if features.stop_words:
            limits["stop_words"] = read_stop_words(features.stop_words, files.encoding)

        arguments = dict(vars(files))
        if files.format is not None:
            arguments["format"] = files.format.value
        if features.ngrams > 1:
            # Stop words go before the other words are paired.
            tokens = limits.get("stop_words")
            if tokens:
                tokens = [word for word in tokens if tokens_of(word) == [word]]
            arguments["counter"] = TextCounter(ngram_range=(1, features.ngrams), stop_words=tokens)
        return cls(Options(**arguments), limits)

    def read(
        self, path: Path, labels: Path | None, monitor: Monitor, earlier: ReadResult | None = None
    ) -> ReadResult:
        """Read one file.

        ``earlier`` is the command's first file, whose columns' roles this one takes over.
        """
        table = read_file(path, replace(self.options, labels=labels), earlier)
        if self.options.counter is not None and not has_texts(table):
            raise ValueError(f"{path}: --ngrams needs texts, but this holds counts.")
        monitor.say(f"{path}: {'; '.join([describe(table.counts), *table.notes])}")
        return table

    def training_set(self, counts: Counts, monitor: Monitor) -> TrainingSet:
        if not self.limits:
            return TrainingSet(counts, self.options.counter, None)
        selection = FeatureFilter(**self.limits)
        kept = selection.fit_transform(counts)
        title = "Without stop words" if list(self.limits) == ["stop_words"] else "Features kept"
        monitor.say(f"{title}: {describe(kept)}")
        return TrainingSet(kept, self.options.counter, selection)

    def dataset(
        self,
        path: Path,
        monitor: Monitor,
        *,
        labels: Path | None = None,
        heldout: Path | None = None,
        color_by: str | None = None,
    ) -> "Dataset":
        table = self.read(path, labels, monitor)
        return self.dataset_of(path, table, monitor, heldout=heldout, color_by=color_by)

    def dataset_of(
        self,
        path: Path,
        table: ReadResult,
        monitor: Monitor,
        *,
        heldout: Path | None,
        color_by: str | None,
    ) -> "Dataset":
        """`dataset` for a file that has been read."""
        training = self.training_set(table.counts, monitor)
        others = None
        if heldout is not None:
            # The metadata is about the rows of training.
            plain = replace(self, options=replace(self.options, metadata=None))
            others = training.filtered(plain.read(heldout, None, monitor, table).counts)
        dataset = Dataset(path, table, training, others, color_by)
        dataset.colours(table.counts)  # A wrong header fails before the work.
        return dataset


@dataclass(frozen=True)
class Dataset:
    """The input of `fit`, `topics` or `cluster`: the file as it was read, and the rows to fit."""

    path: Path
    table: ReadResult
    training: TrainingSet
    heldout: Counts | None
    color_by: str | None

    def colours(self, counts: Counts) -> pd.Series | None:
        """The values by which pictures colour these rows: the chosen column, or else any labels."""
        if self.color_by is not None:
            return column_of(counts.row_data, self.color_by, "--color-by")
        if counts.labels is None:
            return None
        return pd.Series(counts.labels, counts.row_names, name="label")


def with_row_names(table: pd.DataFrame, counts: Counts) -> pd.DataFrame:
    """The table, after each row's name and any label."""
    if counts.labels is not None:
        table.insert(0, "label", counts.labels)
    table.insert(0, "row", row_names_of(counts))
    return table


def nearly_empty_rows(counts: Counts) -> tuple[list[object], list[str]]:
    """Their names, the emptiest first, and a line about them if there are any."""
    totals = counts.matrix.sum(1)
    # The limit follows the upper quartile, since where half the samples failed the median has too.
    rows = np.flatnonzero(totals <= _NEARLY_EMPTY * np.percentile(totals, 75))
    rows = rows[np.argsort(totals[rows], kind="stable")]
    names = row_names_of(counts)[rows].tolist()
    if not names:
        return [], []
    shown = [f"{name} ({total:,})" for name, total in zip(names, totals[rows], strict=True)]
    return names, [f"nearly empty rows ({len(rows):,}): {first_few(shown, _EMPTY_ROWS_SHOWN)}"]


def row_names_of(counts: Counts) -> pd.Index:
    """The rows' names or, if they have none, their numbers."""
    return pd.RangeIndex(len(counts)) if counts.row_names is None else counts.row_names
