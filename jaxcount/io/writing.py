"""Writing tables that hold users' text."""

from pathlib import Path

import numpy as np
import pandas as pd

from jaxcount.storage.archive import replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _as_text(value: object) -> object:
    """Keep a cell as text.

    A spreadsheet would run some cells as formulas, unless they start with an apostrophe.
    """
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def as_csv(table: pd.DataFrame, *, header: bool = True) -> str:
    """A table as CSV text, without its index."""
    texts = np.flatnonzero([not pd.api.types.is_numeric_dtype(dtype) for dtype in table.dtypes])
    table = table.rename(columns=_as_text)
    for place in texts:
        table.isetitem(place, np.fromiter(map(_as_text, table.iloc[:, place]), object))
    return table.to_csv(index=False, header=header, float_format="%.7g", lineterminator="\n")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table as CSV, with the byte-order mark by which Excel recognises UTF-8."""
    with replacing(path) as file:
        file.write(as_csv(table).encode("utf-8-sig", "backslashreplace"))
