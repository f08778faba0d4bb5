"""What `topics` and `cluster` share: stop words, settings that may be inferred, and output."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from jaxcount.cli.files import read
from jaxcount.cli.runtime import say
from jaxcount.counts.table import Counts, describe
from jaxcount.io.files import text_of
from jaxcount.io.writing import write_csv


def claim_output(folder: Path | None, names: Iterable[str]) -> None:
    """Fail before the work, and not after it."""
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            if (folder / name).exists():
                raise ValueError(f"{folder / name} already exists. Give another --output.")


def write_tables(folder: Path, names: Iterable[str], tables: Iterable[pd.DataFrame]) -> None:
    for name, table in zip(names, tables, strict=False):
        write_csv(table, folder / name)
        say(f"Wrote {folder / name}.")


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
