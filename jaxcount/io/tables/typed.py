"""Data frames, Parquet and JSON as grids, with the types that they state."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from itertools import islice

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxcount.counts.containers import from_arrow
from jaxcount.extras import require
from jaxcount.io.files import Source, checked_text, parsed_as
from jaxcount.io.read_options import Options
from jaxcount.io.spellings import plain
from jaxcount.io.tables.grid import DistinctCells, Grid, Kind, sample_size

_JsonObject = dict[str, object]


def as_text(value: object) -> str:
    """A typed cell as a CSV file would have it."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bytes):
        return value.decode()
    return str(value).strip()


def grid_of_frame(frame: pd.DataFrame, line_numbers: ArrayLike, unit: str) -> Grid:
    """A frame's cells as a grid. ``line_numbers`` and ``unit`` say where its rows stand."""
    # Numbers of one type are coded together, since a wide table has the same few in every column.
    groups = defaultdict(list)
    for column, dtype in enumerate(frame.dtypes):
        group = dtype.name if dtype.kind in "iuf" else column
        groups[group].append(column)

    codes_by_column = np.zeros(frame.shape[::-1], np.intc)
    texts = [""]
    for columns in groups.values():
        if len(columns) == 1:
            cells = frame.iloc[:, columns[0]]
        else:
            cells = frame.iloc[:, columns].to_numpy().ravel("F")
        # A missing value has the code -1 from pandas, and becomes the empty cell.
        codes, values = pd.factorize(cells)
        codes = np.where(codes < 0, 0, codes + len(texts))
        codes_by_column[columns] = codes.reshape(len(columns), -1)
        texts += map(as_text, values.tolist())
    return Grid(
        headers=[plain(str(header)) for header in frame.columns],
        has_header=True,
        codes=codes_by_column.T,
        distinct_cells=DistinctCells(texts, is_typed=True),
        line_numbers=np.array(line_numbers),
        unit=unit,
        frame=frame,
    )


def _is_nested(value: object) -> bool:
    return isinstance(value, list | dict | np.ndarray)


def _flattened(value: object) -> object:
    """A list or a dict as one text. Any other value stays as it is."""
    if isinstance(value, list | np.ndarray):
        return "; ".join(map(str, value))
    return str(value) if isinstance(value, dict) else value


def _typed_grid(
    frame: pd.DataFrame, line_numbers: ArrayLike, unit: str, num_index_columns: int = 0
) -> Grid:
    """The grid of a frame whose types say what is text. Nested cells are flattened in place."""
    are_numeric = [dtype.kind in "iuf" for dtype in frame.dtypes]
    # Some writers make every column text, so that type says something only beside numbers.
    has_numeric_columns = any(are_numeric[num_index_columns:])
    kinds: dict[int, Kind] = {}
    for column in np.flatnonzero(np.logical_not(are_numeric)).tolist():
        values = frame.iloc[:, column]
        inferred = pd.api.types.infer_dtype(values)
        if inferred == "categorical":
            kinds[column] = "text" if values.cat.categories.inferred_type == "string" else "other"
        elif inferred == "string" and has_numeric_columns:
            kinds[column] = "text"
        elif inferred.startswith(("mixed", "unknown")) and any(map(_is_nested, values)):
            frame.isetitem(column, values.map(_flattened))
            kinds[column] = "other"
    grid = grid_of_frame(frame, line_numbers, unit)
    return replace(grid, declared_kinds=kinds, index_columns=tuple(range(num_index_columns)))


def parquet_grids(source: Source, _options: Options, _size: int | None) -> Iterator[Grid]:
    """Read a file, or a folder of the parts of one table, as one grid."""
    parquet = require("pyarrow.parquet", extra="formats")
    with parsed_as("Parquet"):
        if source.is_folder:
            table = parquet.read_table(source.path)
        else:
            table = parquet.ParquetFile(source.path_or_binary()).read()
        frame = from_arrow(table)

    # The levels of a pandas index become the first columns, unless it only numbers the rows.
    index = frame.index
    levels = []
    if not isinstance(index, pd.RangeIndex) or index.name:
        levels = [
            pd.Series(index.get_level_values(level), name=name or "")
            for level, name in enumerate(index.names)
        ]
        frame.index = pd.RangeIndex(len(frame))
        frame = pd.concat([*levels, frame], axis=1)
    yield _typed_grid(frame, np.arange(len(frame)) + 1, "row", num_index_columns=len(levels))


def _grid_of_objects(
    objects: list[_JsonObject], keys: list[str], line_numbers: ArrayLike, unit: str
) -> Grid:
    frame = pd.DataFrame(objects, columns=keys, dtype=object)
    for column, (_, values) in enumerate(frame.items()):
        # Integers beside a gap stay objects, since floats would round long identifiers.
        has_floats = pd.api.types.infer_dtype(values) in ("floating", "mixed-integer-float")
        if has_floats or not values.hasnans:
            frame.isetitem(column, values.infer_objects())
    return _typed_grid(frame, line_numbers, unit)


def json_grids(source: Source, options: Options, _size: int | None) -> Iterator[Grid]:
    """Read a list of objects as one grid."""
    text = source.read_text(options.encoding)
    with parsed_as("JSON"):
        objects = json.loads(text)
    if not isinstance(objects, list) or not all(isinstance(row, dict) for row in objects):
        raise ValueError("Expected a JSON list with one object for each row.")
    keys = list(dict.fromkeys(key for row in objects for key in row))
    yield _grid_of_objects(objects, keys, np.arange(len(objects)) + 1, "object")


def _parsed_line(number: int, line: str) -> _JsonObject:
    try:
        parsed = json.loads(checked_text(line))
    except (json.JSONDecodeError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise ValueError(f"Line {number} is not one JSON object: {line.strip()[:60]!r}.")
    return parsed


def json_lines_grids(source: Source, options: Options, size: int | None) -> Iterator[Grid]:
    """Read an object from each line. A key that is new in a later batch is a further column."""
    keys_so_far: dict[str, None] = {}

    def grid_of(numbered_lines: list[tuple[int, str]]) -> Grid:
        objects = [_parsed_line(number, line) for number, line in numbered_lines]
        for row in objects:
            keys_so_far.update(dict.fromkeys(row))
        line_numbers = [number for number, _ in numbered_lines]
        return _grid_of_objects(objects, list(keys_so_far), line_numbers, "line")

    file = source.text(options.encoding)
    lines = ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
    batch = list(islice(lines, 1))
    if not batch:
        raise ValueError("The file is empty.")

    # The first object shows the width, and so how many rows are needed to decide the roles.
    first_row = grid_of(batch)
    num_further = None if size is None else max(size, sample_size(first_row.width)) - 1
    batch += islice(lines, num_further)
    # By default, pandas writes a whole table as one object with a nested one for each column.
    if len(batch) == 1 and set(first_row.kinds) == {"other"} and not options.text_column:
        raise ValueError(
            "Expected a JSON object for each row, as pandas writes with orient='records'."
        )
    while batch:
        yield grid_of(batch)
        batch = list(islice(lines, size))


TYPED_GRIDS = {"parquet": parquet_grids, "json": json_grids, "json-lines": json_lines_grids}
