"""Reading a file for a command, which always says what it read."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
import typer

from jaxcount.cli.options import Features, Files
from jaxcount.cli.preparation import Preparation
from jaxcount.cli.runtime import printable, say, with_flags
from jaxcount.counts.table import Counts, describe
from jaxcount.io.demo import demo_counts
from jaxcount.io.options import Options, Table
from jaxcount.io.reading import read_table

_EXAMPLES = 5


def options_of(files: Files, **others: Any) -> Options:
    given: dict[str, Any] = vars(files) | others | {"format": files.format and files.format.value}
    del given["stop_words"]
    return Options(**given)


def _table(
    path: Path, files: Files, preparation: Preparation, labels: Path | None, earlier: Table | None
) -> Table:
    table = read_table(path, options_of(files, labels=labels, counter=preparation.counter), earlier)
    has_texts = table.notes[0] == "read as folder" or bool(table.schema and table.schema.texts)
    if preparation.counter is not None and not has_texts:
        raise ValueError(f"{path}: --ngrams needs texts, but this holds counts.")
    return table


def read(
    path: Path,
    files: Files,
    preparation: Preparation,
    labels: Path | None,
    earlier: Table | None = None,
) -> Table:
    table = _table(path, files, preparation, labels, earlier)
    say(f"{path}: {'; '.join([describe(table.counts), *map(with_flags, table.notes)])}")
    return table


def demo_halves() -> tuple[Counts, Counts]:
    """Alternate rows, for training and for testing."""
    counts = demo_counts()
    train, test = counts[::2], counts[1::2]
    say(f"SciPy's docstrings, by subpackage\ntrain: {describe(train)}\ntest: {describe(test)}")
    return train, test


def inspect_file(
    path: Path, files: Files, features: Features, labels: Path | None, *, as_json: bool
) -> None:
    preparation = Preparation.of(files, features)
    table = _table(path, files, preparation, labels, None)
    counts = preparation.fitted_to(table.counts, quiet=True).counts
    notes = list(map(with_flags, table.notes))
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
