"""What a command has to show, as data, and the hooks through which it reports its progress.

A command's function yields one `Report` for each stage of its work. A fitted model is therefore
saved, and its tables are shown, before any slow comparison begins. `cli.outputs` prints and writes
the reports.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcount.runtime.threads import Progress


class Listing(NamedTuple):
    """A table to print. The column at ``text_column`` holds names, and the others hold numbers."""

    headers: list[str]
    rows: Iterable[Iterable[object]]
    text_column: int


class Verbatim(NamedTuple):
    """Whole lines, such as those of CSV, to be printed as they are."""

    text: str


Line = str | list[object] | Listing | Verbatim
"""A string is one line of text, and a list is one line of cells with tabs between them."""


class Picture(NamedTuple):
    """Each panel is a function that draws on its ``ax``, which has this size in inches."""

    panels: Sequence[Callable[..., object]]
    size: tuple[float, float] = (6, 4)


@dataclass(frozen=True, kw_only=True)
class Report:
    """The results of one stage of a command.

    Attributes:
        text: what is printed, unless JSON was asked for.
        result: entries of the JSON object, which gathers those of all the stages.
        tables: returns the tables by file name. It is called only if there is an output folder.
        pictures: by file name. They are drawn only if they are wanted.
        model: a fitted model, to be saved.
        files: for each further file, the function that writes it to a given path.
    """

    text: Sequence[Line] = ()
    result: Mapping[str, Any] = field(default_factory=dict)
    tables: Callable[[], Mapping[str, pd.DataFrame]] = dict
    pictures: Mapping[str, Picture] = field(default_factory=dict)
    model: object = None
    files: Mapping[Path, Callable[[Path], object]] = field(default_factory=dict)


@dataclass(frozen=True)
class Monitor:
    """The surroundings of a running command. By default it is silent and keeps no checkpoints.

    Attributes:
        say: shows a message that is not part of the result.
        progress: given a title, a context that holds a progress callback.
        checkpoints: the folder for the checkpoints of the command's fits.
    """

    say: Callable[[str], None] = lambda message: None
    progress: Callable[[str], AbstractContextManager[Progress | None]] = lambda _: nullcontext()
    checkpoints: Path | None = None

    def checkpoint(self, name: str) -> Path | None:
        return None if self.checkpoints is None else self.checkpoints / name


def first_few(values: Sequence[object], limit: int) -> str:
    """The values as a list in text, with dots for any beyond the limit."""
    return joined([*values[:limit], "..."] if len(values) > limit else values)


def joined(names: Iterable[object]) -> str:
    return ", ".join(map(str, names))


def as_text(labels: np.ndarray | pd.Series) -> np.ndarray:
    """Labels as text, since only one of two files may have labels that are all numbers."""
    return np.array([str(label) for label in labels.tolist()], object)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """A table for JSON, which has null in place of a missing or infinite value."""
    table = table.reset_index()
    is_finite = table.notna() & ~table.isin([-math.inf, math.inf])
    return table.astype(object).where(is_finite, None).to_dict("records")


def with_lists_joined(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """A table for CSV, with the lists in any of these columns as text."""
    present = table.columns.intersection(columns)
    return table.assign(**{name: table[name].map(joined) for name in present})


def without_gaps(names: pd.DataFrame) -> list[list[object]]:
    """Each row of a table of top features as a list, without the None that pads a short one."""
    return [[name for name in row if name is not None] for row in names.to_numpy()]


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
