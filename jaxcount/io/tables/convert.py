"""From grids to `Counts`, for a whole table or for one batch after another."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.arguments import option
from jaxcount.counts.table import Counts
from jaxcount.io.files import Source
from jaxcount.io.matrices import from_features_in_rows
from jaxcount.io.read_options import LazyBatch, Options, Plan, ReadResult
from jaxcount.io.spellings import are_whole_numbers, as_labels
from jaxcount.io.tables.cells import TOTAL
from jaxcount.io.tables.grid import Grid, concatenated
from jaxcount.io.tables.long import counts_of_long
from jaxcount.io.tables.roles import infer_schema
from jaxcount.io.tables.schema import Schema

GridReader = Callable[[Source, Options, int | None], Iterator[Grid]]
"""A format's reader, which takes the number of rows in a batch, or None for all.

Its first grid has at least the rows that decide the roles.
"""


def _is_total(
    name: object, vector: sparse.csr_array, grand_sum: np.ndarray, totals: np.ndarray
) -> bool:
    """Whether a row is the sum of the other rows. It works alike for a column.

    Args:
        name: the name of the row.
        vector: its counts.
        grand_sum: the sum of all the rows, with this one.
        totals: the total of each row.
    """
    is_sum = vector.nnz > 0 and (2 * vector.toarray().ravel() == grand_sum).all()
    if not is_sum:
        return False
    if TOTAL.fullmatch(str(name)):
        return True
    # A few small numbers may be such a sum by chance, and so is either of two equal rows.
    has_enough_rows = (totals > 0).sum() > 2
    is_varied = len(set(vector.data)) > 2
    return bool(has_enough_rows and is_varied and np.log1p(vector.data).sum() > 12)


class _Converter:
    """Turns grids into counts, and remembers what must hold across the batches of one table.

    Attributes:
        numeric_columns: the columns of labels or metadata that are read as numbers, since they have
            held nothing else in the rows that `narrow_types` has seen.
        column_totals: the sums of the columns of counts so far.
    """

    def __init__(self, schema: Schema, options: Options, first: Grid) -> None:
        self.schema = schema
        self.options = options
        self.column_totals = np.zeros(0, int)
        # Beside texts, only a format with types can show that a further column is numeric.
        if schema.shape == "texts" and first.frame is not None:
            self.numeric_columns = set(schema.unassigned(first.headers))
        else:
            self.numeric_columns = set(schema.metadata)
        if schema.label is not None:
            self.numeric_columns.add(schema.label)

    def _stays_numeric(self, grid: Grid, column: int) -> bool:
        if column not in self.numeric_columns:
            return False
        if column == self.schema.label:
            return are_whole_numbers(grid.distinct_texts(column), self.options.missing_label)
        return grid.is_numeric(column)

    def narrow_types(self, grid: Grid) -> None:
        """From now on, read as text any column that is not numeric in this grid."""
        self.numeric_columns = {
            column for column in self.numeric_columns if self._stays_numeric(grid, column)
        }

    def look_ahead(self, later: Iterable[Grid]) -> None:
        """Find the types of the whole table. Any error is met again once its batch is due."""
        with suppress(ValueError):
            for grid in later:
                self.narrow_types(grid)
                if not self.numeric_columns:
                    break

    def _metadata(
        self, grid: Grid, columns: list[int], names: pd.Index | None
    ) -> pd.DataFrame | None:
        if not columns:
            return None
        # The frame is put together by position, since headers may repeat.
        by_position = {
            column: grid.values(column, numeric=self._stays_numeric(grid, column))
            for column in columns
        }
        frame = pd.DataFrame(by_position)
        frame.columns = grid.headers_of(columns)
        return frame if names is None else frame.set_axis(names)

    def _names(self, grid: Grid) -> pd.Index | None:
        columns = self.schema.names
        if not columns:
            return None
        if len(columns) == 1:
            return pd.Index(grid.names(columns[0]), name=grid.headers[columns[0]] or None)
        parts_by_row = zip(*map(grid.names, columns), strict=True)
        return pd.Index(list(map("_".join, parts_by_row)))

    def _labels(self, grid: Grid, *, strict: bool) -> np.ndarray | None:
        column = self.schema.label
        if column is None:
            return None
        were_integers = column in self.numeric_columns
        labels = as_labels(grid.cells(column), self.options, as_text=not were_integers)
        if strict and were_integers and not self._stays_numeric(grid, column):
            for row, label in enumerate(labels):
                if label and not are_whole_numbers([label], missing_label=""):
                    raise ValueError(
                        f"The label {label!r} at {grid.where(row)} follows labels that were given "
                        "out as integers. A pipe cannot be read twice, so save it as a file first."
                    )
        return labels

    def _counted_cells(
        self, grid: Grid, row_names: pd.Index | None
    ) -> tuple[sparse.csr_array, pd.Index]:
        """The matrix of the columns that hold counts, and their names."""
        counted = self.schema.unassigned(grid.headers)
        if grid.has_header:
            column_names = pd.Index(grid.headers)[counted]
        else:
            column_names = pd.RangeIndex(1, len(counted) + 1)
        matrix = grid.matrix(counted, column_names, self.options)
        row_totals = matrix.sum(1)
        column_totals = matrix.sum(0)

        # Only the largest column can be the sum of the others, and the first batch shows it.
        is_first_batch = not len(self.column_totals)
        largest = int(column_totals.argmax())
        name = column_names[largest]
        if is_first_batch and _is_total(name, matrix[:, [largest]], row_totals, column_totals):
            raise ValueError(
                f"Column {counted[largest] + 1}, {name!r}, is the sum of the others. Remove it, or "
                f"set {option('metadata_column')} to it."
            )

        # A row of totals also sums the earlier batches, which may have had fewer columns.
        num_new_columns = len(counted) - len(self.column_totals)
        self.column_totals = np.pad(self.column_totals, (0, num_new_columns)) + column_totals
        largest = int(row_totals.argmax())
        name = "" if row_names is None else row_names[largest]
        if _is_total(name, matrix[[largest]], self.column_totals, row_totals):
            location = grid.where(largest)
            if name:
                location += f", {name!r},"
            raise ValueError(f"The row at {location} is the sum of the others. Remove it.")

        if self.schema.tool == "Bracken":
            column_names = column_names.str.removesuffix("_num")
        return matrix, column_names

    def _notes(self, grid: Grid, metadata: list[int]) -> list[str]:
        schema = self.schema
        notes = list(grid.notes)
        if not grid.has_header:
            notes.append("no header")
        if schema.tool:
            notes.append(f"written by {schema.tool}")
        what_is_named = "features" if schema.shape == "transposed" else "names"
        for header in grid.headers_of(schema.names):
            notes.append(f"{what_is_named} in column {header!r}")
        if schema.label is not None:
            notes.append(f"labels in column {grid.headers[schema.label]!r}")
        for header in grid.headers_of(schema.texts):
            notes.append(f"counted the words in column {header!r}")
        if metadata:
            notes.append(f"metadata in {grid.headers_of(metadata)}")
        return notes

    def _from_features_in_rows(self, grid: Grid) -> ReadResult:
        features = self._names(grid)
        matrix, samples = self._counted_cells(grid, features)
        if features is None:
            features = pd.RangeIndex(1, len(grid) + 1)
        column_data = self._metadata(grid, self.schema.metadata, names=None)
        result = from_features_in_rows(matrix, samples, features, column_data)
        notes = result.notes + self._notes(grid, self.schema.metadata)
        return ReadResult(result.counts, notes, self.schema)

    def _from_samples_in_rows(self, grid: Grid, *, strict: bool) -> ReadResult:
        schema = self.schema
        row_names = self._names(grid)
        if schema.shape == "texts":
            cells_by_row = zip(*map(grid.cells, schema.texts), strict=True)
            tokens = self.options.count_tokens(map("\n".join, cells_by_row))
            matrix = tokens.matrix
            column_names = tokens.column_names
            metadata = schema.unassigned(grid.headers)
        else:
            matrix, column_names = self._counted_cells(grid, row_names)
            metadata = schema.metadata
        counts = Counts(
            matrix,
            row_names=row_names,
            column_names=column_names,
            labels=self._labels(grid, strict=strict),
            row_data=self._metadata(grid, metadata, row_names),
        )
        return ReadResult(counts, self._notes(grid, metadata), schema)

    def convert(self, grid: Grid, *, strict: bool) -> ReadResult:
        """Turn a grid into counts. If ``strict``, labels that change their type are an error."""
        ends_in_texts = grid.width - 1 in self.schema.texts
        if grid.overflow and not ends_in_texts:
            raise ValueError(grid.overflow)
        if self.schema.shape == "long":
            return counts_of_long(grid, self.schema, self.options)
        if self.schema.shape == "transposed":
            return self._from_features_in_rows(grid)
        return self._from_samples_in_rows(grid, strict=strict)


def _has_text_labels(earlier: ReadResult | None) -> bool:
    if earlier is None or earlier.counts.labels is None:
        return False
    return pd.api.types.infer_dtype(earlier.counts.labels) == "string"


def table_batches(
    read_grids: GridReader, source: Source, options: Options, plan: Plan
) -> Iterator[LazyBatch]:
    """The batches of a table in any format."""
    # Headers that an option names are recognised as headers, so an earlier table's are added.
    earlier = None if plan.earlier is None else plan.earlier.schema
    layout_options = options
    if earlier is not None and earlier.has_header:
        layout_options = replace(options, metadata_column=earlier.headers)
    later_grids = read_grids(source, layout_options, plan.size)
    first = next(later_grids)
    schema = infer_schema(first, options, earlier)
    converter = _Converter(schema, options, first)

    # If a sample's counts may lie in any row, the table is read whole and then split.
    if schema.shape in ("long", "transposed"):
        whole = concatenated([first, *later_grids])
        converter.narrow_types(whole)
        return converter.convert(whole, strict=False).in_batches(plan.size)

    # Labels and metadata must have one type in all batches, which may take a first pass.
    converter.narrow_types(first)
    if _has_text_labels(plan.earlier):
        converter.numeric_columns -= {schema.label}  # "+1" must be spelt as in the first file.
    if plan.size and plan.needs_labels and converter.numeric_columns and source.rewinds:
        converter.look_ahead(later_grids)
        later_grids = islice(read_grids(source, layout_options, plan.size), 1, None)

    # The first grid holds all the rows that decided the roles, which may be several batches.
    size = plan.size or len(first)
    first_grids = (first.take(slice(start, start + size)) for start in range(0, len(first), size))
    grids = chain(first_grids, later_grids)
    return (partial(converter.convert, grid, strict=plan.needs_labels) for grid in grids)
