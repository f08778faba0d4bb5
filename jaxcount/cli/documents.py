"""What `fit`, `topics` and `cluster` share."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from jaxcount.cli.annotation import annotating
from jaxcount.cli.files import read
from jaxcount.cli.options import Features, Files
from jaxcount.cli.preparation import Preparation, Prepared
from jaxcount.counts.table import Counts, column_of
from jaxcount.io.options import Table
from jaxcount.models.annotation import add_results
from jaxcount.numerics.devices import is_leader


def with_row_names(table: pd.DataFrame, counts: Counts) -> pd.DataFrame:
    """The table, after each row's name and any label."""
    if counts.labels is not None:
        table.insert(0, "label", counts.labels)
    names = pd.RangeIndex(len(counts)) if counts.row_names is None else counts.row_names
    table.insert(0, "row", names)
    return table


def number_or_infer(option: str, text: str) -> float | str:
    try:
        return text if text == "infer" else float(text)
    except ValueError:
        raise ValueError(f"{option} must be a number or infer, not {text!r}.") from None


@dataclass(frozen=True)
class Documents:
    """The rows to fit, any others to score, and where the results for the first are to go."""

    path: Path
    table: Table
    prepared: Prepared
    heldout: Counts | None
    color_by: str | None
    annotate: Path | None

    def colours(self, counts: Counts) -> pd.Series | None:
        """For these of its rows: the column that was asked for, or else any labels."""
        if self.color_by is not None:
            return column_of(counts.row_data, self.color_by, "--color-by")
        return None if counts.labels is None else pd.Series(counts.labels, name="label")

    def write_annotated(self, model: Any) -> None:
        if self.annotate is not None and is_leader():
            with annotating(self.annotate, self.path, self.table) as adata:
                add_results(adata, model, self.table.counts, None, None)


def read_documents(
    data: Path,
    files: Files,
    features: Features,
    labels: Path | None,
    *,
    heldout: Path | None = None,
    color_by: str | None,
    annotate: Path | None = None,
) -> Documents:
    preparation = Preparation.of(files, features)
    table = read(data, files, preparation, labels)
    prepared, others = preparation.fitted_to(table.counts), None
    if heldout is not None:
        others = prepared.like(
            read(heldout, replace(files, metadata=None), preparation, None, table).counts
        )
    documents = Documents(data, table, prepared, others, color_by, annotate)
    documents.colours(table.counts)  # A wrong header fails before the work.
    return documents
