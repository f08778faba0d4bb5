"""The cells of a table, and the check that some of them are counts."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.counts.validation import compressed, first_bad_count, not_counts
from jaxcount.io.headers import NUMBER, is_word

GROUPED_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000(?!\d)")


def _coded(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    codes, values = pd.factorize(column)
    return codes, np.array([*map(str.strip, map(str, values.tolist())), ""], object)


def _numbers(texts: np.ndarray) -> np.ndarray:
    return np.array([float(x.replace(",", ".")) if NUMBER.fullmatch(x) else np.nan for x in texts])


@dataclass(frozen=True)
class Grid:
    """A table has few distinct texts, so each is parsed only once.

    Attributes:
        headers: those of the file or, without any, the columns' positions from 1.
        body: the rows below them, with an empty cell as missing.
        written: the same with no number parsed. It is slow, and serves what is unusual.
        plain_integers: whether every integer is written as Python would write it, unlike 007.
        where: the place of a row in the file, in words.
        has_thousands: whether any cell may look like 1.000.
    """

    headers: list[str]
    has_header: bool
    body: pd.DataFrame
    written: Callable[[], pd.DataFrame]
    plain_integers: Callable[[], bool]
    where: Callable[[int], str]
    has_thousands: bool = False
    _known: dict[int, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Grid":
        return cls(
            frame.columns.tolist(),
            True,
            frame,
            lambda: frame,
            lambda: True,
            lambda row: f"row {row + 1}",
        )

    def __len__(self) -> int:
        return len(self.body)

    @cached_property
    def _parsed(self) -> np.ndarray:
        return np.array([isinstance(x, np.dtype) and x.kind in "iuf" for x in self.body.dtypes])

    def coded(self, place: int) -> tuple[np.ndarray, np.ndarray]:
        """For each row, an index into some texts, which have no spaces round them."""
        if place not in self._known:
            self._known[place] = self._code(place)
        return self._known[place]

    def _code(self, place: int) -> tuple[np.ndarray, np.ndarray]:
        kind = pd.api.types.infer_dtype(column := self.body.iloc[:, place])
        as_written = kind == "string" or (kind == "integer" and self.plain_integers())
        return _coded(column if as_written else self.written().iloc[:, place])

    def cells(self, place: int) -> np.ndarray:
        codes, texts = self.coded(place)
        return texts[codes]

    def numbers(self, place: int) -> np.ndarray:
        """NaN for a cell that holds none."""
        if self._parsed[place]:
            return self.body.iloc[:, place].to_numpy()
        codes, texts = self.coded(place)
        return _numbers(texts)[codes]

    def column(self, place: int) -> np.ndarray:
        """Numbers if every filled cell is one, and otherwise text."""
        numbers = self.numbers(place)
        if self._parsed[place] or ((cells := self.cells(place))[np.isnan(numbers)] == "").all():
            return numbers
        return cells

    def text_places(self) -> list[int]:
        """The columns with more words than numbers."""

        def is_text(place: int) -> bool:
            codes, texts = self.coded(place)
            votes = -np.isfinite(_numbers(texts)).astype(int)
            votes[votes == 0] = list(map(is_word, texts[votes == 0]))
            return votes[codes].sum() > 0

        return list(filter(is_text, np.flatnonzero(~self._parsed).tolist()))

    def matrix(self, places: list[int], names: Any) -> sparse.csr_array:
        """These columns, which must hold counts. An error calls them by ``names``."""
        parsed = self._parsed[places]
        if parsed.all():
            matrix = compressed(self.body.iloc[:, places].to_numpy())
        else:
            matrix = compressed(np.array([self.numbers(place) for place in places], float).T)

        def place(row: int, column: int) -> str:
            return f"{self.where(row)}, column {list(names)[column]!r}"

        if bad := first_bad_count(matrix.data):
            row, column = (int(x[bad[0]]) for x in matrix.tocoo().coords)
            cell, problem = self.cells(places[column])[row], bad[1]
            if re.fullmatch(r"[1-9]\d{0,2}([.,'\s]\d{3})+", cell):
                problem = f"A fraction or a thousands separator in {cell!r}"
            elif np.isnan(matrix.data[bad[0]]):
                problem = f"The text {cell[:40]!r}" if cell else "An empty cell"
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
