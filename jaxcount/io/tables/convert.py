"""From grids to `Counts`, for a whole table or for one batch after another."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.counts.table import Counts
from jaxcount.io.files import Source
from jaxcount.io.matrices import by_feature
from jaxcount.io.read_options import Options, Part, Plan, ReadResult
from jaxcount.io.spellings import are_whole_numbers, as_labels, merged
from jaxcount.io.tables.cells import LABEL_HEADER, TOTAL, find_column
from jaxcount.io.tables.grid import Grid, concatenated
from jaxcount.io.tables.roles import infer_schema
from jaxcount.io.tables.schema import Schema

Grids = Callable[[Source, Options, int | None], Iterator[Grid]]
"""A format's reader. Its first grid has at least the sample, and later ones this many rows."""


@dataclass
class _Converter:
    """Turns grids into counts, and remembers what must hold across the batches of one table.

    Attributes:
        numeric: the columns of labels or metadata that hold only numbers in the whole table.
        totals: the sums of the columns of counts so far.
    """

    schema: Schema
    options: Options
    numeric: set[int]
    totals: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    def _stays_numeric(self, grid: Grid, place: int) -> bool:
        if place not in self.numeric:
            return False
        if place == self.schema.label:
            return are_whole_numbers(grid.coded(place)[1], self.options.missing_label)
        return grid.is_numeric(place)

    def still_numeric(self, grid: Grid) -> set[int]:
        return {place for place in self.numeric if self._stays_numeric(grid, place)}

    def _frame(self, grid: Grid, places: list[int], index: pd.Index | None) -> pd.DataFrame | None:
        if not places:
            return None
        frame = pd.DataFrame(
            {i: grid.values(i, numeric=self._stays_numeric(grid, i)) for i in places}
        )
        frame.columns = [grid.headers[place] for place in places]
        return frame if index is None else frame.set_axis(index)

    def _names(self, grid: Grid) -> pd.Index | None:
        places = self.schema.names
        if not places:
            return None
        if len(places) > 1:
            return pd.Index(list(map("_".join, zip(*map(grid.names, places), strict=True))))
        return pd.Index(grid.names(places[0]), name=grid.headers[places[0]] or None)

    def _labels(self, grid: Grid, *, strict: bool) -> np.ndarray | None:
        place = self.schema.label
        if place is None:
            return None
        labels = as_labels(grid.cells(place), self.options, as_text=place not in self.numeric)
        if strict and place in self.numeric and not self._stays_numeric(grid, place):
            row = next(i for i, x in enumerate(labels) if x and not are_whole_numbers([x], ""))
            raise ValueError(
                f"The label {labels[row]!r} at {grid.where(row)} follows labels that were given "
                "out as integers. A pipe cannot be read twice, so save it as a file first."
            )
        return labels

    def _counts(self, grid: Grid, names: pd.Index | None) -> tuple[sparse.csr_array, pd.Index]:
        kept = self.schema.others(grid.headers)
        columns = (
            pd.Index(grid.headers)[kept] if grid.has_header else pd.RangeIndex(1, len(kept) + 1)
        )
        matrix = grid.matrix(kept, columns, self.options)
        by_row = matrix.sum(1)
        by_column = matrix.sum(0)
        # Only the largest row or column can be the sum of the others.
        column = int(by_column.argmax())
        if not len(self.totals) and _is_total(
            columns[column], matrix[:, [column]], by_row, by_column
        ):
            raise ValueError(
                f"Column {kept[column] + 1}, {columns[column]!r}, is the sum of the others. Remove "
                "it, or set metadata_column to it."
            )
        self.totals = np.pad(self.totals, (0, len(kept) - len(self.totals))) + by_column
        row = int(by_row.argmax())
        name = "" if names is None else names[row]
        if _is_total(name, matrix[[row]], self.totals, by_row):
            location = f"{grid.where(row)}, {name!r}," if name else grid.where(row)
            raise ValueError(f"The row at {location} is the sum of the others. Remove it.")
        if self.schema.tool == "Bracken":
            columns = columns.str.removesuffix("_num")
        return matrix, columns

    def _by_rows(self, grid: Grid, *, strict: bool) -> ReadResult:
        schema = self.schema
        about = schema.about
        names = self._names(grid)
        if schema.shape == "texts":
            texts = map("\n".join, zip(*map(grid.cells, schema.texts), strict=True))
            tokens = self.options.count(texts)
            matrix = tokens.matrix
            columns = tokens.column_names
            about = schema.others(grid.headers)
        else:
            matrix, columns = self._counts(grid, names)
        roles = [("features" if schema.shape == "transposed" else "names", i) for i in schema.names]
        roles += [("labels", schema.label)] if schema.label is not None else []
        roles += [("counted the words", place) for place in schema.texts]
        notes = grid.notes + ([] if grid.has_header else ["no header"])
        notes += [f"written by {schema.tool}"] if schema.tool else []
        notes += [f"{role} in column {grid.headers[place]!r}" for role, place in roles]
        notes += [f"metadata in {[grid.headers[place] for place in about]}"] if about else []
        if schema.shape == "transposed":
            features = pd.RangeIndex(1, len(grid) + 1) if names is None else names
            table = by_feature(matrix, columns, features, self._frame(grid, about, None))
            return ReadResult(table.counts, table.notes + notes, schema)
        labels = self._labels(grid, strict=strict)
        row_data = self._frame(grid, about, names)
        counts = Counts(
            matrix, row_names=names, column_names=columns, labels=labels, row_data=row_data
        )
        return ReadResult(counts, notes, schema)

    def convert(self, grid: Grid, *, strict: bool) -> ReadResult:
        """Turn a grid into counts. If ``strict``, labels that change their type are an error."""
        if grid.overflow and len(grid.headers) - 1 not in self.schema.texts:
            raise ValueError(grid.overflow)
        if self.schema.shape == "long":
            return _long(grid, self.schema, self.options)
        return self._by_rows(grid, strict=strict)


def _is_total(name: Any, line: sparse.csr_array, sums: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether a row or a column is the sum of the others. Small numbers may be so by chance.

    ``sums`` adds up all the rows or columns, with this one, and ``sizes`` has the total of each.
    """
    is_telling = (
        (sizes > 0).sum() > 2 and len(set(line.data)) > 2 and np.log1p(line.data).sum() > 12
    )
    is_sum = line.nnz > 0 and (2 * line.toarray().ravel() == sums).all()
    return bool(is_sum and (is_telling or TOTAL.fullmatch(str(name))))


def _axis(grid: Grid, place: int, kind: str, options: Options) -> tuple[np.ndarray, pd.Index]:
    """Each line's position along an axis, and its names by first appearance."""
    codes, texts = grid.coded(place)
    if (texts == "").any():
        location = grid.where(int(grid.blanks(place).argmax()))
        raise ValueError(f"An empty cell at {location}, column {grid.headers[place]!r}.")
    numbers, names = merged(texts, kind, options.ignore_case)
    return numbers[codes], pd.Index(names, name=grid.headers[place] if grid.has_header else None)


def _firsts_if_constant(cells: np.ndarray, owners: np.ndarray) -> np.ndarray | None:
    """The first line of each sample or feature, if all its lines have the same cell."""
    codes = pd.factorize(cells)[0]
    firsts = np.unique(owners, return_index=True)[1]
    return firsts if (codes[firsts][owners] == codes).all() else None


def _long(grid: Grid, schema: Schema, options: Options) -> ReadResult:
    sample, feature, count = schema.names
    headers = grid.headers
    rows, samples = _axis(grid, sample, "samples", options)
    columns, features = _axis(grid, feature, "features", options)
    values = grid.matrix([count], [headers[count]], options).toarray()[:, 0]
    matrix = sparse.csr_array((values, (rows, columns)), (len(samples), len(features)))
    notes = [
        *grid.notes,
        f"names in column {headers[sample]!r}, features in {headers[feature]!r} and counts in "
        f"{headers[count]!r}",
    ]
    if matrix.nnz < len(grid):
        notes.append(f"{len(grid) - matrix.nnz:,} repeated pairs added up")
    of_rows = {}
    of_columns = {}
    labels = None
    label = options.label_column
    for place in (i for i in schema.others(headers) if headers[i]):
        header = headers[place]
        numeric = grid.is_numeric(place)
        is_label = header == label or (label is None and LABEL_HEADER.fullmatch(header))
        cells = grid.numbers(place) if numeric and not is_label else grid.names(place)
        firsts = _firsts_if_constant(cells, rows)
        if firsts is not None and is_label:
            labels = as_labels(cells[firsts], options)
            label = header
            notes.append(f"labels in column {label!r}")
        elif firsts is not None:
            of_rows[header] = grid.values(place, numeric=numeric)[firsts]
        elif header == label:
            raise ValueError(f"The labels in {header!r} differ within a sample.")
        elif (firsts := _firsts_if_constant(cells, columns)) is not None:
            of_columns[header] = grid.values(place, numeric=numeric)[firsts]
        else:
            notes.append(f"left out {header!r}, which differs within samples and features")
    if label and labels is None:
        find_column(list(of_rows), label, "label_column")
    counts = Counts(
        matrix,
        row_names=samples,
        column_names=features,
        labels=labels,
        row_data=pd.DataFrame(of_rows, samples) if of_rows else None,
        column_data=pd.DataFrame(of_columns, features) if of_columns else None,
    )
    return ReadResult(counts, notes, schema)


def _look_ahead(converter: _Converter, later: Iterable[Grid]) -> None:
    """Find the types of the whole table. Any error is met again once its batch is due."""
    with suppress(ValueError):
        for block in later:
            converter.numeric = converter.still_numeric(block)
            if not converter.numeric:
                break


def table_parts(grids: Grids, source: Source, options: Options, plan: Plan) -> Iterator[Part]:
    earlier = plan.earlier and plan.earlier.schema
    # An earlier table's headers help to recognise this table's header.
    hints = options
    if earlier and earlier.has_header:
        hints = replace(options, metadata_column=earlier.headers)
    blocks = grids(source, hints, plan.size)
    first = next(blocks)
    schema = infer_schema(first, options, earlier)
    is_typed = first.frame is not None
    about = schema.others(first.headers) if schema.shape == "texts" and is_typed else schema.about
    converter = _Converter(
        schema, options, {*about, *([] if schema.label is None else [schema.label])}
    )
    if schema.shape in ("long", "transposed"):  # A sample's counts may lie on any line.
        whole = concatenated([first, *blocks])
        converter.numeric = converter.still_numeric(whole)
        return converter.convert(whole, strict=False).parts(plan.size)
    converter.numeric = converter.still_numeric(first)
    known = plan.earlier and plan.earlier.counts.labels
    if known is not None and pd.api.types.infer_dtype(known) == "string":
        converter.numeric -= {schema.label}  # "+1" must be spelt as in the first file.
    if plan.needs_labels and converter.numeric and source.rewinds and plan.size:
        _look_ahead(converter, blocks)
        blocks = islice(grids(source, hints, plan.size), 1, None)
    size = plan.size or len(first)
    firsts = (first.take(slice(start, start + size)) for start in range(0, len(first), size))
    return (partial(converter.convert, x, strict=plan.needs_labels) for x in chain(firsts, blocks))
