"""What `topics` and `cluster` share."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from jaxcount.cli.files import read
from jaxcount.cli.options import Files
from jaxcount.counts.table import Counts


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


def read_documents(
    data: Path, heldout: Path | None, files: Files, labels: Path | None
) -> tuple[Counts, Counts | None]:
    first = read(data, files, labels)
    if heldout is None:
        return first.counts, None
    return first.counts, read(heldout, replace(files, metadata=None), None, first).counts
