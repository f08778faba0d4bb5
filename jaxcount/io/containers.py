"""Tables that are not delimited text: Excel, Parquet and JSON Lines."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import pandas as pd

from jaxcount.extras import require
from jaxcount.io.delimited import read_delimited, read_texts
from jaxcount.io.files import parsed_as
from jaxcount.io.grid import Grid
from jaxcount.io.matrices import the_one
from jaxcount.io.options import Options, Table
from jaxcount.io.tables import read_table

_SAMPLE_ROWS = 200


def _as_text(frame: pd.DataFrame, *, header: bool = True) -> str:
    return frame.to_csv(index=False, header=header, quoting=csv.QUOTE_ALL, lineterminator="\n")


def sheet_of(path: Path, wanted: str | None) -> tuple[str, str]:
    """Its name, and its cells as CSV."""
    require("python_calamine", extra="formats")
    with parsed_as("a workbook"):
        book = pd.ExcelFile(path, "calamine")
    with book:
        names = book.sheet_names if wanted is None else [the_one("sheet", wanted, book.sheet_names)]
        with parsed_as("a workbook"):
            sheets = pd.read_excel(book, names, header=None, dtype=object, na_filter=False)
    # A sheet of notes is no rival to a table.
    filled, tables = ([name for name, x in sheets.items() if x.shape[1] > n] for n in (0, 1))
    name = the_one("sheet", None, tables or filled)
    return name, _as_text(sheets[name], header=False)


def read_excel(path: Path, options: Options) -> Table:
    name, text = sheet_of(path, options.sheet)
    table = read_delimited(text, replace(options, delimiter=","))
    return table._replace(notes=[f"sheet {name!r}", *table.notes])


def parquet_frame(path: Path) -> pd.DataFrame:
    """With any index as its first column, and with text for headers."""
    require("pyarrow", extra="formats")
    with parsed_as("Parquet"):
        frame = pd.read_parquet(path)
    if not isinstance(frame.index, pd.RangeIndex) or frame.index.name:
        names = pd.DataFrame(
            frame.index.to_frame().to_numpy(), frame.index, [x or "" for x in frame.index.names]
        )
        frame = pd.concat([names.infer_objects(), frame], axis=1)
    frame.columns, frame.index = frame.columns.map(str), pd.RangeIndex(len(frame))
    return frame


def read_parquet(path: Path, options: Options) -> Table:
    frame, options = parquet_frame(path), replace(options, header=True, delimiter=",")
    if frame.select_dtypes(exclude="number").shape[1] and read_texts(
        _as_text(frame[:_SAMPLE_ROWS]), options
    ):
        return read_delimited(_as_text(frame), options)
    return read_table(Grid.of(frame), options)


def read_json_lines(text: str, options: Options) -> Table:
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                records.append(json.loads(line))
            except (json.JSONDecodeError, RecursionError) as error:
                records.append(error)
            if not isinstance(records[-1], dict):
                raise ValueError(f"Line {number} is not one JSON object: {line[:60]!r}.")
    text = _as_text(pd.DataFrame(records, dtype=object)).replace("\r", " ").replace("\0", " ")
    return read_delimited(text, replace(options, header=True, delimiter=","))
