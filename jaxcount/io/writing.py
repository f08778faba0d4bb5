"""Writing tables that hold users' text."""

from pathlib import Path

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _as_text(value: object) -> object:
    """A spreadsheet would run such a cell as a formula, unless it starts with an apostrophe."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Without the index, and with the byte-order mark by which Excel recognises UTF-8."""
    texts = {name: table[name].map(_as_text) for name in table.select_dtypes(exclude="number")}
    table.assign(**texts).to_csv(path, index=False, encoding="utf-8-sig", float_format="%.7g")
