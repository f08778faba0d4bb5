"""Which line of a second table belongs to each sample or feature."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxcount.counts.matching import spelling_key
from jaxcount.counts.table import Counts
from jaxcount.io.read_options import Options
from jaxcount.io.spellings import single_spaced
from jaxcount.io.tables.cells import NAME_HEADER, find_column
from jaxcount.io.tables.grid import Grid

# STAR adds its suffixes to a library's name with no mark between them.
_END_OF_STEM = re.compile(r"[._\s-]|Aligned|ReadsPerGene|$")
_ROW_NUMBER_HEADER = re.compile(r"id|index|(row|doc|document)([\W_]?(id|number|no))?", re.I)


class Join(NamedTuple):
    """``key`` is the second table's column of names. ``lines`` has −1 for a name that it lacks."""

    key: int | None
    lines: np.ndarray
    notes: list[str]


def _keys(names: Iterable[object]) -> pd.Index:
    return pd.Index([single_spaced(str(name)) for name in names], object)


def best_key(grid: Grid, names: pd.Index) -> tuple[int, int]:
    """The most names that one column holds, and that column. A tie goes to the likelier header."""
    headers = grid.headers
    is_named = [bool(header and NAME_HEADER.fullmatch(header)) for header in headers]
    keys = _keys(names)
    best = 0, 0
    for place in sorted(
        range(len(headers)), key=lambda i: (headers[i] != names.name, not is_named[i])
    ):
        found = int(keys.isin(_keys(filter(None, grid.coded(place)[1]))).sum())
        if found > best[0]:
            best = found, place
        if found == len(names):
            break
    return best


def _join(grid: Grid, key: int, names: pd.Index, keys: pd.Index) -> Join:
    """Join by names that are spelt alike, and refuse if the two tables disagree about them."""
    header = grid.headers[key]
    is_used = keys.isin(names) & (keys != "")
    used = keys[is_used]
    if not used.is_unique:
        raise ValueError(f"It has more than one line for {used[used.duplicated()][0]!r}.")
    lines = np.append(np.flatnonzero(is_used), -1)[used.get_indexer(names)]
    missing = names[lines < 0]
    notes = [f"joined by column {header!r}"]
    if not len(missing):
        return Join(key, lines, notes)
    if header and header in missing:
        raise ValueError(f"Its first line is about {header!r}. Add a header.")

    # Either table may list more than the other. But if both do, they may spell the names apart.
    spare = {spelling_key(name).lstrip("0"): name for name in keys[~is_used] if name}
    for name in missing:
        twin = spare.get(spelling_key(name).lstrip("0"))
        if twin is not None:
            raise ValueError(
                f"It has no line for {name!r}, but one for {twin!r}. Make the names match."
            )
    if spare and 2 * len(missing) >= len(names) and len(spare) >= len(used):
        raise ValueError(
            f"Its column {header!r} lacks {len(missing):,} of the {len(names):,} names, such as "
            f"{missing[0]!r}, and has others, such as {next(iter(spare.values()))!r}. Make the "
            "names match, or remove the lines that belong to none."
        )
    return Join(key, lines, [*notes, f"none for {len(missing):,} names, such as {missing[0]!r}"])


def _shortened(paths: pd.Index, names: pd.Index) -> pd.Index:
    """For each path, the longest name with which one of its parts begins, or else the path."""
    known = set(names) - {""}
    found = []
    for path in paths:
        parts = re.split(r"[/\\]", path)
        stems = [part[: end.start()] for part in parts for end in _END_OF_STEM.finditer(part)]
        found.append(max(filter(known.__contains__, stems), key=len, default=path))
    return pd.Index(found, object)


def by_names(grid: Grid, own: pd.Index) -> Join | None:
    """Join by the column that holds most of the names. Either side may have them as file paths."""
    names = _keys(own)
    num_found, key = best_key(grid, own)
    if num_found:
        return _join(grid, key, names, _keys(grid.cells(key)))
    for key in range(len(grid.headers)):
        keys = _keys(grid.cells(key))
        if not keys.is_unique:
            continue
        for ours, theirs in (_shortened(names, keys), keys), (names, _shortened(keys, names)):
            # Anything less than one line for every name could be chance.
            if ours.is_unique and ours.isin(theirs).all() and theirs.isin(ours).sum() == len(ours):
                join = _join(grid, key, ours, theirs)
                example = f"{names[0]!r} taken for {keys[join.lines[0]]!r}"
                return join._replace(notes=[*join.notes, example])
    return None


def no_match(grid: Grid, names: pd.Index, kind: str) -> ValueError:
    first = str(names[0])
    cells = {x: header for i, header in enumerate(grid.headers) for x in grid.cells(i)[:200]}
    hint = "".join(
        f" The closest is {x!r}, in the column {cells[x]!r}. Make the names match."
        for x in get_close_matches(first[:100], cells, 1, 0.75)
    )
    return ValueError(f"No column holds the names of the {kind}, such as {first!r}.{hint}")


def _by_other_column(grid: Grid, counts: Counts) -> Join | None:
    """Join by the labels or the metadata of the counts, if one of those names the lines."""
    columns = [] if counts.row_data is None else [x for _, x in counts.row_data.items()]
    columns += [] if counts.labels is None else [pd.Series(counts.labels)]
    joins = []
    for column in columns:
        names = pd.Index(column.astype(str), name=column.name)
        num_found, key = best_key(grid, names.unique())
        keys = _keys(grid.cells(key))
        # Small numbers occur in any two columns, so they need the same header.
        is_alike = grid.kinds[key] == "text" or grid.headers[key] == column.name
        if num_found > 1 and is_alike and keys.is_unique:
            joins.append((num_found, key, _keys(names), keys))
    return _join(grid, *max(joins, key=lambda join: join[0])[1:]) if joins else None


def _refuse_names_among_counts(grid: Grid, counts: Counts, options: Options) -> None:
    """Raise if the second table names the columns of counts, or the numbers in one of them."""
    columns = counts.column_names
    if columns is None or isinstance(columns, pd.RangeIndex):
        return
    if options.transpose is None and 2 * best_key(grid, columns)[0] > len(columns):
        raise ValueError(
            "It names the columns of the counts, so their rows may be features. Set transpose to "
            "say whether they are."
        )
    for place, header in enumerate(grid.headers):
        if header in columns:
            keys = _keys(counts[:, [header]].matrix.toarray()[:, 0])
            if len(keys) > 1 and keys.is_unique and keys.isin(_keys(grid.cells(place))).all():
                raise ValueError(
                    f"Its column {header!r} has the numbers of a column that was counted. If they "
                    f"name the samples, set name_column to {header!r}."
                )


def _by_row_numbers(grid: Grid, rows: pd.Index, name_column: str | None) -> Join | None:
    """Join by a column of row numbers, where the file of counts names no rows."""
    places = [i for i, x in enumerate(grid.headers) if _ROW_NUMBER_HEADER.fullmatch(x)]
    if name_column is not None:
        places = [find_column(grid.headers, name_column, "name_column")] if name_column else []
    for place in places:
        numbers = grid.numbers(place)
        order = np.argsort(numbers)
        numbers_all_rows = numbers.min() in (0, 1) and np.array_equal(
            numbers[order] - numbers.min(), np.arange(len(rows))
        )
        if numbers_all_rows and name_column is None and (np.diff(order) != 1).any():
            raise ValueError(
                f"Its lines are in another order than its column {grid.headers[place]!r}. Set "
                "name_column to that if it holds the numbers of the rows, or to '' to go by "
                "position."
            )
        if numbers_all_rows:
            return Join(place, order, [f"joined by column {grid.headers[place]!r}"])
        keys = _keys(grid.cells(place))
        if name_column or (keys.is_unique and keys.isin(_keys(rows)).all()):
            return _join(grid, place, _keys(rows), keys)
    return None


def of_samples(grid: Grid, counts: Counts, options: Options) -> Join:
    """Join by name wherever the counts have one, and only otherwise by position."""
    rows = counts.row_names
    is_numbered = isinstance(rows, pd.RangeIndex)
    join = None if rows is None or is_numbered else by_names(grid, rows)
    join = join or _by_other_column(grid, counts)
    if join is not None:
        return join
    _refuse_names_among_counts(grid, counts, options)
    if rows is not None and not is_numbered:
        raise no_match(grid, rows, "samples")
    join = None if rows is None else _by_row_numbers(grid, rows, options.name_column)
    if join is None and len(grid) != len(counts):
        raise ValueError(
            f"The {len(counts):,} samples have no names, so its lines go by position, but it has "
            f"{len(grid):,} below its header."
        )
    return join or Join(None, np.arange(len(grid)), ["joined by position"])
