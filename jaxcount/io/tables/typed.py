"""Data frames, Parquet and JSON as grids, with the types that they state."""

import json
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.counts.containers import from_arrow
from jaxcount.extras import require
from jaxcount.io.files import Source, checked_text, parsed_as
from jaxcount.io.read_options import Options
from jaxcount.io.spellings import plain
from jaxcount.io.tables.grid import Grid, Kind, Texts, sample_size

_NESTED = list, dict, np.ndarray


def _flat(value: Any) -> Any:
    if isinstance(value, list | np.ndarray):
        return "; ".join(map(str, value))
    return str(value) if isinstance(value, dict) else value


def as_text(value: Any) -> str:
    """A typed cell as a CSV file would have it."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return value.decode() if isinstance(value, bytes) else str(value).strip()


def grid_of_frame(frame: pd.DataFrame, lines: Any, unit: str, **others: Any) -> Grid:
    """``others`` holds further attributes of the grid."""
    # Numbers of one type are coded together, since a wide table has the same few in every column.
    groups = defaultdict(list)
    for place, dtype in enumerate(frame.dtypes):
        groups[dtype.name if dtype.kind in "iuf" else place].append(place)
    codes = np.zeros(frame.shape[::-1], np.intc)
    written = [""]
    for places in groups.values():
        block = frame.iloc[:, places]
        cells = block.iloc[:, 0] if len(places) == 1 else block.to_numpy().ravel("F")
        found, values = pd.factorize(cells)
        codes[places] = np.where(found < 0, 0, found + len(written)).reshape(len(places), -1)
        written += map(as_text, values.tolist())
    others = {"headers": [plain(str(x)) for x in frame.columns], "has_header": True, **others}
    texts = Texts(written, is_typed=True)
    return Grid(codes=codes.T, texts=texts, lines=np.array(lines), unit=unit, frame=frame, **others)


def _grid(frame: pd.DataFrame, lines: Any, unit: str, num_levels: int = 0) -> Grid:
    """A frame whose types say what is text. Its first ``num_levels`` columns were the index."""
    declared: dict[int, Kind] = {}
    numeric = [dtype.kind in "iuf" for dtype in frame.dtypes]
    for place in np.flatnonzero(np.logical_not(numeric)).tolist():
        column = frame.iloc[:, place]
        kind = pd.api.types.infer_dtype(column)
        if kind == "categorical":
            declared[place] = "text" if column.cat.categories.inferred_type == "string" else "other"
        elif kind == "string" and any(numeric[num_levels:]):  # Some writers make every column text.
            declared[place] = "text"
        elif kind.startswith(("mixed", "unknown")) and any(isinstance(x, _NESTED) for x in column):
            frame.isetitem(place, column.map(_flat))
            declared[place] = "other"
    return grid_of_frame(frame, lines, unit, declared=declared, index=tuple(range(num_levels)))


def parquet_grids(source: Source, *_: Any) -> Iterator[Grid]:
    """Read a file, or a folder of the parts of one table. A pandas index comes first."""
    parquet = require("pyarrow.parquet", extra="formats")
    with parsed_as("Parquet"):
        table = (
            parquet.read_table(source.path)
            if source.is_folder
            else parquet.ParquetFile(source.location()).read()
        )
        frame = from_arrow(table)
    index = frame.index
    levels = []
    if not isinstance(index, pd.RangeIndex) or index.name:
        levels = [
            pd.Series(index.get_level_values(i), name=name or "")
            for i, name in enumerate(index.names)
        ]
        frame.index = pd.RangeIndex(len(frame))
        frame = pd.concat([*levels, frame], axis=1)
    yield _grid(frame, np.arange(len(frame)) + 1, "row", len(levels))


def _grid_of_objects(objects: list[Any], keys: list[str], lines: Any, unit: str) -> Grid:
    frame = pd.DataFrame(objects, columns=keys, dtype=object)
    for place, (_, column) in enumerate(frame.items()):
        # Integers beside a gap stay objects, since floats would round long identifiers.
        has_floats = pd.api.types.infer_dtype(column) in ("floating", "mixed-integer-float")
        if has_floats or not column.hasnans:
            frame.isetitem(place, column.infer_objects())
    return _grid(frame, lines, unit)


def json_grids(source: Source, options: Options, _: int | None) -> Iterator[Grid]:
    text = source.read_text(options.encoding)
    with parsed_as("JSON"):
        objects = json.loads(text)
    if not isinstance(objects, list) or not all(isinstance(x, dict) for x in objects):
        raise ValueError("Expected a JSON list with one object for each row.")
    keys = list(dict.fromkeys(key for one in objects for key in one))
    yield _grid_of_objects(objects, keys, np.arange(len(objects)) + 1, "object")


def json_lines_grids(source: Source, options: Options, size: int | None) -> Iterator[Grid]:
    """A key that first appears in a later batch becomes a further column."""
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
        return _grid_of_objects(objects, list(keys), [number for number, _ in block], "line")

    lines = (x for x in enumerate(source.text(options.encoding), 1) if not x[1].isspace())
    block = list(islice(lines, 1))
    if not block:
        raise ValueError("The file is empty.")
    first = grid(block)
    block += islice(lines, size and max(size, sample_size(len(first.headers))) - 1)
    if len(block) == 1 and set(first.kinds) == {"other"} and not options.text_column:
        raise ValueError(
            "Expected a JSON object for each row, as pandas writes with orient='records'."
        )
    while block:
        yield grid(block)
        block = list(islice(lines, size))


TYPED_GRIDS = {"parquet": parquet_grids, "json": json_grids, "json-lines": json_lines_grids}
