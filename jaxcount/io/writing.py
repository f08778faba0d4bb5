"""Writing tables that hold users' text."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def _defused(value: object) -> object:
    """A spreadsheet would run some cells as formulas, unless they start with an apostrophe."""
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return value if _NUMBER.fullmatch(value) else f"'{value}"
    return value


def as_csv(table: pd.DataFrame, *, header: bool = True) -> str:
    """A table as CSV text, without its index. Each number reads back as the same number."""
    table = table.rename(columns=_defused)
    for column, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            table.isetitem(column, np.fromiter(map(_defused, table.iloc[:, column]), object))

    # A lone carriage return in a cell would start a row, and pandas quotes it only if lines end in
    # one too. So they do at first, and the line ends outside quotes are then made plain.
    pieces = table.to_csv(index=False, header=header, lineterminator="\r\n").split('"')
    pieces[::2] = [unquoted.replace("\r\n", "\n") for unquoted in pieces[::2]]
    return '"'.join(pieces)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table as CSV, with the byte-order mark by which Excel recognises UTF-8."""
    path.write_bytes(as_csv(table).encode("utf-8-sig", "backslashreplace"))
