"""The cells of a table, as every format hands them over."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from scipy import sparse

from jaxcount.arguments import listed, option
from jaxcount.counts.missing import is_missing_word
from jaxcount.counts.validation import BadCount, NotCountsError, compressed, first_bad_count
from jaxcount.io.read_options import Options, rounded
from jaxcount.io.spellings import plain_names
from jaxcount.io.tables.cells import NUMBER, find_column, is_word, number_of

_FLAGS = {"true": 1.0, "false": 0.0}
# Each form of number has a bit, and a cell that holds no number has 0.
_FORMS = {name: 1 << group for name, group in NUMBER.groupindex.items()}
# A code such as 007 would lose its zeros as a number, and a float would round a long identifier.
_CODE = re.compile(r"0\d|\d{16,}$")
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([.,'’\s]\d{3})+")

_SAMPLE_CELLS = 2**21
_SAMPLE_ROWS = 256, 10_000  # the fewest and the most

Kind = Literal["number", "flag", "text", "other"]
"""A flag is true or false. Lists and numbered categories are "other", and are only metadata."""


def sample_size(width: int) -> int:
    """The rows that decide the roles, so that a whole file and its batches get the same ones."""
    return int(np.clip(_SAMPLE_CELLS // max(width, 1), *_SAMPLE_ROWS))


class DistinctCells:
    """The distinct cells of a table, each of which is parsed once. The first is the empty cell.

    Attributes:
        texts: each cell without the spaces around it.
        numbers: its value, or NaN.
        forms: the bit of its form, if it is a number.
    """

    def __init__(self, texts: Sequence[str], *, is_typed: bool = False) -> None:
        self.texts = np.array(list(map(str.strip, texts)), object)
        matches = list(map(NUMBER.fullmatch, self.texts))
        self.numbers = np.array([number_of(match) if match else np.nan for match in matches])
        forms = [_FORMS[str(match.lastgroup)] if match else 0 for match in matches]
        self.forms = np.array(forms, np.uint8)
        if is_typed:  # A stored number has no thousands separator.
            self.forms[self.forms == _FORMS["point_or_thousands"]] = _FORMS["point"]

    @cached_property
    def votes(self) -> np.ndarray:
        """Each cell's vote on whether its column is text: 1 for a word, −1 for a number, or 0."""
        votes = np.full(len(self.texts), -1, np.int8)
        is_no_number = self.forms == 0
        votes[is_no_number] = list(map(is_word, self.texts[is_no_number]))
        return votes

    def numbers_at(self, codes: np.ndarray) -> np.ndarray:
        """These cells as numbers. 1,234 is NaN unless another of them shows the decimal mark."""
        numbers = self.numbers[codes]
        ambiguous_forms = _FORMS["comma_or_thousands"] | _FORMS["point_or_thousands"]
        if not (self.forms & ambiguous_forms).any():
            return numbers

        forms = self.forms[codes]
        used = {name for name, bit in _FORMS.items() if (forms == bit).any()}
        has_decimal_commas = "comma" in used and "point" not in used
        if not has_decimal_commas:
            numbers[forms == _FORMS["comma_or_thousands"]] = np.nan
        # If every number is like 1.234, they were written with three decimals.
        has_decimal_points = "point" in used or len(used) == 1
        if not has_decimal_points:
            numbers[forms == _FORMS["point_or_thousands"]] = np.nan
        return numbers


@dataclass(frozen=True)
class Grid:
    """The cells of a table in any format, with its headers. Columns are given by position.

    Attributes:
        headers: those of the file or, without any, the columns' positions from 1.
        codes: rows × columns of indices into ``distinct_cells``.
        line_numbers: where each row stands in the file, from 1.
        unit: what those numbers count: a line, a sheet's row or a JSON object.
        delimiter: the character at which the lines were split, if the format is delimited text.
        frame: the same cells with their own types, if the format has types.
        declared_kinds: the kinds that the format states, by column.
        index_columns: the columns that the format says name the rows.
        overflow: the error for a row with too many cells. They were joined into the last one,
            which is right only if that holds texts.
        notes: how the file was understood so far.
    """

    headers: list[str]
    has_header: bool
    codes: np.ndarray
    distinct_cells: DistinctCells
    line_numbers: np.ndarray
    unit: str = "line"
    delimiter: str | None = None
    frame: pd.DataFrame | None = None
    declared_kinds: Mapping[int, Kind] = field(default_factory=dict)
    index_columns: tuple[int, ...] = ()
    overflow: str | None = None
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def width(self) -> int:
        return len(self.headers)

    def take(self, rows: slice | np.ndarray) -> "Grid":
        frame = None if self.frame is None else self.frame.iloc[rows]
        line_numbers = self.line_numbers[rows]
        return replace(self, codes=self.codes[rows], line_numbers=line_numbers, frame=frame)

    @cached_property
    def sample(self) -> "Grid":
        """The first rows, which decide the roles."""
        return self.take(slice(sample_size(self.width)))

    # Words for messages

    def where(self, row: int) -> str:
        return f"{self.unit} {self.line_numbers[row]}"

    def either(self, columns: list[int]) -> str:
        return " or ".join(repr(self.headers[column]) for column in columns)

    # Finding columns

    def headers_of(self, columns: Iterable[int]) -> list[str]:
        return [self.headers[column] for column in columns]

    def given(self, options: Options, option: str) -> list[int]:
        """The columns that an option names."""
        headers = filter(None, listed(getattr(options, option)))
        return [find_column(self.headers, header, option) for header in headers]

    def headed(self, pattern: re.Pattern[str], columns: Iterable[int]) -> list[int]:
        """Those of these columns whose header matches the pattern."""
        return [column for column in columns if pattern.fullmatch(self.headers[column])]

    # The contents of one column

    def cells(self, column: int) -> np.ndarray:
        return self.distinct_cells.texts[self.codes[:, column]]

    def factorized(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """For each row, an index into the column's distinct texts, and those texts."""
        codes, used = pd.factorize(self.codes[:, column])
        return codes, self.distinct_cells.texts[used]

    def distinct_texts(self, column: int) -> np.ndarray:
        _, texts = self.factorized(column)
        return texts

    def names(self, column: int) -> np.ndarray:
        """The cells without unusual spaces or invisible characters."""
        codes, texts = self.factorized(column)
        return plain_names(texts)[codes]

    def blanks(self, column: int) -> np.ndarray:
        return self.cells(column) == ""

    def numbers(self, column: int) -> np.ndarray:
        """A column as numbers, with NaN for a cell that holds none."""
        return self.distinct_cells.numbers_at(self.codes[:, column])

    def never_repeats(self, column: int) -> bool:
        """Whether the cells of the sample all differ."""
        return bool(pd.Index(self.sample.cells(column)).is_unique)

    def is_numeric(self, column: int) -> bool:
        """Whether every cell is a number or missing, and none is a code such as 007."""
        if column in self.declared_kinds:
            return False
        not_numbers = pd.unique(self.cells(column)[np.isnan(self.numbers(column))])
        if not all(map(is_missing_word, not_numbers)):
            return False
        return not any(map(_CODE.match, self.distinct_texts(column)))

    def values(self, column: int, *, numeric: bool) -> np.ndarray | ExtensionArray:
        """A column of metadata, with its own type if it has one, or else as numbers or as text."""
        if self.frame is not None:
            typed = self.frame.iloc[:, column]
            # Objects and floats may be of mixed types or have gaps, so those go by their cells.
            if typed.dtype.kind not in "Of" or isinstance(typed.dtype, pd.CategoricalDtype):
                return typed.array
        if not numeric:
            return self.cells(column)
        forms = self.distinct_cells.forms[self.codes[:, column]]
        is_whole = (forms == _FORMS["integer"]).all()
        return self.numbers(column).astype(np.int64 if is_whole else float)

    # The contents of many columns

    @cached_property
    def kinds(self) -> list[Kind]:
        """The kind of each column. It is text if it has more words than numbers."""
        kinds: list[Kind] = ["number"] * self.width
        has_more_words = self.distinct_cells.votes[self.codes].sum(0) > 0
        for column in np.flatnonzero(has_more_words).tolist():
            is_flag = all(text.lower() in _FLAGS for text in self.distinct_texts(column) if text)
            kinds[column] = "flag" if is_flag else "text"
        return [self.declared_kinds.get(column, kind) for column, kind in enumerate(kinds)]

    def matrix(
        self, columns: list[int], names: list[str] | pd.Index, options: Options
    ) -> sparse.csr_array:
        """These columns, which must hold counts. An error calls them by ``names``."""
        dense = self.distinct_cells.numbers_at(self.codes.take(columns, axis=1))

        # A cell that is no number may still be an empty one that means 0, or a flag.
        for position in np.flatnonzero(np.isnan(dense).any(0)).tolist():
            column = columns[position]
            if options.blanks_as_zero:
                dense[self.blanks(column), position] = 0
            if self.kinds[column] == "flag":
                cells = self.cells(column)
                dense[cells != "", position] = [_FLAGS[cell.lower()] for cell in cells if cell]

        matrix = rounded(compressed(dense), options.round_counts)
        bad = first_bad_count(matrix.data)
        if bad is None:
            return matrix
        row, position = (int(axis[bad.position]) for axis in matrix.tocoo().coords)
        location = f"{self.where(row)}, column {list(names)[position]!r}"
        raise _error_for_cell(self.cells(columns[position])[row], bad, location)


def _error_for_cell(cell: str, bad: BadCount, location: str) -> ValueError:
    """The error for a cell among the counts. If it held no number, the error quotes its text."""
    if not cell:
        return ValueError(
            f"An empty cell at {location}. If empty cells mean 0, set {option('blanks_as_zero')}. "
            f"If the column holds no counts, set {option('metadata_column')}."
        )
    if bad.kind != "missing":
        return bad.error(location)
    if _GROUPED_DIGITS.fullmatch(cell):
        problem = f"A decimal mark or a thousands separator in {cell[:40]!r}"
    else:
        problem = f"The text {cell[:40]!r}"
    return NotCountsError("text", problem, location)


def without_empty_columns(grid: Grid, kept: list[int] | None = None) -> tuple[Grid, list[int]]:
    """Drop the columns with neither a header nor cells. Without a header, number the others.

    Returns the new grid and the columns that it kept. Give those as ``kept`` for later batches.
    """
    filled = [
        column
        for column, header in enumerate(grid.headers)
        if header or not grid.blanks(column).all()
    ]
    if kept is None:
        kept = filled
    filled_late = set(filled) - set(kept)
    if filled_late:
        column = min(filled_late)
        location = grid.where(int(grid.blanks(column).argmin()))
        raise ValueError(f"Column {column + 1} has no header, and is empty until {location}.")

    if grid.has_header:
        headers = grid.headers_of(kept)
    else:
        headers = [str(number) for number in range(1, len(kept) + 1)]
    if len(kept) < grid.width:
        frame = None if grid.frame is None else grid.frame.iloc[:, kept]
        grid = replace(grid, codes=grid.codes[:, kept], frame=frame)
    return replace(grid, headers=headers), kept


def concatenated(grids: list[Grid]) -> Grid:
    """The batches of one table as one grid."""
    if len(grids) == 1:
        return grids[0]
    last = grids[-1]

    # The codes first point into all the batches' texts, end to end. A later batch of JSON lines may
    # be wider, so the earlier ones are padded with code 0, the empty cell.
    blocks = []
    all_texts: list[str] = []
    for grid in grids:
        num_added_columns = last.width - grid.width
        blocks.append(np.pad(grid.codes + len(all_texts), ((0, 0), (0, num_added_columns))))
        all_texts.extend(grid.distinct_cells.texts)
    new_codes, texts = pd.factorize(np.array(all_texts, object))

    declared_kinds: dict[int, Kind] = {}
    for grid in grids:
        declared_kinds.update(grid.declared_kinds)
    return replace(
        last,
        codes=new_codes[np.vstack(blocks)],
        distinct_cells=DistinctCells(texts, is_typed=last.frame is not None),
        line_numbers=np.concatenate([grid.line_numbers for grid in grids]),
        frame=None,
        declared_kinds=declared_kinds,
        overflow=next((grid.overflow for grid in grids if grid.overflow), None),
    )
