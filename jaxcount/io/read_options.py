"""What a reader is told, and what it returns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from os import PathLike
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxcount.arguments import CountsLike, flag, listed
from jaxcount.counts.table import Counts
from jaxcount.estimators.text import TextCounter
from jaxcount.io.tables.schema import Schema

FilePath = str | PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `read_counts`."""

    format: str | None = None
    transpose: bool | None = None
    labels: FilePath | None = None
    metadata: FilePath | None = None
    taxonomy: FilePath | None = None
    label_column: str | None = None
    missing_label: str | None = None
    ignore_case: bool | None = None
    vocabulary_file: FilePath | None = None
    index_base: int | None = None
    name_column: str | None = None
    text_column: str | Sequence[str] | None = None
    feature_column: str | None = None
    count_column: str | None = None
    metadata_column: str | Sequence[str] | None = None
    header: bool | None = None
    delimiter: str | None = None
    quote: str | None = None
    blanks_as_zero: bool = False
    round_counts: bool = False
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    variable: str | None = None
    layer: str | None = None
    feature_type: str | None = None
    counter: TextCounter | None = None

    def __post_init__(self) -> None:
        if self.delimiter == r"\t":  # A shell passes a backslash and a t.
            object.__setattr__(self, "delimiter", "\t")
        for name in "delimiter", "quote":
            mark = getattr(self, name) or ""
            if len(mark) > 1 or mark in ("\n", "\r"):
                raise ValueError(f"{name} must be one character, not {mark!r}.")
        flag("blanks_as_zero", self.blanks_as_zero)
        flag("round_counts", self.round_counts)
        if self.index_base not in (None, 0, 1):
            raise ValueError(f"index_base must be 0 or 1, not {self.index_base!r}.")

    @property
    def given(self) -> list[str]:
        """The names of the options that do not have their defaults."""
        return [field.name for field in fields(self) if getattr(self, field.name) != field.default]

    @cached_property
    def headers(self) -> set[str]:
        """The headers of the columns that were given a role."""
        headers = set()
        for field in fields(self):
            if field.name.endswith("_column"):
                headers.update(listed(getattr(self, field.name)))
        return headers - {""}

    @property
    def says_counts(self) -> bool:
        """Whether a table is known to hold counts, and not texts."""
        is_long = self.feature_column or self.count_column
        return bool(self.transpose or is_long or listed(self.text_column) == [""])

    def count_tokens(self, texts: Iterable[str]) -> Counts:
        counter = self.counter or TextCounter()
        return counter.transform(texts)


def rounded(matrix: CountsLike, round_counts: bool) -> CountsLike:
    """The matrix with its estimates rounded, if that was asked for. Negative values stay."""
    if not round_counts or matrix.dtype.kind != "f":
        return matrix
    matrix = matrix.copy()
    values = matrix.data if sparse.issparse(matrix) else matrix
    np.rint(values, out=values, where=values > 0)
    return matrix


class ReadResult(NamedTuple):
    """Counts as they were read.

    Attributes:
        notes: what was taken for something other than counts, and what was changed.
        schema: the roles of the columns, if the file is a table.
        format: the name of the file's format.
    """

    counts: Counts
    notes: list[str]
    schema: Schema | None = None
    format: str | None = None

    def in_batches(self, size: int | None) -> Iterator[Callable[[], "ReadResult"]]:
        """The rows in batches of this size, or all in one. Each batch is made on demand."""
        if size is None or len(self.counts) <= size:
            return iter([lambda: self])

        def batch(start: int) -> ReadResult:
            return self._replace(counts=self.counts[start : start + size])

        return (partial(batch, start) for start in range(0, len(self.counts), size))


class Plan(NamedTuple):
    """How a file is to be read.

    Attributes:
        size: the rows in a batch, or None for all at once.
        earlier: another file that was read with the same options, and may have more labels.
        needs_labels: whether it is worth a second pass to give every batch's labels one type.
    """

    size: int | None = None
    earlier: ReadResult | None = None
    needs_labels: bool = True


LazyBatch = Callable[[], ReadResult | None]
"""Some rows of an open file, which are parsed only if they are wanted. Blank lines give None."""
