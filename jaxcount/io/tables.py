"""Wide tables: a row for each sample and a column for each feature, or the other way round."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.counts.table import Counts
from jaxcount.io import headers as patterns
from jaxcount.io.grid import Grid
from jaxcount.io.headers import LABEL_HEADER, NAME_HEADER, find_column
from jaxcount.io.labels import as_labels
from jaxcount.io.long_tables import read_long
from jaxcount.io.matrices import by_feature
from jaxcount.io.options import Options, Roles, Table, listed

_MIN_SERIAL_ROWS = 5
_ABOUT_FEATURES = ("taxonomy", "confidence", "chr", "start", "end", "strand", "length")


def read_table(grid: Grid, options: Options) -> Table:
    if not len(grid):
        raise ValueError("The table has a header but no rows.")
    if (table := read_long(grid, options)) is not None:
        return table
    texts, first = grid.text_places(), grid.headers[0]
    about = [
        find_column(grid.headers, x, "metadata_column") for x in listed(options.metadata_column)
    ]
    otus = [x for x in (first, grid.headers[-1]) if patterns.OTU_HEADER.fullmatch(x)]
    if options.transpose or (options.transpose is None and otus):
        if otus and options.name_column is None:
            options = replace(options, name_column=otus[0])
        return _by_feature(grid, options, texts, about)
    if options.transpose is None and patterns.FEATURE_HEADER.fullmatch(first):
        named = 0 in texts or patterns.ID_HEADER.fullmatch(first)
        if (
            named
            and first not in (options.label_column, options.name_column)
            and pd.Index(grid.cells(0)).nunique() > len(grid) / 2
        ):
            raise ValueError(
                f"The first column is headed {first!r}, so the rows may be features. Set transpose "
                "to say whether they are."
            )
    return _by_sample(grid, options, texts, about)


def _kept(grid: Grid, others: set[Any]) -> tuple[list[int], pd.Index]:
    kept = [place for place in range(len(grid.headers)) if place not in others]
    if not kept:
        raise ValueError(
            "No column holds counts. If the columns were not told apart, set delimiter. If one "
            "holds texts, set text_column."
        )
    if grid.has_header:
        return kept, pd.Index(grid.headers)[kept]
    return kept, pd.RangeIndex(1, len(kept) + 1)


def _notes(grid: Grid, roles: dict[str, int | None], others: list[int]) -> list[str]:
    notes = [f"{role} in column {grid.headers[i]!r}" for role, i in roles.items() if i is not None]
    return notes + [f"metadata in {[grid.headers[i] for i in others]}"] * bool(others)


def _about(grid: Grid, places: list[int]) -> pd.DataFrame:
    frame = pd.DataFrame({place: grid.column(place) for place in places}, range(len(grid)))
    return frame.set_axis([grid.headers[place] for place in places], axis=1)


def _by_feature(grid: Grid, options: Options, texts: list[int], about: list[int]) -> Table:
    headers, name = grid.headers, None
    if options.name_column:
        name = find_column(headers, options.name_column, "name_column")
    elif options.name_column is None:
        known = patterns.FEATURE_HEADER.fullmatch(headers[0])
        name = 0 if known else _named(grid, texts, other_labels=True)
    facts = [i for i, header in enumerate(headers) if header.lower() in _ABOUT_FEATURES]
    others = sorted({*texts, *about, *facts} - {name})
    kept, samples = _kept(grid, {name, *others})
    features = pd.RangeIndex(1, len(grid) + 1) if name is None else pd.Index(grid.cells(name))
    matrix = grid.matrix(kept, samples)
    _refuse_totals(matrix, features, samples)
    counts, notes, _ = by_feature(matrix, samples, features, _about(grid, others))
    return Table(counts, notes + _notes(grid, {"features": name}, others))


def _by_sample(grid: Grid, options: Options, texts: list[int], about: list[int]) -> Table:
    headers, label_column, name_column = grid.headers, options.label_column, options.name_column
    label = find_column(headers, label_column, "label_column") if label_column else None
    name = find_column(headers, name_column, "name_column") if name_column else None
    # Among the counts, any header is just another word.
    edges = {0, 1, len(headers) - 1} & set(range(len(headers))) - {name, *about}
    if label_column is None:
        label = _labelled(headers, edges | set(texts) - {name, *about}, texts)
    if name_column is None and 0 not in (label, *about):
        name = _named(grid, texts, other_labels=label is not None or bool(texts[1:]))
    others = [place for place in texts if place not in (name, label, *about)]
    if name_column is None and name is None:
        worded = [i for i in sorted(edges - {label}) if np.isnan(grid.numbers(i)).any()]
        name = next((i for i in others + worded if NAME_HEADER.fullmatch(headers[i])), None)
        others = [place for place in others if place != name]
    if label_column is None and label is None and len(others) == 1:
        label = others.pop()
    numeric = sorted(edges - {name, label, *texts})
    others += about + [i for i in numeric if i and patterns.ID_HEADER.fullmatch(headers[i])]
    for place in numeric:
        if (
            place not in others
            and NAME_HEADER.fullmatch(headers[place])
            and name_column is None
            and name is None
            and pd.Index(grid.cells(place)).is_unique
            and len(grid) >= _MIN_SERIAL_ROWS
        ):
            raise ValueError(
                f"The column {headers[place]!r} could hold names or counts. Set name_column to it, "
                "or to '' if it holds counts."
            )
        if (
            label_column is None
            and label is None
            and patterns.PERHAPS_LABEL.fullmatch(headers[place])
        ):
            raise ValueError(
                f"The column {headers[place]!r} could hold labels or counts. Set label_column to "
                "it, or to '' if it holds counts."
            )

    kept, columns = _kept(grid, {name, label, *others})
    matrix = grid.matrix(kept, columns)
    if len(kept) == 1 and _is_serial(grid, kept[0]):
        raise ValueError("Its only numbers count the lines, so it holds no counts.")
    rows = None if name is None else pd.Index(grid.cells(name), name=headers[name] or None)
    _refuse_totals(matrix, rows, columns)
    row_data = _about(grid, others := sorted(others))
    counts = Counts(
        matrix,
        row_names=rows,
        column_names=columns,
        labels=None if label is None else as_labels(grid.cells(label)),
        row_data=(row_data if rows is None else row_data.set_axis(rows)) if others else None,
    )
    roles = Roles(
        None if label is None else headers[label], [], None if grid.has_header else len(headers)
    )
    return Table(counts, _notes(grid, {"names": name, "labels": label}, others), roles)


def _labelled(headers: list[str], places: set[int], texts: list[int]) -> int | None:
    found = [place for place in sorted(places) if LABEL_HEADER.fullmatch(headers[place])]
    found = [place for place in found if place in texts] or found
    if len(found) > 1:
        choices = " or ".join(repr(headers[place]) for place in found)
        raise ValueError(f"The labels could be in {choices}. Set label_column to say which.")
    return found[0] if found else None


def _is_serial(grid: Grid, place: int) -> bool:
    return len(grid) >= _MIN_SERIAL_ROWS and bool((np.diff(grid.numbers(place)) == 1).all())


def _named(grid: Grid, texts: list[int], *, other_labels: bool) -> int | None:
    """0 if the first column names the rows."""
    header, cells, is_text = grid.headers[0], grid.cells(0), 0 in texts
    repeated = pd.Index(cells).duplicated()
    if NAME_HEADER.fullmatch(header):
        if repeated.any() and not is_text and not other_labels:
            raise ValueError(
                f"The column {header!r} repeats {cells[repeated][0]!r}. Set feature_column if the "
                "table has a row for each count, or name_column if it has one for each sample."
            )
        return 0
    if not is_text and _is_serial(grid, 0):
        raise ValueError(
            f"The column {header!r} runs {cells[0]}, {cells[1]}, {cells[2]}, ... like row numbers. "
            f"Set name_column to {header!r}, or to '' if it holds counts."
        )
    return 0 if is_text and (other_labels or not repeated.any()) else None


def _refuse_totals(matrix: sparse.csr_array, rows: pd.Index | None, columns: pd.Index) -> None:
    for axis, names, lines in (("row", rows, matrix), ("column", columns, matrix.T)):
        total = names is not None and re.fullmatch(r"(?i)(grand )?totals?|sum|all", str(names[-1]))
        if total and (last := lines[[-1]].toarray()[0]).any() and (2 * last == lines.sum(0)).all():
            raise ValueError(f"The last {axis}, {total[0]!r}, is the sum of the others. Remove it.")
