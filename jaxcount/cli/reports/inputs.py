"""Reading a command's files, choosing their features, and the report of `inspect`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from jaxcount.cli.reports.report import Monitor, Report, joined
from jaxcount.counts.missing import is_missing_label
from jaxcount.counts.table import Counts, column_of, describe
from jaxcount.estimators.selection import FeatureFilter
from jaxcount.estimators.text import TextCounter, tokens_of
from jaxcount.io.files import text_of
from jaxcount.io.read_options import Options, ReadResult
from jaxcount.io.reading import read_table

_EXAMPLES = 5
_EMPTY_ROWS = 20
_METADATA_COLUMNS = 200
_NEARLY_EMPTY = 0.02  # of the upper quartile of the depths


def read_stop_words(sources: Iterable[str], encoding: str) -> list[str]:
    """Gather the stop words.

    Each source is ``"english"``, or a file of words.
    """
    words: set[str] = set()
    for source in sources:
        if source.lower() == "english":
            words |= ENGLISH_STOP_WORDS
        else:
            with text_of(Path(source), encoding) as text:
                words.update(text.lower().replace(",", " ").split())
    return sorted(words)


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

    def remembered_by(self, model: Any) -> Any:
        """The model, which now treats new rows in the same way, also after it is saved."""
        steps = {"text_counter_": self.counter, "feature_filter_": self.selection}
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

    def with_ngrams(self, longest: int) -> "Reader":
        if longest == 1:
            return self
        # Stop words go before the other words are paired.
        words = self.limits.get("stop_words")
        tokens = words and [word for word in words if tokens_of(word) == [word]]
        counter = TextCounter(ngram_range=(1, longest), stop_words=tokens)
        return replace(self, options=replace(self.options, counter=counter))

    def read(
        self, path: Path, labels: Path | None, monitor: Monitor, earlier: ReadResult | None = None
    ) -> ReadResult:
        """Read one file.

        ``earlier`` is the command's first file, whose columns' roles this one takes over.
        """
        table = read_table(path, replace(self.options, labels=labels), earlier)
        has_texts = table.format == "folder" or bool(table.schema and table.schema.texts)
        if self.options.counter is not None and not has_texts:
            raise ValueError(f"{path}: --ngrams needs texts, but this holds counts.")
        monitor.say(
            f"{path}: {'; '.join([describe(table.counts), *map(monitor.spelt, table.notes)])}"
        )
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
        training = self.training_set(table.counts, monitor)
        others = None
        if heldout is not None:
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
    names = pd.RangeIndex(len(counts)) if counts.row_names is None else counts.row_names
    table.insert(0, "row", names)
    return table


def _depths(counts: Counts) -> tuple[dict[str, Any], list[str]]:
    """The totals of the rows, and the rows that are nearly empty, for the JSON and for the text."""
    totals = counts.matrix.sum(1)
    if not len(totals):
        return {}, []
    median = float(np.median(totals))
    # Where half the samples failed, the median is that of a failure.
    rows = np.flatnonzero(totals <= _NEARLY_EMPTY * np.percentile(totals, 75))
    rows = rows[np.argsort(totals[rows], kind="stable")]
    names = rows.tolist() if counts.row_names is None else counts.row_names[rows].tolist()
    lines = [f"depths: from {totals.min():,} to {totals.max():,}, with a median of {median:,.0f}"]
    if len(rows):
        shown = [f"{x} ({n:,})" for x, n in zip(names[:_EMPTY_ROWS], totals[rows], strict=False)]
        more = ", ..." if len(rows) > _EMPTY_ROWS else ""
        lines.append(f"nearly empty rows ({len(rows):,}): {joined(shown)}{more}")
    depths = {"min": int(totals.min()), "median": median, "max": int(totals.max())}
    return {"depths": depths, "nearly_empty_rows": names}, lines


def inspection_reports(
    path: Path, reader: Reader, labels: Path | None, monitor: Monitor
) -> Iterator[Report]:
    table = reader.read(path, labels, Monitor())
    counts = reader.training_set(table.counts, Monitor()).counts
    notes = list(map(monitor.spelt, table.notes))
    classes = {} if counts.labels is None else pd.Series(counts.labels).value_counts().to_dict()
    names = {
        "rows": counts.row_names,
        "columns": counts.column_names,
        "row_data": None if counts.row_data is None else counts.row_data.columns,
        "column_data": None if counts.column_data is None else counts.column_data.columns,
    }
    result = {
        "shape": counts.shape,
        "total": int(counts.matrix.data.sum()),
        "nonzeros": counts.matrix.nnz,
        "notes": notes,
        "classes": classes,
        "without_label": len(counts) - sum(classes.values()),
    }
    result |= {
        f"first_{k}": None if x is None else x[:_EXAMPLES].tolist() for k, x in names.items()
    }
    names["classes"] = pd.Index([f"{label} ({size:,})" for label, size in classes.items()])
    shown = dict.fromkeys(names, _EXAMPLES) | {"row_data": _METADATA_COLUMNS}
    examples = [
        f"{title}: {joined(values[: shown[title]])}{', ...' * (len(values) > shown[title])}"
        for title, values in names.items()
        if values is not None and len(values)
    ]
    facts, about_depths = _depths(counts)
    lines = [f"  {line}" for line in notes + examples + about_depths]
    yield Report(text=[describe(counts), *lines], result=result | facts)
