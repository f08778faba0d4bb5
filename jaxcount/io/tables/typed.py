"""Parquet and JSON as grids, with the types that they state."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.counts.containers import from_arrow
from jaxcount.extras import require
from jaxcount.io.files import Source, checked_text, parsed_as
from jaxcount.io.read_options import Options
from jaxcount.io.spellings import plain
from jaxcount.io.tables.grid import Grid, Kind, sample_size

_NESTED = list, dict, np.ndarray


def _flat(value: Any) -> Any:
    if isinstance(value, list | np.ndarray):
        return "; ".join(map(str, value))
    return str(value) if isinstance(value, dict) else value


def _grid(frame: pd.DataFrame, where: Callable[[int], str], num_levels: int = 0) -> Grid:
    """A data frame as a grid. Its first ``num_levels`` columns were the index."""
    declared: dict[int, Kind] = {}
    numeric = [dtype.kind in "iuf" for dtype in frame.dtypes]
    for place in np.flatnonzero(np.logical_not(numeric)).tolist():
        kind = pd.api.types.infer_dtype(column := frame.iloc[:, place])
        if kind == "categorical":
            declared[place] = "text" if column.cat.categories.inferred_type == "string" else "other"
        elif kind == "string" and any(numeric[num_levels:]):  # Some writers make every column text.
            declared[place] = "text"
        elif kind.startswith(("mixed", "unknown")) and any(isinstance(x, _NESTED) for x in column):
            frame.isetitem(place, column.map(_flat))
            declared[place] = "other"
    headers = [plain(str(header)) for header in frame.columns]
    return Grid(
        headers,
        True,
        frame,
        where,
        is_typed=True,
        declared=declared,
        index=tuple(range(num_levels)),
    )


def parquet_grids(source: Source, *_: Any) -> Iterator[Callable[[], Grid]]:
    """Read Parquet as grids.

    It is a file, or a folder of the parts of one table. A pandas index comes first.
    """
    parquet = require("pyarrow.parquet", extra="formats")
    with parsed_as("Parquet"):
        table = (
            parquet.read_table(source.path)
            if source.is_folder
            else parquet.ParquetFile(source.location()).read()
        )
        frame = from_arrow(table)
    index, levels = frame.index, []
    if not isinstance(index, pd.RangeIndex) or index.name:
        levels = [
            pd.Series(index.get_level_values(i), name=name or "")
            for i, name in enumerate(index.names)
        ]
        frame.index = pd.RangeIndex(len(frame))
        frame = pd.concat([*levels, frame], axis=1)
    grid = _grid(frame, lambda row: f"row {row + 1}", len(levels))
    yield lambda: grid


def _grid_of_objects(objects: list[Any], keys: list[str], where: Callable[[int], str]) -> Grid:
    frame = pd.DataFrame(objects, columns=keys, dtype=object)
    for place, (_, column) in enumerate(frame.items()):
        # Integers beside a gap stay objects, since floats would round long identifiers.
        if (
            pd.api.types.infer_dtype(column) in ("floating", "mixed-integer-float")
            or not column.hasnans
        ):
            frame.isetitem(place, column.infer_objects())
    return _grid(frame, where)


def json_grids(source: Source, options: Options, _: int | None) -> Iterator[Callable[[], Grid]]:
    text = source.read_text(options.encoding)
    with parsed_as("JSON"):
        objects = json.loads(text)
    if not isinstance(objects, list) or not all(isinstance(x, dict) for x in objects):
        raise ValueError("Expected a JSON list with one object for each row.")
    keys = list(dict.fromkeys(key for one in objects for key in one))
    yield partial(_grid_of_objects, objects, keys, lambda row: f"object {row + 1}")


def json_lines_grids(
    source: Source, options: Options, size: int | None
) -> Iterator[Callable[[], Grid]]:
    """Read JSON lines as grids.

    A key that first appears in a later batch becomes a further column.
    """
    keys: dict[str, None] = {}

    def grid(block: list[tuple[int, str]]) -> Grid:
        objects = []
        for number, line in block:
            try:
                objects.append(json.loads(checked_text(line)))
            except (json.JSONDecodeError, RecursionError) as error:
                objects.append(error)
            if not isinstance(objects[-1], dict):
                raise ValueError(f"Line {number} is not one JSON object: {line.strip()[:60]!r}.")
            keys.update(dict.fromkeys(objects[-1]))
        return _grid_of_objects(objects, list(keys), lambda row: f"line {block[row][0]}")

    lines = (x for x in enumerate(source.text(options.encoding), 1) if not x[1].isspace())
    if not (block := list(islice(lines, 1))):
        raise ValueError("The file is empty.")
    first = grid(block)
    block += islice(lines, size and max(size, sample_size(len(first.headers))) - 1)
    if len(block) == 1 and set(first.kinds) == {"other"} and not options.text_column:
        raise ValueError(
            "Expected a JSON object for each row, as pandas writes with orient='records'."
        )
    while block:
        yield partial(grid, block)
        block = list(islice(lines, size))


TYPED_GRIDS = {"parquet": parquet_grids, "json": json_grids, "json-lines": json_lines_grids}
