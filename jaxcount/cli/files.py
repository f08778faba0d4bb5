"""Reading a file for a command, which always says what it read."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from jaxcount.cli.options import Files
from jaxcount.cli.runtime import printable, say, with_flags
from jaxcount.counts.table import Counts, describe
from jaxcount.io.demo import demo_counts
from jaxcount.io.files import text_of
from jaxcount.io.options import Options, Table
from jaxcount.io.reading import read_table

_EXAMPLES = 5


def options_of(files: Files, **others: Any) -> Options:
    given: dict[str, Any] = vars(files) | others | {"format": files.format and files.format.value}
    del given["stop_words"]
    return Options(**given)


def word_filter(files: Files) -> Callable[[Counts], Counts]:
    """A function that drops any stop words."""
    if files.stop_words is None:
        return lambda counts: counts
    words = list(ENGLISH_STOP_WORDS)
    if files.stop_words.lower() != "english":
        with text_of(Path(files.stop_words), files.encoding) as text:
            words = text.casefold().replace(",", " ").split()

    def without(counts: Counts) -> Counts:
        names = counts.column_names
        if names is None or names.inferred_type == "integer":
            raise ValueError("--stop-words needs columns that are words, and these are numbers.")
        kept = np.flatnonzero(~names.astype(str).str.casefold().isin(words))
        return replace(counts, matrix=counts.matrix[:, kept], column_names=names[kept])

    return without


def read(path: Path, files: Files, labels: Path | None, like: Table | None = None) -> Table:
    without = word_filter(files)
    table = read_table(path, options_of(files, labels=labels), like)
    say(f"{path}: {'; '.join([describe(table.counts), *map(with_flags, table.notes)])}")
    if files.stop_words is not None:
        table = table._replace(counts=without(table.counts))
        say(f"Without stop words: {describe(table.counts)}")
    return table


def demo_halves() -> tuple[Counts, Counts]:
    """Alternate rows, for training and for testing."""
    counts = demo_counts()
    train, test = counts[::2], counts[1::2]
    say(f"SciPy's docstrings, by subpackage\ntrain: {describe(train)}\ntest: {describe(test)}")
    return train, test


def inspect_file(path: Path, files: Files, labels: Path | None, *, as_json: bool) -> None:
    without = word_filter(files)
    counts, notes, _ = read_table(path, options_of(files, labels=labels))
    counts, notes = without(counts), list(map(with_flags, notes))
    classes = {} if counts.labels is None else pd.Series(counts.labels).value_counts().to_dict()
    names = {
        "rows": counts.row_names,
        "columns": counts.column_names,
        "row_data": None if counts.row_data is None else counts.row_data.columns,
        "column_data": None if counts.column_data is None else counts.column_data.columns,
    }
    if as_json:
        result = {
            "shape": counts.shape,
            "total": int(counts.matrix.data.sum()),
            "nonzeros": counts.matrix.nnz,
        }
        result |= {"notes": notes, "classes": classes}
        result["without_label"] = len(counts) - sum(classes.values())
        firsts = {
            f"first_{k}": None if x is None else x[:_EXAMPLES].tolist() for k, x in names.items()
        }
        typer.echo(json.dumps(result | firsts, default=str))
        return
    lines = [describe(counts), *notes]
    names["classes"] = pd.Index([f"{label} ({size:,})" for label, size in classes.items()])
    for title, values in names.items():
        if values is not None and len(values):
            more = ", ..." * (len(values) > _EXAMPLES)
            lines.append(f"{title}: {', '.join(map(str, values[:_EXAMPLES]))}{more}")
    typer.echo("\n  ".join(map(printable, lines)))
