"""Whether a table holds texts whose words are to be counted, and the roles of its columns."""

from statistics import fmean

import numpy as np

from jaxcount.arguments import option
from jaxcount.io.read_options import Options
from jaxcount.io.tables.cells import (
    LABEL_HEADER,
    NAME_HEADER,
    TEXT_HEADER,
    WORDS_IN_PHRASE,
    WORDS_IN_PROSE,
    are_headers_of_counts,
    is_label_or_name,
    num_words,
)
from jaxcount.io.tables.grid import Grid
from jaxcount.io.tables.schema import Schema
from jaxcount.io.tables.wide import only_label, stated_names

_ROWS_TO_JUDGE = 200
# A table with more columns, or more columns of numbers, is taken to hold counts.
_MOST_COLUMNS = 200
_MOST_NUMERIC_COLUMNS = 10

_CellsByColumn = dict[int, list[str]]


def _may_hold_texts(grid: Grid, options: Options) -> bool:
    if options.says_counts or grid.width > _MOST_COLUMNS or are_headers_of_counts(grid.headers):
        return False
    return "text" in grid.kinds or any(map(TEXT_HEADER.fullmatch, grid.headers)) or grid.width == 1


def _filled_cells(grid: Grid) -> _CellsByColumn:
    """The cells of each column that are not empty. An empty column stays only if it is labels."""
    cells_by_column = {}
    for column, header in enumerate(grid.headers):
        cells = list(filter(None, grid.cells(column)))
        if cells or LABEL_HEADER.fullmatch(header):
            cells_by_column[column] = cells
    return cells_by_column


def _refuse_list_of_names(cells: list[str], header: str) -> None:
    """A vocabulary, or a list of genes and their kinds, is easily given in place of its matrix."""
    if len(cells) < 5:
        return
    are_single_words = all(cell.isascii() and " " not in cell for cell in cells)
    is_one_short_phrase = len(set(cells)) == 1 and cells[0].count(" ") < 2
    if are_single_words or is_one_short_phrase:
        raise ValueError(
            f"It looks like a list of names, such as {cells[0][:40]!r}, and holds no counts. If "
            f"these are texts, set {option('text_column')} to {header!r}."
        )


def _guess_text_column(grid: Grid, cells: _CellsByColumn, options: Options) -> int | None:
    """The column of texts, or None if the table holds counts. ``cells`` is from `_filled_cells`."""
    unassigned = [
        column
        for column in cells
        if grid.headers[column] not in options.headers
        and column not in grid.index_columns
        and not is_label_or_name(grid.headers[column])
    ]
    num_numeric = sum(
        grid.kinds[column] == "number" and bool(np.isfinite(grid.numbers(column)).any())
        for column in unassigned
    )
    if num_numeric > _MOST_NUMERIC_COLUMNS:
        return None

    # A header that says so comes first, and then prose. Shorter texts are taken only if nothing
    # else could be counted.
    mean_words = {column: fmean(map(num_words, cells[column])) for column in unassigned}
    headed = grid.headed(TEXT_HEADER, [column for column in unassigned if mean_words[column]])
    plain = [column for column in unassigned if grid.kinds[column] != "other"]
    found = headed or [column for column in plain if mean_words[column] >= WORDS_IN_PROSE]
    if not found and not num_numeric and grid.kinds.count("flag") < 2:
        fewest_words = 0 if len(cells) == 1 else WORDS_IN_PHRASE
        found = [column for column in plain if mean_words[column] >= fewest_words]
    if not found:
        return None
    if len(found) > 1:
        raise ValueError(
            f"The texts could be in {grid.either(found)}. Set {option('text_column')} to one or "
            "more."
        )
    column = found[0]
    if headed:
        return column

    # Nothing but the cells says that these are texts, so any doubt is an error. One column of
    # numbers may be the labels, if no other column is.
    has_labels = bool(options.label_column or grid.headed(LABEL_HEADER, cells))
    most_numeric = 0 if has_labels else 1
    if num_numeric > most_numeric:
        raise ValueError(
            f"The table has both prose and numbers. Set {option('text_column')} to "
            f"{grid.either(found)} to count its words, or to '' if the numbers are the counts."
        )
    _refuse_list_of_names(cells[column], grid.headers[column])
    return column


def _could_name_rows(header: str, cells: list[str]) -> bool:
    if NAME_HEADER.fullmatch(header):
        return True
    are_distinct = len(cells) >= 10 and len(set(cells)) == len(cells)
    return are_distinct and not LABEL_HEADER.fullmatch(header)


def schema_of_texts(grid: Grid, options: Options) -> Schema | None:
    """The roles of the columns, if the table holds texts."""
    texts = grid.given(options, "text_column")
    if not texts and not _may_hold_texts(grid, options):
        return None
    first_rows = grid.take(slice(_ROWS_TO_JUDGE))
    cells = _filled_cells(first_rows)
    if not texts:
        guess = _guess_text_column(first_rows, cells, options)
        if guess is None:
            return None
        texts = [guess]

    labels = grid.given(options, "label_column")
    names = stated_names(grid, options)
    assigned = {*texts, *labels, *names, *grid.given(options, "metadata_column")}
    unassigned = [column for column in cells if column not in assigned]

    # The names are in the first column, or else under a header that says so.
    if options.name_column is None and not names:
        if 0 in unassigned and _could_name_rows(grid.headers[0], cells[0]):
            names = [0]
        else:
            with_header = [column for column in unassigned if grid.headers[column]]
            names = grid.headed(NAME_HEADER, with_header)[:1]

    # The labels have a header that says so, or else are in the one column that is left.
    if options.label_column is None:
        unassigned = [column for column in unassigned if column not in names]
        labels = grid.headed(LABEL_HEADER, unassigned) or [
            column
            for column in unassigned
            if not _could_name_rows(grid.headers[column], cells[column])
            and first_rows.kinds[column] != "other"
        ]
    label = only_label(grid, labels)
    return Schema("texts", grid.headers, grid.has_header, names=names, label=label, texts=texts)
