"""The roles of a table's columns, which are decided once for all its batches."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class LongColumns(NamedTuple):
    """The positions of the three columns that a long table must have."""

    samples: int
    features: int
    counts: int


@dataclass(frozen=True)
class Schema:
    """The role of each column of a table. Columns are given by position.

    Attributes:
        shape: whether a row holds a sample's texts, a sample's counts, a feature's counts, or one
            count. In a wide or transposed table, any column without a role holds counts.
        names: the columns that together name a row.
        label: the column of the samples' labels.
        texts: the columns whose words are counted.
        metadata: the columns that say something else about each row.
        long_columns: the columns of a long table.
        tool: the program whose own layout this is.
        unused: the columns of such a program that are left out.
    """

    shape: Literal["texts", "wide", "transposed", "long"]
    headers: list[str]
    has_header: bool
    names: list[int] = field(default_factory=list)
    label: int | None = None
    texts: list[int] = field(default_factory=list)
    metadata: list[int] = field(default_factory=list)
    long_columns: LongColumns | None = None
    tool: str | None = None
    unused: list[int] = field(default_factory=list)

    def unassigned(self, headers: list[str]) -> list[int]:
        """The columns without a role. A later batch of JSON lines may have further ``headers``."""
        assigned = {*self.names, self.label, *self.texts, *self.metadata, *self.unused}
        if self.long_columns is not None:
            assigned.update(self.long_columns)
        return [column for column in range(len(headers)) if column not in assigned]
