"""Second files with one entry a line: the names of the columns, and the labels of the rows."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd
from scipy import sparse

from jaxcount.counts.table import Counts
from jaxcount.io.files import naming, text_of
from jaxcount.io.matrices import made_unique
from jaxcount.io.read_options import Options, ReadResult
from jaxcount.io.spellings import as_labels


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n")


def with_labels(counts: Counts, path: Path, options: Options) -> Counts:
    """Attach the labels of a file that has one on each line.

    A blank line is a missing label, unless there are just enough lines without those.
    """
    with text_of(path, options.encoding) as text:
        lines = _lines(text)
        filled = list(filter(str.strip, lines))
        if len(filled) == len(counts):
            lines = filled
        elif not any(map(str.strip, lines[len(counts) :])):
            lines = lines[: len(counts)]
        else:
            lines = _lines(text.rstrip())
        return replace(counts, labels=as_labels(lines, options))


class VocabularyFile:
    """The names of a matrix's columns. Its indices may be needed to tell which line is which."""

    def __init__(self, path: Path, format: str, options: Options) -> None:
        self.path = path
        self.base = options.index_base if format == "svmlight" else 0
        self.states_width = format not in ("svmlight", "lda-c")
        with text_of(path, options.encoding) as text:
            self.lines = _lines(text)
        self.words = [word for line in self.lines if (word := line.strip())]
        # A space can be a token, and leaving its line out would move every later word.
        self.spaced = [line.strip() or line for line in _lines(text.rstrip())]
        self._names: tuple[pd.Index, list[str]] | None = None

    @property
    def needs_all_rows(self) -> bool:
        return self.base is None or ("" in self.spaced and not self.states_width)

    def settle(self, matrices: Iterable[sparse.csr_array]) -> None:
        """Decide the base and the meaning of blank lines, from as few batches as will do."""
        width = 0
        for matrix in matrices:
            width = max(width, matrix.shape[1])
            if self.base is None and (matrix.indices == 0).any():
                self.base = 0
            if not self.needs_all_rows:
                break
        with naming(self.path):
            if self.base is None and width <= len(self.spaced):
                raise ValueError(
                    "Its first word could have the index 0 or 1. Set index_base to say which."
                )
            self.base = 1 if self.base is None else self.base
            self._names = made_unique(self._words_for(width - self.base))

    def _words_for(self, width: int) -> list[str]:
        if len(self.spaced) < width <= len(self.lines):
            return self.spaced + self.lines[len(self.spaced) : width]
        if width == len(self.words) and (self.states_width or "" in self.spaced):
            return self.words
        if "" in self.spaced[1:]:
            raise ValueError(
                f"There is an empty line after {self.spaced[self.spaced.index('', 1) - 1]!r}."
            )
        if "" in self.spaced and width != len(self.spaced):
            raise ValueError(
                "Line 1 is empty, and may or may not stand for a column. Remove it, or put a name "
                "on it."
            )
        return self.spaced

    def name_columns(self, table: ReadResult) -> ReadResult:
        matrix = table.counts.matrix
        if self._names is None:
            self.settle([matrix])
        assert self._names is not None
        (words, notes) = self._names
        base = self.base or 0
        with naming(self.path):
            if (matrix.indices < base).any():
                raise ValueError("index_base is 1, but the index 0 occurs.")
            if matrix.shape[1] - base > len(words) or (
                self.states_width and matrix.shape[1] != len(words)
            ):
                raise ValueError(
                    f"It names {len(words):,} columns, but the matrix has "
                    f"{matrix.shape[1] - base:,}."
                )
        arrays = matrix.data, matrix.indices - base, matrix.indptr
        matrix = sparse.csr_array(arrays, (matrix.shape[0], len(words)))
        return table._replace(
            counts=replace(table.counts, matrix=matrix, column_names=words),
            notes=table.notes + notes,
        )
