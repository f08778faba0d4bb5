"""Fitting, predicting and reporting, for `classify` and `demo`."""

import json
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jaxcount.cli.files import read
from jaxcount.cli.runtime import printable, progress_bar, say
from jaxcount.counts.matching import union_size
from jaxcount.counts.table import Counts
from jaxcount.models.naive_bayes import NaiveBayes


def read_labelled(path: Path, **options: Any) -> Counts:
    counts = read(path, **options)
    if counts.labels is not None and pd.isna(counts.labels).any():
        row = np.argmax(pd.isna(counts.labels)) + 1
        raise ValueError(f"{path}: The label of sample {row} of {len(counts)} is empty.")
    return counts


def classify_counts(train: Counts, test: Counts, *, as_json: bool, **settings: Any) -> None:
    if train.labels is None:
        raise ValueError("The training file has no labels. Give --label-column or --train-labels.")
    vocabulary_size = union_size(train.column_names, test.column_names)
    model = NaiveBayes(vocabulary_size=vocabulary_size, **settings)
    start = perf_counter()
    with progress_bar("Sampling") as progress:
        model.fit(train, progress=progress)
    fitted = perf_counter()
    with progress_bar("Scoring") as progress:
        predictions = model.predict(test, progress=progress)
    seconds = {"fit": fitted - start, "predict": perf_counter() - fitted}
    say("Fitted in {fit:.1f} s and scored in {predict:.1f} s.".format(**seconds))

    report: dict[str, Any] = {"accuracy": None, "classes": None}
    if test.labels is not None:
        report = _report(model.classes_, test.labels, predictions)
    if as_json:
        extras = {"settings": model.get_params(), "seconds": seconds}
        typer.echo(json.dumps(report | extras | {"predictions": predictions.tolist()}))
    elif test.labels is None:
        typer.echo("".join(f"{printable(label)}\n" for label in predictions), nl=False)
    else:
        _print_report(report, len(test))


def _report(classes: np.ndarray, labels: np.ndarray, predictions: np.ndarray) -> dict[str, Any]:
    # As text, since one file's labels may all be numbers when the other's are not.
    known = {str(label): label for label in classes.tolist()}
    unknown = {str(x): x for x in pd.unique(labels).tolist() if str(x) not in known}
    names = pd.Index([*known, *unknown])
    truth, guess = (names.get_indexer(part.astype(str)) for part in (labels, predictions))
    if unknown:
        listed, rows = list(unknown)[:5], (truth >= len(known)).sum()
        say(f"Warning: {rows:,} test rows have labels that no training row has, such as {listed}.")
    support, chosen, correct = (
        np.bincount(part, minlength=len(names)).tolist()
        for part in (truth, guess, truth[truth == guess])
    )

    def share(part: int, whole: int) -> float | None:
        return part / whole if whole else None

    return {
        "accuracy": share(sum(correct), len(labels)),
        "classes": [
            {
                "label": label,
                "precision": share(hits, guessed),
                "recall": share(hits, rows),
                "f1": share(2 * hits, guessed + rows),
                "support": rows,
            }
            for label, rows, guessed, hits in zip(
                (known | unknown).values(), support, chosen, correct, strict=True
            )
        ],
    }


def _print_report(report: dict[str, Any], num_rows: int) -> None:
    def percent(share: float | None) -> str:
        return "-" if share is None else f"{share:.1%}"

    table = Table(box=None, pad_edge=False)
    table.add_column("Class", overflow="fold")
    for title in ("Precision", "Recall", "F1", "Rows"):
        table.add_column(title, justify="right")
    for row in report["classes"]:
        shares = (percent(row[name]) for name in ("precision", "recall", "f1"))
        table.add_row(Text(printable(row["label"])), *shares, f"{row['support']:,}")
    Console().print(table)
    typer.echo(f"\nAccuracy: {percent(report['accuracy'])} of {num_rows:,} rows")
