"""Long tables: a line for each sample, feature and count."""

from unicodedata import normalize

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.counts.table import Counts
from jaxcount.io.grid import Grid
from jaxcount.io.headers import (
    COUNT_HEADER,
    FEATURE_HEADER,
    ID_HEADER,
    LABEL_HEADER,
    NAME_HEADER,
    find_column,
    is_word,
)
from jaxcount.io.labels import as_labels
from jaxcount.io.options import Options, Table

_MOST_COLUMNS, _SAMPLE_ROWS, _MIN_ROWS_FOR_DOUBT = 12, 200, 20


def _guess(grid: Grid, places: list[int]) -> tuple[int, int] | None:
    """The columns of features and of counts, if the table is long."""
    headers = grid.headers
    head = grid.body.iloc[:_SAMPLE_ROWS]
    texts = [
        i
        for i in places
        if 2 * sum(isinstance(x, str) and is_word(x) for x in head.iloc[:, i]) > len(head)
    ]
    features = [i for i in places if FEATURE_HEADER.fullmatch(headers[i])]
    counts = [i for i in places if i not in texts and COUNT_HEADER.fullmatch(headers[i])]
    # A column of small numbers under the header "word" counts that word.
    features = [
        i for i in features if i in texts or ID_HEADER.fullmatch(headers[i]) or len(places) == 3
    ]
    if features and len(counts) == 1:
        return features[0], counts[0]
    numeric = [i for i in places[2:] if i not in texts]
    if not numeric or not head.iloc[:, places[0]].duplicated().any():
        return None
    if len(places) == 3 and not LABEL_HEADER.fullmatch(headers[places[1]]):
        if places[1] in texts or ID_HEADER.fullmatch(headers[places[1]]) or counts:
            return places[1], places[2]
        pairs, values = grid.body.iloc[:, places[:2]], grid.numbers(places[2])
        doubt = len(grid) >= _MIN_ROWS_FOR_DOUBT and values.all() and not pairs.duplicated().any()
    else:
        doubt = len(places) > 3 and numeric == counts and len(counts) == 1 and places[1] in texts
    if doubt:
        raise ValueError(
            "The table could have a line for each sample, or for each count. Set count_column to "
            "'' for the first, or set feature_column for the second."
        )
    return None


def _roles(grid: Grid, options: Options) -> tuple[int, int, int] | None:
    """The columns of samples, features and counts."""
    headers, wanted = grid.headers, ("name_column", "feature_column", "count_column")
    asked = bool(options.feature_column or options.count_column)
    if "" in (options.feature_column, options.count_column):
        return None
    # R and pandas number the lines in a first column without a header.
    places = list(range(len(headers)))[len(headers) > 3 and not headers[0] :]
    if not asked and not 3 <= len(places) <= _MOST_COLUMNS:
        return None
    guess = (None, None) if asked else _guess(grid, places)
    if guess is None:
        return None
    given = [getattr(options, option) for option in wanted]
    found = [
        find_column(headers, x, y) if x else z
        for x, y, z in zip(given, wanted, (None, *guess), strict=True)
    ]
    for role, pattern in (2, COUNT_HEADER), (1, FEATURE_HEADER), (0, NAME_HEADER):
        if found[role] is None:
            free = [i for i in places if i not in found and headers[i] != options.label_column]
            if not free:
                raise ValueError("A long table needs columns of samples, features and counts.")
            headed = [i for i in free if pattern.fullmatch(headers[i])]
            found[role] = headed[0] if headed else free[-1 if role else 0]
    return tuple(found)  # type: ignore[return-value]


def _axis(grid: Grid, place: int) -> tuple[np.ndarray, pd.Index]:
    """Each line's position along an axis, and its names by first appearance."""
    codes, texts = grid.coded(place)
    if (empty := (texts == "")[codes]).any():
        raise ValueError(
            f"An empty cell at {grid.where(int(empty.argmax()))}, column {grid.headers[place]!r}."
        )
    if not "".join(texts.tolist()).isascii():
        texts = np.array([normalize("NFC", text) for text in texts], object)
    merged, names = pd.factorize(texts[:-1])
    return merged[codes], pd.Index(names, name=grid.headers[place] if grid.has_header else None)


def _by_owner(values: np.ndarray, owners: np.ndarray) -> np.ndarray | None:
    """The value of each sample or feature, if it has only one."""
    codes, firsts = pd.factorize(values)[0], np.unique(owners, return_index=True)[1]
    return values[firsts] if (codes[firsts][owners] == codes).all() else None


def read_long(grid: Grid, options: Options) -> Table | None:
    """None if the table is wide."""
    if (roles := _roles(grid, options)) is None:
        return None
    sample, feature, count = (roles[1], roles[0], roles[2]) if options.transpose else roles
    rows, samples = _axis(grid, sample)
    columns, features = _axis(grid, feature)
    headers = grid.headers
    values = grid.matrix([count], [headers[count]]).toarray()[:, 0]
    matrix = sparse.csr_array((values, (rows, columns)), (len(samples), len(features)))
    notes = [
        f"names in column {headers[sample]!r}, features in {headers[feature]!r} and counts in "
        f"{headers[count]!r}"
    ]
    if is_word(features[0]) and features.str.casefold().nunique() < len(features):
        notes.append("features that differ only in case stay apart")
    if matrix.nnz < len(grid):
        notes.append(f"{len(grid) - matrix.nnz:,} repeated pairs added up")

    of_rows, of_columns = {}, {}
    for place in (i for i, header in enumerate(headers) if i not in roles and header):
        if (found := _by_owner(cells := grid.column(place), rows)) is not None:
            of_rows[headers[place]] = found
        elif headers[place] == options.label_column:
            raise ValueError(f"The labels in {headers[place]!r} differ within a sample.")
        elif (found := _by_owner(cells, columns)) is not None:
            of_columns[headers[place]] = found
        else:
            notes.append(f"left out {headers[place]!r}, which differs within samples and features")
    label = options.label_column
    if label is None:
        label = next(filter(LABEL_HEADER.fullmatch, of_rows), None)
    if label:
        find_column(list(of_rows), label, "label_column")
        notes.append(f"labels in column {label!r}")
    counts = Counts(
        matrix,
        row_names=samples,
        column_names=features,
        labels=as_labels(of_rows.pop(label)) if label else None,
        row_data=pd.DataFrame(of_rows, samples) if of_rows else None,
        column_data=pd.DataFrame(of_columns, features) if of_columns else None,
    )
    return Table(counts, notes)
