"""The roles of a table's columns, which are decided once for all its batches."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Schema:
    """The role of each column of a table. Columns are given by position.

    Attributes:
        shape: whether a row holds a sample's texts, a sample's counts, a feature's counts, or one
            count.
        names: the columns that together name a row. In a long table: the sample, the feature and
            the count.
        about: those of metadata. In a wide table, any column without a role holds counts.
        tool: the program whose own layout this is, and ``unused`` its columns that are left out.
    """

    shape: Literal["texts", "wide", "transposed", "long"]
    headers: list[str]
    has_header: bool
    names: list[int]
    label: int | None = None
    texts: list[int] = field(default_factory=list)
    about: list[int] = field(default_factory=list)
    tool: str | None = None
    unused: list[int] = field(default_factory=list)

    def others(self, headers: list[str]) -> list[int]:
        """The columns without a role. A later batch of JSON lines may have further ``headers``."""
        taken = {*self.names, self.label, *self.texts, *self.about, *self.unused}
        return [place for place in range(len(headers)) if place not in taken]
