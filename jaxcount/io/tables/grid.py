"""The cells of a table, as every format hands them over."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.arguments import listed
from jaxcount.counts.missing import is_missing_word
from jaxcount.counts.validation import compressed, first_bad_count, not_counts
from jaxcount.io.read_options import Options, rounded
from jaxcount.io.spellings import plain_names
from jaxcount.io.tables.cells import NUMBER, find_column, is_word, number_of

_FLAGS = {"true": 1.0, "false": 0.0}
_FORMS = {name: 1 << number for name, number in NUMBER.groupindex.items()}
_SAMPLE_CELLS = 2**21
_SAMPLE_ROWS = 256, 10_000

Kind = Literal["number", "flag", "text", "other"]
"""A flag is true or false. Lists and numbered categories are "other", and are only metadata."""


def sample_size(width: int) -> int:
    """The rows that decide the roles, so that a whole file and its batches get the same ones."""
    return int(np.clip(_SAMPLE_CELLS // max(width, 1), *_SAMPLE_ROWS))


class Texts:
    """The distinct cells of a table, each of which is parsed once. The first is the empty cell."""

    def __init__(self, written: Sequence[str], *, is_typed: bool = False) -> None:
        self.written = np.array(list(map(str.strip, written)), object)
        matches = list(map(NUMBER.fullmatch, self.written))
        self.numbers = np.array([number_of(x) if x else np.nan for x in matches])
        self.forms = np.array([_FORMS[str(x.lastgroup)] if x else 0 for x in matches], np.uint8)
        if is_typed:  # A stored number has no thousands separator.
            self.forms[self.forms == _FORMS["point_or_thousands"]] = _FORMS["point"]

    @cached_property
    def votes(self) -> np.ndarray:
        """1 for a word, −1 for a number, and 0 for anything else."""
        votes = np.full(len(self.written), -1, np.int8)
        votes[self.forms == 0] = list(map(is_word, self.written[self.forms == 0]))
        return votes

    def numbers_at(self, codes: np.ndarray) -> np.ndarray:
        """These cells as numbers. 1,234 is NaN unless another of them shows the decimal mark."""
        numbers = self.numbers[codes]
        if not (self.forms & (_FORMS["comma_or_thousands"] | _FORMS["point_or_thousands"])).any():
            return numbers
        forms = self.forms[codes]
        used = {name for name, bit in _FORMS.items() if (forms == bit).any()}
        if "comma" not in used or "point" in used:
            numbers[forms == _FORMS["comma_or_thousands"]] = np.nan
        if "point" not in used and len(used) > 1:
            numbers[forms == _FORMS["point_or_thousands"]] = np.nan
        return numbers


@dataclass(frozen=True)
class Grid:
    """The cells of a table in any format, with its headers.

    Attributes:
        headers: those of the file or, without any, the columns' positions from 1.
        codes: rows × columns of indices into ``texts``.
        lines: the number of each row in the file, and ``unit`` is what that number counts.
        frame: the same cells with their own types, if the format has types.
        declared: the kinds that the format states, by column.
        index: the columns that it says name the rows.
        overflow: the error for a row with too many cells. They were joined into the last one,
            which is right only if that holds texts.
    """

    headers: list[str]
    has_header: bool
    codes: np.ndarray
    texts: Texts
    lines: np.ndarray
    unit: str = "line"
    frame: pd.DataFrame | None = None
    declared: Mapping[int, Kind] = field(default_factory=dict)
    index: tuple[int, ...] = ()
    overflow: str | None = None
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.codes)

    def where(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}"

    def take(self, rows: slice | np.ndarray) -> "Grid":
        frame = None if self.frame is None else self.frame.iloc[rows]
        return replace(self, codes=self.codes[rows], lines=self.lines[rows], frame=frame)

    @cached_property
    def sample(self) -> "Grid":
        return self.take(slice(sample_size(len(self.headers))))

    def given(self, options: Options, option: str) -> list[int]:
        """The columns that an option names."""
        headers = filter(None, listed(getattr(options, option)))
        return [find_column(self.headers, header, option) for header in headers]

    def headed(self, pattern: re.Pattern[str], places: Iterable[int]) -> list[int]:
        return [place for place in places if pattern.fullmatch(self.headers[place])]

    def either(self, places: list[int]) -> str:
        return " or ".join(repr(self.headers[place]) for place in places)

    def never_repeats(self, place: int) -> bool:
        return bool(pd.Index(self.sample.cells(place)).is_unique)

    def coded(self, place: int) -> tuple[np.ndarray, np.ndarray]:
        """For each row, an index into the texts that this column uses."""
        codes, used = pd.factorize(self.codes[:, place])
        return codes, self.texts.written[used]

    def cells(self, place: int) -> np.ndarray:
        return self.texts.written[self.codes[:, place]]

    def names(self, place: int) -> np.ndarray:
        codes, texts = self.coded(place)
        return plain_names(texts)[codes]

    def blanks(self, place: int) -> np.ndarray:
        return self.cells(place) == ""

    def numbers(self, place: int) -> np.ndarray:
        """A column as numbers, with NaN for a cell that holds none."""
        return self.texts.numbers_at(self.codes[:, place])

    def is_numeric(self, place: int) -> bool:
        """Whether every cell is a number or missing, and none is a code such as 007."""
        if place in self.declared:
            return False
        others = pd.unique(self.cells(place)[np.isnan(self.numbers(place))])
        # A float would round a long identifier.
        codes = map(re.compile(r"0\d|\d{16,}$").match, self.coded(place)[1])
        return all(map(is_missing_word, others)) and not any(codes)

    def values(self, place: int, *, numeric: bool) -> Any:
        """A column of metadata, with its own type if it has one."""
        if self.frame is not None:
            column = self.frame.iloc[:, place]
            if column.dtype.kind not in "Of" or isinstance(column.dtype, pd.CategoricalDtype):
                return column.array
        if not numeric:
            return self.cells(place)
        is_whole = (self.texts.forms[self.codes[:, place]] == _FORMS["integer"]).all()
        return self.numbers(place).astype(np.int64 if is_whole else float)

    @cached_property
    def kinds(self) -> list[Kind]:
        """The kind of each column. It is text if it has more words than numbers."""
        kinds: list[Kind] = ["number"] * len(self.headers)
        for place in np.flatnonzero(self.texts.votes[self.codes].sum(0) > 0).tolist():
            is_flag = all(text.lower() in _FLAGS for text in self.coded(place)[1] if text)
            kinds[place] = "flag" if is_flag else "text"
        return [self.declared.get(place, kind) for place, kind in enumerate(kinds)]

    def matrix(self, places: list[int], names: Any, options: Options) -> sparse.csr_array:
        """These columns, which must hold counts. An error calls them by ``names``."""
        codes = self.codes.take(places, axis=1)
        dense = self.texts.numbers_at(codes)
        for column in np.flatnonzero(np.isnan(dense).any(0)).tolist():
            if options.blanks_as_zero:
                dense[self.blanks(places[column]), column] = 0
            if self.kinds[places[column]] == "flag":
                cells = self.cells(places[column])
                dense[cells != "", column] = [_FLAGS[cell.lower()] for cell in cells if cell]
        matrix = rounded(compressed(dense), options.round_counts)
        bad = first_bad_count(matrix.data)
        if bad is None:
            return matrix

        entry, problem = bad
        row, column = (int(axis[entry]) for axis in matrix.tocoo().coords)
        cell = self.texts.written[codes[row, column]]
        location = f"{self.where(row)}, column {list(names)[column]!r}"
        if not cell:
            raise ValueError(
                f"An empty cell at {location}. If empty cells mean 0, set blanks_as_zero. If the "
                "column holds no counts, set metadata_column."
            )
        if np.isnan(matrix.data[entry]):
            is_grouped = re.fullmatch(r"[1-9]\d{0,2}([.,'’\s]\d{3})+", cell)
            problem = "A decimal mark or a thousands separator in" if is_grouped else "The text"
            problem += f" {cell[:40]!r}"
        raise not_counts(problem, location)


def without_empty_columns(grid: Grid, used: list[int] | None = None) -> tuple[Grid, list[int]]:
    """Drop those with neither a header nor cells, and number the others if there is no header.

    ``used`` holds the columns that an earlier batch kept.
    """
    found = [i for i, header in enumerate(grid.headers) if header or not grid.blanks(i).all()]
    used = found if used is None else used
    late = min(set(found) - set(used), default=None)
    if late is not None:
        location = grid.where(int(grid.blanks(late).argmin()))
        raise ValueError(f"Column {late + 1} has no header, and is empty until {location}.")
    headers = [grid.headers[i] if grid.has_header else str(n) for n, i in enumerate(used, 1)]
    if len(used) < len(grid.headers):
        frame = None if grid.frame is None else grid.frame.iloc[:, used]
        grid = replace(grid, codes=grid.codes[:, used], frame=frame)
    return replace(grid, headers=headers), used


def concatenated(grids: list[Grid]) -> Grid:
    """The batches of one table as one grid. A later batch of JSON lines may be wider."""
    if len(grids) == 1:
        return grids[0]
    blocks = []
    written: list[str] = []
    for grid in grids:
        extra = len(grids[-1].headers) - len(grid.headers)
        blocks.append(np.pad(grid.codes + len(written), ((0, 0), (0, extra))))
        written.extend(grid.texts.written)
    codes, distinct = pd.factorize(np.array(written, object))
    return replace(
        grids[-1],
        codes=codes[np.vstack(blocks)],
        texts=Texts(distinct, is_typed=grids[-1].frame is not None),
        lines=np.concatenate([grid.lines for grid in grids]),
        frame=None,
        declared={place: kind for grid in grids for place, kind in grid.declared.items()},
        overflow=next((grid.overflow for grid in grids if grid.overflow), None),
    )
