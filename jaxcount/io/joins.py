"""Which row of a second table belongs to each sample or feature.

The *names* are those of the samples or features, and the *keys* are the cells of the second table's
column that should hold them.
"""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxcount.arguments import option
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
    """How a second table lines up with the samples or features.

    Attributes:
        key_column: its column of keys, or None if it goes by position.
        rows: its row for each name, or −1 for a name that it lacks.
        notes: how it was joined, and then any further remarks.
    """

    key_column: int | None
    rows: np.ndarray
    notes: list[str]


class KeyColumn(NamedTuple):
    """A column of the second table, and how many of the names it holds."""

    column: int
    num_found: int


def _comparable(names: Iterable[object]) -> pd.Index:
    """Names or keys as texts, in which unusual spaces make no difference."""
    return pd.Index([single_spaced(str(name)) for name in names], object)


def _keys_in(grid: Grid, column: int) -> pd.Index:
    return _comparable(grid.cells(column))


def best_key_column(grid: Grid, names: pd.Index) -> KeyColumn:
    """The column that holds the most names. A tie goes to the likelier header."""

    def likelihood_of_header(column: int) -> tuple[bool, bool]:
        header = grid.headers[column]
        return header == names.name, bool(header and NAME_HEADER.fullmatch(header))

    wanted = _comparable(names)
    best = KeyColumn(column=0, num_found=0)
    for column in sorted(range(grid.width), key=likelihood_of_header, reverse=True):
        keys = _comparable(filter(None, grid.distinct_texts(column)))
        num_found = int(wanted.isin(keys).sum())
        if num_found > best.num_found:
            best = KeyColumn(column, num_found)
        if num_found == len(names):
            break
    return best


def _loose_spelling(name: str) -> str:
    """A spreadsheet drops leading zeros, and people vary the case."""
    return spelling_key(name).lstrip("0")


def _refuse_other_spellings(
    header: str, names: pd.Index, missing: pd.Index, unused_keys: pd.Index, num_used: int
) -> None:
    """Either table may list more than the other. But if both do, they may spell the names apart."""
    unused = {_loose_spelling(key): key for key in unused_keys if key}
    for name in missing:
        twin = unused.get(_loose_spelling(name))
        if twin is not None:
            raise ValueError(
                f"It has no line for {name!r}, but one for {twin!r}. Make the names match."
            )
    if unused and 2 * len(missing) >= len(names) and len(unused) >= num_used:
        raise ValueError(
            f"Its column {header!r} lacks {len(missing):,} of the {len(names):,} names, such as "
            f"{missing[0]!r}, and has others, such as {next(iter(unused.values()))!r}. Make the "
            "names match, or remove the lines that belong to none."
        )


def _join(grid: Grid, key_column: int, names: pd.Index, keys: pd.Index) -> Join:
    """Join names to equal keys, and refuse if the two tables disagree about them."""
    header = grid.headers[key_column]
    is_used = keys.isin(names) & (keys != "")
    used_keys = keys[is_used]
    if not used_keys.is_unique:
        repeated = used_keys[used_keys.duplicated()][0]
        raise ValueError(f"It has more than one line for {repeated!r}.")

    # A missing name has the index -1, which picks the -1 that is appended here.
    used_rows = np.append(np.flatnonzero(is_used), -1)
    rows = used_rows[used_keys.get_indexer(names)]
    notes = [f"joined by column {header!r}"]
    missing = names[rows < 0]
    if len(missing):
        if header and header in missing:
            raise ValueError(f"Its first line is about {header!r}. Add a header.")
        _refuse_other_spellings(header, names, missing, keys[~is_used], len(used_keys))
        notes.append(f"none for {len(missing):,} names, such as {missing[0]!r}")
    return Join(key_column, rows, notes)


def _shortened(paths: pd.Index, names: pd.Index) -> pd.Index:
    """For each path, the longest name with which one of its parts begins, or else the path."""
    known = set(names) - {""}
    shortened = []
    for path in paths:
        parts = re.split(r"[/\\]", path)
        stems = [part[: end.start()] for part in parts for end in _END_OF_STEM.finditer(part)]
        known_stems = [stem for stem in stems if stem in known]
        shortened.append(max(known_stems, key=len, default=path))
    return pd.Index(shortened, object)


def _is_one_to_one(names: pd.Index, keys: pd.Index) -> bool:
    return names.is_unique and names.isin(keys).all() and keys.isin(names).sum() == len(names)


def _by_paths(grid: Grid, names: pd.Index) -> Join | None:
    """Join where either the names or the keys are the paths of files."""
    for column in range(grid.width):
        keys = _keys_in(grid, column)
        if not keys.is_unique:
            continue
        if_names_are_paths = _shortened(names, keys), keys
        if_keys_are_paths = names, _shortened(keys, names)
        for short_names, short_keys in if_names_are_paths, if_keys_are_paths:
            # Anything less than one row for every name could be chance.
            if _is_one_to_one(short_names, short_keys):
                join = _join(grid, column, short_names, short_keys)
                example = f"{names[0]!r} taken for {keys[join.rows[0]]!r}"
                return join._replace(notes=[*join.notes, example])
    return None


def by_names(grid: Grid, names: pd.Index) -> Join | None:
    """Join by the column that holds most of the names. Either side may have them as file paths."""
    column, num_found = best_key_column(grid, names)
    if num_found:
        return _join(grid, column, _comparable(names), _keys_in(grid, column))
    return _by_paths(grid, _comparable(names))


def no_match_error(grid: Grid, names: pd.Index, kind: str) -> ValueError:
    """The error for a table that holds none of the names, with the cell that comes closest."""
    name = str(names[0])
    message = f"No column holds the names of the {kind}, such as {name!r}."
    header_of_cell = {}
    for column, header in enumerate(grid.headers):
        header_of_cell.update(dict.fromkeys(grid.cells(column)[:200], header))
    closest = get_close_matches(name[:100], header_of_cell, n=1, cutoff=0.75)
    if closest:
        cell = closest[0]
        message += (
            f" The closest is {cell!r}, in the column {header_of_cell[cell]!r}. Make the names "
            "match."
        )
    return ValueError(message)


def _by_other_column(grid: Grid, counts: Counts) -> Join | None:
    """Join by the labels or the metadata of the counts, if one of those names the rows."""
    candidates = []
    if counts.row_data is not None:
        candidates += [values for _, values in counts.row_data.items()]
    if counts.labels is not None:
        candidates.append(pd.Series(counts.labels))

    best = KeyColumn(column=0, num_found=1)  # A single match could be chance.
    best_names = None
    for values in candidates:
        names = pd.Index(values.astype(str), name=values.name)
        match = best_key_column(grid, names.unique())
        # Small numbers occur in any two columns, so they need the same header.
        is_alike = grid.kinds[match.column] == "text" or grid.headers[match.column] == values.name
        is_better = is_alike and match.num_found > best.num_found
        if is_better and _keys_in(grid, match.column).is_unique:
            best = match
            best_names = names
    if best_names is None:
        return None
    return _join(grid, best.column, _comparable(best_names), _keys_in(grid, best.column))


def _refuse_names_among_counts(grid: Grid, counts: Counts, options: Options) -> None:
    """Raise if the second table names the columns of counts, or the numbers in one of them."""
    column_names = counts.column_names
    if column_names is None or isinstance(column_names, pd.RangeIndex):
        return
    if options.transpose is None:
        num_found = best_key_column(grid, column_names).num_found
        if 2 * num_found > len(column_names):
            raise ValueError(
                "It names the columns of the counts, so their rows may be features. Set "
                f"{option('transpose')} to say whether they are."
            )

    for column, header in enumerate(grid.headers):
        if header not in column_names:
            continue
        numbers = _comparable(counts[:, [header]].matrix.toarray()[:, 0])
        if len(numbers) > 1 and numbers.is_unique and numbers.isin(_keys_in(grid, column)).all():
            raise ValueError(
                f"Its column {header!r} has the numbers of a column that was counted. If they name "
                f"the samples, set {option('name_column')} to {header!r}."
            )


def _numbers_every_row(numbers: np.ndarray, num_rows: int) -> bool:
    """Whether these are the numbers of all the rows, from 0 or from 1, in any order."""
    first = numbers.min()
    return first in (0, 1) and np.array_equal(np.sort(numbers) - first, np.arange(num_rows))


def _by_row_numbers(grid: Grid, row_names: pd.RangeIndex, name_column: str | None) -> Join | None:
    """Join by a column of row numbers, where the file of counts only numbers its rows."""
    if name_column == "":
        return None
    if name_column is None:
        columns = grid.headed(_ROW_NUMBER_HEADER, range(grid.width))
    else:
        columns = [find_column(grid.headers, name_column, "name_column")]

    for column in columns:
        header = grid.headers[column]
        numbers = grid.numbers(column)
        if _numbers_every_row(numbers, len(row_names)):
            # Numbers in another order could be the rows' numbers, or unrelated identifiers.
            rows = np.argsort(numbers)
            if name_column is None and (np.diff(rows) != 1).any():
                raise ValueError(
                    f"Its lines are in another order than its column {header!r}. Set "
                    f"{option('name_column')} to that if it holds the numbers of the rows, or to "
                    "'' to go by position."
                )
            return Join(column, rows, [f"joined by column {header!r}"])

        # The column may also number only some of the rows.
        names = _comparable(row_names)
        keys = _keys_in(grid, column)
        if name_column or (keys.is_unique and keys.isin(names).all()):
            return _join(grid, column, names, keys)
    return None


def of_samples(grid: Grid, counts: Counts, options: Options) -> Join:
    """Join by name wherever the counts have one, and only otherwise by position."""
    row_names = counts.row_names
    is_numbered = isinstance(row_names, pd.RangeIndex)
    is_named = row_names is not None and not is_numbered

    join = by_names(grid, row_names) if is_named else None
    if join is None:
        join = _by_other_column(grid, counts)
    if join is not None:
        return join

    _refuse_names_among_counts(grid, counts, options)
    if is_named:
        raise no_match_error(grid, row_names, "samples")
    if is_numbered:
        join = _by_row_numbers(grid, row_names, options.name_column)
        if join is not None:
            return join

    if len(grid) != len(counts):
        raise ValueError(
            f"The {len(counts):,} samples have no names, so its lines go by position, but it has "
            f"{len(grid):,} below its header."
        )
    return Join(None, np.arange(len(grid)), ["joined by position"])
