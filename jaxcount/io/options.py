"""What a reader is told, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from os import PathLike
from typing import Any, NamedTuple

from jaxcount.counts.table import Counts
from jaxcount.models.text import TextCounter

FilePath = str | PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `read_counts`."""

    format: str | None = None
    transpose: bool | None = None
    labels: FilePath | None = None
    metadata: FilePath | None = None
    label_column: str | None = None
    missing_label: str | None = None
    vocabulary_file: FilePath | None = None
    index_base: int | None = None
    name_column: str | None = None
    text_column: str | Sequence[str] | None = None
    feature_column: str | None = None
    count_column: str | None = None
    metadata_column: str | Sequence[str] | None = None
    header: bool | None = None
    delimiter: str | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    variable: str | None = None
    layer: str | None = None
    counter: TextCounter | None = None

    def __post_init__(self) -> None:
        if self.delimiter == r"\t":  # as a shell passes it
            object.__setattr__(self, "delimiter", "\t")
        if len(self.delimiter or "") > 1:
            raise ValueError(f"delimiter must be one character, not {self.delimiter!r}.")
        if self.index_base not in (None, 0, 1):
            raise ValueError(f"index_base must be 0 or 1, not {self.index_base!r}.")

    @property
    def given(self) -> list[str]:
        return [x.name for x in fields(self) if getattr(self, x.name) != x.default]

    def count(self, texts: Any) -> Counts:
        return (self.counter or TextCounter()).transform(texts)


def listed(headers: str | Sequence[str] | None) -> list[str]:
    return [headers] if isinstance(headers, str) else list(headers or [])


class Roles(NamedTuple):
    """The headers of a table's labels and texts, and its width if these are only positions."""

    label: str | None
    texts: list[str]
    width: int | None


class Table(NamedTuple):
    """``notes`` say what was taken for something other than counts, and what was changed.

    Only a table with a record for each sample has ``roles``.
    """

    counts: Counts
    notes: list[str]
    roles: Roles | None = None


Part = Callable[[], Table]
"""Some rows of an open file, which are parsed only if they are wanted."""
