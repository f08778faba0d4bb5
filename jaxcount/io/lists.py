"""Second files with one entry a line: the names of the columns, and the labels of the rows."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd
from scipy import sparse

from jaxcount.arguments import option
from jaxcount.counts.table import Counts
from jaxcount.io.files import naming, text_of
from jaxcount.io.matrices import made_unique
from jaxcount.io.read_options import Options, ReadResult
from jaxcount.io.spellings import as_labels


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n")


def _label_lines(text: str, num_rows: int) -> list[str]:
    """A blank line is a missing label, unless there are just enough lines without those."""
    lines = _lines(text)
    filled = list(filter(str.strip, lines))
    if len(filled) == num_rows:
        return filled
    has_further_labels = any(map(str.strip, lines[num_rows:]))
    if has_further_labels:
        # There are too many, which `Counts` will report. Blank lines at the end do not count.
        return _lines(text.rstrip())
    return lines[:num_rows]


def with_labels(counts: Counts, path: Path, options: Options) -> Counts:
    """Attach the labels of a file that has one on each line."""
    with text_of(path, options.encoding) as text:
        labels = as_labels(_label_lines(text, len(counts)), options)
        return replace(counts, labels=labels)


class VocabularyFile:
    """The names of a matrix's columns. Its indices may be needed to tell which line is which.

    Attributes:
        base: the index of the first line, or None until it is known. Only in svmlight can it be 1.
        states_width: whether the format gives the matrix's width. In the others, the width is only
            that of the largest index, and further words are allowed.
        lines: all the lines as they are.
        words: the lines that are not blank.
        entries: the lines up to the last word, each in its position. An empty line is ``""``.
    """

    def __init__(self, path: Path, format: str, options: Options) -> None:
        self.path = path
        self.base = options.index_base if format == "svmlight" else 0
        self.states_width = format not in ("svmlight", "lda-c")
        with text_of(path, options.encoding) as text:
            self.lines = _lines(text)
        self.words = list(filter(None, map(str.strip, self.lines)))
        # A space can be a token, and leaving its line out would move every later word.
        self.entries = [line.strip() or line for line in _lines(text.rstrip())]
        self._has_empty_lines = "" in self.entries
        self._names: pd.Index | None = None
        self._notes: list[str] = []

    @property
    def needs_all_rows(self) -> bool:
        """Whether the base or the meaning of an empty line depends on indices yet to be seen."""
        return self.base is None or (self._has_empty_lines and not self.states_width)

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
            if self.base is None:
                # The index 0 never occurs, but only an index past the last word rules it out.
                if width <= len(self.entries):
                    raise ValueError(
                        f"Its first word could have the index 0 or 1. Set {option('index_base')} "
                        "to say which."
                    )
                self.base = 1
            self._names, self._notes = made_unique(self._names_for(width - self.base))

    def _names_for(self, width: int) -> list[str]:
        """The names of a matrix of this width, which may show what the blank lines mean."""
        # Blank lines at the end are columns if the matrix needs them.
        if len(self.entries) < width <= len(self.lines):
            return self.entries + self.lines[len(self.entries) : width]
        # Blank lines are no columns if the words alone are just enough.
        if width == len(self.words) and (self.states_width or self._has_empty_lines):
            return self.words

        # Otherwise only the first line may be empty, and only if it is needed as a column.
        if "" in self.entries[1:]:
            previous = self.entries[self.entries.index("", 1) - 1]
            raise ValueError(f"There is an empty line after {previous!r}.")
        if self._has_empty_lines and width != len(self.entries):
            raise ValueError(
                "Line 1 is empty, and may or may not stand for a column. Remove it, or put a name "
                "on it."
            )
        return self.entries

    def name_columns(self, result: ReadResult) -> ReadResult:
        """A batch with a column for each name. The first batch settles anything still open."""
        matrix = result.counts.matrix
        if self._names is None:
            self.settle([matrix])
        names = self._names
        base = self.base
        assert names is not None
        assert base is not None

        width = matrix.shape[1] - base
        with naming(self.path):
            if (matrix.indices < base).any():
                raise ValueError(f"{option('index_base')} is 1, but the index 0 occurs.")
            if width > len(names) or (self.states_width and width != len(names)):
                raise ValueError(f"It names {len(names):,} columns, but the matrix has {width:,}.")

        arrays = (matrix.data, matrix.indices - base, matrix.indptr)
        matrix = sparse.csr_array(arrays, (matrix.shape[0], len(names)))
        counts = replace(result.counts, matrix=matrix, column_names=names)
        return result._replace(counts=counts, notes=result.notes + self._notes)
