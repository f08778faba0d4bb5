"""The cells of a table, as every format hands them over."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.counts.validation import compressed, first_bad_count, not_counts
from jaxcount.io.spellings import plain_names
from jaxcount.io.tables.cells import NUMBER, is_word

GROUPED_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000(?!\d)")
_FLAGS = {"true": 1.0, "false": 0.0}
_SAMPLE_CELLS, _SAMPLE_ROWS = 2**21, (256, 10_000)

Kind = Literal["number", "flag", "text", "other"]
"""A flag is true or false. Lists and numbered categories are "other", and are only metadata."""


def sample_size(width: int) -> int:
    """The rows that decide the roles, so that a whole file and its batches get the same ones."""
    return int(np.clip(_SAMPLE_CELLS // max(width, 1), *_SAMPLE_ROWS))


def _numbers(texts: np.ndarray) -> np.ndarray:
    return np.array([float(x.replace(",", ".")) if NUMBER.fullmatch(x) else np.nan for x in texts])


def _mostly_words(texts: np.ndarray, weights: Any) -> bool:
    votes = np.array([-1 if NUMBER.fullmatch(text) else is_word(text) for text in texts], int)
    return bool((votes * weights).sum() > 0)


def as_text(value: Any) -> str:
    """A typed cell as a CSV file would have it."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return value.decode() if isinstance(value, bytes) else str(value).strip()


@dataclass(frozen=True)
class Grid:
    """The cells of a table in any format, with its headers.

    A table has few distinct texts, so each is parsed only once.

    Attributes:
        headers: those of the file or, without any, the columns' positions from 1.
        body: the rows below them, with an empty cell as missing.
        where: the place of a row in the file, in words.
        written: the body with no number parsed, if that differs. It is slow, and seldom needed.
        plain_integers: whether every integer is written as Python would write it, unlike 007.
        is_typed: whether the format tells numbers from text.
        declared: the kinds that the format states, by column.
        index: the columns that it says name the rows.
        has_thousands: whether any cell may look like 1.000.
        overflow: the error for a row with too many cells. They were joined into the last one,
            which is right only if that holds texts.
    """

    headers: list[str]
    has_header: bool
    body: pd.DataFrame
    where: Callable[[int], str]
    written: Callable[[], pd.DataFrame] | None = None
    plain_integers: Callable[[], bool] = lambda: True
    is_typed: bool = False
    declared: Mapping[int, Kind] = field(default_factory=dict)
    index: tuple[int, ...] = ()
    has_thousands: bool = False
    overflow: str | None = None
    notes: list[str] = field(default_factory=list)
    _coded: dict[int, Any] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.body)

    def rows(self, start: int, stop: int) -> "Grid":
        if not start and stop >= len(self):
            return self
        written = self.written
        return replace(
            self,
            body=self.body.iloc[start:stop],
            where=lambda row: self.where(start + row),
            written=written and (lambda: written().iloc[start:stop]),
        )

    @cached_property
    def sample(self) -> "Grid":
        return self.rows(0, sample_size(len(self.headers)))

    @cached_property
    def _parsed(self) -> np.ndarray:
        return np.array(
            [isinstance(x, np.dtype) and x.kind in "iuf" for x in self.body.dtypes], bool
        )

    def coded(self, place: int) -> tuple[np.ndarray, np.ndarray]:
        """For each row, an index into some texts, which are as written but stripped."""
        if place not in self._coded:
            kind = pd.api.types.infer_dtype(column := self.body.iloc[:, place])
            is_exact = kind in ("string", "empty") or (kind == "integer" and self.plain_integers())
            if self.written and not is_exact:
                column = self.written().iloc[:, place]
            codes, values = pd.factorize(column)
            spell: Any = {"string": str.strip, "integer": str}.get(kind, as_text)
            self._coded[place] = codes, np.array([*map(spell, values.tolist()), ""], object)
        return self._coded[place]

    def cells(self, place: int) -> np.ndarray:
        codes, texts = self.coded(place)
        return texts[codes]

    def names(self, place: int) -> np.ndarray:
        codes, texts = self.coded(place)
        return plain_names(texts)[codes]

    def blanks(self, place: int) -> np.ndarray:
        return np.isnan(self.numbers(place)) if self._parsed[place] else self.cells(place) == ""

    def numbers(self, place: int) -> np.ndarray:
        """A column as numbers, with NaN for a cell that holds none."""
        if self._parsed[place]:
            return self.body.iloc[:, place].to_numpy()
        codes, texts = self.coded(place)
        return _numbers(texts)[codes]

    def is_numeric(self, place: int) -> bool:
        """Whether every filled cell is a number, and none is a code such as 007."""
        if place in self.declared:
            return False
        numbers = self.numbers(place)
        may_round = numbers.dtype.kind == "f" and (np.abs(numbers) >= 2**53).any()
        if may_round and any(len(x) > 15 and x.isdigit() for x in self.coded(place)[1]):
            return False  # These are long identifiers.
        if self._parsed[place] and self.plain_integers():
            return True
        texts = self.coded(place)[1]
        return all(NUMBER.fullmatch(x) and not re.match(r"0\d", x) for x in texts if x)

    def values(self, place: int, *, numeric: bool) -> Any:
        """A column of metadata, with its own type if it has one."""
        column = self.body.iloc[:, place]
        is_plain = self._parsed[place] or pd.api.types.infer_dtype(column) == "string"
        if self.is_typed and column.dtype != object and not is_plain:
            return column.array
        if not numeric:
            return self.cells(place)
        numbers = self.numbers(place)
        is_whole = not self._parsed[place] and all(
            re.fullmatch(r"[-+]?\d{1,15}", x) for x in self.cells(place)
        )
        return numbers.astype(np.int64) if is_whole else numbers

    @cached_property
    def kinds(self) -> list[Kind]:
        """The kind of each column.

        A column is text if it has more words than numbers.
        """

        def by_cells(place: int) -> Kind:
            codes, texts = self.coded(place)
            # The first rows are enough to show text.
            if not _mostly_words(texts[codes[: _SAMPLE_ROWS[0]]], 1):
                sizes = np.bincount(codes % len(texts), minlength=len(texts))
                if not _mostly_words(texts, sizes):
                    return "number"
            return "flag" if all(x.lower() in _FLAGS for x in texts if x) else "text"

        return [
            self.declared.get(place) or ("number" if parsed else by_cells(place))
            for place, parsed in enumerate(self._parsed)
        ]

    def _counts(self, place: int) -> np.ndarray:
        if self._parsed[place] or self.kinds[place] != "flag":
            return self.numbers(place)
        codes, texts = self.coded(place)
        return np.array([_FLAGS.get(text.lower(), np.nan) for text in texts])[codes]

    def matrix(self, places: list[int], names: Any, *, blanks_as_zero: bool) -> sparse.csr_array:
        """These columns, which must hold counts. An error calls them by ``names``."""
        if self._parsed[places].all():
            dense = self.body.iloc[:, places].to_numpy()
        else:
            dense = np.array([self._counts(place) for place in places], float).T
        if blanks_as_zero:
            dense = np.where(np.array([self.blanks(place) for place in places]).T, 0, dense)
        matrix = compressed(dense)

        def place(row: int, column: int) -> str:
            return f"{self.where(row)}, column {list(names)[column]!r}"

        if bad := first_bad_count(matrix.data):
            row, column = (int(x[bad[0]]) for x in matrix.tocoo().coords)
            cell, problem = self.cells(places[column])[row], bad[1]
            if not cell:
                raise ValueError(
                    f"An empty cell at {place(row, column)}. If empty cells mean 0, set "
                    "blanks_as_zero. If the column holds no counts, set metadata_column."
                )
            if re.fullmatch(r"[1-9]\d{0,2}([.,'\s]\d{3})+", cell):
                problem = f"A fraction or a thousands separator in {cell!r}"
            elif np.isnan(matrix.data[bad[0]]):
                problem = f"The text {cell[:40]!r}"
            raise not_counts(problem, place(row, column))
        if self.has_thousands:
            cells = np.column_stack([self.cells(place) for place in places])
            used = pd.unique(cells.ravel())
            grouped = list(filter(GROUPED_THOUSANDS.fullmatch, used))
            if grouped and any(map(str.isdigit, used)):
                raise ValueError(
                    f"The {grouped[0]} at {place(*np.argwhere(cells == grouped[0])[0])} could have "
                    "a decimal point or a thousands separator. Save the counts with neither."
                )
        return matrix


def without_empty_columns(grid: Grid, used: list[int] | None = None) -> tuple[Grid, list[int]]:
    """Drop those with neither a header nor cells, and number the others if there is no header.

    ``used`` holds the columns that an earlier batch kept.
    """
    found = [i for i, header in enumerate(grid.headers) if header or not grid.blanks(i).all()]
    used = found if used is None else used
    for place in sorted(set(found) - set(used))[:1]:
        row = int(grid.blanks(place).argmin())
        raise ValueError(f"Column {place + 1} has no header, and is empty until {grid.where(row)}.")
    headers = [grid.headers[i] if grid.has_header else str(n) for n, i in enumerate(used, 1)]
    if len(used) < len(grid.headers):
        written = grid.written
        grid = replace(
            grid,
            body=grid.body.iloc[:, used],
            written=written and (lambda: written().iloc[:, used]),
        )
    return replace(grid, headers=headers), used


def concatenated(grids: list[Grid]) -> Grid:
    """The batches of one table as one grid."""
    if len(grids) == 1:
        return grids[0]
    starts = np.cumulative_sum([len(grid) for grid in grids], include_initial=True)

    def where(row: int) -> str:
        number = int(np.searchsorted(starts, row, "right")) - 1
        return grids[number].where(row - int(starts[number]))

    # Each batch had its own types, so only the cells as written can be joined.
    bodies = [(grid.written() if grid.written else grid.body).astype(object) for grid in grids]
    return replace(
        grids[-1],
        body=pd.concat(bodies, ignore_index=True),
        where=where,
        written=None,
        plain_integers=lambda: False,
        declared={place: kind for grid in grids for place, kind in grid.declared.items()},
        has_thousands=any(grid.has_thousands for grid in grids),
        overflow=next((grid.overflow for grid in grids if grid.overflow), None),
    )
