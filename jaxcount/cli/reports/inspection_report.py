"""The report of `inspect`: how a file was read."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxcount.cli.commands.inspect import InspectOptions
from jaxcount.cli.reports.inputs import Reader, nearly_empty_rows
from jaxcount.cli.reports.report import Monitor, Report, first_few
from jaxcount.counts.table import Counts, describe

_EXAMPLES = 5
_METADATA_COLUMNS = 200


def inspect_reports(options: InspectOptions, monitor: Monitor) -> Iterator[Report]:
    reader = Reader.of(options.files, options.features)
    silent = Monitor()  # What other commands say in passing is the result here.
    table = reader.read(options.data, options.labels, silent)
    counts = reader.training_set(table.counts, silent).counts
    classes = {}
    if counts.labels is not None:
        classes = pd.Series(counts.labels).value_counts().to_dict()
    result = {
        "shape": counts.shape,
        "total": int(counts.matrix.data.sum()),
        "nonzeros": counts.matrix.nnz,
        "notes": table.notes,
        "classes": classes,
        "without_label": len(counts) - sum(classes.values()),
    }

    # Each kind of name is shown by its first few.
    names = {
        "rows": counts.row_names,
        "columns": counts.column_names,
        "row_data": None if counts.row_data is None else counts.row_data.columns,
        "column_data": None if counts.column_data is None else counts.column_data.columns,
    }
    for title, values in names.items():
        result[f"first_{title}"] = None if values is None else values[:_EXAMPLES].tolist()
    names["classes"] = pd.Index([f"{label} ({size:,})" for label, size in classes.items()])
    lines = list(table.notes)
    for title, values in names.items():
        if values is not None and len(values):
            limit = _METADATA_COLUMNS if title == "row_data" else _EXAMPLES
            lines.append(f"{title}: {first_few(list(values[: limit + 1]), limit)}")

    if len(counts):
        depths, about_depths = _depths(counts)
        result |= depths
        lines += about_depths
    yield Report(text=[describe(counts), *(f"  {line}" for line in lines)], result=result)


def _depths(counts: Counts) -> tuple[dict[str, object], list[str]]:
    """The totals of the rows, and the rows that are nearly empty, for the JSON and for the text."""
    totals = counts.matrix.sum(1)
    median = float(np.median(totals))
    line = f"depths: from {totals.min():,} to {totals.max():,}, with a median of {median:,.0f}"
    names, warnings = nearly_empty_rows(counts)
    depths = {"min": int(totals.min()), "median": median, "max": int(totals.max())}
    return {"depths": depths, "nearly_empty_rows": names}, [line, *warnings]
