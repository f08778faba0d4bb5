"""Writing tables that hold users' text."""

from pathlib import Path

import numpy as np
import pandas as pd

from jaxcount.storage.archive import replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _as_text(value: object) -> object:
    """A spreadsheet would run such a cell as a formula, unless it starts with an apostrophe."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def as_csv(table: pd.DataFrame, *, header: bool = True) -> str:
    """Without the index."""
    texts = np.flatnonzero([not pd.api.types.is_numeric_dtype(dtype) for dtype in table.dtypes])
    table = table.rename(columns=_as_text)
    for place in texts:
        table.isetitem(place, np.fromiter(map(_as_text, table.iloc[:, place]), object))
    return table.to_csv(index=False, header=header, float_format="%.7g", lineterminator="\n")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """With the byte-order mark by which Excel recognises UTF-8."""
    with replacing(path) as file:
        file.write(as_csv(table).encode("utf-8-sig", "backslashreplace"))
